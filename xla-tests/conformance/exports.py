"""Checks `xla run` on shape-polymorphic exports against JAX, at several sizes.

Each function is exported once for three platforms, with the CPU in the middle, and is
run from each of the three forms in which JAX can save it.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = [(1, 3), (4, 7), (33, 130)]
PLATFORMS = ["tpu", "cpu", "cuda"]
TABLE = np.random.default_rng(0).normal(size=(8, 600)).astype(np.float32)


def attention(x: Any) -> Any:
    scores = jnp.einsum("bid,bjd->bij", x, x) / x.shape[1]
    visible = jnp.tril(jnp.ones((x.shape[1], x.shape[1]), bool))
    return jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)) @ x


def recurrence(x: Any) -> Any:
    def step(state: Any, row: Any) -> Any:
        return jnp.tanh(state + row), state.sum(-1)

    return lax.scan(step, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1))


def branch(x: Any) -> Any:
    return lax.cond(x.sum() > 0, lambda: x[:, 1:], lambda: 2 * x[:, :-1])


def window_at_a_computed_place(x: Any) -> Any:
    start = jnp.argmax(x[0, :, 0])
    return lax.dynamic_slice_in_dim(x, start, x.shape[1] - 2, axis=1)


def solve(x: Any) -> Any:
    gram = jnp.einsum("bid,bjd->bij", x, x) + 50 * jnp.eye(x.shape[1])
    return jnp.linalg.cholesky(gram), jnp.linalg.solve(gram, x)


def random_numbers(x: Any) -> Any:
    keys = jax.random.key(1), jax.random.key(2, impl="rbg")
    return jax.random.normal(keys[0], x.shape), jax.random.bits(keys[1], x.shape)


def convolution(x: Any) -> Any:
    kernel = jnp.asarray(TABLE[:, :15].reshape(3, 8, 5))
    return lax.conv_general_dilated(x, kernel, (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))


FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "attention": attention,
    "recurrence": recurrence,
    "branch": branch,
    "window": window_at_a_computed_place,
    "solve": solve,
    "random": random_numbers,
    "convolution": convolution,
    "constant": lambda x: jax.nn.gelu(x @ TABLE, approximate=False),
    "reshape": lambda x: x.reshape(-1, 2).T.reshape(x.shape[0], -1),
    "pad": lambda x: jnp.pad(x, ((x.shape[1], 0), (1, x.shape[0]), (0, 0))),
    "strided": lambda x: x[::-1, 1::2],
    "running": lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0)),
    "sort": lambda x: (jnp.argsort(x, 1), lax.top_k(x.swapaxes(1, 2), x.shape[1] - 1)),
    "scatter": lambda x: x.at[:, jnp.arange(x.shape[1]) // 2].add(x),
    "gradient": jax.grad(lambda x: attention(x).var()),
}


def run(xla: str, program: Path, x: Any) -> subprocess.CompletedProcess[str]:
    inputs, results = program.with_name("x.npy"), program.with_name("results.npz")
    np.save(inputs, x)
    command = [xla, "run", str(program), f"--input={inputs}", f"--output={results}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check(xla: str, function: Callable[[Any], Any], folder: Path) -> None:
    shape = jax.export.symbolic_shape("b, n, 8", constraints=["n >= 3"])
    export = jax.export.export(jax.jit(function), platforms=PLATFORMS)
    exported = export(jax.ShapeDtypeStruct(shape, np.float32))
    forms = {
        folder / "f.jax": exported.serialize(),
        folder / "f.mlirbc": exported.mlir_module_serialized,
        folder / "f.mlir": exported.mlir_module().encode(),
    }
    for path, contents in forms.items():
        path.write_bytes(contents)
    for size in SIZES:
        x = np.random.default_rng(1).normal(size=(*size, 8)).astype(np.float32)
        wanted = jax.tree.leaves(jax.jit(function)(x))
        for path in forms:
            outcome = run(xla, path, x)
            assert outcome.returncode == 0, outcome.stderr
            with np.load(folder / "results.npz") as results:
                for got, want in zip(results.values(), wanted, strict=True):
                    tolerance = 1e-4 * float(np.abs(want).max())
                    np.testing.assert_allclose(got, want, 0, tolerance, strict=True)

    short = np.zeros((2, 2, 8), np.float32)
    try:
        exported.call(short)
    except ValueError as error:
        for path in forms:
            ours = run(xla, path, short).stderr.removeprefix("error: ").strip()
            assert "constraint n >= 3" in ours and ours in str(error), ours
    else:
        raise AssertionError("JAX takes sizes that break the constraint")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--xla", required=True, help="the command")
    xla = parser.parse_args().xla
    failures = 0
    for name, function in FUNCTIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(xla, function, Path(folder))
            except AssertionError as error:
                print(f"{name}: {error}")
                failures += 1
    print(f"{len(FUNCTIONS) - failures} of {len(FUNCTIONS)} exports match JAX")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
