"""Puts the plugin's shared library in a wheel, and the Cargo workspace that builds it in an sdist."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

# Where an sdist keeps the workspace, which in a checkout is the folder above.
WORKSPACE = "rust"
LIBRARY = "python/jax_xlars/plugin.so"
# The minor version of the oldest that Rust supports.
OLDEST_GLIBC = 17


class CargoHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        workspace = root / WORKSPACE if (root / WORKSPACE).is_dir() else root.parent
        if self.target_name == "sdist":
            for path in sources(workspace):
                build_data["force_include"][str(path)] = f"{WORKSPACE}/{path.relative_to(workspace)}"
            return
        # Beside the sources, an editable install finds it too. A process may have the old one mapped.
        (root / LIBRARY).unlink(missing_ok=True)
        shutil.copy(build_library(workspace / "xla-pjrt"), root / LIBRARY)
        build_data["artifacts"].append(f"/{LIBRARY}")
        # The library uses nothing of Python's, so one wheel serves every version.
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(root / LIBRARY)}")


def platform_tag(library: Path) -> str:
    """With glibc, the tag of the oldest one that has every symbol that the library needs."""
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library.read_bytes())]
    return f"manylinux_2_{max(*minors, OLDEST_GLIBC)}_{platform.machine()}" if minors else next(platform_tags())


def sources(workspace: Path) -> list[Path]:
    """What cargo needs to load the workspace, and so to accept its lock file, and to build the library."""
    members = tomllib.loads((workspace / "Cargo.toml").read_text("utf-8"))["workspace"]["members"]
    in_each = ("Cargo.toml", "**/*.rs", "proto/**/*")
    patterns = ["Cargo.*", "README.md", *(f"{member}/{pattern}" for member in members for pattern in in_each)]
    return sorted(path for pattern in patterns for path in workspace.glob(pattern) if path.is_file())


def build_library(crate: Path) -> str:
    """Builds with cargo, which also gets the words of XLARS_CARGO_ARGS."""
    cargo = shutil.which(os.environ.get("CARGO", "cargo"))
    if cargo is None:
        raise RuntimeError("building jax-xlars from source needs Rust, but there is no `cargo` on the PATH")
    command = [cargo, "build", "--release", "--lib", "--message-format=json-render-diagnostics"]
    command += ["--config", "profile.release.package.xla-pjrt.strip=true"]
    command += shlex.split(os.environ.get("XLARS_CARGO_ARGS", ""))
    output = subprocess.run(command, cwd=crate, stdout=subprocess.PIPE, check=True).stdout
    return next(
        message["filenames"][0]
        for message in map(json.loads, output.splitlines())
        if message["reason"] == "compiler-artifact"
        and message["target"]["name"] == "xla_pjrt"
        and not message["profile"]["test"]
    )
