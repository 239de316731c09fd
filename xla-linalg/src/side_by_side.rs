//! Eliminations on several real matrices at once, one in each lane.
//!
//! In a matrix of a few dozen rows, each step waits for the one before. Here that wait is shared.

use crate::Routine;
use crate::item::Item;
use crate::matrix::MatMut;
use crate::number::Real;
use crate::tools::{Tools, matrix_bytes};
use crate::vector::vectorised;

pub const LANES: usize = 8;

/// The elements at one place in each matrix.
type Lanes<T> = [T; LANES];

/// Whether it is the quicker way, given the dimensions of the first operand's items and the last's.
pub fn suits(routine: Routine, dims: [[usize; 2]; 2]) -> bool {
    let longest = match routine {
        Routine::Cholesky { .. } => 64,
        Routine::Lu => 48,
        Routine::TriangularSolve { .. } => 32,
        _ => return false,
    };
    dims.as_flattened().iter().all(|side| (1..=longest).contains(side))
}

pub fn scratch_bytes<T>(dims: [[usize; 2]; 2]) -> usize {
    dims.iter().map(|&[rows, columns]| 3 * matrix_bytes::<T>(LANES * rows * columns, 1)).sum()
}

/// Each array of `group` has a row for each matrix.
pub fn run<T: Real>(
    routine: Routine,
    dims: [[usize; 2]; 2],
    mut group: Item<'_>,
    mut tools: Tools<'_>,
) {
    let tools = &mut tools;
    let mut a = Matrices::<T>::load(&group, 0, dims[0], tools);
    match routine {
        Routine::Cholesky { lower } => {
            let mut a = a.transposed_if(lower, tools);
            let statuses = cholesky(&mut a);
            a.transposed_if(lower, tools).store(&mut group);
            set_statuses(&mut group, 1, statuses);
        }
        Routine::TriangularSolve { left, lower, transposes, unit, .. } => {
            let turns = transposes == left;
            let mut x = Matrices::load(&group, 1, dims[1], tools).transposed_if(!left, tools);
            substitute(&a.transposed_if(turns, tools), lower != turns, unit, &mut x);
            x.transposed_if(!left, tools).store(&mut group);
        }
        _ => {
            let statuses = lu(&mut a, group.result_vector(1));
            a.store(&mut group);
            set_statuses(&mut group, 2, statuses);
        }
    }
}

fn set_statuses(group: &mut Item<'_>, result: usize, statuses: Lanes<i32>) {
    let places = group.result_vector(result);
    places.copy_from_slice(&statuses[..places.len()]);
}

/// Row-major.
struct Matrices<'a, T> {
    places: &'a mut [Lanes<T>],
    rows: usize,
    columns: usize,
}

impl<'a, T: Real> Matrices<'a, T> {
    fn new([rows, columns]: [usize; 2], tools: &mut Tools<'a>) -> Self {
        Self { places: tools.vector(rows * columns * LANES).as_chunks_mut().0, rows, columns }
    }

    fn load(group: &Item<'_>, operand: usize, dims: [usize; 2], tools: &mut Tools<'a>) -> Self {
        let (mut this, given) = (Self::new(dims, tools), group.matrix(operand));
        if given.rows() < LANES {
            this.places.fill([T::ZERO; LANES]);
        }
        this.as_rows(given.rows()).copy_from(given);
        this
    }

    fn store(mut self, group: &mut Item<'_>) {
        let mut result = group.result_matrix(0);
        result.copy_from(self.as_rows(result.dims()[0]).view());
    }

    /// The first `count` matrices, each as one row.
    fn as_rows(&mut self, count: usize) -> MatMut<'_, T> {
        let dims = [self.places.len(), count];
        MatMut::by_rows(self.places.as_flattened_mut(), dims, LANES).transposed()
    }

    fn transposed_if(self, turns: bool, tools: &mut Tools<'a>) -> Self {
        if !turns {
            return self;
        }
        let turned = Self::new([self.columns, self.rows], tools);
        for (j, row) in turned.places.chunks_mut(self.rows).enumerate() {
            let column = self.places[j..].iter().step_by(self.columns);
            row.iter_mut().zip(column).for_each(|(to, from)| *to = *from);
        }
        turned
    }
}

/// Leaves the upper factor in the upper triangle.
fn cholesky<T: Real>(a: &mut Matrices<'_, T>) -> Lanes<i32> {
    let (size, mut statuses) = (a.rows, [0; LANES]);
    vectorised(
        #[inline(always)]
        || {
            for i in 0..size {
                let (done, rest) = a.places.split_at_mut(i * size);
                let row = &mut rest[i..size];
                subtract_rows(row, done.chunks(size).map(|row| (&row[i], &row[i..])));
                let mut root = row[0];
                for (status, pivot) in statuses.iter_mut().zip(&mut root) {
                    let fails = *pivot <= T::ZERO || pivot.is_nan();
                    *status = if *status == 0 && fails { i as i32 + 1 } else { *status };
                    *pivot = pivot.sqrt();
                }
                divide(row, root);
                row[0] = root;
            }
        },
    );
    statuses
}

fn substitute<T: Real>(
    triangle: &Matrices<'_, T>,
    lower: bool,
    unit: bool,
    x: &mut Matrices<'_, T>,
) {
    let (size, width) = (x.rows, x.columns);
    vectorised(
        #[inline(always)]
        || {
            for step in 0..size {
                let i = if lower { step } else { size - 1 - step };
                let (above, rest) = x.places.split_at_mut(i * width);
                let (row, below) = rest.split_at_mut(width);
                let factors = &triangle.places[i * size..][..size];
                let (others, known) =
                    if lower { (factors, above) } else { (&factors[i + 1..], below) };
                subtract_rows(row, others.iter().zip(known.chunks(width)));
                if !unit {
                    divide(row, factors[i]);
                }
            }
        },
    );
}

/// `pivots` has a row for each matrix.
fn lu<T: Real>(a: &mut Matrices<'_, T>, pivots: &mut [i32]) -> Lanes<i32> {
    let (width, steps, mut statuses) = (a.columns, a.rows.min(a.columns), [0; LANES]);
    vectorised(
        #[inline(always)]
        || {
            for k in 0..steps {
                let (mut most, mut best) = ([T::ZERO; LANES], [k as i32; LANES]);
                for i in k..a.rows {
                    let candidates = a.places[i * width + k];
                    for lane in 0..LANES {
                        let is_larger = candidates[lane].abs() > most[lane];
                        most[lane] = if is_larger { candidates[lane].abs() } else { most[lane] };
                        best[lane] = if is_larger { i as i32 } else { best[lane] };
                    }
                }
                let (row, below) = a.places[k * width..].split_at_mut(width);
                for (lane, pivots) in pivots.chunks_mut(steps).enumerate().take(LANES) {
                    pivots[k] = best[lane] + 1;
                    if let Some(distance) = (best[lane] as usize).checked_sub(k + 1) {
                        for (own, other) in row.iter_mut().zip(&mut below[distance * width..]) {
                            std::mem::swap(&mut own[lane], &mut other[lane]);
                        }
                    }
                }
                let mut divisor = row[k];
                for (status, pivot) in statuses.iter_mut().zip(&mut divisor) {
                    *status =
                        if *status == 0 && *pivot == T::ZERO { k as i32 + 1 } else { *status };
                    *pivot = if *pivot == T::ZERO { T::ONE } else { *pivot };
                }
                for other in below.chunks_mut(width) {
                    divide(&mut other[k..=k], divisor);
                    let factor = other[k];
                    for (element, known) in other[k + 1..].iter_mut().zip(&row[k + 1..]) {
                        *element = less_product(*element, factor, *known);
                        keep_rounds_apart();
                    }
                }
            }
        },
    );
    statuses
}

/// Takes multiples of other rows from a row, a few places at a time, which stay in registers.
#[inline(always)]
fn subtract_rows<'a, T: Real>(
    row: &mut [Lanes<T>],
    others: impl Iterator<Item = (&'a Lanes<T>, &'a [Lanes<T>])> + Clone,
) {
    let (blocks, rest) = row.as_chunks_mut::<4>();
    for (number, block) in blocks.iter_mut().enumerate() {
        let mut sums = *block;
        for (&factor, other) in others.clone() {
            for (sum, &known) in sums.iter_mut().zip(&other.as_chunks::<4>().0[number]) {
                *sum = less_product(*sum, factor, known);
            }
        }
        *block = sums;
    }
    for (place, sum) in (4 * blocks.len()..).zip(rest) {
        let mut total = *sum;
        for (&factor, other) in others.clone() {
            total = less_product(total, factor, other[place]);
            keep_rounds_apart();
        }
        *sum = total;
    }
}

#[inline(always)]
fn less_product<T: Real>(mut sum: Lanes<T>, a: Lanes<T>, b: Lanes<T>) -> Lanes<T> {
    for lane in 0..LANES {
        sum[lane] = sum[lane].add_product(-a[lane], b[lane]);
    }
    sum
}

#[inline(always)]
fn divide<T: Real>(row: &mut [Lanes<T>], divisor: Lanes<T>) {
    for place in row {
        let mut quotient = *place;
        for lane in 0..LANES {
            quotient[lane] /= divisor[lane];
        }
        *place = quotient;
        keep_rounds_apart();
    }
}

/// Or the compiler makes vectors of one lane of several rounds, with shuffles.
#[inline(always)]
fn keep_rounds_apart() {
    std::hint::black_box(());
}
