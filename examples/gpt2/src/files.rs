//! Finding and reading a model's three files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpt2::Gpt2;
use hf_hub::api::sync::ApiBuilder;
use tokenizers::Tokenizer;
use xla_literal::safetensors;

/// Loads `source`, which is a folder or the name of a model on the Hugging Face hub.
pub fn load(source: &str) -> Result<(Gpt2, Tokenizer)> {
    let config =
        read(source, "config.json", |path| Ok(serde_json::from_slice(&std::fs::read(path)?)?))?;
    let tokenizer = read(source, "tokenizer.json", |path| {
        Tokenizer::from_file(path).map_err(anyhow::Error::from_boxed)
    })?;
    let arrays = read(source, "model.safetensors", |path| Ok(safetensors::open(path)?))?;
    // Models that were saved with their output layer have this prefix.
    let weights = arrays.into_iter().map(|(name, array)| (name.replace("transformer.", ""), array));
    Ok((Gpt2 { config, weights: weights.collect() }, tokenizer))
}

fn read<T>(source: &str, file: &str, parse: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = find(source, file)?;
    parse(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// A file from the hub is downloaded once, with a progress bar, into the cache that Python uses
/// too.
fn find(source: &str, file: &str) -> Result<PathBuf> {
    let folder = Path::new(source);
    if folder.is_dir() {
        return Ok(folder.join(file));
    }
    let is_path = folder.exists() || folder.has_root() || source.starts_with('.');
    ensure!(!is_path, "{source} is not a folder");
    let download = || ApiBuilder::from_env().build()?.model(source.to_owned()).get(file);
    download().with_context(|| {
        format!("{source} is not a folder, and its {file} cannot be had from the hub")
    })
}
