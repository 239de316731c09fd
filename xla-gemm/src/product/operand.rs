//! An operand, seen the same way from either side: lines that run along the depth.

use std::ops::Range;

use super::offsets::Offsets;
use crate::kernel::{Extent, Format, Pack};
use crate::{Axis, MatrixRef};

/// The most depth that is packed at once, which keeps the tables small. It is a whole number of steps
/// in every format, and more than the matrix unit's pass over floats, which has one extent for each group.
const MOST_DEPTH: usize = 1024;

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub matrix: &'a MatrixRef<'a>,
    /// The rows of a left operand, or the columns of a right one.
    pub lines: &'a Axis,
    pub depth: &'a Axis,
    /// The number of lines.
    pub width: usize,
    pub is_left: bool,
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

/// Where a packed [`Part`] lies.
#[derive(Clone, Copy)]
pub struct Groups {
    pub first: *const u8,
    /// The bytes from one group of lines to the next.
    pub stride: usize,
    /// One for each group, if the format has them.
    pub extents: *const Extent,
}

impl Groups {
    /// Of an operand that is not packed, but lies as if it were.
    pub fn in_place(first: *const u8, stride: usize) -> Self {
        Self { first, stride, extents: std::ptr::null() }
    }

    pub fn group(&self, index: usize) -> *const u8 {
        self.first.wrapping_add(index * self.stride)
    }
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
        let MatrixRef { first, element, layout, .. } = self.matrix;
        let offset = layout.offset as isize + layout.batch.offset(batch);
        first.get().wrapping_offset(offset * element.bytes() as isize)
    }

    /// Whether the caller wants it cached.
    pub fn is_cacheable(&self, other_width: usize, is_in_panels: bool) -> bool {
        let MatrixRef { identity, policy, .. } = self.matrix;
        identity.is_some() && policy.caches(other_width, is_in_panels) && self.depth.length() > 0
    }

    /// What stands for zero among its packed elements.
    pub fn packed_zero_point(&self, format: &Format) -> i32 {
        self.matrix.zero_point - format.shift(self.matrix.element, self.matrix.zero_point)
    }

    /// # Safety
    /// `part` must lie in the operand, and `target` be writable, with room for it.
    pub unsafe fn pack(&self, format: &Format, part: &Part, target: Groups, tables: &mut Tables) {
        let MatrixRef { element, zero_point, .. } = *self.matrix;
        let (source, shift) = (self.start(part.batch), format.shift(element, zero_point));
        let (stride, extents) = (target.stride, target.extents.cast_mut());
        tables.lines.set_along(self.lines, part.lines.clone());
        for depth in pieces(part.depth.clone(), MOST_DEPTH) {
            let skipped = format.offset(depth.start - part.depth.start);
            tables.depth.set_along(self.depth, depth);
            let Tables { lines, depth } = &*tables;
            // SAFETY: the tables hold positions of the layout, and the caller checked the target.
            unsafe {
                let target = target.first.add(skipped).cast_mut();
                (format.pack)(&Pack {
                    source,
                    element,
                    lines,
                    depth,
                    shift,
                    target,
                    stride,
                    extents,
                });
            }
        }
    }
}

/// `range` in pieces of `size`, and what is left over.
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..start + size.min(end - start);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

pub fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}
