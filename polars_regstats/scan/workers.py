"""Run NumPy tasks on a few threads, and take their results in order."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import chunks

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# NaN and inf are how the states say "undefined", so they are no cause for a warning.
ignoring_float_errors = np.errstate(all="ignore")


class Threads(ThreadPoolExecutor):
    """A pool that runs its tasks on the calling thread once the main thread has ended."""

    def submit(self, task: Callable[..., Outcome], /, *args: Any, **kwargs: Any) -> Future[Outcome]:
        """Python starts no task from then on, though other threads and `atexit` still call us."""
        try:
            return super().submit(task, *args, **kwargs)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        done: Future[Outcome] = Future()
        done.set_result(task(*args, **kwargs))
        return done


@functools.cache
def _thread_count() -> int:
    """As many as Polars has, up to 16: more only wait for memory, and each holds a batch.

    Asking starts Polars' threads, after which a fork hangs, so it must wait for the first pass.
    On a thread of a running query Polars may answer 1, so a new thread asks.
    """
    with Threads(1) as asker:
        return min(asker.submit(pl.thread_pool_size).result(), 16)


class Workers:
    """A bounded pipeline, which leaving its `with` block drains.

    A lone task runs on the calling thread, with BLAS's own threads. A stream submits from outside
    any block, and may be abandoned: its threads then end with it, and nothing is left to undo.
    """

    def __init__(self) -> None:
        self._pool: Threads | None = None
        self._cleanup: ExitStack | None = None
        self._first: tuple[Callable[[], Any], Callable[[Any], None]] | None = None
        self._running: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        assert self._cleanup
        with self._cleanup as cleanup:
            if self._pool:
                cleanup.callback(self._pool.shutdown, cancel_futures=True)
            self._pool = None
            if error is None:
                self._finish()

    def submit(
        self, task: Callable[[], Outcome], consume: Callable[[Outcome], None] = lambda _: None
    ) -> None:
        """Run `task` somewhere, then `consume` its result here, in the order submitted."""
        if self._pool is None:
            if self._first is None:
                self._first = task, consume
                return
            if self._cleanup:
                self._cleanup.enter_context(_blas.single_threaded())
            self._pool = Threads(_thread_count(), "regstats", _blas.limit_this_thread)
            first, self._first = self._first, None
            self.submit(*first)
        self._running.append(
            (self._pool.submit(_blas.single_threaded()(ignoring_float_errors(task))), consume)
        )
        self._drain(_thread_count())

    def _finish(self) -> None:
        first, self._first = self._first, None
        if first:
            ignoring_float_errors(first[1])(ignoring_float_errors(first[0])())
        self._drain(0)

    def _drain(self, keep: int) -> None:
        while self._running and (len(self._running) > keep or self._running[0][0].done()):
            future, consume = self._running.popleft()
            ignoring_float_errors(consume)(future.result())


def mapped(
    function: Callable[[Item], Outcome],
    items: Sequence[Item],
    values_each: int,
    tick: Callable[[int], object] = bool,
) -> list[Outcome]:
    """Apply a function to some items, a block's worth to a task; `tick` counts those done."""
    outcomes: list[Outcome] = []

    def consume(some: list[Outcome]) -> None:
        outcomes.extend(some)
        tick(len(some))

    with Workers() as workers:
        for some in chunks(len(items), values_each):
            workers.submit(functools.partial(list, map(function, items[some])), consume)
    return outcomes


class _BlasThreads:
    """Most builds have one BLAS thread count, so overlapping passes share one change to it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._hold()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()

    def limit_this_thread(self) -> None:
        """OpenMP builds have a count for each thread, which ends with it."""
        with self.single_threaded():
            self._controller.limit(limits=1, user_api="blas")

    def _hold(self) -> None:
        # Only the thread that set a limit may lift it, and the last pass to end may be on any.
        keeper, limit = self._restore.enter_context(Threads(1)), ExitStack()
        self._restore.callback(lambda: keeper.submit(limit.close).result())
        keeper.submit(
            lambda: limit.enter_context(self._controller.limit(limits=1, user_api="blas"))
        ).result()


_blas = _BlasThreads()
