//! Exact scalings and permutations that make an eigenproblem easier.

use std::ops::Range;

use faer::Mat;

use super::Wide;

pub(super) fn power_of_two_below(x: f64) -> f64 {
    crate::number::Real::power_of_two_below(x)
}

/// Brings the largest element of `a` near 1, out of reach of overflow, and gives the power of two
/// that it was divided by.
pub(super) fn normalise<T: Wide>(a: &mut Mat<T>) -> f64 {
    let scale = power_of_two_below(a.norm_max());
    multiply(a, 1.0 / scale);
    scale
}

pub(super) fn multiply<T: Wide>(a: &mut Mat<T>, factor: f64) {
    for j in 0..a.ncols() {
        a.col_as_slice_mut(j).iter_mut().for_each(|element| *element = element.times(factor));
    }
}

/// A reordering of rows and columns alike, after which a matrix is triangular outside one block.
pub(super) struct Isolation {
    /// Where each row and column was before.
    pub origins: Vec<usize>,
    /// The rows and columns of the block. The other eigenvalues are on the diagonal.
    pub block: Range<usize>,
}

/// Moves to the end each row that holds only its diagonal element within the block, and then each
/// such column to the start.
pub(super) fn isolate<T: Wide>(a: &mut Mat<T>) -> Isolation {
    let mut origins: Vec<_> = (0..a.nrows()).collect();
    let mut block = 0..a.nrows();
    for by_rows in [true, false] {
        let is_set = |a: &Mat<T>, line: usize, other: usize| {
            line != other && a[if by_rows { (line, other) } else { (other, line) }] != T::of(0.0)
        };
        let mut counts: Vec<_> = (0..a.nrows())
            .map(|line| block.clone().filter(|&other| is_set(a, line, other)).count())
            .collect();
        loop {
            let mut bare = block.clone().filter(|&line| counts[line] == 0);
            let both = match by_rows {
                true => bare.next_back().and_then(|line| Some((line, block.next_back()?))),
                false => bare.next().and_then(|line| Some((line, block.next()?))),
            };
            let Some((from, to)) = both else { break };
            faer::perm::swap_rows_idx(a.as_mut(), from, to);
            faer::perm::swap_cols_idx(a.as_mut(), from, to);
            origins.swap(from, to);
            counts.swap(from, to);
            block.clone().for_each(|line| counts[line] -= usize::from(is_set(a, line, to)));
        }
    }
    Isolation { origins, block }
}

/// Replaces `a` with `D⁻¹ a D`, so that within `block` each row is about as long as its column, and
/// gives the diagonal of `D`. Rounding errors go with the norm, which this can shrink by many orders.
///
/// The lengths include the diagonal, which spares nearly triangular matrices a scaling that would
/// spoil their vectors (James, Langou and Lowery, "On matrix balancing and eigenvector computation").
pub(super) fn equilibrate<T: Wide>(a: &mut Mat<T>, block: Range<usize>) -> Vec<f64> {
    const FACTORS: Range<f64> = 1e-290..1e290;
    let mut factors = vec![1.0; a.nrows()];
    let mut is_settled = false;
    while !std::mem::replace(&mut is_settled, true) {
        for i in block.clone() {
            let column = a.get(block.clone(), i).norm_l2();
            let row = a.get(i, block.clone()).transpose().norm_l2();
            // The power of two nearest to the square root of their ratio.
            let factor = power_of_two_below(row.sqrt() / column.sqrt() * std::f64::consts::SQRT_2);
            let gains = column * factor + row / factor < 0.95 * (column + row);
            if !(gains && column.min(row) > 0.0 && FACTORS.contains(&(factors[i] * factor))) {
                continue;
            }
            let others = (0..a.nrows()).filter(|&k| k != i);
            let scaled = |a: &Mat<T>, k| (a[(k, i)].times(factor), a[(i, k)].times(1.0 / factor));
            let mut results = others.clone().map(|k| scaled(a, k));
            if results.all(|(x, y)| x.l1_norm().max(y.l1_norm()).is_finite()) {
                others.for_each(|k| (a[(k, i)], a[(i, k)]) = scaled(a, k));
                factors[i] *= factor;
                is_settled = false;
            }
        }
    }
    factors
}
