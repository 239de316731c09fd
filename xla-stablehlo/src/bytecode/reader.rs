//! The primitives of MLIR bytecode.

use crate::ir::{Failure, Result};

/// A part of the file that is being read.
#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    /// Where `rest` starts in the file.
    pub offset: usize,
}

impl<'a> Reader<'a> {
    pub fn fail(&self, message: impl ToString) -> Failure {
        Failure::new(self.offset, message)
    }

    pub fn take(&mut self, len: usize) -> Result<Self> {
        let rest = self.rest.split_off(..len).ok_or_else(|| {
            self.fail(format!("the data ends early: {len} more bytes are needed"))
        })?;
        self.offset += len;
        Ok(Self { rest, offset: self.offset - len })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let following = first.trailing_zeros();
        let high = self
            .take(following as usize)?
            .rest
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (following + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.varint().map(|value| usize::try_from(value).unwrap_or(usize::MAX))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|value| (value >> 1, value & 1 == 1))
    }

    /// A count, then that many items. Each takes at least a byte, so a false count ends in an error.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A length, then that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        self.index().and_then(|len| self.take(len))
    }

    /// A section's id and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let (id, len) = (self.byte()?, self.index()?);
        if id & ALIGNED != 0 {
            let alignment = self.index()?;
            let start = self
                .offset
                .checked_next_multiple_of(alignment)
                .ok_or_else(|| self.fail("a section's alignment is not valid"))?;
            self.take(start - self.offset)?;
        }
        Ok((id & !ALIGNED, self.take(len)?))
    }

    /// An index into `table`.
    pub fn entry<'t, T>(&mut self, table: &'t [T]) -> Result<&'t T> {
        self.index().and_then(|index| self.lookup(table, index))
    }

    pub fn lookup<'t, T>(&self, table: &'t [T], index: usize) -> Result<&'t T> {
        table.get(index).ok_or_else(|| {
            self.fail(format!("index {index} is past the end of a table of {}", table.len()))
        })
    }
}
