//! Programs as other tools write them, and as we write them for other tools.

use super::*;

/// What `program` prints, which must be the same after a round through `xla opt` in either form.
#[track_caller]
fn printed(desk: &Desk, program: impl AsRef<[u8]>, options: &str) -> String {
    desk.write("program", program);
    let printed = desk.ok(format!("run program {options}").trim());
    for line in [
        "opt program -o round.hlo",
        "opt program -o round.pb",
        "opt program --passes= -o plain.hlo",
        "opt program --passes= -o plain.pb",
    ] {
        desk.ok(line);
        let written = line.rsplit(' ').next().unwrap();
        assert_eq!(desk.ok(format!("run {written} {options}").trim()), printed, "{line}");
    }
    printed.trim_end().to_owned()
}

#[test]
fn programs_give_their_right_values_before_and_after_opt() {
    let desk = Desk::new();
    for (program, expected) in [
        (
            "HloModule m, entry_computation_layout={()->s32[2,2]{0,1}}
             ENTRY main { x = s32[2,2] constant({{1, 2}, {3, 4}})  y = s32[2,2]{0,1} transpose(x), dimensions={1,0} }",
            "s32[2,2]{0,1} {{1, 3}, {2, 4}}",
        ),
        (
            "a = f32[2] constant({-0, 1})  b = f32[2] constant({0, nan})  c = compare(a, b), direction=LT, order=TOTAL",
            "pred[2] {true, true}",
        ),
        ("a = f32[2] constant({0, -inf})  b = sinh(a)", "f32[2] {0, -inf}"),
        ("a = u32[] constant(4000000000)  c = mulhi(a, a)", "u32[] 3725290298"),
        (
            "a = u64[2] rng-get-and-update-state(), delta=4  b = u64[2] rng-get-and-update-state(), delta=1
             seed = u64[] custom-call(), custom_call_target=\"GetRngSeed\"  t = tuple(a, b, seed)",
            "u64[2] {117515157, 0}\nu64[2] {117515161, 0}\nu64[] 0",
        ),
        (
            "add { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }
             main { x = f32[4] constant({1, 2, 4, 8})  two = s32[] constant(2)  zero = f32[] constant(0)
               kept = f32[<=4] set-dimension-size(x, two), dimensions={0}
               total = f32[] reduce(kept, zero), dimensions={0}, to_apply=add  t = (f32[], f32[<=4]) tuple(total, kept) }",
            "f32[] 3\nf32[2] {1, 2}",
        ),
        (
            "x = s32[1,3] constant({{1, 2, 3}})  three = s32[] constant(3)
             same = s32[1,3] set-dimension-size(x, three), dimensions={1}",
            "s32[1,3] {{1, 2, 3}}",
        ),
        (
            "func.func @main() -> tensor<2xi1> {
               %a = stablehlo.constant dense_resource<weights> : tensor<2xf32>
               %two = stablehlo.constant dense<2> : tensor<i32>
               %same = stablehlo.set_dimension_size %a, %two, dim = 0 : (tensor<2xf32>, tensor<i32>) -> tensor<2xf32>
               %b = stablehlo.constant dense<1.5> : tensor<f32>
               %c = chlo.broadcast_compare %same, %b {comparison_direction = #chlo<comparison_direction LT>}
                 : (tensor<2xf32>, tensor<f32>) -> tensor<2xi1>
               return %c : tensor<2xi1> }
             {-# dialect_resources: { builtin: { weights: \"0x040000000000803F00000040\" } } #-}",
            "pred[2] {true, false}",
        ),
    ] {
        assert_eq!(printed(&desk, program, ""), expected);
    }
}

#[test]
fn opt_keeps_the_layouts_and_names_of_parameters() {
    let (desk, [_, x, y]) = (Desk::new(), axpy_inputs());
    desk.save_npz("named.npz", [("w.1", &x), ("w.0", &y), ("pred", &x)]);
    let program =
        "a = f32[] constant(1)  w.0 = f32[2,2] parameter(0)  w.1 = f32[2,2]{0,1} parameter(1)
        pred = f32[2,2] parameter(2)  d = subtract(w.1, w.0)  e = add(d, pred)";
    assert_eq!(printed(&desk, program, "-i named.npz"), "f32[2,2] {{1.5, 3.5}, {5.5, 7.5}}");
    assert!(desk.ok("opt program").contains(" _pred = "));
}

#[test]
fn opt_keeps_random_draws_and_how_xla_makes_a_custom_call() {
    let desk = Desk::new();
    desk.write(
        "call.mlir",
        "func.func @main(%x: tensor<2x3xf32>, %low: tensor<f32>, %shape: tensor<1xi64>) -> (tensor<2x3xf32>, tensor<2xf32>) {
           %y = stablehlo.custom_call @lapack_sgeqrf_ffi(%x) {mhlo.backend_config = {}, operand_layouts = [dense<[0, 1]> : tensor<2xindex>],
             output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>],
             result_layouts = [dense<[0, 1]> : tensor<2xindex>]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
           %r = stablehlo.rng %low, %low, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<2xf32>
           return %y, %r : tensor<2x3xf32>, tensor<2xf32> }",
    );
    desk.ok("opt call.mlir -o call.pb");
    desk.ok("opt call.pb -o call.hlo");
    let text = desk.ok("opt call.hlo");
    for part in [
        " rng(",
        "f32[2,3]{0,1} custom-call(",
        "operand_layout_constraints={f32[2,3]{0,1}}, output_to_operand_aliasing={{}: (0, {})}, api_version=API_VERSION_TYPED_FFI",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_module_may_be_inside_one_of_xlas_dumps() {
    let desk = Desk::new();
    desk.ok("opt axpy.hlo -o dump.pb");
    for _ in ["HloProto", "HloSnapshot"] {
        let inner = desk.read("dump.pb");
        let header = [0x0a, inner.len() as u8 | 0x80, (inner.len() >> 7) as u8];
        desk.write("dump.pb", [&header[..], &inner, &[0x1a, 0]].concat());
        desk.gives_axpy("run dump.pb -i inputs.npz");
    }
}

/// Each reshape divides the index of the next, which once doubled the time to compile.
#[test]
fn a_long_chain_of_reshapes_and_transposes_compiles() {
    let desk = Desk::new();
    let link = |(i, dims): (usize, &&str)| {
        format!(
            "a{i} = f32[{dims}] reshape(v{i})  v{} = transpose(a{i}), dimensions={{1,0}}\n",
            i + 1
        )
    };
    let links: String =
        ["10,21", "14,15", "35,6"].iter().cycle().take(100).enumerate().map(link).collect();
    desk.write("chain.hlo", format!("v0 = f32[6,35] parameter(0)\n{links}"));
    assert_eq!(desk.ok("run chain.hlo -o /dev/null --check"), "");
}

/// For two platforms, the second of which is a CPU. It gives `0, 1, ...` as far as its input is long, twice over.
const OPEN_SIZES: &str = r#"
func.func @main(%platform: tensor<i32> {jax.global_constant = "_platform_index"}, %x: tensor<?xf32>) -> tensor<?xf32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %four = stablehlo.constant dense<4> : tensor<i32>
  %fits = stablehlo.compare LT, %n, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%fits, %n) {error_message = "args[0].shape = (n,). 'n' = {0}"} : (tensor<i1>, tensor<i32>) -> ()
  %sizes = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %rule = "stablehlo.case"(%platform) ({ stablehlo.return %zero : tensor<i32> }, { stablehlo.return %one : tensor<i32> }) : (tensor<i32>) -> tensor<i32>
  %y = "stablehlo.case"(%rule) ({
    %0 = stablehlo.custom_call @cu_iota(%sizes) {indices_of_shape_operands = dense<0> : tensor<1xi64>} : (tensor<1xi32>) -> tensor<?xf32>
    stablehlo.return %0 : tensor<?xf32>
  }, {
    %0 = stablehlo.dynamic_iota %sizes, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
    stablehlo.return %0 : tensor<?xf32>
  }) : (tensor<i32>) -> tensor<?xf32>
  %z = stablehlo.concatenate %y, %y, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %z : tensor<?xf32>
}"#;

#[test]
fn open_sizes_come_from_the_inputs_or_from_an_option() {
    let desk = Desk::new();
    desk.write("open.mlir", OPEN_SIZES);
    desk.save_npy("x.npy", &Literal::vector(&[7f32; 3]));
    assert_eq!(desk.ok("run open.mlir -i x.npy --check"), "f32[6] {0, 1, 2, 0, 1, 2}\n");
    assert_eq!(desk.ok("run open.mlir --size n=2"), "f32[4] {0, 1, 0, 1}\n");
    assert!(desk.ok("opt open.mlir -i x.npy").contains("f32[6]"));
    assert!(desk.ok("bench open.mlir -i x.npy --seconds 0").contains("warm run"));
    desk.fails("graph open.mlir", 0, "warning: with no --input or --size, 1 is taken for `n`");
    desk.fails("run open.mlir --size n=4", 1, "error: args[0].shape = (n,). 'n' = 4");
    desk.fails(
        "run open.mlir --size m=4",
        2,
        "no size is named `m`; the program's open sizes are `n`",
    );
}

#[test]
fn a_platforms_index_may_come_before_the_inputs() {
    let desk = Desk::new();
    desk.write("open.mlir", OPEN_SIZES);
    desk.save_npy("x.npy", &Literal::vector(&[7f32]));
    desk.save_npy("gpu.npy", &Literal::scalar(0));
    desk.save_npy("cpu.npy", &Literal::scalar(1));
    assert_eq!(desk.ok("run open.mlir -i cpu.npy -i x.npy"), "f32[2] {0, 0}\n");
    desk.fails("run open.mlir -i gpu.npy -i x.npy", 1, "cu_iota");
}

/// `xla-model/tests/make_fixtures.py` has its graph.
#[test]
fn an_onnx_model_goes_through_every_command_with_its_names() {
    let desk = Desk::new();
    desk.write("best.onnx", include_bytes!("../best.onnx"));
    let (x, k) = (Literal::matrix(&[[1f32, 2.0]]), Literal::vector(&[1i64]));
    desk.save_npz("named.npz", [("k", &k), ("x", &x)]);
    desk.save_npz("in.npz", [("arr_0", &x), ("arr_1", &k)]);
    let printed = desk.ok("run best.onnx -i named.npz --check");
    assert_eq!(printed, "`total` = f32[] 126\n`scores` = f32[1,1] {{63}}\n");
    assert!(desk.ok("run best.onnx -i in.npz -o out.npz --profile").contains("  scores  "));
    let saved = npz::read(std::io::Cursor::new(desk.read("out.npz"))).unwrap();
    assert_eq!(saved.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["total", "scores"]);
    assert!(desk.ok("bench best.onnx -i in.npz --seconds 0").contains("warm run"));
    assert!(desk.ok("graph best.onnx -i in.npz").contains("weight"));

    assert!(desk.ok("opt best.onnx -i in.npz").contains("weight = f32[2,3] parameter(2)"));
    desk.ok("opt best.onnx -i in.npz -o best.hlo");
    assert_eq!(desk.ok("run best.hlo -i in.npz"), "f32[] 126\nf32[1,1] {{63}}\n");
    desk.ok("grad best.onnx -i in.npz --wrt x,weight -o slopes.hlo");
    let slopes = "f32[] 126\nf32[1,2] {{6, 60}}\nf32[2,3] {{1, 1, 1}, {2, 2, 2}}\n";
    assert_eq!(desk.ok("run slopes.hlo -i in.npz"), slopes);
}
