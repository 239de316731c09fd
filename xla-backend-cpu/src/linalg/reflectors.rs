//! QR, and the other reductions by Householder reflectors.
//!
//! A reflector is `I - tau v vᴴ`. `v` starts with 1, and the rest of it is stored in the place of
//! the elements that it cleared. The element that remains is real, with the sign that LAPACK gives it.

use faer::linalg::matmul::matmul;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, ColMut, ColRef, Mat, MatMut, MatRef, Par};
use xla_service::Result;

use super::balance::power_of_two_below;
use super::workspace::{self, adjoint, identity, product, zeros};
use super::{Number, Problem};

/// How many reflectors are applied together.
const BLOCK: usize = 24;

struct Reflector<T> {
    v: Mat<T>,
    tau: T,
}

impl<T: Number> Reflector<T> {
    /// The reflector whose adjoint clears all of `x` but its first element. It is stored in `x`.
    fn clearing(mut x: ColMut<'_, T>) -> Result<Self> {
        if x[0].im() == 0.0 && x.rb().get(1..).iter().all(|&element| element == T::of(0.0)) {
            return Self::stored(x.rb(), T::of(0.0));
        }
        // What is left of a matrix of low rank soon turns subnormal, and its length inexact.
        let scale = power_of_two_below(x.norm_max());
        x.rb_mut().iter_mut().for_each(|element| *element = element.times(1.0 / scale));
        let first = x[0];
        let remaining = T::of(-x.norm_l2().copysign(first.re()));
        x.rb_mut().iter_mut().for_each(|element| *element = element.over(first - remaining));
        x[0] = remaining.times(scale);
        Self::stored(x.rb(), (remaining - first).over(remaining))
    }

    fn stored(column: ColRef<'_, T>, tau: T) -> Result<Self> {
        let mut v = workspace::copy(column.as_mat())?;
        v[(0, 0)] = T::of(1.0);
        Ok(Self { v, tau })
    }

    fn adjoint(self) -> Self {
        Self { tau: self.tau.conj(), ..self }
    }

    fn apply_on_left(&self, a: MatMut<'_, T>) -> Result<()> {
        if self.tau != T::of(0.0) {
            let mut along = zeros(a.ncols(), 1)?;
            let mut along = along.as_mut().transpose_mut();
            matmul(along.rb_mut(), Accum::Replace, self.v.adjoint(), a.rb(), T::of(1.0), Par::Seq);
            matmul(a, Accum::Add, &self.v, along.rb(), -self.tau, Par::Seq);
        }
        Ok(())
    }

    fn apply_on_right(&self, a: MatMut<'_, T>) -> Result<()> {
        if self.tau != T::of(0.0) {
            let along = product(a.rb(), self.v.as_ref())?;
            matmul(a, Accum::Add, &along, self.v.adjoint(), -self.tau, Par::Seq);
        }
        Ok(())
    }
}

/// The product of some reflectors, as `I - V T Vᴴ`, which takes matrix products to apply.
struct Block<T> {
    v: Mat<T>,
    t: Mat<T>,
}

impl<T: Number> Block<T> {
    /// From the reflectors that are stored under the diagonal of `panel`.
    fn stored(panel: MatRef<'_, T>, taus: &[T]) -> Result<Self> {
        let mut v = identity(panel.nrows(), taus.len())?;
        v.copy_from_strict_triangular_lower(panel);
        let overlaps = product(adjoint(v.as_ref())?.as_ref(), v.as_ref())?;
        let mut t = zeros(taus.len(), taus.len())?;
        for (j, &tau) in taus.iter().enumerate() {
            for i in 0..j {
                t[(i, j)] =
                    -tau * (i..j).fold(T::of(0.0), |sum, k| sum + t[(i, k)] * overlaps[(k, j)]);
            }
            t[(j, j)] = tau;
        }
        Ok(Self { v, t })
    }

    fn adjoint(self) -> Result<Self> {
        Ok(Self { t: adjoint(self.t.as_ref())?, ..self })
    }

    fn apply_on_left(&self, a: MatMut<'_, T>) -> Result<()> {
        let along = product(adjoint(self.v.as_ref())?.as_ref(), a.rb())?;
        let scaled = product(self.t.as_ref(), along.as_ref())?;
        matmul(a, Accum::Add, &self.v, &scaled, T::of(-1.0), Par::Seq);
        Ok(())
    }
}

/// One step of QR. Gives `tau`.
fn clear_column<T: Number>(mut a: MatMut<'_, T>, column: usize) -> Result<T> {
    let reflector = Reflector::clearing(a.rb_mut().get_mut(column.., column))?;
    let tau = reflector.tau;
    reflector.adjoint().apply_on_left(a.get_mut(column.., column + 1..))?;
    Ok(tau)
}

/// `geqrf` and `Qr`.
pub(super) fn qr<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let mut a = problem.matrix::<T>(0)?;
    let (size, mut taus) = (a.nrows().min(a.ncols()), Vec::new());
    for first in (0..size).step_by(BLOCK) {
        let width = BLOCK.min(size - first);
        let (mut panel, rest) = a.get_mut(first.., first..).split_at_col_mut(width);
        for column in 0..width {
            taus.push(clear_column(panel.rb_mut(), column)?);
        }
        if rest.ncols() > 0 {
            Block::stored(panel.rb(), &taus[first..])?.adjoint()?.apply_on_left(rest)?;
        }
    }
    problem.put_matrix(0, a.as_ref())?;
    problem.put_vector(1, taus)
}

/// `geqp3`: the columns that the second operand marks go first, and then always the longest.
pub(super) fn pivoted_qr<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let (mut a, marks) = (problem.matrix::<T>(0)?, problem.vector::<f64>(1)?);
    problem.require(1, marks.len() == a.ncols())?;
    let (mut order, mut taus): (Vec<_>, _) = (workspace::list(0..a.ncols())?, Vec::new());
    for column in 0..a.nrows().min(a.ncols()) {
        let weight = |j: usize| {
            if marks[order[j]] != 0.0 { f64::INFINITY } else { a.get(column.., j).norm_l2() }
        };
        let weights = (column..a.ncols()).map(|j| (j, weight(j)));
        let (pivot, _) =
            weights.fold((column, -1.0), |best, next| if next.1 > best.1 { next } else { best });
        faer::perm::swap_cols_idx(a.as_mut(), column, pivot);
        order.swap(column, pivot);
        taus.push(clear_column(a.as_mut(), column)?);
    }
    problem.put_matrix(0, a.as_ref())?;
    problem.put_vector(1, order.iter().map(|&column| column as f64 + 1.0))?;
    problem.put_vector(2, taus)
}

/// The reflectors that the first two operands hold, and the shape of the first.
fn given<T: Number>(problem: &Problem<'_, '_, '_>) -> Result<(Vec<Block<T>>, [usize; 2])> {
    let (a, taus) = (problem.matrix::<T>(0)?, problem.vector::<T>(1)?);
    problem.require(1, taus.len() <= a.nrows().min(a.ncols()))?;
    let block = |(first, taus): (usize, &[T])| {
        Block::stored(a.get(first.., first..first + taus.len()), taus)
    };
    let blocks = (0..).step_by(BLOCK).zip(taus.chunks(BLOCK)).map(block);
    Ok((blocks.collect::<Result<_>>()?, a.shape().into()))
}

/// `orgqr` and `ProductOfElementaryHouseholderReflectors`.
pub(super) fn form_q<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let (blocks, [rows, columns]) = given::<T>(problem)?;
    let mut q = identity(rows, columns)?;
    for block in blocks.iter().rev() {
        let first = rows - block.v.nrows();
        block.apply_on_left(q.get_mut(first.., first..))?;
    }
    problem.put_matrix(0, q.as_ref())
}

/// `ormqr`.
pub(super) fn multiply_by_q<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let ((mut blocks, [size, _]), c) = (given::<T>(problem)?, problem.matrix::<T>(2)?);
    let (is_left, is_adjoint) = (problem.option("left")? != 0, problem.option("transpose")? != 0);
    problem.require(2, size == if is_left { c.nrows() } else { c.ncols() })?;
    if is_left != is_adjoint {
        blocks.reverse();
    }
    // `c Q` is the adjoint of `Qᴴ cᴴ`.
    let turned = |c: Mat<T>| if is_left { Ok(c) } else { adjoint(c.as_ref()) };
    let mut c = turned(c)?;
    for block in blocks {
        let first = size - block.v.nrows();
        let block = if is_left == is_adjoint { block.adjoint()? } else { block };
        block.apply_on_left(c.get_mut(first.., ..))?;
    }
    problem.put_matrix(0, turned(c)?.as_ref())
}

/// Clears everything under the diagonal below the main one, by similarity. Gives each `tau`.
fn reduce_to_hessenberg<T: Number>(a: &mut Mat<T>) -> Result<Vec<T>> {
    let size = a.nrows();
    let step = |next: usize| {
        let reflector = Reflector::clearing(a.get_mut(next.., next - 1))?;
        let tau = reflector.tau;
        reflector.apply_on_right(a.get_mut(.., next..))?;
        reflector.adjoint().apply_on_left(a.get_mut(next.., next..))?;
        Ok(tau)
    };
    (1..size).map(step).collect()
}

/// `gehrd`. Outside its `low` and `high` the matrix is reduced already, so they need no reading.
pub(super) fn hessenberg<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let mut a = problem.square::<T>(0)?;
    let taus = reduce_to_hessenberg(&mut a)?;
    problem.put_matrix(0, a.as_ref())?;
    problem.put_vector(1, taus)?;
    problem.put_info(2, 0)
}

/// `sytrd`. The upper form is the lower one, counted from the far corner.
pub(super) fn tridiagonal<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let (mut given, is_lower) = (problem.square::<T>(0)?, problem.is("uplo", b'L')?);
    let mut lower =
        if is_lower { given.as_mut() } else { given.as_mut().reverse_rows_and_cols_mut() };
    let mut a = super::spectral::hermitian(lower.rb())?;
    let taus = reduce_to_hessenberg(&mut a)?;
    lower.copy_from_triangular_lower(&a);
    let band =
        |below: usize| (below..a.nrows()).map(|row| T::of(a[(row, row - below)].re())).collect();
    problem.put_matrix(0, given.as_ref())?;
    for (result, mut values) in [(1, band(0)), (2, band(1)), (3, taus)] {
        if !is_lower {
            values.reverse();
        }
        problem.put_vector(result, values)?;
    }
    problem.put_info(4, 0)
}
