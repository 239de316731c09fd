//! NumPy's `.npy` format: any header version, either byte order, and C or Fortran order.
//!
//! NumPy has no `bf16`, f8 or sub-byte types. Such arrays are stored as "void" elements of their width, which is what
//! `ml_dtypes` does, so whoever reads them must know their type: see [`NpyArray::into_literal_as`].
//!
//! The header tells one of them from the rest. `ml_dtypes` calls `f8e5m2` a float, `<f1`, and its other one-byte types
//! `<V1`. NumPy's own void, `|V1`, may be any of them. We write that for `f8e5m2`, as NumPy cannot load `<f1`.

use std::io::{Read, Write};

use xla_shape::{ArrayShape, ElementKind, ElementType, Layout};

use crate::packed::read_bytes;
use crate::{FileError, Literal};

/// The first bytes of every `.npy` file.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// Far above the header of any plain array.
const MAX_HEADER_BYTES: u32 = 1 << 20;

/// An array from a NumPy file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NpyArray {
    /// The elements. Void ones are unsigned integers of their width.
    pub literal: Literal,
    /// Whether the file gave the width of the elements but not their type.
    pub is_void: bool,
    /// Whether the elements are void in the way that `f8e5m2` never is.
    excludes_e5m2: bool,
}

impl NpyArray {
    /// The array, with void elements taken as `ty` if they have its width. Nothing else is converted.
    pub fn into_literal_as(self, ty: ElementType) -> Result<Literal, FileError> {
        let shape = self.literal.array_shape()?;
        if !self.is_void {
            return Ok(self.literal);
        }
        let width = shape.element_type().byte_size();
        if ty.byte_size() != width || kind_code(ty) != 'V' {
            return Err(FileError::Format(format!(
                "the array has untyped {width}-byte elements, as bf16 and f8 arrays do, which cannot be {ty}"
            )));
        }
        if ty == ElementType::F8E5M2 && self.excludes_e5m2 {
            return Err(FileError::Format(
                "the array has a one-byte type such as f8e4m3fn (`<V1`), and not f8e5m2, which is saved as `<f1`".into(),
            ));
        }
        Ok(Literal::from_shared(shape.with_element_type(ty), self.literal.shared_bytes())?)
    }
}

/// Reads one array, and nothing after it. An array in Fortran order keeps it, as its layout.
pub fn read(mut source: impl Read) -> Result<NpyArray, FileError> {
    read_from(&mut source)
}

fn read_from(source: &mut dyn Read) -> Result<NpyArray, FileError> {
    let header = read_header(source)?;
    let invalid = || {
        FileError::Format(format!(
            "the .npy header is not valid: {:.200}",
            header.trim_end().escape_debug().to_string()
        ))
    };
    let field = |key: &str| -> Option<&str> {
        let (_, after) = header
            .split_once(&format!("'{key}'"))
            .or_else(|| header.split_once(&format!("\"{key}\"")))?;
        Some(after.trim_start().strip_prefix(':')?.trim_start())
    };

    let descr = field("descr").ok_or_else(invalid)?;
    let Some((descr, _)) =
        descr.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"']))
    else {
        return Err(FileError::Format(
            "the array has a structured NumPy type; save each field as an array of its own".into(),
        ));
    };
    if descr == "|O" {
        return Err(FileError::Format(
            "the array holds pickled Python objects, such as a dict; save each array under its own name".into(),
        ));
    }
    if descr.get(1..2).is_some_and(|kind| "US".contains(kind)) {
        return Err(FileError::Format(format!(
            "the array holds strings (NumPy type `{:.20}`)",
            descr.escape_debug().to_string()
        )));
    }
    let Some((ty, is_void)) = element_type(descr.trim_start_matches(['<', '>', '|', '='])) else {
        return Err(FileError::Format(format!(
            "NumPy type `{:.20}` is not a boolean, integer, float or complex type of XLA's",
            descr.escape_debug().to_string()
        )));
    };
    let (sizes, _) = field("shape")
        .and_then(|shape| shape.strip_prefix('(')?.split_once(')'))
        .ok_or_else(invalid)?;
    // Python 2 wrote long integers with an `L`.
    let sizes = sizes
        .split(',')
        .map(str::trim)
        .filter(|size| !size.is_empty())
        .map(|size| size.trim_end_matches('L').parse());
    let mut shape =
        ArrayShape::new(ty, &sizes.collect::<Result<Vec<_>, _>>().map_err(|_| invalid())?)?;
    match field("fortran_order") {
        Some(order) if order.starts_with("True") => {
            shape = shape.with_layout(Layout::column_major(shape.rank()))?
        }
        Some(order) if order.starts_with("False") => {}
        _ => return Err(invalid()),
    }

    let mut bytes = read_bytes(source, &shape)?;
    if descr.starts_with('>') {
        bytes.make_mut()?.chunks_exact_mut(ty.real_type().byte_size()).for_each(<[u8]>::reverse);
    }
    Ok(NpyArray {
        literal: Literal::from_shared(shape, bytes)?,
        is_void,
        excludes_e5m2: descr == "<V1",
    })
}

fn read_header(source: &mut dyn Read) -> Result<String, FileError> {
    let mut next = |len: usize| -> Result<Vec<u8>, FileError> {
        let mut bytes = Vec::new();
        (&mut *source).take(len as u64).read_to_end(&mut bytes)?;
        if bytes.len() == len {
            Ok(bytes)
        } else {
            Err(FileError::Format("the file ends inside its .npy header".into()))
        }
    };
    let length_bytes = match next(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        Some(version) => {
            return Err(FileError::Format(format!(
                ".npy version {}.{} is not known",
                version[0], version[1]
            )));
        }
        None => {
            return Err(FileError::Format(
                "this is not a .npy file: it does not start with \\x93NUMPY".into(),
            ));
        }
    };
    let length =
        next(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | u32::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(FileError::Format(format!(
            "a .npy header of {length} bytes is over the limit of {MAX_HEADER_BYTES}"
        )));
    }
    Ok(String::from_utf8_lossy(&next(length as usize)?).into_owned())
}

/// The type for a code such as `f4`, and whether it only stands in for void elements.
fn element_type(code: &str) -> Option<(ElementType, bool)> {
    match code {
        "f1" => Some((ElementType::F8E5M2, false)),
        "V1" => Some((ElementType::U8, true)),
        "V2" => Some((ElementType::U16, true)),
        _ => ElementType::ALL
            .iter()
            .find(|&&ty| code == format!("{}{}", kind_code(ty), ty.byte_size()))
            .map(|&ty| (ty, false)),
    }
}

fn kind_code(ty: ElementType) -> char {
    match ty.kind() {
        ElementKind::Pred => 'b',
        ElementKind::Signed if ty.bit_width() >= 8 => 'i',
        ElementKind::Unsigned if ty.bit_width() >= 8 => 'u',
        ElementKind::Float if ty.bit_width() >= 16 && ty != ElementType::BF16 => 'f',
        ElementKind::Complex => 'c',
        _ => 'V',
    }
}

/// Writes an array in C order, whatever its layout.
pub fn write(mut sink: impl Write, array: &Literal) -> Result<(), FileError> {
    let shape = array.array_shape()?;
    let ty = shape.element_type();
    let order = if ty.byte_size() == 1 && (kind_code(ty) != 'V' || ty == ElementType::F8E5M2) {
        '|'
    } else {
        '<'
    };
    let sizes: String = shape.dims().iter().map(|size| format!("{size}, ")).collect();
    let header = format!(
        "{{'descr': '{order}{}{}', 'fortran_order': False, 'shape': ({sizes}), }}",
        kind_code(ty),
        ty.byte_size()
    );
    // The data starts on a 64-byte boundary.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + header.len() + 1).next_multiple_of(64) - preamble;
    sink.write_all(
        &[
            MAGIC,
            &[1, 0],
            &(length as u16).to_le_bytes(),
            format!("{header:0$}\n", length - 1).as_bytes(),
        ]
        .concat(),
    )?;
    Ok(sink.write_all(array.to_row_major()?.bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scalar;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[2, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn every_type_round_trips() {
        for &ty in ElementType::ALL {
            for dims in [&[][..], &[3], &[2, 0], &[2, 3]] {
                let array = Literal::from_scalars(
                    ArrayShape::new(ty, dims).unwrap(),
                    (-1..).map(Scalar::Signed),
                )
                .unwrap();
                let mut bytes = Vec::new();
                write(&mut bytes, &array).unwrap();
                assert_eq!(read(&bytes[..]).unwrap().into_literal_as(ty).unwrap(), array);
            }
        }
    }

    #[test]
    fn big_endian_fortran_arrays_keep_their_values() {
        let bytes = file(
            "{\"shape\":(2L,2L),\"fortran_order\":True,\"descr\":\">i2\"}",
            &[0, 1, 0, 3, 0, 2, 1, 0],
        );
        assert_eq!(read(&bytes[..]).unwrap().literal, Literal::matrix(&[[1i16, 2], [3, 256]]));
    }

    #[test]
    fn the_header_tells_f8e5m2_from_the_other_one_byte_types() {
        use ElementType::{F8E4M3FN, F8E5M2};
        let type_of = |descr: &str, wanted| {
            let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ()}}");
            let array = read(&file(&header, &[0x3c])[..]).unwrap().into_literal_as(wanted);
            array.ok().map(|array| array.array_shape().unwrap().element_type())
        };
        let both = |descr| [F8E4M3FN, F8E5M2].map(|wanted| type_of(descr, wanted));
        assert_eq!(both("<f1"), [Some(F8E5M2); 2]);
        assert_eq!(both("<V1"), [Some(F8E4M3FN), None]);
        assert_eq!(both("|V1"), [Some(F8E4M3FN), Some(F8E5M2)]);

        let mut ours = Vec::new();
        write(&mut ours, &Literal::from_scalar(F8E4M3FN, 1.5.into())).unwrap();
        assert!(read(&ours[..]).unwrap().into_literal_as(F8E5M2).is_err());
    }

    #[test]
    fn bad_files_name_their_fault() {
        let error = |descr: &str, shape: &str| {
            read(
                &file(
                    &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"),
                    &[0; 3],
                )[..],
            )
            .unwrap_err()
            .to_string()
        };
        assert_eq!(
            error("'<f4'", "(2,)"),
            "the file is too short: f32[2] takes 8 bytes, but 3 remain"
        );
        assert!(error("'<c16'", "(100000000000000,)").ends_with("but 3 remain"));
        assert!(error("'|O'", "(2,)").contains("pickled Python objects"));
        assert!(error("'<U3'", "(2,)").contains("NumPy type `<U3`"));
        assert!(error("[('a', '<f4')]", "(2,)").contains("structured"));
        assert!(error("'<f4'", "(-2,)").contains("header is not valid"));
        assert!(error("'<f4'", "(4294967296, 4294967296)").contains("over the limit"));
    }
}
