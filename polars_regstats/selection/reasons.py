"""The sentences of the column `reason`: what was seen, and what to do about it."""

from __future__ import annotations

from polars_regstats.selection.design_effects import DesignEffect

_MATERIAL = 2  # a design effect under this is not why a step is unproven
_KEEP_IT = "so keep it unless you need a short list"

TOGETHER = "the kept columns carry its signal together, though no single one is close to it"
TELLS_CLUSTERS_APART = "it only tells the clusters apart, which says nothing of a new one"
BESIDE_A_KEY = (
    "a column of many levels above it carries most of its signal, but keep it for levels that were"
    " not seen here"
)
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


def unproven(doubt: DesignEffect | None, n: int, levels: int = 0) -> str:
    """Why the rows cannot show that a kept feature helps; a key has `levels`."""
    if levels and (doubt is None or doubt.factor < _MATERIAL):
        return (
            f"its {levels:,} levels differ by little more than chance, so it helps only a model"
            " that shrinks their effects, and only for the levels seen here"
        )
    if doubt is None or doubt.factor < _MATERIAL:
        return f"{n:,} rows cannot tell whether it adds to the others, {_KEEP_IT}"
    if doubt.cause == "order":
        return (
            f"neighbouring rows drift together, so for this column they count as about"
            f" {_about(doubt.units)}; try its changes in place of its level, and test on later rows"
        )
    if doubt.cause == "groups":
        return (
            f"it may only tell about {_about(doubt.units)} groups of alike rows apart, so pass"
            " `cluster=` if you will predict for new groups"
        )
    return f"{_too_little(doubt)}, {_KEEP_IT}"


def no_signal(doubt: DesignEffect) -> str:
    """Why a figure that would be significant on independent rows is not."""
    return f"{_too_little(doubt)}, so chance could give this figure"


def _too_little(doubt: DesignEffect) -> str:
    if doubt.cause == "clusters":
        return f"it mostly differs between the clusters, and there are only {doubt.units:,.0f}"
    if doubt.units < 1.5:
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


def counter(r2: float) -> str:
    """For an identifier whose line explains much."""
    return (
        f"it counts the rows, yet explains {r2:.0%}, so name it in `keep=` if it is a real measure"
    )


def _about(count: float) -> str:
    """To two digits."""
    return f"{max(float(f'{count:.2g}'), 1):,.0f}"
