"""Fits a linear model in JAX, with the data split among however many devices and processes there are."""

import jax
import jax.numpy as jnp
import jax_xlars
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax_xlars.initialize_distributed()  # Only for `mpiexec`. The rest is plain JAX.

TRUTH = jnp.array([2.0, -3.0, 0.5])
BY_ROWS = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))


@jax.jit
def fit(key: jax.Array) -> jax.Array:
    x = jax.lax.with_sharding_constraint(jax.random.normal(key, (6720, 3)), BY_ROWS)
    slope = jax.grad(lambda weights: jnp.mean((x @ weights - x @ TRUTH) ** 2))
    return jax.lax.fori_loop(0, 100, lambda _, w: w - 0.1 * slope(w), jnp.zeros(3))


weights = np.asarray(fit(jax.random.key(0)))
np.testing.assert_allclose(weights, TRUTH, rtol=1e-5)
print(f"{weights} on {jax.devices()[0].client.platform_version.splitlines()[-1]}")
