"""What only a backend that is called `cpu` gets."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

TRAINING = """
from jaxlib import xla_client
xla_client.make_cpu_client = None
jax.config.update("jax_platforms", "cpu")
x = jax.random.normal(jax.random.key(0), (64, 3))
loss = jax.jit(jax.value_and_grad(lambda w: jnp.mean((jnp.tanh(x @ w) - jnp.tanh(x[:, 0])) ** 2)))
w = jnp.zeros(3)
for _ in range(200):
    value, gradient = loss(w)
    w -= gradient
print(w.device.platform, "xlars" in w.device.client.platform_version, value < 1e-6)
"""


def test_the_module_runs_a_script_with_no_xla_and_no_warning(run_alone):
    done = run_alone(TRAINING, "-um", "jax_xlars", XLARS_AS_CPU="")
    assert (done.stdout, done.stderr) == ("cpu True True\n", "")


def test_a_missing_library_does_not_mean_xla(run_alone):
    script = "import pytest\nwith pytest.raises(RuntimeError, match='absent.so'): jax.devices()"
    run_alone(script, XLARS_LIBRARY="absent.so")


def test_code_for_the_cpu_alone_is_chosen():
    assert jax.lax.platform_dependent(cpu=lambda: 1, default=lambda: 2) == 1
    assert jax.export.export(jax.jit(jnp.cos), platforms=["cpu"])(0.0).call(0.0) == 1


def test_dlpack_shares_memory_both_ways():
    host = np.arange(1000, dtype=np.float32)
    alive, x = weakref.ref(host), jnp.from_dlpack(host)
    assert x.unsafe_buffer_pointer() == host.ctypes.data
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert host[0] == 0
    assert np.from_dlpack(y).ctypes.data == y.unsafe_buffer_pointer()
    del host, x
    gc.collect()
    assert alive() is None


def test_dlpack_copies_what_it_cannot_share():
    crooked = np.zeros(49, np.uint8)[1:].view(np.float32)
    crooked[:] = np.arange(12)
    for host in (crooked, np.arange(12, dtype=np.int32).reshape(3, 4).T):
        assert np.array_equal(jnp.from_dlpack(host), host)


def test_buffer_callback():
    def double(_, out, x):
        np.asarray(out)[...] = 2 * np.asarray(x)

    x = jnp.arange(5.0)
    assert jax.jit(buffer_callback(double, x))(x).tolist() == [0, 2, 4, 6, 8]


def test_the_persistent_cache_holds_nothing_of_the_process_that_wrote_it(run_alone, tmp_path):
    script = """
import os
events, factor = [], int(os.environ["FACTOR"])
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
print(jax.jit(jnp.square)(np.float32(2)), "/jax/compilation_cache/cache_hits" in events)
for earlier in range(factor):
    jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(1.0)
print(jax.jit(lambda x: jax.pure_callback(lambda x: np.asarray(x) * factor, x, x) + 1)(np.float32(2)))
"""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    runs = [run_alone(script, FACTOR=factor, **settings) for factor in "23"]
    assert [(run.stdout, run.stderr) for run in runs] == [("4.0 False\n5.0\n", ""), ("4.0 True\n7.0\n", "")]
