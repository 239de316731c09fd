"""Runs JAX on XLA in Rust. JAX calls `initialize` by itself, and the environment says what that does.

With XLARS_AS_CPU=1, or under `python -m jax_xlars`, the plugin is JAX's backend `cpu`.
With JAX_PLATFORMS=xlars it is the default, under its own name, and XLA's CPU backend stays beside it.
"""

import contextlib
import ctypes
import os
from typing import Any

PLATFORM = "xlars"


def library_path() -> str:
    """The plugin's shared library: the installed one, unless XLARS_LIBRARY names another build."""
    return os.environ.get("XLARS_LIBRARY") or os.path.join(os.path.dirname(__file__), "plugin.so")


def initialize() -> None:
    """Registers the platform. Unless it is asked for, JAX's default does not change."""
    import jax

    chosen = [name for name in (jax.config.values["jax_platforms"] or "").split(",") if name]
    if _is_asked_to_be_cpu():
        if PLATFORM in chosen:
            jax.config.update("jax_platforms", ",".join(dict.fromkeys("cpu" if p == PLATFORM else p for p in chosen)))
        try:
            _register("cpu")
        except Exception as error:  # noqa: BLE001 (JAX would log it, and go on with XLA as if nothing had been asked)
            from . import jax_internals

            jax_internals.break_backend("cpu", error)
    elif PLATFORM in chosen:
        # JAX hands a callback its arguments as arrays of the backend `cpu`.
        if "cpu" not in chosen:
            jax.config.update("jax_platforms", ",".join([*chosen, "cpu"]))
        _register(PLATFORM)
    elif not chosen and not jax.distributed.is_initialized():
        # A later JAX may have moved the private parts that are used, which must not trouble those who did not ask.
        with contextlib.suppress(ImportError, AttributeError):
            _register(PLATFORM)


def initialize_distributed(**arguments: Any) -> None:
    """Calls `jax.distributed.initialize` with the ranks of `mpiexec` or `srun`, and a free port on the first one.

    Any of its arguments may be given. In a process that no launcher started, this does nothing.
    """
    from . import distributed

    distributed.initialize(ctypes.CDLL(library_path()), **arguments)


def _is_asked_to_be_cpu() -> bool:
    return os.environ.get("XLARS_AS_CPU", "").lower() not in ("", "0", "false", "no", "off")


def _register(platform: str) -> None:
    from . import callbacks, distributed, ffi, jax_internals

    library = ctypes.CDLL(library_path())
    callbacks.register(platform, library)
    ffi.register(platform, library)
    if platform != "cpu":
        jax_internals.lower_as_on_the_cpu(platform)
    jax_internals.register_backend(platform, library_path())
    jax_internals.partition_custom_calls_as_written(platform)
    distributed.leave_at_exit(library)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=library.xlars_finish_queued_work)
