"""`python -m jax_xlars script.py` runs a script with the plugin as JAX's backend `cpu`."""

import os
import sys

USAGE = """usage: python -m jax_xlars (SCRIPT | -m MODULE | -c CODE) [ARGUMENTS]

Runs Python with XLA in Rust as JAX's CPU backend, as setting XLARS_AS_CPU=1 does."""


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(USAGE)
        sys.exit(0 if sys.argv[1:] else 2)
    # A fresh interpreter gives the script the very `__main__`, path and tracebacks that it would have had.
    *options, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    last = options.pop().removesuffix("m") if module == __package__ else module.removesuffix(f"m{__package__}")
    options += [last] if last != "-" else []
    os.execve(sys.executable, [sys.executable, *options, *sys.argv[1:]], {**os.environ, "XLARS_AS_CPU": "1"})


if __name__ == "__main__":
    main()
