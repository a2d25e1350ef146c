"""Sharing a process: many plans, threads, interrupts and memory."""

import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from samples import linear, slow

HANG = 300  # seconds


@pytest.mark.parametrize(
    ("threads", "copies"), [("2", "1"), *slow(("1", "12"), ("2", "12"), ("8", "12"))]
)
def test_a_crowd_of_queries_neither_hangs_nor_changes_an_answer(threads, copies):
    command = [sys.executable, Path(__file__).parents[1] / "crowd.py", copies]
    env = os.environ | {"POLARS_MAX_THREADS": threads, "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run(command, env=env, check=True, timeout=HANG)


POOLED = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from polars_regstats import Moments

if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["polars_regstats.moments"])  # as Python 3.15 does this script
    with ProcessPoolExecutor(1, context) as pool:
        print(Moments.from_parquet(sys.argv[1], executor=pool).n)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no fork server")
def test_a_fork_server_that_has_imported_us_does_not_hang(tmp_path):
    linear().write_parquet(tmp_path / "rows.parquet")
    (tmp_path / "script.py").write_text(POOLED)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "rows.parquet"]
    assert subprocess.check_output(command, text=True, timeout=60) == "200\n"


IMPORTS = """
import importlib, os, pkgutil, numpy, polars, pyarrow
before = len(os.listdir("/proc/self/task"))
import polars_regstats
for module in pkgutil.walk_packages(polars_regstats.__path__, "polars_regstats."):
    if not module.name.endswith(("sklearn", "lasso")):  # which bring SciPy and its BLAS
        importlib.import_module(module.name)
polars.col("y").regstats.r2("x")
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the threads in /proc")
def test_importing_us_starts_no_thread():
    assert subprocess.check_output([sys.executable, "-c", IMPORTS], text=True) == "0\n"


LATE = """
import atexit, threading, time, numpy as np, polars as pl, polars_regstats
rows = pl.DataFrame(np.random.default_rng(0).normal(size=(1_500_000, 3)), list("abc"))
rows = rows.with_columns(pl.col("a") + pl.col("b"))

def ask():
    for frame in (rows, rows.lazy()) * 3:
        r2 = frame.regstats.summary("a").lazy().collect()["r2"][0]
    rho = rows.regstats.pairs(method="spearman")["r"][0]
    again = rows.select(pl.col("a").regstats.r2("b", "c")).item()
    print(round(r2, 2), round(rho, 1), round(again, 2))

{start}
"""


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=lambda: (threading.main_thread().join(), ask())).start()",
        *slow(
            "rows.regstats.summary('a'); threading.Thread(target=ask).start(); time.sleep(0.03)",
            "atexit.register(ask)",
        ),
    ],
    ids=["after the main thread", "as it ends", "at exit"],
)
def test_a_call_works_while_the_interpreter_shuts_down(start):
    command = [sys.executable, "-c", LATE.format(start=start)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG)
    assert (result.stdout, result.stderr) == ("0.5 0.7 0.5\n", "")


BLAS = """
from polars_regstats.scan.workers import Workers
from threadpoolctl import threadpool_info

def counts():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}

before, seen = counts(), set()
with Workers() as pool:
    for _ in range(8):
        pool.submit(counts, seen.update)
print(seen <= {1}, counts() == before)
"""


def test_each_worker_has_one_blas_thread_and_the_caller_keeps_its_own():
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    found = subprocess.check_output([sys.executable, "-c", BLAS], env=env, text=True)
    assert found == "True True\n"


ENDLESS = """
import itertools, time, numpy as np, polars as pl, polars_regstats
rows = pl.DataFrame(np.random.default_rng(0).normal(size=(100_000, 3)), list("abc"))

def batches(*_):
    for count in itertools.count():
        if count == 10:
            print("reading", flush=True)
        yield rows

source = pl.io.plugins.register_io_source(batches, schema=rows.schema)
try:
    try:
        {call}
    finally:
        time.sleep(0)  # Polars raises the interrupt, and then Python does once more
except KeyboardInterrupt:
    print("stopped", rows.regstats.r2("a").height)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT to send")
@pytest.mark.parametrize("call", ["summary('a').collect()", "moments()"])
def test_ctrl_c_stops_a_scan(call):
    command = [sys.executable, "-c", ENDLESS.format(call=f"source.regstats.{call}")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "reading\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "stopped 1\n"
        finally:
            process.kill()


@pytest.mark.parametrize("rows", [100, 1_000_000])
def test_del_frees_a_frame_that_has_used_the_namespace(rows):
    frame = linear(rows)
    frame.regstats.r2("y")
    frame.regstats.pearson()
    alive = weakref.ref(frame)
    gc.disable()
    try:
        frame.regstats.summary("y")
        del frame
        assert alive() is None
    finally:
        gc.enable()
