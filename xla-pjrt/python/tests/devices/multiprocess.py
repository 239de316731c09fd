"""Small JAX programs over two processes of two devices each, on loopback and on the platform in JAX_PLATFORMS.

`python multiprocess.py [NAME ...]` starts both processes, and each checks the shards that it holds. If MPIEXEC is set
(to `mpiexec`, say, with any options), they are started through it. `programs.py` must be in the same folder.
"""

import faulthandler
import os
import shlex
import socket
import subprocess
import sys
import time
import traceback
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import programs
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec as P
from programs import check, check_tree, counting, mapped, mesh_of, normal, on, put

PROCESSES, LOCAL_DEVICES = 2, 2
SECONDS_PER_CASE = int(os.environ.get("SECONDS_PER_CASE", "120"))
COORDINATOR = "MULTIPROCESS_COORDINATOR"
RANKS = ("MULTIPROCESS_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK")


def case_devices():
    me = jax.process_index()
    assert (jax.process_count(), jax.local_device_count()) == (PROCESSES, LOCAL_DEVICES)
    assert [device.process_index for device in jax.devices()] == [0, 0, 1, 1]
    assert len({device.id for device in jax.devices()}) == 4
    assert jax.local_devices() == jax.devices()[2 * me : 2 * me + 2]


def case_local_work():
    """The processes may run different programs, and different numbers of them, on their own devices."""
    me = jax.process_index()
    mesh, x = mesh_of(i=2, devices=jax.local_devices()), counting(2, 3 + me)
    for _ in range(1 + 2 * me):
        check(mapped(lambda x: lax.psum(x, "i"), mesh, P("i"), P())(x), x[:1] + x[1:], on(mesh))
        check(jnp.asarray(x) + me, x + me)


def case_process_local_data():
    mesh, x, me = mesh_of(i=4), normal(8, 3), jax.process_index()
    whole = jax.make_array_from_process_local_data(on(mesh, "i"), x[4 * me : 4 * me + 4])
    assert not whole.is_fully_addressable
    check(whole, x, on(mesh, "i"))
    np.testing.assert_allclose(jax.jit(jnp.sum, out_shardings=on(mesh))(whole), x.sum(), atol=1e-4)


def case_host_utilities():
    me = jax.process_index()
    multihost_utils.sync_global_devices("start")
    np.testing.assert_array_equal(multihost_utils.process_allgather(np.int32([me, 7])), [[0, 7], [1, 7]])
    np.testing.assert_array_equal(multihost_utils.broadcast_one_to_all(np.int32([5 + me])), [5])


def case_pmap():
    x, me = normal(4, 3), jax.process_index()
    total, index = jax.pmap(lambda x: (lax.psum(x, "i"), lax.axis_index("i")), "i")(x[2 * me : 2 * me + 2])
    np.testing.assert_allclose(total, np.tile(x.sum(0), (2, 1)), atol=1e-5)
    np.testing.assert_array_equal(index, [2 * me, 2 * me + 1])


def case_all_reduce():
    mesh = mesh_of(i=4)
    for dtype in [np.float32, np.int32, np.uint8, jnp.bfloat16, np.float16]:
        x = (counting(4, 3) * 5 % 7).astype(dtype)
        reduce = mapped(lambda x: [f(x[0], "i") for f in (lax.psum, lax.pmax, lax.pmin)], mesh, P("i"), P())
        for actual, f in zip(reduce(put(x, mesh, "i")), (np.sum, np.max, np.min), strict=True):
            check(actual, f(x.astype(np.float32), 0).astype(dtype), on(mesh))


def case_data_movement():
    mesh, x = mesh_of(i=4), counting(8, 12)

    def body(x):
        return (
            lax.all_gather(x, "i", tiled=True),
            lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "i", 1, 0, tiled=True),
            lax.ppermute(x, "i", [(0, 1), (1, 2), (2, 3)]),
        )

    specs = (P("i"), P(None, "i"), P(None, "i"), P("i"))
    expected = (np.tile(x, (4, 1)), sum(np.split(x, 4)), x, np.pad(x[:6], ((2, 0), (0, 0))))
    check_tree(mapped(body, mesh, P("i"), specs)(put(x, mesh, "i")), expected, tuple(on(mesh, *spec) for spec in specs))


def case_large_messages():
    """Both sides send 16 MiB at once, which no socket buffer holds."""
    mesh, x = mesh_of(i=4), counting(4, 1 << 22)
    spread = jax.make_array_from_callback(x.shape, on(mesh, "i"), x.__getitem__)
    across = [(0, 2), (1, 3), (2, 0), (3, 1)]
    check(mapped(partial(lax.ppermute, axis_name="i", perm=across), mesh, P("i"), P("i"))(spread), x[[2, 3, 0, 1]])
    check(mapped(lambda x: lax.psum(x[0], "i"), mesh, P("i"), P())(spread), x.sum(0, np.int32))


def case_many_steps():
    """Two programs in turn, while one process lags. Without the waits, XLA:CPU with gloo deadlocks."""
    mesh, x = mesh_of(i=4), counting(4)
    turn = mapped(partial(lax.ppermute, axis_name="i", perm=[(0, 1), (1, 2), (2, 3), (3, 0)]), mesh, P("i"), P("i"))
    mix = mapped(lambda x: (3 * x + lax.psum(x, "i")) % 1009, mesh, P("i"), P("i"))
    y = put(x, mesh, "i")
    for step in range(40):
        if step % 10 == 5 * jax.process_index():
            time.sleep(0.05)
        y, x = mix(turn(y)), (3 * np.roll(x, 1) + x.sum(dtype=np.int32)) % 1009
        y.block_until_ready()
    check(y, x, on(mesh, "i"))


def case_resharding():
    line, grid, x = mesh_of(i=4), mesh_of(x=2, y=2), counting(8, 4)
    y = put(x, line, "i")
    for target in [on(line, None, "i"), on(grid, "y", "x"), on(grid, "y"), on(line), on(grid, ("y", "x"))]:
        y = jax.device_put(y, target)
        check(y, x, target)


# These need no change to span processes.
case_grid_collectives = programs.case_grid_collectives
case_collectives_in_control_flow = programs.case_collectives_in_control_flow
case_halo_exchange = programs.case_halo_exchange
case_data_parallel = programs.case_data_parallel
case_tensor_parallel = programs.case_tensor_parallel
case_fully_sharded = programs.case_fully_sharded
case_pipeline_parallel = programs.case_pipeline_parallel
case_explicit_axes = programs.case_explicit_axes
case_matmul = programs.case_matmul
case_sort = programs.case_sort

CASES = {name.removeprefix("case_"): case for name, case in globals().items() if name.startswith("case_")}


def work(names, address, process):
    """Stops at the first failure, after which the two processes would no longer be in step."""
    from jax._src.lib import _jax

    # JAX has no setting for the address that gloo listens on.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.config.update("jax_num_cpu_devices", LOCAL_DEVICES)
    faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
    jax.distributed.initialize(
        address, PROCESSES, process, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    for name in names:
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        try:
            CASES[name]()
            multihost_utils.sync_global_devices(name)
        except Exception:  # noqa: BLE001
            print(f"FAILED {name} in process {process}\n{traceback.format_exc()}", flush=True)
            # An ordinary exit would wait for the other process.
            os._exit(1)
        if process == 0:
            print(f"ok {name}", flush=True)


def launch(names):
    """Runs the cases in a new pair of processes, and returns how many passed before the first failure."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command, starts = [sys.executable, __file__, *names], [{RANKS[0]: str(rank)} for rank in range(PROCESSES)]
    if launcher := os.environ.get("MPIEXEC"):
        command, starts = [*shlex.split(launcher), "-n", str(PROCESSES), *command], [{}]
    environment = {**os.environ, COORDINATOR: address}
    children = [
        subprocess.Popen(command, env=environment | start, stdout=subprocess.PIPE, text=True) for start in starts
    ]
    while None in (codes := [child.poll() for child in children]) and not any(codes):
        time.sleep(0.1)
    for child in children:
        child.kill()
    lines = [line for child in children for line in child.communicate()[0].splitlines()]
    passed = sum(line.startswith("ok ") for line in lines)
    if any(codes):
        passed = min(passed, len(names) - 1)
        print(*(line for line in lines if not line.startswith(("ok ", "[Gloo]"))), sep="\n")
        print(f"FAILED {names[passed]}: the processes ended with {codes} (None: still running)", flush=True)
    return passed


def main(names):
    names = [name.removeprefix("case_") for name in names] or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"there is no case {', '.join(unknown)}; the cases are {', '.join(CASES)}")
    if COORDINATOR in os.environ:
        work(names, os.environ[COORDINATOR], next(int(os.environ[name]) for name in RANKS if name in os.environ))
        return 0
    remaining, passed = names, 0
    while remaining:
        count = launch(remaining)
        remaining, passed = remaining[count + 1 :], passed + count
    print(f"{passed} passed, {len(names) - passed} failed")
    return 0 if passed == len(names) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
