"""The best subset of each size, by branch and bound.

A node is a set of features of which some are *free* to be dropped. Its children each drop one,
and fix those that would have cost more. Dropping never lowers SSE, so a child is cut off unless
its SSE, at the least penalty that some size below it can have, beats the best known of that size.

A *term* is one column of the design, and its `owner` is its feature; `mask[:, model.owner]` turns a
mask of features into one of terms. `residual` is the penalised residual norm, √SSE·exp(penalty/2n),
and a node's *floor* is a lower bound on it.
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
    """Some nodes of the search tree."""

    group: Array  # (nodes,)
    members: Array  # (nodes, features)
    free: Array  # (nodes, features): the members that a descendant may drop
    floor: Array  # (nodes, sizes): no subset of that size has a smaller penalised residual


class _Best:
    """The best model known for each group and size; of equals, the one with earlier features.

    A subset is stored as an integer code with a bit for each feature, the first feature highest.
    So of two tied subsets, the one with the greater code wins.
    """

    def __init__(self, search: Search, known: Path) -> None:
        model = search.model
        features = len(search.keep)
        smallest = int(search.keep.sum())  # here a size counts the kept features too
        self._bits = 1 << np.arange(features)[::-1]
        self._sizes = slice(smallest, smallest + len(known))
        # (groups, sizes). No node can beat -inf, which marks a size that is not searched.
        self.residual = np.full((len(model), features + 1), -np.inf)
        self._code = np.zeros(self.residual.shape, np.int64)
        self._code[:, self._sizes] = (known.masks @ self._bits).T
        # Start from the score of each model on the known path.
        for step, mask in enumerate(known.masks):
            fit = model.design.fit(mask[:, model.owner])
            terms = _terms_charged(model, fit, mask).sum(axis=1, keepdims=True)
            residual = search.penalty.residual(fit.sse[:, None], terms)
            searched = known.wanted[step] & model.explainable
            self.residual[searched, smallest + step] = residual[searched, 0]

    def offer(self, group: Array, members: Array, residual: Array) -> None:
        """Record each subset that beats or ties the best of its group and size."""
        where = group, members.sum(axis=1)  # the group and the size of each subset
        before = self.residual.copy()
        np.minimum.at(self.residual, where, residual)
        self._code[self.residual < before - TIE] = 0  # the old best is beaten outright
        ties_best = residual <= self.residual[where] + TIE
        np.maximum.at(self._code, where, np.where(ties_best, members @ self._bits, 0))

    def promising(self, nodes: _Nodes) -> _Nodes:
        """The nodes whose lower bound, at some size, is no worse than the best known."""
        hopeful = nodes.floor <= self.residual[nodes.group] + TIE
        return nodes.take(hopeful.any(axis=1))

    def masks(self) -> Array:
        """The best subsets, (sizes, groups, features)."""
        return np.asarray((self._code.T[self._sizes, :, None] & self._bits) > 0)


def exhaustive(search: Search, steps: int) -> Path:
    """The best subset of each size: a depth-first search, from the forward path as first guess."""
    model = search.model
    design = model.design
    known = Forward(search).path(steps)
    best = _Best(search, known)
    members = (model.per_feature(design.offered()) > 0) | search.keep
    # Each group's tree starts from all its features, with the trivial lower bound 0.
    roots = _Nodes(
        group=np.arange(len(model)),
        members=members,
        free=members & ~search.keep,
        floor=np.zeros((len(model), len(search.keep) + 1)),
    )
    pending = [roots]
    # A node's R has about (terms + 1)² values; a batch of them takes a quarter of a block.
    batch_size = max(1, BLOCK_VALUES // 4 // (design.terms + 1) ** 2)
    fitted = 0
    while pending:
        # Take one batch of nodes off the stack, to be fitted together.
        nodes = best.promising(pending.pop())
        while pending and len(nodes) < batch_size:
            nodes = _Nodes.concat([nodes, best.promising(pending.pop())])
        if len(nodes) > batch_size:
            pending.append(nodes.take(slice(batch_size, None)))
            nodes = nodes.take(slice(batch_size))
        if len(nodes):
            fitted += len(nodes)
            limits.EXHAUSTIVE_MODELS.check(fitted // len(model), "the search")
            pending.append(_expand(search, nodes, best))
            search.tick()
    path = search.fitted(best.masks())
    path.wanted &= known.wanted
    return path


def _terms_charged(model: Model, fit: LeastSquares, members: Array) -> Array:
    """The terms that each member adds, but at least 1, so that a duplicate is penalised too."""
    return np.asarray(np.maximum(model.per_feature(fit.kept), members))


def _expand(search: Search, nodes: _Nodes, best: _Best) -> _Nodes:
    """Offer each node as a model, unless a member adds nothing to it, and return its children."""
    model = search.model
    penalty = search.penalty.take(nodes.group)
    features = len(search.keep)
    dependence = Dependence.of(model.design.take(nodes.group), nodes.members[:, model.owner])
    fit = dependence.fit
    charged = _terms_charged(model, fit, nodes.members)
    terms = charged.sum(axis=1)
    residual = penalty.residual(fit.sse[:, None], terms[:, None])[:, 0]
    adds_nothing = nodes.members & ~search.keep & (model.per_feature(fit.kept) == 0)
    best.offer(nodes.group, nodes.members, np.where(adds_nothing.any(axis=1), np.inf, residual))

    # A free feature's loss is the rise in SSE if it alone is dropped. Sort them, costliest first.
    rise, _ = dependence.drop_one(model.owner, features)
    loss = np.where(nodes.free, rise, -np.inf)
    order = np.argsort(-loss, axis=1, kind="stable")
    loss = np.take_along_axis(loss, order, axis=1)

    # Branch. Child i drops the i-th costliest, and may go on to drop any of the cheaper ones.
    parent, place = np.nonzero(loss > -np.inf)  # of each child
    dropped = order[parent, place]
    members = nodes.members[parent]
    members[np.arange(len(parent)), dropped] = False
    # The argsort of `order` is each feature's place in it.
    still_free = nodes.free[parent] & (np.argsort(order, axis=1)[parent] > place[:, None])
    child_size = nodes.members.sum(axis=1)[parent] - 1
    # How many more features a child must drop to reach each size, (children, sizes), and may drop.
    must_drop = child_size[:, None] - np.arange(features + 1)
    may_drop = (nodes.free.sum(axis=1)[parent] - 1 - place)[:, None]

    # Bound SSE. Dropping several costs at least the sum of their losses over the largest
    # eigenvalue of the correlations between their estimates.
    own_loss = loss[parent, place][:, None]
    # Running sums of the free features' losses, smallest first; the same below for terms.
    cheapest = np.sort(np.where(loss > -np.inf, loss, np.inf), axis=1).cumsum(axis=1)
    eigenvalue = _overlap(dependence, nodes.free[:, model.owner], model.owner)[parent, None]
    joint_loss = (own_loss + _nth(cheapest[parent], must_drop)) / eigenvalue
    least_sse = fit.sse[parent, None] + np.fmax(own_loss, joint_loss)

    # Bound the terms. A feature adds at least as many to a subset as here, so drop the widest.
    widest = -np.sort(-charged[parent] * still_free, axis=1).cumsum(axis=1)
    child_terms = terms[parent] - charged[parent, dropped]
    least_terms = child_terms[:, None] - _nth(widest, must_drop)

    floor = penalty.take(parent).residual(least_sse, least_terms)
    floor[(must_drop < 0) | (must_drop > may_drop)] = np.inf  # sizes out of the child's reach
    return best.promising(_Nodes(nodes.group[parent], members, still_free, floor))


def _nth(running_sums: Array, counts: Array) -> Array:
    """The sum of the first `counts` values of each row."""
    sums = np.take_along_axis(running_sums, (counts - 1).clip(0), axis=1)
    return np.where(counts > 0, sums, 0)


def _overlap(dependence: Dependence, free: Array, owner: Array) -> Array:
    """Bound the largest eigenvalue of the free estimates' correlations C; inf where that fails.

    No eigenvalue of C⁴ exceeds its largest absolute row sum, so λ ≤ ‖C⁴‖∞^¼. The bound is used only
    if no term is aliased and no feature has several.
    """
    if dependence.aliased.size or len(np.unique(owner)) < len(owner):
        return np.full(len(free), np.inf)
    # A row of R⁻¹ has norm √VIF. Scaled to norm 1, the free rows have C as their inner products.
    unit = dependence.r_inverse * np.where(free, dependence.inflation**-0.5, 0)[..., None]
    cosines = unit @ unit.mT
    squared = cosines @ cosines
    return np.asarray(np.abs(squared @ squared).sum(axis=2).max(axis=1) ** 0.25)
