//! Why a matrix or a product was refused.

use crate::{ElementType, InstructionSet};

/// Why a matrix or a product was refused. Nothing has been written when one is returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("the layout reaches outside the {elements} elements of its data")]
    OutOfBounds { elements: usize },
    #[error("the bytes are not aligned for {0:?} elements")]
    Misaligned(ElementType),
    #[error("the destination's layout puts two elements in one place")]
    OverlappingDestination,
    #[error("(batch, rows, columns) do not fit: {lhs:?} times {rhs:?} into {destination:?}")]
    Shapes { lhs: [usize; 3], rhs: [usize; 3], destination: [usize; 3] },
    #[error("the {role} is {found:?}, which does not go with {accumulator:?} sums")]
    Types { role: &'static str, found: ElementType, accumulator: ElementType },
    #[error("the {role} is {element:?} and cannot have the zero point {zero_point}")]
    ZeroPoint { role: &'static str, element: ElementType, zero_point: i32 },
    #[error("{found} {what} values were given for {channels} channels")]
    ChannelCount { what: &'static str, found: usize, channels: usize },
    #[error("the multiplier {0} needs a mantissa of 0 or more and an exponent from -31 to 7")]
    Multiplier(String),
    #[error("there are no matrix kernels named `{0}`; choose {choices}", choices = InstructionSet::choices())]
    UnknownInstructionSet(String),
    #[error("this CPU cannot run the {0} matrix kernels; choose {choices}", choices = InstructionSet::choices())]
    UnsupportedInstructionSet(InstructionSet),
    #[error("the {role}, of (batch, rows, columns) {shape:?}, has more than 2^48 elements")]
    TooLarge { role: &'static str, shape: [usize; 3] },
}
