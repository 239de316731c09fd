//! Finding and reading a model's three files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gpt2::{Config, Gpt2};
use tokenizers::Tokenizer;
use xla_literal::safetensors;

/// Loads `source`, which is a folder or the name of a model on the Hugging Face hub.
pub fn load(source: &str) -> Result<(Gpt2, Tokenizer)> {
    let config = read(source, "config.json", |path| {
        let config: Config = serde_json::from_slice(&fs::read(path)?)?;
        config.check().map(|()| config)
    })?;
    let tokenizer = read(source, "tokenizer.json", |path| {
        Tokenizer::from_file(path).map_err(anyhow::Error::from_boxed)
    })?;
    let arrays = read(source, "model.safetensors", |path| Ok(safetensors::open(path)?))?;
    // Models that were saved with their output layer have this prefix.
    let weights = arrays.into_iter().map(|(name, array)| (name.replace("transformer.", ""), array));
    // Older files hold attention's masks too.
    let weights = weights.filter(|(_, array)| matches!(array.dims().len(), 1 | 2));
    Ok((Gpt2 { config, weights: weights.collect() }, tokenizer))
}

fn read<T>(source: &str, file: &str, parse: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let path = hub::find(source, file)?;
    parse(&path).with_context(|| format!("cannot read {}", path.display()))
}
