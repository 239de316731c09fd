//! The tile shapes of other CPUs, on arrays of their vectors' widths.

use super::{Lane, TILE_ROWS, Tiles, tiles};

/// Runs every height of tile on one to five panels, fresh and resumed. The values are small whole
/// numbers, so every sum is exact, and a packed `i32` has one factor.
fn check<T: Lane>(kernels: [unsafe fn(&Tiles<T>); TILE_ROWS]) {
    const DEPTH: usize = 7;
    let values = |count: usize, seed: usize| -> Vec<T> {
        (0..count).map(|index| T::convert(((index + seed).pow(2) % 101) as i32)).collect()
    };
    let offsets: Vec<isize> = (0..DEPTH as isize).rev().collect();
    let (step_stride, pitch) = (T::PANEL + 1, 6 * T::PANEL);
    let panel_stride = DEPTH * step_stride + 3;
    for (height, kernel) in (1..).zip(kernels) {
        for (panel_count, resume) in (1..=5).flat_map(|count| [(count, false), (count, true)]) {
            let (left, right) = (values(height * DEPTH, 1), values(panel_count * panel_stride, 2));
            let before = values(TILE_ROWS * pitch, 3);
            let mut sums = before.clone();
            let first = sums.as_mut_ptr();
            let tiles = Tiles {
                rows: std::array::from_fn(|row| left.as_ptr().wrapping_add(row * DEPTH)),
                offsets: &raw const offsets[..],
                panels: right.as_ptr(),
                panel_count,
                panel_stride,
                step_stride: step_stride as isize,
                sums: std::array::from_fn(|row| first.wrapping_add(row * pitch)),
                resume,
                ahead: right.as_ptr(),
                ahead_bytes: 0,
            };
            // SAFETY: the three vectors are as large as `tiles` says.
            unsafe { kernel(&tiles) };
            for (index, sum) in sums.iter().enumerate() {
                let (row, panel, lane) =
                    (index / pitch, index % pitch / T::PANEL, index % T::PANEL);
                let term = |step: usize| {
                    left[row * DEPTH + offsets[step] as usize].to_i32()
                        * right[panel * panel_stride + step * step_stride + lane].to_i32()
                };
                let mut expected = before[index].to_i32();
                if row < height && panel < panel_count {
                    expected = expected * i32::from(resume) + (0..DEPTH).map(term).sum::<i32>();
                }
                assert_eq!(sum.to_i32(), expected, "{height} rows, {panel_count} panels: {index}");
            }
        }
    }
}

#[test]
fn tiles_of_avx512_span_two_panels() {
    check(tiles!(
        #[inline(never)]
        [[f32; 16]; 2],
        f32
    ));
    check(tiles!(
        #[inline(never)]
        [[f64; 8]; 2],
        f64
    ));
    check(tiles!(
        #[inline(never)]
        [[i32; 16]; 2],
        i32
    ));
}

#[test]
fn tiles_of_neon_are_four_vectors_wide() {
    check(tiles!(
        #[inline(never)]
        [[f32; 4]; 4],
        f32
    ));
}
