//! Tridiagonal systems, by elimination with row exchanges.

use num_traits::{ConstOne, ConstZero, Float};

use crate::item::Item;
use crate::number::Number;
use crate::vector::{add_multiple, largest, vectorised};

/// The matrices of inverse iteration are singular on purpose. If `perturbed`, a pivot below the
/// rounding error is raised to it.
pub fn solve<T: Number>(mut item: Item<'_>, perturbed: bool) {
    let [below, diagonal, above] = [0, 1, 2].map(|index| item.vector::<T>(index));
    // The exchanges fill in a third diagonal.
    let [third, pivots, second] = [0, 1, 2].map(|index| item.result_vector::<T>(index));
    let (size, mut x) = (below.len(), item.result_matrix::<T>(3));
    x.copy_from(item.matrix(3));
    let above = |i: usize| if i + 1 < size { above[i] } else { T::ZERO };
    vectorised(
        #[inline(always)]
        || {
            let mut row = [diagonal.first().copied().unwrap_or(T::ZERO), above(0), T::ZERO];
            for i in 0..size {
                let mut pivot = row;
                if i + 1 < size {
                    let mut other = [below[i + 1], diagonal[i + 1], above(i + 1)];
                    if other[0].size() > pivot[0].size() {
                        std::mem::swap(&mut pivot, &mut other);
                        x.swap_rows(i, i + 1);
                    }
                    let factor =
                        if pivot[0] == T::ZERO { T::ZERO } else { -other[0].over(pivot[0]) };
                    row = [
                        other[1].add_product(factor, pivot[1]),
                        other[2].add_product(factor, pivot[2]),
                        T::ZERO,
                    ];
                    let [mut done, mut rest] = x.again().split_rows(i + 1);
                    add_multiple(rest.row(0), factor, done.row(i));
                }
                [pivots[i], second[i], third[i]] = pivot;
            }
            if perturbed {
                let most = largest(pivots).max(largest(second)).max(largest(third));
                let least =
                    T::Part::epsilon() * if most > T::Part::ZERO { most } else { T::Part::ONE };
                for pivot in pivots.iter_mut().filter(|pivot| pivot.size() < least) {
                    *pivot = T::of(least.copysign(pivot.re()));
                }
            }
            for i in (0..size).rev() {
                let [mut rest, mut known] = x.again().split_rows(i + 1);
                for (later, factor) in [(1, third[i]), (0, second[i])] {
                    if i + 1 + later < size {
                        add_multiple(rest.row(i), -factor, known.row(later));
                    }
                }
                for element in rest.row(i) {
                    *element = element.over(pivots[i]);
                }
            }
        },
    );
    item.set_status(pivots.iter().position(|&pivot| pivot == T::ZERO));
}
