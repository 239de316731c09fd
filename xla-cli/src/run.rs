//! `xla run`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xla_hlo::{Literal, Module};
use xla_service::{Argument, Client, Data, ExecuteOptions, Program};

use crate::arguments::{InputArgs, Need, Supply};
use crate::compiler::{CompilerArgs, refuse_infeed};
use crate::devices::Spread;
use crate::profile::Profiler;
use crate::remote::RemoteArgs;
use crate::report::{quoted, say};
use crate::{check, outputs, program};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla run model.hlo --input inputs.npz --output results.npz
  xla run model.hlo --input weights.safetensors --input tokens.npy --cast
  xla run model.mlir --check --profile
  xla run sharded.mlir --devices 4 --check
  xla run model.pb --remote localhost:1685")]
pub struct Args {
    /// HLO text, an HloModuleProto, StableHLO or ONNX; `-` is standard input
    program: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// Save the results as .npz, .npy, .safetensors or packed .bin [default: print them, abridged]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compare with the reference evaluator, and name the first instruction that differs
    #[arg(long)]
    check: bool,
    /// Run again when warm, and show each step's time, share, GFLOP/s, GB/s and source line
    #[arg(long, conflicts_with = "remote")]
    profile: bool,
    /// Run again when warm, and save a timeline that Perfetto opens
    #[arg(long, value_name = "FILE", conflicts_with = "remote")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn main(args: &Args, compiler: &CompilerArgs) -> Result<()> {
    let definition = program::open(&args.program)?;
    let (module, supply) = args.inputs.specialize(&definition, Need::Values)?;
    let names = outputs::names(&definition);
    if let Some(path) = &args.output {
        outputs::check_destination(path, &module.result_at_bounds())?;
    }
    args.trace.as_deref().map(outputs::check_writable).transpose()?;
    if args.remote.is_local()
        && let Some(spread) = Spread::new(&module, compiler)?
    {
        return on_devices(args, &spread, &supply, names);
    }
    let arguments = supply.load(&module)?;
    let client = args.remote.client(compiler)?;
    refuse_infeed(&module, &client)?;
    let kept = args.check.then(|| arguments.clone());
    let (profiler, arguments) = (Profiler::default(), supply.upload(&client, arguments)?);
    let result = match args.profile || args.trace.is_some() {
        true => execute_profiled(&profiler, &client, &module, arguments)?,
        false => execute(&client, &client.compile(&module)?, arguments)?,
    };
    if let Some(arguments) = kept {
        check::against_evaluator(&client, &module, &arguments, &result)?;
        say("the results agree with the evaluator's");
    }
    let result = module.trim_result(result)?;

    show(args, &names, &result, &profiler)
}

fn on_devices(args: &Args, spread: &Spread, supply: &Supply<'_>, names: Vec<String>) -> Result<()> {
    let (Spread { cluster, module }, profiler) = (spread, Profiler::default());
    refuse_infeed(module, cluster.client())?;
    let program = cluster.compile(module)?;
    let inputs = spread.load(&program, supply)?;
    let arguments = spread.distribute(&program, &inputs)?;
    let run = || cluster.execute(&program, &arguments.iter().collect::<Vec<_>>());
    let mut result = run()?;
    if args.profile || args.trace.is_some() {
        run()?;
        result = profiler.watch(|| tracing::info_span!("warm run").in_scope(run))?;
    }
    let result = spread.collect(&result, &inputs)?;
    if cluster.process() > 0 {
        return Ok(());
    }
    if args.check {
        check::compare(&spread.evaluate(&inputs)?, &result)
            .context("the results differ from the evaluator's")?;
        say("the results agree with the evaluator's");
    }
    show(args, &names, &result, &profiler)
}

fn show(args: &Args, names: &[String], result: &Literal, profiler: &Profiler) -> Result<()> {
    // Files come first: the reader of standard output may leave at any time.
    let (records, mut text) = (profiler.records(), String::new());
    match &args.output {
        Some(path) => outputs::save_arrays(path, names, result)?,
        None => {
            for (position, array) in result.arrays().iter().enumerate() {
                text.extend(names.get(position).map(|name| quoted(name) + " = "));
                text += &format!("{array}\n");
            }
        }
    }
    if let Some(path) = &args.trace {
        outputs::emit(Some(path), records.trace().as_bytes())?;
        if records.left_out > 0 {
            say(format_args!(
                "warning: the trace has no room for the last {} steps",
                records.left_out
            ));
        }
    }
    if args.profile {
        text += &records.table();
    }
    outputs::emit(None, text.as_bytes())
}

fn execute(client: &Client, program: &Program, arguments: Vec<Data>) -> Result<Literal> {
    let arguments = arguments.into_iter().map(Argument::Donated);
    Ok(client.transfer_to_client(&client.execute_with(
        program,
        arguments,
        &ExecuteOptions::default(),
    )?)?)
}

/// The first runs fault pages in and pack weights, so it is a later one that is profiled.
fn execute_profiled(
    profiler: &Profiler,
    client: &Client,
    module: &Module,
    arguments: Vec<Data>,
) -> Result<Literal> {
    let program = profiler.watch(|| client.compile(module))?;
    ensure!(
        program.as_local().and_then(|executable| executable.steps()).is_some(),
        "this backend has no steps to time"
    );
    let arguments: Vec<&Data> = arguments.iter().collect();
    let run = || client.execute(&program, &arguments);
    run()?;
    run()?;
    let result = profiler.watch(|| tracing::info_span!("warm run").in_scope(run))?;
    Ok(client.transfer_to_client(&result)?)
}
