//! 64-bit ARM. Its 32 registers hold tiles that are four vectors, or one whole panel, wide.

use std::arch::aarch64::*;

use super::lift::Lift;
use super::table::{float_kernel, pair_kernel, quad_kernel, tiles};
use super::vector::{MOST_TRANSPOSED, Rearrange, Transpose, Vector};
use super::{Kernel, pack, pack_integers};
use crate::{Element, ElementType};

pub static F32: Kernel<f32> = Kernel {
    tiles: tiles!(inline(never), [ByLane<float32x4_t>; 4]),
    ..float_kernel!(
        "neon-f32",
        inline(never),
        [float32x4_t; 4],
        pack::rows::<float32x4_t>,
        pack::panels::<float32x4_t>
    )
};
pub static F64: Kernel<f64> = Kernel {
    tiles: tiles!(inline(never), [ByLane<float64x2_t>; 4]),
    ..float_kernel!(
        "neon-f64",
        inline(never),
        [float64x2_t; 4],
        pack::rows::<float64x2_t>,
        pack::panels::<float64x2_t>
    )
};
pub static PAIRS: Kernel<i32> = Kernel {
    tiles: tiles!(inline(never), [ByLane<int32x4_t>; 4]),
    ..pair_kernel!("neon-i16", inline(never), [int32x4_t; 4])
};
pub static QUADS: Kernel<i32> = Kernel {
    tiles: tiles!(target_feature(enable = "dotprod"), [ByLane<Quads>; 4]),
    ..quad_kernel!(
        "neondot-i8",
        target_feature(enable = "dotprod"),
        [Quads; 4],
        I8,
        pack_integers::rows::<int32x4_t, i8, 4>,
        pack_integers::panels::<int32x4_t, i8, 4>,
        ..PAIRS
    )
};

/// A vector that multiplies four signed bytes by four others in each lane.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Quads(int32x4_t);

/// For tiles. A factor goes into the first lane alone, which a multiplication can use for all. Copying it to every
/// lane would take a turn of a vector unit.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct ByLane<V>(V);

/// The arithmetic is in assembly, which the compiler keeps in order, so that it does not hoist loads and spill the sums.
macro_rules! by_lane {
    (
        $vector:ty, $register:ty, $features:literal, $factors:ident, $load:literal, $add_product:literal
        $(, $more:item)?
    ) => {
        impl Vector for ByLane<$vector> {
            type Lane = <$vector as Vector>::Lane;

            $($more)?

            #[inline(always)]
            unsafe fn broadcast(row: *const Self::Lane, offset: isize) -> Self {
                let factor: $register;
                // SAFETY: it reads one element, which the caller checked. A vector is only its register.
                unsafe {
                    std::arch::asm!(
                        $load,
                        factor = out($factors) factor,
                        row = in(reg) row,
                        offset = in(reg) offset,
                        options(nostack, preserves_flags, readonly),
                    );
                    std::mem::transmute::<$register, Self>(factor)
                }
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                // SAFETY: it changes only its output. A vector is only its register.
                unsafe {
                    let [mut sum, a, b] = std::mem::transmute::<[Self; 3], [$register; 3]>([self, a, b]);
                    std::arch::asm!(
                        $add_product,
                        sum = inout(vreg) sum,
                        a = in($factors) a,
                        b = in(vreg) b,
                        options(nomem, nostack, preserves_flags),
                    );
                    std::mem::transmute::<$register, Self>(sum)
                }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller keeps the same contract.
                Self(unsafe { self.0.add(other.0) })
            }

            #[inline(always)]
            #[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read")]
            fn hide<T>(mut address: *const T) -> *const T {
                // SAFETY: there is no instruction.
                unsafe { std::arch::asm!("/* {} */", inout(reg) address, options(nomem, nostack, preserves_flags)) };
                address
            }

            #[inline(always)]
            fn prefetch<T>(address: *const T) {
                int32x4_t::prefetch(address);
            }
        }
    };
}

by_lane!(
    float32x4_t,
    float32x4_t,
    "neon",
    vreg,
    "ldr {factor:s}, [{row}, {offset}, lsl #2]",
    "fmla {sum:v}.4s, {b:v}.4s, {a:v}.s[0]"
);
by_lane!(
    float64x2_t,
    float64x2_t,
    "neon",
    vreg,
    "ldr {factor:d}, [{row}, {offset}, lsl #3]",
    "fmla {sum:v}.2d, {b:v}.2d, {a:v}.d[0]"
);
by_lane!(
    int32x4_t,
    int32x4_t,
    "neon",
    vreg_low16,
    "ldr {factor:s}, [{row}, {offset}, lsl #2]",
    "smlal {sum:v}.4s, {b:v}.4h, {a:v}.h[0]\n smlal2 {sum:v}.4s, {b:v}.8h, {a:v}.h[1]",
    /// The first of each pair, and then the second of each.
    #[inline(always)]
    unsafe fn arranged(self) -> Self {
        const ORDER: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];
        // SAFETY: this module is compiled only for targets with NEON.
        unsafe {
            let bytes = vqtbl1q_u8(vreinterpretq_u8_s32(self.0), vld1q_u8(ORDER.as_ptr()));
            Self(vreinterpretq_s32_u8(bytes))
        }
    }
);
by_lane!(
    Quads,
    int32x4_t,
    "dotprod",
    vreg,
    "ldr {factor:s}, [{row}, {offset}, lsl #2]",
    "sdot {sum:v}.4s, {b:v}.16b, {a:v}.4b[0]"
);

impl Vector for Quads {
    type Lane = i32;

    #[inline(always)]
    unsafe fn broadcast(row: *const i32, offset: isize) -> Self {
        // SAFETY: the caller keeps the same contract.
        Self(unsafe { Vector::broadcast(row, offset) })
    }

    #[inline]
    #[target_feature(enable = "dotprod")]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        // SAFETY: it changes only its output.
        unsafe {
            std::arch::asm!(
                "sdot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
                sum = inout(vreg) self.0,
                a = in(vreg) a.0,
                b = in(vreg) b.0,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        self
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        // SAFETY: the caller keeps the same contract.
        Self(unsafe { self.0.add(other.0) })
    }
}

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
