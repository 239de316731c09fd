//! The forms that kernels read their operands in.
//!
//! The lines of an operand (a left one's rows, a right one's columns) are packed in groups, and each
//! group is a sequence of steps in depth. A step is one or more whole cache lines.
//!
//! | Form | A group | A step |
//! |---|---|---|
//! | Rows | One line | A cache line of its elements |
//! | Panels | A cache line of lanes | One lane of each line |
//! | Tiles | 16 lines | 16 cache lines for each piece, as rows or as a panel |
//!
//! The depth is padded with zeros to whole steps, and the lines to whole groups.

use crate::ElementType;

/// How a kernel wants one operand packed.
#[derive(Clone, Copy)]
pub struct Format {
    pub element: ElementType,
    /// The lines in a group: a power of two, as is `step`.
    pub lines: usize,
    /// The depth of a step.
    pub step: usize,
    /// The packed elements that each of the source's is cut into.
    pub pieces: usize,
    /// Whether a cache line runs along one line, rather than across a group.
    pub is_by_line: bool,
    pub pack: unsafe fn(&Pack<'_>),
}

impl Format {
    pub const fn rows(element: ElementType, pack: unsafe fn(&Pack<'_>)) -> Self {
        Self { element, lines: 1, step: 64 / element.bytes(), pieces: 1, is_by_line: true, pack }
    }

    pub const fn panels(element: ElementType, pack: unsafe fn(&Pack<'_>)) -> Self {
        let lane = if element.bytes() == 8 { 8 } else { 4 };
        let (lines, step) = (64 / lane, lane / element.bytes());
        Self { element, lines, step, pieces: 1, is_by_line: false, pack }
    }

    /// How far into a group the elements at `depth` lie. It must be a whole number of lanes, and for
    /// tiles of steps.
    pub fn offset(&self, depth: usize) -> usize {
        depth * self.lines * self.pieces * self.element.bytes()
    }

    /// The size of a group that is `depth` deep.
    pub fn group_bytes(&self, depth: usize) -> usize {
        self.offset(self.steps(depth) * self.step)
    }

    /// The groups that hold so many lines.
    pub fn groups(&self, lines: usize) -> usize {
        (lines + self.lines - 1) >> self.lines.trailing_zeros()
    }

    /// The steps that hold so much depth.
    pub fn steps(&self, depth: usize) -> usize {
        (depth + self.step - 1) >> self.step.trailing_zeros()
    }

    /// Whether packing notes the [`Extent`] of each group.
    pub fn has_extents(&self) -> bool {
        self.element == ElementType::Bf16
    }

    /// What packing subtracts from each element. Words have room for the zero point. Bytes only move
    /// into the range of the packed type, and leave the rest to be made up for by sums of lines.
    pub fn shift(&self, source: ElementType, zero_point: i32) -> i32 {
        match (source, self.element) {
            (_, ElementType::I16) => zero_point,
            (ElementType::U8, ElementType::I8) => 128,
            (ElementType::I8, ElementType::U8) => -128,
            _ => 0,
        }
    }
}

/// A block to pack. Its elements lie at `source + lines[i] + depth[k]`.
pub struct Pack<'a> {
    pub source: *const u8,
    pub element: ElementType,
    pub lines: &'a [isize],
    pub depth: &'a [isize],
    /// As [`Format::shift`] gives it.
    pub shift: i32,
    pub target: *mut u8,
    /// The bytes from one group to the next.
    pub stride: usize,
    /// Room for one for each group, if the format has them.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub extents: *mut Extent,
}

/// Packed lines of bytes, to be summed along the depth.
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(dead_code))]
pub struct Lines<'a> {
    pub format: &'a Format,
    pub first: *const u8,
    /// The bytes from one group to the next.
    pub stride: usize,
    pub depth: usize,
    /// What each sum is multiplied by.
    pub factor: i32,
}

/// Bounds on the biased exponents of some floats, leaving out zeros.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Extent {
    pub lowest: u8,
    pub highest: u8,
}

impl Extent {
    pub const EMPTY: Self = Self { lowest: u8::MAX, highest: 0 };

    pub fn join(self, other: Self) -> Self {
        Self { lowest: self.lowest.min(other.lowest), highest: self.highest.max(other.highest) }
    }

    /// Whether the values are finite, and so many pieces of each are normal or zero.
    pub fn is_ordinary(self, pieces: usize) -> bool {
        self.lowest > if pieces > 1 { 23 } else { 0 } && self.highest < u8::MAX
    }
}
