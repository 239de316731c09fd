//! The calls that compile and run modules.

use std::time::{Duration, Instant};

use bytes::Bytes;
use xla_service::{
    Argument, CompileOptions, Data, Error, ErrorKind, ExecuteOptions, Module, Program, Result,
    Shape,
};

use super::call::{Call, check_device};
use super::handles::Held;
use crate::messages::*;
use crate::transport::{Outgoing, decode};

pub(super) fn compile(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: CompileRequest = decode(request)?;
    let shares = vec![
        call.state.executables.take(1)?,
        call.state.module_bytes.take(request.computation.len())?,
    ];
    let options = request.execution_options.unwrap_or_default();
    let shapes = request
        .input_shape_with_layout
        .iter()
        .map(|shape| xla_proto::decode_shape(shape).map_err(Error::invalid_argument));
    let (program, _) =
        compiled(call, &request.computation, &options, shapes.collect::<Result<_>>()?)?;
    let handle = call.register(Held::Program(program, options.seed), shares)?;
    Ok(Outgoing::of(&CompileResponse { handle: Some(ExecutionHandle { handle }) }))
}

pub(super) fn execute(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: ExecuteRequest = decode(request)?;
    let handle = request.handle.unwrap_or_default().handle;
    let Held::Program(program, compiled_seed) = call.held(handle)? else {
        return Err(Error::invalid_argument(format_args!(
            "handle {handle} is a value, not an executable"
        )));
    };
    check_argument_count(request.arguments.len(), program.signature().parameters.len())?;
    let values = call.arguments(&request.arguments)?;
    let mut donated = vec![false; values.len()];
    for &position in &request.donated_arguments {
        let flag = donated.get_mut(position as usize);
        *flag.ok_or_else(|| {
            Error::invalid_argument(format_args!("there is no argument {position} to donate"))
        })? = true;
    }
    let (mut given, mut kept) = (Vec::new(), Vec::new());
    for ((value, handle), &donated) in values.into_iter().zip(&request.arguments).zip(&donated) {
        // It may have gone already, if it is passed twice.
        let _ = donated.then(|| call.state.handles.remove(handle.handle));
        (if donated { &mut given } else { &mut kept }).push(value);
    }
    let (mut given, mut kept) =
        (given.into_iter().map(Argument::Donated), kept.iter().map(Argument::Borrowed));
    let arguments =
        donated.iter().filter_map(|&donated| if donated { given.next() } else { kept.next() });
    let seed = request.seed.map_or_else(|| seed_or_random(compiled_seed), Ok)?;
    let (output, profile) =
        run(call, &program, arguments.collect(), seed, ExecutionProfile::default())?;
    Ok(Outgoing::of(&ExecuteResponse {
        output: Some(call.register_data(output)?),
        profile: Some(profile),
    }))
}

pub(super) fn execute_graph(call: &Call, request: Bytes) -> Result<Outgoing> {
    Ok(Outgoing::of(&run_graph(call, decode(request)?)?))
}

pub(super) fn execute_graph_parallel(call: &Call, request: Bytes) -> Result<Outgoing> {
    let ExecuteGraphParallelRequest { requests } = decode(request)?;
    check_device_count(requests.len())?;
    let responses = requests.into_iter().map(|request| run_graph(call, decode(request)?));
    Ok(Outgoing::of(&ExecuteParallelResponse { responses: responses.collect::<Result<_>>()? }))
}

pub(super) fn compute_constant(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: ComputeConstantGraphRequest = decode(request)?;
    let (program, profile) =
        compiled(call, &request.computation, &ExecutionOptions::default(), Vec::new())?;
    call.reserve_response(&program.signature().result)?;
    let (output, _) = run(call, &program, Vec::new(), 0, profile)?;
    let mut literal = call.state.client.transfer_to_client(&output)?;
    if !request.output_layout.is_empty() {
        literal = literal.with_layout(
            xla_proto::decode_layout(&request.output_layout).map_err(Error::invalid_argument)?,
        )?;
    }
    Ok(Outgoing::of_literal(&literal))
}

pub(super) fn graph_statistics(_: &Call, request: Bytes) -> Result<Outgoing> {
    let module = module(&decode::<ComputationGraphStatsRequest>(request)?.computation)?;
    let expanded = xla_hlo::expand_composites(&module).map_err(Error::invalid_argument)?;
    let cost = xla_hlo::Cost::of(&expanded);
    let stats = ComputationStats {
        flop_count: cost.operations,
        transcendental_count: cost.transcendentals,
    };
    Ok(Outgoing::of(&ComputationStatsResponse { stats: Some(stats) }))
}

fn run_graph(call: &Call, request: ExecuteGraphRequest) -> Result<ExecuteResponse> {
    let arguments = call.arguments(&request.arguments)?;
    let options = request.execution_options.unwrap_or_default();
    let shapes = arguments.iter().map(|data| data.shape().clone()).collect();
    let (program, profile) = compiled(call, &request.computation, &options, shapes)?;
    let (output, profile) = run(
        call,
        &program,
        arguments.iter().map(Argument::Borrowed).collect(),
        seed_or_random(options.seed)?,
        profile,
    )?;
    Ok(ExecuteResponse { output: Some(call.register_data(output)?), profile: Some(profile) })
}

/// Decoding verifies it.
fn module(message: &[u8]) -> Result<Module> {
    xla_proto::decode_module(message)
        .map_err(|error| Error::invalid_argument(error).context("the module"))
}

fn compiled(
    call: &Call,
    message: &[u8],
    options: &ExecutionOptions,
    arguments: Vec<Shape>,
) -> Result<(Program, ExecutionProfile)> {
    check_device_count(
        options.device_handles.len().max(options.num_replicas.try_into().unwrap_or(0)),
    )?;
    check_device(options.device_handles.first().copied())?;
    let (client, module) = (&call.state.client, module(message)?);
    check_argument_count(arguments.len(), module.entry().parameters().len())?;

    // Only these come from the wire. Dumps, which write files, are the server's own business.
    let asked = options.debug_options.clone().unwrap_or_default();
    let known = xla_service::pass_names(client.backend());
    let if_known =
        asked.disable_hlo_passes_if_known.into_iter().filter(|name| known.contains(&name.as_str()));
    let mut debug = client
        .debug_options()
        .clone()
        .disable_passes(asked.xla_disable_hlo_passes.into_iter().chain(if_known));
    debug.disabled_passes.sort_unstable();
    debug.disabled_passes.dedup();
    debug.cpu_ftz |= asked.flush_subnormals;
    debug.cpu_enable_fast_math |= asked.relax_arithmetic;

    let mut compile =
        CompileOptions::default().with_debug_options(debug).with_argument_layouts(arguments);
    if !options.shape_with_output_layout.is_empty() {
        compile.result_layout = Some(
            xla_proto::decode_shape(&options.shape_with_output_layout)
                .map_err(Error::invalid_argument)?,
        );
    }
    let start = Instant::now();
    let cached = client.cached_program(&module, &compile);
    let compilation_cache_hit = cached.is_some();
    let program = cached.map_or_else(|| client.compile_cached(&module, &compile), Ok)?;
    let compile_time_ms = start.elapsed().as_millis() as i64;
    Ok((program, ExecutionProfile { compilation_cache_hit, compile_time_ms, ..Default::default() }))
}

fn run(
    call: &Call,
    program: &Program,
    arguments: Vec<Argument<'_>>,
    seed: u64,
    profile: ExecutionProfile,
) -> Result<(Data, ExecutionProfile)> {
    let start = Instant::now();
    let output = call.state.client.execute_with(
        program,
        arguments,
        &ExecuteOptions::default().with_seed(seed).with_cancel(call.cancel.clone()),
    )?;
    let time = start.elapsed().max(Duration::from_nanos(1)).as_nanos() as i64;
    Ok((
        output,
        ExecutionProfile { compute_time_ns: time, compute_and_transfer_time_ns: time, ..profile },
    ))
}

fn seed_or_random(seed: u64) -> Result<u64> {
    if seed == 0 { getrandom::u64().map_err(Error::internal) } else { Ok(seed) }
}

fn check_argument_count(given: usize, wanted: usize) -> Result<()> {
    match given == wanted {
        true => Ok(()),
        false => Err(Error::invalid_argument(format_args!(
            "the program takes {wanted} arguments, but was given {given}"
        ))),
    }
}

fn check_device_count(wanted: usize) -> Result<()> {
    match wanted {
        0 | 1 => Ok(()),
        _ => Err(Error::new(
            ErrorKind::FailedPrecondition,
            format_args!("the request needs {wanted} devices, but there is one"),
        )),
    }
}
