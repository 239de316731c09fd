//! Ops on complex numbers. Arithmetic is generated, and the rest calls the evaluator's formulas.

use xla_hlo::{BinaryOp, Direction, UnaryOp};
use xla_jit::{Lane, LaneFunction, Value};
use xla_literal::Complex64;
use xla_literal::math::complex;
use xla_shape::ElementType;

use super::{Element, compare, float_from_word, float_to_word};
use crate::graph::ElementOp;

pub(super) fn apply<'b>(op: ElementOp, args: &[Element<'b>], ty: ElementType) -> Element<'b> {
    match op {
        ElementOp::Unary(op) => unary(op, args[0], ty),
        ElementOp::Binary(op) => binary(op, args[0], args[1]),
        ElementOp::MulAdd => {
            binary(BinaryOp::Add, binary(BinaryOp::Multiply, args[0], args[1]), args[2])
        }
        ElementOp::Compare(comparison) => {
            Element::real(holds(comparison.direction, args[0], args[1]), ty)
        }
        _ => unreachable!("the verifier gives {op:?} no complex numbers"),
    }
}

fn split(z: Element<'_>) -> (Value<'_>, Value<'_>) {
    (z.value, z.imaginary.expect("the element is complex"))
}

fn unary(op: UnaryOp, z: Element<'_>, ty: ElementType) -> Element<'_> {
    let function: fn(Complex64) -> Complex64 = match op {
        UnaryOp::Real => return Element::real(split(z).0, ty),
        UnaryOp::Imag => return Element::real(split(z).1, ty),
        UnaryOp::Negate => return z.map(|part| -part),
        UnaryOp::Abs => return Element::real(magnitude(z), ty),
        UnaryOp::Acos => complex::acos,
        UnaryOp::Acosh => complex::acosh,
        UnaryOp::Asin => complex::asin,
        UnaryOp::Asinh => complex::asinh,
        UnaryOp::Atanh => complex::atanh,
        UnaryOp::Cbrt => complex::cbrt,
        UnaryOp::Cos => complex::cos,
        UnaryOp::Cosh => complex::cosh,
        UnaryOp::Exp => complex::exp,
        UnaryOp::Expm1 => complex::expm1,
        UnaryOp::Log => complex::log,
        UnaryOp::Log1p => complex::log1p,
        UnaryOp::Logistic => complex::logistic,
        UnaryOp::Rsqrt => complex::rsqrt,
        UnaryOp::Sign => complex::sign,
        UnaryOp::Sin => complex::sin,
        UnaryOp::Sinh => complex::sinh,
        UnaryOp::Sqrt => complex::sqrt,
        UnaryOp::Tan => complex::tan,
        UnaryOp::Tanh => complex::tanh,
        _ => unreachable!("the verifier gives {op:?} no complex numbers"),
    };
    in_rust(op.name(), &[z], move |z, _| function(z))
}

fn binary<'b>(op: BinaryOp, x: Element<'b>, y: Element<'b>) -> Element<'b> {
    let ((a, b), (c, d)) = (split(x), split(y));
    let first_if =
        |direction| x.zip(y, |first, second| holds(direction, x, y).select(first, second));
    match op {
        BinaryOp::Add => x.zip(y, |p, q| p + q),
        BinaryOp::Subtract => x.zip(y, |p, q| p - q),
        BinaryOp::Multiply => Element::pair(
            a.guarded_mul(c) - b.guarded_mul(d),
            a.guarded_mul(d) + b.guarded_mul(c),
            x.ty,
        ),
        BinaryOp::Maximum => first_if(Direction::Ge),
        BinaryOp::Minimum => first_if(Direction::Le),
        BinaryOp::Divide => quotient(x, y),
        BinaryOp::Power => in_rust(op.name(), &[x, y], complex::pow),
        BinaryOp::Atan2 => in_rust(op.name(), &[x, y], complex::atan2),
        _ => unreachable!("the verifier gives {op:?} no complex numbers"),
    }
}

fn widened(z: Element<'_>) -> (Value<'_>, Value<'_>) {
    split(z.map(|part| part.to_float(Lane::F64)))
}

/// The usual case of [`complex::abs`], step for step.
fn magnitude(z: Element<'_>) -> Value<'_> {
    let ((a, b), lane) = (widened(z), z.value.lane());
    let (square, range) = (a * a + b * b, complex::SAFE_SQUARES);
    let is_usual = (square.ge(range.start) & square.lt(range.end)) | (a.eq(0) & b.eq(0));
    let exact = lane_function("abs", lane, |z, _| complex::abs(z).into());
    let usual = square.sqrt().to_float(lane);
    a.builder().call_where(!is_usual, &exact, &Element::flatten(&[z]), &[usual])[0]
}

/// The usual case of [`complex::divide`], step for step.
fn quotient<'b>(x: Element<'b>, y: Element<'b>) -> Element<'b> {
    let ((a, b), (c, d), lane) = (widened(x), widened(y), x.value.lane());
    let is_wide = c.abs().ge(d.abs());
    let (large, small) = (is_wide.select(c, d), is_wide.select(d, c));
    let ratio = small / large;
    let real = is_wide.select(a, b) + is_wide.select(b, a) * ratio;
    let imaginary = is_wide.select(b - a * ratio, b * ratio - a);
    let parts = [real, imaginary].map(|part| part / (large + small * ratio));
    let mut is_rare = parts[0].is_nan() & parts[1].is_nan();
    if lane == Lane::F64 {
        let range = complex::SAFE_PARTS;
        for size in [a.abs().max(b.abs()), large.abs()] {
            is_rare = is_rare | size.ge(range.end) | (size.lt(range.start) & size.gt(0));
        }
    }
    let (exact, operands) =
        (lane_function("divide", lane, complex::divide), Element::flatten(&[x, y]));
    let parts =
        a.builder().call_where(is_rare, &exact, &operands, &parts.map(|part| part.to_float(lane)));
    Element::pair(parts[0], parts[1], x.ty)
}

/// The real parts decide, unless they are equal.
fn holds<'b>(direction: Direction, x: Element<'b>, y: Element<'b>) -> Value<'b> {
    let ((a, b), (c, d)) = (split(x), split(y));
    a.eq(c).select(compare(direction, b, d), compare(direction, a, c))
}

fn in_rust<'b>(
    name: &'static str,
    args: &[Element<'b>],
    function: impl Fn(Complex64, Complex64) -> Complex64 + Send + Sync + 'static,
) -> Element<'b> {
    let (b, lane) = (args[0].value.builder(), args[0].value.lane());
    let parts = b.call(&lane_function(name, lane, function), &Element::flatten(args), &[lane; 2]);
    Element::pair(parts[0], parts[1], args[0].ty)
}

fn lane_function(
    name: &'static str,
    lane: Lane,
    function: impl Fn(Complex64, Complex64) -> Complex64 + Send + Sync + 'static,
) -> LaneFunction {
    LaneFunction::new(name, move |words| {
        let [a, b, c, d] = words.map(|word| float_from_word(word, lane));
        let result = function(Complex64::new(a, b), Complex64::new(c, d));
        [float_to_word(result.re, lane), float_to_word(result.im, lane), 0, 0]
    })
}
