//! Runs a product tile by tile together with what makes its operand, which then never exists whole.
//!
//! That operand may be weights that are widened from a few bits, or attention's scores, which come from
//! another product through any ops that work row by row. `region` finds those ops, `axes` the dimensions
//! along which all of them can be cut, and `body` builds the graph of one tile.

mod axes;
mod body;
mod region;

use std::cmp::Reverse;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use xla_hlo::ordering::Order;

use self::body::Tiled;
use self::region::Finder;
use crate::graph::{Fold, Graph, Kind, Node, NodeId, Opaque, Users};

/// A smaller operand stays in the cache anyway.
const LEAST_BYTES: usize = 2 << 20;

/// The graph with its regions as [`Opaque::Tiles`]. `finish` completes the graph of a tile.
pub(super) fn cut(graph: Graph, finish: &dyn Fn(Graph) -> Graph) -> Graph {
    let large_sides = |(id, node): (NodeId, &Node)| {
        let is_product = matches!(node.kind, Kind::Fold(Fold::Dot(_))) && !graph.is_unrolled(id);
        let is_large = |operand: NodeId| {
            graph[operand].shape.byte_size() >= LEAST_BYTES
                && !graph[graph.behind_views(operand)].is_stored()
        };
        [0, 1].map(|side| (is_product && is_large(node.operands[side])).then_some((id, side)))
    };
    let mut candidates: Vec<_> = graph.nodes.iter().flat_map(large_sides).flatten().collect();
    if candidates.is_empty() {
        return graph;
    }
    // A product is in one region only. Attention's scores matter more than the queries that make them.
    candidates
        .order_by_key(|&(id, side)| Reverse(graph[graph[id].operands[side]].shape.byte_size()));
    let users = Users::new(&graph);
    let (finder, mut is_taken) = (Finder::new(&graph, &users), SecondaryMap::<NodeId, bool>::new());
    let mut regions = Vec::new();
    for (product, side) in candidates.into_iter().filter(|&(product, _)| users.is_read(product)) {
        if let Some(region) = finder
            .find(product, side)
            .filter(|region| region.members.iter().all(|&id| !is_taken[id]))
            && let Some(tiled) = Tiled::new(&graph, &region)
        {
            region.members.iter().for_each(|&id| is_taken[id] = true);
            regions.push((region.last(), tiled));
        }
    }
    regions.order_by_key(|region| Reverse(region.0));

    let (mut new, mut new_ids) =
        (Graph::default(), SecondaryMap::with_default(NodeId::from_u32(0)));
    for (id, node) in graph.nodes {
        if let Some((_, Tiled { inputs, outputs, bodies })) =
            regions.pop_if(|region| region.0 == id)
        {
            let bodies = bodies.into_iter().map(|(body, count)| (Arc::new(finish(body)), count));
            let kind = Kind::Opaque(Opaque::Tiles(bodies.collect()));
            let operands = inputs.iter().map(|&input| new_ids[input]).collect();
            let (shape, metadata) = (outputs[0].1.clone(), node.metadata);
            let whole = new.nodes.push(Node {
                kind,
                operands,
                shape,
                parts: outputs.len(),
                metadata: metadata.clone(),
            });
            for (part, (old, shape)) in outputs.into_iter().enumerate() {
                let (kind, operands) = (Kind::Part(part), [whole][..].into());
                new_ids[old] = new.nodes.push(Node {
                    kind,
                    operands,
                    shape,
                    parts: 0,
                    metadata: metadata.clone(),
                });
            }
        } else if !is_taken[id]
            && (users.is_read(id) || node.is_stored() || node.parts > 0 || node.has_side_effect())
        {
            let operands = node.operands.iter().map(|&operand| new_ids[operand]).collect();
            new_ids[id] = new.nodes.push(Node { operands, ..node });
        }
    }
    [new.parameters, new.results] =
        [graph.parameters, graph.results].map(|ids| ids.iter().map(|&id| new_ids[id]).collect());
    new
}
