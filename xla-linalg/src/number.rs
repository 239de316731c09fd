//! The four types of element.

use std::ops::Neg;

use num_complex::{Complex, Complex64};
use num_traits::{ConstOne, ConstZero, Float, NumAssign};

/// What `faer` needs of an element, if it is built.
#[cfg(feature = "spectral")]
pub use faer::traits::ComplexField as Field;
#[cfg(not(feature = "spectral"))]
pub trait Field {}
#[cfg(not(feature = "spectral"))]
impl<T> Field for T {}

pub trait Number:
    bytemuck::Pod + Send + Sync + NumAssign + Neg<Output = Self> + ConstZero + ConstOne + Field
{
    type Part: Real;
    const IS_COMPLEX: bool = size_of::<Self>() > size_of::<Self::Part>();

    /// A real number drops the second part.
    fn from_parts(re: Self::Part, im: Self::Part) -> Self;
    fn re(self) -> Self::Part;
    fn im(self) -> Self::Part;
    /// `self + a * b`, with fused steps.
    fn add_product(self, a: Self, b: Self) -> Self;
    /// Division that does not overflow on the way.
    fn over(self, divisor: Self) -> Self;

    #[inline(always)]
    fn of(re: Self::Part) -> Self {
        Self::from_parts(re, Self::Part::ZERO)
    }

    #[inline(always)]
    fn conjugate(self) -> Self {
        Self::from_parts(self.re(), -self.im())
    }

    #[inline(always)]
    fn times(self, factor: Self::Part) -> Self {
        Self::from_parts(self.re() * factor, self.im() * factor)
    }

    /// The sum of the parts' magnitudes, by which LAPACK picks pivots.
    #[inline(always)]
    fn size(self) -> Self::Part {
        let re = Float::abs(self.re());
        if Self::IS_COMPLEX { re + Float::abs(self.im()) } else { re }
    }

    fn widened(self) -> Complex64 {
        Complex64::new(self.re().into(), self.im().into())
    }

    fn rounded(value: Complex64) -> Self {
        Self::from_parts(Real::nearest(value.re), Real::nearest(value.im))
    }
}

pub trait Real: Number<Part = Self> + Float + Into<f64> + xla_gemm::Accumulator {
    fn nearest(value: f64) -> Self;

    /// The greatest power of two that is at most this, kept where its reciprocal is normal too.
    fn power_of_two_below(self) -> Self {
        const EXPONENT: u64 = 0x7ff << 52;
        let least: f64 = Self::min_positive_value().into();
        Self::nearest(f64::from_bits(self.into().clamp(least, 1.0 / least).to_bits() & EXPONENT))
    }
}

/// Too long to copy into each lane of a loop.
#[inline(never)]
fn divide<T: Number>(a: T, b: T) -> T {
    T::rounded(xla_literal::math::complex::divide(a.widened(), b.widened()))
}

macro_rules! numbers {
    ($($real:ty),*) => {$(
        impl Real for $real {
            fn nearest(value: f64) -> Self {
                value as Self
            }
        }

        impl Number for $real {
            type Part = Self;

            #[inline(always)]
            fn from_parts(re: Self, _: Self) -> Self {
                re
            }
            #[inline(always)]
            fn re(self) -> Self {
                self
            }
            #[inline(always)]
            fn im(self) -> Self {
                0.0
            }
            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                a.mul_add(b, self)
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Number for Complex<$real> {
            type Part = $real;

            #[inline(always)]
            fn from_parts(re: $real, im: $real) -> Self {
                Self { re, im }
            }
            #[inline(always)]
            fn re(self) -> $real {
                self.re
            }
            #[inline(always)]
            fn im(self) -> $real {
                self.im
            }
            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                Self {
                    re: a.im.mul_add(-b.im, a.re.mul_add(b.re, self.re)),
                    im: a.im.mul_add(b.re, a.re.mul_add(b.im, self.im)),
                }
            }
            #[inline(always)]
            fn over(self, divisor: Self) -> Self {
                if divisor.im == 0.0 {
                    return self.unscale(divisor.re);
                }
                divide(self, divisor)
            }
        }
    )*};
}

numbers!(f32, f64);
