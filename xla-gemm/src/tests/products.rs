//! Products of many shapes and layouts, against the definition.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::{Random, context, float, has_matrix_kernel, is_matrix_kernel, sets};
use crate::product::Detour;
use crate::*;

impl Random {
    /// Either order, with gaps, or with one axis reversed, spread out or nested.
    fn layout(&mut self, [batches, rows, columns]: [usize; 3]) -> (Layout, usize) {
        if self.below(2) == 0 {
            let (layout, size) = self.layout_by_rows([batches, columns, rows]);
            return (layout.transposed(), size);
        }
        self.layout_by_rows([batches, rows, columns])
    }

    fn layout_by_rows(&mut self, [batches, rows, columns]: [usize; 3]) -> (Layout, usize) {
        let (axis, start, pitch) = match self.below(8) {
            0 => (Axis::new(columns, -1), columns, columns + 1),
            1 => (Axis::new(columns, 2), 0, 2 * columns),
            2 if columns % 2 == 0 => {
                (Axis::nested([(2, columns as isize), (columns / 2, 1)]), 0, 2 * columns)
            }
            3 => (Axis::new(columns, 1), 1, columns + 3),
            _ => (Axis::new(columns, 1), 0, columns),
        };
        let layout = Layout::new(Axis::new(rows, pitch as isize), axis).with_offset(start);
        let batch = Axis::new(batches, (rows * pitch) as isize);
        (layout.with_batch(batch), batches * rows * pitch)
    }

    fn matrix<T: Element>(&mut self, shape: [usize; 3], value: fn(&mut Self) -> T) -> Matrix<T> {
        let (layout, size) = self.layout(shape);
        Matrix::new((0..size).map(|_| value(self)).collect(), layout).unwrap()
    }
}

fn place(layout: &Layout, batch: usize, row: usize, column: usize) -> usize {
    let offset =
        layout.batch.offset(batch) + layout.rows.offset(row) + layout.columns.offset(column);
    layout.offset.strict_add_signed(offset)
}

/// Shapes as (batches, rows, depth, columns), which between them reach every method and every cut.
fn shapes(random: &mut Random) -> Vec<[usize; 4]> {
    let mut shapes = vec![
        [1, 1, 1700, 330],
        [1, 900, 600, 1],
        [1, 1, 30, 4200],
        [1, 1, 9000, 1],
        [2, 8, 100, 1100],
        [1, 4, 600, 96],
        [1, 100, 1300, 80],
        [1, 1150, 20, 33],
        [1, 50, 20, 1100],
        [1, 400, 300, 16],
        [2, 9, 5000, 20],
        [24, 32, 32, 32],
        [2, 97, 125, 150],
        [1, 128, 300, 144],
        [1, 48, 4200, 47],
    ];
    shapes.extend(shapes.clone());
    let sizes = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 14, 16, 17, 31, 32, 49, 64, 70];
    shapes.extend((0..150).map(|_| {
        let [rows, depth, columns] = [(); 3].map(|()| sizes[random.below(sizes.len())]);
        [1 + random.below(2), rows, depth, columns]
    }));
    shapes
}

/// Checks each product, on each instruction set, against `f64` sums, to within `tolerance` of the
/// sum of the magnitudes of its terms. Threads and caching must then change no bit, and the hook
/// must see each place once. A matrix kernel must have run if one can, and none of the values may need a detour.
fn check<L: Element, R: Element, A: Accumulator, D: Element>(
    left_value: fn(&mut Random) -> L,
    right_value: fn(&mut Random) -> R,
    zero_points: [i32; 2],
    tolerance: f64,
) {
    let mut random = Random(1);
    let contexts = sets().into_iter().map(|set| (set, [context(set, 1), context(set, 3)]));
    let (contexts, mut on_matrix_unit) = (contexts.collect::<Vec<_>>(), 0);
    for shape @ [batches, rows, depth, columns] in shapes(&mut random) {
        let lhs = random.matrix([batches, rows, depth], left_value);
        let rhs = random.matrix([batches, depth, columns], right_value);
        let (layout, size) = random.layout([batches, rows, columns]);
        let expected = reference(&lhs, &rhs, zero_points, (&layout, size));
        let run = |context: &Context, policy: CachePolicy| {
            let visits: Vec<_> = (0..batches * rows * columns).map(|_| AtomicU8::new(0)).collect();
            let hook = |block: Block| {
                assert!(block.columns.start.is_multiple_of(16), "{shape:?} {block:?}");
                for row in block.rows {
                    for visit in
                        &visits[(block.batch * rows + row) * columns..][block.columns.clone()]
                    {
                        visit.fetch_add(1, Relaxed);
                    }
                }
            };
            let mut result = vec![D::convert(77); size];
            let lhs = lhs.view().with_zero_point(zero_points[0]).with_cache_policy(policy);
            let rhs = rhs.view().with_zero_point(zero_points[1]).with_cache_policy(policy);
            let params = MulParams::<A>::new().with_block_hook(&hook);
            let mut destination = MatrixMut::new(&mut result, layout.clone()).unwrap();
            let report = context.mul_and_report(&lhs, &rhs, &params, &mut destination);
            let report = report.unwrap();
            assert!(visits.iter().all(|visit| visit.load(Relaxed) == 1), "{shape:?} {report:?}");
            assert!(!report.took(Detour::Vectors) && !report.took(Detour::Lifted), "{shape:?}");
            (result, report.kernel)
        };
        for (set, [alone, shared]) in &contexts {
            use CachePolicy::{Always, IfPacked, Never};
            let (result, kernel) = run(alone, Never);
            on_matrix_unit += usize::from(is_matrix_kernel(kernel));
            for (index, (found, &(sum, scale))) in result.iter().zip(&expected).enumerate() {
                let found = found.to_f64();
                assert!(
                    (found - sum).abs() <= tolerance * scale,
                    "{set} {kernel} {shape:?} at {index}: {found} for {sum}"
                );
            }
            for (context, policy) in [(shared, Never), (alone, Always), (shared, IfPacked)] {
                let (other, bytes) = (run(context, policy).0, bytemuck::cast_slice::<D, u8>);
                assert!(bytes(&result) == bytes(&other), "{set} {kernel} {shape:?} {policy:?}");
            }
        }
    }
    let is_expected = sets().into_iter().any(has_matrix_kernel::<L, R, A>);
    assert_eq!(
        on_matrix_unit >= 4,
        is_expected,
        "{on_matrix_unit} products ran on a matrix kernel"
    );
}

/// For each place in the destination, the sum and that of the magnitudes of its terms. Places that
/// are not in its layout must keep their 77.
fn reference<L: Element, R: Element>(
    lhs: &Matrix<L>,
    rhs: &Matrix<R>,
    zero_points: [i32; 2],
    (layout, size): (&Layout, usize),
) -> Vec<(f64, f64)> {
    let ([batches, rows, depth], columns) = (lhs.layout().shape(), layout.shape()[2]);
    let mut expected = vec![(77.0, 0.0); size];
    for batch in 0..batches {
        let left = |row, k| {
            lhs.data()[place(lhs.layout(), batch, row, k)].to_f64() - f64::from(zero_points[0])
        };
        let right = |k, column| {
            rhs.data()[place(rhs.layout(), batch, k, column)].to_f64() - f64::from(zero_points[1])
        };
        let left: Vec<Vec<_>> =
            (0..rows).map(|i| (0..depth).map(|k| left(i, k)).collect()).collect();
        for column in 0..columns {
            let right: Vec<_> = (0..depth).map(|k| right(k, column)).collect();
            for (row, left) in left.iter().enumerate() {
                let terms = left.iter().zip(&right).map(|(a, b)| a * b);
                expected[place(layout, batch, row, column)] =
                    terms.fold((0.0, 0.0), |(sum, scale), t| (sum + t, scale + t.abs()));
            }
        }
    }
    expected
}

fn integer<T: Element>(random: &mut Random) -> T {
    T::convert(random.below(1 << 16) as i32)
}

#[test]
fn f32_products() {
    check::<f32, f32, f32, f32>(float, float, [0, 0], 1e-6);
}

#[test]
fn f64_products() {
    check::<f64, f64, f64, f64>(float, float, [0, 0], 1e-14);
}

#[test]
fn mixed_f32_and_f64_products() {
    check::<f64, f32, f64, f32>(float, float, [0, 0], 1e-7);
}

#[test]
fn half_precision_is_summed_in_f32() {
    check::<f16, bf16, f32, f32>(float, float, [0, 0], 1e-6);
    check::<bf16, f16, f32, bf16>(float, float, [0, 0], 4e-3);
}

#[test]
fn bf16_products() {
    check::<bf16, bf16, f32, f32>(float, float, [0, 0], 1e-6);
}

#[test]
fn full_range_bytes_are_exact() {
    check::<i8, i8, i32, i32>(integer, integer, [0, 0], 0.0);
    check::<u8, i8, i32, i32>(integer, integer, [255, -128], 0.0);
    check::<i8, u8, i32, i32>(integer, integer, [-7, 128], 0.0);
}

#[test]
fn full_range_words_are_exact() {
    check::<i16, i8, i32, i32>(integer, integer, [0, 3], 0.0);
}

#[test]
fn the_most_negative_bytes_do_not_saturate() {
    let data = [i8::MIN; 20 * 64];
    let (lhs, rhs) = (super::row_major(&data, 20, 64), super::row_major(&data, 64, 20));
    for set in sets() {
        let context = context(set, 1);
        assert_eq!(super::product::<i32>(&context, &lhs, &rhs), [64 * 128 * 128; 400], "{set}");
    }
}

#[test]
fn overlapping_axes_make_a_convolution() {
    let patches = Layout::new(Axis::new(4, 1), Axis::new(2, 1));
    let signal = MatrixRef::new(&[1.0f32, 4.0, 9.0, 16.0, 25.0], patches).unwrap();
    let difference = super::row_major(&[-1.0f32, 1.0], 2, 1);
    assert_eq!(super::product::<f32>(&Context::new(1), &signal, &difference), [3.0, 5.0, 7.0, 9.0]);
}
