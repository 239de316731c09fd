//! Powers, the cube root and the remainder.

use super::exponential::Split;
use crate::{Lane, LaneFunction, Value};

/// `(2 atanh(s) / s - 2 - 2 s^2 / 3) / s^4` in `s^2`, for `s^2 <= 0.02945`.
const LOG_TAIL: &[f64] = &[
    0.3999999999999998,
    0.2857142857144521,
    0.22222222217514392,
    0.18181818872829345,
    0.15384556709257757,
    0.13336323348266826,
    0.11674702924093619,
    0.11989943058060429,
];
/// Pairs that sum to those numbers. Any exponent times the first part of `log(2)` is exact.
const LN_2: [f64; 2] = [0.6931471805592082, 7.371002565167799e-13];
const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];

impl Value<'_> {
    /// This float to the power of `y`, with the special cases of C's `pow`. A result that the type can
    /// hold exactly, such as that of `10^3`, is exact.
    pub fn pow(self, y: Self) -> Self {
        let x = self;
        let size = match x.lane() {
            Lane::F64 => x.abs().positive_power(y),
            _ => (x.abs().to_float(Lane::F64).log() * y.to_float(Lane::F64))
                .exp()
                .to_float(Lane::F32),
        };
        let is_whole = y.trunc().eq(y);
        let is_odd = is_whole & (y * 0.5).trunc().ne(y * 0.5);
        let size = (y.eq(0) | x.eq(1) | (x.eq(-1) & is_whole)).select(x.like(1), size);
        let has_no_value = (x.lt(0) & x.ne(f64::NEG_INFINITY)).and_not(is_whole);
        has_no_value.select(x.like(f64::NAN), size.with_sign_of(is_odd.select(x, 0)))
    }

    /// The logarithm's error is multiplied by up to 700, so it is held as a sum of two floats.
    fn positive_power(self, y: Self) -> Self {
        let (high, low) = self.long_log();
        let high = self.with_log_limits(high);
        let product = y.guarded_mul(high);
        let lost = y.mul_add(low, y.mul_add(high, -product));
        let kept = self.like(710.0).min(self.like(-746.0).max(product));
        Split::precise_exp(
            kept.unless_tiny(),
            kept.eq(product).select(lost.unless_tiny_beside_one(), 0),
        )
    }

    fn unless_tiny_beside_one(self) -> Self {
        self.abs().lt(1e-30).select(self.like(0), self)
    }

    /// The logarithm of a positive finite `F64`, to about 65 bits.
    fn long_log(self) -> (Self, Self) {
        let (exponent, m) = self.exponent_and_fraction();
        let (f, divisor) = (m - 1.0, m + 1.0);
        let inverse = self.like(1) / divisor;
        let s = f * inverse;
        let s_lost = (-s).mul_add(m - (divisor - 1.0), (-s).mul_add(divisor, f)) * inverse;
        // log(m) is 2 s + 2 s^3 / 3 + s^5 (...), and the first two terms need their rounding errors.
        let square = s * s;
        let cube = square * s;
        let cube_lost = s.mul_add(s, -square).mul_add(s, square.mul_add(s, -cube));
        let third = cube * TWO_THIRDS[0];
        let third_lost = cube_lost.mul_add(
            TWO_THIRDS[0],
            cube.mul_add(TWO_THIRDS[1], cube.mul_add(TWO_THIRDS[0], -third)),
        );
        let slope = square.mul_add(square + 1.0, 1.0) * 2.0;
        let small = (cube * square)
            .mul_add(square.polynomial_by_halves(LOG_TAIL), s_lost.mul_add(slope, third_lost));
        let add = |larger: Self, smaller: Self| {
            (larger + smaller, smaller - ((larger + smaller) - larger))
        };
        let (fraction, first_lost) = add(s + s, third);
        let (whole, second_lost) = add(exponent * LN_2[0], fraction);
        add(whole, exponent.mul_add(LN_2[1], first_lost + second_lost) + small)
    }

    /// The cube root.
    pub fn cbrt(self) -> Self {
        let size = self.abs();
        let rough = (size.log() * (1.0 / 3.0)).exp();
        let root = (size.guarded_div(rough * rough) - rough).mul_add(1.0 / 3.0, rough);
        (size.gt(0) & size.lt(f64::INFINITY)).select(root.with_sign_of(self), self)
    }

    /// What is left of this float after a whole multiple of `divisor`, exactly, as C's `fmod` gives it.
    pub fn remainder(self, divisor: Self) -> Self {
        let (size, step, lane) = (self.abs(), divisor.abs(), self.lane());
        // Rounding may have taken the quotient up to the next whole number.
        let guess = (size / step).trunc();
        let whole = (-guess).mul_add(step, size).lt(0).select(guess - 1.0, guess);
        let left = (-whole).mul_add(step, size);
        let is_usual = guess.lt(2f64.powi(self.fraction_bits() as i32)) & left.ge(0);
        let exact = LaneFunction::new("remainder", move |[a, b, ..]| match lane {
            Lane::F32 => [
                libm::fmodf(f32::from_bits(a as u32), f32::from_bits(b as u32)).to_bits().into(),
                0,
                0,
                0,
            ],
            _ => [libm::fmod(f64::from_bits(a), f64::from_bits(b)).to_bits(), 0, 0, 0],
        });
        self.builder().call_where(!is_usual, &exact, &[self, divisor], &[left.with_sign_of(self)])
            [0]
    }
}
