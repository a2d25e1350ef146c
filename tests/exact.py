"""Independent answers in rational arithmetic, and strict comparisons."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np


def complete(frame, names, weights=None):
    """The rows that count, as columns of fractions, with the weights last."""
    columns = [frame[name].to_list() for name in names]
    columns.append(frame[weights].to_list() if weights else [1] * frame.height)
    rows = [
        r for r in zip(*columns, strict=True) if all(v is not None and v == v for v in r) and r[-1]
    ]
    return [[Fraction(row[i]) for row in rows] for i in range(len(columns))]


def fit(frame, target, features, weights=None, intercept=True):
    """Least squares by exact Gram-Schmidt."""
    *columns, y, w = complete(frame, [*features, target], weights)
    n, basis = len(w), []

    def dot(a, b):
        return sum(p * q * r for p, q, r in zip(a, b, w, strict=True))

    def residual(v):
        for q, squares in basis:
            slope = dot(v, q) / squares
            v = [a - slope * b for a, b in zip(v, q, strict=True)]
        return v

    def left(v):
        return dot(v, residual(v))

    basis += [([1] * n, sum(w))] if intercept and n else []
    sst = left(y)
    for column in columns:
        if any(new := residual(column)):
            basis.append((new, dot(new, new)))
    sse, df = left(y), n - len(basis)
    defined = n >= 2 and sst > 0
    return {
        "n": n,
        "rank": len(basis) - intercept,
        "sst": sst,
        "sse": sse,
        "r2": float(1 - sse / sst) if defined else None,
        "adj_r2": float(1 - sse / sst * (n - intercept) / df) if defined and df else None,
    }


def _comoments(frame, a, b, weights):
    x, y, w = complete(frame, [a, b], weights)
    if len(w) < 2:
        return None
    x, y = (np.array(u) - np.dot(u, w) / sum(w) for u in (x, y))
    return [sum(map(math.prod, zip(p, q, w, strict=True))) for p, q in ((x, x), (y, y), (x, y))], w


def pearson(frame, a, b, weights=None):
    (sxx, syy, sxy), _ = _comoments(frame, a, b, weights) or ((0, 0, 0), None)
    return math.sqrt(sxy * sxy / (sxx * syy)) * (1 if sxy > 0 else -1) if sxx and syy else None


def slope(frame, x, y):
    (sxx, _, sxy), _ = _comoments(frame, x, y, None) or ((0, 0, 0), None)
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
