//! Subnormals, huge values, infinities, NaN and exact sums, which some kernels must go round.

use super::{
    Random, context, float, has_matrix_kernel, is_matrix_kernel, product_every_way, row_major, sets,
};
use crate::product::{Detour, Report};
use crate::*;

/// Large enough for AMX, with several tiles and passes, and edges.
const LARGE: [usize; 3] = [80, 330, 112];

/// One shape for each method, and whether the right operand is column-major.
const METHODS: [([usize; 3], bool); 5] = [
    (LARGE, false),
    ([1, 700, 90], true),
    ([1, 700, 90], false),
    ([5, 530, 96], false),
    ([9, 4200, 20], true),
];

/// Multiplies on each instruction set, going round subnormals or not, and checks each result against
/// `f64`: to within `tolerance` of the magnitudes of its terms, and the rounding of each that
/// underflows. Returns the reports of the products that avoided subnormals.
fn check<T: Element>(
    ([rows, depth, columns], is_column_major): ([usize; 3], bool),
    mut left: impl FnMut(usize, usize) -> f32,
    mut right: impl FnMut(usize, usize) -> f32,
    tolerance: f64,
) -> Vec<Report> {
    let lhs: Vec<T> =
        (0..rows * depth).map(|at| T::convert(left(at / depth, at % depth))).collect();
    let by_column: Vec<T> =
        (0..columns * depth).map(|at| T::convert(right(at % depth, at / depth))).collect();
    let by_row: Vec<T> =
        (0..depth * columns).map(|at| by_column[at % columns * depth + at / columns]).collect();
    let exact = (0..rows * columns).map(|at| {
        let (row, column) =
            (&lhs[at / columns * depth..][..depth], &by_column[at % columns * depth..]);
        let terms = row.iter().zip(column).map(|(a, b)| a.to_f64() * b.to_f64());
        terms.fold((0.0, 0.0), |(sum, scale), term| (sum + term, scale + term.abs()))
    });
    let exact: Vec<(f64, f64)> = exact.collect();
    let rhs = match is_column_major {
        true => row_major(&by_column, columns, depth).transposed(),
        false => row_major(&by_row, depth, columns),
    };
    let underflow = if tolerance == 0.0 { 0.0 } else { depth as f64 * 0.5f64.powi(150) };
    let run = |set, avoids_subnormals| {
        let mut contexts = [1, 3].map(|threads| context(set, threads));
        contexts.iter_mut().for_each(|context| context.avoids_subnormals = avoids_subnormals);
        let (found, report) =
            product_every_way::<f32>(&contexts, &row_major(&lhs, rows, depth), &rhs);
        for (at, (&found, &(sum, scale))) in found.iter().zip(&exact).enumerate() {
            let is_right = match sum as f32 {
                rounded if rounded.is_nan() => found.is_nan(),
                rounded if rounded.is_infinite() => found == rounded,
                _ => (f64::from(found) - sum).abs() <= tolerance * scale + underflow,
            };
            assert!(is_right, "{report:?} {rows}x{depth}x{columns} at {at}: {found:e} for {sum:e}");
        }
        if [rows, depth, columns] == LARGE {
            assert_eq!(is_matrix_kernel(report.kernel), has_matrix_kernel::<T, T, f32>(set));
        }
        assert!(avoids_subnormals || !report.took(Detour::Lifted));
        report
    };
    sets().into_iter().map(|set| [false, true].map(|avoids| run(set, avoids))[1]).collect()
}

fn noise(seed: u64) -> impl FnMut(usize, usize) -> f32 {
    let mut random = Random(seed);
    move |_, _| float(&mut random)
}

fn scaled(seed: u64, exponent: impl Fn(usize, usize) -> i32) -> impl FnMut(usize, usize) -> f32 {
    let mut noise = noise(seed);
    move |i, j| (f64::from(noise(i, j)) * 2f64.powi(exponent(i, j))) as f32
}

/// Only x86-64 has flags that tell.
fn assert_lifted(reports: Vec<Report>, overflows: bool) {
    for report in reports {
        assert_eq!(report.took(Detour::Vectors), is_matrix_kernel(report.kernel));
        if cfg!(target_arch = "x86_64") {
            assert!(report.took(Detour::Lifted), "{report:?}");
            assert_eq!(report.took(Detour::Unlifted), overflows, "{report:?}");
        }
    }
}

#[test]
fn subnormal_operands_are_kept_and_lifted() {
    for method @ ([rows, _, columns], _) in METHODS {
        // The last rows, or columns, are all subnormal, so a thread meets them part of the way through.
        let tiny_rows = || scaled(1, |row, _| if row >= rows * 3 / 4 { -130 } else { 0 });
        let tiny_columns = || scaled(2, |_, column| if column >= columns / 2 { -128 } else { 0 });
        assert_lifted(check::<f32>(method, tiny_rows(), scaled(3, |_, _| 20), 1e-6), false);
        assert_lifted(check::<bf16>(method, scaled(4, |_, _| 20), tiny_columns(), 1e-6), false);
    }
}

#[test]
fn sums_that_underflow_are_kept_and_lifted() {
    for method in METHODS {
        let small = |seed| scaled(seed, |i, j| -64 - ((i + j) % 3) as i32);
        assert_lifted(check::<f32>(method, small(1), small(2), 1e-6), false);
    }
    let small = |seed| scaled(seed, |_, _| -66);
    assert_lifted(check::<bf16>(METHODS[0], small(1), small(2), 1e-6), false);
}

#[test]
fn huge_values_beside_subnormals_do_not_overflow() {
    for method in METHODS {
        let right = scaled(2, |_, column| [-130, 0, 100][column % 3]);
        assert_lifted(check::<f32>(method, noise(1), right, 1e-6), true);
    }
}

#[test]
fn subnormal_doubles_are_lifted_too() {
    for ([rows, depth, columns], is_column_major) in METHODS {
        let lhs = vec![3.0f64; rows * depth];
        let rhs = vec![f64::from_bits(5); depth * columns];
        let rhs = match is_column_major {
            true => row_major(&rhs, columns, depth).transposed(),
            false => row_major(&rhs, depth, columns),
        };
        for set in sets() {
            let mut contexts = [1, 3].map(|threads| context(set, threads));
            contexts.iter_mut().for_each(|context| context.avoids_subnormals = true);
            let (found, report) =
                product_every_way::<f64>(&contexts, &row_major(&lhs, rows, depth), &rhs);
            assert!(found.iter().all(|sum| sum.to_bits() == 15 * depth as u64), "{report:?}");
            assert_lifted(vec![report], false);
        }
    }
}

#[test]
fn values_whose_last_pieces_would_be_flushed_keep_every_bit() {
    let identity = |scale: f32| move |k, column| if k == 2 * column { scale } else { 0.0 };
    for (exponent, scale) in [(-103, 1.0), (-60, 0.5f32.powi(42)), (127, 1.0)] {
        let mut random = Random(1);
        let left =
            |_, _| (1.0 + random.below(1 << 23) as f32 / 8388608.0) * 2f32.powi(exponent - 1);
        check::<f32>(METHODS[0], left, identity(scale), 0.0);
    }
}

#[test]
fn infinities_and_nan_reach_only_their_own_results() {
    let special = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::from_bits(0x7f80_0001), 0.0];
    let sprinkled = |seed| {
        let mut noise = noise(seed);
        move |i: usize, j: usize| {
            special.get((i * 131 + j * 17) % 4001).copied().unwrap_or_else(|| noise(i, j))
        }
    };
    let reports = [
        check::<f32>(METHODS[0], sprinkled(1), sprinkled(2), 1e-6),
        check::<bf16>(METHODS[0], sprinkled(1), sprinkled(2), 1e-6),
    ];
    assert!(
        reports
            .concat()
            .iter()
            .all(|report| report.took(Detour::Vectors) == is_matrix_kernel(report.kernel))
    );
}

#[test]
fn sums_overflow_to_infinity() {
    let sign = |index: usize| if index.is_multiple_of(2) { 1.0 } else { -1.0 };
    check::<f32>(
        METHODS[0],
        |row, _| 3e19 * sign(row),
        |_, column| 1e17 * (column % 2) as f32,
        0.0,
    );
}

/// No detour may be what makes them exact.
fn check_exact(left: impl FnMut(usize, usize) -> f32, right: impl FnMut(usize, usize) -> f32) {
    let reports = check::<f32>(METHODS[0], left, right, 0.0);
    assert!(reports.iter().all(|report| !report.took(Detour::Vectors)));
}

#[test]
fn exact_products_stay_exact_however_their_bits_are_shared() {
    for left_bits in [1, 7, 8, 9, 12, 15, 16, 17, 23] {
        let (mut first, mut second) = (Random(1), Random(2));
        let odd = |random: &mut Random, bits: usize| (random.below(1 << bits) | 1) as f32;
        let right =
            |k, column| if k == 2 * column { -odd(&mut second, 24 - left_bits) } else { 0.0 };
        check_exact(|_, _| odd(&mut first, left_bits), right);
    }
}

#[test]
fn whole_numbers_are_exact_up_to_the_last_bit() {
    // Each term is just under a power of two, and the sum of their magnitudes just under 2^24.
    let (mut first, mut second) = (Random(1), Random(2));
    let left = |_, k| if k % 10 == 0 && k < 320 { (1023 - first.below(3)) as f32 } else { 0.0 };
    check_exact(left, |_, column| (511 - second.below(3)) as f32 * [1.0, -1.0][column % 2]);
}

#[test]
fn exact_sums_of_bf16_stay_exact() {
    // Neighbours in depth share a lane, and here differ by up to 2^8 in size.
    let (mut first, mut second) = (Random(1), Random(2));
    let left = |_, _| (first.below(256) as f32 - 128.0) * [1.0, 256.0][first.below(2)];
    let right = |k: usize, column: usize| match (k / 2 + column) % 83 {
        0 => second.below(256) as f32 - 128.0,
        _ => 0.0,
    };
    let reports = check::<bf16>(METHODS[0], left, right, 0.0);
    assert!(reports.iter().all(|report| !report.took(Detour::Vectors)));
}

#[test]
fn a_total_does_not_round_away_the_pieces_of_the_next_term() {
    // Columns take the sum or the difference of two values that are steps, or passes, apart.
    let pair = |second: f32| {
        move |k: usize, column: usize| match k.checked_sub(column) {
            Some(0) => 1.0,
            Some(distance) if distance == 41 + 160 * (column % 2) => second,
            _ => 0.0,
        }
    };
    let mut random = Random(1);
    // Differences across a power of two are exact, and so are sums of two odd numbers.
    let near_one = |_, _| f32::from_bits(1f32.to_bits() - (1 << 20) + random.below(1 << 21) as u32);
    check_exact(near_one, pair(-1.0));
    check_exact(|_, _| (1 << 23 | random.below(1 << 23) | 1) as f32, pair(1.0));
}
