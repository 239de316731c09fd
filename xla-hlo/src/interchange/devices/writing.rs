//! Exchanges and annotations as XLA's ops, with what those cannot hold noted beside them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_shape::Shape;

use super::{Grouping, Tiling};
use crate::{
    Annotation, Collective, Computation, ComputationId, CustomCall, Devices, Emitter, Exchange,
    ExchangeKind, Instr, InstrId, Module, Op, Sharding,
};

#[derive(Default)]
pub(crate) struct Notes {
    pub groupings: FxHashMap<(ComputationId, InstrId), Grouping>,
    /// One for each leaf.
    pub tilings: FxHashMap<(ComputationId, InstrId), Vec<Tiling>>,
}

impl Notes {
    /// Respells a valid module for several devices. Its instructions keep their ids. The result is fit only to be written.
    pub fn take(old: &Module) -> (Module, Self) {
        let (mut module, mut notes, devices) =
            (old.without_computations(), Self::default(), old.devices());
        let (mut ids, mut reducers) = (Vec::new(), FxHashMap::default());
        for (old_id, computation) in old.iter() {
            let mut new = Computation::with_capacity(computation.name.clone(), computation.len());
            let (mut groupings, mut tilings) = (Vec::new(), Vec::new());
            for (id, instr) in computation.iter() {
                let mut instr = instr.clone();
                instr.op.map_callees(|callee| ids[callee.index()]);
                if let Some(exchange) = instr.op.as_exchange() {
                    let element = Shape::scalar(instr.array().element_type());
                    let reducer = |op| {
                        *reducers
                            .entry((op, element.clone()))
                            .or_insert_with(|| reducer(&mut module, op, &element))
                    };
                    instr.op = Op::Collective(collective(exchange.kind, reducer));
                    groupings.push((
                        id,
                        grouping(exchange, devices, 1 + notes.groupings.len() + groupings.len()),
                    ));
                } else if let Some(annotation) = instr.op.as_annotation() {
                    instr.op = custom_call(&annotation, &instr.shape);
                    tilings.push((
                        id,
                        tilings_of(&instr.shape, devices, |leaf| annotation.sharding(leaf)),
                    ));
                }
                new.push(instr);
            }
            new.set_root(computation.root());
            if old_id == old.entry_id() {
                note_interface(&mut new, devices, &mut tilings);
            }
            let owner = module.push(new);
            notes
                .groupings
                .extend(groupings.into_iter().map(|(id, grouping)| ((owner, id), grouping)));
            notes.tilings.extend(tilings.into_iter().map(|(id, tilings)| ((owner, id), tilings)));
            ids.push(owner);
        }
        (module, notes)
    }
}

fn note_interface(
    entry: &mut Computation,
    devices: &Devices,
    tilings: &mut Vec<(InstrId, Vec<Tiling>)>,
) {
    let is_known = |tilings: &[Tiling]| tilings.iter().any(|tiling| *tiling != Tiling::Unknown);
    let mut first = 0;
    for &id in entry.parameters() {
        let own = tilings_of(&entry[id].shape, devices, |leaf| {
            devices.parameters.get(first + leaf)?.as_ref()
        });
        first += entry[id].shape.leaves().len();
        tilings.extend(is_known(&own).then_some((id, own)));
    }
    let (root, shape) = (entry.root(), entry.result_shape().clone());
    let own = tilings_of(&shape, devices, |leaf| devices.results.get(leaf)?.as_ref());
    let has_another =
        tilings.iter().any(|(id, _)| *id == root) || matches!(entry[root].op, Op::Parameter { .. });
    if has_another {
        let copy = entry.push(Instr::new(Op::Copy, &[root], shape));
        entry.set_root(copy);
    }
    tilings.extend(is_known(&own).then_some((entry.root(), own)));
}

fn tilings_of<'a>(
    shape: &Shape,
    devices: &Devices,
    sharding: impl Fn(usize) -> Option<&'a Sharding>,
) -> Vec<Tiling> {
    let mut ranks: Vec<_> = shape
        .leaves()
        .iter()
        .map(|(_, leaf)| leaf.as_array().map_or(0, |array| array.rank()))
        .collect();
    // XLA gives an empty tuple one sharding.
    ranks.resize(ranks.len().max(1), 0);
    ranks
        .iter()
        .enumerate()
        .map(|(leaf, &rank)| Tiling::of(sharding(leaf), rank, devices.partitions))
        .collect()
}

fn custom_call(annotation: &Annotation, shape: &Shape) -> Op {
    let open: Vec<_> = annotation
        .shardings
        .iter()
        .take(1)
        .flat_map(|first| &first.open)
        .map(usize::to_string)
        .collect();
    let config = if open.is_empty() {
        String::new()
    } else {
        format!("unspecified_dims=[{}]", open.join(","))
    };
    let target = annotation.kind.target().into();
    Op::CustomCall(Arc::new(CustomCall {
        target,
        shape: shape.clone(),
        backend_config: config.into(),
        has_side_effect: false,
    }))
}

fn reducer(module: &mut Module, op: crate::BinaryOp, element: &Shape) -> ComputationId {
    let mut unused = Computation::new("");
    let made = Emitter::new(module, &mut unused).subcomputation(
        op.name(),
        &[element.clone(), element.clone()],
        |e, p| e.binary(op, p[0], p[1]),
    );
    made.expect("the verifier has checked that the op suits the type")
}

fn collective(
    kind: ExchangeKind,
    mut reducer: impl FnMut(crate::BinaryOp) -> ComputationId,
) -> Collective {
    match kind {
        ExchangeKind::AllReduce(op) => Collective::AllReduce { reducer: reducer(op) },
        ExchangeKind::AllGather(dimension) => Collective::AllGather { dimension },
        ExchangeKind::ReduceScatter(op, dimension) => {
            Collective::ReduceScatter { dimension, reducer: reducer(op) }
        }
        ExchangeKind::AllToAll(dimension) => Collective::AllToAll { dimension: Some(dimension) },
        ExchangeKind::Permute => Collective::Permute { to_self: false },
        ExchangeKind::Broadcast => Collective::Broadcast,
    }
}

fn grouping(
    Exchange { kind, mut groups }: Exchange,
    devices: &Devices,
    channel: usize,
) -> Grouping {
    let partitions = devices.partitions;
    let stays_in_partition = groups
        .iter()
        .all(|group| group.iter().all(|device| device % partitions == group[0] % partitions));
    let first_partition = || groups.iter().filter(|group| group[0] % partitions == 0);
    if partitions == 1
        || (devices.replicas > 1
            && stays_in_partition
            && first_partition().count() * partitions == groups.len())
    {
        let groups = first_partition()
            .map(|group| group.iter().map(|device| device / partitions).collect())
            .collect();
        return Grouping { groups, channel: 0, uses_global_ids: false };
    }
    let uses_global_ids = matches!(
        kind,
        ExchangeKind::AllReduce(_) | ExchangeKind::AllGather(_) | ExchangeKind::ReduceScatter(..)
    );
    groups.retain(|group| uses_global_ids || group[0] < partitions);
    Grouping { groups, channel, uses_global_ids }
}
