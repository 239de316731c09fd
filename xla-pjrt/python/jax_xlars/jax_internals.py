"""Every use of JAX's private parts, which any release may change."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax._src import callback, core, distributed, dtypes, xla_bridge
from jax._src.custom_partitioning import custom_partitioning_p
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from jax.interpreters import mlir as public_mlir

canonicalize_value = dtypes.canonicalize_value


def register_backend(platform: str, library_path: str) -> None:
    """Under the name `cpu` it takes the place of XLA's. Under another it comes after it."""

    def make_client() -> Any:
        if not xla_client.pjrt_plugin_initialized(platform):
            xla_client.initialize_pjrt_plugin(platform)
        options = {
            "platform_name": platform,
            "asynchronous": int(jax.config.values["jax_cpu_enable_async_dispatch"]),
            "cpu_device_count": jax.config.values["jax_num_cpu_devices"],
            "node_id": distributed.global_state.process_id,
            "num_nodes": distributed.global_state.num_processes or 1,
        }
        # Given JAX's coordinator, jaxlib would watch it until after it has stopped, and complain. MPI needs none.
        return xla_client.make_c_api_client(platform, options, None)

    priority = 0 if platform == "cpu" else -1
    xla_bridge.register_plugin(platform, priority=priority, library_path=library_path, factory=make_client)
    xla_bridge._backend_factories[platform].experimental = False


def break_backend(platform: str, error: Exception) -> None:
    """Makes the first use of a backend raise `error`."""

    def fail() -> NoReturn:
        raise error

    xla_bridge.register_backend_factory(platform, fail, fail_quietly=False)


def lower_as_on_the_cpu(platform: str) -> None:
    """Lets `platform` donate arguments, and gives it the CPU's lowering rules, those registered later too."""
    mlir._platforms_with_donation.append(platform)
    rules: dict[str, Any] = mlir._platform_specific_lowerings
    # The CPU's rule for products refuses the algorithms that XLA:CPU lacks.
    general = {p: mlir._lowerings[p] for p in rules["cpu"] if p.name.startswith("dot_general")}
    rules[platform] = collections.ChainMap({**general, **rules[platform]}, rules["cpu"])


def partition_custom_calls_as_written(platform: str) -> None:
    """Lowers a function with `custom_partitioning` as its own body, as JAX does on one device."""

    def lower(ctx: mlir.LoweringRuleContext, *values: Any, call: Any, **_: Any) -> Any:
        return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(ctx, *values)

    mlir.register_lowering(custom_partitioning_p, lower, platform=platform)


def watch_ffi(platform: str, on_handler: Callable[[str, Any], None], on_type: Callable[[Any], None]) -> None:
    """Reports every handler and type that is registered for the CPU or for `platform`, before now or later."""
    xla = xla_client._xla

    def add_handler(name: str, handler: Any, xla_platform: str, api_version: int = 0, traits: int = 0) -> None:
        # XLA checks the handler's version, and needs it too if it runs beside the plugin.
        if xla_platform != platform:
            xla.register_custom_call_target(name, handler, xla_platform, api_version, traits)
        if api_version == 1:
            on_handler(name, handler)

    def add_type(name: str, registration: Any) -> None:
        # This gives the type its number.
        xla.register_custom_type(name, registration)
        on_type(registration)

    # Those that are linked into jaxlib.
    for name, handler in xla_client.custom_call_targets("Host").items():
        on_handler(name, handler)
    for name in {"cpu", platform}:
        xla_client.register_custom_type_handler(name, add_type)
        xla_client.register_custom_call_handler(name, add_handler)


def stored_as(aval: Any) -> Any:
    """The array that a program has for a value: a PRNG key is its words, and a `float0` tangent booleans."""
    aval = core.physical_aval(aval)
    return aval.update(dtype=np.dtype(bool)) if aval.dtype == dtypes.float0 else aval


def lower_callbacks(platform: str, targets: tuple[str, str], enrol: Callable[..., Any]) -> None:
    """Makes each Python callback of `platform` a custom call: the second of `targets` if it is called on each shard.

    `enrol` takes the function and its operands' and results' types, and returns a callable that has a `number`.
    """
    emit_elsewhere = callback.emit_python_callback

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
        results = [*map(stored_as, result_avals)]
        enrolled = enrol(function, [*map(stored_as, operand_avals)], results)
        if platform == "cpu":
            # JAX hands these to each run, so the program holds nothing of this process, and may be stored.
            config = f"index={len(ctx.module_context.host_callbacks)}"
            ctx.module_context.add_host_callback(enrolled)
        else:
            config = str(enrolled.number)
            ctx.module_context.add_keepalive(enrolled)
        call = hlo.CustomCallOp(
            [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in results],
            list(operands),
            call_target_name=ir.StringAttr.get(targets[bool(options.get("partitioned"))]),
            has_side_effect=ir.BoolAttr.get(options["has_side_effect"]),
            backend_config=ir.StringAttr.get(config),
        )
        if options.get("sharding") is not None:
            mlir.set_sharding(ctx.module_context, call, options["sharding"])
        # Side effects run in the order in which they are written, so the token has nothing to enforce.
        return list(call.results), token, enrolled

    for module in (callback, public_mlir):
        vars(module)["emit_python_callback"] = emit
