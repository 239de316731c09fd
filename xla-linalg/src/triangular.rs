//! Triangular solves. The triangle is halved until it is small, and all between is a product.

use crate::item::Item;
use crate::matrix::{Mat, MatMut};
use crate::number::Number;
use crate::tools::Tools;
use crate::vector::vectorised;

/// A triangle up to this size is solved by substitution.
pub const SMALL: usize = 16;
/// With a triangle up to this size, this many columns stay in the cache, and are one thread's task.
const BLOCK: usize = 256;

#[derive(Clone, Copy)]
pub struct Triangle<'a, T> {
    /// The other triangle is not read, nor the diagonal if it is `unit`.
    pub matrix: Mat<'a, T>,
    pub lower: bool,
    pub unit: bool,
}

impl<T: Number> Triangle<'_, T> {
    pub fn transposed(self) -> Self {
        Self { matrix: self.matrix.transposed(), lower: !self.lower, ..self }
    }

    pub fn conjugated_if(self, conjugates: bool) -> Self {
        Self { matrix: self.matrix.conjugated_if(conjugates), ..self }
    }

    /// Replaces `x` with the solution of `self * solution = x`.
    pub fn solve(self, x: MatMut<'_, T>, tools: &mut Tools<'_>) {
        let [size, columns] = x.dims();
        if size <= BLOCK && columns > BLOCK {
            let width =
                columns.div_ceil(columns.div_ceil(BLOCK).next_multiple_of(2)).next_multiple_of(64);
            return tools
                .share::<T, _>(x.column_blocks(width), |(_, x), tools| self.solve(x, tools));
        } else if size <= SMALL {
            return match columns {
                1 => self.substitute::<1>(x),
                ..=8 => self.substitute::<8>(x),
                _ if size_of::<T>() == 4 && columns > 16 => self.substitute::<32>(x),
                _ => self.substitute::<16>(x),
            };
        }
        let half = halfway(size);
        let [top, bottom] = x.split_rows(half);
        let mut sides = [(0..half, top), (half..size, bottom)];
        if !self.lower {
            sides.reverse();
        }
        let [(first, mut known), (second, mut rest)] = sides;
        Self { matrix: self.matrix.part(first.clone(), first.clone()), ..self }
            .solve(known.again(), tools);
        tools.subtract_product(rest.again(), self.matrix.part(second.clone(), first), known.view());
        Self { matrix: self.matrix.part(second.clone(), second), ..self }.solve(rest, tools);
    }

    /// Takes `WIDTH` columns at a time, side by side.
    fn substitute<const WIDTH: usize>(self, x: MatMut<'_, T>) {
        let size = x.dims()[0];
        let mut triangle = [[T::ZERO; SMALL]; SMALL];
        MatMut::by_rows(triangle[..size].as_flattened_mut(), [size; 2], SMALL)
            .copy_from(self.matrix);
        let mut tile = [[T::ZERO; WIDTH]; SMALL];
        vectorised(
            #[inline(always)]
            || {
                for (_, mut x) in x.column_blocks(WIDTH) {
                    let (tile, dims) = (&mut tile[..size], x.dims());
                    MatMut::by_rows(tile.as_flattened_mut(), dims, WIDTH).copy_from(x.view());
                    for step in 0..size {
                        let i = if self.lower { step } else { size - 1 - step };
                        let mut row = tile[i];
                        // The row that was solved last comes last.
                        for earlier in 0..step {
                            let j = if self.lower { earlier } else { size - 1 - earlier };
                            for (element, &known) in row.iter_mut().zip(&tile[j]) {
                                *element = element.add_product(-triangle[i][j], known);
                            }
                        }
                        if !self.unit {
                            for element in &mut row {
                                *element = element.over(triangle[i][i]);
                            }
                        }
                        tile[i] = row;
                    }
                    x.copy_from(MatMut::by_rows(tile.as_flattened_mut(), dims, WIDTH).view());
                }
            },
        );
    }
}

/// Where to cut a matrix that is not [`SMALL`], so that the first part is whole vectors wide.
pub fn halfway(size: usize) -> usize {
    (size / 2).next_multiple_of(SMALL)
}

/// On the right, `triangle` is the transpose of the one that multiplies the unknowns.
pub fn run<T: Number>(
    mut item: Item<'_>,
    tools: &mut Tools<'_>,
    triangle: Triangle<'_, T>,
    left: bool,
) {
    let mut x = item.result_matrix(0);
    tools.copy(x.again(), item.matrix(1));
    triangle.solve(if left { x } else { x.transposed() }, tools);
}
