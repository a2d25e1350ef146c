"""Peak memory and growth with the rows, each job in a process of its own."""

import multiprocessing
import pickle
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from glob import glob

import polars as pl

from benchmarks.data import Data, planted, synthetic
from benchmarks.timing import measure, watching
from polars_regstats import Moments

NARROW = ["x0", "x1", "x2", "x3"]
FEATURES = pl.selectors.starts_with("x")


def _polars_ds(files):
    import polars_ds

    features = [f"x{i}" for i in range(20)]
    return pl.scan_parquet(files).select(polars_ds.lin_reg_report(*features, target="y")).collect()


def _lazy(method, *arguments, **options):
    return lambda files: getattr(pl.scan_parquet(files).regstats, method)(
        *arguments, **options
    ).collect()


def _together(files):
    rows = pl.scan_parquet(files).drop("g").filter(pl.col("x0") > -3).regstats
    return pl.collect_all([rows.r2("y"), rows.adj_r2("y"), rows.pearson()])


# Each job, and how many times over it reads the file.
JOBS = {
    "r2": (_lazy("r2", "y", FEATURES), (1, 10)),
    "pearson": (_lazy("pearson", FEATURES | pl.selectors.by_name("y")), (1, 10)),
    "r2, adj_r2 and pearson in collect_all": (_together, (1, 10)),
    "select_features": (_lazy("select_features", "y", FEATURES), (1, 10)),
    "cv_r2": (_lazy("cv_r2", "y", FEATURES), (1, 10)),
    "r2 by group": (_lazy("r2", "y", group_by="g"), (1, 10)),
    "pearson by group": (_lazy("pearson", group_by="g"), (1, 10)),
    "r2 of 4 features, native plan": (_lazy("r2", "y", NARROW), (1, 10)),
    "r2 of 4 features by group, native plan": (_lazy("r2", "y", NARROW, group_by="g"), (1, 10)),
    "r2 in 20 groups": (_lazy("r2", "y", group_by=pl.col("g") % 20), (1, 10)),
    "Moments.from_parquet": (
        lambda files: Moments.from_parquet(files, pl.exclude("g"), progress=False),
        (1, 10, 100),
    ),
    "polars-ds lin_reg_report": (_polars_ds, (1,)),
}
SELECTIONS = {
    "50 texts": (50, {"useful": 25, "levels": 50}),
    "200 numbers": (200, {"useful": 100}),
    "2,000 numbers": (2000, {"useful": 20}),
    "100 classes": (100, {"useful": 10, "classes": 100}),
}


def watched(job, argument):
    with watching() as samples:
        start = time.perf_counter()
        job(argument)
    return time.perf_counter() - start, samples


def _from_files(name, files):
    seconds, samples = watched(JOBS[name][0], files)
    return seconds, max(samples)


def _selecting(columns, options):
    frame = planted(100_000, columns, **options)
    seconds, samples = watched(lambda rows: rows.regstats.select_features("y"), frame)
    return seconds, max(samples) - samples[0]


def _beside_a_frame(name, files):
    frame = pl.read_parquet(files).drop("g")
    time.sleep(3)  # for Polars to hand the decoder's buffers back
    jobs = {
        "r2": lambda f: f.regstats.r2("y"),
        "pearson": lambda f: f.regstats.pearson(),
        "corr": pl.DataFrame.corr,
    }
    seconds, samples = watched(jobs[name], frame)
    return seconds, max(samples) - samples[0]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def memory(scale, only):
    """Yield a row for each job and size."""
    rows = 4_000_000 // scale
    data = Data(synthetic(rows, 21, 10_000 // scale))
    files = glob(data.path)
    jobs = [
        (f"{name}, Parquet", rows * copies, partial(_from_files, name, files * copies))
        for name, (_, sizes) in JOBS.items()
        for copies in sizes
    ]
    jobs += [
        (f"{name}, beyond the DataFrame", rows, partial(_beside_a_frame, name, files))
        for name in ("r2", "pearson", "corr")
    ]
    jobs += [
        (f"select_features of {name}, beyond the DataFrame", 100_000, partial(_selecting, *table))
        for name, table in SELECTIONS.items()
    ]
    for work, count, job in jobs:
        if re.search(only, work):
            seconds, mebibytes = apart(job)
            yield {
                "work": work,
                "rows": f"{count:,}",
                "seconds": seconds,
                "ns a row": 1e9 * seconds / count,
                "peak MiB": round(mebibytes),
            }


def states():
    """Yield the size of a state, and the time to merge one in, by its width."""
    for columns in (5, 21, 101, 501):
        state = synthetic(5000, columns).regstats.moments()
        seconds = measure(lambda state=state: Moments.merge([state] * 20).n, None).seconds / 19
        yield {
            "columns": columns,
            "KiB": len(pickle.dumps(state)) / 1024,
            "merge, ms": 1000 * seconds,
        }


def imports():
    """Yield what a fresh process waits for, after it has imported Polars and made a frame."""
    setup = "import polars as pl; df = pl.DataFrame({'x': [1, 3, 8, 7], 'y': [1, 2, 4, 3]})"
    calls = {"": "", " and a first r2": "r2('y')", " and a first summary": "summary('y')"}
    for work, call in calls.items():
        timed = "import polars_regstats" + f"; df.regstats.{call}" * bool(call)
        code = f"import timeit; print(timeit.timeit({timed!r}, {setup!r}, number=1))"
        runs = (float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))
        yield {"work": f"the import{work}", "ms": 1000 * min(runs)}
