"""Each feature fitted alone, and ranked: the table of `screen`.

A *number* is a numeric feature, and a *cell* is the rows of a group at one level of any other. The
fits are held as the columns of the *fit frame* that `Formulas` reads: `n`, `rank`, `ssr`, `sse`,
`finite`, and `norm`, which is √SST. Where feature and target have two values each, Fisher's exact
test needs three more: how many rows are at 1 in each, `ones` and `target_ones`, and their r, `phi`.
"""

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
    of = Formulas(intercept=True, min_samples=job.min_samples, df_target=df_target)
    floats = ("r", "r2", "adj_r2", "p_value", "q_value")
    coded = np.array([column.has_levels for column in job.columns])

    def solve(source: UnivariateFits) -> pl.DataFrame:
        pairs, cells, target, classes = source
        # The numbers, as (groups, numbers). With none, the target stood in, and is cut off here.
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
        # The features with levels, each as (groups,). One with too many has a blank fit.
        blank = {name: np.zeros(len(values), values.dtype) for name, values in fits.items()}
        blank |= {"n": np.full(len(fits["n"]), np.nan), "r": np.full(len(fits["n"]), np.nan)}
        of_levels = partial(class_screen.of_levels, classes) if classes else _of_levels
        by_level = [of_levels(feature) if feature else blank for feature in cells]
        if job.defaulted:  # an identifier that nobody named would rank high by chance: give no R²
            for fit in by_level:
                levels = fit["rank"] + 1
                fit["finite"] &= ~is_id(levels, fit["n"])
        # The numbers are stacked first; `place` puts the features back in the job's order.
        place = np.argsort(np.argsort(coded, kind="stable"))
        columns = {
            name: np.column_stack([values, *(fit[name] for fit in by_level)])[:, place]
            for name, values in fits.items()
        }
        frame = tidy(columns["n"].shape, columns | {"feature": [c.label for c in job.columns]})
        # The order and the q-values need these, so they cannot be left until the end.
        p_value = _p_value(of, has_classes=bool(classes))
        if not job.weights:
            # A table of two by two, of counts, takes Fisher's exact test in place of F.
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
    """The simple regression of the target on each number: columns of shape (groups, features)."""
    fits = sums.fit_frame(min_samples)
    shape = fits["r"].shape  # (groups, features, targets), with one target
    both_vary = (fits["rank"] > 0) & (fits["norm"] > 0)  # the feature, and the target
    r = np.where(both_vary, fits["r"], np.nan)
    fits |= {
        "r": np.where(fits["finite"], r, np.nan),
        "phi": r,
        "ones": np.broadcast_to(count_ones(sums.n, sums.x_mean, sums.x_norm), shape),
        "target_ones": np.broadcast_to(count_ones(sums.n, sums.y_mean, sums.y_norm), shape),
    }
    # Drop the axis of targets; and `x_norm`, which the features with levels have no match for.
    return {name: values[..., 0] for name, values in fits.items() if name != "x_norm"}


def _with_gaps(fits: dict[str, Array], pairs: Pairs, target: Factor) -> dict[str, Array]:
    """The fits on all the rows, where each number has a term for its gaps.

    Beside the line through the rows that have it, that term explains (ȳₚ - ȳ)²·Σwₚ·Σw/Σwₘ, for
    the present rows p and the missing ones m. Arrays are (groups, features), and SSR and SSE are
    shares of the SST of all the rows.
    """
    spread, mean = target.centred()
    norm, weight, n = norms(spread, axis=1), target.weight[:, None], target.n[:, None]
    anchor = padded(target.anchor, len(n), 1, LIMBS + 1)[:, None]  # a feature may have more parts
    count = fits["n"].shape[1]
    of_target = np.s_[:, :count, 0]  # pairs are (groups, features, targets), with one target
    present = pairs.read(lambda sums: sums.weight)[of_target]  # Σwₚ
    # ȳₚ, measured from the same anchor as `mean`, which is ȳ.
    present_mean = pairs.read(lambda sums: difference(sums.y_anchor, anchor) + sums.y_mean)
    partly = (fits["n"] > 0) & (fits["n"] < n)  # otherwise the term is constant, and adds nothing
    missing = (weight - present) * partly  # Σwₘ; where it is 0, so is the `ratio` below
    between = ratio(present_mean[of_target] - mean, norm) ** 2 * ratio(present * weight, missing)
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
    # The factors have one variable, the target, which each `[:, 0]` selects.
    whole, group = cells.totals(), cells.group
    spread, mean = whole.centred()
    norm = norms(spread, axis=1)[:, 0]
    between, within = cells.between_and_within(whole)
    # Sum each group's cells: SS between and SS within, as shares of SST = norm².
    ssr, sse = (
        np.bincount(group, ratio(part, norm[group]) ** 2, len(whole))
        for part in (between[:, 0], norms(within, axis=1)[:, 0])
    )
    # Of two levels, either may count as the ones, so take each group's first that has rows. Then
    # φ is positive if the target's mean there is above the group's.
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
    # With m tests and the p-values rising, q₍ᵢ₎ is the least of p₍ⱼ₎·m/j over j ≥ i.
    order = np.argsort(p, axis=1)
    tests = (~np.isnan(p)).sum(axis=1, keepdims=True)
    scaled = np.take_along_axis(p, order, axis=1) * tests / np.arange(1, p.shape[1] + 1)
    q = np.empty_like(p)
    np.put_along_axis(q, order, np.fmin.accumulate(scaled[:, ::-1], axis=1)[:, ::-1], axis=1)
    return q
