"""`Fit`: signatures and docstrings over a fitted model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from polars_regstats import execute
from polars_regstats.fit.display import Display
from polars_regstats.fit.inputs import Inputs, restored
from polars_regstats.fit.prediction import Prediction
from polars_regstats.request.columns import Column, Resolver, by_name
from polars_regstats.request.job import NO_PLAN, Job
from polars_regstats.request.options import Frame, check_frame
from polars_regstats.request.plan import Plan
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.solve.model import Model
from polars_regstats.stats import coefficients, fit, holdout
from polars_regstats.stats.report import Statistic

if TYPE_CHECKING:
    from polars_regstats.plot.common import Chart


class Fit:
    """A least-squares model for each group, from `frame.regstats.fit`. It pickles.

    Examples
    --------
    >>> df.regstats.fit("sales", ["price", "ads"])
    Fit of sales
    term         estimate  std_error       t    p_value
    (intercept)     53.44      4.338   12.32  6.245e-05
    price           -4.25     0.6856  -6.199   0.001595
    ads             3.401     0.7234   4.702    0.00533
    n = 8 (0 dropped), R² = 0.907, adjusted R² = 0.8698
    sigma = 3.425, F(2, 5) = 24.39, p = 0.002636
    """

    __slots__ = ("_groups", "_job", "_model", "_training")

    def __init__(self, job: Job, groups: pl.DataFrame, model: Model) -> None:
        if job.targets[0].is_binary:  # the reading has found its classes
            job = replace(job, targets=tuple(filter(None, [model.spec.target])))
        self._training = job.frame.collect_schema()
        self._job = replace(job, frame=pl.DataFrame(), plan=NO_PLAN)
        self._groups, self._model = groups, model

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    @ignoring_float_errors
    def predict(self) -> pl.Expr:
        """The prediction for each row, as a native expression that streams and serialises.

        It is null for an unknown or unfitted group and, unless the fit had `nulls="level"`, for a
        missing feature. An unseen level, or a first gap, gets its feature's mean effect.

        A column may come in another type of the same kind, such as another integer type or time
        zone. It is brought to its training type before any expression of the fit reads it.

        Examples
        --------
        >>> model = df.regstats.fit("sales", ["price", "shop"])
        >>> pl.DataFrame({"price": [5, 5], "shop": ["a", "new"]}).with_columns(model.predict())
        shape: (2, 3)
        ┌───────┬──────┬────────────┐
        │ price ┆ shop ┆ prediction │
        │ ---   ┆ ---  ┆ ---        │
        │ i64   ┆ str  ┆ f64        │
        ╞═══════╪══════╪════════════╡
        │ 5     ┆ a    ┆ 39.119385  │
        │ 5     ┆ new  ┆ 41.662825  │
        └───────┴──────┴────────────┘
        """
        return self._prediction().predicted().alias("prediction")

    @ignoring_float_errors
    def residuals(self) -> pl.Expr:
        """The target less its prediction, as a native expression.

        Examples
        --------
        >>> df.select(df.regstats.fit("sales").residuals()).head(2)
        shape: (2, 1)
        ┌───────────┐
        │ residual  │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ -2.238836 │
        │ -3.067247 │
        └───────────┘
        """
        return self._prediction().residual().alias("residual")

    def score(self, frame: Frame) -> Frame:
        """How well it predicts some rows, with no refit: `n`, `r2` and `rmse` for each group.

        `r2` is 1 - SSE/SST on those rows, and is negative where their own mean would do better.
        The fit's weights apply. A LazyFrame gives a LazyFrame, which streams.

        Examples
        --------
        >>> df.head(5).regstats.fit("sales").score(df.tail(3))
        shape: (1, 3)
        ┌─────┬──────────┬─────────┐
        │ n   ┆ r2       ┆ rmse    │
        │ --- ┆ ---      ┆ ---     │
        │ i64 ┆ f64      ┆ f64     │
        ╞═════╪══════════╪═════════╡
        │ 3   ┆ 0.533421 ┆ 5.96353 │
        └─────┴──────────┴─────────┘
        """
        job = self._scoring(frame)
        return execute.run(job, holdout.holdout(job))  # type: ignore[return-value]

    def plot(
        self, frame: pl.DataFrame | pl.LazyFrame, *, max_points: int = 1000, seed: int = 0
    ) -> Chart:
        """Some rows' actual values, and their residuals, against the predictions.

        All the groups are drawn and scored together. This needs the `plot` extra, and reads twice.

        Parameters
        ----------
        max_points
            The size of the sample that is drawn, beside the extremes of each axis.
        seed
            Fixes that sample.

        Examples
        --------
        >>> df.regstats.fit("sales").plot(df).save(folder / "fit.html")
        """
        from polars_regstats.plot.errors import errors

        job = replace(self._scoring(frame), keys=())
        score = execute.run(job, holdout.holdout(job)).lazy().collect()
        columns = Column("prediction", pl.Float64(), self.predict()), *job.columns
        return errors(replace(job, columns=columns), score, max_points, seed)

    def summary(self) -> pl.DataFrame:
        """As `RegStats.summary`.

        Examples
        --------
        >>> df.regstats.fit("sales").summary()["adj_r2"].round(3).item()
        0.87
        """
        return self._answer(fit.summary(self._job))

    def coefficients(self, *, confidence: float = 0.95) -> pl.DataFrame:
        """As `RegStats.coefficients`, with classical errors.

        Examples
        --------
        >>> df.regstats.fit("sales", "ads").coefficients()["estimate"].round(3).to_list()
        [31.125, 2.25]
        """
        return self._answer(coefficients.coefficients(self._job, confidence))

    def _scoring(self, frame: pl.DataFrame | pl.LazyFrame) -> Job:
        """A job on other rows, whose one column is the residual."""
        check_frame(frame)
        job, schema = self._job, frame.collect_schema()
        Inputs(job.inputs, self._training).require_alike(schema)

        def here(column: Column) -> Column:
            """An expression reads the training types, and a time counts in its training unit."""
            value = by_name(column)
            if isinstance(column.source, pl.Expr):
                inputs = Inputs([column], self._training)
                value = inputs.evaluate(inputs[column])
            elif schema[column.label] == pl.Null or (
                column.dtype.is_temporal() and column not in job.keys
            ):
                value = restored(column.label, column.dtype)
            return Resolver(schema).claim_one("the fit", value.alias(column.label))

        return Job(
            frame,
            # It goes by this label in a `RowLossWarning`.
            columns=(Column("prediction", pl.Float64(), self.residuals()),),
            targets=tuple(map(here, job.targets)),
            keys=tuple(map(here, job.keys)),
            weights=here(job.weights) if job.weights else None,
            nulls="raise" if job.nulls == "raise" else "listwise",
            on_row_loss="accept" if job.on_row_loss == "accept" else "warn",
            plan=Plan(frame),
        )

    def _answer(self, statistic: Statistic[Model]) -> pl.DataFrame:
        return statistic.close(self._job, statistic.solution(self._groups, self._model))

    def _prediction(self) -> Prediction:
        return Prediction(self._job, self._training, self._groups, self._model)

    def _display(self) -> Display:
        keys = len(self._job.keys)
        terms = pl.DataFrame() if keys else self.coefficients()
        return Display.of(self._job.targets[0].label, keys, self.summary(), terms)
