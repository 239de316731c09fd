//! The types that matrices hold, and the types that sums are held in.

use half::{bf16, f16};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the Rust type of the same name")]
pub enum ElementType {
    U8,
    I8,
    I16,
    I32,
    F16,
    Bf16,
    F32,
    F64,
}

impl ElementType {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// A type that a matrix can hold.
pub trait Element: Convert {
    /// The same type, as a value.
    const TYPE: ElementType;
}

/// A type that sums can be held in: `f32`, `f64` or `i32`.
pub trait Accumulator: Element + Lane {}

impl Accumulator for f32 {}
impl Accumulator for f64 {}
impl Accumulator for i32 {}

/// The unit that kernels work in, for sums and for packed operands alike. A packed lane holds as
/// many narrower elements as fit, which are neighbours in depth.
pub trait Lane: Element + Default + PartialOrd {
    /// The lanes in a cache line, which are the columns of a panel.
    const PANEL: usize = 64 / size_of::<Self>();
    const IS_FLOAT: bool = !matches!(Self::TYPE, ElementType::I32);

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! lanes {
    ($($type:ty: $plus:expr, $minus:expr;)*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }
        }
    )*};
}

lanes! {
    f32: std::ops::Add::add, std::ops::Sub::sub;
    f64: std::ops::Add::add, std::ops::Sub::sub;
    i32: i32::wrapping_add, i32::wrapping_sub;
}

/// Conversions to and from the accumulators. It cannot be named outside, which seals [`Element`].
pub trait Convert: bytemuck::Pod + Send + Sync {
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    fn to_i32(self) -> i32;
    /// Converts through whichever accumulator type holds `Self`.
    fn convert<S: Convert>(value: S) -> Self;
}

macro_rules! elements {
    ($($type:ty: $name:ident, $widen:expr, $value:ident => $convert:expr;)*) => {$(
        impl Element for $type {
            const TYPE: ElementType = ElementType::$name;
        }

        impl Convert for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                $widen(self) as f32
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                $widen(self) as f64
            }
            #[inline(always)]
            fn to_i32(self) -> i32 {
                $widen(self) as i32
            }
            #[inline(always)]
            fn convert<S: Convert>($value: S) -> Self {
                $convert
            }
        }
    )*};
}

elements! {
    u8: U8, i32::from, value => value.to_i32() as u8;
    i8: I8, i32::from, value => value.to_i32() as i8;
    i16: I16, i32::from, value => value.to_i32() as i16;
    i32: I32, i32::from, value => value.to_i32();
    f16: F16, f16::to_f32, value => f16::from_f32(value.to_f32());
    bf16: Bf16, widen_bf16, value => narrow_to_bf16(value.to_f32());
    f32: F32, f32::from, value => value.to_f32();
    f64: F64, f64::from, value => value.to_f64();
}

// Unlike `half`'s conversions, these two have no branches, so loops over them vectorise.

#[inline(always)]
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
fn narrow_to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let nearest_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    bf16::from_bits((if value.is_nan() { bits | 0x40_0000 } else { nearest_even } >> 16) as u16)
}
