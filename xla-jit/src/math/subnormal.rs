//! Arithmetic that gives IEEE's results for subnormals, and never shows one to a multiplier.
//!
//! On Intel's CPUs a multiplication, division or square root takes a hundred cycles more if one
//! lane has a subnormal operand or result. Adding, comparing and converting them costs nothing.

use crate::{Lane, Operand, Value};

impl<'b> Value<'b> {
    /// `self * other` for floats. A builder that [avoids subnormals](crate::Builder::avoiding_subnormals)
    /// takes a detour to the same bits.
    pub fn guarded_mul(self, other: impl Operand<'b>) -> Self {
        let other = other.beside(self);
        match (self.builder().takes_detour(), self.lane()) {
            (false, _) => self * other,
            // An f64 holds the product of two f32 exactly.
            (true, Lane::F32) => (self.widened() * other.widened()).to_float(Lane::F32),
            (true, _) => {
                let ((a, a_exponent), (b, b_exponent)) = (self.normalised(), other.normalised());
                let product = a * b;
                let lost = a.mul_add(b, -product) ^ (product & -0.0);
                product
                    .abs()
                    .scaled_by_detour(a_exponent + b_exponent, Some(lost))
                    .with_sign_of(product)
            }
        }
    }

    /// `self / other` for floats, guarded as [`guarded_mul`](Self::guarded_mul) is.
    pub fn guarded_div(self, other: impl Operand<'b>) -> Self {
        let other = other.beside(self);
        match (self.builder().takes_detour(), self.lane()) {
            (false, _) => self / other,
            // With over twice the bits, rounding a quotient twice gives what rounding once would.
            (true, Lane::F32) => (self.widened() / other.widened()).to_float(Lane::F32),
            (true, _) => {
                let ((a, a_exponent), (b, b_exponent)) = (self.normalised(), other.normalised());
                let quotient = a / b;
                let lost = (-quotient).mul_add(b, a) ^ (a & -0.0);
                quotient
                    .abs()
                    .scaled_by_detour(a_exponent - b_exponent, Some(lost))
                    .with_sign_of(quotient)
            }
        }
    }

    /// The square root, guarded as [`guarded_mul`](Self::guarded_mul) is.
    pub fn guarded_sqrt(self) -> Self {
        if !self.builder().takes_detour() {
            return self.sqrt();
        }
        let is_subnormal = self.gt(0) & self.lt(self.smallest_normal());
        let root = is_subnormal.select(self.in_smallest_normals(), self).sqrt();
        is_subnormal.select(root * self.smallest_normal().sqrt(), root)
    }

    /// [`mul_add`](Self::mul_add), guarded as [`guarded_mul`](Self::guarded_mul) is, in `F32` only.
    pub fn guarded_mul_add(self, factor: impl Operand<'b>, addend: impl Operand<'b>) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        if self.lane() != Lane::F32 || !self.builder().takes_detour() {
            return self.mul_add(factor, addend);
        }
        let [a, b, c] = [self, factor, addend].map(Self::widened);
        let (sum, lost) = (a * b).add_exactly(c);
        // Of the two neighbours of an inexact sum, the odd one rounds to f32 as the sum would.
        let overshot = (sum ^ lost).bits().lt(0).bits();
        let odd = ((sum.bits() + overshot) | 1).bitcast(Lane::F64);
        lost.abs().gt(0).select(odd, a.mul_add(b, c)).to_float(Lane::F32)
    }

    /// The rounded sum of two floats, and what that lacks of the exact one: NaN if it is not finite.
    pub fn add_exactly(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        let share = sum - self;
        (sum, (self - (sum - share)) + (other - share))
    }

    /// On a detour, zero in place of a number so small that `f(x)` is `f(0)`.
    pub(super) fn unless_tiny(self) -> Self {
        if self.builder().takes_detour() { self.is_tiny().select(self.like(0), self) } else { self }
    }

    /// `function(self)`, where that is `self` for a tiny number, which a detour does not show to it.
    pub(super) fn keeping_tiny(self, function: impl FnOnce(Self) -> Self) -> Self {
        let result = function(self.unless_tiny());
        if self.builder().takes_detour() { self.is_tiny().select(self, result) } else { result }
    }

    /// Whether a number's square is lost beside the number itself.
    fn is_tiny(self) -> Self {
        self.abs().lt(2f64.powi(-self.fraction_bits() as i32 - 7))
    }

    /// `self * 2^exponent`, rounded once, for an integer and a float that is between 1/2 and 4, zero,
    /// or not finite. `lost` has the sign of whatever was rounded away in making the float.
    pub(super) fn scaled_by_detour(self, exponent: Self, lost: Option<Self>) -> Self {
        let (bias, bits) = (self.exponent_bias(), self.fraction_bits());
        let power = |exponent: Self| ((exponent + bias) << bits).bitcast(self.lane());
        // In units of the smallest normal number. Added to 1, it has a subnormal's last place.
        let units = self * power((exponent + (bias - 1)).max(-2 * bits).min(2));
        let mut rounded = units + 1.0;
        if let Some(lost) = lost {
            let rest = units - (rounded - 1.0);
            let is_tie = rest.abs().eq(2f64.powi(-bits as i32 - 1));
            rounded = (is_tie & (rest * lost).gt(0)).select(rounded + (rest + rest), rounded);
        }
        let subnormal = (rounded.bits() - self.like(1).bits()).bitcast(self.lane());

        let is_subnormal = units.lt(1);
        let exponent = exponent.max(-bias - 2).min(bias + 2);
        let half = ((exponent + 2 * bias) >> 1) - bias;
        let normal = is_subnormal.select(self.like(0), self) * power(half) * power(exponent - half);
        is_subnormal.select(subnormal, normal)
    }

    /// A number whose magnitude is from 1 to 2, and a power of two. Zero, infinity and NaN stay.
    fn normalised(self) -> (Self, Self) {
        let (size, bits, bias) = (self.abs(), self.fraction_bits(), self.exponent_bias());
        let is_subnormal = size.lt(self.smallest_normal());
        let normal = is_subnormal.select(size.in_smallest_normals(), size).bits();
        let exponent = (normal >> bits) - is_subnormal.select(normal.like(2 * bias - 1), bias);
        let fraction = (normal & ((1 << bits) - 1)).bitcast(self.lane()) | 1.0;
        ((size.gt(0) & size.lt(f64::INFINITY)).select(fraction.with_sign_of(self), self), exponent)
    }

    /// A positive subnormal, divided by the smallest normal number.
    pub(super) fn in_smallest_normals(self) -> Self {
        (self | 1.0) - 1.0
    }

    pub(super) fn smallest_normal(self) -> f64 {
        self.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    fn widened(self) -> Self {
        self.to_float(Lane::F64)
    }
}
