//! The inverse trigonometric functions.

use std::f64::consts::{FRAC_PI_2, PI};

use crate::Value;

/// `(atan(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1`.
const ATAN_32: &[f64] = &[
    -3.333316537e-01,
    1.999409716e-01,
    -1.421386710e-01,
    1.067754839e-01,
    -7.577540183e-02,
    4.351704195e-02,
    -1.655843961e-02,
    2.968846795e-03,
];
const ATAN_64: &[f64] = &[
    -0.3333333333333309,
    0.19999999999954993,
    -0.1428571428277806,
    0.1111111101296207,
    -0.09090907107325899,
    0.07692281049563787,
    -0.06666413888806907,
    0.05880586012615267,
    -0.052537766038640334,
    0.047231955000635865,
    -0.04221462069225224,
    0.03668832655191041,
    -0.029977332165722115,
    0.02207503080436366,
    -0.013985452614001824,
    0.0072566037332358795,
    -0.002915862834628521,
    0.0008422549133843292,
    -0.0001545304398382599,
    1.3462550479837053e-05,
];
/// `(asin(x) / x - 1) / x^2` in `x^2`, for `|x| <= 1/2`.
const ASIN_32: &[f64] =
    &[1.666675393e-01, 7.495243138e-02, 4.547686687e-02, 2.414884676e-02, 4.221641081e-02];
const ASIN_64: &[f64] = &[
    0.16666666666665383,
    0.07500000000342676,
    0.044642856823893115,
    0.03038195931209158,
    0.022371754011905498,
    0.01735976350122937,
    0.013884674722842133,
    0.012172776361538075,
    0.006513024250182207,
    0.019568001945414054,
    -0.016284891923516048,
    0.03195274040210699,
];

impl Value<'_> {
    /// The angle of the point `(x, self)`, with the special cases of C's `atan2`.
    pub fn atan2(self, x: Self) -> Self {
        let (up, across) = (self.abs(), x.abs());
        let is_steep = up.gt(across);
        let (short, long) = (is_steep.select(across, up), is_steep.select(up, across));
        // Two zeros, and two infinities, have no quotient.
        let is_diagonal = short.eq(long);
        let slope = is_diagonal.select(long.gt(0).select(x.like(1), 0), short.guarded_div(long));
        let angle = slope.odd_series(x.pick(ATAN_32, ATAN_64));
        let angle = is_steep.select(x.like(FRAC_PI_2) - angle, angle);
        x.bits().lt(0).select(x.like(PI) - angle, angle).abs().with_sign_of(self)
    }

    /// The inverse sine.
    pub fn asin(self) -> Self {
        let (is_near, angle) = self.arc();
        let half_turn_error = self.pick(-4.371138828673793e-08, 6.123233995736766e-17);
        is_near
            .select(angle, angle.mul_add(-2.0, FRAC_PI_2) + half_turn_error)
            .abs()
            .with_sign_of(self)
    }

    /// The inverse cosine.
    pub fn acos(self) -> Self {
        let (is_near, angle) = self.arc();
        let far = self.lt(0).select(angle.mul_add(-2.0, PI), angle + angle);
        is_near.select(self.like(FRAC_PI_2) - angle.with_sign_of(self), far)
    }

    /// Whether the magnitude is at most 1/2. If so its inverse sine, or else half of its inverse cosine.
    fn arc(self) -> (Self, Self) {
        let (size, is_near) = (self.abs(), self.abs().le(0.5));
        let sine = is_near.select(size, size.max(0.5).mul_add(-0.5, 0.5).sqrt());
        (is_near, self.is_nan().select(self, sine).odd_series(self.pick(ASIN_32, ASIN_64)))
    }
}
