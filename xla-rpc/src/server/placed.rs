//! Values and programs, with the devices that they are on.

use xla_hlo::Signature;
use xla_service::{Data, Program, ShardedProgram};

/// A value, and the device that has it.
#[derive(Clone)]
pub(super) struct Placed {
    pub data: Data,
    pub device: usize,
}

/// A compiled module, with its devices.
#[derive(Clone)]
pub(super) enum Runnable {
    Alone(Program, usize),
    Together(ShardedProgram, Vec<usize>),
}

impl Runnable {
    pub fn signature(&self) -> Signature {
        match self {
            Self::Alone(program, _) => program.signature().clone(),
            Self::Together(program, _) => program.signature(),
        }
    }
}
