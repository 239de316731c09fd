//! Kernels that need only the target's baseline, on vectors of 16 bytes.

use super::table::{float_kernel, pair_kernel};
use super::{Kernel, pack};

// SSE2 is part of x86-64, and the compiler makes far worse use of it when given arrays.
cfg_select! {
    target_arch = "x86_64" => {
        use std::arch::x86_64::{__m128 as F32x4, __m128d as F64x2, __m128i as I32x4};
    }
    _ => {
        type F32x4 = [f32; 4];
        type F64x2 = [f64; 2];
        type I32x4 = [i32; 4];
    }
}

pub static F32: Kernel<f32> = float_kernel!(
    "portable-f32",
    inline(never),
    [F32x4; 2],
    pack::rows::<F32x4>,
    pack::panels::<F32x4>
);
pub static F64: Kernel<f64> = float_kernel!(
    "portable-f64",
    inline(never),
    [F64x2; 2],
    pack::rows::<F64x2>,
    pack::panels::<F64x2>
);
pub static PAIRS: Kernel<i32> = pair_kernel!("portable-i16", inline(never), [I32x4; 2]);
