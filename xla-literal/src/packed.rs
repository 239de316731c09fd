//! Packed files: raw elements one after another, with no header, padding or separator.
//!
//! ```
//! use std::io::Cursor;
//! use xla_literal::packed::{PackedLiteralReader, PackedLiteralWriter};
//! use xla_literal::{ElementType, Literal, Shape};
//!
//! let mut writer = PackedLiteralWriter::new(Vec::new());
//! writer.write(&Literal::vector(&[1.0f32, 2.0, 3.0]))?;
//!
//! let mut reader = PackedLiteralReader::new(Cursor::new(writer.finish()?));
//! assert_eq!(reader.read(&Shape::array(ElementType::F32, &[2])?)?, Literal::vector(&[1.0f32, 2.0]));
//! assert_eq!(reader.read(&Shape::scalar(ElementType::F32))?, Literal::scalar(3.0f32));
//! assert!(reader.is_exhausted()?);
//! # Ok::<(), xla_literal::FileError>(())
//! ```

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use xla_shape::{ArrayShape, Layout, Shape};

use crate::{Bytes, FileError, Literal};

/// The extensions that name a file of packed data, which has no header to know it by.
pub const EXTENSIONS: [&str; 3] = ["bin", "raw", "data"];

/// Reads one literal after another from a packed file.
#[derive(Debug)]
pub struct PackedLiteralReader<R = File> {
    source: R,
}

impl PackedLiteralReader {
    /// A reader at the start of the file at `path`.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        File::open(path).map(Self::new)
    }
}

impl<R: Read + Seek> PackedLiteralReader<R> {
    /// A reader at the current position of `source`.
    pub fn new(source: R) -> Self {
        Self { source }
    }

    /// Reads a value of `shape`, whose arrays lie in the file depth first, each in the order of its layout.
    ///
    /// If the file is too short, nothing is allocated and nothing is consumed.
    pub fn read(&mut self, shape: &Shape) -> Result<Literal, FileError> {
        let (wanted, found) = (shape.byte_size() as u64, self.remaining()?);
        if found < wanted {
            return Err(FileError::TooShort { shape: shape.clone(), wanted, found });
        }
        let read_array = |shape: &ArrayShape| {
            Ok(Literal::from_shared(shape.clone(), read_bytes(&mut self.source, shape)?)?)
        };
        let arrays =
            shape.arrays().into_iter().map(read_array).collect::<Result<_, FileError>>()?;
        Ok(Literal::from_arrays(shape, arrays)?)
    }

    /// Reads an array that lies in the file in `layout`, which replaces that of `shape`.
    pub fn read_with_layout(
        &mut self,
        shape: &ArrayShape,
        layout: Layout,
    ) -> Result<Literal, FileError> {
        self.read(&shape.with_layout(layout)?.into())
    }

    /// The number of bytes not yet read.
    pub fn remaining(&mut self) -> io::Result<u64> {
        let (position, end) = (self.source.stream_position()?, self.source.seek(SeekFrom::End(0))?);
        self.source.seek(SeekFrom::Start(position))?;
        Ok(end.saturating_sub(position))
    }

    /// Whether every byte has been read.
    pub fn is_exhausted(&mut self) -> io::Result<bool> {
        Ok(self.remaining()? == 0)
    }
}

/// Reads the bytes of an array straight into their final place.
pub(crate) fn read_bytes(source: &mut dyn Read, shape: &ArrayShape) -> Result<Bytes, FileError> {
    /// How far to read on, to tell a false header from an array that is too large.
    const PROBE: u64 = 1 << 24;
    let wanted = shape.byte_size() as u64;
    let too_short = |found| FileError::TooShort { shape: shape.clone().into(), wanted, found };
    let mut bytes = match Bytes::zeroed(shape.byte_size()) {
        Ok(bytes) => bytes,
        Err(error) => {
            let found = io::copy(&mut source.take(PROBE), &mut io::sink())?;
            return Err(if found < wanted.min(PROBE) { too_short(found) } else { error.into() });
        }
    };
    let (buffer, mut found) = (bytes.make_mut()?, 0);
    while found < buffer.len() {
        match source.read(&mut buffer[found..]) {
            Ok(0) => return Err(too_short(found as u64)),
            Ok(count) => found += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(bytes)
}

/// Writes one literal after another, as [`PackedLiteralReader`] reads them.
#[derive(Debug)]
pub struct PackedLiteralWriter<W> {
    sink: W,
}

impl<W: Write> PackedLiteralWriter<W> {
    /// A writer that appends to `sink`.
    pub fn new(sink: W) -> Self {
        Self { sink }
    }

    /// Writes the arrays of `literal` depth first, each in the order of its layout.
    pub fn write(&mut self, literal: &Literal) -> io::Result<()> {
        literal.arrays().into_iter().try_for_each(|array| self.sink.write_all(array.bytes()))
    }

    /// Flushes the sink and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.sink.flush().map(|()| self.sink)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ElementType, Scalar};

    #[test]
    fn every_type_round_trips_in_a_permuted_layout() {
        let shape = |ty| {
            ArrayShape::new(ty, &[2, 3, 2])
                .unwrap()
                .with_layout(Layout::new(&[1, 2, 0]).unwrap())
                .unwrap()
        };
        let arrays = ElementType::ALL
            .iter()
            .map(|&ty| Literal::from_scalars(shape(ty), (-3..).map(Scalar::Signed)).unwrap());
        let all = Literal::tuple(arrays).unwrap();
        let mut writer = PackedLiteralWriter::new(Vec::new());
        writer.write(&all).unwrap();
        let mut reader = PackedLiteralReader::new(io::Cursor::new(writer.finish().unwrap()));
        assert_eq!(reader.read(all.shape()).unwrap(), all);
        assert!(reader.is_exhausted().unwrap());
    }

    #[test]
    fn a_short_file_is_refused_before_allocating_or_consuming() {
        let mut reader = PackedLiteralReader::new(io::Cursor::new([7u8; 6]));
        let error = reader.read(&Shape::array(ElementType::F32, &[1 << 46]).unwrap()).unwrap_err();
        assert!(
            matches!(error, FileError::TooShort { wanted: 0x1_0000_0000_0000, found: 6, .. }),
            "{error}"
        );
        assert_eq!(reader.remaining().unwrap(), 6);
    }
}
