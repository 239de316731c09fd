//! Rounding errors do not grow with the depth.

use super::{context, product_every_way, sets};
use crate::*;

/// Sums `depth` like terms into each result. Strides of 0 spare the memory.
fn check<T: Element>(depth: Axis, rows: usize, columns: Axis) {
    let (length, left, right) = (depth.length(), [T::convert(0.7f32)], T::convert(0.1f32));
    let lhs = Layout::new(Axis::new(rows, 0), Axis::new(length, 0));
    let size = (depth.offset(length - 1) + columns.offset(columns.length() - 1)) as usize + 1;
    let (values, rhs) = (vec![right; size], Layout::new(depth, columns));
    let (lhs, rhs) = (MatrixRef::new(&left, lhs).unwrap(), MatrixRef::new(&values, rhs).unwrap());
    let exact = left[0].to_f64() * right.to_f64() * length as f64;
    for set in sets() {
        let (found, report) =
            product_every_way::<f32>(&[1, 3].map(|n| context(set, n)), &lhs, &rhs);
        let error =
            found.iter().map(|&sum| (f64::from(sum) / exact - 1.0).abs()).fold(0.0, f64::max);
        assert!(error < 1e-5, "{report:?} {:?}: {error}", rhs.layout);
    }
}

#[test]
fn a_vector_times_a_vector() {
    check::<f32>(Axis::new(2_000_003, 1), 1, Axis::new(1, 0));
}

#[test]
fn a_vector_times_a_matrix() {
    check::<f32>(Axis::new(300_001, 1), 1, Axis::new(3, 0));
    check::<f32>(Axis::new(100_001, 0), 1, Axis::new(17, 1));
    check::<f32>(Axis::new(100_001, 0), 1, Axis::new(3, 2));
}

#[test]
fn a_few_rows_times_a_matrix() {
    check::<f32>(Axis::new(300_001, 0), 2, Axis::new(16, 1));
}

#[test]
fn a_matrix_times_a_matrix() {
    check::<f32>(Axis::new(8500, 0), 97, Axis::new(97, 1));
    check::<bf16>(Axis::new(8500, 0), 97, Axis::new(97, 1));
}
