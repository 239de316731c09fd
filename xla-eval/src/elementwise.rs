//! What each elementwise op does to one element.

use std::cmp::Ordering;

use xla_hlo::{
    BinaryOp, Comparison, Direction, ElementKind, ElementType, Op, Scalar, Shape, UnaryOp,
};
use xla_literal::Complex64;
use xla_literal::math::{complex, real};

use crate::Result;
use crate::array::{Array, Bits, collect};

/// Applies an elementwise op to arrays, repeating those that are scalars.
pub(crate) fn on_arrays(op: &Op, operands: &[Array<'_>], shape: &Shape) -> Result {
    let result = shape.as_array().expect("an elementwise op gives an array");
    let elements = (0..result.element_count()).map(|offset| {
        let mut bits = [0; 3];
        for (bits, operand) in bits.iter_mut().zip(operands) {
            *bits = operand.bits(if operand.shape.is_scalar() { 0 } else { offset });
        }
        on_elements(op, operands[0].ty, bits, result.element_type())
    });
    collect(shape, elements)
}

/// Applies an elementwise op to one element of each operand, the first of which has type `ty`.
pub(crate) fn on_elements(
    op: &Op,
    ty: ElementType,
    [a, b, c]: [Bits; 3],
    result: ElementType,
) -> Bits {
    let value = |bits| Scalar::from_bits(ty, bits);
    match op {
        Op::Unary(op) => unary(*op, ty, value(a)).to_bits(result),
        Op::Binary(op) => binary(*op, ty, value(a), value(b)).to_bits(result),
        Op::Compare(comparison) => compare(*comparison, value(a), value(b)).into(),
        Op::Select => {
            if a != 0 {
                b
            } else {
                c
            }
        }
        Op::Clamp => binary(
            BinaryOp::Minimum,
            ty,
            binary(BinaryOp::Maximum, ty, value(b), value(a)).convert(ty),
            value(c),
        )
        .to_bits(result),
        Op::Convert(_) => value(a).to_bits(result),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            let working = if ty.bit_width() < 16 { ElementType::F32 } else { ty };
            let reduced = reduce_precision(
                working,
                value(a).to_bits(working) as u64,
                *exponent_bits,
                *mantissa_bits,
            );
            Scalar::from_bits(working, reduced.into()).to_bits(result)
        }
        _ if op.is_fma() => {
            let [a, b, c] = [a, b, c].map(|bits| value(bits).to_f64());
            // Not the platform's: MinGW's rounds twice.
            let single = || libm::fmaf(a as f32, b as f32, c as f32).into();
            Scalar::Float(if ty == ElementType::F32 { single() } else { libm::fma(a, b, c) })
                .to_bits(result)
        }
        _ => unreachable!("{} is not elementwise", op.name()),
    }
}

/// Rounds to the precision that `ty` is computed in: `f64` for the 64-bit floats, and `f32` for all the others.
fn round(ty: ElementType, value: f64) -> f64 {
    if ty.real_type() == ElementType::F64 { value } else { f64::from(value as f32) }
}

fn unary(op: UnaryOp, ty: ElementType, x: Scalar) -> Scalar {
    use UnaryOp::*;
    type Functions = (fn(f64) -> f64, fn(Complex64) -> Complex64);
    if let Some(x) = x.as_integer() {
        return Scalar::Signed(integer_unary(op, ty, x) as i64);
    }
    let (of_real, of_complex): Functions = match (op, x) {
        (Real, _) => return Scalar::Float(x.to_f64()),
        (Imag, _) => return Scalar::Float(x.to_complex().im),
        (IsFinite, _) => return Scalar::Pred(x.to_f64().is_finite()),
        (Negate, Scalar::Float(x)) => return Scalar::Float(-x),
        (Abs, Scalar::Float(x)) => return Scalar::Float(x.abs()),
        (Rsqrt, Scalar::Float(x)) => return Scalar::Float(round(ty, 1.0 / round(ty, x.sqrt()))),
        (Negate, _) => return Scalar::Complex(-x.to_complex()),
        (Abs, _) => return Scalar::Float(complex::abs(x.to_complex())),
        (Rsqrt, _) => return Scalar::Complex(complex::rsqrt(x.to_complex())),
        (Ceil, _) => return Scalar::Float(x.to_f64().ceil()),
        (Floor, _) => return Scalar::Float(x.to_f64().floor()),
        (RoundNearestAfz, _) => return Scalar::Float(x.to_f64().round()),
        (RoundNearestEven, _) => return Scalar::Float(x.to_f64().round_ties_even()),
        (Erf, _) => return Scalar::Float(round(ty, real::erf(x.to_f64()))),
        (Acos, _) => (real::acos, complex::acos),
        (Acosh, _) => (real::acosh, complex::acosh),
        (Asin, _) => (real::asin, complex::asin),
        (Asinh, _) => (real::asinh, complex::asinh),
        (Atanh, _) => (real::atanh, complex::atanh),
        (Cbrt, _) => (real::cbrt, complex::cbrt),
        (Cos, _) => (real::cos, complex::cos),
        (Cosh, _) => (real::cosh, complex::cosh),
        (Exp, _) => (real::exp, complex::exp),
        (Expm1, _) => (real::expm1, complex::expm1),
        (Log, _) => (real::log, complex::log),
        (Log1p, _) => (real::log1p, complex::log1p),
        (Logistic, _) => (real::logistic, complex::logistic),
        (Sign, _) => (real::sign, complex::sign),
        (Sin, _) => (real::sin, complex::sin),
        (Sinh, _) => (real::sinh, complex::sinh),
        (Sqrt, _) => (f64::sqrt, complex::sqrt),
        (Tan, _) => (real::tan, complex::tan),
        (Tanh, _) => (real::tanh, complex::tanh),
        (Not | Clz | Popcnt, _) => {
            unreachable!("the verifier checked that {} has integers", op.name())
        }
    };
    match x {
        Scalar::Complex(z) => Scalar::Complex(of_complex(z)),
        _ => Scalar::Float(round(ty, of_real(x.to_f64()))),
    }
}

/// The bits of an integer of type `ty`, as an unsigned number.
fn unsigned(ty: ElementType, x: i128) -> i128 {
    x & ((1 << ty.bit_width()) - 1)
}

/// The exact result, which the caller wraps to the type.
fn integer_unary(op: UnaryOp, ty: ElementType, x: i128) -> i128 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Not => unsigned(ty, !x),
        UnaryOp::Clz => (unsigned(ty, x).leading_zeros() + ty.bit_width() - 128).into(),
        UnaryOp::Popcnt => unsigned(ty, x).count_ones().into(),
        _ => unreachable!("the verifier checked that {} has no integers", op.name()),
    }
}

fn binary(op: BinaryOp, ty: ElementType, a: Scalar, b: Scalar) -> Scalar {
    match (a.as_integer().zip(b.as_integer()), ty.kind()) {
        (Some((a, b)), _) => Scalar::Signed(integer_binary(op, ty, a, b) as i64),
        (None, ElementKind::Complex) => {
            Scalar::Complex(complex_binary(op, ty, a.to_complex(), b.to_complex()))
        }
        (None, _) if op == BinaryOp::Complex => {
            Scalar::Complex(Complex64::new(a.to_f64(), b.to_f64()))
        }
        // `f64` has over twice the digits of `f32`, so rounding its sum, product or quotient again is exact rounding.
        (None, _) => Scalar::Float(round(ty, real_binary(op, a.to_f64(), b.to_f64()))),
    }
}

fn integer_binary(op: BinaryOp, ty: ElementType, a: i128, b: i128) -> i128 {
    let width = ty.bit_width();
    let shift = || unsigned(ty, b).min(width.into()) as u32;
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Power if b < 0 && a.abs() != 1 => 0,
        BinaryOp::Power => (0..64).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
        }),
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << shift(),
        BinaryOp::ShiftRightLogical => unsigned(ty, a) >> shift(),
        BinaryOp::ShiftRightArithmetic => a << (128 - width) >> (128 - width) >> shift(),
        BinaryOp::Atan2 | BinaryOp::Complex => {
            unreachable!("the verifier checked that {} has no integers", op.name())
        }
    }
}

fn real_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        BinaryOp::Remainder => real::fmod(a, b),
        BinaryOp::Power => real::pow(a, b),
        BinaryOp::Atan2 => real::atan2(a, b),
        BinaryOp::Maximum => real::maximum(a, b),
        BinaryOp::Minimum => real::minimum(a, b),
        _ => unreachable!("the verifier checked that {} has no floats", op.name()),
    }
}

fn complex_binary(op: BinaryOp, ty: ElementType, a: Complex64, b: Complex64) -> Complex64 {
    let product = |x: f64, y: f64| round(ty, x * y);
    let holds =
        |direction: Direction| compare(direction.into(), Scalar::Complex(a), Scalar::Complex(b));
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => Complex64::new(
            product(a.re, b.re) - product(a.im, b.im),
            product(a.re, b.im) + product(a.im, b.re),
        ),
        BinaryOp::Divide => complex::divide(a, b),
        BinaryOp::Power => complex::pow(a, b),
        BinaryOp::Atan2 => complex::atan2(a, b),
        BinaryOp::Maximum => {
            if holds(Direction::Ge) {
                a
            } else {
                b
            }
        }
        BinaryOp::Minimum => {
            if holds(Direction::Le) {
                a
            } else {
                b
            }
        }
        _ => unreachable!("the verifier checked that {} has no complex numbers", op.name()),
    }
}

/// The order of two values of one type; `None` if a NaN makes them unordered.
pub(crate) fn order(a: Scalar, b: Scalar, total: bool) -> Option<Ordering> {
    match (a, b) {
        (Scalar::Float(a), Scalar::Float(b)) if total => Some(a.total_cmp(&b)),
        (Scalar::Float(a), Scalar::Float(b)) => a.partial_cmp(&b),
        (Scalar::Complex(a), Scalar::Complex(b)) => (a.re, a.im).partial_cmp(&(b.re, b.im)),
        _ => a.as_integer().partial_cmp(&b.as_integer()),
    }
}

fn compare(comparison: Comparison, a: Scalar, b: Scalar) -> bool {
    comparison.direction.holds(order(a, b, comparison.total_order))
}

fn reduce_precision(ty: ElementType, bits: u64, exponent_bits: u32, mantissa_bits: u32) -> u64 {
    let format = ty.float_format().expect("the verifier checked that the operand is a float");
    let infinity = format.max_finite_bits() + 1;
    let (sign, mut magnitude) = (bits & format.sign_mask(), bits & !format.sign_mask());
    if magnitude > infinity {
        return if mantissa_bits == 0 { infinity } else { bits };
    }
    if mantissa_bits < format.mantissa_bits {
        let step = 1 << (format.mantissa_bits - mantissa_bits);
        magnitude = (magnitude + step / 2 - 1 + magnitude / step % 2) / step * step;
    }
    if exponent_bits < format.exponent_bits {
        let exponent = (magnitude >> format.mantissa_bits) as i32 - format.bias;
        let bias = (1 << (exponent_bits - 1)) - 1;
        magnitude = if exponent > bias {
            infinity
        } else if exponent <= -bias {
            0
        } else {
            magnitude
        };
    }
    sign | magnitude
}
