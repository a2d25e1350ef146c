"""Summarise parts here or on an executor, and merge their states as they arrive."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.moments.merging import Merger
from polars_regstats.moments.parquet import Part, Query
from polars_regstats.moments.stored import Selection, Stored
from polars_regstats.progress import progress_bar
from polars_regstats.request.job import Job
from polars_regstats.scan.row_loss import RowLoss

_IN_FLIGHT = 1024  # enough parts for a large cluster
_IMPORTED_BY = os.getpid()

Outcome = tuple[Stored, RowLoss]
Arrivals = Generator[tuple[Part, Callable[[], Outcome]], None, None]


def summarise(
    whole: Part,
    selection: Selection,
    query: Query | None,
    executor: Any,
    progress: bool | None,
) -> Stored:
    """The summary of all the files, or an error; never that of some."""
    pool = None if executor is None else _as_executor(executor)
    merger = Merger(Stored.of(_job(whole.scan(), selection, query), frames=[]))
    parts, loss = whole.cut(for_workers=pool is not None), RowLoss()
    task = partial(_summarise_part, selection=selection, query=query)
    arrivals = _on(pool, task, parts) if pool else ((part, partial(task, part)) for part in parts)

    with closing(arrivals), progress_bar("part", len(parts), progress) as bar:
        for part, result in arrivals:
            summary, lost = result()
            with part.blamed():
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
    try:
        with part.blamed():
            return Stored.of(_job(part.scan(), selection, query), tally=loss), loss
    except pl.exceptions.PolarsError:
        # Polars does not say which file of a run is at fault, so try each alone.
        for single in part.singly() if len(part.files) > 1 else ():
            _summarise_part(single, selection, query)
        raise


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
            part = running.pop(future)
            if not isinstance(future.exception(), pl.exceptions.PolarsError):
                with part.blamed():  # such as for a worker that was lost
                    future.result()
            yield part, future.result
    finally:
        for future in running:
            future.cancel()


def _importer() -> int:
    """The process that imported this module, which a fork does not do again."""
    return _IMPORTED_BY


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        # Dask would otherwise reuse the result for a path whose file has changed since.
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        problem = f"`executor` must be an Executor or a Dask client, not {type(executor)}"
        raise TypeError(hinted(problem, "leave it out to read in this process"))
    is_pool = isinstance(executor, ProcessPoolExecutor)
    if is_pool and executor.submit(_importer).result() == os.getpid():
        problem = "this process pool forks, and a fork hangs once Polars has started its threads"
        raise ValueError(hinted(problem, "pass mp_context=multiprocessing.get_context('spawn')"))
    return executor
