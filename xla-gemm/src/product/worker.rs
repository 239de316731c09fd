//! One thread's part in a product: for each of its blocks, find or pack the operands, run the
//! kernel over them, and deliver the sums.

use std::cell::Cell;
use std::ops::Range;

use super::offsets::Offsets;
use super::operand::{Form, Operand, Part, Tables};
use super::plan::{Cut, MOST_PACKED, Method, STRIP, Task};
use super::{Product, steps};
use crate::kernel::{Matvec, TILE_ROWS, Tiles};
use crate::memory::Buffer;
use crate::threads::Tasks;
use crate::{Accumulator, Block};

/// A thread's working memory, kept between products.
#[derive(Default)]
struct Workspace {
    left: Slot,
    right: Slot,
    sums: Buffer,
    /// Where the kernel finds the left operand.
    left_tables: Tables,
    /// Where each row of sums starts.
    sum_rows: Offsets,
    spare_tables: Tables,
}

/// Room for a packed part of an operand, which the next task may be able to use again.
#[derive(Default)]
struct Slot {
    buffer: Buffer,
    holds: Option<Part>,
}

thread_local! {
    /// Taken out while in use, as a hook may start a product of its own.
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

pub fn run<T: Accumulator>(product: &Product<'_, T>, tasks: &mut Tasks<'_>) {
    let mut space = WORKSPACE.take().unwrap_or_default();
    (space.left.holds, space.right.holds) = (None, None);
    let mut worker = Worker { product, space: &mut space };
    for index in tasks {
        let task = product.plan.task(index);
        match product.plan.method {
            Method::Panels | Method::PanelsInPlace => worker.run_tiles(&task),
            Method::Dots | Method::ScaledRows => worker.run_matvec(&task),
        }
    }
    WORKSPACE.set(Some(space));
}

/// Adds up the slices' sums in order, and delivers them.
pub fn add_slices<T: Accumulator>(product: &Product<'_, T>) {
    let Product { plan, output, .. } = product;
    let (size, pitch) = (plan.slice_size::<T>(), plan.slice_pitch::<T>());
    // SAFETY: the tasks are over, and `multiply` reserved this much.
    let sums =
        unsafe { std::slice::from_raw_parts_mut(product.slice_sums.get(), plan.slices * size) };
    let (total, others) = sums.split_at_mut(size);
    for slice in others.chunks(size) {
        total.iter_mut().zip(slice).for_each(|(total, &part)| *total = total.plus(part));
    }
    let mut space = WORKSPACE.take().unwrap_or_default();
    for (batch, sums) in total.chunks_mut(size / plan.batches).enumerate() {
        let block = Block { batch, rows: 0..plan.rows.length(), columns: 0..plan.columns.length() };
        // SAFETY: the block is one whole matrix, and no other thread is at work.
        unsafe {
            output.deliver(product.kernels, &block, (sums.as_mut_ptr(), pitch), &mut space.sum_rows)
        };
        output.announce(block);
    }
    WORKSPACE.set(Some(space));
}

struct Worker<'a, T: 'static> {
    product: &'a Product<'a, T>,
    space: &'a mut Workspace,
}

/// Where a task's sums are held. `Workspace::sum_rows` has the offset of each row.
struct Sums<T> {
    first: *mut T,
    /// The distance between rows, if they are in the workspace and have yet to be delivered.
    staged_pitch: Option<usize>,
}

/// The right operand of one pass.
struct Panels<T> {
    first: *const T,
    panel_stride: usize,
    step_stride: isize,
    /// The panels of the next pass, if they are worth prefetching.
    next: Option<*const T>,
}

impl<T: Accumulator> Worker<'_, T> {
    fn run_tiles(&mut self, task: &Task) {
        let Block { rows, columns, .. } = &task.block;
        let sums = self.place_sums(task);
        let passes = Cut::new(task.depth.len(), self.product.plan.pass_depth, 16 * T::DEPTH);
        let strips = Cut::new(rows.len(), STRIP, STRIP);
        let tile_count = rows.len().div_ceil(TILE_ROWS);
        for pass in 0..passes.count {
            let depth = shifted(passes.piece(pass), task.depth.start);
            let panels = self.find_right(task, &depth);
            let left = self.find_left(task, &depth);
            // Each row of tiles prefetches an equal share of each of the next panels.
            let ahead_bytes = panels.next.map_or(0, |_| 128usize.div_ceil(tile_count));
            let mut tiles = Tiles {
                rows: [left; TILE_ROWS],
                offsets: &raw const self.space.left_tables.depth[..],
                panels: panels.first,
                panel_count: columns.len().div_ceil(T::PANEL),
                panel_stride: panels.panel_stride,
                step_stride: panels.step_stride,
                sums: [sums.first; TILE_ROWS],
                resume: pass > 0,
                ahead: panels.next.unwrap_or(panels.first),
                ahead_bytes,
            };
            for strip in (0..strips.count).map(|index| strips.piece(index)) {
                let mut row = strip.start;
                while row < strip.end {
                    let height = tile_height(strip.end - row);
                    let Workspace { left_tables: Tables { lines, .. }, sum_rows, .. } =
                        &*self.space;
                    for index in 0..height {
                        tiles.rows[index] = left.wrapping_offset(lines[row + index]);
                        tiles.sums[index] = sums.first.wrapping_offset(sum_rows[row + index]);
                    }
                    // SAFETY: `find_left`, `find_right` and `place_sums` each gave places for this
                    // task's rows, its depth and its columns rounded up to whole panels.
                    unsafe { self.product.kernels.tiles[height - 1](&tiles) };
                    tiles.ahead =
                        tiles.ahead.wrapping_byte_add(ahead_bytes * tiles.offsets.len() / 2);
                    row += height;
                }
                if pass + 1 == passes.count {
                    self.finish(task, &sums, strip);
                }
            }
        }
    }

    fn run_matvec(&mut self, task: &Task) {
        let Product { kernels, right, plan, .. } = self.product;
        let Block { batch, columns, .. } = &task.block;
        let sums = self.place_sums(task);
        let vector = self.find_left(task, &task.depth);
        let vector = vector.wrapping_offset(self.space.left_tables.lines[0]);
        let lines = &mut self.space.spare_tables.lines;
        let (kernel, across, along) = match plan.method {
            Method::Dots => (kernels.dots, columns, &task.depth),
            _ => (kernels.scaled_rows, &task.depth, columns),
        };
        let stored = plan.method.as_read(right);
        let (matrix, element) = if let Some(packed) = &self.product.cached_right {
            lines.set_evenly(across.len(), Form::Rows.stride::<T>(stored.depth.length()));
            let part = Part { batch: *batch, lines: across.clone(), depth: along.clone() };
            let start = stored.cached_offset::<T>(Form::Rows, &part) * size_of::<T>();
            (packed.bytes()[start..].as_ptr(), T::TYPE)
        } else {
            lines.set_along(stored.lines, across.clone());
            let element = right.matrix.element;
            (right.start(*batch).wrapping_add(along.start * element.bytes()), element)
        };
        // SAFETY: `find_left` gives a vector as one contiguous row, `Method::choose` saw that the
        // matrix's lines are contiguous, and `place_sums` gave room for the columns.
        unsafe {
            let vector = std::slice::from_raw_parts(vector, task.depth.len());
            let first = sums.first.offset(self.space.sum_rows[0]);
            let sums = std::ptr::slice_from_raw_parts_mut(first, columns.len());
            kernel(&Matvec { vector, matrix, element, lines, sums });
        }
        self.finish(task, &sums, 0..1);
    }

    fn place_sums(&mut self, task: &Task) -> Sums<T> {
        let Product { plan, output, .. } = self.product;
        let Block { batch, rows, columns } = &task.block;
        let table = &mut self.space.sum_rows;
        if plan.slices > 1 {
            let pitch = plan.slice_pitch::<T>();
            table.set_evenly(rows.len(), pitch);
            let row = batch * plan.rows.length() + rows.start;
            let offset = task.slice * plan.slice_size::<T>() + row * pitch + columns.start;
            return Sums {
                first: self.product.slice_sums.get().wrapping_add(offset),
                staged_pitch: None,
            };
        }
        if output.can_hold_sums() && columns.len().is_multiple_of(T::PANEL) {
            table.set_along(output.rows, rows.clone());
            let first = output.address(*batch, columns.start as isize).cast();
            return Sums { first, staged_pitch: None };
        }
        let pitch = columns.len().next_multiple_of(T::PANEL);
        table.set_evenly(rows.len(), pitch);
        Sums { first: self.space.sums.reserve(rows.len() * pitch), staged_pitch: Some(pitch) }
    }

    /// Delivers and announces `strip`, which counts from the task's first row.
    fn finish(&mut self, task: &Task, sums: &Sums<T>, strip: Range<usize>) {
        let Product { plan, output, kernels, .. } = self.product;
        if plan.slices > 1 {
            return;
        }
        let block =
            Block { rows: shifted(strip.clone(), task.block.rows.start), ..task.block.clone() };
        if let Some(pitch) = sums.staged_pitch {
            let sums = (sums.first.wrapping_add(strip.start * pitch), pitch);
            // SAFETY: the block is part of this task's, and `place_sums` reserved its rows.
            unsafe { output.deliver(kernels, &block, sums, &mut self.space.spare_tables.lines) };
        }
        output.announce(block);
    }

    /// Fills `left_tables` for one pass, and returns the address that they count from.
    fn find_left(&mut self, task: &Task, depth: &Range<usize>) -> *const T {
        let Product { left, plan, .. } = self.product;
        let part =
            Part { batch: task.block.batch, lines: task.block.rows.clone(), depth: depth.clone() };
        let is_matvec = plan.method.is_matvec();
        let Workspace { left: slot, left_tables: tables, spare_tables, .. } = &mut *self.space;
        let (first, stride) = if let Some(packed) = &self.product.cached_left {
            let first = packed.bytes().as_ptr().cast::<T>();
            let stride = Form::Rows.stride::<T>(left.depth.length());
            (first.wrapping_add(left.cached_offset::<T>(Form::Rows, &part)), stride)
        } else if plan.packs_left || (is_matvec && !left.depth.is_contiguous()) {
            let whole = (plan.columns.count > 1).then_some(&task.depth);
            slot.pack(self.product, left, Form::Rows, &part, whole, spare_tables)
        } else {
            tables.lines.set_along(left.lines, part.lines);
            if is_matvec {
                return left.start(part.batch).cast::<T>().wrapping_add(depth.start);
            }
            tables.depth.set_along(left.depth, part.depth);
            return left.start(part.batch).cast();
        };
        tables.lines.set_evenly(part.lines.len(), stride);
        tables.depth.set_evenly(if is_matvec { 0 } else { steps::<T>(depth.len()) }, 1);
        first
    }

    fn find_right(&mut self, task: &Task, depth: &Range<usize>) -> Panels<T> {
        let Product { right, plan, .. } = self.product;
        let Block { batch, columns, .. } = &task.block;
        let part = Part { batch: *batch, lines: columns.clone(), depth: depth.clone() };
        let step_stride = T::PANEL as isize;
        if let Some(packed) = &self.product.cached_right {
            let start = packed.bytes().as_ptr().cast::<T>();
            let address =
                |part: &Part| start.wrapping_add(right.cached_offset::<T>(Form::Panels, part));
            let next = if depth.end < task.depth.end {
                Part { depth: depth.end..task.depth.end, ..part.clone() }
            } else {
                let first = if columns.end < right.width { columns.end } else { 0 };
                Part { batch: *batch, lines: first..right.width, depth: task.depth.clone() }
            };
            let panel_stride = Form::Panels.stride::<T>(right.depth.length());
            return Panels {
                first: address(&part),
                panel_stride,
                step_stride,
                next: Some(address(&next)),
            };
        }
        if plan.method == Method::PanelsInPlace && columns.len().is_multiple_of(T::PANEL) {
            let offset = right.depth.offset(depth.start) + columns.start as isize;
            let first = right.start(*batch).cast::<T>().wrapping_offset(offset);
            let step_stride = right.depth.inner_stride();
            return Panels { first, panel_stride: T::PANEL, step_stride, next: None };
        }
        let whole = (plan.columns.count == 1 && plan.rows.count > 1).then_some(&task.depth);
        let Workspace { right: slot, spare_tables, .. } = &mut *self.space;
        let (first, panel_stride) =
            slot.pack(self.product, right, Form::Panels, &part, whole, spare_tables);
        Panels { first, panel_stride, step_stride, next: None }
    }
}

impl Slot {
    /// The address and stride of `part` in packed form. If later tasks will want the same lines,
    /// `whole_depth` is the depth to pack and keep for them.
    fn pack<T: Accumulator>(
        &mut self,
        product: &Product<'_, T>,
        operand: &Operand<'_>,
        form: Form,
        part: &Part,
        whole_depth: Option<&Range<usize>>,
        tables: &mut Tables,
    ) -> (*const T, usize) {
        let fits =
            |depth: &&Range<usize>| steps::<T>(depth.len()) * part.lines.len() <= MOST_PACKED;
        let kept =
            Part { depth: whole_depth.filter(fits).unwrap_or(&part.depth).clone(), ..part.clone() };
        // An odd number of cache lines spreads the rows or panels over the sets of the cache.
        let stride = form.stride::<T>(kept.depth.len()) | T::PANEL;
        let together = form.lines::<T>();
        let first = self.buffer.reserve::<T>(kept.lines.len().div_ceil(together) * stride);
        let skipped = steps::<T>(part.depth.start - kept.depth.start) * together;
        if self.holds.as_ref() != Some(&kept) {
            // SAFETY: a task's lines and depth lie in the operand, and the room was just reserved.
            unsafe { operand.pack(product.kernels, form, &kept, (first, stride), tables) };
            self.holds = Some(kept);
        }
        (first.wrapping_add(skipped), stride)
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

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
