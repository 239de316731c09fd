//! Reflects a matrix from both sides until it is real and upper bidiagonal. The reflectors are not kept.

use crate::matrix::MatMut;
use crate::number::Number;
use crate::reflector::clear;
use crate::tools::Tools;
use crate::vector::{add_multiple, inner_products, vectorised};

/// Loops start at a multiple of this many rows, with zeros in the vectors, so that no load is split.
const ALIGNMENT: usize = 8;

/// Sets the two elements of each row. The matrix is not wide, and its columns are contiguous.
pub fn reduce<T: Number>(mut a: MatMut<'_, T>, found: &mut [[f64; 2]], tools: &mut Tools<'_>) {
    let [rows, columns] = a.dims();
    // A reflector from the right leaves `down * across` to be added, which waits for the next pass.
    let [left, down, across] = [rows, rows, columns].map(|length| tools.vector::<T>(length));
    down.fill(T::ZERO);
    across.fill(T::ZERO);
    for (k, row) in found.iter_mut().enumerate().take_while(|_| !tools.is_cancelled()) {
        let top = k - k % ALIGNMENT;
        let (mut a, left, down) = (a.part(top.., ..), &mut left[top..], &mut down[top..]);
        let place = k - top;
        left.copy_from_slice(a.column(k));
        vectorised(
            #[inline(always)]
            || add_multiple(left, across[k], down),
        );
        let tau = clear(&mut left[place..]).conjugate();
        *row = [std::mem::replace(&mut left[place], T::ONE).re().into(), 0.0];
        if k + 1 == columns {
            break;
        }
        left[..place].fill(T::ZERO);
        let (mut a, across) = (a.part(.., k + 1..), &mut across[k + 1..]);
        vectorised(
            #[inline(always)]
            || {
                let (groups, rest) = across.as_chunks_mut::<4>();
                for (number, group) in groups.iter_mut().enumerate() {
                    update(a.columns_from(4 * number), group, down, left, tau, place);
                }
                for (j, last) in (4 * groups.len()..).zip(rest.as_chunks_mut::<1>().0) {
                    update(a.columns_from(j), last, down, left, tau, place);
                }
            },
        );
        let tau = clear(across);
        row[1] = std::mem::replace(&mut across[0], T::ONE).re().into();
        multiply(a, across, down);
        down[..=place].fill(T::ZERO);
        across.iter_mut().for_each(|element| *element = -tau * element.conjugate());
    }
}

/// Finishes the reflection from the right, and makes that from the left. `across` gets the row at `place`.
#[inline(always)]
fn update<T: Number, const N: usize>(
    mut columns: [&mut [T]; N],
    across: &mut [T; N],
    down: &[T],
    left: &[T],
    tau: T,
    place: usize,
) {
    for (column, &factor) in columns.iter_mut().zip(&*across) {
        add_multiple(column, factor, down);
    }
    let sums = inner_products(left, columns.each_ref().map(|column| &**column));
    for ((column, sum), element) in columns.into_iter().zip(sums).zip(across) {
        add_multiple(column, -tau * sum, left);
        *element = column[place].conjugate();
    }
}

/// `y = a x`.
fn multiply<T: Number>(mut a: MatMut<'_, T>, x: &[T], y: &mut [T]) {
    y.fill(T::ZERO);
    vectorised(
        #[inline(always)]
        || {
            let (groups, rest) = x.as_chunks::<4>();
            for (number, &[p, q, r, s]) in groups.iter().enumerate() {
                let [a, b, c, d] = a.columns_from(4 * number);
                for ((((y, a), b), c), d) in y.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                    *y = y
                        .add_product(p, *a)
                        .add_product(q, *b)
                        .add_product(r, *c)
                        .add_product(s, *d);
                }
            }
            for (j, &factor) in (4 * groups.len()..).zip(rest) {
                add_multiple(y, factor, a.column(j));
            }
        },
    );
}
