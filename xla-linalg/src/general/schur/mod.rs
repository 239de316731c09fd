//! The Schur decomposition `a = Z T Zᴴ`, by Francis's QR iteration with two shifts at a time.
//!
//! `T` is upper triangular, except that a real one has a 2 x 2 block for each conjugate pair of
//! eigenvalues. Such a block has equal diagonal elements, and the other two have opposite signs.

mod pair;
mod sweep;
mod window;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faer::dyn_stack::MemStack;
use faer::linalg::evd::hessenberg::{hessenberg_in_place, hessenberg_in_place_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as apply_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as apply,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{Conj, Mat, Par};
use num_complex::Complex64;

use super::{Result, Wide, workspace};
use crate::item::Failure;

/// An element this small is taken as zero, in a matrix whose norm is about 1.
const NEGLIGIBLE: f64 = f64::MIN_POSITIVE / f64::EPSILON;
/// After this many rounds without a new eigenvalue, the shifts are changed to break a cycle.
const PATIENCE: usize = 10;
const MOST_ROUNDS: usize = 30 * PATIENCE;

/// Two shifts. For a real matrix they are both real, or conjugates.
type Shifts = [Complex64; 2];

pub(super) struct Schur<T> {
    /// Without `z`, only the blocks on its diagonal are kept up to date.
    pub t: Mat<T>,
    pub z: Option<Mat<T>>,
}

impl<T: Wide> Schur<T> {
    /// Decomposes a finite matrix whose norm is about 1.
    pub fn of(a: Mat<T>, wants_vectors: bool, cancel: &AtomicBool) -> Result<Self> {
        Self::hessenberg(a, wants_vectors)?.converge(cancel)
    }

    /// In the order of the diagonal. Of a conjugate pair, the one above the real axis is first.
    pub fn eigenvalues(&self) -> Vec<Complex64> {
        let t = &self.t;
        let mut values: Vec<Complex64> = (0..t.nrows()).map(|i| t[(i, i)].into()).collect();
        for i in (1..t.nrows()).filter(|&i| t[(i, i - 1)] != T::of(0.0)) {
            let part = t[(i, i - 1)].magnitude().sqrt() * t[(i - 1, i)].magnitude().sqrt();
            (values[i - 1].im, values[i].im) = (part, -part);
        }
        values
    }

    /// The same decomposition in complex numbers, where `T` is triangular.
    pub fn into_triangular(self) -> Result<Schur<Complex64>> {
        let widen = |a: Mat<T>| workspace::from_fn(a.shape(), |i, j| a[(i, j)].into());
        let mut complex = Schur { t: widen(self.t)?, z: self.z.map(widen).transpose()? };
        (1..complex.t.nrows()).for_each(|i| complex.standardise(i - 1));
        Ok(complex)
    }

    /// Clears all below the subdiagonal. The first row and column of `z` are the identity's.
    fn hessenberg(mut t: Mat<T>, wants_vectors: bool) -> Result<Self> {
        let size = t.nrows();
        let mut z = wants_vectors.then(|| workspace::identity(size, size)).transpose()?;
        if size > 2 {
            let block = recommended_block_size::<T>(size - 1, size - 1);
            let mut factors = workspace::zeros(block, size - 1)?;
            let room = hessenberg_in_place_scratch::<T>(size, block, Par::Seq, Default::default());
            let mut scratch = workspace::scratch(room.or(apply_scratch::<T>(size, block, size)))?;
            let stack = MemStack::new(&mut scratch);
            hessenberg_in_place(t.as_mut(), factors.as_mut(), Par::Seq, stack, Default::default());
            if let Some(z) = &mut z {
                let reflectors = t.get(1.., ..size - 1);
                apply(reflectors, factors.as_ref(), Conj::No, z.get_mut(1.., 1..), Par::Seq, stack);
            }
            (0..size - 2).for_each(|j| t.col_as_slice_mut(j)[j + 2..].fill(T::of(0.0)));
        }
        Ok(Self { t, z })
    }

    /// Splits eigenvalues off the bottom of a Hessenberg matrix, until none is left.
    fn converge(mut self, cancel: &AtomicBool) -> Result<Self> {
        let (mut end, mut rounds, mut queued) = (self.t.nrows(), 0, Vec::new());
        while end > 0 {
            let active = self.last_unreduced_block(end, rounds > 3 * PATIENCE);
            if active.len() <= 2 {
                if active.len() == 2 {
                    self.standardise(active.start);
                }
                (end, rounds) = (active.start, 0);
                continue;
            }
            let is_large = active.len() >= window::WORTH_IT_FROM;
            if let Some(shifts) = queued.pop().filter(|_| is_large) {
                self.sweep(active, shifts);
                continue;
            }
            rounds += 1;
            if rounds > MOST_ROUNDS || cancel.load(Relaxed) {
                return Err(Failure::NoAnswer);
            } else if rounds % PATIENCE == 0 {
                self.sweep(active.clone(), self.exceptional_shifts(active, rounds / PATIENCE));
            } else if is_large {
                queued = self.deflate_early(active, cancel)?;
            } else {
                self.sweep(active, self.corner_shifts(end - 2));
            }
        }
        Ok(self)
    }

    /// The rows before `end` that no negligible subdiagonal element splits.
    fn last_unreduced_block(&mut self, end: usize, is_stuck: bool) -> Range<usize> {
        let floor = if is_stuck { f64::EPSILON } else { NEGLIGIBLE };
        let Some(start) = (1..end).rfind(|&i| self.splits_at(i, floor)) else { return 0..end };
        self.t[(start, start - 1)] = T::of(0.0);
        start..end
    }

    /// Whether dropping the element left of `(i, i)` changes the matrix little, and by Ahues and
    /// Tisseur's test the eigenvalue there too, which keeps the small ones of a graded matrix.
    fn splits_at(&self, i: usize, floor: f64) -> bool {
        let t = &self.t;
        let (below, here) = (t[(i, i - 1)].l1_norm(), t[(i, i)].l1_norm());
        if below <= floor {
            return true;
        }
        let mut around = here + t[(i - 1, i - 1)].l1_norm();
        if around == 0.0 {
            let neighbours = [i - 1, i + 1].into_iter().filter(|k| (1..t.nrows()).contains(k));
            around = neighbours.map(|k| t[(k, k - 1)].l1_norm()).sum();
        }
        if below > f64::EPSILON * around {
            return false;
        }
        let (above, gap) = (t[(i - 1, i)].l1_norm(), (t[(i - 1, i - 1)] - t[(i, i)]).l1_norm());
        let scale = below.max(above).max(here).max(gap);
        below / scale * above <= NEGLIGIBLE.max(f64::EPSILON * (here / scale * gap))
    }

    /// Shifts near one end of the block or the other, at a distance that has no meaning.
    fn exceptional_shifts(&self, active: Range<usize>, attempt: usize) -> Shifts {
        let i = if attempt.is_multiple_of(2) { active.end - 1 } else { active.start + 2 };
        let reach = self.t[(i, i - 1)].l1_norm() + self.t[(i - 1, i - 2)].l1_norm();
        let (centre, offset): (Complex64, _) = (self.t[(i, i)].into(), Complex64::new(0.8, 0.6));
        [centre + offset * reach, centre + offset.conj() * reach]
    }

    /// The rows above, and the columns right of, which a change to `active` must reach.
    fn reach(&self, active: &Range<usize>) -> Range<usize> {
        if self.z.is_some() { 0..self.t.nrows() } else { active.clone() }
    }
}
