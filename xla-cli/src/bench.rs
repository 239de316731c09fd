//! `xla bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xla_hlo::{Module, Shape, ShapeIndex};
use xla_service::{Argument, Buffer, Client, Data, ExecuteOptions, LocalExecutable, Program};

use crate::arguments::{InputArgs, Need, Supply};
use crate::compiler::{CompilerArgs, refuse_infeed, seconds};
use crate::devices::Spread;
use crate::{outputs, program};

/// Short runs are timed in batches this long, so that reading the clock does not count.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(50);
const FEWEST_SAMPLES: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  xla bench model.hlo --input inputs.npz
  xla bench model.hlo --threads 1 --seconds 5 --json

Arguments stay on the device. A result that the module aliases to a parameter is that parameter's
argument in the next run.")]
pub struct Args {
    /// HLO text, an HloModuleProto, StableHLO or ONNX; `-` is standard input
    program: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// How long to repeat warm runs
    #[arg(long, default_value = "1", value_name = "S", value_parser = seconds)]
    seconds: Duration,
    /// Print the figures as one JSON object
    #[arg(long)]
    json: bool,
    /// Save the last warm run's results
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(args: &Args, compiler: &CompilerArgs) -> Result<()> {
    let (client, start) = (compiler.client(), Instant::now());
    let definition = program::open(&args.program)?;
    let parsed = start.elapsed();
    let (module, supply) = args.inputs.specialize(&definition, Need::Values)?;
    let (parsed, start) = (parsed + supply.specializing, Instant::now());
    if let Some(spread) = Spread::new(&module, compiler)? {
        return on_devices(args, &spread, &supply, parsed);
    }
    let program = client.compile(&module)?;
    let compile = parsed + start.elapsed();
    refuse_infeed(&module, &client)?;
    if let Some(path) = &args.output {
        outputs::check_destination(path, &module.result_at_bounds())?;
    }

    let mut runs =
        Runs::new(&client, &program, &module, supply.upload(&client, supply.load(&module)?)?);
    let first_run = runs.time(1)?;
    let (warm_run, count) = runs.median(args.seconds)?;
    if let Some((path, result)) = args.output.as_ref().zip(runs.result.as_ref()) {
        let result = module.trim_result(client.transfer_to_client(result)?)?;
        outputs::save_arrays(path, &outputs::names(&definition), &result)?;
    }

    let executable = program.as_local().context("the client is not local")?;
    report(args, &client, executable, Times { compile, first_run, warm_run, count })
}

/// Every run has the same arguments. The memory and threads are those of the first device.
fn on_devices(args: &Args, spread: &Spread, supply: &Supply<'_>, parsed: Duration) -> Result<()> {
    /// Bounds the memory of the samples.
    const MOST_RUNS: f64 = 1e6;
    let (Spread { cluster, module }, start) = (spread, Instant::now());
    refuse_infeed(module, cluster.client())?;
    let program = cluster.compile(module)?;
    let compile = parsed + start.elapsed();
    let inputs = spread.load(&program, supply)?;
    let arguments = spread.distribute(&program, &inputs)?;
    let arguments: Vec<_> = arguments.iter().collect();
    let time = || {
        let start = Instant::now();
        cluster.execute(&program, &arguments).map(|_| start.elapsed())
    };
    let first_run = time()?;
    let mut count = (args.seconds.div_duration_f64(time()?).min(MOST_RUNS) as usize)
        .max(FEWEST_SAMPLES)
        .to_le_bytes();
    // All processes must make as many runs.
    if let Some(job) = xla_mpi::Job::current() {
        count = *job.gather(&count)?.first_chunk().context("no process answered")?;
    }
    let mut samples =
        (0..usize::from_le_bytes(count)).map(|_| time()).collect::<Result<Vec<_>, _>>()?;
    samples.sort_unstable();
    let result = args
        .output
        .as_ref()
        .map(|_| spread.collect(&cluster.execute(&program, &arguments)?, &inputs))
        .transpose()?;
    if cluster.process() > 0 {
        return Ok(());
    }
    args.output
        .iter()
        .zip(&result)
        .try_for_each(|(path, result)| outputs::save_arrays(path, &[], result))?;
    let times = Times {
        compile,
        first_run,
        warm_run: samples[samples.len() / 2].as_secs_f64(),
        count: samples.len(),
    };
    report(args, cluster.client(), program.executable(), times)
}

struct Times {
    compile: Duration,
    first_run: Duration,
    /// The median, in seconds, of `count` runs.
    warm_run: f64,
    count: usize,
}

fn report(args: &Args, client: &Client, executable: &LocalExecutable, times: Times) -> Result<()> {
    let Times { compile, first_run, warm_run, count } = times;
    let device = client.device().context("the client is not local")?;
    let (temp, cached) = (executable.temp_bytes(), executable.cached_bytes());
    let (peak, threads) = (device.allocator().stats().peak_bytes_in_use, device.threads());
    let report = if args.json {
        let (compile, first_run) = (compile.as_secs_f64(), first_run.as_secs_f64());
        format!(
            "{{\"compile_seconds\": {compile}, \"first_run_seconds\": {first_run}, \"run_seconds\": {warm_run}, \
             \"temp_bytes\": {temp}, \"cached_bytes\": {cached}, \"peak_device_bytes\": {peak}, \"runs\": {count}, \"threads\": {threads}}}"
        )
    } else {
        let [temp, cached, peak] =
            [temp, cached, peak].map(|bytes| bytes as f64 / f64::from(1 << 20));
        let warm_run = Duration::from_secs_f64(warm_run);
        format!(
            "compile    {compile:.2?}\nfirst run  {first_run:.2?}\nwarm run   {warm_run:.2?}  (median; runs: {count}, threads: {threads})\n\
             memory     {temp:.2} MiB of temporaries, {cached:.2} MiB of packed weights, {peak:.2} MiB on the device at most"
        )
    };
    outputs::emit(None, (report + "\n").as_bytes())
}

/// Runs a program again and again, feeding aliased results back in.
struct Runs<'a> {
    client: &'a Client,
    program: &'a Program,
    /// `None` for an argument that the last run used up.
    arguments: Vec<Option<Data>>,
    /// For each parameter that has aliases, where its leaves come from in the next run.
    feedback: Vec<Option<Vec<Origin>>>,
    result: Option<Data>,
}

enum Origin {
    ResultLeaf(usize),
    Unchanged(Buffer),
}

impl<'a> Runs<'a> {
    fn new(
        client: &'a Client,
        program: &'a Program,
        module: &Module,
        arguments: Vec<Data>,
    ) -> Self {
        let signature = program.signature();
        let parameters: Vec<_> = signature.parameters.iter().map(Shape::leaves).collect();
        let results = signature.result.leaves();
        let position = |leaves: &[(ShapeIndex, &Shape)], path| {
            leaves.binary_search_by(|(leaf, _)| leaf.cmp(path)).expect("the module was verified")
        };
        let mut feedback: Vec<Option<Vec<Origin>>> = arguments.iter().map(|_| None).collect();
        for alias in &module.input_output_alias {
            let leaves =
                arguments[alias.parameter].as_local().into_iter().flat_map(|value| value.leaves());
            let origins = feedback[alias.parameter]
                .get_or_insert_with(|| leaves.cloned().map(Origin::Unchanged).collect());
            origins[position(&parameters[alias.parameter], &alias.parameter_index)] =
                Origin::ResultLeaf(position(&results, &alias.output));
        }
        Self {
            client,
            program,
            arguments: arguments.into_iter().map(Some).collect(),
            feedback,
            result: None,
        }
    }

    /// The median seconds of a run, and the number of runs.
    fn median(&mut self, duration: Duration) -> Result<(f64, usize)> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        let (mut batch, mut count) = (1, 0);
        while samples.len() < FEWEST_SAMPLES || start.elapsed() < duration {
            let elapsed = self.time(batch)?;
            count += batch;
            if elapsed < SHORTEST_SAMPLE {
                batch *= 2;
            } else {
                samples.push(elapsed.as_secs_f64() / batch as f64);
            }
        }
        samples.sort_by(f64::total_cmp);
        Ok((samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2]), count))
    }

    fn time(&mut self, count: usize) -> Result<Duration> {
        let (start, options) = (Instant::now(), ExecuteOptions::default());
        let feeds_back = self.feedback.iter().any(Option::is_some);
        for _ in 0..count {
            if feeds_back {
                self.feed_back()?;
            }
            self.result = None;
            let arguments =
                self.arguments.iter_mut().zip(&self.feedback).map(|(argument, feedback)| {
                    let argument = if feedback.is_some() {
                        argument.take().map(Argument::Donated)
                    } else {
                        argument.as_ref().map(Argument::Borrowed)
                    };
                    argument.expect("used arguments have been replaced")
                });
            self.result = Some(self.client.execute_with(self.program, arguments, &options)?);
        }
        Ok(start.elapsed())
    }

    fn feed_back(&mut self) -> Result<()> {
        let Some((result, device)) =
            self.result.as_ref().and_then(Data::as_local).zip(self.client.device())
        else {
            return Ok(());
        };
        for ((argument, origins), shape) in
            self.arguments.iter_mut().zip(&self.feedback).zip(&self.program.signature().parameters)
        {
            let Some(origins) = origins else { continue };
            let leaves = origins.iter().map(|origin| match origin {
                Origin::ResultLeaf(leaf) => result.leaves()[*leaf].clone(),
                Origin::Unchanged(buffer) => buffer.clone(),
            });
            *argument = Some(device.transfer_manager().assemble(shape, leaves)?.into());
        }
        Ok(())
    }
}
