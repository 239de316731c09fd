//! Where a matrix's elements lie.

use smallvec::SmallVec;

/// Which of a matrix's indices moves fastest through memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// The elements of a row are adjacent.
    RowMajor,
    /// The elements of a column are adjacent.
    ColumnMajor,
}

/// How one index of a matrix moves through memory.
///
/// An axis may run over several dimensions of an array. That makes any tensor contraction a
/// matrix product with no copy; the patches of an image, for one, are a matrix whose rows run over
/// (y, x) and whose columns run over (window y, window x, channel).
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    length: usize,
    /// (length, stride), outermost first. None has length 1, and no two could be merged.
    dimensions: SmallVec<[(usize, isize); 4]>,
}

impl Axis {
    /// `length` positions, `stride` elements apart.
    pub fn new(length: usize, stride: isize) -> Self {
        Self::nested([(length, stride)])
    }

    /// Every combination of several (length, stride) dimensions, the last moving fastest.
    pub fn nested(dimensions: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut merged = SmallVec::<[(usize, isize); 4]>::new();
        for (length, stride) in dimensions.into_iter().filter(|&(length, _)| length != 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 as i128 == stride as i128 * length as i128 => {
                    *outer = (outer.0.saturating_mul(length), stride);
                }
                _ => merged.push((length, stride)),
            }
        }
        let length = merged.iter().fold(1usize, |all, &(length, _)| all.saturating_mul(length));
        Self { length, dimensions: merged }
    }

    /// The number of positions.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The distance between neighbours, if it is the same everywhere.
    pub(crate) fn stride(&self) -> Option<isize> {
        (self.dimensions.len() <= 1).then(|| self.inner_stride())
    }

    pub(crate) fn inner_length(&self) -> usize {
        self.dimensions.last().map_or(1, |&(length, _)| length)
    }

    pub(crate) fn inner_stride(&self) -> isize {
        self.dimensions.last().map_or(1, |&(_, stride)| stride)
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.stride() == Some(1)
    }

    /// The distance of position `index` from position 0, in elements. It wraps if it is too far to
    /// count, which it never is within a matrix.
    pub fn offset(&self, mut index: usize) -> isize {
        let Some((&(_, outer_stride), inner)) = self.dimensions.split_first() else { return 0 };
        let mut offset = 0isize;
        for &(length, stride) in inner.iter().rev() {
            offset = offset.wrapping_add(stride.wrapping_mul((index % length.max(1)) as isize));
            index /= length.max(1);
        }
        offset.wrapping_add(outer_stride.wrapping_mul(index as isize))
    }
}

impl Clone for Axis {
    /// A plain copy. The derived clone goes element by element, which each cache lookup would feel.
    fn clone(&self) -> Self {
        Self { length: self.length, dimensions: SmallVec::from_slice(&self.dimensions) }
    }
}

impl Default for Axis {
    /// A single position.
    fn default() -> Self {
        Self { length: 1, dimensions: SmallVec::new() }
    }
}

/// Where the elements of a matrix, or of a batch of matrices, lie in a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) offset: usize,
    pub(crate) batch: Axis,
    pub(crate) rows: Axis,
    pub(crate) columns: Axis,
}

impl Layout {
    /// Element (i, j) lies at `rows.offset(i) + columns.offset(j)`.
    pub fn new(rows: Axis, columns: Axis) -> Self {
        Self { offset: 0, batch: Axis::default(), rows, columns }
    }

    /// Rows one after another, with no gaps.
    pub fn row_major(rows: usize, columns: usize) -> Self {
        Self::strided(rows, columns, Order::RowMajor, columns)
    }

    /// Columns one after another, with no gaps.
    pub fn column_major(rows: usize, columns: usize) -> Self {
        Self::strided(rows, columns, Order::ColumnMajor, rows)
    }

    /// Rows, or columns, that start `stride` elements apart.
    pub fn strided(rows: usize, columns: usize, order: Order, stride: usize) -> Self {
        let stride = isize::try_from(stride).unwrap_or(isize::MAX);
        match order {
            Order::RowMajor => Self::new(Axis::new(rows, stride), Axis::new(columns, 1)),
            Order::ColumnMajor => Self::new(Axis::new(rows, 1), Axis::new(columns, stride)),
        }
    }

    /// Puts the first element `offset` elements into the slice.
    pub fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// Makes this a batch of matrices, one at each position of `batch`.
    pub fn with_batch(self, batch: Axis) -> Self {
        Self { batch, ..self }
    }

    /// The same elements with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// The number of matrices, of rows and of columns.
    pub fn shape(&self) -> [usize; 3] {
        [self.batch.length(), self.rows.length(), self.columns.length()]
    }

    fn dimensions(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        let axes = [&self.batch, &self.rows, &self.columns];
        axes.into_iter().flat_map(|axis| axis.dimensions.iter().copied())
    }

    /// Whether every element lies in a slice of `elements`, and they are few enough to count.
    pub(crate) fn fits(&self, elements: usize) -> bool {
        let reach = || {
            let first = isize::try_from(self.offset).ok()?;
            let (mut lowest, mut highest, mut count) = (first, first, 1isize);
            for (length, stride) in self.dimensions() {
                let length = isize::try_from(length).ok()?;
                count = count.checked_mul(length)?;
                let end = if stride < 0 { &mut lowest } else { &mut highest };
                *end = end.checked_add((length - 1).checked_mul(stride)?)?;
            }
            Some(lowest >= 0 && (highest as usize) < elements)
        };
        reach() == Some(true) || self.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether each dimension steps over all those with shorter strides. The layout must fit.
    pub(crate) fn is_free_of_overlap(&self) -> bool {
        if self.is_empty() {
            return true;
        }
        // Most layouts list their dimensions outermost first already.
        let step_over = |reach, (length, stride): (usize, isize)| {
            (stride.unsigned_abs() > reach).then(|| reach + stride.unsigned_abs() * (length - 1))
        };
        if self.dimensions().rev().try_fold(0, step_over).is_some() {
            return true;
        }
        let mut sorted: SmallVec<[_; 12]> = self.dimensions().collect();
        sorted.sort_unstable_by_key(|(_, stride)| stride.unsigned_abs());
        sorted.into_iter().try_fold(0, step_over).is_some()
    }
}
