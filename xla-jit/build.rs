//! Sets `cfg(portable)` when the portable emitter is built: on request, or wherever it is the only one.

fn main() {
    let variable = |name| std::env::var(name).ok();
    let has_own_emitter = variable("CARGO_CFG_TARGET_ARCH").as_deref() == Some("x86_64");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(portable)");
    if variable("CARGO_FEATURE_PORTABLE").is_some() || !has_own_emitter {
        println!("cargo::rustc-cfg=portable");
    }
}
