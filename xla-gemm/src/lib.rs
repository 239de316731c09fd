//! Matrix multiplication for floats and quantised integers, with a cache of packed weights.
//!
//! ```
//! use xla_gemm::{CachePolicy, Context, Layout, Matrix, MatrixMut, MatrixRef, MulParams};
//!
//! let context = Context::new(1);
//! let weights = Matrix::new(vec![1.0f32, 2.0, 3.0, 4.0], Layout::row_major(2, 2))?;
//! let mut result = [0.0f32; 4];
//! context.mul(
//!     &MatrixRef::new(&[1.0f32, 0.0, 1.0, 1.0], Layout::row_major(2, 2))?,
//!     &weights.view().with_cache_policy(CachePolicy::Always),
//!     &MulParams::<f32>::new().with_clamp(0.0, 5.0),
//!     &mut MatrixMut::new(&mut result, Layout::row_major(2, 2))?,
//! )?;
//! assert_eq!(result, [1.0, 2.0, 4.0, 5.0]);
//! assert_eq!(context.cache().matrix_count(), 1);
//! # Ok::<(), xla_gemm::Error>(())
//! ```
//!
//! Invariants:
//! - A product's bits follow from its operands, their layouts, the CPU and the [`InstructionSet`].
//!   They are the same at every thread count, cached or not, in any caller's floating-point mode.
//! - Subnormals, infinities and NaN have their IEEE meaning on every kernel.
//! - Integer sums are exact, modulo 2³².
//! - The cache is keyed by [`Identity`], never by address, so it cannot serve a stale product.
//! - A product that has run before on the same threads allocates nothing.

mod cache;
mod context;
mod cpu;
mod element;
mod error;
mod fork;
mod identity;
mod instruction_set;
mod kernel;
mod layout;
mod matrix;
mod memory;
mod params;
mod product;
#[cfg(test)]
mod tests;
mod threads;

pub use cache::{CacheAction, CachePolicy, Packed, PackedLayout, PrepackedCache};
pub use context::Context;
pub use cpu::vectorised;
pub use element::{Accumulator, Element, ElementType};
pub use error::Error;
pub use half::{bf16, f16};
pub use identity::Identity;
pub use instruction_set::InstructionSet;
pub use layout::{Axis, Layout, Order};
pub use matrix::{Matrix, MatrixMut, MatrixRef};
pub use params::{Accumulation, Block, Channels, MulParams, Multiplier};
pub use rayon_core::ThreadPool;
pub use threads::{Busy, Threads};
