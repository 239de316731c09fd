//! Finds the files of the examples' models, in a folder or on the Hugging Face hub.
#![cfg(feature = "download")]

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hf_hub::HFClientSync;
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};

/// Where a file of `source` is, which is a folder or the name of a model. It is downloaded if the hub's cache lacks it.
pub fn find(source: &str, file: &str) -> Result<PathBuf> {
    let name = Path::new(source);
    if name.is_dir() {
        return Ok(name.join(file));
    }
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_plain && !name.exists(), "{source} is not a folder");
    // The client reads the other settings of the environment itself.
    let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(file.to_owned());
    let (owner, model) = hf_hub::split_id(source);
    let path = HFClientSync::new()?
        .model(owner, model)
        .download_file()
        .filename(file)
        .local_files_only(matches!(&*offline, "1" | "on" | "yes" | "true"))
        .progress(Progress(bar.clone()))
        .send();
    bar.finish_and_clear();
    path.with_context(|| format!("{source} is not a folder, and its {file} did not download"))
}

struct Progress(ProgressBar);

impl ProgressHandler for Progress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.0.set_length(*total_bytes),
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                self.0.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => {}
        }
    }
}
