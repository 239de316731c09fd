//! Why a message could not be read.

use std::fmt::Display;

pub(crate) type Result<T, E = DecodeError> = std::result::Result<T, E>;

/// Why a message could not be read: the place within it, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct DecodeError {
    message: String,
}

impl DecodeError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { message: message.to_string() }
    }

    /// The same error, inside the thing of this `kind` and `name`.
    pub(crate) fn within(self, kind: &str, name: &str) -> Self {
        Self::new(format_args!("in {kind} `{name:.100}`: {self}"))
    }
}

macro_rules! from_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for DecodeError {
            fn from(error: $source) -> Self {
                Self::new(error)
            }
        }
    )*};
}

from_errors!(
    xla_hlo::ShapeError,
    xla_hlo::InferError,
    xla_hlo::VerifyError,
    xla_literal::LiteralError
);

macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::DecodeError::new(format_args!($($message)*))) };
}
pub(crate) use fail;
