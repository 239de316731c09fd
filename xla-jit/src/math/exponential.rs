//! The exponential and the functions that are built on it.

use std::f64::consts::{LN_2, LOG2_E};

use crate::{Lane, LaneFunction, Value};

/// `(exp(r) - 1 - r) / r^2` for `|r| <= 0.3475`.
const EXP_32: &[f64] =
    &[4.999999812e-01, 1.666654228e-01, 4.166720734e-02, 8.366698634e-03, 1.388235364e-03];
const EXP_64: &[f64] = &[
    0.5000000000000006,
    0.16666666666666596,
    0.041666666666573565,
    0.008333333333383743,
    0.0013888888932548197,
    0.00019841269732619714,
    2.480150411683949e-05,
    2.755739435876709e-06,
    2.76264958030668e-07,
    2.5058295736578924e-08,
];
/// `erf(x) / x - 1` in `x^2`, for `|x| <= 1`.
const ERF_NEAR: &[f64] = &[
    1.283791659e-01,
    -3.761262713e-01,
    1.128360010e-01,
    -2.685444145e-02,
    5.189529259e-03,
    -8.020787083e-04,
    7.888938475e-05,
];
/// `log2(erfc(1 + t))` for `0 <= t <= 3`, weighted by `erfc`.
const ERF_FAR: &[f64] = &[
    -2.668416706e+00,
    -3.807224341e+00,
    -1.216362609e+00,
    -5.987298895e-02,
    1.426982237e-02,
    -2.634821805e-03,
    2.677902357e-04,
];

/// `exp(x)` as `2^n * (1 + excess)`.
struct Split<'b> {
    /// A float whose low bits hold `n` plus the exponent's bias.
    biased: Value<'b>,
    excess: Value<'b>,
}

impl<'b> Split<'b> {
    fn of(x: Value<'b>) -> Self {
        let rounder = x.rounder() + x.exponent_bias() as f64;
        let biased = x.mul_add(LOG2_E, rounder);
        let n = biased - rounder;
        let ln_2_error = x.pick(-1.904654299957768e-09, 2.3190468138462996e-17);
        let r = n.mul_add(-ln_2_error, n.mul_add(-LN_2, x));
        Self { biased, excess: (r * r).mul_add(r.polynomial(x.pick(EXP_32, EXP_64)), r) }
    }

    /// What `biased` exceeds `n` by.
    fn offset(&self) -> f64 {
        self.biased.rounder() + self.biased.exponent_bias() as f64
    }

    /// `2^n`, which must be a normal number.
    fn scale(&self) -> Value<'b> {
        (self.biased.bits() << self.biased.fraction_bits()).bitcast(self.biased.lane())
    }

    /// Two normal numbers whose product is `2^n`, wherever that lies.
    fn half_scales(&self) -> [Value<'b>; 2] {
        let x = self.biased;
        let sum = x.bits() - x.like(x.rounder()).bits() + x.exponent_bias();
        [sum >> 1, sum - (sum >> 1)].map(|half| (half << x.fraction_bits()).bitcast(x.lane()))
    }
}

impl Value<'_> {
    /// `e^x`.
    pub fn exp(self) -> Self {
        let (lowest, highest) = self.pick((-104.0, 89.0), (-746.0, 710.0));
        // Some CPUs take a slow path to underflow, and masked attention scores all do.
        let vanishes = self.lt(lowest);
        let unless_vanishing = |x| vanishes.select(self.like(0), x);
        let b = self.builder();
        if b.takes_detour() {
            let split = Split::of(self.like(highest).min(unless_vanishing(self.unless_tiny())));
            let n = split.biased.bits() - self.like(split.offset()).bits();
            unless_vanishing(split.excess + 1.0).scaled_by_detour(n, None)
        } else if b.has_avx512() {
            let split = Split::of(self.like(highest).min(self));
            unless_vanishing(split.excess + 1.0).scale(split.biased - split.offset())
        } else {
            let split = Split::of(self.like(highest).min(unless_vanishing(self)));
            let [first, second] = split.half_scales();
            split.excess.mul_add(first, first) * unless_vanishing(second)
        }
    }

    /// `e^x - 1`.
    pub fn expm1(self) -> Self {
        self.keeping_tiny(Self::expm1_directly)
    }

    fn expm1_directly(self) -> Self {
        let split = Split::of(self.like(self.pick(89.0, 710.0)).min(self.like(-40.0).max(self)));
        // Working on half of the result keeps the scale finite just below overflow.
        let half_scale = Split { biased: split.biased - 1.0, ..split }.scale();
        let result = split.excess.mul_add(half_scale, half_scale - 0.5) * 2.0;
        self.abs().lt(1e-20).select(self, result)
    }

    /// The hyperbolic tangent.
    pub fn tanh(self) -> Self {
        self.keeping_tiny(|x| {
            let size = x.like(20.0).min(x.abs());
            let split = Split::of(size + size);
            let grown = split.excess.mul_add(split.scale(), split.scale() - 1.0);
            (grown / (grown + 2.0)).with_sign_of(x)
        })
    }

    /// `1 / (1 + e^-x)`.
    pub fn logistic(self) -> Self {
        let small = (-self.abs()).exp();
        self.lt(0).select(small, 1).keeping_tiny(|numerator| numerator / (small + 1.0))
    }

    /// The error function.
    pub fn erf(self) -> Self {
        if self.lane() == Lane::F64 {
            return self.map_lanes("erf", libm::erf);
        }
        let size = self.like(4.0).min(self.abs());
        let near = (size * size).polynomial(ERF_NEAR).mul_add(size, size);
        let tail = Split::of((size - 1.0).polynomial(ERF_FAR) * LN_2);
        let far = self.like(1.0) - tail.excess.mul_add(tail.scale(), tail.scale());
        size.gt(1.0).select(far, near).with_sign_of(self)
    }

    /// This float to the power of `y`, with the special cases of C's `pow`.
    pub fn pow(self, y: Self) -> Self {
        let x = self;
        if x.lane() == Lane::F64 {
            let pow = LaneFunction::new("pow", |[x, y, ..]| {
                [
                    xla_literal::math::real::pow(f64::from_bits(x), f64::from_bits(y)).to_bits(),
                    0,
                    0,
                    0,
                ]
            });
            return x.builder().call(&pow, &[x, y], &[Lane::F64])[0];
        }
        let logarithm = x.abs().to_float(Lane::F64).log();
        let size = (logarithm * y.to_float(Lane::F64)).exp().to_float(Lane::F32);
        let is_whole = y.trunc().eq(y);
        let is_odd = is_whole & (y * 0.5).trunc().ne(y * 0.5);
        let size = (y.eq(0) | x.eq(1) | (x.eq(-1) & is_whole)).select(x.like(1), size);
        let has_no_value = (x.lt(0) & x.ne(f64::NEG_INFINITY)).and_not(is_whole);
        has_no_value.select(x.like(f64::NAN), size.with_sign_of(is_odd.select(x, 0)))
    }
}
