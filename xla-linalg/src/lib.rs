//! Dense factorisations and solves, on batches of row-major matrices, with results in LAPACK's forms.
//!
//! ```
//! use std::sync::atomic::AtomicBool;
//! use xla_linalg::{ArrayShape, Context, ElementType, Plan, Routine};
//!
//! let shape = ArrayShape::new(ElementType::F64, &[2, 2])?;
//! let plan = Plan::new(Routine::Cholesky { lower: true }, &[shape], 1)?;
//! let (mut factor, mut status) = ([0.0f64; 4], [0i32]);
//! plan.run(
//!     &[bytemuck::cast_slice(&[4.0f64, 0.0, 2.0, 10.0])],
//!     &mut [bytemuck::cast_slice_mut(&mut factor), bytemuck::cast_slice_mut(&mut status)],
//!     &mut vec![0; plan.scratch_bytes()],
//!     &Context::new(1),
//!     &AtomicBool::new(false),
//! )?;
//! assert_eq!((factor, status), ([2.0, 0.0, 1.0, 3.0], [0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Large problems are cut up until most of the work is in `xla-gemm`'s products.
//!
//! Invariants:
//! - Results have the same bits at every thread count, and wherever in a batch a matrix is.
//! - Only [`Routine::Eig`] and [`Routine::Schur`] compute in a wider type than their operand's, or
//!   allocate memory that grows with it.

mod cholesky;
#[cfg(feature = "spectral")]
mod general;
mod item;
mod lu;
mod matrix;
mod number;
mod plan;
mod qr;
mod reduction;
mod reflector;
mod routine;
mod side_by_side;
#[cfg(feature = "spectral")]
mod spectral;
mod tools;
mod triangular;
mod tridiagonal;
mod vector;

pub use plan::Plan;
pub use routine::{Routine, SingularVectors};
pub use xla_gemm::Context;
pub use xla_shape::{ArrayShape, ElementType};

/// Why a problem was refused, or not finished.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error("there are {found} operands, not {wanted}")]
    OperandCount { found: usize, wanted: usize },
    #[error("operand {index} is {shape}, which does not fit the call")]
    Operand { index: usize, shape: ArrayShape },
    #[error("the results or the workspace would exceed the address space")]
    TooLarge,
    #[error("the features of this build leave it out")]
    NotBuilt,
    #[error("the buffers do not have the sizes or the alignment of the plan's arrays")]
    Buffers,
    #[error("out of memory: {0} bytes wanted for the workspace")]
    OutOfMemory(usize),
    #[error("it was cancelled")]
    Cancelled,
}
