//! The inner loops. They take raw pointers and check nothing: `product` is their only caller.
//!
//! A kernel owns its tile and the formats of its operands. A [`Kernel`] is written once over
//! [`Vector`](vector::Vector), and compiled for each instruction set. A [`MatrixKernel`] runs on AMX,
//! or on AVX-512's products of `bf16`.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(not(target_arch = "x86_64"))]
mod array;
mod format;
mod lift;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")))]
mod line_sums;
mod matrix;
mod matvec;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod neon;
mod pack;
mod pack_integers;
mod portable;
mod select;
mod store;
mod table;
mod tile;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use format::{Extent, Format, Lines, Pack};
pub use matrix::{MatrixKernel, Strip};
pub use matvec::{Matvec, STREAMS};
pub use select::Sum;
pub use store::{Steps, Store};
pub use table::Kernel;
pub use tile::{CHAIN, TILE_ROWS, Tiles};

/// Evaluates `$body` with `$S` standing for the float type that is widened to lanes of `$T`.
macro_rules! with_float_source {
    ($element:expr, $T:ty, $S:ident => $body:expr) => {{
        use $crate::ElementType::*;
        match (<$T as $crate::Element>::TYPE, $element) {
            (F32 | F64, F32) => {
                type $S = f32;
                $body
            }
            (F32, F16) => {
                type $S = half::f16;
                $body
            }
            (F32, Bf16) => {
                type $S = half::bf16;
                $body
            }
            (F64, F64) => {
                type $S = f64;
                $body
            }
            _ => unreachable!("`Context::mul` checked the types"),
        }
    }};
}
use with_float_source;
