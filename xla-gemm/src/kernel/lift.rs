//! Scaling floats out of the subnormal range and back, without multiplying a subnormal.

use super::vector::Rearrange;
use crate::element::Lane;

pub trait Float: Lane {
    /// The power of two that an operand is scaled by.
    const SCALE: Self;
    /// What the least normal number becomes. With the bits of a subnormal set in it, it is greater by
    /// just what that subnormal becomes.
    const BASE: Self;

    /// Scales an operand up, exactly unless it overflows. It is quick if subnormals are flushed.
    fn lifted(self) -> Self;

    /// Scales a finite sum of products of lifted operands back, with one rounding.
    fn lowered(self) -> Self;

    fn is_finite(self) -> bool;
}

macro_rules! float {
    ($type:ty, lifted by $lift:literal) => {
        impl Float for $type {
            const SCALE: Self =
                Self::from_bits((1.0 as $type).to_bits() + $lift * Self::MIN_POSITIVE.to_bits());
            const BASE: Self = Self::MIN_POSITIVE * Self::SCALE;

            #[inline(always)]
            fn lifted(self) -> Self {
                if self.to_bits() & Self::INFINITY.to_bits() == 0 {
                    Self::from_bits(self.to_bits() | Self::BASE.to_bits())
                        - Self::BASE.copysign(self)
                } else {
                    self * Self::SCALE
                }
            }

            #[inline(always)]
            fn lowered(self) -> Self {
                // What becomes the least normal number. Adding it rounds as a subnormal would.
                let (least, magnitude) = (const { Self::BASE * Self::SCALE }, self.abs());
                let bits = if magnitude < least {
                    (magnitude + least).to_bits().wrapping_sub(least.to_bits())
                } else {
                    magnitude.to_bits().wrapping_sub(2 * $lift * Self::MIN_POSITIVE.to_bits())
                };
                Self::from_bits(bits).copysign(self)
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                self.abs() < Self::INFINITY
            }
        }
    };
}

float!(f32, lifted by 32);
float!(f64, lifted by 128);

#[inline(always)]
pub fn lift<T: Float>(values: &mut [T]) {
    for value in values {
        *value = value.lifted();
    }
}

/// A vector of floats.
pub trait Lift: Rearrange<Lane: Float> {
    /// [`Float::lifted`] in each lane. Subnormals must be flushed.
    ///
    /// # Safety
    /// The CPU must have the instruction set.
    #[inline(never)]
    unsafe fn lifted(self) -> Self {
        // SAFETY: the caller checked the CPU, and `lanes` holds a vector.
        unsafe {
            let mut lanes = self.lanes();
            lift(&mut lanes[..Self::LANES]);
            Self::load(lanes.as_ptr())
        }
    }
}

/// Sets each sum whose lifted form is finite, and tells whether all are.
#[inline(always)]
pub fn lower<T: Float>(lifted: &[T], sums: &mut [T]) -> bool {
    let mut are_finite = true;
    for (sum, &lifted) in sums.iter_mut().zip(lifted) {
        *sum = if lifted.is_finite() { lifted.lowered() } else { *sum };
        are_finite &= lifted.is_finite();
    }
    are_finite
}
