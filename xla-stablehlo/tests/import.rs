//! Reads programs in each form, and checks their values with the evaluator.

use xla_eval::evaluate;
use xla_hlo::{Literal, parse_literal};
use xla_literal::compare::{Tolerance, near};
use xla_stablehlo::{parse_text, read_bytecode};

const TEXT: &str = include_str!("program.mlir");
const OLDEST: &[u8] = include_bytes!("program-0.9.0.mlirbc");
const RECENT: &[u8] = include_bytes!("program-1.17.0.mlirbc");

#[test]
fn text_and_bytecode_of_any_age_mean_the_same() {
    let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
    for module in
        [parse_text(TEXT), parse_text(&windows), read_bytecode(OLDEST), read_bytecode(RECENT)]
    {
        let module = module.unwrap();
        let result = evaluate(
            &module,
            &[Literal::matrix(&[[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]]), Literal::scalar(2)],
        )
        .unwrap();
        assert_eq!(result.to_string(), "(f32[2,3] {{-2, 2, -6}, {4, -10, -12}}, f32[2] {44, 260})");
        assert_eq!((&*module.name, module.input_output_alias.len()), ("program", 1));
        let entry = module.entry();
        assert_eq!(entry[entry.parameters()[0]].metadata.name.as_deref(), Some("x"));
        let select = entry
            .iter()
            .find(|(_, instr)| instr.op.name() == "select")
            .and_then(|(_, instr)| instr.metadata.source.clone())
            .unwrap();
        assert_eq!(
            (&*select.op_name, &*select.file, select.line),
            ("jit(f)/where", "model.py", 12)
        );
    }
}

#[test]
fn the_generic_form_promotes_and_passes_over_sharding() {
    let module = parse_text(
        r#""builtin.module"() ({
          "sdy.mesh"() <{mesh = #sdy.mesh<["x"=1]>, sym_name = "mesh"}> : () -> ()
          "func.func"() <{function_type = () -> tensor<i32>, sym_name = "main"}> ({
            %x = "stablehlo.constant"() <{value = dense<"0x646464"> : tensor<3xi8>}> : () -> tensor<3xi8>
            %zero = stablehlo.constant dense<0> : tensor<i8>
            %placed = sdy.sharding_constraint %x <@mesh, [{"x"}]> : tensor<3xi8>
            %sum = "stablehlo.reduce"(%placed, %zero) <{dimensions = array<i64: 0>}> ({
            ^bb0(%a: tensor<i32>, %b: tensor<i32>):
              %r = "stablehlo.add"(%a, %b) : (tensor<i32>, tensor<i32>) -> tensor<i32>
              "stablehlo.return"(%r) : (tensor<i32>) -> ()
            }) : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
            "func.return"(%sum) : (tensor<i32>) -> ()
          }) : () -> ()
        }) : () -> ()"#,
    );
    assert_eq!(evaluate(&module.unwrap(), &[]).unwrap(), Literal::scalar(300));
}

/// The expected values are SciPy's.
#[test]
fn special_functions_are_accurate_far_out() {
    for (op, operands, expected) in [
        (
            "erfc",
            &["-1.5, 0.75, 20.0"][..],
            "1.9661051464753108, 0.2888443663464849, 5.395865611607901e-176",
        ),
        (
            "erf_inv",
            &["1e-200, -0.6, 0.9999999999999"][..],
            "8.86226925452758e-201, -0.5951160814499948, 5.261483331372677",
        ),
        (
            "bessel_i1e",
            &["1e-09, -19.5, 1000000000000.0"][..],
            "4.999999994999999e-10, -0.08857608609431485, 3.9894228040128303e-07",
        ),
        (
            "lgamma",
            &["1e-300, -2.25, 1e+100"][..],
            "690.7755278982137, 0.5555015450206474, 2.292585092994046e+102",
        ),
        (
            "digamma",
            &["0.01, -7.75, 1000000000.0"][..],
            "-100.56088545786868, -1.0307688328309312, 20.723265836446412",
        ),
        (
            "zeta",
            &["1.5, 2.0, 30.0", "0.25, 1000.0, 3.0"][..],
            "10.213055360466601, 0.001000500166666633, 4.857804189667248e-15",
        ),
        (
            "polygamma",
            &["0.0, 1.0, 4.0", "3.0, 0.5, 20.0"][..],
            "0.9227843350984671, 4.93480220054468, -4.140597772639668e-05",
        ),
    ] {
        let operands: Vec<_> = operands
            .iter()
            .map(|values: &&str| parse_literal(&format!("f64[3] {{{values}}}")).unwrap())
            .collect();
        let names = ["%a", "%a, %b"][operands.len() - 1];
        let parameters = names.replace(',', ": !T,");
        let module = parse_text(&format!(
            "!T = tensor<3xf64>\n func.func @main({parameters}: !T) -> !T {{ %r = chlo.{op} {names} : !T -> !T return %r : !T }}"
        ));
        let actual = evaluate(&module.unwrap(), &operands).unwrap();
        near(
            &parse_literal(&format!("f64[3] {{{expected}}}")).unwrap(),
            &actual,
            Tolerance::new(0.0, 3e-14),
        )
        .unwrap_or_else(|mismatch| panic!("{op}: {mismatch}"));
    }
}

#[test]
fn what_is_left_out_is_refused_by_name_and_place() {
    let error = |body: &str| {
        parse_text(&format!("func.func @main(%x: tensor<2xf32>) {{\n{body}\nreturn }}"))
            .unwrap_err()
            .to_string()
    };
    assert!(
        error("%y = stablehlo.frobnicate %x : tensor<2xf32>")
            .starts_with("line 2, column 6: operation stablehlo.frobnicate is not supported")
    );
    assert!(
        error("%y = stablehlo.convert %x : (tensor<2xf32>) -> tensor<?xf32>")
            .contains("dynamic shapes")
    );
    assert!(error("%y = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5>>").contains("quantised"));
    assert!(
        error("%y = stablehlo.abs %x : tensor<3xf32> loc(\"f.py\":3:1)").contains(
            "declared as f32[3], but the operands and attributes give f32[2], from f.py:3"
        )
    );
    assert!(error("call @main(%x) : (tensor<2xf32>) -> ()").contains("recursive"));
    assert!(
        error(&format!("%y = stablehlo.abs %x {{a = {}", "[".repeat(100_000)))
            .contains("nesting is deeper")
    );

    let mut newer = RECENT.to_vec();
    newer[RECENT.windows(5).position(|bytes| bytes == b"v1.17").unwrap() + 3] = b'9';
    assert_eq!(read_bytecode(&newer), read_bytecode(RECENT));
    newer[RECENT.windows(11).position(|bytes| bytes == b"constant_v1").unwrap() + 10] = b'7';
    let refusal = read_bytecode(&newer).unwrap_err().to_string();
    assert!(refusal.starts_with("operation vhlo.constant_v7 is not supported"), "{refusal}");
}

#[test]
fn damaged_input_never_panics() {
    for at in 0..RECENT.len() {
        assert!(read_bytecode(&RECENT[..at]).is_err());
        for byte in [0, 0xff, RECENT[at] ^ 2] {
            let damaged = [&RECENT[..at], &[byte], &RECENT[at + 1..]].concat();
            read_bytecode(&damaged).iter().for_each(|module| xla_hlo::verify(module).unwrap());
        }
    }
    for at in 0..TEXT.len() {
        parse_text(&[&TEXT[..at], &TEXT[at + 1..]].concat())
            .iter()
            .for_each(|module| xla_hlo::verify(module).unwrap());
    }
}

#[test]
fn aliases_do_not_get_round_the_limits() {
    let error = |aliases: String, body: String| {
        parse_text(&format!("{aliases}\nfunc.func @main() {{\n{body}return }}"))
            .unwrap_err()
            .to_string()
    };
    let chain: String = (1..100).map(|n| format!("#a{n} = [#a{}]\n", n - 1)).collect();
    assert!(error(format!("#a0 = 1\n{chain}"), String::new()).contains("nesting is deeper"));

    let call = |key: &str| format!("stablehlo.custom_call @f() {{{key} = #a}} : () -> ()\n");
    let members: String = (0..101).map(|n| format!("k{n} = 1,")).collect();
    assert!(
        error(format!("#a = {{{members}}}"), call("dimension_numbers")).contains("limit of 100")
    );
    let long = format!("#a = \"{}\"", "x".repeat(1 << 16));
    assert!(
        error(long, call("backend_config").repeat(1 << 10)).contains("all custom calls are over")
    );
}

#[test]
fn an_attribute_is_passed_over_only_where_it_cannot_change_the_result() {
    let solve = |attributes: &str| {
        parse_text(&format!(
            "!T = tensor<2x2xf32>\n func.func @main(%x: !T) -> !T {{
               %y = \"stablehlo.triangular_solve\"(%x, %x) {{transpose_a = #stablehlo<transpose NO_TRANSPOSE>, {attributes}}}
                 : (!T, !T) -> !T
               return %y : !T }}"
        ))
    };
    solve("mhlo.sharding = \"{replicated}\", unit_diagonal = true").unwrap();
    assert!(
        solve("unit_diagnal = true")
            .unwrap_err()
            .to_string()
            .contains("attribute `unit_diagnal` is not supported")
    );
}

#[test]
fn select_and_scatter_may_add_in_a_wider_type() {
    let module = parse_text(
        r#"func.func @main(%x: tensor<3xi8>, %source: tensor<2xi8>) -> tensor<3xi32> {
          %zero = stablehlo.constant dense<0> : tensor<i8>
          %y = "stablehlo.select_and_scatter"(%x, %source, %zero) <{window_dimensions = array<i64: 2>}> ({
          ^bb0(%a: tensor<i8>, %b: tensor<i8>):
            %keep = stablehlo.compare GE, %a, %b : (tensor<i8>, tensor<i8>) -> tensor<i1>
            stablehlo.return %keep : tensor<i1>
          }, {
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %sum = stablehlo.add %a, %b : tensor<i32>
            stablehlo.return %sum : tensor<i32>
          }) : (tensor<3xi8>, tensor<2xi8>, tensor<i8>) -> tensor<3xi32>
          return %y : tensor<3xi32>
        }"#,
    );
    let arguments = [Literal::vector(&[-1i8, 5, 2]), Literal::vector(&[100i8, 100])];
    assert_eq!(evaluate(&module.unwrap(), &arguments).unwrap(), Literal::vector(&[0, 200, 0]));
}

/// A dot of `BF16_BF16_F32_X3`, and its result with a bounded size.
#[test]
fn bytecode_has_algorithms_and_bounds() {
    let module = read_bytecode(include_bytes!("algorithm-1.15.0.mlirbc")).unwrap();
    let x = 1.0 + 2f32.powi(-9) + 2f32.powi(-18);
    let result = evaluate(
        &module,
        &[Literal::matrix(&[[x], [2.0]]), Literal::vector(&[1.0f32]), Literal::scalar(1)],
    );
    assert_eq!(
        module.trim_result(result.unwrap()).unwrap(),
        Literal::vector(&[1.0 + 2f32.powi(-9)])
    );
}

#[test]
fn the_attributes_of_a_custom_call_can_be_read_back() {
    use xla_stablehlo::{ConfigValue, parse_backend_config};
    let module = parse_text(
        r#"func.func @main() { stablehlo.custom_call @f() {mhlo.backend_config = {"a b" = 0xFF800000 : f32,
           list = dense<[1.5, 0x7FF0000000000000]> : tensor<2xf64>, inner = {same = dense<3> : tensor<2xui8>, s = "\FF"}}}
           : () -> ()  return }"#,
    )
    .unwrap();
    let mut calls = module.entry().iter().filter_map(|(_, instr)| match &instr.op {
        xla_hlo::Op::CustomCall(call) => {
            Some(String::from_utf8(call.backend_config.clone()).unwrap())
        }
        _ => None,
    });
    let attributes = parse_backend_config(&calls.next().unwrap()).unwrap();
    assert_eq!(attributes["a b"], ConfigValue::Scalar(Literal::scalar(f32::NEG_INFINITY)));
    assert_eq!(attributes["list"], ConfigValue::Array(Literal::vector(&[1.5, f64::INFINITY])));
    let inner = [
        ("s", ConfigValue::Text(vec![0xff])),
        ("same", ConfigValue::Array(Literal::vector(&[3u8, 3]))),
    ];
    assert_eq!(
        attributes["inner"],
        ConfigValue::Dictionary(inner.map(|(key, value)| (key.into(), value)).into())
    );

    let error = |config| parse_backend_config(config).unwrap_err().to_string();
    assert!(error("{a = [1, 2]}").contains("`a` is not a number"));
    assert!(error("{a = dense<1> : tensor<99999999999xi8>}").contains("over the limit"));
    assert!(error("{a = 1} b").contains("expected the end"));
}

#[test]
fn placements_come_with_the_module() {
    let program = xla_stablehlo::Program::parse_text(
        r#"func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"})
           -> (tensor<2x3xf32> {mhlo.memory_kind = "pinned_host"}) { return %x : tensor<2x3xf32> }"#,
    )
    .unwrap();
    assert_eq!(program.arguments[0].layout.as_deref(), Some("{0,1}"));
    assert_eq!(program.results[0].memory_kind.as_deref(), Some("pinned_host"));
    assert_eq!(program.results[0].layout, None);
}

#[test]
fn the_special_functions_of_jaxlib_need_no_handler() {
    let module = parse_text(
        "func.func @main(%x: tensor<f64>) -> tensor<f64> {
           %y = stablehlo.custom_call @cpu_lgamma_ffi(%x) {mhlo.backend_config = {}} : (tensor<f64>) -> tensor<f64>
           return %y : tensor<f64> }",
    )
    .unwrap();
    let result = evaluate(&module, &[Literal::scalar(5f64)]).unwrap();
    assert!((result.get::<f64>(&[]).unwrap() - 24f64.ln()).abs() < 1e-14);
}
