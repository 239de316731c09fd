//! One element of any type, and the conversions between types.

use num_complex::Complex64;
use xla_shape::{ElementKind, ElementType};

use crate::NativeType;

/// The exact value of one element, in the widest type of its kind.
///
/// Storing a scalar as an element type is HLO's `convert`: floats round once to nearest even, floats saturate into
/// integers with NaN giving 0, integers wrap, `pred` is "not zero", and a complex number gives its real part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A `pred`.
    Pred(bool),
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer.
    Unsigned(u64),
    /// A real floating-point number.
    Float(f64),
    /// A complex number.
    Complex(Complex64),
}

impl Scalar {
    /// The value of the element of type `ty` whose stored bits are `bits`. A complex one has its real part lowest.
    #[inline]
    pub fn from_bits(ty: ElementType, bits: u128) -> Self {
        let low = bits as u64;
        let unused = 64u32.saturating_sub(ty.bit_width());
        match ty.kind() {
            ElementKind::Pred => Self::Pred(low != 0),
            ElementKind::Signed => Self::Signed((low << unused) as i64 >> unused),
            ElementKind::Unsigned => Self::Unsigned(low << unused >> unused),
            ElementKind::Float => Self::Float(decode(ty, low)),
            ElementKind::Complex => {
                let part = ty.real_type();
                Self::Complex(Complex64::new(
                    decode(part, low),
                    decode(part, (bits >> part.bit_width()) as u64),
                ))
            }
        }
    }

    /// The stored bits of this value converted to `ty`. Bits above the type's bytes are zero.
    #[inline]
    pub fn to_bits(self, ty: ElementType) -> u128 {
        match ty.kind() {
            ElementKind::Pred => u128::from(self.is_nonzero()),
            ElementKind::Signed | ElementKind::Unsigned => {
                let unused = 128 - ty.bit_width();
                let shifted = self.to_integer(ty) << unused;
                let extended = if ty.is_signed() {
                    (shifted >> unused) as u128
                } else {
                    shifted as u128 >> unused
                };
                extended & ((1 << (8 * ty.byte_size())) - 1)
            }
            ElementKind::Float if ty == ElementType::F64 => self.to_f64().to_bits().into(),
            ElementKind::Float => encode(ty, self.to_f64_for_narrowing()).into(),
            ElementKind::Complex => {
                let part = ty.real_type();
                self.to_bits(part)
                    | u128::from(encode(part, self.to_complex().im)) << part.bit_width()
            }
        }
    }

    /// The element of type `ty` at the start of `bytes`.
    ///
    /// # Panics
    /// If `bytes` is shorter than one element.
    #[inline]
    pub fn read(ty: ElementType, bytes: &[u8]) -> Self {
        let bits = match ty.byte_size() {
            1 => bytes[0].into(),
            2 => bytemuck::pod_read_unaligned::<u16>(&bytes[..2]).into(),
            4 => bytemuck::pod_read_unaligned::<u32>(&bytes[..4]).into(),
            8 => bytemuck::pod_read_unaligned::<u64>(&bytes[..8]).into(),
            _ => bytemuck::pod_read_unaligned::<u128>(&bytes[..16]),
        };
        Self::from_bits(ty, bits)
    }

    /// Stores this value, converted to `ty`, at the start of `bytes`.
    ///
    /// # Panics
    /// If `bytes` is shorter than one element.
    #[inline]
    pub fn write(self, ty: ElementType, bytes: &mut [u8]) {
        bytes[..ty.byte_size()].copy_from_slice(&self.to_bits(ty).to_le_bytes()[..ty.byte_size()]);
    }

    /// This value converted to `ty`.
    #[inline]
    pub fn convert(self, ty: ElementType) -> Self {
        Self::from_bits(ty, self.to_bits(ty))
    }

    /// The nearest `f64`; of a complex number, its real part.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Pred(value) => f64::from(value),
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Float(value) => value,
            Self::Complex(value) => value.re,
        }
    }

    /// The nearest `Complex64`.
    #[inline]
    pub fn to_complex(self) -> Complex64 {
        match self {
            Self::Complex(value) => value,
            real => Complex64::new(real.to_f64(), 0.0),
        }
    }

    /// The value of an integer or `pred`.
    #[inline]
    pub fn as_integer(self) -> Option<i128> {
        match self {
            Self::Pred(value) => Some(value.into()),
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            Self::Float(_) | Self::Complex(_) => None,
        }
    }

    /// The value as a `pred`. NaN is true, and a complex number is judged by its real part.
    #[inline]
    pub fn is_nonzero(self) -> bool {
        self.to_f64() != 0.0
    }

    /// The least value of a real type: negative infinity, where the type has one.
    pub fn lowest(ty: ElementType) -> Self {
        match ty.integer_range() {
            Some((lowest, _)) => Self::Signed(lowest as i64).convert(ty),
            None if ty == ElementType::F8E8M0FNU => Self::from_bits(ty, 0),
            None => Self::Float(-Self::highest(ty).to_f64()).convert(ty),
        }
    }

    /// The greatest value of a real type: infinity, where the type has one.
    pub fn highest(ty: ElementType) -> Self {
        match (ty.integer_range(), ty.float_format()) {
            (Some((_, highest)), _) => Self::Unsigned(highest as u64).convert(ty),
            (_, Some(format)) if format.specials != xla_shape::Specials::Ieee => {
                Self::Float(format.decode(format.max_finite_bits()))
            }
            _ => Self::Float(f64::INFINITY).convert(ty),
        }
    }

    fn to_integer(self, ty: ElementType) -> i128 {
        self.as_integer().unwrap_or_else(|| {
            let (lowest, highest) = ty.integer_range().expect("an integer type");
            (self.to_f64() as i128).clamp(lowest, highest)
        })
    }

    /// An `f64` that rounds to any narrower float as the exact value does: lost bits are folded into the last one kept.
    fn to_f64_for_narrowing(self) -> f64 {
        let Some(integer) = self.as_integer() else { return self.to_f64() };
        let magnitude = integer.unsigned_abs() as u64;
        let lost = (1u64 << 11u32.saturating_sub(magnitude.leading_zeros())) - 1;
        let kept = if magnitude & lost == 0 { magnitude } else { magnitude & !lost | (lost + 1) };
        if integer < 0 { -(kept as f64) } else { kept as f64 }
    }
}

#[inline]
fn decode(ty: ElementType, bits: u64) -> f64 {
    // The hardware conversion would change a signalling NaN, and in some modes a subnormal.
    match f32::from_bits(bits as u32) {
        single if ty == ElementType::F32 && (single.is_normal() || bits as u32 == 0) => {
            single.into()
        }
        _ => ty.float_format().expect("a float type").decode(bits),
    }
}

#[inline]
fn encode(ty: ElementType, value: f64) -> u64 {
    if ty == ElementType::F32 && (value.abs() >= f32::MIN_POSITIVE.into() || value.to_bits() == 0) {
        return (value as f32).to_bits().into();
    }
    ty.float_format().expect("a float type").encode(value)
}

impl<T: NativeType> From<T> for Scalar {
    fn from(value: T) -> Self {
        Self::read(T::ELEMENT_TYPE, bytemuck::bytes_of(&value))
    }
}

#[cfg(test)]
mod tests {
    use super::Scalar::{self, *};
    use xla_shape::ElementType::*;

    #[test]
    fn floats_saturate_and_integers_wrap() {
        assert_eq!(Float(1e30).convert(S32), Signed(i32::MAX.into()));
        assert_eq!(Float(-3.9).convert(U8), Unsigned(0));
        assert_eq!(Float(f64::NAN).convert(S64), Signed(0));
        assert_eq!(Float(-9.0).convert(S4), Signed(-8));
        assert_eq!(Signed(9).convert(S4), Signed(-7));
        assert_eq!(Signed(-7).to_bits(S4), 0xf9);
        assert_eq!(Signed(-1).convert(U64), Unsigned(u64::MAX));
    }

    #[test]
    fn wide_integers_round_once() {
        let just_over_a_tie = (1 << 62) + (1 << 38) + 1;
        assert_eq!(Signed(just_over_a_tie).convert(F32), Float(f64::from(just_over_a_tie as f32)));
        assert_eq!(
            Signed((1 << 62) + (1 << 54) + 1).convert(BF16),
            Float(((1u64 << 62) + (1 << 55)) as f64)
        );
    }

    #[test]
    fn bf16_widens_with_every_bit_kept() {
        for bits in 0..=0xffff {
            assert_eq!(Scalar::from_bits(BF16, bits).to_bits(F32), bits << 16);
        }
    }
}
