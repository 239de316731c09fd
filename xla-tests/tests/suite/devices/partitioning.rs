//! What partitioned programs send, and that they compute what one device does.

use xla_builder::ElementType::{BF16, F32, S32};
use xla_builder::{Mesh, Value, XlaBuilder};
use xla_hlo::{Op, WindowDim};
use xla_literal::compare::{Tolerance, near};

use super::*;

pub(super) fn collectives(cluster: &Cluster, module: &Module) -> Vec<String> {
    let program = cluster.compile(module).unwrap();
    let instrs = program
        .executable()
        .optimized_module()
        .iter()
        .flat_map(|(_, computation)| computation.iter());
    instrs
        .filter(|(_, instr)| instr.op.as_exchange().is_some())
        .map(|(_, instr)| format!("{} {}", instr.op.name(), instr.shape))
        .collect()
}

/// On a mesh of 2 by 2, with the axes `x` and `y`. Gives the shape of each device's result.
#[track_caller]
fn check(
    parameters: &[(&[usize], &[&str])],
    body: impl for<'b> Fn(&'b XlaBuilder, &[Value<'b>]) -> Value<'b>,
    sends: &[&str],
) -> String {
    let (b, cluster) =
        (XlaBuilder::on_mesh("m", &Mesh::new([("x", 2), ("y", 2)]).unwrap()), cpu(4));
    let values: Vec<_> = parameters
        .iter()
        .map(|(dims, sharding)| b.parameter("p", F32, dims).sharded(sharding))
        .collect();
    let module = b.build(body(&b, &values)).unwrap();
    let arguments: Vec<_> =
        parameters.iter().zip(0..).map(|((dims, _), salt)| noise(dims, salt)).collect();
    let expected = xla_eval::evaluate(&module, &arguments).unwrap();
    near(&expected, &run_whole(&cluster, &module, &arguments), Tolerance::new(1e-5, 1e-5)).unwrap();
    assert_eq!(collectives(&cluster, &module), sends);
    cluster.compile(&module).unwrap().executable().signature().result.to_string()
}

fn t(x: Value<'_>) -> Value<'_> {
    x.transpose(&[1, 0])
}

/// A step of descent for two layers. The parameters are the batch and the two weights.
fn training<'b>(b: &'b XlaBuilder, p: &[Value<'b>]) -> Value<'b> {
    let hidden = p[0].matmul(p[1]).tanh();
    let error = hidden.matmul(p[2]) - p[0];
    let back = error.matmul(t(p[2])) * (1.0 - hidden * hidden);
    b.tuple(&[p[1] - 0.1 * t(p[0]).matmul(back), p[2] - 0.1 * t(hidden).matmul(error)])
}

#[test]
fn elementwise_ops_and_views_keep_their_sharding() {
    assert_eq!(check(&[(&[8, 6], &["x", "y"])], |_, p| p[0] + 1.0, &[]), "f32[4,3]");
    assert_eq!(
        check(&[(&[8, 6], &["x,y"])], |_, p| t(p[0]).reshape(&[2, 3, 2, 4]), &[]),
        "f32[2,3,1,2]"
    );
    assert_eq!(
        check(&[(&[8, 6], &["y"])], |b, p| p[0].softmax(-1) * b.iota(F32, &[8, 6], 0), &[]),
        "f32[4,6]"
    );
}

#[test]
fn a_data_parallel_step_has_one_all_reduce() {
    let shards = check(
        &[(&[16, 8], &["x,y"]), (&[8, 12], &[]), (&[12, 8], &[])],
        training,
        &["all-reduce f32[192]"],
    );
    assert_eq!(shards, "(f32[8,12], f32[12,8])");
}

#[test]
fn a_tensor_parallel_block_has_one_all_reduce_and_no_whole_weight() {
    let shards = check(
        &[(&[16, 8], &[]), (&[8, 12], &["", "x,y"]), (&[12, 8], &["x,y"])],
        training,
        &["all-reduce f32[16,8]"],
    );
    assert_eq!(shards, "(f32[8,3], f32[3,8])");
}

#[test]
fn fully_sharded_weights_are_gathered_and_their_gradients_scattered() {
    let sends = [
        "all-gather f32[8,12]",
        "all-gather f32[12,8]",
        // The second weight again, transposed: it is not kept whole for the backward pass.
        "all-gather f32[8,12]",
        "reduce-scatter f32[2,12]",
        "reduce-scatter f32[3,8]",
    ];
    check(&[(&[64, 8], &["x,y"]), (&[8, 12], &["x,y"]), (&[12, 8], &["x,y"])], training, &sends);
}

#[test]
fn terms_are_added_before_they_are_sent() {
    let parameters: [(&[usize], &[&str]); 3] =
        [(&[4, 8], &["", "x"]), (&[8, 6], &["x"]), (&[8, 6], &["x"])];
    check(
        &parameters,
        |_, p| p[0].matmul(p[1]) + p[0].tanh().matmul(p[2]),
        &["all-reduce f32[4,6]"],
    );
}

#[test]
fn resharding_takes_the_shortest_way() {
    for (from, to, sends) in [
        (&["x"][..], &["x,y"][..], &[][..]),
        (&["x,y"], &["x"], &["all-gather f32[4,8]"]),
        (&["x"], &["", "x"], &["all-to-all f32[2,4,4]"]),
        (&["x", "y"], &["y", "x"], &["collective-permute f32[4,4]"]),
        (&["y"], &["x,y"], &["collective-permute f32[2,8]"]),
        (&["x,y"], &["y"], &["collective-permute f32[2,8]", "all-gather f32[4,8]"]),
    ] {
        check(&[(&[8, 8], from)], |_, p| p[0].sharded(to), sends);
    }
}

#[test]
fn a_lookup_sends_rows_and_not_the_table() {
    let rows = |b: &XlaBuilder| {
        b.import(&xla_hlo::parse(
        "table = f32[64,6] parameter(0)  rows = s32[3] constant({70, 17, -1})
         y = f32[3,6] gather(table, rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,6}",
    ).unwrap())
    };
    check(&[(&[64, 6], &["x,y"])], |b, p| b.op(Op::Call(rows(b)), p), &["all-reduce f32[3,6]"]);
}

#[test]
fn windows_send_only_their_edges() {
    let window = [
        WindowDim { padding_low: 1, padding_high: 1, ..WindowDim::of_size(3) },
        WindowDim::of_size(1),
    ];
    let largest =
        xla_hlo::parse("a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] maximum(a, b)")
            .unwrap();
    let sends = ["collective-permute f32[1,6]"; 2];
    let shards = check(
        &[(&[16, 6], &["x,y"])],
        |b, p| {
            b.op(
                Op::ReduceWindow { window: window.into(), reducer: b.import(&largest) },
                &[p[0] - 2.0, b.constant(-9.0f32)],
            )
        },
        &sends,
    );
    assert_eq!(shards, "f32[4,6]");
}

#[test]
fn an_argmax_sends_candidates_and_a_sort_moves_the_split() {
    check(
        &[(&[16, 6], &["x,y"])],
        |_, p| p[0].argmax(0).convert(S32),
        &["all-gather f32[4,6]", "all-gather s32[4,6]"],
    );
    check(
        &[(&[8, 4], &["x"])],
        |_, p| p[0].sort(0),
        &["all-to-all f32[2,4,2]", "all-to-all f32[2,4,2]"],
    );
}

#[test]
fn a_narrow_sum_is_rounded_once_across_devices() {
    let b = XlaBuilder::on_mesh("m", &Mesh::new([("i", 2)]).unwrap());
    let x = b.parameter("x", BF16, &[4]).sharded(&["i"]);
    let module = b.build(b.tuple(&[x.reduce_sum(&[0]), x.matmul(b.full(BF16, &[4], 1))])).unwrap();
    // Rounding each half first would give 256.
    let sums = run_whole(
        &cpu(2),
        &module,
        &[Literal::vector(&[256.0f32, 1.0, 0.25, 0.25]).convert(BF16).unwrap()],
    );
    assert!(
        sums.arrays().iter().all(|sum| sum.get_scalar(&[]).unwrap().to_f64() == 258.0),
        "{sums}"
    );
}

#[test]
fn partitioning_for_a_thousand_devices_sends_the_same_few_things() {
    let b = XlaBuilder::on_mesh("m", &Mesh::new([("data", 125), ("model", 8)]).unwrap());
    let parameters: [(&[usize], &[&str]); 3] =
        [(&[250, 8], &["data"]), (&[8, 16], &["", "model"]), (&[16, 8], &["model"])];
    let module = b
        .build(training(
            &b,
            &parameters.map(|(dims, sharding)| b.parameter("p", F32, dims).sharded(sharding)),
        ))
        .unwrap();
    let (cluster, arguments) = (cpu(1000), [0, 1, 2].map(|i| noise(parameters[i].0, i)));
    assert_eq!(collectives(&cluster, &module), ["all-reduce f32[2,8]", "all-reduce f32[32]"]);
    near(
        &xla_eval::evaluate(&module, &arguments).unwrap(),
        &run_whole(&cluster, &module, &arguments),
        Tolerance::new(1e-4, 1e-4),
    )
    .unwrap();
}

#[test]
fn a_search_that_depends_on_its_order_is_not_split() {
    // A NaN displaces the best so far, and the next value displaces the NaN.
    let b = XlaBuilder::on_mesh("m", &Mesh::new([("x", 2)]).unwrap());
    let x = b.parameter("x", F32, &[4]).sharded(&["x"]);
    let initial = [b.constant(f32::NEG_INFINITY), b.constant(0)];
    let [_, place] =
        b.reduce([x, b.iota(S32, &[4], 0)], initial, &[0], |[best, at], [x, index]| {
            let stays = best.gt(x) | (best.eq(x) & at.lt(index));
            [stays.select(best, x), stays.select(at, index)]
        });
    let x = Literal::vector(&[9.0f32, 8.0, f32::NAN, 1.0]);
    assert_eq!(run_whole(&cpu(2), &b.build(place).unwrap(), &[x]), Literal::scalar(3));
}

#[test]
fn integer_terms_are_added_before_they_are_widened() {
    let module = xla_hlo::parse(
        r#"x = s8[2] parameter(0), sharding={devices=[2]<=[2]}
        sum = s8[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        terms = s8[] custom-call(sum), custom_call_target="Sharding", sharding={devices=[2]<=[2] last_tile_dims={unreduced}}
        one = s8[] constant(1)
        ROOT wide = s32[] dot(terms, one), lhs_contracting_dims={}, rhs_contracting_dims={}"#,
    );
    let x = Literal::vector(&[10i8, 10]);
    assert_eq!(run_whole(&cpu(2), &module.unwrap(), &[x]), Literal::scalar(200 - 256));
}

#[test]
fn an_imaginary_initial_value_is_added_once() {
    let module = xla_hlo::parse(
        "add { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT c = c64[] add(a, b) }
        ENTRY main {
          x = c64[2] parameter(0), sharding={devices=[2]<=[2]}
          i = c64[] constant((0, 1))
          ROOT y = c64[] reduce(x, i), dimensions={0}, to_apply=add
        }",
    );
    let value = |text| xla_hlo::parse_literal(text).unwrap();
    let sum = run_whole(&cpu(2), &module.unwrap(), &[value("c64[2] {(1, 0), (2, 0)}")]);
    assert_eq!(sum, value("c64[] (3, 1)"));
}
