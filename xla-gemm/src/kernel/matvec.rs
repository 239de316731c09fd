//! A vector times a matrix. Each element of the matrix is used once, so it is read where it lies,
//! in the order that it lies in, and memory sets the pace.
//!
//! One core reads memory fastest as a few long streams, with no software prefetch. So the lines
//! that are read together, in one round, are not neighbours, but come from distant parts of the matrix.

use std::ops::Range;

use super::lift::Lift;
use super::with_float_source;
use crate::element::{Convert, Lane};
use crate::{Element, ElementType};

/// The lines in a round.
pub const STREAMS: usize = 6;

pub struct Matvec<'a, T> {
    pub vector: &'a [T],
    pub matrix: *const u8,
    pub element: ElementType,
    /// The start of each of the matrix's contiguous lines.
    pub lines: &'a [isize],
    pub sums: *mut [T],
    /// The rounds to do now. It takes all, in order, to finish the sums.
    pub rounds: Range<usize>,
    /// Whether to lift the matrix's elements as they are read.
    pub lifts: bool,
}

/// Sets each sum to the dot product of the vector and one line, in two chains for each lane.
///
/// # Safety
/// There must be a line for each sum, as long as the vector.
#[inline(always)]
pub unsafe fn dots<V: Lift>(matvec: &Matvec<'_, V::Lane>) {
    // SAFETY: the caller keeps the same contract.
    with_float_source!(matvec.element, V::Lane, S => unsafe {
        if matvec.lifts { dots_of::<V, S, true>(matvec) } else { dots_of::<V, S, false>(matvec) }
    })
}

/// Sets the sums to the total of the lines, each scaled by its element of the vector. Each round
/// adds one term to a chain.
///
/// # Safety
/// There must be a line for each element of the vector, as long as the sums.
#[inline(always)]
pub unsafe fn scaled_rows<V: Lift>(matvec: &Matvec<'_, V::Lane>) {
    // SAFETY: the caller keeps the same contract.
    with_float_source!(matvec.element, V::Lane, S => unsafe {
        if matvec.lifts { rows_of::<V, S, true>(matvec) } else { rows_of::<V, S, false>(matvec) }
    })
}

/// `count` elements of the matrix, which are a whole vector but at the end of a line.
#[inline(always)]
unsafe fn read<V: Lift, S: Element, const LIFTS: bool>(source: *const S, count: usize) -> V {
    // SAFETY: the caller checked the elements.
    unsafe {
        let vector =
            if count == V::LANES { V::widen(source) } else { V::widen_some(source, count) };
        if LIFTS { vector.lifted() } else { vector }
    }
}

#[inline(always)]
unsafe fn dots_of<V: Lift, S: Element, const LIFTS: bool>(matvec: &Matvec<'_, V::Lane>) {
    let Matvec { vector, lines, .. } = *matvec;
    let (matrix, width) = (matvec.matrix.cast::<S>(), 2 * V::LANES);
    let whole = vector.len() - vector.len() % width;
    let spacing = lines.len().div_ceil(STREAMS);
    // SAFETY: the caller checked the lines. Streams past the end repeat the last line.
    unsafe {
        for first in matvec.rounds.clone() {
            let index = |stream: usize| (first + stream * spacing).min(lines.len() - 1);
            let mut starts = [matrix; STREAMS];
            for (stream, start) in starts.iter_mut().enumerate() {
                *start = matrix.offset(*lines.get_unchecked(index(stream)));
            }
            let mut parts = [[V::zero(); STREAMS]; 2];
            for position in (0..whole).step_by(width) {
                let [even, odd] = &mut parts;
                add_terms::<V, S, LIFTS>(even, vector, &starts, position, V::LANES);
                add_terms::<V, S, LIFTS>(odd, vector, &starts, position + V::LANES, V::LANES);
            }
            for at in (whole..vector.len()).step_by(V::LANES) {
                let count = V::LANES.min(vector.len() - at);
                add_terms::<V, S, LIFTS>(&mut parts[0], vector, &starts, at, count);
            }
            for (stream, (even, &odd)) in parts[0].iter().zip(&parts[1]).enumerate() {
                *matvec.sums.cast::<V::Lane>().add(index(stream)) = even.add(odd).total();
            }
        }
    }
}

/// Adds to each stream's sums the products of `count` elements from `at` on.
#[inline(always)]
unsafe fn add_terms<V: Lift, S: Element, const LIFTS: bool>(
    sums: &mut [V; STREAMS],
    vector: &[V::Lane],
    starts: &[*const S; STREAMS],
    at: usize,
    count: usize,
) {
    // SAFETY: the caller checked the elements of the vector and of each line.
    unsafe {
        let factor = read::<V, _, false>(vector.as_ptr().add(at), count);
        for (sum, start) in sums.iter_mut().zip(starts) {
            *sum = sum.add_product(factor, read::<V, S, LIFTS>(start.add(at), count));
        }
    }
}

#[inline(always)]
unsafe fn rows_of<V: Lift, S: Element, const LIFTS: bool>(matvec: &Matvec<'_, V::Lane>) {
    let (rounds, spacing) = (&matvec.rounds, matvec.lines.len() / STREAMS);
    // SAFETY: the caller checked the lines and the sums.
    unsafe {
        if rounds.start == 0 {
            (*matvec.sums).fill(V::Lane::convert(0));
        }
        for first in rounds.start..rounds.end.min(spacing) {
            add_scaled::<V, S, STREAMS, LIFTS>(matvec, first, spacing);
        }
        if rounds.end > spacing {
            for line in spacing * STREAMS..matvec.lines.len() {
                add_scaled::<V, S, 1, LIFTS>(matvec, line, 0);
            }
        }
    }
}

/// Adds the total of `COUNT` scaled lines that are `spacing` apart.
#[inline(always)]
unsafe fn add_scaled<V: Lift, S: Element, const COUNT: usize, const LIFTS: bool>(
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
                let mut sum = V::zero();
                for &(factor, start) in &terms {
                    sum = sum.add_product(factor, read::<V, S, LIFTS>(start.add(at), V::LANES));
                }
                sum.add(V::load(sums.add(at))).store(sums.add(at));
            }
        }
        for at in (whole..count).step_by(V::LANES) {
            let (count, mut sum) = (V::LANES.min(count - at), V::zero());
            for &(factor, start) in &terms {
                sum = sum.add_product(factor, read::<V, S, LIFTS>(start.add(at), count));
            }
            sum.add(V::widen_some(sums.add(at), count)).store_some(sums.add(at), count);
        }
    }
}
