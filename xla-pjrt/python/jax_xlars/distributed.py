"""Starts JAX's distributed runtime from what an MPI launcher knows, and leaves the job at exit."""

import atexit
import ctypes
import os
import socket
import sys
from typing import Any

# The name by which MPICH's launcher and Open MPI's know this machine, and so by which the other ranks can reach it.
HOST_VARIABLES = ("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "PMIX_HOSTNAME")


def initialize(library: ctypes.CDLL, **arguments: Any) -> None:
    import jax

    numbers = (ctypes.c_size_t * 3)()
    library.xlars_launch.restype = library.xlars_text_of_first_rank.restype = ctypes.c_bool
    if not library.xlars_launch(numbers):
        return
    leave_at_exit(library)
    rank, ranks, neighbours = numbers
    if not arguments.get("coordinator_address") and not os.environ.get("JAX_COORDINATOR_ADDRESS"):
        text = ctypes.create_string_buffer(_own_address(ranks == neighbours).encode(), 1024)
        if not library.xlars_text_of_first_rank(text):
            raise RuntimeError(text.value.decode(errors="replace"))
        arguments["coordinator_address"] = text.value.decode()
        if ranks == neighbours:
            arguments.setdefault("coordinator_bind_address", arguments["coordinator_address"])
    jax.distributed.initialize(
        **{"num_processes": ranks, "process_id": rank, "cluster_detection_method": "deactivate", **arguments}
    )


def leave_at_exit(library: ctypes.CDLL) -> None:
    """JAX's own handler was registered before, and so runs after this one."""

    def leave() -> None:
        failure = getattr(sys, "last_value", None)
        library.xlars_leave_job.restype = ctypes.c_bool
        if not library.xlars_leave_job(failure and repr(failure).encode(errors="replace")):
            # JAX would wait minutes for the others. The launcher ends them as soon as one has gone.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)

    atexit.register(leave)


def _own_address(is_only_machine: bool) -> str:
    known = (os.environ.get(name) for name in HOST_VARIABLES)
    host = "127.0.0.1" if is_only_machine else next(filter(None, known), socket.gethostname())
    with socket.socket() as probe:
        probe.bind(("", 0))
        return f"{host}:{probe.getsockname()[1]}"
