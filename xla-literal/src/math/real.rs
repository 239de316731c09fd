//! Functions of real numbers.

pub use libm::{
    acos, asin, asinh, atan2, atanh, cbrt, cos, cosh, erf, erfc, exp, expm1, fmod, log, log1p, sin,
    sinh, tan, tanh,
};

/// The inverse hyperbolic cosine, which is NaN below 1. `libm`'s gives numbers for some negative `x`.
pub fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

/// `x` to the power `y`, with C's special cases.
pub fn pow(x: f64, y: f64) -> f64 {
    let (rough, t) = (libm::pow(x, y), x.abs() - 1.0);
    if !(y.abs() > 2e9 && t.abs() < 1e-6 && (y * t).abs() < 800.0) || rough.is_nan() {
        return rough;
    }
    // Here `libm` loses eight bits. `y log(1 + t)` is a short series, summed in two parts.
    let leading = y * t;
    let rest = libm::fma(y, t, -leading) + leading * t * (-0.5 + t * (1.0 / 3.0 - t / 4.0));
    let sum = leading + rest;
    (exp(sum) * (1.0 + (leading - sum + rest))).copysign(rough)
}

/// `1 / (1 + exp(-x))`, accurate in both tails.
pub fn logistic(x: f64) -> f64 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The greater value. NaN wins, and +0 is above -0.
pub fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_ge()) { a } else { b }
}

/// The lesser value. NaN wins, and -0 is below +0.
pub fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || (!b.is_nan() && a.total_cmp(&b).is_le()) { a } else { b }
}

/// -1 or 1. Zeros and NaN are their own sign.
pub fn sign(x: f64) -> f64 {
    if x == 0.0 || x.is_nan() { x } else { x.signum() }
}
