"""Handlers that are compiled against XLA's own headers, and registered for the CPU."""

import ctypes
import gc
import os
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ffi import ffi_call, pycapsule

INT = jax.ShapeDtypeStruct((), np.int32)


@pytest.fixture(scope="module", autouse=True)
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("ffi") / "handlers.so", Path(__file__).with_name("handlers.cc")
    options = ["-std=c++17", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
    subprocess.run([os.environ.get("CXX", "c++"), *options, source, "-o", path], check=True)
    library = ctypes.CDLL(path)
    for name in ["copy_bytes", "bump_first", "fail_with_attributes", "square_in_tasks"]:
        jax.ffi.register_ffi_target(name, pycapsule(library[name]))
    type_id, info = ctypes.c_void_p.in_dll(library, "counter_id"), library["counter_info"]
    jax.ffi.register_ffi_type("counter", {"type_id": pycapsule(type_id), "type_info": pycapsule(info)})
    jax.ffi.register_ffi_target(
        "count", {"instantiate": pycapsule(library.start_counting), "execute": pycapsule(library.count)}
    )
    return library


def test_layouts():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

    @jax.jit
    def f(x):
        flat = [ffi_call("copy_bytes", x.ravel(), input_layouts=[o])(x, count=96) for o in [(2, 0, 1), (1, 0, 2)]]
        return *flat, ffi_call("copy_bytes", x, output_layouts=(2, 0, 1))(flat[0], count=96)

    first, second, back = f(x)
    assert np.array_equal(first, x.transpose(2, 0, 1).ravel())
    assert np.array_equal(second, x.transpose(1, 0, 2).ravel())
    assert np.array_equal(back, x)


def test_narrow_elements_are_packed():
    x = np.array([1, -2, 7, -8, 3], jnp.int4)
    packed = ffi_call("copy_bytes", jax.ShapeDtypeStruct((3,), np.uint8))(x, count=3)
    assert packed.tolist() == [0xE1, 0x87, 0x03]
    assert ffi_call("copy_bytes", x)(packed, count=3).astype(int).tolist() == x.tolist()


def test_an_aliased_result_starts_as_its_operand_which_stays_whole():
    x = jnp.arange(3.0)
    bump = ffi_call("bump_first", x, input_output_aliases={0: 0})
    assert jax.jit(lambda x: jax.lax.fori_loop(0, 5, lambda _, y: bump(y), x) + x)(x).tolist() == [5, 2, 4]


def test_attributes_and_errors():
    attributes = {"scale": np.float32("-inf"), "flag": True, "text": 'a "b"', "inner": {"n": np.uint8(200)}}
    with pytest.raises(jax.errors.JaxRuntimeError, match='FAILED_PRECONDITION.*-inf 1 a "b" 0.25 1e.300 200'):
        ffi_call("fail_with_attributes", INT)(list=np.array([0.25, 0, 1e300]), **attributes).block_until_ready()


def test_tasks_and_futures():
    x = np.arange(1000, dtype=np.float32)
    assert np.array_equal(ffi_call("square_in_tasks", x)(x), x * x)


def test_an_error_fails_what_depends_on_it_and_nothing_else():
    square = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: ffi_call("square_in_tasks", x)(x), x))
    # The first run of a loop is queued.
    bad, good = square(-jnp.ones(2), 3), square(jnp.full(2, 2.0), 3)
    for result in (bad, bad + 1):
        with pytest.raises(jax.errors.JaxRuntimeError, match="negative"):
            np.asarray(result)
    assert (good + 1).tolist() == [257, 257]


def test_state_lasts_as_long_as_its_program(library):
    live = ctypes.c_int.in_dll(library, "live_counters")
    count = jax.jit(lambda: ffi_call("count", INT, has_side_effect=True)(first=40))
    assert [int(count()) for _ in range(3)] == [40, 41, 42]
    assert live.value == 1
    del count
    jax.clear_caches()
    gc.collect()
    assert live.value == 0


def test_the_sparse_kernels_of_jaxlib():
    from jax.experimental import sparse

    random = np.random.default_rng(0)
    dense = (random.normal(size=(30, 30)) * (random.random((30, 30)) < 0.2) + 9 * np.eye(30)).astype(np.float32)
    matrix, x = sparse.BCSR.fromdense(dense), random.normal(size=(30, 4)).astype(np.float32)
    np.testing.assert_allclose(matrix @ x, dense @ x, atol=1e-5)
    solved = sparse.linalg.spsolve(matrix.data, matrix.indices, matrix.indptr, x[:, 0])
    np.testing.assert_allclose(dense @ solved, x[:, 0], atol=1e-5)
