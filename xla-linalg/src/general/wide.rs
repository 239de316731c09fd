//! The two types that the general eigenproblem is solved in.

use faer::traits::ComplexField;
use num_complex::{Complex64, ComplexFloat};

/// `f64` or `Complex64`.
pub trait Wide:
    ComplexField<Real = f64, Canonical = Self>
    + ComplexFloat<Real = f64>
    + From<f64>
    + Into<Complex64>
    + 'static
{
    fn from_complex(value: Complex64) -> Self;

    fn of(real: f64) -> Self {
        real.into()
    }

    fn magnitude(self) -> f64 {
        ComplexFloat::abs(self)
    }

    fn square_magnitude(self) -> f64 {
        (self * self.conj()).re()
    }

    fn times(self, factor: f64) -> Self;

    /// Division that does not overflow on the way.
    fn over(self, divisor: Self) -> Self;
}

impl Wide for f64 {
    fn from_complex(value: Complex64) -> Self {
        value.re
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Wide for Complex64 {
    fn from_complex(value: Complex64) -> Self {
        value
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        xla_literal::math::complex::divide(self, divisor)
    }
}
