"""A model's predictions, as native Polars expressions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from polars_regstats.fit.inputs import are_alike, by_name
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.solve.effects import predictive_slopes
from polars_regstats.solve.model import Model

# Within so many standard deviations of 0, a number loses under 1e-12 by skipping its anchor.
_NEAR = 1e3


class Prediction:
    """ŷ = ȳ + Σ βⱼ(xⱼ - x̄ⱼ), with each group's figures looked up by its keys."""

    def __init__(self, job: Job, groups: pl.DataFrame, model: Model) -> None:
        self._job, self._model, self._groups = (
            job,
            model,
            groups.filter(model.usable) if job.keys else groups,
        )
        self._fitted = model.usable | (not job.keys)
        self._fields: list[pl.Series] = []
        slopes = predictive_slopes(model)
        self._effects, self._mean_effects = (e * model.norm[:, -1:] for e in model.effects(slopes))
        # Without an intercept too, `shift` is where each column is measured from.
        centre = ratio(slopes, model.norm[:, :-1]) * model.norm[:, -1:] * model.shift[:, :-1]
        self._constant = np.where(model.usable, model.shift[:, -1] - centre.sum(axis=1), np.nan)
        self._terms = [
            self._of_levels(feature, column)
            if column.has_levels
            else self._of_number(feature, column)
            for feature, column in enumerate(job.columns)
        ]

    def predicted(self) -> pl.Expr:
        """The prediction."""
        origin = anchor.value(self._model.factor.anchor)[:, -1]
        return self._finished(self._sum(self._constant + origin), self._job.columns)

    def residual(self) -> pl.Expr:
        """The target less the prediction; both are measured from the target's anchor."""
        actual = self._measured(self._job.targets[0], len(self._job.columns))
        return self._finished(actual - self._sum(self._constant), self._job.variables)

    def _sum(self, constant: Array) -> pl.Expr:
        start = self._by_group(constant)
        return reduce(add, self._terms, start) if self._terms else start

    def _finished(self, value: pl.Expr, columns: Sequence[Column]) -> pl.Expr:
        if keys := self._job.keys:
            known, figures = _packed(keys, list(self._groups)), pl.DataFrame(self._fields)
            own = _packed(keys).replace_strict(
                pl.select(known).to_series(), figures.to_struct(), default=None
            )
            value = own.struct.with_fields(value=value).struct.field("value")
        elif not columns:  # a constant, which should still have a value in each row
            value = pl.when(pl.first().is_null().is_not_null()).then(value)
        return pl.when(are_alike([*keys, *columns])).then(value.fill_nan(None))

    def _by_group(self, values: Array | pl.Series) -> pl.Expr:
        """A figure of the row's group."""
        series = pl.Series(str(len(self._fields)), values).filter(self._fitted)
        if not self._job.keys:
            return pl.lit(series.item(), series.dtype)
        self._fields.append(series)
        return pl.field(series.name)

    def _of_number(self, feature: int, column: Column) -> pl.Expr:
        model, term = self._model, int(np.searchsorted(self._model.owner, feature))
        slope, origin = self._effects[:, term], anchor.value(model.factor.anchor)[:, feature]
        in_gap = (
            self._effects[:, term + 1]
            if feature in model.spec.gaps
            else self._mean_effects[:, feature]
        )
        deviation = ratio(model.norm[:, term], np.sqrt(model.factor.weight))
        if (np.abs(origin) <= _NEAR * deviation)[slope != 0].all():
            value, offset = _as_float(column), slope * origin
            self._constant, in_gap = self._constant - offset, in_gap + offset
        else:
            value = self._measured(column, feature)
        if self._job.nulls != "level":
            return value * self._by_group(slope)
        return (value.fill_nan(None) * self._by_group(slope)).fill_null(self._by_group(in_gap))

    def _measured(self, column: Column, position: int) -> pl.Expr:
        """A number less its anchor, without rounding a long integer first."""
        anchors = self._model.factor.anchor[:, position]
        rounded = _as_float(column) - self._by_group(anchor.value(anchors))
        if column.dtype.is_float() or anchor.parts([column.dtype]) == 1:
            return rounded
        value, (whole, fraction) = by_name(column), anchor.origins(anchors)
        kept = value.cast(pl.Int128 if column.dtype.is_integer() else column.dtype, strict=False)
        steps = kept.to_physical().cast(pl.Int128) - self._by_group(whole)
        exact = (steps.cast(pl.Float64) - self._by_group(fraction)) * anchor.unit(column.dtype)
        if column.dtype.is_temporal():
            return exact
        # The other rows may have fractions that the fitted type would cut off.
        same = (
            pl.selectors.integer()
            if column.dtype.is_integer()
            else pl.selectors.by_dtype(column.dtype)
        )
        return pl.coalesce(pl.when(pl.dtype_of(value).matches(same)).then(exact), rounded)

    def _of_levels(self, feature: int, column: Column) -> pl.Expr:
        model, keys = self._model, self._job.keys
        names = pl.Series([level.name for level in model.spec.levels[feature]], dtype=pl.String)
        terms = model.owner == feature
        group, level = np.nonzero((model.mean[:, :-1][:, terms] != 0)[self._fitted])
        # What a level adds to the mean effect, which is all that an unseen one gets.
        mean_effect = self._mean_effects[:, feature]
        self._constant = self._constant + mean_effect
        extra = (self._effects[:, terms] - mean_effect[:, None])[self._fitted][group, level]
        value, known = by_name(column).cast(pl.String), names.gather(level)
        cell = value
        if keys:
            seen = [*(key.gather(group) for key in self._groups), known]
            cell, known = (
                _packed([*keys, column]),
                pl.select(_packed([*keys, column], seen)).to_series(),
            )
        effect = cell.replace_strict(known, pl.Series(extra), default=0.0, return_dtype=pl.Float64)
        return effect if self._job.nulls == "level" else pl.when(value.is_not_null()).then(effect)


def _as_float(column: Column) -> pl.Expr:
    """Lenient, so that a wrong type gets the message of `are_alike`."""
    value = by_name(column)
    if column.dtype.is_temporal():
        value = value.cast(column.dtype, strict=False).to_physical()
    return value.cast(pl.Float64, strict=False)


def _packed(keys: Sequence[Column], values: Sequence[pl.Series] = ()) -> pl.Expr:
    """Some keys, or given values of them, as one struct whose types do not depend on the frame."""
    fields = []
    for place, key in enumerate(keys):
        value = pl.lit(values[place]) if values else by_name(key)
        if key.dtype.is_integer():
            # A fraction is no integer's key; a flag keeps it from being rounded to one.
            whole = value.cast(pl.Int128, strict=False)
            is_whole = whole.cast(pl.Float64).eq_missing(value.cast(pl.Float64, strict=False))
            fields += [whole.alias(str(place)), is_whole.alias(f"whole{place}")]
        else:
            dtype = pl.String() if key.has_levels else key.dtype
            fields.append(value.cast(dtype, strict=False).alias(str(place)))
    return pl.struct(fields)
