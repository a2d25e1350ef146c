"""Sharing a process: many plans, threads, interrupts and memory."""

import gc
import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from samples import linear

HANG = 300  # seconds


@pytest.mark.parametrize("threads", ["1", "2", "8"])
def test_a_crowd_of_queries_neither_hangs_nor_changes_an_answer(threads):
    script, env = Path(__file__).with_name("crowd.py"), os.environ | {"POLARS_MAX_THREADS": threads}
    subprocess.run([sys.executable, script], env=env, check=True, timeout=HANG)


ENDLESS = """
import itertools, sys, numpy as np, polars as pl, polars_regstats
rows = pl.DataFrame(np.random.default_rng(0).normal(size=(100_000, 3)), list("abc"))

def batches(*_):
    for count in itertools.count():
        if count == 10:
            print("reading", flush=True)
        yield rows

source = pl.io.plugins.register_io_source(batches, schema=rows.schema)
try:
    {call}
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
