"""Summarise parts here or on an executor, and merge their states as they arrive."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.job import Job
from polars_regstats.kernels.row_loss import RowLoss
from polars_regstats.moments.merging import Merger
from polars_regstats.moments.parquet import Part, Query
from polars_regstats.moments.selection import Selection
from polars_regstats.moments.summary import Summary

# Enough parts for a large cluster; with this many files, none needs to be cut.
_IN_FLIGHT = 1024
_SECONDS_BEFORE_BAR = 2

Outcome = tuple[Summary, RowLoss]
Arrivals = Generator[tuple[Part, Callable[[], Outcome]], None, None]


def summarise(
    files: Sequence[Part],
    selection: Selection,
    query: Query | None,
    executor: Any,
    progress: bool | None,
) -> Summary:
    """The summary of all the files, or an error; never that of some."""
    from tqdm import tqdm

    pool = None if executor is None else _as_executor(executor)
    with files[0].blamed():
        first = files[0].scan()
        first.collect_schema()
    job, loss = _job(first, selection, query), RowLoss()
    merger = Merger(Summary.of(job, frames=[]))
    parts = list(_pieces(files)) if pool and len(files) < _IN_FLIGHT else files
    task = partial(_summarise_part, selection=selection, query=query)
    arrivals = _on(pool, task, parts) if pool else ((part, partial(task, part)) for part in parts)

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    shown, delay = (watched, _SECONDS_BEFORE_BAR) if progress is None else (progress, 0)
    with (
        closing(arrivals),
        tqdm(total=len(parts), unit="part", disable=not shown, delay=delay) as bar,
    ):
        for part, result in arrivals:
            with part.blamed():
                summary, lost = result()
                merger.add(summary)
            loss.add(lost)
            bar.update()
    total = merger.total()
    loss.warn(int(total.factor.n.sum()))
    return total


def _job(frame: pl.LazyFrame, selection: Selection, query: Query | None) -> Job:
    frame = query(frame) if query else frame
    if not isinstance(frame, pl.LazyFrame):
        raise TypeError(f"`query` must return a LazyFrame, not {type(frame)}")
    return selection.job(frame)


def _summarise_part(part: Part, selection: Selection, query: Query | None) -> Outcome:
    loss = RowLoss()
    return Summary.of(_job(part.scan(), selection, query), tally=loss), loss


def _pieces(files: Sequence[Part]) -> Iterator[Part]:
    for file in files:
        with file.blamed():
            pieces = list(file.pieces())
        yield from pieces


def _on(pool: Executor, task: Callable[[Part], Outcome], parts: Sequence[Part]) -> Arrivals:
    waiting = iter(parts)
    running: dict[Future[Outcome], Part] = {}
    finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
    try:
        while True:
            for part in islice(waiting, _IN_FLIGHT - len(running)):
                future = pool.submit(task, part)
                running[future] = part
                future.add_done_callback(finished.put)
            if not running:
                return
            future = finished.get()
            yield running.pop(future), future.result
    finally:
        for future in running:
            future.cancel()


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        # Dask would otherwise reuse the result for a path whose file has changed since.
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        problem = f"`executor` must be an Executor or a Dask client, not {type(executor)}"
        raise TypeError(hinted(problem, "leave it out to read in this process"))
    if isinstance(executor, ProcessPoolExecutor):
        context = executor._mp_context  # the pool has no public way to tell
        if context and context.get_start_method() == "fork":
            problem = (
                "this process pool forks, and a fork hangs once Polars has started its threads"
            )
            raise ValueError(
                hinted(problem, "pass mp_context=multiprocessing.get_context('spawn')")
            )
    return executor
