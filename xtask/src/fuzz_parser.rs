//! Coverage-guided fuzzing of one parser, on stable Rust.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};

use crate::shell::{cargo, root, run, target_dir};

/// Each parser is named for the extension of its files, and has its keywords in this folder.
const PARSERS: [(&str, &str); 6] = [
    ("hlo", "xla-hlo/src"),
    ("mlir", "xla-stablehlo/src"),
    ("mlirbc", "xla-stablehlo/src"),
    ("pb", "xla-hlo/src"),
    ("onnx", "xla-onnx/src"),
    ("npy", "xla-literal/src"),
];

/// Set while cargo runs this program in place of rustc.
const WRAPPING: &str = "XTASK_WRAPS_RUSTC";

const INSTRUMENTATION: &str = "-Copt-level=1 -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table";

/// Fuzzes `parser` for ten minutes, and fails if there is a finding. `arguments` go to libFuzzer.
pub fn fuzz(parser: &str, arguments: &[&str]) -> Result<()> {
    let Some((_, sources)) = PARSERS.iter().find(|(name, _)| *name == parser) else {
        bail!("the parsers are {}", PARSERS.map(|(name, _)| name).join(", "));
    };
    run(cargo("build --release --package xla-fuzz --features libfuzzer")
        .env("RUSTC_WORKSPACE_WRAPPER", std::env::current_exe()?)
        .env(WRAPPING, "1"))?;
    let mut fuzzer = Command::new(target_dir().join("release/xla-fuzz"));
    fuzzer.env("XLA_FUZZ_PARSER", parser);
    if arguments.iter().any(|argument| Path::new(argument).is_file()) {
        return run(fuzzer.args(arguments));
    }

    let home = target_dir().join("fuzz").join(parser);
    let [corpus, findings, dictionary] =
        ["corpus", "findings", "words"].map(|name| home.join(name));
    [&corpus, &findings].into_iter().try_for_each(fs::create_dir_all)?;
    for (number, sample) in tracked_files(&format!("*.{parser}"))?.iter().enumerate() {
        fs::copy(sample, corpus.join(format!("sample-{number}")))?;
    }
    fs::write(&dictionary, keywords(sources)?)?;
    run(fuzzer
        .env("XLA_FUZZ_FINDINGS", &findings)
        .args("-fork=1 -ignore_crashes=1 -max_total_time=600 -timeout=5 -max_len=4096".split(' '))
        .arg(format!("-dict={}", dictionary.display()))
        .arg(format!("-artifact_prefix={}/", findings.display()))
        .arg(corpus)
        .args(arguments))?;
    ensure!(fs::read_dir(&findings)?.next().is_none(), "see {}", findings.display());
    Ok(())
}

/// Runs rustc, if that is what cargo has started this program for.
///
/// Cargo wraps only the workspace's crates, so the others are shared with the release build.
pub fn wrap_rustc() -> Option<ExitCode> {
    std::env::var_os(WRAPPING)?;
    let mut words = std::env::args_os().skip(1);
    let mut rustc = Command::new(words.next()?);
    rustc.args(words);
    let name = std::env::var("CARGO_CRATE_NAME").unwrap_or_default();
    if name.starts_with("xla_") {
        rustc.args(INSTRUMENTATION.split(' '));
    }
    // The operands of comparisons help to get past a parser, and would slow the compiler down.
    if ["xla_hlo", "xla_literal", "xla_onnx", "xla_proto", "xla_stablehlo"].contains(&name.as_str())
    {
        rustc.arg("-Cllvm-args=-sanitizer-coverage-trace-compares");
    }
    Some(ExitCode::from(u8::from(!rustc.status().is_ok_and(|status| status.success()))))
}

/// A libFuzzer dictionary of the short strings in a parser's source.
fn keywords(folder: &str) -> Result<String> {
    let mut words = BTreeSet::new();
    for file in tracked_files(&format!("{folder}/*.rs"))? {
        let source = fs::read_to_string(file)?;
        let strings = source.lines().flat_map(|line| line.split('"').skip(1).step_by(2));
        let is_word = |text: &&str| {
            (1..40).contains(&text.len())
                && text.bytes().all(|b| b.is_ascii_graphic() && b != b'\\')
        };
        words.extend(strings.filter(is_word).map(|word| format!("\"{word}\"\n")));
    }
    Ok(words.into_iter().collect())
}

fn tracked_files(pattern: &str) -> Result<Vec<PathBuf>> {
    let listing = Command::new("git").arg("ls-files").arg(pattern).current_dir(root()).output()?;
    ensure!(listing.status.success(), "{}", String::from_utf8_lossy(&listing.stderr));
    Ok(String::from_utf8(listing.stdout)?.lines().map(|name| root().join(name)).collect())
}
