"""Sums of many like terms, which drift if they are added one by one in `f32`."""

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose


def test_column_statistics():
    x = (100 + np.random.default_rng(0).random((300_000, 64))).astype(np.float32)
    assert_allclose(jnp.mean(x, 0), x.mean(0, np.float64), rtol=1e-5)
    assert_allclose(jnp.std(x, 0), x.std(0, np.float64), rtol=1e-4)


def test_mean_of_narrow_columns():
    assert_allclose(jnp.mean(jnp.full((10_000_000, 3), 0.1), 0), 0.1, rtol=1e-5)


def test_cumsum():
    assert_allclose(jnp.cumsum(jnp.full(1_000_000, 0.1))[-1], 1e5, rtol=1e-5)
    assert jnp.cumsum(jnp.ones(20_000_000))[-1] == 2e7
