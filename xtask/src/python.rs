//! The Python environment that the scripts and their linters run in.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::{root, run, target_dir};

pub const ARRAYS: &[&str] = &["numpy", "ml_dtypes"];
pub const JAX: &[&str] = &["jax==0.10.2"];
pub const GRPC: &[&str] = &["grpcio", "grpcio-health-checking", "grpcio-reflection"];
/// This release of `onnx` has its cases as files.
pub const ONNX: &[&str] = &["onnx==1.17.0", "onnxruntime"];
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
    "xla-tests/onnx",
];

/// The interpreter of the workspace's virtual environment, once `packages` are installed in it.
pub fn with(packages: &[&str]) -> Result<PathBuf> {
    let python = environment(&target_dir().join("venv"), "PYTHON", "3.11")?;
    run(pip(&python, "install").args(packages))?;
    Ok(python)
}

/// The same for another environment, which has the newest release of each package.
pub fn newest_with(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let python = newest_in(&target_dir().join(format!("venv-{name}")))?;
    run(pip(&python, "install --upgrade").args(packages))?;
    Ok(python)
}

/// The interpreter of an environment that can have the newest JAX.
pub fn newest_in(home: &Path) -> Result<PathBuf> {
    const RECENT: &str = "import sys; sys.exit(sys.version_info < (3, 12))";
    let python = environment(home, "NEWEST_PYTHON", "3.12")?;
    // On an older one, pip would quietly take an older JAX.
    if run(Command::new(&python).args(["-c", RECENT])).is_err() {
        std::fs::remove_dir_all(home)?;
        bail!("the newest JAX needs Python 3.12 or later; set NEWEST_PYTHON to choose one");
    }
    Ok(python)
}

/// `variable` may name the interpreter to make it from.
fn environment(home: &Path, variable: &str, least_version: &str) -> Result<PathBuf> {
    let python = home.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        let system = std::env::var_os(variable).unwrap_or_else(|| "python3".into());
        run(Command::new(system).args(["-m", "venv"]).arg(home)).with_context(|| {
            format!(
                "this command needs Python {least_version} or later; set {variable} to choose one"
            )
        })?;
    }
    Ok(python)
}

/// A pip command, from words that hold no spaces.
pub fn pip(python: &Path, words: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", "pip", "--quiet", "--disable-pip-version-check"]).args(words.split(' '));
    command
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
