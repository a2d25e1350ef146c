"""Random folds, by arithmetic that is the same on every route and Polars version."""

from __future__ import annotations

from hashlib import sha256

import polars as pl

from polars_regstats.errors import hinted, warn

_PRIME = 2**31 - 1

# Neighbours are strongly alike from this lag-1 autocorrelation, if it is so many standard errors.
_ALIKE, _STANDARD_ERRORS = 0.7, 4
_ROWS_JUDGED = 20_000


def random_folds(count: int, seed: int, row: pl.Expr) -> pl.Expr:
    """The fold of each `row`, i: (i + shift) mod `count`, with a new shift for every `count` rows.

    Each run of `count` rows has one in every fold, so the sizes differ by one at most. The shift
    of run j is (a·j + b)² modulo a prime, which follows no period of the data.
    """
    digest = sha256(str(seed).encode()).digest()
    a, b = (1 + int.from_bytes(part) % (_PRIME - 1) for part in (digest[:8], digest[8:16]))
    shift = ((row // count * a + b) % _PRIME).pow(2) % _PRIME
    return (row + shift) % count


def is_sorted(y: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Aggregate whether the rows are sorted by a column, but for a few; classes in any order."""
    if not dtype.is_float():
        return y.rle_id().max() < 2 * y.n_unique()
    steps = (y.diff() > 0).sum(), (y.diff() < 0).sum()
    return pl.min_horizontal(steps) <= 1 + pl.max_horizontal(steps) / 20


def warn_of_order(count: int, target: pl.Series, keys: list[pl.Series]) -> None:
    """Warn where random folds would put each held-out row beside training rows just like it."""
    rows = pl.DataFrame({str(i): c.head(_ROWS_JUDGED) for i, c in enumerate([target, *keys])})
    y, groups = pl.col("0"), list(map(pl.col, rows.columns[1:])) or [pl.lit(0)]
    if isinstance(target.dtype, pl.String | pl.Categorical | pl.Enum):
        # Cohen's kappa: how much more often than by chance a class repeats.
        chance = (y.unique_counts() / pl.len()).pow(2).sum()
        rows, alike = rows.drop_nulls("0"), ((y == y.shift()).mean() - chance) / (1 - chance)
    else:
        number = y.to_physical() if target.dtype.is_temporal() else y
        rows = rows.with_columns(number.cast(pl.Float64)).filter(y.is_finite())
        alike = pl.corr(y, y.shift())
    # Random folds suit a table that is merely sorted by its target.
    found = rows.group_by(groups).agg(
        n=pl.len(), rho=alike, is_sorted=is_sorted(y, rows.schema["0"])
    )
    found = found.filter(~pl.col("is_sorted"), pl.col("rho").is_finite())
    n, rho = found.select(pl.sum("n"), pl.col("rho").dot("n") / pl.sum("n").clip(1)).row(0)
    if rho > _ALIKE and rho * n**0.5 > _STANDARD_ERRORS:
        problem = (
            f"the folds are random, but neighbouring rows have much the same target (lag-1"
            f" autocorrelation {rho:.2f}), so `cv_r2` may be far above the score on later rows"
        )
        hint = (
            f"for rows in time order, pass `folds=pl.int_range(pl.len()) * {count} // pl.len()`,"
            " which are contiguous; if they are only sorted by a level, shuffle them first"
        )
        warn(hinted(problem, hint), UserWarning)
