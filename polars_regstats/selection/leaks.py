"""Find the features that all but determine the target, and so are likely computed from it.

- *feature*: as an integer, a column's position among the candidates.
- *reading*: a form of the target that is searched: its values, its ranks or its labels.
- *seeming*: passing the F test alone, if the rows were independent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.selection.alone import Alone
from polars_regstats.selection.coding import Codes, as_floats
from polars_regstats.selection.features import Feature

TOO_GOOD = 0.99
_MOST_RANKED = 16  # the strongest features, whose order is compared with the target's
_FIRST_LOOK = 2000  # rows
_WORTH_A_FULL_LOOK = 0.9  # the R² on those rows
_LEAST_ROWS = 20  # on fewer, a good feature often puts all the rows in order


def leaks(
    features: Mapping[int, Feature], y: pl.Series, readings: Sequence[Alone], *, has_classes: bool
) -> dict[int, bool]:
    """Each such feature, and whether only its order shows it."""
    found: dict[int, bool] = {}
    for alone in readings:
        for feature in alone.seeming_features:
            if feature not in found and alone.explains(feature, TOO_GOOD):
                found[feature] = alone.empty.target.reading == "ranks"
    # Then by their order: the strongest numbers of each reading, each tried once.
    numbers = [[f for f in a.seeming_features if features[f].is_number] for a in readings]
    target = Codes.of_levels(y).of_row if has_classes else as_floats(y)
    for place in dict.fromkeys(f for some in numbers for f in some[:_MOST_RANKED]):
        x = features[place]
        is_open = place not in found and not x.is_identifier
        if is_open and _orders(as_floats(x.values), target, has_classes=has_classes):
            found[place] = True
    return found


def _orders(x: Array, y: Array, *, has_classes: bool) -> bool:
    """Whether sorting the rows by x sorts them by y, as log(y) does, or a grade's own score."""
    known = np.flatnonzero(~np.isnan(x))
    # Too few rows, or mostly gaps.
    if len(known) < max(_LEAST_ROWS, len(x) / 2):
        return False
    few = known[:: len(known) // _FIRST_LOOK + 1]  # these rule out most features
    if _r2_of_order(x[few], y[few], has_classes=has_classes) < _WORTH_A_FULL_LOOK:
        return False
    return _r2_of_order(x[known], y[known], has_classes=has_classes) >= TOO_GOOD


def _r2_of_order(x: Array, y: Array, *, has_classes: bool) -> float:
    """Predict that the row with the k-th x has the k-th y; the R² of that, in ranks of y.

    Classes are put in the order of their mean x. It is NaN if these rows have just one y.
    """
    x_rank, y_rank = pl.col("x"), pl.col("y")
    rows = pl.DataFrame({"x": x, "y": y}).with_columns(x_rank.rank())
    rows = rows.with_columns(y=(x_rank.mean().over("y") if has_classes else y_rank).rank())
    # If y falls with x, turn x round.
    rows = rows.with_columns(x_rank * pl.corr(x_rank, y_rank).sign()).sort("x")
    rows = rows.with_columns(predicted=y_rank.sort())
    # Rows that tie in x cannot be told apart, so they share their mean prediction.
    errors = y_rank - pl.col("predicted").mean().over("x")
    return float(rows.select(1 - errors.pow(2).mean() / y_rank.var(ddof=0)).item())
