//! Cholesky and LU factorisations, and the solves that go by substitution.

use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, Par};
use xla_service::Result;

use super::{Number, Problem, workspace};

/// `potrf`. The other triangle comes back as it was.
pub(super) fn cholesky<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let mut given = problem.square::<T>(0)?;
    let mut a =
        if problem.is("uplo", b'L')? { given.as_mut() } else { given.as_mut().transpose_mut() };
    let mut factor = workspace::zeros(a.nrows(), a.ncols())?;
    factor.copy_from_triangular_lower(a.rb());
    make_diagonal_real(factor.as_mut());
    let mut scratch = workspace::scratch(cholesky_in_place_scratch::<T>(
        a.nrows(),
        Par::Seq,
        Default::default(),
    ))?;
    let (stack, exactly) = (MemStack::new(&mut scratch), Default::default());
    let info =
        match cholesky_in_place(factor.as_mut(), exactly, Par::Seq, stack, Default::default()) {
            Ok(_) => {
                make_diagonal_real(factor.as_mut());
                a.copy_from_triangular_lower(factor);
                0
            }
            Err(LltError::NonPositivePivot { index }) => index + 1,
        };
    problem.put_matrix(0, given.as_ref())?;
    problem.put_info(1, info)
}

/// LAPACK neither reads nor writes the imaginary parts there.
fn make_diagonal_real<T: Number>(a: MatMut<'_, T>) {
    a.diagonal_mut()
        .column_vector_mut()
        .iter_mut()
        .for_each(|element| *element = T::of(element.re()));
}

/// `trsm`. Older programs pass a factor for `b` as a third operand, which is always 1.
pub(super) fn triangular_solve<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let (mut a, mut b) = (problem.square::<T>(0)?, problem.matrix::<T>(1)?);
    if problem.is("trans_x", b'C')? {
        a = workspace::adjoint(a.transpose())?;
    }
    let is_left = problem.is("side", b'L')?;
    let is_transposed = problem.is("trans_x", b'N')? != is_left;
    let mut a = if is_transposed { a.transpose() } else { a.as_ref() };
    let mut x = if is_left { b.as_mut() } else { b.as_mut().transpose_mut() };
    problem.require(1, x.nrows() == a.nrows())?;
    if problem.is("uplo", b'L')? == is_transposed {
        (a, x) = (a.reverse_rows_and_cols(), x.reverse_rows_mut());
    }
    if problem.is("diag", b'U')? {
        solve_unit_lower_triangular_in_place(a, x, Par::Seq);
    } else {
        solve_lower_triangular_in_place(a, x, Par::Seq);
    }
    problem.put_matrix(0, b.as_ref())
}

/// `getrf`. It goes on past a zero pivot, so that a singular matrix has the determinant 0.
pub(super) fn lu<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    const BLOCK: usize = 32;
    let mut a = problem.matrix::<T>(0)?;
    let size = a.nrows().min(a.ncols());
    let mut pivots = Vec::with_capacity(size);
    for first in (0..size).step_by(BLOCK) {
        let end = size.min(first + BLOCK);
        pivots.extend((first..end).map(|column| eliminate(a.as_mut(), column, end) as f64 + 1.0));
        let (corner, mut upper, lower, rest) =
            a.get_mut(first.., first..).split_at_mut(end - first, end - first);
        solve_unit_lower_triangular_in_place(corner.rb(), upper.rb_mut(), Par::Seq);
        matmul(rest, Accum::Add, lower.rb(), upper.rb(), T::of(-1.0), Par::Seq);
    }
    problem.put_matrix(0, a.as_ref())?;
    problem.put_vector(1, pivots)?;
    problem.put_info(2, (0..size).position(|i| a[(i, i)] == T::of(0.0)).map_or(0, |i| i + 1))
}

/// Clears `column` below the diagonal, updating the columns before `end`. Gives the pivot's row.
fn eliminate<T: Number>(mut a: MatMut<'_, T>, column: usize, end: usize) -> usize {
    let weight = |row: usize| a[(row, column)].l1_norm();
    let pivot = (column..a.nrows())
        .fold(column, |best, row| if weight(row) > weight(best) { row } else { best });
    faer::perm::swap_rows_idx(a.rb_mut(), column, pivot);
    let (divisor, above, mut below, rest) = a.get_mut(column.., column..end).split_at_mut(1, 1);
    if divisor[(0, 0)] != T::of(0.0) {
        below.rb_mut().col_mut(0).iter_mut().for_each(|entry| *entry = entry.over(divisor[(0, 0)]));
        matmul(rest, Accum::Add, below.rb(), above.rb(), T::of(-1.0), Par::Seq);
    }
    pivot
}
