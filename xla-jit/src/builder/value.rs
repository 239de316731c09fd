//! Value handles, with their arithmetic, comparisons and lane movements.

use super::{Builder, Operand};
use crate::ir::{Binary, Comparison, Conversion, Lane, Op, Type, Unary, ValueId};

/// An index or a vector in a function that is being built.
///
/// A scalar beside a vector is copied to every lane, a Rust number takes its partner's type, and
/// masks change width as needed. Integers wrap, and are signed unless a method says otherwise.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: ValueId,
    pub(super) ty: Type,
}

impl<'b> Value<'b> {
    /// The builder that made this value.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// What each lane holds. An index counts as `I64`.
    pub fn lane(self) -> Lane {
        self.ty.lane()
    }

    /// The number of lanes.
    pub fn lanes(self) -> usize {
        self.ty.lanes()
    }

    /// The bits of every lane, if this is a constant.
    pub fn as_constant(self) -> Option<u64> {
        self.builder.state.borrow().function.constant(self.id)
    }

    /// `number` as a constant of this value's type.
    pub fn like(self, number: impl Operand<'b>) -> Self {
        number.beside(self)
    }

    /// The square root of a float.
    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    /// A float rounded to the nearest integer, ties to even.
    pub fn round_even(self) -> Self {
        self.unary(Unary::RoundEven)
    }

    /// A float rounded down.
    pub fn floor(self) -> Self {
        self.unary(Unary::Floor)
    }

    /// A float rounded up.
    pub fn ceil(self) -> Self {
        self.unary(Unary::Ceil)
    }

    /// A float rounded towards zero.
    pub fn trunc(self) -> Self {
        self.unary(Unary::Trunc)
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        if self.lane().is_float() { self.and_not(self.sign_mask()) } else { self.max(-self) }
    }

    /// This float, which is not negative, with the sign of `other`.
    pub fn with_sign_of(self, other: Self) -> Self {
        self | (other & other.sign_mask())
    }

    /// `self * factor + addend` for floats, rounded once.
    pub fn mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        let args = [self, factor.beside(self), addend.beside(self)];
        let lanes = args.iter().map(|arg| arg.lanes()).fold(1, usize::max);
        let args = args.map(|arg| arg.splat(lanes));
        self.builder.pure(Op::MulAdd, args[0].ty, &args)
    }

    /// `self < other ? self : other`, so a NaN on either side gives `other`.
    pub fn min(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// `self > other ? self : other`, so a NaN on either side gives `other`.
    pub fn max(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// `self & !other`, for vectors.
    pub fn and_not(self, other: impl Operand<'b>) -> Self {
        self.binary(Binary::AndNot, other)
    }

    /// Shifts right, filling with the sign. The `>>` operator fills with zeros.
    pub fn shr_signed(self, amount: impl Operand<'b>) -> Self {
        self.binary(Binary::ShiftRightSigned, amount)
    }

    /// `==` as a mask. Comparing indices gives an index, -1 or 0.
    pub fn eq(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Eq, other.beside(self))
    }

    /// `!=`, the one comparison that holds for a NaN.
    pub fn ne(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Ne, other.beside(self))
    }

    /// `<`.
    pub fn lt(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Lt, other.beside(self))
    }

    /// `<=`.
    pub fn le(self, other: impl Operand<'b>) -> Self {
        self.compare(Comparison::Le, other.beside(self))
    }

    /// `>`.
    pub fn gt(self, other: impl Operand<'b>) -> Self {
        other.beside(self).lt(self)
    }

    /// `>=`.
    pub fn ge(self, other: impl Operand<'b>) -> Self {
        other.beside(self).le(self)
    }

    /// Which lanes hold a NaN.
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// `on_true` in the lanes where this mask is set, and `on_false` in the others.
    pub fn select(self, on_true: Self, on_false: impl Operand<'b>) -> Self {
        let (a, b) = on_true.unify(on_false.beside(on_true));
        let lanes = a.lanes().max(self.lanes());
        let (a, b) = (a.splat(lanes), b.splat(lanes));
        let mask = self.coerce(Type::vector(a.lane().mask(), lanes));
        match mask.as_constant() {
            Some(0) => b,
            Some(_) => a,
            None if !a.lane().is_mask() && self.builder.has_mask_register_for(a.ty) => {
                self.builder.pure(Op::Select, a.ty, &[mask, a, b])
            }
            None if b.as_constant() == Some(0) => a & mask.bitcast(a.lane()),
            None if a.as_constant() == Some(0) => b.and_not(mask.bitcast(a.lane())),
            None => self.builder.pure(Op::Select, a.ty, &[mask, a, b]),
        }
    }

    /// An index that is not zero if any lane of this mask is set.
    pub fn any(self) -> Self {
        self.builder.pure(Op::Any, Type::Index, &[self])
    }

    /// A scalar copied to `lanes` lanes. A vector stays as it is.
    pub fn splat(self, lanes: usize) -> Self {
        if self.lanes() > 1 || lanes == 1 {
            return self;
        }
        let ty = Type::vector(self.lane(), lanes);
        match self.as_constant() {
            Some(bits) => self.builder.pure(Op::Const(bits), ty, &[]),
            None => self.builder.pure(Op::Splat, ty, &[self]),
        }
    }

    /// `count` lanes from `first`, which is a multiple of `count` rounded up to a power of two.
    pub fn extract(self, first: usize, count: usize) -> Self {
        if count == self.lanes() {
            return self;
        }
        self.builder.pure(Op::Lanes(first as u8), Type::vector(self.lane(), count), &[self])
    }

    /// This vector with its leading lanes replaced by `front`.
    pub fn overlay(self, front: Self) -> Self {
        let front = front.coerce(Type::vector(self.lane(), front.lanes()));
        if front.lanes() == self.lanes() {
            return front;
        }
        self.builder.pure(Op::Overlay, self.ty, &[self, front])
    }

    /// The lanes of this vector and of `other` by turns. Together they have at most [`MAX_LANES`](crate::MAX_LANES).
    pub fn interleave(self, other: Self) -> Self {
        let (a, b) = self.unify(other);
        self.builder.pure(Op::Interleave, Type::vector(a.lane(), 2 * a.lanes()), &[a, b])
    }

    /// The quotient of an index between 0 and `largest`, which is below 2^52, by a positive number.
    pub fn quotient(self, divisor: i64, largest: i64) -> Self {
        let bits = i64::from((divisor as u64).next_power_of_two().trailing_zeros());
        if divisor > largest {
            self.like(0)
        } else if divisor.count_ones() == 1 {
            self >> bits
        } else if largest < 1 << 31 {
            // The reciprocal, rounded up, errs by too little to show in a 31-bit dividend.
            (self * ((1u64 << (31 + bits)).div_ceil(divisor as u64) as i64)) >> (31 + bits)
        } else {
            let exact = self.to_scalar(Lane::I64).int_to_float(Lane::F64, true);
            (exact / divisor as f64).float_to_int(Lane::I64, true).to_index()
        }
    }

    /// `self * 2^exponent` for two floats, on a target that has AVX-512.
    pub(crate) fn scale(self, exponent: Self) -> Self {
        self.binary(Binary::Scale, exponent)
    }

    pub(super) fn sign_mask(self) -> Self {
        self.builder.constant(self.lane(), 1 << (self.lane().bits() - 1))
    }

    fn unary(self, op: Unary) -> Self {
        self.builder.pure(Op::Unary(op), self.ty, &[self])
    }

    fn compare(self, op: Comparison, other: Self) -> Self {
        let (a, b) = self.unify(other);
        let ty = match a.ty {
            Type::Vector(lane, lanes) => Type::Vector(lane.mask(), lanes),
            ty => ty,
        };
        self.builder.pure(Op::Compare(op), ty, &[a, b])
    }

    pub(super) fn binary(self, op: Binary, other: impl Operand<'b>) -> Self {
        let (mut a, mut b) = self.unify(other.beside(self));
        if op.is_commutative() && a.as_constant().is_some() {
            (a, b) = (b, a);
        }
        a.simplified(op, b)
            .or_else(|| a.combined(op, b))
            .unwrap_or_else(|| self.builder.pure(Op::Binary(op), a.ty, &[a, b]))
    }

    /// Removes the trivial integer arithmetic that addresses are full of.
    fn simplified(self, op: Binary, other: Self) -> Option<Self> {
        use Binary::{Add, And, Mul, Or, ShiftLeft, ShiftRight, ShiftRightSigned, Sub, Xor};
        let constant = other.as_constant().filter(|_| !self.lane().is_float())?;
        let width = u64::from(self.lane().bits());
        let all_ones = u64::MAX >> (64 - width);
        match (op, self.as_constant(), constant) {
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned, _, 0) => Some(self),
            (ShiftLeft | ShiftRight, _, amount) if amount >= width => {
                Some(self.like(0).coerce(self.ty))
            }
            (ShiftRightSigned, _, amount) if amount >= width => {
                Some(self.shr_signed(width as i64 - 1))
            }
            // A `bf16` that is widened again as soon as it is rounded.
            (ShiftLeft, _, amount)
                if let Some((x, back)) = self.operands_of(ShiftRight)
                    && back.as_constant() == Some(amount)
                    && self.ty != Type::Index =>
            {
                Some(x & (-1i64 << amount))
            }
            (Mul, _, 1) => Some(self),
            (And, _, bits) if bits == all_ones => Some(self),
            (Mul | And, _, 0) => Some(other),
            (Add, Some(a), b) => Some(self.like(a.wrapping_add(b) as i64).coerce(self.ty)),
            (Sub, Some(a), b) => Some(self.like(a.wrapping_sub(b) as i64).coerce(self.ty)),
            (Mul, Some(a), b) => Some(self.like(a.wrapping_mul(b) as i64).coerce(self.ty)),
            (Mul, _, b) if b.is_power_of_two() => Some(self << i64::from(b.trailing_zeros())),
            _ => None,
        }
    }

    fn unify(self, other: Self) -> (Self, Self) {
        if self.ty == other.ty || self.ty == Type::Index {
            return (self, other);
        }
        let leader = if self.as_constant().is_some() { other } else { self };
        let ty = Type::vector(leader.lane(), self.lanes().max(other.lanes()));
        (self.coerce(ty), other.coerce(ty))
    }

    /// Makes the changes of type that lose nothing: a mask's width, and a scalar's lane count.
    pub(super) fn coerce(self, ty: Type) -> Self {
        let to = ty.lane();
        let resized = match (self.lane(), to, self.as_constant()) {
            (from, ..) if from == to || !from.is_mask() || !to.is_mask() => self,
            (.., Some(bits)) => self.builder.constant(to, if bits == 0 { 0 } else { u64::MAX }),
            (_, Lane::Mask64, _) => self.convert(Conversion::SignExtend, to),
            _ => self.convert(Conversion::Truncate, to),
        };
        resized.splat(ty.lanes())
    }
}
