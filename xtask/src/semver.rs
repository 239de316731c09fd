//! Checks that programs written against the last release still compile.
//!
//! Left to itself, `cargo-semver-checks` would resolve and build each crate's dependencies twice over, apart.
//! So both versions are documented here, from their lock files and in one folder, and it only compares.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, packages, root, run, target_dir};

const TOOL: &str = "cargo-semver-checks@0.51.0";

/// These add no public item, and are slow to build.
const NEEDLESS_FEATURES: &[&str] =
    &["bench-peer", "default", "linalg", "portable", "spectral", "test-tls", "tls"];

/// The features of each library crate.
type Libraries = BTreeMap<String, BTreeSet<String>>;

/// Fails, after showing each of them, if there is any finding.
pub fn check() -> Result<()> {
    let (home, release) = (target_dir().join("semver"), last_release()?);
    let old = document(&check_out(&release, &home)?, &home, "old")?;
    let new = document(root(), &home, "new")?;
    let tool = install(&home)?;
    let mut faults = Vec::new();
    for (name, features) in &old {
        let Some(kept) = new.get(name) else {
            faults.push(format!("{name} has gone"));
            continue;
        };
        faults.extend(features.difference(kept).map(|lost| format!("{name} has lost `{lost}`")));
        eprintln!("{name}:");
        let mut compare = Command::new(&tool);
        compare.args(["semver-checks", "--release-type", "patch"]);
        compare.arg("--baseline-rustdoc").arg(json(&home, "old", name));
        compare.arg("--current-rustdoc").arg(json(&home, "new", name));
        // Findings go to standard output. Those that are warnings leave the status at 0.
        let output = compare.stderr(Stdio::inherit()).output()?;
        print!("{}", String::from_utf8_lossy(&output.stdout));
        if !output.status.success() || !output.stdout.trim_ascii().is_empty() {
            faults.push(format!("{name} did not pass"));
        }
    }
    ensure!(faults.is_empty(), "since the release {release}: {}", faults.join("; "));
    eprintln!("{} crates keep the interface of the release {release}", old.len());
    Ok(())
}

fn last_release() -> Result<String> {
    let text = fs::read_to_string(root().join("DEVELOPERS.md"))?;
    let named =
        text.lines().find_map(|line| line.strip_prefix("Last release: `")?.strip_suffix('`'));
    named.map(str::to_owned).context("DEVELOPERS.md has no line \"Last release: `COMMIT`\"")
}

fn check_out(release: &str, home: &Path) -> Result<PathBuf> {
    let (folder, archive) = (home.join(release), home.join("release.tar"));
    fs::create_dir_all(&folder)?;
    run(Command::new("git")
        .current_dir(root())
        .args(["archive", release, "--output"])
        .arg(&archive))
    .context("the release must be in this clone's history; try `git fetch --unshallow`")?;
    run(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(&folder))?;
    Ok(folder)
}

/// Leaves rustdoc's JSON for each library of `workspace` in the folder `label`.
fn document(workspace: &Path, home: &Path, label: &str) -> Result<Libraries> {
    let libraries = libraries(workspace)?;
    // Cargo knows a member by its place in its workspace, and would reuse the other version's build.
    let members = libraries.keys().flat_map(|name| ["--package", name]);
    run(cargo("clean --quiet --target-dir").arg(home).args(members).current_dir(workspace))?;
    let mut doc = cargo("doc --locked --lib --no-deps --no-default-features --target-dir");
    doc.arg(home).current_dir(workspace).env("RUSTC_BOOTSTRAP", "1").env(
        "RUSTDOCFLAGS",
        "-Zunstable-options --output-format=json --document-private-items --document-hidden-items \
         --cap-lints=allow",
    );
    for (name, features) in &libraries {
        let needed =
            features.iter().filter(|feature| !NEEDLESS_FEATURES.contains(&feature.as_str()));
        doc.args(["--package", name])
            .args(needed.map(|feature| format!("--features={name}/{feature}")));
    }
    run(&mut doc)?;
    fs::create_dir_all(home.join(label))?;
    // Moved, so that cargo never takes one version's file for the other's.
    for name in libraries.keys() {
        fs::rename(json(home, "doc", name), json(home, label, name))?;
    }
    Ok(libraries)
}

fn json(home: &Path, label: &str, package: &str) -> PathBuf {
    home.join(label).join(package.replace('-', "_") + ".json")
}

/// The published crates that Rust programs can depend on.
fn libraries(workspace: &Path) -> Result<Libraries> {
    let library = |package: &serde_json::Value| {
        let has_library =
            package["targets"].as_array()?.iter().any(|target| target["kind"][0] == "lib");
        let features = package["features"].as_object()?.keys().cloned().collect();
        (has_library && package["publish"].is_null())
            .then_some((package["name"].as_str()?.to_owned(), features))
    };
    Ok(packages(workspace)?.iter().filter_map(library).collect())
}

/// Optimising the tool would take several times as long as it would save.
fn install(home: &Path) -> Result<PathBuf> {
    let mut install = cargo("install --locked --debug --config profile.dev.debug=false");
    install.args(["--config", "profile.dev.package.'*'.opt-level=0", TOOL, "--root"]).arg(home);
    run(&mut install)?;
    Ok(home.join("bin/cargo-semver-checks"))
}
