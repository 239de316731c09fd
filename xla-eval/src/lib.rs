//! The reference evaluator: runs HLO by plain loops over indices, to judge what compiled code gives.
//!
//! ```
//! use xla_eval::{Literal, evaluate, parse};
//!
//! let module = parse("x = s32[3] parameter(0)\n ROOT y = multiply(x, x)")?;
//! assert_eq!(evaluate(&module, &[Literal::vector(&[1, -2, 3])])?, Literal::vector(&[1, 4, 9]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Invariants: each op's result is rounded to its type, and nothing traps. Where the numerics contract leaves room, the
//! evaluator takes the most accurate choice: functions are computed in `f64`, and so are the sums of a dot, a
//! convolution, a transform, a factorisation, and a reduction whose computation is one `add`.
//!
//! Speed is left out on purpose: it has no threads and no vector code.

mod array;
mod contraction;
mod element_function;
mod elementwise;
mod error;
mod evaluator;
mod exchange;
mod fft;
mod indexing;
mod linear_algebra;
mod movement;
mod reduction;
mod sort;
mod sum;

pub use error::EvalError;
pub use evaluator::{Evaluator, Host, HostError, evaluate};
pub use xla_hlo::{CustomCall, Literal, Module, Op, Shape, parse};

type Result<T = Literal> = std::result::Result<T, EvalError>;
