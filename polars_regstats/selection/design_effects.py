"""How many rows count as one in the test of a step: its *design effect*, by which F is divided.

Rows that are alike repeat the same evidence. Let f be what a step adds to the fit, and e the
residuals. The variance of Σfe is that of independent rows, times:

| the rows are | design effect |
|---|---|
| uneven in weight or in variance | White's n·Σf²e² / (Σf²·Σe²) |
| alike within groups of mean size m = Σn²/Σn | Moulton's 1 + (m - 1)·ρ_f·ρ_e |
| alike in their order | the plain t² over Hannan's, which weighs each frequency by 1/spectrum |

In the first two, the residuals from before the step give a safe test. It is too harsh where the
step explains the likeness itself. Those from after it show when that is so, but they understate the
likeness wherever some is left. So their design effect is squared, which changes little near 1, and
the better of the two tests counts.

- *step*: what one shape would add to a model.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *root*: √w, the square roots of the weights, as (rows, 1); None without weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array, inner, quotient, ratio
from polars_regstats.selection.coding import Codes

Cause = Literal["rows", "clusters", "groups", "order"]

_FEW_ROWS = 12  # a gain that fewer rows make has no normal distribution
_SLOW_WAVES, _LEAST_BAND = 8, 12  # cosines
_SMALL_STEP = 0.15  # of the SSE
_MOST_ALIKE = 3  # the groupings that are chosen by each of two measures
_SAME = 0.03  # two groupings whose measures are this close are taken for one
_TINY = 1e-300  # stands for a divisor of 0


class DesignEffect(NamedTuple):
    """The `factor` by which F falls, its cause, and the `rows` that give F's degrees of freedom."""

    factor: float
    cause: Cause
    rows: float
    units: float = 0  # the groups, the rows that make the gain, or the rows that a series counts as


class StepRows:
    """A step that explains a `share` of the SSE by some `terms`; columns are (columns, rows).

    The arguments `fitted` (f), `own` and `before` (e) are (rows, columns), times √w. `scores` is
    wf, and `errors` the residuals before and after the step, without their weight.
    """

    def __init__(
        self, fitted: Array, own: Array, before: Array, root: Array | None, share: float, terms: int
    ) -> None:
        self.fitted, self.before = np.ascontiguousarray(fitted.T), np.ascontiguousarray(before.T)
        self.own = own.T if root is None else own.T * root.T  # before the model is partialled out
        self.n, self.share, self.terms = len(fitted), share, terms
        # Σwfe is what is tested, so its likeness is that of wf, and of e without its weight.
        self.scores, self.errors = self.fitted, (self.before, self.before - self.fitted)
        if root is not None:
            self.scores = self.fitted * root.T
            self.errors = ratio(self.errors[0], root.T), ratio(self.errors[1], root.T)

    def effect(self, before: float, after: float, cause: Cause, count: float = 0) -> DesignEffect:
        """The better of two tests: F/after², and the F of a partial R² of share/before."""
        # `before` and `after` are the design effects by the residuals before and after the step.
        # With s the share, F ∝ s/(1 - s), so a share of s/before divides F by (before - s)/(1 - s).
        before, after = max(before, 1.0), max(after, 1.0)
        factor = min(after**2, (before - self.share) / max(1 - self.share, _TINY))
        factor = max(factor, 1.0)
        return DesignEffect(factor, cause, rows=self.n / min(factor, before), units=count)


def of_uneven_rows(rows: StepRows, leverage: Array | None) -> DesignEffect:
    """White's. For several terms, their `leverage` replaces f², which gives the mean over them.

    Row i makes cᵢ = fᵢeᵢ of the gain, so about (Σc)²/Σc² rows make it. Chance gives one a term.
    """
    fitted, gain = rows.fitted, inner(rows.fitted, rows.fitted)

    def squared_parts(residuals: Array) -> float:
        c = (fitted * residuals).sum(axis=0)
        return inner(c, c)

    def variance(residuals: Array) -> float:
        return inner(residuals, residuals) / residuals.size

    spread = squared_parts(rows.before)  # Σc²
    enough = min(rows.terms + 2, rows.n / 4)  # rows to make the gain: more than chance gives
    makers = quotient(inner(fitted, rows.before) ** 2, spread)
    # The mean over the terms would hide that a few rows make the gain, so then f² is used too.
    if leverage is None or makers < min(enough, _FEW_ROWS):
        before = quotient(spread, gain * variance(rows.before))
    else:
        squares = np.square(rows.before).mean(axis=0)
        before = quotient(inner(squares, leverage), leverage.sum() * variance(rows.before))
    # A step that a few rows make fits those away, so the residuals after it show nothing. An
    # infinite design effect rules their test out.
    after = np.inf
    if makers >= enough:
        left = rows.before - fitted
        after = quotient(squared_parts(left), gain * variance(left))
    return rows.effect(before, after, "rows", makers)


class Grouping:
    """Groups of rows, such as the entities or the dates of a panel."""

    def __init__(self, codes: Codes, count: int, feature: int | None = None) -> None:
        self.count, self.feature = count, feature
        self._of_row = codes.of_row.astype(np.intp)
        self._others = (codes.counts - 1.0).take(self._of_row)  # in each row's group
        self.others = float(self._others.mean())  # m - 1

    def likeness(self, columns: Array) -> float:
        """The intraclass correlation: that of all the pairs of rows that share a group."""
        sums = np.array([np.bincount(self._of_row, column) for column in columns])
        # `columns` is (columns, rows). Within a group, Σ xᵢxⱼ over i ≠ j is (Σx)² - Σx².
        products = inner(sums, sums) - inner(columns, columns)
        return max(quotient(products, inner(columns * self._others, columns)), 0.0)

    def effect(self, rows: StepRows, cause: Cause) -> DesignEffect:
        """Moulton's. A step with a term for every other group has not explained their likeness."""
        weight = self.others * self.likeness(rows.scores)  # (m - 1)·ρ_f
        if weight < _SAME:
            # f is hardly alike within the groups, so the residuals' likeness does not matter.
            return rows.effect(before=1, after=1, cause=cause, count=self.count)
        before, after = (1 + weight * self.likeness(errors) for errors in rows.errors)
        return rows.effect(
            before, after if 2 * rows.terms < self.count else np.inf, cause, self.count
        )


def most_alike(groupings: Sequence[Grouping], target: Array) -> list[Grouping]:
    """The few groupings within which a target is most alike: by ρ, and by (m - 1)·ρ."""
    columns = np.ascontiguousarray(target.T)
    rho = np.array([grouping.likeness(columns) for grouping in groupings])
    others = np.array([grouping.others for grouping in groupings])
    chosen: dict[int, None] = {}  # an ordered set of positions among the groupings
    for measure in (rho, rho * others):
        best: list[int] = []
        for place in np.argsort(-measure, kind="stable"):
            has_same_rho = np.isclose(rho, rho[place], rtol=_SAME)
            is_same = has_same_rho & np.isclose(others, others[place], rtol=_SAME)
            # One more of the same groups is kept, since a key is not tested by its own.
            if len(best) < _MOST_ALIKE + is_same[best].sum() and is_same[best].sum() < 2:
                best.append(place)
        chosen |= dict.fromkeys(best)
    return [groupings[place] for place in chosen if rho[place] * others[place] > _SAME]


def of_order(rows: StepRows, *, is_series: bool) -> DesignEffect:
    """Test the step on the cosine transform of the rows, whose coefficients are nearly independent.

    With S the spectrum of the residuals after the step, t² = (Σfe/S)² / Σf²/S. Any two series that
    drift can match in their slowest few waves, so those are left out. A true cause, or yesterday's
    value, also shows in the faster ones. The rows count as n over Bartlett's 1 + 2·Σρ_f(k)·ρ_e(k).

    If the target `is_series`, residuals that look white may still hold a little of its drift.
    """
    errors_before, errors_after = rows.errors
    before = transform(errors_before)  # (columns, frequencies), slowest first
    if not is_series and is_white(before):
        return rows.effect(before=1, after=1, cause="order")
    scores, after = transform(rows.scores), transform(errors_after)
    bartlett = quotient(inner(scores**2, before**2), inner(scores, scores) * np.mean(before**2))
    # The t² of independent rows: (Σfe)² / (Σf²·σ²).
    plain = quotient(inner(scores, before) ** 2, inner(scores, scores) * np.mean(after**2))

    slow = min(_SLOW_WAVES, rows.n // 8)
    scores, before, after = scores[:, slow:], before[:, slow:], after[:, slow:]
    spectrum = _spectrum(after, slow)
    # The model was partialled out of f by least squares, which the slow waves rule. That leaves
    # the model's fast waves in both f and e. So partial it out again, with these weights.
    own = transform(rows.own)[:, slow:]
    of_model = own - scores
    on_model = ratio(of_model, spectrum)
    scores = own - of_model * quotient(inner(on_model, own), inner(on_model, of_model))
    weighted = ratio(scores, spectrum)
    # White's variance allows for peaks that the bands do not show. A small step may merely have
    # absorbed such a peak among the next slowest waves, so there it uses the residuals from before.
    wary = 3 * slow if rows.share < _SMALL_STEP else 0
    errors = np.hstack([before[:, :wary], after[:, wary:]])
    variance = max(inner(weighted, scores), inner(weighted * errors, weighted * errors))
    hannan = quotient(max(inner(weighted, before), 0) ** 2, variance)
    factor = max(plain / max(hannan, _TINY), 1)
    return DesignEffect(factor, "order", rows=rows.n, units=rows.n / max(bartlett, 1))


def _spectrum(coefficients: Array, first: int) -> Array:
    """The mean square in each one's band. The bands widen by half, from the `first` frequency.

    `coefficients` is (columns, frequencies), and the result (frequencies,).
    """
    squares = np.square(coefficients).mean(axis=0)
    starts = [0]
    while True:
        end = starts[-1] + max(_LEAST_BAND, (first + starts[-1]) // 2)
        if end + _LEAST_BAND > len(squares):
            break  # too few are left for another band, so this one takes them
        starts.append(end)
    widths = np.diff(starts, append=len(squares))
    return np.asarray((np.add.reduceat(squares, starts) / widths).repeat(widths))


def transform(columns: Array) -> Array:
    """The orthonormal cosine transform. A few last rows are left out, for a length that is fast."""
    from scipy import fft

    length = fft.prev_fast_len(columns.shape[1], real=True)
    return np.asarray(fft.dct(columns[:, :length], norm="ortho"))


def is_white(coefficients: Array) -> bool:
    """Whether neighbours are not alike, and no frequency stands out, as in Fisher's test.

    The `coefficients` are the cosine `transform` of some columns, (columns, frequencies).
    """
    power = np.square(coefficients).mean(axis=0)
    n, power = len(power), ratio(power, power.mean())
    # By Wiener and Khinchin, the autocorrelation at lag 1 is the mean of power·cos(frequency). In
    # white noise its standard error is 1/√n, and the largest power is about 2·log n.
    lag_1 = power @ _cosines(n) / n
    return bool(lag_1 < 2 / np.sqrt(n) and power.max() < 2 * np.log(n) + 3)


@lru_cache(1)
def _cosines(n: int) -> Array:
    return np.cos(np.pi * np.arange(n) / n)


def is_rough(columns: Array) -> bool:
    """Whether it scatters about its course. Its changes then have an autocorrelation near -1/2."""
    changes = np.diff(columns)
    # The columns are (columns, rows). The bar, -1/4, is halfway from a random walk's 0.
    return bool(inner(changes[:, 1:], changes[:, :-1]) < -inner(changes, changes) / 4)
