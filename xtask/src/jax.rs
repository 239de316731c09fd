//! The commands that test the JAX plugin.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::python;
use crate::shell::{root, run, target_dir};

const LIBRARIES: &str =
    "numpyro diffrax flax optax orbax-checkpoint keras mujoco-mjx jax-finufft tinygp";
/// Its wheel has XLA's headers.
const TENSORFLOW: &str = "tensorflow-cpu==2.22.1";
const HEADER: &str = "tensorflow/include/xla/pjrt/c/pjrt_c_api.h";

/// Tests one wheel with the oldest JAX that is supported and with the newest, in both of the plugin's modes.
pub fn test_plugin(arguments: &[&str]) -> Result<()> {
    let (wheel, header) = (build_wheel()?, pjrt_header()?);
    let oldest = python::with(&[python::JAX, &["pytest"]].concat())?;
    for python in [oldest, python::newest_with("newest", &["jax", "pytest", "scipy"])?] {
        install(&python, &wheel)?;
        for as_cpu in ["", "1"] {
            run(Command::new(&python)
                .args(["-m", "pytest", "-q", "-p", "no:cacheprovider"])
                .arg(root().join("xla-pjrt/python/tests"))
                .args(arguments)
                .env("XLARS_AS_CPU", as_cpu)
                .env("PJRT_HEADER", &header))?;
        }
    }
    Ok(())
}

pub fn run_upstream_tests(arguments: &[&str]) -> Result<()> {
    let needs = ["pytest", "absl-py", "cloudpickle", "filelock", "flatbuffers", "hypothesis"];
    run_script(
        &python::with(&[python::JAX, &needs].concat())?,
        "xla-pjrt/scripts/jax_tests.py",
        arguments,
    )
}

pub fn run_libraries(arguments: &[&str]) -> Result<()> {
    let libraries: Vec<_> = LIBRARIES.split(' ').collect();
    run_script(
        &python::newest_with("libraries", &libraries)?,
        "xla-pjrt/scripts/ecosystem.py",
        arguments,
    )
}

pub fn time_devices(arguments: &[&str]) -> Result<()> {
    let python = python::with(&[python::JAX, &["numpyro", "mpi4py"]].concat())?;
    run_script(&python, "xla-tests/bench/devices.py", arguments)
}

pub fn run_on_two_hosts() -> Result<()> {
    run_script(&python::with(python::JAX)?, "xla-pjrt/scripts/two_hosts.py", &[])
}

fn run_script(python: &Path, script: &str, arguments: &[&str]) -> Result<()> {
    install(python, &build_wheel()?)?;
    run(Command::new(python).arg(root().join(script)).args(arguments))
}

/// Builds it as a user's pip would. On Linux, `auditwheel` must agree with its tag.
pub fn build_wheel() -> Result<PathBuf> {
    let (python, folder) =
        (python::with(&["auditwheel", "patchelf"])?, target_dir().join("plugin-wheel"));
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    run(python::pip(&python, "wheel --no-deps --wheel-dir")
        .arg(&folder)
        .arg(root().join("xla-pjrt")))?;
    let wheel = only_file(&folder)?;
    let name = wheel.file_stem().unwrap_or_default().to_string_lossy();
    if let Some(tag) = name.rsplit('-').next().filter(|tag| tag.starts_with("manylinux")) {
        run(Command::new(&python)
            .args(["-m", "auditwheel", "repair", "--only-plat", "--plat", tag, "--wheel-dir"])
            .args([&folder.join("audited"), &wheel])
            .env("PATH", python.with_file_name("")))?;
    }
    Ok(wheel)
}

fn install(python: &Path, wheel: &Path) -> Result<()> {
    run(python::pip(python, "install --force-reinstall --no-deps").arg(wheel))
}

fn pjrt_header() -> Result<PathBuf> {
    const EXTRACT: &str =
        "import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extract(*sys.argv[2:])";
    let (python, folder) = (python::with(python::JAX)?, target_dir().join("pjrt-header"));
    if !folder.join(HEADER).exists() {
        let wheels = folder.join("wheel");
        run(python::pip(&python, "download --no-deps --dest").arg(&wheels).arg(TENSORFLOW))?;
        run(Command::new(&python)
            .args(["-c", EXTRACT])
            .arg(only_file(&wheels)?)
            .arg(HEADER)
            .arg(&folder))?;
        std::fs::remove_dir_all(wheels)?;
    }
    Ok(folder.join(HEADER))
}

fn only_file(folder: &Path) -> Result<PathBuf> {
    Ok(folder.read_dir()?.next().with_context(|| format!("{} is empty", folder.display()))??.path())
}
