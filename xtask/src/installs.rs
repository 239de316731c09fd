//! Checks the product as a newcomer meets it: by the README's commands, and by each way to install it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::shell::{cargo, root, run, target_dir};
use crate::{jax, python};

const MOST_COMMAND_BYTES: u64 = 30_000_000;

/// Runs the README's shell examples in a new Python environment. Its Rust examples are doctests of `xla-tests`.
pub fn run_readme(arguments: &[&str]) -> Result<()> {
    let mut script = shell_examples(&fs::read_to_string(root().join("README.md"))?)?;
    match arguments {
        [] => {}
        // For CI, which has built the command and run the tests already.
        ["--xla", xla] => {
            script = script.replace("cargo run --release -p xla-cli --", &format!("'{xla}'"));
            script = script.replace("cargo xtask test-all", "");
        }
        _ => bail!("the only option is --xla PATH"),
    }
    if let Ok(launcher) = std::env::var("MPIEXEC") {
        script = script.replace("mpiexec", &launcher);
    }
    let home = TempDir::new()?;
    let python = python::newest_in(home.path())?;
    let activate = python.with_file_name("activate");
    let script = format!("source '{}'\nset -v\n{script}", activate.display());
    run(Command::new("bash").args(["-euc", &script]).current_dir(root()))
}

fn shell_examples(markdown: &str) -> Result<String> {
    let mut script = String::new();
    for block in markdown.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", lines)) => script += lines,
            Some(("rust", _)) => {}
            _ => bail!("nothing runs this example of the README:\n{block}"),
        }
    }
    Ok(script)
}

/// Installs from git, from `cargo package` and from the wheel, and runs each outside the checkout.
pub fn check() -> Result<()> {
    let outside = TempDir::new()?;
    let outside = outside.path();
    for file in ["models/digits/model.hlo", "models/digits/inputs.npz", "examples/fit.py"] {
        let name = Path::new(file).file_name().context("it has a name")?;
        fs::copy(root().join(file), outside.join(name))?;
    }

    let url = format!("file://{}", root().display());
    install_command(outside, "from-git", &["--locked", "--git", &url, "xla-cli"])?;
    let packaged = unpack_crates(outside)?;
    install_command(
        outside,
        "from-crates",
        &packaged.iter().map(String::as_str).collect::<Vec<_>>(),
    )?;

    let python = python::newest_in(&outside.join("python"))?;
    run(python::pip(&python, "install").arg(jax::build_wheel()?))?;
    run(Command::new(python).args(["-m", "jax_xlars", "fit.py"]).current_dir(outside))
}

/// Gives the arguments that make `cargo install` take the packages in place of a registry's.
fn unpack_crates(outside: &Path) -> Result<Vec<String>> {
    let published =
        crate::shell::packages(root())?.into_iter().filter(|package| package["publish"].is_null());
    let names: Vec<_> = published
        .filter_map(|package| {
            Some((package["name"].as_str()?.to_owned(), package["version"].as_str()?.to_owned()))
        })
        .collect();
    run(cargo("package --no-verify --exclude-lockfile")
        .args(names.iter().flat_map(|(name, _)| ["--package", name])))?;
    let mut arguments = Vec::new();
    for (name, version) in names {
        let archive = target_dir().join(format!("package/{name}-{version}.crate"));
        run(Command::new("tar").arg("-xf").arg(archive).current_dir(outside))?;
        let folder = outside.join(format!("{name}-{version}")).display().to_string();
        arguments.extend(match name.as_str() {
            "xla-cli" => ["--path".to_owned(), folder],
            _ => ["--config".to_owned(), format!("patch.crates-io.{name}.path='{folder}'")],
        });
    }
    Ok(arguments)
}

fn install_command(outside: &Path, name: &str, source: &[&str]) -> Result<()> {
    let mut install = cargo("install --root");
    install.arg(name).args(source).arg("--target-dir").arg(target_dir().join("installs"));
    run(install.current_dir(outside))?;
    let xla = outside.join(name).join("bin/xla");
    run(Command::new("strip").arg(&xla))?;
    let bytes = xla.metadata()?.len();
    eprintln!("The stripped command has {bytes} bytes.");
    ensure!(bytes < MOST_COMMAND_BYTES, "that is over {MOST_COMMAND_BYTES}");
    run(Command::new(xla)
        .args(["run", "model.hlo", "--input", "inputs.npz", "--check"])
        .current_dir(outside))
}
