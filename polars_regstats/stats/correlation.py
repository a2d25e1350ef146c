"""Matrices of correlations and covariances, and the same as a list of pairs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.request.job import Job
from polars_regstats.request.options import Correlation, check_count, check_share, check_type
from polars_regstats.solve.pairs import Correlations, Pairs
from polars_regstats.solve.ranking import TIE, falling
from polars_regstats.stats import tails
from polars_regstats.stats.report import COUNT, FLOAT, TEXT, Source, Statistic, tidy


def matrix(job: Job, label: str, cells: Callable[[Source], Array]) -> Statistic[Source]:
    """Lay cells (groups, columns, across) out as a labelled matrix for each group."""
    check_type("label", label, str)

    def compute(source: Source) -> pl.DataFrame:
        values = cells(source)
        labels = {"label": [column.label for column in job.columns]}
        if not job.targets:
            # Mirrored, so that rounding cannot tell (a, b) from (b, a).
            values = np.where(np.tri(values.shape[1], dtype=bool), values, values.mT)
        columns = np.moveaxis(values, 2 if job.targets else 1, 0)
        return tidy(values.shape[:2], labels | {f"m{j}": cell for j, cell in enumerate(columns)})

    return Statistic([(label, TEXT), *((column.label, FLOAT) for column in job.across)], compute)


def r_matrix(job: Job, label: str) -> Statistic[Correlations]:
    """Any kind of correlation, with an exact diagonal."""

    def cells(found: Correlations) -> Array:
        r = found.r
        if not job.targets:
            diagonal = np.arange(r.shape[1])
            r[:, diagonal, diagonal] = np.round(r[:, diagonal, diagonal])
        return r

    return matrix(job, label, cells)


def covariance(job: Job, label: str, ddof: int) -> Statistic[Pairs]:
    """The covariance, in the columns' own units."""
    check_count("ddof", ddof, 0)
    down, across = (np.array([c.unit for c in side]) for side in (job.columns, job.across))

    def cells(pairs: Pairs) -> Array:
        cov = pairs.read(lambda sums: sums.covariance(job.min_samples, ddof))
        cov *= down[:, None] * across
        return cov

    return matrix(job, label, cells)


def pair_list(
    job: Job, method: Correlation, min_abs_r: float, top_k: int | None, confidence: float
) -> Statistic[Correlations]:
    """Each pair once, strongest first, with its test."""
    check_share("min_abs_r", min_abs_r, ends=True)
    check_share("confidence", confidence, ends=False)
    if top_k is not None:
        check_count("top_k", top_k, 0)
    labels = pl.Series([column.label for column in job.columns], dtype=TEXT)

    def compute(found: Correlations) -> pl.DataFrame:
        first, second = np.triu_indices(len(labels), 1)
        strength = np.nan_to_num(np.abs(found.r[:, first, second]), copy=False, nan=-1)
        wanted = strength >= (min_abs_r or -1) - TIE
        if top_k and top_k < len(first):
            wanted &= strength >= np.partition(strength, -top_k, axis=1)[:, -top_k, None] - TIE
        group, pair = np.nonzero(wanted)
        order = falling(group, strength[group, pair])
        order = order[np.arange(len(order)) - np.searchsorted(group, group) < _or_all(top_k)]
        cell = group[order], first[pair[order]], second[pair[order]]

        r, n = found.r[cell], found.n[cell]
        p_value = tails.t_two_sided(r * np.sqrt((n - 2) / ((1 - r) * (1 + r))), n - 2)
        if found.p_value is not None:
            # Of the n! orders of the ranks, two at least are as extreme as the one observed.
            p_value = np.maximum(p_value, 2 / tails.factorial(n))
            p_value = np.where(np.isnan(found.p_value[cell]), p_value, found.p_value[cell])
        margin = tails.normal_critical(confidence) / np.sqrt(
            np.where((method == "pearson") & (n > 3), n - 3, np.nan)
        )
        low, high = (np.tanh(np.arctanh(r) + side * margin) for side in (-1, 1))
        columns = {"group": cell[0], "a": labels.gather(cell[1]), "b": labels.gather(cell[2])}
        return tidy(r.shape, columns | {"n": n, "r": r, "p": p_value, "low": low, "high": high})

    floats = [(name, FLOAT) for name in ("r", "p_value", "ci_low", "ci_high")]
    return Statistic([("a", TEXT), ("b", TEXT), ("n", COUNT), *floats], compute)


def _or_all(top_k: int | None) -> float:
    return np.inf if top_k is None else top_k
