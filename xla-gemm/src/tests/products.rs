//! Products of many shapes and layouts, against the definition.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::*;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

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
        [1, 1, 700, 800],
        [1, 900, 600, 1],
        [1, 1, 30, 4200],
        [1, 1, 9000, 1],
        [2, 8, 100, 1100],
        [1, 4, 600, 96],
        [1, 100, 1700, 80],
        [1, 1150, 20, 33],
        [1, 50, 20, 1100],
        [1, 400, 800, 16],
        [2, 9, 5000, 20],
        [24, 32, 32, 32],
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
/// must see each place once.
fn check<L: Element, R: Element, A: Accumulator, D: Element>(
    left_value: fn(&mut Random) -> L,
    right_value: fn(&mut Random) -> R,
    zero_points: [i32; 2],
    tolerance: f64,
) {
    let mut random = Random(1);
    let (shapes, contexts) = (shapes(&mut random), [Context::new(1), Context::new(3)]);
    let cases =
        InstructionSet::supported().flat_map(|set| shapes.iter().map(move |&shape| (set, shape)));
    for case @ (set, [batches, rows, depth, columns]) in cases {
        let contexts = contexts.clone().map(|context| context.with_instruction_set(set).unwrap());
        let lhs = random.matrix([batches, rows, depth], left_value);
        let rhs = random.matrix([batches, depth, columns], right_value);
        let (layout, size) = random.layout([batches, rows, columns]);
        let run = |context: &Context, policies: [CachePolicy; 2]| {
            let visits: Vec<_> = (0..batches * rows * columns).map(|_| AtomicU8::new(0)).collect();
            let hook = |block: Block| {
                assert!(block.columns.start.is_multiple_of(16), "{case:?} {block:?}");
                for row in block.rows {
                    for visit in
                        &visits[(block.batch * rows + row) * columns..][block.columns.clone()]
                    {
                        visit.fetch_add(1, Relaxed);
                    }
                }
            };
            let mut result = vec![D::convert(77); size];
            let lhs = lhs.view().with_zero_point(zero_points[0]).with_cache_policy(policies[0]);
            let rhs = rhs.view().with_zero_point(zero_points[1]).with_cache_policy(policies[1]);
            let params = MulParams::<A>::new().with_block_hook(&hook);
            let mut destination = MatrixMut::new(&mut result, layout.clone()).unwrap();
            context.mul(&lhs, &rhs, &params, &mut destination).unwrap();
            assert!(visits.iter().all(|visit| visit.load(Relaxed) == 1), "{case:?}");
            result
        };
        use CachePolicy::{Always, IfPacked, Never};
        let result = run(&contexts[0], [Never, Never]);
        for (context, policies) in
            [(1, [Never; 2]), (0, [Always; 2]), (1, [Always; 2]), (1, [IfPacked; 2])]
        {
            let other = run(&contexts[context], policies);
            let bytes = bytemuck::cast_slice::<D, u8>;
            assert!(bytes(&result) == bytes(&other), "{case:?} {policies:?}");
        }

        let mut unchecked: Vec<_> = result.iter().map(|value| value.to_f64()).collect();
        for batch in 0..batches {
            let left = |row, k| {
                lhs.data()[place(lhs.layout(), batch, row, k)].to_f64() - f64::from(zero_points[0])
            };
            let right = |k, column| {
                rhs.data()[place(rhs.layout(), batch, k, column)].to_f64()
                    - f64::from(zero_points[1])
            };
            let left: Vec<Vec<_>> =
                (0..rows).map(|i| (0..depth).map(|k| left(i, k)).collect()).collect();
            for column in 0..columns {
                let right: Vec<_> = (0..depth).map(|k| right(k, column)).collect();
                for (row, left) in left.iter().enumerate() {
                    let terms = left.iter().zip(&right).map(|(a, b)| a * b);
                    let (sum, scale) =
                        terms.fold((0.0, 0.0), |(sum, scale), t| (sum + t, scale + t.abs()));
                    let found =
                        std::mem::replace(&mut unchecked[place(&layout, batch, row, column)], 77.0);
                    assert!(
                        (found - sum).abs() <= tolerance * scale,
                        "{case:?} at ({row}, {column}): {found} for {sum}"
                    );
                }
            }
        }
        assert!(unchecked.iter().all(|&gap| gap == 77.0), "{case:?} wrote outside its layout");
    }
}

fn float<T: Element>(random: &mut Random) -> T {
    T::convert(random.below(1 << 24) as f32 / 8.3e6 - 1.0)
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
fn full_range_integers_are_exact() {
    check::<i8, i8, i32, i32>(integer, integer, [0, 0], 0.0);
    check::<u8, i8, i32, i32>(integer, integer, [255, -128], 0.0);
    check::<i16, i8, i32, i32>(integer, integer, [0, 0], 0.0);
}

#[test]
fn the_most_negative_bytes_do_not_saturate() {
    let data = [i8::MIN; 20 * 64];
    let (lhs, rhs) = (super::row_major(&data, 20, 64), super::row_major(&data, 64, 20));
    for set in InstructionSet::supported() {
        let context = Context::new(1).with_instruction_set(set).unwrap();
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
