//! `ExecuteGraphParallel`: several requests at once, each on its own device.

use std::sync::OnceLock;

use bytes::Bytes;
use xla_service::{Error, Result};

use super::call::Call;
use super::devices::run_each;
use super::placed::{Placed, Runnable};
use super::programs::{compiled, module, run_graph, seed_or_random, timed};
use crate::messages::*;
use crate::status::exhausted;
use crate::transport::{Outgoing, decode};

pub(super) fn execute_graph_parallel(call: &Call, request: Bytes) -> Result<Outgoing> {
    let ExecuteGraphParallelRequest { requests } = decode(request)?;
    call.state.check_device_count(requests.len())?;
    let mut requests =
        requests.into_iter().map(decode).collect::<Result<Vec<ExecuteGraphRequest>>>()?;
    // A request that names no device has the one of its own position.
    for (position, request) in requests.iter_mut().enumerate() {
        let named = &mut request.execution_options.get_or_insert_default().device_handles;
        named.extend(
            named.is_empty().then_some(DeviceHandle { handle: position as i64, device_count: 0 }),
        );
    }
    let responses = match as_one_program(call, &requests)? {
        Some(responses) => responses,
        None => side_by_side(call, requests)?,
    };
    Ok(Outgoing::of(&ExecuteParallelResponse { responses }))
}

/// Requests with one module that has collectives are its devices, each with its own arguments and result.
fn as_one_program(
    call: &Call,
    requests: &[ExecuteGraphRequest],
) -> Result<Option<Vec<ExecuteResponse>>> {
    let [first, _, ..] = requests else { return Ok(None) };
    let named = requests
        .iter()
        .flat_map(|request| &request.execution_options)
        .flat_map(|options| options.device_handles.clone());
    let options = ExecutionOptions {
        device_handles: named.collect(),
        ..first.execution_options.clone().unwrap_or_default()
    };
    if options.device_handles.len() != requests.len()
        || requests.iter().any(|request| request.computation != first.computation)
    {
        return Ok(None);
    }
    let written = module(&first.computation, options.num_replicas)?;
    if written.devices().is_global || written.devices().count() != requests.len() {
        return Ok(None);
    }
    let (Runnable::Together(program, devices), profile) =
        compiled(call, &first.computation, &options, written.signature().parameters)?
    else {
        return Ok(None);
    };
    let arguments =
        requests.iter().map(|request| call.arguments(&request.arguments)).collect::<Result<_>>()?;
    let (outputs, profile) = timed(call, seed_or_random(options.seed)?, profile, |options| {
        run_each(call, &program, &devices, arguments, options)
    })?;
    respond(call, outputs.into_iter().map(|output| (output, profile))).map(Some)
}

/// The first failure cancels the others.
fn side_by_side(call: &Call, requests: Vec<ExecuteGraphRequest>) -> Result<Vec<ExecuteResponse>> {
    let failure = OnceLock::new();
    let fail = |error: Error| {
        failure.get_or_init(|| error);
        call.cancel.cancel();
    };
    let run = |request| run_graph(call, request).map_err(fail).ok();
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let mut requests = requests.into_iter();
        let first = requests.next();
        let spawn = |request| {
            std::thread::Builder::new()
                .stack_size(8 << 20)
                .spawn_scoped(scope, move || run(request))
        };
        let others: Vec<_> = requests
            .filter_map(|request| spawn(request).map_err(|error| fail(exhausted(error))).ok())
            .collect();
        let joined = others
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        first.map(run).into_iter().chain(joined).flatten().collect()
    });
    failure.into_inner().map_or_else(|| respond(call, outcomes.into_iter()), Err)
}

/// Registers all the outputs, or none.
fn respond(
    call: &Call,
    outcomes: impl Iterator<Item = (Placed, ExecutionProfile)>,
) -> Result<Vec<ExecuteResponse>> {
    let mut responses: Vec<ExecuteResponse> = Vec::new();
    for (output, profile) in outcomes {
        let give_back = |_: &Error| {
            responses
                .iter()
                .flat_map(|done| done.output)
                .for_each(|done| _ = call.state.handles.remove(done.handle))
        };
        let output = call.register_data(output).inspect_err(give_back)?;
        responses.push(ExecuteResponse { output: Some(output), profile: Some(profile) });
    }
    Ok(responses)
}
