"""The sentences of the column `reason`: what was seen, and what to do about it.

- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *reading*: a form of the target that is searched: its values, its ranks or its labels.
- *doubt*: the design effect that weighs most against a step.
"""

from __future__ import annotations

from polars_regstats.selection.design_effects import DesignEffect
from polars_regstats.selection.shapes import Shape

_MATERIAL = 2  # a design effect under this is not why a step is unproven
_KEEP_IT = "so keep it unless you need a short list"

TOGETHER = "the kept columns carry its signal together, though no single one is close to it"
TELLS_CLUSTERS_APART = "it only tells the clusters apart, which says nothing of a new one"
BESIDE_A_KEY = (
    "a column of many levels above it carries most of its signal, but keep it for levels that were"
    " not seen here"
)
MORE_DIRECT = (
    "a column of many levels or a date's parts carry its signal here, but keep it for new levels,"
    " or for a model that does not derive those parts"
)
BY_CHANCE = "on so few rows, chance could give this figure"
SORTS_THE_ROWS = (
    "the rows are in its order, so it follows any drift in the target, which later rows may not"
    " continue"
)
_READINGS = {
    "ranks": (
        "the target's ranks prove its signal, but the figures are of the target's values, where a"
        " few extreme rows blur it"
    ),
    "labels": (
        "its signal is proven only if the target's numbers are taken as labels, but the figures"
        " take them as amounts; cast the target to Categorical if they are labels"
    ),
}


def other_reading(reading: str) -> str:
    """For a feature that the search of the target's own values did not find."""
    return _READINGS[reading]


def few_rows(count: int, *, are_clusters: bool) -> str:
    """For a kept feature whose evidence is merely weak."""
    units = "clusters" if are_clusters else "rows"
    return f"{count:,} {units} cannot tell whether it adds to the others, {_KEEP_IT}"


def unproven(doubt: DesignEffect, shape: Shape) -> str | None:
    """Why the rows cannot show that a kept feature helps, unless they are just too few."""
    # The rows are hardly alike, so a key is unproven because its levels gain too little.
    if doubt.factor < _MATERIAL and shape.is_key:
        return (
            f"its {len(shape.in_full.codes):,} levels differ by little more than chance, so it"
            " helps only a model that shrinks their effects, and only for the levels seen here"
        )
    if doubt.factor < _MATERIAL:
        return None
    if doubt.cause == "order":
        return (
            f"neighbouring rows are alike, so for this column they count as about"
            f" {_about(doubt.units)}; if they are in time order, test it on later rows, and if they"
            " are merely sorted, shuffle them first"
        )
    if doubt.cause == "groups":
        return (
            f"it may only tell about {_about(doubt.units)} groups of alike or repeated rows apart,"
            " so pass `cluster=` if you will predict for new groups"
        )
    return f"{_too_little(doubt)}, {_KEEP_IT}"


def no_signal(doubt: DesignEffect) -> str:
    """Why a figure that would be significant on independent rows is not."""
    return f"{_too_little(doubt)}, so chance could give this figure"


def _too_little(doubt: DesignEffect) -> str:
    if doubt.cause == "clusters":
        return f"it mostly differs between the clusters, and there are only {doubt.units:,.0f}"
    if doubt.units < 1.5:  # it rounds to one
        return "its gain rests on a single row"
    return f"its gain rests on about {_about(doubt.units)} extreme or heavily weighted rows"


def too_good(shape: str, *, by_order: bool, drifts: bool) -> str:
    """How a feature determines the target."""
    how = "alone it explains 99% of the target or more"
    if by_order:
        how = "sorting the rows by it all but sorts them by the target"
    elif shape == "gaps":
        how = "whether it is missing all but gives the target away"
    if drifts:
        how += ", as a lag or another trend can in a series"
    return f"{how}; drop it if it is computed from the target, or not known when you predict"


def many_levels(count: int) -> str:
    """For a useful key."""
    return f"it has {count:,} levels, and helps only for those seen here"


def calendar(parts: list[str]) -> str:
    """For a date that helps by some of its parts."""
    calls = " and ".join(f"`dt.{part}()`" for part in parts)
    return f"it helps by its {' and '.join(parts)}, which a model sees only if you add {calls}"


def counter(r2: float) -> str:
    """For an identifier whose line explains much."""
    return (
        f"it counts the rows, yet explains {r2:.0%}, so name it in `keep=` if it is a real measure"
    )


def _about(count: float) -> str:
    """To two digits."""
    return f"{max(float(f'{count:.2g}'), 1):,.0f}"
