"""The warning for a job that loses many rows to missing values without being told to."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import numpy as np

from polars_regstats.errors import RowLossWarning, hinted, warn
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block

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

    def count(self, job: Job, block: Block) -> None:
        """Count the rows of one block, if the job warns."""
        if job.on_row_loss == "accept" or not block.missing:
            return
        offered = np.ones(block.shape, bool) if block.counted is None else block.counted
        targets = range(len(job.columns), len(job.variables))
        if targets and all(position in block.missing for position in targets):
            has_no_target = reduce(and_, (block.missing[position] for position in targets))
            offered = offered & ~has_no_target
        by_column: Counter[str] = Counter()
        for position, missing in block.missing.items():
            label = job.inputs[len(job.keys) + position].label
            by_column[label] += int(np.count_nonzero(missing & offered))
        self.add(RowLoss(int(np.count_nonzero(block.incomplete & offered)), by_column))

    def warn(self, used: int, job: Job | None = None) -> None:
        """Warn if over a tenth of the rows were lost, naming the worst columns."""
        offered = used + self.lost
        if 10 * self.lost <= offered:
            return
        worst = sorted((+self.gaps).items(), key=lambda pair: (-pair[1], pair[0]))[:5]
        named = ", ".join(f"{label!r} ({count:,})" for label, count in worst)
        problem = f"the result uses only {used:,} of {offered:,} rows; most are missing in {named}"
        hint = "fill those columns or leave them out; to accept the loss, pass nulls='listwise'"
        if job and job.on_row_loss == "suggest levels":
            hint = f"to keep the rows, pass nulls='level', or {hint}"
        within = {column.label for column in job.columns if column.is_within_groups} if job else ()
        if worst and worst[0][0] in within:
            hint = (
                f"the expression for {worst[0][0]!r} sees only the rows of its own group, which may"
                " be why it has no value; to let it see all the rows, compute it first, in"
                " `with_columns`; to accept the loss, pass nulls='listwise'"
            )
        warn(hinted(problem, hint), RowLossWarning)
