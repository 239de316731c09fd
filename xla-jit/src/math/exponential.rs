//! The exponential and the functions that are built on it.

use std::f64::consts::{LN_2, LOG2_E};

use crate::Value;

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
const ERF_NEAR_32: &[f64] = &[
    1.283791659e-01,
    -3.761262713e-01,
    1.128360010e-01,
    -2.685444145e-02,
    5.189529259e-03,
    -8.020787083e-04,
    7.888938475e-05,
];
const ERF_NEAR_64: &[f64] = &[
    0.12837916709551256,
    -0.3761263890318355,
    0.11283791670945247,
    -0.02686617064327512,
    0.005223977607414935,
    -0.0008548325989309111,
    0.00012055295309485882,
    -1.4924744462102963e-05,
    1.6447515310141609e-06,
    -1.6209158583115693e-07,
    1.3722904488891175e-08,
    -7.801060318542798e-10,
];
/// `log2(erfc(1 + t))` for `t` from 0 to 3 and to 5, weighted by `erfc`.
const ERF_FAR_32: &[f64] = &[
    -2.668416706e+00,
    -3.807224341e+00,
    -1.216362609e+00,
    -5.987298895e-02,
    1.426982237e-02,
    -2.634821805e-03,
    2.677902357e-04,
];
const ERF_FAR_64: &[f64] = &[
    -2.6684166967816,
    -3.807225345853508,
    -1.2163466576913984,
    -0.059959989928181946,
    0.014475748903884028,
    -0.0028535024360717078,
    0.000342351466960619,
    3.800328192545168e-05,
    -3.936739551201585e-05,
    1.4130872128766666e-05,
    -3.256628586479764e-06,
    4.2994412297428363e-07,
    1.085206890399903e-08,
    -1.982217070603468e-08,
    4.588041808628072e-09,
    -5.2002947872269e-10,
    2.4945563617904285e-11,
];

/// `exp(x)` as `2^n * (1 + excess)`.
#[derive(Clone, Copy)]
pub(super) struct Split<'b> {
    /// A float whose low bits hold `n` plus the exponent's bias.
    biased: Value<'b>,
    pub excess: Value<'b>,
}

impl<'b> Split<'b> {
    pub fn of(x: Value<'b>) -> Self {
        let (biased, n, r) = Self::reduce(x);
        let r = n.mul_add(-Self::ln_2_error(x), r);
        Self { biased, excess: (r * r).mul_add(r.polynomial(x.pick(EXP_32, EXP_64)), r) }
    }

    /// `exp(x + low)` for an `F64` that is near the finite range, with no large rounding but the last.
    pub fn precise_exp(x: Value<'b>, low: Value<'b>) -> Value<'b> {
        let (biased, n, r) = Self::reduce(x);
        let (split, low) = (Self { biased, excess: r }, n.mul_add(-Self::ln_2_error(x), low));
        let (leading, curve) = (r + 1.0, r * r * r.polynomial_by_halves(EXP_64));
        let fraction = leading + (low.mul_add(leading + curve, r - (leading - 1.0)) + curve);
        if x.builder().takes_detour() {
            return fraction.scaled_by_detour(biased.bits() - x.like(split.offset()).bits(), None);
        }
        let [first, second] = split.half_scales();
        fraction * first * second
    }

    /// `biased`, `n`, and `x - n log(2)` with that constant rounded, which is exact.
    fn reduce(x: Value<'b>) -> (Value<'b>, Value<'b>, Value<'b>) {
        let rounder = x.rounder() + x.exponent_bias() as f64;
        let biased = x.mul_add(LOG2_E, rounder);
        (biased, biased - rounder, (biased - rounder).mul_add(-LN_2, x))
    }

    fn ln_2_error(x: Value<'b>) -> f64 {
        x.pick(-1.904654299957768e-09, 2.3190468138462996e-17)
    }

    pub fn halved(self) -> Self {
        Self { biased: self.biased - 1.0, ..self }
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
    pub fn half_scales(&self) -> [Value<'b>; 2] {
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
        let half_scale = split.halved().scale();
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
        let size = self.like(self.pick(4.0, 6.0)).min(self.abs());
        let near =
            (size * size).polynomial(self.pick(ERF_NEAR_32, ERF_NEAR_64)).mul_add(size, size);
        let tail = Split::of((size - 1.0).polynomial(self.pick(ERF_FAR_32, ERF_FAR_64)) * LN_2);
        let far = self.like(1.0) - tail.excess.mul_add(tail.scale(), tail.scale());
        size.gt(1.0).select(far, near).with_sign_of(self)
    }
}
