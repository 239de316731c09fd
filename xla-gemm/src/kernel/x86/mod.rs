//! x86-64: the arithmetic of the baseline's SSE2, of AVX2 and of AVX-512.

pub mod avx2;
pub mod avx512;
pub mod bf16_pairs;
mod lift;
pub mod square;

use std::arch::x86_64::*;

use super::lift::Lift;
use super::vector::{Rearrange, Transpose, Vector};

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
        [$($broadcast:literal),*], $add:literal, [$($add_product:literal),*] $(, $spare:ident)?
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
                // Without a type, LLVM can give it a general register's name.
                $(let $spare: Self;)?
                // SAFETY: it changes only its outputs.
                unsafe {
                    std::arch::asm!(
                        $($add_product,)*
                        sum = inout($register) self,
                        a = in($register) a,
                        b = in($register) b,
                        $($spare = out($register) $spare,)?
                        options(nomem, nostack, preserves_flags),
                    );
                }
                $(let _ = $spare;)?
                self
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn add(mut self, other: Self) -> Self {
                // SAFETY: it changes only its output.
                unsafe {
                    std::arch::asm!(
                        $add,
                        sum = inout($register) self,
                        other = in($register) other,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                self
            }

            #[inline(always)]
            #[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read")]
            fn hide<T>(mut address: *const T) -> *const T {
                // SAFETY: there is no instruction.
                unsafe {
                    std::arch::asm!(
                        "/* {} */",
                        inout(reg) address,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                address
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
    "vaddps {sum}, {sum}, {other}",
    ["vfmadd231ps {sum}, {a}, {b}"]
);
vectors!(
    f64, __m256d, __m512d:
    ["vbroadcastsd {factor}, qword ptr [{row} + 8 * {offset}]"],
    "vaddpd {sum}, {sum}, {other}",
    ["vfmadd231pd {sum}, {a}, {b}"]
);
// `vpmaddubsw` on bytes would be quicker, but saturates. On words the sums are exact.
vectors!(
    i32, __m256i, __m512i:
    ["vpbroadcastd {factor}, dword ptr [{row} + 4 * {offset}]"],
    "vpaddd {sum}, {sum}, {other}",
    ["vpmaddwd {product}, {a}, {b}", "vpaddd {sum}, {sum}, {product}"],
    product
);
vectors!(
    f32, __m128, xmm_reg, "sse2":
    ["movss {factor}, dword ptr [{row} + 4 * {offset}]", "shufps {factor}, {factor}, 0"],
    "addps {sum}, {other}",
    ["movaps {product}, {a}", "mulps {product}, {b}", "addps {sum}, {product}"],
    product
);
vectors!(
    f64, __m128d, xmm_reg, "sse2":
    ["movsd {factor}, qword ptr [{row} + 8 * {offset}]", "unpcklpd {factor}, {factor}"],
    "addpd {sum}, {other}",
    ["movapd {product}, {a}", "mulpd {product}, {b}", "addpd {sum}, {product}"],
    product
);
vectors!(
    i32, __m128i, xmm_reg, "sse2":
    ["movd {factor}, dword ptr [{row} + 4 * {offset}]", "pshufd {factor}, {factor}, 0"],
    "paddd {sum}, {other}",
    ["movdqa {product}, {a}", "pmaddwd {product}, {b}", "paddd {sum}, {product}"],
    product
);

impl Rearrange for __m128 {}
impl Rearrange for __m128d {}
impl Rearrange for __m128i {}
impl Transpose for __m128 {}
impl Transpose for __m128d {}
impl Lift for __m128 {}
impl Lift for __m128d {}

/// A vector of VNNI, which multiplies four unsigned bytes by four signed ones in each lane.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Quads<V>(V);

macro_rules! quads {
    ($vector:ty, $register:ident, $features:literal, $add_product:literal) => {
        impl Vector for Quads<$vector> {
            type Lane = i32;

            #[inline(always)]
            unsafe fn broadcast(row: *const i32, offset: isize) -> Self {
                // SAFETY: the caller keeps the same contract.
                Self(unsafe { Vector::broadcast(row, offset) })
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
                // SAFETY: it changes only its output.
                unsafe {
                    std::arch::asm!(
                        $add_product,
                        sum = inout($register) self.0,
                        a = in($register) a.0,
                        b = in($register) b.0,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                self
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller keeps the same contract.
                Self(unsafe { self.0.add(other.0) })
            }

            #[inline(always)]
            fn hide<T>(address: *const T) -> *const T {
                <$vector>::hide(address)
            }

            #[inline(always)]
            fn prefetch<T>(address: *const T) {
                <$vector>::prefetch(address);
            }
        }
    };
}

// Without the prefix it would be AVX-512's encoding of the same instruction.
quads!(__m256i, ymm_reg, "avxvnni", "{{vex}} vpdpbusd {sum}, {a}, {b}");
quads!(__m512i, zmm_reg, "avx512vnni", "vpdpbusd {sum}, {a}, {b}");
