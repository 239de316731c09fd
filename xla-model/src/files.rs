//! Reading files of arrays.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use xla_literal::packed::PackedLiteralReader;
use xla_literal::{Bytes, ElementType, Literal, npy, npz, safetensors};

/// Raw data has no header to know it by, so its name must say what it is.
pub const PACKED_EXTENSIONS: [&str; 3] = ["bin", "raw", "data"];

/// What one file holds.
pub enum Contents {
    /// Arrays for the next parameters, each with its name in the file, if it has one.
    InOrder(Vec<(Option<String>, Array)>),
    /// Arrays for the parameters of the same names.
    Named {
        arrays: Vec<(String, Array)>,
        /// Whether the file has nothing else, and so must have one that fits.
        is_all: bool,
    },
    /// Bytes for the next parameters, which give them their shapes.
    Packed(PackedLiteralReader<Box<dyn Source>>),
}

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub enum Array {
    Typed(Literal),
    /// One that could not be read is an error only if it is used.
    NumPy(npz::Entry),
}

impl Array {
    /// NumPy has no name for bf16 or the f8 types, so such an array takes the type that is `wanted`.
    pub fn into_literal(self, wanted: ElementType) -> Result<Literal> {
        Ok(match self {
            Self::Typed(literal) => literal,
            Self::NumPy(array) => {
                let array = array?;
                // Only one such type has two bytes.
                let is_bf16 =
                    array.is_void && array.literal.array_shape()?.element_type().byte_size() == 2;
                array.into_literal_as(if is_bf16 { ElementType::BF16 } else { wanted })?
            }
        })
    }
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Reads a file, or standard input for `-`. An archive may have arrays both with and without names.
pub fn read(path: &Path) -> Result<Vec<Contents>> {
    let is_file = path != "-" && path.is_file();
    let mut source: Box<dyn Source> = match is_file {
        true => Box::new(BufReader::new(File::open(path)?)),
        // A pipe cannot be read twice.
        false => Box::new(Cursor::new(read_whole(path)?)),
    };
    let mut head = Vec::new();
    source.by_ref().take(9).read_to_end(&mut head)?;
    source.rewind()?;
    let is_packed = PACKED_EXTENSIONS.contains(&&*extension(path));
    match Format::of(&head) {
        Some(Format::Npy) => {
            Ok(vec![Contents::InOrder(vec![(None, Array::NumPy(Ok(npy::read(source)?)))])])
        }
        Some(Format::Npz) => by_name_or_number(npz::read_each(source)?, Array::NumPy),
        Some(Format::Pickled) => bail!(npz::PYTORCH_CHECKPOINT),
        _ if is_packed => Ok(vec![Contents::Packed(PackedLiteralReader::new(source))]),
        Some(Format::Safetensors) if is_file => {
            by_name_or_number(safetensors::open(path)?, Array::Typed)
        }
        Some(Format::Safetensors) => {
            let mut bytes = Vec::new();
            source.read_to_end(&mut bytes)?;
            by_name_or_number(safetensors::read(Bytes::from_owner(bytes))?, Array::Typed)
        }
        None => bail!(
            "this is not an .npy, .npz or .safetensors file; packed raw data must be named .{}",
            PACKED_EXTENSIONS.join(" or .")
        ),
    }
}

/// All of a file, or of standard input for `-`.
pub fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

/// The formats of arrays that can be told by their first bytes.
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    /// A checkpoint as PyTorch wrote them before version 1.6. Later ones are zip archives.
    Pickled,
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            _ if head.starts_with(npy::MAGIC) => Some(Self::Npy),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Npz),
            // A pickle of PyTorch's magic number.
            [0x80, 2, 0x8a, 10, 0x6c, 0xfc, 0x9c, 0x46, 0xf9, ..] => Some(Self::Pickled),
            // The length of a header, and the start of its JSON.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Self::Safetensors),
            _ => None,
        }
    }
}

fn by_name_or_number<T>(arrays: Vec<(String, T)>, wrap: fn(T) -> Array) -> Result<Vec<Contents>> {
    let number = |name: &str| name.strip_prefix("arr_")?.parse::<usize>().ok();
    let arrays = arrays.into_iter().map(|(name, array)| (name, wrap(array)));
    let (mut numbered, named): (Vec<_>, Vec<_>) =
        arrays.partition(|(name, _)| number(name).is_some());
    numbered.sort_by_key(|(name, _)| number(name));
    for (position, (name, _)) in numbered.iter().enumerate() {
        ensure!(number(name) == Some(position), "it has {name} where arr_{position} should be");
    }
    let is_all = numbered.is_empty();
    let in_order = numbered.into_iter().map(|(name, array)| (Some(name), array)).collect();
    let named = (!named.is_empty()).then_some(Contents::Named { arrays: named, is_all });
    Ok(named.into_iter().chain([Contents::InOrder(in_order)]).collect())
}
