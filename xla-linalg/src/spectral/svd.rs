//! Singular values. A wide matrix is taken as its adjoint, and a tall one as the triangle of its QR.

use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::{ColMut, Par};

use super::{bidiagonal, bisection, normalise};
use crate::SingularVectors;
use crate::item::{Failure, Item};
use crate::matrix::{MatMut, as_stack};
use crate::number::Number;
use crate::reflector::{self, Reflectors, fill_with_identity};
use crate::tools::{Tools, matrix_bytes};

pub fn run<T: Number>(
    mut item: Item<'_>,
    tools: &mut Tools<'_>,
    wanted: SingularVectors,
) -> Result<(), Failure> {
    let given = item.matrix::<T>(0);
    let is_wide = given.rows() < given.columns();
    let mut a = tools.copy_of(if is_wide { given.adjoint() } else { given });
    let ([rows, columns], scale) = (a.dims(), normalise(&mut a, |_| 0)?);
    let [left, right] = wanted.counts(rows, columns);
    let (mut u, mut v) = (tools.matrix::<T>(rows, left), tools.matrix::<T>(columns, right));
    let values = tools.vector::<T>(columns);
    if is_tall(rows, columns) {
        let taus = tools.vector(columns);
        reflector::factor(a.again(), taus, tools);
        let mut r = tools.copy_of(a.view().part(..columns, ..));
        (0..columns).for_each(|j| r.column(j)[j + 1..].fill(T::ZERO));
        fill_with_identity(u.again());
        decompose(r, values, [u.part(..columns, ..right), v.again()], tools)?;
        Reflectors { packed: a.view(), taus }.apply(u.again(), false, tools);
    } else {
        decompose(a, values, [u.again(), v.again()], tools)?;
    }
    let results = item.result_vector::<T::Part>(0);
    results.iter_mut().zip(values).for_each(|(result, value)| *result = value.re() * scale);
    let (u, v) = if is_wide { (v, u) } else { (u, v) };
    tools.copy(item.result_matrix(1), u.view());
    tools.copy(item.result_matrix(2), v.view().adjoint());
    item.set_status(None);
    Ok(())
}

fn is_tall(rows: usize, columns: usize) -> bool {
    2 * rows >= 3 * columns
}

/// Vectors that are not wanted have no columns.
fn decompose<T: Number>(
    a: MatMut<'_, T>,
    values: &mut [T],
    mut vectors: [MatMut<'_, T>; 2],
    tools: &mut Tools<'_>,
) -> Result<(), Failure> {
    if tools.is_cancelled() || values.is_empty() {
        return Ok(());
    } else if vectors[0].dims()[1] == 0 {
        values_alone(a, values, &mut tools.inner());
        return Ok(());
    }
    let ([rows, columns], left) = (a.dims(), vectors[0].dims()[1]);
    let [u, v] = vectors.each_mut().map(|side| Some(side.again().into_faer()));
    let (found, mut tools) = (ColMut::from_slice_mut(values).as_diagonal_mut(), tools.inner());
    let stack = as_stack(tools.vector(stack_bytes::<T>(rows, columns, left)));
    svd::svd(a.into_faer().as_ref(), found, u, v, Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoAnswer)?;
    // Divide and conquer leaves equal and zero values out of order.
    for place in 0..columns {
        let greatest = (place..columns)
            .fold(place, |best, i| if values[i].re() > values[best].re() { i } else { best });
        values.swap(place, greatest);
        for side in &mut vectors {
            side.again().transposed().swap_rows(place, greatest);
        }
    }
    Ok(())
}

fn values_alone<T: Number>(a: MatMut<'_, T>, values: &mut [T], tools: &mut Tools<'_>) {
    /// 2⁴⁰⁰ keeps the squares of small elements from underflow.
    const SCALE: f64 = f64::from_bits((1023 + 400) << 52);
    let squares = tools.vector::<[f64; 2]>(values.len());
    bidiagonal::reduce(a, squares, tools);
    squares.as_flattened_mut().iter_mut().for_each(|element| *element = (*element * SCALE).powi(2));
    let fraction_bits = if size_of::<T::Part>() == 4 { 28 } else { 52 };
    let found =
        bisection::singular_values(squares, fraction_bits).take_while(|_| !tools.is_cancelled());
    values
        .iter_mut()
        .zip(found)
        .for_each(|(value, found)| *value = T::rounded((found / SCALE).into()));
}

fn stack_bytes<T: Number>(rows: usize, columns: usize, left: usize) -> usize {
    let wanted = match left {
        0 => return 4 * matrix_bytes::<[f64; 2]>(rows, 1),
        _ if left == columns => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    svd::svd_scratch::<T>(rows, columns, wanted, wanted, Par::Seq, Default::default())
        .unaligned_bytes_required()
}

/// There are at least as many `rows` as `columns`.
pub fn scratch_bytes<T: Number>(rows: usize, columns: usize, wanted: SingularVectors) -> usize {
    let ([left, right], room) = (wanted.counts(rows, columns), matrix_bytes::<T>);
    let solving = if is_tall(rows, columns) {
        let reflecting = reflector::scratch_bytes::<T>(rows, columns, left.max(columns));
        room(columns, columns) + reflecting + stack_bytes::<T>(columns, columns, right)
    } else {
        stack_bytes::<T>(rows, columns, left)
    };
    room(rows, columns) + room(rows, left) + room(columns, right) + 3 * room(columns, 1) + solving
}
