//! The kernels of AVX2 with FMA and F16C, and of AVX-VNNI.

use std::arch::x86_64::*;

use half::f16;

use super::Quads;
use crate::kernel::table::{float_kernel, pair_kernel, quad_kernel};
use crate::kernel::vector::{MOST_TRANSPOSED, Rearrange, Transpose};
use crate::kernel::{Kernel, pack, pack_integers};
use crate::{Element, ElementType};

pub static F32: Kernel<f32> = float_kernel!(
    "avx2-f32",
    target_feature(enable = "avx2,fma,f16c"),
    [__m256; 2],
    pack::rows::<__m256>,
    pack::panels::<__m256>
);
pub static F64: Kernel<f64> = float_kernel!(
    "avx2-f64",
    target_feature(enable = "avx2,fma,f16c"),
    [__m256d; 2],
    pack::rows::<__m256d>,
    pack::panels::<__m256d>
);
pub static PAIRS: Kernel<i32> =
    pair_kernel!("avx2-i16", target_feature(enable = "avx2,fma,f16c"), [__m256i; 2]);
pub static QUADS: Kernel<i32> = quad_kernel!(
    "avxvnni-i8",
    target_feature(enable = "avx2,fma,avxvnni"),
    [Quads<__m256i>; 2],
    U8,
    pack_integers::rows::<__m256i, u8, 4>,
    pack_integers::panels::<__m256i, i8, 4>,
    ..PAIRS
);

impl Rearrange for __m256i {}

impl Rearrange for __m256d {
    #[inline(always)]
    unsafe fn widen<S: Element>(source: *const S) -> Self {
        // SAFETY: the caller checked the CPU and four elements.
        unsafe {
            match S::TYPE {
                ElementType::F32 => _mm256_cvtps_pd(_mm_loadu_ps(source.cast())),
                _ => _mm256_loadu_pd(source.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe {
            match S::TYPE {
                ElementType::F32 => {
                    _mm256_cvtps_pd(_mm256_castps256_ps128(Rearrange::widen_some(source, count)))
                }
                _ => _mm256_castps_pd(Rearrange::widen_some(source.cast::<f32>(), 2 * count)),
            }
        }
    }
}

impl Rearrange for __m256 {
    #[inline(always)]
    unsafe fn widen<S: Element>(source: *const S) -> Self {
        // SAFETY: the caller checked the CPU and eight elements.
        unsafe {
            match S::TYPE {
                ElementType::F16 => _mm256_cvtph_ps(_mm_loadu_si128(source.cast())),
                ElementType::Bf16 => {
                    let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()));
                    _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
                }
                _ => _mm256_loadu_ps(source.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        // SAFETY: the caller checked the CPU and `count` elements.
        unsafe {
            if S::TYPE == ElementType::F32 {
                let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes);
                return _mm256_maskload_ps(source.cast(), mask);
            }
            let mut elements = [S::zeroed(); 8];
            elements.as_mut_ptr().copy_from_nonoverlapping(source, count);
            Self::widen(elements.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn total(self) -> f32 {
        // SAFETY: the caller checked the CPU.
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(self), _mm256_extractf128_ps::<1>(self));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn narrow(self, target: *mut f16) {
        // SAFETY: the caller checked the CPU and eight elements.
        unsafe {
            _mm_storeu_si128(target.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self))
        }
    }
}

impl Transpose for __m256 {
    #[inline(always)]
    unsafe fn transpose(rows: [Self; MOST_TRANSPOSED]) -> [Self; MOST_TRANSPOSED] {
        let (mut halves, mut columns) = (rows, rows);
        // SAFETY: the caller checked the CPU.
        unsafe {
            for row in 0..4 {
                halves[row] = _mm256_permute2f128_ps::<0x20>(rows[row], rows[row + 4]);
                halves[row + 4] = _mm256_permute2f128_ps::<0x31>(rows[row], rows[row + 4]);
            }
            for first in [0, 4] {
                let low01 = _mm256_unpacklo_ps(halves[first], halves[first + 1]);
                let high01 = _mm256_unpackhi_ps(halves[first], halves[first + 1]);
                let low23 = _mm256_unpacklo_ps(halves[first + 2], halves[first + 3]);
                let high23 = _mm256_unpackhi_ps(halves[first + 2], halves[first + 3]);
                columns[first] = _mm256_shuffle_ps::<0x44>(low01, low23);
                columns[first + 1] = _mm256_shuffle_ps::<0xee>(low01, low23);
                columns[first + 2] = _mm256_shuffle_ps::<0x44>(high01, high23);
                columns[first + 3] = _mm256_shuffle_ps::<0xee>(high01, high23);
            }
        }
        columns
    }
}

impl Transpose for __m256d {
    #[inline(always)]
    unsafe fn transpose(rows: [Self; MOST_TRANSPOSED]) -> [Self; MOST_TRANSPOSED] {
        let mut columns = rows;
        // SAFETY: the caller checked the CPU.
        unsafe {
            let even = [_mm256_unpacklo_pd(rows[0], rows[1]), _mm256_unpacklo_pd(rows[2], rows[3])];
            let odd = [_mm256_unpackhi_pd(rows[0], rows[1]), _mm256_unpackhi_pd(rows[2], rows[3])];
            for (column, [top, bottom]) in [(0, even), (1, odd)] {
                columns[column] = _mm256_permute2f128_pd::<0x20>(top, bottom);
                columns[column + 2] = _mm256_permute2f128_pd::<0x31>(top, bottom);
            }
        }
        columns
    }
}
