//! x86-64: the baseline's SSE2, AVX2 with FMA and F16C, and AVX-512.
//!
//! AVX-512 has only tiles of its own. Memory sets the pace of the other kernels, so it shares them.

use std::arch::x86_64::*;

use super::vector::{MOST_LANES, Rearrange, Vector};
use super::{Kernels, kernels, tiles};
use crate::{Element, ElementType};

macro_rules! tables {
    ($avx2:ident: $ymm:ty, $avx512:ident: $zmm:ty, $lane:ty, $packing:ident) => {
        pub static $avx2: Kernels<$lane> = kernels!(
            #[target_feature(enable = "avx2,fma,f16c")]
            [$ymm; 2],
            $lane,
            $packing
        );
        pub static $avx512: Kernels<$lane> = Kernels {
            tiles: tiles!(
                #[target_feature(enable = "avx512f,avx512bw")]
                [$zmm; 2],
                $lane
            ),
            ..$avx2
        };
    };
}

tables!(AVX2_F32: __m256, AVX512_F32: __m512, f32, pack);
tables!(AVX2_F64: __m256d, AVX512_F64: __m512d, f64, pack);
tables!(AVX2_I32: __m256i, AVX512_I32: __m512i, i32, pack_pairs);

/// The arithmetic is in assembly, which the compiler keeps in order. Given intrinsics, it hoists
/// the loads of a tile's later steps and spills the sums, at the cost of two fifths of the speed.
macro_rules! vectors {
    // The instructions are spelt alike at 256 and 512 bits.
    ($lane:ty, $ymm:ty, $zmm:ty: $($assembly:tt)*) => {
        vectors!($lane, $ymm, ymm_reg, "avx2,fma": $($assembly)*);
        vectors!($lane, $zmm, zmm_reg, "avx512f,avx512bw": $($assembly)*);
    };
    (
        $lane:ty, $vector:ty, $register:ident, $features:literal:
        [$($broadcast:literal),*], [$($add_product:literal),*] $(, $spare:ident)?
    ) => {
        impl Vector for $vector {
            type Lane = $lane;

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn broadcast(row: *const $lane, offset: isize) -> Self {
                let factor;
                // SAFETY: it reads one element, which the caller checked.
                unsafe {
                    std::arch::asm!(
                        $($broadcast,)*
                        factor = out($register) factor,
                        row = in(reg) row,
                        offset = in(reg) offset,
                        options(nostack, preserves_flags, readonly),
                    );
                }
                factor
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
                // SAFETY: it changes only its outputs.
                unsafe {
                    std::arch::asm!(
                        $($add_product,)*
                        sum = inout($register) self,
                        a = in($register) a,
                        b = in($register) b,
                        $($spare = out($register) _,)?
                        options(nomem, nostack, preserves_flags),
                    );
                }
                self
            }

            #[inline(always)]
            fn prefetch<T>(address: *const T) {
                // SAFETY: every x86-64 CPU has the instruction, and it never faults.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
            }
        }
    };
}

vectors!(
    f32, __m256, __m512:
    ["vbroadcastss {factor}, dword ptr [{row} + 4 * {offset}]"],
    ["vfmadd231ps {sum}, {a}, {b}"]
);
vectors!(
    f64, __m256d, __m512d:
    ["vbroadcastsd {factor}, qword ptr [{row} + 8 * {offset}]"],
    ["vfmadd231pd {sum}, {a}, {b}"]
);
// `vpmaddubsw` on bytes would be quicker, but saturates. On words the sums are exact.
vectors!(
    i32, __m256i, __m512i:
    ["vpbroadcastd {factor}, dword ptr [{row} + 4 * {offset}]"],
    ["vpmaddwd {product}, {a}, {b}", "vpaddd {sum}, {sum}, {product}"],
    product
);
vectors!(
    f32, __m128, xmm_reg, "sse2":
    ["movss {factor}, dword ptr [{row} + 4 * {offset}]", "shufps {factor}, {factor}, 0"],
    ["movaps {product}, {a}", "mulps {product}, {b}", "addps {sum}, {product}"],
    product
);
vectors!(
    f64, __m128d, xmm_reg, "sse2":
    ["movsd {factor}, qword ptr [{row} + 8 * {offset}]", "unpcklpd {factor}, {factor}"],
    ["movapd {product}, {a}", "mulpd {product}, {b}", "addpd {sum}, {product}"],
    product
);
vectors!(
    i32, __m128i, xmm_reg, "sse2":
    ["movd {factor}, dword ptr [{row} + 4 * {offset}]", "pshufd {factor}, {factor}, 0"],
    ["movdqa {product}, {a}", "pmaddwd {product}, {b}", "paddd {sum}, {product}"],
    product
);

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
                _ => Self::widen_some(source, Self::LANES),
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose(rows: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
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

impl Rearrange for __m256d {
    #[inline(always)]
    unsafe fn transpose(rows: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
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

impl Rearrange for __m256i {}
impl Rearrange for __m128 {}
impl Rearrange for __m128d {}
impl Rearrange for __m128i {}
