//! The 2 x 2 blocks on the diagonal: their eigenvalues, and their standard form.

use num_complex::Complex64;
use xla_literal::math::complex;

use super::{Schur, Shifts, Wide};

/// The eigenvalues of `[a b; c d]`. The first is `d + offset`, with the vector `(offset, c)`, and
/// the second is the nearer to `d`.
struct Roots {
    offset: Complex64,
    values: [Complex64; 2],
}

impl<T: Wide> Schur<T> {
    fn block(&self, i: usize) -> [T; 4] {
        [(i, i), (i, i + 1), (i + 1, i), (i + 1, i + 1)].map(|place| self.t[place])
    }

    fn roots(&self, i: usize) -> Roots {
        let [a, b, c, d] = self.block(i).map(Into::<Complex64>::into);
        let half_gap = (a - d) / 2.0;
        let scale = half_gap.l1_norm().max(b.l1_norm().sqrt() * c.l1_norm().sqrt());
        if scale == 0.0 {
            return Roots { offset: Complex64::ZERO, values: [d; 2] };
        }
        let unit_gap = half_gap / scale;
        let root = complex::sqrt(unit_gap * unit_gap + (b / scale) * (c / scale));
        // The sign that does not cancel.
        let agreement = (unit_gap.conj() * root).re;
        let is_opposed = agreement < 0.0 || (agreement == 0.0 && root.im < 0.0);
        let offset = half_gap + root * if is_opposed { -scale } else { scale };
        Roots { offset, values: [d + offset, d - b.over(offset) * c] }
    }

    /// The eigenvalues of the block at `i`; of two real ones, the nearer to the corner twice.
    pub(super) fn corner_shifts(&self, i: usize) -> Shifts {
        match self.roots(i).values {
            [far, near] if T::IS_REAL && far.im == 0.0 => [near; 2],
            both => both,
        }
    }

    /// Makes the block at `i`, which nothing else is coupled to, triangular, or else standard.
    pub(super) fn standardise(&mut self, i: usize) {
        if T::IS_REAL && self.roots(i).offset.im != 0.0 {
            self.equalise_diagonal(i);
        }
        // Rounding may have turned a close pair real.
        let (Roots { offset, values }, below) = (self.roots(i), self.t[(i + 1, i)]);
        if below != T::of(0.0) && !(T::IS_REAL && offset.im != 0.0) {
            self.rotate(i, [T::from_complex(offset), below]);
            self.t[(i + 1, i)] = T::of(0.0);
            [self.t[(i, i)], self.t[(i + 1, i + 1)]] = values.map(T::from_complex);
        }
    }

    /// A rotation by the angle whose double has the tangent `(d - a) / (b + c)`.
    fn equalise_diagonal(&mut self, i: usize) {
        let [a, b, c, d] = self.block(i).map(|element| element.re());
        if a != d {
            let adjacent = b + c + complex::abs(Complex64::new(b + c, d - a)).copysign(b + c);
            self.rotate(i, [adjacent.abs(), (d - a) * adjacent.signum()].map(T::of));
            [self.t[(i, i)], self.t[(i + 1, i + 1)]] = [T::of((a + d) / 2.0); 2];
        }
    }

    /// Changes basis vectors `i` and `i + 1`, so that the first points along `direction`.
    fn rotate(&mut self, i: usize, direction: [T; 2]) {
        // In two steps, as the length of a subnormal vector is inexact.
        let largest = T::of(direction[0].l1_norm().max(direction[1].l1_norm()));
        let direction = direction.map(|part| part.over(largest));
        let length = direction.iter().map(|part| part.square_magnitude()).sum::<f64>().sqrt();
        let [cosine, sine] = direction.map(|part| part.times(1.0 / length));
        let reach = self.reach(&(i..i + 2));
        for j in i..reach.end {
            let [x, y] = [self.t[(i, j)], self.t[(i + 1, j)]];
            self.t[(i, j)] = cosine.conj() * x + sine.conj() * y;
            self.t[(i + 1, j)] = cosine * y - sine * x;
        }
        let all_rows = 0..self.t.nrows();
        let vectors = self.z.as_mut().map(|z| (z, all_rows));
        for (matrix, rows) in [(&mut self.t, reach.start..i + 2)].into_iter().chain(vectors) {
            for row in rows {
                let [x, y] = [matrix[(row, i)], matrix[(row, i + 1)]];
                matrix[(row, i)] = x * cosine + y * sine;
                matrix[(row, i + 1)] = y * cosine.conj() - x * sine.conj();
            }
        }
    }
}
