//! Values that are worked out by hand, or taken from the specifications and from XLA where it says so.

use std::cell::{Cell, RefCell};

use xla_eval::{EvalError, Evaluator, Host, HostError, Literal, Shape, evaluate, parse};
use xla_hlo::parse_literal;
use xla_literal::compare::{Tolerance, equal, near};

const COMPUTATIONS: &str = "
    sum { a = f16[] parameter(0)\n b = f16[] parameter(1)\n r = add(a, b) }
    digits { a = s32[] parameter(0)\n b = s32[] parameter(1)\n ten = s32[] constant(10)\n t = multiply(a, ten)\n r = add(t, b) }";

/// Runs `instructions` on parameters named `a`, `b` and `c`.
fn run(arguments: &[&str], instructions: &str) -> Literal {
    let arguments: Vec<_> = arguments.iter().map(|text| parse_literal(text).unwrap()).collect();
    let declare = |(i, (name, argument)): (usize, (char, &Literal))| {
        format!("{name} = {} parameter({i})\n", argument.shape())
    };
    let parameters: String = ('a'..).zip(&arguments).enumerate().map(declare).collect();
    let module = parse(&format!("{COMPUTATIONS} main {{ {parameters} r = {instructions} }}"))
        .unwrap_or_else(|error| panic!("{error}"));
    evaluate(&module, &arguments).unwrap()
}

#[track_caller]
fn check(arguments: &[&str], instructions: &str, expected: &str) {
    equal(&parse_literal(expected).unwrap(), &run(arguments, instructions))
        .unwrap_or_else(|mismatch| panic!("{instructions}: {mismatch}"));
}

#[test]
fn integers_never_trap() {
    let operands = ["s8[4] {-128, 7, -7, -1}", "s8[4] {-1, 0, 2, -3}"];
    check(&operands, "divide(a, b)", "s8[4] {-128, -1, -3, 0}");
    check(&operands, "remainder(a, b)", "s8[4] {0, 7, -1, -1}");
    check(&operands, "power(a, b)", "s8[4] {0, 1, 49, -1}");
    check(&operands, "shift-left(a, b)", "s8[4] {0, 7, -28, 0}");
    check(&operands, "shift-right-arithmetic(a, b)", "s8[4] {-1, 7, -2, -1}");
    check(&["s4[3] {-8, 7, -1}"], "count-leading-zeros(a)", "s4[3] {0, 1, 0}");
    check(
        &["u64[] 1", "u64[2] {18446744073709551615, 0}", "u64[] 5"],
        "clamp(a, b, c)",
        "u64[2] {5, 1}",
    );
}

#[test]
fn floats_keep_their_special_values() {
    let operands = ["f32[3] {-0, nan, 1e-45}", "f32[3] {0, 1, 1e-45}"];
    check(&operands, "minimum(b, a)", "f32[3] {-0, nan, 1e-45}");
    check(&operands, "add(a, b)", "f32[3] {0, nan, 3e-45}");
    check(
        &operands,
        "compare(a, b), direction=LT, type=TOTALORDER",
        "pred[3] {true, false, false}",
    );
    check(
        &["f32[3] {1.375, 70000, 1e-5}"],
        "reduce-precision(a), exponent_bits=5, mantissa_bits=2",
        "f32[3] {1.5, inf, 0}",
    );
    check(&["c64[2] {(0, 1), (2, 0)}"], "pred[2] convert(a)", "pred[2] {false, true}");
}

#[test]
fn sums_are_held_wide_and_other_reducers_go_in_index_order() {
    check(
        &["f16[3] {2048, 1, 1}", "f16[] 0"],
        "reduce(a, b), dimensions={0}, to_apply=sum",
        "f16[] 2050",
    );
    let operands = ["s32[2,2] {{1, 2}, {3, 4}}", "s32[] 9"];
    check(&operands, "reduce(a, b), dimensions={1,0}, to_apply=digits", "s32[] 91234");
    check(
        &operands,
        "reduce-window(a, b), window={size=1x3 pad=0_0x1_0 lhs_dilate=1x2}, to_apply=digits",
        "s32[2,2] {{91, 912}, {93, 934}}",
    );
}

#[test]
fn an_empty_array_costs_nothing_however_long_its_other_dimensions() {
    let window = "reduce-window(a, b), window={size=1000000000000x1 pad=0_0x1_0}, to_apply=digits";
    check(&["s32[1000000000000,0] {}", "s32[] 9"], window, "s32[1,1] {{9}}");
    let convolution = "convolution(a, a), window={size=1000000000000}, dim_labels=b0f_o0i->b0f";
    check(&["f32[1,1000000000000,0] {}"], convolution, "f32[1,1,1] {{{0}}}");
}

#[test]
fn gather_clamps_and_scatter_skips() {
    let (x, indices) = ("s32[4] {1, 2, 3, 4}", "s8[3] {-1, 1, 3}");
    let gather = "gather(a, b), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, slice_sizes={2}";
    check(&[x, indices], gather, "s32[3,2] {{1, 2}, {2, 3}, {3, 4}}");
    let scatter = "scatter(a, b, c), update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=digits";
    check(&[x, indices, "s32[3,2] {{5, 5}, {6, 7}, {8, 8}}"], scatter, "s32[4] {1, 26, 37, 4}");
}

#[test]
fn bitcasts_follow_layouts_and_pack_narrow_types() {
    check(&["s8[2,3]{0,1} {{1, 2, 3}, {4, 5, 6}}"], "s8[6] bitcast(a)", "s8[6] {1, 4, 2, 5, 3, 6}");
    check(&["u8[2] {242, 7}"], "s4[2,2] bitcast-convert(a)", "s4[2,2] {{2, -1}, {7, 0}}");
    check(&["s4[1,4] {{1, -1, 0, -8}}"], "u16[1] bitcast-convert(a)", "u16[1] {33009}");
}

/// The expected bits are those of XLA:CPU in jaxlib 0.10.2.
#[test]
fn bit_generators_match_xla() {
    let bits = |shape: &str, algorithm: &str| {
        format!("(u64[2], {shape}) rng-bit-generator(a), algorithm={algorithm}")
    };
    let state = ["u64[2] {8589934593, 17179869187}"];
    check(
        &state,
        &bits("u32[5]", "rng_three_fry"),
        "(u64[2], u32[5]) ({8589934593, 17179869190}, {1576285164, 2249660814, 740599976, 2425682526, 2436392515})",
    );
    check(
        &state,
        &bits("u32[5]", "rng_philox"),
        "(u64[2], u32[5]) ({8589934593, 17179869189}, {512747620, 1298009047, 1267190206, 761827841, 1383286907})",
    );
    check(
        &state,
        &bits("u8[3]", "rng_default"),
        "(u64[2], u8[3]) ({8589934593, 17179869188}, {100, 215, 190})",
    );
}

#[test]
fn rng_has_its_distribution_and_moves_on_in_a_loop() {
    let normal = run(&["f64[] 3", "f64[] 2"], "f64[4000] rng(a, b), distribution=rng_normal")
        .to_vec::<f64>()
        .unwrap();
    let moment = |power| normal.iter().map(|x| (x - 3.0).powi(power)).sum::<f64>() / 4000.0;
    assert!(moment(1).abs() < 0.15 && (moment(2) - 4.0).abs() < 0.4, "{} {}", moment(1), moment(2));
    let uniform = run(&["s8[] -2", "s8[] 1"], "s8[64] rng(a, b), distribution=rng_uniform")
        .to_vec::<i8>()
        .unwrap();
    assert_eq!(uniform.into_iter().collect::<std::collections::BTreeSet<_>>(), [-2, -1, 0].into());

    // It would never end if every turn drew the same number.
    let until_seven = "more { x = s32[] parameter(0)\n seven = s32[] constant(7)\n r = compare(x, seven), direction=NE }
        draw { x = s32[] parameter(0)\n a = s32[] constant(0)\n b = s32[] constant(20)\n r = s32[] rng(a, b), distribution=rng_uniform }
        main { zero = s32[] constant(0)\n r = while(zero), condition=more, body=draw }";
    let host = Patient { polls_left: Cell::new(1_000_000), sent: RefCell::default() };
    assert_eq!(
        Evaluator::new(&parse(until_seven).unwrap()).with_host(&host).run(&[]).unwrap(),
        Literal::scalar(7)
    );
}

struct Patient {
    polls_left: Cell<usize>,
    sent: RefCell<Vec<Literal>>,
}

impl Host for Patient {
    fn infeed(&self, _: &Shape) -> Result<Literal, HostError> {
        Ok(Literal::scalar(self.sent.borrow().len() as i32))
    }

    fn outfeed(&self, value: Literal) -> Result<(), HostError> {
        self.sent.borrow_mut().push(value);
        Ok(())
    }

    fn is_cancelled(&self) -> bool {
        self.polls_left.replace(self.polls_left.get().saturating_sub(1)) == 0
    }
}

#[test]
fn the_host_feeds_an_endless_loop_and_stops_it() {
    let echo = "always { t = token[] parameter(0)\n r = pred[] constant(true) }
        echo { t = token[] parameter(0)\n fed = (s32[], token[]) infeed(t)\n x = get-tuple-element(fed), index=0\n r = outfeed(x, t) }
        main { t = after-all()\n r = while(t), condition=always, body=echo }";
    let (module, host) =
        (parse(echo).unwrap(), Patient { polls_left: Cell::new(100), sent: RefCell::default() });
    assert!(matches!(Evaluator::new(&module).with_host(&host).run(&[]), Err(EvalError::Cancelled)));
    assert_eq!(host.sent.borrow()[..3], [0, 1, 2].map(Literal::scalar));
    assert_eq!(
        evaluate(&module, &[]).unwrap_err().to_string(),
        "there is no infeed to read s32[] from"
    );
}

#[test]
fn wrong_arguments_and_vast_results_are_errors() {
    let module =
        parse("x = f32[] parameter(0)\n r = f32[100000000000000] broadcast(x), dimensions={}")
            .unwrap();
    assert_eq!(
        evaluate(&module, &[Literal::scalar(1.0f64)]).unwrap_err().to_string(),
        "argument 0 must be f32[], but is f64[]"
    );
    assert!(
        evaluate(&module, &[Literal::scalar(1.0f32)])
            .unwrap_err()
            .to_string()
            .starts_with("out of memory")
    );
}

#[test]
fn a_window_does_not_visit_the_holes_of_a_dilation() {
    let window = "window={size=1000000000000 lhs_dilate=499999999999 pad=0_2}";
    check(
        &["s32[3] {1, 2, 3}", "s32[] 0"],
        &format!("reduce-window(a, b), {window}, to_apply=digits"),
        "s32[2] {123, 23}",
    );
}

/// Added in order in their own type, these terms are off by 4e-4 for `c64` and by 2e-12 for `f64`.
#[test]
fn long_sums_do_not_drift() {
    for (ty, tenth, zero, one, tolerance) in
        [("c64", "(0.1, 0.1)", "(0, 0)", "(1, 0)", 1e-7), ("f64", "0.1", "0", "1", 2e-14)]
    {
        let module = parse(&format!(
            "sum {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  c = add(a, b) }}
             main {{ tenth = {ty}[] constant({tenth})  zero = {ty}[] constant({zero})  one = {ty}[] constant({one})
               x = {ty}[1,100000,1] broadcast(tenth)  ones = {ty}[1,100000,1] broadcast(one)
               a = reduce(x, zero), dimensions={{1}}, to_apply=sum
               b = reduce-window(x, zero), window={{size=1x100000x1}}, to_apply=sum
               c = dot(x, ones), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
               d = convolution(x, ones), window={{size=100000}}, dim_labels=b0f_i0o->b0f
               t = tuple(a, b, c, d) }}"
        ));
        for sum in evaluate(&module.unwrap(), &[]).unwrap().arrays() {
            let error = sum.scalars().next().unwrap().to_f64() / 1e4 - 1.0;
            assert!(error.abs() < tolerance, "{sum}");
        }
    }
}

/// Evaluating the module runs the formulas, as XLA does. Reading its text gives the functions back.
#[test]
fn the_formulas_that_stand_in_for_functions_are_close_to_them() {
    let reals =
        "0, -0, 1e-30, -3e-5, 0.3, -0.75, 0.99999, -1, 1, 1.00001, 7, -88.9, 3e9, -1e30, inf, nan";
    let complex =
        "(1e-9, 2e-9), (0.3, -0.4), (-2, 0), (-2, -0), (2, 0), (0, 3), (-0, -3), (-30, 17)";
    for (ty, count, elements, tolerance) in [
        ("f16", 16, reals, 1e-3),
        ("f32", 16, reals, 5e-7),
        ("f64", 16, reals, 1e-15),
        ("c64", 8, complex, 1e-6),
        ("c128", 8, complex, 2e-15),
    ] {
        for function in ["asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh"] {
            let module =
                parse(&format!("x = {ty}[{count}] constant({{{elements}}})  y = {function}(x)"))
                    .unwrap();
            let written = xla_hlo::interchange::with_stand_ins(&module);
            let text = written.to_string();
            assert!(!text.contains(&format!(" {function}(")), "{text}");
            assert_eq!(parse(&text).unwrap().entry(), module.entry());
            let [exact, by_formula] =
                [module, written].map(|module| evaluate(&module, &[]).unwrap());
            near(&exact, &by_formula, Tolerance::new(0.0, tolerance))
                .unwrap_or_else(|mismatch| panic!("{function} of {ty}: {mismatch}"));
        }
    }
}
