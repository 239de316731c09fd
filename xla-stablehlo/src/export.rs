//! A program as `jax.export` writes it, whose sizes and platform may be left open.

use std::sync::{Mutex, PoisonError};

use xla_float_mode::FloatMode;
use xla_hlo::interchange::{Port, Size};
use xla_hlo::{ArrayShape, Literal, ParseError, Scalar};

use crate::attribute::Attribute;
use crate::ir::{Failure, Operation, location_text};
use crate::translate::{self, Form, Given};
use crate::types::{Type, open_type};
use crate::{ImportError, Program, bytecode, platforms, serialized, text};

/// A program that has been read, and gives a module for any sizes of its inputs.
///
/// ```
/// let export = xla_stablehlo::Export::parse_text(
///     "func.func @main(%x: tensor<?x3xf32>) -> tensor<3x?xf32> {
///        %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x3xf32>) -> tensor<3x?xf32>
///        return %0 : tensor<3x?xf32>
///      }",
/// )?;
/// assert_eq!(export.inputs()[0].to_string(), "f32[?,3]");
/// let program = export.specialize(&[&[5, 3]])?;
/// assert_eq!(program.module.signature().to_string(), "(f32[5,3])->f32[3,5]");
/// # Ok::<(), xla_stablehlo::ImportError>(())
/// ```
///
/// An export for several platforms loses its first parameter, their index, and keeps only the CPU's code.
pub struct Export {
    /// A translation marks what it has read.
    operations: Mutex<Vec<Operation>>,
    /// For the places of errors.
    text: Option<String>,
    /// Of `main`, with that of the platform's index.
    parameters: Vec<Type>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    platform: Option<platforms::Guess>,
}

impl Export {
    /// Reads text, as [`parse_text`](crate::parse_text) does.
    pub fn parse_text(text: &str) -> Result<Self, ImportError> {
        let export = FloatMode::Ieee.run(|| Self::new(text::parse(text)?));
        let export = export.map_err(|failure| error(Some(text), failure))?;
        Ok(Self { text: Some(text.to_owned()), ..export })
    }

    /// Whether `bytes` are for [`read`](Self::read).
    pub fn is_binary(bytes: &[u8]) -> bool {
        crate::is_bytecode(bytes) || serialized::read(bytes).is_some()
    }

    /// Reads what JAX's `Exported.serialize()` gives, or the bytecode in it, which is `mlir_module_serialized`.
    pub fn read(bytes: &[u8]) -> Result<Self, ImportError> {
        let wrapper = serialized::read(bytes);
        let code = wrapper.as_ref().map_or(bytes, |wrapper| wrapper.bytecode);
        let export = FloatMode::Ieee.run(|| Self::new(bytecode::read(code)?));
        let mut export = export.map_err(|failure| error(None, failure))?;
        let mut names = wrapper.iter().flat_map(|wrapper| &wrapper.platforms);
        if let Some((index, guess)) =
            names.position(|&name| name == "cpu").zip(export.platform.as_mut())
        {
            *guess = platforms::Guess { index, is_doubtful: false };
        }
        Ok(export)
    }

    fn new(mut operations: Vec<Operation>) -> Result<Self, Failure> {
        let functions = match &mut operations[..] {
            [Operation { name, regions, .. }] if name == "module" && regions.len() == 1 => {
                &mut regions[0].operations[..]
            }
            functions => functions,
        };
        let position = translate::position_of_main(functions)?;
        let platform =
            platforms::takes_index(&functions[position]).then(|| platforms::guess_cpu(functions));
        name_arguments(functions, position);
        let main = &mut functions[position];
        let skipped = usize::from(platform.is_some());
        if let Some([_, rest @ ..]) = main.find("arg_attrs").and_then(Attribute::as_list)
            && platform.is_some()
        {
            let rest = Attribute::list(rest);
            main.attributes.set("arg_attrs", rest);
        }
        let arguments = main.regions.first().map_or(&[][..], |body| &body.arguments);
        let parameters = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let inputs = arguments.iter().skip(skipped).filter_map(|argument| {
            port(argument.source.as_ref().map_or("", |source| &source.op_name), &argument.ty)
        });
        let mut inputs: Vec<_> = inputs.collect();
        name_sizes(main, &mut inputs);
        let outputs = outputs(main);
        Ok(Self {
            operations: operations.into(),
            text: None,
            parameters,
            inputs,
            outputs,
            platform,
        })
    }

    /// The parameters that are arrays, with JAX's names for them and for their sizes if the program has those.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The results that are arrays.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Whether it was exported for several platforms.
    pub fn has_platforms(&self) -> bool {
        self.platform.is_some()
    }

    /// Whether the program has code that its author wrote for some platforms alone, and does not tell which is the
    /// CPU's. Only what `serialize()` gives names them. The first that could be the CPU is then taken.
    pub fn is_platform_in_doubt(&self) -> bool {
        self.platform.as_ref().is_some_and(|platform| platform.is_doubtful)
    }

    /// The program for [inputs](Self::inputs) of these dimensions. Its constants share their bytes with this export's.
    pub fn specialize(&self, dims: &[&[usize]]) -> Result<Program, ImportError> {
        self.specialize_on(self.platform.as_ref().map_or(0, |platform| platform.index), dims)
    }

    /// The same, with the code of the platform at this index among those that it was exported for.
    pub fn specialize_on(
        &self,
        platform: usize,
        dims: &[&[usize]],
    ) -> Result<Program, ImportError> {
        let given = self.given(platform, dims).map_err(ImportError::Sizes)?;
        let form = if self.text.is_some() { Form::Text } else { Form::Bytecode };
        let operations = self.operations.lock().unwrap_or_else(PoisonError::into_inner);
        let program = FloatMode::Ieee.run(|| translate::program(&operations, form, &given));
        program.map_err(|failure| error(self.text.as_deref(), failure))
    }

    /// What `main` is given, which is nothing if it needs nothing.
    fn given(&self, platform: usize, dims: &[&[usize]]) -> Result<Vec<Given>, String> {
        if dims.len() != self.inputs.len() {
            return Err(format!("there are {} inputs, not {}", self.inputs.len(), dims.len()));
        }
        let shape = |(position, (input, dims)): (usize, (&Port, &&[usize]))| {
            if !input.admits(dims) {
                return Err(format!(
                    "input {position} is {input}, but is given the sizes {dims:?}"
                ));
            }
            ArrayShape::new(input.element_type(), dims).map_err(|error| error.to_string())
        };
        let shapes = self.inputs.iter().zip(dims).enumerate().map(shape);
        let mut shapes = shapes.collect::<Result<Vec<_>, _>>()?.into_iter();
        if self.platform.is_none() && self.inputs.iter().all(|input| input.shape().is_some()) {
            return Ok(Vec::new());
        }
        let one = |(position, ty): (usize, &Type)| match port("", ty) {
            Some(port) if position == 0 && self.has_platforms() => {
                let index = Scalar::Unsigned(platform as u64);
                Ok(Given::Value(Literal::from_scalar(port.element_type(), index)))
            }
            Some(_) => Ok(Given::Shape(shapes.next().expect("each is an input").into())),
            None => Ok(Given::Shape(ty.clone().map_err(|why| why.to_string())?.shape)),
        };
        self.parameters.iter().enumerate().map(one).collect()
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Export");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

pub(crate) fn error(text: Option<&str>, failure: Failure) -> ImportError {
    match text {
        _ if failure.blames_sizes => ImportError::Sizes(failure.message),
        Some(text) => ParseError::new(text, failure.offset, failure.message).into(),
        None => ImportError::Bytecode { offset: failure.offset, message: failure.message },
    }
}

fn port(name: &str, ty: &Type) -> Option<Port> {
    let open = open_type(ty)?;
    let sizes = open.sizes.iter().map(|size| size.map_or(Size::Unknown, Size::Fixed));
    Some(Port::new(name, open.element, sizes))
}

fn outputs(main: &Operation) -> Vec<Port> {
    let Some(body) = main.regions.first() else { return Vec::new() };
    let results = body.operations.iter().flat_map(|op| &op.results).map(|(id, ty)| (*id, ty));
    let types: rustc_hash::FxHashMap<_, _> =
        body.arguments.iter().map(|argument| (argument.id, &argument.ty)).chain(results).collect();
    let marks = main.find("res_attrs").and_then(Attribute::as_list).unwrap_or_default();
    let name = |position: usize| marks.get(position)?.as_dictionary()?.find("jax.result_info");
    let returned = body.operations.last().map_or(&[][..], |op| &op.operands).iter().enumerate();
    let one = |(position, id)| {
        let name = name(position).and_then(Attribute::as_str).unwrap_or_default();
        port(&location_text(name), types.get(id)?)
    };
    returned.filter_map(one).collect()
}

/// The `main` that checks sizes has no names. The function that it wraps does.
fn name_arguments(functions: &mut [Operation], main: usize) {
    const WRAPPED: Option<&str> = Some("_wrapped_jax_export_main");
    let is_wrapped = |op: &&Operation, key| op.find(key).and_then(Attribute::as_str) == WRAPPED;
    let mut operations = functions[main].regions.iter().flat_map(|body| &body.operations);
    let call = operations.find(|op| is_wrapped(op, "callee"));
    let wrapped = functions.iter().find(|op| is_wrapped(op, "sym_name"));
    let Some((call, body)) = call.zip(wrapped.and_then(|op| op.regions.first())) else { return };
    let sources = body.arguments.iter().map(|argument| argument.source.clone());
    let mut sources: rustc_hash::FxHashMap<_, _> =
        call.operands.iter().copied().zip(sources).collect();
    for argument in functions[main].regions.iter_mut().flat_map(|body| &mut body.arguments) {
        argument.source = sources.remove(&argument.id).flatten().or(argument.source.take());
    }
}

/// Only the messages of JAX's checks name the sizes: `args[0].shape = (b, 2*n),args[2].shape = (b,). `
fn name_sizes(main: &Operation, inputs: &mut [Port]) {
    let mut operations = main.regions.iter().flat_map(|body| &body.operations);
    let message = operations.find_map(|op| op.find("error_message")?.as_str()).unwrap_or_default();
    let lists = message.split(".shape = (").skip(1);
    for (input, list) in inputs.iter_mut().filter(|input| input.shape().is_none()).zip(lists) {
        let mut depth = 1;
        let mut is_outermost = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0 || (depth == 1 && c == ',')
        };
        let names = list.split(&mut is_outermost).map(str::trim);
        let named = input.sizes().iter().zip(names).map(|(size, name)| match size {
            Size::Unknown => Size::Named(location_text(name).into()),
            fixed => fixed.clone(),
        });
        let sizes: Vec<_> = named.collect();
        if sizes.len() == input.sizes().len() {
            *input = Port::new(input.name(), input.element_type(), sizes);
        }
    }
}
