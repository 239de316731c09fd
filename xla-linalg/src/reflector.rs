//! Householder's reflectors, on matrices whose columns are contiguous.
//!
//! A reflector is `I - tau v vᴴ`. `v` starts with 1, and the rest of it, its tail, is stored in the place
//! of the elements that it cleared. The element that remains is real, with the sign that LAPACK gives it.

use num_traits::{ConstOne, ConstZero, Float};

use crate::matrix::{Mat, MatMut};
use crate::number::{Number, Real};
use crate::tools::{Tools, matrix_bytes};
use crate::vector::{add_multiple, inner_products, length, vectorised};

/// The most reflectors that are applied together, by matrix products.
const MOST_TOGETHER: usize = 64;

/// Stores in `x` the reflector whose adjoint clears all of it but its first element. Gives `tau`.
pub fn clear<T: Number>(x: &mut [T]) -> T {
    vectorised(
        #[inline(always)]
        || {
            let (first, tail) = x.split_first_mut().expect("a reflector has a first element");
            let mut rest = length(tail);
            if rest == T::Part::ZERO && first.im() == T::Part::ZERO {
                return T::ZERO;
            }
            // What is left of a matrix of low rank soon turns subnormal, and its length inexact.
            let (size, least) =
                (first.size().max(rest), Float::sqrt(T::Part::min_positive_value()));
            let mut scale = T::Part::ONE;
            if size < least || size > least.recip() {
                scale = size.power_of_two_below();
                *first = first.times(scale.recip());
                tail.iter_mut().for_each(|element| *element = element.times(scale.recip()));
                rest = length(tail);
            }
            let square = rest * rest + (*first * first.conjugate()).re();
            let remaining = T::of(-Float::sqrt(square).copysign(first.re()));
            let (factor, tau) =
                (T::ONE.over(*first - remaining), (remaining - *first).over(remaining));
            for element in tail {
                *element *= factor;
            }
            *first = remaining.times(scale);
            tau
        },
    )
}

/// Multiplies `c` on the left by one reflector.
pub fn reflect<T: Number>(tail: &[T], tau: T, mut c: MatMut<'_, T>) {
    #[inline(always)]
    fn some<T: Number, const N: usize>(tail: &[T], tau: T, columns: [&mut [T]; N]) {
        let sums = inner_products(tail, columns.each_ref().map(|column| &column[1..]));
        for (column, sum) in columns.into_iter().zip(sums) {
            let factor = -tau * (column[0] + sum);
            column[0] += factor;
            add_multiple(&mut column[1..], factor, tail);
        }
    }
    let columns = if tau == T::ZERO { 0 } else { c.dims()[1] };
    vectorised(
        #[inline(always)]
        || {
            for first in (0..columns - columns % 4).step_by(4) {
                some(tail, tau, c.columns_from::<4>(first));
            }
            for column in columns - columns % 4..columns {
                some(tail, tau, c.columns_from::<1>(column));
            }
        },
    );
}

/// Reflectors that are stored under a matrix's diagonal. Their product is Q.
#[derive(Clone, Copy)]
pub struct Reflectors<'a, T> {
    pub packed: Mat<'a, T>,
    pub taus: &'a [T],
}

impl<T: Number> Reflectors<'_, T> {
    /// Multiplies `c` on the left by Q, or by its adjoint.
    pub fn apply(self, mut c: MatMut<'_, T>, adjoint: bool, tools: &mut Tools<'_>) {
        let width = together(c.dims());
        let blocks = self.taus.len().div_ceil(width);
        for number in 0..blocks {
            let first = width * if adjoint { number } else { blocks - 1 - number };
            self.block(first, width).apply_together(c.part(first.., ..), adjoint, tools);
        }
    }

    /// Sets `q` to the leading columns of Q.
    pub fn multiply_out(self, mut q: MatMut<'_, T>, tools: &mut Tools<'_>) {
        fill_with_identity(q.again());
        let width = together(q.dims());
        for first in (0..self.taus.len()).step_by(width).rev() {
            let block = self.block(first, width);
            let end = first + block.taus.len();
            block.apply_together(q.part(first.., end..), false, tools);
            for j in (first..end).rev().take_while(|_| !tools.is_cancelled()) {
                reflect(&self.packed.column(j)[j + 1..], self.taus[j], q.part(j.., j..end));
            }
        }
    }

    fn block(self, first: usize, width: usize) -> Self {
        let end = self.taus.len().min(first + width);
        Self { packed: self.packed.part(first.., first..end), taus: &self.taus[first..end] }
    }

    /// Their product is `I - V T Vᴴ`, where `T` is triangular.
    fn apply_together(self, mut c: MatMut<'_, T>, adjoint: bool, tools: &mut Tools<'_>) {
        let (count, [rows, columns]) = (self.taus.len(), c.dims());
        if columns < 16 || count < 8 || rows * columns < 1 << 11 {
            for step in (0..count).take_while(|_| !tools.is_cancelled()) {
                let j = if adjoint { step } else { count - 1 - step };
                let tau = if adjoint { self.taus[j].conjugate() } else { self.taus[j] };
                reflect(&self.packed.column(j)[j + 1..], tau, c.part(j.., ..));
            }
            return;
        }
        let mut tools = tools.inner();
        let mut v = tools.copy_of(self.packed);
        for j in 0..count {
            v.column(j)[..j].fill(T::ZERO);
            v[(j, j)] = T::ONE;
        }
        let (v, mut t) = (v.view(), tools.matrix(count, count));
        tools.multiply(t.again(), v.adjoint(), v);
        vectorised(
            #[inline(always)]
            || {
                for (j, &tau) in self.taus.iter().enumerate() {
                    let mut column = [T::ZERO; MOST_TOGETHER];
                    for k in 0..j {
                        add_multiple(&mut column, -tau * t[(k, j)], t.view().column(k));
                    }
                    column[j] = tau;
                    t.column(j).copy_from_slice(&column[..count]);
                }
            },
        );
        let [mut along, mut scaled] = [(); 2].map(|()| tools.matrix(count, columns));
        tools.multiply(along.again(), v.adjoint(), c.view());
        tools.multiply(
            scaled.again(),
            if adjoint { t.view().adjoint() } else { t.view() },
            along.view(),
        );
        tools.subtract_product(c, v, scaled.view());
    }
}

/// QR factorisation in place.
pub fn factor<T: Number>(mut a: MatMut<'_, T>, taus: &mut [T], tools: &mut Tools<'_>) {
    /// A panel of up to this size stays in the cache while its reflectors are applied one by one.
    const CACHED_BYTES: usize = 64 << 10;
    let [rows, columns] = a.dims();
    let width = match together(a.dims()) {
        width if columns > width => width,
        _ if columns > 16 && rows * columns * size_of::<T>() > CACHED_BYTES => 16,
        _ => 1,
    };
    for (first, taus) in (0..).step_by(width).zip(taus.chunks_mut(width)) {
        let [mut panel, rest] = a.part(first.., first..).split_columns(taus.len());
        if width == 1 {
            taus[0] = clear(panel.column(0));
        } else {
            factor(panel.again(), taus, tools);
        }
        Reflectors { packed: panel.view(), taus }.apply_together(rest, true, tools);
    }
}

pub fn fill_with_identity<T: Number>(mut a: MatMut<'_, T>) {
    for j in 0..a.dims()[1] {
        let column = a.column(j);
        column.fill(T::ZERO);
        column.iter_mut().skip(j).take(1).for_each(|one| *one = T::ONE);
    }
}

/// How many reflectors to apply together to a matrix of these dimensions.
fn together([rows, columns]: [usize; 2]) -> usize {
    if rows.min(columns) >= 400 { MOST_TOGETHER } else { MOST_TOGETHER / 2 }
}

/// For applying up to `count` reflectors to a matrix of `rows` and `columns`.
pub fn scratch_bytes<T>(rows: usize, count: usize, columns: usize) -> usize {
    let count = count.min(MOST_TOGETHER);
    matrix_bytes::<T>(rows, count)
        + matrix_bytes::<T>(count, count)
        + 2 * matrix_bytes::<T>(count, columns)
}
