//! Weights that lie in files beside the model. This is the crate's only `unsafe` code.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;
use xla_literal::Bytes;

use crate::proto::Entry;
use crate::{Result, ensure, quoted};

/// The files that one model refers to. Each is mapped once.
pub(crate) struct ExternalFiles {
    model: Option<PathBuf>,
    mapped: FxHashMap<String, Bytes>,
}

impl ExternalFiles {
    pub fn beside(model: Option<&Path>) -> Self {
        Self { model: model.map(Path::to_owned), mapped: FxHashMap::default() }
    }

    /// The bytes that a tensor's entries point to. Without a length there, they are `wanted` long.
    pub fn part(&mut self, entries: &[Entry], wanted: usize) -> Result<Bytes> {
        let find = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key, default| {
            find(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| format!("its {key} is not a size"))
            })
        };
        let location = find("location").ok_or("its data is external, but has no location")?;
        let (offset, length) = (number("offset", 0)?, number("length", wanted)?);
        if !self.mapped.contains_key(location) {
            let file = self.map(location).map_err(|why| format!("{}: {why}", quoted(location)))?;
            self.mapped.insert(location.to_owned(), file);
        }
        let file = &self.mapped[location];
        file.slice(offset..offset.saturating_add(length)).ok_or_else(|| {
            let (name, size) = (quoted(location), file.len());
            format!("{name} has {size} bytes, but {length} are wanted from byte {offset} on")
        })
    }

    fn map(&self, location: &str) -> Result<Bytes> {
        map(&self.resolve(location)?).map(Bytes::from_owner).map_err(|error| error.to_string())
    }

    /// A model from a stranger must not be able to read any other file.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        const OUTSIDE: &str = "the path leaves the model's folder";
        let model =
            self.model.as_deref().ok_or("a model that is not read from a file has no folder")?;
        let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(Path::new(location).components().all(stays), "{OUTSIDE}");
        let real = |path: PathBuf| path.canonicalize().map_err(|error| error.to_string());
        let path = real(model.with_file_name(location))?;
        // In Hugging Face's cache, the model and its data are both links into another folder.
        let folders =
            [real(model.with_file_name("."))?, real(model.to_owned())?.with_file_name("")];
        ensure!(folders.iter().any(|folder| path.starts_with(folder)), "{OUTSIDE}");
        ensure!(path.is_file(), "it is not a file");
        Ok(path)
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(path: &Path) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: `OnnxModel::open` tells its caller that the file must stay as it is. Nothing here can see to that.
    unsafe { memmap2::Mmap::map(&File::open(path)?) }
}
