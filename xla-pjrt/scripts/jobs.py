"""A short real job in each of several libraries. None knows which backend it is on.

A job imports its library and makes its data, and returns the work, which checks its own result.
"""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

Work = Callable[[], None]
JOBS: dict[str, Callable[[], Work]] = {}


def job(function: Callable[[], Work]) -> Callable[[], Work]:
    JOBS[function.__name__] = function
    return function


def stripes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy images, and which of four frequencies each one's stripes have."""
    random = np.random.default_rng(0)
    labels, phases = random.integers(4, size=count), random.uniform(0, 6, (count, 1, 1))
    waves = np.sin(0.6 * (labels[:, None, None] + 1) * np.arange(16) + phases)
    return (waves + random.normal(size=(count, 16, 16)))[..., None].astype(np.float32), labels


@job
def numpyro_nuts() -> Work:
    import numpyro
    from numpyro import distributions, infer

    numpyro.set_platform("cpu")
    random, truth = np.random.default_rng(0), np.linspace(-1, 1, 10)
    x = random.normal(size=(2000, 10))
    y = random.random(2000) < 1 / (1 + np.exp(-x @ truth))

    def model(x: Any, y: Any) -> None:
        weights = numpyro.sample("weights", distributions.Normal(0, 3).expand([10]))
        numpyro.sample("y", distributions.Bernoulli(logits=x @ weights), obs=y)

    sampler = infer.MCMC(infer.NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False, jit_model_args=True)

    def work() -> None:
        sampler.run(jax.random.key(0), x, y)
        assert_allclose(sampler.get_samples()["weights"].mean(0), truth, atol=0.2)

    return work


@job
def diffrax_gradient() -> Work:
    import diffrax

    def position(frequency: jax.Array) -> jax.Array:
        term = diffrax.ODETerm(lambda _, y, w: jnp.stack([y[1], -(w**2) * y[0]]))
        control = diffrax.PIDController(rtol=1e-6, atol=1e-6)
        start = jnp.array([1.0, 0.0])
        solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 10, 0.1, start, frequency, stepsize_controller=control)
        return solution.ys[-1, 0]

    solve, frequencies = jax.jit(jax.vmap(jax.value_and_grad(position))), np.linspace(1, 3, 256, dtype=np.float32)

    def work() -> None:
        values, slopes = solve(frequencies)
        assert_allclose(values, np.cos(10 * frequencies), atol=1e-3)
        assert_allclose(slopes, -10 * np.sin(10 * frequencies), atol=1e-2)

    return work


@job
def flax_optax_orbax() -> Work:
    import optax
    import orbax.checkpoint
    from flax import linen

    def pool(x: jax.Array) -> jax.Array:
        return linen.max_pool(x, (2, 2), (2, 2))

    layers = [linen.Conv(16, (3, 3)), linen.relu, pool, linen.Conv(32, (3, 3)), linen.relu, lambda x: x.mean((1, 2))]
    network, optimiser = linen.Sequential([*layers, linen.Dense(4)]), optax.adamw(1e-2)
    images, labels = stripes(512)

    @jax.jit
    def step(weights: Any, state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, Any]:
        gradients = jax.grad(lambda w: optax.softmax_cross_entropy_with_integer_labels(network.apply(w, x), y).mean())
        updates, state = optimiser.update(gradients(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    def work() -> None:
        weights = network.init(jax.random.key(0), images[:1])
        state = optimiser.init(weights)
        for start in list(range(0, 512, 64)) * 12:
            weights, state = step(weights, state, images[start : start + 64], labels[start : start + 64])
        with tempfile.TemporaryDirectory() as folder, orbax.checkpoint.StandardCheckpointer() as checkpointer:
            checkpointer.save(f"{folder}/last", weights)
            checkpointer.wait_until_finished()
            restored = checkpointer.restore(f"{folder}/last", weights)
        assert (network.apply(restored, images).argmax(1) == labels).mean() > 0.9

    return work


@job
def keras_fit() -> Work:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    images, labels = stripes(1024)
    features = [layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten(), layers.Dropout(0.1)]
    model = keras.Sequential([*features, layers.Dense(64, activation="gelu"), layers.Dense(4, activation="softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

    def work() -> None:
        assert model.fit(images, labels, batch_size=64, epochs=8, verbose=0).history["accuracy"][-1] > 0.9

    return work


@job
def mjx_rollout() -> Work:
    import mujoco
    from mujoco import mjx

    link = '<body pos="0 0 -.3"><joint axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 0 0 -.25"/>'
    ball = '<body pos="2 0 .2"><freejoint/><geom size=".1"/></body>'
    arm = f'<body pos="0 0 2">{link * 4}{"</body>" * 4}</body>'
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><geom type="plane" size="5 5 .1"/>{arm}{ball}</worldbody></mujoco>'
    )
    on_device, reference = mjx.put_model(model), mujoco.MjData(model)
    reference.qpos[0] = 0.5
    mujoco.mj_step(model, reference, 200)

    @jax.jit
    @jax.vmap
    def roll_out(angle: jax.Array) -> jax.Array:
        data = mjx.make_data(on_device)
        data = data.replace(qpos=data.qpos.at[0].set(angle))
        return jax.lax.fori_loop(0, 200, lambda _, data: mjx.step(on_device, data), data).qpos

    def work() -> None:
        assert_allclose(roll_out(np.linspace(0, 0.5, 32))[-1], reference.qpos, atol=1e-3)

    return work


@job
def finufft_gradient() -> Work:
    from jax_finufft import nufft1

    random = np.random.default_rng(0)
    x, y = random.uniform(0, 2 * np.pi, (2, 20_000)).astype(np.float32)
    strengths = (random.normal(size=20_000) + 1j * random.normal(size=20_000)).astype(np.complex64)
    terms = strengths * np.exp(1j * (3 * x - 5 * y))
    mode = jax.jit(jax.value_and_grad(lambda x: nufft1((128, 128), strengths, x, y)[64 + 3, 64 - 5].real))

    def work() -> None:
        value, slopes = mode(x)
        assert_allclose(value, terms.sum().real, atol=0.05)
        assert_allclose(slopes, (3j * terms).real, atol=1e-2)

    return work


@job
def tinygp_likelihood() -> Work:
    from tinygp import GaussianProcess, kernels

    random = np.random.default_rng(0)
    t = np.sort(random.uniform(0, 50, 800)).astype(np.float32)
    y = (np.sin(t) + 0.3 * random.normal(size=800)).astype(np.float32)

    @jax.jit
    def both(scale: float) -> list[Any]:
        """By a Cholesky factor, and by a recurrence."""
        forms = [kernels.Matern32, kernels.quasisep.Matern32]
        return [
            jax.value_and_grad(lambda s, k=k: GaussianProcess(k(s), t, diag=0.1).log_probability(y))(scale)
            for k in forms
        ]

    def exact(scale: float) -> float:
        r = np.sqrt(3) * np.abs(t[:, None] - t.astype(float)) / scale
        covariance = (1 + r) * np.exp(-r) + 0.1 * np.eye(800)
        return -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    expected = [exact(1.5), (exact(1.501) - exact(1.499)) / 0.002]

    def work() -> None:
        assert_allclose(both(1.5), [expected, expected], rtol=5e-3)

    return work
