//! Long sums along every axis stay near the exact ones, with the same bits on any number of threads.

use xla_backend_cpu::{DeviceOptions, Literal, client_with, parse};
use xla_literal::compare::equal;
use xla_literal::{Complex64, Scalar};
use xla_shape::{ArrayShape, ElementType};

/// Runs a computation of one parameter `x`, in which `T` is the type and `sum` adds.
fn run(ty: ElementType, body: &str, x: &Literal) -> Vec<Complex64> {
    let zero = if ty.is_complex() { "(0, 0)" } else { "0" };
    let text = format!(
        "HloModule sums\n sum {{\n a = T[] parameter(0)\n b = T[] parameter(1)\n ROOT c = T[] add(a, b)\n}}\n\
         ENTRY main {{\n x = {} parameter(0)\n zero = T[] constant({zero})\n {body}\n}}",
        x.shape()
    );
    let module = parse(&text.replace("T[", &format!("{ty}["))).unwrap();
    let [one, three] = [1, 3].map(|threads| {
        let client = client_with(&DeviceOptions::default().with_threads(threads));
        client.run(&module, std::slice::from_ref(x)).unwrap()
    });
    equal(&one, &three).unwrap();
    numbers(&one)
}

fn numbers(x: &Literal) -> Vec<Complex64> {
    x.scalars().map(Scalar::to_complex).collect()
}

fn array(ty: ElementType, dims: &[usize], value: impl Fn(usize) -> f64) -> Literal {
    let value = |i| Scalar::Complex(Complex64::new(value(i), -3.0 * value(i)));
    Literal::from_scalars(ArrayShape::new(ty, dims).unwrap(), (0..).map(value)).unwrap()
}

/// Numbers near 2020 whose last bits vary.
fn years(i: usize) -> f64 {
    2020.0 + (i * i % 1009) as f64 / 4000.0
}

fn assert_near(actual: Complex64, exact: Complex64, relative: f64, what: &str) {
    assert!((actual - exact).norm() <= relative * exact.norm(), "{what}: {actual}, not {exact}");
}

fn list(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

#[test]
fn reductions_along_any_axes() {
    let cases: [(&[usize], &[usize]); 10] = [
        (&[300_007], &[0]),
        (&[200_003, 3], &[0]),
        (&[30_011, 20], &[0]),
        (&[9001, 131], &[0]),
        (&[500, 2300], &[0]),
        (&[2, 3001, 150], &[1]),
        (&[33, 20_011], &[1]),
        (&[4001, 5, 37], &[0, 2]),
        (&[70, 3, 70, 2, 30], &[0, 2, 4]),
        (&[130, 2, 9], &[0]),
    ];
    for (ty, (dims, axes)) in
        [ElementType::F32, ElementType::C64].into_iter().flat_map(|ty| cases.map(|case| (ty, case)))
    {
        let kept = || (0..dims.len()).filter(|axis| !axes.contains(axis));
        let (result, summed) = (list(kept().map(|axis| dims[axis])), list(axes.iter().copied()));
        let body =
            format!("ROOT r = T[{result}] reduce(x, zero), dimensions={{{summed}}}, to_apply=sum");
        let x = array(ty, dims, years);
        let actual = run(ty, &body, &x);
        let mut exact = vec![Complex64::ZERO; actual.len()];
        for (i, term) in numbers(&x).into_iter().enumerate() {
            let index = |axis: usize| i / dims[axis + 1..].iter().product::<usize>() % dims[axis];
            exact[kept().fold(0, |position, axis| position * dims[axis] + index(axis))] += term;
        }
        for (actual, exact) in actual.into_iter().zip(exact) {
            assert_near(actual, exact, 3e-6, &format!("{ty}{dims:?} over {axes:?}"));
        }
    }
}

#[test]
fn a_hundred_million_like_terms() {
    for (ty, relative) in [(ElementType::F32, 1e-5), (ElementType::F64, 2e-14)] {
        let x = array(ty, &[5], |i| [0.1, 1.0, 1.0 / 3.0, 2020.7, -1e-7][i]);
        for (dims, place, axis) in [("100000000,5", 1, 0), ("5,100000000", 0, 1)] {
            let body = format!(
                "b = T[{dims}] broadcast(x), dimensions={{{place}}}\n\
                 ROOT r = T[5] reduce(b, zero), dimensions={{{axis}}}, to_apply=sum"
            );
            for (actual, term) in run(ty, &body, &x).into_iter().zip(numbers(&x)) {
                assert_near(actual, term * 1e8, relative, dims);
            }
        }
    }
}

#[test]
fn running_sums_never_step_back_and_stay_put_on_a_zero() {
    let term = |i: usize| if i % 7 < 3 { 0.0 } else { years(i) * 1e-4 };
    let shapes = [[1, 400_001, 1], [6, 20_011, 1], [1, 20_011, 19], [3, 1000, 2]];
    for (dims, backwards) in shapes.into_iter().flat_map(|dims| [(dims, false), (dims, true)]) {
        let (ty, [_, length, inner]) = (ElementType::F32, dims);
        let pad = if backwards { format!("0_{}", length - 1) } else { format!("{}_0", length - 1) };
        let body = format!(
            "ROOT r = T[{}] reduce-window(x, zero), window={{size=1x{length}x1 pad=0_0x{pad}x0_0}}, to_apply=sum",
            list(dims)
        );
        let x = array(ty, &dims, term);
        let (actual, terms) = (run(ty, &body, &x), numbers(&x));
        for line in 0..dims[0] * inner {
            let (mut exact, mut before) = (Complex64::ZERO, 0.0);
            for step in 0..length {
                let position = if backwards { length - 1 - step } else { step };
                let i = (line / inner * length + position) * inner + line % inner;
                exact += terms[i];
                assert_near(actual[i], exact, 3e-6, "a running sum");
                assert!(if terms[i].re == 0.0 {
                    actual[i].re == before
                } else {
                    actual[i].re >= before
                });
                before = actual[i].re;
            }
        }
    }
}

#[test]
fn long_windows_and_generated_products() {
    let ty = ElementType::F32;
    let x = array(ty, &[100_000], |_| 0.1);
    let term = numbers(&x)[0];
    let window = "ROOT r = T[41] reduce-window(x, zero), window={size=99960}, to_apply=sum";
    run(ty, window, &x).into_iter().for_each(|sum| assert_near(sum, term * 99_960.0, 3e-6, window));

    let depthwise = "i = T[1,25000,4] reshape(x)\n k = T[25000,1,4] reshape(x)\n\
        ROOT r = T[1,1,4] convolution(i, k), window={size=25000}, dim_labels=b0f_0io->b0f, feature_group_count=4";
    let dot = "a = T[2,2,25000] reshape(x)\n\
        c = T[2,1,25000] slice(a), slice={[0:2],[0:1],[0:25000]}\n d = T[2,25000] reshape(c)\n\
        ROOT r = T[2] dot(d, d), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    for body in [depthwise, dot] {
        run(ty, body, &x)
            .into_iter()
            .for_each(|sum| assert_near(sum, term * term * 25_000.0, 3e-6, body));
    }
}

#[test]
fn infinities_and_negative_zeros_survive_the_blocks() {
    let column = |i: usize| match (i % 4, i / 4) {
        (0, 5000) | (1, 70) => f64::INFINITY,
        (1, 9000) => f64::NEG_INFINITY,
        (2, _) => -0.0,
        (3, _) => 1e35,
        _ => 1.0,
    };
    for width in [4, 200] {
        let x = array(ElementType::F32, &[10_000, width], |i| column(i / width * 4 + i % 4));
        let body = format!(
            "n = T[] negate(zero)\n ROOT r = T[{width}] reduce(x, n), dimensions={{0}}, to_apply=sum"
        );
        let sums: Vec<_> =
            run(ElementType::F32, &body, &x).iter().map(|sum| sum.re.to_string()).collect();
        assert_eq!(sums, ["inf", "NaN", "-0", "inf"].repeat(width / 4));
    }
}
