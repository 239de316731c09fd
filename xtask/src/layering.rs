//! The direction of dependencies between the workspace's crates.

use anyhow::{Context, Result, ensure};

use crate::shell::{packages, root};

/// A crate may use only those before it.
const ORDER: &[&str] = &[
    "xla-float-mode",
    "xla-pages",
    "xla-shape",
    "xla-literal",
    "xla-hlo",
    "xla-grad",
    "xla-builder",
    "xla-eval",
    "xla-spmd",
    "xla-service",
    "xla-gemm",
    "xla-linalg",
    "xla-jit",
    "xla-backend-cpu",
    "xla-mpi",
    "xla-nn",
    "xla-stablehlo",
    "xla-onnx",
    "xla-proto",
    "xla-model",
    "xla-rpc",
    "xla-pjrt",
    "xla-cli",
    "xla-tests",
    "hub",
    "digits",
    "gpt2",
    "embeddings",
    "xla-fuzz",
    "xtask",
];

/// These know no HLO, so that they are of use alone.
const BELOW_HLO: &[&str] = &["xla-gemm", "xla-linalg", "xla-jit"];

/// Fails, naming each of them, if any crate has a dependency that it must not have.
pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for package in packages(root())? {
        let name = package["name"].as_str().context("a package has no name")?;
        ensure!(ORDER.contains(&name), "{name} has no place in xtask/src/layering.rs");
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        // Tests and examples may reach down for something to run on.
        let shipped = dependencies.filter(|dependency| dependency["kind"] != "dev");
        faults.extend(shipped.filter_map(|dependency| fault(name, dependency["name"].as_str()?)));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

fn fault(user: &str, used: &str) -> Option<String> {
    let place = |name| ORDER.iter().position(|known| *known == name);
    let reason = match place(used) {
        Some(_) if place(used) >= place(user) => "it comes later in the order of crates",
        Some(_) if BELOW_HLO.contains(&used) => return None,
        Some(_) if BELOW_HLO.contains(&user) && place(used) >= place("xla-hlo") => {
            "it brings in HLO"
        }
        None if ["tokio", "tonic"].contains(&used) && user != "xla-rpc" => {
            "async code stays in xla-rpc"
        }
        _ => return None,
    };
    Some(format!("{user} must not depend on {used}: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_downward_dependencies_pass() {
        assert_eq!(fault("xla-service", "xla-hlo"), None);
        assert_eq!(fault("xla-rpc", "tokio"), None);
        for (user, used) in [("xla-hlo", "xla-eval"), ("xla-jit", "xla-hlo"), ("xla-cli", "tokio")]
        {
            assert!(fault(user, used).is_some(), "{user} on {used}");
        }
    }

    #[test]
    fn the_workspace_is_in_order() {
        check().unwrap();
    }
}
