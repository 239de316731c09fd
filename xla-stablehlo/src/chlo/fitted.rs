//! Functions that are an elementary factor times a fitted polynomial. Each takes `f32` or `f64`.

use std::f64::consts::PI;

use xla_builder::{ElementType, Value};
use xla_literal::math::real;

use super::chebyshev::{approximate, compensated_sum};

/// `function(x)` for any `x` from 0 to infinity, by mapping that range onto `[-1, 1]` with `middle` going to 0.
fn on_half_line(x: Value<'_>, middle: f64, function: impl Fn(f64) -> f64) -> Value<'_> {
    approximate(1.0 - 2.0 * middle / (x + middle), |t| function(middle * (1.0 + t) / (1.0 - t)))
}

pub(super) fn erfc(x: Value<'_>) -> Value<'_> {
    let size = x.abs().min(30);
    // The square of the leading bits is exact, which matters as `exp` magnifies the error of its argument.
    let leading = size.reduce_precision(11, 11);
    let gaussian = (-leading * leading).exp() * ((leading - size) * (leading + size)).exp();
    let tail = on_half_line(size, 3.75, |x| scaled_erfc(x) * (1.0 + 2.0 * x)) / (1.0 + 2.0 * size)
        * gaussian;
    size.lt(0.5).select(1.0 - x.erf(), x.lt(0).select(2.0 - tail, tail))
}

/// `exp(x^2) erfc(x)`, for large `x` by Laplace's continued fraction.
fn scaled_erfc(x: f64) -> f64 {
    if x < 1.0 {
        return real::exp(x * x) * real::erfc(x);
    }
    1.0 / PI.sqrt() / (1..=400).rev().fold(x, |rest, k| x + f64::from(k) / 2.0 / rest)
}

/// The result over `y` is smooth in `r = sqrt(-log(1 - y^2))`, which the type bounds.
pub(super) fn erf_inv(y: Value<'_>) -> Value<'_> {
    let largest = if y.element_type() == ElementType::F64 { 6.01 } else { 4.0 };
    let size = y.abs();
    let radius =
        (-size.lt(0.5).select((-y * y).log1p(), ((1.0 - size) * (1.0 + size)).log())).sqrt();
    // The same number, with a slope at 0.
    let radius = size.lt(1e-10).select(size, radius);
    // Dividing by a line that grows as the ratio does keeps the fitted function near 1.
    let ratio = approximate(radius * (2.0 / largest) - 1.0, |t| {
        let radius = (t + 1.0) / 2.0 * largest;
        let y = (-real::expm1(-radius * radius)).sqrt();
        invert_erf(y, real::exp(-radius * radius) / (1.0 + y)) / y / (1.0 + radius)
    });
    size.eq(1).select(y * f64::INFINITY, y * ratio * (1.0 + radius))
}

/// The `x` with `erf(x) = y` and `erfc(x) = complement`, by bisection on whichever is more accurate.
fn invert_erf(y: f64, complement: f64) -> f64 {
    let (mut low, mut high) = (0.88 * y, 7.0 * y);
    for _ in 0..58 {
        let middle = (low + high) / 2.0;
        let is_below =
            if y < 0.5 { real::erf(middle) < y } else { real::erfc(middle) > complement };
        *(if is_below { &mut low } else { &mut high }) = middle;
    }
    high
}

/// `exp(-|x|) I1(x)`, which goes as `x / 2` near 0 and as `1 / sqrt(2 pi x)` far from it.
pub(super) fn bessel_i1e(x: Value<'_>) -> Value<'_> {
    let size = x.abs();
    let flattened =
        on_half_line(size, 5.0, |x| scaled_bessel_i1(x) * (1.0 + x) * (1.0 + x).sqrt() / x);
    size.eq(f64::INFINITY)
        .select(x.sign() * 0.0, flattened * (x / (1.0 + size)) / (1.0 + size).sqrt())
}

/// By the power series, or for large `x` the asymptotic one.
fn scaled_bessel_i1(x: f64) -> f64 {
    let series = |terms: u32, ratio: &dyn Fn(f64) -> f64| {
        1.0 + compensated_sum((1..terms).scan(1.0, |term, k| {
            *term *= ratio(f64::from(k));
            Some(*term)
        }))
    };
    if x < 20.0 {
        real::exp(-x) * x / 2.0 * series(60, &|k| x / (2.0 * k) * (x / (2.0 * k + 2.0)))
    } else {
        series(36, &|k| (2.0 * k - 3.0) * (2.0 * k + 1.0) / (8.0 * k * x)) / (2.0 * PI * x).sqrt()
    }
}
