//! Cholesky's factorisation, by halves.

use num_traits::{ConstZero, Float};

use crate::item::Item;
use crate::matrix::{Mat, MatMut};
use crate::number::Number;
use crate::tools::Tools;
use crate::triangular::{SMALL, Triangle, halfway};
use crate::vector::vectorised;

/// A triangle is updated in strips this wide, which reach as far over the diagonal.
const STRIP: usize = 32;
/// A larger one is halved first.
const MOST_IN_STRIPS: usize = 384;

pub fn run<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>, lower: bool) {
    let (mut given, mut result) = (item.matrix::<T>(0), item.result_matrix(0));
    tools.copy(result.again(), given);
    // The upper factor is the transpose of the lower factor of the transpose.
    if !lower {
        (given, result) = (given.transposed(), result.transposed());
    }
    item.set_status(factor(result.again(), tools).err());
    for row in 0..given.rows() {
        for column in row + 1..given.rows().min(row + STRIP) {
            result[(row, column)] = given[(row, column)];
        }
    }
}

/// Fails with the place of the first pivot that is not positive.
fn factor<T: Number>(a: MatMut<'_, T>, tools: &mut Tools<'_>) -> Result<(), usize> {
    if a.dims()[0] <= SMALL {
        return factor_small(a);
    }
    let half = halfway(a.dims()[0]);
    let [[mut corner, _], [mut below, mut rest]] = a.split(half);
    factor(corner.again(), tools)?;
    let triangle = Triangle { matrix: corner.view().conjugated_if(true), lower: true, unit: false };
    triangle.solve(below.again().transposed(), tools);
    subtract_square(rest.again(), below.view(), tools);
    factor(rest, tools).map_err(|place| half + place)
}

/// `c -= a aᴴ`, in the lower triangle.
fn subtract_square<T: Number>(c: MatMut<'_, T>, a: Mat<'_, T>, tools: &mut Tools<'_>) {
    if a.rows() > MOST_IN_STRIPS {
        let half = (a.rows() / 2).next_multiple_of(2 * STRIP);
        let ([[corner, _], [below, rest]], top, bottom) =
            (c.split(half), a.part(..half, ..), a.part(half.., ..));
        subtract_square(corner, top, tools);
        tools.subtract_product(below, bottom, top.adjoint());
        return subtract_square(rest, bottom, tools);
    }
    // Each strip is as narrow as a product's tiles, along the elements that are adjacent.
    if c.view().has_adjacent_columns() {
        tools.share::<T, _>(c.column_blocks(STRIP), |(first, mut c), tools| {
            let own = a.part(first..first + c.dims()[1], ..);
            tools.subtract_product(c.part(first.., ..), a.part(first.., ..), own.adjoint());
        });
    } else {
        tools.share::<T, _>(c.transposed().column_blocks(STRIP), |(first, mut c), tools| {
            let end = first + c.dims()[1];
            let (own, earlier) = (a.part(first..end, ..), a.part(..end, ..));
            tools.subtract_product(
                c.part(..end, ..),
                earlier.conjugated_if(true),
                own.transposed(),
            );
        });
    }
}

fn factor_small<T: Number>(mut a: MatMut<'_, T>) -> Result<(), usize> {
    let size = a.dims()[0];
    let mut columns = [[T::ZERO; SMALL]; SMALL];
    let columns = &mut columns[..size];
    MatMut::by_rows(columns.as_flattened_mut(), [size; 2], SMALL).copy_from(a.view().transposed());
    vectorised(
        #[inline(always)]
        || {
            for j in 0..size {
                let (done, rest) = columns.split_at_mut(j);
                let mut column = rest[0];
                for earlier in &*done {
                    for (element, &known) in column.iter_mut().zip(earlier) {
                        *element = element.add_product(-earlier[j].conjugate(), known);
                    }
                }
                rest[0] = column;
                let pivot =
                    Some(rest[0][j].re()).filter(|&pivot| pivot > T::Part::ZERO).ok_or(j)?;
                let root = T::of(Float::sqrt(pivot));
                for element in &mut column {
                    *element = element.over(root);
                }
                rest[0] = column;
                rest[0][j] = root;
            }
            Ok::<_, usize>(())
        },
    )?;
    a.copy_from(MatMut::by_rows(columns.as_flattened_mut(), [size; 2], SMALL).view().transposed());
    Ok(())
}
