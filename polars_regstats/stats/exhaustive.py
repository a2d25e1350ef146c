"""The best subset of each size, by branch and bound.

A node is a set of features of which some are *free* to be dropped. Its children each drop one,
and fix those that would have cost more. Dropping never lowers SSE, so a child is cut off unless
it beats the best known model of the smallest size below it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats import limits
from polars_regstats.state.arrays import BLOCK_VALUES, Array, Batched
from polars_regstats.state.dependence import Dependence
from polars_regstats.state.model import Model
from polars_regstats.stats.ranking import TIE
from polars_regstats.stats.search import fits_by_size, forward


@dataclass
class _Nodes(Batched):
    group: Array
    members: Array
    free: Array
    floor: Array  # (nodes, sizes): no subset of that size has a smaller residual norm


class _Best:
    """The best model known for each group and size; of equals, the one with earlier features."""

    def __init__(self, model: Model, masks: Array) -> None:
        count = len(model.labels)
        self._bits = 1 << np.arange(count)[::-1]
        self.residual = np.full((len(model), count + 1), -np.inf)
        self._code = np.zeros(self.residual.shape, np.int64)
        for size, (fit, wanted) in enumerate(fits_by_size(model, masks)):
            searched = wanted & model.explainable
            self.residual[searched, size] = np.sqrt(fit.sse)[searched]
            self._code[:, size] = masks[size] @ self._bits
        self._sizes = len(masks)

    def offer(self, group: Array, members: Array, residual: Array) -> None:
        where = group, members.sum(axis=1)
        before = self.residual.copy()
        np.minimum.at(self.residual, where, residual)
        self._code[self.residual < before - TIE] = 0
        np.maximum.at(
            self._code, where, (members @ self._bits) * (residual <= self.residual[where] + TIE)
        )

    def within_reach(self, nodes: _Nodes) -> _Nodes:
        hopeful = nodes.floor <= self.residual[nodes.group] + TIE
        return nodes.take(hopeful.any(axis=1))

    def masks(self) -> Array:
        return np.asarray((self._code.T[: self._sizes, :, None] & self._bits) > 0)


def exhaustive(model: Model, most: int) -> Array:
    """Masks (sizes, groups, features) of the subsets with the least SSE."""
    count, design = len(model.labels), model.design
    best = _Best(model, forward(model, most))
    members = model.per_feature(design.offered()) > 0
    pending = [_Nodes(np.arange(len(model)), members, members, np.zeros((len(model), count + 1)))]
    step, fitted = max(1, BLOCK_VALUES // 4 // (design.terms + 1) ** 2), 0
    while pending:
        nodes = best.within_reach(pending.pop())
        while pending and len(nodes) < step:
            nodes = _Nodes.concat([nodes, best.within_reach(pending.pop())])
        if len(nodes) > step:
            pending.append(nodes.take(slice(step, None)))
            nodes = nodes.take(slice(step))
        if len(nodes):
            fitted += len(nodes)
            limits.EXHAUSTIVE_MODELS.check(fitted // len(model), "the search")
            pending.append(_expand(model, nodes, best))
    return best.masks()


def _expand(model: Model, nodes: _Nodes, best: _Best) -> _Nodes:
    """Offer each node and its children as models, and return the children."""
    count = len(model.labels)
    dependence = Dependence.of(model.design.take(nodes.group), nodes.members[:, model.owner])
    sse = dependence.fit.sse
    best.offer(nodes.group, nodes.members, np.sqrt(sse))
    loss = np.where(nodes.free, dependence.losses(model.owner, count), -np.inf)
    order = np.argsort(-loss, axis=1, kind="stable")
    loss = np.take_along_axis(loss, order, axis=1)
    size, free = nodes.members.sum(axis=1), nodes.free.sum(axis=1)

    # Child i drops the i-th costliest, and may go on to drop any of the cheaper ones.
    parent, place = np.nonzero(loss > -np.inf)
    further = (size[parent] - 1)[:, None] - np.arange(count + 1)
    cheaper = (free[parent] - 1 - place)[:, None]
    own = np.sqrt(sse[parent] + loss[parent, place])
    members = nodes.members[parent]
    members[np.arange(len(parent)), order[parent, place]] = False
    best.offer(nodes.group[parent], members, own)

    # Dropping several costs at least the sum of their losses over the largest eigenvalue of
    # the correlations between their estimates.
    cheapest = np.sort(np.where(loss > -np.inf, loss, np.inf), axis=1).cumsum(axis=1)
    extra = np.take_along_axis(cheapest[parent], (further - 1).clip(0, count - 1), axis=1)
    joint = (loss[parent, place][:, None] + extra) / _overlap(
        dependence, nodes.free[:, model.owner], model.owner
    )[parent, None]
    floor = np.fmax(own[:, None], np.sqrt(sse[parent, None] + joint))
    floor[(further < 1) | (further > cheaper)] = np.inf
    still_free = nodes.free[parent] & (np.argsort(order, axis=1)[parent] > place[:, None])
    return best.within_reach(_Nodes(nodes.group[parent], members, still_free, floor))


def _overlap(dependence: Dependence, free: Array, owner: Array) -> Array:
    """Bound the largest eigenvalue of the free duals' cosines; inf where the bound fails."""
    if dependence.aliased.size or len(np.unique(owner)) < len(owner):
        return np.full(len(free), np.inf)
    unit = dependence.duals * np.where(free, dependence.inflation**-0.5, 0)[..., None]
    cosines = unit @ unit.mT
    squared = cosines @ cosines
    return np.asarray(np.abs(squared @ squared).sum(axis=2).max(axis=1) ** 0.25)
