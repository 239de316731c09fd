//! Residuals, and LAPACK's promises on order and form, on each side of every change of algorithm.

use faer::Mat;
use num_complex::Complex64;

use super::matrices::Hard;
use super::{BOTH, Lapack, Matrix, SINGLES, adjoint, band, diagonal, product};

const ALL: isize = isize::MAX;
const EIG: &str = "{compute_left = 86, compute_right = 86}";

/// Calls `check` with each hard matrix of each shape, in each type. Of a large shape it takes a few.
fn for_each(shapes: &[[usize; 2]], check: impl Fn(&Lapack, &Hard, [usize; 3])) {
    for (lapack, &[m, n]) in
        BOTH.iter().chain(&SINGLES).flat_map(|lapack| shapes.iter().map(move |s| (lapack, s)))
    {
        lapack
            .hard_matrices(m, n)
            .iter()
            .step_by(if m.max(n) > 290 { 7 } else { 1 })
            .for_each(|hard| check(lapack, hard, [m, n, m.min(n)]));
    }
}

fn squares(sizes: &[usize]) -> Vec<[usize; 2]> {
    sizes.iter().map(|&n| [n, n]).collect()
}

fn reals(column: &Matrix) -> Vec<f64> {
    column.col(0).iter().map(|value| value.re).collect()
}

fn hermitian(a: &Matrix) -> Matrix {
    let below = band(a, -ALL..=-1);
    &below
        + adjoint(&below)
        + Mat::from_fn(a.nrows(), a.nrows(), |i, j| {
            Complex64::from(a[(i, j)].re * f64::from(i == j))
        })
}

/// Joins the two parts of a real matrix's eigenvalues, and checks how pairs are listed.
fn eigenvalues(lapack: &Lapack, parts: &[Matrix]) -> Matrix {
    if lapack.is_complex {
        return parts[0].clone();
    }
    let values = Mat::from_fn(parts[0].nrows(), 1, |i, _| {
        parts[0][(i, 0)] + parts[1][(i, 0)] * Complex64::I
    });
    let places = |sign: f64| {
        (0..values.nrows()).filter(|&i| values[(i, 0)].im * sign > 0.0).collect::<Vec<_>>()
    };
    assert!(places(1.0).iter().map(|i| i + 1).eq(places(-1.0)));
    assert!(places(1.0).iter().all(|&i| values[(i, 0)] == values[(i + 1, 0)].conj()));
    values
}

fn eig_results(lapack: &Lapack, n: usize) -> String {
    let values = format!("T[1,{n}], ").repeat(2 - usize::from(lapack.is_complex));
    format!("{values} c128[1,{n},{n}], c128[1,{n},{n}], s32[1]")
}

fn schur_results(lapack: &Lapack, n: usize) -> String {
    let values = format!("T[1,{n}], ").repeat(2 - usize::from(lapack.is_complex));
    format!("T[1,{n},{n}], T[1,{n},{n}], {values} s32[1], s32[1]")
}

/// Up to 8 it is written out, and a panel is 16 wide.
#[test]
fn lu() {
    for_each(
        &[
            [2, 2],
            [8, 5],
            [3, 7],
            [8, 8],
            [9, 9],
            [16, 16],
            [17, 17],
            [33, 70],
            [70, 33],
            [300, 600],
        ],
        |lapack, hard, [m, n, k]| {
            let shapes = format!("T[1,{m},{n}], s32[1,{k}], s32[1]");
            let results = lapack.call(["getrf"; 2], "{}", &[&hard.given()], &shapes);
            let lower = Mat::from_fn(m, k, |i, j| {
                if j < i { results[0][(i, j)] } else { f64::from(i == j).into() }
            });
            assert!(
                lower.norm_max()
                    <= if lapack.is_complex { 2f64.sqrt() + hard.epsilon } else { 1.0 }
            );
            let upper = band(&results[0], 0..=ALL).get(..k, ..).to_owned();
            let mut permuted = hard.unit.clone();
            for (row, pivot) in reals(&results[1]).into_iter().enumerate() {
                assert!(pivot as usize > row);
                faer::perm::swap_rows_idx(permuted.as_mut(), row, pivot as usize - 1);
            }
            hard.assert_near(&product(&lower, &hard.unscaled(&upper)), &permuted);
            let first_zero = (0..k).position(|i| upper[(i, i)] == Complex64::ZERO);
            assert_eq!(results[2][(0, 0)].re as usize, first_zero.map_or(0, |i| i + 1));
        },
    );
}

/// Up to 8 it is written out. It is halved from 17, and so is an update from 385.
#[test]
fn cholesky() {
    for_each(&squares(&[2, 8, 9, 16, 17, 65, 129, 800]), |lapack, hard, [n, ..]| {
        let square = product(&hard.unit, &adjoint(&hard.unit));
        let nudge = hard.epsilon
            * 45_000f64.min(hard.epsilon.powf(-0.35) * n as f64)
            * square.norm_max().max(1.0);
        let unit =
            Mat::from_fn(n, n, |i, j| (square[(i, j)] + nudge * f64::from(i == j)) / n as f64);
        let hard = Hard { name: hard.name.clone(), unit, ..*hard };
        let shapes = format!("T[1,{n},{n}], s32[1]");
        let results = lapack.call(["potrf"; 2], "{uplo = 76}", &[&hard.given()], &shapes);
        let lower = band(&results[0], -ALL..=0);
        assert!((0..n).all(|i| lower[(i, i)].re > 0.0 && lower[(i, i)].im == 0.0), "{}", hard.name);
        assert_eq!(
            (results[1][(0, 0)].re, band(&results[0], 1..=ALL)),
            (0.0, band(&lapack.rounded(&hard.given()), 1..=ALL))
        );
        hard.assert_near(&hard.unscaled(&product(&lower, &adjoint(&lower))), &hard.unit);
    });
}

/// Up to 5 it is written out. Blocks are 32 wide, 64 from 400, and 16 in a tall panel.
#[test]
fn qr_with_and_without_pivoting() {
    for_each(
        &[
            [2, 2],
            [5, 3],
            [3, 5],
            [5, 5],
            [6, 6],
            [32, 32],
            [33, 90],
            [90, 33],
            [70, 70],
            [700, 30],
            [410, 400],
        ],
        |lapack, hard, [m, n, k]| {
            let multiplied_out = |packed: &Matrix, taus: &Matrix| {
                let reflectors = packed.get(.., ..k).to_owned();
                let q = &lapack.call(
                    ["orgqr", "ungqr"],
                    "{}",
                    &[&reflectors, taus],
                    &format!("T[1,{m},{k}]"),
                )[0];
                hard.assert_orthonormal(q);
                assert!((0..k).all(|i| packed[(i, i)].im == 0.0));
                product(q, &hard.unscaled(&band(packed, 0..=ALL).get(..k, ..).to_owned()))
            };
            let plain = lapack.call(
                ["geqrf"; 2],
                "{}",
                &[&hard.given()],
                &format!("T[1,{m},{n}], T[1,{k}]"),
            );
            hard.assert_near(&multiplied_out(&plain[0], &plain[1]), &hard.unit);

            let shapes = format!("T[1,{m},{n}], s32[1,{n}], T[1,{k}]");
            let pivoted =
                lapack.call(["geqp3"; 2], "{}", &[&hard.given(), &Mat::zeros(n, 1)], &shapes);
            let reordered =
                Mat::from_fn(m, n, |i, j| hard.unit[(i, pivoted[1][(j, 0)].re as usize - 1)]);
            hard.assert_near(&multiplied_out(&pivoted[0], &pivoted[2]), &reordered);
            let size = |i: usize| pivoted[0][(i, i)].norm();
            assert!(
                (1..k).all(|i| size(i)
                    <= size(i - 1) * (1.0 + 450.0 * hard.epsilon)
                        + if lapack.is_single { 1e-43 } else { 1e-320 }),
                "{}",
                hard.name
            );
        },
    );
}

#[test]
fn hessenberg_and_tridiagonal_forms() {
    for_each(&squares(&[3, 30]), |lapack, hard, [n, ..]| {
        let less = n - 1;
        let turned_back = |packed: &Matrix, taus: &Matrix, form: &Matrix| {
            let reflectors = packed.get(1.., ..n - 1).to_owned();
            let shape = format!("T[1,{0},{0}]", n - 1);
            let mut q = Mat::identity(n, n);
            q.get_mut(1.., 1..)
                .copy_from(&lapack.call(["orgqr", "ungqr"], "{}", &[&reflectors, taus], &shape)[0]);
            product(&product(&q, &hard.unscaled(form)), &adjoint(&q))
        };
        let shapes = format!("T[1,{n},{n}], T[1,{less}], s32[1]");
        let results = lapack.call(["gehrd"; 2], "{}", &[&hard.given()], &shapes);
        hard.assert_near(
            &turned_back(&results[0], &results[1], &band(&results[0], -1..=ALL)),
            &hard.unit,
        );

        let shapes = format!("T[1,{n},{n}], f64[1,{n}], f64[1,{less}], T[1,{less}], s32[1]");
        let results = lapack.call(["sytrd", "hetrd"], "{uplo = 76}", &[&hard.given()], &shapes);
        let form = Mat::from_fn(n, n, |i, j| match i.abs_diff(j) {
            apart @ (0 | 1) => results[1 + apart][(i.min(j), 0)],
            _ => Complex64::ZERO,
        });
        hard.assert_near(&turned_back(&results[0], &results[3], &form), &hermitian(&hard.unit));
    });
}

/// Up to 5 it is written out, and `faer` divides and conquers from 32.
#[test]
fn hermitian_eigenvalues_ascend() {
    for_each(&squares(&[2, 3, 4, 5, 6, 31, 32, 127, 200]), |lapack, hard, [n, ..]| {
        let shapes = format!("T[1,{n},{n}], f64[1,{n}], s32[1]");
        let results = lapack.call(["syevd", "heevd"], "{uplo = 76}", &[&hard.given()], &shapes);
        let (vectors, values) = (&results[0], hard.unscaled(&results[1]));
        assert!(reals(&values).is_sorted(), "{}", hard.name);
        hard.assert_orthonormal(vectors);
        hard.assert_near(
            &product(&hermitian(&hard.unit), vectors),
            &product(vectors, &diagonal(&values)),
        );
        hard.assert_near(&hard.unscaled(&lapack.eigenvalues_alone(&hard.given())), &values);
    });
}

/// Up to 4 it is written out. `faer` divides and conquers from 128, and QR goes first from a ratio of 3/2.
#[test]
fn singular_values_descend() {
    let shapes = [
        [2, 2],
        [3, 2],
        [3, 3],
        [2, 4],
        [4, 4],
        [5, 5],
        [26, 18],
        [18, 27],
        [33, 18],
        [127, 127],
        [128, 128],
        [150, 280],
    ];
    for_each(&shapes, |lapack, hard, [m, n, k]| {
        let svd = |mode: u8, [left, right]: [usize; 2]| {
            let shapes =
                format!("T[1,{m},{n}], f64[1,{k}], T[1,{m},{left}], T[1,{right},{n}], s32[1]");
            lapack.call(["gesdd"; 2], &format!("{{mode = {mode}}}"), &[&hard.given()], &shapes)
        };
        let results = if m > n { svd(b'A', [m, n]) } else { svd(b'S', [k, k]) };
        let (values, alone) = (hard.unscaled(&results[1]), hard.unscaled(&svd(b'N', [k, k])[1]));
        for values in [reals(&values), reals(&alone)] {
            assert!(values.iter().rev().is_sorted() && values[k - 1] >= 0.0, "{}", hard.name);
        }
        hard.assert_near(&values, &alone);
        hard.assert_orthonormal(&results[2]);
        hard.assert_orthonormal(&adjoint(&results[3]));
        let u = results[2].get(.., ..k).to_owned();
        hard.assert_near(&product(&product(&u, &diagonal(&values)), &results[3]), &hard.unit);
    });
}

#[test]
fn tiny_singular_values_keep_their_precision() {
    // The product of the values is the determinant, which for a triangle is that of its diagonal.
    let element = |i: usize, j: usize| 1e-12f64.powi(i as i32) * f64::from(j == i || j == i + 1);
    let a = Mat::from_fn(12, 12, |i, j| element(i, j).into());
    let shapes = "T[1,12,12], f64[1,12], T[1,12,12], T[1,12,12], s32[1]";
    let values = reals(&BOTH[0].call(["gesdd"; 2], "{mode = 78}", &[&a], shapes)[1]);
    let ratio: f64 = values.iter().enumerate().map(|(i, value)| value / element(i, i)).product();
    assert!((ratio - 1.0).abs() < 1e-13, "{values:?}");
}

/// A sweep takes 32 steps together, and early deflation starts at 96.
const SCHUR_SIZES: &[usize] = &[2, 3, 4, 34, 35, 95, 96, 130];

fn check_schur(lapack: &Lapack, hard: &Hard) {
    let n = hard.unit.nrows();
    let results = lapack.call(
        ["gees"; 2],
        "{mode = 86, sort = 78}",
        &[&hard.given()],
        &schur_results(lapack, n),
    );
    let (t, z) = (hard.unscaled(&results[0]), &results[1]);
    hard.assert_orthonormal(z);
    hard.assert_near(&product(&product(z, &t), &adjoint(z)), &hard.unit);
    assert_eq!(band(&t, -ALL..=-2).norm_max(), 0.0);
    let values = hard.unscaled(&eigenvalues(lapack, &results[2..]));
    for i in 0..n {
        let opens_block = i + 1 < n && t[(i + 1, i)] != Complex64::ZERO;
        assert_eq!(opens_block, !lapack.is_complex && values[(i, 0)].im > 0.0, "{}", hard.name);
        assert_eq!(values[(i, 0)].re, t[(i, i)].re);
        if opens_block {
            assert!(
                t[(i, i)] == t[(i + 1, i + 1)]
                    && t[(i, i + 1)].re.signum() != t[(i + 1, i)].re.signum()
            );
        }
    }
}

#[test]
fn schur_forms_are_standard() {
    for_each(&squares(SCHUR_SIZES), |lapack, hard, _| check_schur(lapack, hard));
    // `faer` reduces a matrix to Hessenberg form in blocks from 256.
    for lapack in &BOTH {
        lapack.hard_matrices(260, 260).iter().step_by(6).for_each(|hard| check_schur(lapack, hard));
    }
}

#[test]
fn eigenvectors_are_unit_and_finite() {
    for_each(&squares(SCHUR_SIZES), |lapack, hard, [n, ..]| {
        let results = lapack.call(["geev"; 2], EIG, &[&hard.given()], &eig_results(lapack, n));
        let values = hard.unscaled(&eigenvalues(lapack, &results));
        let [.., left, right, _] = &results[..] else { unreachable!() };
        for vector in left.col_iter().chain(right.col_iter()) {
            assert!((vector.norm_l2() - 1.0).abs() < 45.0 * hard.epsilon, "{}", hard.name);
            let largest = vector.iter().map(|element| element.norm()).fold(0.0, f64::max);
            assert!(vector.iter().any(
                |element| element.im == 0.0 && element.re.abs() > largest - 45.0 * hard.epsilon
            ));
        }
        hard.assert_near(&product(&hard.unit, right), &product(right, &diagonal(&values)));
        // Balancing graded rows trades the residual on this side for accurate values, as in LAPACK.
        if !hard.name.starts_with("graded rows") {
            let left = adjoint(left);
            hard.assert_near(&product(&left, &hard.unit), &product(&diagonal(&values), &left));
        }
        let config = "{compute_left = 78, compute_right = 78}";
        let alone = lapack.call(["geev"; 2], config, &[&hard.given()], &eig_results(lapack, n));
        let trace = |a: &Matrix| Mat::full(1, 1, a.diagonal().column_vector().sum());
        let alone = hard.unscaled(&eigenvalues(lapack, &alone));
        hard.assert_near(&trace(&diagonal(&alone)), &trace(&hard.unit));
    });
}

/// The second difference has known eigenvalues, which a diagonal similarity leaves alone.
#[test]
fn balancing_undoes_bad_scaling() {
    for (lapack, n) in BOTH.iter().flat_map(|lapack| [(lapack, 8), (lapack, 100)]) {
        let weight = |i: usize| 2f64.powi((i * 37 % 11) as i32 * 40);
        let a = Mat::from_fn(n, n, |i, j| {
            Complex64::from([2.0, -1.0, 0.0][i.abs_diff(j).min(2)] * weight(i) / weight(j))
        });
        let mut values = reals(&eigenvalues(
            lapack,
            &lapack.call(["geev"; 2], EIG, &[&a], &eig_results(lapack, n)),
        ));
        values.sort_by(f64::total_cmp);
        for (k, value) in (1..).zip(values) {
            let exact = 2.0 - 2.0 * (f64::from(k) * std::f64::consts::PI / (n + 1) as f64).cos();
            assert!((value - exact).abs() < 1e-9, "{value} is not {exact}");
        }
    }
}

#[test]
fn a_matrix_that_is_not_finite_spoils_only_its_results() {
    let cases = [(3, f64::NAN), (3, f64::INFINITY), (130, f64::NAN), (130, f64::INFINITY)];
    for (lapack, (n, spoiler)) in BOTH.iter().flat_map(|lapack| cases.map(|case| (lapack, case))) {
        let mut a = lapack.sample(n, n);
        a[(2, 1)].re = spoiler;
        let (square, line, less) =
            (format!("T[1,{n},{n}]"), format!("T[1,{n}]"), format!("T[1,{}]", n - 1));
        let config = "{uplo = 76, mode = 86, sort = 78, compute_left = 86, compute_right = 86}";
        let failing = [
            (["syevd", "heevd"], format!("{square}, {line}, s32[1]")),
            (["gesdd"; 2], format!("{square}, {line}, {square}, {square}, s32[1]")),
            (["geev"; 2], eig_results(lapack, n)),
            (["gees"; 2], schur_results(lapack, n)),
        ];
        for (names, shapes) in failing {
            let results = lapack.call(names, config, &[&a], &shapes);
            assert!(results[1][(0, 0)].is_nan() && results[results.len() - 1][(0, 0)].re == 1.0);
        }
        let passing_on = [
            (["potrf"; 2], format!("{square}, s32[1]")),
            (["getrf"; 2], format!("{square}, s32[1,{n}], s32[1]")),
            (["geqrf"; 2], format!("{square}, {line}")),
            (["geqp3"; 2], format!("{square}, s32[1,{n}], {line}")),
            (["gehrd"; 2], format!("{square}, {less}, s32[1]")),
            (["sytrd", "hetrd"], format!("{square}, {line}, {less}, {less}, s32[1]")),
        ];
        for (names, shapes) in passing_on {
            let results = lapack.call(names, config, &[&a, &Mat::zeros(n, 1)], &shapes);
            assert!(!results[0].is_all_finite(), "{names:?}");
        }
    }
}
