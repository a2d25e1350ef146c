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
        cells = _strong_enough(found.r, (min_abs_r or -1) - TIE, top_k)
        group = cells[0]
        order = argsort_descending(group, np.nan_to_num(np.abs(found.r[cells]), copy=False, nan=-1))
        if top_k is not None:
            order = order[np.arange(len(order)) - np.searchsorted(group, group) < top_k]
        cell = tuple(index[order] for index in cells)
        names = {"group": cell[0], "a": labels.gather(cell[1]), "b": labels.gather(cell[2])}
        exact = np.nan if found.p_value is None else found.p_value[cell]
        return tidy(order.shape, names | {"n": found.n[cell], "r": found.r[cell], "exact": exact})

    r, n = pl.col("r"), pl.col("n")
    p_value = p_values.t_two_sided(r * ((n - 2) / ((1 - r) * (1 + r))).sqrt(), n - 2)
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


def _strong_enough(r: Array, least: float, top_k: int | None) -> tuple[Array, ...]:
    """The cells above the diagonal whose |r|, or -1, is at least that and may be in the `top_k`."""
    groups, size, _ = r.shape
    floor, best, found, count = np.full((groups, 1), least), np.zeros((groups, 0)), [], 0

    def strips() -> Iterator[tuple[int, Array]]:
        for rows in chunks(size, groups * size):
            strength = np.nan_to_num(np.abs(r[:, rows]), copy=False, nan=-1)
            strength[:, np.tri(strength.shape[1], size, rows.start, bool)] = -2
            yield rows.start, strength

    for _, strength in strips() if top_k else ():
        best = np.concatenate([best, strength.reshape(groups, size * strength.shape[1])], axis=1)
        if top_k and best.shape[1] >= top_k:
            best = np.partition(best, -top_k, axis=1)[:, -top_k:]
            floor = np.maximum(floor, best[:, :1] - TIE)
    for start, strength in strips():
        group, row, column = np.nonzero(strength >= floor[..., None])
        found.append(np.array([group, row + start, column], np.int32))
        limits.PAIRS_LISTED.check(count := count + len(group))
    cells = np.concatenate(found, axis=1)
    return tuple(cells[:, np.argsort(cells[0], kind="stable")] if groups > 1 else cells)


def partial_correlation(job: Job, label: str) -> Statistic[Factor]:
    """Each cell controls for the other columns, and never for the other targets."""
    count = len(job.columns)

    def among(factor: Factor, positions: list[int]) -> Array:
        columns = [job.variables[position] for position in positions]
        spec = Spec(columns, None, Formulas(True, job.min_samples), {})
        return _partial(Model(spec, factor.select(positions)))

    def cells(factor: Factor) -> Array:
        if not job.targets:
            return among(factor, list(range(count)))
        out = []
        for place, target in enumerate(job.targets):
            twin = [i for i, column in enumerate(job.columns) if column.expr.meta.eq(target.expr)]
            positions = [*range(count), *([] if twin else [count + place])]
            out.append(among(factor, positions)[:, :count, twin[0] if twin else count])
        return np.stack(out, axis=2)

    return matrix(job, label, fits.factor, cells)


def _partial(model: Model) -> Array:
    """Minus the cosine between the directions that each column alone spans.

    A column in an exact dependence has no such direction: the controls determine it, unless its
    partner is in just the same dependences, and then the two move as one.
    """
    dependence = Dependence.of(model.design)
    null_space = dependence.null_space()
    tied = null_space.any(axis=2)
    free = dependence.fit.kept & ~tied
    r = np.where(free[:, :, None] & free[:, None, :], -cosines(dependence.r_inverse), np.nan)
    if tied.any():
        together = cosines(null_space)
        r = np.where(np.abs(together) > 1 - 1e-12, -np.sign(together), r)
    diagonal = np.arange(r.shape[1])
    r[:, diagonal, diagonal] = np.where(free, 1, np.nan)
    r[~model.usable] = np.nan
    return np.asarray(r.clip(-1, 1))
