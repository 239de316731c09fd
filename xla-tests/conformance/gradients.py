"""Compares `xla grad` with `jax.grad`, on a weighted sum of the results of each conformance program."""

import argparse
import itertools
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from corpus.case import JaxCase, draw_inputs
from corpus.groups import GROUPS

# Of an element, and of the root mean square of its array.
TOLERANCES = {"float64": 1e-8, "float32": 1e-3, "float16": 3e-2, "bfloat16": 1e-1}
# JAX gives zero for a float made of another's bits. The HLO of `igamma` loops until it converges.
REFUSED = re.compile(r"(b?f\d+_to_same_or_narrower|igamma_f32)")


def beyond_the_corpus() -> Iterator[JaxCase]:
    """What the corpus leaves out: LAPACK calls, and functions with their own rules, at their kinks."""
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(2, 2, 5, 5))
    for kind, x in ("real", a), ("complex", a + 1j * b):
        for upper in False, True:

            def factor(x: jax.Array, upper: bool = upper) -> jax.Array:
                return jnp.linalg.cholesky(x @ x.mT.conj() + jnp.eye(5), upper=upper)

            yield JaxCase(f"cholesky_{kind}_{upper}", factor, [x])
        for side, lower, transposes, conjugates, unit in itertools.product((False, True), repeat=5):
            solve = partial(
                jax.lax.linalg.triangular_solve,
                left_side=side,
                lower=lower,
                transpose_a=transposes,
                conjugate_a=conjugates,
                unit_diagonal=unit,
            )
            yield JaxCase(f"solve_{kind}_{solve.keywords}", solve, [x + 4 * np.eye(5), x.mT.copy()])
    for (
        name
    ) in "relu softplus log_sigmoid leaky_relu elu selu celu gelu silu hard_tanh softmax logsumexp".split():
        yield JaxCase(name, getattr(jax.nn, name), [np.arange(-2.0, 3.0)])


def is_inexact(x: np.ndarray | jax.Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact) and jnp.finfo(x.dtype).dtype.name in TOLERANCES


def is_the_slope(
    objective: Callable[..., jax.Array],
    inputs: list[np.ndarray],
    index: int,
    places: np.ndarray,
    gradient: np.ndarray,
    tolerance: float,
) -> bool:
    """Whether a gradient is right at some places, by a difference of JAX's 64-bit results to one side."""
    wide = [x.astype(complex if x.dtype.kind == "c" else float) if is_inexact(x) else x for x in inputs]
    step = 1e-7 * np.where(places, np.random.default_rng(1).uniform(1, 2, places.shape), 0)
    with jax.enable_x64(True):
        after, here, before = (
            float(
                objective(*map(jnp.asarray, [*wide[:index], wide[index] + side * step, *wide[index + 1 :]]))
            )
            for side in (1, 0, -1)
        )
    terms = (gradient * step).real[places]
    error = min(abs(change - terms.sum()) for change in (after - here, here - before))
    return error <= max(tolerance, 1e-5) * np.linalg.norm(terms)


def compare(case: JaxCase, xla: str, folder: Path) -> str:
    """One of a few words if all is well, and otherwise what is wrong."""
    inputs, precisions = draw_inputs(case), []
    wrt = tuple(index for index, x in enumerate(inputs) if is_inexact(x))

    def objective(*arguments: jax.Array) -> jax.Array:
        total, rng = jnp.zeros(()), np.random.default_rng(0)
        for y in filter(is_inexact, jax.tree.leaves(case.function(*arguments))):
            precisions.append(TOLERANCES[jnp.finfo(y.dtype).dtype.name])
            weights = rng.normal(size=y.shape) + (1j * rng.normal(size=y.shape) if jnp.iscomplexobj(y) else 0)
            total += jnp.real(y * np.asarray(weights)).sum()
        return total

    if not wrt:
        return "nothing to differentiate"
    with jax.enable_x64(
        case.x64 or any(x.dtype.itemsize >= (16 if x.dtype.kind == "c" else 8) for x in inputs)
    ):
        try:
            expected = [np.asarray(g) for g in jax.jit(jax.grad(objective, wrt))(*inputs)]
        except (NotImplementedError, ValueError, TypeError, jax.errors.JaxRuntimeError):
            return "JAX has no gradient"
        # Not `export`, which writes special functions out as formulas with wrong slopes at single points.
        lowered = jax.jit(objective, keep_unused=True).lower(*inputs)
    (folder / "f.mlir").write_text(lowered.as_text(debug_info=True))
    np.savez(folder / "in.npz", *inputs)
    for words in (f"grad f.mlir --wrt {','.join(map(str, wrt))} -o g.pb", "run g.pb -i in.npz -o out.npz"):
        done = subprocess.run([xla, *words.split()], cwd=folder, capture_output=True, text=True, check=False)
        if "cannot be differentiated" in done.stderr and REFUSED.fullmatch(case.name):
            return "refused by name"
        if done.returncode:
            return f"FAILED: {done.stderr.strip()[:300]}"
    outcome = "matched"
    with np.load(folder / "out.npz") as results:
        for number, want in enumerate(expected, 1):
            tolerance = max([*precisions, TOLERANCES[jnp.finfo(want.dtype).dtype.name]])
            got, want = results[f"arr_{number}"].view(want.dtype).astype(complex), want.astype(complex)
            # A derivative at an infinity or a NaN is not defined.
            known = np.isfinite(want) & np.isfinite(inputs[wrt[number - 1]].astype(complex))
            scale = np.sqrt(np.mean(np.abs(want[known]) ** 2)) if known.any() else 0
            wrong = known & ~(np.abs(got - want) <= tolerance * (np.abs(want) + scale) + 1e-6)
            if wrong.any() and is_the_slope(objective, inputs, wrt[number - 1], wrong, got, tolerance):
                outcome = "matched finite differences but not JAX"
            elif wrong.any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return f"FAILED: gradient {number} at {at} is {got[at]}, not {want[at]}"
    return outcome


def main() -> int:
    groups = {**GROUPS, "beyond": beyond_the_corpus}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xla", required=True, type=Path)
    parser.add_argument("groups", nargs="*", default=list(groups), metavar="GROUP")
    arguments, counts = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        for group in arguments.groups:
            for case in (case for case in groups[group]() if isinstance(case, JaxCase)):
                outcome, _, detail = compare(case, str(arguments.xla.resolve()), Path(folder)).partition(": ")
                counts[outcome] += 1
                if detail:
                    print(f"{group}/{case.name}: {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return int(bool(counts["FAILED"] or not counts["matched"]))


if __name__ == "__main__":
    sys.exit(main())
