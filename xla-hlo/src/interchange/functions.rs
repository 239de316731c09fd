//! The elementwise functions that XLA has and the IR lacks, in terms of those that it has.

use std::f64::consts::LN_2;

use xla_literal::Complex64;
use xla_shape::ElementType;

use super::{Result, exactly};
use crate::BinaryOp::{
    Add, And, Divide, Maximum, Minimum, Multiply, Power, ShiftRightArithmetic, ShiftRightLogical,
};
use crate::{Direction, Emitter, InferError, InstrId, Op, UnaryOp, named_enum};

named_enum! {
    /// An elementwise function that is expanded as it is read.
    Function {
        /// The upper half of the double-width product of two integers.
        MultiplyHigh = "mulhi",
        Exp2 = "exp2",
        Log2 = "log2",
        Fma = "fma",
    }
}

impl Function {
    pub(super) fn emit(self, e: &mut Emitter<'_>, operands: &[InstrId]) -> Result {
        let fail = |reason| Err(InferError::new(self.name(), reason));
        let [x, y] = match self {
            Self::Fma => return fma(e, exactly(self.name(), operands)?),
            Self::MultiplyHigh => exactly(self.name(), operands)?,
            Self::Exp2 | Self::Log2 => [exactly::<1>(self.name(), operands)?[0]; 2],
        };
        let (shape, other) = (e.array(x)?, e.array(y)?);
        let ty = shape.element_type();
        match self {
            _ if shape != other => fail(format!("operand shapes differ: {shape} and {other}")),
            Self::MultiplyHigh if ty.is_integer() => multiply_high(e, ty, x, y),
            Self::Exp2 | Self::Log2 if ty.real_type().is_float() => {
                let wide = e.convert(x, if ty.bit_width() < 32 { ElementType::F32 } else { ty })?;
                let result = if self == Self::Exp2 { exp2(e, wide) } else { log2(e, wide) }?;
                e.convert(result, ty)
            }
            _ => fail(format!("does not accept {shape}")),
        }
    }
}

fn multiply_high(e: &mut Emitter<'_>, ty: ElementType, x: InstrId, y: InstrId) -> Result {
    let shift = if ty.is_signed() { ShiftRightArithmetic } else { ShiftRightLogical };
    if let Some(wide) = ElementType::of_width(ty.kind(), 2 * ty.bit_width()) {
        let (x, y) = (e.convert(x, wide)?, e.convert(y, wide)?);
        let product = e.binary(Multiply, x, y)?;
        let high = e.binary_scalar(shift, product, ty.bit_width())?;
        return e.convert(high, ty);
    }
    // By 32-bit digits, of which the upper ones keep the sign.
    let digits = |e: &mut Emitter<'_>, x| -> Result<_> {
        Ok((e.binary_scalar(And, x, u32::MAX)?, e.binary_scalar(shift, x, 32)?))
    };
    let multiply_add = |e: &mut Emitter<'_>, a, b, c| {
        let product = e.binary(Multiply, a, b)?;
        e.binary(Add, product, c)
    };
    let ((x_low, x_high), (y_low, y_high)) = (digits(e, x)?, digits(e, y)?);
    let lowest = e.binary(Multiply, x_low, y_low)?;
    let carry = e.binary_scalar(ShiftRightLogical, lowest, 32)?;
    let first = multiply_add(e, x_high, y_low, carry)?;
    let (first_low, first_high) = digits(e, first)?;
    let second = multiply_add(e, x_low, y_high, first_low)?;
    let second_high = e.binary_scalar(shift, second, 32)?;
    let highest = multiply_add(e, x_high, y_high, first_high)?;
    e.binary(Add, highest, second_high)
}

fn fma(e: &mut Emitter<'_>, operands: [InstrId; 3]) -> Result {
    let [a, b, c] = operands;
    let shape = e.array(a)?;
    let ty = shape.element_type();
    if !ty.is_float() || ty.bit_width() >= 32 || e.array(b)? != shape || e.array(c)? != shape {
        return e.add(Op::fma(), &operands);
    }
    let mut widen = |x| e.convert(x, ElementType::F64);
    let (a, b, c) = (widen(a)?, widen(b)?, widen(c)?);
    // The product is exact. An addend too small for the sum to hold can still break a tie, so it is
    // raised until the sum holds it. The cap keeps it finite beside an infinite product.
    let product = e.binary(Multiply, a, b)?;
    let size = e.unary(UnaryOp::Abs, product)?;
    let size = e.binary_scalar(Minimum, size, 1e200)?;
    let least = e.binary_scalar(Multiply, size, 2f64.powi(-30))?;
    let (sign, magnitude) = (e.unary(UnaryOp::Sign, c)?, e.unary(UnaryOp::Abs, c)?);
    let magnitude = e.binary(Maximum, magnitude, least)?;
    let addend = e.binary(Multiply, sign, magnitude)?;
    let sum = e.binary(Add, product, addend)?;
    e.convert(sum, ty)
}

fn exp2(e: &mut Emitter<'_>, x: InstrId) -> Result {
    let two = e.splat(&e.array(x)?, 2)?;
    e.binary(Power, two, x)
}

/// Exact for powers of two that are normal.
fn log2(e: &mut Emitter<'_>, x: InstrId) -> Result {
    let natural = e.unary(UnaryOp::Log, x)?;
    let Some(format) = e.array(x)?.element_type().float_format() else {
        return e.binary_scalar(Divide, natural, Complex64::new(LN_2, 0.0));
    };
    let quotient = e.binary_scalar(Divide, natural, LN_2)?;
    let to_power = Op::ReducePrecision { exponent_bits: format.exponent_bits, mantissa_bits: 0 };
    let (power, whole) = (e.add(to_power, &[x])?, e.unary(UnaryOp::RoundNearestEven, quotient)?);
    let is_power = e.compare(Direction::Eq, power, x)?;
    e.add(Op::Select, &[is_power, whole, quotient])
}
