//! Making up for zero points that packed bytes still have, by the sums of their lines:
//!
//! `Σ (a - x)(b - y) = Σ ab - y Σ a - x Σ b + depth x y`, which holds modulo 2³² too.

use std::ops::Range;

use super::job::{Job, LEFT, RIGHT};
use super::operand::Groups;
use super::output::Sums;
use super::plan::Task;
use crate::kernel::{Lines, Sum};

/// What to add to each row, and to each column, of the current task's sums.
#[derive(Default)]
pub struct Corrections {
    terms: [Vec<i32>; 2],
    /// For each side, what its lines' sums count for: minus the other's zero point.
    factors: [i32; 2],
}

impl Corrections {
    pub fn start<T: Sum>(&mut self, job: &Job<'_, T>, task: &Task) {
        let zero_point = |side: usize| job.operands[side].packed_zero_point(job.formats[side]);
        self.factors = if T::IS_FLOAT { [0; 2] } else { [-zero_point(RIGHT), -zero_point(LEFT)] };
        if self.factors == [0; 2] {
            return;
        }
        let both = (task.depth.len() as i32).wrapping_mul(self.factors[LEFT] * self.factors[RIGHT]);
        for (side, start) in [(LEFT, both), (RIGHT, 0)] {
            let (terms, part) = (&mut self.terms[side], task.part(side, task.depth.clone()));
            terms.clear();
            terms.resize(part.lines.len().next_multiple_of(T::PANEL), start);
            // Cached sums are over the whole depth, so the first slice takes them all.
            if let Some(cached) = job.cached[side].as_ref().filter(|_| task.depth.start == 0) {
                for (term, sum) in terms.iter_mut().zip(cached.line_sums(&part)) {
                    *term = term.wrapping_add(sum.wrapping_mul(self.factors[side]));
                }
            }
        }
    }

    /// Counts one pass over some of the task's lines.
    ///
    /// # Safety
    /// `groups` must hold those lines, `depth` deep, in the job's format.
    pub unsafe fn count<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        side: usize,
        lines: Range<usize>,
        depth: usize,
        Groups { first, stride, .. }: Groups,
    ) {
        let (format, factor) = (job.formats[side], self.factors[side]);
        if factor != 0 && job.cached[side].is_none() {
            let sum_lines = job.choice.kernel.sum_lines.expect("only bytes keep a zero point");
            let terms = &mut self.terms[side][lines];
            // SAFETY: the caller checked the lines.
            unsafe { sum_lines(&Lines { format, first, stride, depth, factor }, terms) };
        }
    }

    /// The terms of the rows and of the columns from these on, to the end of a panel, if there are any.
    /// They are complete once the last pass is counted.
    pub fn terms(&self, row: usize, column: usize) -> Option<[&[i32]; 2]> {
        (self.factors != [0; 2]).then(|| [&self.terms[LEFT][row..], &self.terms[RIGHT][column..]])
    }

    /// Adds the terms to some rows.
    ///
    /// # Safety
    /// `sums` must be the task's.
    pub unsafe fn apply<T: Sum>(&self, job: &Job<'_, T>, rows: Range<usize>, sums: Sums<'_, T>) {
        let Some([of_rows, of_columns]) = self.terms(0, 0).filter(|_| !T::IS_FLOAT) else { return };
        let terms: &[T] = bytemuck::cast_slice(of_columns);
        for row in rows {
            // SAFETY: the caller checked the sums, which have room for whole panels.
            unsafe {
                (job.choice.kernel.add)(sums.row(row, terms.len()), terms, T::convert(of_rows[row]))
            };
        }
    }
}
