//! The eigenproblem of general matrices, in `f64` or `c128`. It is far worse conditioned than the others.

mod balance;
mod schur;
mod wide;
mod workspace;

use std::sync::atomic::AtomicBool;

use faer::{Mat, MatRef};
use num_complex::{Complex, Complex64};

use self::balance::{equilibrate, isolate, multiply, normalise, power_of_two_below};
use self::schur::Schur;
use self::wide::Wide;
use crate::Routine;
use crate::item::{Failure, Item};
use crate::number::{self, Real};

type Result<T> = std::result::Result<T, Failure>;

/// Eigenvalues, and the two matrices that go with them, if those are wanted.
type Solution = (Vec<Complex64>, [Option<Mat<Complex64>>; 2]);

pub fn run<E: number::Number, T: Wide>(
    routine: Routine,
    mut item: Item<'_>,
    cancel: &AtomicBool,
) -> Result<()> {
    let given = item.matrix::<E>(0);
    let a =
        workspace::from_fn(given.dims().into(), |i, j| T::from_complex(given[(i, j)].widened()))?;
    if !a.is_all_finite() {
        return Err(Failure::NoAnswer);
    }
    let round = |z: Complex64| Complex::<E::Part>::new(Real::nearest(z.re), Real::nearest(z.im));
    let values = if let Routine::Eig { left, right } = routine {
        let (values, vectors) = eig(a, [left, right], cancel)?;
        for (result, vectors) in (1..).zip(vectors) {
            vectors.inspect(|vectors| put(item.result_vector(result), vectors, round));
        }
        item.result_vector(0).iter_mut().zip(values)
    } else {
        let (values, factors) = schur(a, cancel)?;
        for (result, factor) in factors.iter().enumerate() {
            put(item.result_vector(result), factor, |x| E::rounded(x.into()));
        }
        item.result_vector(2).iter_mut().zip(values)
    };
    values.for_each(|(place, value)| *place = round(value));
    item.set_status(None);
    Ok(())
}

fn put<T: Copy, E>(rows: &mut [E], matrix: &Mat<T>, round: impl Fn(T) -> E) {
    let elements = matrix.row_iter().flat_map(|row| row.iter());
    rows.iter_mut().zip(elements).for_each(|(place, &element)| *place = round(element));
}

fn schur<T: Wide>(mut a: Mat<T>, cancel: &AtomicBool) -> Result<(Vec<Complex64>, [Mat<T>; 2])> {
    let (origins, scale) = (isolate(&mut a).origins, normalise(&mut a));
    // `T` is whole only if `Z` is computed.
    let schur = Schur::of(a, true, cancel)?;
    let values = schur.eigenvalues().iter().map(|value| value * scale).collect();
    let (mut t, mut z) = (schur.t, schur.z.expect("it was asked for"));
    multiply(&mut t, scale);
    restore_rows(&mut z, &origins);
    Ok((values, [t, z]))
}

fn eig<T: Wide>(mut a: Mat<T>, wanted: [bool; 2], cancel: &AtomicBool) -> Result<Solution> {
    let isolation = isolate(&mut a);
    let factors = equilibrate(&mut a, isolation.block);
    let scale = normalise(&mut a);
    let schur = Schur::of(a, wanted.contains(&true), cancel)?;
    let values = schur.eigenvalues();
    let mut solution = (values.iter().map(|value| value * scale).collect(), [None, None]);
    if schur.z.is_none() {
        return Ok(solution);
    }
    let Schur { t, z } = schur.into_triangular()?;
    let z = z.expect("it was asked for");
    // A real matrix has conjugate vectors for conjugate values.
    let is_mirrored = |j: usize| T::IS_REAL && values[j].im < 0.0;
    let own: Vec<_> = (0..values.len()).filter(|&j| !is_mirrored(j)).collect();
    for (side, is_left) in [true, false].into_iter().enumerate().filter(|&(side, _)| wanted[side]) {
        let found =
            if is_left { left_vectors(&t, &z, &own) } else { right_vectors(&t, z.as_ref(), &own) }?;
        let mut vectors = workspace::zeros(t.nrows(), t.ncols())?;
        for (k, &j) in own.iter().enumerate() {
            let unbalanced = found.col_as_slice(k).iter().zip(&factors);
            let vector = vectors.col_as_slice_mut(j);
            for (place, (element, factor)) in vector.iter_mut().zip(unbalanced) {
                *place = if is_left { element / factor } else { element * factor };
            }
            make_unit(vector, T::IS_REAL && values[j].im == 0.0);
        }
        for j in (0..values.len()).filter(|&j| is_mirrored(j)) {
            (0..values.len()).for_each(|i| vectors[(i, j)] = vectors[(i, j - 1)].conj());
        }
        restore_rows(&mut vectors, &isolation.origins);
        solution.1[side] = Some(vectors);
    }
    Ok(solution)
}

fn restore_rows<T: Wide>(a: &mut Mat<T>, origins: &[usize]) {
    let mut moved = Vec::new();
    for j in 0..a.ncols() {
        let column = a.col_as_slice_mut(j);
        column.clone_into(&mut moved);
        origins.iter().zip(&moved).for_each(|(&origin, &element)| column[origin] = element);
    }
}

/// They are the right vectors of the adjoint, which is upper triangular from the far corner.
fn left_vectors(t: &Mat<Complex64>, z: &Mat<Complex64>, which: &[usize]) -> Result<Mat<Complex64>> {
    let turned = workspace::adjoint(t.as_ref().reverse_rows_and_cols())?;
    let which: Vec<_> = which.iter().map(|j| t.nrows() - 1 - j).collect();
    right_vectors(&turned, z.as_ref().reverse_cols(), &which)
}

/// Eigenvectors of `z t zᴴ` for some places on the diagonal of the triangle `t`. Their elements
/// are at most about 1.
fn right_vectors(
    t: &Mat<Complex64>,
    z: MatRef<'_, Complex64>,
    which: &[usize],
) -> Result<Mat<Complex64>> {
    /// These share each column of `t` while it is in cache, and one matrix product.
    const TOGETHER: usize = 32;
    let mut vectors = workspace::zeros(t.nrows(), which.len())?;
    for (first, group) in (0..).step_by(TOGETHER).zip(which.chunks(TOGETHER)) {
        let rows = group.iter().max().map_or(0, |last| last + 1);
        let mut x = workspace::zeros(rows, group.len())?;
        for i in (0..rows).rev() {
            for (k, &j) in group.iter().enumerate().filter(|&(_, &j)| i <= j) {
                substitute(&mut x.col_as_slice_mut(k)[..=j], &t.col_as_slice(i)[..=i], t[(j, j)]);
            }
        }
        (0..group.len()).for_each(|k| shrink(x.col_as_slice_mut(k)));
        let product = workspace::product(z.get(.., ..rows), x.as_ref())?;
        vectors.get_mut(.., first..first + group.len()).copy_from(product);
    }
    Ok(vectors)
}

/// One step of solving `(t - value) x = 0` upwards, given a column of `t` down to its diagonal.
fn substitute(x: &mut [Complex64], column: &[Complex64], value: Complex64) {
    /// Neither this over the least pivot, nor sums of many such, can overflow.
    const LARGE: f64 = 1e50;
    let i = column.len() - 1;
    if i + 1 == x.len() {
        x[i] = Complex64::ONE;
    } else {
        // A repeated eigenvalue is moved by a rounding error. If it is defective, `x` then grows fast.
        let (pivot, least) = (column[i] - value, (f64::EPSILON * value.l1_norm()).max(1e-240));
        x[i] = x[i].over(if pivot.l1_norm() < least { least.into() } else { pivot });
        if x[i].l1_norm() > LARGE {
            shrink(x);
        }
    }
    let known = x[i];
    x[..i].iter_mut().zip(column).for_each(|(rest, element)| *rest -= element * known);
}

/// Brings the largest element near 1.
fn shrink(x: &mut [Complex64]) {
    let largest = x.iter().map(|element| element.l1_norm()).fold(0.0, f64::max);
    let factor = 1.0 / power_of_two_below(largest);
    x.iter_mut().for_each(|element| *element *= factor);
}

/// As in LAPACK, a vector has length 1, and its largest element is real.
fn make_unit(vector: &mut [Complex64], is_real: bool) {
    shrink(vector);
    let size = |&i: &usize| vector[i].norm_sqr();
    let largest = (0..vector.len()).rev().max_by(|i, j| size(i).total_cmp(&size(j))).unwrap_or(0);
    let sign = if is_real { vector[largest].re.signum() } else { 1.0 };
    let phase = vector[largest].conj() * sign;
    for (i, element) in vector.iter_mut().enumerate() {
        *element *= phase;
        if is_real || i == largest {
            element.im = 0.0;
        }
    }
    let length = vector.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
    vector.iter_mut().for_each(|element| *element /= length);
}
