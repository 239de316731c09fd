//! The eigenvalues of a symmetric tridiagonal matrix, by the QL iteration in the form of Pal, Walker
//! and Kahan, which needs only the squares of the elements beside the diagonal.

use crate::item::Failure;

/// After this many rounds on one value, it need only be accurate beside the matrix's norm.
const PATIENCE: usize = 10;
const MOST_ROUNDS: usize = 300;

/// Replaces the diagonal, of a matrix whose norm is about 1, with its eigenvalues in ascending order.
/// `squares` is as long, and ends with 0. `epsilon` is the accuracy wanted.
pub fn eigenvalues(diagonal: &mut [f64], squares: &mut [f64], epsilon: f64) -> Result<(), Failure> {
    let size = diagonal.len();
    // The iteration does best when it takes the small values off first.
    if size > 1 && diagonal[0].abs() > diagonal[size - 1].abs() {
        diagonal.reverse();
        squares[..size - 1].reverse();
    }
    for first in 0..size {
        for round in 0.. {
            let floor = if round < PATIENCE { 1e-150 } else { 1.0 };
            let splits_after = |&i: &usize| {
                squares[i] <= epsilon * epsilon * (diagonal[i] * diagonal[i + 1]).abs().max(floor)
            };
            let last = (first..size - 1).find(splits_after).unwrap_or(size - 1);
            squares[last] = 0.0;
            if last == first {
                break;
            } else if round == MOST_ROUNDS {
                return Err(Failure::NoAnswer);
            }
            sweep(&mut diagonal[first..=last], &mut squares[first..=last]);
        }
    }
    diagonal.sort_unstable_by(f64::total_cmp);
    Ok(())
}

/// One step with Wilkinson's shift, from the bottom of a block that does not split.
fn sweep(diagonal: &mut [f64], squares: &mut [f64]) {
    let half_gap = (diagonal[1] - diagonal[0]) / 2.0;
    let reach = (half_gap * half_gap + squares[0]).sqrt().copysign(half_gap);
    let shift = diagonal[0] - squares[0] / (half_gap + reach);
    // The squares of the last rotation's cosine and sine, and of the pivot that it left.
    let (mut cosine, mut sine) = (1.0, 0.0);
    let mut shifted = diagonal[diagonal.len() - 1] - shift;
    let mut pivot = shifted * shifted;
    for i in (0..diagonal.len() - 1).rev() {
        let (square, radius, before) = (squares[i], pivot + squares[i], (cosine, shifted));
        squares[i + 1] = sine * radius;
        // Taken apart from the cosine, so that the two divisions overlap.
        let secant = radius / pivot;
        (cosine, sine) = (pivot / radius, square / radius);
        shifted = cosine * (diagonal[i] - shift) - sine * before.1;
        diagonal[i + 1] = before.1 + (diagonal[i] - shifted);
        pivot = if secant < 1e290 { shifted * shifted * secant } else { before.0 * square };
    }
    (squares[0], diagonal[0]) = (sine * pivot, shift + shifted);
}
