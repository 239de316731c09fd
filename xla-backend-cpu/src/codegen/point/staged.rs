//! A tile on the stack that holds a part of a transposed operand.

use xla_jit::Address;

use super::Span;
use crate::nest::Affine;

/// A tile's extent along the operand's rows, and along the result's.
pub(crate) const TILE: (i64, i64) = (16, 128);

/// The current tile of one load.
#[derive(Clone)]
pub(in crate::codegen) struct Staged<'b> {
    pub input: usize,
    pub index: Affine,
    /// Where the element at which both variables are 0 would lie.
    pub origin: Address<'b>,
    /// The variables that run along the result's rows, and along the operand's.
    pub across: usize,
    pub minor: usize,
}

impl<'b> Staged<'b> {
    /// Where the tile has the lanes of a point.
    pub fn address(&self, spans: &[Span<'b>]) -> Address<'b> {
        let (pitch, _) = TILE;
        self.origin
            .indexed(spans[self.minor].start, 1)
            .indexed(spans[self.across].start, pitch)
            .stride(pitch)
    }
}
