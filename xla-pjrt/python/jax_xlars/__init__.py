"""Gives JAX the platform `xlars`. JAX calls `initialize` by itself; choose the platform with JAX_PLATFORMS=xlars."""

import os
import warnings

PLATFORM = "xlars"

# The lowerings and callbacks use private parts of JAX, which any release may change.
KNOWN_JAX_VERSIONS = ("0.10.2",)


def library_path() -> str:
    """The plugin's shared library: the installed one, unless XLARS_LIBRARY names another build."""
    return os.environ.get("XLARS_LIBRARY") or os.path.join(os.path.dirname(__file__), "plugin.so")


def initialize() -> None:
    """Registers the platform, below the CPU in priority, so that JAX's default does not change."""
    import jax
    from jax._src import xla_bridge

    chosen = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM in chosen:
        if jax.__version__ not in KNOWN_JAX_VERSIONS:
            warnings.warn(
                f"jax_xlars was tested with JAX {', '.join(KNOWN_JAX_VERSIONS)}, but this is JAX {jax.__version__}. "
                f"If anything fails, try `pip install jax=={KNOWN_JAX_VERSIONS[-1]}`.",
                stacklevel=2,
            )
        # JAX hands a callback its arguments as arrays of its own CPU backend.
        if "cpu" not in chosen:
            jax.config.update("jax_platforms", ",".join([*chosen, "cpu"]))
    elif chosen != [""] or jax.__version__ not in KNOWN_JAX_VERSIONS:
        return

    from . import callbacks, lowerings

    path = library_path()
    xla_bridge.register_plugin(PLATFORM, priority=-1, library_path=path)
    lowerings.register(PLATFORM)
    callbacks.register(PLATFORM, path)
