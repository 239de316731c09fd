//! Attribute values.

use std::sync::Arc;

use xla_hlo::interchange::Scan;
use xla_hlo::{ArrayShape, ElementKind, ElementType, Literal, Scalar};
use xla_literal::Complex64;

use super::Parser;
use super::cursor::{Cursor, hex_bytes};
use super::types::element_type;
use crate::attribute::{Attribute, Dictionary, Tensor};
use crate::ir::{MAX_NESTING, Operation, Result, too_deep};
use crate::shardy::Shardy;

pub(super) const ELIDED: &str = "this constant's values were left out of the text; print the module with no limit on the size of \
    constants, or save it as bytecode";

/// Lifts the members of grouped attributes up among an operation's attributes, where VHLO has them.
pub(super) fn ungroup(op: &mut Operation) -> Result<()> {
    for key in
        ["dimension_numbers", "scatter_dimension_numbers", "dot_dimension_numbers", "algorithm"]
    {
        // Anything else under these names stays unread, and so is refused.
        if let Some(group @ Attribute::Dictionary(_)) = op.attributes.find(key).cloned() {
            op.find(key);
            op.adopt(group)?;
        }
    }
    Ok(())
}

impl Parser<'_> {
    /// `key = value` pairs between `open` and `close`.
    pub(super) fn entries(&mut self, open: &str, close: &str, into: &mut Dictionary) -> Result<()> {
        let entry = |parser: &mut Self| {
            let key = parser.cursor.name()?;
            into.insert(
                &key,
                if parser.cursor.eat("=") { parser.attribute()? } else { Attribute::Other },
            );
            Ok(())
        };
        self.list(open, close, entry).map(drop)
    }

    /// An attribute, with the `: type` that may follow a number.
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        self.nested(|parser| parser.attribute_value(true))
    }

    /// In an op's own syntax a colon after a number starts the op's types, so `typed` is false.
    pub(super) fn attribute_value(&mut self, typed: bool) -> Result<Attribute> {
        if let Some(definition) = self.alias() {
            if !self.attribute_aliases.contains_key(&definition.offset) {
                let value = self.elsewhere(definition, Self::attribute)?;
                if value.depth() > MAX_NESTING {
                    return Err(definition.fail(too_deep()));
                }
                self.attribute_aliases.insert(definition.offset, value);
            }
            return Ok(self.attribute_aliases[&definition.offset].clone());
        }
        match self.cursor.peek() {
            Some(b'"') => Ok(Attribute::Text(self.cursor.string()?.into())),
            Some(b'@') => {
                self.cursor.expect("@").and_then(|()| Ok(Attribute::word(&self.cursor.name()?)))
            }
            Some(b'[') => Ok(Attribute::list(self.list("[", "]", Self::attribute)?)),
            Some(b'{') => self.dictionary("{", "}"),
            Some(b'#') => self.dialect_attribute(),
            Some(b'<') => self.cursor.skip_brackets().map(|()| Attribute::Other),
            Some(b'(') if self.cursor.rest()[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                self.sub_axis()
            }
            Some(b'(') => self.cursor.skip_brackets().and_then(|()| self.function_results()),
            Some(b'!') => self.value_type().map(|_| Attribute::Other),
            Some(b'-' | b'0'..=b'9') => self.number(typed),
            _ => self.keyword_attribute(),
        }
    }

    fn dictionary(&mut self, open: &str, close: &str) -> Result<Attribute> {
        let mut entries = Dictionary::default();
        self.entries(open, close, &mut entries).map(|()| Attribute::Dictionary(Arc::new(entries)))
    }

    /// `(1)2`: the size before a part of an axis, and its own.
    fn sub_axis(&mut self) -> Result<Attribute> {
        let mut fields = Dictionary::default();
        for (before, key) in [("(", "pre_size"), (")", "size")] {
            self.cursor.expect(before)?;
            fields.insert(key, self.size_attribute()?);
        }
        Ok(Attribute::Dictionary(Arc::new(fields)))
    }

    /// The rest of a function type.
    fn function_results(&mut self) -> Result<Attribute> {
        self.cursor.expect("->")?;
        if self.cursor.at("(") { self.cursor.skip_brackets() } else { self.value_type().map(drop) }
            .map(|()| Attribute::Other)
    }

    fn number(&mut self, typed: bool) -> Result<Attribute> {
        let mut digits = self.cursor;
        let text = self.cursor.number();
        let ty = if typed && self.cursor.eat(":") {
            let start = self.cursor;
            element_type(self.cursor.word())
                .ok_or_else(|| start.expected("an integer or float type"))?
        } else if text.contains('.') {
            ElementType::F64
        } else {
            ElementType::S64
        };
        Ok(Attribute::Number(digits.element(ty)?, ty))
    }

    fn keyword_attribute(&mut self) -> Result<Attribute> {
        let start = self.cursor;
        match self.cursor.word() {
            "" => Err(start.expected("an attribute")),
            word @ ("true" | "false") => {
                Ok(Attribute::Number(Scalar::Pred(word == "true"), ElementType::Pred))
            }
            "dense" => self.dense().map(Attribute::Tensor),
            "dense_resource" => self.dense_resource().map(Attribute::Tensor),
            "array" => {
                self.cursor.expect("<")?;
                let ty = element_type(self.cursor.word())
                    .ok_or_else(|| start.fail("this array's type is not supported"))?;
                self.cursor.eat(":");
                let item =
                    |parser: &mut Self| Ok(Attribute::Number(parser.cursor.element(ty)?, ty));
                self.list("", ">", item).map(Attribute::list)
            }
            word if self.cursor.at("<") || (word == "loc" && self.cursor.at("(")) => {
                self.cursor.skip_brackets().map(|()| Attribute::Other)
            }
            word => Ok(Attribute::word(word)),
        }
    }

    /// `#stablehlo<precision HIGH>`, `#stablehlo.gather<...>`, or another dialect's, which is passed over.
    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let start = self.cursor;
        self.cursor.expect("#")?;
        let name = self.cursor.word();
        match name
            .strip_prefix("stablehlo")
            .or(name.strip_prefix("mhlo"))
            .or((name == "chlo").then_some(""))
        {
            Some("") => {
                self.cursor.expect("<")?;
                self.cursor.word();
                let member = self.cursor.word();
                self.cursor.expect(">").map(|()| Attribute::word(member))
            }
            Some(".conv") => {
                self.cursor.expect("<")?;
                if self.cursor.eat_word("raw") {
                    return self.dictionary("", ">");
                }
                let mut numbers = Dictionary::default();
                self.convolution_dimensions(&mut numbers)?;
                self.cursor.expect(">").map(|()| Attribute::Dictionary(Arc::new(numbers)))
            }
            Some(
                ".gather"
                | ".scatter"
                | ".dot"
                | ".dot_algorithm"
                | ".output_operand_alias"
                | ".channel_handle"
                | ".replica_group_mesh_axes"
                | ".axis_ref"
                | ".mesh"
                | ".mesh_axis",
            ) => self.dictionary("<", ">"),
            _ if name == "sdy" || (name.starts_with("sdy.") && self.cursor.at("<")) => {
                self.shardy_text(start)
            }
            _ if self.cursor.at("<") => self.cursor.skip_brackets().map(|()| Attribute::Other),
            _ if name.contains('.') => Ok(Attribute::Other),
            _ => Err(start.fail(format!("alias #{name} is not defined"))),
        }
    }

    /// One of Shardy's attributes, from `start` to the end of the brackets that come next.
    pub(super) fn shardy_text(&mut self, start: Cursor<'_>) -> Result<Attribute> {
        self.cursor.skip_brackets()?;
        Ok(Attribute::Shardy(Shardy::Text(
            start.rest()[..self.cursor.offset - start.offset].into(),
        )))
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    pub(super) fn convolution_dimensions(&mut self, into: &mut Dictionary) -> Result<()> {
        for (before, array, named) in [
            ("", "input", [("b", "batch"), ("f", "feature")]),
            ("x", "kernel", [("i", "input_feature"), ("o", "output_feature")]),
            ("->", "output", [("b", "batch"), ("f", "feature")]),
        ] {
            self.cursor.expect(before)?;
            let start = self.cursor;
            let labels = self.list("[", "]", |parser| Ok(parser.cursor.word()))?;
            let position = |label: &str| {
                let position = labels.iter().take(u8::MAX.into()).position(|other| *other == label);
                position
                    .map(|position| Attribute::integer(position as i64))
                    .ok_or_else(|| start.fail(format!("the {array}'s labels lack `{label}`")))
            };
            for (label, role) in named {
                into.insert(&format!("{array}_{role}_dimension"), position(label)?);
            }
            let spatial = (0..labels.len() - 2)
                .map(|i| position(&i.to_string()))
                .collect::<Result<Vec<_>>>()?;
            into.insert(&format!("{array}_spatial_dimensions"), Attribute::list(spatial));
        }
        Ok(())
    }

    /// `: type`, after the elements of the constant that is at `start`.
    pub(super) fn constant_type(&mut self, start: Cursor<'_>) -> Result<ArrayShape> {
        self.cursor.expect(":")?;
        let declared = self.value_type()?.map_err(|reason| start.fail(reason))?;
        let array = declared.shape.as_array().filter(|_| declared.bounded.is_empty());
        array.cloned().ok_or_else(|| start.fail(format!("{declared} cannot be a constant")))
    }

    /// `<elements> : type`, after the word `dense`.
    pub(super) fn dense(&mut self) -> Result<Tensor> {
        let (start, mut elements) = (self.cursor, self.cursor);
        elements.expect("<")?;
        self.cursor.skip_brackets()?;
        let shape = self.constant_type(start)?;
        if elements.at("\"") {
            let raw = hex_bytes(elements.raw_string()?);
            return Tensor::from_raw(
                shape,
                &raw.ok_or_else(|| start.fail("this constant is not hexadecimal"))?,
            )
            .map_err(|reason| start.fail(reason));
        }
        let is_listed = elements.at("[") || elements.at(">");
        let stored =
            if is_listed { shape.clone() } else { ArrayShape::scalar(shape.element_type()) };
        let mut bytes = Vec::new();
        if !elements.at(">") {
            elements.elements(shape.element_type(), stored.dims(), &mut bytes)?;
        }
        elements.expect(">")?;
        Ok(Tensor {
            shape,
            elements: Literal::from_bytes(stored, &bytes).map_err(|error| start.fail(error))?,
        })
    }
}

impl Cursor<'_> {
    fn elements(&mut self, ty: ElementType, dims: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
        let Some((&size, inner)) = dims.split_first() else {
            bytes.extend_from_slice(&self.element(ty)?.to_bits(ty).to_le_bytes()[..ty.byte_size()]);
            return Ok(());
        };
        let (start, mut count) = (*self, 0);
        self.expect("[")?;
        while !self.eat("]") {
            self.expect(if count == 0 { "" } else { "," })?;
            self.elements(ty, inner, bytes)?;
            count += 1;
        }
        if count == size || (count == 0 && dims.contains(&0)) {
            Ok(())
        } else {
            Err(start.fail(format!("{size} entries are needed here, but there are {count}")))
        }
    }

    fn element(&mut self, ty: ElementType) -> Result<Scalar> {
        let start = *self;
        if ty.is_complex() {
            let mut part = |before| {
                self.expect(before).and_then(|()| self.element(ty.real_type())).map(Scalar::to_f64)
            };
            let value = Complex64::new(part("(")?, part(",")?);
            return self.expect(")").map(|()| Scalar::Complex(value));
        }
        let text = self.number();
        let width = ty.bit_width();
        // A hexadecimal number gives the bits, and a signless integer may be written as signed or as unsigned.
        let from_bits = |bits: i128| {
            (-(1 << (width - 1))..1 << width)
                .contains(&bits)
                .then(|| Scalar::from_bits(ty, bits as u128))
        };
        let value = match (text, ty.kind()) {
            ("true" | "false", ElementKind::Pred) => Some(Scalar::Pred(text == "true")),
            _ if text.starts_with("0x") => {
                i128::from_str_radix(&text[2..], 16).ok().and_then(from_bits)
            }
            _ if ty == ElementType::F32 => text.parse::<f32>().ok().map(Scalar::from),
            (_, ElementKind::Float) => {
                text.parse().ok().map(|value| Scalar::Float(value).convert(ty))
            }
            _ => text
                .parse()
                .ok()
                .filter(|&value| value >= 0 || !ty.is_unsigned())
                .and_then(from_bits),
        };
        value.ok_or_else(|| start.expected(&format!("a value of type {ty}")))
    }
}
