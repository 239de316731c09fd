//! The Hermitian eigenproblem: reduce to a real tridiagonal matrix, solve that, and reflect back.

use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::{Auto, ColMut, ColRef, Par, Spec};
use num_traits::{ConstZero, Float};

use super::{normalise, root_free};
use crate::item::{Failure, Item};
use crate::matrix::as_stack;
use crate::number::{Number, Real};
use crate::reduction::{self, make_tridiagonal};
use crate::reflector::{self, Reflectors};
use crate::tools::{Tools, matrix_bytes};

/// A larger tridiagonal matrix is divided and conquered.
const DIVIDED_FROM: usize = 32;

pub fn run<T: Number>(
    mut item: Item<'_>,
    tools: &mut Tools<'_>,
    lower: bool,
    wants_vectors: bool,
) -> Result<(), Failure> {
    let given = item.matrix::<T>(0);
    let (size, mut a) = (given.rows(), tools.copy_of(if lower { given } else { given.adjoint() }));
    (0..size).for_each(|i| a[(i, i)] = T::of(a[(i, i)].re()));
    let (scale, taus) = (normalise(&mut a, |column| column)?, tools.vector(size.saturating_sub(1)));
    make_tridiagonal(a.again(), taus, tools);
    if tools.is_cancelled() {
        return Ok(());
    }
    let values = item.result_vector::<T::Part>(1);
    let band = |below: usize, i: usize| {
        if i + below < size { a[(i + below, i)].re() } else { T::Part::ZERO }
    };
    if wants_vectors && size > 0 {
        let mut vectors = tools.matrix::<T>(size, size);
        {
            let mut tools = tools.inner();
            let [diagonal, beside] = [0, 1].map(|below| {
                let line = tools.vector::<T::Part>(size);
                line.iter_mut().enumerate().for_each(|(i, element)| *element = band(below, i));
                ColRef::from_slice(&*line).as_diagonal()
            });
            let found = tools.vector::<T::Part>(size * size);
            evd::tridiagonal_self_adjoint_evd(
                diagonal,
                beside,
                ColMut::from_slice_mut(values).as_diagonal_mut(),
                Some(faer::MatMut::from_column_major_slice_mut(found, size, size)),
                Par::Seq,
                as_stack(tools.vector(stack_bytes::<T::Part>(size))),
                parameters(),
            )
            .map_err(|_| Failure::NoAnswer)?;
            for (j, found) in found.chunks(size).enumerate() {
                vectors.column(j).iter_mut().zip(found).for_each(|(to, &from)| *to = T::of(from));
            }
        }
        let reflectors = Reflectors { packed: a.view().part(1.., ..size - 1), taus };
        reflectors.apply(vectors.part(1.., ..), false, tools);
        tools.copy(item.result_matrix(0), vectors.view());
    } else {
        let [diagonal, squares] = [(); 2].map(|()| tools.vector::<f64>(size));
        (0..size).for_each(|i| {
            (diagonal[i], squares[i]) = (band(0, i).into(), band(1, i).into().powi(2))
        });
        root_free::eigenvalues(diagonal, squares, <T::Part as Float>::epsilon().into() / 2.0)?;
        values.iter_mut().zip(diagonal).for_each(|(value, found)| *value = Real::nearest(*found));
    }
    values.iter_mut().for_each(|value| *value *= scale);
    item.set_status(None);
    Ok(())
}

fn parameters<T: Real>() -> Spec<SelfAdjointEvdParams, T> {
    SelfAdjointEvdParams { recursion_threshold: DIVIDED_FROM, ..Auto::<T>::auto() }.into()
}

fn stack_bytes<T: Real>(size: usize) -> usize {
    evd::self_adjoint_evd_scratch::<T>(size, ComputeEigenvectors::Yes, Par::Seq, parameters())
        .unaligned_bytes_required()
}

pub fn scratch_bytes<T: Number>(size: usize, wants_vectors: bool) -> usize {
    let (square, line) = (matrix_bytes::<T>(size, size), matrix_bytes::<T>(size, 1));
    let rest = if wants_vectors && size > 0 {
        let solving = square + 2 * line + matrix_bytes::<u8>(stack_bytes::<T::Part>(size), 1);
        square + solving.max(reflector::scratch_bytes::<T>(size, size, size))
    } else {
        2 * matrix_bytes::<f64>(size, 1)
    };
    square + line + rest.max(reduction::scratch_bytes::<T>(size))
}
