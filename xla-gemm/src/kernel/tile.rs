//! The micro-kernel: a few rows of the left operand times panels of the right.
//!
//! Six rows of two vectors make twelve independent sums, enough to hide the latency of two
//! multiply-add units, and leave four of sixteen registers for the operands. With 32 registers a
//! tile is four vectors wide. So it may be part of a panel wide, or span several.
//!
//! The left operand is read one element at a time, so it can stay wherever it is: the kernel takes
//! a pointer for each row and a table of offsets along the depth.
//!
//! A float sum is made of chains of [`CHAIN`] terms, each added to the total when it ends. A later
//! call can resume a chain, so how a product is cut into tiles and passes has no effect on its bits.

use super::vector::Vector;
use crate::element::Lane;

/// The most terms that any kernel adds one after another. Rounding errors grow with this number.
pub const CHAIN: usize = 256;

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
    /// Whether `sums` holds a total to add to, rather than nothing.
    pub adds: bool,
    /// The first row of an unfinished chain, and the distance between its rows. The depth must not
    /// go past the end of that chain.
    pub resume: Option<(*const T, usize)>,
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
    let columns = tiles.panel_count * V::Lane::PANEL;
    let mut column = 0;
    // SAFETY: each tile lies within the panels, and the caller checked those.
    unsafe {
        while column < columns {
            column += if const { V::LANES < V::Lane::PANEL } {
                tile::<V, ROWS, VECTORS>(tiles, column)
            } else {
                // One vector cannot keep the multipliers busy, so five are three and two.
                match (columns - column) / V::LANES {
                    1 => tile::<V, ROWS, 1>(tiles, column),
                    2 => tile::<V, ROWS, 2>(tiles, column),
                    3 | 5 => tile::<V, ROWS, 3>(tiles, column),
                    _ => tile::<V, ROWS, VECTORS>(tiles, column),
                }
            };
        }
    }
}

/// The tile that starts at `column`. Returns its width.
#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<V::Lane>,
    column: usize,
) -> usize {
    let Tiles { rows, panel_stride, step_stride, ahead_bytes, mut adds, .. } = *tiles;
    let in_panels =
        |column: usize| column / V::Lane::PANEL * panel_stride + column % V::Lane::PANEL;
    let places: [_; VECTORS] = std::array::from_fn(|vector| in_panels(vector * V::LANES));
    let width = VECTORS * V::LANES;
    // Addresses are hidden because the compiler would work them all out at once, and spill them.
    // SAFETY: the caller checked every place that is read or written. Prefetches need no check.
    unsafe {
        // The next tile's sums, and this one's if none came before.
        for start in &tiles.sums[..ROWS] {
            for line in 1..=width.div_ceil(V::Lane::PANEL) {
                let last = start.wrapping_add(column + line * V::Lane::PANEL - 1);
                V::prefetch(last.wrapping_add(width));
                if column == 0 {
                    V::prefetch(last);
                }
            }
        }
        let mut panel = tiles.panels.add(in_panels(column));
        let mut ahead = tiles.ahead.wrapping_add(in_panels(column));
        for chain in (*tiles.offsets).chunks(if V::Lane::IS_FLOAT { CHAIN } else { usize::MAX }) {
            let mut sums = [[V::zero(); VECTORS]; ROWS];
            if let Some((first, pitch)) = (*V::hide(tiles)).resume {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = V::load(first.add(row * pitch + column + vector * V::LANES));
                    }
                }
            }
            let (groups, rest) = chain.as_chunks::<4>();
            // Written out, as the compiler finds the larger tiles too long to unroll.
            for [first, second, third, fourth] in groups {
                prefetch::<V>(&mut ahead, ahead_bytes, &places);
                step(&mut sums, &rows, *first, (&mut panel, step_stride), &places);
                step(&mut sums, &rows, *second, (&mut panel, step_stride), &places);
                prefetch::<V>(&mut ahead, ahead_bytes, &places);
                step(&mut sums, &rows, *third, (&mut panel, step_stride), &places);
                step(&mut sums, &rows, *fourth, (&mut panel, step_stride), &places);
            }
            for &offset in rest {
                step(&mut sums, &rows, offset, (&mut panel, step_stride), &places);
            }
            for (sums, start) in sums.iter().zip(&(*V::hide(tiles)).sums) {
                let start = start.add(column);
                for (vector, &sum) in sums.iter().enumerate() {
                    let place = start.add(vector * V::LANES);
                    (if adds { sum.add(V::load(place)) } else { sum }).store(place);
                }
            }
            adds = true;
        }
    }
    width
}

/// Prefetches a line for each panel that the tile spans, and moves on by `bytes`.
#[inline(always)]
fn prefetch<V: Vector>(ahead: &mut *const V::Lane, bytes: usize, places: &[usize]) {
    for line in places.chunks(V::Lane::PANEL / V::LANES) {
        V::prefetch(ahead.wrapping_add(line[0]));
    }
    *ahead = V::hide(ahead.wrapping_byte_add(bytes));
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
            right[vector] = V::load(panel.add(places[vector])).arranged();
        }
        *panel = V::hide(panel.wrapping_offset(stride));
        for row in 0..ROWS {
            let factor = V::broadcast(rows[row], offset);
            for vector in 0..VECTORS {
                sums[row][vector] = sums[row][vector].add_product(factor, right[vector]);
            }
        }
    }
}
