"""Python callbacks: a custom call in the program comes back here with the callback, or with its number."""

import ctypes
import itertools
import math
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from . import jax_internals


@dataclass(eq=False)
class Callback:
    """A function, and the types of the arrays that it takes and gives."""

    number: int
    function: Callable[..., Sequence[Any]]
    operands: Sequence[Any]
    results: Sequence[Any]

    def __call__(self, operand_addresses: Sequence[int], sizes: Iterator[int], result_addresses: Sequence[int]) -> None:
        """`sizes` are the dimensions of all the operands, which may be shards."""
        shapes = [tuple(itertools.islice(sizes, aval.ndim)) for aval in self.operands]
        # The function may keep its arguments, and the program will reuse their memory.
        arguments = [_array_at(operand_addresses[i], shapes[i], a.dtype).copy() for i, a in enumerate(self.operands)]
        values = self.function(*arguments)
        if len(values) != len(self.results):
            raise RuntimeError(f"the callback must return {len(self.results)} values, but returned {len(values)}")
        for i, (value, aval) in enumerate(zip(values, self.results, strict=True)):
            array = np.asarray(jax_internals.canonicalize_value(np.asarray(value)))
            if (array.shape, array.dtype) != (aval.shape, aval.dtype):
                wanted, found = f"{aval.dtype}{list(aval.shape)}", f"{array.dtype}{list(array.shape)}"
                raise RuntimeError(f"value {i} of the callback must be {wanted}, but is {found}")
            target = _array_at(result_addresses[i], aval.shape, aval.dtype)
            if jnp.issubdtype(aval.dtype, np.signedinteger) and aval.dtype.itemsize == 1:
                # The backend keeps int2 and int4 sign-extended.
                target, array = target.view(np.int8), array.astype(np.int8)
            target[...] = array


def _array_at(address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), np.uint8).view(dtype).reshape(shape)


# A callback lives while JAX keeps the module that it was lowered in, or the plugin a program compiled from that.
_callbacks: weakref.WeakValueDictionary[int, Callback] = weakref.WeakValueDictionary()
_held: dict[int, list[Callback]] = {}
_counting = threading.RLock()
_numbers = itertools.count()
_last_errors: dict[int, ctypes.Array[ctypes.c_char]] = {}
_Addresses = ctypes.POINTER(ctypes.c_void_p)


@ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, _Addresses, ctypes.POINTER(ctypes.c_size_t), _Addresses
)
def _dispatch(
    address: int | None, number: int, operands: Sequence[int], sizes: Sequence[int], results: Sequence[int]
) -> int | None:
    try:
        callback = ctypes.cast(address, ctypes.py_object).value if address else _callbacks[number]
        callback(operands, iter(sizes), results)
    except BaseException:  # noqa: BLE001 (nothing may unwind into the compiled program)
        message = ctypes.create_string_buffer(traceback.format_exc().encode(errors="replace"))
        _last_errors[threading.get_ident()] = message
        return ctypes.addressof(message)
    return None


@ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_int32)
def _count_programs(number: int, change: int) -> None:
    with _counting:
        holds = _held.pop(number, [])
        callback = _callbacks.get(number)
        holds = [*holds, callback] if change > 0 and callback else holds[1:]
        if holds:
            _held[number] = holds


def register(platform: str, library: ctypes.CDLL) -> None:
    """Makes JAX lower the callbacks of `platform` here. Those of other platforms stay as they were."""

    def enrol(function: Callable[..., Sequence[Any]], operands: Sequence[Any], results: Sequence[Any]) -> Callback:
        callback = Callback(next(_numbers), function, operands, results)
        _callbacks[callback.number] = callback
        return callback

    library.xlars_set_callback_dispatcher(_dispatch, _count_programs)
    jax_internals.lower_callbacks(platform, ("xlars_python_callback", "xlars_partitioned_python_callback"), enrol)
