//! HLO text to a module, in one pass. Each instruction is checked as it is read, so that errors have a place.

mod attributes;
mod cursor;
mod devices;
mod error;
mod inert;
mod ops;
mod sources;
mod values;

use rustc_hash::FxHashMap;
use xla_literal::Literal;
use xla_shape::{ArrayShape, Shape};

use self::attributes::Attributes;
use self::cursor::{Cursor, Result};
pub use self::devices::parse_tilings;
pub use self::error::ParseError;
use self::ops::Head;
use self::sources::FrameTables;
use crate::interchange::Scan;
use crate::interchange::{Census, Declared, ReadOp, asynchronous_part, lower_bounded_sizes};
use crate::verify::{check_computation, check_module};
use crate::{
    Computation, ComputationId, Emitter, InstrId, Metadata, Module, Op, Operands, Sharding,
    Signature,
};

/// Reads and verifies a module in HLO text, as JAX and any version of XLA print it.
///
/// The `HloModule` line is optional, and bare instructions are taken as the entry. With no `ENTRY`, the last
/// computation is the entry; with no `ROOT`, the last instruction is the root. A shape may be left out where it can be
/// inferred. Attributes that are known not to change a result are passed over, and any other that is not
/// supported is an error. Bounded dynamic sizes are lowered: see [`Module::trim_result`].
///
/// Without `replica_count` and `num_partitions`, the [devices](Module::devices) are the fewest that its groups and
/// shardings need.
pub fn parse(text: &str) -> std::result::Result<Module, ParseError> {
    Census::take(|census| {
        read_all(text, |cursor| {
            let mut parser = Parser::new(census.clone());
            let module = parser.module(cursor);
            *census = parser.census;
            module
        })
    })
}

/// Reads a shape, such as `(f32[2,3]{0,1}, token[])`.
pub fn parse_shape(text: &str) -> std::result::Result<Shape, ParseError> {
    read_all(text, Cursor::shape)
}

/// Reads a shape, a space and its elements, such as `s32[2,2] {{1, 2}, {3, 4}}`.
pub fn parse_literal(text: &str) -> std::result::Result<Literal, ParseError> {
    read_all(text, |cursor| {
        let start = *cursor;
        // Read apart from the elements, which can look like a layout.
        let shape =
            Cursor::new(cursor.value()?).shape().map_err(|failure| start.fail(failure.message))?;
        cursor.literal(&shape)?.relayout(&shape).map_err(|error| start.fail(error))
    })
}

fn read_all<'a, T>(
    text: &'a str,
    read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
) -> std::result::Result<T, ParseError> {
    let mut cursor = Cursor::new(text);
    let value = xla_float_mode::FloatMode::Ieee.run(|| read(&mut cursor)).and_then(|value| {
        cursor.peek().map_or(Ok(value), |_| Err(cursor.expected("the end of the text")))
    });
    value.map_err(|failure| ParseError::new(text, failure.offset, failure.message))
}

/// How deeply computations may be written inside attributes.
const MAX_NESTING: usize = 16;

struct Parser<'a> {
    module: Module,
    computations: FxHashMap<&'a str, ComputationId>,
    frames: FrameTables<'a>,
    nesting: usize,
    census: Census,
}

/// A computation that is being read.
struct Scope<'a> {
    computation: Computation,
    names: FxHashMap<&'a str, InstrId>,
    /// The declared shapes that have a layout, which `bitcast` and the entry's signature need.
    layouts: FxHashMap<InstrId, Shape>,
    is_entry: bool,
    /// The shardings that the text gives instructions. Those of the entry's parameters and root are the module's.
    shardings: FxHashMap<InstrId, Vec<Option<Sharding>>>,
}

/// The shapes that the text gives a computation, with their layouts and shardings.
#[derive(Clone)]
struct Interface {
    signature: Signature,
    /// The result with its bounded dimensions, unless its shape is left out.
    result: Option<Declared>,
    /// For each parameter, and then for the result.
    shardings: Vec<Vec<Option<Sharding>>>,
}

impl Scope<'_> {
    fn declared_shape(&self, id: InstrId) -> &Shape {
        self.layouts.get(&id).unwrap_or(&self.computation[id].shape)
    }
}

impl<'a> Parser<'a> {
    fn new(census: Census) -> Self {
        Self {
            census,
            module: Module::new("module"),
            computations: FxHashMap::default(),
            frames: FrameTables::default(),
            nesting: 0,
        }
    }

    fn module(&mut self, cursor: &mut Cursor<'a>) -> Result<Module> {
        let start = *cursor;
        self.census.state(&mut self.module, None, None).map_err(|reason| start.fail(reason))?;
        let entry_layout =
            if cursor.eat_keyword("HloModule") { self.header(cursor)? } else { None };
        self.frames.read(cursor)?;
        if cursor.peek().is_none() {
            return Err(cursor.fail("the program is empty"));
        }
        let (mut entry, mut last) = (None, None);
        while cursor.peek().is_some() {
            let at = *cursor;
            let is_entry = cursor.eat_keyword("ENTRY");
            last = Some(self.computation(cursor, is_entry)?);
            if is_entry && entry.replace(last.take()).is_some() {
                return Err(at.fail("a module has only one ENTRY"));
            }
        }
        let (id, declared) = entry.unwrap_or(last).expect("a computation was read");
        let read = std::mem::replace(&mut self.module, Module::new(""));
        let mut module = if id == read.entry_id() { read } else { read.with_entry(id) };
        let mut shardings = declared.shardings.clone();
        let Interface { signature, result, .. } = entry_layout.unwrap_or(declared);
        module.set_signature(signature);
        check_module(&module).map_err(|reason| start.fail(reason))?;
        let of_result = shardings.pop().unwrap_or_default();
        let module = self
            .census
            .finish(module, &shardings, &of_result)
            .map_err(|error| start.fail(error))?;
        lower_bounded_sizes(module, result.as_ref()).map_err(|error| start.fail(error))
    }

    /// The rest of the `HloModule` line. Returns the entry's layout, if it is given.
    fn header(&mut self, cursor: &mut Cursor<'a>) -> Result<Option<Interface>> {
        self.module.name = cursor.value()?.trim_matches(['%', ':']).into();
        let attributes = Attributes::after_commas(cursor)?;
        let count = |key| attributes.or(key, None, |cursor| cursor.size().map(Some));
        let stated =
            self.census.state(&mut self.module, count("replica_count")?, count("num_partitions")?);
        stated.map_err(|reason| cursor.fail(reason))?;
        self.census.is_partitioned = attributes.flag("is_scheduled")?;
        self.read_meshes(&attributes)?;
        self.module.input_output_alias =
            attributes
                .or("input_output_alias", Vec::new(), |cursor| cursor.braced(Cursor::alias))?;
        let layout = attributes.or("entry_computation_layout", None, |cursor| {
            let mut parameters = Vec::new();
            cursor.expect("{")?;
            cursor.expect("(")?;
            cursor.items(")", |cursor| {
                cursor.declared().map(|declared| parameters.push(declared.shape))
            })?;
            cursor.expect("->")?;
            let result = cursor.declared()?;
            let signature = Signature { parameters, result: result.shape.clone() };
            Ok(Some(Interface { signature, result: Some(result), shardings: Vec::new() }))
        })?;
        attributes.finish("HloModule", &[inert::OF_MODULES]).map(|()| layout)
    }

    /// A named computation, or bare instructions up to the end of the text.
    fn computation(
        &mut self,
        cursor: &mut Cursor<'a>,
        is_entry: bool,
    ) -> Result<(ComputationId, Interface)> {
        let start = *cursor;
        let is_root = cursor.eat_keyword("ROOT");
        let name = cursor.name()?;
        if is_root || cursor.peek() == Some(b'=') {
            *cursor = start;
            return self.instructions(cursor, "main", None, true);
        }
        // The older style repeats the shapes of the parameters and the root here.
        if cursor.eat("(") {
            cursor.items(")", |cursor| {
                cursor.name()?;
                cursor.expect(":")?;
                cursor.declared().map(drop)
            })?;
            cursor.expect("->")?;
            cursor.declared()?;
        }
        cursor.expect("{")?;
        let (id, declared) = self.instructions(cursor, name, Some(b'}'), is_entry)?;
        Attributes::after_commas(cursor)?.finish("computation", &[inert::OF_COMPUTATIONS])?;
        if self.computations.insert(name, id).is_some() {
            return Err(start.fail(format!("computation `{name}` is defined twice")));
        }
        Ok((id, declared))
    }

    /// Pushes the computation made of the instructions up to `close`. Returns it with its declared layouts.
    fn instructions(
        &mut self,
        cursor: &mut Cursor<'a>,
        name: &str,
        close: Option<u8>,
        is_entry: bool,
    ) -> Result<(ComputationId, Interface)> {
        let start = *cursor;
        let mut scope = Scope {
            computation: Computation::new(name),
            names: FxHashMap::default(),
            layouts: FxHashMap::default(),
            is_entry,
            shardings: FxHashMap::default(),
        };
        let (mut root, mut result) = (None, None);
        while cursor.peek() != close {
            if cursor.peek().is_none() {
                return Err(cursor.expected("`}`"));
            }
            let at = *cursor;
            let is_root = cursor.eat_keyword("ROOT");
            let (id, declared) = self.instruction(cursor, &mut scope, is_root)?;
            if root.is_none() {
                result = declared;
            }
            if is_root && root.replace(id).is_some() {
                return Err(at.fail("a computation has only one ROOT"));
            }
            scope.computation.set_root(root.unwrap_or(id));
        }
        cursor.eat("}");
        check_computation(&scope.computation)
            .map_err(|reason| start.fail(format!("in computation {name}, {reason}")))?;
        let parameters = scope
            .computation
            .parameters()
            .iter()
            .map(|&id| scope.declared_shape(id).clone())
            .collect();
        let signature = Signature {
            parameters,
            result: scope.declared_shape(scope.computation.root()).clone(),
        };
        let ends = scope.computation.parameters().iter().copied().chain([scope.computation.root()]);
        let shardings =
            ends.map(|id| scope.shardings.get(&id).cloned().unwrap_or_default()).collect();
        Ok((self.module.push(scope.computation), Interface { signature, result, shardings }))
    }

    fn instruction(
        &mut self,
        cursor: &mut Cursor<'a>,
        scope: &mut Scope<'a>,
        is_root: bool,
    ) -> Result<(InstrId, Option<Declared>)> {
        let start = *cursor;
        let name = cursor.name()?;
        cursor.expect("=")?;
        let declared = cursor.at_shape().then(|| cursor.declared()).transpose()?;
        let opcode_at = *cursor;
        let (opcode, is_start) = asynchronous_part(cursor.name()?);
        let mut head =
            Head { opcode, is_start, opcode_at, declared: declared.as_ref(), operand_type: None };

        cursor.expect("(")?;
        let (mut operands, mut index, mut literal) = (Operands::new(), None, None);
        match head.opcode {
            "parameter" => index = Some(cursor.size()?),
            "constant" => literal = Some(cursor.literal(head.shape()?)?),
            _ => cursor.items(")", |cursor| {
                operand(cursor, &mut self.module, scope).map(|id| operands.push(id))
            })?,
        }
        if index.is_some() || literal.is_some() {
            cursor.expect(")")?;
        }
        let attributes = Attributes::after_commas(cursor)?;
        let first = operands.first().and_then(|&id| scope.declared_shape(id).as_array()).cloned();
        head.operand_type = first.as_ref().map(ArrayShape::element_type);

        let shardings = self.shardings(&attributes)?;
        let collective = self.collective(&head, &attributes)?;
        let mut op = match (head.opcode, index) {
            (_, Some(index)) => {
                ReadOp::Plain(Op::Parameter { index, shape: head.shape()?.to_row_major() })
            }
            ("constant" | "bitcast", _) => ReadOp::Plain(Op::Copy),
            _ if collective.is_some() => ReadOp::Plain(Op::Copy),
            _ => self.op(&head, &attributes)?,
        };
        let (mut boundary, mut is_annotation) = (None, false);
        if let ReadOp::CustomCall(call, _) = &op {
            boundary = self.boundary(&call.target, &attributes)?;
            if let Some(annotation) = self.census.annotation(call, &shardings) {
                (op, is_annotation) = (ReadOp::Plain(annotation), true);
            }
        }
        let source = attributes
            .find("metadata")
            .map_or(Ok(None), |metadata| self.frames.source(metadata))?;
        attributes.finish(head.opcode, &[inert::OF_INSTRUCTIONS, inert::of_opcode(head.opcode)])?;
        let mut emitter = Emitter::new(&mut self.module, &mut scope.computation);
        emitter.metadata = Metadata { name: Some(name.into()), source };
        let id = match (literal, first) {
            (Some(literal), _) => emitter.constant(&literal),
            (_, Some(from)) if head.opcode == "bitcast" && operands.len() == 1 => {
                // The copy gives the result an id of its own, to hang its layout on.
                emitter
                    .bitcast(operands[0], &from, head.array(&[])?)
                    .and_then(|moved| emitter.add(Op::Copy, &[moved]))
            }
            _ if let Some(boundary) = boundary => boundary.emit(&mut emitter, &operands),
            _ if let Some(collective) = collective => {
                collective.emit(&mut emitter, &mut self.census, &operands, head.shape().ok())
            }
            _ => op.emit(&mut emitter, &operands, declared.as_ref()),
        };
        let mut id = id.map_err(|error| opcode_at.fail(error))?;
        let is_on_one = matches!(&shardings[..], [Some(only), ..] if only.partition.is_some());
        let is_interface = scope.is_entry && (index.is_some() || (is_root && !is_on_one));
        if !is_annotation && !is_interface {
            id = self
                .census
                .annotate(&mut emitter, id, &shardings)
                .map_err(|error| opcode_at.fail(error))?;
        }
        if !shardings.is_empty() {
            scope.shardings.insert(id, shardings);
        }

        if let Some(declared) = &declared {
            let inferred = &scope.computation[id].shape;
            if !declared.shape.is_compatible(inferred) {
                let found = format!("its operands and attributes give {inferred}");
                return Err(start.fail(format!("`{name}` is declared as {declared}, but {found}")));
            }
            if !declared.shape.is_row_major() {
                scope.layouts.insert(id, declared.shape.clone());
            }
        }
        if scope.names.insert(name, id).is_some() {
            return Err(start.fail(format!("instruction `{name}` is defined twice")));
        }
        Ok((id, declared))
    }

    /// The name of an earlier computation, or one written in place.
    fn callee(&mut self, cursor: &mut Cursor<'a>) -> Result<ComputationId> {
        let start = *cursor;
        if !cursor.eat("{") {
            let name = cursor.name()?;
            return self.computations.get(name).copied().ok_or_else(|| {
                start.fail(format!("computation `{name}` is not defined before this"))
            });
        }
        if self.nesting == MAX_NESTING {
            return Err(start
                .fail(format!("computations are nested deeper than the limit of {MAX_NESTING}")));
        }
        self.nesting += 1;
        let (id, _) = self.instructions(cursor, "nested", Some(b'}'), false)?;
        self.nesting -= 1;
        Ok(id)
    }
}

/// An operand's name, which its shape may precede. Newer text has `tuple#1` in place of a `get-tuple-element`.
fn operand<'a>(
    cursor: &mut Cursor<'a>,
    module: &mut Module,
    scope: &mut Scope<'a>,
) -> Result<InstrId> {
    let start = *cursor;
    let declared = cursor.at_shape().then(|| cursor.declared()).transpose()?;
    let name = cursor.name()?;
    let mut id = *scope
        .names
        .get(name)
        .ok_or_else(|| start.fail(format!("instruction `{name}` is not defined before this")))?;
    while cursor.eat("#") {
        let (tuple, index) = (id, cursor.size()?);
        let element = Emitter::new(module, &mut scope.computation).element(tuple, index);
        id = element.map_err(|error| start.fail(error))?;
        let layout = scope.layouts.get(&tuple).and_then(|shape| shape.subshape(&[index])).cloned();
        scope.layouts.extend(layout.map(|layout| (id, layout)));
    }
    match (declared, &scope.computation[id].shape) {
        (Some(declared), actual) if !declared.shape.is_compatible(actual) => {
            Err(start.fail(format!("`{name}` is {actual}, not {declared}")))
        }
        _ => Ok(id),
    }
}
