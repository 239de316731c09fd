//! Bounded dynamic sizes. A program on padded arrays must give what the static program gives on their real parts.

use xla_literal::compare::near;
use xla_tests::{Fixture, Literal, Module, Tolerance, parse};

const BOUNDS: [usize; 2] = [6, 5];

const COMPUTATIONS: &str = "
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }
    product { a = f32[] parameter(0)  b = f32[] parameter(1)  c = multiply(a, b) }
    max { a = f32[] parameter(0)  b = f32[] parameter(1)  c = maximum(a, b) }
    halving { a = f32[] parameter(0)  b = f32[] parameter(1)  h = f32[] constant(0.5)  s = multiply(a, h)  c = add(s, b) }
    both { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
      s = add(a, c)  m = minimum(b, d)  t = tuple(s, m) }
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction=LT }
    first_more { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
      e = compare(a, b), direction=GT }
    flip { a = f32[$R,$C] parameter(0)  b = reverse(a), dimensions={0} }
    same { a = f32[$R,$C] parameter(0) }
    small { t = (s32[], f32[$R,$C]) parameter(0)  n = get-tuple-element(t), index=0  end = s32[] constant(3)
      go = compare(n, end), direction=LT }
    step { t = (s32[], f32[$R,$C]) parameter(0)  n = get-tuple-element(t), index=0  one = s32[] constant(1)
      a = get-tuple-element(t), index=1  b = call(a), to_apply=flip  c = add(b, b)  m = add(n, one)  u = tuple(m, c) }";

/// `$R` and `$C` are the dimensions of `x`, and `$N` their product. `$r` and `$c` are the same with no `<=`.
/// The number is the least size at which the static program is valid and means the same.
const CASES: &[(usize, &str)] = &[
    (0, "e = exponential(x)  p = compare(e, x), direction=GT  s = select(p, x, e)  y = clamp(zero, s, ten)"),
    (0, "y = u8[$R,$C,4] bitcast-convert(x)"),
    (0, "y = map(x, x), to_apply=halving"),
    (0, "t = transpose(x), dimensions={1,0}  y = f32[$C,2,$R] broadcast(t), dimensions={0,2}"),
    (0, "y = reverse(x), dimensions={0,1}"),
    (1, "y = slice(x), slice={[1:$r:2], [0:$c]}"),
    (0, "n = negate(x)  y = concatenate(x, n, x), dimensions={1}"),
    (0, "n = negate(x)  y = concatenate(x, n), dimensions={0}"),
    (1, "y = pad(x, ten), padding=2_1_1x-1_3"),
    (2, "y = dynamic-slice(x, far, one), dynamic_slice_sizes={2,1}"),
    (2, "u = f32[2,1] broadcast(ten)  y = dynamic-update-slice(x, u, far, far)"),
    (0, "big = f32[7,7] iota(), iota_dimension=1  y = dynamic-update-slice(big, x, far, one)"),
    (0, "y = f32[$N] reshape(x)"),
    (0, "y = f32[1,$R,1,$C] reshape(x)"),
    (0, "y = f32[$C,$R] dynamic-reshape(x, columns, rows)"),
    (0, "b = f32[2,$R,$C,3] broadcast(x), dimensions={1,2}  y = f32[2,$N,3] reshape(b)"),
    (0, "b = f32[$R,$C,2] broadcast(x), dimensions={0,1}  y = f32[2,$N] reshape(b)"),
    (1, "y = gather(x, picks), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,$c}"),
    (0, "i = s32[$R,$C] convert(x)  y = gather(table, i), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=2, slice_sizes={1}"),
    (0, "i = s32[$R,$C] convert(x)  y = scatter(table, i, x), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=2, to_apply=sum"),
    (2, "u = f32[4,2,2] broadcast(ten)  y = scatter(x, picks, u), update_window_dims={1,2}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"),
    (0, "big = f32[7,7] iota(), iota_dimension=1  v = reduce(x, zero), dimensions={0}, to_apply=sum  u = f32[4,$C] broadcast(v), dimensions={1}
      y = scatter(big, picks, u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"),
    (0, "y = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}"),
    (0, "y = dot(x, x), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}"),
    (0, "i = f32[$R,$C,1] reshape(x)  k = f32[3,1,2] constant({{{1, 2}}, {{3, 4}}, {{5, 6}}})
      y = convolution(i, k), window={size=3 stride=2 pad=1_2}, dim_labels=b0f_0io->b0f"),
    (0, "y = reduce(x, ten), dimensions={0}, to_apply=sum"),
    (0, "y = reduce(x, ten), dimensions={1}, to_apply=product"),
    (0, "y = reduce(x, zero), dimensions={0,1}, to_apply=max"),
    (0, "y = reduce(x, ten), dimensions={0,1}, to_apply=halving"),
    (0, "y = reduce(x, x, ten, ten), dimensions={1}, to_apply=both"),
    (1, "y = reduce-window(x, ten), window={size=3x2 stride=2x1 pad=1_1x0_2 lhs_dilate=1x2}, to_apply=sum"),
    (0, "y = reduce-window(x, ten), window={size=2x1 rhs_dilate=2x1}, to_apply=halving"),
    (0, "y = sort(x), dimensions={0}, to_apply=less"),
    (0, "n = negate(x)  y = sort(x, n), dimensions={1}, to_apply=first_more"),
    (2, "y = topk(x), k=2"),
    (2, "i = s32[$R,$C] convert(x)  y = topk(i), k=2, largest=false"),
    (0, "t = tuple(one, x)  y = while(t), condition=small, body=step"),
    (0, "p = compare(rows, one), direction=GT  y = conditional(p, x, x), true_computation=flip, false_computation=same"),
    (0, "y = get-dimension-size(x), dimensions={1}"),
];

fn program(body: &str, [rows, columns]: [usize; 2], is_bounded: bool) -> Module {
    let (bound, x) = match is_bounded {
        true => (
            "<=",
            "a = set-dimension-size(given, rows), dimensions={0}  x = set-dimension-size(a, columns), dimensions={1}",
        ),
        false => ("", "x = copy(given)"),
    };
    let text = format!(
        "{COMPUTATIONS} ENTRY main {{ given = f32[$r,$c] parameter(0)  rows = s32[] parameter(1)  columns = s32[] parameter(2)
          zero = f32[] constant(0)  ten = f32[] constant(10)  one = s32[] constant(1)  far = s32[] constant(9)
          picks = s32[4] constant({{4, 0, -1, 2}})  table = f32[3] constant({{7, 8, 9}})  {x}\n {body} }}"
    );
    let sizes = [
        ("$R", bound, rows),
        ("$C", bound, columns),
        ("$N", bound, rows * columns),
        ("$r", "", rows),
        ("$c", "", columns),
    ];
    let text = sizes
        .iter()
        .fold(text, |text, (name, bound, size)| text.replace(name, &format!("{bound}{size}")));
    parse(&text).unwrap_or_else(|error| panic!("{error}"))
}

/// An array of `dims` whose elements beyond `sizes` would spoil any result that they reached, and those sizes.
fn arguments(dims: [usize; 2], sizes: [usize; 2]) -> [Literal; 3] {
    let element = |at: usize| match (at / dims[1], at % dims[1]) {
        (row, column) if row < sizes[0] && column < sizes[1] => {
            ((row * 7 + column * 3) as f32).sin() * 3.0
        }
        _ => [f32::NAN, 1e30, -1e30, 1.0][at % 4],
    };
    let x = Literal::from_vec(&dims, (0..dims[0] * dims[1]).map(element).collect()).unwrap();
    [x, Literal::scalar(sizes[0] as i32), Literal::scalar(sizes[1] as i32)]
}

#[test]
fn each_op_gives_what_it_gives_on_the_real_elements() {
    let fixture = Fixture::local();
    for &(least, body) in CASES {
        let bounded = program(body, BOUNDS, true);
        let reread = parse(&bounded.to_string()).unwrap();
        for sizes in [BOUNDS, [4, 3], [5, 2], [2, 5], [1, 1], [0, 3], [3, 0]] {
            if sizes.iter().any(|&size| size < least) {
                continue;
            }
            let expected =
                xla_eval::evaluate(&program(body, sizes, false), &arguments(sizes, sizes)).unwrap();
            for (client, module) in
                fixture.clients().flat_map(|client| [(client, &bounded), (client, &reread)])
            {
                let result = module
                    .trim_result(client.run(module, &arguments(BOUNDS, sizes)).unwrap())
                    .unwrap();
                near(&expected, &result, Tolerance::new(1e-5, 1e-5))
                    .unwrap_or_else(|mismatch| panic!("{body}\nat {sizes:?}: {mismatch}"));
            }
        }
    }
}

#[test]
fn a_dynamic_result_is_zeros_beyond_its_sizes_which_follow_it() {
    let module = parse(
        "x = s32[<=4] parameter(0)  n = s32[] parameter(1)  y = s32[<=4] set-dimension-size(x, n), dimensions={0}",
    );
    let module = module.unwrap();
    for (size, padded, kept) in [(2, [5, 6, 0, 0], 2), (-1, [0; 4], 0), (9, [5, 6, 7, 8], 4)] {
        let expected =
            Literal::tuple([Literal::vector(&padded), Literal::vector(&[kept])]).unwrap();
        Fixture::local().expect_equal(
            &module,
            &[Literal::vector(&[5, 6, 7, 8]), Literal::scalar(size)],
            &expected,
        );
    }
}

#[test]
fn a_size_may_first_be_set_in_a_loop_or_in_one_branch() {
    let module = parse(
        "shrink { x = s32[4] parameter(0)  n = get-dimension-size(x), dimensions={0}  one = s32[] constant(1)
           m = subtract(n, one)  y = s32[<=4] set-dimension-size(x, m), dimensions={0} }
         keep { x = s32[4] parameter(0) }
         long { x = s32[4] parameter(0)  n = get-dimension-size(x), dimensions={0}  two = s32[] constant(2)
           go = compare(n, two), direction=GT }
         ENTRY main { p = pred[] parameter(0)  x = s32[4] constant({5, 6, 7, 8})
           a = while(x), condition=long, body=shrink
           b = conditional(p, x, x), true_computation=shrink, false_computation=keep
           t = tuple(a, b) }",
    );
    let module = module.unwrap();
    for (choice, branch) in [(true, "s32[3] {5, 6, 7}"), (false, "s32[4] {5, 6, 7, 8}")] {
        let result =
            module.trim_result(xla_eval::evaluate(&module, &[Literal::scalar(choice)]).unwrap());
        assert_eq!(result.unwrap().to_string(), format!("(s32[2] {{5, 6}}, {branch})"));
    }
}

#[test]
fn an_op_that_cannot_be_lowered_is_named() {
    for (instruction, reason) in [
        ("cholesky(x)", "cholesky: a bounded dynamic size in dimension 0 of operand 0"),
        ("f32[] custom-call(x), custom_call_target=\"mine\"", "`mine`: a bounded dynamic size"),
        (
            "f32[<=4] custom-call(n), custom_call_target=\"mine\"",
            "`mine` cannot give the bounded dynamic shape f32[<=4]",
        ),
        ("f32[2,2,4] reshape(x)", "reshape: a bounded dynamic size that is not clear"),
    ] {
        let error = parse(&format!(
            "a = f32[4,4] parameter(0)  n = s32[] parameter(1)  x = set-dimension-size(a, n), dimensions={{0}}  y = {instruction}"
        ));
        let message = error.unwrap_err().message;
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn stablehlo_has_bounds_in_its_types() {
    let module = xla_stablehlo::parse_text(
        "#six = #stablehlo.bounds<6>
         !rows = tensor<?x2xi32, #stablehlo.bounds<3, ?>>
         func.func @main(%x: tensor<3x2xi32>, %n: tensor<i32>) -> (tensor<?xi32, #six>, tensor<?xi32, #six>) {
           %kept = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<3x2xi32>, tensor<i32>) -> !rows
           %turned = stablehlo.transpose %kept, dims = [1, 0] : (!rows) -> tensor<2x?xi32, #stablehlo.bounds<?, 3>>
           %count = stablehlo.add %n, %n : tensor<i32>
           %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
           %flat = stablehlo.dynamic_reshape %turned, %shape
             : (tensor<2x?xi32, #stablehlo.bounds<?, 3>>, tensor<1xi32>) -> tensor<?xi32, #six>
           %iota = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32, #six>
           return %flat, %iota : tensor<?xi32, #six>, tensor<?xi32, #six>
         }",
    );
    let module = module.unwrap();
    let result = xla_eval::evaluate(
        &module,
        &[Literal::matrix(&[[1, 2], [3, 4], [5, 6]]), Literal::scalar(2)],
    );
    assert_eq!(
        module.trim_result(result.unwrap()).unwrap().to_string(),
        "(s32[4] {1, 3, 2, 4}, s32[4] {0, 1, 2, 3})"
    );
}
