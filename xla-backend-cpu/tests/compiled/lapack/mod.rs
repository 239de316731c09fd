//! Each factorisation is multiplied out again.

mod hard;
mod matrices;
mod ops;

use std::sync::LazyLock;

use faer::Mat;
use num_complex::Complex64;
use xla_hlo::{ArrayShape, ElementType, Literal, Scalar};
use xla_service::Client;

type Matrix = Mat<Complex64>;

/// Calls routines on one type, in batches of one. A vector is a single column.
struct Lapack {
    is_complex: bool,
    is_single: bool,
}

const BOTH: [Lapack; 2] =
    [Lapack { is_complex: false, is_single: false }, Lapack { is_complex: true, is_single: false }];
const SINGLES: [Lapack; 2] =
    [Lapack { is_complex: false, is_single: true }, Lapack { is_complex: true, is_single: true }];

impl Lapack {
    fn sample(&self, rows: usize, columns: usize) -> Matrix {
        let part = |seed: usize| ((seed * seed) as f64 * 0.37).sin();
        let imaginary = f64::from(self.is_complex);
        Mat::from_fn(rows, columns, |i, j| {
            Complex64::new(part(i * 53 + j + 1), imaginary * part(j * 59 + i + 7))
        })
    }

    fn rounded(&self, a: &Matrix) -> Matrix {
        let round = |part: f64| if self.is_single { f64::from(part as f32) } else { part };
        Mat::from_fn(a.nrows(), a.ncols(), |i, j| {
            Complex64::new(round(a[(i, j)].re), round(a[(i, j)].im))
        })
    }

    /// A program that reads no vectors takes another algorithm.
    fn eigenvalues_alone(&self, a: &Matrix) -> Matrix {
        let results = format!("T[1,{0},{0}], f64[1,{0}], s32[1]", a.nrows());
        let values = "v = get-tuple-element(r), index=1";
        self.call_then(["syevd", "heevd"], "{uplo = 76}", &[a], &results, values).unwrap().remove(0)
    }

    fn try_call(
        &self,
        names: [&str; 2],
        config: &str,
        operands: &[&Matrix],
        results: &str,
    ) -> xla_service::Result<Vec<Matrix>> {
        self.call_then(names, config, operands, results, "")
    }

    /// In `results`, `T` stands for the element type. The instructions `after` know them as `r`.
    fn call_then(
        &self,
        names: [&str; 2],
        config: &str,
        operands: &[&Matrix],
        results: &str,
        after: &str,
    ) -> xla_service::Result<Vec<Matrix>> {
        let (ty, letter) = [
            [(ElementType::F64, 'd'), (ElementType::C128, 'z')],
            [(ElementType::F32, 's'), (ElementType::C64, 'c')],
        ][usize::from(self.is_single)][usize::from(self.is_complex)];
        let literal = |matrix: &&Matrix| {
            let dims = [1, matrix.nrows(), matrix.ncols()];
            let shape =
                ArrayShape::new(ty, &dims[..if matrix.ncols() == 1 { 2 } else { 3 }]).unwrap();
            let values =
                matrix.row_iter().flat_map(|row| row.iter()).map(|&value| Scalar::Complex(value));
            Literal::from_scalars(shape, values).unwrap()
        };
        let arguments: Vec<_> = operands.iter().map(literal).collect();
        let parameters = arguments
            .iter()
            .enumerate()
            .map(|(i, x)| format!("p{i} = {} parameter({i})\n", x.shape()));
        let text = format!(
            "{} r = ({}) custom-call({}), custom_call_target=\"lapack_{letter}{}_ffi\", backend_config=\"{config}\" {after}",
            parameters.collect::<String>(),
            results.replace('T', ty.name()),
            ["p0", "p1", "p2", "p3"][..operands.len()].join(", "),
            names[usize::from(self.is_complex)],
        );
        static CLIENT: LazyLock<Client> = LazyLock::new(xla_backend_cpu::client);
        let result = CLIENT.run(&xla_hlo::parse(&text).unwrap(), &arguments)?;
        let matrix = |array: &Literal| {
            let length = |dimension| {
                array.array_shape().unwrap().dims().get(dimension).copied().unwrap_or(1)
            };
            let values: Vec<_> = array.scalars().map(Scalar::to_complex).collect();
            Mat::from_fn(length(1), length(2), |i, j| values[i * length(2) + j])
        };
        Ok(result.arrays().into_iter().map(matrix).collect())
    }

    fn call(
        &self,
        names: [&str; 2],
        config: &str,
        operands: &[&Matrix],
        results: &str,
    ) -> Vec<Matrix> {
        self.try_call(names, config, operands, results).unwrap()
    }
}

fn product(a: &Matrix, b: &Matrix) -> Matrix {
    let mut product = Mat::zeros(a.nrows(), b.ncols());
    faer::linalg::matmul::matmul(
        &mut product,
        faer::Accum::Replace,
        a,
        b,
        Complex64::ONE,
        faer::Par::Seq,
    );
    product
}

fn adjoint(a: &Matrix) -> Matrix {
    Mat::from_fn(a.ncols(), a.nrows(), |i, j| a[(j, i)].conj())
}

/// The elements whose column less their row is in `offsets`.
fn band(a: &Matrix, offsets: std::ops::RangeInclusive<isize>) -> Matrix {
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| {
        if offsets.contains(&(j as isize - i as isize)) { a[(i, j)] } else { Complex64::ZERO }
    })
}

fn diagonal(values: &Matrix) -> Matrix {
    Mat::from_fn(values.nrows(), values.nrows(), |i, j| values[(i, 0)] * f64::from(i == j))
}

#[track_caller]
fn assert_close(a: &Matrix, b: &Matrix) {
    assert_eq!(a.shape(), b.shape());
    let is_close = |i| (0..a.ncols()).all(|j| (a[(i, j)] - b[(i, j)]).norm() < 1e-10);
    assert!((0..a.nrows()).all(is_close), "{a:?}\n{b:?}");
}

#[test]
fn cholesky_and_triangular_solves() {
    for lapack in BOTH {
        let (root, b) = (lapack.sample(4, 9), lapack.sample(3, 4));
        let a = product(&root, &adjoint(&root));
        let factor = lapack.call(["potrf"; 2], "{uplo = 85 : ui8}", &[&a], "T[1,4,4], s32[1]");
        let upper = band(&factor[0], 0..=9);
        assert_close(&product(&adjoint(&upper), &upper), &a);
        let config = "{diag = 78 : ui8, side = 82 : ui8, trans_x = 67 : ui8, uplo = 85 : ui8}";
        let x = lapack.call(["trsm"; 2], config, &[&factor[0], &b], "T[1,3,4]");
        assert_close(&product(&x[0], &adjoint(&upper)), &b);
        let failed = lapack.call(
            ["potrf"; 2],
            "{uplo = 76 : ui8}",
            &[&Mat::zeros(4, 4)],
            "T[1,4,4], s32[1]",
        );
        assert_eq!(failed[1][(0, 0)].re, 1.0);
    }
}

#[test]
fn lu_goes_on_past_a_zero_pivot() {
    for lapack in BOTH {
        let mut a = lapack.sample(40, 45);
        a.col_mut(2).fill(Complex64::ZERO);
        let results = lapack.call(["getrf"; 2], "{}", &[&a], "T[1,40,45], s32[1,40], s32[1]");
        (0..40).for_each(|row| {
            faer::perm::swap_rows_idx(a.as_mut(), row, results[1][(row, 0)].re as usize - 1)
        });
        let lower =
            Mat::from_fn(
                40,
                40,
                |i, j| if j < i { results[0][(i, j)] } else { f64::from(i == j).into() },
            );
        assert_close(&product(&lower, &band(&results[0], 0..=99)), &a);
        assert_eq!(results[2][(0, 0)].re, 3.0);
    }
}

#[test]
fn qr_has_lapacks_form() {
    for lapack in BOTH {
        let a = lapack.sample(5, 5);
        let packed = lapack.call(["geqrf"; 2], "{}", &[&a], "T[1,5,5], T[1,5]");
        let (packed, r) = ([&packed[0], &packed[1]], band(&packed[0], 0..=9));
        assert!(r[(0, 0)].im == 0.0 && r[(0, 0)].re * a[(0, 0)].re < 0.0);
        let q = &lapack.call(["orgqr", "ungqr"], "{}", &packed, "T[1,5,5]")[0];
        assert_close(&product(q, &r), &a);
        let config = "{left = false, transpose = true}";
        let identity =
            lapack.call(["ormqr", "unmqr"], config, &[packed[0], packed[1], q], "T[1,5,5]");
        assert_close(&identity[0], &Mat::identity(5, 5));

        let pivoted =
            lapack.call(["geqp3"; 2], "{}", &[&a, &Mat::zeros(5, 1)], "T[1,5,5], s32[1,5], T[1,5]");
        let q = &lapack.call(["orgqr", "ungqr"], "{}", &[&pivoted[0], &pivoted[2]], "T[1,5,5]")[0];
        let reordered = Mat::from_fn(5, 5, |i, j| a[(i, pivoted[1][(j, 0)].re as usize - 1)]);
        assert_close(&product(q, &band(&pivoted[0], 0..=9)), &reordered);
        assert!((0..5).map(|i| -pivoted[0][(i, i)].norm()).is_sorted());
    }
}

#[test]
fn reflectors_in_several_blocks_apply_from_either_side() {
    for (lapack, columns) in BOTH.iter().flat_map(|lapack| [(lapack, 53), (lapack, 70)]) {
        let (a, c) = (lapack.sample(53, columns), lapack.sample(53, 53));
        let packed = lapack.call(["geqrf"; 2], "{}", &[&a], &format!("T[1,53,{columns}], T[1,53]"));
        let square = packed[0].get(.., ..53).to_owned();
        let q = &lapack.call(["orgqr", "ungqr"], "{}", &[&square, &packed[1]], "T[1,53,53]")[0];
        assert_close(&product(q, &band(&packed[0], 0..=99)), &a);
        assert_close(&product(q, &adjoint(q)), &Mat::identity(53, 53));
        for (left, transpose) in [(false, false), (false, true), (true, false), (true, true)] {
            let config = format!("{{left = {left}, transpose = {transpose}}}");
            let result =
                lapack.call(["ormqr", "unmqr"], &config, &[&square, &packed[1], &c], "T[1,53,53]");
            let q = if transpose { adjoint(q) } else { q.clone() };
            assert_close(&result[0], &if left { product(&q, &c) } else { product(&c, &q) });
        }
    }
}

#[test]
fn hermitian_eigenvalues_survive_reduction_to_a_band() {
    for lapack in BOTH {
        let root = lapack.sample(5, 5);
        let a = product(&root, &adjoint(&root));
        let eigh = |a: &Matrix| {
            lapack.call(["syevd", "heevd"], "{uplo = 85 : ui8}", &[a], "T[1,5,5], f64[1,5], s32[1]")
        };
        let eigen = eigh(&band(&a, 0..=9));
        assert_close(&product(&a, &eigen[0]), &product(&eigen[0], &diagonal(&eigen[1])));
        let results = "T[1,5,5], f64[1,5], f64[1,4], T[1,4], s32[1]";
        let tridiagonal = lapack.call(["sytrd", "hetrd"], "{uplo = 85 : ui8}", &[&a], results);
        assert_close(&eigh(&band(&tridiagonal[0], 0..=1))[1], &eigen[1]);
        let hessenberg = lapack.call(["gehrd"; 2], "{}", &[&a], "T[1,5,5], T[1,4], s32[1]");
        assert_close(&eigh(&hessenberg[0])[1], &eigen[1]);
    }
}

#[test]
fn eigenvectors_on_both_sides() {
    for lapack in BOTH {
        let (a, config) =
            (lapack.sample(6, 6), "{compute_left = 86 : ui8, compute_right = 86 : ui8}");
        let values = if lapack.is_complex { "T[1,6]" } else { "T[1,6], T[1,6]" };
        let mut results = lapack.call(
            ["geev"; 2],
            config,
            &[&a],
            &format!("{values}, c128[1,6,6], c128[1,6,6], s32[1]"),
        );
        if !lapack.is_complex {
            let imaginary = results.remove(1);
            assert!(imaginary.norm_max() > 0.0);
            (0..6).for_each(|i| results[0][(i, 0)].im = imaginary[(i, 0)].re);
        }
        let (values, left, right) = (diagonal(&results[0]), adjoint(&results[1]), &results[2]);
        assert_close(&product(&a, right), &product(right, &values));
        assert_close(&product(&left, &a), &product(&values, &left));
        assert_close(&band(&product(&adjoint(right), right), 0..=0), &Mat::identity(6, 6));
    }
}

#[test]
fn svd_and_its_failure() {
    for lapack in BOTH {
        let mut a = lapack.sample(3, 5);
        let svd = |a: &Matrix| {
            lapack.call(
                ["gesdd"; 2],
                "{mode = 83 : ui8}",
                &[a],
                "T[1,3,5], f64[1,3], T[1,3,3], T[1,3,5], s32[1]",
            )
        };
        let results = svd(&a);
        assert_close(&product(&product(&results[2], &diagonal(&results[1])), &results[3]), &a);
        a[(1, 1)].re = f64::INFINITY;
        let results = svd(&a);
        assert!(results[1][(0, 0)].is_nan() && results[4][(0, 0)].re == 1.0);
    }
}

#[test]
fn a_tridiagonal_solve_exchanges_rows() {
    for lapack in BOTH {
        let (mut a, b) = (band(&lapack.sample(5, 5), -1..=1), lapack.sample(5, 2));
        a[(0, 0)] = Complex64::ZERO;
        let [below, middle, above] =
            [4, 0, 1].map(|shift| Mat::from_fn(5, 1, |i, _| a[(i, (i + shift) % 5)]));
        let results = lapack.call(
            ["gtsv"; 2],
            "{}",
            &[&below, &middle, &above, &b],
            "T[1,5], T[1,5], T[1,5], T[1,5,2], s32[1]",
        );
        assert_close(&product(&a, &results[3]), &b);
    }
}

#[test]
fn a_malformed_call_is_an_error() {
    let lapack = &BOTH[0];
    let message = |config, a: Matrix, results| {
        lapack.try_call(["potrf"; 2], config, &[&a], results).unwrap_err().to_string()
    };
    assert!(message("{}", lapack.sample(2, 2), "T[1,2,2], s32[1]").contains("gives no `uplo`"));
    assert!(
        message("{uplo = 76}", lapack.sample(2, 3), "T[1,2,3], s32[1]")
            .contains("operand 0 is f64[1,2,3]")
    );
    assert!(
        message("{uplo = 76}", lapack.sample(2, 2), "T[1,3,3], s32[1]")
            .contains("result 0 is f64[1,3,3]")
    );
}
