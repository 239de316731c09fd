//! A vector times a matrix. Each element of the matrix is used once, so it is read where it lies,
//! in the order that it lies in, and memory sets the pace.
//!
//! One core reads memory fastest as a few long streams, with no software prefetch. So the lines
//! that are read together are not neighbours, but come from distant parts of the matrix.

use super::vector::Rearrange;
use super::{Lane, with_float_source};
use crate::{Element, ElementType};

pub struct Matvec<'a, T> {
    pub vector: &'a [T],
    pub matrix: *const u8,
    pub element: ElementType,
    /// The start of each of the matrix's contiguous lines.
    pub lines: &'a [isize],
    pub sums: *mut [T],
}

/// Sets each sum to the dot product of the vector and one line.
///
/// # Safety
/// There must be a line for each sum, as long as the vector.
#[inline(always)]
pub unsafe fn dots<V: Rearrange>(matvec: &Matvec<'_, V::Lane>) {
    // SAFETY: the caller keeps the same contract.
    with_float_source!(matvec.element, V::Lane, S => unsafe { dots_of::<V, S>(matvec) })
}

/// Sets the sums to the total of the lines, each scaled by its element of the vector.
///
/// # Safety
/// There must be a line for each element of the vector, as long as the sums.
#[inline(always)]
pub unsafe fn scaled_rows<V: Rearrange>(matvec: &Matvec<'_, V::Lane>) {
    const STREAMS: usize = 6;
    let spacing = matvec.lines.len() / STREAMS;
    // SAFETY: the caller keeps the same contract.
    with_float_source!(matvec.element, V::Lane, S => unsafe {
        (*matvec.sums).fill(Default::default());
        for first in 0..spacing {
            add_scaled::<V, S, STREAMS>(matvec, first, spacing);
        }
        for line in spacing * STREAMS..matvec.lines.len() {
            add_scaled::<V, S, 1>(matvec, line, 0);
        }
    })
}

#[inline(always)]
unsafe fn dots_of<V: Rearrange, S: Element>(matvec: &Matvec<'_, V::Lane>) {
    const STREAMS: usize = 6;
    let Matvec { vector, lines, .. } = *matvec;
    let (matrix, width) = (matvec.matrix.cast::<S>(), 2 * V::LANES);
    let whole = vector.len() - vector.len() % width;
    let spacing = lines.len().div_ceil(STREAMS);
    // SAFETY: the caller checked the lines. Streams past the end repeat the last line.
    unsafe {
        for first in 0..spacing {
            let indices: [_; STREAMS] =
                std::array::from_fn(|stream| (first + stream * spacing).min(lines.len() - 1));
            let starts = indices.map(|index| matrix.offset(lines[index]));
            let mut parts = [[V::zero(); 2]; STREAMS];
            for position in (0..whole).step_by(width) {
                for (part, start) in parts.iter_mut().zip(starts) {
                    for (part, at) in part.iter_mut().zip([position, position + V::LANES]) {
                        let factor = V::load(vector.as_ptr().add(at));
                        *part = part.add_product(factor, V::widen(start.add(at)));
                    }
                }
            }
            for at in (whole..vector.len()).step_by(V::LANES) {
                let count = V::LANES.min(vector.len() - at);
                let factor = V::widen_some(vector.as_ptr().add(at), count);
                for (part, start) in parts.iter_mut().zip(starts) {
                    part[0] = part[0].add_product(factor, V::widen_some(start.add(at), count));
                }
            }
            for (index, [left, right]) in indices.into_iter().zip(parts) {
                (*matvec.sums)[index] = total::<V>(left, right);
            }
        }
    }
}

/// The sum of all the lanes of two vectors, taken by halves.
#[inline(always)]
unsafe fn total<V: Rearrange>(left: V, right: V) -> V::Lane {
    // SAFETY: the caller checked the CPU.
    let (mut lanes, right) = unsafe { (left.lanes(), right.lanes()) };
    for (lane, right) in lanes.iter_mut().zip(right) {
        *lane = lane.plus(right);
    }
    for half in [4, 2, 1].into_iter().filter(|&half| half < V::LANES) {
        for lane in 0..half {
            lanes[lane] = lanes[lane].plus(lanes[lane + half]);
        }
    }
    lanes[0]
}

/// Adds `COUNT` lines that are `spacing` apart.
#[inline(always)]
unsafe fn add_scaled<V: Rearrange, S: Element, const COUNT: usize>(
    matvec: &Matvec<'_, V::Lane>,
    first: usize,
    spacing: usize,
) {
    let (sums, count, width) = (matvec.sums.cast::<V::Lane>(), matvec.sums.len(), V::Lane::PANEL);
    let whole = count - count % width;
    // SAFETY: the caller checked the lines and the sums.
    unsafe {
        let mut terms = [(V::zero(), matvec.matrix.cast::<S>()); COUNT];
        for (index, term) in terms.iter_mut().enumerate() {
            let line = first + index * spacing;
            *term = (V::broadcast(&matvec.vector[line], 0), term.1.offset(matvec.lines[line]));
        }
        for at in (0..whole).step_by(width) {
            for at in (0..V::PER_LINE).map(|index| at + index * V::LANES) {
                let mut sum = V::load(sums.add(at));
                for (factor, start) in terms {
                    sum = sum.add_product(factor, V::widen(start.add(at)));
                }
                sum.store(sums.add(at));
            }
        }
        for at in (whole..count).step_by(V::LANES) {
            let count = V::LANES.min(count - at);
            let mut sum = V::widen_some(sums.add(at), count);
            for (factor, start) in terms {
                sum = sum.add_product(factor, V::widen_some(start.add(at), count));
            }
            sums.add(at).copy_from_nonoverlapping(sum.lanes().as_ptr(), count);
        }
    }
}
