//! Maps numbers of any type to integers that are in the same order.

use std::ops::{BitAnd, BitXor, Not, Shr};

use xla_shape::ElementType;

use super::radix::Word;
use crate::graph::SortKey;

/// The bits of a key, as a signed integer.
pub trait Bits:
    bytemuck::Pod
    + Ord
    + Into<i64>
    + BitAnd<Output = Self>
    + BitXor<Output = Self>
    + Not<Output = Self>
    + Shr<usize, Output = Self>
    + Send
    + Sync
{
    /// What the radix sort holds it in.
    type Word: Word;

    fn truncate(bits: i64) -> Self;
    /// An unsigned number in the same order, with no more bits than `Self`.
    fn to_word(self) -> Self::Word;
}

macro_rules! bits {
    ($($signed:ty => $word:ty),*) => {$(
        impl Bits for $signed {
            type Word = $word;

            fn truncate(bits: i64) -> Self {
                bits as Self
            }

            fn to_word(self) -> $word {
                (self ^ Self::MIN).cast_unsigned().into()
            }
        }
    )*};
}

bits!(i8 => u32, i16 => u32, i32 => u32, i64 => u64);

/// Evaluates `$body` with `$B` standing for the [`Bits`] of `$bytes` bytes.
macro_rules! with_bits {
    ($bytes:expr, $B:ident => $body:expr) => {
        match $bytes {
            1 => {
                type $B = i8;
                $body
            }
            2 => {
                type $B = i16;
                $body
            }
            4 => {
                type $B = i32;
                $body
            }
            _ => {
                type $B = i64;
                $body
            }
        }
    };
}
pub(super) use with_bits;

/// A [`SortKey`] as masks.
#[derive(Clone, Copy)]
pub struct Order {
    pub bytes: usize,
    /// Inverted in negative keys: a float's magnitude counts away from zero.
    magnitude: i64,
    /// Inverted in every key: the top bit if unsigned, and all the bits to descend.
    inverted: i64,
    /// The bits of infinity, if floats compare as in IEEE 754.
    infinity: Option<i64>,
}

impl Order {
    pub fn new(key: SortKey) -> Option<Self> {
        let SortKey { element_type, descending, total_order } = key;
        let (bytes, is_float) = (element_type.byte_size(), element_type.is_float());
        let is_whole_integer = element_type.is_integer() && element_type.bit_width() >= 8;
        if !(element_type == ElementType::Pred || is_whole_integer || is_float && bytes > 1) {
            return None;
        }
        let top = 1i64 << (8 * bytes - 1);
        let format = element_type.float_format().filter(|_| !total_order);
        Some(Self {
            bytes,
            magnitude: if is_float { top.wrapping_sub(1) } else { 0 },
            inverted: (if is_float || element_type.is_signed() { 0 } else { top })
                ^ -i64::from(descending),
            infinity: format.map(|format| format.encode(f64::INFINITY) as i64),
        })
    }

    /// A signed integer that is less for keys that come sooner in total order.
    #[inline(always)]
    pub fn signed<B: Bits>(self, key: B) -> B {
        let if_negative = key >> (8 * size_of::<B>() - 1);
        key ^ (if_negative & B::truncate(self.magnitude)) ^ B::truncate(self.inverted)
    }

    /// An unsigned integer that is less for keys that come sooner, or `None` for an unordered NaN.
    /// When there can be such NaNs, no rank is `Word::MAX`.
    #[inline(always)]
    pub fn rank<B: Bits>(self, key: B) -> Option<B::Word> {
        let Some(infinity) = self.infinity else { return Some(self.signed(key).to_word()) };
        let magnitude = key & B::truncate(self.magnitude);
        let with_one_zero = if magnitude == B::zeroed() { magnitude } else { key };
        (magnitude <= B::truncate(infinity)).then(|| self.signed(with_one_zero).to_word())
    }
}
