"""Put the searches of a target's readings together: what was found of each feature.

- *feature*: as an integer, a column's position among the candidates.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *reading*: a form of the target that is searched: its values, its ranks or its labels.
- *seeming*: passing the F test alone, if the rows were independent.
- *proven*: passing the F test in effective rows, with every design effect allowed for.
- *doubt*: the design effect that weighs most against a step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

import numpy as np

from polars_regstats.selection import reasons
from polars_regstats.selection.additive import AdditiveModel
from polars_regstats.selection.alone import Alone
from polars_regstats.selection.features import Feature
from polars_regstats.selection.forward import ForwardSearch
from polars_regstats.selection.shapes import Shape, features_of

# On fewer rows than this, up to √n more features are kept by Benjamini and Hochberg's rule.
_FEW_ROWS, _FALSE_DISCOVERY_RATE = 4000, 0.25
_LARGE = 0.15  # an R² that is not dismissed for want of clusters
_SAME = 0.99  # the R² on others from which one of those is left out
_TRIED = 8  # for each that may be kept so, since many may be copies


@dataclass
class Finding:
    """A feature's verdict, and the shapes that its figures are of."""

    verdict: str
    shapes: list[Shape] = field(default_factory=list)
    reason: str | None = None
    only_alone: Shape | None = None  # a part of a date, which other columns carry

    @property
    def own_shapes(self) -> list[Shape]:
        """Those that need no other feature."""
        return [shape for shape in self.shapes if len(shape.features) == 1]


def of_searches(
    features: Mapping[int, Feature],
    searches: Sequence[ForwardSearch],
    keep: Collection[int],
    leave_out: Collection[int],
    few_rows: str,
    independent_rows: int,
) -> dict[int, Finding]:
    """The findings on all the features that have a shape, but for those to `leave_out`.

    `few_rows` is the reason for one that is unproven for no other cause.
    """
    # A feature keeps its first finding, so the strongest come first. `searches[0]` is that of the
    # target as it was given.
    found: dict[int, Finding] = {}
    for search in searches:
        is_first = search is searches[0]
        reason = None if is_first else reasons.other_reading(search.model.target.reading)
        # These began in the model untested, so test each alone, or after the others.
        for feature in keep:
            if search.alone.signal(feature, proven=True) or search.holds_last(feature, keep):
                shapes = [search.alone.best(feature), *_of(feature, search.proven)]
                found.setdefault(feature, Finding("useful", shapes, reason))
        for feature in features_of(search.proven):
            found.setdefault(feature, Finding("useful", _of(feature, search.proven), reason))
    for search in searches:
        # Steps that may help, but are not proven.
        for shape, test in search.unproven.items():
            [feature] = shape.features
            reason = reasons.unproven(test.doubt, shape) or few_rows
            found.setdefault(feature, Finding("unproven", _of(feature, search.unproven), reason))
    for search in searches:
        # Steps that would help without the columns of many levels and the parts of dates.
        for shape in search.more_direct:
            found.setdefault(shape.features[0], Finding("unproven", [shape], reasons.MORE_DIRECT))
    if independent_rows < _FEW_ROWS:
        # On few rows a true signal often fails its test, so keep the likeliest others too.
        most = round(independent_rows**0.5)
        likely = [shape for shape in _likely(searches) if shape.features[0] not in found]
        likely = [s for s in likely[: _TRIED * most] if not searches[0].is_copy(s.features[0])]
        for shape in islice(_distinct(likely, searches[0].alone), most):
            found[shape.features[0]] = Finding("unproven", [shape], few_rows)
    for feature, finding in found.items():
        _add_best_alone(feature, finding, searches[0].alone)
    too_small = searches[0].too_small()
    for place, candidate in features.items():
        if candidate.shapes and place not in leave_out and place not in found:
            found[place] = _not_kept(place, searches, too_small, is_named=place in keep)
    return found


def _of(feature: int, shapes: Iterable[Shape]) -> list[Shape]:
    return [shape for shape in shapes if feature in shape.features]


def _add_best_alone(feature: int, finding: Finding, alone: Alone) -> None:
    """Other features may have carried its best shape, but its own figures should have that."""
    shapes = (alone.scores.shapes[place] for place in alone.seeming(feature))
    best = next((shape for shape in shapes if not shape.is_key), None)
    if best is None or best in finding.shapes:
        return
    if best.calendar:
        # Other columns carry this part of a date, so it counts in `r2_alone` but not in the model.
        finding.only_alone = best
    else:
        finding.shapes.insert(0, best)


def _likely(searches: Sequence[ForwardSearch]) -> list[Shape]:
    """The best shape of each feature that passes Benjamini and Hochberg's rule, likeliest first."""
    by_reading = [search.best_chances(_FALSE_DISCOVERY_RATE) for search in searches]
    # (p-value, shape) for each feature, in its best reading; the readings then count as tries.
    best = [min((found[f] for found in by_reading), key=itemgetter(0)) for f in by_reading[0]]
    best.sort(key=itemgetter(0))
    p_values = np.array([p_value for p_value, _ in best]) * len(searches)
    # Keep all up to the last k for which the k-th of m p-values is at most rate·k/m.
    bars = _FALSE_DISCOVERY_RATE * np.arange(1, len(best) + 1) / max(len(best), 1)
    count = np.flatnonzero(p_values <= bars).max(initial=-1) + 1
    return [shape for _, shape in best[:count]]


def _distinct(shapes: Sequence[Shape], alone: Alone) -> Iterator[Shape]:
    """Those of some shapes that are not the same as the ones before them."""
    model = AdditiveModel(alone.empty.terms, alone.empty.target)
    model.offer(shapes)
    for shape in shapes:
        # A key has too many terms to be compared in this way, so it always passes.
        if shape.is_key:
            yield shape
        elif model.share_spanned(shape, alone.slopes(shape)) < _SAME:
            model.enter(model.trial(shape))
            yield shape


def _not_kept(
    feature: int,
    searches: Sequence[ForwardSearch],
    too_small: Mapping[int, Shape],
    *,
    is_named: bool,
) -> Finding:
    """The finding on a feature that no search took. It `is_named` if the user keeps it."""
    first = searches[0].alone
    if feature in too_small:
        return Finding("negligible", [first.signal(feature, proven=True) or too_small[feature]])
    for search in searches:
        # It has a signal alone, so the model carries that. One that was named stays even so.
        if shape := search.alone.signal(feature, proven=False):
            return Finding(
                "unproven" if is_named else "redundant",
                [first.best(feature) if first.seeming(feature) else shape],
            )
    if not (seeming := first.seeming(feature)):
        return Finding("no signal", [first.best(feature)])
    # It would pass on independent rows, but not in effective rows. Say why.
    best, doubt = first.best(feature), first.test(seeming[0]).firm_doubt
    is_large = first.scores.gain[seeming[0]] >= _LARGE and not searches[0].is_copy(feature)
    if doubt.cause == "clusters" and is_large:  # the clusters are too few to tell
        return Finding("unproven", [best], reasons.unproven(doubt, best))
    return Finding("no signal", [best], reasons.no_signal(doubt))
