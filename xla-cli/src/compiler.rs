//! The options that every subcommand shares, and the client that they describe.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xla_hlo::{MAX_DEVICES, Module, Op};
use xla_service::{Client, DebugOptions, DeviceOptions, Interpreter};

#[derive(clap::Args)]
#[command(next_help_heading = "Compiler")]
pub struct CompilerArgs {
    /// What runs the program
    #[arg(long, global = true, value_enum, default_value_t)]
    pub backend: BackendName,
    /// Threads for kernels [default: the cores that this process may use]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Devices to run on, in all processes together [default: as few as the program needs]
    #[arg(long, global = true, value_name = "N", value_parser = device_count)]
    pub devices: Option<usize>,
    /// Passes to skip; `xla opt --list-passes` names them
    #[arg(long, global = true, value_name = "A,B", value_delimiter = ',')]
    disable_passes: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum BackendName {
    /// Generated vector code and library kernels
    #[default]
    Cpu,
    /// The reference evaluator: slow and obvious
    Interpreter,
}

fn device_count(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=MAX_DEVICES).contains(count))
        .ok_or_else(|| format!("it must be from 1 to {MAX_DEVICES}"))
}

impl CompilerArgs {
    pub fn debug_options(&self) -> DebugOptions {
        let names = self.disable_passes.iter().map(|name| name.trim());
        DebugOptions::from_env().disable_passes(names.filter(|name| !name.is_empty()))
    }

    pub fn client(&self) -> Client {
        self.client_on(DeviceOptions::default())
    }

    pub fn client_on(&self, mut device: DeviceOptions) -> Client {
        device.threads = self.threads.or(device.threads);
        let client = match self.backend {
            BackendName::Cpu => xla_backend_cpu::client_with(&device),
            BackendName::Interpreter => Client::new(Interpreter::new(&device)),
        };
        client.with_debug_options(self.debug_options())
    }
}

/// Nothing else can reach a local device, so the program would wait for ever.
pub fn refuse_infeed(module: &Module, client: &Client) -> Result<()> {
    let mut instrs = module.iter().flat_map(|(_, computation)| computation.iter());
    let waits =
        client.device().is_some() && instrs.any(|(_, instr)| matches!(instr.op, Op::Infeed(_)));
    ensure!(
        !waits,
        "the program has an infeed, which nothing here can feed; run it with --remote, or from the library"
    );
    Ok(())
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
