//! The calls that compile and run modules.

use std::time::{Duration, Instant};

use bytes::Bytes;
use xla_service::{Argument, CompileOptions, Error, ExecuteOptions, Module, Result, Shape};

use super::call::Call;
use super::devices::run_whole;
use super::handles::Held;
use super::placed::{Placed, Runnable};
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
    for (handle, _) in request.arguments.iter().zip(&donated).filter(|(_, donated)| **donated) {
        // It may have gone already, if it is passed twice.
        _ = call.state.handles.remove(handle.handle);
    }
    let seed = request.seed.map_or_else(|| seed_or_random(compiled_seed), Ok)?;
    let (output, profile) =
        run(call, &program, values, &donated, seed, ExecutionProfile::default())?;
    Ok(Outgoing::of(&ExecuteResponse {
        output: Some(call.register_data(output)?),
        profile: Some(profile),
    }))
}

pub(super) fn execute_graph(call: &Call, request: Bytes) -> Result<Outgoing> {
    let (output, profile) = run_graph(call, decode(request)?)?;
    Ok(Outgoing::of(&ExecuteResponse {
        output: Some(call.register_data(output)?),
        profile: Some(profile),
    }))
}

pub(super) fn compute_constant(call: &Call, request: Bytes) -> Result<Outgoing> {
    let request: ComputeConstantGraphRequest = decode(request)?;
    let (program, profile) =
        compiled(call, &request.computation, &ExecutionOptions::default(), Vec::new())?;
    call.reserve_response(&program.signature().result)?;
    let (output, _) = run(call, &program, Vec::new(), &[], 0, profile)?;
    let mut literal = call.state.clients[output.device].transfer_to_client(&output.data)?;
    if !request.output_layout.is_empty() {
        literal = literal.with_layout(
            xla_proto::decode_layout(&request.output_layout).map_err(Error::invalid_argument)?,
        )?;
    }
    Ok(Outgoing::of_literal(&literal))
}

pub(super) fn graph_statistics(_: &Call, request: Bytes) -> Result<Outgoing> {
    let module = module(&decode::<ComputationGraphStatsRequest>(request)?.computation, 1)?;
    let expanded = xla_hlo::expand_composites(&module).map_err(Error::invalid_argument)?;
    let cost = xla_hlo::Cost::of(&expanded);
    let stats = ComputationStats {
        flop_count: cost.operations,
        transcendental_count: cost.transcendentals,
    };
    Ok(Outgoing::of(&ComputationStatsResponse { stats: Some(stats) }))
}

pub(super) fn run_graph(
    call: &Call,
    request: ExecuteGraphRequest,
) -> Result<(Placed, ExecutionProfile)> {
    let arguments = call.arguments(&request.arguments)?;
    let options = request.execution_options.unwrap_or_default();
    let shapes = arguments.iter().map(|value| value.data.shape().clone()).collect();
    let (program, profile) = compiled(call, &request.computation, &options, shapes)?;
    run(call, &program, arguments, &[], seed_or_random(options.seed)?, profile)
}

/// Decoding verifies it.
pub(super) fn module(message: &[u8], replicas: i32) -> Result<Module> {
    xla_proto::decode_module_for_replicas(message, replicas.try_into().unwrap_or(1))
        .map_err(|error| Error::invalid_argument(error).context("the module"))
}

pub(super) fn compiled(
    call: &Call,
    message: &[u8],
    options: &ExecutionOptions,
    arguments: Vec<Shape>,
) -> Result<(Runnable, ExecutionProfile)> {
    call.state.check_device_count(options.num_replicas.try_into().unwrap_or(0))?;
    let module = module(message, options.num_replicas)?;
    check_argument_count(arguments.len(), module.entry().parameters().len())?;
    let runs_alone = options.device_handles.len() <= 1 && module.can_run_on_one_device();
    let devices = call.state.devices_for(
        &options.device_handles,
        if runs_alone { 1 } else { module.devices().count() },
    )?;
    let client = &call.state.clients[devices[0]];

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

    let (mut compile, start) =
        (CompileOptions::default().with_debug_options(debug), Instant::now());
    let profile = |compilation_cache_hit| ExecutionProfile {
        compilation_cache_hit,
        compile_time_ms: start.elapsed().as_millis() as i64,
        ..Default::default()
    };
    if devices.len() > 1 {
        let program = call.state.cluster()?.compile_with(&module, &compile)?.on_devices(&devices);
        return Ok((Runnable::Together(program, devices), profile(false)));
    }
    compile.argument_layouts = Some(arguments);
    if !options.shape_with_output_layout.is_empty() {
        compile.result_layout = Some(
            xla_proto::decode_shape(&options.shape_with_output_layout)
                .map_err(Error::invalid_argument)?,
        );
    }
    let cached = client.cached_program(&module, &compile);
    let is_hit = cached.is_some();
    let program = cached.map_or_else(|| client.compile_cached(&module, &compile), Ok)?;
    Ok((Runnable::Alone(program, devices[0]), profile(is_hit)))
}

/// `donated` says which arguments are. Those past its end are not.
fn run(
    call: &Call,
    program: &Runnable,
    arguments: Vec<Placed>,
    donated: &[bool],
    seed: u64,
    profile: ExecutionProfile,
) -> Result<(Placed, ExecutionProfile)> {
    timed(call, seed, profile, |options| match program {
        Runnable::Together(program, devices) => {
            run_whole(call, program, devices[0], arguments, options)
        }
        &Runnable::Alone(ref program, device) => {
            let mut kept = arguments
                .into_iter()
                .map(|value| call.state.moved_to(device, value).map(Some))
                .collect::<Result<Vec<_>>>()?;
            let passed = kept.iter_mut().enumerate().filter_map(|(position, data)| {
                match donated.get(position) {
                    Some(true) => data.take().map(Argument::Donated),
                    _ => data.as_ref().map(Argument::Borrowed),
                }
            });
            Ok(Placed {
                data: call.state.clients[device].execute_with(program, passed, options)?,
                device,
            })
        }
    })
}

pub(super) fn timed<T>(
    call: &Call,
    seed: u64,
    profile: ExecutionProfile,
    work: impl FnOnce(&ExecuteOptions) -> Result<T>,
) -> Result<(T, ExecutionProfile)> {
    let start = Instant::now();
    let output = work(&ExecuteOptions::default().with_seed(seed).with_cancel(call.cancel.clone()))?;
    let time = start.elapsed().max(Duration::from_nanos(1)).as_nanos() as i64;
    Ok((
        output,
        ExecutionProfile { compute_time_ns: time, compute_and_transfer_time_ns: time, ..profile },
    ))
}

pub(super) fn seed_or_random(seed: u64) -> Result<u64> {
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
