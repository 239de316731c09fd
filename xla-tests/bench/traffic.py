"""Prints what a device sends and holds in a training step, by strategy and number of devices.

It only compiles: `python -m jax_xlars traffic.py`.
"""

import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

COUNTS = (2, 8, 64, 1024)
ROWS, WIDTH, HIDDEN = 8192, 2048, 8192
SIMPLE = "Data, with no propagation"
BOTH = ("a", "b")
# The shardings of the batch and of the two weights, on a mesh that is as square as can be.
STRATEGIES = {
    "Data": (P(BOTH), P(), P()),
    "Tensor": (P(), P(None, BOTH), P(BOTH)),
    "Fully sharded": (P(BOTH), P(BOTH), P(BOTH)),
    "Data by tensor": (P("a"), P(None, "b"), P("b")),
    SIMPLE: (P(BOTH), P(), P()),
}
COLLECTIVE = re.compile(r"= f32\[([\d,]*)\]\S* ([a-z-]+)\(.*replica_groups=\{\{([\d,]*)\}")


def step(x: jax.Array, *weights: jax.Array) -> list[jax.Array]:
    def loss(weights: tuple[jax.Array, ...]) -> jax.Array:
        return jnp.mean((jax.nn.gelu(x @ weights[0]) @ weights[1] - x) ** 2)

    return [w - 1e-3 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)]


def bytes_sent(text: str) -> float:
    total = 0.0
    for dimensions, kind, group in COLLECTIVE.findall(text):
        size = 4 * math.prod(int(size) for size in dimensions.split(",") if size)
        members = group.count(",") + 1
        results = {"all-reduce": 2, "all-gather": 1, "all-to-all": 1, "reduce-scatter": members}
        total += results[kind] * size * (members - 1) / members
    return total


def compile_step(count: int, strategy: str) -> Any:
    columns = 1 << count.bit_length() // 2 if count > 2 else 1
    mesh = Mesh(np.reshape(np.array(jax.devices()[:count]), (-1, columns)), BOTH)
    shardings = [NamedSharding(mesh, spec) for spec in STRATEGIES[strategy]]
    shapes = [(ROWS, WIDTH), (WIDTH, HIDDEN), (HIDDEN, WIDTH)]
    options: dict[str, str | bool] = {}
    if strategy == SIMPLE:
        options["xla_disable_hlo_passes"] = "sharding-propagation"
    jitted = jax.jit(step, in_shardings=shardings, out_shardings=shardings[1:])
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jitted.lower(*arguments).compile(options)


def main() -> None:
    jax.config.update("jax_num_cpu_devices", max(COUNTS))
    print("| MiB sent, and held |", " | ".join(map(str, COUNTS)), "|")
    for strategy in STRATEGIES:
        cells = []
        for count in COUNTS:
            compiled = compile_step(count, strategy)
            text, memory = compiled.as_text(), compiled.memory_analysis()
            assert "collective-permute" not in text, "a permute is not counted"
            held = memory.argument_size_in_bytes + memory.temp_size_in_bytes
            cells.append(f"{bytes_sent(text) / 2**20:.0f}, {held / 2**20:.0f}")
        print(f"| {strategy} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
