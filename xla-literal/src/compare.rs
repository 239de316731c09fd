//! Compares literals element by element, whatever their layouts, and reports the first differences.
//!
//! ```
//! use xla_literal::Literal;
//! use xla_literal::compare::{Tolerance, equal, near};
//!
//! let (expected, actual) = (Literal::vector(&[1.0f32, 2.0]), Literal::vector(&[1.0f32, 2.001]));
//! assert!(near(&expected, &actual, Tolerance::new(0.0, 1e-3)).is_ok());
//! let report = equal(&expected, &actual).unwrap_err().to_string();
//! assert_eq!(report, "1 of 2 elements of f32[2] differ:\n  at [1]: expected 2, found 2.001");
//! ```

use std::fmt;

use xla_float_mode::FloatMode;
use xla_shape::{ArrayShape, ElementType, Shape, ShapeIndex};

use crate::{Literal, Scalar};

/// How many differing elements a [`Mismatch`] lists.
const LISTED: usize = 5;

/// How far a floating-point number may be from the expected one. Meeting either bound is enough.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// With `relative`, the bound `absolute + relative * |expected|`.
    pub absolute: f64,
    /// See `absolute`.
    pub relative: f64,
    /// A bound on the steps between the two among the values of their type.
    pub ulps: u64,
}

impl Tolerance {
    /// Allows a distance of `absolute + relative * |expected|`.
    pub const fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative, ulps: 0 }
    }

    /// Allows this many units in the last place.
    pub const fn ulps(ulps: u64) -> Self {
        Self { absolute: 0.0, relative: 0.0, ulps }
    }

    fn allows(self, ty: ElementType, expected: f64, actual: f64) -> bool {
        if !expected.is_finite() || !actual.is_finite() {
            return is_same(expected, actual);
        }
        let rank = |value: f64| {
            Scalar::Float(value.abs()).to_bits(ty) as i128 * if value < 0.0 { -1 } else { 1 }
        };
        (actual - expected).abs() <= self.absolute + self.relative * expected.abs()
            || rank(expected).abs_diff(rank(actual)) <= self.ulps.into()
    }
}

/// How two literals differ.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// In more than layout.
    Shape {
        /// The expected literal's shape.
        expected: Shape,
        /// The other's.
        actual: Shape,
    },
    /// In the elements of an array; of the first such array, in a tuple.
    Elements {
        /// Where the array is in the tuple.
        array: ShapeIndex,
        /// Its shape.
        shape: ArrayShape,
        /// How many elements differ.
        count: usize,
        /// The first few: each one's index, expected value and actual value.
        first: Vec<(Vec<usize>, Scalar, Scalar)>,
    },
}

/// Checks that all elements have the same bits, except that any NaN matches any NaN.
pub fn equal(expected: &Literal, actual: &Literal) -> Result<(), Mismatch> {
    compare(expected, actual, &|_, expected, actual| is_same(expected, actual))
}

/// Checks that floats, and each part of complex numbers, are within `tolerance`, and that all else is equal.
///
/// NaN matches only NaN, and an infinity only itself.
pub fn near(expected: &Literal, actual: &Literal, tolerance: Tolerance) -> Result<(), Mismatch> {
    let allows = |ty, expected, actual| tolerance.allows(ty, expected, actual);
    FloatMode::Ieee.run(|| compare(expected, actual, &allows))
}

fn is_same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

fn compare(
    expected: &Literal,
    actual: &Literal,
    floats_match: &dyn Fn(ElementType, f64, f64) -> bool,
) -> Result<(), Mismatch> {
    if !expected.shape().is_compatible(actual.shape()) {
        return Err(Mismatch::Shape {
            expected: expected.shape().clone(),
            actual: actual.shape().clone(),
        });
    }
    for (array, shape) in expected.shape().leaves() {
        let (Shape::Array(shape), Some(expected), Some(actual)) =
            (shape, expected.subliteral(&array), actual.subliteral(&array))
        else {
            continue;
        };
        let part = shape.element_type().real_type();
        let differs =
            |&(_, (expected, actual)): &(usize, (Scalar, Scalar))| match (expected, actual) {
                (Scalar::Float(a), Scalar::Float(b)) => !floats_match(part, a, b),
                (Scalar::Complex(a), Scalar::Complex(b)) => {
                    !(floats_match(part, a.re, b.re) && floats_match(part, a.im, b.im))
                }
                _ => expected != actual,
            };
        let differences = in_row_major_order(expected)
            .zip(in_row_major_order(actual))
            .enumerate()
            .filter(differs);
        let listed = differences.clone().take(LISTED);
        let first: Vec<_> = listed
            .map(|(position, (expected, actual))| {
                (index_at(shape.dims(), position), expected, actual)
            })
            .collect();
        if !first.is_empty() {
            return Err(Mismatch::Elements {
                array,
                shape: shape.clone(),
                count: differences.count(),
                first,
            });
        }
    }
    Ok(())
}

fn index_at(dims: &[usize], mut position: usize) -> Vec<usize> {
    let mut index = vec![0; dims.len()];
    for (i, size) in index.iter_mut().zip(dims).rev() {
        (*i, position) = (position % size, position / size);
    }
    index
}

fn in_row_major_order(array: &Literal) -> impl Iterator<Item = Scalar> + Clone {
    let shape = array.array_shape().expect("the leaf is an array");
    let (ty, bytes) = (shape.element_type(), array.bytes());
    (0..shape.element_count()).map(move |position| {
        let offset = if shape.is_row_major() {
            Some(position)
        } else {
            shape.offset_of(&index_at(shape.dims(), position))
        };
        Scalar::read(ty, &bytes[offset.expect("the position is inside") * ty.byte_size()..])
    })
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape { expected, actual } => {
                write!(f, "expected shape {expected}, found {actual}")
            }
            Self::Elements { array, shape, count, first } => {
                let place = if array.is_empty() {
                    String::new()
                } else {
                    format!(" at tuple index {array}")
                };
                write!(
                    f,
                    "{count} of {} elements of {shape}{place} differ:",
                    shape.element_count()
                )?;
                let ty = shape.element_type();
                first.iter().try_for_each(|(index, expected, actual)| {
                    write!(
                        f,
                        "\n  at {index:?}: expected {}, found {}",
                        expected.display(ty),
                        actual.display(ty)
                    )
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;

    #[test]
    fn special_values_match_only_their_like() {
        let check = |a: f32, b: f32| {
            (
                equal(&a.into(), &b.into()).is_ok(),
                near(&a.into(), &b.into(), Tolerance::new(1e30, 1e30)).is_ok(),
            )
        };
        assert_eq!(check(f32::NAN, -f32::NAN), (true, true));
        assert_eq!(check(0.0, -0.0), (false, true));
        assert_eq!(check(f32::INFINITY, f32::MAX), (false, false));
        assert_eq!(check(1.0, f32::NAN), (false, false));
    }

    #[test]
    fn ulps_are_counted_across_zero() {
        let (above, below) =
            (Literal::scalar(f32::from_bits(2)), Literal::scalar(-f32::from_bits(1)));
        assert!(near(&above, &below, Tolerance::ulps(3)).is_ok());
        assert!(near(&above, &below, Tolerance::ulps(2)).is_err());
    }

    #[test]
    fn a_report_uses_logical_indices() {
        let expected =
            Literal::tuple([Literal::token(), Literal::matrix(&[[1, 2, 3], [4, 5, 6]])]).unwrap();
        let by_columns =
            Literal::matrix(&[[1, 2, 3], [9, 5, 6]]).with_layout(Layout::column_major(2)).unwrap();
        let report =
            equal(&expected, &Literal::tuple([Literal::token(), by_columns]).unwrap()).unwrap_err();
        assert_eq!(
            report.to_string(),
            "1 of 6 elements of s32[2,3] at tuple index {1} differ:\n  at [1, 0]: expected 4, found 9"
        );
    }
}
