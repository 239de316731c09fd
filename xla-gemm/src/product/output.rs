//! The destination, and the way of finished sums into it.

use std::ops::Range;

use super::SharedPointer;
use super::offsets::Offsets;
use crate::kernel::{Kernels, Store};
use crate::{Accumulator, Axis, Block, Channels, ElementType, MatrixMut, MulParams};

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
        let MatrixMut { bytes, element, layout, zero_point } = matrix;
        Self {
            first: SharedPointer(bytes.as_mut_ptr().wrapping_add(layout.offset * element.bytes())),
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
        self.element == T::TYPE && self.columns.is_contiguous() && self.params.is_plain()
    }

    /// The address that is `offset` elements into one matrix of the batch.
    pub fn address(&self, batch: usize, offset: isize) -> *mut u8 {
        let offset = self.batch.offset(batch) + offset;
        self.first.get().wrapping_offset(offset * self.element.bytes() as isize)
    }

    /// Takes sums that were held elsewhere through the output steps, into the destination.
    ///
    /// # Safety
    /// `block` must lie in the destination and be this thread's alone. `sums` must hold its rows,
    /// `pitch` apart.
    pub unsafe fn deliver(
        &self,
        kernels: &Kernels<T>,
        block: &Block,
        (sums, pitch): (*mut T, usize),
        table: &mut Offsets,
    ) {
        let Block { batch, rows, columns } = block;
        let (start, offsets) = if self.columns.is_contiguous() {
            (columns.start as isize, None)
        } else {
            table.set_along(self.columns, columns.clone());
            (0, Some(&table[..]))
        };
        let channels_are_rows = (self.params.channels == Channels::Rows) != self.is_transposed;
        let row_of_sums = |row: usize| {
            let first = sums.wrapping_add((row - rows.start) * pitch);
            std::ptr::slice_from_raw_parts_mut(first, columns.len())
        };
        for row in rows.clone() {
            // SAFETY: the caller checked the sums.
            let values = unsafe { &mut *row_of_sums(row) };
            let channel = |index| if channels_are_rows { row } else { columns.start + index };
            self.params.apply(values, channel, self.element, self.zero_point);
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
                    let values = &(&*row_of_sums(row))[some.clone()];
                    (kernels.store)(&Store { values, target, element: self.element, offsets });
                }
            }
        }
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
