//! From an optimised module to an executable.

use std::rc::Rc;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use xla_hlo::Module;
use xla_jit::{Compiler, Emitter, Function, FunctionId};
use xla_service::{Compilation, Error, HostInterface, Stage};
use xla_shape::Shape;

use crate::codegen::{fits_one_function, kernel_function, loop_function};
use crate::library::{Context, Identity};
use crate::plan::{Action, Buffer, BufferId, Home, Instruction, Kernel, plan};
use crate::runtime::{CpuExecutable, Place, Step, Work, guard_device};
use crate::{FUSION, Result, Settings, graph};

pub(crate) fn compile(
    module: &Module,
    compilation: &mut Compilation<'_>,
    context: &Arc<Context>,
    guard_pages: bool,
) -> Result<CpuExecutable> {
    // The caller need not be the service, so this verifies the module again.
    let interface = HostInterface::of(module)?;
    let context = &context_for(compilation, context)?;
    let settings = Settings {
        fuses: compilation.begin_pass(FUSION),
        fast_math: compilation.options().cpu_enable_fast_math,
        threads: context.threads(),
        keeps_text: Stage::ALL.iter().any(|&stage| compilation.wants_stage(stage)),
    };
    let graph = graph::import(module, compilation, context)?;
    let plan = plan(&graph, &donors(module), &settings)?;
    let mut linker = Linker {
        settings: &settings,
        emitter: emitter(compilation)?,
        buffers: &plan.buffers,
        compiler: None,
        known: FxHashMap::default(),
        constants: SecondaryMap::new(),
        listings: Vec::new(),
    };
    let steps = linker.block(&plan.instructions)?;
    let code = linker.compiler.map(Compiler::finish).transpose().map_err(from_jit)?;

    let mut texts = Vec::new();
    if settings.keeps_text {
        let section = |title: &str, body: &str| format!("// {title}\n{body}\n");
        let listings = || linker.listings.iter();
        let assembly = code.iter().flat_map(|code| {
            listings().map(|(id, title, _)| section(title, &code.disassemble(*id)))
        });
        texts = vec![
            (Stage::Fused, plan.fused_text()),
            (Stage::Buffers, plan.buffers_text()),
            (Stage::Loops, listings().map(|(_, title, loops)| section(title, loops)).collect()),
            (Stage::Asm, assembly.collect()),
        ];
    }
    let flushes_subnormals = compilation.options().cpu_ftz;
    Ok(CpuExecutable {
        interface,
        guard_device: guard_device(compilation, guard_pages)?,
        steps,
        code,
        arena_bytes: plan.arena_bytes,
        context: Arc::clone(context),
        flushes_subnormals,
        texts,
    })
}

/// `--xla_backend_extra_options=emitter=portable` forces an emitter.
fn emitter(compilation: &Compilation<'_>) -> Result<Emitter> {
    match compilation.options().backend_extra_options.get("emitter").map(String::as_str) {
        None => Ok(Emitter::default()),
        Some("avx2") => Ok(Emitter::Avx2),
        Some("portable") => Ok(Emitter::Portable),
        Some("sse") => Ok(Emitter::Sse),
        Some(other) => Err(Error::invalid_argument(format_args!(
            "there is no emitter `{other}`; choose avx2, portable or sse"
        ))),
    }
}

/// `--xla_backend_extra_options=gemm=portable` forces a family of matrix kernels.
fn context_for(compilation: &Compilation<'_>, context: &Arc<Context>) -> Result<Arc<Context>> {
    match compilation.options().backend_extra_options.get("gemm") {
        None => Ok(Arc::clone(context)),
        Some(name) => {
            context.with_matrix_kernels(name).map(Arc::new).map_err(Error::invalid_argument)
        }
    }
}

/// For each leaf of the result, the parameter leaf whose memory it shares.
fn donors(module: &Module) -> Vec<Option<usize>> {
    let signature = module.entry().signature();
    let paths =
        |shape: &Shape| shape.leaves().into_iter().map(|(path, _)| path).collect::<Vec<_>>();
    let mut parameter_leaves = FxHashMap::default();
    if !module.input_output_alias.is_empty() {
        let leaves =
            signature.parameters.iter().enumerate().flat_map(|(number, shape)| {
                paths(shape).into_iter().map(move |path| (number, path))
            });
        parameter_leaves.extend(leaves.zip(0..));
    }
    let aliases = module.input_output_alias.iter();
    let donors: FxHashMap<_, _> = aliases
        .map(|alias| {
            (&alias.output, parameter_leaves[&(alias.parameter, alias.parameter_index.clone())])
        })
        .collect();
    paths(&signature.result).iter().map(|path| donors.get(path).copied()).collect()
}

/// Turns instructions into steps, and compiles each distinct kernel once.
struct Linker<'a> {
    settings: &'a Settings,
    emitter: Emitter,
    buffers: &'a PrimaryMap<BufferId, Buffer>,
    /// Made when the first kernel is met: a program of library calls needs none.
    compiler: Option<Compiler>,
    known: FxHashMap<Rc<Kernel>, FunctionId>,
    constants: SecondaryMap<BufferId, Option<Arc<Identity>>>,
    /// Each function's title and loop IR, if text is wanted.
    listings: Vec<(FunctionId, String, String)>,
}

impl Linker<'_> {
    fn block(&mut self, block: &[Instruction]) -> Result<Vec<Step>> {
        block.iter().map(|instruction| self.step(instruction)).collect()
    }

    fn step(&mut self, instruction: &Instruction) -> Result<Step> {
        let mut buffers: Vec<_> = instruction.buffers().collect();
        let (inputs, outputs) = (instruction.inputs.len(), instruction.outputs.len());
        let work = match &instruction.action {
            Action::While { .. } if self.settings.fuses && fits_one_function(instruction) => {
                let (function, table) =
                    loop_function(instruction, self.buffers, self.settings.fast_math);
                buffers = table;
                Work::Generated { function: self.add(&function, instruction)?, tasks: 1 }
            }
            Action::Kernel(kernel) => Work::Generated {
                function: self.kernel(kernel, buffers.len(), instruction)?,
                tasks: kernel.tasks,
            },
            Action::Routine(routine) => Work::Routine(routine.clone()),
            Action::WithEpilogue { routine, operands, epilogue } => Work::WithEpilogue {
                routine: routine.clone(),
                operands: *operands,
                epilogue: self.kernel(epilogue, inputs + outputs, instruction)?,
            },
            Action::Copy => Work::Copy,
            Action::While { condition, body } => {
                Work::While { condition: self.block(condition)?, body: self.block(body)? }
            }
            Action::Conditional(branches) => Work::Conditional(
                branches.iter().map(|branch| self.block(branch)).collect::<Result<_>>()?,
            ),
            Action::SortBy { kernel, comparator } => Work::SortBy {
                kernel: Arc::clone(kernel),
                comparator: self.kernel(comparator, inputs + 3, instruction)?,
            },
        };
        let name = instruction.name().into();
        Ok(Step {
            name,
            about: instruction.about.clone(),
            work,
            places: buffers.into_iter().map(|id| self.place(id)).collect(),
            inputs,
            outputs,
        })
    }

    fn kernel(
        &mut self,
        kernel: &Rc<Kernel>,
        arguments: usize,
        instruction: &Instruction,
    ) -> Result<FunctionId> {
        if let Some(&id) = self.known.get(kernel) {
            return Ok(id);
        }
        let id =
            self.add(&kernel_function(kernel, arguments, self.settings.fast_math), instruction)?;
        self.known.insert(Rc::clone(kernel), id);
        Ok(id)
    }

    fn add(&mut self, function: &Function, instruction: &Instruction) -> Result<FunctionId> {
        let compiler = match &mut self.compiler {
            Some(compiler) => compiler,
            absent => absent.insert(Compiler::with_emitter(self.emitter).map_err(from_jit)?),
        };
        let id = compiler.add(function).map_err(from_jit)?;
        if self.settings.keeps_text {
            self.listings.push((
                id,
                format!("{} {}", instruction.name(), instruction.about),
                function.to_string(),
            ));
        }
        Ok(id)
    }

    fn place(&mut self, id: BufferId) -> Place {
        let Buffer { bytes, home, .. } = &self.buffers[id];
        let identity = matches!(home, Home::Constant(_))
            .then(|| Arc::clone(self.constants[id].get_or_insert_default()));
        Place { buffer: id, home: home.clone(), bytes: *bytes, identity }
    }
}

fn from_jit(error: xla_jit::Error) -> Error {
    match error {
        xla_jit::Error::UnsupportedCpu(_) => Error::unimplemented(error),
        xla_jit::Error::Memory(_) => Error::new(xla_service::ErrorKind::ResourceExhausted, error),
        _ => Error::internal(error),
    }
}
