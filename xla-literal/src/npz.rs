//! NumPy's `.npz` format: a zip archive of named [`npy`] arrays, compressed or not.

use std::io::{self, Read, Seek, SeekFrom, Write};

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy::{self, NpyArray};
use crate::{FileError, Literal};

/// What to say of a file from `torch.save`.
#[doc(hidden)]
pub const PYTORCH_CHECKPOINT: &str = "this is a PyTorch checkpoint, which only Python can read; \
    save its tensors with `safetensors.torch.save_file`";

/// One entry of an archive: its array, or why it holds none.
pub type Entry = Result<NpyArray, FileError>;

/// Reads every array with its name, in the archive's order. `numpy.savez` names unnamed ones `arr_0`, `arr_1`, ...
pub fn read(source: impl Read + Seek) -> Result<Vec<(String, NpyArray)>, FileError> {
    read_each(source)?.into_iter().map(|(name, entry)| Ok((name, entry?))).collect()
}

/// Like [`read`], but an entry that cannot be read, such as a string, does not spoil the others.
pub fn read_each(source: impl Read + Seek) -> Result<Vec<(String, Entry)>, FileError> {
    let mut archive = ZipArchive::new(source).map_err(zip_error)?;
    let mut entries = Vec::new();
    for position in 0..archive.len() {
        let mut entry = archive.by_index(position).map_err(zip_error)?;
        let file_name = entry.name().map_err(zip_error)?.into_owned();
        if file_name.ends_with("/data.pkl") {
            return Err(FileError::Format(PYTORCH_CHECKPOINT.into()));
        }
        let array = read_entry(&mut entry).map_err(|error| {
            FileError::Format(format!("in `{}`: {error}", file_name.escape_debug()))
        });
        entries.push((file_name.strip_suffix(".npy").unwrap_or(&file_name).to_owned(), array));
    }
    Ok(entries)
}

fn read_entry(entry: &mut dyn Read) -> Entry {
    let array = npy::read(&mut *entry)?;
    // Reaching the end tests the checksum. What follows an array could inflate without bound.
    if entry.read(&mut [0])? > 0 {
        return Err(FileError::Format("there is more data than its shape takes".into()));
    }
    Ok(array)
}

/// Writes named arrays, uncompressed.
pub fn write<'a>(
    mut sink: impl Write + Seek,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Literal)>,
) -> Result<(), FileError> {
    let position = sink.stream_position()?;
    let mut sink = Unfailing { sink: Ok(sink), position, end: position };
    let unwritable = |error| FileError::Format(format!("cannot make an .npz archive: {error}"));
    let mut archive = ZipWriter::new(&mut sink);
    for (name, array) in arrays {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        archive.start_file(format!("{}.npy", name.as_ref()), options).map_err(unwritable)?;
        npy::write(&mut archive, array)?;
    }
    archive.finish().map_err(unwritable)?;
    Ok(sink.sink?.flush()?)
}

/// Keeps a sink's first error for later, and from then on only counts bytes. A `ZipWriter` that meets an error prints
/// it to standard error as it is dropped.
struct Unfailing<W> {
    sink: io::Result<W>,
    position: u64,
    end: u64,
}

impl<W> Unfailing<W> {
    fn attempt(&mut self, step: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Ok(Err(error)) = self.sink.as_mut().map(step) {
            self.sink = Err(error);
        }
    }
}

impl<W: Write> Write for Unfailing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|sink| sink.write_all(bytes));
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for Unfailing<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let target = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
        };
        if target != self.position {
            self.attempt(|sink| sink.seek(SeekFrom::Start(target)).map(drop));
            self.position = target;
        }
        Ok(target)
    }
}

fn zip_error(error: ZipError) -> FileError {
    match error {
        ZipError::Io(error) => error.into(),
        other => FileError::Format(format!("not a valid .npz archive: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    #[test]
    fn arrays_round_trip_and_damage_is_noticed() {
        let (first, second) = (Literal::vector(&[0x55u8; 64]), Literal::scalar(2.5f64));
        let mut file = Cursor::new(Vec::new());
        write(&mut file, [("z", &first), ("a", &second)]).unwrap();
        let arrays: Vec<_> = read(&mut file)
            .unwrap()
            .into_iter()
            .map(|(name, array)| (name, array.literal))
            .collect();
        assert_eq!(arrays, [("z".to_owned(), first), ("a".to_owned(), second)]);

        let data = file.get_ref().windows(8).position(|bytes| bytes == [0x55; 8]).unwrap();
        file.get_mut()[data] = 0;
        assert!(read(file).unwrap_err().to_string().starts_with("in `z.npy`"));
    }

    #[test]
    fn nothing_is_inflated_past_an_array() {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("x.npy", SimpleFileOptions::default()).unwrap();
        npy::write(&mut archive, &Literal::scalar(1u8)).unwrap();
        archive.write_all(&[0; 100]).unwrap();
        let error = read(archive.finish().unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "in `x.npy`: there is more data than its shape takes");
    }
}
