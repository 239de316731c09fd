//! The seam below the local service: what a new kind of device has to supply.

use std::fmt;
use std::str::FromStr;

use xla_hlo::{ArrayShape, Metadata, Module};

use crate::{Compilation, Device, Error, Frame, Result};

/// A compiler and the device that it compiles for.
pub trait Backend: Send + Sync {
    /// The name that users choose it by, such as `cpu`.
    fn name(&self) -> &str;

    /// Its memory, transfers and streams. [`Device::host`] makes one for host memory.
    fn device(&self) -> &Device;

    /// All its devices, of which the first is [`device`](Self::device). An executable can run on each of them.
    fn devices(&self) -> &[Device] {
        std::slice::from_ref(self.device())
    }

    /// The names of its own passes, which users can disable like any other.
    fn pass_names(&self) -> &[&'static str] {
        &[]
    }

    /// Compiles a module that has been verified, expanded and optimised.
    ///
    /// Its parameters and result are row-major. Any optimising pass may have been disabled.
    fn compile(
        &self,
        module: Module,
        compilation: &mut Compilation<'_>,
    ) -> Result<Box<dyn Executable>>;
}

/// A backend's compiled form of a module. It may run on several threads at once.
pub trait Executable: Send + Sync {
    /// Computes the frame's results from its arguments, and returns when they are complete.
    fn run(&self, frame: &mut Frame<'_>) -> Result<()>;

    /// The scratch memory that one run takes.
    fn temp_bytes(&self) -> usize {
        0
    }

    /// The memory held between runs for packed copies of constants and arguments.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// The steps that a run is made of, if it has any to show.
    fn steps(&self) -> Option<Vec<StepInfo>> {
        None
    }

    /// The program at one of the backend's stages, if [`Compilation::wants_stage`] asked for it.
    fn stage_text(&self, _stage: Stage) -> Option<String> {
        None
    }
}

/// One step of an executable, such as a fused loop or a matrix product.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepInfo {
    /// What kind of step it is, such as `fusion` or `matmul`.
    pub kind: String,
    /// The shape of each buffer that it writes, where the backend knows them.
    pub results: Vec<ArrayShape>,
    /// The ops that were fused into it, each named once.
    pub ops: Vec<String>,
    /// The name of its last op, and where that is in the user's program.
    pub metadata: Metadata,
    /// What it reads. A buffer that it updates in place may be listed only as written.
    pub reads: Vec<StepBuffer>,
    /// What it writes.
    pub writes: Vec<StepBuffer>,
    /// The steps of a loop's condition and body, or of each branch of a conditional.
    pub blocks: Vec<Vec<StepInfo>>,
}

/// Memory that a step reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StepBuffer {
    /// An argument or a result, by its position in [`Frame::addresses`].
    Leaf(usize),
    /// A constant or a temporary, by a number that the backend chooses.
    Internal(usize),
}

/// A point on a program's way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// HLO, after the passes that every backend shares.
    Hlo,
    /// After fusion.
    Fused,
    /// The schedule and the place of each value in memory.
    Buffers,
    /// The loop IR of each kernel.
    Loops,
    /// Machine code.
    Asm,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: &[Stage] = &[Self::Hlo, Self::Fused, Self::Buffers, Self::Loops, Self::Asm];

    /// The name on the command line and in dump files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hlo => "hlo",
            Self::Fused => "fused",
            Self::Buffers => "buffers",
            Self::Loops => "loops",
            Self::Asm => "asm",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let stage = Self::ALL.iter().copied().find(|stage| stage.name() == name);
        stage.ok_or_else(|| Error::invalid_argument(format_args!("there is no stage `{name}`")))
    }
}
