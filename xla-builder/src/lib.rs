//! Builds HLO modules from Rust expressions.
//!
//! ```
//! use xla_builder::{ElementType, Value, XlaBuilder};
//!
//! fn gelu(x: Value<'_>) -> Value<'_> {
//!     0.5 * x * (1.0 + (0.797_884_56 * (x + 0.044_715 * x * x * x)).tanh())
//! }
//!
//! let b = XlaBuilder::new("classifier");
//! let x = b.parameter("x", ElementType::F32, &[8, 64]);
//! let weights = b.parameter("weights", ElementType::F32, &[64, 10]);
//! let module = b.build(gelu(x).matmul(weights).softmax(-1))?;
//! assert_eq!(module.signature().to_string(), "(f32[8,64], f32[64,10])->f32[8,10]");
//! # Ok::<(), xla_builder::BuildError>(())
//! ```
//!
//! - **Errors wait for [`XlaBuilder::build`].** No op returns a `Result` or panics. The first
//!   mistake is kept with the file, line and column that made it, and later ops do nothing.
//! - **Broadcasting is XLA's.** An operand of an elementwise op may be a scalar, or have the
//!   other's rank and a size of 1 where they differ. Between other ranks, say what you mean with
//!   [`Value::broadcast_like`] or [`Value::binary_in_dim`].
//! - **A Rust number takes its partner's type.** Arrays are never promoted: use [`Value::convert`].
//! - **Closures build loop bodies, branches and reducers,** and may use values from outside.
//! - Methods named after HLO ops number dimensions with `usize`. The conveniences take an `isize`
//!   axis, which counts from the end when negative.
//!
//! The feature `grad` adds `XlaBuilder::grad` and the other derivatives.
//! The feature `ndarray` adds `TryFrom` conversions between [`Literal`] and that crate's arrays.
//!
//! Invariant: a module that `build` returns passes the verifier.

mod activations;
mod axes;
mod builder;
mod control;
mod devices;
mod donation;
mod effects;
mod elementwise;
#[cfg(feature = "grad")]
mod gradients;
mod indexing;
mod linear_algebra;
mod movement;
#[cfg(not(feature = "grad"))]
mod no_gradients;
mod operators;
mod reduction;
mod scopes;
mod value;

pub use builder::{BuildError, XlaBuilder};
pub use indexing::ScatterDims;
pub use linear_algebra::DotDims;
pub use value::{Operand, Value, Values};
pub use xla_hlo::{
    Alias, BinaryOp, Collective, Comparison, ComputationId, ConvolutionDims, CustomCall, Direction,
    ExchangeKind, FftKind, Gather, Mesh, MeshError, Module, Op, PadDim, RngAlgorithm, Signature,
    SliceDim, Transpose, TriangularSolve, UnaryOp, WindowDim,
};
pub use xla_literal::{Complex32, Complex64, Literal, NativeType, Scalar, bf16, f16};
pub use xla_shape::{ArrayShape, Dims, ElementType, Layout, Shape, ShapeIndex};
