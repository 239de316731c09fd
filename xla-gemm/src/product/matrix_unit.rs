//! Computing a block's sums on the matrix unit, a strip of rows at a time.
//!
//! Where the floats of a tile's rows and columns in one pass are too large or too small for the unit,
//! the vector kernel takes that pass of that tile. Tiles and passes lie at fixed places in the
//! product, so this depends on the values alone.

use std::ops::Range;

use super::job::{Detour, Job, LEFT, RIGHT};
use super::offsets::Offsets;
use super::operand::{Groups, Part, pieces, shifted};
use super::output::{Finish, Sums};
use super::plan::Task;
use super::slot::Slot;
use super::subnormals::Guarded;
use super::zero_points::Corrections;
use crate::Block;
use crate::kernel::{Extent, MatrixKernel, Strip, Sum};
use crate::memory::Buffer;

/// The lines in a group.
const GROUP: usize = 16;

/// A thread's memory for the matrix unit.
#[derive(Default)]
pub struct MatrixUnit {
    slots: [Slot; 2],
    corrections: Corrections,
    /// The sums of a pass that the vector kernel took.
    detour: Buffer,
    detour_rows: Offsets,
}

/// Releases this thread's tile registers when it is dropped.
pub struct Registers(unsafe fn());

impl Drop for Registers {
    fn drop(&mut self) {
        // SAFETY: the kernel was chosen for this CPU.
        unsafe { (self.0)() }
    }
}

impl MatrixUnit {
    pub fn start<T>(&mut self, job: &Job<'_, T>) -> Option<Registers> {
        self.slots.iter_mut().for_each(Slot::forget);
        job.choice.matrix_kernel.map(|unit| Registers(unit.release))
    }

    /// # Safety
    /// The task must be whole tiles and passes of the job, and `sums` have room for its block.
    pub unsafe fn sum<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        unit: &MatrixKernel<T>,
        task: &Task,
        sums: Sums<'_, T>,
        finish: Finish<'_>,
        vectors: &mut Guarded,
    ) {
        let (rows, columns) = (task.block.rows.len(), task.block.columns.len());
        let mut is_configured = false;
        self.corrections.start(job, task);
        for depth in pieces(task.depth.clone(), job.plan.pass_depth) {
            let part = task.part(RIGHT, depth.clone());
            let (right, steps) = (self.find(job, RIGHT, &part), unit.left.steps(depth.len()));
            let (mut ahead, ahead_lines) = prefetches(job, task, &part);
            let (adds, is_last) = (depth.start > task.depth.start, depth.end == task.depth.end);
            // SAFETY: `find` gives the lines that it is asked for, and the caller checked the sums.
            unsafe {
                self.corrections.count(job, RIGHT, 0..columns, depth.len(), right);
                for strip in pieces(0..rows, MatrixKernel::<T>::SIDE) {
                    let lines = shifted(strip.clone(), task.block.rows.start);
                    let left = self.find(job, LEFT, &Part { lines: lines.clone(), ..part.clone() });
                    self.corrections.count(job, LEFT, strip.clone(), depth.len(), left);
                    for (run, suits) in runs(unit, (left, strip.len()), (right, columns)) {
                        let sums = sums.part(strip.clone(), run.start);
                        if !suits {
                            let (rows, columns) = (lines.clone(), shifted(run, part.lines.start));
                            let block = Block { batch: part.batch, rows, columns };
                            let task = Task { block, depth: depth.clone(), slice: task.slice };
                            self.sum_on_vectors(job, &task, sums, adds, vectors);
                            continue;
                        }
                        if !std::mem::replace(&mut is_configured, true) {
                            (unit.configure)();
                        }
                        let terms =
                            self.corrections.terms(strip.start, run.start).filter(|_| is_last);
                        (unit.strip)(&Strip {
                            left: (left.first, left.stride),
                            right: (right.group(run.start / GROUP), right.stride),
                            groups: run.len().div_ceil(GROUP),
                            steps,
                            sums: sums.first,
                            rows: sums.rows,
                            adds,
                            terms: terms.map(|terms| terms.map(<[i32]>::as_ptr)),
                            ahead: (ahead, ahead_lines),
                        });
                        ahead = ahead
                            .wrapping_add(64 * ahead_lines * steps * run.len().div_ceil(2 * GROUP));
                    }
                    if is_last {
                        finish(strip);
                        is_configured &= !job.output.has_hook();
                    }
                }
            }
        }
    }

    fn find<T: Sum>(&mut self, job: &Job<'_, T>, side: usize, part: &Part) -> Groups {
        match &job.cached[side] {
            Some(cached) => cached.groups(part),
            None => {
                self.slots[side].pack::<T>(&job.operands[side], job.formats[side], part, None, None)
            }
        }
    }

    unsafe fn sum_on_vectors<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        adds: bool,
        vectors: &mut Guarded,
    ) {
        job.note(Detour::Vectors);
        let (rows, pitch) = (sums.rows.len(), task.block.columns.len().next_multiple_of(GROUP));
        self.detour_rows.set_evenly(rows, pitch);
        let terms = Sums { first: self.detour.reserve(rows * pitch), rows: &self.detour_rows };
        // SAFETY: the caller checked the task and its sums, and `terms` has as much room.
        unsafe {
            vectors.sum(job, task, if adds { terms } else { sums }, &mut |_| ());
            for row in (0..rows).filter(|_| adds) {
                let columns = task.block.columns.len();
                (job.choice.kernel.add)(
                    sums.row(row, columns),
                    terms.row(row, columns),
                    T::default(),
                );
            }
        }
    }
}

/// Cuts the columns of a pass into runs of tiles, and tells of each whether it suits the unit.
///
/// # Safety
/// Each operand must have that many lines.
unsafe fn runs<T: Sum>(
    unit: &MatrixKernel<T>,
    (left, rows): (Groups, usize),
    (right, columns): (Groups, usize),
) -> impl Iterator<Item = (Range<usize>, bool)> {
    let extent = |groups: Groups, lines: Range<usize>| {
        let range = lines.start / GROUP..lines.end.div_ceil(GROUP);
        // SAFETY: floats have an extent for each group, and the caller checked the lines.
        range.map(|group| unsafe { *groups.extents.add(group) }).fold(Extent::EMPTY, Extent::join)
    };
    let left = T::IS_FLOAT.then(|| extent(left, 0..rows));
    let mut tiles = pieces(0..columns, MatrixKernel::<T>::SIDE)
        .map(move |tile| {
            (tile.clone(), left.is_none_or(|left| unit.suits(left, extent(right, tile))))
        })
        .peekable();
    std::iter::from_fn(move || {
        let (mut run, suits) = tiles.next()?;
        while let Some((tile, _)) = tiles.next_if(|next| next.1 == suits) {
            run.end = tile.end;
        }
        Some((run, suits))
    })
}

/// Where the cached right operand goes on after `part`, and how many cache lines each step of each
/// tile must prefetch to bring in as much again. One strip alone has no time to spare for that.
fn prefetches<T: Sum>(job: &Job<'_, T>, task: &Task, part: &Part) -> (*const u8, usize) {
    let strips = task.block.rows.len().div_ceil(MatrixKernel::<T>::SIDE);
    let Some(cached) = job.cached[RIGHT].as_ref().filter(|_| strips > 1) else {
        return (std::ptr::null(), 0);
    };
    let next = cached.groups(&task.part_after(part, job.operands[RIGHT].width)).first;
    let lines =
        if next == cached.groups(part).first { 0 } else { 2 * GROUP * job.formats[RIGHT].pieces };
    (next, lines.div_ceil(strips))
}
