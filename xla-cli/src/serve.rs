//! `xla serve`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use xla_rpc::{Server, ServerOptions};
use xla_service::DeviceOptions;

use crate::compiler::{CompilerArgs, seconds};
use crate::remote::{read, read_token};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla serve --port=0
  xla serve --any --token-file token.txt --memory-limit 32G

The address goes to standard output once the server listens, and the log to standard error.
SIGTERM or Ctrl-C lets calls in progress finish, then stops it.")]
pub struct Args {
    /// The TCP port; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = defaults().port)]
    port: u16,
    /// Listen on every interface, and not only on loopback
    #[arg(long)]
    any: bool,
    /// Demand the bearer token in this file on every call
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve over TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve ResetDevice, which frees everybody's data
    #[arg(long)]
    allow_reset: bool,
    /// The least severe messages to log; `debug` shows every call
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Each device's memory, in bytes or with K, M or G
    #[arg(long, value_name = "SIZE", default_value = "8G", value_parser = size)]
    memory_limit: usize,
    /// The largest request or response
    #[arg(long, value_name = "SIZE", default_value_t = defaults().max_message_bytes, value_parser = size)]
    max_message: usize,
    /// Compilations and executions at once
    #[arg(long, value_name = "N", default_value_t = defaults().max_concurrent_work)]
    max_concurrent: usize,
    /// Handles to executables
    #[arg(long, value_name = "N", default_value_t = defaults().max_executables)]
    max_executables: usize,
    /// Handles to values
    #[arg(long, value_name = "N", default_value_t = defaults().max_handles)]
    max_handles: usize,
    /// Open connections
    #[arg(long, value_name = "N", default_value_t = defaults().max_connections)]
    max_connections: usize,
    /// Seconds that a new connection may take to make its first call [default: 10]
    #[arg(long, value_name = "S", value_parser = seconds)]
    handshake_timeout: Option<Duration>,
    /// Seconds that a handle outlives the last connection that used it [default: 60]
    #[arg(long, value_name = "S", value_parser = seconds)]
    handle_grace: Option<Duration>,
    /// Seconds that calls may take to finish when the server stops [default: 10]
    #[arg(long, value_name = "S", value_parser = seconds)]
    drain_timeout: Option<Duration>,
}

fn defaults() -> ServerOptions {
    ServerOptions::default()
}

pub fn main(args: &Args, compiler: &CompilerArgs) -> Result<()> {
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry().with(log).with(ours_only(args.log)).init();

    let (limits, mut options) = (&args.limits, defaults().with_port(args.port));
    if let Some((certificate, key)) = args.tls_cert.as_ref().zip(args.tls_key.as_ref()) {
        options = options.with_tls(read(certificate)?, read(key)?);
    }
    options.token = args.token_file.as_deref().map(read_token).transpose()?;
    options.any_interface = args.any;
    options.allow_reset = args.allow_reset;
    options.stop_on_signals = true;
    options.max_message_bytes = limits.max_message;
    options.max_concurrent_work = limits.max_concurrent;
    options.max_executables = limits.max_executables;
    options.max_handles = limits.max_handles;
    options.max_connections = limits.max_connections;
    options.handshake_timeout = limits.handshake_timeout.unwrap_or(options.handshake_timeout);
    options.handle_grace = limits.handle_grace.unwrap_or(options.handle_grace);
    options.drain_timeout = limits.drain_timeout.unwrap_or(options.drain_timeout);

    let client = compiler.client_on(
        DeviceOptions::default()
            .with_memory_limit(limits.memory_limit)
            .with_devices(compiler.devices.unwrap_or(1)),
    );
    // A wrong --disable-passes should stop the server now, and not fail every call later.
    client.compile(&xla_hlo::parse(
        "HloModule start_up\nENTRY main { ROOT nothing = () tuple() }",
    )?)?;
    let server = Server::start(client, &options)?;
    tracing::info!(addresses = ?server.addresses(), "serving xla.XlaService");
    writeln!(std::io::stdout(), "listening on {}", server.address())?;
    server.wait();
    Ok(())
}

/// At `debug`, HTTP/2 would log every frame.
fn ours_only(level: tracing::Level) -> Targets {
    Targets::new().with_target("xla", level).with_default(tracing::Level::WARN)
}

fn size(text: &str) -> Result<usize> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|prefix| *prefix == unit.trim_end_matches("IB").trim_end_matches('B'));
    let bytes = digits
        .parse::<usize>()
        .ok()
        .zip(power)
        .and_then(|(count, power)| count.checked_mul(1024usize.checked_pow(power as u32)?));
    bytes.ok_or_else(|| {
        anyhow!("write a whole number of bytes, or one with a unit, such as 512M or 8G")
    })
}
