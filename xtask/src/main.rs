//! `cargo xtask`: the commands that check the workspace.

mod cross;
mod emulate;
mod fuzz_parser;
mod installs;
mod jax;
mod layering;
mod python;
mod semver;
mod shell;
mod valgrind;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;

use shell::{cargo, root, run, target_dir};

const USAGE: &str = "\
Usage: cargo xtask COMMAND [ARGUMENTS]

  test-all [ARGS]     Every Rust test, doctests included; ARGS go to `cargo test`
  lint [--python]     rustfmt, clippy, rustdoc and the direction of dependencies; ruff and mypy
  semver              Check the libraries' interfaces against the last release
  conformance [ARGS]  Compare results with XLA:CPU's; ARGS go to xla-tests/conformance/check.py
  gradients [GROUPS]  Compare `xla grad` with `jax.grad` on the conformance programs
  exports             Compare `xla run` with JAX on exports whose sizes and platform are open
  onnx [ARGS]         Run the operator cases of the `onnx` package; ARGS go to xla-tests/onnx/operators.py
  onnx-models [ARGS]  Check and time real models beside ONNX Runtime (downloads PyTorch and 1.5 GB of weights)
  bench [ARGS]        Time the workloads beside XLA:CPU; ARGS go to xla-tests/bench/compare.py
  jax-plugin [ARGS]   Test the JAX plugin on the oldest JAX and the newest; ARGS go to pytest
  jax-tests DIR [FILES]
                      Run test files of the JAX checkout in DIR on the plugin
  jax-libraries [JOBS]
                      Check and time a job in NumPyro, Diffrax, Flax, Keras and others, beside XLA:CPU
  bench-devices [ARGS]
                      Time sharded training and parallel chains from JAX, beside XLA:CPU
  two-hosts           Train on two network namespaces under MPI, and kill each. Needs root
  fuzz [ARGS]         Compare the CPU backend with the evaluator on random programs; try --help
  fuzz-parser hlo|mlir|mlirbc|pb|onnx|npy [ARGS]
                      Fuzz a parser for ten minutes; ARGS go to libFuzzer, which needs a C++ compiler
  emulate MODEL [fuzz] [ARGS]
                      Test the matrix kernels and the JIT, or fuzz, on an emulated CPU: sapphire_rapids,
                      corei7_icelake_u or corei7_skylake_x. Needs root on Debian
  cross arm|windows|macos|wasm [ARGS]
                      Test under QEMU or Wine, with ARGS as for `conformance`; or build for the other two
  valgrind [ARGS]     Run the tests of unsafe code under valgrind; ARGS go to `cargo test`
  readme              Run the README's shell examples
  installs            Install from git, from `cargo package` and from the wheel, and run each
  interop             Drive `xla serve` from grpcio, with XLA's own descriptors (downloads 175 MB)

`test-all`, `fuzz` and plain `lint` need only Rust; `semver` needs git and a C compiler too, and
`fuzz-parser` a C++ compiler. The rest make a Python environment under target/, from the
interpreter that PYTHON names, or for the newest JAX from NEWEST_PYTHON's (3.12 or later).
`jax-plugin`, `readme` and `two-hosts` need MPI, whose launcher MPIEXEC may name.
`conformance` records its cases on first use, unless it is given --cases DIR.";

fn main() -> ExitCode {
    if let Some(status) = fuzz_parser::wrap_rustc() {
        return status;
    }
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments.as_slice() {
        ["test-all", rest @ ..] => {
            run(cargo("test --release --workspace --no-fail-fast").args(rest))
        }
        ["lint", "--python", rest @ ..] => python::lint().and_then(|()| lint_rust(rest)),
        ["lint", rest @ ..] => lint_rust(rest),
        ["semver"] => semver::check(),
        ["conformance", rest @ ..] => conformance(rest),
        ["gradients", rest @ ..] => gradients(rest),
        ["exports", rest @ ..] => exports(rest),
        ["onnx", rest @ ..] => onnx(rest),
        ["onnx-models", rest @ ..] => onnx_models(rest),
        ["bench", rest @ ..] => bench(rest),
        ["jax-plugin", rest @ ..] => jax::test_plugin(rest),
        ["jax-tests", rest @ ..] => jax::run_upstream_tests(rest),
        ["jax-libraries", rest @ ..] => jax::run_libraries(rest),
        ["bench-devices", rest @ ..] => jax::time_devices(rest),
        ["two-hosts"] => jax::run_on_two_hosts(),
        ["fuzz", rest @ ..] => {
            run(cargo("run --release --package xla-tests --bin fuzz --").args(rest))
        }
        ["valgrind", rest @ ..] => valgrind::check(rest),
        ["readme", rest @ ..] => installs::run_readme(rest),
        ["installs"] => installs::check(),
        ["cross", system, rest @ ..] => cross::cross(system, rest),
        ["emulate", model, rest @ ..] => emulate::emulate(model, rest),
        ["fuzz-parser", parser, rest @ ..] => fuzz_parser::fuzz(parser, rest),
        ["interop", rest @ ..] => interop(rest),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// `options` choose features, and the like.
fn lint_rust(options: &[&str]) -> Result<()> {
    layering::check()?;
    run(&mut cargo("fmt --all --check"))?;
    run(cargo("clippy --release --workspace --all-targets")
        .args(options)
        .args(["--", "-D", "warnings"])
        // Nothing is linked, so libFuzzer need not be built.
        .env("CUSTOM_LIBFUZZER_PATH", root().join("Cargo.toml")))?;
    // The rest of the workspace turns on all their features.
    run(&mut cargo("clippy --release -p xla-builder -p xla-backend-cpu -- -D warnings"))?;
    run(cargo("doc --release --workspace --lib --no-deps")
        .args(options)
        .env("RUSTDOCFLAGS", "-D warnings"))
}

fn conformance(arguments: &[&str]) -> Result<()> {
    let scripts = root().join("xla-tests/conformance");
    let mut check = Command::new(python::with(python::ARRAYS)?);
    check.arg(scripts.join("check.py")).args(arguments);
    if !has_option(arguments, "--cases") {
        let cases = target_dir().join("conformance-cases");
        if !cases.exists() {
            // Recording takes minutes. An interrupted one must not pass for the whole corpus.
            let partial = cases.with_extension("partial");
            let mut record = Command::new(python::with(python::JAX)?);
            run(record.arg(scripts.join("generate.py")).arg("--output").arg(&partial))?;
            std::fs::rename(partial, &cases)?;
        }
        check.arg("--cases").arg(cases);
    }
    run_on_xla(check, arguments)
}

fn gradients(arguments: &[&str]) -> Result<()> {
    let mut compare = Command::new(python::with(python::JAX)?);
    compare.arg(root().join("xla-tests/conformance/gradients.py")).args(arguments);
    run_on_xla(compare, arguments)
}

fn exports(arguments: &[&str]) -> Result<()> {
    let mut compare = Command::new(python::with(&[python::JAX, &["flatbuffers"]].concat())?);
    compare.arg(root().join("xla-tests/conformance/exports.py")).args(arguments);
    run_on_xla(compare, arguments)
}

fn onnx(arguments: &[&str]) -> Result<()> {
    let (python, scripts) = (python::with(python::ONNX)?, root().join("xla-tests/onnx"));
    for script in ["operators.py", "graphs.py"] {
        let mut check = Command::new(&python);
        check.arg(scripts.join(script)).args(arguments);
        run_on_xla(check, arguments)?;
    }
    Ok(())
}

fn onnx_models(arguments: &[&str]) -> Result<()> {
    let packages = ["onnx", "onnxruntime", "timm", "torch", "tract", "transformers"];
    let (python, scripts) =
        (python::newest_with("onnx", &packages)?, root().join("xla-tests/onnx"));
    let models = target_dir().join("onnx-models");
    run(Command::new(&python).arg(scripts.join("export.py")).arg(&models))?;
    let mut compare = Command::new(python);
    compare.arg(scripts.join("models.py")).arg("--models").arg(models).args(arguments);
    run_on_xla(compare, arguments)
}

fn bench(arguments: &[&str]) -> Result<()> {
    // JAX saves the functions of `--memory` with flatbuffers.
    let mut compare = Command::new(python::with(&[python::JAX, &["flatbuffers"]].concat())?);
    compare.arg(root().join("xla-tests/bench/compare.py")).args(arguments);
    run_on_xla(compare, arguments)
}

fn interop(arguments: &[&str]) -> Result<()> {
    let mut client = Command::new(python::with(&[python::JAX, python::GRPC].concat())?);
    client.arg(root().join("xla-tests/interop/grpc_client.py")).args(arguments);
    client.arg("--wheels").arg(target_dir().join("wheels"));
    run_on_xla(client, arguments)
}

/// Runs a script on a fresh release build, unless the user has named another executable.
fn run_on_xla(mut script: Command, arguments: &[&str]) -> Result<()> {
    if !has_option(arguments, "--xla") {
        script.arg("--xla").arg(build_xla()?);
    }
    run(&mut script)
}

fn build_xla() -> Result<PathBuf> {
    run(&mut cargo("build --release --package xla-cli"))?;
    Ok(target_dir().join("release/xla").with_extension(std::env::consts::EXE_EXTENSION))
}

fn has_option(arguments: &[&str], name: &str) -> bool {
    arguments.iter().any(|argument| argument.split('=').next() == Some(name))
}
