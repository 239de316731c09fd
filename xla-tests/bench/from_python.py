#!/usr/bin/env python3
"""Times the JAX plugin beside XLA:CPU in one process: named workloads, or else eager calls."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from compare import Figures, Product, Reference
from suite import Workload
from workloads import SUITE

PLATFORMS = ("cpu", "xlars")

UNARY = (
    "abs sin cos tan tanh exp exp2 expm1 log log2 log1p sqrt cbrt square sign floor ceil rint "
    "arctan arcsinh sum prod mean var std max min argmax argmin cumsum cumprod sort argsort "
    "flip transpose tril diff median isnan nan_to_num"
)
BINARY = "add multiply divide power maximum hypot logaddexp arctan2 less inner"
SHAPES = ((8, 8), (3, 50), (64, 17), (5, 4, 6))


def eager_calls() -> list[Callable[[], Any]]:
    """200 calls that differ in function or shape, so that nearly each one compiles."""
    rng = np.random.default_rng(0)
    calls: list[Callable[[], Any]] = []
    for shape in SHAPES:
        x, y = rng.uniform(0.5, 1.2, (2, *shape)).astype(np.float32)
        for names, arguments in ((UNARY, (x,)), (BINARY, (x, y))):
            calls += [
                jax.tree_util.Partial(getattr(jnp, name), *arguments) for name in names.split()
            ]
    return calls


def compare_eager() -> None:
    seconds, results = {}, {}
    for platform in PLATFORMS:
        jax.clear_caches()
        with jax.default_device(jax.devices(platform)[0]):
            jnp.zeros(1).block_until_ready()
            start = time.perf_counter()
            results[platform] = [np.asarray(call()) for call in eager_calls()]
            seconds[platform] = time.perf_counter() - start
    for got, want in zip(results["xlars"], results["cpu"], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    xla, ours = seconds["cpu"], seconds["xlars"]
    count = len(results["cpu"])
    print(f"{count} eager calls: XLA:CPU {xla:.2f} s, plugin {ours:.2f} s, ratio {xla / ours:.1f}")


def compare_workload(workload: Workload, options: argparse.Namespace) -> None:
    with jax.enable_x64(workload.x64), tempfile.TemporaryDirectory() as folder:
        reference = Reference(workload)

        def on(platform: str, action: Callable[..., Any], *arguments: Any) -> Any:
            with jax.default_device(jax.devices(platform)[0]):
                return action(*arguments)

        want, got = (on(platform, reference.results) for platform in PLATFORMS)
        if problem := workload.mismatch(got, want):
            raise SystemExit(f"{workload.name}: wrong answer: {problem}")
        sides: dict[str, Callable[[float], Figures]] = {
            platform: partial(on, platform, reference.measure) for platform in PLATFORMS
        }
        if options.xla:
            files = Path(folder, "program.hlo"), Path(folder, "inputs.npz")
            reference.export(*files)
            sides["command"] = Product(options.xla, *files, timeout=300).measure
        rounds = [
            {name: measure(options.seconds) for name, measure in sides.items()}
            for _ in range(options.rounds)
        ]
    xla, ours = (Figures.median_of([each[name] for each in rounds]) for name in PLATFORMS)
    report = (
        f"{workload.name}: run {ours.run_seconds * 1e3:.3f} ms, "
        f"ratio {xla.run_seconds / ours.run_seconds:.2f}; "
        f"compile {ours.compile_seconds * 1e3:.0f} ms, "
        f"ratio {xla.compile_seconds / ours.compile_seconds:.1f}"
    )
    if options.xla:
        # Neighbours in time share the machine's mood, so each round has a ratio of its own.
        kept = median(each["command"].run_seconds / each["xlars"].run_seconds for each in rounds)
        report += f"; {kept:.0%} of the command's speed"
    print(report, flush=True)


def main() -> None:
    workloads = {workload.name: workload for workload in SUITE}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=0.5, help="of warm runs in each round")
    parser.add_argument("--rounds", type=int, default=5, help="in which the sides take turns")
    parser.add_argument("--xla", metavar="PATH", help="an `xla` command to time as a third side")
    options = parser.parse_args()
    if unknown := set(options.names) - set(workloads):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    for name in options.names:
        compare_workload(workloads[name], options)
    if not options.names:
        compare_eager()


if __name__ == "__main__":
    main()
