//! Generated code for each real transcendental function is within 4 ULP of the evaluator's formula.
//!
//! Every `f16` and `bf16` is tried, and dense samples of `f32` and `f64`. The formulas themselves
//! are judged in `reference.rs`. `--nocapture` shows the worst error of each function.

use xla_hlo::{ArrayShape, ElementType, Scalar};
use xla_literal::math::real;
use xla_tests::{Literal, parse};

const MOST_ULPS: u64 = 4;
const SAMPLES_OF_EACH_KIND: u64 = 1 << 16;
const TYPES: [ElementType; 4] =
    [ElementType::F16, ElementType::BF16, ElementType::F32, ElementType::F64];

/// Bit patterns that are spread evenly, whatever their number: the Weyl sequence of the golden ratio.
fn spread(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn special_values(ty: ElementType) -> Vec<f64> {
    let format = ty.float_format().unwrap();
    let extremes =
        [1, 1 << format.mantissa_bits, format.max_finite_bits()].map(|bits| format.decode(bits));
    let positive =
        [0.0, 0.5, 1.0, 2.0, 3.0, 2.5, 1e10, f64::INFINITY, f64::NAN].into_iter().chain(extremes);
    positive.flat_map(|value| [value, -value]).collect()
}

fn samples(ty: ElementType) -> Vec<f64> {
    let format = ty.float_format().unwrap();
    if ty.bit_width() == 16 {
        return (0..1 << 16).map(|bits| format.decode(bits)).collect();
    }
    let mut values = special_values(ty);
    for bits in spread(SAMPLES_OF_EACH_KIND) {
        let unit = bits as i64 as f64 / 2f64.powi(63);
        // Every exponent; the middle exponents; the usual ranges; up to where `exp` overflows.
        let any = format.decode(bits >> (64 - ty.bit_width()));
        let overflow = 1.05 * -format.decode(1).ln();
        values.extend([
            any,
            (unit.abs() * 60.0 - 30.0).exp2().copysign(unit),
            unit,
            unit * 10.0,
            unit * overflow,
        ]);
    }
    // Where a result nears zero or a pole, and cancellation does most harm.
    let quarter_turns = (1..2000)
        .chain((11..40).map(|power| 1u64 << power))
        .map(|k| k as f64 * std::f64::consts::FRAC_PI_2);
    let limits = [format.decode(format.max_finite_bits()).ln(), -format.decode(1).ln()];
    for (centre, reach) in
        quarter_turns.map(|x| (x, 2)).chain([1.0, limits[0], limits[1]].map(|x| (x, 2000)))
    {
        let bits = format.encode(centre);
        values.extend(
            (bits - reach..=bits + reach)
                .flat_map(|bits| [format.decode(bits), -format.decode(bits)]),
        );
    }
    values.into_iter().map(|value| format.decode(format.encode(value))).collect()
}

/// The distance between two values of `ty`. Zeros must agree in sign, and infinities exactly.
fn ulps(ty: ElementType, exact: f64, actual: f64) -> u64 {
    let format = ty.float_format().unwrap();
    let expected = format.decode(format.encode(exact));
    match (expected.is_nan(), actual.is_nan()) {
        (true, true) => 0,
        (false, false) if expected.is_sign_negative() == actual.is_sign_negative() => {
            let distance = format.encode(expected).abs_diff(format.encode(actual));
            let must_be_exact = exact == 0.0 || expected.is_infinite() || actual.is_infinite();
            if must_be_exact && distance > 0 { u64::MAX } else { distance }
        }
        _ => u64::MAX,
    }
}

fn check(op: &str, ty: ElementType, operands: &[Vec<f64>], reference: impl Fn(usize) -> f64) {
    let shape = ArrayShape::new(ty, &[operands[0].len()]).unwrap();
    let text = match operands.len() {
        1 => format!("x = {shape} parameter(0)\n z = {shape} {op}(x)"),
        _ => {
            format!("x = {shape} parameter(0)\n y = {shape} parameter(1)\n z = {shape} {op}(x, y)")
        }
    };
    let literal = |values: &Vec<f64>| {
        Literal::from_scalars(shape.clone(), values.iter().map(|&x| Scalar::Float(x))).unwrap()
    };
    let arguments: Vec<_> = operands.iter().map(literal).collect();
    let result = xla_backend_cpu::client().run(&parse(&text).unwrap(), &arguments).unwrap();
    let errors = result
        .scalars()
        .enumerate()
        .map(|(index, actual)| (ulps(ty, reference(index), actual.to_f64()), index));
    let (worst, index) = errors.max().unwrap();
    let at: Vec<_> = operands.iter().map(|values| values[index]).collect();
    let (expected, actual) = (reference(index), result.get_scalar(&[index]).unwrap().to_f64());
    println!("{op} {ty}: {worst} ULP");
    assert!(worst <= MOST_ULPS, "{op} of {ty} {at:?} is {actual:e}, not {expected:e}");
}

fn check_unary(op: &str, reference: fn(f64) -> f64) {
    for ty in TYPES {
        let operands = [samples(ty)];
        check(op, ty, &operands, |index| reference(operands[0][index]));
    }
}

/// Pairs each sample with another, and with a modest number; and each special value with each.
fn check_binary(op: &str, reference: fn(f64, f64) -> f64) {
    for ty in TYPES {
        let rounded = |value: f64| Scalar::Float(value).convert(ty).to_f64();
        let (values, special) = (samples(ty), special_values(ty));
        let partners = spread(values.len() as u64).map(|bits| match bits % 3 {
            0 => values[(bits >> 32) as usize % values.len()],
            1 => (bits >> 58) as f64 - 32.0,
            _ => (bits >> 11) as f64 / 2f64.powi(46) - 64.0,
        });
        let special_pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
        let pairs = values.iter().copied().zip(partners).chain(special_pairs);
        let operands: [Vec<_>; 2] = pairs.map(|(x, y)| (rounded(x), rounded(y))).unzip().into();
        check(op, ty, &operands, |index| reference(operands[0][index], operands[1][index]));
    }
}

macro_rules! sweeps {
    ($($check:ident $name:ident $op:literal;)*) => {$(
        #[test]
        fn $name() {
            $check($op, real::$name);
        }
    )*};
}

sweeps! {
    check_unary acos "acos";
    check_unary acosh "acosh";
    check_unary asin "asin";
    check_unary asinh "asinh";
    check_unary atanh "atanh";
    check_unary cbrt "cbrt";
    check_unary cos "cosine";
    check_unary cosh "cosh";
    check_unary erf "erf";
    check_unary exp "exponential";
    check_unary expm1 "exponential-minus-one";
    check_unary log "log";
    check_unary log1p "log-plus-one";
    check_unary logistic "logistic";
    check_unary sin "sine";
    check_unary sinh "sinh";
    check_unary tan "tan";
    check_unary tanh "tanh";
    check_binary atan2 "atan2";
    check_binary pow "power";
}

#[test]
fn rsqrt() {
    check_unary("rsqrt", |x| 1.0 / x.sqrt());
}
