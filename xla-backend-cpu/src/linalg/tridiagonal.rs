//! Tridiagonal systems, by elimination with row exchanges.

use faer::Mat;
use xla_service::Result;

use super::{Number, Problem, workspace};

/// A system after elimination.
struct Upper<T> {
    /// Each row from its diagonal on. The exchanges fill in a second diagonal above the first.
    rows: Vec<[T; 3]>,
    right_sides: Mat<T>,
}

/// `gtsv`.
pub(super) fn solve<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let upper = Upper::<T>::of(problem)?;
    for (result, band) in [2, 0, 1].into_iter().enumerate() {
        problem.put_vector(result, upper.rows.iter().map(|row| row[band]))?;
    }
    let singular_at = upper.rows.iter().position(|row| row[0] == T::of(0.0));
    problem.put_info(4, singular_at.map_or(0, |i| i + 1))?;
    problem.put_matrix(3, upper.substitute().as_ref())
}

/// The solve of inverse iteration, whose matrices are singular on purpose. A pivot below the
/// rounding error of the operands' type is raised to it.
pub(super) fn solve_perturbed<T: Number>(problem: &mut Problem<'_, '_, '_>) -> Result<()> {
    let mut upper = Upper::<T>::of(problem)?;
    let sizes = upper.rows.as_flattened().iter().map(|element| element.magnitude());
    let largest = sizes.fold(0.0, f64::max);
    let least = problem.epsilon() * if largest > 0.0 { largest } else { 1.0 };
    for [pivot, ..] in upper.rows.iter_mut().filter(|[pivot, ..]| pivot.magnitude() < least) {
        *pivot = T::of(least.copysign(pivot.re()));
    }
    problem.put_matrix(0, upper.substitute().as_ref())
}

impl<T: Number> Upper<T> {
    /// JAX pads the lower diagonal in front, and the upper one behind.
    fn of(problem: &Problem<'_, '_, '_>) -> Result<Self> {
        let [below, diagonal, above] =
            [problem.vector::<T>(0)?, problem.vector(1)?, problem.vector(2)?];
        let (mut x, size, zero) = (problem.matrix::<T>(3)?, below.len(), T::of(0.0));
        for (operand, length) in [(1, diagonal.len()), (2, above.len()), (3, x.nrows())] {
            problem.require(operand, length == size)?;
        }
        let row = |i: usize| [diagonal[i], if i + 1 < size { above[i] } else { zero }, zero];
        let mut rows = workspace::list((0..size).map(row))?;
        for i in 1..size {
            let mut pair = [rows[i - 1], [below[i], rows[i][0], rows[i][1]]];
            if pair[1][0].l1_norm() > pair[0][0].l1_norm() {
                pair.swap(0, 1);
                faer::perm::swap_rows_idx(x.as_mut(), i - 1, i);
            }
            let [pivot, other] = pair;
            let factor = if pivot[0] == zero { zero } else { other[0].over(pivot[0]) };
            (rows[i - 1], rows[i]) =
                (pivot, [other[1] - factor * pivot[1], other[2] - factor * pivot[2], zero]);
            (0..x.ncols()).for_each(|j| x[(i, j)] = x[(i, j)] - factor * x[(i - 1, j)]);
        }
        Ok(Self { rows, right_sides: x })
    }

    fn substitute(mut self) -> Mat<T> {
        for j in 0..self.right_sides.ncols() {
            let x = self.right_sides.col_as_slice_mut(j);
            for (i, row) in self.rows.iter().enumerate().rev() {
                let known = row[1..].iter().zip(&x[i + 1..]);
                x[i] = known.fold(x[i], |rest, (&factor, &x)| rest - factor * x).over(row[0]);
            }
        }
        self.right_sides
    }
}
