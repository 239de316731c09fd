"""Runs each job of jobs.py on XLA:CPU and with the plugin as `cpu`, in fresh processes that take turns."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import jax
from jobs import JOBS

WARM_SECONDS = 1.5


def measure(name: str) -> None:
    """Prints the time of the first run, which compiles, and the median of later ones."""
    work, times = JOBS[name](), list[float]()
    while len(times) < 3 or sum(times[1:]) < WARM_SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    assert ("xlars" in jax.devices()[0].client.platform_version) == (os.environ["XLARS_AS_CPU"] == "1")
    print(json.dumps([times[0], statistics.median(times[1:])]))


def in_process(name: str, on_plugin: bool) -> list[float]:
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "XLARS_AS_CPU": str(int(on_plugin))}
    command = [sys.executable, __file__, "--measure", name]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{name} failed on {'the plugin' if on_plugin else 'XLA:CPU'}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"some of: {', '.join(JOBS)}")
    parser.add_argument("--rounds", type=int, default=3, help="how many processes each side gets")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(arguments.measure)
        return 0
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {', '.join(sorted(unknown))}")
    print(f"JAX {jax.__version__}\n| Job | First, s | XLA | Ratio | Warm, ms | XLA | Ratio |\n" + "|---" * 7 + "|")
    status = 0
    for name in arguments.jobs or JOBS:
        try:
            rounds = [in_process(name, True) + in_process(name, False) for _ in range(arguments.rounds)]
        except RuntimeError as error:
            print(error, flush=True)
            status = 1
            continue
        first, warm, xla_first, xla_warm = map(statistics.median, zip(*rounds, strict=True))
        firsts = f"{first:.2f} | {xla_first:.2f} | {xla_first / first:.2f}"
        print(f"| `{name}` | {firsts} | {warm * 1e3:.1f} | {xla_warm * 1e3:.1f} | {xla_warm / warm:.2f} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
