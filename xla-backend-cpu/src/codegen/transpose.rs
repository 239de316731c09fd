//! Transposed operands go through a small tile on the stack.
//!
//! Read where they lie, their far rows would compete for a few sets of the cache, and each line
//! would be fetched many times. Copied row by row into a tile, each is fetched once.

use xla_jit::{Address, Builder};

use super::element::memory_of;
use super::point::{Operands, Point, Span, Staged, TILE};
use crate::nest::{Affine, Expr, Piece, Role};

const MOST_STAGED: usize = 3;

/// The two variables that some operands have the other way round from the result.
#[derive(Clone, Copy)]
pub(super) struct Transposition {
    /// Runs along the result's rows, and across the lanes.
    pub across: usize,
    /// Runs along those operands' rows.
    pub minor: usize,
}

impl Transposition {
    pub fn find(piece: &Piece, extents: &[i64], across: usize) -> Option<Self> {
        // A fold over one element has accumulators, though it has no variable.
        let is_free = piece.accumulators.is_empty()
            && piece.vars.iter().all(|&(_, role)| role == Role::Parallel);
        let candidates = (0..extents.len())
            .filter(|&minor| is_free && extents[minor] >= 8 && extents[across] >= 16);
        candidates
            .map(|minor| Self { across, minor })
            .find(|vars| piece.loads().any(|load| vars.applies_to(piece, load.at)))
    }

    fn applies_to(self, piece: &Piece, index: &Affine) -> bool {
        piece.step(index, self.minor) == Some(1)
            && piece.step(index, self.across).is_some_and(|step| step.abs() >= 64)
    }

    /// Copies the part of each transposed operand that `spans` cover.
    pub fn stage<'b>(
        self,
        b: &'b Builder,
        piece: &Piece,
        operands: &Operands<'b>,
        spans: &[Span<'b>],
    ) -> Vec<Staged<'b>> {
        let (pitch, rows) = TILE;
        let (down, along) = (spans[self.across], spans[self.minor]);
        let loads = piece.exprs.values().filter_map(|typed| match &typed.expr {
            Expr::Load(input, index) if !typed.ty.is_complex() && self.applies_to(piece, index) => {
                Some((*input, index, typed.ty))
            }
            _ => None,
        });
        let mut staged = Vec::new();
        for (number, (input, index, ty)) in loads.take(MOST_STAGED).enumerate() {
            let tile_bytes = (pitch * rows) as usize * size_of::<u64>();
            let tile = b.stack(number * tile_bytes..(number + 1) * tile_bytes);
            let origin = Address::new(tile, memory_of(ty))
                .indexed(down.start, -pitch)
                .indexed(along.start, -1);
            let next_tile = rows * piece.step(index, self.across).unwrap_or(0);
            b.repeat(down.start, down.start + down.extent, 1, |row| {
                let mut spans = spans.to_vec();
                spans[self.across] = Span { start: row, extent: 1, depth: usize::MAX, ..down };
                let (source, ..) = Point::new(b, piece, operands, &spans, Some(self.minor), &[])
                    .address(operands.inputs[input], index, ty);
                let lanes = along.extent as usize;
                b.prefetch(source.offset(next_tile), lanes);
                b.store(origin.indexed(along.start, 1).indexed(row, pitch), b.load(source, lanes));
            });
            staged.push(Staged {
                input,
                index: index.clone(),
                origin,
                across: self.across,
                minor: self.minor,
            });
        }
        b.fence();
        staged
    }
}
