"""Long calls are queued, and short ones are not. No test here depends on how long anything takes."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

ENDLESS = "endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, lambda x: jnp.sin(x) + 2, x))\n"


def test_a_long_call_returns_at_once_and_holds_up_only_what_depends_on_it(run_alone):
    run_alone(f"""{ENDLESS}
for _ in range(5):
    endless(0.0).block_until_ready()
never = endless(1.0)
later = never + 1
assert (jnp.arange(4) * 2).is_ready() and not never.is_ready() and not later.is_ready()
""")


@pytest.mark.parametrize("wait", ["y.block_until_ready()", "float(y)", "jax.device_get(y)", "while True: y = y + 1"])
def test_ctrl_c_ends_a_wait(run_alone, wait):
    run_alone(f"""{ENDLESS}
import signal, threading
y = endless(1.0)
threading.Timer(1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
try:
    {wait}
except KeyboardInterrupt:
    pass
else:
    raise AssertionError("the loop ended")
""")


def test_asynchronous_dispatch_can_be_turned_off(run_alone):
    run_alone("""
jax.config.update("jax_cpu_enable_async_dispatch", False)
assert jax.lax.fori_loop(0, 10**7, lambda i, x: jnp.sin(x), 1.0).is_ready()
""")


def test_a_loop_that_turns_out_long_is_started_again():
    count = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda i, x: (5 * x + 1) % 1024, 0))
    for rounds in (1, 1, 1, 1024 * 100_000 + 1, 1):
        assert count(rounds) == 1


def test_queued_steps_donate_in_place_and_leave_what_others_read():
    step = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x + 1, x), donate_argnums=0)
    x = jnp.zeros(1 << 16) + 0
    address, totals = x.unsafe_buffer_pointer(), []
    for _ in range(100):
        x = step(x, 50)
        totals.append(x.max())
    assert x.unsafe_buffer_pointer() == address
    assert np.array_equal(totals, 50 * np.arange(1, 101))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_a_child_of_fork_keeps_working(run_alone):
    run_alone("""
import multiprocessing
power = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, y: y @ x, x))
x = jnp.eye(500) * 2

def work(n):
    return float(power(x, n)[0, 0] + queued[1, 1] + jnp.linalg.cholesky(x * 2)[2, 2])

# jaxlib 0.10 compiles on threads of its own, which a child lacks.
if jax.__version_info__ < (0, 12):
    queued = x
    work(0)
queued = power(x, 9)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(work, range(4)) == [2 ** (n + 1) + 1024 + 2 for n in range(4)]
assert work(1) == 1030
""")
