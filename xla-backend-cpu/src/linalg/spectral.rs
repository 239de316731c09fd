//! Hermitian eigenvalues, and singular values. A matrix that is not finite gives NaN and a failed status.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{Mat, MatRef, Par};
use xla_service::Result;

use super::balance::normalise;
use super::{Number, Problem, workspace};

/// The Hermitian matrix that has this lower triangle.
pub(super) fn hermitian<T: Number>(lower: MatRef<'_, T>) -> Result<Mat<T>> {
    workspace::from_fn(lower.shape(), |row, column| match row.cmp(&column) {
        std::cmp::Ordering::Greater => lower[(row, column)],
        std::cmp::Ordering::Equal => T::of(lower[(row, row)].re()),
        std::cmp::Ordering::Less => lower[(column, row)].conj(),
    })
}

/// `syevd`.
pub(super) fn lapack_eigh<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let is_lower = problem.is("uplo", b'L')?;
    eigh::<T>(problem, is_lower)
}

/// `Eigh`, whose configuration is `lower,sort,iterations,tolerance`. Values are always sorted.
pub(super) fn xla_eigh<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let is_lower = !problem.config().starts_with(b"0");
    eigh::<T>(problem, is_lower)
}

fn eigh<T: Number>(problem: &mut Problem<'_, '_, '_>, is_lower: bool) -> Result<()> {
    let mut a = problem.square::<T>(0)?;
    if !is_lower {
        a = workspace::adjoint(a.as_ref())?;
    }
    a = hermitian(a.as_ref())?;
    if !a.is_all_finite() {
        return problem.fail();
    }
    let (scale, size) = (normalise(&mut a), a.nrows());
    let (mut values, mut vectors) =
        (workspace::zeros::<T>(size, 1)?, workspace::zeros(size, size)?);
    let room =
        self_adjoint_evd_scratch::<T>(size, ComputeEigenvectors::Yes, Par::Seq, Default::default());
    let outcome = self_adjoint_evd(
        a.as_ref(),
        values.col_mut(0).as_diagonal_mut(),
        Some(vectors.as_mut()),
        Par::Seq,
        MemStack::new(&mut workspace::scratch(room)?),
        Default::default(),
    );
    if outcome.is_err() {
        return problem.fail();
    }
    problem.put_matrix(0, vectors.as_ref())?;
    problem.put_vector(1, values.col_as_slice(0).iter().map(|value| value.re() * scale))
}

/// `gesdd` and `gesvd`. Results that the mode leaves out are zero, as is the first, LAPACK's workspace.
pub(super) fn svd<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let mut a = problem.matrix::<T>(0)?;
    if !a.is_all_finite() {
        return problem.fail();
    }
    let (scale, (rows, columns)) = (normalise(&mut a), a.shape());
    let size = rows.min(columns);
    let (wanted, widths) = match (problem.is("mode", b'N')?, problem.is("mode", b'A')?) {
        (true, _) => (ComputeSvdVectors::No, None),
        (_, true) => (ComputeSvdVectors::Full, Some([rows, columns])),
        _ => (ComputeSvdVectors::Thin, Some([size, size])),
    };
    let mut values = workspace::zeros::<T>(size, 1)?;
    let mut u = widths.map(|[width, _]| workspace::zeros(rows, width)).transpose()?;
    let mut v = widths.map(|[_, width]| workspace::zeros(columns, width)).transpose()?;
    let room = svd::svd_scratch::<T>(rows, columns, wanted, wanted, Par::Seq, Default::default());
    let outcome = svd::svd(
        a.as_ref(),
        values.col_mut(0).as_diagonal_mut(),
        u.as_mut().map(Mat::as_mut),
        v.as_mut().map(Mat::as_mut),
        Par::Seq,
        MemStack::new(&mut workspace::scratch(room)?),
        Default::default(),
    );
    if outcome.is_err() {
        return problem.fail();
    }
    // Divide and conquer leaves equal and zero values out of order.
    let values = values.col_as_slice_mut(0);
    for place in 0..size {
        let later = (place..size).rev();
        let greatest = later.max_by(|&i, &j| values[i].re().total_cmp(&values[j].re()));
        let greatest = greatest.expect("there is a value at this place");
        values.swap(place, greatest);
        for vectors in [&mut u, &mut v].into_iter().flatten() {
            faer::perm::swap_cols_idx(vectors.as_mut(), place, greatest);
        }
    }
    problem.put_vector(1, values.iter().map(|value| value.re() * scale))?;
    if let Some((u, v)) = u.zip(v) {
        problem.put_matrix(2, u.as_ref())?;
        problem.put_matrix(3, workspace::adjoint(v.as_ref())?.as_ref())?;
    }
    Ok(())
}
