//! Collectives as files have them: with several operands, any reducer, and four ways to number devices.

use xla_shape::{Dims, Shape};

use super::Census;
use crate::interchange::Result;
use crate::ordering::Order;
use crate::{
    Axis, Collective, Emitter, Exchange, ExchangeKind, InferError, InstrId, MAX_DEVICES, Op,
    Sharding,
};

/// A collective's groups, or a permute's pairs, and what their numbers mean.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grouping {
    /// With none, a collective has one group of everybody.
    pub groups: Vec<Vec<usize>>,
    /// Its channel, or 0.
    pub channel: usize,
    /// `use_global_device_ids`.
    pub uses_global_ids: bool,
}

impl Grouping {
    /// What a collective on one device has.
    pub fn on_one_device(collective: Collective) -> Self {
        let to_self = collective == Collective::Permute { to_self: true };
        Self { groups: to_self.then(|| vec![0, 0]).into_iter().collect(), ..Self::default() }
    }
}

/// A collective that is being read.
pub struct ReadCollective {
    /// What it would be on one device.
    pub collective: Collective,
    /// Who takes part.
    pub grouping: Grouping,
    /// The dimension along which StableHLO's `all_to_all` joins.
    pub join: Option<usize>,
    /// Whether it is a `-start`, whose result holds the operands too.
    pub is_start: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Numbering {
    /// Each partition forms its own groups.
    Replicas,
    /// Each replica forms its own groups.
    Partitions,
    /// A group takes in all the partitions of its replicas.
    WholeReplicas,
    Devices,
}

impl ReadCollective {
    /// Appends the collective, for which the file gives the shape `declared`.
    pub fn emit(
        &self,
        e: &mut Emitter<'_>,
        census: &mut Census,
        operands: &[InstrId],
        declared: Option<&Shape>,
    ) -> Result {
        if self.is_start {
            let result = self.emit_at_once(
                e,
                census,
                operands,
                declared.and_then(|shape| shape.subshape(&[1])),
            )?;
            return started(e, operands, result, declared);
        }
        self.emit_at_once(e, census, operands, declared)
    }

    fn emit_at_once(
        &self,
        e: &mut Emitter<'_>,
        census: &mut Census,
        operands: &[InstrId],
        declared: Option<&Shape>,
    ) -> Result {
        let fail = |reason| InferError::new(self.collective.name(), reason);
        let arrays = operands.iter().map(|&x| e.array(x)).collect::<Result<Vec<_>>>()?;
        let sizes = [arrays.first(), declared.and_then(|shape| shape.arrays().first().copied())];
        let [before, after] = sizes.map(|shape| shape.map_or(0, |shape| shape.element_count()));
        let named = self.grouping.groups.iter().flatten().max().map(|last| last.saturating_add(1));
        let needed = named.or(before.max(after).checked_div(before.min(after))).unwrap_or(1);
        let groups = self.devices(e, census, needed, named.is_some()).map_err(fail)?;
        if e.module.devices().count() == 1 || operands.is_empty() {
            return e.add(Op::Collective(self.collective), operands);
        }
        if self.collective == (Collective::AllToAll { dimension: None }) {
            return all_to_all_of_tuple(e, operands, groups);
        }
        let mut results = Vec::new();
        for &x in operands {
            results.push(on_one_array(e, self.collective, self.join, x, &groups)?);
        }
        if let [only] = results[..] { Ok(only) } else { e.add(Op::Tuple, &results) }
    }

    /// The groups as device numbers.
    fn devices(
        &self,
        e: &mut Emitter<'_>,
        census: &mut Census,
        needed: usize,
        is_named: bool,
    ) -> std::result::Result<Vec<Vec<usize>>, String> {
        let numbering = match self.collective {
            _ if self.grouping.channel == 0 => Numbering::Replicas,
            Collective::AllToAll { .. } | Collective::Permute { .. } | Collective::Broadcast => {
                Numbering::Partitions
            }
            _ if self.grouping.uses_global_ids => Numbering::Devices,
            _ => Numbering::WholeReplicas,
        };
        let (replicas, partitions) = match numbering {
            Numbering::WholeReplicas if !is_named => (needed.div_ceil(census.partitions()), 1),
            Numbering::Replicas | Numbering::WholeReplicas => (needed, 1),
            Numbering::Partitions => (1, needed),
            Numbering::Devices => (1, needed.div_ceil(census.replicas())),
        };
        census.suggest(e.module, replicas, partitions)?;
        census.talks_across_partitions |= numbering != Numbering::Replicas;
        let (replicas, partitions) = (census.replicas(), census.partitions());
        let (what, count) = match numbering {
            Numbering::Replicas | Numbering::WholeReplicas => ("replica", replicas),
            Numbering::Partitions => ("partition", partitions),
            Numbering::Devices => ("device", replicas * partitions),
        };
        if is_named && needed > count {
            return Err(format!("names {what} {}, but the module has {count}", needed - 1));
        }
        let everybody = [(0..count).collect()];
        let groups: &[Vec<usize>] = match self.collective {
            Collective::Permute { .. } => &self.grouping.groups,
            _ if !is_named => &everybody,
            _ => &self.grouping.groups,
        };
        if groups.iter().map(Vec::len).sum::<usize>() > 2 * count {
            return Err(format!("names a {what} twice"));
        }
        let copies = |count: usize, step: usize, scale: usize| {
            let copy = |i: usize| {
                groups
                    .iter()
                    .map(move |group| group.iter().map(|id| id * scale + i * step).collect())
            };
            (0..count).flat_map(copy).collect()
        };
        Ok(match numbering {
            Numbering::Replicas => copies(partitions, 1, partitions),
            Numbering::Partitions => copies(replicas, partitions, 1),
            Numbering::Devices => groups.to_vec(),
            Numbering::WholeReplicas => {
                let whole = |group: &Vec<usize>| {
                    (0..partitions)
                        .flat_map(|p| group.iter().map(move |replica| replica * partitions + p))
                        .collect()
                };
                groups.iter().map(whole).collect()
            }
        })
    }
}

/// `collective` among these groups of devices.
pub(crate) fn on_one_array(
    e: &mut Emitter<'_>,
    collective: Collective,
    join: Option<usize>,
    x: InstrId,
    groups: &[Vec<usize>],
) -> Result {
    let kind = match collective {
        Collective::AllReduce { reducer } => return e.reduce_across(x, reducer, None, groups),
        Collective::ReduceScatter { dimension, reducer } => {
            return e.reduce_across(x, reducer, Some(dimension), groups);
        }
        Collective::AllToAll { dimension } => {
            let split = dimension.unwrap_or(0);
            return e.all_to_all(x, split, join.unwrap_or(split), groups);
        }
        Collective::AllGather { dimension } => ExchangeKind::AllGather(dimension),
        Collective::Permute { .. } => ExchangeKind::Permute,
        Collective::Broadcast => ExchangeKind::Broadcast,
    };
    e.exchange(x, &Exchange::new(kind, groups.to_vec()))
}

/// Operand `i` goes to member `i`, and result `i` comes from there.
fn all_to_all_of_tuple(
    e: &mut Emitter<'_>,
    operands: &[InstrId],
    groups: Vec<Vec<usize>>,
) -> Result {
    let shape = e.array(operands[0])?;
    if groups.iter().any(|group| group.len() != operands.len())
        || operands.iter().any(|&x| e.shape(x) != e.shape(operands[0]))
    {
        return Err(InferError::new(
            "all-to-all",
            "needs operands of one shape, as many as a group has members",
        ));
    }
    let row = [&[1], shape.dims()].concat();
    let rows = operands.iter().map(|&x| e.reshape(x, &row)).collect::<Result<Vec<_>>>()?;
    let stacked = e.add(Op::Concatenate(0), &rows)?;
    let received = e.exchange(stacked, &Exchange::new(ExchangeKind::AllToAll(0), groups))?;
    let mut results = Vec::new();
    for member in 0..operands.len() {
        let row = e.slice_in_dim(received, 0, member..member + 1)?;
        results.push(e.reshape(row, shape.dims())?);
    }
    e.add(Op::Tuple, &results)
}

/// The opcode that an asynchronous one stands for, and whether it is a start whose result is a tuple of the operands,
/// the result and scratch values. Here a start does all the work, so its end is a `get-tuple-element` of index 1.
pub fn asynchronous_part(opcode: &str) -> (&str, bool) {
    const COLLECTIVES: [&str; 6] = [
        "all-gather",
        "all-to-all",
        "async",
        "collective-broadcast",
        "collective-permute",
        "reduce-scatter",
    ];
    match opcode.rsplit_once('-') {
        Some(("all-reduce", "start")) => ("all-reduce", false),
        Some(("all-reduce", "done")) => ("copy", false),
        Some((base, "start")) if COLLECTIVES.contains(&base) => (base, true),
        Some((base, "update")) if COLLECTIVES.contains(&base) => ("copy", false),
        Some((base, "done")) if COLLECTIVES.contains(&base) => ("async-done", false),
        _ => (opcode, false),
    }
}

/// The value of a start that has given `result`.
pub(crate) fn started(
    e: &mut Emitter<'_>,
    operands: &[InstrId],
    result: InstrId,
    declared: Option<&Shape>,
) -> Result {
    let declared = declared.and_then(Shape::as_tuple).unwrap_or_default();
    let inputs = match operands {
        &[only] if declared.first().is_none_or(|first| first.is_compatible(e.shape(only))) => only,
        _ => e.add(Op::Tuple, operands)?,
    };
    let mut elements = vec![inputs, result];
    for scratch in declared.iter().skip(2).filter_map(Shape::as_array) {
        elements.push(e.splat(scratch, 0)?);
    }
    e.add(Op::Tuple, &elements)
}

/// The numbers from 0, reshaped to `dims`, transposed and flattened. An empty `permutation` leaves them in order.
pub fn iota_list(dims: &[usize], permutation: &[usize]) -> std::result::Result<Vec<usize>, String> {
    let count = dims.iter().fold(1usize, |count, size| count.saturating_mul(*size));
    let order: Dims =
        if permutation.is_empty() { (0..dims.len()).collect() } else { permutation.into() };
    let mut sorted = order.clone();
    sorted.order();
    if !(1..=MAX_DEVICES).contains(&count)
        || dims.len() > 64
        || !sorted.into_iter().eq(0..dims.len())
    {
        return Err(format!("a list of devices must be a transposed array of 1 to {MAX_DEVICES}"));
    }
    let axes: Vec<_> =
        order.iter().map(|&d| Axis::new(dims[d + 1..].iter().product(), dims[d])).collect();
    Ok(Axis::groups(&axes, count).concat())
}

/// The devices that differ only along `axes`, in a mesh of `count` that has those in `order`, if it is not empty.
pub fn mesh_groups(
    axes: Vec<Axis>,
    count: usize,
    order: &[usize],
) -> std::result::Result<Vec<Vec<usize>>, String> {
    let order = (!order.is_empty()).then(|| order.into());
    let along = Sharding { dimensions: vec![axes], order, ..Sharding::default() };
    along.check(1, count).map_err(|_| "the groups' axes or devices do not suit their mesh")?;
    let mut groups = Axis::groups(along.axes(0), count);
    if let Some(order) = &along.order {
        groups.iter_mut().flatten().for_each(|position| *position = order[*position]);
    }
    Ok(groups)
}
