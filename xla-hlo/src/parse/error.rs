use std::fmt;

/// Why a program's text could not be read, and where. It displays the line, with a caret under the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct ParseError {
    /// What is wrong.
    pub message: String,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The part of the line that is near the column, and how many of its characters precede the column.
    excerpt: (String, usize),
}

impl ParseError {
    /// An error at byte `offset` of `text`.
    #[doc(hidden)]
    pub fn new(text: &str, offset: usize, message: String) -> Self {
        /// Lines of HLO can be megabytes long.
        const CONTEXT: usize = 70;
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let start =
            before.rsplit(['\n', '\r']).next().unwrap_or_default().trim_start_matches('\u{feff}');
        let end = after.split(['\n', '\r']).next().unwrap_or_default();
        let column = start.chars().count();
        let shown =
            start.chars().skip(column.saturating_sub(CONTEXT)).chain(end.chars().take(CONTEXT));
        let excerpt =
            (shown.map(|c| if c.is_control() { ' ' } else { c }).collect(), column.min(CONTEXT));
        let line = 1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count();
        Self { message, line, column: column + 1, excerpt }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, line, column, excerpt: (excerpt, indent) } = self;
        write!(f, "line {line}, column {column}: {message}\n  | {excerpt}\n  | {:indent$}^", "")
    }
}
