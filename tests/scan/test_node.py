"""Every lazy statistic is the user's own plan, which Polars can see, prune, share and run again."""

import gc
import itertools
import pickle
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from exact import assert_same
from polars.io.plugins import register_io_source
from samples import CALLS, linear, mixed

from polars_regstats import DataError
from polars_regstats.scan import node

WIDE = [f"x{i}" for i in range(12)]
ROWS = mixed(600, gaps=0.003).with_columns(
    linear(600, 12, seed=5).drop("x0", "x1", "x2", "y"), unused=1.0
)
JOBS = {
    **{method: (method, arguments, {}) for method, arguments in CALLS.items()},
    "narrow r2": ("r2", ("y", "x0"), {}),
    "narrow r2, by expressions": ("r2", ("y", "x0"), {"kernel": "expr"}),
    "narrow r2, read twice": ("r2", ("y", pl.col("x0") + 1e9), {}),
    "narrow weighted cov": ("cov", (["x0", "y"],), {"weights": "w"}),
    "wide r2": ("r2", ("y", WIDE), {}),
    "wide weighted r2 with levels": ("adj_r2", ("y", [*WIDE, "kind"]), {"weights": "w"}),
    "wide pearson": ("pearson", (WIDE,), {}),
    "default r2": ("r2", ("y",), {}),
    "cv_r2": ("cv_r2", CALLS["cv_r2"], {"folds": (pl.col("x3") > 0)}),
}
every_job = pytest.mark.parametrize("job", JOBS)
with_and_without_keys = pytest.mark.parametrize("keys", [None, "g"])


def asked(frame, job, keys=None):
    method, arguments, options = JOBS[job]
    return getattr(frame.regstats, method)(*arguments, group_by=keys, **options)


def wanted(job, keys, rows=ROWS):
    return asked(rows.filter(pl.col("w") > 0), job, keys)


@pytest.fixture
def hive(tmp_path):
    ROWS.write_parquet(tmp_path, partition_by="g")
    return pl.scan_parquet(tmp_path).filter(pl.col("w") > 0)


@every_job
@with_and_without_keys
def test_the_plan_shows_the_scan_with_its_filter_and_projection(hive, job, keys):
    plan = asked(hive, job, keys).explain()
    scans = re.findall(r"Parquet SCAN .*\n *PROJECT (\d+)/17 COLUMNS\n *SELECTION: (.*)", plan)
    assert len(scans) == 1
    assert all(int(columns) < 17 and 'col("w")' in selection for columns, selection in scans)


@every_job
def test_a_filter_on_a_key_prunes_the_partitions(hive, job, tmp_path):
    rows = ROWS.filter(g=0)
    if job != "default r2":  # whose check takes the first rows of the whole
        next((tmp_path / "g=2").iterdir()).write_bytes(b"damaged")
    query = asked(hive, job, "g").filter(g=0)
    assert re.search(r"SCAN \[[^,]*g=0[^,]*\]", query.explain())
    assert_same(query.collect(), wanted(job, "g", rows))


@every_job
@with_and_without_keys
def test_what_follows_a_statistic_sees_all_its_rows(hive, job, keys):
    query, whole = asked(hive, job, keys), wanted(job, keys)
    last = pl.nth(max(i for i, dtype in enumerate(whole.dtypes) if dtype.is_float()))
    middle = whole.select(last.median()).item() or 0
    steps = [
        lambda result: result.filter(last > middle + 1e-7),
        lambda result: result.head(1),
        lambda result: result.select(last).tail(2),
        lambda result: result.slice(1, 1),
        lambda result: result.filter(pl.lit(False)),
        lambda result: result.filter(pl.lit(True)).select(pl.len()),
    ]
    if keys:
        steps += [
            lambda result: result.filter(g=9),
            lambda result: result.filter(pl.col("g") == pl.col("g").max()),
            lambda result: result.filter(pl.col("g") > 0).head(1),
            lambda result: result.filter((pl.col("g") == 0) | (last > middle + 1e-7)),
            lambda result: pl.concat([result.filter(g=2), result.filter(g=0)]),
            lambda result: pl.concat([result.filter(g=2), result]),
        ]
    for step in steps:
        assert_same(step(query).collect(), step(whole))


@pytest.mark.parametrize("features", [["x0", "x1"], WIDE, [*WIDE, "kind"], None])
@with_and_without_keys
def test_statistics_that_are_collected_together_share_their_source(hive, features, keys):
    def three(frame):
        numbers = features and [name for name in features if name != "kind"] + ["y"]
        return [
            frame.regstats.r2("y", features, group_by=keys),
            frame.regstats.adj_r2("y", features, group_by=keys),
            frame.regstats.pearson(numbers, group_by=keys),
        ]

    heights = []
    counted = hive.map_batches(lambda b: heights.append(b.height) or b, streamable=True)
    rows = ROWS.filter(pl.col("w") > 0)
    for source in (hive, counted):
        for found, expected in zip(pl.collect_all(three(source)), three(rows), strict=True):
            assert_same(found, expected)
    assert sum(heights) == rows.height
    r2, *others = three(hive)
    for other in others:
        assert pl.explain_all([r2, other]).count("Parquet SCAN") == 1


def test_statistics_that_are_collected_together_advance_together():
    """If one read all of its batches before the other began, Polars would be holding them."""
    batch = ROWS.select("y", *WIDE)
    source = register_io_source(lambda *_: iter([batch] * 100), schema=batch.schema).cache()
    readers = []

    def read_by(reader):
        def note(rows):
            readers.append(reader)
            return rows

        return source.map_batches(note, streamable=True)

    summary = read_by("summary").regstats.summary("y", WIDE)
    pearson = read_by("pearson").regstats.pearson([*WIDE, "y"])
    pl.collect_all([summary, pearson])
    turns = [reader for reader, _ in itertools.groupby(readers)]
    assert len(set(turns)) == 2
    assert len(turns) > 2


@pytest.mark.parametrize("job", ["narrow r2, read twice", "summary", "spearman", "default r2"])
@with_and_without_keys
def test_a_plan_gives_one_answer_however_it_is_run(hive, job, keys):
    query = asked(hive, job, keys)
    with ThreadPoolExecutor(2) as pool:
        answers = list(pool.map(pl.LazyFrame.collect, [query] * 4))
    answers += [query.collect(engine="in-memory"), *pl.collect_all([query, query])]
    answers.append(pickle.loads(pickle.dumps(query)).collect())
    for answer in answers:
        assert_same(answer, wanted(job, keys))


def live_runs():
    """Polars winds a failed run's tasks down in the background."""
    for _ in range(100):
        if not node._running:
            break
        time.sleep(0.02)
    return len(node._running)


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@with_and_without_keys
@pytest.mark.parametrize(
    "options", [{}, {"absorb": pl.col("x0") > 0, "vcov": "HC1"}], ids=["plain", "panel"]
)
def test_a_retry_loop_holds_no_failed_run(keys, options, without_collector):
    failures = [3]

    def batches(*_):
        yield from linear(100_000, 12).with_columns(g=pl.row_index() % 9).iter_slices(20_000)
        if failures[0]:
            failures[0] -= 1
            raise OSError("the connection was lost")

    schema = linear(0, 12).with_columns(g=pl.row_index()).schema
    source = pl.io.plugins.register_io_source(batches, schema=schema)
    query = source.regstats.coefficients("y", group_by=keys, **options)
    threads = {t for t in threading.enumerate() if t.name.startswith("regstats")}
    while failures[0]:
        with pytest.raises((OSError, pl.exceptions.ComputeError), match="connection was lost"):
            query.collect()
        assert not live_runs()
    assert query.collect()["estimate"].is_not_null().all()
    for thread in set(threading.enumerate()) - threads:
        if thread.name.startswith("regstats"):
            thread.join(5)
            assert not thread.is_alive()


@with_and_without_keys
def test_a_refused_run_leaves_no_trace_in_the_next(keys):
    signs = [-1]
    weights = pl.col("w").map_batches(lambda w: w * signs[0], pl.Float64, is_elementwise=True)
    query = ROWS.lazy().regstats.summary("y", WIDE, weights=weights, group_by=keys)
    with pytest.raises(DataError, match="negative"):
        query.collect()
    signs[0] = 1
    assert_same(query.collect(), ROWS.regstats.summary("y", WIDE, weights="w", group_by=keys))


def test_a_key_filter_that_matches_nothing_leaves_no_run(without_collector):
    query = ROWS.lazy().regstats.summary("y", WIDE, group_by="g").filter(g=9)
    assert query.collect().is_empty()
    assert not live_runs()
