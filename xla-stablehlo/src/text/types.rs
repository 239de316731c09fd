//! Types.

use xla_hlo::interchange::Scan;
use xla_hlo::{ElementType, Shape};

use super::Parser;
use crate::ir::Result;
use crate::types::{DYNAMIC_SHAPES, QUANTISED_TYPES, Type, of_element, tensor_type, tuple_type};

/// The element type that MLIR spells `name`, if it is not complex.
pub(crate) fn element_type(name: &str) -> Option<ElementType> {
    match name {
        "i1" => Some(ElementType::Pred),
        "index" => Some(ElementType::S64),
        _ if name.starts_with("ui") => ElementType::from_name(&format!("u{}", &name[2..])),
        _ if name.starts_with(['i', 's']) => {
            ElementType::from_name(&format!("s{}", name.trim_start_matches('s').strip_prefix('i')?))
        }
        _ => ElementType::from_name(&name.to_ascii_lowercase()).filter(|ty| ty.is_float()),
    }
}

impl Parser<'_> {
    pub(super) fn value_type(&mut self) -> Result<Type> {
        if let Some(definition) = self.alias() {
            if !self.type_aliases.contains_key(&definition.offset) {
                let ty = self.elsewhere(definition, Self::value_type)?;
                self.type_aliases.insert(definition.offset, ty);
            }
            return Ok(self.type_aliases[&definition.offset].clone());
        }
        let start = self.cursor;
        self.cursor.eat("!");
        let name = self.cursor.word();
        Ok(match name {
            "" => return Err(start.expected("a type")),
            "tensor" => self.nested(Self::tensor)?,
            "tuple" => tuple_type(self.list("<", ">", |parser| parser.nested(Self::value_type))?),
            "complex" => {
                self.cursor.expect("<")?;
                let part = self.cursor.word();
                self.cursor.expect(">")?;
                element_type(part)
                    .and_then(ElementType::complex_type)
                    .map(of_element)
                    .ok_or_else(|| format!("type complex<{part}> is not supported").into())
            }
            "stablehlo.token" | "mhlo.token" => Ok(Shape::Token.into()),
            _ => {
                if self.cursor.at("<") {
                    self.cursor.skip_brackets()?;
                }
                let reason = || {
                    if name.starts_with("quant.") {
                        QUANTISED_TYPES.into()
                    } else {
                        format!("type {name} is not supported").into()
                    }
                };
                element_type(name).map(of_element).ok_or_else(reason)
            }
        })
    }

    /// `<2x3xf32>`, or `<?x3xf32, #stablehlo.bounds<8, ?>>`.
    fn tensor(&mut self) -> Result<Type> {
        let (start, mut sizes) = (self.cursor, Vec::new());
        self.cursor.expect("<")?;
        while self.cursor.peek().is_some_and(|c| c.is_ascii_digit() || c == b'?') {
            sizes.push(self.optional_size()?);
            self.cursor.expect("x")?;
        }
        let element =
            if self.cursor.at("*") { Err(DYNAMIC_SHAPES.into()) } else { self.value_type()? };
        let bounds = if self.cursor.eat(",") { self.bounds()? } else { Vec::new() };
        if !self.cursor.eat(">") {
            self.cursor = start;
            self.cursor.skip_brackets()?;
        }
        Ok(tensor_type(element, &sizes, &bounds))
    }

    fn optional_size(&mut self) -> Result<Option<usize>> {
        if self.cursor.eat("?") { Ok(None) } else { self.cursor.size().map(Some) }
    }

    /// The bounds in a tensor's encoding. Any other encoding has none, and is left unread.
    fn bounds(&mut self) -> Result<Vec<Option<usize>>> {
        if let Some(definition) = self.alias() {
            return self.elsewhere(definition, Self::bounds);
        }
        if self.cursor.eat("#stablehlo.bounds") {
            return self.list("<", ">", Self::optional_size);
        }
        if !self.cursor.eat("#stablehlo.type_extensions")
            && !self.cursor.eat("#mhlo.type_extensions")
        {
            return Ok(Vec::new());
        }
        ["<", "bounds", "="].into_iter().try_for_each(|token| self.cursor.expect(token))?;
        let bounds = self.list("[", "]", Self::optional_size)?;
        self.cursor.expect(">").map(|()| bounds)
    }

    /// One type, several with commas, or several in parentheses.
    pub(super) fn types(&mut self) -> Result<Vec<Type>> {
        if self.cursor.at("(") {
            return self.list("(", ")", Self::value_type);
        }
        let mut types = vec![self.value_type()?];
        while self.cursor.eat(",") {
            types.push(self.value_type()?);
        }
        Ok(types)
    }

    /// The types after an arrow. With no arrow, the last `count` of those that are listed.
    pub(super) fn result_types(&mut self, count: usize) -> Result<Vec<Type>> {
        let mut types = self.types()?;
        if self.cursor.eat("->") {
            self.types()
        } else {
            Ok(types.split_off(types.len().saturating_sub(count)))
        }
    }
}
