//! Functions of real numbers.

pub use libm::{
    acos, asin, asinh, atan2, atanh, cbrt, cos, cosh, erf, erfc, exp, expm1, fmod, log, log1p, pow,
    sin, sinh, tan, tanh,
};

/// The inverse hyperbolic cosine, which is NaN below 1. `libm`'s gives numbers for some negative `x`.
pub fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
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
