//! The gamma function's relatives, in `f64`. Each moves its argument by a recurrence, mostly up to where a series in the
//! Bernoulli numbers is accurate. A zero at a positive argument is a factor of the formula, so nothing cancels there.

use std::f64::consts::PI;
use std::sync::LazyLock;

use xla_builder::Value;
use xla_literal::math::real;

use super::chebyshev::{approximate, compensated_sum};

/// B2, B4, ... B18.
const BERNOULLI: [f64; 9] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
];
/// The series are used from here up.
const SHIFT: i32 = 8;

/// `B(2k) / divisor(2k)` for each `k` from 1.
fn bernoulli_terms(divisor: fn(f64) -> f64) -> impl DoubleEndedIterator<Item = f64> {
    BERNOULLI.iter().enumerate().map(move |(i, number)| number / divisor(2.0 * (i + 1) as f64))
}

/// The angle `pi x`, less whole half turns.
fn reduced_angle(x: Value<'_>) -> Value<'_> {
    PI * (x - x.round_ties_even())
}

pub(super) fn lgamma(x: Value<'_>) -> Value<'_> {
    let is_reflected = x.lt(-0.5);
    let y = is_reflected.select(1.0 - x, x);
    // A small argument is moved to within a half of 2, and a large one takes Stirling's series.
    let (is_small, whole) = (y.lt(SHIFT), y.round_ties_even());
    let offset = y - whole;
    let near_two = offset * approximate(2.0 * offset, |t| lgamma_over_offset(t / 2.0));
    let up = whole.eq(0).select((y * y + y).abs(), y);
    let down = (2..SHIFT)
        .fold(y.full_like(1), |product, k| whole.gt(k).select(product * (offset + k), product));
    let log = is_small.select(whole.lt(2).select(up, down), y).log();
    let step = 1.0 / (y * y);
    let series =
        bernoulli_terms(|n| n * (n - 1.0)).rfold(y.full_like(0), |sum, term| sum * step + term);
    let stirling = (y - 0.5) * (log - 1.0) + ((0.918_938_533_204_672_8 - 0.5) + series / y);
    let direct = is_small.select(near_two + whole.lt(2).select(-log, log), stirling);

    let reflected = (PI / reduced_angle(x).sin().abs()).log() - direct;
    let is_pole = x.le(0) & x.eq(x.floor());
    // Adding 0 clears the sign of the zeros at 1 and 2.
    let value = is_reflected.select(reflected, direct) + 0.0;
    (!is_pole & x.ne(f64::INFINITY)).select(value, f64::INFINITY)
}

/// `lgamma(2 + t) / t`, by its Taylor series, whose coefficients are values of the zeta function less 1.
fn lgamma_over_offset(t: f64) -> f64 {
    const ONE_LESS_EULER: f64 = 0.422_784_335_098_467_14;
    static COEFFICIENTS: LazyLock<Vec<f64>> = LazyLock::new(|| {
        const START: f64 = 16.0;
        let coefficient = |s: f64| {
            let corrections = BERNOULLI.iter().enumerate().rfold(0.0, |rest, (i, number)| {
                let n = 2.0 * (i + 1) as f64;
                (rest * (s + n - 1.0) * (s + n) / (START * START) + number) / (n * (n - 1.0))
            });
            let tail = real::pow(START, -s) * (START / (s - 1.0) + 0.5 + s / START * corrections);
            let terms = (2..START as i32).rev().map(|k| real::pow(k.into(), -s));
            compensated_sum([tail].into_iter().chain(terms)) / s
        };
        (2..32).map(|s| coefficient(s.into())).collect()
    });
    ONE_LESS_EULER + t * COEFFICIENTS.iter().rfold(0.0, |sum, coefficient| coefficient - t * sum)
}

/// Each term of the usual formula is taken less its value at the function's positive zero.
pub(super) fn digamma(x: Value<'_>) -> Value<'_> {
    /// The zero, and the error of rounding it.
    const ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];
    let positive = x.lt(0).select(1.0 - x, x);
    let distance = positive - ROOT[0] - ROOT[1];
    let (a, inverse) = (ROOT[0] + f64::from(SHIFT), 1.0 / (positive + SHIFT));
    // The divided difference of the series, as a polynomial in the inverse square, by synthetic division.
    let (mut coefficient, mut slope) = (0.0, x.full_like(0));
    for term in bernoulli_terms(|n| n).rev() {
        coefficient = coefficient / (a * a) + term;
        slope = slope * (inverse * inverse) + coefficient;
    }
    let tail = inverse / a * (0.5 + slope * (inverse + 1.0 / a));
    let steps =
        (1..SHIFT).rfold(tail, |sum, k| sum + 1.0 / (ROOT[0] + f64::from(k)) / (positive + k));
    let direct = distance / ROOT[0] / positive + (distance * steps + (distance / a).log1p());

    let is_pole = x.le(0) & x.eq(x.floor());
    let value = x.lt(0).select(direct - PI / reduced_angle(x).tan(), direct);
    (!is_pole).select(x.ne(f64::INFINITY).select(value, x), f64::NAN)
}

/// The sum over `k` from 0 of `(q + k)^-s` for a positive `q`, by the Euler-Maclaurin formula.
fn power_sum<'b>(s: Value<'b>, q: Value<'b>) -> Value<'b> {
    const TERMS: i32 = 12;
    let start = q + TERMS;
    let step = 1.0 / (start * start);
    let corrections =
        BERNOULLI.iter().enumerate().rev().fold(s.full_like(0), |rest, (i, number)| {
            let n = 2.0 * (i + 1) as f64;
            (rest * (s + (n - 1.0)) * (s + n) * step + *number) / (n * (n - 1.0))
        });
    let power = start.pow(-s);
    let tail = power.ne(0).select(power * (start / (s - 1.0) + 0.5 + s / start * corrections), 0);
    (0..TERMS).rev().fold(tail, |sum, k| sum + (q + k).pow(-s))
}

/// Hurwitz's zeta function, which is that sum for any `q`.
pub(super) fn zeta<'b>(s: Value<'b>, q: Value<'b>) -> Value<'b> {
    // The terms below zero mirror a stretch of those above. Few programs have any, so they are a branch.
    let (is_negative, all): (_, Vec<_>) = (q.lt(0), (0..q.dims().len() as isize).collect());
    let mirrored = || {
        let stretch = power_sum(s, q.ceil() - q) - power_sum(s, 1.0 - q);
        is_negative.select((s % 2).eq(0).select(stretch, -stretch), 0)
    };
    let below = q.builder().if_else(is_negative.reduce_max(&all), mirrored, || q.full_like(0));
    let sum = below + power_sum(s, is_negative.select(q - q.floor(), q));

    let at_pole = (s % 2).eq(0).select(s.full_like(f64::INFINITY), f64::NAN);
    let value = (q.le(0) & q.eq(q.floor())).select(at_pole, sum);
    let is_undefined = s.lt(1) | (q.le(0) & s.ne(s.floor()));
    s.ne(1).select((!is_undefined).select(value, f64::NAN), f64::INFINITY)
}

/// Derivative `n` of the digamma function.
pub(super) fn polygamma<'b>(n: Value<'b>, x: Value<'b>) -> Value<'b> {
    let sign = (n % 2) * 2 - 1;
    // The exponential of `lgamma` loses several bits, so small factorials are multiplied out.
    const EXACT: i32 = 22;
    let product =
        (2..=EXACT).fold(n.full_like(1), |product, k| n.ge(k).select(product * k, product));
    let factorial = n.le(EXACT).select(product, lgamma(n + 1).exp());
    let value = n.eq(0).select(digamma(x), sign * factorial * zeta(n + 1, x));
    (n.ge(0) & n.eq(n.floor())).select(value, f64::NAN)
}
