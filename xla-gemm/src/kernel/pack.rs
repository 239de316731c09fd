//! Packing floats with vectors of up to 32 bytes, from any layout and type into rows or panels.

use super::format::Pack;
use super::vector::{MOST_TRANSPOSED, Rearrange, Transpose};
use super::with_float_source;
use crate::Element;
use crate::element::{Convert, Lane};

/// # Safety
/// The source must be valid as described, and the target for every padded row.
#[inline(always)]
pub unsafe fn rows<V: Transpose>(pack: &Pack<'_>) {
    let strides = (pack.stride / size_of::<V::Lane>(), V::Lane::PANEL);
    // SAFETY: the caller checked both sides.
    with_float_source!(pack.element, V::Lane, S => unsafe {
        copy::<V, S>(pack.source.cast(), pack.lines, pack.depth, pack.target.cast(), strides)
    })
}

/// # Safety
/// The source must be valid as described, and the target for every padded panel.
#[inline(always)]
pub unsafe fn panels<V: Transpose>(pack: &Pack<'_>) {
    let strides = (V::Lane::PANEL, pack.stride / size_of::<V::Lane>());
    // SAFETY: the caller checked both sides.
    with_float_source!(pack.element, V::Lane, S => unsafe {
        copy::<V, S>(pack.source.cast(), pack.depth, pack.lines, pack.target.cast(), strides)
    })
}

#[inline(always)]
pub fn is_run(offsets: &[isize]) -> bool {
    let next = offsets.iter().skip(1);
    offsets.iter().zip(next).fold(true, |so_far, (a, b)| so_far & (a + 1 == *b))
}

/// Cuts `inner` into cache lines, and puts line `l` of `outer[o]` at
/// `o * outer_stride + l * line_stride`. The loops follow the source, as it is the colder side.
#[inline(always)]
unsafe fn copy<V: Transpose, S: Element>(
    source: *const S,
    outer: &[isize],
    inner: &[isize],
    target: *mut V::Lane,
    (outer_stride, line_stride): (usize, usize),
) {
    /// Rows that are far apart defeat the hardware's prefetcher.
    const ROWS_AHEAD: usize = 8;
    let width = V::Lane::PANEL;
    let whole_lines = if is_run(inner) { inner.len() / width } else { 0 };
    // SAFETY: only elements at `outer[o] + inner[i]` are read: vectors are loaded from runs.
    unsafe {
        for (index, &offset) in outer.iter().enumerate().filter(|_| whole_lines > 0) {
            let from = source.offset(offset + inner[0]);
            let ahead = source.offset(outer.get(index + ROWS_AHEAD).unwrap_or(&offset) + inner[0]);
            for line in 0..whole_lines {
                V::prefetch(ahead.add(line * width));
                let to = target.add(index * outer_stride + line * line_stride);
                copy_line::<V, S>(from.add(line * width), to);
            }
        }
        for (line, inner) in inner.chunks(width).enumerate().skip(whole_lines) {
            let is_whole_run = inner.len() == width && is_run(inner);
            for (group, outer) in outer.chunks(V::LANES).enumerate() {
                let to = target.add(group * V::LANES * outer_stride + line * line_stride);
                if !is_whole_run && outer.len() == V::LANES && is_run(&outer[..V::LANES]) {
                    transpose::<V, S>(source.offset(outer[0]), inner, to, outer_stride);
                    continue;
                }
                for (index, &offset) in outer.iter().enumerate() {
                    let to = to.add(index * outer_stride);
                    if is_whole_run {
                        copy_line::<V, S>(source.offset(offset + inner[0]), to);
                        continue;
                    }
                    to.write_bytes(0, width);
                    for (lane, within) in inner.iter().enumerate() {
                        *to.add(lane) = Convert::convert(*source.offset(offset + within));
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_line<V: Rearrange, S: Element>(from: *const S, to: *mut V::Lane) {
    for at in (0..V::PER_LINE).map(|index| index * V::LANES) {
        // SAFETY: the caller checked a line on each side.
        unsafe { V::widen(from.add(at)).store(to.add(at)) };
    }
}

/// Reads a vector at each of `starts`, and writes them as the columns of `LANES` cache lines.
#[inline(always)]
unsafe fn transpose<V: Transpose, S: Element>(
    source: *const S,
    starts: &[isize],
    target: *mut V::Lane,
    stride: usize,
) {
    // SAFETY: the caller checked both sides.
    unsafe {
        for first in (0..V::PER_LINE).map(|index| index * V::LANES) {
            let mut square = [V::zero(); MOST_TRANSPOSED];
            for (lane, vector) in square.iter_mut().enumerate().take(V::LANES) {
                if let Some(&start) = starts.get(first + lane) {
                    *vector = V::widen(source.offset(start));
                }
            }
            for (index, vector) in V::transpose(square).iter().enumerate().take(V::LANES) {
                vector.store(target.add(index * stride + first));
            }
        }
    }
}
