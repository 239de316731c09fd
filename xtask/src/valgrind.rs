//! Runs the tests of `unsafe` code under valgrind's memcheck. Generated code has guard pages in its place.

use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{executables, run};

/// Test programs, with the arguments that choose their tests. valgrind has neither AVX-512 nor floating-point modes.
const CHECKED: &[(&str, &str)] = &[
    ("xla_pages", ""),
    ("xla_literal", "safetensors"),
    ("xla_service", "--skip passes::"),
    (
        "xla_gemm",
        "cache:: output_steps:: products::overlapping products::full_range threads::every threads::helpers",
    ),
    ("xla_onnx", "external"),
    ("xla_pjrt", ""),
    ("compiled", "lapack::cholesky_and lapack::eigenvectors"),
    ("suite", "transfer_manager:: boundary:: other_device:: collectives::a_manual"),
];

/// Optimised Rust branches on padding, so reads of undefined values are no sign of a fault.
const OPTIONS: &str = "--quiet --error-exitcode=1 --fair-sched=yes --undef-value-errors=no \
                       --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite";

/// `options` choose features, and the like.
pub fn check(options: &[&str]) -> Result<()> {
    let built = executables("test --no-run --workspace", options)?;
    CHECKED.iter().try_for_each(|(name, arguments)| {
        let start = format!("deps/{name}-");
        let tests = built.iter().find(|path| path.to_string_lossy().contains(&start));
        run(Command::new("valgrind")
            .args(OPTIONS.split(' '))
            .arg(tests.with_context(|| format!("there are no tests named {name}"))?)
            .args(arguments.split_whitespace()))
    })
}
