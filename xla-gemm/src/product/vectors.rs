//! Computing a block's sums with a vector kernel: find or pack the operands, and run it over them.

use std::ops::Range;

use xla_float_mode::{FloatMode, watch_for_subnormals};

use super::cached::Cached;
use super::choice::Method;
use super::job::{Job, LEFT, RIGHT};
use super::offsets::Offsets;
use super::operand::{Groups, Part, Tables, pieces};
use super::output::{Finish, Sums};
use super::plan::{Cut, STRIP, Task};
use super::slot::Slot;
use super::zero_points::Corrections;
use crate::kernel::{CHAIN, Matvec, STREAMS, Sum, TILE_ROWS, Tiles};
use crate::memory::Buffer;

/// A thread's memory for the vector kernels.
#[derive(Default)]
pub struct Vectors {
    slots: [Slot; 2],
    /// Where the kernel finds the left operand.
    left: Tables,
    /// Where it finds the lines of a matrix that a vector multiplies.
    lines: Offsets,
    /// Chains that take more than one pass.
    chains: Buffer,
    corrections: Corrections,
}

/// What to do about subnormals.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    None,
    /// Stop soon after the first.
    Watch,
    /// Lift both operands.
    Lift,
}

impl Care {
    /// Runs a kernel, and tells whether to go on.
    fn run(self, kernel: impl FnOnce()) -> bool {
        match self {
            Self::None => kernel(),
            Self::Watch => return !watch_for_subnormals(kernel).1,
            // What still underflows is far too small to survive being scaled back.
            Self::Lift => FloatMode::FlushSubnormals.run(kernel),
        }
        true
    }

    fn lift<T: Sum>(self, job: &Job<'_, T>) -> Option<unsafe fn(&mut [T])> {
        job.choice.kernel.floats.filter(|_| self == Self::Lift).map(|floats| floats.lift)
    }

    /// The cached form of an operand, if these kernels can use it.
    fn cached<'a, T>(self, job: &'a Job<'_, T>, side: usize) -> Option<&'a Cached> {
        job.cached[side]
            .as_ref()
            .filter(|_| self != Self::Lift && job.choice.matrix_kernel.is_none())
    }
}

/// The right operand of one pass.
struct Panels<T> {
    groups: Groups,
    step_stride: isize,
    /// The panels of the next pass, if they are worth prefetching.
    next: Option<*const T>,
}

impl Vectors {
    pub fn start(&mut self) {
        self.slots.iter_mut().for_each(Slot::forget);
    }

    /// Returns the number of rows that it has finished, which is all unless `care` stopped it.
    ///
    /// # Safety
    /// The task must lie in the job and have some depth, and `sums` have room for its block.
    pub unsafe fn sum<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        care: Care,
        finish: Finish<'_>,
    ) -> usize {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            if T::IS_FLOAT && job.plan.method.is_matvec() {
                self.run_matvec(job, task, sums, care, finish)
            } else {
                self.run_tiles(job, task, sums, care, finish)
            }
        }
    }

    unsafe fn run_tiles<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        care: Care,
        finish: Finish<'_>,
    ) -> usize {
        let (rows, columns) = (task.block.rows.len(), task.block.columns.len());
        let (strips, panel_count) = (Cut::new(rows, STRIP, STRIP), columns.div_ceil(T::PANEL));
        let pitch = (panel_count | 1) * T::PANEL;
        self.corrections.start(job, task);
        for depth in pieces(task.depth.clone(), job.plan.pass_depth) {
            let (done, is_last) = (depth.start - task.depth.start, depth.end == task.depth.end);
            let resumes = !done.is_multiple_of(CHAIN);
            let pauses = !is_last && !(done + depth.len()).is_multiple_of(CHAIN);
            let chains = (resumes || pauses).then(|| self.chains.reserve::<T>(rows * pitch));
            let chain = |row: usize| chains.map(|first| first.wrapping_add(row * pitch));

            let right = self.find_right(job, task, &depth, care);
            let left = self.find_left(job, task, &depth, care);
            // SAFETY: operands that keep a zero point are packed.
            unsafe {
                self.corrections.count(job, LEFT, 0..rows, depth.len(), left);
                self.corrections.count(job, RIGHT, 0..columns, depth.len(), right.groups);
            }
            let (left, panels) = (left.first.cast::<T>(), right.groups.first.cast::<T>());
            let mut tiles = Tiles {
                rows: [left; TILE_ROWS],
                offsets: &raw const self.left.depth[..],
                panels,
                panel_count,
                panel_stride: right.groups.stride / size_of::<T>(),
                step_stride: right.step_stride,
                sums: [sums.first; TILE_ROWS],
                adds: done >= CHAIN && !pauses,
                resume: None,
                ahead: right.next.unwrap_or(panels),
                // Each row of tiles prefetches an equal share of each of the next panels.
                ahead_bytes: right.next.map_or(0, |_| 128usize.div_ceil(rows.div_ceil(TILE_ROWS))),
            };
            for strip in (0..strips.count).map(|index| strips.piece(index)) {
                let mut row = strip.start;
                while row < strip.end {
                    let height = tile_height(strip.end - row);
                    for index in 0..height {
                        tiles.rows[index] = left.wrapping_offset(self.left.lines[row + index]);
                        tiles.sums[index] = chain(row + index)
                            .filter(|_| pauses)
                            .unwrap_or(sums.start(row + index));
                    }
                    tiles.resume =
                        chain(row).filter(|_| resumes).map(|at| (at.cast_const(), pitch));
                    // SAFETY: the operands, the sums and the chains each have places for this task's
                    // rows, its depth and its columns rounded up to whole panels.
                    if !care.run(|| unsafe { job.choice.kernel.tiles[height - 1](&tiles) }) {
                        return if is_last { strip.start } else { 0 };
                    }
                    tiles.ahead =
                        tiles.ahead.wrapping_byte_add(tiles.ahead_bytes * tiles.offsets.len() / 2);
                    row += height;
                }
                if is_last {
                    // SAFETY: the caller checked the sums.
                    unsafe { self.corrections.apply(job, strip.clone(), sums) };
                    finish(strip);
                }
            }
        }
        rows
    }

    unsafe fn run_matvec<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        sums: Sums<'_, T>,
        care: Care,
        finish: Finish<'_>,
    ) -> usize {
        /// The elements that are multiplied between two looks at the flags.
        const WATCHED: usize = 1 << 14;
        let floats = job.choice.kernel.floats.expect("only floats have these methods");
        let (batch, columns) = (task.block.batch, &task.block.columns);
        let vector = self.find_left(job, task, &task.depth, care).first.cast::<T>();
        let vector = vector.wrapping_offset(self.left.lines[0]);
        let (kernel, across, along) = match job.plan.method {
            Method::Dots => (floats.dots, columns, &task.depth),
            _ => (floats.scaled_rows, &task.depth, columns),
        };
        let stored = job.plan.method.as_read(&job.operands[RIGHT]);
        let (matrix, element) = if let Some(cached) = care.cached(job, RIGHT) {
            let rows = cached.groups(&Part { batch, lines: across.clone(), depth: along.clone() });
            self.lines.set_evenly(across.len(), rows.stride / size_of::<T>());
            (rows.first, T::TYPE)
        } else {
            self.lines.set_along(stored.lines, across.clone());
            let element = stored.matrix.element;
            (stored.start(batch).wrapping_add(along.start * element.bytes()), element)
        };
        let at_once =
            if care == Care::Watch { WATCHED.div_ceil(STREAMS * along.len()) } else { usize::MAX };
        // SAFETY: `find_left` gives a vector as one contiguous row, `Choice::method` saw that the
        // matrix's lines are contiguous, and the caller checked the sums.
        unsafe {
            let vector = std::slice::from_raw_parts(vector, task.depth.len());
            let sums = std::ptr::slice_from_raw_parts_mut(sums.start(0), columns.len());
            let (lines, lifts) = (&self.lines[..], care == Care::Lift);
            for rounds in pieces(0..lines.len().div_ceil(STREAMS), at_once) {
                let matvec = Matvec { vector, matrix, element, lines, sums, rounds, lifts };
                if !care.run(|| kernel(&matvec)) {
                    return 0;
                }
            }
        }
        finish(0..1);
        1
    }

    /// Fills `self.left` for one pass, and returns the place that it counts from.
    fn find_left<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        depth: &Range<usize>,
        care: Care,
    ) -> Groups {
        let Job { operands: [left, _], plan, choice, .. } = job;
        let (part, is_matvec) = (task.part(LEFT, depth.clone()), plan.method.is_matvec());
        let rows = if let Some(cached) = care.cached(job, LEFT) {
            cached.groups(&part)
        } else if plan.packs_left || care == Care::Lift || is_matvec && !left.depth.is_contiguous()
        {
            let whole = (plan.columns.count > 1).then_some(&task.depth);
            self.slots[LEFT].pack(left, &choice.kernel.left, &part, whole, care.lift(job))
        } else {
            self.left.lines.set_along(left.lines, part.lines);
            let first = left.start(part.batch);
            if is_matvec {
                return Groups::in_place(first.wrapping_add(depth.start * size_of::<T>()), 0);
            }
            self.left.depth.set_along(left.depth, part.depth);
            return Groups::in_place(first, 0);
        };
        let steps = if is_matvec { 0 } else { choice.kernel.right.steps(depth.len()) };
        self.left.lines.set_evenly(part.lines.len(), rows.stride / size_of::<T>());
        self.left.depth.set_evenly(steps, 1);
        rows
    }

    fn find_right<T: Sum>(
        &mut self,
        job: &Job<'_, T>,
        task: &Task,
        depth: &Range<usize>,
        care: Care,
    ) -> Panels<T> {
        let Job { operands: [_, right], plan, choice, .. } = job;
        let (part, step_stride) = (task.part(RIGHT, depth.clone()), T::PANEL as isize);
        if let Some(cached) = care.cached(job, RIGHT) {
            let next = cached.groups(&task.part_after(&part, right.width)).first.cast();
            return Panels { groups: cached.groups(&part), step_stride, next: Some(next) };
        }
        if plan.method == Method::PanelsInPlace
            && part.lines.len().is_multiple_of(T::PANEL)
            && care != Care::Lift
        {
            let offset = right.depth.offset(depth.start) + part.lines.start as isize;
            let first = right.start(part.batch).cast::<T>().wrapping_offset(offset);
            let groups = Groups::in_place(first.cast(), T::PANEL * size_of::<T>());
            return Panels { groups, step_stride: right.depth.inner_stride(), next: None };
        }
        let whole = (plan.columns.count == 1 && plan.rows.count > 1).then_some(&task.depth);
        let groups =
            self.slots[RIGHT].pack(right, &choice.kernel.right, &part, whole, care.lift(job));
        Panels { groups, step_stride, next: None }
    }
}

/// Tiles of fewer than four rows cannot keep the multipliers busy, so the last few share evenly.
fn tile_height(rows_left: usize) -> usize {
    match rows_left {
        ..=TILE_ROWS => rows_left,
        7..=9 | 13 | 14 => 4,
        10 | 15 => 5,
        _ => TILE_ROWS,
    }
}
