//! Follows a dimension through the ops of a region.

use std::collections::BTreeMap;

use xla_hlo::{PadDim, SliceDim};

use super::region::Region;
use crate::gcd;
use crate::graph::{Fold, Graph, Kind, NodeId};

/// What a slice of a result, along one dimension, needs of an operand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// The same share of this dimension.
    Share(usize),
    /// All of it, as it does not vary that way.
    Whole,
    /// Something else, so the op cannot be cut that way.
    Other,
}

/// What a slice of a node along dimension `d` needs of the operand at `position`.
pub(super) fn need(graph: &Graph, id: NodeId, d: usize, position: usize) -> Need {
    let (node, dims) = (&graph[id], graph[graph[id].operands[position]].dims());
    let same_if = |holds: bool| if holds { Need::Share(d) } else { Need::Other };
    let share_or_whole = |found: Option<usize>| found.map_or(Need::Whole, Need::Share);
    let others =
        |taken: &dyn Fn(&usize) -> bool, nth: usize| (0..dims.len()).filter(|d| !taken(d)).nth(nth);
    match &node.kind {
        Kind::Element(_) | Kind::Map(_) => Need::Share(d),
        Kind::Broadcast(dimensions) => {
            share_or_whole(dimensions.iter().position(|&each| each == d))
        }
        Kind::Transpose(permutation) => Need::Share(permutation[d]),
        // Two dimensions with as much outside them are cut alike.
        Kind::Reshape => {
            let outside = |dims: &[usize]| dims.iter().product::<usize>();
            let fits =
                |&e: &usize| dims[e] > 1 && outside(&dims[..e]) == outside(&node.dims()[..d]);
            (0..dims.len()).find(fits).map_or(Need::Other, Need::Share)
        }
        Kind::Reverse(dimensions) => same_if(!dimensions.contains(&d)),
        Kind::Slice(ranges) => same_if(ranges[d] == SliceDim::from(0..dims[d])),
        Kind::Concatenate(dimension, _) => same_if(*dimension != d),
        Kind::DynamicSlice | Kind::Pad(_) | Kind::Fold(Fold::Reduce(..) | Fold::Scan { .. })
            if position > 0 =>
        {
            Need::Whole
        }
        Kind::DynamicSlice => same_if(dims[d] == node.dims()[d]),
        Kind::Pad(padding) => same_if(padding[d] == PadDim::default()),
        // A lookup in a table, as of a bias by relative position.
        Kind::Gather(gather)
            if gather.offset_dims.contains(&d) || !gather.operand_batching_dims.is_empty() =>
        {
            Need::Other
        }
        Kind::Gather(_) if position == 0 => Need::Whole,
        Kind::Gather(gather) => {
            Need::Share(d - gather.offset_dims.iter().filter(|&&each| each < d).count())
        }
        Kind::Fold(Fold::Reduce(dimensions, _)) => {
            share_or_whole(others(&|d| dimensions.contains(d), d))
        }
        Kind::Fold(Fold::Scan { dimension, .. }) => same_if(*dimension != d),
        Kind::Fold(Fold::Dot(dot)) => {
            let (batch, contracting) =
                [(&dot.lhs_batch, &dot.lhs_contracting), (&dot.rhs_batch, &dot.rhs_contracting)]
                    [position];
            let first_free =
                [batch.len(), graph[node.operands[0]].shape.rank() - contracting.len()][position];
            let free = || {
                others(
                    &|d| batch.contains(d) || contracting.contains(d),
                    d.checked_sub(first_free)?,
                )
            };
            share_or_whole(batch.get(d).copied().or_else(free))
        }
        _ => Need::Other,
    }
}

/// A way to cut every member of a region.
pub(super) struct Axis {
    /// The dimension of each.
    pub dimensions: BTreeMap<NodeId, usize>,
    /// The length in the product's operand, and what tiles must be multiples of there.
    pub length: usize,
    pub unit: usize,
    pub is_batch: bool,
}

impl Axis {
    /// The one that runs along dimension `d` of the product's result.
    pub fn new(graph: &Graph, region: &Region, d: usize) -> Option<Self> {
        let product = &graph[region.product];
        let is_along = matches!(need(graph, region.product, d, region.side), Need::Share(_));
        let length = Some(product.dims()[d]).filter(|&length| length > 1 && is_along)?;
        let (mut dimensions, mut pending) = (BTreeMap::new(), vec![(region.product, d)]);
        while let Some((id, d)) = pending.pop() {
            match dimensions.insert(id, d) {
                Some(known) if known == d => continue,
                Some(_) => return None,
                None => {}
            }
            for (position, operand) in graph[id].operands.iter().enumerate() {
                match (need(graph, id, d, position), region.members.contains(operand)) {
                    (Need::Share(e), true) => pending.push((*operand, e)),
                    (Need::Other, _) | (Need::Whole, true) => return None,
                    _ => {}
                }
            }
            for &user in region.members.range(id..) {
                for position in
                    (0..graph[user].operands.len()).filter(|&each| graph[user].operands[each] == id)
                {
                    let leads_here = |&e: &usize| {
                        graph[user].dims()[e] > 1
                            && need(graph, user, e, position) == Need::Share(d)
                    };
                    pending.push((user, (0..graph[user].shape.rank()).find(leads_here)?));
                }
            }
        }
        let lengths = dimensions.iter().flat_map(|(&id, &d)| {
            let shares = (0..graph[id].operands.len()).filter_map(move |position| {
                match need(graph, id, d, position) {
                    Need::Share(e) => Some(graph[graph[id].operands[position]].dims()[e]),
                    _ => None,
                }
            });
            shares.chain([graph[id].dims()[d]])
        });
        let unit = length / lengths.fold(length, gcd);
        let is_batch = need(graph, region.product, d, 1 - region.side) != Need::Whole;
        (dimensions.len() == region.members.len()).then_some(Self {
            dimensions,
            length,
            unit,
            is_batch,
        })
    }
}
