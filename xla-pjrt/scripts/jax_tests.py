"""Runs test files of a JAX checkout with the plugin as `cpu`, then runs whatever failed on XLA:CPU."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

TOPICS = ["api", "random", "linalg", "lax", "lax_control_flow", "python_callback", "ffi", "compilation_cache"]
TOPICS += ["shard_map", "pmap", "pjit"]
FILES = [f"{topic}_test.py" for topic in TOPICS]
REQUIRED_PASS_RATE = 0.99
# Failures that are shown but not counted, as these tests check only XLA's own text, flags or internals.
ABOUT_XLA = {
    "JitTest::test_jit_lower_compile_with_compiler_options_invalid": "the type of one of XLA's flags",
    "PythonPmapTest::test_jit_lower_compile_with_compiler_options_invalid": "the type of one of XLA's flags",
    "CompilationCacheTest::test_dump_on_cache_hit": "XLA's flag for dumping protos",
    "FfiTest::test_effects_hlo": "the compiled text of a LAPACK call that has no operands",
}

# A test's outcome, and the first line of its message.
Outcomes = dict[str, tuple[str, str]]


def run(file: Path, on_plugin: bool, tests: list[str]) -> Outcomes | None:
    """Runs the named tests of a file, or all of them, in a process of their own. None means that it crashed."""
    environment = {"JAX_NUM_GENERATED_CASES": "2", "JAX_SKIP_SLOW_TESTS": "1", **os.environ}
    environment |= {"JAX_PLATFORMS": "cpu", "XLARS_AS_CPU": str(int(on_plugin))}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        targets = [f"{file.name}::{test}" for test in tests] or [file.name]
        options = ["-q", "--tb=no", "-p", "no:cacheprovider", "--noconftest", "-c", os.devnull, "--rootdir=."]
        # With -P the checkout's own `jax` folder cannot hide the installed one.
        command = [sys.executable, "-P", "-m", "pytest", *options, f"--junitxml={report}", *targets]
        finished = subprocess.run(
            command, cwd=file.parent, env=environment, capture_output=True, text=True, check=False
        )
        if finished.returncode not in (0, 1) or not report.exists():
            print(finished.stdout[-2000:], finished.stderr[:4000], sep="\n")
            return None
        outcomes = {}
        for case in ElementTree.parse(report).iter("testcase"):
            verdict = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
            name = f"{case.attrib['classname'].rpartition('.')[2]}::{case.attrib['name']}"
            if verdict is None:
                outcomes[name] = ("passed", "")
            else:
                message = " ".join(verdict.get("message", "").split())[:200]
                outcomes[name] = ("skipped" if verdict.tag == "skipped" else "failed", message)
        return outcomes


def check(file: Path) -> bool:
    """Prints the counts for one file, and each failure. Returns whether enough passed."""
    outcomes = run(file, True, [])
    if outcomes is None:
        print(f"{file.name}: crashed")
        return False
    passed, failed, skipped = (
        [name for name, (outcome, _) in outcomes.items() if outcome == wanted]
        for wanted in ("passed", "failed", "skipped")
    )
    on_cpu = (run(file, False, failed) or {}) if failed else {}
    ours = [name for name in failed if on_cpu.get(name, ("passed", ""))[0] == "passed"]
    for name in ours:
        print(f"  {name}: " + (f"checks {ABOUT_XLA[name]}" if name in ABOUT_XLA else outcomes[name][1]))
    print(
        f"{file.name}: {len(passed)} passed, {len(ours)} failed, {len(skipped)} skipped, "
        f"{len(failed) - len(ours)} do not pass on XLA:CPU either",
        flush=True,
    )
    return bool(passed) and len(passed) >= REQUIRED_PASS_RATE * (len(passed) + len(set(ours) - set(ABOUT_XLA)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of JAX at the tag of the installed version")
    parser.add_argument("files", nargs="*", default=FILES, help="files in its tests folder")
    arguments = parser.parse_args()
    files = [(arguments.checkout / "tests" / name).resolve() for name in arguments.files]
    for file in files:
        if not file.is_file():
            parser.error(f"there is no {file}")
    failures = [file for file in files if not check(file)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
