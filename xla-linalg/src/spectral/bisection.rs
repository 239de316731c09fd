//! The singular values of a bidiagonal matrix, each to its own precision, by counting those under a bound.
//!
//! Every value takes the same steps, so many are found at once, in vectors.

use crate::vector::vectorised;

const TOGETHER: usize = 16;

/// The values, greatest first. `squares` has the squared elements of each row, under 2⁸⁹⁰. The values'
/// squares are found to `fraction_bits`.
pub fn singular_values(squares: &[[f64; 2]], fraction_bits: u32) -> impl Iterator<Item = f64> {
    (0..squares.len()).step_by(TOGETHER).flat_map(move |first| {
        // The bits of a positive float are in its order, and are settled from the highest down.
        let mut bits = [0u64; TOGETHER];
        for bit in (f64::MANTISSA_DIGITS - 1 - fraction_bits..63).rev() {
            let bounds = bits.map(|bits| f64::from_bits(bits | 1 << bit));
            for (lane, count) in count_under(squares, bounds).into_iter().enumerate() {
                bits[lane] |= u64::from(count as usize + first + lane < squares.len()) << bit;
            }
        }
        bits.into_iter().take(squares.len() - first).map(|bits| f64::from_bits(bits).sqrt())
    })
}

/// The negative pivots of `BᵀB - bound`, by the stationary qd recurrence.
fn count_under(squares: &[[f64; 2]], bounds: [f64; TOGETHER]) -> [u64; TOGETHER] {
    vectorised(
        #[inline(always)]
        || {
            let (mut shifts, mut counts) = (bounds.map(|bound| -bound), [0; TOGETHER]);
            for &[diagonal, beside] in squares {
                for lane in 0..TOGETHER {
                    let (shift, pivot) = (shifts[lane], diagonal + shifts[lane]);
                    // A value that equals the bound is not under it.
                    let least = diagonal * f64::EPSILON + f64::MIN_POSITIVE;
                    let pivot = if pivot == 0.0 { least } else { pivot };
                    counts[lane] += u64::from(pivot < 0.0);
                    shifts[lane] = (shift / pivot).mul_add(beside, -bounds[lane]);
                }
            }
            counts
        },
    )
}
