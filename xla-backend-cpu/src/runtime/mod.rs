//! An executable: a list of steps over the run's arguments, its results and one arena.

mod constants;
mod describe;
mod detour;
mod guard;
mod run;

use std::sync::Arc;

use xla_jit::{Code, FunctionId};
use xla_service::{Device, Executable, Frame, HostInterface, Stage, StepInfo};

pub(crate) use self::guard::guard_device;
use crate::library::Context;
use crate::plan::{About, BufferId, Home};
use crate::{Result, action};
pub(crate) use constants::KnownConstant;
pub(crate) use detour::Detour;

pub(crate) struct CpuExecutable {
    pub interface: HostInterface,
    /// Present if each buffer is to end at a guard page.
    pub guard_device: Option<Device>,
    pub steps: Vec<Step>,
    /// Absent if no step is generated.
    pub code: Option<Code>,
    pub arena_bytes: usize,
    /// One for each device, or one for them all.
    pub contexts: Vec<Arc<Context>>,
    pub flushes_subnormals: bool,
    pub texts: Vec<(Stage, String)>,
}

pub(crate) struct Step {
    pub name: Box<str>,
    pub about: About,
    pub action: Action,
    /// The inputs, the outputs, then any scratch memory.
    pub places: Vec<Place>,
    pub inputs: usize,
    pub outputs: usize,
}

pub(crate) type Action = action::Action<Callee, Step, Place>;

/// A generated function.
#[derive(Clone)]
pub(crate) struct Callee {
    pub function: FunctionId,
    pub calls: Calls,
    /// Present if subnormals could slow it down.
    pub detour: Option<Arc<Detour>>,
}

/// How the calls of a generated function make up a step.
#[derive(Clone, Copy)]
pub(crate) enum Calls {
    /// So many, which may run side by side.
    Tasks(usize),
    /// It is a whole loop, and may ask to be called again.
    UntilDone,
}

pub(crate) struct Place {
    pub buffer: BufferId,
    pub home: Home,
    pub bytes: usize,
    pub constant: Option<Arc<KnownConstant>>,
}

impl Step {
    /// The ops that were fused into it, and a note if subnormals have given it a second function.
    fn ops(&self) -> Vec<&'static str> {
        let callee = match &self.action {
            Action::Kernel(callee) | Action::WithEpilogue { epilogue: callee, .. } => Some(callee),
            _ => None,
        };
        let detour = callee.and_then(|callee| callee.detour.as_ref());
        let note = detour.is_some_and(|detour| detour.is_compiled()).then_some("(met subnormals)");
        self.about.ops.iter().copied().chain(note).collect()
    }

    /// What a profiler sees of the step. Without one that listens, it costs a load and a branch.
    #[inline]
    fn span(&self) -> tracing::Span {
        let source = self.about.metadata.source.as_deref();
        tracing::trace_span!(
            "step",
            id = std::ptr::from_ref(self) as usize,
            kind = &*self.name,
            result = %self.about,
            ops = self.ops().join(", "),
            operations = self.about.operations,
            bytes = self.places[..self.inputs + self.outputs].iter().map(|place| place.bytes).sum::<usize>(),
            file = source.map(|source| source.file.as_str()),
            line = source.map(|source| source.line),
        )
    }
}

impl Executable for CpuExecutable {
    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        run::run(self, frame)
    }

    fn temp_bytes(&self) -> usize {
        self.arena_bytes
    }

    fn cached_bytes(&self) -> usize {
        self.contexts[0].cached_bytes()
    }

    fn steps(&self) -> Option<Vec<StepInfo>> {
        Some(describe::describe(&self.steps))
    }

    fn stage_text(&self, stage: Stage) -> Option<String> {
        self.texts.iter().find(|(each, _)| *each == stage).map(|(_, text)| text.clone())
    }
}
