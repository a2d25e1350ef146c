"""Triangular factors have the inner products of their rows."""

import numpy as np
import pytest

from polars_regstats.numeric import linalg

FACTORS = {
    "r_factor": linalg.r_factor,
    "householder": linalg.householder,
    "semidefinite": lambda x: linalg.semidefinite_cholesky(x.mT @ x, np.full(len(x), 1e-9)),
}


@pytest.mark.parametrize("shape", [(300, 20, 6), (1, 5000, 3), (1, 200, 100)], ids=str)
@pytest.mark.parametrize("method", FACTORS)
def test_a_factor_keeps_the_inner_products_even_of_a_copy(shape, method):
    x = np.random.default_rng(0).normal(size=shape)
    x[::2, :, 2] = x[::2, :, 0]
    r = FACTORS[method](x.copy())
    assert not np.tril(r, -1).any()
    assert np.allclose(r.mT @ r, x.mT @ x, rtol=0, atol=1e-12 * shape[1])


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_norms_neither_overflow_nor_underflow(scale):
    assert linalg.norms(np.array([[3, 4]]) * float(scale), axis=1) / scale == pytest.approx([5])
