"""Python callbacks: a custom call in the program comes back here with the callback's number."""

import ctypes
import itertools
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax._src import callback as jax_callback
from jax._src import core, dtypes
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from jax.interpreters import mlir as public_mlir


@dataclass(eq=False)
class Callback:
    """A function, and the arrays that it takes and gives."""

    function: Callable[..., Sequence[Any]]
    operands: Sequence[core.ShapedArray]
    results: Sequence[core.ShapedArray]

    def run(self, operand_addresses: Sequence[int], result_addresses: Sequence[int]) -> None:
        # The function may keep its arguments, and the program will reuse their memory.
        arguments = [_array_at(operand_addresses[i], aval).copy() for i, aval in enumerate(self.operands)]
        values = self.function(*arguments)
        if len(values) != len(self.results):
            raise RuntimeError(f"the callback must return {len(self.results)} values, but returned {len(values)}")
        for i, (value, aval) in enumerate(zip(values, self.results, strict=True)):
            array = np.asarray(dtypes.canonicalize_value(np.asarray(value)))
            if (array.shape, array.dtype) != (aval.shape, aval.dtype):
                wanted, found = f"{aval.dtype}{list(aval.shape)}", f"{array.dtype}{list(array.shape)}"
                raise RuntimeError(f"value {i} of the callback must be {wanted}, but is {found}")
            target = _array_at(result_addresses[i], aval)
            if dtypes.issubdtype(aval.dtype, np.signedinteger) and aval.dtype.itemsize == 1:
                # The backend keeps int2 and int4 sign-extended.
                target, array = target.view(np.int8), array.astype(np.int8)
            target[...] = array


def _array_at(address: int, aval: core.ShapedArray) -> np.ndarray:
    if aval.size == 0:
        return np.empty(aval.shape, aval.dtype)
    memory = (ctypes.c_char * (aval.size * aval.dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, np.uint8).view(aval.dtype).reshape(aval.shape)


# A callback lives while JAX keeps the module that it was lowered in, or the plugin a program compiled from that.
_callbacks: weakref.WeakValueDictionary[int, Callback] = weakref.WeakValueDictionary()
_held: dict[int, list[Callback]] = {}
_counting = threading.RLock()
_numbers = itertools.count()
_last_errors: dict[int, ctypes.Array[ctypes.c_char]] = {}
_Addresses = ctypes.POINTER(ctypes.c_void_p)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint64, _Addresses, _Addresses)
def _dispatch(number: int, operands: Sequence[int], results: Sequence[int]) -> int | None:
    try:
        _callbacks[number].run(operands, results)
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


def _stored_as(aval: core.ShapedArray) -> core.ShapedArray:
    """The array that the program has for a value: a PRNG key is its words, and a `float0` tangent booleans."""
    aval = core.physical_aval(aval)
    return aval.update(dtype=np.dtype(bool)) if aval.dtype == dtypes.float0 else aval


def register(platform: str, library_path: str) -> None:
    """Makes JAX lower the callbacks of `platform` here. Those of other platforms stay as they were."""
    ctypes.CDLL(library_path).xlars_set_callback_dispatcher(_dispatch, _count_programs)
    emit_elsewhere = jax_callback.emit_python_callback

    def emit(
        ctx: mlir.LoweringRuleContext,
        function: Callable[..., Sequence[Any]],
        token: Any,
        operands: Sequence[ir.Value],
        operand_avals: Sequence[core.ShapedArray],
        result_avals: Sequence[core.ShapedArray],
        **options: Any,
    ) -> tuple[Sequence[Any], Any, Any]:
        if tuple(ctx.module_context.platforms) != (platform,):
            return emit_elsewhere(ctx, function, token, operands, operand_avals, result_avals, **options)
        number = next(_numbers)
        callback = Callback(function, [*map(_stored_as, operand_avals)], [*map(_stored_as, result_avals)])
        _callbacks[number] = callback
        ctx.module_context.add_keepalive(callback)
        call = hlo.CustomCallOp(
            [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in callback.results],
            list(operands),
            call_target_name=ir.StringAttr.get("xlars_python_callback"),
            has_side_effect=ir.BoolAttr.get(options["has_side_effect"]),
            backend_config=ir.StringAttr.get(str(number)),
        )
        # Side effects run in the order in which they are written, so the token has nothing to enforce.
        return list(call.results), token, callback

    for module in (jax_callback, public_mlir):
        vars(module)["emit_python_callback"] = emit
