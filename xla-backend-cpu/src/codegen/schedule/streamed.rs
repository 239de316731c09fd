//! The loops of a product that has a few lines on one side, and computes the other as it reads it.
//!
//! Memory sets the pace, so the wide side is read once, in the order that it lies in, and fetched ahead.

use smallvec::SmallVec;
use xla_jit::Target;

use super::{Level, ROWS_PER_PASS, STRIP_BYTES, Schedule, lane_bytes};
use crate::nest::{Piece, Role, VarSet};

/// With one line on the thin side, so many of the wide side's share each load from it.
const SHARING_LINES: i64 = 4;
/// The strips of all the thin side's lines together.
const MOST_STRIP_BYTES: usize = 4 * STRIP_BYTES;

impl Schedule {
    /// `thin` has the variables that run over the thin side's lines.
    pub(super) fn stream(
        &mut self,
        piece: &Piece,
        extents: &[i64],
        thin: VarSet,
        tasks: i64,
        target: Target,
    ) {
        let Some(vector) = self.vector else { return };
        let lines = self.outer.iter().rposition(|level| thin >> level.var & 1 == 1);
        self.jammed = lines.map(|index| self.outer.remove(index).var);
        let lanes = target.vector_bytes() as i64 / lane_bytes(piece);
        // Half of the registers hold sums.
        let width =
            |rows: i64| lanes << (target.vector_registers() as i64 / 2 / rows).clamp(1, 4).ilog2();
        let rows = self.jammed.map(|var| extents[var]);

        if piece.vars[vector].1 == Role::Fold {
            let last = self.outer.last_mut();
            let step = if rows.is_some() { 1 } else { SHARING_LINES };
            self.lookahead = last.as_ref().map(|level| (level.var, SHARING_LINES));
            if let (Some(level), None) = (last, rows) {
                (level.step, self.jammed) = (step, Some(level.var));
            }
            let across = self.fold.iter_mut().find(|level| level.var == vector);
            across.expect("it is a loop of the fold").step = width(rows.unwrap_or(step));
            return;
        }
        let index =
            self.outer.iter().position(|level| level.var == vector).expect("it is an outer loop");
        let across = Level { step: width(rows.unwrap_or(1)), ..self.outer.remove(index) };
        let most = MOST_STRIP_BYTES as i64 / rows.unwrap_or(1) / lane_bytes(piece);
        let strip = self.strip(piece, extents, across, tasks).min(most - most % across.step);
        let mut passes: SmallVec<[_; 4]> = self.fold.clone();
        if let Some(last) = passes.last_mut() {
            // More rows would compete for the sets of the cache, but spare more visits to the sums.
            let steps = if rows > Some(2) { 2 * ROWS_PER_PASS } else { ROWS_PER_PASS };
            (last.step, self.lookahead) = (steps, Some((last.var, steps)));
        }
        self.outer.push(Level { step: strip, ..across });
        self.outer.extend(passes.into_iter().chain([across]));
    }
}
