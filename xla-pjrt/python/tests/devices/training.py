"""Trains a perceptron on a mesh of 2 by 2, in however many processes were started, and prints a digest of its weights.

With the argument `forever` it prints its process id once it is under way, and does not stop.
"""

import hashlib
import itertools
import os
import sys

import jax
import jax_xlars
import numpy as np
import programs
from jax.experimental import multihost_utils

jax_xlars.initialize_distributed()
jax.config.update("jax_num_cpu_devices", 4 // (jax._src.distributed.global_state.num_processes or 1))
mesh = programs.mesh_of(batch=2, model=2)


def spread(value, *spec):
    return jax.make_array_from_callback(value.shape, programs.on(mesh, *spec), value.__getitem__)


weights = spread(0.1 * programs.normal(200, 600), None, "model"), spread(0.1 * programs.normal(600, 50), "model")
x, y = spread(programs.normal(128, 200), "batch"), spread(programs.normal(128, 50), "batch")
step = jax.jit(lambda weights, x, y: programs.descend(programs.loss, weights, x, y), donate_argnums=0)
for number in itertools.count() if "forever" in sys.argv else range(100):
    weights, loss = step(weights, x, y)
    if number == 20 and "forever" in sys.argv:
        os.write(1, f"process {jax.process_index()} is {os.getpid()} at {loss}\n".encode())
whole = multihost_utils.process_allgather(weights, tiled=True)
if jax.process_index() == 0:
    assert np.isfinite(whole[0]).all()
    print(loss, hashlib.sha256(b"".join(part.tobytes() for part in whole)).hexdigest())
