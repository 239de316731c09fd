//! What reading HLO's text and reading MLIR's have in common.

/// A place in a text. It always rests on a token, never on space or a comment.
pub trait Scan<'a>: Copy {
    /// What went wrong, and where.
    type Failure;

    /// The text from here on.
    fn rest(&self) -> &'a str;

    /// Moves past `len` bytes, and the space and comments after them.
    fn advance(&mut self, len: usize);

    /// A failure at this place.
    fn fail(&self, message: impl ToString) -> Self::Failure;

    /// What a message quotes as being here. Empty only at the end.
    fn token(&self) -> &'a str;

    /// The failure to find `what`.
    fn expected(&self, what: &str) -> Self::Failure {
        match self.token().escape_debug().to_string().as_str() {
            "" => self.fail(format!("expected {what}, found the end of the text")),
            found => self.fail(format!("expected {what}, found `{found:.40}`")),
        }
    }

    /// The next byte.
    fn peek(&self) -> Option<u8> {
        self.rest().bytes().next()
    }

    /// Whether `token` is next.
    fn at(&self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    /// Moves past `token`, if it is next.
    fn eat(&mut self, token: &str) -> bool {
        let found = self.at(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    /// Moves past `token`, which must be next.
    fn expect(&mut self, token: &str) -> Result<(), Self::Failure> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// `accepts` must reject every byte outside ASCII.
    fn take_while(&mut self, accepts: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.bytes().position(|byte| !accepts(byte)).unwrap_or(rest.len())];
        self.advance(taken.len());
        taken
    }

    /// The text of a number, or of a word that stands for one, such as `inf` or `true`.
    fn number(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'+' | b'-'))
    }

    /// A number of digits alone.
    fn size(&mut self) -> Result<usize, Self::Failure> {
        let start = *self;
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        digits.parse().map_err(|_| start.expected("a non-negative 64-bit integer"))
    }

    /// What is between the quotes that start here, with escapes as written. It does not move.
    fn quoted(&self) -> Result<&'a str, Self::Failure> {
        let rest = self.rest().strip_prefix('"').ok_or_else(|| self.expected("a string"))?;
        let mut len = 0;
        while let Some(&byte) = rest.as_bytes().get(len) {
            if byte == b'"' {
                return Ok(&rest[..len]);
            }
            len += if byte == b'\\' { 2 } else { 1 };
        }
        Err(self.fail("this string is not closed"))
    }

    /// The same, and moves past it.
    fn raw_string(&mut self) -> Result<&'a str, Self::Failure> {
        self.quoted().inspect(|inside| self.advance(inside.len() + 2))
    }
}
