"""Independent answers in rational arithmetic, and strict comparisons."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl


def counted(frame, names, weights):
    """The rows that count, as lists of values, with the weights last."""
    columns = [frame[name].to_list() for name in names]
    columns.append(frame[weights].to_list() if weights else [1] * frame.height)
    rows = [
        r for r in zip(*columns, strict=True) if all(v is not None and v == v for v in r) and r[-1]
    ]
    return [[row[i] for row in rows] for i in range(len(columns))]


def complete(frame, names, weights=None):
    """The rows that count, as columns of fractions, with the weights last."""
    return [list(map(Fraction, column)) for column in counted(frame, names, weights)]


def _inner_products(frame, names, weights, intercept):
    """The rows that count, each term as (column, label), and the terms' inner products.

    Text gets treatment coding; without an intercept, the first such column keeps every level.
    """
    *columns, w = counted(frame, names, weights)
    terms, keeps_all = ({(None, "(intercept)"): [1] * len(w)} if intercept else {}), not intercept
    for name, values in zip(names, columns, strict=True):
        if frame.schema[name] in (pl.String, pl.Categorical):
            for level in sorted(set(values))[0 if keeps_all else 1 :]:
                terms[name, f"{name}[{level}]"] = [value == level for value in values]
            keeps_all = False
        else:
            terms[name, name] = values
    x, scales = zip(*map(_whole, terms.values()), strict=True)
    x, (w, w_scale) = np.array(x, dtype=object), _whole(w)
    return len(w), list(terms), (x * w) @ x.T * np.outer(scales, scales) * w_scale


def _whole(values):
    """Some numbers as integers times one fraction, since integers multiply far faster."""
    fractions = list(map(Fraction, values))
    unit = math.lcm(*(f.denominator for f in fractions))
    integers = [f.numerator * (unit // f.denominator) for f in fractions]
    return np.array(integers, dtype=object), Fraction(1, unit)


def _swept(matrix, positions):
    """Regress all the terms on some, by the sweep operator; give the pivots that were not 0."""
    pivots = {}
    for k in positions:
        if pivot := matrix[k, k]:
            pivots[k], slopes = pivot, matrix[k] / pivot
            matrix = matrix - np.outer(matrix[k], slopes)
            matrix[k] = matrix[:, k] = slopes
            matrix[k, k] = -1 / pivot
    return matrix, pivots


def fit(frame, target, features, weights=None, intercept=True):
    """Least squares; `terms` has the estimate of each one kept, and its variance over sigma²."""
    n, terms, products = _inner_products(frame, [*features, target], weights, intercept)
    sst = _swept(products, range(intercept))[0][-1, -1]
    solved, kept = _swept(products, range(len(terms) - 1))
    sse, df = solved[-1, -1], n - len(kept)
    defined = n >= 2 and sst > 0
    return {
        "n": n,
        "rank": len(kept) - intercept,
        "df_resid": df,
        "sst": sst,
        "sse": sse,
        "r2": float(1 - sse / sst) if defined else None,
        "adj_r2": float(1 - sse / sst * (n - intercept) / df) if defined and df else None,
        "terms": {terms[k][1]: (solved[k, -1], -solved[k, k]) for k in kept},
    }


def vif(frame, features, weights=None):
    """Each feature's volume, over what the others leave of it; they must be independent."""
    _, terms, products = _inner_products(frame, features, weights, True)

    def volume(feature, given):
        own = [k for k, (name, _) in enumerate(terms) if name == feature]
        others = [k for k, (name, _) in enumerate(terms) if name in given and k not in own]
        pivots = _swept(products, [0, *others, *own])[1]
        return math.prod(pivots[k] for k in own)

    return {name: float(volume(name, []) / volume(name, features)) for name in features}


def partial_corr(frame, a, b, columns, weights=None):
    """The r of what the rest of `columns` leave of `a` and `b`."""
    names = list(dict.fromkeys([a, b, *columns]))
    _, terms, products = _inner_products(frame, names, weights, True)
    i, j = (1 + names.index(name) for name in (a, b))
    left, _ = _swept(products, [k for k in range(len(terms)) if k not in (i, j)])
    return _cosine(left[i, i], left[j, j], left[i, j])


def _cosine(sxx, syy, sxy):
    return math.sqrt(sxy * sxy / (sxx * syy)) * (1 if sxy > 0 else -1) if sxx and syy else None


def _comoments(frame, a, b, weights):
    x, y, w = counted(frame, [a, b], weights)
    if len(w) < 2:
        return None
    (x, x_unit), (y, y_unit), (whole, w_unit) = map(_whole, (x, y, w))

    def about_means(p, q):
        return (
            np.dot(p * q, whole) - Fraction(np.dot(p, whole) * np.dot(q, whole), sum(whole))
        ) * w_unit

    sums = about_means(x, x) * x_unit**2, about_means(y, y) * y_unit**2
    return [*sums, about_means(x, y) * x_unit * y_unit], whole * w_unit


def pearson(frame, a, b, weights=None):
    sums, _ = _comoments(frame, a, b, weights) or ((0, 0, 0), None)
    return _cosine(*sums)


def slope(frame, x, y, weights=None):
    (sxx, _, sxy), _ = _comoments(frame, x, y, weights) or ((0, 0, 0), None)
    return float(sxy / sxx) if sxx else None


def cov(frame, a, b, weights=None, ddof=1):
    if not (found := _comoments(frame, a, b, weights)):
        return None
    (_, _, sxy), w = found
    return float(sxy / (sum(w) - ddof * np.dot(w, w) / sum(w)))


@dataclass(eq=False)
class Close:
    """Equals what has the same shape and close floats; None equals only None, and NaN nothing."""

    expected: object
    absolute: float = 0
    relative: float = 0

    def __eq__(self, actual):
        return self._agree(actual, self.expected)

    def _agree(self, actual, expected):
        if isinstance(expected, dict):
            return actual.keys() == expected.keys() and all(
                self._agree(actual[key], expected[key]) for key in expected
            )
        if isinstance(expected, list | tuple | np.ndarray):
            return len(actual) == len(expected) and all(map(self._agree, actual, expected))
        if isinstance(actual, float) and expected is not None:
            return math.isclose(actual, expected, abs_tol=self.absolute, rel_tol=self.relative)
        return actual == expected


def near(expected, tolerance=1e-9):
    return Close(expected, absolute=tolerance)


def relative(expected, tolerance=1e-9):
    return Close(expected, relative=tolerance)


def cells(matrix):
    """The values of a correlation matrix, row by row."""
    labels = matrix.columns.index("column") + 1
    return [value for row in matrix.rows() for value in row[labels:]]


def assert_same(actual, expected, tolerance=1e-9):
    """Two results agree, to a tolerance that is relative above 1."""
    assert actual.schema == expected.schema
    for mine, theirs in zip(actual, expected, strict=True):
        assert mine.to_list() == Close(theirs.to_list(), tolerance, tolerance), mine.name
