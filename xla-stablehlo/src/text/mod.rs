//! MLIR text to operations: the generic form, regions and functions. `pretty` has each op's own syntax.

mod attributes;
mod cursor;
mod locations;
mod pretty;
mod resources;
mod types;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_hlo::Source;
use xla_hlo::interchange::Scan;
use xla_literal::Bytes;

use self::cursor::Cursor;
pub(crate) use self::types::element_type;
use crate::attribute::{Attribute, Dictionary};
use crate::ir::{Argument, MAX_NESTING, Operation, Region, Result, ValueId, short_name, too_deep};
use crate::types::Type;

/// The top-level operations of `text`.
pub(crate) fn parse(text: &str) -> Result<Vec<Operation>> {
    let mut parser = Parser::new(text);
    let mut operations = Vec::new();
    while let Some(next) = parser.cursor.peek() {
        if matches!(next, b'#' | b'!') {
            parser.skip_alias_definition()?;
        } else if parser.cursor.at("{-#") {
            parser.cursor.skip_brackets()?;
        } else {
            operations.push(parser.operation()?);
        }
    }
    Ok(operations)
}

/// The attribute that is the whole of `text`.
pub(crate) fn parse_attribute(text: &str) -> Result<Attribute> {
    let mut parser = Parser::new(text);
    let attribute = parser.attribute()?;
    parser.cursor.peek().map_or(Ok(attribute), |_| Err(parser.cursor.expected("the end")))
}

pub(crate) fn starts_as_mlir(text: &str) -> bool {
    let mut cursor = Cursor::new(text, 0);
    matches!(cursor.peek(), Some(b'#' | b'!' | b'"'))
        || matches!(cursor.word(), "module" | "builtin.module" | "func.func")
}

/// Where the value of each `#name = ...` and `!name = ...` starts. Locations are used long before they are defined.
fn find_aliases(text: &str) -> FxHashMap<&str, Cursor<'_>> {
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_start_matches([' ', '\t', '\u{feff}']))
        .filter(|line| line.starts_with(['#', '!']));
    let definition = |line: &str| {
        let start = line.as_ptr().addr() - text.as_ptr().addr();
        let mut cursor = Cursor::new(text, start + 1);
        let name = cursor.word();
        cursor.eat("=").then(|| (&text[start..=start + name.len()], cursor))
    };
    lines
        .filter(|line| line[1..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
        .filter_map(definition)
        .collect()
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    aliases: FxHashMap<&'a str, Cursor<'a>>,
    /// What aliases were found to mean, by where they are defined.
    attribute_aliases: FxHashMap<usize, Attribute>,
    type_aliases: FxHashMap<usize, Type>,
    location_aliases: FxHashMap<usize, Option<Arc<Source>>>,
    /// The data of each `dense_resource`, once one has been met.
    resources: Option<FxHashMap<String, Bytes>>,
    /// The ids that each `%name` in scope stands for.
    values: FxHashMap<&'a str, std::ops::Range<ValueId>>,
    /// Each definition in the open regions, with the one that it hides.
    shadowed: Vec<(&'a str, Option<std::ops::Range<ValueId>>)>,
    value_count: usize,
    depth: usize,
}

/// A block argument that is not yet in scope.
struct Declared<'a> {
    name: &'a str,
    ty: Type,
    source: Option<Arc<Source>>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            cursor: Cursor::new(text, 0),
            aliases: find_aliases(text),
            attribute_aliases: FxHashMap::default(),
            type_aliases: FxHashMap::default(),
            location_aliases: FxHashMap::default(),
            resources: None,
            values: FxHashMap::default(),
            shadowed: Vec::new(),
            value_count: 0,
            depth: 0,
        }
    }

    /// Bounds recursion.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.cursor.fail(too_deep()));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// Reads something at another place.
    fn elsewhere<T>(
        &mut self,
        place: Cursor<'a>,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let here = std::mem::replace(&mut self.cursor, place);
        let value = self.nested(read);
        self.cursor = here;
        value
    }

    /// Moves past the alias that is used here, if one is, and returns its definition.
    fn alias(&mut self) -> Option<Cursor<'a>> {
        let (mut after, rest) = (self.cursor, self.cursor.rest());
        (after.eat("#") || after.eat("!")).then_some(())?;
        let definition = *self.aliases.get(rest.get(..=after.word().len())?)?;
        self.cursor = after;
        Some(definition)
    }

    fn skip_alias_definition(&mut self) -> Result<()> {
        self.cursor.advance(1);
        self.cursor.word();
        self.cursor.expect("=")?;
        self.attribute().map(drop)
    }

    /// `open`, items with commas between them, then `close`.
    fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.cursor.expect(open)?;
        while !self.cursor.eat(close) {
            items.push(item(self)?);
            if !self.cursor.eat(",") && !self.cursor.at(close) {
                return Err(self.cursor.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn define(&mut self, name: &'a str, count: usize) -> ValueId {
        let first = self.value_count;
        self.value_count += count;
        self.shadowed.push((name, self.values.insert(name, first..self.value_count)));
        first
    }

    fn operand(&mut self) -> Result<ValueId> {
        let start = self.cursor;
        let name = self.cursor.value_name()?;
        let position = if self.cursor.eat("#") { self.cursor.size()? } else { 0 };
        self.values
            .get(name)
            .and_then(|ids| ids.clone().nth(position))
            .ok_or_else(|| start.fail(format!("value %{name} is not defined before this")))
    }

    fn operation(&mut self) -> Result<Operation> {
        let mut names = Vec::new();
        while self.cursor.at("%") {
            names.push((
                self.cursor.value_name()?,
                if self.cursor.eat(":") { self.cursor.size()? } else { 1 },
            ));
            if !self.cursor.eat(",") {
                self.cursor.expect("=")?;
                break;
            }
        }
        let (offset, is_generic) = (self.cursor.offset, self.cursor.at("\""));
        let name = self.cursor.name().map_err(|_| self.cursor.expected("an operation"))?;
        let mut op = Operation { name: short_name(&name).into(), offset, ..Operation::default() };
        let count = names.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
        let types = if is_generic { self.generic(&mut op)? } else { self.pretty(&mut op, count)? };
        if types.len() != count && count != 0 {
            return Err(
                op.fail(format!("{name} has {} result types, but {count} names", types.len()))
            );
        }
        attributes::ungroup(&mut op)?;
        op.source = self.trailing_location()?;
        op.results = (self.value_count..).zip(types).collect();
        for (name, count) in names {
            self.define(name, count);
        }
        self.value_count += op.results.len() - count;
        Ok(op)
    }

    /// `(operands) <{properties}> (regions) {attributes} : type`. Returns the result types.
    fn generic(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        op.operands = self.list("(", ")", Self::operand)?;
        if self.cursor.eat("<") {
            self.entries("{", "}", &mut op.attributes)?;
            self.cursor.expect(">")?;
        }
        if self.cursor.at("(") {
            op.regions = self.list("(", ")", |parser| parser.region(Vec::new()))?;
        }
        self.optional_attributes(op)?;
        self.cursor.expect(":")?;
        self.result_types(0)
    }

    fn optional_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.cursor.at("{") { self.entries("{", "}", &mut op.attributes) } else { Ok(()) }
    }

    /// `%name: type {attributes} loc(...)`.
    fn argument(&mut self) -> Result<(Declared<'a>, Attribute)> {
        let name = self.cursor.value_name()?;
        self.cursor.expect(":")?;
        let ty = self.value_type()?;
        let attributes = if self.cursor.at("{") { self.attribute()? } else { Attribute::Absent };
        Ok((Declared { name, ty, source: self.trailing_location()? }, attributes))
    }

    fn arguments(&mut self) -> Result<Vec<Declared<'a>>> {
        self.list("(", ")", |parser| Ok(parser.argument()?.0))
    }

    /// A region whose arguments were declared before it, or are declared in its block's label.
    fn region(&mut self, mut declared: Vec<Declared<'a>>) -> Result<Region> {
        self.cursor.expect("{")?;
        if self.cursor.eat("^") {
            self.cursor.word();
            if self.cursor.at("(") {
                declared = self.arguments()?;
            }
            self.cursor.expect(":")?;
        }
        let outer_definitions = self.shadowed.len();
        let arguments = declared.into_iter().map(|Declared { name, ty, source }| Argument {
            id: self.define(name, 1),
            ty,
            source,
        });
        let mut region = Region { arguments: arguments.collect(), operations: Vec::new() };
        while !self.cursor.eat("}") {
            region.operations.push(self.nested(Self::operation)?);
        }
        for (name, hidden) in self.shadowed.drain(outer_definitions..).rev() {
            match hidden {
                Some(ids) => self.values.insert(name, ids),
                None => self.values.remove(name),
            };
        }
        Ok(region)
    }

    /// `module @name attributes {...} {...}`, after the first word.
    fn module(&mut self, op: &mut Operation) -> Result<()> {
        if self.cursor.at("@") {
            op.attributes.insert("sym_name", self.attribute()?);
        }
        if self.cursor.eat_word("attributes") {
            self.optional_attributes(op)?;
        }
        op.regions.push(self.region(Vec::new())?);
        Ok(())
    }

    /// `func.func public @name(arguments) -> (results) attributes {...} {...}`, after the first word.
    fn function(&mut self, op: &mut Operation) -> Result<()> {
        self.cursor.word();
        self.cursor.expect("@")?;
        op.attributes.insert("sym_name", Attribute::word(&self.cursor.name()?));
        let (arguments, attributes): (Vec<_>, Vec<_>) =
            self.list("(", ")", Self::argument)?.into_iter().unzip();
        op.attributes.insert("arg_attrs", Attribute::list(attributes));
        if self.cursor.eat("->") {
            let result = |parser: &mut Self| {
                let _ = parser.value_type()?;
                let mut attributes = Dictionary::default();
                if parser.cursor.at("{") {
                    parser.entries("{", "}", &mut attributes)?;
                }
                Ok(Attribute::Dictionary(Arc::new(attributes)))
            };
            let results = if self.cursor.at("(") {
                self.list("(", ")", result)?
            } else {
                self.value_type().map(|_| vec![Attribute::Absent])?
            };
            op.attributes.insert("result_count", Attribute::integer(results.len() as i64));
            op.attributes.insert("res_attrs", Attribute::list(results));
        }
        if self.cursor.eat_word("attributes") {
            self.optional_attributes(op)?;
        }
        op.regions.push(self.region(arguments)?);
        Ok(())
    }
}
