//! `xla grad`.

use std::path::PathBuf;

use anyhow::Result;
use xla_hlo::Module;
use xla_model::Definition;

use crate::arguments::InputArgs;
use crate::program;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla grad loss.hlo --wrt 0,1 -o step.hlo
  xla grad loss.mlirbc --wrt params.dense.w -o step.pb

The program's first result is a float scalar. The new one has the same parameters, and gives
that scalar and then the gradient for each parameter that is listed.")]
pub struct Args {
    /// HLO text, an HloModuleProto, StableHLO or ONNX; `-` is standard input
    program: PathBuf,
    /// The parameters to differentiate for, by number or name
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    wrt: Vec<String>,
    /// Write to a file; one named .pb gets an HloModuleProto
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Inputs, for a program with open sizes")]
    inputs: InputArgs,
}

pub fn main(args: &Args) -> Result<()> {
    let (module, weights) = program::load(&args.program, &args.inputs)?;
    let wrt = parameter_numbers(&module, &args.wrt)?;
    let gradient = program::with_weights_inside(xla_grad::gradient(&module, &wrt)?, &weights);
    program::save(&gradient, args.output.as_deref())
}

fn parameter_numbers(module: &Module, asked: &[String]) -> Result<Vec<usize>> {
    let parameters = module.signature().parameters;
    // Only whole parameters have names, so those before it are counted by their arrays.
    let owners: Vec<_> = (0..parameters.len())
        .flat_map(|number| std::iter::repeat_n(number, parameters[number].arrays().len()))
        .collect();
    let definition = Definition::from(module.clone());
    let number = |name: &str| name.parse().or_else(|_| Ok(owners[definition.input_named(name)?]));
    asked.iter().map(|name| number(name.trim())).collect()
}
