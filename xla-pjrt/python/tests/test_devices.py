"""Several devices in one process."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

PROGRAMS = Path(__file__).with_name("devices") / "programs.py"
FOUR = """
jax.config.update("jax_num_cpu_devices", 4)
P, mesh = jax.P, jax.sharding.Mesh(np.array(jax.devices()), ("i",))
def put(x, *spec): return jax.device_put(x, jax.NamedSharding(mesh, P(*spec)))
"""


def test_sharded_programs():
    subprocess.run([sys.executable, PROGRAMS], check=True, timeout=300)


def test_the_count_follows_the_flag_unless_it_is_configured(run_alone):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    done = run_alone("print(jax.device_count(), jnp.ones(2).sum())", **flags)
    assert (done.stdout, done.stderr) == ("3 2.0\n", "")
    assert run_alone(FOUR + "print(jax.device_count())", **flags).stdout == "4\n"


@pytest.mark.skipif("jax_use_shardy_partitioner" not in jax.config.values, reason="this JAX has only Shardy")
def test_without_shardy():
    cases = "grid_collectives partly_manual callbacks tensor_parallel matmul resharding".split()
    environment = {**os.environ, "JAX_USE_SHARDY_PARTITIONER": "0"}
    subprocess.run([sys.executable, PROGRAMS, *cases], env=environment, check=True, timeout=300)


def test_the_compiled_text_is_the_partitioned_program(run_alone):
    script = """
import re
def sent(f, *arguments):
    return re.findall(r" ((?:all|reduce|collective)-[a-z-]+)\\(", jax.jit(f).lower(*arguments).compile().as_text())
def loss(w, tokens):
    logits = jnp.tanh(w["table"][tokens] @ w["up"]) @ w["down"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[..., None], -1).mean()
w, tokens = dict(table=np.ones((32, 8)), up=np.ones((8, 16)), down=np.ones((16, 32))), np.ones((8, 5), np.int32)
assert set(sent(jax.value_and_grad(loss), w, put(tokens, "i"))) == {"all-reduce"}
block = lambda x, up, down: jax.nn.gelu(x @ up) @ down
assert sent(block, np.ones((4, 8)), put(w["up"], None, "i"), put(w["down"], "i")) == ["all-reduce"]
assert (put(tokens, "i") + 1).sharding.spec == P("i")
assert sent(jnp.linalg.cholesky, put(np.ones((8, 3, 3)), "i")) == []
"""
    run_alone(FOUR + script)


def test_a_failing_device_ends_the_others_and_no_later_run(run_alone):
    script = """
def check(x):
    assert x[0] != 2, "device two objects"
    return x
@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("i"), out_specs=P())
def total(x):
    return jax.lax.psum(jax.pure_callback(check, jax.ShapeDtypeStruct(x.shape, x.dtype), x) + x, "i")
try:
    total(np.arange(4)).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print("device two objects" in str(error), total(np.arange(4) + 3))
"""
    assert run_alone(FOUR + script).stdout == "True [36]\n"


def test_threads_that_dispatch_at_once_on_more_devices_than_cores(run_alone):
    script = """
from concurrent.futures import ThreadPoolExecutor
jax.config.update("jax_num_cpu_devices", 32)
def work(shift):
    mesh = jax.sharding.Mesh(np.roll(jax.devices(), shift), ("i",))
    on_rows = jax.shard_map(mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    mix = jax.jit(on_rows(lambda x: jax.lax.psum(x, "i") % 7 + x))
    x = expected = np.arange(32 * 5000, dtype=np.int32).reshape(32, -1)
    for _ in range(60):
        x, expected = mix(x), expected.sum(0) % 7 + expected
    assert np.array_equal(x, expected)
list(ThreadPoolExecutor(3).map(work, [0, 5, 17]))
"""
    run_alone(script)


def test_a_serialised_program_keeps_its_shardings(run_alone):
    script = """
from jax.experimental import serialize_executable as s
x = put(np.arange(32.0).reshape(8, 4), "i")
loaded = s.deserialize_and_load(*s.serialize(jax.jit(lambda x: (x - x.mean(0)).T).lower(x).compile()))
assert loaded(x).sharding.spec == P(None, "i") and np.array_equal(loaded(x), (x - x.mean(0)).T)
"""
    run_alone(FOUR + script)


def test_callbacks_on_shards_and_custom_partitioning(run_alone):
    script = """
from jax.experimental.custom_partitioning import custom_partitioning
seen, double = [], custom_partitioning(lambda x: 2 * x)
double.def_partition(partition=None, sharding_rule="i -> i")
def note(x): seen.append(x.tolist())
jax.jit(lambda x: jax.debug.callback(note, double(x), partitioned=True))(put(np.arange(8), "i"))
jax.effects_barrier()
assert sorted(seen) == [[0, 2], [4, 6], [8, 10], [12, 14]], seen
"""
    run_alone(FOUR + script)
