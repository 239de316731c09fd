//! Functions of one, two and three numbers.

use std::f64::consts::FRAC_2_SQRT_PI;

use xla_hlo::Direction::{Eq, Ge, Gt, Lt};
use xla_hlo::{BinaryOp, UnaryOp};

use crate::sheet::Term;
use crate::tape::{Gradient, Step};

pub(super) fn unary<'a>(step: &Step<'a>, op: UnaryOp, g: Term<'a>) -> Gradient<'a> {
    use UnaryOp::*;
    let (x, y) = (step.operands[0].term, step.written);
    let is_complex = x.ty().is_complex();
    let one_less_square = || (1.0 - x) * (1.0 + x);
    Some(match op {
        Negate => -g,
        Real => g.convert(x.ty()),
        Imag if is_complex => g.full_like(0).with(BinaryOp::Complex, -g),
        Abs if is_complex => (g / y.unless(y.is(Eq, 0.0), 1.0)).convert(x.ty()) * x.conj(),
        Abs if step.has_flat_kink => g * x.of(Sign),
        Abs => g.when(x.is(Ge, 0.0), -g),
        Sign if is_complex => {
            // Only the part of a change that turns `x` changes its direction.
            let (size, turn) = (x.of(Abs), (g * y).of(Imag));
            let rate = (turn / size).unless(size.is(Eq, 0.0), 0.0);
            rate.full_like(0).with(BinaryOp::Complex, rate) * y.conj()
        }
        Exp => g * y,
        Expm1 => g * x.of(Exp),
        Log => g / x,
        Log1p => g / (x + 1.0),
        Logistic => g * (y * (1.0 - y)),
        Sqrt => g * (0.5 / y),
        Rsqrt => g * (-0.5 * (y / x)),
        Cbrt => g / (3.0 * (y * y)),
        Erf => g * (FRAC_2_SQRT_PI * (-(x * x)).of(Exp)),
        Sin => g * x.of(Cos),
        Cos => -(g * x.of(Sin)),
        Tan => g * (1.0 + y * y),
        Asin => g * one_less_square().of(Rsqrt),
        Acos => -(g * one_less_square().of(Rsqrt)),
        Sinh => g * x.of(Cosh),
        Cosh => g * x.of(Sinh),
        Tanh => g * ((1.0 - y) * (1.0 + y)),
        Asinh => g * (x * x + 1.0).of(Rsqrt),
        Acosh => g * ((x - 1.0).of(Rsqrt) * (x + 1.0).of(Rsqrt)),
        Atanh => g / one_less_square(),
        Imag | Sign | Floor | Ceil | RoundNearestAfz | RoundNearestEven => return None,
        Clz | Popcnt | Not | IsFinite => unreachable!("{} gives no float", op.name()),
    })
}

/// The gradient of the operand on one `side`.
pub(super) fn binary<'a>(step: &Step<'a>, op: BinaryOp, side: usize, g: Term<'a>) -> Term<'a> {
    use BinaryOp::*;
    let ([a, b], y) = ([0, 1].map(|side| step.operands[side].term), step.written);
    let (own, other) = if side == 0 { (a, b) } else { (b, a) };
    match (op, side) {
        (Add, _) | (Subtract | Remainder, 0) => g,
        (Subtract, _) => -g,
        (Multiply, _) => g * other,
        (Divide, 0) => g / b,
        (Divide, _) => -(g * (y / b)),
        (Remainder, _) => -(g * ((a - y) / b).of(UnaryOp::RoundNearestEven)),
        (Maximum, _) if step.has_flat_kink => g.when(own.is(Gt, other), 0.0),
        // A tie is shared equally.
        (Maximum | Minimum, _) => (g * 0.5).when(other.is(Eq, y), g).when(own.is(Eq, y), 0.0),
        (Power, 0) => {
            let is_flat = a.is(Eq, 0.0).with(And, b.is(Eq, 0.0));
            g * (b * a.with(Power, (b - 1.0).unless(is_flat, 0.0)))
        }
        (Power, _) => g * (a.unless(a.is(Eq, 0.0), 1.0).of(UnaryOp::Log) * y),
        (Atan2, _) => {
            let square = a * a + b * b;
            let slope = (other / square).unless(square.is(Eq, f64::INFINITY), 0.0);
            g * if side == 0 { slope } else { -slope }
        }
        (Complex, 0) => g.of(UnaryOp::Real),
        (Complex, _) => -g.of(UnaryOp::Imag),
        (And | Or | Xor | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical, _) => {
            unreachable!("{} gives no float", op.name())
        }
    }
}

/// On a bound, nothing has a gradient.
pub(super) fn clamp<'a>(operands: &[Term<'a>], operand: usize, g: Term<'a>) -> Term<'a> {
    let [low, x, high] = [0, 1, 2].map(|index| match operands[index] {
        scalar if scalar.rank() == 0 => scalar.broadcast(&g.dims(), &[]),
        array => array,
    });
    let is_chosen = match operand {
        0 => low.is(Gt, x).with(BinaryOp::And, low.is(Lt, high)),
        1 => low.is(Lt, x).with(BinaryOp::And, x.is(Lt, high)),
        _ => high.is(Lt, x.with(BinaryOp::Maximum, low)),
    };
    let gradient = g.when(is_chosen, 0.0);
    if operands[operand].rank() == 0 { gradient.total() } else { gradient }
}
