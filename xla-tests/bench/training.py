"""Times the step of `xla-nn/examples/transformer.rs`, as JAX differentiates it.

It runs on XLA:CPU, or with `python -m jax_xlars` on this compiler.
"""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

BATCH, LENGTH, WIDTH, HEADS, BLOCKS, TOKENS = 8, 128, 256, 4, 4, 1024


def initial_parameters() -> Any:
    random = np.random.default_rng(0)

    def normal(rows: int, columns: int, spread: float) -> Any:
        return jnp.asarray(random.normal(0, spread, (rows, columns)), jnp.float32)

    def layer(inputs: int, outputs: int) -> Any:
        return normal(inputs, outputs, inputs**-0.5), jnp.zeros(outputs)

    def gains() -> Any:
        return jnp.ones(WIDTH), jnp.zeros(WIDTH)

    def block() -> Any:
        attention = [layer(WIDTH, WIDTH) for _ in range(4)]
        perceptron = layer(WIDTH, 4 * WIDTH), layer(4 * WIDTH, WIDTH)
        return gains(), attention, gains(), perceptron

    tables = normal(TOKENS, WIDTH, WIDTH**-0.5), normal(LENGTH, WIDTH, 0.02)
    return tables, [block() for _ in range(BLOCKS)], gains(), layer(WIDTH, TOKENS)


def dense(layer: Any, x: Any) -> Any:
    return x @ layer[0] + layer[1]


def norm(gains: Any, x: Any) -> Any:
    return jax.nn.standardize(x) * gains[0] + gains[1]


def attend(layers: Any, x: Any) -> Any:
    query, key, value = (
        dense(layer, x).reshape(BATCH, LENGTH, HEADS, -1).swapaxes(1, 2) for layer in layers[:3]
    )
    scores = query @ key.swapaxes(2, 3) / (WIDTH // HEADS) ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -jnp.inf))
    return dense(layers[3], (weights @ value).swapaxes(1, 2).reshape(x.shape))


def loss(parameters: Any, tokens: Any, following: Any) -> Any:
    (table, places), blocks, last, out = parameters
    x = table[tokens] + places
    for first, attention, second, (up, down) in blocks:
        x += attend(attention, norm(first, x))
        x += dense(down, jax.nn.gelu(dense(up, norm(second, x))))
    scores = jax.nn.log_softmax(dense(out, norm(last, x)))
    return -jnp.take_along_axis(scores, following[..., None], -1).mean()


def step(state: Any, count: Any, tokens: Any, following: Any) -> Any:
    def update(parameter: Any, mean: Any, square: Any) -> Any:
        size = jnp.sqrt(square / (1 - 0.999**count)) + 1e-8
        return parameter - 1e-3 * (mean / (1 - 0.9**count) / size + 0.01 * parameter)

    parameters, means, squares = state
    value, slopes = jax.value_and_grad(loss)(parameters, tokens, following)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
    squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, slopes)
    return (jax.tree.map(update, parameters, means, squares), means, squares), value


def main() -> None:
    text = np.arange(BATCH * LENGTH + 1, dtype=np.int32) ** 2 % 1021
    batch = [jnp.asarray(part.reshape(BATCH, -1)) for part in (text[:-1], text[1:])]
    parameters = initial_parameters()
    state = parameters, *(jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    compiled, times, losses = jax.jit(step, donate_argnums=0), [], []
    for count in range(1, 22):
        start = time.perf_counter()
        state, value = jax.block_until_ready(compiled(state, float(count), *batch))
        times.append(time.perf_counter() - start)
        losses.append(float(value))
    print(
        f"{1e3 * statistics.median(times):.1f}ms a step; "
        f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f}"
    )


if __name__ == "__main__":
    main()
