//! Writes composite ops in terms of primitive ones, once for the evaluator and every backend.

mod batch_norm;
mod bit_generator;
mod rng;
mod sub_byte;
mod suffixes;

use std::sync::Arc;

use xla_shape::{ArrayShape, ElementType};

pub(crate) use self::rng::{RNG_STATE, rng_delta, rng_state};
use crate::{
    Collective, Computation, ComputationId, Devices, Emitter, InferError, Instr, InstrId, Module,
    Op, Operands,
};

type Result<T = InstrId> = std::result::Result<T, InferError>;

/// Custom calls that only tell XLA where or how to store their operand.
const ANNOTATIONS: &[&str] = &[
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "LayoutConstraint",
    "MoveToHost",
    "MoveToDevice",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
];

/// Rewrites a verified module so that it has no composite op. A module with none shares its computations with the result.
///
/// These are removed: `BatchNorm`, `Rng`, `RngBitGenerator`, `Collective`, `ReplicaId` and `PartitionId` where there
/// is one, `GetDimensionSize`, `Fusion` (which becomes `Call`), a `BitcastConvert` between widths of which one is under a byte,
/// and XLA's custom calls `TopK` and `Sharding`, with the other annotations. A `ReduceWindow` over suffixes becomes one
/// over prefixes, if its reducer is symmetric.
///
/// Each `rng` draws from one stream that starts afresh on every run, as do the `rng-get-and-update-state` and
/// `GetRngSeed` that XLA turns it into. It is an error inside a reducer, a comparator or a `map`, which have no order
/// to draw in.
///
/// A module that waits for a partitioner becomes one for a single partition. That is an error if it has a manual region.
pub fn expand_composites(module: &Module) -> Result<Module> {
    expand_module(module, Role::Entry)
}

/// Like [`expand_composites`], but if the module draws, its entry gains a last parameter that seeds the stream: a
/// `u64[2]`, of which zeros give the usual stream. The module must have no entry layout.
#[doc(hidden)]
pub fn expand_composites_with_seed(module: &Module) -> Result<Module> {
    expand_module(module, Role::SeededEntry)
}

/// Like [`expand_composites`], but what draws random numbers stays, and so still follows the seed of each run.
#[doc(hidden)]
pub fn expand_composites_but_rng(module: &Module) -> Result<Module> {
    expand_module(module, Role::Undrawn)
}

/// Like [`expand_composites_but_rng`], but the devices and the annotations stay.
#[doc(hidden)]
pub fn expand_composites_for_partitioning(module: &Module) -> Result<Module> {
    expand_as(module, module.without_computations(), Role::Undrawn)
}

/// Where a computation that draws gets its stream from.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Callee,
    Entry,
    SeededEntry,
    /// From whatever expands the module later.
    Undrawn,
}

fn expand_module(module: &Module, entry: Role) -> Result<Module> {
    let mut expanded = module.without_computations();
    if module.devices().is_global {
        if module.has_manual_parts() {
            let count = module.devices().count();
            return Err(InferError::new(
                "sharding",
                format!("`{}` cannot run on one device: it is written for {count}", module.name),
            ));
        }
        expanded.set_devices(Devices::replicated(module.devices().replicas));
    }
    expand_as(module, expanded, entry)
}

/// `expanded` has no computations yet, and the devices that it is to have.
fn expand_as(module: &Module, mut expanded: Module, entry: Role) -> Result<Module> {
    let mut versions = Vec::<Version>::with_capacity(module.len());
    for (id, computation) in module.iter() {
        let draws =
            entry != Role::Undrawn && computation.iter().any(|(_, instr)| draws(instr, &versions));
        let moved = |callee: &ComputationId| versions[callee.index()].id != *callee;
        let changes = |(_, instr): (InstrId, &Instr)| {
            is_composite(module, computation, instr, expanded.devices())
                || instr.op.callees().iter().any(moved)
        };
        let computation = if draws || computation.iter().any(changes) {
            Arc::new(rewrite(
                &mut expanded,
                (module, computation),
                &versions,
                draws,
                if id == module.entry_id() { entry } else { Role::Callee },
            )?)
        } else {
            Arc::clone(computation)
        };
        versions.push(Version { id: expanded.push(computation), draws });
    }
    Ok(expanded)
}

/// The expansion of one computation.
#[derive(Clone, Copy)]
struct Version {
    id: ComputationId,
    /// If so, it takes the stream as a last parameter, and gives a tuple of its result and the advanced stream.
    draws: bool,
}

fn draws(instr: &Instr, versions: &[Version]) -> bool {
    rng::is_draw(instr) || instr.op.callees().iter().any(|callee| versions[callee.index()].draws)
}

fn is_composite(
    module: &Module,
    computation: &Computation,
    instr: &Instr,
    devices: &Devices,
) -> bool {
    match &instr.op {
        Op::ReplicaId => devices.replicas == 1,
        Op::PartitionId => devices.partitions == 1,
        op if op.annotation_kind().is_some() => !devices.is_global,
        op if op.exchange_name().is_some() => devices.count() == 1,
        Op::BatchNorm(_)
        | Op::RngBitGenerator { .. }
        | Op::Collective(_)
        | Op::GetDimensionSize(_)
        | Op::Fusion { .. } => true,
        Op::ReduceWindow { .. } => suffixes::dimension(module, computation, instr).is_some(),
        Op::BitcastConvert(to) => {
            let (from, to) =
                (computation[instr.operands[0]].array().element_type().bit_width(), to.bit_width());
            from != to && from.min(to) < 8
        }
        Op::CustomCall(call) => {
            instr.operands.len() == 1
                && (call.target == "TopK" || ANNOTATIONS.contains(&&*call.target))
        }
        _ => false,
    }
}

fn rewrite(
    module: &mut Module,
    (old_module, old): (&Module, &Computation),
    versions: &[Version],
    has_stream: bool,
    role: Role,
) -> Result<Computation> {
    let mut new = Computation::with_capacity(old.name.clone(), old.len());
    let e = &mut Emitter::new(module, &mut new);
    let mut stream = has_stream
        .then(|| match role {
            Role::Callee => rng::Stream::open(e, Some(old.parameters().len())),
            Role::Entry | Role::Undrawn => rng::Stream::open(e, None),
            Role::SeededEntry => rng::Stream::seeded(e, old.parameters().len()),
        })
        .transpose()?;
    let mut values = Vec::<InstrId>::with_capacity(old.len());
    for (_, instr) in old.iter() {
        let operands: Operands =
            instr.operands.iter().map(|operand| values[operand.index()]).collect();
        let mut op = instr.op.clone();
        op.map_callees(|callee| versions[callee.index()].id);
        e.metadata = instr.metadata.clone();
        let value = match &mut stream {
            Some(stream) if draws(instr, versions) => {
                stream.thread_through(e, &instr.op, &operands, versions)?
            }
            _ if is_composite(old_module, old, instr, e.module.devices()) => {
                expand(e, op, &operands, instr)?
            }
            _ => e.computation.push(Instr { op, operands, ..instr.clone() }),
        };
        if *e.shape(value) != instr.shape {
            return Err(InferError::new(
                instr.op.name(),
                format!("gives {}, but its shape is {}", e.shape(value), instr.shape),
            ));
        }
        values.push(value);
    }
    let result = values[old.root().index()];
    let root = match stream {
        Some(stream) if role == Role::Callee => stream.pair_with(e, result)?,
        _ => result,
    };
    new.set_root(root);
    Ok(new)
}

fn expand(e: &mut Emitter<'_>, op: Op, operands: &[InstrId], instr: &Instr) -> Result {
    match op {
        Op::BatchNorm(norm) => batch_norm::expand(e, norm, operands),
        Op::RngBitGenerator { algorithm, shape } => {
            let (state, bits) = bit_generator::generate(e, algorithm, operands[0], &shape)?;
            e.add(Op::Tuple, &[state, bits])
        }
        Op::BitcastConvert(to) => sub_byte::bitcast_convert(e, operands[0], to),
        Op::ReduceWindow { .. } => suffixes::expand(e, op, operands),
        Op::Fusion { callee, .. } => e.add(Op::Call(callee), operands),
        Op::ReplicaId | Op::PartitionId => e.splat(&ArrayShape::scalar(ElementType::U32), 0),
        Op::GetDimensionSize(dimension) => {
            e.splat(instr.array(), e.array(operands[0])?.dims()[dimension] as u64)
        }
        Op::Collective(collective) => {
            let receive = |&sent: &InstrId| {
                if collective == (Collective::Permute { to_self: false }) {
                    e.splat(&e.array(sent)?, 0)
                } else {
                    Ok(sent)
                }
            };
            let received = operands.iter().map(receive).collect::<Result<Operands>>()?;
            if instr.shape.as_tuple().is_some() {
                e.add(Op::Tuple, &received)
            } else {
                Ok(received[0])
            }
        }
        Op::CustomCall(call) if call.target == "TopK" => {
            let k = call
                .shape
                .arrays()
                .first()
                .and_then(|values| values.dims().last().copied())
                .unwrap_or(0);
            e.add(Op::TopK { k, largest: true }, operands)
        }
        _ if op.as_exchange().is_some_and(|exchange| exchange.groups.is_empty()) => {
            e.splat(instr.array(), 0)
        }
        Op::CustomCall(_) => Ok(operands[0]),
        _ => unreachable!("{} is not composite", op.name()),
    }
}
