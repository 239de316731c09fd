//! Finds the arrays that cost no more to compute again than to load.

use cranelift_entity::SecondaryMap;

use crate::graph::{Graph, Kind, NodeId};

const MOST_VIEWS: u32 = 6;

/// What computing a node from stored arrays takes.
#[derive(Clone, Copy, Default)]
struct Recipe {
    ops: u32,
    views: u32,
    bytes_read: usize,
}

/// Whether an op only changes which element of its first operand is read.
pub(super) fn is_view(kind: &Kind) -> bool {
    use Kind::{Broadcast, DynamicSlice, Reshape, Reverse, Slice, Transpose};
    matches!(kind, Broadcast(_) | Reshape | Transpose(_) | Reverse(_) | Slice(_) | DynamicSlice)
}

/// Those that take up to `most_ops`, and read little more than their own size.
pub(crate) fn cheap_nodes(graph: &Graph, most_ops: u32) -> SecondaryMap<NodeId, bool> {
    let mut recipes = SecondaryMap::<NodeId, Option<Recipe>>::with_capacity(graph.nodes.len());
    let mut is_cheap = SecondaryMap::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter() {
        let bytes = node.shape.byte_size();
        let loaded = |bytes_read| Some(Recipe { bytes_read, ..Recipe::default() });
        let recipe = match &node.kind {
            Kind::Splat(_) | Kind::Iota(_) => loaded(0),
            Kind::Fold(_) if graph.is_unrolled(id) => None,
            Kind::Fold(_) | Kind::Items(_) | Kind::Update | Kind::Scatter(..) => loaded(bytes),
            _ if node.is_stored() => loaded(bytes),
            // What a broadcast repeats is stored, unless it is cheap itself.
            Kind::Broadcast(_) if graph[node.operands[0]].count() < node.count() => {
                recipes[node.operands[0]].or(loaded(graph[node.operands[0]].shape.byte_size()))
            }
            kind if is_view(kind) => recipes[node.operands[0]].map(|inner| Recipe {
                views: inner.views + 1,
                bytes_read: inner.bytes_read.min(bytes),
                ..inner
            }),
            Kind::Element(op) => node.operands.iter().try_fold(
                Recipe { ops: op.cost(node.ty()), ..Recipe::default() },
                |sum, &operand| {
                    let Recipe { ops, views, bytes_read } = recipes[operand]?;
                    Some(Recipe {
                        ops: sum.ops + ops,
                        views: sum.views.max(views),
                        bytes_read: sum.bytes_read.saturating_add(bytes_read),
                    })
                },
            ),
            _ => None,
        };
        recipes[id] = recipe.filter(|r| {
            r.ops <= most_ops && r.views <= MOST_VIEWS && r.bytes_read <= bytes + bytes / 4
        });
        is_cheap[id] = recipes[id].is_some();
    }
    is_cheap
}
