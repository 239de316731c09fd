"""The tests of this folder run twice: with JAX_PLATFORMS=xlars, and with XLARS_AS_CPU=1."""

import os
import subprocess
import sys

import pytest

AS_CPU = bool(os.environ.get("XLARS_AS_CPU"))
if not AS_CPU:
    os.environ["JAX_PLATFORMS"] = "xlars"
collect_ignore = ["beside_xla" if AS_CPU else "as_cpu"]


@pytest.fixture
def run_alone():
    """Runs a script in a process of its own, as its failure may be an abort or a hang, and returns what it printed."""

    def run(script, *options, **environment):
        prelude = "import jax, jax.numpy as jnp, numpy as np\n"
        command, environment = [sys.executable, *options, "-c", prelude + script], {**os.environ, **environment}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=120)
        assert done.returncode == 0, done.stderr
        return done

    return run
