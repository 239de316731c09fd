//! One QR step: the shifts raise a bulge at the top of the Hessenberg matrix, and small reflectors
//! chase it down the subdiagonal and out.

use std::ops::Range;

use faer::{ColMut, Mat};
use num_complex::Complex64;
use smallvec::SmallVec;

use super::{Schur, Shifts, Wide};
use crate::general::balance::power_of_two_below;

/// Rows lie across memory. So the columns far from the bulge wait for this many reflectors, and
/// then take them all while they are in cache.
const STEPS_TOGETHER: usize = 32;
/// Each column is one chain of dependent operations, so several take their turns together.
const COLUMNS_TOGETHER: usize = 8;

/// `I - tau v vᴴ` on the `N` rows or columns from `first`. `v` starts with 1.
#[derive(Clone, Copy)]
struct Reflector<T, const N: usize> {
    first: usize,
    v: [T; N],
    tau: T,
}

impl<T: Wide> Schur<T> {
    /// `active` has at least three rows.
    pub(super) fn sweep(&mut self, active: Range<usize>, shifts: Shifts) {
        let (reach, last) = (self.reach(&active), active.end - 2);
        for start in (active.start..last).step_by(STEPS_TOGETHER) {
            let steps = start..last.min(start + STEPS_TOGETHER);
            let far = steps.end + 2;
            let mut waiting = SmallVec::<[_; STEPS_TOGETHER]>::new();
            for row in steps {
                let reflector = match row == active.start {
                    true => Reflector::clearing(row, &mut self.bulge(row, shifts)),
                    false => self.clear_below::<3>(row),
                };
                self.reflect(reflector, reach.start..active.end.min(row + 4), row..far);
                waiting.push(reflector);
            }
            for first in (far..reach.end).step_by(COLUMNS_TOGETHER) {
                reflect_rows(&mut self.t, &waiting, first..reach.end.min(first + COLUMNS_TOGETHER));
            }
        }
        let reflector = self.clear_below::<2>(last);
        self.reflect(reflector, reach.start..active.end, last..reach.end);
    }

    /// The direction of the first column of `(T - shifts[0]) (T - shifts[1])`, in the block from `i`.
    fn bulge(&self, i: usize, shifts: Shifts) -> [T; 3] {
        let at = |row, column| -> Complex64 { self.t[(i + row, i + column)].into() };
        let [first, second] = shifts.map(|shift| at(0, 0) - shift);
        let scale = second.l1_norm() + at(1, 0).l1_norm();
        let below = at(1, 0) / scale;
        let top = first * (second / scale) + at(0, 1) * below;
        [top, below * (first + (at(1, 1) - shifts[1])), below * at(2, 1)].map(T::from_complex)
    }

    /// Clears the bulge out of the column before `row`.
    fn clear_below<const N: usize>(&mut self, row: usize) -> Reflector<T, N> {
        let column = self.t.col_as_slice_mut(row - 1)[row..].first_chunk_mut();
        Reflector::clearing(row, column.expect("the bulge is inside the matrix"))
    }

    fn reflect<const N: usize>(
        &mut self,
        reflector: Reflector<T, N>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        reflect_rows(&mut self.t, &[reflector], columns);
        reflect_columns(&mut self.t, reflector, rows);
        if let Some(z) = &mut self.z {
            reflect_columns(z, reflector, 0..z.nrows());
        }
    }
}

impl<T: Wide, const N: usize> Reflector<T, N> {
    /// The reflector whose adjoint clears all of `x` but its first element, which is done to `x`.
    fn clearing(first: usize, x: &mut [T; N]) -> Self {
        if x[1..].iter().all(|&element| element == T::of(0.0)) {
            return Self { first, v: [T::of(0.0); N], tau: T::of(0.0) };
        }
        let scale = power_of_two_below(x.iter().map(|x| x.l1_norm()).sum());
        let unit = x.map(|element| element.times(1.0 / scale));
        let length = unit.iter().map(|element| element.square_magnitude()).sum::<f64>().sqrt();
        let remaining = -length.copysign(unit[0].re());
        let pivot = unit[0] - T::of(remaining);
        let inverse = pivot.conj().times(1.0 / pivot.square_magnitude());
        *x = [T::of(0.0); N];
        x[0] = T::of(remaining * scale);
        Self { first, v: unit.map(|element| element * inverse), tau: pivot.times(-1.0 / remaining) }
    }

    /// Multiplies a row by the reflector.
    #[inline(always)]
    fn apply(&self, mut x: [T; N]) -> [T; N] {
        let along = (1..N).fold(x[0], |sum, k| sum + x[k] * self.v[k]) * self.tau;
        x[0] -= along;
        (1..N).for_each(|k| x[k] -= along * self.v[k].conj());
        x
    }

    fn conjugate(self) -> Self {
        Self { v: self.v.map(|element| element.conj()), tau: self.tau.conj(), ..self }
    }
}

/// Multiplies some columns on the left by the adjoint of each reflector in turn.
fn reflect_rows<T: Wide, const N: usize>(
    a: &mut Mat<T>,
    reflectors: &[Reflector<T, N>],
    columns: Range<usize>,
) {
    for reflector in reflectors.iter().map(|reflector| reflector.conjugate()) {
        for j in columns.clone() {
            let x = a.col_as_slice_mut(j)[reflector.first..].first_chunk_mut();
            let x = x.expect("the reflector is inside the matrix");
            *x = reflector.apply(*x);
        }
    }
}

/// Multiplies some rows on the right by the reflector.
fn reflect_columns<T: Wide, const N: usize>(
    a: &mut Mat<T>,
    reflector: Reflector<T, N>,
    rows: Range<usize>,
) {
    let count = rows.len();
    let mut columns = a.get_mut(rows, reflector.first..).col_iter_mut().map(contiguous);
    let mut columns: [&mut [T]; N] =
        std::array::from_fn(|_| &mut columns.next().expect("it is inside the matrix")[..count]);
    for row in 0..count {
        let reflected = reflector.apply(columns.each_ref().map(|column| column[row]));
        columns.iter_mut().zip(reflected).for_each(|(column, value)| column[row] = value);
    }
}

fn contiguous<T>(column: ColMut<'_, T>) -> &mut [T] {
    column.try_as_col_major_mut().expect("a matrix is stored by columns").as_slice_mut()
}
