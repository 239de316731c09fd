//! A network's parameters on the host, and in files.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use xla_builder::{Literal, Value, XlaBuilder};
use xla_literal::{FileError, safetensors};
use xla_service::Client;

use crate::{Error, Result, Scope};

/// Arrays by name. Clones share their elements.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters(BTreeMap<String, Literal>);

impl Parameters {
    /// Reads a safetensors file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(safetensors::open(path)
            .map_err(|cause| Error::File { path: path.into(), cause })?
            .into_iter()
            .collect())
    }

    /// Writes a safetensors file under another name and then renames it, so that a failure leaves the old one whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let write = || -> std::result::Result<(), FileError> {
            let bytes = safetensors::to_bytes(&self.0)?;
            // A temporary file's own permissions would let nobody else read it.
            let create = |path: &Path| std::fs::File::create_new(path);
            let mut file =
                tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create)?;
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            Ok(file.persist(path).map(drop).map_err(|error| error.error)?)
        };
        write().map_err(|cause| Error::File { path: path.into(), cause })
    }

    /// The array of this name.
    pub fn get(&self, name: &str) -> Option<&Literal> {
        self.0.get(name)
    }

    /// Each name and array, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Literal)> {
        self.0.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// Runs a network on `inputs`, not in training. Its program is kept in the client's cache.
    pub fn apply(
        &self,
        client: &Client,
        inputs: &[&Literal],
        network: impl for<'b> FnOnce(&Scope<'b>, &[Value<'b>]) -> Value<'b>,
    ) -> Result<Literal> {
        let b = XlaBuilder::new("network");
        let named = self
            .0
            .iter()
            .map(|(name, array)| (name.clone(), b.parameter_of_shape(name, array.shape())));
        let scope = Scope::new(&b, Some(named.collect()), None);
        let module = b.build(network(&scope, &declare(&b, inputs)))?;
        let arguments = self
            .0
            .values()
            .chain(inputs.iter().copied())
            .map(|array| client.share_with_server(array));
        let arguments = arguments.collect::<xla_service::Result<Vec<_>>>()?;
        Ok(client.execute_and_transfer(&module, &arguments.iter().collect::<Vec<_>>())?)
    }
}

impl<S: Into<String>> FromIterator<(S, Literal)> for Parameters {
    fn from_iter<T: IntoIterator<Item = (S, Literal)>>(arrays: T) -> Self {
        Self(arrays.into_iter().map(|(name, array)| (name.into(), array)).collect())
    }
}

pub(crate) fn declare<'b>(b: &'b XlaBuilder, inputs: &[&Literal]) -> Vec<Value<'b>> {
    inputs.iter().map(|input| b.parameter_of_shape("input", input.shape())).collect()
}
