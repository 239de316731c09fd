"""Checks and times real models beside ONNX Runtime. `export.py` makes the folder of them."""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tract

Feed = dict[str, Any]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype(np.float32)


def text(batch: int, length: int, past: int = 0) -> Feed:
    mask = np.ones((batch, past + length), np.int64)
    mask[1:, -2:] = past > 0
    return {"input_ids": RANDOM.integers(1000, 20000, (batch, length)), "attention_mask": mask}


def cases() -> Iterator[tuple[str, str, Feed]]:
    for batch, length in [(1, 16), (4, 64)]:
        types = {"token_type_ids": np.zeros((batch, length), np.int64)}
        for name in ["minilm", "minilm_quantized"]:
            yield name, f"{batch}x{length}", text(batch, length) | types
    for batch, length in [(1, 32), (8, 128)]:
        yield "distilbert", f"{batch}x{length}", text(batch, length)
    for batch, length, past in [(1, 1, 128), (8, 1, 128), (1, 64, 0)]:
        cache = {f"past_{i}": floats(batch, 12, past, 64) for i in range(24)}
        yield "gpt2", f"{batch}x{length}+{past}", text(batch, length, past) | cache
    for name in ["resnet18", "resnet50", "vit"]:
        for batch in [1, 4]:
            yield name, str(batch), {"pixels": floats(batch, 3, 224, 224)}
    for batch in [1, 2]:
        yield "whisper", str(batch), {"features": floats(batch, 80, 3000)}


def median_time(run: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_peer(model: Path, feed: Feed, threads: int, seconds: float) -> tuple[float, float, list[Any]]:
    """Seconds to the first result and for a warm run, and the result."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, options)
    results = session.run(None, feed)
    first = time.perf_counter() - start
    return first, median_time(lambda: session.run(None, feed), seconds), results


def time_tract(model: Path, feed: Feed, seconds: float) -> float | None:
    """Its Python package runs on one thread. None if it cannot run the model."""
    try:
        loaded = tract.onnx().load(model)
        arrays = [feed[loaded.input_name(i)] for i in range(loaded.input_count())]
        for i, array in enumerate(arrays):
            loaded.set_input_fact(
                i, ",".join([*map(str, array.shape), f"{array.dtype.kind}{8 * array.itemsize}"])
            )
        for i in range(loaded.output_count()):
            loaded.set_output_fact(i, None)
        runnable = loaded.into_model().into_runnable()
        return median_time(lambda: runnable.run(arrays), seconds)
    except tract.TractError:
        return None


def time_ours(
    xla: str, model: Path, feed: Feed, threads: int, seconds: float
) -> tuple[float, float, list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        inputs, results = Path(folder, "in.npz"), Path(folder, "out.npz")
        np.savez(inputs, **feed)
        options = [f"--input={inputs}", f"--output={results}", f"--threads={threads}", f"--seconds={seconds}"]
        report = json.loads(subprocess.check_output([xla, "bench", str(model), "--json", *options]))
        with np.load(results) as arrays:
            first = report["compile_seconds"] + report["first_run_seconds"]
            return first, report["run_seconds"], list(arrays.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--xla", required=True, help="the command")
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--tract", action="store_true", help="time that too, on its one thread")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write the ratios to this file")
    parser.add_argument("only", nargs="?", default="", help="a part of models' names")
    args = parser.parse_args()
    are_right, rows = True, []
    for threads in map(int, args.threads.split(",")):
        print(f"{threads} threads: ms ours and theirs, speed-up, that to a first result, error, over tract")
        ratios = []
        for name, sizes, feed in cases():
            if args.only not in name:
                continue
            model = args.models / f"{name}.onnx"
            # Each starts in a process of its own, with no memory that an earlier model has touched.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                their_first, theirs, wanted = pool.apply(time_peer, (model, feed, threads, args.seconds))
            our_first, ours, got = time_ours(args.xla, model, feed, threads, args.seconds)
            error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, wanted, strict=True))
            # A last bit moves an activation by a whole step, and later layers magnify that. ONNX Runtime
            # differs from itself by 0.04 when its optimiser is off, and from the float model by 0.2.
            are_right &= bool(error < (0.15 if "quantized" in name else 1e-4))
            ratios.append(theirs / ours)
            peers = {"ONNX Runtime": ratios[-1]}
            if args.tract and threads == 1 and (seconds := time_tract(model, feed, args.seconds)):
                peers["tract"] = seconds / ours
            rows.append({"model": name, "sizes": sizes, "threads": threads, "ratios": peers})
            print(
                f"{name:17}{sizes:9}{1e3 * ours:8.2f}{1e3 * theirs:8.2f}{ratios[-1]:6.2f}"
                f"{their_first / our_first:6.2f}{error:9.1e}"
                + (f"{peers['tract']:7.2f}" if "tract" in peers else ""),
                flush=True,
            )
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    if args.json:
        args.json.write_text(json.dumps(rows, indent=2) + "\n")
    return 0 if are_right else 1


if __name__ == "__main__":
    sys.exit(main())
