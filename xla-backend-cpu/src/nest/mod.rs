//! A fused group of ops as loops around expressions on single elements.
//!
//! Broadcasts, transposes, slices and the like have become index arithmetic here. Where one formula
//! cannot serve the whole result without a test on each element, as at the border of a pad, the
//! loops are cut into pieces with a formula each.

mod affine;
mod expand;
mod piece;
mod space;

use std::sync::Arc;

pub(crate) use affine::{Affine, Atom, AtomId, VarSet};
pub(crate) use expand::{expand, expand_results};
pub(crate) use piece::{Access, Accumulator, Expr, ExprId, Loop, Piece, Role, Store, TINY};

use crate::graph::NodeId;

pub(crate) struct Nest {
    /// They name buffers by position in the lists below, so equal work gives equal pieces.
    pub pieces: Arc<[Piece]>,
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<NodeId>,
}

impl Nest {
    /// Roughly how many cycles it runs for.
    pub fn cycles(&self) -> u64 {
        self.pieces.iter().map(Piece::cycles).fold(0, u64::saturating_add)
    }

    /// Whether an input is read only at the position at which an output is then written.
    pub fn reads_in_step(&self, input: usize, output: usize) -> bool {
        self.pieces.iter().all(|piece| {
            let written =
                piece.stores.iter().find(|store| store.output == output).map(|store| &store.at);
            let mut reads = piece.loads().filter(|access| access.buffer == input).peekable();
            reads.peek().is_none()
                || (piece.accumulators.is_empty() && reads.all(|read| Some(read.at) == written))
        })
    }
}
