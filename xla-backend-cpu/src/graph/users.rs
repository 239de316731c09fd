//! Who reads each node.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{Graph, NodeId};

/// Only nodes that lead to a result or a side effect count.
pub(crate) struct Users {
    lists: SecondaryMap<NodeId, SmallVec<[NodeId; 2]>>,
    is_result: SecondaryMap<NodeId, bool>,
}

impl Users {
    pub fn new(graph: &Graph) -> Self {
        let mut users = Self {
            lists: SecondaryMap::with_capacity(graph.nodes.len()),
            is_result: SecondaryMap::new(),
        };
        graph.results.iter().for_each(|&result| users.is_result[result] = true);
        for (id, node) in graph.nodes.iter().rev() {
            if users.is_read(id) || node.has_side_effect() {
                node.operands.iter().for_each(|&operand| users.lists[operand].push(id));
            }
        }
        users
    }

    /// The latest first, once for each time that it is an operand.
    pub fn of(&self, id: NodeId) -> &[NodeId] {
        &self.lists[id]
    }

    pub fn is_result(&self, id: NodeId) -> bool {
        self.is_result[id]
    }

    pub fn is_read(&self, id: NodeId) -> bool {
        self.is_result[id] || !self.lists[id].is_empty()
    }
}
