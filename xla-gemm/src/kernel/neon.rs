//! 64-bit ARM. Its 32 registers hold tiles that are four vectors, or one whole panel, wide.

use std::arch::aarch64::*;

use super::lift::Lift;
use super::table::{float_kernel, pair_kernel};
use super::vector::{MOST_TRANSPOSED, Rearrange, Transpose, Vector};
use super::{Kernel, pack};
use crate::{Element, ElementType};

pub static F32: Kernel<f32> = float_kernel!(
    "neon-f32",
    inline(never),
    [float32x4_t; 4],
    pack::rows::<float32x4_t>,
    pack::panels::<float32x4_t>
);
pub static F64: Kernel<f64> = float_kernel!(
    "neon-f64",
    inline(never),
    [float64x2_t; 4],
    pack::rows::<float64x2_t>,
    pack::panels::<float64x2_t>
);
pub static PAIRS: Kernel<i32> = pair_kernel!("neon-i16", inline(never), [int32x4_t; 4]);

macro_rules! vector {
    ($vector:ty, $lane:ty, $splat:ident, $add:ident, |$sum:ident, $a:ident, $b:ident| $add_product:expr) => {
        impl Vector for $vector {
            type Lane = $lane;

            #[inline(always)]
            unsafe fn broadcast(row: *const $lane, offset: isize) -> Self {
                // SAFETY: the caller checked the element.
                unsafe { $splat(*row.offset(offset)) }
            }

            #[inline(always)]
            unsafe fn add_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                // SAFETY: this module is compiled only for targets with NEON.
                unsafe { $add_product }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: this module is compiled only for targets with NEON.
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            fn prefetch<T>(address: *const T) {
                // SAFETY: the instruction changes nothing, and never faults.
                unsafe {
                    std::arch::asm!(
                        "prfm pldl1keep, [{}]",
                        in(reg) address,
                        options(nostack, preserves_flags, readonly),
                    );
                }
            }
        }
    };
}

vector!(float32x4_t, f32, vdupq_n_f32, vaddq_f32, |sum, a, b| vfmaq_f32(sum, a, b));
vector!(float64x2_t, f64, vdupq_n_f64, vaddq_f64, |sum, a, b| vfmaq_f64(sum, a, b));
vector!(int32x4_t, i32, vdupq_n_s32, vaddq_s32, |sum, a, b| {
    let (a, b) = (vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b));
    let low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
    vaddq_s32(sum, vpaddq_s32(low, vmull_high_s16(a, b)))
});

impl Rearrange for float32x4_t {
    #[inline(always)]
    unsafe fn widen<S: Element>(source: *const S) -> Self {
        // SAFETY: the caller checked four elements.
        unsafe {
            match S::TYPE {
                ElementType::F16 => {
                    let wide;
                    std::arch::asm!(
                        "fcvtl {:v}.4s, {:v}.4h",
                        lateout(vreg) wide,
                        in(vreg) vld1_u16(source.cast()),
                        options(pure, nomem, nostack),
                    );
                    wide
                }
                ElementType::Bf16 => {
                    vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(source.cast())))
                }
                _ => Self::widen_some(source, Self::LANES),
            }
        }
    }
}

impl Transpose for float32x4_t {
    #[inline(always)]
    unsafe fn transpose(mut square: [Self; MOST_TRANSPOSED]) -> [Self; MOST_TRANSPOSED] {
        // Interleaving the top half with the bottom half, twice over, transposes four rows.
        for _ in 0..2 {
            let [a, b, c, d, ..] = square;
            // SAFETY: this module is compiled only for targets with NEON.
            let zipped =
                unsafe { [vzip1q_f32(a, c), vzip2q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(b, d)] };
            square[..4].copy_from_slice(&zipped);
        }
        square
    }
}

impl Rearrange for float64x2_t {}
impl Rearrange for int32x4_t {}
impl Transpose for float64x2_t {}
impl Lift for float32x4_t {}
impl Lift for float64x2_t {}
