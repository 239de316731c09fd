//! The file's attributes, types and locations, each decoded when it is first used.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_hlo::ElementType::{self, *};
use xla_hlo::interchange::Declared;
use xla_hlo::{ElementKind, Scalar, Shape, Source};

use super::reader::Reader;
use crate::attribute::{Attribute, Dictionary, Tensor, type_name};
use crate::ir::{MAX_NESTING, Result, location_text, too_deep};
use crate::types::{
    DYNAMIC_SHAPES, QUANTISED_TYPES, Type, of_element, scalar_type, tensor_type, tuple_type,
};

/// VHLO's type codes.
const ELEMENT_TYPES: &[(usize, ElementType)] = &[
    (0, Pred),
    (2, BF16),
    (3, F16),
    (4, F32),
    (5, F64),
    (6, F8E4M3FN),
    (7, F8E5M2),
    (9, S64),
    (10, S4),
    (11, S8),
    (12, S16),
    (13, S32),
    (14, S64),
    (15, U4),
    (16, U8),
    (17, U16),
    (18, U32),
    (19, U64),
    (27, F8E4M3FNUZ),
    (28, F8E5M2FNUZ),
    (29, F8E4M3B11FNUZ),
    (31, S2),
    (32, U2),
    (35, F8E4M3),
    (36, F8E3M4),
    (37, F4E2M1FN),
    (40, F8E8M0FNU),
];

/// VHLO's attribute codes for enumerations, and their members by number.
const ENUMERATIONS: &[(usize, &[&str])] = &[
    (3, &["EQ", "NE", "GE", "GT", "LE", "LT"]),
    (4, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
    (7, &["FFT", "IFFT", "RFFT", "IRFFT"]),
    (12, &["DEFAULT", "THREE_FRY", "PHILOX"]),
    (13, &["", "UNIFORM", "NORMAL"]),
    (16, &["", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
];

/// An entry's dialect and bytes. The dialect is empty if the entry is stored as text, which nothing here needs.
type Encoded<'a> = (&'a str, Reader<'a>);

pub(super) struct Entries<'a> {
    strings: Vec<Arc<[u8]>>,
    encoded_attributes: Vec<Encoded<'a>>,
    encoded_types: Vec<Encoded<'a>>,
    attributes: FxHashMap<usize, Attribute>,
    types: FxHashMap<usize, Type>,
    locations: FxHashMap<usize, Option<Arc<Source>>>,
}

impl<'a> Entries<'a> {
    pub fn new(
        mut sizes: Reader<'a>,
        mut data: Reader<'a>,
        dialects: &[&'a str],
        strings: Vec<&'a [u8]>,
    ) -> Result<Self> {
        let (attribute_count, _type_count) = (sizes.index()?, sizes.index()?);
        let mut encoded_attributes = Vec::new();
        while !sizes.rest.is_empty() {
            let dialect = *sizes.entry(dialects)?;
            encoded_attributes.extend(sizes.list(|sizes| {
                let (size, is_binary) = sizes.flagged()?;
                Ok((if is_binary { dialect } else { "" }, data.take(size)?))
            })?);
        }
        let encoded_types =
            encoded_attributes.split_off(attribute_count.min(encoded_attributes.len()));
        Ok(Self {
            strings: strings.into_iter().map(Arc::from).collect(),
            encoded_attributes,
            encoded_types,
            attributes: FxHashMap::default(),
            types: FxHashMap::default(),
            locations: FxHashMap::default(),
        })
    }

    pub fn next_type(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Type> {
        reader.index().and_then(|index| self.value_type(reader, index, depth))
    }

    pub fn next_attribute(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Attribute> {
        reader.index().and_then(|index| self.attribute(reader, index, depth))
    }

    pub fn next_string(&self, reader: &mut Reader<'a>) -> Result<Attribute> {
        Ok(Attribute::Text(Arc::clone(reader.entry(&self.strings)?)))
    }

    pub fn value_type(&mut self, user: &Reader<'a>, index: usize, depth: usize) -> Result<Type> {
        if !self.types.contains_key(&index) {
            let ty = match open(user, &self.encoded_types, index, depth)? {
                ("vhlo", mut reader) => self.vhlo_type(&mut reader, depth + 1)?,
                ("builtin", mut reader) => builtin_type(&mut reader)?,
                _ => Err("a type of another dialect is not supported".into()),
            };
            self.types.insert(index, ty);
        }
        Ok(self.types[&index].clone())
    }

    fn vhlo_type(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Type> {
        Ok(match reader.index()? {
            1 => scalar_type(self.next_type(reader, depth)?).and_then(|part| {
                part.complex_type()
                    .map(of_element)
                    .ok_or_else(|| format!("type complex<{part}> is not supported").into())
            }),
            code @ (20 | 21) => {
                let bounds = if code == 21 { self.bounds(reader, depth)? } else { Vec::new() };
                let sizes = optional_sizes(reader)?;
                tensor_type(self.next_type(reader, depth)?, &sizes, &bounds)
            }
            22 => Ok(Shape::Token.into()),
            23 => tuple_type(reader.list(|reader| self.next_type(reader, depth))?),
            24 | 30 => Err(QUANTISED_TYPES.into()),
            25 => Err(DYNAMIC_SHAPES.into()),
            38 => Err("type f6E2M3FN is not supported".into()),
            39 => Err("type f6E3M2FN is not supported".into()),
            code => ELEMENT_TYPES
                .iter()
                .find(|(known, _)| *known == code)
                .map(|&(_, ty)| of_element(ty))
                .ok_or_else(|| format!("VHLO type {code} is not supported").into()),
        })
    }

    /// The bounds in the encoding of a tensor. Any other encoding has none.
    fn bounds(&self, reader: &mut Reader<'a>, depth: usize) -> Result<Vec<Option<usize>>> {
        const TYPE_EXTENSIONS: usize = 18;
        let index = reader.index()?;
        let (dialect, mut encoding) = open(reader, &self.encoded_attributes, index, depth)?;
        if dialect == "vhlo" && encoding.index()? == TYPE_EXTENSIONS {
            optional_sizes(&mut encoding)
        } else {
            Ok(Vec::new())
        }
    }

    /// A type as an attribute: the name that text gives it. The type "none" stands for an attribute that is not given.
    fn type_attribute(&self, reader: &mut Reader<'a>, depth: usize) -> Result<Attribute> {
        const NONE: usize = 33;
        const TF32: usize = 34;
        let index = reader.index()?;
        let ("vhlo", mut ty) = open(reader, &self.encoded_types, index, depth)? else {
            return Ok(Attribute::Other);
        };
        Ok(match ty.index()? {
            NONE => Attribute::Absent,
            TF32 => Attribute::word("tf32"),
            code => match ELEMENT_TYPES.iter().find(|(known, _)| *known == code) {
                Some(&(_, ty)) => Attribute::word(&type_name(ty)),
                None => Attribute::Other,
            },
        })
    }

    pub fn attribute(
        &mut self,
        user: &Reader<'a>,
        index: usize,
        depth: usize,
    ) -> Result<Attribute> {
        if !self.attributes.contains_key(&index) {
            let attribute = match open(user, &self.encoded_attributes, index, depth)? {
                (dialect @ ("vhlo" | "builtin"), mut reader) => {
                    self.decode_attribute(dialect, &mut reader, depth + 1)?
                }
                ("sdy", mut reader) => self.shardy_attribute(&mut reader, depth + 1)?,
                _ => Attribute::Other,
            };
            if attribute.depth() > MAX_NESTING {
                return Err(user.fail(too_deep()));
            }
            self.attributes.insert(index, attribute);
        }
        Ok(self.attributes[&index].clone())
    }

    fn decode_attribute(
        &mut self,
        dialect: &str,
        reader: &mut Reader<'a>,
        depth: usize,
    ) -> Result<Attribute> {
        Ok(match (dialect, reader.index()?) {
            ("vhlo", 1) | ("builtin", 0) => {
                Attribute::list(reader.list(|reader| self.next_attribute(reader, depth))?)
            }
            ("vhlo", 2) => Attribute::Number(Scalar::Pred(reader.varint()? != 0), Pred),
            ("vhlo", 6) | ("builtin", 1) => {
                let mut entries = Dictionary::default();
                let entry = |reader: &mut Reader<'a>| {
                    let key = self.next_attribute(reader, depth)?;
                    let key = key
                        .as_str()
                        .filter(|key| key.len() <= u8::MAX.into())
                        .ok_or_else(|| reader.fail("an attribute has an invalid name"))?;
                    entries.insert(key, self.next_attribute(reader, depth)?);
                    Ok(())
                };
                reader.list(entry)?;
                Attribute::Dictionary(Arc::new(entries))
            }
            ("vhlo", 8 | 9) | ("builtin", 8) => match self.next_type(reader, depth)? {
                Ok(Declared { shape: Shape::Array(shape), .. }) => {
                    let ty = shape.element_type();
                    let bits = if ty.bit_width() <= 8 {
                        reader.byte()?.into()
                    } else {
                        reader.signed()?
                    };
                    Attribute::Number(Scalar::from_bits(ty, bits as u128), ty)
                }
                _ => Attribute::Other,
            },
            ("vhlo", 14) | ("builtin", 2) => self.next_string(reader)?,
            ("vhlo", code @ 21..=25) => self.mesh_attribute(code, reader, depth)?,
            ("builtin", 4) => self.next_attribute(reader, depth)?,
            ("vhlo", 15) => {
                match self.next_type(reader, depth)?.map_err(|reason| reader.fail(reason))?.shape {
                    Shape::Array(shape) => Attribute::Tensor(
                        Tensor::from_raw(shape, reader.blob()?.rest)
                            .map_err(|reason| reader.fail(reason))?,
                    ),
                    other => return Err(reader.fail(format!("{other} cannot be a constant"))),
                }
            }
            ("vhlo", 17) => self.type_attribute(reader, depth)?,
            // A custom call's API version, and one of its aliases.
            ("vhlo", 5) => Attribute::integer(reader.varint()? as i64),
            ("vhlo", 10) => {
                let number = |reader: &mut Reader<'a>| reader.signed().map(Attribute::integer);
                let mut alias = Dictionary::default();
                alias.insert("output_tuple_indices", Attribute::list(reader.list(number)?));
                alias.insert("operand_index", number(reader)?);
                alias.insert("operand_tuple_indices", Attribute::list(reader.list(number)?));
                Attribute::Dictionary(Arc::new(alias))
            }
            ("vhlo", code) => match ENUMERATIONS.iter().find(|(known, _)| *known == code) {
                Some((_, members)) => Attribute::word(reader.entry(members)?),
                None => Attribute::Other,
            },
            _ => Attribute::Other,
        })
    }

    /// An operation's name and the innermost line of the user's source. A location that cannot be followed is dropped.
    pub fn location(&mut self, index: usize, depth: usize) -> Option<Arc<Source>> {
        if !self.locations.contains_key(&index) {
            let source = self.decode_location(index, depth).unwrap_or(None);
            self.locations.insert(index, source);
        }
        self.locations[&index].clone()
    }

    fn decode_location(&mut self, index: usize, depth: usize) -> Result<Option<Arc<Source>>> {
        const CALL_SITE: usize = 10;
        const FILE_LINE_COLUMN: usize = 11;
        const FUSED: usize = 12;
        const FUSED_WITH_METADATA: usize = 13;
        const NAME: usize = 14;
        const FILE_RANGE: usize = 22;
        let ("builtin", mut reader) =
            open(&Reader::default(), &self.encoded_attributes, index, depth)?
        else {
            return Ok(None);
        };
        let mut text = |reader: &mut Reader<'a>| {
            Ok(location_text(self.next_attribute(reader, depth)?.as_str().unwrap_or_default()))
        };
        let (name, inner) = match reader.index()? {
            CALL_SITE => (None, reader.index()?),
            FUSED | FUSED_WITH_METADATA => {
                (None, reader.list(Reader::index)?.first().copied().unwrap_or(usize::MAX))
            }
            NAME => (Some(text(&mut reader)?), reader.index()?),
            code @ (FILE_LINE_COLUMN | FILE_RANGE) => {
                let file = text(&mut reader)?;
                let numbers = if code == FILE_RANGE {
                    reader.list(Reader::index)?
                } else {
                    vec![reader.index()?, reader.index()?]
                };
                let [line, column] =
                    [0, 1].map(|i| numbers.get(i).map_or(0, |&number| number as u32));
                return Ok(Some(Arc::new(Source { file, line, column, ..Source::default() })));
            }
            _ => return Ok(None),
        };
        let inner = self.location(inner, depth + 1);
        Ok(name
            .map(|op_name| {
                Arc::new(Source { op_name, ..inner.as_deref().cloned().unwrap_or_default() })
            })
            .or(inner))
    }
}

/// Entry `index`, to be decoded `depth` entries deep. An entry that contains itself meets the limit.
fn open<'a>(
    user: &Reader<'a>,
    table: &[Encoded<'a>],
    index: usize,
    depth: usize,
) -> Result<Encoded<'a>> {
    if depth > MAX_NESTING {
        return Err(user.fail(too_deep()));
    }
    user.lookup(table, index).copied()
}

/// A size that is not known is stored as a negative one.
fn optional_sizes(reader: &mut Reader<'_>) -> Result<Vec<Option<usize>>> {
    reader.list(|reader| Ok(reader.signed()?.try_into().ok()))
}

/// Only the integer types, which the module's own attributes have.
fn builtin_type(reader: &mut Reader<'_>) -> Result<Type> {
    let width = if reader.index()? == 0 { reader.index()? >> 2 } else { 0 };
    let ty = if width == 1 {
        Some(Pred)
    } else {
        ElementType::of_width(ElementKind::Signed, width as u32)
    };
    Ok(ty.map(of_element).ok_or_else(|| "a builtin type is not supported here".into()))
}
