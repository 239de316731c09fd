"""Runs the cases of the installed `onnx` package through `xla run`.

A case counts if its inputs and outputs are plain numeric tensors, and ONNX Runtime
passes it. It fails the check if it is wrong, or if too many are refused.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

LEAST_SHARE = 0.95
FOLDERS = ["node", "simple", "pytorch-converted", "pytorch-operator"]


@dataclass
class Case:
    name: str
    model: Any
    inputs: list[Any]
    outputs: list[Any]
    # With a relative one of 1e-3, the default is that of ONNX's own runner.
    absolute_tolerance: float = 1e-7


def stored_cases(data: Path) -> Iterator[Case]:
    def arrays(folder: Path, role: str) -> list[Any]:
        count = len(list(folder.glob(f"{role}_*.pb")))
        paths = (str(folder / f"{role}_{i}.pb") for i in range(count))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    for path in sorted(p for f in FOLDERS for p in (data / f).glob("*/model.onnx")):
        model, folder = onnx.load(path), path.with_name("test_data_set_0")
        if has_only_tensors(model):
            values = arrays(folder, "input"), arrays(folder, "output")
            yield Case(path.parent.name, model, *values)


def generated_cases() -> Iterator[Case]:
    """Later releases make their cases when asked."""
    from onnx.backend.test.case.node import collect_testcases

    for case in collect_testcases(None):
        if has_only_tensors(case.model):
            inputs, outputs = case.data_sets[0]
            yield Case(case.name, case.model, plain(inputs), plain(outputs))


def plain(values: Any) -> list[Any]:
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


def has_only_tensors(model: Any) -> bool:
    kinds = onnx.TensorProto
    ports = [*model.graph.input, *model.graph.output]
    types = {port.type.tensor_type.elem_type for port in ports}
    return all(0 < ty < kinds.BFLOAT16 and ty != kinds.STRING for ty in types)


def matches(got: list[Any], case: Case) -> bool:
    def is_close(a: Any, b: Any) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if a.dtype.kind in "biu":
            return bool((a == b).all())
        return bool(np.allclose(a, b, rtol=1e-3, atol=case.absolute_tolerance, equal_nan=True))

    return len(got) == len(case.outputs) and all(map(is_close, got, case.outputs))


def peer_passes(case: Case) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        names = [port.name for port in session.get_inputs()]
        got = session.run(None, dict(zip(names, case.inputs, strict=True)))
    except Exception:  # It has no base class for its errors.
        return False
    return matches(got, case)


def outcome(xla: list[str], case: Case, folder: Path) -> tuple[str, str]:
    model, inputs, results = (folder / n for n in ("m.onnx", "in.npz", "out.npz"))
    model.write_bytes(case.model.SerializeToString())
    np.savez(inputs, *case.inputs)
    command = [*xla, "run", str(model), f"--input={inputs}", f"--output={results}"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return "refused" if run.returncode == 1 else "wrong", run.stderr.strip()
    with np.load(results) as got:
        names = [port.name for port in case.model.graph.output]
        is_right = got.files == names and matches(list(got.values()), case)
    return "passed" if is_right else "wrong", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--xla", required=True, help="the command")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--all", action="store_true", help="also list other misses")
    parser.add_argument("only", nargs="?", default="", help="a part of cases' names")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    data = Path(onnx.__file__).parent / "backend/test/data"
    cases = stored_cases(data) if (data / "node").is_dir() else generated_cases()

    counts: Counter[tuple[bool, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            if args.only not in case.name:
                continue
            xla = [args.xla, f"--backend={args.backend}"]
            kind, message = outcome(xla, case, Path(folder))
            is_counted = peer_passes(case)
            counts[is_counted, kind] += 1
            if kind != "passed" and (is_counted or args.all):
                note = "" if is_counted else " (ONNX Runtime misses it too)"
                print(f"{kind}: {case.name}{note} {message}")
    for is_counted, title in [(True, "passes"), (False, "does not")]:
        own = {kind: n for (c, kind), n in counts.items() if c == is_counted}
        print(f"Of the cases that ONNX Runtime {title}: {own}")
    passed, refused = counts[True, "passed"], counts[True, "refused"]
    is_enough = passed > 0 and passed >= LEAST_SHARE * (passed + refused)
    return 0 if is_enough and counts[True, "wrong"] == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
