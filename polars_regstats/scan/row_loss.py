"""The warning for a job that loses many rows to missing values without being told to."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from polars_regstats.errors import RowLossWarning, hinted
from polars_regstats.request.job import Job
from polars_regstats.scan.prepared import Stack

_counting = threading.Lock()


@dataclass
class RowLoss:
    """Among the rows that have a target: how many were lost, and the gaps in each column."""

    lost: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def add(self, other: RowLoss) -> None:
        """Count other rows too."""
        with _counting:
            self.lost += other.lost
            self.gaps += other.gaps

    def count(self, job: Job, stack: Stack) -> None:
        """Count the rows of one block."""
        if stack.missing is None:
            return
        targets = stack.missing[len(job.columns) :]
        gaps = stack.missing & ~targets.all(axis=0) if job.targets else stack.missing
        by_column: Counter[str] = Counter()
        for column, missing in zip(job.variables, gaps, strict=True):
            by_column[column.label] += int(np.count_nonzero(missing))
        self.add(RowLoss(int(np.count_nonzero(gaps.any(axis=0))), by_column))

    def warn(self, used: int) -> None:
        """Warn if over a tenth of the rows were lost, naming the worst columns."""
        offered = used + self.lost
        if 10 * self.lost <= offered:
            return
        worst = sorted((+self.gaps).items(), key=lambda pair: (-pair[1], pair[0]))[:5]
        named = ", ".join(f"{label!r} ({count:,})" for label, count in worst)
        problem = f"the result uses only {used:,} of {offered:,} rows; most are missing in {named}"
        hint = "fill those columns or leave them out; to accept the loss, pass nulls='listwise'"
        warnings.warn(hinted(problem, hint), RowLossWarning, stacklevel=_user_level())


def _user_level() -> int:
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("polars", "numpy")):
        frame, level = frame.f_back, level + 1
    return level
