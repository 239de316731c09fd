//! Compiling, and what can be asked of a compiled program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use xla_service::{
    ArrayShape, ElementType, Error, LocalExecutable, Module, Program, Result, Shape,
};

use crate::abi::{Destination, Header, HeldCallbacks, InSlice, NamedValue, Out, OutSlice, Query};
use crate::client::{CLIENT, MEMORY_KIND};
use crate::element_type;

/// Both a `PJRT_Executable` and a `PJRT_LoadedExecutable`.
pub(crate) type Executable = Arc<Compiled>;

pub(crate) struct Compiled {
    pub program: Program,
    /// For each parameter, whether a result takes over its memory.
    pub is_donated: Vec<bool>,
    pub is_deleted: AtomicBool,
    pub costs: OnceLock<Vec<NamedValue>>,
    /// The module as it was given, if optimising it added a parameter that the caller must not see.
    given: Option<Module>,
    encoded: OnceLock<Vec<u8>>,
    outputs: Outputs,
    _callbacks: HeldCallbacks,
}

/// The lists that describe the outputs. The caller borrows them for as long as the executable lives.
struct Outputs {
    types: Vec<i32>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    memory_kinds: Vec<usize>,
    memory_kind_lens: Vec<usize>,
}

impl Compiled {
    pub fn local(&self) -> &LocalExecutable {
        self.program.as_local().expect("the CPU client is local")
    }
}

/// JAX holds a token as an empty array.
pub(crate) fn token_stand_in() -> ArrayShape {
    ArrayShape::new(ElementType::Pred, &[0]).expect("an empty array is valid")
}

#[repr(C)]
pub(crate) struct Compile<'a> {
    client: &'a (),
    program: &'a Source,
    /// With one device there is nothing in them to obey. Passes are chosen with `XLA_FLAGS`.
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
    let code = arguments.program.code.get();
    let mut module = match arguments.program.format.get() {
        b"mlir" if xla_stablehlo::is_bytecode(code) => {
            xla_stablehlo::read_bytecode(code).map_err(Error::invalid_argument)?
        }
        b"mlir" => xla_stablehlo::parse_text(&String::from_utf8_lossy(code))
            .map_err(Error::invalid_argument)?,
        b"hlo" => xla_proto::decode_module(code).map_err(Error::invalid_argument)?,
        format => {
            return Err(Error::unimplemented(format_args!(
                "program format `{}` is not supported",
                format.escape_ascii()
            )));
        }
    };
    module.entry_layout = None;
    let program = CLIENT.compile(&module)?;

    let mut is_donated = vec![false; program.signature().parameters.len()];
    module.input_output_alias.iter().for_each(|alias| is_donated[alias.parameter] = true);
    let has_seed = program.as_local().is_some_and(|local| {
        local.optimized_module().entry().parameters().len() != is_donated.len()
    });
    let outputs = Outputs::new(&program.signature().result)?;
    let compiled = Compiled {
        _callbacks: HeldCallbacks::of(&module),
        program,
        is_donated,
        is_deleted: false.into(),
        costs: OnceLock::new(),
        given: has_seed.then_some(module),
        encoded: OnceLock::new(),
        outputs,
    };
    arguments.executable.set(Box::new(Arc::new(compiled)));
    Ok(())
}

impl Outputs {
    fn new(result: &Shape) -> Result<Self> {
        let array = |shape: &Shape| match shape {
            Shape::Array(array) => Ok(array.clone()),
            Shape::Token => Ok(token_stand_in()),
            Shape::Tuple(_) => Err(Error::unimplemented(format_args!(
                "the result {result} has a tuple inside a tuple"
            ))),
        };
        let arrays = result
            .as_tuple()
            .unwrap_or(std::slice::from_ref(result))
            .iter()
            .map(array)
            .collect::<Result<Vec<_>>>()?;
        Ok(Self {
            types: arrays.iter().map(|array| element_type::to_code(array.element_type())).collect(),
            dims: arrays.iter().flat_map(ArrayShape::dims).map(|&size| size as i64).collect(),
            ranks: arrays.iter().map(ArrayShape::rank).collect(),
            memory_kinds: vec![MEMORY_KIND.as_ptr().expose_provenance(); arrays.len()],
            memory_kind_lens: vec![MEMORY_KIND.len(); arrays.len()],
        })
    }
}

pub(crate) type Ask<'a, Answer> = Query<'a, Executable, Answer>;

pub(crate) fn share(query: &mut Ask<'_, Box<Executable>>) -> Result<()> {
    query.reply(Arc::clone(query.subject))
}

pub(crate) fn name(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(&*query.subject.local().optimized_module().name)
}

/// The number of replicas, and of partitions.
pub(crate) fn one(query: &mut Ask<'_, usize>) -> Result<()> {
    query.reply(1usize)
}

/// Replica 0 of partition 0.
pub(crate) fn logical_ids(query: &mut Ask<'_, OutSlice<[i32; 2]>>) -> Result<()> {
    static IDS: [[i32; 2]; 1] = [[0, 0]];
    query.reply(&IDS[..])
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

/// For each output, some items and how many they are.
#[repr(C)]
pub(crate) struct ForEachOutput<T> {
    count: usize,
    items: *const T,
    lens: *const usize,
}

pub(crate) fn output_dimensions(query: &mut Ask<'_, ForEachOutput<i64>>) -> Result<()> {
    let Outputs { dims, ranks, .. } = &query.subject.outputs;
    query.reply(ForEachOutput { count: ranks.len(), items: dims.as_ptr(), lens: ranks.as_ptr() })
}

pub(crate) fn output_memory_kinds(query: &mut Ask<'_, ForEachOutput<usize>>) -> Result<()> {
    let Outputs { memory_kinds, memory_kind_lens, .. } = &query.subject.outputs;
    query.reply(ForEachOutput {
        count: memory_kinds.len(),
        items: memory_kinds.as_ptr(),
        lens: memory_kind_lens.as_ptr(),
    })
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
    let encoded = compiled.encoded.get_or_init(|| {
        encode_with_config(compiled.given.as_ref().unwrap_or(compiled.local().optimized_module()))
    });
    arguments.program.format.set("hlo_with_config".into());
    arguments.program.code.offer(encoded.len(), || Ok(encoded))
}

/// An `HloModuleProtoWithConfig`, whose configuration has only what the caller cannot do without.
fn encode_with_config(module: &Module) -> Vec<u8> {
    const ONE_REPLICA_AND_PARTITION: &[u8] = &[4 << 3, 1, 5 << 3, 1];
    let signature = module.signature();
    let parameters = signature
        .parameters
        .iter()
        .flat_map(|shape| [field(1, &xla_proto::encode_shape(shape)), field(3, b"p")]);
    let program_shape: Vec<u8> = parameters
        .chain([field(2, &xla_proto::encode_shape(&signature.result))])
        .flatten()
        .collect();
    let config = [&field(1, &program_shape), ONE_REPLICA_AND_PARTITION].concat();
    [field(1, &xla_proto::encode_module(module)), field(2, &config)].concat()
}

/// A length-delimited protobuf field.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let (mut bytes, mut len) = (vec![number << 3 | 2], contents.len());
    while len >= 0x80 {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    [&bytes[..], &[len as u8], contents].concat()
}
