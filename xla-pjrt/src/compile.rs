//! From a program and its options, as the caller encodes them, to an executable.

use xla_hlo::{Alias, Sharding};
use xla_service::{CompileOptions, DebugOptions, Error, Module, Result, Shape, Signature};
use xla_stablehlo::{Placement, Program};

use crate::abi::{Header, InSlice, Out};
use crate::client::Client;
use crate::executable::{Compiled, Executable};
use crate::layout;
use crate::memory::Kind;
use crate::options::Options;

/// All that an executable is made from.
pub(crate) struct Recipe {
    /// What each device runs, with the layouts of its parameters and result.
    pub module: Module,
    /// Those that are left out at the end are the default.
    pub parameter_memories: Vec<Kind>,
    pub output_memories: Vec<Kind>,
    /// A `CompileOptionsProto`.
    pub options: Vec<u8>,
}

#[repr(C)]
pub(crate) struct Compile<'a> {
    client: &'static Client,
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
    let (client, options) = (arguments.client, Options::read(arguments.options.get())?);
    let debug_options = options.debug_options(client.cluster().client().debug_options().clone())?;
    let (module, parameters, outputs) = read(arguments.program, &options)?;
    let mut module = for_each_device(module, &options, &debug_options)?;
    pair_donors(&mut module, &parameters);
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
    arguments.executable.set(recipe.compile(client, &options, debug_options)?);
    Ok(())
}

/// The module, and the placements of its parameters and outputs.
fn read(source: &Source, options: &Options) -> Result<(Module, Vec<Placement>, Vec<Placement>)> {
    let code = source.code.get();
    let program = match source.format.get() {
        b"mlir" if xla_stablehlo::is_bytecode(code) => Program::read_bytecode(code),
        b"mlir" => Program::parse_text(&String::from_utf8_lossy(code)),
        b"hlo" => {
            let module = xla_proto::decode_module_for_replicas(
                code,
                options.build.replicas.try_into().unwrap_or(1),
            );
            return Ok((module.map_err(Error::invalid_argument)?, Vec::new(), Vec::new()));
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

fn for_each_device(
    mut module: Module,
    options: &Options,
    debug_options: &DebugOptions,
) -> Result<Module> {
    let mut devices = module.devices().clone();
    if devices.partitions == 1 {
        return Ok(module);
    }
    // The caller's arrays are whole even where it states no sharding at all.
    devices.is_global = true;
    for (shardings, is_open) in [
        (&mut devices.parameters, &options.build.open_parameters),
        (&mut devices.results, &options.build.open_results),
    ] {
        let closed = shardings
            .iter_mut()
            .zip(is_open.iter().cycle().chain(std::iter::repeat(&false)))
            .filter(|(_, is_open)| !**is_open);
        closed.for_each(|(sharding, _)| _ = sharding.get_or_insert_with(Sharding::default));
    }
    module.set_devices(devices);
    xla_service::partition(&module, debug_options)
}

/// Shards may fit each other where the whole arrays did not.
fn pair_donors(module: &mut Module, parameters: &[Placement]) {
    if module.devices().partitions == 1 {
        return;
    }
    let signature = module.signature();
    let mut free = signature.result.leaves();
    free.retain(|(index, leaf)| {
        leaf.as_array().is_some()
            && module.input_output_alias.iter().all(|alias| alias.output != *index)
    });
    for (parameter, (placement, shape)) in parameters.iter().zip(&signature.parameters).enumerate()
    {
        if placement.is_donated
            && module.input_output_alias.iter().all(|alias| alias.parameter != parameter)
            && let Some(array) = shape.as_array()
            && let Some(found) =
                free.iter().position(|(_, leaf)| leaf.byte_size() == array.byte_size())
        {
            module.input_output_alias.push(Alias {
                output: free.remove(found).0,
                parameter,
                parameter_index: Default::default(),
            });
        }
    }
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

fn memories(placements: &[Placement]) -> Result<Vec<Kind>> {
    let kinds = placements.iter().map(|placement| placement.memory_kind.as_deref());
    kinds.map(|kind| kind.map_or(Ok(Kind::default()), Kind::named)).collect()
}

impl Recipe {
    /// `options` are its own, decoded.
    pub fn compile(
        self,
        client: &'static Client,
        options: &Options,
        debug_options: DebugOptions,
    ) -> Result<Box<Executable>> {
        let count = self.module.devices().count();
        let ids = match &options.build.assignment {
            Some(assignment) => assignment.ids(),
            None if count == 1 => vec![client.local_devices()[0].id as i64],
            None => (0..count as i64).collect(),
        };
        if ids.len() != count {
            return Err(Error::invalid_argument(format_args!(
                "`{}` is written for {count} devices, but is assigned {}",
                self.module.name,
                ids.len()
            )));
        }
        let devices = ids.into_iter().map(|id| client.device(id)).collect::<Result<Vec<_>>>()?;
        let options = CompileOptions::default().with_debug_options(debug_options);
        Compiled::new(self, client, &devices, &options).map(|compiled| Box::new(compiled.into()))
    }
}
