//! The kernels formed so far, and when two may become one.
//!
//! A kernel runs at the position of its latest root. Moving an earlier one there is sound if
//! nothing between the two reads its results, so no merge can make a cycle.

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use xla_hlo::ordering::Order;

use super::Group;
use crate::graph::NodeId;

/// Bounds the time to compile one kernel, and the values that it keeps alive.
const MOST_OPS: usize = 600;
/// More streams of stores than this outrun the CPU's write buffers.
const MOST_RESULTS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct GroupId(u32);
entity_impl!(GroupId);

/// A [`Group`] that may still grow.
struct Forming {
    roots: Vec<NodeId>,
    size: usize,
    /// Whether it can take more roots of its size, and run later than it would.
    is_open: bool,
    /// The first position at which another kernel reads a result.
    deadline: u32,
    merged_into: Option<GroupId>,
}

#[derive(Default)]
pub(super) struct Groups(PrimaryMap<GroupId, Forming>);

impl Groups {
    pub fn open(&mut self, root: NodeId, is_open: bool) -> GroupId {
        self.0.push(Forming {
            roots: vec![root],
            size: 0,
            is_open,
            deadline: u32::MAX,
            merged_into: None,
        })
    }

    /// The kernel that this one is now part of.
    pub fn find(&self, mut id: GroupId) -> GroupId {
        while let Some(into) = self.0[id].merged_into {
            id = into;
        }
        id
    }

    pub fn position(&self, id: GroupId) -> u32 {
        self.0[id].roots[0].as_u32()
    }

    pub fn is_full(&self, id: GroupId) -> bool {
        self.0[id].size >= MOST_OPS
    }

    pub fn grow(&mut self, id: GroupId, ops: usize) {
        self.0[id].size += ops;
    }

    pub fn finish_before(&mut self, id: GroupId, position: u32) {
        self.0[id].deadline = self.0[id].deadline.min(position);
    }

    /// Adds a root if there is room, and says whether there was.
    pub fn join(&mut self, id: GroupId, root: NodeId) -> bool {
        let kernel = &mut self.0[id];
        let has_room =
            kernel.is_open && kernel.roots.len() < MOST_RESULTS && kernel.size < MOST_OPS;
        kernel.roots.extend(has_room.then_some(root));
        has_room
    }

    /// Merges as many as possible of some kernels that have the same number of elements.
    pub fn merge(&mut self, mut ids: SmallVec<[GroupId; 4]>) {
        ids.iter_mut().for_each(|id| *id = self.find(*id));
        ids.retain(|id| self.0[*id].is_open);
        ids.order_by_key(|&id| std::cmp::Reverse(self.position(id)));
        ids.dedup();
        let Some((&first, rest)) = ids.split_first() else { return };
        let mut host = first;
        for &id in rest {
            let (earlier, later) = (&self.0[id], &self.0[host]);
            if earlier.deadline <= self.position(host)
                || earlier.size + later.size > MOST_OPS
                || earlier.roots.len() + later.roots.len() > MOST_RESULTS
            {
                host = id;
                continue;
            }
            let (roots, size, deadline) = (earlier.roots.clone(), earlier.size, earlier.deadline);
            self.0[id].merged_into = Some(host);
            self.0[host].roots.extend(roots);
            self.grow(host, size);
            self.finish_before(host, deadline);
        }
    }

    pub fn into_groups(self) -> Vec<Group> {
        let whole = self.0.into_iter().rev().filter(|(_, kernel)| kernel.merged_into.is_none());
        let group = |(_, Forming { mut roots, size, .. })| {
            roots.order_by_key(|&root| std::cmp::Reverse(root));
            Group { roots, size }
        };
        whole.map(group).collect()
    }
}
