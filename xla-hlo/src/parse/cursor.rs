//! The tokens of HLO text, read on demand: which one comes next depends on the attribute being read.

use xla_shape::Dims;

use crate::interchange::Scan;

/// What went wrong, at which byte of the text.
pub(super) struct Failure {
    pub offset: usize,
    pub message: String,
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Scan<'a> for Cursor<'a> {
    type Failure = Failure;

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn advance(&mut self, len: usize) {
        self.offset += len;
        loop {
            self.offset += match &self.text.as_bytes()[self.offset..] {
                [b' ' | b'\n' | b'\r' | b'\t', ..] => 1,
                // A no-break space, as in text copied from a web page.
                [0xc2, 0xa0, ..] => 2,
                rest @ [b'/', b'/', ..] => self.rest().find(['\n', '\r']).unwrap_or(rest.len()),
                rest @ [b'/', b'*', ..] => {
                    self.rest()[2..].find("*/").map_or(rest.len(), |end| end + 4)
                }
                _ => return,
            };
        }
    }

    fn fail(&self, message: impl ToString) -> Failure {
        Failure { offset: self.offset, message: message.to_string() }
    }

    fn token(&self) -> &'a str {
        match { *self }.take_while(is_name_byte) {
            "" => &self.rest()[..self.rest().ceil_char_boundary(1)],
            word => word,
        }
    }
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, offset: 0 };
        cursor.advance(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
        cursor
    }

    /// An identifier, without the `%` that may precede it.
    pub fn name(&mut self) -> Result<&'a str> {
        self.eat("%");
        Some(self.take_while(is_name_byte))
            .filter(|name| !name.is_empty())
            .ok_or_else(|| self.expected("a name"))
    }

    /// Moves past `keyword`, unless it is the start of a longer name or is itself being defined.
    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        let mut after = *self;
        let found = self.rest().starts_with(keyword)
            && after.take_while(is_name_byte) == keyword
            && after.peek() != Some(b'=');
        if found {
            *self = after;
        }
        found
    }

    /// One of a fixed set of words.
    pub fn choice<T>(&mut self, what: &str, from_name: fn(&str) -> Option<T>) -> Result<T> {
        let start = *self;
        from_name(self.take_while(is_name_byte)).ok_or_else(|| start.expected(what))
    }

    pub fn boolean(&mut self) -> Result<bool> {
        self.choice("`true` or `false`", |word| word.to_ascii_lowercase().parse().ok())
    }

    pub fn integer(&mut self) -> Result<i64> {
        let start = *self;
        self.take_while(|byte| byte.is_ascii_digit() || byte == b'-')
            .parse()
            .map_err(|_| start.expected("a 64-bit integer"))
    }

    /// Items with commas between them, up to and including `close`.
    pub fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return if self.eat(close) {
                    Ok(())
                } else {
                    Err(self.expected(&format!("`,` or `{close}`")))
                };
            }
        }
        Ok(())
    }

    /// `{a, b, ...}`.
    pub fn braced<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.expect("{")?;
        self.items("}", |cursor| item(cursor).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// `{0, 1, ...}`.
    pub fn sizes(&mut self) -> Result<Dims> {
        let mut sizes = Dims::new();
        self.expect("{")?;
        self.items("}", |cursor| cursor.size().map(|size| sizes.push(size)))?;
        Ok(sizes)
    }

    /// A quoted string with C's escapes.
    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut rest = self.raw_string()?.as_bytes();
        let mut bytes = Vec::with_capacity(rest.len());
        let number = |digits: &[u8], radix: u32, most: usize| {
            let digits =
                digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
            digits.fold((0, 0), |(value, len), digit| (value * radix + digit, len + 1))
        };
        while !rest.is_empty() {
            let (value, len) = match rest {
                [b'\\', b'0'..=b'7', ..] => {
                    Some(number(&rest[1..], 8, 3)).map(|(value, len)| (value as u8, len + 1))
                }
                [b'\\', b'x', ..] => {
                    Some(number(&rest[2..], 16, 2)).map(|(value, len)| (value as u8, len + 2))
                }
                [b'\\', b'n', ..] => Some((b'\n', 2)),
                [b'\\', b'r', ..] => Some((b'\r', 2)),
                [b'\\', b't', ..] => Some((b'\t', 2)),
                [b'\\', other, ..] => Some((*other, 2)),
                _ => None,
            }
            .unwrap_or((rest[0], 1));
            bytes.push(value);
            rest = &rest[len..];
        }
        Ok(bytes)
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }

    /// Moves past a value of any syntax: up to a space, comma or closing bracket outside all brackets and strings.
    pub fn value(&mut self) -> Result<&'a str> {
        let start = *self;
        let mut depth = 0usize;
        loop {
            match (&self.text.as_bytes()[self.offset..], depth) {
                (
                    []
                    | [b' ' | b'\n' | b'\r' | b'\t' | 0xc2 | b',' | b'}' | b')' | b']', ..]
                    | [b'/', b'/' | b'*', ..],
                    0,
                ) => break,
                ([], _) => return Err(start.fail("a bracket in this value is not closed")),
                ([b'"', ..], _) => self.offset += self.quoted()?.len() + 2,
                ([b'/', b'/' | b'*', ..], _) => self.advance(0),
                ([byte, ..], _) => {
                    depth = depth + usize::from(b"{([".contains(byte))
                        - usize::from(b"})]".contains(byte));
                    self.offset = self.text.ceil_char_boundary(self.offset + 1);
                }
            }
        }
        let value = &self.text[start.offset..self.offset];
        self.advance(0);
        if value.is_empty() { Err(start.expected("a value")) } else { Ok(value) }
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-')
}
