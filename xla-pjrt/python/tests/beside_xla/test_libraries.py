"""Ordinary Flax, Optax and Diffrax code, run on the plugin and on XLA:CPU. Skipped where they are not installed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def on_both(script):
    results = []
    for platform in ("xlars", "cpu"):
        with jax.default_device(jax.devices(platform)[0]):
            result = script()
            assert result.device.platform == platform
            results.append(np.asarray(result))
    return results


def test_flax_and_optax_train_a_convolutional_network():
    nn, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(nn.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
            x = nn.LayerNorm()(nn.Dense(32)(x.reshape(len(x), -1)))
            return nn.Dense(4)(nn.Dropout(0.1, deterministic=False)(nn.gelu(x)))

    def train():
        rng = np.random.default_rng(0)
        images, labels = rng.normal(size=(32, 8, 8, 1)).astype(np.float32), rng.integers(4, size=32)
        network, optimiser = Network(), optax.adamw(3e-3)
        weights = jax.jit(network.init)(jax.random.key(0), images)
        state = optimiser.init(weights)

        @jax.jit
        def step(weights, state, key):
            def loss(weights):
                logits = network.apply(weights, images, rngs={"dropout": key})
                return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

            value, gradients = jax.value_and_grad(loss)(weights)
            updates, state = optimiser.update(gradients, state, weights)
            return optax.apply_updates(weights, updates), state, value

        losses = []
        for number in range(30):
            weights, state, value = step(weights, state, jax.random.key(number))
            losses.append(value)
        return jnp.stack(losses)

    ours, theirs = on_both(train)
    assert ours[-1] < ours[0] / 2
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


def test_diffrax_solves_with_adaptive_steps():
    diffrax = pytest.importorskip("diffrax")

    def solve():
        term = diffrax.ODETerm(lambda t, y, _: jnp.stack([y[0] * (1.5 - y[1]), y[1] * (y[0] - 3.0)]))
        return diffrax.diffeqsolve(
            term,
            diffrax.Tsit5(),
            t0=0.0,
            t1=5.0,
            dt0=0.1,
            y0=jnp.array([1.0, 1.0]),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0.0, 5.0, 11)),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        ).ys

    np.testing.assert_allclose(*on_both(solve), rtol=1e-3)
