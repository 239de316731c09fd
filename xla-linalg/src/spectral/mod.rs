//! The routines that iterate. A matrix that is not finite has no answer.

mod bidiagonal;
mod bisection;
mod hermitian;
mod root_free;
mod svd;

use num_complex::Complex64;
use num_traits::{ConstZero, Float};

use crate::item::{Failure, Item};
use crate::matrix::MatMut;
use crate::number::{Number, Real};
use crate::tools::Tools;
use crate::vector::{largest, vectorised};
use crate::{Routine, general};

pub fn solve<T: Number>(
    routine: Routine,
    item: Item<'_>,
    tools: &mut Tools<'_>,
) -> Result<(), Failure> {
    match routine {
        Routine::Eigh { lower, vectors } => hermitian::run::<T>(item, tools, lower, vectors),
        Routine::Svd(vectors) => svd::run::<T>(item, tools, vectors),
        _ if T::IS_COMPLEX => general::run::<T, Complex64>(routine, item, tools.cancel),
        _ => general::run::<T, f64>(routine, item, tools.cancel),
    }
}

pub fn scratch_bytes<T: Number>(routine: Routine, rows: usize, columns: usize) -> usize {
    match routine {
        Routine::Eigh { vectors, .. } => hermitian::scratch_bytes::<T>(rows, vectors),
        Routine::Svd(vectors) => {
            svd::scratch_bytes::<T>(rows.max(columns), rows.min(columns), vectors)
        }
        _ => 0,
    }
}

/// Brings the largest element near 1, out of reach of overflow, and gives the power of two that it was
/// divided by. Each column is contiguous, and counts from the row that `first_row` gives.
fn normalise<T: Number>(
    a: &mut MatMut<'_, T>,
    first_row: fn(usize) -> usize,
) -> Result<T::Part, Failure> {
    let (columns, mut most, mut is_finite) = (a.dims()[1], T::Part::ZERO, true);
    vectorised(
        #[inline(always)]
        || {
            for j in 0..columns {
                let parts: &[T::Part] = bytemuck::cast_slice(&a.view().column(j)[first_row(j)..]);
                most = most.max(largest(parts));
                is_finite = parts.iter().fold(is_finite, |all, &part| all & Float::is_finite(part));
            }
            let scale = most.power_of_two_below();
            for j in 0..columns {
                for element in &mut a.column(j)[first_row(j)..] {
                    *element = element.times(Float::recip(scale));
                }
            }
            is_finite.then_some(scale).ok_or(Failure::NoAnswer)
        },
    )
}
