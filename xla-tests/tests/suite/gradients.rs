//! Derivatives whose values are known. The fuzzer checks each op's against differences.

use xla_builder::ElementType::{F32, F64, S64};
use xla_builder::{FftKind, Mesh, Op, Transpose, TriangularSolve, Value, XlaBuilder};
use xla_literal::compare::{Tolerance, near};
use xla_tests::{Fixture, Literal, Module, parse};

type Body = for<'b> fn(&'b XlaBuilder, Value<'b>) -> Value<'b>;

fn build(
    dims: &[usize],
    body: impl for<'b> FnOnce(&'b XlaBuilder, Value<'b>) -> Value<'b>,
) -> Result<Module, String> {
    let b = XlaBuilder::new("f");
    b.build(body(&b, b.parameter("x", F64, dims))).map_err(|error| error.to_string())
}

fn total(x: Value<'_>) -> Value<'_> {
    x.reshape_inferring(&[-1]).reduce_sum(&[0])
}

#[track_caller]
fn expect_gradient(x: &[f64], body: Body, expected: &[f64]) {
    let module = build(&[x.len()], |b, x| b.grad(x, |x| total(body(b, x)))).unwrap();
    Fixture::local().expect_equal(&module, &[Literal::vector(x)], &Literal::vector(expected));
}

/// Against a central difference in each element.
#[track_caller]
fn expect_slopes(dims: &[usize], body: impl for<'b> Fn(&'b XlaBuilder, Value<'b>) -> Value<'b>) {
    let x: Vec<_> = (1..=dims.iter().product::<usize>()).map(|i| ((i * i) as f64).sin()).collect();
    let at = |module: &Module, index: usize, step: f64| {
        let mut x = x.clone();
        x[index] += step;
        xla_backend_cpu::client().run(module, &[Literal::from_vec(dims, x).unwrap()]).unwrap()
    };
    let plain = build(dims, |b, x| total(body(b, x).sin())).unwrap();
    let value = |index, step| at(&plain, index, step).get::<f64>(&[]).unwrap();
    let slopes =
        (0..x.len()).map(|index| (value(index, 1e-6) - value(index, -1e-6)) / 2e-6).collect();
    let gradient = build(dims, |b, x| b.grad(x, |x| total(body(b, x).sin()))).unwrap();
    near(
        &Literal::from_vec(dims, slopes).unwrap(),
        &at(&gradient, 0, 0.0),
        Tolerance::new(1e-6, 1e-6),
    )
    .unwrap();
}

#[test]
fn ties_and_kinks_follow_jax() {
    expect_gradient(&[-1.0, 0.0, 2.0], |_, x| x.max(0), &[0.0, 0.5, 1.0]);
    expect_gradient(&[-1.0, 0.0, 2.0], |_, x| x.relu(), &[0.0, 0.0, 1.0]);
    expect_gradient(&[-1.0, 0.0, 2.0], |_, x| x.abs(), &[-1.0, 1.0, 1.0]);
    expect_gradient(&[-1.0, 0.0, 2.0], |_, x| x.clamp(-1, 2), &[0.0, 1.0, 0.0]);
    expect_gradient(&[2.0, 0.0, 2.0], |_, x| x.reduce_max(&[0]), &[0.5, 0.0, 0.5]);
    expect_gradient(&[2.0, 0.0, 3.0], |_, x| x.reduce_product(&[0]), &[0.0, 6.0, 0.0]);
    expect_gradient(&[0.0, 2.0], |_, x| x.pow(0), &[0.0, 0.0]);
    expect_gradient(
        &[0.1],
        |_, x| x - (x.bitcast_convert(S64) & -4096).bitcast_convert(F64),
        &[1.0],
    );
    // `softplus`, as JAX writes it.
    expect_gradient(&[0.0], |_, x| x.max(0) + (-(x - 0.0).abs()).exp().log1p(), &[0.5]);
}

#[test]
fn what_is_not_chosen_or_not_used_makes_no_nan() {
    expect_gradient(&[0.0, 4.0], |_, x| x.gt(0).select(x.sqrt(), 0), &[0.0, 0.25]);
    expect_gradient(
        &[1.0],
        |b, x| b.for_loop(3, (x, x), |_, (x, _)| (2.0 * x, (x - x).sqrt())).0,
        &[8.0],
    );
}

#[test]
fn a_derivative_can_be_differentiated_through_loops_and_branches() {
    fn fourth_power<'b>(b: &'b XlaBuilder, x: Value<'b>) -> Value<'b> {
        let times_x = |y: Value<'b>| b.if_else(total(x).gt(0), || y * x, || y);
        total(b.for_loop(2, x.full_like(1), |_, y| b.for_loop(2, y, |_, y| times_x(y))))
    }
    expect_gradient(&[3.0], fourth_power, &[108.0]);
    expect_gradient(&[3.0], |b, x| b.grad(x, |x| fourth_power(b, x)), &[108.0]);
    expect_gradient(
        &[3.0],
        |b, x| b.grad(x, |x| total(b.grad(x, |x| fourth_power(b, x)))),
        &[72.0],
    );
}

#[test]
fn stops_custom_rules_and_cotangents_are_followed() {
    expect_gradient(&[3.0], |_, x| x * x.stop_gradient(), &[3.0]);
    expect_gradient(&[3.0], |b, x| b.grad(x, |x| total(x * x * x.stop_gradient())), &[6.0]);
    expect_gradient(
        &[1.25],
        |b, x| b.custom_vjp(x, |x| x.round(), |x, y, g| g * (x + y)) * 2.0,
        &[4.5],
    );
    let module = build(&[2], |b, x| {
        let ((square, _), pull_back) = b.vjp(x, |x| (x * x, x.argmax(0)));
        pull_back((square, b.constant(0)))
    });
    let (x, expected) = (Literal::vector(&[1.0, 2.0]), Literal::vector(&[2.0, 16.0]));
    Fixture::local().expect_equal(&module.unwrap(), &[x], &expected);
}

#[test]
fn a_random_draw_in_a_loop_is_the_same_on_the_way_back() {
    let module = build(&[8], |b, x| {
        let (y, gradient) = b.value_and_grad(x, |x| {
            let y = b.for_loop(3, x, |_, y| y * b.rng_uniform(b.constant(1.0), 2, &[8]));
            (total(y), y)
        });
        b.tuple(&[y.1, gradient])
    });
    let result =
        xla_backend_cpu::client().run(&module.unwrap(), &[Literal::vector(&[1.0; 8])]).unwrap();
    near(result.arrays()[0], result.arrays()[1], Tolerance::ulps(4)).unwrap();
    assert!(result.arrays()[0].as_splat().is_none());
}

#[test]
fn transforms_and_solvers_match_differences() {
    for length in [4, 5] {
        expect_slopes(&[3, length], |_, x| {
            let fft =
                |x: Value<'_>, kind| Op::Fft { kind, lengths: [x.size(0), length][..].into() };
            let (b, op) = (x.builder(), |kind| fft(x, kind));
            let spectrum = b.op(op(FftKind::Rfft), &[x]);
            let y = b.op(op(FftKind::Irfft), &[spectrum.sin()]);
            b.op(op(FftKind::Ifft), &[b.op(op(FftKind::Fft), &[y.complex(x)]).tanh()]).imag()
        });
    }
    for case in 0..24 {
        let [lower, left_side, unit_diagonal] = [1, 2, 4].map(|bit| case & bit != 0);
        let transpose_a = Transpose::ALL[case / 8];
        expect_slopes(&[2, 3, 3], |b, x| {
            let diagonal = b.iota(F64, &[2, 3, 3], 1).eq(b.iota(F64, &[2, 3, 3], 2));
            let a = diagonal.select(x + 6.0, x).complex(diagonal.select(x.scalar_like(0), x * x));
            let solve = TriangularSolve { left_side, lower, unit_diagonal, transpose_a };
            let y = b.op(Op::TriangularSolve(solve), &[b.op(Op::Cholesky { lower }, &[a]), a]);
            y.real() + 2.0 * y.imag()
        });
    }
}

#[test]
fn recomputing_and_scanning_keep_little() {
    let temporaries = |body: Body| {
        let module = build(&[64, 64], |b, x| b.grad(x, |x| total(body(b, x)))).unwrap();
        let program = xla_backend_cpu::client().compile(&module).unwrap();
        program.as_local().unwrap().temp_bytes() / (64 * 64 * 8)
    };
    fn block(x: Value<'_>) -> Value<'_> {
        (0..8).fold(x, |x, _| x.matmul(x).tanh())
    }
    let saved = temporaries(|_, x| (0..8).fold(x, |x, _| block(x)));
    let recomputed = temporaries(|b, x| (0..8).fold(x, |x, _| b.recompute(|| block(x))));
    assert!(saved >= 60 && recomputed < saved / 2, "{saved} arrays, and {recomputed}");
    // A round saves its row, and not the array that it is written into.
    let scanned = temporaries(|b, x| {
        b.for_loop(64, x, |i, rows| {
            rows.dynamic_update_axis(0, i, rows.dynamic_slice_axis(0, i - 1, 1).sin())
        })
    });
    assert!(scanned < 8, "{scanned} arrays");
    expect_slopes(&[3, 3], |b, x| b.recompute(|| x.matmul(x).tanh()));
}

#[test]
fn a_data_parallel_gradient_is_that_of_the_whole_batch() {
    let b = XlaBuilder::on_mesh("step", &Mesh::new([("data", 2)]).unwrap());
    let (x, w) =
        (b.parameter("x", F32, &[2, 1]).sharded(&["data"]), b.parameter("w", F32, &[1, 1]));
    let module = b.build(b.grad(w, |w| total(x.matmul(w)))).unwrap();
    let arguments = [Literal::matrix(&[[2.0f32], [5.0]]), Literal::matrix(&[[1.0f32]])];
    let found = crate::devices::run_whole(&crate::devices::cpu(2), &module, &arguments);
    assert_eq!(found, Literal::matrix(&[[7.0f32]]));
}

#[test]
fn what_has_no_derivative_is_named_with_its_line() {
    let refusal = |body: Body| build(&[], |b, x| b.grad(x, |x| body(b, x))).unwrap_err();
    let (line, error) = (line!(), refusal(|b, x| b.while_loop(x, |x| x.lt(9), |x| x * x)));
    assert!(error.contains(&format!("while at {}:{line} cannot", file!())), "{error}");
    assert!(refusal(|b, x| b.custom_call("mystery", &[x], &x.shape())).contains("`mystery`"));
    assert!(refusal(|_, x| (x.bitcast_convert(S64) + 1).bitcast_convert(F64)).contains("bits"));
    assert!(
        refusal(|b, x| b.recompute(|| x * b.rng_normal(b.constant(0.0), 1, &[])))
            .contains("random draw")
    );
    assert!(refusal(|b, x| b.custom_vjp(x, |y| y * x, |_, _, g| g)).contains("from outside"));
    assert!(refusal(|_, x| x.broadcast(&[2])).contains("must be a float scalar"));
    assert!(refusal(|_, x| x.matmul(x)).contains("matmul"));
    // No gradient reaches this one.
    expect_gradient(
        &[2.0],
        |b, x| x * b.while_loop(total(x), |x| x.lt(9), |x| x * x).floor(),
        &[16.0],
    );
    let counts = parse("n = s32[] parameter(0)\n ROOT x = f32[] convert(n)").unwrap();
    assert!(
        xla_grad::gradient(&counts, &[0]).unwrap_err().to_string().contains("parameter 0 is s32[]")
    );
    assert!(xla_grad::gradient(&counts, &[1]).unwrap_err().to_string().contains("no parameter 1"));
}
