"""What a long-lived JAX process leans on: callbacks, profiles, donation, and its own floating-point mode."""

import ctypes
import gc
import platform
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

on_x86_glibc = pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="it uses glibc's layout of fenv_t"
)


def test_acosh_outside_its_domain():
    assert jnp.isnan(jnp.arccosh(-jnp.logspace(0, 30, 1000))).all()


@on_x86_glibc
@pytest.mark.parametrize("mode", [0x8040, 0x4000], ids=["flush", "round up"])
def test_the_float_mode_of_the_caller_does_not_leak(mode):
    """Another library changes it, as `torch.set_flush_denormal` does."""
    x = np.full(1 << 22, 1e-39, np.float32)
    third = jax.jit(lambda x: x / 3)
    libm, saved, left = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    libm.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | mode))
    try:
        during = np.asarray(third(x))
        libm.fegetenv(left)
    finally:
        libm.fesetenv(saved)
    assert left[7] & mode == mode
    assert during.tobytes() == np.asarray(third(x)).tobytes() == (x / 3).tobytes()


def test_a_callback_outlives_the_caches_of_jax():
    f, g = jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), jax.jit(lambda x: x + 1)
    x = jnp.ones(3)
    f(x), f(x)
    for n in range(2200):
        g.lower(jax.ShapeDtypeStruct((n,), jnp.float32)).compile()
    gc.collect()
    assert_allclose(f(x), np.sin(1), rtol=1e-6)


def test_a_callback_goes_with_its_program():
    def run_once():
        def callback(x):
            return x

        jax.jit(lambda x: jax.pure_callback(callback, x, x))(np.float32(1))
        return weakref.ref(callback)

    callback = run_once()
    jax.clear_caches()
    gc.collect()
    jax.jit(lambda x: x + 2)(1.0)
    gc.collect()
    assert callback() is None


def test_a_callback_takes_keys_and_empty_tangents():
    seen = []
    keys = jax.random.split(jax.random.key(3, impl="rbg"))
    jax.jit(lambda *x: jax.debug.callback(lambda *x: seen.extend(x), *x))(jax.random.key(3), keys)
    tangent = jax.grad(lambda n: jnp.sum(n * 1.0), allow_int=True)
    jax.jit(lambda n: jax.debug.callback(seen.append, tangent(n)))(np.arange(3))
    jax.effects_barrier()
    assert list(jax.random.key_data(seen[0])) == [0, 3]
    assert np.array_equal(seen[1], jax.random.key_data(keys))
    assert seen[2].shape == (3,)


def test_memory_profile(run_alone):
    run_alone("f = jax.jit(lambda x: x + 1)\nx = f(1.0)\nassert jax.profiler.device_memory_profile()")


def test_uploaded_and_copied_arrays_are_donated_in_place():
    uploaded = jax.device_put(np.ones(1 << 20, np.float32), may_alias=False)
    for x in (jax.device_put(uploaded, may_alias=False), uploaded):
        address = x.unsafe_buffer_pointer()
        assert jax.jit(lambda x: x + 1, donate_argnums=0)(x).unsafe_buffer_pointer() == address


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_running_out_of_memory_is_an_exception(run_alone):
    run_alone("""
import resource
host = np.ones((4096, 4096), np.float32)
x, signal = jax.device_put(host), jnp.ones(2_000_003, jnp.complex64)
fft, svd = jax.jit(jnp.fft.fft).lower(signal).compile(), jax.jit(jnp.linalg.svdvals).lower(x).compile()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (40 << 20), resource.RLIM_INFINITY))
for attempt in [lambda: jax.device_put(host), lambda: x.copy(), lambda: fft(signal), lambda: svd(x)]:
    try:
        attempt().block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        assert "RESOURCE_EXHAUSTED" in str(error), error
    else:
        raise AssertionError("it fitted")
assert np.asarray(x)[5, 5] == 1
""")


def test_memory_stats_follow_the_arrays():
    device = jax.devices()[0]
    gc.collect()
    before = device.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.ones(1 << 22, np.uint8))
    assert device.memory_stats()["bytes_in_use"] == before + x.nbytes
    x.delete()
    assert device.memory_stats()["bytes_in_use"] == before


def test_one_distributed_process(run_alone):
    run_alone("""
import socket
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{probe.getsockname()[1]}"
jax.distributed.initialize(address, num_processes=1, process_id=0, coordinator_bind_address=address)
assert "xlars" in jax.devices()[0].client.platform_version
assert jnp.arange(4).sum() == 6
jax.distributed.shutdown()
""")


def test_a_refused_call_keeps_its_donated_argument():
    x, gone = jnp.ones(3), jnp.zeros(3)
    add = jax.jit(jnp.add, donate_argnums=0).lower(x, gone).compile().runtime_executable()
    for other in (jnp.ones(4), jnp.ones(3, jnp.int32)):
        with pytest.raises(jax.errors.JaxRuntimeError, match="argument 1"):
            add.execute([x, other])
    assert x.sum() == 3


def test_a_profile_has_our_steps_and_their_lines(tmp_path):
    @jax.jit
    def f(x):
        return jnp.tanh(x @ x).sum()

    x = jnp.ones((200, 200))
    with jax.profiler.trace(tmp_path):
        f(x).block_until_ready()
    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    events = [event for line in profile.find_plane_with_name("/device:CUSTOM:0").lines for event in line.events]
    step = next(event for event in events if "tanh" in dict(event.stats).get("fused ops", ""))
    assert dict(step.stats)["source"] == f"{__file__}:{f.__wrapped__.__code__.co_firstlineno + 2}"
    assert 0 < step.duration_ns and 0 <= step.start_ns < 60e9
