//! The HLO ops against the evaluator: written out and from the library, in batches, at any thread count.

use std::time::Duration;

use xla_backend_cpu::{
    CompileOptions, DeviceOptions, ErrorKind, ExecuteOptions, Literal, Stage, client, client_with,
    parse,
};
use xla_literal::compare::{Tolerance, equal, near};
use xla_literal::{Complex64, Scalar};

/// Noise, and in the first parameter a large diagonal, which is negative in the second of its matrices.
fn arguments(module: &xla_backend_cpu::Module) -> Vec<Literal> {
    let argument = |(number, shape): (usize, &xla_shape::Shape)| {
        let shape = shape.as_array().unwrap().clone();
        let size = shape.dims()[shape.rank() - 1];
        let value = |i: usize| {
            let noise = Complex64::new(((i * i + number) as f64).sin(), ((i * 7) as f64).cos());
            let diagonal = if i / (size * size) == 1 { -3.0 } else { 3.0 } * size as f64;
            let is_diagonal = number == 0 && (i % (size * size)).is_multiple_of(size + 1);
            Scalar::Complex(noise + if is_diagonal { diagonal } else { 0.0 })
        };
        Literal::from_scalars(shape, (0..).map(value)).unwrap()
    };
    module.signature().parameters.iter().enumerate().map(argument).collect()
}

fn check(text: &str, tolerance: Option<Tolerance>) {
    let module = parse(text).unwrap();
    let arguments = arguments(&module);
    let [alone, shared] = [1, 3].map(|threads| {
        client_with(&DeviceOptions::default().with_threads(threads))
            .run(&module, &arguments)
            .unwrap()
    });
    equal(&alone, &shared).unwrap_or_else(|error| panic!("{text}: {error}"));
    if let Some(tolerance) = tolerance {
        let expected = xla_eval::evaluate(&module, &arguments).unwrap();
        near(&expected, &alone, tolerance).unwrap_or_else(|error| panic!("{text}: {error}"));
    }
}

#[test]
fn cholesky_reads_one_triangle_and_fails_with_nan() {
    for (ty, lower) in [("f32", true), ("f64", false), ("c64", false), ("c128", true)] {
        for (batch, n) in [(21, 3), (3, 8), (3, 9), (3, 20), (2, 90), (11, 9), (17, 64), (8, 65)] {
            for turn in ["copy(given)", "transpose(given), dimensions={0,2,1}"] {
                let text = format!(
                    "given = {ty}[{batch},{n},{n}] parameter(0)  a = {turn}  l = cholesky(a), lower={lower}"
                );
                check(&text, Some(Tolerance::new(1e-7, 1e-5)));
            }
        }
    }
}

#[test]
fn triangular_solves_of_every_form() {
    for case in 0..24 {
        let [left, lower, unit] = [1, 2, 4].map(|bit| case & bit != 0);
        let transpose = ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"][case / 8];
        for (ty, n, others, turns) in [
            ("f64", 20, 25, 0),
            ("c128", 20, 25, 1),
            ("f64", 4, 3, 0),
            ("c128", 17, 1, 2),
            ("f64", 18, 270, 3),
            ("f64", 32, 1, 1),
            ("f64", 9, 7, 2),
        ] {
            // Eight matrices and more go side by side.
            let batch = if others < 10 { 11 } else { 3 };
            let [a, b] = [1, 2].map(|bit| {
                if turns & bit != 0 { "transpose(?), dimensions={0,2,1}" } else { "copy(?)" }
            });
            let [rows, columns] = if left == (turns & 2 == 0) { [n, others] } else { [others, n] };
            let text = format!(
                "p = {ty}[{batch},{n},{n}] parameter(0)  q = {ty}[{batch},{rows},{columns}] parameter(1)  a = {}  b = {}
                 x = triangular-solve(a, b), left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={transpose}",
                a.replace('?', "p"),
                b.replace('?', "q"),
            );
            check(&text, Some(Tolerance::new(1e-12, 1e-11)));
        }
    }
}

#[test]
fn large_problems_have_the_same_bits_at_any_thread_count() {
    for ty in ["f32", "c64"] {
        let call = |name: &str, results: &str| {
            format!("r = ({results}) custom-call(a), custom_call_target=\"lapack_s{name}_ffi\"")
        };
        let square = format!("{ty}[830,830]");
        let ops = [
            "l = cholesky(a), lower=true".into(),
            "x = triangular-solve(a, a), left_side=false, lower=true".into(),
            call("getrf", &format!("{square}, s32[830], s32[]")),
            call("geqrf", &format!("{square}, {ty}[830]")),
        ];
        ops.iter().for_each(|op| check(&format!("a = {square} parameter(0)  {op}"), None));
    }
}

#[test]
fn small_matrices_take_no_library_call() {
    let text =
        "a = f64[100,3,3] parameter(0)  b = f64[100,3,2] parameter(1)  l = cholesky(a), lower=true
        x = triangular-solve(l, b), left_side=true, lower=true";
    let program = client()
        .compile_with(&parse(text).unwrap(), &CompileOptions::default().with_stage(Stage::Fused))
        .unwrap();
    let plan = program.as_local().unwrap().stage_text(Stage::Fused).unwrap();
    assert!(plan.lines().all(|line| line.contains("= fusion(") || line.starts_with(' ')), "{plan}");
}

#[test]
fn a_factorisation_can_be_cancelled() {
    let module = parse(
        "i = f32[5000,5000] iota(), iota_dimension=1  a = sine(i)
        r = (f32[5000,5000], f32[5000]) custom-call(a), custom_call_target=\"Qr\"",
    )
    .unwrap();
    let (client, token) = (client(), xla_service::CancelToken::new());
    let (program, options) =
        (client.compile(&module).unwrap(), ExecuteOptions::default().with_cancel(token.clone()));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(100));
            token.cancel();
        });
        assert_eq!(
            client
                .execute_with(&program, Vec::<xla_backend_cpu::Argument>::new(), &options)
                .err()
                .map(|error| error.kind()),
            Some(ErrorKind::Cancelled)
        );
    });
}

#[test]
fn matrices_side_by_side_are_factored_as_they_are_alone() {
    for [m, n] in [[9, 9], [48, 48], [20, 11], [10, 30]] {
        let lu = |batch: usize, matrices: &[f64]| {
            let text = format!(
                "a = f64[{batch},{m},{n}] parameter(0)
                 r = (f64[{batch},{m},{n}], s32[{batch},{}], s32[{batch}]) custom-call(a), custom_call_target=\"lapack_dgetrf_ffi\"",
                m.min(n)
            );
            let module = parse(&text).unwrap();
            let shape = module.signature().parameters[0].as_array().unwrap().clone();
            let a =
                Literal::from_scalars(shape, matrices.iter().map(|&x| Scalar::Float(x))).unwrap();
            let result = client().run(&module, &[a]).unwrap();
            let values =
                |array: &Literal| array.scalars().map(|x| x.to_complex().re).collect::<Vec<_>>();
            result.arrays().into_iter().map(values).collect::<Vec<_>>()
        };
        // Every third matrix has a column of zeros.
        let is_zero = |i: usize| (i / (m * n)).is_multiple_of(3) && i % n == 4;
        let all: Vec<_> = (0..13 * m * n)
            .map(|i| if is_zero(i) { 0.0 } else { ((i * i * i) as f64).sin() })
            .collect();
        let together = lu(13, &all);
        for (item, matrix) in all.chunks(m * n).enumerate() {
            for (alone, together) in lu(1, matrix).iter().zip(&together) {
                let mut pairs = alone.iter().zip(&together[item * alone.len()..]);
                assert!(pairs.all(|(x, y)| (x - y).abs() < 1e-11), "{m} x {n}, matrix {item}");
            }
        }
    }
}
