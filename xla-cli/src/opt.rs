//! `xla opt`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use xla_service::{Client, CompileOptions, Module, Stage};

use crate::arguments::InputArgs;
use crate::compiler::CompilerArgs;
use crate::report::WrongUsage;
use crate::{devices, outputs, program};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla opt model.hlo                       HLO after the shared passes
  xla opt model.hlo --passes inline,dce   after just these
  xla opt sharded.mlir --devices 4        what each device runs
  xla opt model.hlo --stage asm           the machine code
  xla opt model.mlir --passes= -o m.pb    converted, with no pass run")]
pub struct Args {
    /// HLO text, an HloModuleProto, StableHLO or ONNX; `-` is standard input
    #[arg(required_unless_present = "list_passes")]
    program: Option<PathBuf>,
    /// Run only these passes, once each, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    passes: Option<Vec<String>>,
    /// How far to compile
    #[arg(long, default_value = "hlo", value_parser = stage_parser())]
    stage: Stage,
    /// List the passes that can be disabled
    #[arg(long)]
    list_passes: bool,
    /// Write to a file; one named .pb gets an HloModuleProto
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Inputs, for a program with open sizes")]
    inputs: InputArgs,
}

fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::ALL.iter().map(|stage| stage.name()))
        .try_map(|name| name.parse::<Stage>())
}

pub fn main(args: &Args, compiler: &CompilerArgs) -> Result<()> {
    let (client, output) = (compiler.client(), args.output.as_deref());
    let names = xla_service::pass_names(client.backend());
    let Some(path) = args.program.as_ref().filter(|_| !args.list_passes) else {
        return outputs::emit(output, (names.join("\n") + "\n").as_bytes());
    };
    let as_proto = program::is_saved_as_proto(output)?;
    let (module, weights) = program::load(path, &args.inputs)?;
    // What is only shown need not have millions of numbers in it.
    let is_saved = args.stage == Stage::Hlo && output.is_some();
    let module = program::with_weights_inside(module, if is_saved { &weights } else { &[] });
    let module = devices::for_each_device(module, compiler)?;
    if args.stage != Stage::Hlo {
        ensure!(
            args.passes.is_none() && !as_proto,
            WrongUsage("--passes and .pb output go only with --stage hlo".into())
        );
        return outputs::emit(output, stage_text(&client, &module, args.stage)?.as_bytes());
    }
    program::save(&optimized(&client, &module, args.passes.as_deref())?, output)
}

/// The module after the given passes, or else after all the shared ones.
pub fn optimized(client: &Client, module: &Module, passes: Option<&[String]>) -> Result<Module> {
    // The backend's passes come later, so disabling them changes nothing here.
    let mut options = client.debug_options().clone();
    let own = client.backend().map_or(&[][..], |backend| backend.pass_names());
    options.disabled_passes.retain(|name| !own.contains(&name.as_str()));
    Ok(match passes {
        None => xla_service::optimize(module, &options)?,
        Some(passes) => {
            let passes: Vec<&str> =
                passes.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
            xla_service::run_passes(module, &passes, &options)?
        }
    })
}

fn stage_text(client: &Client, module: &Module, stage: Stage) -> Result<String> {
    let program = client.compile_with(module, &CompileOptions::default().with_stage(stage))?;
    let text = program.as_local().and_then(|executable| executable.stage_text(stage));
    text.with_context(|| format!("this backend has no stage `{stage}`"))
}
