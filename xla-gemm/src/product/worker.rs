//! One thread's part in a product: for each of its blocks, find room for the sums, have them
//! computed, and deliver them.

use std::cell::Cell;
use std::ops::Range;

use super::job::Job;
use super::matrix_unit::MatrixUnit;
use super::offsets::Offsets;
use super::operand::{pieces, shifted};
use super::output::{Finish, Sums};
use super::plan::{STRIP, Task};
use super::subnormals::Guarded;
use crate::Block;
use crate::kernel::{MatrixKernel, Sum};
use crate::memory::Buffer;
use crate::threads::Tasks;

/// A thread's working memory, kept between products.
#[derive(Default)]
struct Workspace {
    engines: Engines,
    sums: Buffer,
    /// Where each row of sums starts.
    sum_rows: Offsets,
    /// Where each column of the destination lies.
    columns: Offsets,
}

#[derive(Default)]
struct Engines {
    vectors: Guarded,
    matrix_unit: MatrixUnit,
    /// The totals of a task's spans so far.
    totals: Buffer,
}

thread_local! {
    /// Taken out while in use, as a hook may start a product of its own.
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

pub fn run<T: Sum>(job: &Job<'_, T>, tasks: &mut Tasks<'_>) {
    let mut space = WORKSPACE.take().unwrap_or_default();
    space.engines.vectors.start(job);
    let _tiles = space.engines.matrix_unit.start(job);
    for index in tasks {
        space.run(job, &job.plan.task(index));
    }
    WORKSPACE.set(Some(space));
}

/// Adds up the slices' sums in pairs, and delivers them.
pub fn add_slices<T: Sum>(job: &Job<'_, T>) {
    let Job { plan, output, choice, .. } = job;
    let size = plan.slice_size::<T>();
    // SAFETY: the tasks are over, and `multiply` reserved this much.
    let all = unsafe { std::slice::from_raw_parts_mut(job.slice_sums.get(), plan.slices * size) };
    let mut slices = plan.slices;
    while slices > 1 {
        let (kept, added) = all[..slices * size].split_at_mut(slices.div_ceil(2) * size);
        // SAFETY: the kernel was chosen for this CPU.
        unsafe { (choice.kernel.add)(kept, added, T::default()) };
        slices = slices.div_ceil(2);
    }
    let mut space = WORKSPACE.take().unwrap_or_default();
    space.sum_rows.set_evenly(plan.rows.length(), plan.slice_pitch::<T>());
    for (batch, sums) in all[..size].chunks_mut(size / plan.batches).enumerate() {
        let block = Block { batch, rows: 0..plan.rows.length(), columns: 0..plan.columns.length() };
        let sums = Sums { first: sums.as_mut_ptr(), rows: &space.sum_rows };
        // SAFETY: the block is one whole matrix, and no other thread is at work.
        unsafe { output.deliver(choice.kernel, &block, sums, &mut space.columns) };
        output.announce(block);
    }
    WORKSPACE.set(Some(space));
}

impl Workspace {
    fn run<T: Sum>(&mut self, job: &Job<'_, T>, task: &Task) {
        let Job { plan, output, choice, .. } = job;
        let (first, is_staged) = self.place_sums(job, task);
        let sums = Sums { first, rows: &self.sum_rows };
        let mut finish = |strip: Range<usize>| {
            if plan.slices > 1 {
                return;
            }
            let rows = shifted(strip.clone(), task.block.rows.start);
            let block = Block { rows, ..task.block.clone() };
            if is_staged {
                let sums = sums.part(strip, 0);
                // SAFETY: the block is part of this task's, and `place_sums` reserved its rows.
                unsafe { output.deliver(choice.kernel, &block, sums, &mut self.columns) };
            }
            output.announce(block);
        };
        // SAFETY: `place_sums` gave room for the task's block.
        unsafe {
            if (1..=plan.span).contains(&task.depth.len()) {
                self.engines.sum(job, task, sums, &mut finish);
            } else {
                self.engines.sum_spans(job, task, sums);
                finish(0..sums.rows.len());
            }
        }
    }

    /// Fills `sum_rows`. Returns what it counts from, and whether that is in the workspace.
    fn place_sums<T: Sum>(&mut self, job: &Job<'_, T>, task: &Task) -> (*mut T, bool) {
        let Job { plan, output, choice, .. } = job;
        let Block { batch, rows, columns } = &task.block;
        if plan.slices > 1 {
            let pitch = plan.slice_pitch::<T>();
            self.sum_rows.set_evenly(rows.len(), pitch);
            let row = batch * plan.rows.length() + rows.start;
            let offset = task.slice * plan.slice_size::<T>() + row * pitch + columns.start;
            return (job.slice_sums.get().wrapping_add(offset), false);
        }
        if output.can_hold_sums() && columns.len().is_multiple_of(T::PANEL) {
            self.sum_rows.set_along(output.rows, rows.clone());
            return (output.address(*batch, columns.start as isize).cast(), false);
        }
        let (pitch, mut held) = (columns.len().next_multiple_of(T::PANEL), rows.len());
        // Lifting takes all the rows at once.
        let goes_by_strips = choice.matrix_kernel.is_some() || !job.avoids_subnormals;
        if goes_by_strips && (1..=plan.pass_depth.min(plan.span)).contains(&task.depth.len()) {
            // Each strip is delivered before the next is begun, so they take turns in the cache.
            let tallest =
                choice.matrix_kernel.map_or(STRIP + STRIP / 4, |_| MatrixKernel::<T>::SIDE);
            held = tallest.min(held);
            self.sum_rows.set_cyclically(rows.len(), pitch, held);
        } else {
            self.sum_rows.set_evenly(rows.len(), pitch);
        }
        (self.sums.reserve(held * pitch), true)
    }
}

impl Engines {
    /// # Safety
    /// The task must lie in the job and have some depth, and `sums` have room for its block.
    unsafe fn sum<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        finish: Finish<'_>,
    ) {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match job.choice.matrix_kernel {
                Some(unit) => {
                    self.matrix_unit.sum(job, unit, task, sums, finish, &mut self.vectors)
                }
                None => self.vectors.sum(job, task, sums, finish),
            }
        }
    }

    /// Sums a task of any number of spans, which may be none.
    ///
    /// # Safety
    /// As for [`Self::sum`].
    unsafe fn sum_spans<T: Sum>(&mut self, job: &Job<'_, T>, task: &Task, sums: Sums<'_, T>) {
        let (rows, columns) = (task.block.rows.len(), task.block.columns.len());
        let first = self.totals.reserve::<f64>(rows * columns);
        // SAFETY: the caller checked the sums, and the totals were just reserved.
        unsafe {
            let totals = std::slice::from_raw_parts_mut(first, rows * columns);
            totals.fill(0.0);
            for depth in pieces(task.depth.clone(), job.plan.span) {
                self.sum(job, &Task { depth, ..task.clone() }, sums, &mut |_| ());
                for (row, totals) in totals.chunks_mut(columns).enumerate() {
                    let terms = sums.row(row, columns);
                    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term.to_f64());
                }
            }
            for (row, totals) in totals.chunks(columns).enumerate() {
                let sums = sums.row(row, columns);
                sums.iter_mut().zip(totals).for_each(|(sum, &total)| *sum = T::convert(total));
            }
        }
    }
}
