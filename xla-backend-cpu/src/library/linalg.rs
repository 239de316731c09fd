//! Factorisations and solves, through `xla-linalg`.

use smallvec::SmallVec;
use xla_linalg::Plan;
use xla_service::{Error, Result};

use super::{Call, Kernel, out_of_memory};

/// A planned routine, and what dumps call it.
pub struct Factorisation {
    /// Its name.
    pub name: &'static str,
    /// Its plan.
    pub plan: Plan,
}

impl Kernel for Factorisation {
    fn name(&self) -> &'static str {
        self.name
    }

    fn scratch_bytes(&self) -> usize {
        self.plan.scratch_bytes()
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let Call { inputs, outputs, scratch, context, cancel, .. } = call;
        let operands: SmallVec<[_; 4]> = inputs.iter().map(|input| input.bytes).collect();
        self.plan.run(&operands, outputs, scratch, &context.gemm, cancel).map_err(|error| {
            match error {
                xla_linalg::Error::Cancelled => Error::cancelled(),
                xla_linalg::Error::OutOfMemory(bytes) => {
                    out_of_memory(&format!("the workspace of {}", self.name), bytes)
                }
                _ => Error::internal(error),
            }
        })
    }
}
