//! Functions of complex numbers. Branch cuts are C99's, and the sign of a zero picks the side.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use num_complex::Complex64 as C;

use super::real;

const ONE: C = C::new(1.0, 0.0);
/// Above this, `exp` overflows, though its product with a sine or cosine may not.
const EXP_LIMIT: f64 = 709.0;
/// Above this, 1 is lost beside a square.
const LARGE: f64 = 1e150;

/// The sums of two squares that have lost nothing to overflow or underflow.
pub const SAFE_SQUARES: std::ops::Range<f64> = 1e-290..f64::INFINITY;

/// The sizes of the larger part at which a sum of parts neither overflows nor is subnormal.
pub const SAFE_PARTS: std::ops::Range<f64> = 1e-290..1e307;

/// The magnitude, with no overflow on the way.
pub fn abs(z: C) -> f64 {
    let square = z.norm_sqr();
    if SAFE_SQUARES.contains(&square) { square.sqrt() } else { libm::hypot(z.re, z.im) }
}

/// `z / abs(z)`; zero is its own sign.
pub fn sign(z: C) -> C {
    if is_zero(z) {
        return z;
    }
    let (z, _) = in_safe_range(z);
    z.unscale(abs(z))
}

/// `a / b` by Smith's method, with C99's results for zeros and infinities.
pub fn divide(a: C, b: C) -> C {
    match (in_safe_range(a), in_safe_range(b)) {
        ((a, above), (b, below)) if above == below => divide_in_range(a, b),
        ((a, above), (b, below)) => divide_in_range(a, b).scale(libm::scalbn(1.0, above - below)),
    }
}

fn divide_in_range(a: C, b: C) -> C {
    let quotient = if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        C::new(a.re + a.im * ratio, a.im - a.re * ratio).unscale(b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        C::new(a.re * ratio + a.im, a.im * ratio - a.re).unscale(b.re * ratio + b.im)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        return quotient;
    }
    let direction = |z: C| {
        C::new(
            f64::from(z.re.is_infinite()).copysign(z.re),
            f64::from(z.im.is_infinite()).copysign(z.im),
        )
    };
    if is_zero(b) {
        a.scale(f64::INFINITY.copysign(b.re))
    } else if is_infinite(a) && b.is_finite() {
        (direction(a) * b.conj()).scale(f64::INFINITY)
    } else if is_infinite(b) && a.is_finite() {
        (a * direction(b).conj()).scale(0.0)
    } else {
        quotient
    }
}

/// The square root with a non-negative real part.
pub fn sqrt(z: C) -> C {
    if z.im.is_infinite() {
        return C::new(f64::INFINITY, z.im);
    }
    if is_zero(z) {
        return C::new(0.0, z.im);
    }
    let scale = match z.re.abs().max(z.im.abs()) {
        size if size > 1e300 => 0.5,
        size if size < 1e-300 => (1u64 << 54) as f64,
        _ => 1.0,
    };
    let scaled = z.scale(scale * scale);
    let large = ((scaled.re.abs() + abs(scaled)) / 2.0).sqrt() / scale;
    let small = z.im.abs() / (2.0 * large);
    if z.re >= 0.0 {
        C::new(large, small.copysign(z.im))
    } else {
        C::new(small, large.copysign(z.im))
    }
}

/// `1 / sqrt(z)`.
pub fn rsqrt(z: C) -> C {
    divide(ONE, sqrt(z))
}

/// The principal cube root.
pub fn cbrt(z: C) -> C {
    let (scaled, exponent) = in_safe_range(z);
    from_polar(libm::scalbn(real::cbrt(abs(scaled)), exponent / 3), real::atan2(z.im, z.re) / 3.0)
}

/// `e` to the power `z`.
pub fn exp(z: C) -> C {
    if z.re == f64::NEG_INFINITY && !z.im.is_finite() {
        return C::new(0.0, 0.0);
    }
    if z.re == f64::INFINITY && !z.im.is_finite() {
        return C::new(z.re, f64::NAN);
    }
    if z.re > EXP_LIMIT && z.im != 0.0 {
        let half = real::exp(z.re / 2.0);
        return from_polar(half, z.im).scale(half);
    }
    from_polar(real::exp(z.re), z.im)
}

/// `exp(z) - 1`, accurate near zero. C99 has no such function, and as in NumPy an infinite angle gives NaN.
pub fn expm1(z: C) -> C {
    if !z.im.is_finite() {
        return C::new(f64::NAN, f64::NAN);
    }
    let whole = exp(z);
    if z.re > EXP_LIMIT || !z.is_finite() {
        return C::new(whole.re - 1.0, whole.im);
    }
    let half_sine = real::sin(z.im / 2.0);
    C::new(real::expm1(z.re) * real::cos(z.im) - 2.0 * half_sine * half_sine, whole.im)
}

/// The principal logarithm.
pub fn log(z: C) -> C {
    let (large, small) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let log_magnitude = if z.is_finite() && (0.5..2.0).contains(&large) {
        real::log1p(libm::fma(small, small, (large - 1.0) * (large + 1.0))) / 2.0
    } else {
        let (scaled, exponent) = in_safe_range(z);
        real::log(abs(scaled)) + f64::from(exponent) * LN_2
    };
    C::new(log_magnitude, real::atan2(z.im, z.re))
}

/// `log(1 + z)`, accurate near zero.
pub fn log1p(z: C) -> C {
    if abs(z) < 0.5 {
        let excess = libm::fma(z.re, z.re, libm::fma(z.im, z.im, 2.0 * z.re));
        return C::new(real::log1p(excess) / 2.0, real::atan2(z.im, 1.0 + z.re));
    }
    log(C::new(1.0 + z.re, z.im))
}

/// `1 / (1 + exp(-z))`.
pub fn logistic(z: C) -> C {
    let w = if z.re < 0.0 { z } else { -z };
    let mut denominator = ONE + exp(w);
    if denominator.re < 0.5 {
        // Near a pole, that sum cancels.
        let half_cosine = real::cos(w.im / 2.0);
        denominator.re = 2.0 * half_cosine * half_cosine + real::expm1(w.re) * real::cos(w.im);
    }
    divide(if z.re < 0.0 { exp(w) } else { ONE }, denominator)
}

/// `base` to the power `exponent`. Anything to the power 0 is 1, as is 1 to any power.
pub fn pow(base: C, exponent: C) -> C {
    if is_zero(exponent) || base == ONE {
        return ONE;
    }
    let (magnitude, angle) = (abs(base), real::atan2(base.im, base.re));
    let is_extreme = base.is_finite() && !is_zero(base) && !magnitude.is_normal();
    // The power would magnify the rounding of a magnitude near 1, which the logarithm never forms.
    let is_near_circle = base.re != 0.0 && base.im != 0.0 && (0.75..1.25).contains(&magnitude);
    if exponent.im == 0.0 && !is_extreme && !is_near_circle {
        return from_polar(
            real::pow(magnitude, exponent.re),
            if angle == 0.0 { angle } else { angle * exponent.re },
        );
    }
    if is_zero(base) && exponent.re > 0.0 {
        return C::new(0.0, 0.0);
    }
    exp(exponent * log(base))
}

/// `-i log((x + iy) / sqrt(x^2 + y^2))`, which is the real `atan2` for real arguments.
pub fn atan2(y: C, x: C) -> C {
    if !(x.is_finite() && y.is_finite()) || (is_zero(x) && is_zero(y)) {
        return over_i(log(divide(x + times_i(y), sqrt(x * x + y * y))));
    }
    if larger_part(y) < larger_part(x) / 2.0 {
        // The logarithm would lose a small angle. The sign of the root tells which half turn it is in.
        let (ratio, (x, _)) = (divide(y, x), in_safe_range(x));
        let angle = over_i(atanh(times_i(ratio)));
        let root = x * sqrt(ONE + ratio * ratio);
        let is_principal = root.re.is_sign_positive();
        let turn =
            if is_principal { 0.0 } else { PI.copysign(if is_zero(y) { -y.re } else { angle.re }) };
        return C::new(angle.re - turn, angle.im);
    }
    let exponent = -libm::ilogb(larger_part(y));
    let [x, y] = [x, y].map(|z| C::new(libm::scalbn(z.re, exponent), libm::scalbn(z.im, exponent)));
    let (above, below) = (x + times_i(y), x - times_i(y));
    let is_near_pole = larger_part(above).min(larger_part(below)) < 0.5;
    over_i(log(divide(above, sqrt(if is_near_pole { above * below } else { x * x + y * y }))))
}

/// The hyperbolic sine.
pub fn sinh(z: C) -> C {
    C::new(times_sinh(real::cos(z.im), z.re), times_cosh(real::sin(z.im), z.re))
}

/// The hyperbolic cosine.
pub fn cosh(z: C) -> C {
    C::new(times_cosh(real::cos(z.im), z.re), times_sinh(real::sin(z.im), z.re))
}

/// The hyperbolic tangent.
pub fn tanh(z: C) -> C {
    if z.re.is_infinite() || (z.re.abs() > 22.0 && z.im.is_finite()) {
        let sines = if z.im.is_finite() { real::sin(z.im) * real::cos(z.im) } else { 0.0 };
        return C::new(z.re.signum(), 4.0 * sines * real::exp(-2.0 * z.re.abs()));
    }
    if z.im == 0.0 {
        return C::new(real::tanh(z.re), z.im);
    }
    let (sinh, cos) = (real::sinh(z.re), real::cos(z.im));
    C::new(sinh * real::cosh(z.re), real::sin(z.im) * cos).unscale(sinh * sinh + cos * cos)
}

/// The sine.
pub fn sin(z: C) -> C {
    over_i(sinh(times_i(z)))
}

/// The cosine.
pub fn cos(z: C) -> C {
    cosh(times_i(z))
}

/// The tangent.
pub fn tan(z: C) -> C {
    over_i(tanh(times_i(z)))
}

/// The inverse sine.
pub fn asin(z: C) -> C {
    if abs(z) > LARGE {
        return C::new(real::atan2(z.re, z.im.abs()), (log(z).re + LN_2).copysign(z.im));
    }
    let (below, above) = roots_around_one(z);
    C::new(real::atan2(z.re, (below * above).re), real::asinh((below.conj() * above).im))
}

/// The inverse cosine.
pub fn acos(z: C) -> C {
    if abs(z) > LARGE {
        return C::new(real::atan2(z.im.abs(), z.re), -asin(z).im);
    }
    let (below, above) = roots_around_one(z);
    C::new(2.0 * real::atan2(below.re, above.re), real::asinh((above.conj() * below).im))
}

/// The inverse hyperbolic sine.
pub fn asinh(z: C) -> C {
    over_i(asin(times_i(z)))
}

/// The inverse hyperbolic cosine.
pub fn acosh(z: C) -> C {
    let angle = acos(z);
    C::new(angle.im.abs(), angle.re.copysign(z.im))
}

/// The inverse hyperbolic tangent.
pub fn atanh(z: C) -> C {
    if abs(z) > LARGE {
        let re = if z.is_finite() { divide(ONE, z).re } else { 0f64.copysign(z.re) };
        return C::new(re, FRAC_PI_2.copysign(z.im));
    }
    let (x, y) = (z.re.abs(), z.im);
    let distance = abs(C::new(1.0 - x, y));
    let re = if distance < 1.0 / LARGE {
        (LN_2 - real::log(distance)) / 2.0
    } else {
        real::log1p(4.0 * x / (distance * distance)) / 4.0
    };
    C::new(re.copysign(z.re), real::atan2(2.0 * y, (1.0 - x) * (1.0 + x) - y * y) / 2.0)
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, from which Kahan's formulas give the inverse functions with no cancellation.
fn roots_around_one(z: C) -> (C, C) {
    (sqrt(C::new(1.0 - z.re, -z.im)), sqrt(C::new(1.0 + z.re, z.im)))
}

fn larger_part(z: C) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// `z` as a number within [`SAFE_PARTS`] times two to a power, which is a multiple of 3.
fn in_safe_range(z: C) -> (C, i32) {
    match larger_part(z) {
        size if size >= SAFE_PARTS.end && size.is_finite() => (z.scale(1.0 / 64.0), 6),
        size if size < SAFE_PARTS.start && size > 0.0 => (z.scale((1u128 << 120) as f64), -120),
        _ => (z, 0),
    }
}

fn times_sinh(factor: f64, x: f64) -> f64 {
    if x.abs() > EXP_LIMIT {
        times_cosh(factor, x) * x.signum()
    } else if x == 0.0 && factor.is_nan() {
        x
    } else {
        factor * real::sinh(x)
    }
}

fn times_cosh(factor: f64, x: f64) -> f64 {
    if factor == 0.0 {
        factor
    } else if x.abs() > EXP_LIMIT {
        let half = real::exp(x.abs() / 2.0);
        factor * half / 2.0 * half
    } else {
        factor * real::cosh(x)
    }
}

fn from_polar(magnitude: f64, angle: f64) -> C {
    if angle == 0.0 {
        C::new(magnitude, angle)
    } else {
        C::new(real::cos(angle), real::sin(angle)).scale(magnitude)
    }
}

fn times_i(z: C) -> C {
    C::new(-z.im, z.re)
}

fn over_i(z: C) -> C {
    C::new(z.im, -z.re)
}

fn is_zero(z: C) -> bool {
    z.re == 0.0 && z.im == 0.0
}

fn is_infinite(z: C) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inverses_undo_their_functions_in_every_quadrant() {
        type Function = fn(C) -> C;
        let pairs: [(Function, Function); 9] = [
            (log, exp),
            (log1p, expm1),
            (asin, sin),
            (acos, cos),
            (asinh, sinh),
            (acosh, cosh),
            (atanh, tanh),
            (sqrt, |z| z * z),
            (cbrt, |z| z * z * z),
        ];
        for (number, (inverse, function)) in pairs.into_iter().enumerate() {
            for z in [C::new(0.3, 0.2), C::new(-2.0, 0.5), C::new(-0.1, -3.0), C::new(7.0, -0.01)] {
                assert!(abs(function(inverse(z)) - z) < 1e-14 * abs(z), "pair {number} at {z}");
            }
        }
    }

    #[test]
    fn extremes_neither_overflow_nor_cancel() {
        assert_eq!(divide(C::new(1e300, 1e300), C::new(1e300, 1e300)), ONE);
        assert_eq!(divide(ONE, C::new(f64::INFINITY, f64::INFINITY)), C::new(0.0, 0.0));
        assert_eq!(sqrt(C::new(-4.0, -0.0)), C::new(0.0, -2.0));
        assert_eq!(tanh(C::new(1000.0, 1.0)), ONE);
        assert!(tanh(C::new(1000.0, f64::INFINITY)).re.is_nan());
        assert!(expm1(C::new(f64::INFINITY, f64::INFINITY)).re.is_nan());
        assert_eq!(log1p(C::new(1e-30, 0.0)).re, 1e-30);
        assert!(exp(C::new(710.0, 1.5)).re.is_finite());
    }
}
