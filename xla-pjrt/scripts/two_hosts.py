"""Trains a model on two hosts that are network namespaces of this machine, then kills a rank or a host in turn.

It needs root, iproute2 and the launcher that MPIEXEC names.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TRAINING = [sys.executable, str(Path(__file__).parents[1] / "python/tests/devices/training.py")]
LAUNCHER = shlex.split(os.environ.get("MPIEXEC", "mpiexec"))
LINK = "cable"
SECONDS_TO_END = 10
# The launcher's `ssh`: it skips the options, and runs the rest on the host whose address comes first.
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
address=$1; shift
exec ip netns exec "%s$address" unshare --uts sh -c "hostname host-${address##*.}; $*"
"""


@dataclass
class Host:
    address: str

    @property
    def namespace(self) -> str:
        return f"xlars-{os.getpid()}-{self.address}"

    def processes(self) -> list[int]:
        return [int(word) for word in ip(f"netns pids {self.namespace}").split()]

    def bytes_sent(self) -> int:
        return int(json.loads(ip(f"-n {self.namespace} -json -stats link show {LINK}"))[0]["stats64"]["tx"]["bytes"])


def ip(words: str) -> str:
    return subprocess.check_output(["ip", *words.split()], text=True)


def kill(processes: list[int]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


@contextlib.contextmanager
def two_hosts() -> Iterator[list[Host]]:
    """The namespaces are joined only to each other, and hold only what this script starts."""
    hosts = [Host("10.77.0.1"), Host("10.77.0.2")]
    with contextlib.ExitStack() as cleanup:
        for host in hosts:
            ip(f"netns add {host.namespace}")
            cleanup.callback(ip, f"netns delete {host.namespace}")
            cleanup.callback(lambda host: kill(host.processes()), host)
        ip(f"link add {LINK} netns {hosts[0].namespace} type veth peer name {LINK} netns {hosts[1].namespace}")
        for host in hosts:
            for words in (f"address add {host.address}/24 dev {LINK}", f"link set {LINK} up", "link set lo up"):
                ip(f"-n {host.namespace} {words}")
        yield hosts


def start(hosts: list[Host], shell: Path, *arguments: str) -> subprocess.Popen[str]:
    names = ",".join(host.address for host in hosts)
    if "HYDRA" in subprocess.check_output([*LAUNCHER, "--version"], text=True):
        options = f"-launcher ssh -launcher-exec {shell} -iface {LINK} -hosts {names}"
    else:
        options = f"--mca plm_rsh_agent {shell} --mca btl tcp,self --bind-to none --host {names}"
    job = shlex.join([*LAUNCHER, *options.split(), "-n", "2", *TRAINING, *arguments])
    # UCX would see that both have one kernel, and use shared memory.
    environment = {**os.environ, "UCX_TLS": "tcp,self"}
    return subprocess.Popen(
        [shell, hosts[0].address, job], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def check_bits(shell: Path) -> None:
    alone = subprocess.check_output(TRAINING, text=True)
    with two_hosts() as hosts:
        output = start(hosts, shell).communicate(timeout=60)[0]
        sent = min(host.bytes_sent() for host in hosts)
    if alone not in output or sent < 10 << 20:
        sys.exit(f"one process gave {alone}and two hosts, after {sent} bytes:\n{output}")
    print(f"the same bits as one process, after {sent >> 20} MiB each way: {alone}", end="")


def check_end(shell: Path, victim: int, is_whole_host: bool) -> None:
    with two_hosts() as hosts:
        job, output = start(hosts, shell, "forever"), ""
        ranks: dict[int, int] = {}
        for line in job.stdout or ():
            output += line
            ranks |= {int(rank): int(process) for rank, process in re.findall(r"process (\d) is (\d+)", line)}
            if len(ranks) == 2:
                break
        else:
            sys.exit(f"the job did not start:\n{output}")
        kill(hosts[victim].processes() if is_whole_host else [ranks[victim]])
        what, killed = f"{'host' if is_whole_host else 'rank'} {victim}", time.monotonic()
        while ranks[1 - victim] in hosts[1 - victim].processes():
            if time.monotonic() - killed > SECONDS_TO_END:
                sys.exit(f"the other rank still runs {SECONDS_TO_END} s after {what} was killed")
            time.sleep(0.05)
        print(f"killing {what} ended the other rank in {time.monotonic() - killed:.1f} s")
    job.communicate()


def main() -> None:
    os.environ["XLARS_AS_CPU"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        shell = Path(folder, "remote-shell")
        shell.write_text(REMOTE_SHELL % Host("").namespace)
        shell.chmod(0o755)
        check_bits(shell)
        for is_whole_host in (False, True):
            for victim in (0, 1):
                check_end(shell, victim, is_whole_host)


if __name__ == "__main__":
    main()
