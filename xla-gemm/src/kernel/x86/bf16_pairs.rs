//! Products of `bf16` with AVX-512's `vdpbf16ps`, which adds two products to each lane.
//!
//! AMD's CPUs run it as often as a multiply-add, and Intel's a quarter as often. Like AMX it takes
//! subnormals as zero, so it is a [`MatrixKernel`], and reads the same tiles.

use std::arch::asm;
use std::arch::x86_64::*;

use crate::kernel::amx::{BF16, TILE};
use crate::kernel::vector::Vector;
use crate::kernel::{CHAIN, MatrixKernel, Strip};

pub static KERNEL: MatrixKernel<f32> = MatrixKernel {
    name: "avx512-bf16",
    configure: || (),
    release: || (),
    strip: multiply,
    most_depth: 3 * CHAIN,
    speed: 56.0,
    ..BF16
};

/// Eight rows of three vectors take 24 registers for sums, and never straddle two groups.
const MOST_ROWS: usize = 8;

/// The lines in a group, and the pairs of depths in a step.
const SIDE: usize = 16;

/// # Safety
/// The CPU must have AVX-512 with BF16, and all be valid as `strip` describes it.
#[target_feature(enable = "avx512bw,avx512vl,avx512bf16")]
unsafe fn multiply(strip: &Strip<'_, f32>) {
    // The lines that are due in each step of 32 rows and columns are spread over those of the tiles.
    let mut ahead =
        (strip.ahead.0, (strip.ahead.1 * 64).div_ceil(2 * strip.rows.len().div_ceil(MOST_ROWS)));
    for (index, rows) in strip.rows.chunks(MOST_ROWS).enumerate() {
        let first = index * MOST_ROWS;
        let left = strip.left.0.wrapping_add(first / SIDE * strip.left.1 + first % SIDE * 64);
        let mut group = 0;
        while group < strip.groups {
            // SAFETY: each tile lies within the groups, which the caller checked.
            group += unsafe {
                // One vector cannot keep the multipliers busy, so four are two and two.
                match (rows.len(), strip.groups - group) {
                    (_, 1) => tile::<MOST_ROWS, 1>(strip, left, rows, group, &mut ahead),
                    (_, 2 | 4) => tile::<MOST_ROWS, 2>(strip, left, rows, group, &mut ahead),
                    (..=4, _) => tile::<4, 3>(strip, left, rows, group, &mut ahead),
                    _ => tile::<MOST_ROWS, 3>(strip, left, rows, group, &mut ahead),
                }
            };
        }
    }
}

/// Sums `rows` of the tile that starts at `group`, and returns `VECTORS`. Groups are padded with
/// zeros, so it multiplies `ROWS` rows even if there are fewer.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl,avx512bf16")]
unsafe fn tile<const ROWS: usize, const VECTORS: usize>(
    strip: &Strip<'_, f32>,
    mut left: *const u8,
    rows: &[isize],
    group: usize,
    (ahead, ahead_bytes): &mut (*const u8, usize),
) -> usize {
    const STEPS_IN_CHAIN: usize = CHAIN / (2 * SIDE);
    let (mut right, stride) = (strip.right.0.wrapping_add(group * strip.right.1), strip.right.1);
    let place = |row: isize, vector: usize| {
        strip.sums.wrapping_offset(row).wrapping_add((group + vector) * SIDE)
    };
    for &row in rows {
        (0..VECTORS).for_each(|vector| __m512::prefetch(place(row, vector).wrapping_add(SIDE - 1)));
    }
    // SAFETY: the caller checked every place that is read or written. Prefetches need no check.
    unsafe {
        for first in (0..strip.steps).step_by(STEPS_IN_CHAIN) {
            let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
            for _ in first..strip.steps.min(first + STEPS_IN_CHAIN) {
                for pair in (0..SIDE).step_by(2) {
                    _mm_prefetch::<_MM_HINT_T1>(ahead.cast());
                    *ahead = __m512::hide(ahead.wrapping_add(*ahead_bytes * VECTORS / 8));
                    add_pair(&mut sums, left.add(4 * pair), right, stride);
                    add_pair(&mut sums, left.add(4 * pair + 4), right.add(64), stride);
                    right = __m512::hide(right.add(128));
                }
                left = left.wrapping_add(TILE);
            }
            let adds = strip.adds || first > 0;
            for (index, sums) in sums.iter().enumerate() {
                let Some(&row) = rows.get(index) else { break };
                for (vector, &sum) in sums.iter().enumerate() {
                    let place = place(row, vector);
                    (if adds { sum.add(Vector::load(place)) } else { sum }).store(place);
                }
            }
        }
    }
    VECTORS
}

/// Adds the products of one pair of depths. It is in assembly for the reason that [`Vector`]'s is.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl,avx512bf16")]
unsafe fn add_pair<const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[__m512; VECTORS]; ROWS],
    left: *const u8,
    right: *const u8,
    stride: usize,
) {
    // SAFETY: the caller checked the operands, and the instruction changes only its output.
    unsafe {
        let mut columns = [_mm512_setzero_ps(); VECTORS];
        for (vector, pairs) in columns.iter_mut().enumerate() {
            *pairs = Vector::load(right.add(vector * stride).cast());
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let factors = _mm512_set1_ps(left.add(row * 64).cast::<f32>().read_volatile());
            for (sum, pairs) in sums.iter_mut().zip(columns) {
                asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) *sum,
                    in(zmm_reg) factors,
                    in(zmm_reg) pairs,
                    options(nomem, nostack, preserves_flags),
                );
            }
        }
    }
}
