//! Tests the code for an x86 CPU that this machine may not have, under Bochs.

use std::process::Command;

use anyhow::Result;

use crate::shell::{executables, root, run, target_dir};

/// Runs the tests of the matrix kernels and of the JIT, or with `fuzz` first the fuzzer.
pub fn emulate(model: &str, arguments: &[&str]) -> Result<()> {
    let (build, command) = match arguments {
        ["fuzz", rest @ ..] => (
            "build --package xla-tests --bin fuzz",
            format!("./fuzz --no-shrink {}", rest.join(" ")),
        ),
        // The guest does not save AMX's tiles when it switches threads.
        _ => (
            "test --no-run --lib --package xla-gemm --package xla-jit",
            format!(
                "for tests in ./*; do $tests --test-threads 1 {} || exit; done",
                arguments.join(" ")
            ),
        ),
    };
    let folder = target_dir().join(format!("emulate-{}", std::process::id()));
    std::fs::create_dir_all(&folder)?;
    for executable in executables(build, &[])? {
        std::fs::copy(&executable, folder.join(executable.file_name().unwrap_or_default()))?;
    }
    let outcome =
        run(Command::new(root().join("xtask/as-cpu")).arg(model).arg(&folder).arg(command));
    std::fs::remove_dir_all(folder)?;
    outcome
}
