"""Checks `xla run` against ONNX Runtime on graphs with random attributes.

ONNX's own cases have one node each, with few sizes. These have many, and half of them put
the node between convolutions, where its dimensions come in another order.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import operators


class Graph:
    """Starts from one image, `x`."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.shape = [self.int(1, 2), 2 * self.int(1, 4), *self.ints(5, 11, self.int(1, 3))]
        self.rank, self.channels = len(self.shape), self.shape[1]
        self.nodes: list[Any] = []
        self.stored: list[Any] = []

    def int(self, low: Any, high: Any) -> Any:
        return int(self.random.integers(low, high + 1))

    def ints(self, low: Any, high: Any, count: Any = None) -> list[Any]:
        return [self.int(low, high) for _ in range(self.rank - 2 if count is None else count)]

    def pick(self, *options: Any) -> Any:
        return options[self.int(0, len(options) - 1)]

    def axis(self) -> Any:
        return self.int(-self.rank, self.rank - 1)

    def floats(self, *shape: Any) -> Any:
        return np.asarray(self.random.normal(size=shape), np.float32)

    def op(self, name: str, *inputs: Any, outputs: Any = 1, **attributes: Any) -> Any:
        names = []
        for given in inputs:
            if not isinstance(given, str):
                self.stored.append(numpy_helper.from_array(np.asarray(given), f"w{len(self.stored)}"))
            names.append(given if isinstance(given, str) else self.stored[-1].name)
        results = [f"y{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(name, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def window(self) -> dict[str, Any]:
        sizes = self.ints(2, 3)
        if self.int(0, 2) == 0:
            padding = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            return {"kernel_shape": sizes, "strides": self.ints(1, 2), "auto_pad": padding}
        pads = self.ints(0, 1) + self.ints(0, 1)
        return {"kernel_shape": sizes, "strides": self.ints(1, 3), "dilations": self.ints(1, 2), "pads": pads}


def convolution(g: Graph, x: str) -> Any:
    window, group = g.window(), g.pick(1, 2, g.channels)
    kernel = g.floats(group * 3, g.channels // group, *window["kernel_shape"])
    return g.op("Conv", x, kernel, g.floats(group * 3), group=group, **window)


def transposed_convolution(g: Graph, x: str) -> Any:
    window, group = g.window(), g.pick(1, 2, g.channels)
    kernel = g.floats(g.channels, 3, *window["kernel_shape"])
    extra = [g.int(0, stride - 1) * ("pads" in window) for stride in window["strides"]]
    return g.op("ConvTranspose", x, kernel, g.floats(group * 3), group=group, output_padding=extra, **window)


def resize(g: Graph, x: str) -> Any:
    mode = g.pick("nearest", "linear", "cubic")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": g.pick(
            "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"
        ),
        "nearest_mode": g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": g.int(0, 1) * (mode == "cubic"),
    }
    if g.int(0, 1):
        return g.op("Resize", x, "", "", g.shape[:2] + g.ints(2, 20), **attributes)
    scales = [1, 1] + [g.pick(0.5, 1, 1.5, 2, 3) for _ in g.shape[2:]]
    return g.op("Resize", x, "", np.array(scales, np.float32), **attributes)


def pad(g: Graph, x: str) -> Any:
    mode = g.pick("constant", "reflect", "edge", "wrap")
    least = -1 if mode == "constant" else 0
    return g.op("Pad", x, [0, 1, *g.ints(least, 3), 0, 0, *g.ints(least, 3)], np.float32(2), mode=mode)


def quantized(g: Graph, x: str) -> Any:
    axis = g.axis()
    scales = np.abs(g.floats(g.shape[axis])) / 20 + 0.01
    zeros = g.random.integers(0, 99, g.shape[axis]).astype(g.pick(np.int8, np.uint8))
    return g.op(
        "DequantizeLinear", g.op("QuantizeLinear", x, scales, zeros, axis=axis), scales, zeros, axis=axis
    )


def integer_product(g: Graph, x: str) -> Any:
    codes, _, zero = g.op("DynamicQuantizeLinear", x, outputs=3)
    ty, zeros = g.pick(np.int8, np.uint8), g.random.integers(0, 9, g.pick((), (5,)))
    # Small, since the peer's sums of pairs saturate on a CPU without VNNI.
    weights = g.random.integers(0, 60, (g.shape[-1], 5)).astype(ty)
    return g.op("Cast", g.op("MatMulInteger", codes, weights, zero, zeros.astype(ty)), to=TensorProto.FLOAT)


def integer_convolution(g: Graph, x: str) -> Any:
    window, (codes, scale, zero) = g.window(), g.op("DynamicQuantizeLinear", x, outputs=3)
    kernel = g.random.integers(0, 60, (4, g.channels, *window["kernel_shape"])).astype(np.uint8)
    sums = g.op("ConvInteger", codes, kernel, zero, np.uint8(g.pick(0, 30)), **window)
    return g.op("Mul", g.op("Cast", sums, to=TensorProto.FLOAT), scale)


def static_product(g: Graph, x: str) -> Any:
    """As a statically quantised model writes it."""
    zero, window = g.pick(np.int8, np.uint8)(g.pick(0, 60)), g.window()
    x = g.op("DequantizeLinear", g.op("QuantizeLinear", x, np.float32(0.1), zero), np.float32(0.1), zero)
    name, shape, attributes = g.pick(
        ("Conv", (4, g.channels, *window["kernel_shape"]), window),
        ("Conv", (g.channels, 1, *window["kernel_shape"]), window | {"group": g.channels}),
        ("MatMul", (g.shape[-1], 4), {}),
        ("Gemm", (g.shape[-1], 4), {"alpha": 0.5}),
        ("Gemm", (4, g.shape[-1]), {"transB": 1, "beta": 2.0}),
    )
    axis = g.int(0, 1)
    count = g.pick((), (shape[axis],))
    scales, zeros = np.abs(g.floats(*count)) / 99, g.random.integers(0, g.pick(1, 9), count).astype(np.int8)
    weights = g.op(
        "DequantizeLinear", g.random.integers(-99, 99, shape).astype(np.int8), scales, zeros, axis=axis
    )
    bias = [] if name == "MatMul" else [g.floats(shape[0] if name == "Conv" else 4)]
    return g.op(name, g.op("Flatten", x, axis=-1) if name == "Gemm" else x, weights, *bias, **attributes)


def recurrent(g: Graph, x: str) -> Any:
    name, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    way, ways = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    length, rows = g.shape[-1], 3 * gates
    steps = g.op("Slice", g.op("Reshape", x, [length, 2, -1]), [0], [2], [2])
    lengths = np.array([length, g.int(1, length)], np.int32)
    inputs = [g.floats(ways, rows, 2), g.floats(ways, rows, 3) / 2, g.floats(ways, 2 * rows), lengths]
    inputs += [g.floats(ways, 2, 3)] + ([g.floats(ways, 2, 3), g.floats(ways, 9)] if name == "LSTM" else [])
    attributes = {"linear_before_reset": g.int(0, 1)} if name == "GRU" else {}
    return g.op(name, steps, *inputs, outputs=2, hidden_size=3, direction=way, **attributes)


def grid_sample(g: Graph, x: str) -> Any:
    grid = g.floats(g.shape[0], *g.ints(2, 5), g.rank - 2)
    mode, padding = g.pick("linear", "nearest"), g.pick("zeros", "border", "reflection")
    return g.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.int(0, 1))


def pool(g: Graph) -> dict[str, Any]:
    # With `auto_pad`, the specification's sizes do not depend on `ceil_mode`. The peer's do.
    window = g.window()
    return window | {"ceil_mode": g.int(0, 1) * ("pads" in window)}


def vectors(g: Graph, count: int) -> list[Any]:
    return [np.abs(g.floats(g.channels)) + 0.1 for _ in range(count)]


def broadcast(g: Graph, x: str) -> Any:
    other = g.floats(*[g.pick(1, size) for size in g.shape[g.int(0, g.rank) :]])
    return g.op(g.pick("Add", "Sub", "Mul", "Max"), *g.pick((x, other), (other, x)))


RECIPES: dict[str, Callable[[Graph, str], Any]] = {
    "convolution": convolution,
    "transposed_convolution": transposed_convolution,
    "resize": resize,
    "pad": pad,
    "quantized": quantized,
    "integer_product": integer_product,
    "integer_convolution": integer_convolution,
    "static_product": static_product,
    "recurrent": recurrent,
    "grid_sample": grid_sample,
    "broadcast": broadcast,
    "average": lambda g, x: g.op("AveragePool", x, count_include_pad=g.int(0, 1), **pool(g)),
    "maximum": lambda g, x: g.op("MaxPool", x, outputs=2, storage_order=g.int(0, 1), **pool(g)),
    "global": lambda g, x: g.op(g.pick("GlobalAveragePool", "GlobalMaxPool"), x),
    "slice": lambda g, x: g.op(
        "Slice", x, [g.int(-13, 13)], [g.int(-13, 13)], [g.axis()], [g.pick(-3, -1, 1, 2)]
    ),
    "split": lambda g, x: g.op("Split", x, outputs=2, axis=g.axis(), num_outputs=2),
    "concatenate": lambda g, x: g.op("Concat", g.floats(*g.shape), x, g.op("Neg", x), axis=g.axis()),
    "where": lambda g, x: g.op("Where", g.op("Less", x, g.floats(g.shape[-1])), x, g.floats(1)),
    "prelu": lambda g, x: g.op("PRelu", x, g.floats(g.channels, *g.ints(1, 1))),
    "batch_norm": lambda g, x: g.op("BatchNormalization", x, *vectors(g, 4)),
    "instance_norm": lambda g, x: g.op("InstanceNormalization", x, *vectors(g, 2)),
    "group_norm": lambda g, x: g.op("GroupNormalization", x, *vectors(g, 2), num_groups=2),
    "local_response": lambda g, x: g.op("LRN", x, size=g.pick(3, 5), alpha=0.5),
    "reduce": lambda g, x: g.op(
        "Reduce" + g.pick("L2", "LogSumExp", "Max", "Mean"), x, [g.axis()], keepdims=g.int(0, 1)
    ),
    "top_k": lambda g, x: g.op("TopK", x, [1], outputs=2, axis=g.axis(), largest=g.int(0, 1)),
    "gather": lambda g, x: g.op("Gather", x, g.ints(-2, 1, g.int(0, 3)) or -1, axis=g.int(1, g.rank - 1)),
}


def make_case(name: str, seed: int) -> operators.Case | None:
    """`None` if ONNX Runtime lacks what the graph needs."""
    g = Graph(seed)
    # A convolution that is exact, so that both runtimes round the same numbers after it.
    doubling = 2 * np.eye(g.channels, dtype=np.float32).reshape(g.channels, g.channels, *g.ints(1, 1))
    results = RECIPES[name](g, g.op("Conv", "x", doubling) if seed % 2 else "x")
    results = [results] if isinstance(results, str) else results
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, g.shape)]
    outputs = [helper.make_empty_tensor_value_info(result) for result in results]
    graph = helper.make_graph(g.nodes, name, inputs, outputs, g.stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options, x = onnxruntime.SessionOptions(), g.floats(*g.shape)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        wanted = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    except Exception:
        return None
    return operators.Case(f"{name} {seed}", model, [x], wanted, 1e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--xla", required=True, help="the command")
    parser.add_argument("--seeds", type=int, default=40, help="graphs of each kind")
    args, _ = parser.parse_known_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name in RECIPES:
            cases = [case for seed in range(args.seeds) if (case := make_case(name, seed))]
            assert cases, f"ONNX Runtime runs no graph of the kind {name}"
            for case in cases:
                kind, message = operators.outcome([args.xla], case, Path(folder))
                counts[kind] += 1
                if kind != "passed":
                    print(f"{kind}: {case.name} {message}")
    print(f"Random graphs: {dict(counts)}")
    return 0 if set(counts) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
