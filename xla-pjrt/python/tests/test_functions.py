"""Functions that JAX lowers differently from one release to the next, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats


@pytest.mark.parametrize("name", ["digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "ndtri"])
def test_special_functions(name):
    x = np.linspace(0.01, 0.95, 300, dtype=np.float32)
    np.testing.assert_allclose(getattr(jax.scipy.special, name)(x), getattr(special, name)(x.astype(float)), 2e-5, 1e-6)


@pytest.mark.parametrize("name", ["arccosh", "arcsinh", "cosh", "exp2", "log2", "log10", "sinc", "tan"])
def test_elementary_functions(name):
    x = np.geomspace(1.1, 20, 300, dtype=np.float32)
    np.testing.assert_allclose(getattr(jnp, name)(x), getattr(np, name)(x.astype(float)), 2e-5, 1e-6)


@pytest.mark.parametrize(("ours", "theirs", "shape"), [("normal", "norm", []), ("gamma", "gamma", [2.5])])
def test_random_numbers_have_their_distribution(ours, theirs, shape):
    samples = getattr(jax.random, ours)(jax.random.key(0), *shape, shape=(20_000,))
    assert stats.kstest(np.asarray(samples), theirs, shape).pvalue > 0.01
