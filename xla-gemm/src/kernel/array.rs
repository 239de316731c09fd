//! Vectors as plain arrays, for the compiler to map onto whatever the target has.

use super::lift::Lift;
use super::vector::{Rearrange, Transpose, Vector};
use crate::element::Lane;

macro_rules! vector {
    ($lane:ty, |$sum:ident, $a:ident, $b:ident| $add_product:expr) => {
        impl<const LANES: usize> Vector for [$lane; LANES] {
            type Lane = $lane;

            #[inline(always)]
            unsafe fn broadcast(row: *const $lane, offset: isize) -> Self {
                // SAFETY: the caller checked the element.
                [unsafe { *row.offset(offset) }; LANES]
            }

            #[inline(always)]
            unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
                for lane in 0..LANES {
                    let ($sum, $a, $b) = (self[lane], a[lane], b[lane]);
                    self[lane] = $add_product;
                }
                self
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                std::array::from_fn(|lane| self[lane].plus(other[lane]))
            }
        }
    };
}

// Not `mul_add`, which is a slow library call where there is no such instruction.
vector!(f32, |sum, a, b| sum + a * b);
vector!(f64, |sum, a, b| sum + a * b);
vector!(i32, |sum, a, b| {
    let low = i32::from(a as i16) * i32::from(b as i16);
    sum.wrapping_add(low).wrapping_add((a >> 16) * (b >> 16))
});

impl Rearrange for [f32; 4] {}
impl Rearrange for [f64; 2] {}
impl Rearrange for [i32; 4] {}
impl Transpose for [f32; 4] {}
impl Transpose for [f64; 2] {}
impl Lift for [f32; 4] {}
impl Lift for [f64; 2] {}
