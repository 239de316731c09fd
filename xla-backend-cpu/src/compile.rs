//! From an optimised module to an executable.

use std::sync::Arc;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use xla_hlo::Module;
use xla_jit::{Compiler, Function, FunctionId};
use xla_service::{Compilation, Error, HostInterface, Stage};
use xla_shape::Shape;

use crate::action::{Action, Tiles};
use crate::codegen::{Style, fits_one_function, kernel_function, loop_function};
use crate::library::Context;
use crate::plan::{Buffer, BufferId, Home, Instruction, Kernel, plan};
use crate::runtime::KnownConstant;
use crate::runtime::{Callee, Calls, CpuExecutable, Detour, Place, Step, guard_device};
use crate::select::select;
use crate::settings::{Settings, Subnormals};
use crate::{Result, graph};

pub(crate) fn compile(
    module: &Module,
    compilation: &mut Compilation<'_>,
    (context, local_devices): (&Arc<Context>, usize),
    guard_pages: bool,
) -> Result<CpuExecutable> {
    // The caller need not be the service, so this verifies the module again.
    let interface = HostInterface::of(module)?;
    let contexts =
        shares(context_for(compilation, context)?, module.devices().count(), local_devices);
    let context = &contexts[0];
    let settings = Settings::new(compilation, context.threads())?;
    let graph = select(graph::import(module, compilation)?, context, settings.fuses)?;
    let plan = plan(&graph, &donors(module), &settings)?;
    let mut linker = Linker {
        settings: &settings,
        buffers: &plan.buffers,
        compiler: None,
        known: FxHashMap::default(),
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
    Ok(CpuExecutable {
        interface,
        guard_device: guard_device(compilation, guard_pages)?,
        steps,
        code,
        arena_bytes: plan.arena_bytes,
        contexts,
        flushes_subnormals: settings.subnormals == Subnormals::Flush,
        texts,
    })
}

/// The context for each device, or one for them all. A program's devices run at once, so they divide the threads.
fn shares(whole: Arc<Context>, program_devices: usize, local_devices: usize) -> Vec<Arc<Context>> {
    match program_devices.min(local_devices) {
        1 => vec![whole],
        together => {
            let threads = whole.threads() / together;
            (0..if threads > 1 { local_devices } else { 1 })
                .map(|_| whole.part(threads).into())
                .collect()
        }
    }
}

/// The option `gemm=portable` forces a family of matrix kernels.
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
    buffers: &'a Arc<PrimaryMap<BufferId, Buffer>>,
    /// Made when the first kernel is met: a program of library calls needs none.
    compiler: Option<Compiler>,
    known: FxHashMap<Arc<Kernel>, Callee>,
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
        let action = match &instruction.action {
            Action::While { .. } if self.settings.fuses && fits_one_function(instruction) => {
                let function;
                (function, buffers) = self.whole_loop(instruction)?;
                Action::Kernel(function)
            }
            Action::Kernel(kernel) => {
                Action::Kernel(self.kernel(kernel, buffers.len(), instruction)?)
            }
            Action::Routine(routine) => Action::Routine(routine.clone()),
            Action::WithEpilogue { routine, operands, epilogue } => Action::WithEpilogue {
                routine: routine.clone(),
                operands: *operands,
                epilogue: self.kernel(epilogue, inputs + outputs, instruction)?,
            },
            Action::Copy => Action::Copy,
            Action::While { condition, body } => {
                Action::While { condition: self.block(condition)?, body: self.block(body)? }
            }
            Action::Conditional(branches) => Action::Conditional(
                branches.iter().map(|branch| self.block(branch)).collect::<Result<_>>()?,
            ),
            &Action::Tiles(Tiles { ref bodies, number, workers, bytes_per_worker }) => {
                let bodies = bodies.iter().map(|(body, count)| Ok((self.block(body)?, *count)));
                let (bodies, number) = (bodies.collect::<Result<_>>()?, self.place(number));
                Action::Tiles(Tiles { bodies, number, workers, bytes_per_worker })
            }
            Action::SortBy { routine, comparator } => Action::SortBy {
                routine: routine.clone(),
                comparator: self.kernel(comparator, inputs + 3, instruction)?,
            },
        };
        let name = instruction.name().into();
        Ok(Step {
            name,
            about: instruction.about.clone(),
            action,
            places: buffers.into_iter().map(|id| self.place(id)).collect(),
            inputs,
            outputs,
        })
    }

    fn kernel(
        &mut self,
        kernel: &Arc<Kernel>,
        arguments: usize,
        instruction: &Instruction,
    ) -> Result<Callee> {
        if let Some(known) = self.known.get(kernel) {
            return Ok(known.clone());
        }
        let function = kernel_function(kernel, arguments, self.style());
        let callee = self.add(&function, Calls::Tasks(kernel.tasks), instruction, || {
            let kernel = Arc::clone(kernel);
            move |style| kernel_function(&kernel, arguments, style)
        })?;
        self.known.insert(Arc::clone(kernel), callee.clone());
        Ok(callee)
    }

    /// A loop as one function, and the buffers that it takes.
    fn whole_loop(&mut self, instruction: &Instruction) -> Result<(Callee, Vec<BufferId>)> {
        let (buffers, runs_in_slices) =
            (self.buffers, self.settings.subnormals == Subnormals::Watch);
        let (function, table) = loop_function(instruction, buffers, self.style(), runs_in_slices);
        let callee = self.add(&function, Calls::UntilDone, instruction, || {
            let (instruction, buffers) = (instruction.clone(), Arc::clone(buffers));
            move |style| loop_function(&instruction, &buffers, style, runs_in_slices).0
        })?;
        Ok((callee, table))
    }

    fn style(&self) -> Style {
        let Settings { fast_math, subnormals, .. } = *self.settings;
        Style {
            target: self.settings.target(),
            fast_math,
            avoids_subnormals: subnormals == Subnormals::Detour,
        }
    }

    /// `recipe` gives what builds the function again, should it meet subnormals.
    fn add<Build: Fn(Style) -> Function + Send + Sync + 'static>(
        &mut self,
        function: &Function,
        calls: Calls,
        instruction: &Instruction,
        recipe: impl FnOnce() -> Build,
    ) -> Result<Callee> {
        let emitter = self.settings.emitter;
        let compiler = match &mut self.compiler {
            Some(compiler) => compiler,
            absent => absent.insert(Compiler::with_emitter(emitter).map_err(from_jit)?),
        };
        let id = compiler.add(function).map_err(from_jit)?;
        if self.settings.keeps_text {
            let title = format!("{} {}", instruction.name(), instruction.about);
            self.listings.push((id, title, function.to_string()));
        }
        let detour =
            (self.settings.subnormals == Subnormals::Watch && function.has_detour()).then(|| {
                let (build, style) = (recipe(), Style { avoids_subnormals: true, ..self.style() });
                Arc::new(Detour::new(emitter, move || build(style)))
            });
        Ok(Callee { function: id, calls, detour })
    }

    fn place(&mut self, id: BufferId) -> Place {
        let Buffer { bytes, home, .. } = &self.buffers[id];
        let constant =
            if let Home::Constant(bytes) = home { Some(KnownConstant::of(bytes)) } else { None };
        Place { buffer: id, home: home.clone(), bytes: *bytes, constant }
    }
}

fn from_jit(error: xla_jit::Error) -> Error {
    match error {
        xla_jit::Error::UnsupportedCpu(_) => Error::unimplemented(error),
        xla_jit::Error::Memory(_) => Error::new(
            xla_service::ErrorKind::ResourceExhausted,
            format!(
                "{error}; where that is denied, use the interpreter: `Client::interpreter()`, or `--backend interpreter`"
            ),
        ),
        _ => Error::internal(error),
    }
}

#[test]
fn denied_executable_memory_names_the_interpreter() {
    let denied = std::io::Error::from(std::io::ErrorKind::PermissionDenied);
    let message = from_jit(xla_jit::Error::Memory(denied)).to_string();
    assert!(message.contains("permission denied") && message.contains("--backend interpreter"));
}
