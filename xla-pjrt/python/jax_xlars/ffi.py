"""Hands the library the FFI handlers and types that packages register."""

import ctypes
from typing import Any

from . import jax_internals

STAGES = ("instantiate", "prepare", "initialize", "execute")
# The backend has kernels of its own for these.
BUILT_IN = ("lapack_", "tridiagonal_solve_perturbed_ffi", "dce_sink")

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def register(platform: str, library: ctypes.CDLL) -> None:
    def on_handler(name: str, handler: Any) -> None:
        if not name.startswith(BUILT_IN):
            stages = handler if isinstance(handler, dict) else {"execute": handler}
            functions = (ctypes.c_void_p * len(STAGES))(*(_address(stages.get(stage)) for stage in STAGES))
            library.xlars_register_ffi_handlers(name.encode(), functions)

    def on_type(registration: Any) -> None:
        if isinstance(registration, dict) and "type_info" in registration:
            library.xlars_register_ffi_type(_address(registration["type_id"]), _address(registration["type_info"]))

    jax_internals.watch_ffi(platform, on_handler, on_type)


def _address(capsule: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if capsule is None else _capsule_pointer(capsule, _capsule_name(capsule)))
