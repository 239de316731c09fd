//! Braman, Byers and Mathias's aggressive early deflation.
//!
//! Eigenvalues at the bottom of a large matrix converge long before a subdiagonal element shows it.
//! Decomposing a window there turns the one element that couples it to the rest into a column, whose
//! last elements are often negligible. The window's other eigenvalues are the next shifts.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use crate::general::Result;
use faer::Mat;

use super::{NEGLIGIBLE, Schur, Shifts, Wide};
use crate::general::workspace::{adjoint, copy, identity, product, zeros};

/// The size of block from which this saves time. A window is always smaller.
pub(super) const WORTH_IT_FROM: usize = 96;
const WINDOW_SIZES: Range<usize> = 24..72;

impl<T: Wide> Schur<T> {
    /// Splits off what has converged at the bottom of `active`. Gives the shifts to sweep with, the
    /// first last.
    pub(super) fn deflate_early(
        &mut self,
        active: Range<usize>,
        cancel: &AtomicBool,
    ) -> Result<Vec<Shifts>> {
        let size = (active.len() / 8).clamp(WINDOW_SIZES.start, WINDOW_SIZES.end);
        let rows = active.end - size..active.end;
        let t = copy(self.t.get(rows.clone(), rows.clone()))?;
        let window = Self { t, z: Some(identity(size, size)?) }.converge(cancel)?;
        let values = window.eigenvalues();
        let (t, z) = (window.t, window.z.expect("the window has vectors"));
        let spike = |i: usize| z[(0, i)].conj() * self.t[(rows.start, rows.start - 1)];
        let is_coupled =
            |i: usize| spike(i).l1_norm() > NEGLIGIBLE.max(f64::EPSILON * values[i].l1_norm());
        let mut coupled = (0..size).rfind(|&i| is_coupled(i)).map_or(0, |last| last + 1);
        if (1..size).contains(&coupled) && t[(coupled, coupled - 1)] != T::of(0.0) {
            coupled += 1;
        }
        if coupled < size {
            let mut bordered = zeros(size + 1, size + 1)?;
            bordered.get_mut(1.., 1..).copy_from(&t);
            (0..coupled).for_each(|i| bordered[(i + 1, 0)] = spike(i));
            self.replace_window(&active, bordered, &z)?;
        }
        // After a good harvest, another window is cheaper than sweeps.
        let wanted = if size - coupled > size / 4 { 0 } else { size / 3 };
        let (pairs, singles): (Vec<_>, Vec<_>) =
            values[..coupled].iter().copied().partition(|value| T::IS_REAL && value.im != 0.0);
        let both = [pairs.as_rchunks().1, singles.as_rchunks().1];
        let total = both[0].len() + both[1].len();
        // The lowest of each kind have converged furthest.
        let lowest = both.map(|kind| {
            &kind[kind.len().saturating_sub((kind.len() * wanted).div_ceil(total.max(1)))..]
        });
        Ok(lowest.concat())
    }

    /// `bordered` is the window in the basis `z`, with the spike as its first column.
    fn replace_window(
        &mut self,
        active: &Range<usize>,
        bordered: Mat<T>,
        z: &Mat<T>,
    ) -> Result<()> {
        let (rows, reach) = (active.end - z.nrows()..active.end, self.reach(active));
        let reduced = Self::hessenberg(bordered, true)?;
        let basis = product(z.as_ref(), reduced.z.expect("it was asked for").get(1.., 1..))?;
        self.t.get_mut(rows.clone(), rows.start - 1..rows.end).copy_from(reduced.t.get(1.., ..));

        let right = (rows.clone(), rows.end..reach.end);
        let turned = product(
            adjoint(basis.as_ref())?.as_ref(),
            self.t.get(right.0.clone(), right.1.clone()),
        )?;
        self.t.get_mut(right.0, right.1).copy_from(turned);
        let above = self.t.get_mut(reach.start..rows.start, rows.clone());
        for mut part in [above].into_iter().chain(self.z.as_mut().map(|z| z.get_mut(.., rows))) {
            let turned = product(part.as_ref(), basis.as_ref())?;
            part.copy_from(turned);
        }
        Ok(())
    }
}
