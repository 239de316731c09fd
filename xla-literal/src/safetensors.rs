//! Hugging Face's safetensors format. The arrays that are read share the file's bytes.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use xla_shape::{ArrayShape, ElementType};

use crate::{Bytes, FileError, Literal};

const TYPES: &[(Dtype, ElementType)] = &[
    (Dtype::BOOL, ElementType::Pred),
    (Dtype::I8, ElementType::S8),
    (Dtype::I16, ElementType::S16),
    (Dtype::I32, ElementType::S32),
    (Dtype::I64, ElementType::S64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F8_E4M3, ElementType::F8E4M3FN),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3FNUZ),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2FNUZ),
    (Dtype::F8_E8M0, ElementType::F8E8M0FNU),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::BF16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

/// Reads the file at `path`, and gives its arrays with their names, in the file's order.
///
/// They share one copy of the file, which may change or go afterwards. [`map`] spares that copy.
pub fn open(path: impl AsRef<Path>) -> Result<Vec<(String, Literal)>, FileError> {
    const ALIGNMENT: usize = 64;
    let mut file = File::open(path)?;
    let len = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    let mut header_len = [0; size_of::<u64>()];
    file.read_exact(&mut header_len[..len.min(size_of::<u64>())])?;
    file.rewind()?;
    // Older files do not pad their header. Starting late aligns their arrays with no second copy.
    let data_start = (u64::from_le_bytes(header_len) as usize).wrapping_add(size_of::<u64>());
    let start = data_start.wrapping_neg() % ALIGNMENT;
    let mut bytes = Bytes::zeroed(len.saturating_add(start))?;
    file.read_exact(&mut bytes.make_mut()?[start..])?;
    read(bytes.slice(start..bytes.len()).expect("the file was read into this range"))
}

/// Like [`open`], but maps the file into memory, so that an array is read only if it is used. One
/// that is not aligned for its type is copied.
///
/// # Safety
/// Nothing, in this process or another, may change or truncate the file while one of its arrays,
/// or a buffer that shares one, is alive.
#[allow(unsafe_code)]
pub unsafe fn map(path: impl AsRef<Path>) -> Result<Vec<(String, Literal)>, FileError> {
    // SAFETY: the caller promises that the file stays as it is.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?)? };
    read(Bytes::from_owner(mapping))
}

/// The arrays in the bytes of a file, with their names, in the file's order.
pub fn read(file: Bytes) -> Result<Vec<(String, Literal)>, FileError> {
    let (header_len, metadata) = SafeTensors::read_metadata(&file).map_err(format_error)?;
    let data_start = size_of::<u64>() + header_len;
    let mut tensors: Vec<_> = metadata.tensors().into_iter().collect();
    tensors.sort_by(|(a_name, a), (b_name, b)| {
        (a.data_offsets, a_name).cmp(&(b.data_offsets, b_name))
    });
    let mut arrays = Vec::new();
    for (name, tensor) in tensors {
        let Some(&(_, ty)) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype) else {
            return Err(FileError::Format(format!(
                "`{}` has type {}, which is not supported",
                name.escape_debug(),
                tensor.dtype
            )));
        };
        let (start, end) = tensor.data_offsets;
        let bytes = file
            .slice(data_start + start..data_start + end)
            .expect("the offsets were checked against the file's length");
        arrays.push((name, Literal::from_shared(ArrayShape::new(ty, &tensor.shape)?, bytes)?));
    }
    Ok(arrays)
}

/// The bytes of a file that holds these named arrays.
pub fn to_bytes<'a>(
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Literal)>,
) -> Result<Vec<u8>, FileError> {
    let arrays = arrays
        .into_iter()
        .map(|(name, array)| Ok((name, array.to_row_major()?)))
        .collect::<Result<Vec<_>, FileError>>()?;
    let mut views = Vec::new();
    for (name, array) in &arrays {
        let shape = array.array_shape()?;
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, ty)| *ty == shape.element_type()) else {
            return Err(FileError::Format(format!("safetensors has no type for {shape}")));
        };
        views.push((
            name.as_ref(),
            TensorView::new(dtype, shape.dims().to_vec(), array.bytes()).map_err(format_error)?,
        ));
    }
    // The writer would abort if its one allocation failed.
    let size: usize = arrays.iter().map(|(_, array)| array.bytes().len()).sum();
    drop(std::hint::black_box(Bytes::zeroed(size)?));
    safetensors::serialize(views, None).map_err(format_error)
}

fn format_error(error: SafeTensorError) -> FileError {
    FileError::Format(format!("not a valid safetensors file: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_round_trip_without_a_copy() {
        let weights = Literal::matrix(&[[1.0f32, 2.0], [3.0, 4.0]]);
        let file = Bytes::copy_from(&to_bytes([("w", &weights)]).unwrap()).unwrap();
        let arrays = read(file.clone()).unwrap();
        assert_eq!(arrays, [("w".to_owned(), weights)]);
        assert!(file.as_ptr_range().contains(&arrays[0].1.bytes().as_ptr()));
        assert!(read(file.slice(0..file.len() - 1).unwrap()).is_err());
    }

    #[test]
    #[allow(unsafe_code)]
    fn opened_arrays_outlive_their_file() {
        let (a, b) = (Literal::vector(&[0.1f64; 5000]), Literal::vector(&[0.2f64; 5000]));
        let padded = to_bytes([("a", &a), ("b", &b)]).unwrap();
        // One more space in the header leaves the arrays at odd offsets.
        let end = 8 + u64::from_le_bytes(*padded.first_chunk().unwrap()) as usize;
        let odd = [&(end as u64 - 7).to_le_bytes(), &padded[8..end], b" ", &padded[end..]].concat();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights.safetensors");
        let expected = [("a".to_owned(), a), ("b".to_owned(), b)];
        for contents in [padded, odd] {
            std::fs::write(&path, contents).unwrap();
            // SAFETY: the arrays are dropped before the file is written again.
            assert_eq!(unsafe { map(&path) }.unwrap(), expected);
            let arrays = open(&path).unwrap();
            std::fs::write(&path, "short").unwrap();
            assert_eq!(arrays, expected);
            assert_eq!(arrays[0].1.bytes().as_ptr_range().end, arrays[1].1.bytes().as_ptr());
            assert!(open(&path).unwrap_err().to_string().contains("not a valid safetensors file"));
        }
    }
}
