//! Eigenvalues of general matrices. One that is not finite gives NaN and a failed status.

use faer::{Mat, MatRef};
use num_complex::Complex64;
use xla_service::{Error, Result};

use super::balance::{equilibrate, isolate, multiply, normalise, power_of_two_below};
use super::schur::Schur;
use super::{Number, Problem, workspace};

/// `gees`.
pub(super) fn schur<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    if !problem.is("sort", b'N')? {
        return Err(Error::unimplemented("the eigenvalues of a Schur form cannot be sorted"));
    }
    let mut a = problem.square::<T>(0)?;
    if !a.is_all_finite() {
        return problem.fail();
    }
    let (origins, scale) = (isolate(&mut a).origins, normalise(&mut a));
    // `T` is whole only if `Z` is computed.
    let Some(schur) = Schur::of(a, true)? else { return problem.fail() };
    put_eigenvalues::<T>(problem, 2, &schur.eigenvalues(), scale)?;
    let (mut t, mut z) = (schur.t, schur.z.expect("it was asked for"));
    multiply(&mut t, scale);
    problem.put_matrix(0, t.as_ref())?;
    if problem.is("mode", b'V')? {
        restore_rows(&mut z, &origins);
        problem.put_matrix(1, z.as_ref())?;
    }
    Ok(())
}

/// `geev`.
pub(super) fn eig<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let wanted = [problem.is("compute_left", b'V')?, problem.is("compute_right", b'V')?];
    let mut a = problem.square::<T>(0)?;
    if !a.is_all_finite() {
        return problem.fail();
    }
    let isolation = isolate(&mut a);
    let factors = equilibrate(&mut a, isolation.block);
    let scale = normalise(&mut a);
    let Some(schur) = Schur::of(a, wanted.contains(&true))? else { return problem.fail() };
    let values = schur.eigenvalues();
    let next_result = put_eigenvalues::<T>(problem, 0, &values, scale)?;
    if schur.z.is_none() {
        return Ok(());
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
        problem.put_matrix(next_result + side, vectors.as_ref())?;
    }
    Ok(())
}

/// Those of a real matrix take two results, for their two parts. Gives the next result's number.
fn put_eigenvalues<T: Number>(
    problem: &mut Problem<'_, '_, '_>,
    result: usize,
    values: &[Complex64],
    scale: f64,
) -> Result<usize> {
    problem.put_vector(result, values.iter().map(|value| T::from_complex(value * scale)))?;
    if !T::IS_REAL {
        return Ok(result + 1);
    }
    problem.put_vector(result + 1, values.iter().map(|value| value.im * scale))?;
    Ok(result + 2)
}

fn restore_rows<T: Number>(a: &mut Mat<T>, origins: &[usize]) {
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
