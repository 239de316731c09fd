//! The micro-kernel: a few rows of the left operand times panels of the right.
//!
//! Six rows of two vectors make twelve independent sums, enough to hide the latency of two
//! multiply-add units, and leave four of sixteen registers for the operands. A tile may be part of
//! a panel wide, or span two, so every instruction set reads the same panels.
//!
//! The left operand is read one element at a time, so it can stay wherever it is: the kernel takes
//! a pointer for each row and a table of offsets along the depth.
//!
//! Every sum is one chain in depth order, which a later call can resume. How a product is cut
//! into tiles, blocks and threads therefore has no effect on its bits.

use super::Lane;
use super::vector::Vector;

/// The most rows in a tile.
pub const TILE_ROWS: usize = 6;

/// A row of tiles, side by side.
pub struct Tiles<T> {
    /// The start of each row of the left operand.
    pub rows: [*const T; TILE_ROWS],
    /// For each step in depth, the offset into those rows.
    pub offsets: *const [isize],
    pub panels: *const T,
    pub panel_count: usize,
    /// From one panel to the next.
    pub panel_stride: usize,
    /// From one step in depth to the next, within a panel.
    pub step_stride: isize,
    /// The start of each row of sums.
    pub sums: [*mut T; TILE_ROWS],
    /// Whether `sums` holds the sums so far, rather than nothing.
    pub resume: bool,
    /// Where to prefetch from during the first panel. It moves on with the panels.
    pub ahead: *const T,
    /// The bytes to prefetch in every two steps.
    pub ahead_bytes: usize,
}

/// Covers the panels with tiles of `ROWS` rows and `VECTORS` vectors.
///
/// # Safety
/// The first `ROWS` rows and rows of sums, and the panels, must be valid as `tiles` describes them.
#[inline(always)]
pub unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(tiles: &Tiles<V::Lane>) {
    let (width, columns) = (VECTORS * V::LANES, tiles.panel_count * V::Lane::PANEL);
    let mut column = 0;
    // SAFETY: each tile lies within the panels, and the caller checked those.
    unsafe {
        while column + width <= columns {
            tile::<V, ROWS, VECTORS>(tiles, column);
            column += width;
        }
        // Only tiles that span several panels can leave any over.
        while width > V::Lane::PANEL && column < columns {
            tile::<V, ROWS, 1>(tiles, column);
            column += V::LANES;
        }
    }
}

/// The tile that starts at `column`.
#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<V::Lane>,
    column: usize,
) {
    let Tiles { rows, panel_stride, step_stride, ahead_bytes, .. } = *tiles;
    let in_panels =
        |column: usize| column / V::Lane::PANEL * panel_stride + column % V::Lane::PANEL;
    let places: [_; VECTORS] = std::array::from_fn(|vector| in_panels(vector * V::LANES));
    // SAFETY: the caller checked every place that is read or written. Prefetches need no check.
    unsafe {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for (sums, start) in sums.iter_mut().zip(tiles.sums) {
            let start = start.add(column);
            if tiles.resume {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = V::load(start.add(vector * V::LANES));
                }
            }
            V::prefetch(start.wrapping_add(2 * VECTORS * V::LANES - 1));
        }
        let mut panel = tiles.panels.add(in_panels(column));
        let mut ahead = tiles.ahead.wrapping_add(in_panels(column));
        let (groups, rest) = (*tiles.offsets).as_chunks::<4>();
        // Written out, as the compiler finds the larger tiles too long to unroll.
        for &[first, second, third, fourth] in groups {
            prefetch::<V>(&mut ahead, ahead_bytes, &places);
            step(&mut sums, &rows, first, (&mut panel, step_stride), &places);
            step(&mut sums, &rows, second, (&mut panel, step_stride), &places);
            prefetch::<V>(&mut ahead, ahead_bytes, &places);
            step(&mut sums, &rows, third, (&mut panel, step_stride), &places);
            step(&mut sums, &rows, fourth, (&mut panel, step_stride), &places);
        }
        for &offset in rest {
            step(&mut sums, &rows, offset, (&mut panel, step_stride), &places);
        }
        for (sums, start) in sums.iter().zip(tiles.sums) {
            for (vector, sum) in sums.iter().enumerate() {
                sum.store(start.add(column + vector * V::LANES));
            }
        }
    }
}

/// Prefetches a line for each panel that the tile spans, and moves on by `bytes`.
#[inline(always)]
fn prefetch<V: Vector>(ahead: &mut *const V::Lane, bytes: usize, places: &[usize]) {
    for line in places.chunks(V::Lane::PANEL / V::LANES) {
        V::prefetch(ahead.wrapping_add(line[0]));
    }
    *ahead = ahead.wrapping_byte_add(bytes);
}

/// Adds each row's element at `offset` times the vectors at `places` from `panel`, and moves on.
#[inline(always)]
unsafe fn step<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    rows: &[*const V::Lane; TILE_ROWS],
    offset: isize,
    (panel, stride): (&mut *const V::Lane, isize),
    places: &[usize; VECTORS],
) {
    // SAFETY: as for `multiply`.
    unsafe {
        let mut right = [V::zero(); VECTORS];
        for vector in 0..VECTORS {
            right[vector] = V::load(panel.add(places[vector]));
        }
        *panel = panel.wrapping_offset(stride);
        for row in 0..ROWS {
            let factor = V::broadcast(rows[row], offset);
            for vector in 0..VECTORS {
                sums[row][vector] = sums[row][vector].add_product(factor, right[vector]);
            }
        }
    }
}
