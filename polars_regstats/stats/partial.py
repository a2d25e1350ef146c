"""Partial correlation: what two columns share once the others are accounted for."""

from __future__ import annotations

import numpy as np

from polars_regstats.formulas import Formulas
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import cosines
from polars_regstats.request.job import Job
from polars_regstats.scan import readings
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor
from polars_regstats.stats.correlation import matrix
from polars_regstats.stats.report import Statistic


def partial_correlation(job: Job, label: str) -> Statistic[Factor]:
    """Each cell controls for the other columns, and never for the other targets."""
    count = len(job.columns)

    def among(factor: Factor, positions: list[int]) -> Array:
        columns = [job.variables[position] for position in positions]
        spec = Spec(columns, None, Formulas(True, job.min_samples), {})
        return _partial(Model(spec, factor.select(positions)))

    def cells(factor: Factor) -> Array:
        if not job.targets:
            return among(factor, list(range(count)))
        out = []
        for place, target in enumerate(job.targets):
            twin = [i for i, column in enumerate(job.columns) if column.expr.meta.eq(target.expr)]
            positions = [*range(count), *([] if twin else [count + place])]
            out.append(among(factor, positions)[:, :count, twin[0] if twin else count])
        return np.stack(out, axis=2)

    return matrix(job, label, readings.factor, cells)


def _partial(model: Model) -> Array:
    """Minus the cosine between the directions that each column alone spans.

    A column in an exact dependence has no such direction: the controls determine it, unless its
    partner is in just the same dependences, and then the two move as one.
    """
    dependence = Dependence.of(model.design)
    null_space = dependence.null_space()
    tied = null_space.any(axis=2)
    free = dependence.fit.kept & ~tied
    r = np.where(free[:, :, None] & free[:, None, :], -cosines(dependence.duals), np.nan)
    if tied.any():
        together = cosines(null_space)
        r = np.where(np.abs(together) > 1 - 1e-12, -np.sign(together), r)
    diagonal = np.arange(r.shape[1])
    r[:, diagonal, diagonal] = np.where(free, 1, np.nan)
    r[~model.usable] = np.nan
    return np.asarray(r.clip(-1, 1))
