//! Transcendental functions, written once as IR for every emitter.
//!
//! Each is within 4 ULP over its whole domain and has IEEE's special values. The polynomials are
//! minimax fits (iteratively reweighted least squares on Chebyshev nodes) of the function and on
//! the interval that stand beside them, lowest power first.

mod exponential;
mod hyperbolic;
mod inverse;
mod logarithm;
mod power;
mod subnormal;
mod trigonometry;

use crate::{Lane, LaneFunction, Value};

impl<'b> Value<'b> {
    /// A polynomial in this value, by Horner's rule.
    fn polynomial(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        rest.iter().rfold(self.like(highest), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    /// The same in two chains of half the length, for the even and the odd powers.
    fn polynomial_by_halves(self, coefficients: &[f64]) -> Self {
        let [even, odd] = [0, 1].map(|first| {
            let half: Vec<_> = coefficients[first..].iter().copied().step_by(2).collect();
            (self * self).polynomial(&half)
        });
        odd.mul_add(self, even)
    }

    /// `x + x^3 p(x^2)`.
    fn odd_series(self, coefficients: &[f64]) -> Self {
        self.keeping_tiny(|x| {
            let square = x * x;
            let series = if coefficients.len() > 10 {
                square.polynomial_by_halves(coefficients)
            } else {
                square.polynomial(coefficients)
            };
            (x * square).mul_add(series, x)
        })
    }

    /// Chooses by precision.
    fn pick<T>(self, single: T, double: T) -> T {
        if self.lane() == Lane::F32 { single } else { double }
    }

    fn fraction_bits(self) -> i64 {
        self.pick(23, 52)
    }

    fn exponent_bias(self) -> i64 {
        self.pick(127, 1023)
    }

    /// Adding this to a small float rounds it to an integer, which the sum's low bits then hold.
    fn rounder(self) -> f64 {
        1.5 * (1u64 << self.fraction_bits()) as f64
    }

    /// `function` for lanes of this value's type. An `f32` is computed in `f64` and rounded.
    fn in_rust(self, name: &'static str, function: fn(f64) -> f64) -> LaneFunction {
        let is_single = self.lane() == Lane::F32;
        LaneFunction::new(name, move |[bits, ..]| match is_single {
            true => {
                [(function(f32::from_bits(bits as u32).into()) as f32).to_bits().into(), 0, 0, 0]
            }
            false => [function(f64::from_bits(bits)).to_bits(), 0, 0, 0],
        })
    }

    /// Calls `function` on each lane of a float.
    pub fn map_lanes(self, name: &'static str, function: fn(f64) -> f64) -> Value<'b> {
        self.builder().call(&self.in_rust(name, function), &[self], &[self.lane()])[0]
    }
}
