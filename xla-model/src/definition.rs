//! A model as its file defines it, in whichever format.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use xla_hlo::interchange::Port;
use xla_hlo::{Literal, Module};
use xla_onnx::OnnxModel;
use xla_stablehlo::{Export, ImportError};

use crate::Arguments;
use crate::error::{Result, bad_file, bad_input};
use crate::files::Format;
use crate::slots::Slots;

/// A program whose sizes may be open. It gives a [`Module`] for the [`Arguments`] of a call.
#[derive(Debug)]
pub struct Definition {
    form: Form,
    pub(crate) slots: Arc<Slots>,
    outputs: Vec<Port>,
}

#[derive(Debug)]
enum Form {
    Fixed(Module),
    Export(Export),
    Onnx(OnnxModel),
}

impl Definition {
    /// Reads a file. An ONNX model's external data is mapped, so those files must not change while it is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |error| bad_file(format_args!("cannot read {}: {error}", path.display()));
        let (mut file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
        file.by_ref().take(2).read_to_end(&mut bytes).map_err(unreadable)?;
        let definition = if xla_onnx::is_onnx(&bytes) && path.is_file() {
            OnnxModel::open(path).map(Self::of_onnx).map_err(bad_file)
        } else {
            file.read_to_end(&mut bytes).map_err(unreadable)?;
            Self::read(&bytes)
        };
        definition.map_err(|error| error.at(path.display()))
    }

    /// Reads the contents of a file, which tell its format.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(bad_file("it is empty"));
        }
        if Format::of(bytes).is_some() {
            return Err(bad_file("this is a file of arrays, not a program"));
        }
        if xla_onnx::is_onnx(bytes) {
            return OnnxModel::read(bytes).map(Self::of_onnx).map_err(bad_file);
        }
        if Export::is_binary(bytes) {
            return Self::of_export(Export::read(bytes).map_err(bad_file)?);
        }
        // A message's first tags and lengths are control characters, which text has only for colours.
        let head = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(512)]).0;
        if head.chars().any(|c| c < ' ' && !c.is_ascii_whitespace() && c != '\x1b') {
            let module = xla_proto::decode_module(bytes).map_err(|error| {
                bad_file(error).at("not text or ONNX, and not a valid HloModuleProto")
            })?;
            return Ok(module.into());
        }
        let text = encoding_rs::UTF_8.decode(bytes).0;
        if xla_stablehlo::is_text(&text) {
            return Self::of_export(Export::parse_text(&text).map_err(bad_file)?);
        }
        Ok(xla_hlo::parse(&text).map_err(bad_file)?.into())
    }

    fn of_onnx(model: OnnxModel) -> Self {
        let (slots, outputs) = (Slots::of_ports(model.inputs(), false), model.outputs().to_vec());
        Self { form: Form::Onnx(model), slots: slots.into(), outputs }
    }

    fn of_export(export: Export) -> Result<Self> {
        let outputs = export.outputs().to_vec();
        let shapes: Option<Vec<_>> = export.inputs().iter().map(Port::shape).collect();
        if let Some(shapes) = shapes.filter(|_| !export.has_platforms()) {
            let dims: Vec<_> = shapes.iter().map(|shape| shape.dims()).collect();
            let fixed = Self::from(export.specialize(&dims).map_err(bad_file)?.module);
            // A tuple's arrays have no names.
            let is_flat = outputs.len() == fixed.outputs.len();
            return Ok(if is_flat { Self { outputs, ..fixed } } else { fixed });
        }
        if export.is_platform_in_doubt() {
            eprintln!(
                "warning: this export has code for several platforms, and does not say which is the CPU; \
                 the first that could be is taken. What `Exported.serialize()` gives has their names"
            );
        }
        let slots = Slots::of_ports(export.inputs(), export.has_platforms()).into();
        Ok(Self { form: Form::Export(export), slots, outputs })
    }

    /// The arrays that it takes. Those of a tuple come depth first.
    pub fn inputs(&self) -> &[Port] {
        &self.slots.ports
    }

    /// The arrays that it gives. One with a bounded dynamic size is listed at its bound.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The arrays of its own that each of its modules takes after the inputs. Only an ONNX model has any.
    pub fn weights(&self) -> &[Literal] {
        if let Form::Onnx(model) = &self.form { model.weights() } else { &[] }
    }

    /// Whether it is an ONNX model.
    pub fn is_onnx(&self) -> bool {
        matches!(self.form, Form::Onnx(_))
    }

    /// Whether a module is only good for the elements that this input had, and not for any of its shape.
    pub(crate) fn depends_on_value(&self, input: usize) -> bool {
        matches!(&self.form, Form::Onnx(model) if model.depends_on_value(input))
    }

    /// The position of the input that `name` fits most exactly.
    pub fn input_named(&self, name: &str) -> Result<usize> {
        self.slots.find(name)
    }

    /// A place for each input, with nothing in it yet.
    pub fn arguments(&self) -> Arguments {
        Arguments::new(Arc::clone(&self.slots))
    }

    /// The module, if it is the same whatever the arguments.
    pub fn fixed_module(&self) -> Option<&Module> {
        if let Form::Fixed(module) = &self.form { Some(module) } else { None }
    }

    /// The module for these arguments, and a value for each of its parameters.
    pub fn specialize(&self, arguments: Arguments) -> Result<(Module, Vec<Literal>)> {
        let platform = arguments.platform;
        let mut arrays = arguments.into_arrays()?;
        let module = self.module_for(&arrays.iter().collect::<Vec<_>>(), platform)?;
        arrays.extend_from_slice(self.weights());
        let values = crate::arguments::assemble(&module.signature().parameters, arrays)?;
        Ok((module, values))
    }

    /// Takes an array for each input.
    pub(crate) fn module_for(
        &self,
        arrays: &[&Literal],
        platform: Option<usize>,
    ) -> Result<Module> {
        match &self.form {
            Form::Fixed(module) => Ok(module.clone()),
            Form::Onnx(model) => model.specialize(arrays).map_err(bad_input),
            Form::Export(export) => {
                let dims: Vec<_> = arrays.iter().map(|array| array.dims()).collect();
                let program = match platform {
                    Some(platform) => export.specialize_on(platform, &dims),
                    None => export.specialize(&dims),
                };
                program.map(|program| program.module).map_err(|error| match error {
                    ImportError::Sizes(_) => bad_input(error),
                    _ => bad_file(error),
                })
            }
        }
    }
}

impl From<Module> for Definition {
    fn from(module: Module) -> Self {
        let slots = Slots::of_module(&module, &module.signature().parameters).into();
        let result = module.result_at_bounds();
        let outputs = result.arrays().into_iter().map(|array| Port::of_shape("", array)).collect();
        Self { form: Form::Fixed(module), slots, outputs }
    }
}
