"""Several processes, under the launcher that MPIEXEC names."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCHER = shlex.split(os.environ.get("MPIEXEC", "mpiexec"))
SCRIPTS = Path(__file__).with_name("devices")
JOINED = """
import sys, time, jax, jax_xlars, numpy as np
from jax.experimental.multihost_utils import process_allgather
jax_xlars.initialize_distributed()
"""


def launch(ranks, *arguments):
    command = [*LAUNCHER, "-n", str(ranks), sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)


def test_programs_that_span_processes():
    environment = {**os.environ, "MPIEXEC": shlex.join(LAUNCHER)}
    subprocess.run([sys.executable, SCRIPTS / "multiprocess.py"], env=environment, check=True, timeout=600)


def test_training_gives_the_same_bits_in_any_number_of_processes():
    alone = subprocess.check_output([sys.executable, SCRIPTS / "training.py"], text=True, timeout=120)
    for ranks in (2, 4):
        done = launch(ranks, SCRIPTS / "training.py")
        assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, alone.splitlines()), done.stderr


@pytest.mark.parametrize("victim", "01")
def test_killing_a_rank_ends_the_job(victim):
    command = [*LAUNCHER, "-n", "2", sys.executable, SCRIPTS / "training.py", "forever"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            found = next(filter(None, (re.match(rf"process {victim} is (\d+)", line) for line in job.stdout)))
            os.kill(int(found[1]), signal.SIGKILL)
            assert job.communicate(timeout=30)[0].strip() and job.returncode != 0
        finally:
            job.terminate()


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit(0)", "rank 1 is exiting"),
        ("process_allgather(np.ones(3))", "different collectives"),
    ],
)
def test_a_rank_that_does_not_come_ends_the_job_with_the_cause(mishap, cause):
    done = launch(2, "-c", f"{JOINED}if jax.process_index() == 1: {mishap}\nprint(process_allgather(np.ones(1 << 20)))")
    assert done.returncode != 0 and re.search(cause, done.stderr), done.stderr


def test_the_error_of_a_device_reaches_the_other_rank():
    script = """
def check(x):
    assert x[0] != 1, "one objects"
    return x
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
@jax.jit
@jax.shard_map(mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
def total(x):
    return jax.lax.psum(jax.pure_callback(check, jax.ShapeDtypeStruct(x.shape, x.dtype), x) + x.repeat(1 << 20), "i")
try:
    total(np.arange(2)).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    sys.stdout.write(f"{'one objects' in str(error)} {jax.numpy.ones(2).sum()}\\n")
    sys.stdout.flush()
    time.sleep(2)
"""
    assert launch(2, "-c", JOINED + script).stdout.count("True 2.0") == 2


def test_processes_with_no_launcher_are_told_how_to_start(run_alone):
    script = """
jax._src.distributed.global_state.num_processes = 2
try:
    jax.devices()
except RuntimeError as error:
    print(error)
"""
    assert "mpiexec -n 2 python script.py" in run_alone(script).stdout
