//! An operand, seen the same way from either side: lines that run along the depth.

use std::ops::Range;

use super::offsets::Offsets;
use super::{SharedPointer, steps};
use crate::kernel::{Kernels, Lane, Pack};
use crate::{Axis, Context, ElementType, MatrixRef, Order, Packed, PackedLayout};

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub matrix: &'a MatrixRef<'a>,
    /// The rows of a left operand, or the columns of a right one.
    pub lines: &'a Axis,
    pub depth: &'a Axis,
    /// The number of lines.
    pub width: usize,
    is_left: bool,
}

/// How an operand is packed.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Rows,
    Panels,
}

impl Form {
    /// From one packed row or panel to the next, in lanes.
    pub fn stride<T: Lane>(self, depth: usize) -> usize {
        match self {
            Self::Rows => steps::<T>(depth).next_multiple_of(T::PANEL),
            Self::Panels => steps::<T>(depth) * T::PANEL,
        }
    }

    /// The lines in one packed row or panel.
    pub fn lines<T: Lane>(self) -> usize {
        if self == Self::Rows { 1 } else { T::PANEL }
    }
}

/// Room for the offsets of a block's lines and depth.
#[derive(Default)]
pub struct Tables {
    pub lines: Offsets,
    pub depth: Offsets,
}

/// A block of one matrix of the batch.
#[derive(Clone, PartialEq)]
pub struct Part {
    pub batch: usize,
    pub lines: Range<usize>,
    pub depth: Range<usize>,
}

impl<'a> Operand<'a> {
    pub fn left(matrix: &'a MatrixRef<'a>) -> Self {
        let (lines, depth) = (&matrix.layout.rows, &matrix.layout.columns);
        Self { matrix, lines, depth, width: lines.length(), is_left: true }
    }

    pub fn right(matrix: &'a MatrixRef<'a>) -> Self {
        let (lines, depth) = (&matrix.layout.columns, &matrix.layout.rows);
        Self { matrix, lines, depth, width: lines.length(), is_left: false }
    }

    /// The same matrix with its lines running the other way.
    pub fn crosswise(&self) -> Self {
        if self.is_left { Self::right(self.matrix) } else { Self::left(self.matrix) }
    }

    /// The first element of one matrix of the batch.
    pub fn start(&self, batch: usize) -> *const u8 {
        let MatrixRef { bytes, element, layout, .. } = self.matrix;
        let offset = layout.offset as isize + layout.batch.offset(batch);
        bytes.as_ptr().wrapping_offset(offset * element.bytes() as isize)
    }

    /// # Safety
    /// `part` must lie in the operand, and `target` have room for it at this stride.
    pub unsafe fn pack<T: Lane>(
        &self,
        kernels: &Kernels<T>,
        form: Form,
        part: &Part,
        (target, stride): (*mut T, usize),
        tables: &mut Tables,
    ) {
        /// Keeps the tables small. It is a whole number of cache lines in every form.
        const MOST_DEPTH: usize = 1024;
        let MatrixRef { element, zero_point, .. } = *self.matrix;
        let kernel = if form == Form::Rows { kernels.pack_rows } else { kernels.pack_panels };
        let source = self.start(part.batch);
        tables.lines.set_along(self.lines, part.lines.clone());
        for first in part.depth.clone().step_by(MOST_DEPTH) {
            tables.depth.set_along(self.depth, first..part.depth.end.min(first + MOST_DEPTH));
            let Tables { lines, depth } = &*tables;
            // SAFETY: the tables hold positions of the layout, and the caller checked the target.
            unsafe {
                let target = target.add(steps::<T>(first - part.depth.start) * form.lines::<T>());
                kernel(&Pack { source, element, zero_point, lines, depth, target, stride });
            }
        }
    }

    /// The whole operand in packed form, if its policy and the cache agree to keep it.
    pub fn cached<T: Lane>(
        &self,
        context: &Context,
        kernels: &Kernels<T>,
        form: Form,
        other_width: usize,
    ) -> Option<Packed> {
        const LINES_PER_TASK: usize = 128;
        if !self.matrix.policy.caches(other_width, form == Form::Panels)
            || self.matrix.layout.is_empty()
        {
            return None;
        }
        let (batches, depth) = (self.matrix.layout.batch.length(), self.depth.length());
        let element = if T::DEPTH == 2 { ElementType::I16 } else { T::TYPE };
        let columns = batches * self.width.next_multiple_of(form.lines::<T>());
        let layout = PackedLayout {
            kernel_rows: T::DEPTH * if form == Form::Rows { T::PANEL } else { 1 },
            kernel_columns: form.lines::<T>(),
            kernel_order: Order::ColumnMajor,
            transposed: self.is_left,
            ..PackedLayout::new(element, depth, columns)
        };
        let pack = |bytes: &mut [u8]| {
            let target = SharedPointer(bytes.as_mut_ptr().cast::<T>());
            let blocks = self.width.div_ceil(LINES_PER_TASK);
            context.threads().share(batches * blocks, true, &|tasks| {
                let mut tables = Tables::default();
                for task in tasks {
                    let (batch, first) = (task / blocks, task % blocks * LINES_PER_TASK);
                    let lines = first..self.width.min(first + LINES_PER_TASK);
                    let part = Part { batch, lines, depth: 0..depth };
                    // SAFETY: the cache gave `layout.bytes()`, which holds every packed line.
                    unsafe {
                        let target = target.get().add(self.cached_offset::<T>(form, &part));
                        let target = (target, form.stride::<T>(depth));
                        self.pack(kernels, form, &part, target, &mut tables);
                    }
                }
            });
        };
        context.cache().get(self.matrix, layout, pack).map(|(packed, _)| packed)
    }

    /// Where `part` starts in the cached form, in lanes.
    pub fn cached_offset<T: Lane>(&self, form: Form, part: &Part) -> usize {
        let together = form.lines::<T>();
        let line = part.batch * self.width.div_ceil(together) + part.lines.start / together;
        line * form.stride::<T>(self.depth.length()) + steps::<T>(part.depth.start) * together
    }
}
