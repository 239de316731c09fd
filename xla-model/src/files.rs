//! Reading files of arrays.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use xla_literal::packed::{EXTENSIONS, PackedLiteralReader};
use xla_literal::{Bytes, FileError, npy, npz, safetensors};

use crate::Input;
use crate::error::{Result, bad_file};

/// What one file holds.
pub enum Contents {
    /// Arrays for the next parameters, each with its name in the file, if it has one.
    InOrder(Vec<(Option<String>, Input)>),
    /// Arrays for the parameters of the same names.
    Named {
        arrays: Vec<(String, Input)>,
        /// Whether the file has nothing else, and so must have one that fits.
        is_all: bool,
    },
    /// Bytes for the next parameters, which give them their shapes.
    Packed(Packed),
}

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub type Packed = PackedLiteralReader<Box<dyn Source>>;

/// Reads a file, or standard input for `-`. An archive may have arrays both with and without names.
pub fn read(path: &Path) -> Result<Vec<Contents>> {
    let is_file = path != "-" && path.is_file();
    let (source, head) = open(path, is_file).map_err(bad_file)?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match Format::of(&head) {
        Some(Format::Npy) => {
            let array = Input::of_numpy(Ok(npy::read(source).map_err(bad_file)?));
            Ok(vec![Contents::InOrder(vec![(None, array)])])
        }
        Some(Format::Npz) => by_name_or_number(npz::read_each(source), Input::of_numpy),
        Some(Format::Pickled) => Err(bad_file(npz::PYTORCH_CHECKPOINT)),
        _ if EXTENSIONS.contains(&&*extension) => Ok(vec![Contents::Packed(Packed::new(source))]),
        Some(Format::Safetensors) if is_file => {
            by_name_or_number(safetensors::open(path), Input::from)
        }
        Some(Format::Safetensors) => {
            let bytes = read_to_end(source).map_err(bad_file)?;
            by_name_or_number(safetensors::read(Bytes::from_owner(bytes)), Input::from)
        }
        None => Err(bad_file(format_args!(
            "this is not an .npy, .npz or .safetensors file; packed raw data must be named .{}",
            EXTENSIONS.join(" or .")
        ))),
    }
}

/// The file, and its first bytes.
fn open(path: &Path, is_file: bool) -> io::Result<(Box<dyn Source>, Vec<u8>)> {
    let mut source: Box<dyn Source> = match is_file {
        true => Box::new(BufReader::new(File::open(path)?)),
        // A pipe cannot be read twice.
        false if path == "-" => Box::new(Cursor::new(read_to_end(io::stdin())?)),
        false => Box::new(Cursor::new(std::fs::read(path)?)),
    };
    let head = read_to_end(source.by_ref().take(9))?;
    source.rewind()?;
    Ok((source, head))
}

fn read_to_end(mut source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map(|_| bytes)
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

fn by_name_or_number<T>(
    arrays: Result<Vec<(String, T)>, FileError>,
    wrap: fn(T) -> Input,
) -> Result<Vec<Contents>> {
    let number = |name: &str| name.strip_prefix("arr_")?.parse::<usize>().ok();
    let arrays = arrays.map_err(bad_file)?.into_iter().map(|(name, array)| (name, wrap(array)));
    let (mut numbered, named): (Vec<_>, Vec<_>) =
        arrays.partition(|(name, _)| number(name).is_some());
    numbered.sort_by_key(|(name, _)| number(name));
    for (position, (name, _)) in numbered.iter().enumerate() {
        if number(name) != Some(position) {
            return Err(bad_file(format_args!("it has {name} where arr_{position} should be")));
        }
    }
    let is_all = numbered.is_empty();
    let in_order = numbered.into_iter().map(|(name, array)| (Some(name), array)).collect();
    let named = (!named.is_empty()).then_some(Contents::Named { arrays: named, is_all });
    Ok(named.into_iter().chain([Contents::InOrder(in_order)]).collect())
}
