"""Times JAX on several devices beside XLA:CPU, in fresh processes that take turns.

`mpiexec -n 2 python devices.py --all-reduce` times a sum between ranks beside `MPI_Allreduce`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

Job = Callable[[], Any]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / np.float32(
        np.sqrt(shape[0])
    )


def layer_norm(x: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def perceptron_loss(layers: Any, x: jax.Array) -> jax.Array:
    for layer in layers:
        x = x + jax.nn.gelu(x @ layer["up"]) @ layer["down"]
    return jnp.mean(x**2)


def transformer_loss(layers: Any, x: jax.Array) -> jax.Array:
    for layer in layers:
        q, k, v = ((layer_norm(x) @ layer[name]).reshape(*x.shape[:2], 8, -1) for name in "qkv")
        x = (
            x
            + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ layer["out"]
        )
        x = x + jax.nn.gelu(layer_norm(x) @ layer["up"]) @ layer["down"]
    return jnp.mean(x**2)


def training(loss: Callable[..., jax.Array], batch: tuple[int, ...], splits_weights: bool) -> Job:
    """Ten steps of descent with momentum, on two devices."""
    mesh, width = Mesh(np.array(jax.devices()[:2]), ("i",)), batch[-1]
    columns, rows = (P(None, "i"), P("i")) if splits_weights else (P(), P())
    shapes = {"up": ((width, 4 * width), columns), "down": ((4 * width, width), rows)}
    if loss is transformer_loss:
        shapes |= dict.fromkeys("qkv", ((width, width), columns)) | {"out": ((width, width), rows)}

    def layers(scale: float) -> Any:
        def one() -> dict[str, jax.Array]:
            return {
                k: jax.device_put(scale * normal(*s), NamedSharding(mesh, spec))
                for k, (s, spec) in shapes.items()
            }

        return [one() for _ in range(3)]

    def step(state: Any, x: jax.Array) -> Any:
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, state[1], jax.grad(loss)(state[0], x))
        return jax.tree.map(lambda w, v: w - 1e-3 * v, state[0], velocity), velocity

    state, compiled = [(layers(1), layers(0))], jax.jit(step, donate_argnums=0)
    x = jax.device_put(normal(*batch), NamedSharding(mesh, P() if splits_weights else P("i")))

    def job() -> Any:
        for _ in range(10):
            state[0] = compiled(state[0], x)
        return state

    return job


def chains() -> Job:
    """NUTS on a logistic regression with groups, in four parallel chains. Each run compiles."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    x, groups = normal(1000, 20) * 30, np.arange(1000) % 10
    y = (x @ normal(20) > normal(1000) * 30).astype(np.float32)

    def model() -> None:
        offsets = numpyro.sample("offsets", dist.Normal(0, 1).expand([10])) * numpyro.sample(
            "s", dist.HalfNormal(1)
        )
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([20]))
        numpyro.sample("y", dist.Bernoulli(logits=x @ weights + offsets[groups]), obs=y)

    def job() -> Any:
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=2000, num_chains=4, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()

    return job


JOBS: dict[str, Callable[[], Job]] = {
    "data_parallel_perceptron": lambda: training(perceptron_loss, (512, 256), False),
    "tensor_parallel_perceptron": lambda: training(perceptron_loss, (512, 256), True),
    "data_parallel_transformer": lambda: training(transformer_loss, (8, 128, 256), False),
    "tensor_parallel_transformer": lambda: training(transformer_loss, (8, 128, 256), True),
    "data_parallel_small": lambda: training(perceptron_loss, (64, 64), False),
    "tensor_parallel_small": lambda: training(perceptron_loss, (64, 64), True),
    "numpyro_chains": chains,
}


def median_seconds(job: Job, runs: int) -> float:
    samples = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        jax.block_until_ready(job())
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def all_reduce() -> None:
    import jax_xlars
    from mpi4py import MPI

    jax_xlars.initialize_distributed()
    mesh = Mesh(np.array(jax.devices()), ("i",))
    total = jax.jit(
        jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=P("i"), out_specs=P())
    )
    for mebibytes in (1, 16, 128):
        own = normal(mebibytes << 18)
        x = jax.make_array_from_process_local_data(NamedSharding(mesh, P("i")), own)
        out = np.empty_like(own)
        jobs: list[Job] = [partial(total, x), partial(MPI.COMM_WORLD.Allreduce, own, out)]
        ours, theirs = np.median(
            [[median_seconds(job, 9) for job in jobs] for _ in range(5)], axis=0
        )
        np.testing.assert_allclose(total(x), out, rtol=1e-5, atol=1e-9)
        if jax.process_index() == 0:
            times = f"{ours * 1e3:8.2f} ms, MPI_Allreduce {theirs * 1e3:8.2f} ms"
            print(f"{mebibytes:4} MiB {times}: {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--all-reduce", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.all_reduce:
        os.environ["XLARS_AS_CPU"] = "1"
        return all_reduce()
    for name in arguments.jobs:
        is_chains = name == "numpyro_chains"
        if arguments.child:
            jax.config.update("jax_num_cpu_devices", 4 if is_chains else 2)
            print(median_seconds(JOBS[name](), 1 if is_chains else 7))
            continue

        def seconds(as_cpu: str, name: str = name) -> float:
            command = [sys.executable, __file__, "--child", name]
            return float(
                subprocess.check_output(command, env={**os.environ, "XLARS_AS_CPU": as_cpu})
            )

        ours, theirs = np.median(
            [[seconds("1"), seconds("0")] for _ in range(arguments.rounds)], axis=0
        )
        print(
            f"{name:28} {ours * 1e3:9.2f} ms, XLA:CPU {theirs * 1e3:9.2f} ms: {theirs / ours:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
