//! From a program and its options, as the caller encodes them, to an executable.

use std::collections::BTreeMap;

use prost::Message;
use xla_service::{CompileOptions, DebugOptions, Error, Module, Result, Shape, Signature};
use xla_stablehlo::{Placement, Program};

use crate::abi::{Header, InSlice, Out};
use crate::client::CLIENT;
use crate::executable::{Compiled, Executable};
use crate::layout;
use crate::memory::{self, Memory};

/// All that an executable is made from.
pub(crate) struct Recipe {
    /// With the layouts of its parameters and result.
    pub module: Module,
    /// Those that are left out at the end are the default.
    pub parameter_memories: Vec<&'static Memory>,
    pub output_memories: Vec<&'static Memory>,
    /// A `CompileOptionsProto`.
    pub options: Vec<u8>,
}

#[repr(C)]
pub(crate) struct Compile<'a> {
    client: &'a (),
    program: &'a Source,
    options: InSlice<u8>,
    executable: Out<Box<Executable>>,
}

#[repr(C)]
struct Source {
    header: Header,
    code: InSlice<u8>,
    format: InSlice<u8>,
}

pub(crate) fn compile(arguments: &mut Compile<'_>) -> Result<()> {
    let (mut module, parameters, outputs) = read(arguments.program)?;
    let Signature { parameters: shapes, result } = module.signature().to_row_major();
    let result = match result.as_tuple() {
        Some(elements) => {
            Shape::tuple(with_layouts(elements, &outputs)?).map_err(Error::invalid_argument)?
        }
        None => with_layouts(&[result], &outputs)?.remove(0),
    };
    module.set_signature(Signature { parameters: with_layouts(&shapes, &parameters)?, result });
    let recipe = Recipe {
        module,
        parameter_memories: memories(&parameters)?,
        output_memories: memories(&outputs)?,
        options: arguments.options.get().to_vec(),
    };
    arguments.executable.set(recipe.compile()?);
    Ok(())
}

/// The module, and the placements of its parameters and outputs.
fn read(source: &Source) -> Result<(Module, Vec<Placement>, Vec<Placement>)> {
    let code = source.code.get();
    let program = match source.format.get() {
        b"mlir" if xla_stablehlo::is_bytecode(code) => Program::read_bytecode(code),
        b"mlir" => Program::parse_text(&String::from_utf8_lossy(code)),
        b"hlo" => {
            let module = xla_proto::decode_module(code).map_err(Error::invalid_argument)?;
            return Ok((module, Vec::new(), Vec::new()));
        }
        format => {
            let format = format.escape_ascii();
            return Err(Error::unimplemented(format_args!(
                "program format `{format}` is not supported"
            )));
        }
    };
    let Program { module, arguments, results, .. } = program.map_err(Error::invalid_argument)?;
    Ok((module, arguments, results))
}

fn with_layouts(shapes: &[Shape], placements: &[Placement]) -> Result<Vec<Shape>> {
    let arrange = |(position, shape): (usize, &Shape)| {
        let mode = placements.get(position).and_then(|placement| placement.layout.as_deref());
        match (shape, mode) {
            (Shape::Array(array), Some(mode)) => layout::with_mode(array, mode).map(Shape::from),
            _ => Ok(shape.clone()),
        }
    };
    shapes.iter().enumerate().map(arrange).collect()
}

fn memories(placements: &[Placement]) -> Result<Vec<&'static Memory>> {
    let kinds = placements.iter().map(|placement| placement.memory_kind.as_deref());
    kinds.map(|kind| kind.map_or(Ok(&memory::DEFAULT), Memory::of_kind)).collect()
}

impl Recipe {
    pub fn compile(self) -> Result<Box<Executable>> {
        let options = CompileOptions::default().with_debug_options(debug_options(&self.options)?);
        Compiled::new(self, &options).map(|compiled| Box::new(compiled.into()))
    }
}

/// The part of a `CompileOptionsProto` that holds JAX's `compiler_options`. With one device nothing else in it matters.
#[derive(Message)]
struct Options {
    #[prost(btree_map = "string, message", tag = "7")]
    overrides: BTreeMap<String, OptionValue>,
}

#[derive(PartialEq, Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    switch: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(double, optional, tag = "4")]
    float: Option<f64>,
}

fn debug_options(encoded: &[u8]) -> Result<DebugOptions> {
    let unreadable = |error| {
        Error::invalid_argument(format_args!("the compile options cannot be read: {error}"))
    };
    let mut options = CLIENT.debug_options().clone();
    for (name, value) in Options::decode(encoded).map_err(unreadable)?.overrides {
        let OptionValue { text, switch, integer, float } = value;
        let as_text = [
            switch.map(|x| x.to_string()),
            integer.map(|x| x.to_string()),
            float.map(|x| x.to_string()),
        ];
        let value = text.or(as_text.into_iter().flatten().next()).unwrap_or_default();
        match options.set(&name, &value)? {
            true => {}
            // XLA has hundreds, which tune its own passes.
            false if name.starts_with("xla_") => {
                eprintln!("warning: compiler_options: {name} is not supported, and is ignored")
            }
            false => {
                return Err(Error::invalid_argument(format_args!(
                    "No such compile option: '{name}'"
                )));
            }
        }
    }
    Ok(options)
}
