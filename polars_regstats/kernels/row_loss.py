"""The warning for a fit that silently loses many rows to sparse default features."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Sequence

import numpy as np

from polars_regstats.errors import RowLossWarning, hinted
from polars_regstats.job import Job
from polars_regstats.state.stack import Stack


class RowLoss:
    """Counts, among the rows that have a target, the gaps in each feature."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._lost = 0
        self._gaps = np.zeros(len(job.columns), int)

    def count(self, stack: Stack) -> None:
        """Add the rows of one block."""
        if stack.missing is None:
            return
        gaps = stack.missing[:-1] & ~stack.missing[-1] if self._job.targets else stack.missing
        with self._lock:
            self._lost += int(np.count_nonzero(gaps.any(axis=0)))
            self._gaps += [np.count_nonzero(column) for column in gaps]

    def warn(self, used: int) -> None:
        """Warn if the loss was heavy."""
        warn_of_loss(self._job, used + self._lost, used, self._gaps.tolist())


def warn_of_loss(job: Job, offered: int, used: int, gaps: Sequence[int]) -> None:
    """Warn if under nine tenths of the `offered` rows were used, naming the worst features."""
    if 10 * (offered - used) <= offered:
        return
    worst = sorted(zip(job.columns, gaps, strict=True), key=lambda pair: -pair[1])[:5]
    named = ", ".join(f"{column.label!r} ({count:,})" for column, count in worst if count)
    problem = f"the fit uses only {used:,} of {offered:,} rows; most are missing in {named}"
    hint = "fill those columns or leave them out; naming the `features` also ends this warning"
    warnings.warn(hinted(problem, hint), RowLossWarning, stacklevel=_user_level())


def _user_level() -> int:
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("polars", "numpy")):
        frame, level = frame.f_back, level + 1
    return level
