"""Time contestants side by side, and check that they agree."""

import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs
import psutil


class SelfTimed(NamedTuple):
    """The answer of a peer in another process, whose start is not held against it."""

    seconds: float
    answer: object


@dataclass
class Case:
    work: str
    ours: Callable
    peers: dict[str, Callable] = field(default_factory=dict)
    target: float | None = None


@dataclass
class Run:
    seconds: float
    answer: np.ndarray | None  # None for a yardstick that does another job
    mebibytes: float

    def agrees(self, peer):
        """Whether the values match; a peer may give NaN for a few, such as tiny groups."""
        given = ~np.isnan(peer.answer)
        if (
            self.answer.shape != given.shape
            or given.mean() < 0.99 * (~np.isnan(self.answer)).mean()
        ):
            return False
        return np.allclose(self.answer[given], peer.answer[given], rtol=1e-5, atol=1e-5)


def anonymous_mebibytes(process):
    """Resident memory, less the mapped files that the system can drop."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 2**20


@contextmanager
def watching():
    """Yield a list that fills with this process's memory, every 2 ms."""
    process, done = psutil.Process(), threading.Event()
    samples = [anonymous_mebibytes(process)]

    def watch():
        while not done.wait(0.002):
            samples.append(anonymous_mebibytes(process))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def unchecked(contestant):
    """The same work, without its answer."""

    @functools.wraps(contestant)
    def yardstick(*arguments):
        contestant(*arguments)

    return yardstick


def wants(contestant):
    """The attributes of `Data` that a contestant takes."""
    parameters = inspect.signature(contestant).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


def measure(contestant, data, rival=np.inf):
    """The best of up to 30 runs, in about half a second; one if it is far behind its `rival`."""
    arguments = [getattr(data, name) for name in wants(contestant)]

    def once():
        start = time.perf_counter()
        answer = contestant(*arguments)
        return answer if isinstance(answer, SelfTimed) else (time.perf_counter() - start, answer)

    with watching() as samples:
        first, answer = once()
    times = [first]
    hopeless = first > max(3 * rival, 0.1) or first > 5
    while not hopeless and len(times) < 30 and (len(times) < 3 or sum(times) < 0.5):
        times.append(once()[0])
    if isinstance(answer, pl.DataFrame):
        answer = answer.select(cs.float())
    answer = None if answer is None else np.asarray(answer, float).ravel()
    return Run(min(times), answer, max(samples) - samples[0])


def fastest(peers, data):
    """The runs of the peers that finish, fastest first."""
    runs = {}
    for name, peer in peers.items():
        rival = min((run.seconds for run in runs.values()), default=np.inf)
        try:
            runs[name] = measure(peer, data, rival)
        except (Exception, pl.exceptions.PanicException) as error:
            print(f"  {name} failed: {str(error).splitlines()[0][:100]}", file=sys.stderr)
    return dict(sorted(runs.items(), key=lambda item: item[1].seconds))
