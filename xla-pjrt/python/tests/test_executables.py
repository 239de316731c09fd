"""Options, layouts, kinds of memory, and executables that are stored."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.experimental.serialize_executable import deserialize_and_load, serialize

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def in_memory(kind):
    return jax.device_put(X).sharding.with_memory_kind(kind)


def by_columns():
    return Format(Layout(major_to_minor=(1, 0)), in_memory("device"))


def test_compiler_options(tmp_path):
    tiny = np.full(100, 1e-30, np.float32)
    assert jax.jit(lambda x: x * 1e-10)(tiny).view(np.int32).all()
    options = {"xla_cpu_ftz": True, "xla_dump_to": str(tmp_path)}
    assert not jax.jit(lambda x: x * 1e-10, compiler_options=options)(tiny).view(np.int32).any()
    assert list(tmp_path.glob("*before_optimizations.txt"))
    for options, message in [({"nonsense": 1}, "No such compile option"), ({"xla_cpu_ftz": "maybe"}, "maybe")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=message):
            jax.jit(jnp.sin, compiler_options=options)(1.0)


def test_other_layouts():
    y = jax.jit(lambda x: x + 1, out_shardings=by_columns())(X)
    assert y.format.layout.major_to_minor == (1, 0)
    assert np.array_equal(y, X + 1)
    assert np.array_equal(y @ X.T, (X + 1) @ X.T)
    uploaded = jax.device_put(X, by_columns())
    assert uploaded.format.layout.major_to_minor == (1, 0)
    assert np.array_equal(jax.jit(jnp.ravel, in_shardings=by_columns())(uploaded), X.ravel())


def test_pinned_host_memory():
    parked = jax.device_put(X, in_memory("pinned_host"))
    assert parked.sharding.memory_kind == "pinned_host"
    near, far = in_memory("device"), in_memory("pinned_host")
    double = jax.jit(lambda x: jax.device_put(x, near) * 2, out_shardings=far)
    assert double(parked).sharding.memory_kind == "pinned_host"
    assert np.array_equal(jax.device_put(double(parked), near), X * 2)


def test_a_stored_executable_runs_in_another_process(run_alone, tmp_path):
    def f(x, tiny):
        return x + jnp.linalg.inv(x @ x.T).sum(), tiny * 1e-10

    places = (by_columns(), in_memory("pinned_host"))
    arguments = (X, np.full(100, 1e-30, np.float32))
    compiled = jax.jit(f, out_shardings=places).lower(*arguments).compile({"xla_cpu_ftz": True})
    (tmp_path / "f").write_bytes(pickle.dumps((serialize(compiled), arguments, np.asarray(compiled(*arguments)[0]))))
    run_alone(f"""
import pickle
from jax.experimental.serialize_executable import deserialize_and_load
stored, arguments, expected = pickle.load(open({str(tmp_path / "f")!r}, "rb"))
y, flushed = deserialize_and_load(*stored)(*arguments)
assert np.array_equal(y, expected) and y.format.layout.major_to_minor == (1, 0)
assert not np.asarray(flushed).view(np.int32).any() and flushed.sharding.memory_kind == "pinned_host"
""")


def test_a_later_format_is_refused():
    stored, *trees = serialize(jax.jit(jnp.sin).lower(X).compile())
    with pytest.raises(jax.errors.JaxRuntimeError, match="in format 2"):
        deserialize_and_load(stored.replace(b"xlars executable\x01", b"xlars executable\x02"), *trees)
