//! The tokens of MLIR text.

use xla_hlo::interchange::Scan;

use crate::ir::{Failure, Result};

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    pub offset: usize,
}

impl<'a> Scan<'a> for Cursor<'a> {
    type Failure = Failure;

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn advance(&mut self, len: usize) {
        let mut rest = &self.rest()[len..];
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            if !rest.starts_with("//") {
                break self.offset = self.text.len() - rest.len();
            }
            rest = &rest[rest.find(['\n', '\r']).unwrap_or(rest.len())..];
        }
    }

    fn fail(&self, message: impl ToString) -> Failure {
        Failure::new(self.offset, message)
    }

    fn token(&self) -> &'a str {
        self.rest().split_whitespace().next().unwrap_or_default()
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, offset: usize) -> Self {
        let mut cursor = Self { text, offset };
        cursor.advance(0);
        cursor
    }

    /// An identifier; empty if there is none.
    pub fn word(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, b'_' | b'.' | b'$'))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        { *self }.word() == word && self.eat(word)
    }

    /// An identifier or a string.
    pub fn name(&mut self) -> Result<String> {
        if self.at("\"") {
            return Ok(String::from_utf8_lossy(&self.string()?).into_owned());
        }
        Some(self.word().to_owned())
            .filter(|word| !word.is_empty())
            .ok_or_else(|| self.expected("a name"))
    }

    /// The name after a `%`.
    pub fn value_name(&mut self) -> Result<&'a str> {
        self.expect("%")?;
        Ok(self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, b'_' | b'.' | b'$' | b'-')))
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let mut rest = self.raw_string()?.as_bytes();
        let mut bytes = Vec::with_capacity(rest.len());
        while let Some(&first) = rest.first() {
            let (byte, len) = match (first, rest.get(1..3).and_then(hex_byte), rest.get(1)) {
                (b'\\', Some(byte), _) => (byte, 3),
                (b'\\', _, Some(b'n')) => (b'\n', 2),
                (b'\\', _, Some(b't')) => (b'\t', 2),
                (b'\\', _, Some(&other)) => (other, 2),
                _ => (first, 1),
            };
            bytes.push(byte);
            rest = &rest[len..];
        }
        Ok(bytes)
    }

    /// Moves past the bracket that is here, up to and including its match.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let (start, mut depth) = (*self, 0usize);
        loop {
            match self.rest().chars().next() {
                None => return Err(start.fail("this bracket is not closed")),
                Some('"') => drop(self.raw_string()?),
                // Neither an arrow nor a comparison is a bracket.
                _ if self.eat("->") || self.eat("<=") || self.eat(">=") => {}
                Some(c) => {
                    depth = (depth + usize::from("([{<".contains(c)))
                        .saturating_sub(usize::from(")]}>".contains(c)));
                    self.advance(c.len_utf8());
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }
}

/// The bytes that `0x...` spells.
pub(super) fn hex_bytes(text: &str) -> Option<Vec<u8>> {
    text.strip_prefix("0x")?.as_bytes().chunks(2).map(hex_byte).collect()
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}
