//! Matrices on which factorisations go wrong.

use faer::Mat;
use num_complex::Complex64;

use super::{Lapack, Matrix, adjoint, product};

/// A matrix whose largest element is about 1, to be multiplied by `scale`.
pub struct Hard {
    pub name: String,
    pub unit: Matrix,
    pub scale: f64,
    /// That of the type that it is given in.
    pub epsilon: f64,
}

impl Hard {
    pub fn given(&self) -> Matrix {
        scaled(&self.unit, self.scale)
    }

    /// A result that is in proportion to the matrix, as it would be for `unit`.
    pub fn unscaled(&self, result: &Matrix) -> Matrix {
        scaled(result, 1.0 / self.scale)
    }

    /// Checks a difference against what a backward stable method may leave.
    #[track_caller]
    pub fn assert_near(&self, a: &Matrix, b: &Matrix) {
        let size = self.unit.nrows().max(self.unit.ncols()) as f64;
        let bound = 8.0 * (size + 4.0) * self.epsilon * self.unit.norm_l2().max(1.0);
        let error = (a - b).norm_max();
        assert!(a.is_all_finite() && error <= bound, "{}: {error:e} is over {bound:e}", self.name);
    }

    #[track_caller]
    pub fn assert_orthonormal(&self, q: &Matrix) {
        self.assert_near(&product(&adjoint(q), q), &Mat::identity(q.ncols(), q.ncols()));
    }
}

fn scaled(a: &Matrix, factor: f64) -> Matrix {
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)] * factor)
}

impl Lapack {
    pub fn hard_matrices(&self, rows: usize, columns: usize) -> Vec<Hard> {
        let n = rows.max(columns);
        let random = self.sample(n, n);
        let real = |element: &dyn Fn(usize, usize) -> f64| -> Matrix {
            Mat::from_fn(n, n, |i, j| element(i, j).into())
        };
        let grade = |i: usize| 1e-16f64.powf(i as f64 / n as f64);
        let weighted = |weight: &dyn Fn(usize, usize) -> f64| -> Matrix {
            Mat::from_fn(n, n, |i, j| random[(i, j)] * weight(i, j))
        };
        let v = random.col(0);
        let reflector = Mat::from_fn(n, n, |i, j| {
            Complex64::from(f64::from(i == j)) - v[i] * v[j].conj() * 2.0 / v.squared_norm_l2()
        });
        let hidden = |a: Matrix| product(&product(&reflector, &a), &reflector);
        let jordan = real(&|i, j| f64::from(j == i || j == i + 1));
        let thin = random.get(.., ..n.min(3)).to_owned();
        // Copies of Wilkinson's matrix, barely coupled, whose eigenvalues come in tight clusters.
        let glued = |i: usize, j: usize| match i.abs_diff(j) {
            0 => (i % 21).abs_diff(10) as f64 / 10.0,
            1 if i.max(j).is_multiple_of(21) => 1e-9,
            1 => 0.1,
            _ => 0.0,
        };
        let matrices = [
            ("random", random.clone(), 1.0),
            ("tiny", random.clone(), 2f64.powi(if self.is_single { -90 } else { -960 })),
            ("huge", random.clone(), 2f64.powi(if self.is_single { 116 } else { 1012 })),
            ("zero", real(&|_, _| 0.0), 1.0),
            ("ones", real(&|_, _| 1.0), 1.0),
            ("blocks of ones", real(&|i, j| f64::from(4 * i / n == 4 * j / n)), 1.0),
            ("low rank", product(&thin, &adjoint(&thin)), 1.0),
            ("graded rows", weighted(&|i, _| grade(i)), 1.0),
            ("graded both ways", weighted(&|i, j| grade(i) * grade(j)), 1.0),
            ("graded values", hidden(real(&|i, j| f64::from(i == j) * grade(i))), 1.0),
            ("repeated", hidden(real(&|i, j| f64::from(i == j) * (i % 3) as f64)), 1.0),
            ("clustered", real(&glued), 1.0),
            ("cycle", real(&|i, j| f64::from(i == (j + 1) % n)), 1.0),
            ("defective", jordan.clone(), 1.0),
            ("defective and dense", hidden(jordan), 1.0),
        ];
        let letter = if self.is_complex { "complex" } else { "real" };
        let epsilon = if self.is_single { f32::EPSILON.into() } else { f64::EPSILON };
        let hard = |(name, unit, scale): (_, Matrix, _)| Hard {
            name: format!("{name}, {letter}, {epsilon:e}, {rows} x {columns}"),
            unit: unit.get(..rows, ..columns).to_owned(),
            scale,
            epsilon,
        };
        matrices.map(hard).into()
    }
}
