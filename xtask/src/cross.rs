//! Builds for other systems, and runs the result under an emulator where there is one.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::{cargo, root, run, target_dir};

/// A system whose programs can be run here.
struct Platform {
    triple: &'static str,
    linker: &'static str,
    /// Goes before a program and its arguments.
    runner: &'static str,
    extension: &'static str,
    /// A shell command that readies the runner.
    start: Option<&'static str>,
    /// Tests whose names hold one of these are left out.
    skipped: &'static [&'static str],
}

const ARM: Platform = Platform {
    triple: "aarch64-unknown-linux-gnu",
    linker: "aarch64-linux-gnu-gcc",
    runner: "qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu",
    extension: "",
    start: None,
    // The first start themselves again, and the others would take hours of emulated arithmetic.
    skipped: &["out_of_memory::", "lapack::hard::"],
};

const WINDOWS: Platform = Platform {
    triple: "x86_64-pc-windows-gnu",
    linker: "x86_64-w64-mingw32-gcc",
    // A Wine with no preloader now and then finds an address that it needs taken, if they are random.
    runner: "setarch -R wine",
    extension: "exe",
    // Otherwise Wine's services would start with the first case, and hold its pipes open.
    start: Some("wineserver -p60; wine wineboot >/dev/null 2>&1"),
    skipped: &[],
};

/// `arguments` go to the script that runs the conformance cases.
pub fn cross(system: &str, arguments: &[&str]) -> Result<()> {
    match system {
        "arm" => ARM.test(arguments),
        "windows" => WINDOWS.test(arguments),
        "macos" => run(&mut cargo(
            "check --release --workspace --all-targets --target aarch64-apple-darwin",
        )),
        "wasm" => run(&mut cargo(
            "build --release -p xla-builder -p xla-service --target wasm32-unknown-unknown",
        )),
        _ => bail!("the systems are arm, windows, macos and wasm"),
    }
}

impl Platform {
    fn test(&self, arguments: &[&str]) -> Result<()> {
        // The same each time, so that they get the same features and nothing is built twice.
        let targets = "--release -p xla-cli -p xla-tests -p xla-backend-cpu -p xla-gemm -p xla-jit \
                       --lib --test compiled --test suite";
        run(&mut self.cargo(&format!("build {targets} --bins")))?;
        if let Some(start) = self.start {
            run(Command::new("sh").args(["-c", start]))?;
        }
        let built = |name| {
            target_dir().join(self.triple).join("release").join(name).with_extension(self.extension)
        };
        let (xla, hard_cases) = (built("xla"), root().join("xla-tests/hard-cases"));
        let options = ["--xla", &xla.to_string_lossy(), "--runner", self.runner];
        crate::conformance(&[&options, arguments].concat())?;
        crate::conformance(&[&options[..], &["--cases", &hard_cases.to_string_lossy()]].concat())?;

        // A program under QEMU cannot start another.
        let (mut words, seeds) = (self.runner.split(' '), built("fuzz").with_extension("log"));
        let mut fuzzer = Command::new(words.next().unwrap_or_default());
        fuzzer.args(words).arg(built("fuzz")).args([
            "--in-process",
            "--seed=2000",
            "--programs=10000",
        ]);
        run(fuzzer.stdout(File::create(&seeds)?))
            .with_context(|| format!("its seed is the last in {}", seeds.display()))?;
        let skipped = self.skipped.iter().flat_map(|name| ["--skip", name]);
        run(self.cargo(&format!("test {targets} --no-fail-fast")).arg("--").args(skipped))
    }

    fn cargo(&self, words: &str) -> Command {
        let (mut command, key) = (cargo(words), self.triple.to_uppercase().replace('-', "_"));
        command.args(["--target", self.triple]);
        command.env(format!("CARGO_TARGET_{key}_LINKER"), self.linker);
        command.env(format!("CARGO_TARGET_{key}_RUNNER"), self.runner);
        command
    }
}
