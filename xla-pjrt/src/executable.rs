//! A compiled program, and what can be asked of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use prost::Message;
use xla_hlo::{Devices, Sharding};
use xla_service::{
    ArrayShape, CompileOptions, ElementType, Error, LocalExecutable, Module, Result, Shape,
};

use crate::abi::{
    Destination, Header, HeldCallbacks, NamedValue, Out, OutSlice, OwnedBytes, Query,
};
use crate::client::Client;
use crate::compile::Recipe;
use crate::device::Device;
use crate::element_type;
use crate::ffi::Sites;
use crate::layout::Described;
use crate::memory::Kind;
use crate::options::Assignment;
use crate::pace::Pace;

/// Both a `PJRT_Executable` and a `PJRT_LoadedExecutable`.
pub(crate) type Executable = Arc<Compiled>;

pub(crate) struct Compiled {
    pub recipe: Recipe,
    pub local: LocalExecutable,
    pub client: &'static Client,
    /// The id of each of the program's devices.
    pub ids: Vec<usize>,
    /// Those of them that are in this process.
    pub seats: Vec<Seat>,
    devices: Vec<&'static Device>,
    /// The replica and partition of each of those.
    logical_ids: Vec<[i32; 2]>,
    pub parameters: Arrays,
    pub outputs: Arrays,
    /// For each parameter, whether a result takes over its memory.
    pub is_donated: Vec<bool>,
    pub callbacks: HeldCallbacks,
    pub ffi_sites: Option<Arc<Sites>>,
    pub pace: Arc<Pace>,
    pub is_deleted: AtomicBool,
    pub costs: OnceLock<Vec<NamedValue>>,
    encoded: OnceLock<Vec<u8>>,
}

/// A device, and the code for it.
pub(crate) struct Seat {
    pub device: &'static Device,
    pub executable: LocalExecutable,
}

impl Seat {
    pub fn new(device: &'static Device, executable: &LocalExecutable) -> Result<Self> {
        Ok(Self { device, executable: executable.on_device(device.ordinal)? })
    }
}

/// The lists that describe the parameters or the outputs. The caller borrows them for as long as the executable lives.
pub(crate) struct Arrays {
    pub memories: Vec<Kind>,
    #[expect(clippy::vec_box, reason = "the caller takes a list of pointers")]
    pub layouts: Vec<Box<Described>>,
    types: Vec<i32>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    memory_kinds: Vec<usize>,
    memory_kind_lens: Vec<usize>,
    /// An `OpSharding` for each, if there are several partitions.
    #[expect(dead_code, reason = "the next two point into it")]
    encoded_shardings: Vec<Vec<u8>>,
    shardings: Vec<usize>,
    sharding_lens: Vec<usize>,
}

impl Compiled {
    pub fn new(
        recipe: Recipe,
        client: &'static Client,
        assigned: &[&'static Device],
        options: &CompileOptions,
    ) -> Result<Self> {
        let ffi_sites = Sites::of(&recipe.module, client.local_devices()[0])?;
        let program = client.cluster().client().compile_with(&recipe.module, options)?;
        let local = program.as_local().expect("the CPU client is local").clone();
        let (parameters, result) = (&local.signature().parameters, &local.signature().result);
        let mut is_donated = vec![false; parameters.len()];
        recipe
            .module
            .input_output_alias
            .iter()
            .for_each(|alias| is_donated[alias.parameter] = true);
        let outputs = result.as_tuple().unwrap_or(std::slice::from_ref(result));
        let Devices { partitions, parameters: of_parameters, results: of_results, .. } =
            recipe.module.devices();
        let here = || assigned.iter().copied().enumerate().filter(|(_, device)| device.is_local());
        Ok(Self {
            client,
            ids: assigned.iter().map(|device| device.id).collect(),
            seats: here().map(|(_, device)| Seat::new(device, &local)).collect::<Result<_>>()?,
            devices: here().map(|(_, device)| device).collect(),
            logical_ids: here()
                .map(|(number, _)| [number / partitions, number % partitions].map(|id| id as i32))
                .collect(),
            parameters: Arrays::new(
                parameters,
                &recipe.parameter_memories,
                of_parameters,
                *partitions,
            )?,
            // The caller expects a sharding for an empty tuple.
            outputs: Arrays::new(
                outputs,
                &recipe.output_memories,
                if outputs.is_empty() { &[None] } else { of_results },
                *partitions,
            )?,
            is_donated,
            callbacks: HeldCallbacks::of(&recipe.module),
            ffi_sites,
            pace: Arc::new(Pace::of(local.optimized_module())),
            is_deleted: false.into(),
            costs: OnceLock::new(),
            encoded: OnceLock::new(),
            local,
            recipe,
        })
    }

    /// The optimised module, unless that has a parameter for a seed or shapes that stand for other layouts.
    fn shown(&self) -> &Module {
        let optimized = self.local.optimized_module();
        if optimized.signature() == *self.local.signature() {
            optimized
        } else {
            &self.recipe.module
        }
    }
}

/// JAX holds a token as an empty array.
pub(crate) fn token_stand_in() -> ArrayShape {
    ArrayShape::new(ElementType::Pred, &[0]).expect("an empty array is valid")
}

impl Arrays {
    fn new(
        shapes: &[Shape],
        memories: &[Kind],
        shardings: &[Option<Sharding>],
        partitions: usize,
    ) -> Result<Self> {
        let array = |shape: &Shape| match shape {
            Shape::Array(array) => Ok(array.clone()),
            Shape::Token => Ok(token_stand_in()),
            Shape::Tuple(_) => {
                Err(Error::unimplemented(format_args!("a buffer cannot hold the tuple {shape}")))
            }
        };
        let arrays = shapes.iter().map(array).collect::<Result<Vec<_>>>()?;
        let mut memories = memories.to_vec();
        memories.resize(arrays.len(), Kind::default());
        let encode = |(position, sharding): (usize, &Option<Sharding>)| {
            let rank = arrays.get(position).map_or(0, ArrayShape::rank);
            xla_proto::encode_sharding(&sharding.clone().unwrap_or_default(), rank, partitions)
        };
        let encoded_shardings: Vec<_> =
            shardings.iter().enumerate().filter(|_| partitions > 1).map(encode).collect();
        Ok(Self {
            shardings: encoded_shardings
                .iter()
                .map(|bytes| bytes.as_ptr().expose_provenance())
                .collect(),
            sharding_lens: encoded_shardings.iter().map(Vec::len).collect(),
            encoded_shardings,
            layouts: arrays.iter().map(|array| Box::new(array.layout())).collect(),
            types: arrays.iter().map(|array| element_type::to_code(array.element_type())).collect(),
            dims: arrays.iter().flat_map(ArrayShape::dims).map(|&size| size as i64).collect(),
            ranks: arrays.iter().map(ArrayShape::rank).collect(),
            memory_kinds: memories
                .iter()
                .map(|memory| memory.name().as_ptr().expose_provenance())
                .collect(),
            memory_kind_lens: memories.iter().map(|memory| memory.name().len()).collect(),
            memories,
        })
    }

    /// With one partition there is no list, which is not the same as an empty one.
    fn shardings(&self, module: &Module) -> ForEachArray<usize> {
        match module.devices().partitions {
            1 => ForEachArray { count: 0, items: std::ptr::null(), lens: std::ptr::null() },
            _ => ForEachArray {
                count: self.shardings.len(),
                items: self.shardings.as_ptr(),
                lens: self.sharding_lens.as_ptr(),
            },
        }
    }

    fn memory_kinds(&self) -> ForEachArray<usize> {
        let (kinds, lens) = (&self.memory_kinds, &self.memory_kind_lens);
        ForEachArray { count: kinds.len(), items: kinds.as_ptr(), lens: lens.as_ptr() }
    }
}

pub(crate) type Ask<'a, Answer> = Query<'a, Executable, Answer>;

pub(crate) fn share(query: &mut Ask<'_, Box<Executable>>) -> Result<()> {
    query.reply(Arc::clone(query.subject))
}

pub(crate) fn name(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(&*query.subject.local.optimized_module().name)
}

pub(crate) fn replicas(query: &mut Ask<'_, usize>) -> Result<()> {
    query.reply(query.subject.recipe.module.devices().replicas)
}

pub(crate) fn partitions(query: &mut Ask<'_, usize>) -> Result<()> {
    query.reply(query.subject.recipe.module.devices().partitions)
}

pub(crate) fn devices(query: &mut Ask<'_, OutSlice<&'static Device>>) -> Result<()> {
    query.reply(&query.subject.devices[..])
}

pub(crate) fn logical_ids(query: &mut Ask<'_, OutSlice<[i32; 2]>>) -> Result<()> {
    query.reply(&query.subject.logical_ids[..])
}

pub(crate) fn assignment(query: &mut Ask<'_, OwnedBytes>) -> Result<()> {
    let Compiled { ids, recipe, .. } = &**query.subject;
    query.reply(Assignment::new(ids, recipe.module.devices().partitions).encode_to_vec())
}

pub(crate) fn parameter_shardings(query: &mut Ask<'_, ForEachArray<usize>>) -> Result<()> {
    query.reply(query.subject.parameters.shardings(&query.subject.recipe.module))
}

pub(crate) fn output_shardings(query: &mut Ask<'_, ForEachArray<usize>>) -> Result<()> {
    query.reply(query.subject.outputs.shardings(&query.subject.recipe.module))
}

pub(crate) fn delete(executable: &mut &Executable) -> Result<()> {
    executable.is_deleted.store(true, Ordering::Relaxed);
    Ok(())
}

pub(crate) fn is_deleted(query: &mut Ask<'_, bool>) -> Result<()> {
    query.reply(query.subject.is_deleted.load(Ordering::Relaxed))
}

pub(crate) fn output_count(query: &mut Ask<'_, usize>) -> Result<()> {
    query.reply(query.subject.outputs.types.len())
}

pub(crate) fn output_types(query: &mut Ask<'_, OutSlice<i32>>) -> Result<()> {
    query.reply(&query.subject.outputs.types[..])
}

/// For each parameter or output, some items and how many they are.
#[repr(C)]
pub(crate) struct ForEachArray<T> {
    count: usize,
    items: *const T,
    lens: *const usize,
}

pub(crate) fn output_dimensions(query: &mut Ask<'_, ForEachArray<i64>>) -> Result<()> {
    let Arrays { dims, ranks, .. } = &query.subject.outputs;
    query.reply(ForEachArray { count: ranks.len(), items: dims.as_ptr(), lens: ranks.as_ptr() })
}

pub(crate) fn output_memory_kinds(query: &mut Ask<'_, ForEachArray<usize>>) -> Result<()> {
    query.reply(query.subject.outputs.memory_kinds())
}

pub(crate) fn parameter_memory_kinds(query: &mut Ask<'_, ForEachArray<usize>>) -> Result<()> {
    query.reply(query.subject.parameters.memory_kinds())
}

pub(crate) fn options(query: &mut Ask<'_, OwnedBytes>) -> Result<()> {
    query.reply(query.subject.recipe.options.clone())
}

#[repr(C)]
pub(crate) struct OptimizedProgram<'a> {
    executable: &'a Executable,
    program: &'a mut ProgramOut,
}

#[repr(C)]
struct ProgramOut {
    header: Header,
    code: Destination,
    format: Out<OutSlice<u8>>,
}

pub(crate) fn optimized_program(arguments: &mut OptimizedProgram<'_>) -> Result<()> {
    let compiled = arguments.executable;
    let encoded = compiled.encoded.get_or_init(|| encode_with_config(compiled.shown()));
    arguments.program.format.set("hlo_with_config".into());
    arguments.program.code.offer(encoded.len(), || Ok(encoded))
}

/// An `HloModuleProtoWithConfig`, whose configuration has only what the caller cannot do without.
fn encode_with_config(module: &Module) -> Vec<u8> {
    #[derive(Message)]
    struct WithConfig {
        #[prost(bytes, tag = "1")]
        module: Vec<u8>,
        #[prost(message, required, tag = "2")]
        config: Config,
    }
    #[derive(Message)]
    struct Config {
        #[prost(message, required, tag = "1")]
        entry: ProgramShape,
        #[prost(int64, tag = "4")]
        replicas: i64,
        #[prost(int64, tag = "5")]
        partitions: i64,
    }
    #[derive(Message)]
    struct ProgramShape {
        #[prost(bytes, repeated, tag = "1")]
        parameters: Vec<Vec<u8>>,
        #[prost(bytes, tag = "2")]
        result: Vec<u8>,
        #[prost(string, repeated, tag = "3")]
        parameter_names: Vec<String>,
    }
    let signature = module.signature();
    let entry = ProgramShape {
        parameters: signature.parameters.iter().map(xla_proto::encode_shape).collect(),
        result: xla_proto::encode_shape(&signature.result),
        parameter_names: vec!["p".into(); signature.parameters.len()],
    };
    let devices = module.devices();
    let config =
        Config { entry, replicas: devices.replicas as i64, partitions: devices.partitions as i64 };
    WithConfig { module: xla_proto::encode_module(module), config }.encode_to_vec()
}
