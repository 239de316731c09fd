//! A kernel that multiplies packed tiles and flushes subnormals, and the values that it can be trusted with.

use super::format::{Extent, Format};

/// The loops for one type of operand on a matrix unit. Both operands are packed as tiles.
pub struct MatrixKernel<T> {
    pub name: &'static str,
    pub left: Format,
    pub right: Format,
    /// Prepares this thread's registers. Any foreign code that runs afterwards may undo it.
    pub configure: unsafe fn(),
    pub release: unsafe fn(),
    pub strip: unsafe fn(&Strip<'_, T>),
    /// The most depth in one pass: about what lets a strip of the left stay in the first-level cache.
    pub most_depth: usize,
    /// Multiply-adds in a cycle, in a large product.
    pub speed: f32,
    /// The cycles that packing an element takes.
    pub packing: f32,
}

impl<T> MatrixKernel<T> {
    /// The rows of a strip, and the columns that are multiplied by it at once.
    pub const SIDE: usize = 32;

    /// The depth of each pass but the last, in a product that is `depth` deep: whole steps.
    pub fn pass_depth(&self, depth: usize) -> usize {
        depth.div_ceil(depth.div_ceil(self.most_depth)).next_multiple_of(self.left.step)
    }

    /// Whether a pass over floats of these extents stays clear of all that the unit gets wrong. It
    /// takes subnormal operands and results as zero, and pieces of an infinity make NaN.
    pub fn suits(&self, left: Extent, right: Extent) -> bool {
        const BIAS: i32 = 127;
        let pieces = self.left.pieces;
        let exponent = |left: u8, right: u8| i32::from(left) + i32::from(right) - 2 * BIAS;
        // Every sum is a multiple of this power of two, and less than the next.
        let last_place = exponent(left.lowest, right.lowest) - 2 * (8 * pieces as i32 - 1);
        let ceiling = exponent(left.highest, right.highest) + 3 + self.most_depth.ilog2() as i32;
        left.is_ordinary(pieces)
            && right.is_ordinary(pieces)
            && last_place > -BIAS
            && ceiling <= BIAS
    }
}

/// One or two groups of the left operand, times a run of groups of the right, over one pass.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct Strip<'a, T> {
    /// The first group of each operand, and the bytes from one group to the next.
    pub left: (*const u8, usize),
    pub right: (*const u8, usize),
    /// The groups of the right operand.
    pub groups: usize,
    pub steps: usize,
    /// Row `i` of the sums starts at `sums + rows[i]`, and has room for whole groups.
    pub sums: *mut T,
    pub rows: &'a [isize],
    /// Whether the sums hold a total to add to, rather than nothing.
    pub adds: bool,
    /// For integers, a term to add to each row, and one to each column of whole groups.
    pub terms: Option<[*const i32; 2]>,
    /// Where to start prefetching, and the cache lines to prefetch in each step.
    pub ahead: (*const u8, usize),
}
