//! The hyperbolic sine and cosine, and the inverse hyperbolic functions.

use std::f64::consts::LN_2;

use super::exponential::Split;
use crate::Value;

/// `(sinh(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1`.
const SINH_32: &[f64] = &[1.666666649e-01, 8.333350630e-03, 1.983606121e-04, 2.817464312e-06];
const SINH_64: &[f64] = &[
    0.16666666666666669,
    0.008333333333333139,
    0.00019841269841437876,
    2.7557319155283868e-06,
    2.5052123405966058e-08,
    1.6057239824046476e-10,
    7.75932646734176e-13,
];

impl Value<'_> {
    /// The hyperbolic sine.
    pub fn sinh(self) -> Self {
        let (size, (rising, falling)) = (self.abs(), self.half_exponentials());
        let near = self.like(1).min(size).odd_series(self.pick(SINH_32, SINH_64));
        size.lt(1).select(near, rising - falling).abs().with_sign_of(self)
    }

    /// The hyperbolic cosine.
    pub fn cosh(self) -> Self {
        let (rising, falling) = self.half_exponentials();
        rising + falling
    }

    /// Half of `e^|x|`, which is finite a little further than the whole, and half of `e^-|x|`.
    fn half_exponentials(self) -> (Self, Self) {
        let split = Split::of(self.like(self.pick(90.0, 711.0)).min(self.abs().unless_tiny()));
        let [first, second] = split.halved().half_scales();
        let rising = split.excess.mul_add(first, first) * second;
        (rising, self.like(0.25) / self.like(1e30).min(rising))
    }

    /// The inverse hyperbolic sine.
    pub fn asinh(self) -> Self {
        self.keeping_tiny(|x| {
            let near = |a: Self| a.mul_add(a / (a.mul_add(a, 1.0).sqrt() + 1.0), a);
            x.abs().area(near).abs().with_sign_of(x)
        })
    }

    /// The inverse hyperbolic cosine.
    pub fn acosh(self) -> Self {
        let excess = self.ge(1).select(self - 1.0, f64::NAN);
        excess.area(|t| t + t.mul_add(t, t + t).sqrt())
    }

    /// `log(1 + near(x))`, where `near(x)` comes to `2 x` for a large `x`, and might overflow.
    fn area(self, near: impl FnOnce(Self) -> Self) -> Self {
        let large = 2f64.powi(self.fraction_bits() as i32 + 3);
        let is_large = self.gt(large);
        is_large.select(self, near(self.like(large).min(self))).log1p()
            + is_large.select(self.like(LN_2), 0)
    }

    /// The inverse hyperbolic tangent.
    pub fn atanh(self) -> Self {
        self.keeping_tiny(|x| {
            let (size, twice) = (x.abs(), x.abs() + x.abs());
            let ratio = size.le(1).select(size / (x.like(1) - size), f64::NAN);
            let excess = size.lt(0.5).select(twice.mul_add(ratio, twice), ratio + ratio);
            (excess.log1p() * 0.5).abs().with_sign_of(x)
        })
    }
}
