"""Least squares from covariances, with a bound that says when its answer can be trusted.

This is the fast way, and it squares the condition number, so it decides nothing about aliasing:
whatever comes near that rule is left to a `Factor`. It uses operators alone, and so runs on Polars
expressions and on NumPy arrays alike.

Variables are numbered from 0, and the target is number `last`. Among the named values, `s{i}_{j}`
is the covariance of i and j given the features entered so far, and `slope{k}_{j}` the slope of j on
k. The *pivot* of feature k is its residual variance, sₖₖ.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from polars_regstats.numeric.tolerances import ACCURACY, CLEARLY_NEW

Values: TypeAlias = dict[str, Any]


def eliminate(
    covariance: dict[tuple[int, int], Any],
    varies: Sequence[Any],
    df_total: Any,
    error: Any,
    stage: Callable[[Values], Values] = dict,
    pivot_error: float = CLEARLY_NEW,
) -> tuple[Values, list[tuple[Any, Any]]]:
    """Regress the last variable on the others; give `rank`, `ssr`, `sse` and `trusted`.

    This is Gaussian elimination: as feature k enters, sᵢⱼ becomes sᵢⱼ - sₖᵢ·sₖⱼ/sₖₖ for the later
    variables. What is left of the last one's variance is the SSE.

    Also give each slope, and whether its feature entered. The slopes are as accurate as the
    pivots, which are trusted up to a relative `pivot_error`.

    `covariance` holds the upper triangle, each entry right to `error` times the two standard
    deviations. `varies` tells, for each feature, that it is not constant. `stage` names
    intermediate results, without which an expression would grow exponentially.
    """
    last = len(varies)
    deviations = [covariance[i, i] ** 0.5 for i in range(last + 1)]
    now: Values = {f"s{i}_{j}": value for (i, j), value in covariance.items()}
    # An error in the covariances grows in a residual variance as (Σ|βᵢ|·sdᵢ)²; bound that sum.
    now |= {f"growth{i}": deviations[i] for i in range(last)}
    # 0, 0.0 and True, each in the shape and the kind of the inputs.
    now |= {"rank": 0 * df_total, "ssr": 0.0 * df_total, "trusted": df_total == df_total}
    now = stage(now)
    entered = []
    for k in range(last):
        pivot = now[f"s{k}_{k}"]
        enters = varies[k] & (now["rank"] < df_total)
        # The pivot is a squared residual. Trust it at twice the residual that might be aliased.
        is_not_aliased = pivot > 4 * CLEARLY_NEW**2 * covariance[k, k]
        is_accurate = error * now[f"growth{k}"] ** 2 < pivot_error * pivot
        clear = is_not_aliased & is_accurate
        entered.append(enters)
        # Only operators work on both expressions and arrays, so booleans serve as 0 and 1 here.
        inverse = enters / (pivot * enters + ~enters)  # 1/pivot if it enters, and else 0
        later = range(k + 1, last + 1)
        now |= stage({f"slope{k}_{j}": now[f"s{k}_{j}"] * inverse for j in later})
        step = {
            "rank": now["rank"] + enters,
            "ssr": now["ssr"] + now[f"slope{k}_{last}"] * now[f"s{k}_{last}"],
            "trusted": now["trusted"] & (clear | ~enters),
        }
        for i in later:
            slope = now[f"slope{k}_{i}"]
            for j in range(i, last + 1):
                step[f"s{i}_{j}"] = now[f"s{i}_{j}"] - slope * now[f"s{k}_{j}"]
            if i < last:
                step[f"growth{i}"] = now[f"growth{i}"] + abs(slope) * now[f"growth{k}"]
        now |= stage(step)

    # For the target that bound is too loose, so substitute back for the coefficients themselves.
    for k in reversed(range(1, last)):
        beta = now[f"slope{k}_{last}"]
        step = {}
        for i in range(k):
            step[f"slope{i}_{last}"] = now[f"slope{i}_{last}"] - now[f"slope{i}_{k}"] * beta
        now |= stage(step)
    slopes = [now[f"slope{k}_{last}"] for k in range(last)]
    growth = deviations[last] + sum(abs(slopes[k]) * deviations[k] for k in range(last))
    # With no degree of freedom left the fit is exact: SSE is 0, whatever the rounding.
    saturated = now["rank"] == df_total
    precise = error * growth**2 <= ACCURACY * covariance[last, last]
    fit = {
        "rank": now["rank"],
        "ssr": now["ssr"],
        "sse": now[f"s{last}_{last}"] * ~saturated,
        "trusted": now["trusted"] & (precise | saturated),
    }
    return fit, list(zip(slopes, entered, strict=True))
