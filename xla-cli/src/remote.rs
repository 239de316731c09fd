//! The options that reach a server.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use xla_rpc::ConnectOptions;
use xla_service::Client;

use crate::compiler::{CompilerArgs, seconds};

#[derive(clap::Args)]
#[command(next_help_heading = "Remote")]
pub struct RemoteArgs {
    /// Run on the `xla serve` at this address
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["backend", "devices", "threads"])]
    remote: Option<String>,
    /// Send the bearer token in this file
    #[arg(long, value_name = "FILE", requires = "remote")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authority with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "remote")]
    tls_ca: Option<PathBuf>,
    /// Give up on a call after this many seconds
    #[arg(long, value_name = "S", requires = "remote", value_parser = seconds)]
    timeout: Option<Duration>,
}

impl RemoteArgs {
    pub fn is_local(&self) -> bool {
        self.remote.is_none()
    }

    /// A client of the server if one is named, and otherwise a local one.
    pub fn client(&self, compiler: &CompilerArgs) -> Result<Client> {
        let Some(address) = &self.remote else { return Ok(compiler.client()) };
        let mut options = ConnectOptions::default();
        options.token = self.token_file.as_deref().map(read_token).transpose()?;
        options.tls_ca = self.tls_ca.as_deref().map(read).transpose()?;
        options.timeout = self.timeout;
        Ok(xla_rpc::connect_with(address, &options)?.with_debug_options(compiler.debug_options()))
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_token(path: &Path) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.trim().to_owned())
}
