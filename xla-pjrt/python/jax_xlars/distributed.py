"""Starts JAX's distributed runtime from what an MPI launcher knows, and leaves the job at exit."""

import atexit
import contextlib
import ctypes
import os
import socket
import sys
import time
from typing import Any

LOOPBACK = "127.0.0.1"
SECONDS_TO_REACH = 60
# Linux's request for an interface's address, and where that lies in the answer.
SIOCGIFADDR, ADDRESS_IN_ANSWER = 0x8915, slice(20, 24)


def initialize(library: ctypes.CDLL, **arguments: Any) -> None:
    import jax

    numbers = (ctypes.c_size_t * 3)()
    library.xlars_launch.restype = library.xlars_text_of_first_rank.restype = ctypes.c_bool
    if not library.xlars_launch(numbers):
        return
    leave_at_exit(library)
    rank, ranks, neighbours = numbers
    if not arguments.get("coordinator_address") and not os.environ.get("JAX_COORDINATOR_ADDRESS"):
        offer = [str(_free_port()), *([LOOPBACK] if ranks == neighbours else _own_names())]
        text = ctypes.create_string_buffer(" ".join(offer).encode(), 1024)
        if not library.xlars_text_of_first_rank(text):
            raise RuntimeError(text.value.decode(errors="replace"))
        port, *names = text.value.decode().split()
        host = LOOPBACK if rank == 0 or ranks == neighbours else _first_that_answers(names, int(port))
        arguments["coordinator_address"] = f"{host}:{port}"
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


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _own_names() -> list[str]:
    """A machine's name is often unknown to the others, so its addresses come first."""
    import fcntl

    addresses = []
    with socket.socket() as probe:
        for _, interface in socket.if_nameindex():
            # An interface may have no address.
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
                addresses.append(socket.inet_ntoa(answer[ADDRESS_IN_ANSWER]))
    return [*[address for address in addresses if address != LOOPBACK][:32], socket.gethostname()]


def _first_that_answers(names: list[str], port: int) -> str:
    deadline = time.monotonic() + SECONDS_TO_REACH
    while time.monotonic() < deadline:
        for name in names:
            with contextlib.suppress(OSError), socket.create_connection((name, port), timeout=1):
                return name
        time.sleep(0.1)
    raise RuntimeError(
        f"rank 0 does not answer on port {port} at any of {', '.join(names)}; "
        "set JAX_COORDINATOR_ADDRESS to a host and port by which the other ranks can reach it"
    )
