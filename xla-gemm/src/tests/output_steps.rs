//! Bias, multipliers, zero points and clamping.

use super::{Random, context, product_with, row_major, sets};
use crate::*;

/// The given sums, as a column, after the output steps.
fn finish<D: Element>(sums: &[i16], params: MulParams<'_, i32>, zero_point: i32) -> Vec<D> {
    let (lhs, rhs) = (row_major(sums, sums.len(), 1), row_major(&[1i8], 1, 1));
    product_with(&Context::new(1), &lhs, &rhs, &params, zero_point).unwrap()
}

#[test]
fn a_multiplier_rounds_once_with_ties_going_up() {
    let half = Multiplier::new(1 << 30, 0).unwrap();
    assert_eq!(Multiplier::from_scale(0.5), Ok(half));
    assert_eq!(
        finish::<i8>(&[3, -3, 1, -1], MulParams::new().with_multiplier(half), 0),
        [2, -1, 1, 0]
    );
    let quarter = MulParams::new().with_multiplier(Multiplier::new(1 << 30, -1).unwrap());
    assert_eq!(finish::<i8>(&[1, 2, 5], quarter, 0), [0, 1, 1]);
}

#[test]
fn the_default_multiplier_is_one_and_results_saturate() {
    assert_eq!(finish::<u8>(&[-200, -5, 5, 200], MulParams::new(), 100), [0, 95, 105, 255]);
    assert_eq!(finish::<i8>(&[-200, 200], MulParams::new().with_clamp(-999, 999), 0), [-128, 127]);
}

#[test]
fn steps_run_in_order_for_each_channel() {
    let multipliers = [2.0, 0.25, 100.0].map(|scale| Multiplier::from_scale(scale).unwrap());
    let params = MulParams::new().with_bias(&[1, 2, 3]).with_multipliers(&multipliers);
    assert_eq!(finish::<i16>(&[10, 10, 10], params.with_clamp(0, 1000), 7), [29, 10, 1000]);
}

#[test]
fn the_lower_bound_wins_when_bounds_cross() {
    assert_eq!(finish::<i8>(&[0, 50], MulParams::new().with_clamp(20, 10), 0), [20, 20]);
}

#[test]
fn bias_follows_the_channels_whichever_way_the_product_is_computed() {
    let ones = [1.0f32; 200];
    let ramp: Vec<f32> = (0..100).map(|index| index as f32).collect();
    for (rows, columns) in [(100, 2), (2, 100), (100, 1), (70, 70)] {
        for (channels, count) in [(Channels::Rows, rows), (Channels::Columns, columns)] {
            let params = MulParams::new().with_bias(&ramp[..count]).with_channels(channels);
            let (lhs, rhs) = (row_major(&ones, rows, 2), row_major(&ones, 2, columns));
            let found: Vec<f32> =
                product_with(&Context::new(1), &lhs, &rhs, &params.with_clamp(0.0, 60.0), 0)
                    .unwrap();
            for (index, &found) in found.iter().enumerate() {
                let channel =
                    if channels == Channels::Rows { index / columns } else { index % columns };
                assert_eq!(found, (2.0 + channel as f32).min(60.0));
            }
        }
    }
}

#[test]
fn narrowing_to_bf16_rounds_to_even_and_keeps_nan() {
    let values = [1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, f32::MAX, f32::from_bits(0x7fff_ffff)];
    let (lhs, rhs) = (row_major(&values, 4, 1), row_major(&[1.0f32], 1, 1));
    let found: Vec<bf16> =
        product_with(&Context::new(1), &lhs, &rhs, &MulParams::<f32>::new(), 0).unwrap();
    assert_eq!(found[..3], [1.0, 1.0 + 4.0 / 256.0, f32::INFINITY].map(bf16::from_f32));
    assert!(found[3].is_nan());
}

#[test]
fn long_rows_take_the_same_steps_on_every_instruction_set() {
    let (rows, depth, columns, mut random) = (40, 70, 75, Random(5));
    let mut bytes = |count| (0..count).map(|_| random.below(256) as u8).collect::<Vec<_>>();
    let (lhs, rhs) = (bytes(rows * depth), bytes(depth * columns));
    let bias: Vec<i32> = (0..75).map(|channel| 900 * channel - 30_000).collect();
    let scales: Vec<f64> = (0..75).map(|channel| f64::from(channel + 1) / 16384.0).collect();
    let multipliers: Vec<_> = scales.iter().map(|&x| Multiplier::from_scale(x).unwrap()).collect();
    for (channels, count) in [(Channels::Rows, rows), (Channels::Columns, columns)] {
        let expected = (0..rows * columns).map(|index| {
            let (row, column) = (index / columns, index % columns);
            let term = |k: usize| {
                (i32::from(lhs[row * depth + k]) - 120)
                    * (i32::from(rhs[k * columns + column]) - 131)
            };
            let channel = if channels == Channels::Rows { row } else { column };
            let sum = f64::from((0..depth).map(term).sum::<i32>() + bias[channel]);
            ((sum * scales[channel] + 0.5).floor() + 9.0).clamp(-100.0, 127.0) as i8
        });
        let params = MulParams::new().with_channels(channels).with_clamp(-100, 500);
        let params = params.with_bias(&bias[..count]).with_multipliers(&multipliers[..count]);
        for set in sets() {
            let lhs = row_major(&lhs, rows, depth).with_zero_point(120);
            let rhs = row_major(&rhs, depth, columns).with_zero_point(131);
            let found: Vec<i8> = product_with(&context(set, 1), &lhs, &rhs, &params, 9).unwrap();
            assert!(expected.clone().eq(found), "{set} {channels:?}");
        }
    }
}

#[test]
fn narrowing_to_f16_rounds_subnormals_and_overflows() {
    let values: Vec<f32> = (0..75).map(|power| (-1.5f32).powi(power - 45)).collect();
    let expected: Vec<_> = values.iter().map(|&value| f16::from_f32(value)).collect();
    for set in sets() {
        let (lhs, rhs) = (row_major(&[1.0f32], 1, 1), row_major(&values, 1, 75));
        let found = product_with(&context(set, 1), &lhs, &rhs, &MulParams::<f32>::new(), 0);
        assert_eq!(found, Ok(expected.clone()), "{set}");
    }
}

#[test]
fn accumulation_is_the_product_and_then_one_more_step() {
    use crate::{Accumulation, Layout, MatrixMut, MatrixRef};
    let noise = |count: usize| (0..count).map(|i| ((i * i) as f32).sin()).collect::<Vec<_>>();
    let shapes = [[1, 70, 300], [70, 64, 40], [110, 300, 33], [3, 9000, 2], [5, 0, 7]];
    for (set, [m, k, n]) in
        super::sets().into_iter().flat_map(|set| shapes.map(|shape| (set, shape)))
    {
        let context = super::context(set, 3);
        let (a, b, before) = (noise(m * k), noise(k * n), noise(m * n));
        for layout in [Layout::row_major(m, n), Layout::column_major(m, n)] {
            let run = |params: MulParams<'_, f32>| {
                let mut c = before.clone();
                let lhs = MatrixRef::new(&a, Layout::row_major(m, k)).unwrap();
                let rhs = MatrixRef::new(&b, Layout::row_major(k, n)).unwrap();
                context
                    .mul(&lhs, &rhs, &params, &mut MatrixMut::new(&mut c, layout.clone()).unwrap())
                    .unwrap();
                c
            };
            for (accumulation, sign) in [(Accumulation::Add, 1.0), (Accumulation::Subtract, -1.0)] {
                let expected: Vec<_> = before
                    .iter()
                    .zip(run(MulParams::new()))
                    .map(|(c, sum)| c + sign * sum)
                    .collect();
                assert_eq!(
                    run(MulParams::new().with_accumulation(accumulation)),
                    expected,
                    "{set} {m} {k} {n}"
                );
            }
        }
    }
}
