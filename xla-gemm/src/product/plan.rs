//! How a product is cut up.
//!
//! A block of the right operand stays in the second-level cache while the rows of the left pass
//! over it, a tile at a time. The block is kept well under the size of that cache, so that the next
//! one can arrive from memory meanwhile.
//!
//! The depth is cut into slices, spans and passes. Those affect the order of sums as far as shapes and
//! layouts decide them, and no further.

use std::ops::Range;

use super::choice::{Choice, Method};
use super::operand::{Operand, Part};
use crate::cpu::second_level_cache;
use crate::kernel::{CHAIN, Kernel, MatrixKernel, STREAMS, Sum};
use crate::{Axis, Block};

/// Vector kernels' blocks start at multiples of this many rows: whole tiles, and whole groups of 16
/// for the hook of a transposed product.
pub const STRIP: usize = 48;

/// The most bytes of one operand that a thread keeps packed.
pub const MOST_PACKED: usize = 4 << 20;

/// The most depth whose chains are added up in the type of the sums.
const SPAN: usize = 32 * CHAIN;

#[derive(Debug)]
pub struct Plan {
    pub method: Method,
    pub batches: usize,
    pub rows: Cut,
    pub columns: Cut,
    /// A deep product with few results is summed in slices, which threads can share.
    depth: Cut,
    pub slices: usize,
    /// The sums of spans of this depth are added up in `f64`, so errors do not grow with the depth.
    pub span: usize,
    /// The depth of one pass of the kernel.
    pub pass_depth: usize,
    pub packs_left: bool,
    pub is_parallel: bool,
}

/// One block of the destination, over part of the depth.
#[derive(Clone)]
pub struct Task {
    pub block: Block,
    pub slice: usize,
    pub depth: Range<usize>,
}

impl Task {
    /// The lines of the left (0) or right (1) operand that it multiplies, over some of its depth.
    pub fn part(&self, side: usize, depth: Range<usize>) -> Part {
        let Block { batch, rows, columns } = &self.block;
        Part { batch: *batch, lines: [rows, columns][side].clone(), depth }
    }

    /// Where the right operand, which has so many columns, is likely to be read next after `part`.
    pub fn part_after(&self, part: &Part, columns: usize) -> Part {
        if part.depth.end < self.depth.end {
            return Part { depth: part.depth.end..self.depth.end, ..part.clone() };
        }
        let first = if part.lines.end < columns { part.lines.end } else { 0 };
        Part { batch: part.batch, lines: first..columns, depth: self.depth.clone() }
    }
}

/// What a kernel asks of a plan. Pairs are of rows and columns.
struct Blocking {
    slices: Cut,
    span: usize,
    pass_depth: usize,
    most: [usize; 2],
    /// What blocks start at multiples of.
    units: [usize; 2],
    tasks_per_thread: usize,
    /// Fewer multiply-adds than this are over before a second thread could help. The quicker the
    /// kernel, the more it takes to make up for moving operands and results between cores.
    parallel_work: usize,
    /// Reading an element of the right operand takes as long as multiplying it by so many rows.
    least_rows: usize,
}

impl Plan {
    pub fn new<T: Sum>(
        choice: &Choice<T>,
        method: Method,
        left: &Operand<'_>,
        right: &Operand<'_>,
        is_right_cached: bool,
        threads: usize,
    ) -> Self {
        let batches = left.matrix.layout.batch.length();
        let (rows, columns, depth) = (left.width, right.width, left.depth.length());
        let (shape, packs_left) = ([batches, rows, columns], should_pack_left::<T>(left, columns));
        let blocking = match choice.matrix_kernel {
            Some(unit) => Blocking::for_matrix_unit(unit, shape, depth, is_right_cached),
            None => Blocking::for_vectors(
                choice.kernel,
                method,
                shape,
                depth,
                is_right_cached,
                packs_left,
            ),
        };
        let Blocking { slices, span, pass_depth, most, units, .. } = blocking;
        let [mut most_rows, mut most_columns] = most;

        let work = (batches * columns).saturating_mul(rows.max(blocking.least_rows));
        let is_parallel =
            threads > 1 && work.saturating_mul(depth.max(8)) >= blocking.parallel_work;
        if is_parallel {
            let wanted = (threads * blocking.tasks_per_thread).div_ceil(batches * slices.count);
            if rows > columns {
                most_rows =
                    most_rows.min(rows.div_ceil(wanted.div_ceil(columns.div_ceil(most_columns))));
            }
            let row_blocks = Cut::new(rows, most_rows, units[0]).count;
            most_columns = most_columns.min(columns.div_ceil(wanted.div_ceil(row_blocks)).max(32));
        }
        Self {
            method,
            batches,
            rows: Cut::new(rows, most_rows, units[0]),
            columns: Cut::new(columns, most_columns, units[1]),
            depth: slices,
            slices: slices.count,
            span: if T::IS_FLOAT { span } else { usize::MAX },
            pass_depth,
            packs_left,
            is_parallel,
        }
    }

    pub fn tasks(&self) -> usize {
        self.batches * self.slices * self.rows.count * self.columns.count
    }

    /// Neighbouring tasks share their rows, so a thread can keep those packed.
    pub fn task(&self, index: usize) -> Task {
        let (rest, columns) = (index / self.columns.count, index % self.columns.count);
        let (rest, rows) = (rest / self.rows.count, rest % self.rows.count);
        let (batch, slice) = (rest / self.slices, rest % self.slices);
        let block =
            Block { batch, rows: self.rows.piece(rows), columns: self.columns.piece(columns) };
        Task { block, slice, depth: self.depth.piece(slice) }
    }

    /// From one row of a slice's sums to the next.
    pub fn slice_pitch<T: Sum>(&self) -> usize {
        self.columns.length.next_multiple_of(T::PANEL)
    }

    /// The lanes that hold one slice's sums.
    pub fn slice_size<T: Sum>(&self) -> usize {
        self.batches * self.rows.length * self.slice_pitch::<T>()
    }
}

impl Blocking {
    fn for_vectors<T: Sum>(
        kernel: &Kernel<T>,
        method: Method,
        shape @ [_, rows, columns]: [usize; 3],
        depth: usize,
        is_right_cached: bool,
        packs_left: bool,
    ) -> Self {
        let (is_wide, per_lane) = (kernel.vector_bytes > 32, kernel.right.step);
        let slices = Cut::new(depth, slice_depth(method, shape, depth), 32);
        let span = match method {
            Method::Dots => CHAIN * 2 * kernel.vector_bytes / size_of::<T>(),
            Method::ScaledRows => CHAIN * STREAMS,
            Method::Panels | Method::PanelsInPlace => SPAN,
        };
        let task_depth = if T::IS_FLOAT { slices.size.min(span) } else { slices.size };
        // A pass is a whole number of chains, or a chain a whole number of passes.
        let pass_depth =
            if method == Method::PanelsInPlace && depth.saturating_mul(columns) > 1 << 15 {
                16
            } else {
                let most = per_lane * if is_wide { 768 } else { 1024 };
                Cut::new(task_depth, most, CHAIN).size.next_multiple_of(CHAIN)
            };
        let unit = if method == Method::Panels { kernel.tile_columns.max(16) } else { 16 };
        let most_columns = match method {
            Method::Panels => {
                let bytes = if rows <= 16 { 32 << 10 } else { second_level_cache() * 3 / 8 };
                let column = kernel.left.offset(pass_depth.min(task_depth)).max(1);
                (bytes / column).clamp(unit, 512)
            }
            Method::PanelsInPlace => 1024,
            Method::Dots | Method::ScaledRows => 4096,
        };
        let is_packed_once = is_right_cached || columns <= most_columns;
        let mut most_rows = if is_packed_once { 6 * STRIP } else { 22 * STRIP };
        if packs_left {
            let row = kernel.right.steps(task_depth).max(1).saturating_mul(size_of::<T>());
            most_rows = most_rows.min(MOST_PACKED / 2 / row).max(2 * STRIP);
        }
        Self {
            slices,
            span,
            pass_depth,
            most: [most_rows, most_columns],
            units: [STRIP, unit],
            tasks_per_thread: if matches!(method, Method::Panels | Method::Dots) { 4 } else { 1 },
            parallel_work: (if is_wide { 1 << 21 } else { 1 << 19 }) * per_lane.div_ceil(2),
            least_rows: 8,
        }
    }

    /// Blocks and slices are whole tiles and passes, so that the values in a tile, which decide
    /// whether the unit can take it, do not depend on how the product is cut.
    fn for_matrix_unit<T: Sum>(
        unit: &MatrixKernel<T>,
        shape @ [_, _, columns]: [usize; 3],
        depth: usize,
        is_right_cached: bool,
    ) -> Self {
        let side = MatrixKernel::<T>::SIDE;
        let pass_depth = unit.pass_depth(depth);
        let column = unit.right.offset(pass_depth) / unit.right.lines;
        let half = second_level_cache() / 2;
        let has_next_block = is_right_cached && (depth > pass_depth || columns > half / column);
        let bytes = if has_next_block { half * 5 / 8 } else { half };
        Self {
            slices: Cut::new(depth, slice_depth(Method::Panels, shape, depth), pass_depth),
            span: SPAN - SPAN % pass_depth,
            pass_depth,
            most: [33 * side, (bytes / column).clamp(side, 1024)],
            units: [side; 2],
            // Each block packs its own rows and columns, so there are few.
            tasks_per_thread: 2,
            parallel_work: unit.speed as usize * (1 << 16),
            least_rows: side,
        }
    }
}

fn should_pack_left<T: Sum>(left: &Operand<'_>, columns: usize) -> bool {
    let bytes = |axis: &Axis| axis.inner_stride().unsigned_abs().saturating_mul(size_of::<T>());
    let panels = columns.div_ceil(T::PANEL);
    let is_scattered = match bytes(left.depth) {
        256.. => panels > 1,
        step => step > size_of::<T>() && panels > 2,
    };
    // Rows that are whole pages apart compete for the same sets of the first-level cache.
    let rows_collide = bytes(left.lines).is_multiple_of(4096) && panels >= 32;
    left.matrix.element != T::TYPE || is_scattered || rows_collide
}

/// The most depth in one slice. There are at most 32.
fn slice_depth(method: Method, [batches, rows, columns]: [usize; 3], depth: usize) -> usize {
    // The sums that a slice holds, whichever way round the product is computed.
    let held_rows = if method.is_matvec() { rows } else { rows.next_multiple_of(16) };
    if (batches * columns.div_ceil(16)).saturating_mul(held_rows) > 1 << 11 {
        depth
    } else if method == Method::ScaledRows {
        // Threads then share the matrix by whole rows, which keeps their streams long.
        let slices = (depth.saturating_mul(columns) >> 18).next_power_of_two().min(16);
        depth.div_ceil(slices).max(96)
    } else if depth > 4096 && rows.min(columns) <= 96 {
        depth.div_ceil(32).max(2048)
    } else {
        depth
    }
}

/// A length cut into pieces of one size. The last takes what is left, be that less or a bit more.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    length: usize,
    pub size: usize,
    pub count: usize,
}

impl Cut {
    /// Even pieces of about `most` or less, each a multiple of `unit`.
    pub fn new(length: usize, most: usize, unit: usize) -> Self {
        if length <= most {
            return Self { length, size: length, count: 1 };
        }
        let size = length.div_ceil(length.div_ceil(most.max(1))).next_multiple_of(unit);
        Self { length, size, count: (length - unit.min(length) / 4).div_ceil(size).max(1) }
    }

    pub fn piece(&self, index: usize) -> Range<usize> {
        let start = index * self.size;
        start..if index + 1 == self.count { self.length } else { start + self.size }
    }

    pub fn length(&self) -> usize {
        self.length
    }
}
