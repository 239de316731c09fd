"""Uses the plugin as a JAX user would, with XLA's own CPU backend in the same process as the judge."""

import concurrent.futures
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def on_xla_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arguments)


def check(function, *arguments, tolerance=1e-5):
    ours = jax.jit(function)(*arguments)
    for got, want in zip(jax.tree.leaves(ours), jax.tree.leaves(on_xla_cpu(function, *arguments)), strict=True):
        assert got.device.platform == "xlars"
        assert want.device.platform == "cpu"
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    return ours


def test_installing_it_does_not_change_the_default():
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    script = "import jax; print(jax.default_backend(), jax.devices('xlars')[0].platform)"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == [
        "cpu",
        "xlars",
    ]


def test_a_training_loop_learns_and_agrees():
    def train(x):
        first, second = jax.random.split(jax.random.key(0))
        weights = [jax.random.normal(first, (3, 16)), jax.random.normal(second, (16,)) / 4]

        def loss(weights):
            return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - jnp.sin(x.sum(1))) ** 2)

        def step(weights, _):
            value, gradients = jax.value_and_grad(loss)(weights)
            return jax.tree.map(lambda w, g: w - 0.05 * g, weights, gradients), value

        return jax.lax.scan(step, weights, length=200)[1]

    losses = check(train, np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32), tolerance=1e-4)
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("dtype", [jnp.bool_, jnp.int4, jnp.uint8, jnp.bfloat16, jnp.float8_e4m3fn, jnp.complex64])
def test_strided_arrays_go_there_and_back(dtype):
    array = (np.arange(24).reshape(2, 3, 4) % 7 - 2).astype(dtype)
    for view in (array, array.T, array[:, ::-1, ::2], np.broadcast_to(array[0, 0], (3, 4)), array[:0]):
        assert np.asarray(jax.device_put(view)).tobytes() == view.tobytes()


def test_numpy_reads_results_in_place_and_donation_reuses_memory():
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.arange(1024.0) * 2
    address = x.unsafe_buffer_pointer()
    y = increment(x)
    assert x.is_deleted()
    view = np.asarray(y)
    assert view.ctypes.data == address
    assert increment(y)[1] == 4
    assert view[1] == 3


def test_a_compiled_program_describes_itself():
    compiled = jax.jit(lambda x: jnp.tanh(x @ x)).lower(jnp.ones((8, 8))).compile()
    assert "tanh" in compiled.as_text()
    assert compiled.cost_analysis()["flops"] == 2 * 8**3
    assert compiled.memory_analysis().argument_size_in_bytes == 256


def test_callbacks_run_in_order(capsys):
    @jax.jit
    def count(x):
        def body(i, x):
            jax.debug.print("{} {}", i, x, ordered=True)
            return jax.pure_callback(lambda x: np.asarray(x) * 2, x, x)

        return jax.lax.fori_loop(0, 3, body, x)

    assert count(1) == 8
    jax.effects_barrier()
    assert capsys.readouterr().out == "0 1\n1 2\n2 4\n"


def test_the_number_of_a_callback_is_never_stored():
    compiled = jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(1.0).compile()
    with pytest.raises(jax.errors.JaxRuntimeError, match="callbacks can be serialised only"):
        compiled.runtime_executable().serialize()


def test_failures_are_exceptions_with_our_message():
    def fail(_):
        raise ValueError("not today")

    with pytest.raises(jax.errors.JaxRuntimeError, match="not today"):
        jax.jit(lambda x: jax.pure_callback(fail, x, x))(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_kernel"):
        jax.jit(jax.ffi.ffi_call("no_such_kernel", jax.ShapeDtypeStruct((), jnp.float32)))(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jnp.ones((1 << 23, 1 << 22))


def test_sharding_annotations_are_passed_over():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.P("x"))
    x = jax.device_put(np.arange(4.0), rows)
    assert jax.jit(lambda x: jax.lax.with_sharding_constraint(x * 2, rows).sum())(x) == 12
    total = jax.shard_map(lambda x: jax.lax.psum(x.sum(), "x"), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P())
    assert jax.jit(total)(x) == 6


def test_factorisations_agree():
    def factorise(a):
        q, r = jnp.linalg.qr(a)
        return (
            jnp.linalg.inv(a),
            q @ r,
            jnp.linalg.eigvalsh(a + a.T),
            jnp.linalg.svdvals(a),
            jnp.linalg.cholesky(a @ a.T),
        )

    check(factorise, np.random.default_rng(0).normal(size=(5, 5)).astype(np.float32) + 3 * np.eye(5), tolerance=1e-4)


@pytest.mark.parametrize("algorithm", list(jax.lax.RandomAlgorithm))
def test_random_bits_are_xlas(algorithm):
    state = np.array([1, 2, 0xFFFFFFFE, 0xFFFFFFFF], np.uint32)
    for shape in [(), (5,), (3, 2, 3), (3, 5, 5)]:
        check(
            lambda state, shape=shape: jax.lax.rng_bit_generator(state, shape, algorithm=algorithm), state, tolerance=0
        )


def test_threads_compile_and_run_at_once():
    def work(n):
        return sum(int((jnp.arange(n) + i).sum()) for i in range(20))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 17))) == [10 * n * (n - 1) + 190 * n for n in range(1, 17)]
