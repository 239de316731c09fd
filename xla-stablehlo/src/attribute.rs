//! Attribute values, and the views of them that the translation takes.

use std::sync::Arc;

use xla_hlo::{ArrayShape, Dims, ElementKind, ElementType, Literal, Scalar};
use xla_literal::Bytes;

use crate::shardy::Shardy;

/// What the targets and configurations of a program's custom calls may come to. Each call gets a copy of its own.
pub(crate) const MAX_CUSTOM_CALL_BYTES: usize = 1 << 26;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    /// A number or boolean, with its type.
    Number(Scalar, ElementType),
    /// A string, a symbol, or the name of a type or of an enumeration's member.
    Text(Arc<[u8]>),
    /// The items, and their [`depth`](Self::depth).
    List(Arc<[Attribute]>, usize),
    Dictionary(Arc<Dictionary>),
    Tensor(Tensor),
    Shardy(Shardy),
    /// An optional attribute that is not given.
    Absent,
    /// Something that no translation reads.
    Other,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Dictionary {
    entries: Vec<(Arc<str>, Attribute)>,
    depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub shape: ArrayShape,
    /// Of that shape, or a scalar that every element equals.
    pub elements: Literal,
}

impl Dictionary {
    pub fn find(&self, key: &str) -> Option<&Attribute> {
        self.entry(key).map(|(_, value)| value)
    }

    /// The value of `key`, and its position.
    pub fn entry(&self, key: &str) -> Option<(usize, &Attribute)> {
        let position = self.keys().position(|name| name == key)?;
        Some((position, &self.entries[position].1))
            .filter(|(_, value)| !matches!(value, Attribute::Absent))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.entries.iter().map(|(key, value)| (&**key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(key, _)| &**key)
    }

    pub fn insert(&mut self, key: &str, value: Attribute) {
        self.depth = self.depth.max(value.depth());
        self.entries.push((key.into(), value));
    }

    /// Like [`insert`](Self::insert), in place of any value that `key` has.
    pub fn set(&mut self, key: &str, value: Attribute) {
        self.entries.retain(|(own, _)| &**own != key);
        self.insert(key, value);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}

impl Tensor {
    /// From bytes in MLIR's raw form that other tensors may have too.
    pub fn from_shared(shape: ArrayShape, bytes: Bytes) -> Result<Self, String> {
        if bytes.len() != shape.byte_size() {
            return Self::from_raw(shape, &bytes);
        }
        let elements =
            Literal::from_shared(shape.clone(), bytes).map_err(|error| error.to_string())?;
        Ok(Self { shape, elements })
    }

    /// From MLIR's raw form: little-endian elements, just one for a splat, and booleans packed from the low bit up.
    pub fn from_raw(shape: ArrayShape, raw: &[u8]) -> Result<Self, String> {
        let (ty, count) = (shape.element_type(), shape.element_count());
        let elements = if raw.len() == shape.byte_size() {
            Literal::from_bytes(shape.clone(), raw)
        } else if ty == ElementType::Pred && raw.len() == count.div_ceil(8) {
            Literal::from_scalars(
                shape.clone(),
                (0..count).map(|i| Scalar::Pred(raw[i / 8] >> (i % 8) & 1 == 1)),
            )
        } else if raw.len() == ty.byte_size() {
            Literal::from_bytes(ArrayShape::scalar(ty), raw)
        } else {
            return Err(format!("{} bytes of data do not make {shape}", raw.len()));
        };
        Ok(Self { shape, elements: elements.map_err(|error| error.to_string())? })
    }
}

impl Attribute {
    pub fn integer(value: i64) -> Self {
        Self::Number(Scalar::Signed(value), ElementType::S64)
    }

    pub fn list(items: impl Into<Arc<[Self]>>) -> Self {
        let items = items.into();
        let depth = items.iter().map(Self::depth).max().unwrap_or(0);
        Self::List(items, depth)
    }

    /// The levels of lists and dictionaries. Shared parts let it exceed the depth at which they are read.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(_, depth) => 1 + depth,
            Self::Dictionary(entries) => 1 + entries.depth,
            _ => 0,
        }
    }

    pub fn word(word: &str) -> Self {
        Self::Text(word.as_bytes().into())
    }

    pub fn as_scalar(&self) -> Option<Scalar> {
        if let Self::Number(value, _) = self { Some(*value) } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        self.as_scalar()?.as_integer()?.try_into().ok()
    }

    pub fn as_size(&self) -> Option<usize> {
        self.as_integer()?.try_into().ok()
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.as_integer().map(|value| value != 0)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attribute]> {
        if let Self::List(items, _) = self { Some(items) } else { None }
    }

    pub fn as_dictionary(&self) -> Option<&Dictionary> {
        if let Self::Dictionary(entries) = self { Some(entries) } else { None }
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The integers of a tensor, a list or a list of pairs, flattened.
    pub fn as_integers(&self) -> Option<Vec<i64>> {
        /// Far above two for each dimension. A splat could otherwise ask for any amount of memory.
        const MAX_COUNT: usize = 1 << 12;
        match self {
            Self::Tensor(Tensor { shape, elements }) if shape.element_count() <= MAX_COUNT => {
                elements
                    .scalars()
                    .cycle()
                    .take(shape.element_count())
                    .map(|value| value.as_integer()?.try_into().ok())
                    .collect()
            }
            Self::List(items, _) => {
                let leaves = items
                    .iter()
                    .flat_map(|item| item.as_list().unwrap_or(std::slice::from_ref(item)));
                leaves.take(MAX_COUNT).map(Self::as_integer).collect()
            }
            _ => None,
        }
    }

    pub fn as_sizes(&self) -> Option<Dims> {
        self.as_integers()?.into_iter().map(|value| value.try_into().ok()).collect()
    }

    /// A custom call's configuration: a string as it is, and a dictionary in MLIR's syntax, as XLA keeps it.
    pub fn as_backend_config(&self) -> Option<Vec<u8>> {
        if let Self::Text(bytes) = self {
            return Some(bytes.to_vec());
        }
        let mut text = String::new();
        self.write(&mut text).map(|()| text.into_bytes())
    }

    /// `None` for a value with no text here, or one that shared parts make too long.
    fn write(&self, text: &mut String) -> Option<()> {
        match self {
            Self::Number(value, ElementType::Pred) => *text += &value.is_nonzero().to_string(),
            Self::Number(value, ty) if !is_finite(*value) => {
                *text += &format!("0x{:X} : {}", value.to_bits(*ty), type_name(*ty))
            }
            Self::Number(value, ty) => {
                *text += &format!("{} : {}", value.display(*ty), type_name(*ty))
            }
            Self::Text(bytes) => {
                let escape = |&byte: &u8| {
                    if (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte) {
                        char::from(byte).to_string()
                    } else {
                        format!("\\{byte:02X}")
                    }
                };
                *text += &format!("\"{}\"", bytes.iter().map(escape).collect::<String>());
            }
            Self::List(items, _) => {
                text.push('[');
                for (i, item) in items.iter().enumerate() {
                    *text += if i == 0 { "" } else { ", " };
                    item.write(text)?;
                }
                text.push(']');
            }
            Self::Dictionary(entries) => {
                text.push('{');
                for (i, (key, value)) in entries.entries.iter().enumerate() {
                    *text += if i == 0 { "" } else { ", " };
                    if key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                        && key.bytes().all(|c| c.is_ascii_alphanumeric() || b"_.$".contains(&c))
                    {
                        *text += key;
                    } else {
                        Self::word(key).write(text)?;
                    }
                    *text += " = ";
                    value.write(text)?;
                }
                text.push('}');
            }
            Self::Tensor(Tensor { shape, elements }) => {
                let sizes: String = shape.dims().iter().map(|size| format!("{size}x")).collect();
                let elements = if elements.scalars().all(is_finite) {
                    elements.display_elements().to_string().replace('{', "[").replace('}', "]")
                } else {
                    let digits = elements.bytes().iter().map(|byte| format!("{byte:02X}"));
                    format!("\"0x{}\"", digits.collect::<String>())
                };
                *text += &format!(
                    "dense<{elements}> : tensor<{sizes}{}>",
                    type_name(shape.element_type())
                );
            }
            Self::Absent | Self::Other | Self::Shardy(_) => *text += "unit",
        }
        (text.len() <= MAX_CUSTOM_CALL_BYTES).then_some(())
    }
}

/// MLIR has no words for the others, only their bits.
fn is_finite(value: Scalar) -> bool {
    value.to_complex().is_finite()
}

pub(crate) fn type_name(ty: ElementType) -> String {
    match ty.kind() {
        ElementKind::Pred | ElementKind::Signed => format!("i{}", ty.bit_width()),
        ElementKind::Unsigned => format!("ui{}", ty.bit_width()),
        ElementKind::Float if ty.bit_width() <= 8 => format!("f{}", ty.name()[1..].to_uppercase()),
        ElementKind::Float => ty.name().into(),
        ElementKind::Complex => format!("complex<{}>", ty.real_type()),
    }
}
