"""Put the searches of a target's readings together: what was found of each feature."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

import numpy as np

from polars_regstats.selection import reasons
from polars_regstats.selection.additive import AdditiveModel
from polars_regstats.selection.alone import Alone
from polars_regstats.selection.features import Feature
from polars_regstats.selection.forward import COPY, ForwardSearch
from polars_regstats.selection.shapes import Shape, features_of

# On fewer rows than this, up to √n more features are kept by Benjamini and Hochberg's rule.
_FEW_ROWS, _FALSE_DISCOVERY_RATE = 4000, 0.25
_TRIED = 8  # for each that may be kept so, since many may be copies


@dataclass
class Finding:
    """A feature's verdict, and the shapes that its figures are of."""

    verdict: str
    shapes: list[Shape] = field(default_factory=list)
    reason: str | None = None

    @property
    def own_shapes(self) -> list[Shape]:
        """Those that are no pairs."""
        return [shape for shape in self.shapes if shape.kind != "interaction"]


def of_searches(
    features: Mapping[int, Feature],
    searches: Sequence[ForwardSearch],
    keep: Collection[int],
    leave_out: Collection[int],
    independent_rows: int,
) -> dict[int, Finding]:
    """The findings on all the features that have a shape, but for those to `leave_out`."""
    found: dict[int, Finding] = {}
    for search in searches:
        named = [f for f in keep if f not in leave_out and search.alone.signal(f, proven=True)]
        for feature in [*named, *features_of(search.proven)]:
            found.setdefault(feature, _useful(feature, search, is_first=search is searches[0]))
    n = searches[0].model.terms.n
    for search in searches:
        for shape, test in search.unproven.items():
            [feature] = shape.features
            shapes = _shapes(feature, list(search.unproven), search, proven=False)
            reason = reasons.unproven(test.doubt, n, len(shape.in_full.codes) * shape.is_key)
            found.setdefault(feature, Finding("unproven", shapes, reason))
    for shape in (shape for search in searches for shape in search.for_new_levels):
        found.setdefault(shape.features[0], Finding("unproven", [shape], reasons.BESIDE_A_KEY))
    others = [f for f, feature in features.items() if feature.shapes and f not in leave_out]
    if independent_rows < _FEW_ROWS:
        most = round(independent_rows**0.5)
        likely = [shape for shape in _likely(searches) if shape.features[0] not in found]
        kept = [shape for finding in found.values() for shape in finding.own_shapes]
        for shape in islice(_unlike(likely[: _TRIED * most], kept, searches[0].alone), most):
            found[shape.features[0]] = Finding("unproven", [shape], reasons.unproven(None, n))
    too_small = searches[0].too_small()
    for feature in others:
        if feature not in found:
            found[feature] = _not_kept(feature, searches, too_small, is_named=feature in keep)
    return found


def _useful(feature: int, search: ForwardSearch, *, is_first: bool) -> Finding:
    reason = None if is_first else reasons.other_reading(search.model.target.reading)
    return Finding("useful", _shapes(feature, search.proven, search, proven=True), reason)


def _shapes(
    feature: int, entered: list[Shape], search: ForwardSearch, *, proven: bool
) -> list[Shape]:
    """Those in which a feature entered, and its best alone, which the others may have carried."""
    shapes = [shape for shape in entered if feature in shape.features]
    if search.alone.best(feature) in shapes:
        return shapes
    is_only_in_pairs = bool(shapes) and all(shape.kind == "interaction" for shape in shapes)
    best = search.alone.signal(feature, proven=proven and not is_only_in_pairs, or_key=not shapes)
    return shapes if best is None or best in shapes else [best, *shapes]


def _likely(searches: Sequence[ForwardSearch]) -> list[Shape]:
    """The best shape of each feature that passes Benjamini and Hochberg's rule, likeliest first."""
    by_reading = [search.best_chances(_FALSE_DISCOVERY_RATE) for search in searches]
    best = [min((found[f] for found in by_reading), key=itemgetter(0)) for f in by_reading[0]]
    best.sort(key=itemgetter(0))
    p_values = np.array([p_value for p_value, _ in best]) * len(searches)
    bars = _FALSE_DISCOVERY_RATE * np.arange(1, len(best) + 1) / max(len(best), 1)
    count = np.flatnonzero(p_values <= bars).max(initial=-1) + 1
    return [shape for _, shape in best[:count]]


def _unlike(shapes: Sequence[Shape], kept: Sequence[Shape], alone: Alone) -> Iterator[Shape]:
    """Those of some shapes that are no near copy of the kept ones, or of those before them."""
    model = AdditiveModel(alone.empty.terms, alone.empty.target)
    kept = [shape for shape in kept if not shape.is_key]
    model.offer([*kept, *(shape for shape in shapes if not shape.is_key)])
    for shape in kept:
        model.enter(model.trial(shape))
    for shape in shapes:
        if shape.is_key:
            yield shape
        elif model.share_spanned(shape, alone.slopes(shape)) < COPY:
            model.enter(model.trial(shape))
            yield shape


def _not_kept(
    feature: int,
    searches: Sequence[ForwardSearch],
    too_small: Mapping[int, Shape],
    *,
    is_named: bool,
) -> Finding:
    first = searches[0].alone
    if feature in too_small:
        return Finding("negligible", [first.signal(feature, proven=True) or too_small[feature]])
    for search in searches:
        if shape := search.alone.signal(feature, proven=False):
            return Finding("unproven" if is_named else "redundant", [shape])
    seeming = first.seeming(feature)
    reason = reasons.no_signal(first.test(seeming[0]).firm_doubt) if seeming else None
    return Finding("no signal", [first.best(feature)], reason)
