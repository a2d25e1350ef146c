"""The best subset of each size, by branch and bound.

A node is a set of features of which some are *free* to be dropped. Its children each drop one,
and fix those that would have cost more. Dropping never lowers SSE, so a child is cut off unless
its SSE, at the least penalty that some size below it can have, beats the best known of that size.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, Batched
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request import limits
from polars_regstats.search.path import Path, Search
from polars_regstats.search.stepwise import Forward
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model


@dataclass
class _Nodes(Batched):
    group: Array
    members: Array
    free: Array
    floor: Array  # (nodes, sizes): no subset of that size has a smaller penalised residual


class _Best:
    """The best model known for each group and size; of equals, the one with earlier features."""

    def __init__(self, search: Search, known: Path) -> None:
        model, count, kept = search.model, len(search.keep), int(search.keep.sum())
        self._bits, self._sizes = 1 << np.arange(count)[::-1], slice(kept, kept + len(known))
        self.residual = np.full((len(model), count + 1), -np.inf)
        self._code = np.zeros(self.residual.shape, np.int64)
        self._code[:, self._sizes] = (known.masks @ self._bits).T
        for size, (mask, wanted) in enumerate(zip(known.masks, known.wanted, strict=True), kept):
            fit, searched = model.design.fit(mask[:, model.owner]), wanted & model.explainable
            terms = _terms_charged(model, fit, mask).sum(axis=1, keepdims=True)
            residual = search.penalty.residual(fit.sse[:, None], terms)
            self.residual[searched, size] = residual[searched, 0]

    def offer(self, group: Array, members: Array, residual: Array) -> None:
        where = group, members.sum(axis=1)
        before = self.residual.copy()
        np.minimum.at(self.residual, where, residual)
        self._code[self.residual < before - TIE] = 0
        np.maximum.at(
            self._code, where, (members @ self._bits) * (residual <= self.residual[where] + TIE)
        )

    def promising(self, nodes: _Nodes) -> _Nodes:
        hopeful = nodes.floor <= self.residual[nodes.group] + TIE
        return nodes.take(hopeful.any(axis=1))

    def masks(self) -> Array:
        return np.asarray((self._code.T[self._sizes, :, None] & self._bits) > 0)


def exhaustive(search: Search, steps: int) -> Path:
    """The subsets that are best by the criterion."""
    model, design, known = search.model, search.model.design, Forward(search).path(steps)
    best = _Best(search, known)
    members = (model.per_feature(design.offered()) > 0) | search.keep
    floor = np.zeros((len(model), len(search.keep) + 1))
    pending = [_Nodes(np.arange(len(model)), members, members & ~search.keep, floor)]
    step, fitted = max(1, BLOCK_VALUES // 4 // (design.terms + 1) ** 2), 0
    while pending:
        nodes = best.promising(pending.pop())
        while pending and len(nodes) < step:
            nodes = _Nodes.concat([nodes, best.promising(pending.pop())])
        if len(nodes) > step:
            pending.append(nodes.take(slice(step, None)))
            nodes = nodes.take(slice(step))
        if len(nodes):
            fitted += len(nodes)
            limits.EXHAUSTIVE_MODELS.check(fitted // len(model), "the search")
            pending.append(_expand(search, nodes, best))
            search.tick()
    path = search.fitted(best.masks())
    path.wanted &= known.wanted
    return path


def _terms_charged(model: Model, fit: LeastSquares, members: Array) -> Array:
    """The terms that each member adds, or 1 if none: a copy must not come free."""
    return np.asarray(np.maximum(model.per_feature(fit.kept), members))


def _expand(search: Search, nodes: _Nodes, best: _Best) -> _Nodes:
    """Offer each node as a model, unless a member adds nothing to it, and return its children."""
    model, penalty, keep = search.model, search.penalty.take(nodes.group), search.keep
    count = len(keep)
    dependence = Dependence.of(model.design.take(nodes.group), nodes.members[:, model.owner])
    sse, charged = dependence.fit.sse, _terms_charged(model, dependence.fit, nodes.members)
    terms = charged.sum(axis=1)
    residual = penalty.residual(sse[:, None], terms[:, None])[:, 0]
    is_padded = (nodes.members & ~keep & (model.per_feature(dependence.fit.kept) == 0)).any(axis=1)
    best.offer(nodes.group, nodes.members, np.where(is_padded, np.inf, residual))
    loss = np.where(nodes.free, dependence.drop_one(model.owner, count)[0], -np.inf)
    order = np.argsort(-loss, axis=1, kind="stable")
    loss = np.take_along_axis(loss, order, axis=1)
    size, free = nodes.members.sum(axis=1), nodes.free.sum(axis=1)

    # Child i drops the i-th costliest, and may go on to drop any of the cheaper ones.
    parent, place = np.nonzero(loss > -np.inf)
    further = (size[parent] - 1)[:, None] - np.arange(count + 1)
    cheaper = (free[parent] - 1 - place)[:, None]
    dropped, own = order[parent, place], loss[parent, place][:, None]
    members = nodes.members[parent]
    members[np.arange(len(parent)), dropped] = False
    still_free = nodes.free[parent] & (np.argsort(order, axis=1)[parent] > place[:, None])

    # Dropping several costs at least the sum of their losses over the largest eigenvalue of
    # the correlations between their estimates.
    cheapest = np.sort(np.where(loss > -np.inf, loss, np.inf), axis=1).cumsum(axis=1)
    overlap = _overlap(dependence, nodes.free[:, model.owner], model.owner)[parent, None]
    least_sse = sse[parent, None] + np.fmax(own, (own + _nth(cheapest[parent], further)) / overlap)
    # A feature adds at least as many terms to a subset as it does here, so drop the widest.
    widest = -np.sort(-charged[parent] * still_free, axis=1).cumsum(axis=1)
    least_terms = (terms[parent] - charged[parent, dropped])[:, None] - _nth(widest, further)
    floor = penalty.take(parent).residual(least_sse, least_terms)
    floor[(further < 0) | (further > cheaper)] = np.inf
    return best.promising(_Nodes(nodes.group[parent], members, still_free, floor))


def _nth(running_sums: Array, counts: Array) -> Array:
    """The sum of the first `counts` values of each row."""
    sums = np.take_along_axis(running_sums, (counts - 1).clip(0), axis=1)
    return np.where(counts > 0, sums, 0)


def _overlap(dependence: Dependence, free: Array, owner: Array) -> Array:
    """Bound the largest eigenvalue of the free estimates' correlations; inf where that fails."""
    if dependence.aliased.size or len(np.unique(owner)) < len(owner):
        return np.full(len(free), np.inf)
    unit = dependence.r_inverse * np.where(free, dependence.inflation**-0.5, 0)[..., None]
    cosines = unit @ unit.mT
    squared = cosines @ cosines
    return np.asarray(np.abs(squared @ squared).sum(axis=2).max(axis=1) ** 0.25)
