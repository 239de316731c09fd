//! Transforms between real lines and the first half of their spectra.
//!
//! A line of even length is taken as half as many complex numbers. Their transform is `E + iO`, where `E` and `O` are
//! the spectra of the even and the odd points. Both are symmetric, so a bin and its mirror image give them apart.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum};

use super::columns::{number, root_of_unity};
use super::planner::Planner;

pub(super) struct Real<T> {
    length: usize,
    inner: Arc<dyn Fft<T>>,
    /// What multiplies `2iO` to give its part of the bins 1, 2, ... of the first quarter.
    turns: Vec<Complex<T>>,
}

impl<T: FftNum + Pod> Real<T> {
    pub fn new(length: usize, direction: FftDirection, planner: &mut Planner<T>) -> Self {
        let is_even = length.is_multiple_of(2);
        let turn = |k| {
            let turn = root_of_unity(k, length) * -Complex::<f64>::I;
            let turn = if direction == FftDirection::Forward { turn } else { turn.conj() };
            Complex::new(number(turn.re), number(turn.im))
        };
        Self {
            length,
            inner: planner.plan(if is_even { length / 2 } else { length }, direction),
            turns: (1..=if is_even { length / 4 } else { 0 }).map(turn).collect(),
        }
    }

    /// The working memory that it takes, in elements.
    pub fn room(&self) -> usize {
        let inner = &self.inner;
        inner.len() + inner.get_immutable_scratch_len().max(inner.get_inplace_scratch_len())
    }

    pub fn forward(&self, points: &[T], bins: &mut [Complex<T>], room: &mut [Complex<T>]) {
        let (line, scratch) = room.split_at_mut(self.inner.len());
        if line.len() == self.length {
            line.iter_mut().zip(points).for_each(|(to, &point)| *to = point.into());
            self.inner.process_with_scratch(line, scratch);
            bins.copy_from_slice(&line[..bins.len()]);
            bins[0].im = T::zero();
            return;
        }
        self.inner.process_immutable_with_scratch(cast_slice(points), line, scratch);
        let (Complex { re: even, im: odd }, half) = (line[0], line.len());
        (bins[0], bins[half]) = ((even + odd).into(), (even - odd).into());
        self.mirror(&line[1..], &mut bins[1..half], number(0.5));
    }

    /// The result is not divided by the length. A bin that is its own mirror image counts as real.
    pub fn inverse(&self, bins: &[Complex<T>], points: &mut [T], room: &mut [Complex<T>]) {
        let (line, scratch) = room.split_at_mut(self.inner.len());
        if line.len() == self.length {
            let (low, high) = line.split_at_mut(bins.len());
            low.copy_from_slice(bins);
            low[0].im = T::zero();
            high.iter_mut().rev().zip(&bins[1..]).for_each(|(to, bin)| *to = bin.conj());
            self.inner.process_with_scratch(line, scratch);
            return points.iter_mut().zip(line).for_each(|(to, point)| *to = point.re);
        }
        let half = line.len();
        line[0] = Complex::new(bins[0].re + bins[half].re, bins[0].re - bins[half].re);
        self.mirror(&bins[1..half], &mut line[1..], T::one());
        self.inner.process_immutable_with_scratch(line, cast_slice_mut(points), scratch);
    }

    /// Mixes each element with the one as far from the other end. The same sums serve both directions.
    fn mirror(&self, from: &[Complex<T>], to: &mut [Complex<T>], scale: T) {
        let pairs = from.len() / 2;
        if from.len() % 2 == 1 {
            to[pairs] = from[pairs].conj().scale(scale + scale);
        }
        let (low, high) = to.split_at_mut(from.len() - pairs);
        let (near, far, turns) =
            (&from[..pairs], &from[low.len()..][..pairs], &self.turns[..pairs]);
        let (low, high) = (&mut low[..pairs], &mut high[..pairs]);
        xla_gemm::vectorised(
            #[inline(always)]
            || {
                for k in 0..pairs {
                    let (a, b) = (near[k].scale(scale), far[pairs - 1 - k].conj().scale(scale));
                    let (even, odd) = (a + b, (a - b) * turns[k]);
                    (low[k], high[pairs - 1 - k]) = (even + odd, (even - odd).conj());
                }
            },
        );
    }
}
