//! Ops on integers and on `pred`.

use xla_hlo::{BinaryOp, Direction, UnaryOp};
use xla_jit::{Lane, LaneFunction, Value};
use xla_literal::Scalar;
use xla_shape::ElementType;

use super::{Element, compare};
use crate::graph::ElementOp;

pub(super) fn apply<'b>(op: ElementOp, args: &[Element<'b>]) -> Value<'b> {
    let (ty, arg) = (args[0].ty, |position: usize| args[position].value);
    match op {
        ElementOp::Unary(op) => unary(op, arg(0), ty),
        ElementOp::Binary(op) if ty == ElementType::Pred => logical(op, arg(0), arg(1)),
        ElementOp::Binary(op) => binary(op, arg(0), arg(1), ty),
        ElementOp::MulAdd if ty == ElementType::Pred => (arg(0) & arg(1)) | arg(2),
        ElementOp::MulAdd => wrap(arg(0) * arg(1) + arg(2), ty),
        ElementOp::Compare(comparison) if ty == ElementType::Pred => {
            let [a, b] = [0, 1].map(|position| args[position].converted(ElementType::U8).value);
            compare(comparison.direction, a, b)
        }
        ElementOp::Compare(comparison) => match comparison.direction {
            direction @ (Direction::Eq | Direction::Ne) => compare(direction, arg(0), arg(1)),
            direction => {
                compare(direction, in_signed_order(arg(0), ty), in_signed_order(arg(1), ty))
            }
        },
        _ => unreachable!("the verifier gives {op:?} no integers"),
    }
}

/// Keeps the low bits that a type has, extended as its values are.
pub(super) fn wrap(x: Value<'_>, ty: ElementType) -> Value<'_> {
    if ty.is_signed() { sign_extended(x, ty) } else { zero_extended(x, ty) }
}

fn sign_extended(x: Value<'_>, ty: ElementType) -> Value<'_> {
    let unused = i64::from(x.lane().bits() - ty.bit_width());
    (x << unused).shr_signed(unused)
}

fn zero_extended(x: Value<'_>, ty: ElementType) -> Value<'_> {
    x & (u64::MAX >> (64 - ty.bit_width())) as i64
}

/// Maps values so that signed comparisons order them. It is its own inverse.
fn in_signed_order(x: Value<'_>, ty: ElementType) -> Value<'_> {
    if ty.is_unsigned() && ty.bit_width() >= 32 { x ^ (1i64 << (ty.bit_width() - 1)) } else { x }
}

fn unary(op: UnaryOp, x: Value<'_>, ty: ElementType) -> Value<'_> {
    match op {
        UnaryOp::Not if ty == ElementType::Pred => !x,
        UnaryOp::Not => wrap(!x, ty),
        UnaryOp::Negate => wrap(-x, ty),
        UnaryOp::Abs if ty.is_signed() => wrap(x.abs(), ty),
        UnaryOp::Abs => x,
        UnaryOp::Sign if ty.is_signed() => x.min(1).max(-1),
        UnaryOp::Sign => x.eq(0).select(x, 1),
        UnaryOp::Popcnt => wrap(count_ones(zero_extended(x, ty)), ty),
        UnaryOp::Clz => {
            let smeared = (0..ty.bit_width().ilog2())
                .fold(zero_extended(x, ty), |x, step| x | (x >> (1i64 << step)));
            wrap(x.like(i64::from(ty.bit_width())) - count_ones(smeared), ty)
        }
        _ => unreachable!("the verifier gives {op:?} no integers"),
    }
}

/// Adds neighbouring fields of 1, 2, 4 and more bits until one field is left.
fn count_ones(x: Value<'_>) -> Value<'_> {
    (0..x.lane().bits().ilog2()).fold(x, |x, step| {
        let width = 1i64 << step;
        let low_fields = (u64::MAX / ((1 << width) + 1)) as i64;
        (x & low_fields) + ((x >> width) & low_fields)
    })
}

fn logical<'b>(op: BinaryOp, a: Value<'b>, b: Value<'b>) -> Value<'b> {
    match op {
        BinaryOp::And | BinaryOp::Multiply | BinaryOp::Minimum => a & b,
        BinaryOp::Or | BinaryOp::Add | BinaryOp::Maximum => a | b,
        BinaryOp::Xor => a ^ b,
        _ => unreachable!("the verifier gives {op:?} no pred"),
    }
}

fn binary<'b>(op: BinaryOp, a: Value<'b>, b: Value<'b>, ty: ElementType) -> Value<'b> {
    let ordered = |x| in_signed_order(x, ty);
    let result = match op {
        BinaryOp::And => return a & b,
        BinaryOp::Or => return a | b,
        BinaryOp::Xor => return a ^ b,
        BinaryOp::Minimum => return ordered(ordered(a).min(ordered(b))),
        BinaryOp::Maximum => return ordered(ordered(a).max(ordered(b))),
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => quotient(a, b, ty),
        BinaryOp::Remainder => a - quotient(a, b, ty) * b,
        BinaryOp::Power => {
            a.builder().call(&lane_function("power", ty, power), &[a, b], &[a.lane()])[0]
        }
        BinaryOp::ShiftLeft => a << b,
        BinaryOp::ShiftRightLogical => zero_extended(a, ty) >> b,
        BinaryOp::ShiftRightArithmetic => sign_extended(a, ty).shr_signed(b),
        BinaryOp::Atan2 | BinaryOp::Complex => {
            unreachable!("the verifier gives {op:?} no integers")
        }
    };
    wrap(result, ty)
}

fn quotient<'b>(a: Value<'b>, b: Value<'b>, ty: ElementType) -> Value<'b> {
    let divisor = b.as_constant().and_then(|bits| Scalar::from_bits(ty, bits.into()).as_integer());
    match divisor.filter(|&divisor| divisor > 0) {
        Some(divisor) if divisor.count_ones() == 1 => {
            let shift = i64::from(divisor.trailing_zeros());
            let towards_zero = a.shr_signed(i64::from(a.lane().bits() - 1)) & (divisor - 1) as i64;
            return if ty.is_signed() { (a + towards_zero).shr_signed(shift) } else { a >> shift };
        }
        // A reciprocal that is a little too large never leaves a whole quotient short.
        Some(divisor) if ty.bit_width() <= 32 => {
            let reciprocal = (1.0 / divisor as f64) * (1.0 + 4.0 * f64::EPSILON);
            return (a.int_to_float(Lane::F64, ty != ElementType::U32) * reciprocal)
                .small_float_to_int();
        }
        _ if ty.bit_width() == 64 => return long_quotient(a, b, ty),
        _ => {}
    }
    // With this many spare bits, a float quotient never rounds up to the next integer.
    let lane = if ty.bit_width() == 32 { Lane::F64 } else { Lane::F32 };
    let signed = ty != ElementType::U32;
    let exact = a.int_to_float(lane, signed) / b.int_to_float(lane, signed);
    let whole = match signed {
        true => b.eq(-1).select(-a, exact.small_float_to_int()),
        false => exact.float_to_int(Lane::I32, false),
    };
    b.eq(0).select(a.like(-1), whole)
}

/// Up to 2^51, an integer and a float are each other's low bits once the same large number is added.
fn long_quotient<'b>(a: Value<'b>, b: Value<'b>, ty: ElementType) -> Value<'b> {
    const LIMIT: i64 = 1 << 51;
    let (rounder, least) = (3.0 * LIMIT as f64, if ty.is_signed() { -LIMIT } else { -1 });
    let [dividend, divisor] =
        [a, b].map(|x| (x + rounder.to_bits() as i64).bitcast(Lane::F64) - rounder);
    let usual = ((dividend / divisor).trunc() + rounder).bits() - rounder.to_bits() as i64;
    let is_usual = a.gt(least) & a.lt(LIMIT) & b.gt(least) & b.lt(LIMIT) & b.ne(0);
    let exact = lane_function("divide", ty, |a, b| a.checked_div(b).unwrap_or(-1));
    a.builder().call_where(!is_usual, &exact, &[a, b], &[usual])[0]
}

fn power(base: i128, exponent: i128) -> i128 {
    match exponent {
        ..0 if base.abs() != 1 => 0,
        _ => {
            // The exponent may have 64 bits, and `wrapping_pow` takes 32.
            let (base, high, low) = (base as i64, (exponent >> 32) as u32, exponent as u32);
            let high_power = base.wrapping_pow(high).wrapping_pow(1 << 16).wrapping_pow(1 << 16);
            high_power.wrapping_mul(base.wrapping_pow(low)).into()
        }
    }
}

fn lane_function(
    name: &'static str,
    ty: ElementType,
    function: fn(i128, i128) -> i128,
) -> LaneFunction {
    let value = move |word: u64| Scalar::from_bits(ty, word.into()).as_integer().unwrap_or(0);
    LaneFunction::new(name, move |[a, b, ..]| [function(value(a), value(b)) as u64, 0, 0, 0])
}
