//! `xla grad`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use xla_hlo::Module;

use crate::names::Names;
use crate::program;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla grad loss.hlo --wrt 0,1 -o step.hlo
  xla grad loss.mlirbc --wrt params.dense.w -o step.pb

The program's first result is a float scalar. The new one has the same parameters, and gives
that scalar and then the gradient for each parameter that is listed.")]
pub struct Args {
    /// HLO text, an HloModuleProto, or StableHLO; `-` is standard input
    program: PathBuf,
    /// The parameters to differentiate for, by number or name
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    wrt: Vec<String>,
    /// Write to a file; one named .pb gets an HloModuleProto
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<()> {
    let module = program::load(&args.program)?;
    let wrt = parameter_numbers(&module, &args.wrt)?;
    program::save(&xla_grad::gradient(&module, &wrt)?, args.output.as_deref())
}

fn parameter_numbers(module: &Module, asked: &[String]) -> Result<Vec<usize>> {
    let entry = module.entry();
    let own: Vec<_> = entry
        .parameters()
        .iter()
        .map(|&id| entry[id].metadata.name.as_deref().unwrap_or_default())
        .collect();
    let names = Names::new(own.iter().copied().zip(0..));
    let number = |name: &str| match (name.parse(), names.find(name)) {
        (Ok(number), _) | (_, &[number]) => Ok(number),
        (_, []) => bail!(
            "no parameter is named `{name}`; the first are {}",
            own[..own.len().min(8)].join(", ")
        ),
        (_, several) => bail!("`{name}` fits the parameters {several:?}; give one's number"),
    };
    asked.iter().map(|name| number(name.trim())).collect()
}
