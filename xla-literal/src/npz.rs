//! NumPy's `.npz` format: a zip archive of named [`npy`] arrays, compressed or not.

use std::io::{Read, Seek, Write};

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy::{self, NpyArray};
use crate::{FileError, Literal};

/// Reads every array with its name, in the archive's order. `numpy.savez` names unnamed ones `arr_0`, `arr_1`, ...
pub fn read(source: impl Read + Seek) -> Result<Vec<(String, NpyArray)>, FileError> {
    let mut archive = ZipArchive::new(source).map_err(zip_error)?;
    let mut arrays = Vec::new();
    for position in 0..archive.len() {
        let mut entry = archive.by_index(position).map_err(zip_error)?;
        let file_name = entry.name().map_err(zip_error)?.into_owned();
        let in_entry = |error: FileError| {
            FileError::Format(format!("in `{}`: {error}", file_name.escape_debug()))
        };
        let array = npy::read(&mut entry).map_err(in_entry)?;
        // Reaching the end tests the checksum. What follows an array could inflate without bound.
        if entry.read(&mut [0]).map_err(|error| in_entry(error.into()))? > 0 {
            return Err(in_entry(FileError::Format(
                "there is more data than its shape takes".into(),
            )));
        }
        arrays.push((file_name.strip_suffix(".npy").unwrap_or(&file_name).to_owned(), array));
    }
    Ok(arrays)
}

/// Writes named arrays, uncompressed.
pub fn write<'a>(
    sink: impl Write + Seek,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Literal)>,
) -> Result<(), FileError> {
    let mut archive = ZipWriter::new(sink);
    for (name, array) in arrays {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        archive.start_file(format!("{}.npy", name.as_ref()), options).map_err(zip_error)?;
        npy::write(&mut archive, array)?;
    }
    Ok(archive.finish().map_err(zip_error)?.flush()?)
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
