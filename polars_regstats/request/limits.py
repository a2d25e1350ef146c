"""The stated limits. Each is checked before the memory that it guards is taken."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polars_regstats.errors import LimitError, hinted


@dataclass(frozen=True)
class Limit:
    """The most of something that a job may have, and what to do about more."""

    most: int
    what: str
    hint: str

    def check(self, count: int, owner: str = "the job") -> None:
        """Refuse a count that is over the limit."""
        if count > self.most:
            problem = f"{owner} has {count:,} {self.what}, over the limit of {self.most:,}"
            raise LimitError(hinted(problem, self.hint))


_AN_ID = "if it is an ID, leave it out; otherwise merge its rare levels"
_NOT_NATIVE = "pass kernel='auto' or kernel='blas'"

MATRIX_COLUMNS = Limit(12_000, "columns in a matrix", "pass `target`, or fewer columns")
TERMS = Limit(5_000, "terms", "pass fewer features; `screen` finds the promising ones")
LEVELS = Limit(2_000, "levels or more", _AN_ID)
EFFECT_LEVELS = replace(LEVELS, hint="in `absorb`, put the key with the most values first")
SCREEN_LEVELS = Limit(100_000, "levels or more", _AN_ID)
CLASSES = Limit(1_000, "classes or more", "merge its rare classes, or pass a number")
STATE = Limit(
    2**28,
    "numbers or more to keep (groups times terms squared)",
    "use fewer groups or fewer columns, or filter to some of the groups at a time",
)
# Solving takes several copies of a state, and some statistics cannot take a few groups at a time.
STATE_AT_ONCE = replace(STATE, most=STATE.most // 2)
KEYS = Limit(
    2**26, "absorbed keys times terms", "pass fewer features, or fewer levels beside the key"
)
SCORES = Limit(
    2**27, "clusters times estimates or more", "pass fewer features, or coarser clusters"
)
SHAPES = Limit(2**29, "rows times terms to hold", "pass a smaller `max_rows`")
PAIRS_WITH_GAPS = Limit(
    2**26,
    "groups times pairs, with missing values",
    "pass nulls='listwise' or `target`, or filter to some of the groups at a time",
)
PAIRS_LISTED = Limit(20_000_000, "pairs or more to list", "pass `top_k` or a higher `min_abs_r`")
NATIVE_COLUMNS = Limit(64, "columns for kernel='expr'", _NOT_NATIVE)
NATIVE_PAIRS = Limit(64**2, "pairs for kernel='expr'", _NOT_NATIVE)
CHART_GROUPS = Limit(24, "groups to draw", "filter to some of them")
CHART_CELLS = Limit(300**2, "cells to draw", "pass fewer columns, or see `pairs`")
CHART_PANELS = Limit(100, "panels to draw", "pass the best features of `screen`")
CHART_LEVELS = Limit(200, "levels to draw", _AN_ID)
SEARCH_FEATURES = Limit(500, "features to compare", "keep the best of a forward search first")
EXHAUSTIVE_FEATURES = Limit(
    50, "features for an exhaustive search", "use method='forward', or fewer features"
)
EXHAUSTIVE_MODELS = Limit(
    2_000_000,
    "models or more that the bounds cannot rule out",
    "use method='forward', fewer features or a smaller `max_features`",
)
