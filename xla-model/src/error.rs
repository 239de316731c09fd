//! What can go wrong, in the model's own names.

use std::fmt::Display;

/// The result of a call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the file, input or output that it is about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read, or does not hold what it should.
    #[error("{0}")]
    File(String),
    /// An input is missing or unknown, or its sizes do not fit.
    #[error("{0}")]
    Input(String),
    /// An input has the right sizes, and elements of another type.
    #[error("{0}")]
    InputType(String),
    /// An output is unknown, or is not of the type that was asked for.
    #[error("{0}")]
    Output(String),
    /// Compiling or running failed.
    #[error(transparent)]
    Run(#[from] xla_service::Error),
}

impl Error {
    /// The same error, with `place` before its message.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        match &mut self {
            Self::File(text) | Self::Input(text) | Self::InputType(text) | Self::Output(text) => {
                *text = format!("{place}: {text}");
            }
            Self::Run(_) => {}
        }
        self
    }
}

pub(crate) fn bad_file(cause: impl Display) -> Error {
    Error::File(cause.to_string())
}

pub(crate) fn bad_input(cause: impl Display) -> Error {
    Error::Input(cause.to_string())
}

/// The first few of some names, in backticks.
pub(crate) fn some_names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut shown: Vec<String> = names.into_iter().take(7).map(quoted).collect();
    shown.iter_mut().skip(6).for_each(|rest| *rest = "...".to_owned());
    shown.join(", ")
}

/// A name from a file, in backticks, with nothing in it that a terminal would obey.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace(char::is_control, "\u{fffd}"))
}
