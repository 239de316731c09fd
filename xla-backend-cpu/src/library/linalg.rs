//! Factorisations and solves, through `xla-linalg`.

use smallvec::SmallVec;
use xla_linalg::{Plan, Routine};
use xla_service::{Error, Result};
use xla_shape::ArrayShape;

use super::{Call, Context, LibraryKernel, out_of_memory};

/// Plans a routine, which dumps will call `name`.
pub fn factorisation(
    name: &'static str,
    routine: Routine,
    operands: &[&ArrayShape],
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let operands: Vec<_> = operands.iter().copied().cloned().collect();
    Some(Box::new(Factorisation {
        name,
        plan: Plan::new(routine, &operands, context.threads()).ok()?,
    }))
}

struct Factorisation {
    name: &'static str,
    plan: Plan,
}

impl LibraryKernel for Factorisation {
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
