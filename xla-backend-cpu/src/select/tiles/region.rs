//! Finds the ops that have to run tile by tile with a product.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use crate::fusion::cheap_nodes;
use crate::graph::{Fold, Graph, Kind, NodeId, Users};

/// Bounds the search from each product.
const MOST_NODES: usize = 400;
/// So many ops, as in a mask, are worth repeating in each tile to spare storing their result.
const MOST_REPEATED_OPS: u32 = 12;

pub(super) struct Region {
    pub product: NodeId,
    /// Which of its operands is to be kept out of memory.
    pub side: usize,
    /// The product, any that its operand comes from, and all that reads those before the region ends.
    pub members: BTreeSet<NodeId>,
    /// The members that are read from outside.
    pub outputs: Vec<NodeId>,
    /// Other arrays that may be computed by tiles: large ones that nothing else reads, and cheap ones.
    pub exclusive: FxHashSet<NodeId>,
    pub cheap: FxHashSet<NodeId>,
}

impl Region {
    pub fn last(&self) -> NodeId {
        *self.members.last().expect("the product is a member")
    }
}

pub(super) struct Finder<'a> {
    graph: &'a Graph,
    users: &'a Users,
    is_cheap: SecondaryMap<NodeId, bool>,
}

impl<'a> Finder<'a> {
    pub fn new(graph: &'a Graph, users: &'a Users) -> Self {
        Self { graph, users, is_cheap: cheap_nodes(graph, MOST_REPEATED_OPS) }
    }

    pub fn find(&self, product: NodeId, side: usize) -> Option<Region> {
        let (graph, operand) = (self.graph, self.graph[product].operands[side]);
        let sources = self.products_behind(operand)?;
        // Those products never store their operand, or widen it as they pack.
        if sources.is_empty()
            && (graph.streamed_side(product) == Some(side)
                || graph.narrow_source(graph.behind_views(operand)).is_some())
        {
            return None;
        }
        let members = self.members(product, &sources, graph[operand].count())?;
        let is_output = |&id: &NodeId| {
            self.users.is_result(id) || self.users.of(id).iter().any(|user| !members.contains(user))
        };
        let outputs = members.iter().copied().filter(is_output).collect();
        let (exclusive, cheap) = Default::default();
        let mut region = Region { product, side, members, outputs, exclusive, cheap };
        self.add_producers(&mut region, graph[operand].count());
        Some(region)
    }

    /// The products that `x` comes from through arrays of about its size.
    fn products_behind(&self, x: NodeId) -> Option<Vec<NodeId>> {
        let (mut products, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), vec![x]);
        while let Some(id) = pending.pop() {
            let node = &self.graph[id];
            if !can_be_cut(self.graph, id)
                || 2 * node.count() < self.graph[x].count()
                || !seen.insert(id)
            {
                continue;
            } else if self.is_product(id) {
                products.push(id);
            } else {
                pending.extend(&node.operands);
            }
        }
        (seen.len() <= MOST_NODES).then_some(products)
    }

    /// No large member may be read from outside. Nor may any member before the last, as all run then.
    fn members(
        &self,
        product: NodeId,
        sources: &[NodeId],
        large: usize,
    ) -> Option<BTreeSet<NodeId>> {
        let mut members = BTreeSet::new();
        members.extend(sources.iter().copied().chain([product]));
        let mut pending: Vec<_> = members.iter().copied().collect();
        // These join once a later node has.
        let mut later_users = BinaryHeap::new();
        while let Some(id) = pending.pop() {
            let is_kept_in = sources.contains(&id)
                || (!self.is_product(id) && 2 * self.graph[id].count() >= large && id < product);
            if (is_kept_in && self.users.is_result(id)) || members.len() > MOST_NODES {
                return None;
            }
            let users = self.users.of(id);
            later_users.extend(users.iter().copied().map(Reverse));
            let last = users.iter().filter(|_| is_kept_in).chain(members.last()).copied().max()?;
            while let Some(Reverse(user)) =
                later_users.peek().copied().filter(|user| user.0 <= last)
            {
                later_users.pop();
                if members.insert(user) {
                    pending.push(can_be_cut(self.graph, user).then_some(user)?);
                }
            }
        }
        Some(members)
    }

    fn add_producers(&self, region: &mut Region, large: usize) {
        let operands = |id: NodeId| {
            // A product's smaller operand is read whole by each tile.
            let least = if self.is_product(id) { large / 2 } else { large / 64 };
            self.graph[id]
                .operands
                .iter()
                .copied()
                .filter(move |&operand| self.graph[operand].count() >= least)
        };
        let mut pending: BinaryHeap<_> =
            region.members.iter().copied().flat_map(operands).collect();
        let mut seen: FxHashSet<_> = region.members.iter().copied().collect();
        while let Some(id) = pending.pop().filter(|_| seen.len() < 2 * MOST_NODES) {
            if !seen.insert(id) || !can_be_cut(self.graph, id) || self.is_product(id) {
                continue;
            }
            let is_inside =
                |user: &NodeId| region.members.contains(user) || region.exclusive.contains(user);
            let is_exclusive = !self.users.is_result(id) && self.users.of(id).iter().all(is_inside);
            let is_cheap = self.is_cheap[id] && !matches!(self.graph[id].kind, Kind::Fold(_));
            region.exclusive.extend(is_exclusive.then_some(id));
            region.cheap.extend(is_cheap.then_some(id));
            pending.extend(operands(id).filter(|_| is_exclusive || is_cheap));
        }
    }

    fn is_product(&self, id: NodeId) -> bool {
        matches!(self.graph[id].kind, Kind::Fold(Fold::Dot(_))) && !self.graph.is_unrolled(id)
    }
}

fn can_be_cut(graph: &Graph, id: NodeId) -> bool {
    use Kind::*;
    let is_known = matches!(
        graph[id].kind,
        Splat(_)
            | Iota(_)
            | Element(_)
            | Map(_)
            | Broadcast(_)
            | Reshape
            | Transpose(_)
            | Reverse(_)
            | Slice(_)
            | DynamicSlice
            | Concatenate(..)
            | Pad(_)
            | Gather(_)
            | Fold(self::Fold::Reduce(..) | self::Fold::Scan { .. } | self::Fold::Dot(_))
    );
    is_known && graph[id].parts == 0 && graph[id].count() > 0
}
