//! The Python environment that the scripts and their linters run in.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{root, run, target_dir};

pub const ARRAYS: &[&str] = &["numpy", "ml_dtypes"];
pub const JAX: &[&str] = &["jax==0.10.2"];
pub const GRPC: &[&str] = &["grpcio", "grpcio-health-checking", "grpcio-reflection"];
const LINTERS: &[&str] = &["ruff==0.17.8", "mypy==2.5.0"];

/// Each folder of scripts is its own top level for imports, so mypy sees one at a time.
const SCRIPT_FOLDERS: &[&str] = &[
    "examples",
    "models",
    "xla-pjrt/python/jax_xlars",
    "xla-pjrt/scripts",
    "xla-tests/accuracy",
    "xla-tests/bench",
    "xla-tests/conformance",
    "xla-tests/interop",
];

/// The interpreter of the workspace's virtual environment, once `packages` are installed in it.
pub fn with(packages: &[&str]) -> Result<PathBuf> {
    let home = target_dir().join("venv");
    let python = home.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        let system = std::env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
        run(Command::new(system).args(["-m", "venv"]).arg(&home))
            .context("this command needs Python 3.11 or later; set PYTHON to choose one")?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
    run(Command::new(&python).args(install).args(packages))?;
    Ok(python)
}

/// Runs ruff on all Python, and mypy on the scripts.
pub fn lint() -> Result<()> {
    let python = with(&[JAX, LINTERS].concat())?;
    let tool =
        |words: &[&str]| run(Command::new(&python).arg("-m").args(words).current_dir(root()));
    tool(&["ruff", "check", "."])?;
    tool(&["ruff", "format", "--check", "--exclude", "*.md", "."])?;
    SCRIPT_FOLDERS.iter().try_for_each(|folder| tool(&["mypy", folder]))
}
