//! The kernels of AVX-512 F, BW and VL, and of its VNNI. A tile has 24 of the 32 registers for sums.

use std::arch::x86_64::*;

use half::f16;

use super::Quads;
use super::square::{low_bits, panels, rows, widen_to_f32, widen_to_f64};
use crate::Element;
use crate::kernel::Kernel;
use crate::kernel::table::{float_kernel, pair_kernel, quad_kernel};
use crate::kernel::vector::Rearrange;

pub static F32: Kernel<f32> = float_kernel!(
    "avx512-f32",
    target_feature(enable = "avx512bw,avx512vl"),
    [__m512; 4],
    rows::<f32>,
    panels::<f32>
);
pub static F64: Kernel<f64> = float_kernel!(
    "avx512-f64",
    target_feature(enable = "avx512bw,avx512vl"),
    [__m512d; 4],
    rows::<f64>,
    panels::<f64>
);
pub static PAIRS: Kernel<i32> =
    pair_kernel!("avx512-i16", target_feature(enable = "avx512bw,avx512vl"), [__m512i; 4]);
pub static QUADS: Kernel<i32> = quad_kernel!(
    "avx512vnni-i8",
    target_feature(enable = "avx512bw,avx512vl,avx512vnni"),
    [Quads<__m512i>; 4],
    U8,
    rows::<u8>,
    panels::<i8>,
    ..PAIRS
);

impl Rearrange for __m512i {}

impl Rearrange for __m512 {
    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe { widen_to_f32(source, low_bits(count) as _) }
    }

    #[inline(always)]
    unsafe fn store_some(self, target: *mut f32, count: usize) {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe { _mm512_mask_storeu_ps(target, low_bits(count) as _, self) }
    }

    #[inline(always)]
    unsafe fn narrow(self, target: *mut f16) {
        // SAFETY: the caller checked the CPU and sixteen elements.
        unsafe {
            _mm256_storeu_si256(target.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self));
        }
    }

    #[inline(always)]
    unsafe fn total(self) -> Self::Lane {
        // SAFETY: the caller checked the CPU.
        unsafe { _mm512_reduce_add_ps(self) }
    }
}

impl Rearrange for __m512d {
    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe { widen_to_f64(source, low_bits(count) as _) }
    }

    #[inline(always)]
    unsafe fn store_some(self, target: *mut f64, count: usize) {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe { _mm512_mask_storeu_pd(target, low_bits(count) as _, self) }
    }

    #[inline(always)]
    unsafe fn total(self) -> Self::Lane {
        // SAFETY: the caller checked the CPU.
        unsafe { _mm512_reduce_add_pd(self) }
    }
}
