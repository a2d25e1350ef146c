"""Matrices of correlations, covariances and partial correlations, and lists of pairs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.formulas import Formulas
from polars_regstats.native import pairs as native_pairs
from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.linalg import cosines
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.request.options import (
    Correlation,
    check_choice,
    check_count,
    check_share,
    check_type,
)
from polars_regstats.scan import fits, pairs
from polars_regstats.scan.passes import Pass, Source
from polars_regstats.scan.ranks import Ranked, Ranks
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import Correlations, Pairs
from polars_regstats.stats import p_values
from polars_regstats.stats.report import (
    COUNT,
    FLOAT,
    TEXT,
    Statistic,
    argsort_descending,
    as_solved,
    tidy,
)


def matrix(
    job: Job, label: str, read: Callable[[Job], Pass[Source]], cells: Callable[[Source], Array]
) -> Statistic[Source]:
    """Lay `cells` out as a labelled matrix for each group.

    They are (groups, columns, targets) or, with no targets, (groups, columns, columns).
    """
    check_type("label", label, str)

    def solve(source: Source) -> pl.DataFrame:
        values = cells(source)
        labels = {"label": [column.label for column in job.columns]}
        if not job.targets:
            # Mirrored, so that rounding cannot tell (a, b) from (b, a).
            values = np.where(np.tri(values.shape[1], dtype=bool), values, values.mT)
        # A symmetric matrix's rows serve as its columns, and are contiguous.
        columns = np.moveaxis(values, 2 if job.targets else 1, 0)
        return tidy(values.shape[:2], labels | {f"m{j}": cell for j, cell in enumerate(columns)})

    solved = {"label": TEXT} | {f"m{j}": FLOAT for j in range(len(job.across))}
    return Statistic(read, solve, solved, labels=[label, *(column.label for column in job.across)])


def reader(job: Job, method: Correlation) -> Callable[[Job], Pass[Correlations]]:
    """The pass for one kind of correlation."""
    check_choice("method", method, Correlation)
    if method == "pearson":
        return pairs.pearson
    if job.weights:
        raise ValueError(hinted(f"{method} takes no `weights`", "use method='pearson'"))
    return partial(Ranks, method=getattr(Ranked, method))


def r_matrix(job: Job, method: Correlation, label: str) -> Statistic[Correlations]:
    """Any kind of correlation, with an exact diagonal."""

    def cells(found: Correlations) -> Array:
        r = found.r
        if not job.targets:
            # The diagonal is 1 but for rounding, or NaN where r is undefined, which must stay.
            diagonal = np.arange(r.shape[1])
            r[:, diagonal, diagonal] = np.round(r[:, diagonal, diagonal])
        return r

    native = native_pairs.matrix if method == "pearson" else None
    return replace(matrix(job, label, reader(job, method), cells), native=native)


def covariance(job: Job, label: str, ddof: int) -> Statistic[Pairs]:
    """The covariance."""
    check_count("ddof", ddof, 0)

    def cells(pairs: Pairs) -> Array:
        return pairs.read(lambda sums: sums.covariance(job.min_samples, ddof))

    native = partial(native_pairs.matrix, ddof=ddof)
    return replace(matrix(job, label, pairs.pairs, cells), native=native)


def pair_list(
    job: Job, method: Correlation, min_abs_r: float, top_k: int | None, confidence: float
) -> Statistic[Correlations]:
    """Each pair once, strongest first, with its test."""
    check_share("min_abs_r", min_abs_r, ends=True)
    check_share("confidence", confidence, ends=False)
    if top_k is not None:
        check_count("top_k", top_k, 0)
    if top_k is None and not min_abs_r:
        limits.PAIRS_LISTED.check(math.comb(len(job.columns), 2))
    labels = pl.Series([column.label for column in job.columns], dtype=TEXT)

    def solve(found: Correlations) -> pl.DataFrame:
        least = (min_abs_r or -1) - TIE  # with no threshold, undefined pairs are listed too
        cells = _strong_enough(found.r, least, top_k)
        group, _, _ = cells
        order = argsort_descending(group, _strength(found.r[cells]))
        if top_k is not None:
            place_in_group = np.arange(len(order)) - np.searchsorted(group, group)
            order = order[place_in_group < top_k]
        group, a, b = (index[order] for index in cells)
        columns = {
            "group": group,
            "a": labels.gather(a),
            "b": labels.gather(b),
            "n": found.n[group, a, b],
            "r": found.r[group, a, b],
            "exact": np.nan if found.p_value is None else found.p_value[group, a, b],
        }
        return tidy(order.shape, columns)

    r, n = pl.col("r"), pl.col("n")
    # t = r·√((n - 2)/(1 - r²)), with 1 - r² in factors to keep its digits near ±1.
    t = r * ((n - 2) / ((1 - r) * (1 + r))).sqrt()
    p_value = p_values.t_two_sided(t, df=n - 2)
    if method != "pearson":
        # Of the n! orders of the ranks, two at least are as extreme as the one observed.
        p_value = pl.coalesce("exact", p_value.clip(2 / p_values.factorial(n)))
    # Fisher: atanh(r) is near normal, with variance 1/(n - 3).
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    margin = pl.when((n > 3) & (method == "pearson")).then(z / (n - 3).sqrt())
    formulas = as_solved("a", "b", "n", "r") | {
        "p_value": p_value,
        "ci_low": (r.arctanh() - margin).tanh(),
        "ci_high": (r.arctanh() + margin).tanh(),
    }
    solved = {"a": TEXT, "b": TEXT, "n": COUNT, "r": FLOAT, "exact": FLOAT}
    return Statistic(reader(job, method), solve, solved, formulas)


def _strength(r: Array) -> Array:
    """|r|, or -1 where r is undefined, so that those pairs come last."""
    return np.asarray(np.nan_to_num(np.abs(r), copy=False, nan=-1))


def _strips(r: Array) -> Iterator[tuple[int, Array]]:
    """The strengths of a few rows of the matrices at a time, each with its first row's number.

    On and below the diagonal they are -2, which is below any threshold.
    """
    groups, size, _ = r.shape
    for rows in chunks(size, groups * size):
        strength = _strength(r[:, rows])
        strength[:, np.tri(strength.shape[1], size, rows.start, bool)] = -2
        yield rows.start, strength


def _strong_enough(r: Array, least: float, top_k: int | None) -> tuple[Array, ...]:
    """The group, row and column of each pair of at least this strength that may be in the top k."""
    groups, size, _ = r.shape
    threshold = np.full((groups, 1), least)
    if top_k:
        # Raise each group's threshold to its k-th greatest strength.
        best = np.zeros((groups, 0))  # each group's k greatest so far; none at first
        for _, strength in _strips(r):
            flat = strength.reshape(groups, size * strength.shape[1])
            best = np.concatenate([best, flat], axis=1)
            if best.shape[1] >= top_k:
                best = np.partition(best, -top_k, axis=1)[:, -top_k:]
                kth_greatest = best[:, :1]  # `partition` puts it before the greater ones
                threshold = np.maximum(threshold, kth_greatest - TIE)
    found = []
    count = 0
    for start, strength in _strips(r):
        group, row, column = np.nonzero(strength >= threshold[..., None])
        found.append(np.array([group, row + start, column], np.int32))
        count += len(group)
        limits.PAIRS_LISTED.check(count)
    cells = np.concatenate(found, axis=1)
    if groups > 1:  # the cells came strip by strip, so bring each group's together
        cells = cells[:, np.argsort(cells[0], kind="stable")]
    return tuple(cells)


def partial_correlation(job: Job, label: str) -> Statistic[Factor]:
    """Each cell controls for the other columns, and never for the other targets."""
    count = len(job.columns)

    def among(factor: Factor, positions: list[int]) -> Array:
        columns = [job.variables[position] for position in positions]
        formulas = Formulas(intercept=True, min_samples=job.min_samples)
        spec = Spec(columns, target=None, formulas=formulas, levels={})
        return _partial(Model(spec, factor.select(positions)))

    def cells(factor: Factor) -> Array:
        """The partial correlations, (groups, columns, targets or columns)."""
        if not job.targets:
            return among(factor, list(range(count)))
        out = []
        for place, target in enumerate(job.targets):
            twin = [i for i, column in enumerate(job.columns) if column.expr.meta.eq(target.expr)]
            if twin:  # the target is one of the columns already
                out.append(among(factor, list(range(count)))[:, :, twin[0]])
            else:
                out.append(among(factor, [*range(count), count + place])[:, :count, count])
        return np.stack(out, axis=2)

    return matrix(job, label, fits.factor, cells)


def _partial(model: Model) -> Array:
    """Partial correlations, -Pᵢⱼ/√(Pᵢᵢ·Pⱼⱼ), where P is the inverse of the covariance matrix.

    As P = R⁻¹R⁻ᵀ, that is minus the cosine between two rows of R⁻¹. A column in an exact linear
    dependence gets NaN, since the controls leave nothing of it. But if its partner is in just the
    same dependences, their residuals are proportional, and the pair gets ±1.
    """
    dependence = Dependence.of(model.design)
    null_space = dependence.null_space()
    tied = null_space.any(axis=2)  # (groups, columns): those in some exact dependence
    free = dependence.fit.kept & ~tied
    r = np.where(free[:, :, None] & free[:, None, :], -cosines(dependence.r_inverse), np.nan)
    if tied.any():
        # Two columns are in the same dependences if their rows of the null space are parallel.
        together = cosines(null_space)
        r = np.where(np.abs(together) > 1 - 1e-12, -np.sign(together), r)
    diagonal = np.arange(r.shape[1])
    r[:, diagonal, diagonal] = np.where(free, 1, np.nan)
    r[~model.usable] = np.nan
    return np.asarray(r.clip(-1, 1))
