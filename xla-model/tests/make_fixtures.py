"""Writes the files that the tests beside it read. Needs jax, flatbuffers and onnx."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx

# Locations would hold the paths of this machine.
jax.config.update("jax_traceback_in_locations_limit", 0)
HERE = Path(__file__).parent


def layer(params, x):
    y = x @ params["dense"]["w"] + params["dense"]["b"]
    return {"logits": y, "mean": y.mean((0, 1))}


def by_platform(x):
    return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=jnp.negative)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


batch, length = jax.export.symbolic_shape("batch, length", constraints=["length <= 64"])
params = {"dense": {"w": floats(96, 128), "b": floats(128)}}
exported = jax.export.export(jax.jit(layer))(params, floats(batch, length, 96))
(HERE / "layer.jax").write_bytes(exported.serialize())

exported = jax.export.export(jax.jit(by_platform), platforms=["cuda", "cpu"])(floats(2))
(HERE / "platforms.jax").write_bytes(exported.serialize())

# The best `k` scores of a layer, and the sum of all.
model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    best (float[batch, 2] x, int64[1] k) => (float total, float[batch, ?] scores)
    <float[2, 3] weight = {1, 2, 3, 10, 20, 30}> {
        [layer] y = MatMul(x, weight)
        scores, places = TopK(y, k)
        total = ReduceSum<keepdims = 0>(y)
    }
""")
onnx.save(model, HERE / "best.onnx")
