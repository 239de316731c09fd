//! The inner loops, written once over [`Vector`](vector::Vector) and compiled for each instruction
//! set. They take raw pointers and check nothing: `product` is their only caller.
#![allow(unsafe_code)]

#[cfg(any(test, not(target_arch = "x86_64")))]
mod array;
mod matvec;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
mod neon;
mod pack;
mod pack_pairs;
mod portable;
mod store;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use matvec::Matvec;
pub use pack::Pack;
pub use store::Store;
pub use tile::{TILE_ROWS, Tiles};

use crate::InstructionSet;
use crate::product::{self, Request};

/// The unit that kernels work in, for packed operands and for sums alike. A packed `i32` holds two
/// `i16` that are neighbours in depth.
pub trait Lane: crate::Element + Default + PartialOrd {
    /// The columns of a panel: one cache line.
    const PANEL: usize = 64 / size_of::<Self>();
    /// The elements of an operand in one packed lane.
    const DEPTH: usize;

    fn plus(self, other: Self) -> Self;
    /// They may be called only if the CPU has the instruction set, as a `Context`'s does.
    fn kernels(instruction_set: InstructionSet) -> &'static Kernels<Self>;
    /// Not generic, so that products are compiled once, here, and not in each caller's crate.
    fn multiply(request: Request<'_, '_, Self>);
}

/// The kernels for one lane type on one instruction set.
pub struct Kernels<T> {
    /// For tiles of 1 row, 2 rows and so on.
    pub tiles: [unsafe fn(&Tiles<T>); TILE_ROWS],
    pub pack_rows: unsafe fn(&Pack<'_, T>),
    pub pack_panels: unsafe fn(&Pack<'_, T>),
    pub store: unsafe fn(&Store<'_, T>),
    /// Floats only, as is `scaled_rows`.
    pub dots: unsafe fn(&Matvec<'_, T>),
    pub scaled_rows: unsafe fn(&Matvec<'_, T>),
}

macro_rules! lane {
    ($type:ty, $table:ident, $avx2:ident, $avx512:ident, $depth:literal, $plus:expr) => {
        impl Lane for $type {
            const DEPTH: usize = $depth;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            fn kernels(instruction_set: InstructionSet) -> &'static Kernels<Self> {
                match instruction_set {
                    #[cfg(target_arch = "x86_64")]
                    InstructionSet::Avx2 => &x86::$avx2,
                    #[cfg(target_arch = "x86_64")]
                    InstructionSet::Avx512 => &x86::$avx512,
                    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
                    InstructionSet::Neon => &neon::$table,
                    _ => &portable::$table,
                }
            }

            #[inline(never)]
            fn multiply(request: Request<'_, '_, Self>) {
                product::multiply(request);
            }
        }
    };
}

lane!(f32, F32, AVX2_F32, AVX512_F32, 1, std::ops::Add::add);
lane!(f64, F64, AVX2_F64, AVX512_F64, 1, std::ops::Add::add);
lane!(i32, I32, AVX2_I32, AVX512_I32, 2, i32::wrapping_add);

/// [`Kernels::tiles`] for tiles of so many vectors, compiled with the given attribute.
macro_rules! tiles {
    (#[$attribute:meta] [$vector:ty; $count:literal], $lane:ty) => {{
        #[$attribute]
        unsafe fn tiles<const ROWS: usize>(tiles: &$crate::kernel::Tiles<$lane>) {
            // SAFETY: the caller keeps the same contract.
            unsafe { $crate::kernel::tile::multiply::<$vector, ROWS, $count>(tiles) }
        }
        [tiles::<1>, tiles::<2>, tiles::<3>, tiles::<4>, tiles::<5>, tiles::<6>]
    }};
}
use tiles;

/// All the [`Kernels`] for a vector type, in the same way.
macro_rules! kernels {
    (#[$attribute:meta] [$vector:ty; $count:literal], $lane:ty, $packing:ident) => {{
        use $crate::kernel::*;
        Kernels {
            tiles: tiles!(#[$attribute] [$vector; $count], $lane),
            pack_rows: kernels!(#[$attribute] $packing::rows::<$vector> => Pack<'_, $lane>),
            pack_panels: kernels!(#[$attribute] $packing::panels::<$vector> => Pack<'_, $lane>),
            store: kernels!(#[$attribute] store::store => Store<'_, $lane>),
            dots: kernels!(#[$attribute] matvec::dots::<$vector> => Matvec<'_, $lane>),
            scaled_rows: kernels!(#[$attribute] matvec::scaled_rows::<$vector> => Matvec<'_, $lane>),
        }
    }};
    (#[$attribute:meta] $generic:expr => $argument:ty) => {{
        #[$attribute]
        unsafe fn kernel(argument: &$argument) {
            // SAFETY: the caller keeps the same contract.
            unsafe { $generic(argument) }
        }
        kernel
    }};
}
use kernels;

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
