//! A reshape, whose dimensions may each have several factors.

use super::{Builder, Role};
use crate::gcd;

impl Builder<'_> {
    /// Walks both shapes from the major end, and gives them each factor that they have in common.
    pub(super) fn reshape(&mut self) {
        let dims = [self.shapes[0].dims(), self.shapes[1].dims()];
        // The next dimension of each side, and what is left of the one before it.
        let (mut next, mut left) = ([0, 0], [1, 1]);
        loop {
            for side in 0..2 {
                while left[side] == 1 {
                    let Some(&size) = dims[side].get(next[side]) else { return };
                    (left[side], next[side]) = (size, next[side] + 1);
                }
            }
            let common = gcd(left[0], left[1]);
            if common > 1 {
                self.factor_of_size(common, Role::Free, [(0, next[0] - 1), (1, next[1] - 1)]);
                left = left.map(|size| size / common);
                continue;
            }
            // Rows of one side straddle those of the other, until both have covered the same elements.
            while left[0] != left[1] {
                let side = usize::from(left[1] < left[0]);
                (left[side], next[side]) = (left[side] * dims[side][next[side]], next[side] + 1);
            }
            left = [1, 1];
        }
    }
}
