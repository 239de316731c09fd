//! A product that names its algorithm, as roundings of the operands and plain products.

use std::fmt;
use std::sync::Arc;

use xla_shape::ElementType::{self, BF16, F16, F32, F64};

use super::Result;
use crate::{ArrayShape, BinaryOp, Emitter, InferError, InstrId, Op, UnaryOp};

/// What an algorithm rounds to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// One of the element types.
    Of(ElementType),
    /// An `f32` with 10 bits of mantissa.
    Tf32,
    /// Whichever 8-bit float the operand is.
    AnyF8,
}

use Precision::{AnyF8, Of, Tf32};

/// How a dot is to be computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DotAlgorithm {
    /// What each piece of the left and the right operand is rounded to.
    pub operands: [Precision; 2],
    /// The type of the sums.
    pub accumulation: Precision,
    /// How many products of pieces are added.
    pub products: usize,
}

/// XLA's names, with the operands, the sums and the products of each.
const NAMED: [(&str, Precision, ElementType, usize); 13] = [
    ("dot_any_f8_any_f8_f32", AnyF8, F32, 1),
    ("dot_any_f8_any_f8_f32_fast_accum", AnyF8, F32, 1),
    ("dot_f16_f16_f16", Of(F16), F16, 1),
    ("dot_f16_f16_f32", Of(F16), F32, 1),
    ("dot_bf16_bf16_bf16", Of(BF16), BF16, 1),
    ("dot_bf16_bf16_f32", Of(BF16), F32, 1),
    ("dot_bf16_bf16_f32_x3", Of(BF16), F32, 3),
    ("dot_bf16_bf16_f32_x6", Of(BF16), F32, 6),
    ("dot_bf16_bf16_f32_x9", Of(BF16), F32, 9),
    ("dot_tf32_tf32_f32", Tf32, F32, 1),
    ("dot_tf32_tf32_f32_x3", Tf32, F32, 3),
    ("dot_f32_f32_f32", Of(F32), F32, 1),
    ("dot_f64_f64_f64", Of(F64), F64, 1),
];

/// The pieces that each product takes of each side, largest product first. An algorithm takes the first few.
const PAIRS: [(usize, usize); 9] =
    [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (2, 2)];

impl DotAlgorithm {
    /// The algorithm that HLO text calls `name`, such as `dot_bf16_bf16_f32_x3`.
    pub fn from_name(name: &str) -> Option<Self> {
        let &(_, operands, sums, products) = NAMED.iter().find(|named| named.0 == name)?;
        Some(Self { operands: [operands; 2], accumulation: Of(sums), products })
    }

    /// How many pieces each operand is cut into.
    pub fn pieces(self) -> usize {
        PAIRS.iter().take(self.products).map(|&(piece, _)| piece + 1).max().unwrap_or(0)
    }

    /// The type of the sums, if the algorithm is one of XLA's.
    fn sums(self) -> Option<ElementType> {
        let general =
            self.operands.map(|p| if matches!(p, Of(ty) if is_f8(ty)) { AnyF8 } else { p });
        let found = NAMED.iter().find(|&&(_, operands, sums, products)| {
            ([operands; 2], Of(sums), products) == (general, self.accumulation, self.products)
        });
        found.map(|named| named.2)
    }

    pub(super) fn emit(self, e: &mut Emitter<'_>, op: &Op, [lhs, rhs]: [InstrId; 2]) -> Result {
        let fail = |reason| Err(InferError::new(op.name(), format!("algorithm {self} {reason}")));
        let Some(sums) = self.sums() else { return fail("is not supported".into()) };
        let result = crate::infer(e.module, op, &[e.shape(lhs), e.shape(rhs)])?;
        let result = result.as_array().expect("a product is an array").element_type();
        let types = [e.array(lhs)?.element_type(), e.array(rhs)?.element_type()];
        if types.iter().any(|ty| ty.is_complex()) {
            let whole = sums.complex_type().filter(|_| self.operands == [Of(sums); 2]);
            let Some(whole) = whole else { return fail("does not accept complex numbers".into()) };
            let operands = [e.convert(lhs, whole)?, e.convert(rhs, whole)?];
            let product = e.add(giving(op, whole), &operands)?;
            return e.convert(product, result);
        }
        if self.operands.iter().zip(types).any(|(&precision, ty)| precision == AnyF8 && !is_f8(ty))
        {
            return fail(format!("needs 8-bit floats, not {} and {}", types[0], types[1]));
        }

        let lhs = cut(e, lhs, self.operands[0], self.pieces())?;
        let rhs = cut(e, rhs, self.operands[1], self.pieces())?;
        let mut products = Vec::new();
        for &(left, right) in &PAIRS[..self.products] {
            if let (Some(&left), Some(&right)) = (lhs.get(left), rhs.get(right)) {
                products.push(e.add(giving(op, sums), &[left, right])?);
            }
        }
        let mut total = products[0];
        if let [leading, ref middle @ .., smallest] = products[..] {
            let mut larger = middle.iter().rev().chain([&leading]);
            total = larger.try_fold(smallest, |sum, &next| e.binary(BinaryOp::Add, next, sum))?;
            // An infinity times the other side's lower pieces, which may be 0 or of either sign, would make NaN.
            let is_finite = e.unary(UnaryOp::IsFinite, leading)?;
            total = e.add(Op::Select, &[is_finite, total, leading])?;
        }
        e.convert(total, result)
    }
}

fn is_f8(ty: ElementType) -> bool {
    ty.is_float() && ty.bit_width() == 8
}

fn giving(op: &Op, result_type: ElementType) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::Dot(dot) => Arc::make_mut(dot).result_type = result_type,
        Op::Convolution(convolution) => Arc::make_mut(convolution).result_type = result_type,
        _ => unreachable!("{} has no algorithm", op.name()),
    }
    op
}

/// Up to `count` pieces of `x`, each the rounding of what the earlier ones leave.
fn cut(
    e: &mut Emitter<'_>,
    x: InstrId,
    precision: Precision,
    count: usize,
) -> Result<Vec<InstrId>> {
    if count == 1 || e.array(x)?.element_type() == BF16 {
        return Ok(vec![precision.round(e, x)?]);
    }
    let mut rest = e.convert(x, F32)?;
    // The largest finite values would round to infinity.
    let step = if precision == Tf32 { 2f64.powi(-10) } else { 2f64.powi(-7) };
    let largest = (2.0 - step) * 2f64.powi(127);
    let scalar = ArrayShape::scalar(F32);
    let (low, high) = (e.splat(&scalar, -largest)?, e.splat(&scalar, largest)?);
    let (inside, is_finite) =
        (e.add(Op::Clamp, &[low, rest, high])?, e.unary(UnaryOp::IsFinite, rest)?);
    let inside = e.add(Op::Select, &[is_finite, inside, rest])?;
    let mut pieces = vec![precision.round(e, inside)?];
    while pieces.len() < count {
        let taken = e.convert(pieces[pieces.len() - 1], F32)?;
        rest = e.binary(BinaryOp::Subtract, rest, taken)?;
        pieces.push(precision.round(e, rest)?);
    }
    Ok(pieces)
}

impl Precision {
    fn round(self, e: &mut Emitter<'_>, x: InstrId) -> Result {
        match self {
            Of(ty) => e.convert(x, ty),
            AnyF8 => Ok(x),
            Tf32 => {
                let single = e.convert(x, F32)?;
                e.add(Op::ReducePrecision { exponent_bits: 8, mantissa_bits: 10 }, &[single])
            }
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Of(ty) => ty.name(),
            Tf32 => "tf32",
            AnyF8 => "any_f8",
        })
    }
}

/// As JAX spells it, such as `BF16_BF16_F32_X3`.
impl fmt::Display for DotAlgorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operands: [lhs, rhs], accumulation, products } = self;
        f.write_str(&format!("{lhs}_{rhs}_{accumulation}").to_uppercase())?;
        if *products == 1 { Ok(()) } else { write!(f, "_X{products}") }
    }
}
