//! The types of values, and of elements in memory.

use std::fmt;

/// The most lanes that a vector can have.
pub const MAX_LANES: usize = 64;

/// What one lane of a vector holds. Narrower elements are widened as they are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lane {
    /// A 32-bit integer, signed or not.
    I32,
    /// A 64-bit integer, signed or not.
    I64,
    /// An IEEE single.
    F32,
    /// An IEEE double.
    F64,
    /// A truth value as 32 equal bits.
    Mask32,
    /// A truth value as 64 equal bits.
    Mask64,
}

impl Lane {
    /// The lane's width.
    pub fn bits(self) -> u32 {
        if self.is_wide() { 64 } else { 32 }
    }

    /// Whether the lane has 64 bits.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::I64 | Self::F64 | Self::Mask64)
    }

    /// Whether this is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// Whether this is `Mask32` or `Mask64`.
    pub fn is_mask(self) -> bool {
        matches!(self, Self::Mask32 | Self::Mask64)
    }

    /// The integer of the same width.
    pub fn integer(self) -> Self {
        if self.is_wide() { Self::I64 } else { Self::I32 }
    }

    /// The mask of the same width.
    pub fn mask(self) -> Self {
        if self.is_wide() { Self::Mask64 } else { Self::Mask32 }
    }
}

/// How an element is stored. Narrow integers extend to [`Lane::I32`] and are truncated to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// One byte, zero-extended.
    U8,
    /// One byte, sign-extended.
    I8,
    /// Two bytes, zero-extended.
    U16,
    /// Two bytes, sign-extended.
    I16,
    /// A whole lane.
    Whole(Lane),
}

impl Memory {
    /// The element's size.
    pub fn bytes(self) -> i64 {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::Whole(lane) => i64::from(lane.bits() / 8),
        }
    }

    /// What a load gives.
    pub fn lane(self) -> Lane {
        match self {
            Self::Whole(lane) => lane,
            _ => Lane::I32,
        }
    }
}

impl From<Lane> for Memory {
    fn from(lane: Lane) -> Self {
        Self::Whole(lane)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    /// The type of an instruction that is there for its effect.
    Unit,
    /// A 64-bit address, counter or condition.
    Index,
    /// Data. A scalar is a vector of one lane.
    Vector(Lane, u8),
}

impl Type {
    /// An index counts as one `I64` lane.
    pub fn lane(self) -> Lane {
        match self {
            Self::Vector(lane, _) => lane,
            Self::Unit | Self::Index => Lane::I64,
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Self::Vector(_, lanes) => lanes.into(),
            Self::Unit | Self::Index => 1,
        }
    }

    pub fn vector(lane: Lane, lanes: usize) -> Self {
        assert!((1..=MAX_LANES).contains(&lanes), "a vector cannot have {lanes} lanes");
        Self::Vector(lane, lanes as u8)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Vector(lane, 1) => format!("{lane:?}"),
            Self::Vector(lane, lanes) => format!("{lane:?}x{lanes}"),
            Self::Unit | Self::Index => format!("{self:?}"),
        };
        f.write_str(&text.to_lowercase())
    }
}
