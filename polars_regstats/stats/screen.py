"""Each feature fitted alone, and ranked: the table of `screen`."""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas, f_statistic
from polars_regstats.numeric.anchor import LIMBS, difference
from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.job import Job
from polars_regstats.scan.levels import is_id
from polars_regstats.solve.cells import Cells
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import Pairs, PairSums
from polars_regstats.stats import class_screen, p_values
from polars_regstats.stats.p_values import count_ones, fisher_exact
from polars_regstats.stats.report import COUNT, FLOAT, TEXT, Statistic, sorted_descending, tidy
from polars_regstats.stats.univariate import UnivariateFits, univariate_fits


def screen(job: Job) -> Statistic[UnivariateFits]:
    """Rank the features, from the numbers' pairs and the cells of each feature that has levels."""
    df_target = pl.col("df_target") if job.targets[0].has_levels else 1
    of = Formulas(True, job.min_samples, df_target=df_target)
    floats = ("r", "r2", "adj_r2", "p_value", "q_value")
    coded = np.array([column.has_levels for column in job.columns])

    def solve(source: UnivariateFits) -> pl.DataFrame:
        pairs, cells, target, classes = source
        count = int((~coded).sum())
        if classes:
            of_numbers = partial(class_screen.of_numbers, classes, keeps_missing=target is not None)
            panels = list(map(of_numbers, pairs.sums))
        else:
            panels = [_of_numbers(sums, job.min_samples) for sums in pairs.sums]
        fits = {name: np.hstack([fit[name] for fit in panels])[:, :count] for name in panels[0]}
        fits["r"] = np.where(fits["n"] >= job.min_samples, fits["r"].clip(-1, 1), np.nan)
        if target is not None and not classes:
            fits = _with_gaps(fits, pairs, target)
        blank = {name: np.zeros(len(values), values.dtype) for name, values in fits.items()}
        blank |= {"n": np.full(len(fits["n"]), np.nan), "r": np.full(len(fits["n"]), np.nan)}
        of_levels = partial(class_screen.of_levels, classes) if classes else _of_levels
        by_level = [of_levels(feature) if feature else blank for feature in cells]
        for fit in by_level if job.defaulted else ():
            fit["finite"] &= ~is_id(fit["rank"] + 1, fit["n"])
        place = np.argsort(np.argsort(coded, kind="stable"))
        columns = {
            name: np.column_stack([values, *(fit[name] for fit in by_level)])[:, place]
            for name, values in fits.items()
        }
        frame = tidy(columns["n"].shape, columns | {"feature": [c.label for c in job.columns]})
        # The order and the q-values need these, so they cannot be left until the end.
        p_value = _p_value(of, has_classes=bool(classes))
        if not job.weights:
            ones = np.where(columns["rank"] == 1, columns["ones"], np.nan)
            exact = fisher_exact(columns["n"], ones, columns["target_ones"], columns["phi"])
            frame = frame.with_columns(exact=pl.Series(exact.ravel(), nan_to_null=True))
            p_value = pl.coalesce(pl.when(of.adj_r2.is_not_null()).then("exact"), p_value)
        frame = frame.with_columns(**of.named("r2", "adj_r2"), p_value=p_value)
        q_value = _benjamini_hochberg(frame["p_value"].to_numpy().reshape(columns["n"].shape))
        frame = frame.with_columns(q_value=pl.Series(q_value.ravel(), nan_to_null=True))
        return sorted_descending(frame, pl.col("adj_r2"))

    solved = {"feature": TEXT, "n": COUNT} | dict.fromkeys(floats, FLOAT)
    return Statistic(univariate_fits, solve, solved)


def _p_value(of: Formulas, *, has_classes: bool) -> pl.Expr:
    """The F test. A perfect relation has the p-value of r = ±1, so that a filter keeps it."""

    def tail(f: pl.Expr, df_model: pl.Expr, df_resid: pl.Expr, is_exact: pl.Expr) -> pl.Expr:
        is_perfect = is_exact & (df_resid > 0) & of.r2.is_not_null()
        return pl.when(is_perfect).then(0.0).otherwise(p_values.f_upper(f, df_model, df_resid))

    general = tail(*of.f_test, of.r2 == 1)
    if not has_classes:
        return general
    # One number has an exact test, the analysis of variance of it by class.
    df_model, df_resid = of.df_model * of.df_target, pl.col("n") - 1 - of.df_target
    f = f_statistic(pl.col("ssr"), df_model, pl.col("within"), df_resid)
    anova = tail(pl.when(of.r2.is_not_null()).then(f), df_model, df_resid, pl.col("within") == 0)
    return pl.when("is_one_number").then(anova).otherwise(general)


def _of_numbers(sums: PairSums, min_samples: int) -> dict[str, Array]:
    """The fit frame's columns, (groups, features)."""
    fits = sums.fit_frame(min_samples)
    shape, r = fits["r"].shape, np.where(fits["rank"] * fits["norm"] > 0, fits["r"], np.nan)
    fits |= {
        "r": np.where(fits["finite"], r, np.nan),
        "phi": r,
        "ones": np.broadcast_to(count_ones(sums.n, sums.x_mean, sums.x_norm), shape),
        "target_ones": np.broadcast_to(count_ones(sums.n, sums.y_mean, sums.y_norm), shape),
    }
    return {name: values[..., 0] for name, values in fits.items() if name != "x_norm"}


def _with_gaps(fits: dict[str, Array], pairs: Pairs, target: Factor) -> dict[str, Array]:
    """The fits on all the rows, where each number has a term for its gaps.

    Beside the line through the rows that have it, that term explains (ȳₚ - ȳ)²·Σwₚ·Σw/Σwₘ, for
    the present rows p and the missing ones m.
    """
    spread, mean = target.centred()
    norm, weight, n = norms(spread, axis=1), target.weight[:, None], target.n[:, None]
    anchor = padded(target.anchor, len(n), 1, LIMBS + 1)[:, None]  # a feature may have more parts
    count = fits["n"].shape[1]
    present = pairs.read(lambda sums: sums.weight)[:, :count, 0]
    gap = pairs.read(lambda sums: difference(sums.y_anchor, anchor) + sums.y_mean)[:, :count, 0]
    partly = (fits["n"] > 0) & (fits["n"] < n)
    between = ratio(gap - mean, norm) ** 2 * ratio(present * weight, (weight - present) * partly)
    ssr = fits["ssr"] * ratio(fits["norm"], norm) ** 2 + between
    return fits | {
        "n": np.broadcast_to(n, ssr.shape),
        "rank": fits["rank"] + partly,
        "ones": np.where(partly, np.nan, fits["ones"]),
        "ssr": ssr,
        "sse": np.where(partly | (fits["n"] == 0), np.maximum(1 - ssr, 0), fits["sse"]),
        "norm": np.broadcast_to(norm, ssr.shape),
        "finite": fits["finite"] & ~target.infinite,
    }


def _of_levels(cells: Cells) -> dict[str, Array]:
    """The one-way analysis of variance, (groups,), from the target's factor at each level."""
    whole, group = cells.totals(), cells.group
    spread, mean = whole.centred()
    norm = norms(spread, axis=1)[:, 0]
    between, within = cells.between_and_within(whole)
    ssr, sse = (
        np.bincount(group, ratio(part, norm[group]) ** 2, len(whole))
        for part in (between[:, 0], norms(within, axis=1)[:, 0])
    )
    # Of two levels, either may count as the ones.
    ones, sign = np.zeros((2, len(whole)))
    filled = np.flatnonzero(cells.factor.n)
    found, first = np.unique(group[filled], return_index=True)
    ones[found], sign[found] = cells.factor.n[filled[first]], np.sign(between[filled[first], 0])
    return {
        "ssr": ssr,
        "sse": sse,
        "n": whole.n,
        "rank": np.maximum(cells.count() - 1, 0),
        "norm": norm,
        "finite": ~whole.infinite[:, 0] & np.isfinite(norm),
        "r": np.full(len(whole), np.nan),
        "phi": sign * np.sqrt(ssr),
        "ones": ones,
        "target_ones": count_ones(whole.n, mean[:, 0], norm),
    }


def _benjamini_hochberg(p: Array) -> Array:
    """The least false discovery rate at which each p-value of a row passes; NaN takes no part."""
    order = np.argsort(p, axis=1)
    tests = (~np.isnan(p)).sum(axis=1, keepdims=True)
    scaled = np.take_along_axis(p, order, axis=1) * tests / np.arange(1, p.shape[1] + 1)
    q = np.empty_like(p)
    np.put_along_axis(q, order, np.fmin.accumulate(scaled[:, ::-1], axis=1)[:, ::-1], axis=1)
    return q
