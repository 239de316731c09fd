//! Steps that work on each element alone.

use xla_hlo::{BinaryOp, Comparison, Direction, ElementType, InstrId, Op, Shape, UnaryOp};

use super::Generator;
use super::operands::any_type;

pub(super) const DIRECTIONS: [Direction; 6] =
    [Direction::Eq, Direction::Ne, Direction::Lt, Direction::Le, Direction::Gt, Direction::Ge];

/// One of `ops` that suits, chosen at random.
fn suitable<T: Copy>(g: &mut Generator<'_>, ops: &[T], suits: impl Fn(T) -> bool) -> Option<T> {
    g.random.permutation(ops.len()).iter().map(|&index| ops[index]).find(|&op| suits(op))
}

pub(super) fn unary(g: &mut Generator<'_>) -> Option<InstrId> {
    use UnaryOp::*;
    let x = g.any(0)?;
    let ty = g.type_of(x);
    let ops = [
        Abs,
        Ceil,
        Clz,
        Floor,
        Imag,
        IsFinite,
        Negate,
        Not,
        Popcnt,
        Real,
        RoundNearestAfz,
        RoundNearestEven,
        Rsqrt,
        Sign,
        Sqrt,
    ];
    let op = suitable(g, &ops, |op| op.result_type(ty).is_some())?;
    g.add(Op::Unary(op), &[x])
}

pub(super) fn exact_binary_op(g: &mut Generator<'_>, ty: ElementType) -> Option<BinaryOp> {
    use BinaryOp::*;
    let ops = [
        Add,
        Add,
        Add,
        Multiply,
        Multiply,
        Subtract,
        Subtract,
        And,
        Complex,
        Divide,
        Maximum,
        Minimum,
        Or,
        Power,
        Remainder,
        ShiftLeft,
        ShiftRightArithmetic,
        ShiftRightLogical,
        Xor,
    ];
    suitable(g, &ops, |op| op.result_type(ty).is_some() && (op != Power || ty.is_integer()))
}

pub(super) fn binary(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let op = exact_binary_op(g, g.type_of(x))?;
    let other = match g.random.below(20) {
        0 => g.repeat_argument(x),
        1 => g.add(Op::Iota { shape: g.shape(x), dimension: 0 }, &[]),
        2 => {
            g.add(Op::Iota { shape: g.shape(x), dimension: g.dims(x).len().saturating_sub(1) }, &[])
        }
        _ => None,
    };
    let other = other.or_else(|| g.like_value(x))?;
    let operands = g.random.pick(&[[x, other], [x, other], [other, x]]);
    g.add(Op::Binary(op), &operands)
}

pub(super) fn compare(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    comparison_with(g, x)
}

fn comparison_with(g: &mut Generator<'_>, x: InstrId) -> Option<InstrId> {
    let mut operands = [x, g.like_value(x)?];
    let total_order = g.random.percent(20) && g.type_of(x).is_float();
    if total_order {
        operands = [g.with_known_bits(operands[0])?, g.with_known_bits(operands[1])?];
    }
    let direction = g.random.pick(&DIRECTIONS);
    g.add(Op::Compare(Comparison { direction, total_order }), &operands)
}

/// The dimensions of `x`, or sometimes those of a scalar.
fn same_or_scalar(g: &mut Generator<'_>, ty: ElementType, x: InstrId) -> Option<InstrId> {
    let dims = if g.random.percent(30) { Default::default() } else { g.dims(x) };
    g.like(ty, &dims)
}

pub(super) fn select(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let condition = if g.random.percent(50) {
        comparison_with(g, x)?
    } else {
        same_or_scalar(g, ElementType::Pred, x)?
    };
    let other = g.like_value(x)?;
    g.add(Op::Select, &[condition, x, other])
}

pub(super) fn clamp(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let (mut low, mut high) =
        (same_or_scalar(g, g.type_of(x), x)?, same_or_scalar(g, g.type_of(x), x)?);
    // On a bound the gradient is 0, as JAX's is, even if the two move together. New bounds make no ties.
    if g.shared.is_smooth {
        for bound in [&mut low, &mut high] {
            *bound = g.fresh(g.type_of(x), &g.dims(*bound), |_, _| 1.into())?;
        }
    }
    g.add(Op::Clamp, &[low, x, high])
}

pub(super) fn convert(g: &mut Generator<'_>) -> Option<InstrId> {
    let (x, ty) = (g.any(0)?, any_type(&mut g.random));
    g.add(Op::Convert(ty), &[x])
}

pub(super) fn bitcast(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let (x, width) = (g.with_known_bits(x)?, g.type_of(x).bit_width());
    let (last, keeps_width) =
        (g.dims(x).last().map_or(1, |&size| size as u32), g.random.percent(50));
    let ty = suitable(g, ElementType::ALL, |ty| match keeps_width {
        true => ty.bit_width() == width,
        false => ty.bit_width() < width || ty.bit_width() == width * last,
    })?;
    g.add(Op::BitcastConvert(ty), &[x])
}

pub(super) fn reduce_precision(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let (exponent_bits, mantissa_bits) =
        (g.random.pick(&[1, 2, 4, 5, 8, 11]), g.random.pick(&[0, 1, 3, 7, 10, 23, 52]));
    g.add(Op::ReducePrecision { exponent_bits, mantissa_bits }, &[x])
}

pub(super) fn map(g: &mut Generator<'_>) -> Option<InstrId> {
    let x = g.any(0)?;
    let (other, ty) = (g.like_value(x)?, g.type_of(x));
    let body = g.callee(&[Shape::scalar(ty), Shape::scalar(ty)], |g, parameters| {
        let (first, second) = (exact_binary_op(g, ty)?, exact_binary_op(g, ty)?);
        let inner = g.with_constant(first, parameters[1], 3)?;
        g.add(Op::Binary(second), &[parameters[0], inner])
    })?;
    g.add(Op::Map(body), &[x, other])
}

/// Only ever a result, as it may differ from the evaluator's in the last places.
pub(super) fn transcendental(g: &mut Generator<'_>, x: InstrId) -> Option<InstrId> {
    use UnaryOp::*;
    g.type_of(x).is_float().then_some(())?;
    if g.random.percent(15) {
        let (op, other) = (g.random.pick(&[BinaryOp::Power, BinaryOp::Atan2]), g.like_value(x)?);
        return g.add(Op::Binary(op), &[x, other]);
    }
    let ops = [
        Acos, Acosh, Asin, Asinh, Atanh, Cbrt, Cos, Cosh, Erf, Exp, Expm1, Log, Log1p, Logistic,
        Sin, Sinh, Tan, Tanh,
    ];
    let op = g.random.pick(&ops);
    g.add(Op::Unary(op), &[x])
}
