//! Prefetches what the CPU cannot foresee.

use xla_jit::Value;
use xla_shape::ElementType;

use super::{Point, TILE};
use crate::nest::{Affine, Atom};

const LARGE_TABLE_BYTES: i64 = 256 << 10;
/// How far ahead rows are prefetched.
const PREFETCH_BYTES: i64 = 2048;
/// The same for a product's wide operand. With a few short rows' lead, narrow weights run a fifth slower.
const STREAM_LEAD_BYTES: u64 = 12 << 10;

impl<'b> Point<'_, 'b> {
    pub(super) fn prefetch(&mut self, base: Value<'b>, index: &Affine, ty: ElementType) {
        if let Some(var) = self.across.filter(|&var| self.piece.step(index, var) == Some(1)) {
            let words = self.spans[var].extent as usize * if ty.is_complex() { 2 } else { 1 };
            self.b.prefetch(self.address(base, index, ty).0, words);
        }
    }

    /// A transposition's tiles cut rows into runs too short for the CPU to notice.
    pub(super) fn prefetch_next_tile(&mut self, base: Value<'b>, index: &Affine, ty: ElementType) {
        if !self.operands.staged.is_empty() {
            self.prefetch(base, &(index.clone() + TILE.1), ty);
        }
    }

    /// Several short streams, which jump ahead together, are too much for the CPU to follow.
    pub(super) fn prefetch_stream(&mut self, base: Value<'b>, index: &Affine, ty: ElementType) {
        if let Some((var, steps)) = self.lookahead
            && let Some(step) = self.piece.step(index, var).filter(|&step| step != 0)
        {
            let jump_bytes = (step * steps).unsigned_abs() * ty.byte_size() as u64;
            let jumps = STREAM_LEAD_BYTES.div_ceil(jump_bytes);
            self.prefetch(base, &(index.clone() + step * steps * jumps as i64), ty);
        }
    }

    /// The CPU cannot foresee which rows of a large table a gather or a scatter will touch, but its
    /// indices tell.
    pub(super) fn prefetch_later_row(&self, base: Value<'b>, index: &Affine, ty: ElementType) {
        let piece = self.piece;
        let picked = index
            .terms
            .iter()
            .map(|term| &piece.atoms[term.0])
            .filter(|info| info.atom != Atom::Var);
        let picking = picked.fold(0, |vars, info| vars | info.vars);
        let Some(row) = piece.moving_vars().rfind(|var| picking >> var & 1 == 1) else { return };
        let Some(across) = self
            .across
            .filter(|_| piece.range(index).1 * ty.byte_size() as i64 >= LARGE_TABLE_BYTES)
        else {
            return;
        };
        let lead = (PREFETCH_BYTES / (piece.vars[across].0 * ty.byte_size() as i64)).clamp(1, 16);
        let mut spans = self.spans.to_vec();
        spans[row].start = (spans[row].start + lead).min(spans[row].last);
        let mut later = Point {
            spans: &spans,
            is_ahead: true,
            ..Point::new(self.b, piece, self.operands, self.spans, self.across, &self.accumulators)
        };
        later.prefetch(base, index, ty);
    }
}
