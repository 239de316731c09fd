//! Conversions between lane types. Those that only AVX-512 has are composed here, once.

use super::Value;
use crate::ir::{Conversion, Lane, Op, Type};

const TWO_32: f64 = 4_294_967_296.0;
/// An integer below this, added to it, appears unchanged in the low bits of the f64 sum.
const TWO_52: f64 = 4_503_599_627_370_496.0;

impl Value<'_> {
    /// The same bits under another lane type of the same width.
    pub fn bitcast(self, to: Lane) -> Self {
        let ty = Type::vector(to, self.lanes());
        match self.as_constant() {
            _ if ty == self.ty => self,
            Some(bits) => self.builder.pure(Op::Const(bits), ty, &[]),
            None => self.builder.pure(Op::Bitcast, ty, &[self]),
        }
    }

    /// The bits as an integer. A mask gives -1 or 0.
    pub fn bits(self) -> Self {
        self.bitcast(self.lane().integer())
    }

    /// A scalar integer, sign-extended to an index.
    pub fn to_index(self) -> Self {
        self.builder.pure(Op::ToIndex, Type::Index, &[self])
    }

    /// An index as a scalar integer, truncated if need be.
    pub fn to_scalar(self, to: Lane) -> Self {
        match self.as_constant() {
            Some(bits) => self.builder.constant(to, bits),
            None => self.builder.pure(Op::FromIndex, Type::vector(to, 1), &[self]),
        }
    }

    /// An integer, extended or truncated to another width.
    pub fn resize(self, to: Lane, signed: bool) -> Self {
        match (self.lane().is_wide(), to.is_wide()) {
            (false, true) if signed => self.convert(Conversion::SignExtend, to),
            (false, true) => self.convert(Conversion::SignExtend, to) & 0xffff_ffff,
            (true, false) => self.convert(Conversion::Truncate, to),
            _ => self,
        }
    }

    /// A float, rounded to another float type.
    pub fn to_float(self, to: Lane) -> Self {
        match (self.lane(), self.as_constant()) {
            (from, _) if from == to => self,
            (Lane::F32, Some(bits))
                if to == Lane::F64 && f32::from_bits(bits as u32).is_normal() =>
            {
                let wide = f64::from(f32::from_bits(bits as u32));
                self.builder.constant(to, wide.to_bits()).splat(self.lanes())
            }
            _ => self.convert(Conversion::Float, to),
        }
    }

    /// An `F64` as an `F32` whose last bit is set if anything was lost, so that rounding it again,
    /// to at most 22 bits, gives what one rounding would have.
    pub fn to_f32_sticky(self) -> Self {
        let nearest = self.to_float(Lane::F32);
        let (exact, rounded) = (self.abs(), nearest.to_float(Lane::F64).abs());
        let (overshot, undershot) = (rounded.gt(exact), rounded.lt(exact));
        let truncated = nearest.bits() + overshot.bits().resize(Lane::I32, true);
        (truncated | (overshot | undershot).select(truncated.like(1), 0)).bitcast(Lane::F32)
    }

    /// The f16 in the low bits of an `I32`, as an `F32`.
    pub fn widen_half(self) -> Self {
        self.convert(Conversion::FromHalf, Lane::F32)
    }

    /// An `F32` rounded to an f16, whose bits an `I32` holds.
    pub fn narrow_to_half(self) -> Self {
        self.convert(Conversion::ToHalf, Lane::I32)
    }

    /// An integer as a float, rounded once.
    pub fn int_to_float(self, to: Lane, signed: bool) -> Self {
        let signed = signed || self.lacks_top_bit();
        match (self.lane(), to) {
            (from, _) if signed && (from == Lane::I32 || self.builder.has_avx512()) => {
                self.convert(Conversion::IntToFloat, to)
            }
            _ if self.builder.has_avx512() => self.convert(Conversion::UnsignedToFloat, to),
            (Lane::I32, _) => {
                let half = |bits: Self| bits.convert(Conversion::IntToFloat, to);
                half(self >> 16).mul_add(65536.0, half(self & 0xffff))
            }
            (_, Lane::F32) => self.to_f64_sticky(signed).to_float(to),
            _ => {
                let exact =
                    |word: Self| (word | TWO_52.to_bits() as i64).bitcast(Lane::F64) - TWO_52;
                let high = match signed {
                    true => exact((self >> 32) ^ 0x8000_0000) - TWO_32 / 2.0,
                    false => exact(self >> 32),
                };
                high.mul_add(TWO_32, exact(self & 0xffff_ffff))
            }
        }
    }

    /// An integer as an `F64` that rounds to any narrower float as the integer itself would.
    pub fn to_f64_sticky(self, signed: bool) -> Self {
        if !self.lane().is_wide() {
            return self.int_to_float(Lane::F64, signed);
        }
        let is_short = if signed { (self + (1 << 53)) >> 54 } else { self >> 53 }.eq(0);
        let sticky = (self | ((self & 0x7ff) + 0x7ff)) & !0x7ff;
        is_short.select(self, sticky).int_to_float(Lane::F64, signed)
    }

    /// A float as an integer, towards zero. It saturates, and NaN gives 0.
    pub fn float_to_int(self, to: Lane, signed: bool) -> Self {
        let value_bits = to.bits() - u32::from(signed);
        let limit = 2f64.powi(value_bits as i32);
        let x = self.eq(self).select(self, 0).max(if signed { -limit } else { 0.0 });
        let in_range = match to {
            _ if signed && (to == Lane::I32 || self.builder.has_avx512()) => {
                x.convert(Conversion::FloatToInt, to)
            }
            _ if self.builder.has_avx512() => x.convert(Conversion::FloatToUnsigned, to),
            _ => {
                let whole = x.to_float(Lane::F64).trunc();
                let high = (whole * (1.0 / TWO_32)).floor();
                let word = |x: Self| (x + 1.5 * TWO_52).bits() & 0xffff_ffff;
                ((word(high) << 32) | word(high.mul_add(-TWO_32, whole))).resize(to, false)
            }
        };
        x.ge(limit).select(in_range.like((u64::MAX >> (64 - value_bits)) as i64), in_range)
    }

    /// A float that is known to fit an `I32`, towards zero.
    pub fn small_float_to_int(self) -> Self {
        self.convert(Conversion::FloatToInt, Lane::I32)
    }

    pub(super) fn convert(self, conversion: Conversion, to: Lane) -> Self {
        self.builder.pure(Op::Convert(conversion), Type::vector(to, self.lanes()), &[self])
    }
}
