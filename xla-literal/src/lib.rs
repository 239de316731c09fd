//! Values in host memory: arrays, tuples and tokens, and what is done to their elements.
//!
//! ```
//! use xla_literal::{ElementType, Layout, Literal};
//!
//! let matrix = Literal::matrix(&[[1.5f32, 2.5], [3.5, 300.0]]);
//! let by_columns = matrix.with_layout(Layout::column_major(2))?;
//! assert_eq!(by_columns.as_slice::<f32>()?, [1.5, 3.5, 2.5, 300.0]);
//! assert_eq!(by_columns, matrix);
//! assert_eq!(matrix.convert(ElementType::U8)?.to_vec::<u8>()?, [1, 2, 3, 255]);
//! # Ok::<(), xla_literal::LiteralError>(())
//! ```
//!
//! Invariants: an array's bytes are in its layout's order and aligned for its element type. A clone shares them
//! until one side writes. A size that comes from a shape is allocated fallibly, so that too large a literal is an
//! error and not an abort.
//!
//! The features `npy`, `npz` and `safetensors` add the modules of those names, and `ndarray` adds `TryFrom`
//! conversions to and from that crate's arrays.

mod bytes;
pub mod compare;
mod convert;
mod display;
mod error;
mod literal;
pub mod math;
mod native;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npz")]
pub mod npz;
pub mod packed;
mod relayout;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod scalar;

pub use bytes::Bytes;
pub use error::{FileError, LiteralError};
pub use half::{bf16, f16};
pub use literal::Literal;
pub use native::NativeType;
pub use num_complex::{Complex, Complex32, Complex64};
pub use scalar::Scalar;
pub use xla_shape::{
    ArrayShape, Dims, ElementKind, ElementType, Layout, Shape, ShapeError, ShapeIndex,
};
