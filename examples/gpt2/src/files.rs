//! Finding and reading a model's three files.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use gpt2::Gpt2;
use indicatif::{ProgressBar, ProgressStyle};
use tokenizers::Tokenizer;
use xla_literal::safetensors;

/// Loads `source`, which is a folder or the name of a model on the Hugging Face hub.
pub fn load(source: &str) -> Result<(Gpt2, Tokenizer)> {
    let config = read(source, "config.json", |path| Ok(serde_json::from_slice(&fs::read(path)?)?))?;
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

/// Where a file is, once it has been downloaded if need be.
fn find(source: &str, file: &str) -> Result<PathBuf> {
    let name = Path::new(source);
    if name.is_dir() {
        return Ok(name.join(file));
    }
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain && !name.exists(), "{source} is not a folder");
    let cache = dirs::cache_dir().context("there is no home folder to download to")?;
    let path = cache.join("xla-gpt2").join(name).join(file);
    if !path.exists() {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        download(&format!("{hub}/{source}/resolve/main/{file}"), &path).with_context(|| {
            format!("{source} is not a folder, and its {file} did not download")
        })?;
    }
    Ok(path)
}

/// The file gets its name only when it is whole.
fn download(url: &str, path: &Path) -> Result<()> {
    let agent = ureq::builder().timeout_read(Duration::from_secs(300)).build();
    let response = agent.get(url).call()?;
    let length = response.header("Content-Length").and_then(|length| length.parse().ok());
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let name = path.file_name().unwrap_or_default().display().to_string();
    let bar = ProgressBar::new(length.unwrap_or(0)).with_style(style).with_message(name);

    let partial = path.with_extension("partial");
    fs::create_dir_all(path.with_file_name(""))?;
    io::copy(&mut bar.wrap_read(response.into_reader()), &mut fs::File::create(&partial)?)?;
    Ok(fs::rename(partial, path)?)
}
