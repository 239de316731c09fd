//! Ops on real floats. Those narrower than `f32` compute in it, and round once.

use xla_hlo::{BinaryOp, UnaryOp};
use xla_jit::{Lane, Value};
use xla_shape::ElementType;

use super::narrow_float::shift_right_to_even;
use super::{Element, compare, float_from_word};
use crate::graph::ElementOp;

pub(super) fn apply<'b>(
    op: ElementOp,
    args: &[Element<'b>],
    ty: ElementType,
    fast_math: bool,
) -> Element<'b> {
    let arg = |position: usize| args[position].to_float();
    let result = match op {
        ElementOp::Unary(UnaryOp::IsFinite) => {
            return Element::real(arg(0).abs().lt(f64::INFINITY), ty);
        }
        ElementOp::Binary(BinaryOp::Complex) => return Element::pair(arg(0), arg(1), ty),
        ElementOp::Compare(comparison) => {
            let key = |position| {
                if comparison.total_order { total_order_key(args[position]) } else { arg(position) }
            };
            return Element::real(compare(comparison.direction, key(0), key(1)), ty);
        }
        ElementOp::ReducePrecision { exponent_bits, mantissa_bits } => {
            let working =
                args[0].converted(if ty.bit_width() < 16 { ElementType::F32 } else { ty });
            return reduce_precision(working, exponent_bits, mantissa_bits).converted(ty);
        }
        // These change only the sign bit, even of a NaN.
        ElementOp::Unary(UnaryOp::Negate) if ty.bit_width() == 16 => {
            return args[0].map(|bits| bits ^ 0x8000);
        }
        ElementOp::Unary(UnaryOp::Abs) if ty.bit_width() == 16 => {
            return args[0].map(|bits| bits & 0x7fff);
        }
        ElementOp::Binary(BinaryOp::Minimum) if fast_math => arg(0).min(arg(1)),
        ElementOp::Binary(BinaryOp::Maximum) if fast_math => arg(0).max(arg(1)),
        // A NaN from these has no bits to round away, so it needs no test.
        ElementOp::Binary(
            op @ (BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply | BinaryOp::Divide),
        ) if ty == ElementType::BF16 => {
            return Element::real(shift_right_to_even(binary(op, arg(0), arg(1)).bits(), 16), ty);
        }
        ElementOp::Unary(op) => unary(op, arg(0)),
        ElementOp::Binary(op) => binary(op, arg(0), arg(1)),
        ElementOp::MulAdd => arg(0).guarded_mul_add(arg(1), arg(2)),
        ElementOp::Select | ElementOp::Convert | ElementOp::Bitcast => {
            unreachable!("{op:?} is the same for every type")
        }
    };
    Element::from_float(result, ty)
}

fn unary(op: UnaryOp, x: Value<'_>) -> Value<'_> {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Real => x,
        UnaryOp::Imag => x.like(0),
        UnaryOp::Sign => x.abs().gt(0).select(x.like(1).with_sign_of(x), x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::RoundNearestEven => x.round_even(),
        UnaryOp::RoundNearestAfz => {
            let under_half =
                if x.lane() == Lane::F32 { 0.5f32.next_down().into() } else { 0.5f64.next_down() };
            (x + x.like(under_half).with_sign_of(x)).trunc()
        }
        UnaryOp::Sqrt => x.guarded_sqrt(),
        UnaryOp::Rsqrt => x.like(1) / x.guarded_sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => x.expm1(),
        UnaryOp::Log => x.log(),
        UnaryOp::Log1p => x.log1p(),
        UnaryOp::Logistic => x.logistic(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Erf => x.erf(),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tan => x.tan(),
        UnaryOp::Acos => x.acos(),
        UnaryOp::Acosh => x.acosh(),
        UnaryOp::Asin => x.asin(),
        UnaryOp::Asinh => x.asinh(),
        UnaryOp::Atanh => x.atanh(),
        UnaryOp::Cbrt => x.cbrt(),
        UnaryOp::Cosh => x.cosh(),
        UnaryOp::Sinh => x.sinh(),
        UnaryOp::IsFinite | UnaryOp::Not | UnaryOp::Clz | UnaryOp::Popcnt => {
            unreachable!("{op:?} does not map floats to floats")
        }
    }
}

fn binary<'b>(op: BinaryOp, a: Value<'b>, b: Value<'b>) -> Value<'b> {
    let constant = |x: Value<'b>| x.as_constant().map(|bits| float_from_word(bits, x.lane()));
    match (op, constant(a), constant(b)) {
        (BinaryOp::Add, ..) => a + b,
        (BinaryOp::Subtract, ..) => a - b,
        (BinaryOp::Multiply, ..) => a.guarded_mul(b),
        (BinaryOp::Divide, ..) => a.guarded_div(b),
        (BinaryOp::Power, ..) => a.pow(b),
        (BinaryOp::Remainder, ..) => a.remainder(b),
        (BinaryOp::Atan2, ..) => a.atan2(b),
        (BinaryOp::Minimum | BinaryOp::Maximum, None, Some(_)) => binary(op, b, a),
        // The CPU's own op gives its second operand for a NaN and for two zeros.
        (BinaryOp::Minimum, Some(bound), _) if bound.abs() > 0.0 => a.min(b),
        (BinaryOp::Maximum, Some(bound), _) if bound.abs() > 0.0 => a.max(b),
        (BinaryOp::Maximum, Some(bound), _) if bound.to_bits() == 0 => a.max(b) + 0.0,
        (BinaryOp::Minimum, ..) => a.min(b) | b.min(a),
        (BinaryOp::Maximum, ..) => {
            let (first, second) = (a.max(b), b.max(a));
            (first | second) ^ ((first ^ second) & -0.0)
        }
        _ => unreachable!("the verifier gives {op:?} no floats"),
    }
}

/// An integer that compares as the float does in IEEE's total order.
fn total_order_key(x: Element<'_>) -> Value<'_> {
    let bits = if x.ty.bit_width() == 16 { x.value << 16 } else { x.to_float().bits() };
    bits ^ (bits.shr_signed(i64::from(bits.lane().bits() - 1)) >> 1)
}

fn reduce_precision(x: Element<'_>, exponent_bits: u32, mantissa_bits: u32) -> Element<'_> {
    let format = x.ty.float_format().expect("the operand is a float");
    let (bits, sign_mask) = (x.value.bits(), format.sign_mask() as i64);
    let infinity = bits.like(format.max_finite_bits() as i64 + 1);
    let original = bits.and_not(sign_mask);
    let mut magnitude = original;
    if let Some(dropped @ 1..) = format.mantissa_bits.checked_sub(mantissa_bits).map(i64::from) {
        magnitude = shift_right_to_even(magnitude, dropped) << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let (exponent, reach) =
            (magnitude >> i64::from(format.mantissa_bits), (1i64 << (exponent_bits - 1)) - 1);
        let bias = i64::from(format.bias);
        magnitude = exponent
            .gt(bias + reach)
            .select(infinity, exponent.gt(bias - reach).select(magnitude, 0));
    }
    let nan = if mantissa_bits == 0 { infinity } else { bits };
    Element::real(
        original.gt(infinity).select(nan, (bits & sign_mask) | magnitude).bitcast(x.value.lane()),
        x.ty,
    )
}
