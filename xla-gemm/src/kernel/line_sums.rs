//! The sum of each line of packed bytes, which makes up for the other operand's zero point.

use super::format::Lines;
use super::vector::Vector;
use crate::ElementType;
use crate::element::Lane;

const PANEL: usize = i32::PANEL;

/// Adds each line's sum, times the factor, to its place in `sums`. `V` multiplies bytes.
///
/// # Safety
/// There must be a packed line for each sum.
#[inline(always)]
pub unsafe fn add<V: Vector<Lane = i32>>(lines: &Lines<'_>, sums: &mut [i32]) {
    let Lines { format, first, stride, depth, factor } = *lines;
    let is_signed = format.element == ElementType::I8;
    let add = |sum: &mut i32, total: i32| *sum = sum.wrapping_add(total.wrapping_mul(factor));
    for (group, sums) in sums.chunks_mut(format.lines).enumerate() {
        // SAFETY: the caller checked the groups, and their steps are padded with zeros.
        unsafe {
            let first = first.add(group * stride).cast::<i32>();
            if format.is_by_line {
                for (line, sum) in sums.iter_mut().enumerate() {
                    let (first, step) = (first.add(line * PANEL), format.lines * PANEL);
                    let lanes = sum_lanes::<V>(first, depth.div_ceil(64), step, is_signed);
                    add(sum, lanes.into_iter().fold(0, i32::wrapping_add));
                }
            } else {
                let lanes = sum_lanes::<V>(first, depth.div_ceil(4), PANEL, is_signed);
                sums.iter_mut().zip(lanes).for_each(|(sum, total)| add(sum, total));
            }
        }
    }
}

/// The sum of the bytes in each lane of `count` cache lines that are `step` lanes apart.
#[inline(always)]
unsafe fn sum_lanes<V: Vector<Lane = i32>>(
    first: *const i32,
    count: usize,
    step: usize,
    is_signed: bool,
) -> [i32; PANEL] {
    let mut lanes = [0; PANEL];
    // SAFETY: the caller checked the cache lines.
    unsafe {
        let ones = V::broadcast(&0x0101_0101, 0);
        for at in (0..PANEL).step_by(V::LANES) {
            let mut sum = V::zero();
            for line in 0..count {
                let bytes = V::load(first.add(line * step + at));
                let (unsigned, signed) = if is_signed { (ones, bytes) } else { (bytes, ones) };
                // From zero, so that only the addition waits for the line before.
                sum = sum.add(V::zero().add_product(unsigned, signed));
            }
            sum.store(lanes.as_mut_ptr().add(at));
        }
    }
    lanes
}
