//! Going round subnormals, on a CPU that takes a hundred cycles to multiply one.
//!
//! A thread watches the CPU's flags as it works. Once they show a subnormal, it lifts both operands by
//! a fixed power of two, which leaves none, and scales the sums back.
//!
//! Each result is the lifted sum if that is finite, and the plain sum if not. Where no flag is raised,
//! nothing has underflowed, and the two are the same. So it changes no bit where or whether a thread
//! switches.

use super::job::{Detour, Job, RIGHT};
use super::offsets::Offsets;
use super::operand::shifted;
use super::output::{Finish, Sums};
use super::plan::Task;
use super::vectors::{Care, Vectors};
use crate::kernel::Sum;
use crate::memory::Buffer;
use crate::{Block, ElementType};

/// Finding the first subnormal can take as long as a whole matrix-vector product, so this many more of
/// those with the same matrix are lifted from the start.
const SUSPICION: u8 = 15;

/// The vector kernels, kept clear of subnormals.
#[derive(Default)]
pub struct Guarded {
    vectors: Vectors,
    is_lifting: bool,
    /// The address of the last such matrix, and for how long it is suspected.
    suspect: (usize, u8),
    lifted: Buffer,
    lifted_rows: Offsets,
}

impl Guarded {
    pub fn start<T: Sum>(&mut self, job: &Job<'_, T>) {
        self.vectors.start();
        self.is_lifting = self.suspect.1 > 0 && Some(self.suspect.0) == matrix_address(job);
        self.suspect.1 -= u8::from(self.is_lifting);
    }

    /// # Safety
    /// As for [`Vectors::sum`].
    pub unsafe fn sum<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        finish: Finish<'_>,
    ) {
        // A kernel that flushes cannot widen a subnormal `f32` as it reads it.
        let widens = job.plan.method.is_matvec()
            && (T::TYPE, job.operands[RIGHT].matrix.element)
                == (ElementType::F64, ElementType::F32);
        let is_guarded = T::IS_FLOAT && job.avoids_subnormals && !widens;
        let mut done = 0;
        if !(is_guarded && self.is_lifting) {
            let care = if is_guarded { Care::Watch } else { Care::None };
            // SAFETY: the caller keeps the same contract.
            done = unsafe { self.vectors.sum(job, task, sums, care, finish) };
            if done == sums.rows.len() {
                return;
            }
            self.is_lifting = true;
            self.suspect = matrix_address(job).map_or(self.suspect, |at| (at, SUSPICION));
        }
        let rest = done..sums.rows.len();
        let rows = shifted(rest.clone(), task.block.rows.start);
        let task = Task { block: Block { rows, ..task.block.clone() }, ..task.clone() };
        // SAFETY: these are some of the same rows.
        unsafe { self.sum_lifted(job, &task, sums.part(rest.clone(), 0)) };
        finish(rest);
    }

    unsafe fn sum_lifted<T: Sum>(&mut self, job: &Job<'_, T>, task: &Task, sums: Sums<'_, T>) {
        let lower = job.choice.kernel.floats.expect("only floats are lifted").lower;
        let (rows, columns) = (task.block.rows.len(), task.block.columns.len());
        let pitch = columns.next_multiple_of(T::PANEL);
        self.lifted_rows.set_evenly(rows, pitch);
        let lifted = Sums { first: self.lifted.reserve(rows * pitch), rows: &self.lifted_rows };
        // SAFETY: the caller checked the task and its sums, and `lifted` has as much room.
        unsafe {
            let lower_all = || {
                let each =
                    (0..rows).map(|row| lower(lifted.row(row, columns), sums.row(row, columns)));
                each.fold(true, std::ops::BitAnd::bitand)
            };
            job.note(Detour::Lifted);
            self.vectors.sum(job, task, lifted, Care::Lift, &mut |_| ());
            if !lower_all() {
                job.note(Detour::Unlifted);
                self.vectors.sum(job, task, sums, Care::None, &mut |_| ());
                lower_all();
            }
        }
    }
}

fn matrix_address<T>(job: &Job<'_, T>) -> Option<usize> {
    job.plan.method.is_matvec().then(|| job.operands[RIGHT].matrix.first.get().addr())
}
