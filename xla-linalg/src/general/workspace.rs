//! Working memory. Its size is the user's choice, so running out of it is an error.

use faer::dyn_stack::{MemBuffer, StackReq};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};

use super::{Result, Wide};
use crate::item::Failure;

pub(super) fn zeros<T: Wide>(rows: usize, columns: usize) -> Result<Mat<T>> {
    let mut matrix = Mat::new();
    let bytes = rows.saturating_mul(columns).saturating_mul(size_of::<T>());
    matrix.try_reserve(rows, columns).map_err(|_| Failure::Memory(bytes))?;
    matrix.resize_with(rows, columns, |_, _| T::of(0.0));
    Ok(matrix)
}

pub(super) fn identity<T: Wide>(rows: usize, columns: usize) -> Result<Mat<T>> {
    let mut matrix = zeros(rows, columns)?;
    (0..rows.min(columns)).for_each(|i| matrix[(i, i)] = T::of(1.0));
    Ok(matrix)
}

pub(super) fn from_fn<T: Wide>(
    (rows, columns): (usize, usize),
    element: impl Fn(usize, usize) -> T,
) -> Result<Mat<T>> {
    let mut matrix = zeros(rows, columns)?;
    for j in 0..columns {
        let column = matrix.col_as_slice_mut(j).iter_mut().enumerate();
        column.for_each(|(i, place)| *place = element(i, j));
    }
    Ok(matrix)
}

pub(super) fn copy<T: Wide>(a: MatRef<'_, T>) -> Result<Mat<T>> {
    let mut matrix = zeros(a.nrows(), a.ncols())?;
    matrix.copy_from(a);
    Ok(matrix)
}

pub(super) fn adjoint<T: Wide>(a: MatRef<'_, T>) -> Result<Mat<T>> {
    let mut matrix = zeros(a.ncols(), a.nrows())?;
    matrix.copy_from(a.adjoint());
    Ok(matrix)
}

pub(super) fn product<T: Wide>(a: MatRef<'_, T>, b: MatRef<'_, T>) -> Result<Mat<T>> {
    let mut product = zeros(a.nrows(), b.ncols())?;
    matmul(&mut product, Accum::Replace, a, b, T::of(1.0), Par::Seq);
    Ok(product)
}

/// What one of `faer`'s routines asks for.
pub(super) fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(|_| Failure::Memory(request.size_bytes()))
}
