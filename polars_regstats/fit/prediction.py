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
    """Some columns of the new rows, and the fitted values (such as slopes) of each row's group.

    Build an expression from `self[column]` and `group_value`, then pass it to `computed`, which
    finds each row's group once for all of those values.
    """

    def __init__(
        self, columns: Sequence[Column], training: pl.Schema, job: Job, groups: pl.DataFrame
    ) -> None:
        super().__init__([*job.keys, *columns], training)
        self._keys = job.keys
        self._groups = groups
        self._group_values: list[pl.Series] = []

    def group_value(self, by_group: Array | pl.Series) -> pl.Expr:
        """Given one value for each group, an expression for that of the row's group."""
        series = pl.Series(str(len(self._group_values)), by_group)
        if not self._keys:
            return pl.lit(series.item(), series.dtype)
        self._group_values.append(series)
        return pl.field("\0figures").struct.field(series.name)

    def computed(self, value: pl.Expr) -> pl.Expr:
        """Evaluate an expression of the columns and group values; null for an unknown group."""
        if not self._keys:
            return self.evaluate(value)
        keys, are_unchanged = [], []
        for key in self._keys:
            is_unchanged: pl.Expr | bool
            if isinstance(key.source, pl.Expr):
                key_value, is_unchanged = self[key], True
            else:
                key_value, is_unchanged = converted(key.label, key.dtype)
            keys.append(key_value)
            are_unchanged.append(is_unchanged)
        # Casting a key to its training type may round it or make it null. It must not then match
        # another group, so "the cast changed nothing" is one more key, true for every known group.
        group_values = _looked_up(
            row=[*keys, pl.all_horizontal(are_unchanged)],
            known=self._groups.with_columns(is_same=True),
            values=pl.DataFrame(self._group_values).to_struct(),
            default=None,
        )
        return self.evaluate(value, group_values.alias("\0figures"))


class Prediction:
    """ŷ = ȳ + Σ βⱼ(xⱼ - x̄ⱼ), with each group's coefficients looked up by its keys.

    With a the anchor of a column, this is computed as ŷ = a_y + constant + Σ βⱼ(xⱼ - aⱼ).
    """

    def __init__(self, job: Job, training: pl.Schema, groups: pl.DataFrame, model: Model) -> None:
        self._job = job
        self._training = training
        self._groups = groups
        self._model = model
        x_norm, y_norm = model.norm[:, :-1], model.norm[:, -1:]
        slopes = predictive_slopes(model)  # standardised, (1 target, groups, terms)
        effects, mean_effects = model.effects(slopes)
        self._effects = effects[0] * y_norm  # β in the data's units, (groups, terms)
        self._mean_effects = mean_effects[0] * y_norm  # (groups, features)
        self._origins = anchor.value(model.factor.anchor)  # (groups, variables), the target last
        self._std = ratio(model.norm, np.sqrt(model.factor.weight)[:, None])

        # The fit passes through `shift`: the means, or the origin if there is no intercept.
        x_shift, y_shift = model.shift[:, :-1], model.shift[:, -1]
        beta = ratio(slopes[0], x_norm) * y_norm
        constant = y_shift - (beta * x_shift).sum(axis=1)
        self._constant = np.where(model.usable, constant, np.nan)

    def predicted(self) -> pl.Expr:
        """The prediction ŷ, or null where there is none."""
        y_anchor = self._origins[:, -1]
        return self._linear_predictor(self._constant + y_anchor).replace(float("nan"), None)

    def residual(self) -> pl.Expr:
        """The target less the prediction; both are measured from the target's anchor."""
        inputs = self._inputs(self._job.targets)
        target_position = len(self._job.columns)
        actual = inputs.computed(self._minus_anchor(inputs, target_position))
        fitted = self._linear_predictor(self._constant)
        return (actual - fitted).replace(float("nan"), None)

    def _linear_predictor(self, constant: Array) -> pl.Expr:
        """Each group's `constant`, plus the terms of all the features."""
        columns = self._job.columns
        # The features are summed in batches, each in a struct of its own. To plan the query,
        # Polars scans the whole schema for every struct, and the whole struct for every field.
        # For p features, batches of about 2√p keep both costs low.
        batch_size = max(_MIN_FEATURES_PER_BATCH, 2 * math.isqrt(len(columns)))
        batch_sums = []
        for start in range(0, max(len(columns), 1), batch_size):
            batch = columns[start : start + batch_size]
            inputs = self._inputs(batch)
            terms = []
            batch_constant = np.zeros_like(constant)
            for feature, column in enumerate(batch, start):
                term_of = self._categorical_term if column.has_levels else self._numeric_term
                term, offset = term_of(inputs, feature)
                terms.append(term)
                batch_constant += offset
            if start == 0:
                batch_constant = batch_constant + constant
            terms.append(inputs.group_value(batch_constant))
            batch_sums.append(inputs.computed(_balanced_sum(terms)))
        return _balanced_sum(batch_sums)

    def _inputs(self, columns: Sequence[Column]) -> _RowInputs:
        return _RowInputs(columns, self._training, self._job, self._groups)

    def _numeric_term(self, inputs: _RowInputs, feature: int) -> tuple[pl.Expr, Array | float]:
        """β(x - a) for a numeric feature, as an expression plus an offset for each group."""
        model = self._model
        term = int(np.searchsorted(model.owner, feature))
        slope = self._effects[:, term]
        origin = self._origins[:, feature]
        x = _physical(inputs, self._job.columns[feature]).cast(pl.Float64)
        is_near_zero = np.abs(origin) <= _NEAR * self._std[:, term]
        offset: Array | float
        if is_near_zero[slope != 0].all():
            # βx - βa saves a subtraction in each row, and few digits cancel.
            value = x * inputs.group_value(slope)
            offset = -slope * origin
        else:
            value = self._minus_anchor(inputs, feature) * inputs.group_value(slope)
            offset = 0.0
        if self._job.nulls != "level":
            return value, offset

        if feature in model.spec.gaps:
            gap_effect = self._effects[:, term + 1]  # the next term is the indicator of its gaps
        else:
            gap_effect = self._mean_effects[:, feature]
        in_gap = inputs.group_value(gap_effect - offset)
        return pl.when(x.is_not_nan()).then(value).otherwise(in_gap), offset

    def _categorical_term(self, inputs: _RowInputs, feature: int) -> tuple[pl.Expr, Array]:
        """The effect of a row's level, as an expression plus an offset for each group.

        The offset is the feature's mean effect, and the expression is the level's difference from
        it. So a level that the group has not seen gets the mean effect.
        """
        model, job = self._model, self._job
        names = pl.Series([level.name for level in model.spec.levels[feature]], dtype=pl.String)
        first_term, stop_term = np.searchsorted(model.owner, [feature, feature + 1])
        terms = slice(first_term, stop_term)
        group, level = np.nonzero(model.mean[:, terms] != 0)  # the pairs seen in training
        mean_effect = self._mean_effects[:, feature]
        differences = (self._effects[:, terms] - mean_effect[:, None])[group, level]

        value = inputs[job.columns[feature]].cast(pl.String)
        row = [value]
        known = [names.gather(level)]
        if job.keys:
            row.append(inputs.group_value(np.arange(len(model))))
            known.append(pl.Series("group", group))
        effect = _looked_up(
            row=row, known=pl.DataFrame(known), values=pl.Series(differences), default=0.0
        )
        if job.nulls != "level":
            effect = pl.when(value.is_not_null()).then(effect)
        return effect, mean_effect

    def _minus_anchor(self, inputs: _RowInputs, position: int) -> pl.Expr:
        """A number less its anchor, without rounding a long integer or a Decimal first."""
        column = self._job.variables[position]
        dtype = column.dtype
        held = _physical(inputs, column)
        rounded = held.cast(pl.Float64) - inputs.group_value(self._origins[:, position])
        if dtype.is_float() or anchor.parts([dtype]) == 1:
            return rounded

        # Float64 may not hold every digit, so subtract in Int128 and convert afterwards.
        remainder = pl.lit(0)
        if dtype.is_numeric() and not isinstance(column.source, pl.Expr):
            # Split it into what the training type holds, and the rest, such as further decimals.
            value = as_numeric(held)
            held = value.cast(dtype, strict=False)
            remainder = value - held.cast(pl.dtype_of(value), strict=False)
        whole, fraction = anchor.origins(self._model.factor.anchor[:, position])
        integer = held.to_physical().cast(pl.Int128, wrap_numerical=True)
        steps = integer - inputs.group_value(whole)
        unit = anchor.unit(dtype)
        exact = (steps.cast(pl.Float64) - inputs.group_value(fraction)) * unit
        fits_int128 = rounded.abs() < 2.0**126 * unit
        return pl.coalesce(pl.when(fits_int128).then(exact + remainder.cast(pl.Float64)), rounded)


def _physical(inputs: Inputs, column: Column) -> pl.Expr:
    """A column as numbers: a time becomes a count of the unit that it had in training.

    A number is not cast to its training type, since the slope applies to any value.
    """
    if not column.dtype.is_temporal():
        return inputs[column]
    if isinstance(column.source, pl.Expr):
        return inputs[column].to_physical()
    return restored(column.label, column.dtype).to_physical()


def _balanced_sum(terms: Sequence[pl.Expr]) -> pl.Expr:
    """Add by halves. Polars recurses on an expression, so a long chain would overflow its stack."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return _balanced_sum(terms[:half]) + _balanced_sum(terms[half:])


def _looked_up(
    row: list[pl.Expr], known: pl.DataFrame, values: pl.Series, default: float | None
) -> pl.Expr:
    """A left join as an expression: `values[i]` where `row` equals row i of `known`.

    `row` has an expression for each column of `known`. Without a match, the result is `default`.
    """
    if len(row) == 1:
        key = row[0]
        keys = known.to_series()
    else:
        key = pl.struct(field.alias(name) for field, name in zip(row, known.columns, strict=True))
        keys = known.to_struct()
    return key.replace_strict(keys, values, default=default, return_dtype=values.dtype)
