//! The destination, and the way of finished sums into it.

use std::ops::Range;

use super::offsets::Offsets;
use crate::kernel::{Kernel, Steps, Store};
use crate::memory::SharedPointer;
use crate::params::RowChannels;
use crate::{Accumulator, Axis, Block, Channels, ElementType, MatrixMut, MulParams};

/// Where the sums of a block are held. Each row has room for whole panels.
#[derive(Clone, Copy)]
pub struct Sums<'a, T> {
    pub first: *mut T,
    /// From `first` to the start of each row.
    pub rows: &'a [isize],
}

impl<T> Sums<'_, T> {
    /// The sums of some rows, from a column on.
    pub fn part(&self, rows: Range<usize>, column: usize) -> Self {
        Self { first: self.first.wrapping_add(column), rows: &self.rows[rows] }
    }

    pub fn start(&self, row: usize) -> *mut T {
        self.first.wrapping_offset(self.rows[row])
    }

    /// # Safety
    /// The row must have so many columns, and nothing else refer to them meanwhile.
    pub unsafe fn row<'r>(&self, row: usize, columns: usize) -> &'r mut [T] {
        // SAFETY: the caller checked it.
        unsafe { std::slice::from_raw_parts_mut(self.start(row), columns) }
    }
}

/// Is given rows of a task, counted from its first, as soon as their sums are complete.
pub type Finish<'a> = &'a mut dyn FnMut(Range<usize>);

pub struct Output<'a, T> {
    first: SharedPointer<u8>,
    element: ElementType,
    zero_point: i32,
    batch: &'a Axis,
    pub rows: &'a Axis,
    pub columns: &'a Axis,
    params: &'a MulParams<'a, T>,
    is_transposed: bool,
}

impl<'a, T: Accumulator> Output<'a, T> {
    pub fn new(matrix: &'a mut MatrixMut<'_>, params: &'a MulParams<'a, T>) -> Self {
        let MatrixMut { first, element, layout, zero_point, .. } = matrix;
        Self {
            first: SharedPointer(first.get().wrapping_add(layout.offset * element.bytes())),
            element: *element,
            zero_point: *zero_point,
            batch: &layout.batch,
            rows: &layout.rows,
            columns: &layout.columns,
            params,
            is_transposed: false,
        }
    }

    pub fn transpose(&mut self) {
        std::mem::swap(&mut self.rows, &mut self.columns);
        self.is_transposed = !self.is_transposed;
    }

    /// Whether the kernels can keep their sums in the destination itself.
    pub fn can_hold_sums(&self) -> bool {
        let is_final = self.params.is_plain() && self.params.accumulation.is_none();
        is_final && self.element == T::TYPE && self.columns.is_contiguous()
    }

    /// The address that is `offset` elements into one matrix of the batch.
    pub fn address(&self, batch: usize, offset: isize) -> *mut u8 {
        let offset = self.batch.offset(batch) + offset;
        self.first.get().wrapping_offset(offset * self.element.bytes() as isize)
    }

    /// Takes sums that were held elsewhere through the output steps, into the destination.
    ///
    /// # Safety
    /// `block` must lie in the destination and be this thread's alone, and `sums` must hold it.
    pub unsafe fn deliver(
        &self,
        kernel: &Kernel<T>,
        block: &Block,
        sums: Sums<'_, T>,
        table: &mut Offsets,
    ) {
        let Block { batch, rows, columns } = block;
        let (start, offsets) = if self.columns.is_contiguous() {
            (columns.start as isize, None)
        } else {
            table.set_along(self.columns, columns.clone());
            (0, Some(&table[..]))
        };
        let Self { params, element, zero_point, .. } = *self;
        let accumulation = params.accumulation;
        let channels_are_rows = (params.channels == Channels::Rows) != self.is_transposed;
        let has_steps = !params.is_plain() || !T::IS_FLOAT && element != T::TYPE;
        for row in rows.clone().filter(|_| has_steps) {
            let channels = match channels_are_rows {
                true => RowChannels::All(row),
                false => RowChannels::CountingFrom(columns.start),
            };
            let steps = Steps { params, channels, destination: element, zero_point };
            // SAFETY: the caller checked the sums.
            unsafe { (kernel.apply)(&steps, sums.row(row - rows.start, columns.len())) };
        }
        // Scattered columns go a few at a time, so that their cache lines are filled while held.
        let group = if offsets.is_some() { 8 } else { columns.len() };
        for first in (0..columns.len()).step_by(group) {
            let some: Range<usize> = first..columns.len().min(first + group);
            let offsets = offsets.map(|offsets| &offsets[some.clone()]);
            for row in rows.clone() {
                let target = self.address(*batch, self.rows.offset(row) + start);
                // SAFETY: the caller checked the block and the sums.
                unsafe {
                    let values = &sums.row(row - rows.start, columns.len())[some.clone()];
                    (kernel.store)(&Store { values, target, element, offsets, accumulation });
                }
            }
        }
    }

    pub fn has_hook(&self) -> bool {
        self.params.on_block.is_some()
    }

    /// Tells the caller's hook that `block` is finished.
    pub fn announce(&self, mut block: Block) {
        if let Some(hook) = self.params.on_block {
            if self.is_transposed {
                std::mem::swap(&mut block.rows, &mut block.columns);
            }
            hook(block);
        }
    }
}
