//! The ops that are expanded as they are read: products that name an algorithm, and functions that the IR lacks.

use xla_hlo::{ArrayShape, ElementType, Scalar};
use xla_tests::{Fixture, Literal, Module, Tolerance, parse};

/// The same dot of two `f32` matrices, from HLO text and from StableHLO.
fn dots(algorithm: &str, [rows, depth]: [usize; 2]) -> [Module; 2] {
    let text = format!(
        "a = f32[{rows},{depth}] parameter(0)  b = f32[{depth}] parameter(1)
         c = dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, algorithm=dot_{algorithm}"
    );
    let words: Vec<_> = algorithm.split('_').collect();
    let products = words.get(3).map_or("1", |count| &count[1..]);
    let (lhs, rhs) = (format!("tensor<{rows}x{depth}xf32>"), format!("tensor<{depth}xf32>"));
    let mlir = format!(
        "func.func @main(%a: {lhs}, %b: {rhs}) -> tensor<{rows}xf32> {{
           %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = {},
             rhs_precision_type = {}, accumulation_type = {}, lhs_component_count = 1, rhs_component_count = 1,
             num_primitive_operations = {products}, allow_imprecise_accumulation = false> : ({lhs}, {rhs}) -> tensor<{rows}xf32>
           return %c : tensor<{rows}xf32> }}",
        words[0], words[1], words[2]
    );
    [parse(&text).unwrap(), xla_stablehlo::parse_text(&mlir).unwrap()]
}

/// `X` is three pieces of `bf16`. Against 1, a product shows which of them it keeps. `X * X - (A + B) * X` cancels all
/// but the products of the last piece, `C`.
#[test]
fn an_algorithm_takes_just_its_own_products() {
    const A: f32 = 1.0;
    const B: f32 = 1.0 / 512.0;
    const C: f32 = B * B;
    const X: f32 = A + B + C;
    for (algorithm, against_one, after_cancelling) in [
        ("bf16_bf16_bf16", A, 0.0),
        ("bf16_bf16_f32", A, 0.0),
        ("f16_f16_f16", A + B, 0.0),
        ("f16_f16_f32", A + B, 0.0),
        ("tf32_tf32_f32", A + B, 0.0),
        ("tf32_tf32_f32_x3", X, C * (A + B)),
        ("bf16_bf16_f32_x3", A + B, 0.0),
        ("bf16_bf16_f32_x6", X, C),
        ("bf16_bf16_f32_x9", X, C * X),
        ("f64_f64_f64", X, C * X),
    ] {
        for module in dots(algorithm, [1, 2]) {
            for (rhs, expected) in [([1.0, 0.0], against_one), ([X, X], after_cancelling)] {
                let arguments = [Literal::matrix(&[[X, -(A + B)]]), Literal::vector(&rhs)];
                Fixture::local().expect_equal(&module, &arguments, &Literal::vector(&[expected]));
            }
        }
    }
}

#[test]
fn pieces_keep_infinities_and_the_largest_numbers() {
    let lhs = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, -3.39e38];
    // The second piece of the first is 0, and that of the second is negative.
    for factor in [0.5f32, 0.999] {
        let arguments = [Literal::from_slice(&[5, 1], &lhs).unwrap(), Literal::vector(&[factor])];
        for algorithm in
            ["bf16_bf16_f32_x3", "bf16_bf16_f32_x6", "bf16_bf16_f32_x9", "tf32_tf32_f32_x3"]
        {
            let (module, expected) =
                (&dots(algorithm, [5, 1])[0], Literal::vector(&lhs.map(|x| x * factor)));
            Fixture::local().expect_near(module, &arguments, &expected, Tolerance::new(0.0, 2e-5));
        }
    }
}

#[test]
fn an_algorithm_that_cannot_be_followed_is_named() {
    for (ty, algorithm, reason) in [
        ("f32", "dot_bf16_bf16_fp8x3", "`dot_bf16_bf16_fp8x3` is not supported"),
        ("f32", "dot_any_f8_any_f8_f32", "ANY_F8_ANY_F8_F32 needs 8-bit floats"),
        ("c64", "dot_bf16_bf16_f32_x3", "BF16_BF16_F32_X3 does not accept complex"),
    ] {
        let message =
            parse(&format!("a = {ty}[] parameter(0)  b = dot(a, a), algorithm={algorithm}"))
                .unwrap_err()
                .message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn mulhi_is_the_upper_half_of_the_product() {
    for &ty in ElementType::ALL.iter().filter(|ty| ty.is_integer()) {
        let (lowest, highest) = ty.integer_range().unwrap();
        let values = [lowest, lowest / 3, 0, 1, highest / 7, highest - 1, highest];
        let pairs = values.iter().flat_map(|&x| values.map(|y| (x, y)));
        let array = |value: &dyn Fn(i128, i128) -> i128| {
            let elements = pairs.clone().map(|(x, y)| Scalar::Signed(value(x, y) as i64));
            Literal::from_scalars(ArrayShape::new(ty, &[49]).unwrap(), elements).unwrap()
        };
        let module = parse(&format!(
            "x = {ty}[49] parameter(0)  y = {ty}[49] parameter(1)  z = mulhi(x, y)"
        ));
        let expected = array(&|x, y| x.wrapping_mul(y) >> ty.bit_width());
        Fixture::local().expect_equal(
            &module.unwrap(),
            &[array(&|x, _| x), array(&|_, y| y)],
            &expected,
        );
    }
}

#[test]
fn exp2_and_log2_are_exact_on_powers_of_two_and_close_elsewhere() {
    let apply = |op: &str, count: usize| {
        parse(&format!("x = f32[{count}] parameter(0)  y = {op}(x)")).unwrap()
    };
    let exponents: Vec<f32> = (-126..128).map(|n| n as f32).collect();
    let powers: Vec<f32> = (1..255).map(|biased| f32::from_bits(biased << 23)).collect();
    let (exponents, powers) = ([Literal::vector(&exponents)], [Literal::vector(&powers)]);
    Fixture::local().expect_equal(&apply("exp2", 254), &exponents, &powers[0]);
    Fixture::local().expect_equal(&apply("log2", 254), &powers, &exponents[0]);

    let spread: Vec<f32> = (1..2000).map(|n| n as f32 * 0.0617 - 3.0).collect();
    for (op, reference) in [("exp2", f64::exp2 as fn(f64) -> f64), ("log2", f64::log2)] {
        let expected: Vec<f32> = spread.iter().map(|&x| reference(x.into()) as f32).collect();
        let tolerance = Tolerance::new(0.0, 2.0 * f64::from(f32::EPSILON));
        Fixture::local().expect_near(
            &apply(op, 1999),
            &[Literal::vector(&spread)],
            &Literal::vector(&expected),
            tolerance,
        );
    }
}
