//! Kernels that need only the target's baseline, on vectors of 16 bytes.

use super::{Kernels, kernels};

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

pub static F32: Kernels<f32> = kernels!(
    #[inline(never)]
    [F32x4; 2],
    f32,
    pack
);
pub static F64: Kernels<f64> = kernels!(
    #[inline(never)]
    [F64x2; 2],
    f64,
    pack
);
pub static I32: Kernels<i32> = kernels!(
    #[inline(never)]
    [I32x4; 2],
    i32,
    pack_pairs
);
