//! Natural logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use crate::Value;

/// `(2 atanh(s) / s - 2) / s^2` in `s^2`, for `s^2 <= 0.02945`.
const LOG_32: &[f64] = &[6.666677661e-01, 3.997751343e-01, 2.987249622e-01];
const LOG_64: &[f64] = &[
    0.6666666666666735,
    0.3999999999941271,
    0.28571428742843347,
    0.22222198524229206,
    0.1818356698967799,
    0.15313979315877035,
    0.14796693291816465,
];

impl Value<'_> {
    /// The natural logarithm.
    pub fn log(self) -> Self {
        let (exponent, m) = self.exponent_and_fraction();
        self.with_log_limits(exponent.mul_add(LN_2, m.log_near_one()))
    }

    /// `log(1 + x)`.
    pub fn log1p(self) -> Self {
        let x = self.unless_tiny();
        let sum = x + 1.0;
        let (exponent, m) = sum.split_normal();
        let rounded_away = (x - (sum - 1.0)) / sum;
        let result = sum.with_log_limits(exponent.mul_add(LN_2, m.log_near_one() + rounded_away));
        sum.eq(1).select(self, result)
    }

    /// For a positive finite number: `e` and `m`, where it is `2^e * m` and `m` is near 1.
    pub(super) fn exponent_and_fraction(self) -> (Self, Self) {
        let is_subnormal = self.lt(self.smallest_normal());
        let (exponent, m) = is_subnormal.select(self.in_smallest_normals(), self).split_normal();
        (exponent - is_subnormal.select(self.like(self.exponent_bias() - 1), 0), m)
    }

    /// The same for a normal number.
    fn split_normal(self) -> (Self, Self) {
        let (lane, shift) = (self.lane(), self.fraction_bits());
        let one = self.like(1.0).bits();
        let biased = (self.bits() + (one - self.like(FRAC_1_SQRT_2).bits())) >> shift;
        let m = (self.bits() - (biased << shift) + one).bitcast(lane);
        let exponent = (biased + self.like(self.rounder()).bits()).bitcast(lane)
            - (self.rounder() + self.exponent_bias() as f64);
        (exponent, m)
    }

    fn log_near_one(self) -> Self {
        let f = self - 1.0;
        // With s = f / (2 + f), log(1 + f) is 2 atanh(s), and 2s is f - sf: f leads, and is exact.
        let s = f / (f + 2.0);
        let correction = (s * s).mul_add((s * s).polynomial(self.pick(LOG_32, LOG_64)), -f);
        s.mul_add(correction, f)
    }

    /// `result`, unless this value is one whose logarithm is not finite.
    pub(super) fn with_log_limits(self, result: Self) -> Self {
        let special = self.lt(0).select(self.like(f64::NAN), self);
        let special = self.eq(0).select(self.like(f64::NEG_INFINITY), special);
        (self.gt(0) & self.lt(f64::INFINITY)).select(result, special)
    }
}
