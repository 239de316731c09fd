//! Views of a matrix's parts. Parts that lie between each other in memory can be borrowed at once.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Index, IndexMut, Range, RangeBounds};

use xla_gemm::{Axis, Layout, MatrixMut, MatrixRef};

use crate::number::Number;

/// Every element of a view is valid, and has a place of its own. One of the strides is 1.
#[derive(Clone, Copy)]
pub struct Mat<'a, T> {
    first: *const T,
    dims: [usize; 2],
    strides: [usize; 2],
    /// Whether it stands for the conjugates of what is stored. Indexing gives what is stored.
    pub is_conjugated: bool,
    borrow: PhantomData<&'a [T]>,
}

/// The only way to its elements.
pub struct MatMut<'a, T>(Mat<'a, T>, PhantomData<&'a mut [T]>);

// SAFETY: these stand for `&[T]` and `&mut [T]`.
unsafe impl<T: Sync + Send> Send for Mat<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Mat<'_, T> {}

impl<'a, T: Copy> Mat<'a, T> {
    pub fn by_rows(elements: &'a [T], dims: [usize; 2]) -> Self {
        assert!(dims[0].checked_mul(dims[1]) == Some(elements.len()));
        Self::at(elements.as_ptr(), dims, dims[1])
    }

    fn at(first: *const T, dims: [usize; 2], pitch: usize) -> Self {
        Self { first, dims, strides: [pitch, 1], is_conjugated: false, borrow: PhantomData }
    }

    #[cfg(feature = "spectral")]
    pub fn dims(self) -> [usize; 2] {
        self.dims
    }

    pub fn rows(self) -> usize {
        self.dims[0]
    }

    pub fn columns(self) -> usize {
        self.dims[1]
    }

    pub fn has_adjacent_columns(self) -> bool {
        self.strides[1] == 1
    }

    pub fn transposed(mut self) -> Self {
        self.dims.reverse();
        self.strides.reverse();
        self
    }

    pub fn conjugated_if(self, conjugates: bool) -> Self {
        Self { is_conjugated: self.is_conjugated != conjugates, ..self }
    }

    pub fn adjoint(self) -> Self {
        self.transposed().conjugated_if(true)
    }

    #[inline(always)]
    pub fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let (rows, columns) = (within(rows, self.rows()), within(columns, self.columns()));
        let first = self.address(rows.start, columns.start);
        Self { first, dims: [rows.len(), columns.len()], ..self }
    }

    /// # Panics
    /// If the row's elements are not adjacent.
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [T] {
        assert!(row < self.rows() && (self.has_adjacent_columns() || self.columns() <= 1));
        // SAFETY: these are elements of the view.
        unsafe { std::slice::from_raw_parts(self.address(row, 0), self.columns()) }
    }

    #[inline(always)]
    pub fn column(self, column: usize) -> &'a [T] {
        self.transposed().row(column)
    }

    #[inline(always)]
    fn address(self, row: usize, column: usize) -> *const T {
        self.first.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

impl<'a, T: Number> Mat<'a, T> {
    /// What is stored, as a real matrix: the parts of a complex number are two columns.
    pub fn as_operand(self) -> MatrixRef<'a> {
        // SAFETY: the layout covers the view's elements, and a complex number is its two parts.
        unsafe { MatrixRef::from_raw_parts(self.first.cast::<T::Part>(), self.real_layout()) }
    }

    fn real_layout(self) -> Layout {
        let parts = if T::IS_COMPLEX { 2 } else { 1 };
        let [rows, columns] = [0, 1].map(|d| (self.dims[d], (self.strides[d] * parts) as isize));
        Layout::new(Axis::nested([rows]), Axis::nested([columns, (parts, 1)]))
    }
}

impl<'a, T: Copy> MatMut<'a, T> {
    /// Rows that start `pitch` elements apart.
    pub fn by_rows(elements: &'a mut [T], dims: [usize; 2], pitch: usize) -> Self {
        assert!(dims[1] <= pitch && dims[0].checked_mul(pitch) == Some(elements.len()));
        Self(Mat::at(elements.as_mut_ptr(), dims, pitch), PhantomData)
    }

    #[inline(always)]
    pub fn view(&self) -> Mat<'_, T> {
        self.0
    }

    #[inline(always)]
    pub fn again(&mut self) -> MatMut<'_, T> {
        MatMut(self.0, PhantomData)
    }

    pub fn dims(&self) -> [usize; 2] {
        self.0.dims
    }

    pub fn transposed(self) -> Self {
        Self(self.0.transposed(), PhantomData)
    }

    #[inline(always)]
    pub fn part(
        &mut self,
        rows: impl RangeBounds<usize>,
        columns: impl RangeBounds<usize>,
    ) -> MatMut<'_, T> {
        MatMut(self.0.part(rows, columns), PhantomData)
    }

    #[inline(always)]
    pub fn split_rows(self, row: usize) -> [Self; 2] {
        [self.0.part(..row, ..), self.0.part(row.., ..)].map(|part| Self(part, PhantomData))
    }

    #[inline(always)]
    pub fn split_columns(self, column: usize) -> [Self; 2] {
        self.transposed().split_rows(column).map(Self::transposed)
    }

    /// The four parts around a place on the diagonal.
    pub fn split(self, at: usize) -> [[Self; 2]; 2] {
        self.split_rows(at).map(|rows| rows.split_columns(at))
    }

    /// Blocks of up to `width` columns, each with the number of its first.
    pub fn column_blocks(self, width: usize) -> impl ExactSizeIterator<Item = (usize, Self)> {
        let (whole, columns) = (self.0, self.0.columns());
        let block = move |first: usize| whole.part(.., first..columns.min(first + width));
        (0..columns).step_by(width).map(move |first| (first, Self(block(first), PhantomData)))
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        self.again().transposed().into_column(row)
    }

    #[inline(always)]
    pub fn column(&mut self, column: usize) -> &mut [T] {
        self.again().into_column(column)
    }

    #[inline(always)]
    pub fn into_column(self, column: usize) -> &'a mut [T] {
        let length = self.0.column(column).len();
        // SAFETY: `column` has checked that these are elements of the view, which is given up.
        unsafe { std::slice::from_raw_parts_mut(self.0.address(0, column).cast_mut(), length) }
    }

    /// `N` columns from `first` on, whose elements must be adjacent.
    #[inline(always)]
    pub fn columns_from<const N: usize>(&mut self, first: usize) -> [&mut [T]; N] {
        std::array::from_fn(|index| MatMut(self.0, PhantomData).into_column(first + index))
    }

    /// Exchanges two rows, whose elements must be adjacent.
    #[inline(always)]
    pub fn swap_rows(&mut self, first: usize, later: usize) {
        if first != later {
            let [mut above, mut below] = self.again().split_rows(later);
            above.row(first).swap_with_slice(below.row(0));
        }
    }
}

impl<'a, T: Number> MatMut<'a, T> {
    pub fn into_destination(self) -> MatrixMut<'a> {
        let first = self.0.first.cast::<T::Part>().cast_mut();
        // SAFETY: as for `as_operand`, and the view is given up.
        unsafe { MatrixMut::from_raw_parts(first, self.0.real_layout()) }
    }

    #[cfg(feature = "spectral")]
    pub fn into_faer(self) -> faer::MatMut<'a, T> {
        let Mat { first, dims: [rows, columns], strides: [down, along], .. } = self.0;
        // SAFETY: these are the view's elements, and it is given up.
        unsafe {
            faer::MatMut::from_raw_parts_mut(
                first.cast_mut(),
                rows,
                columns,
                down as isize,
                along as isize,
            )
        }
    }

    /// Sets each element to the one that `source` stands for.
    #[inline(always)]
    pub fn copy_from(&mut self, source: Mat<'_, T>) {
        assert_eq!(self.dims(), source.dims);
        let (mut target, source) = match self.0.has_adjacent_columns() {
            true => (self.again(), source),
            false => (self.again().transposed(), source.transposed()),
        };
        if source.has_adjacent_columns() {
            for row in 0..source.rows() {
                // A tile's row is too short for a call.
                match (target.row(row), source.row(row)) {
                    (to, from) if from.len() == 16 => to[..16].copy_from_slice(&from[..16]),
                    (to, from) if from.len() == 32 => to[..32].copy_from_slice(&from[..32]),
                    (to, from) => to.copy_from_slice(from),
                }
            }
        } else {
            // SAFETY: the two have the same dimensions, and the target's elements are its own.
            unsafe { transpose(source, target.0) };
        }
        for row in (0..source.rows()).filter(|_| T::IS_COMPLEX && source.is_conjugated) {
            target.row(row).iter_mut().for_each(|element| *element = element.conjugate());
        }
    }
}

/// Scratch memory as `faer` takes it.
#[cfg(feature = "spectral")]
pub fn as_stack(bytes: &mut [u8]) -> &mut faer::dyn_stack::MemStack {
    // SAFETY: `faer` stores only numbers there, and their bytes are all initialised.
    faer::dyn_stack::MemStack::new(unsafe {
        std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len())
    })
}

/// # Safety
/// The source's rows must be adjacent, and the target's columns. The target must be writable.
unsafe fn transpose<T: Copy>(source: Mat<'_, T>, target: Mat<'_, T>) {
    /// A block takes whole cache lines of each side.
    const BLOCK: usize = 16;
    let ([rows, columns], from_pitch, to_pitch) =
        (source.dims, source.strides[1], target.strides[0]);
    let [whole_rows, whole_columns] = [rows - rows % 4, columns - columns % 4];
    let places = |row, column| {
        (
            source.first.wrapping_add(column * from_pitch + row),
            target.first.wrapping_add(row * to_pitch + column).cast_mut(),
        )
    };
    // SAFETY: only rows and columns that the views have are touched.
    unsafe {
        for top in (0..whole_rows).step_by(BLOCK) {
            for left in (0..whole_columns).step_by(4) {
                for row in (top..whole_rows.min(top + BLOCK)).step_by(4) {
                    let (from, to) = places(row, left);
                    let line = |k: usize| from.add(k * from_pitch).cast::<[T; 4]>().read();
                    for (k, line) in transpose_square([line(0), line(1), line(2), line(3)])
                        .into_iter()
                        .enumerate()
                    {
                        to.add(k * to_pitch).cast::<[T; 4]>().write(line);
                    }
                }
            }
        }
        for (rows, columns) in
            [(whole_rows..rows, 0..columns), (0..whole_rows, whole_columns..columns)]
        {
            for row in rows {
                for (from, to) in columns.clone().map(|column| places(row, column)) {
                    *to = *from;
                }
            }
        }
    }
}

#[inline(always)]
fn transpose_square<T: Copy>(square: [[T; 4]; 4]) -> [[T; 4]; 4] {
    // The compiler would move these one by one.
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == 4 {
        use std::arch::x86_64::{__m128, _MM_TRANSPOSE4_PS};
        // SAFETY: the two types have one size, the shuffles only move bits, and x86-64 has SSE.
        unsafe {
            let [mut a, mut b, mut c, mut d]: [__m128; 4] = std::mem::transmute_copy(&square);
            _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            return std::mem::transmute_copy(&[a, b, c, d]);
        }
    }
    let line = |k: usize| [square[0][k], square[1][k], square[2][k], square[3][k]];
    [line(0), line(1), line(2), line(3)]
}

#[inline(always)]
fn within(range: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let start = if let Bound::Included(&start) = range.start_bound() { start } else { 0 };
    let end = match range.end_bound() {
        Bound::Included(&last) => last + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    assert!(start <= end && end <= length);
    start..end
}

impl<T: Copy> Index<(usize, usize)> for Mat<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &T {
        assert!(row < self.rows() && column < self.columns());
        // SAFETY: it is an element of the view.
        unsafe { &*self.address(row, column) }
    }
}

impl<T: Copy> Index<(usize, usize)> for MatMut<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, place: (usize, usize)) -> &T {
        &self.0[place]
    }
}

impl<T: Copy> IndexMut<(usize, usize)> for MatMut<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        assert!(row < self.0.rows() && column < self.0.columns());
        // SAFETY: it is an element of the view, which was made from a mutable slice.
        unsafe { &mut *self.0.address(row, column).cast_mut() }
    }
}
