"""A model's predictions, as native Polars expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regstats.fit.inputs import Inputs, as_numeric, converted, restored
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.solve.folds import predictive_slopes
from polars_regstats.solve.model import Model

# Within so many standard deviations of 0, a number loses under 1e-12 by skipping its anchor.
_NEAR = 1e3
_MIN_FEATURES_PER_BATCH = 32


class _RowInputs(Inputs):
    """Some inputs of the new rows, and the figures of each row's group that they meet."""

    def __init__(
        self, columns: Sequence[Column], training: pl.Schema, job: Job, groups: pl.DataFrame
    ) -> None:
        super().__init__([*job.keys, *columns], training)
        self._keys, self._groups = job.keys, groups
        self._group_values: list[pl.Series] = []

    def group_value(self, by_group: Array | pl.Series) -> pl.Expr:
        """The value of the row's group."""
        series = pl.Series(str(len(self._group_values)), by_group)
        if not self._keys:
            return pl.lit(series.item(), series.dtype)
        self._group_values.append(series)
        return pl.field("\0figures").struct.field(series.name)

    def computed(self, value: pl.Expr) -> pl.Expr:
        """A value that is made of the inputs and the figures; null for an unknown group."""
        if not self._keys:
            return self.evaluate(value)
        row, are_same = [], []
        for key in self._keys:
            is_plain = not isinstance(key.source, pl.Expr)
            held, is_same = converted(key.label, key.dtype) if is_plain else (self[key], True)
            row.append(held)
            are_same.append(is_same)
        # A key that its training type cannot hold must not pass for the null key, or a rounded one.
        known = self._groups.with_columns(is_same=True)
        figures = pl.DataFrame(self._group_values).to_struct()
        found = _looked_up([*row, pl.all_horizontal(are_same)], known, figures, None)
        return self.evaluate(value, found.alias("\0figures"))


class Prediction:
    """ŷ = ȳ + Σ βⱼ(xⱼ - x̄ⱼ), with each group's figures looked up by its keys."""

    def __init__(self, job: Job, training: pl.Schema, groups: pl.DataFrame, model: Model) -> None:
        self._job, self._training, self._groups, self._model = job, training, groups, model
        slopes = predictive_slopes(model)
        effects = model.effects(slopes)
        self._effects, self._mean_effects = (e[0] * model.norm[:, -1:] for e in effects)
        self._origins = anchor.value(model.factor.anchor)
        self._std = ratio(model.norm, np.sqrt(model.factor.weight)[:, None])
        # Without an intercept too, `shift` is where each column is measured from.
        centre = ratio(slopes[0], model.norm[:, :-1]) * model.norm[:, -1:] * model.shift[:, :-1]
        self._constant = np.where(model.usable, model.shift[:, -1] - centre.sum(axis=1), np.nan)

    def predicted(self) -> pl.Expr:
        """The prediction."""
        return self._linear_predictor(self._constant + self._origins[:, -1]).replace(
            float("nan"), None
        )

    def residual(self) -> pl.Expr:
        """The target less the prediction; both are measured from the target's anchor."""
        inputs = self._inputs(self._job.targets)
        actual = inputs.computed(self._minus_anchor(inputs, len(self._job.columns)))
        return (actual - self._linear_predictor(self._constant)).replace(float("nan"), None)

    def _linear_predictor(self, constant: Array) -> pl.Expr:
        """A constant plus the terms of all the features."""
        columns, sums = self._job.columns, list[pl.Expr]()
        # Polars takes time for the whole schema in each part, and for the whole part in each field.
        step = max(_MIN_FEATURES_PER_BATCH, 2 * math.isqrt(len(columns)))
        for start in range(0, max(len(columns), 1), step):
            some = columns[start : start + step]
            inputs, terms, offsets = self._inputs(some), [], np.zeros_like(constant)
            for feature, column in enumerate(some, start):
                term_of = self._categorical_term if column.has_levels else self._numeric_term
                term, offset = term_of(inputs, feature)
                terms.append(term)
                offsets += offset
            terms.append(inputs.group_value(offsets if sums else offsets + constant))
            sums.append(inputs.computed(_balanced_sum(terms)))
        return _balanced_sum(sums)

    def _inputs(self, columns: Sequence[Column]) -> _RowInputs:
        return _RowInputs(columns, self._training, self._job, self._groups)

    def _numeric_term(self, inputs: _RowInputs, feature: int) -> tuple[pl.Expr, Array | float]:
        """A number's term, and what it adds to the constant."""
        model, column = self._model, self._job.columns[feature]
        term = int(np.searchsorted(model.owner, feature))
        slope, origin = self._effects[:, term], self._origins[:, feature]
        number = _physical(inputs, column).cast(pl.Float64)
        offset: Array | float = 0.0
        if (np.abs(origin) <= _NEAR * self._std[:, term])[slope != 0].all():
            value, offset = number * inputs.group_value(slope), -slope * origin
        else:
            value = self._minus_anchor(inputs, feature) * inputs.group_value(slope)
        if self._job.nulls != "level":
            return value, offset
        has_gaps = feature in model.spec.gaps
        in_gap = self._effects[:, term + 1] if has_gaps else self._mean_effects[:, feature]
        filled = (
            pl.when(number.is_not_nan()).then(value).otherwise(inputs.group_value(in_gap - offset))
        )
        return filled, offset

    def _categorical_term(self, inputs: _RowInputs, feature: int) -> tuple[pl.Expr, Array]:
        """What each level adds to the mean effect; and that, which is all an unseen one gets."""
        model, job = self._model, self._job
        names = pl.Series([level.name for level in model.spec.levels[feature]], dtype=pl.String)
        terms = slice(*np.searchsorted(model.owner, [feature, feature + 1]))
        group, level = np.nonzero(model.mean[:, terms] != 0)
        mean_effect = self._mean_effects[:, feature]
        extra = (self._effects[:, terms] - mean_effect[:, None])[group, level]
        value = inputs[job.columns[feature]].cast(pl.String)
        row, known = [value], [names.gather(level)]
        if job.keys:
            row.append(inputs.group_value(np.arange(len(model))))
            known.append(pl.Series("group", group))
        effect = _looked_up(row, pl.DataFrame(known), pl.Series(extra), 0.0)
        if job.nulls != "level":
            effect = pl.when(value.is_not_null()).then(effect)
        return effect, mean_effect

    def _minus_anchor(self, inputs: _RowInputs, position: int) -> pl.Expr:
        """A number less its anchor, without rounding a long integer or a Decimal first."""
        column = self._job.variables[position]
        dtype, held, remainder = column.dtype, _physical(inputs, column), pl.lit(0)
        rounded = held.cast(pl.Float64) - inputs.group_value(self._origins[:, position])
        if dtype.is_float() or anchor.parts([dtype]) == 1:
            return rounded
        if dtype.is_numeric() and not isinstance(column.source, pl.Expr):
            # Split it into what the training type holds, and the rest, such as further decimals.
            value = as_numeric(held)
            held = value.cast(dtype, strict=False)
            remainder = value - held.cast(pl.dtype_of(value), strict=False)
        whole, fraction = anchor.origins(self._model.factor.anchor[:, position])
        steps = held.to_physical().cast(pl.Int128, wrap_numerical=True) - inputs.group_value(whole)
        exact = (steps.cast(pl.Float64) - inputs.group_value(fraction)) * anchor.unit(dtype)
        fits_int128 = rounded.abs() < 2.0**126 * anchor.unit(dtype)
        return pl.coalesce(pl.when(fits_int128).then(exact + remainder.cast(pl.Float64)), rounded)


def _physical(inputs: Inputs, column: Column) -> pl.Expr:
    """A time, as a count of its training unit. A number is as it comes: a line holds for all."""
    if not column.dtype.is_temporal():
        return inputs[column]
    is_plain = not isinstance(column.source, pl.Expr)
    return (restored(column.label, column.dtype) if is_plain else inputs[column]).to_physical()


def _balanced_sum(terms: Sequence[pl.Expr]) -> pl.Expr:
    """Add by halves. Polars recurses on an expression, so a long chain would overflow its stack."""
    half = len(terms) // 2
    return _balanced_sum(terms[:half]) + _balanced_sum(terms[half:]) if half else terms[0]


def _looked_up(
    row: list[pl.Expr], known: pl.DataFrame, values: pl.Series, default: float | None
) -> pl.Expr:
    """The value beside the row of `known` that equals `row`."""
    key, keys = row[0], known.to_series()
    if len(row) > 1:
        key = pl.struct(field.alias(name) for field, name in zip(row, known.columns, strict=True))
        keys = known.to_struct()
    return key.replace_strict(keys, values, default=default, return_dtype=values.dtype)
