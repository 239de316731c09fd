//! Builds programs as a user would, and checks their values with the evaluator.

use xla_builder::ElementType::{F16, F32, S32, U8};
use xla_builder::{BinaryOp, Literal, ScatterDims, Value, XlaBuilder};
use xla_hlo::parse_literal;
use xla_literal::compare::{Tolerance, near};

fn constant<'b>(b: &'b XlaBuilder, text: &str) -> Value<'b> {
    b.constant(parse_literal(text).unwrap())
}

#[track_caller]
fn check(value: Value<'_>, expected: &str) {
    let module = value.builder().build(value).unwrap();
    assert_eq!(xla_hlo::parse(&module.to_string()).unwrap(), module);
    let actual = xla_eval::evaluate(&module, &[]).unwrap();
    near(&parse_literal(expected).unwrap(), &actual, Tolerance::new(1e-6, 1e-6))
        .unwrap_or_else(|mismatch| panic!("{mismatch}"));
}

fn error(build: impl FnOnce(&XlaBuilder) -> Value<'_>) -> String {
    let b = XlaBuilder::new("wrong");
    b.build(build(&b)).unwrap_err().message
}

#[test]
fn numbers_take_their_partners_type_and_ones_stretch() {
    let b = XlaBuilder::new("test");
    let (column, row) =
        (constant(&b, "s8[2,1] {{1}, {-2}}"), constant(&b, "s8[1,3] {{10, 20, 30}}"));
    check(2 * column + row - 1, "s8[2,3] {{11, 21, 31}, {5, 15, 25}}");
    check(column >> 1, "s8[2,1] {{0}, {-1}}");
    check(
        row.squeeze(0).binary_in_dim(BinaryOp::Subtract, column, &[1]),
        "s8[2,3] {{9, 19, 29}, {12, 22, 32}}",
    );
}

#[test]
fn the_first_mistake_is_reported_at_its_line() {
    let b = XlaBuilder::new("test");
    let x = b.parameter("x", F32, &[2, 3]);
    let (wrong, line) = (x.matmul(x), line!());
    let error = b.build(wrong.softmax(5).reshape(&[7])).unwrap_err();
    assert_eq!((error.location.file(), error.location.line()), (file!(), line));
    assert_eq!(
        error.message,
        "dot: contracting sizes differ: f32[2,3] dimension 1 is 3, f32[2,3] dimension 0 is 2"
    );
}

#[test]
fn mistakes_are_errors_and_not_panics() {
    assert_eq!(error(|b| b.zeros(S32, &[2]) * 0.5), "0.5 is not a value of type s32");
    assert_eq!(error(|b| b.zeros(U8, &[2]) + 256), "256 is not a value of type u8");
    assert!(error(|b| b.zeros(F32, &[2, 3]) + b.zeros(F32, &[3])).contains("differ in rank"));
    assert!(
        error(|b| b.zeros(F32, &[]).argmax(0).take(3, b.tuple(&[])).split::<2>(1)[0])
            .contains("axis 0 is out of range")
    );
    assert!(
        error(|b| b.while_loop(b.constant(0), |x| x.lt(3), |x| x.convert(F32)))
            .contains("the body gives [f32[]]")
    );
    assert!(
        error(|b| b
            .zeros(F32, &[2])
            .reduce(0, &[0], |x, _| x + b.zeros(F32, &[]).exp() + b.parameter("p", F32, &[])))
        .contains("inside a closure")
    );
    assert!(error(|b| b.zeros(F32, &[2]).index_axis(0, -3)).contains("index -3 is out of range"));
    assert!(error(|b| b.zeros(F32, &[2, 0]).squeeze(0)).contains("not of size 1"));
    assert!(error(|b| b.switch(b.constant(0), 0, |_| b.constant(0))).contains("no branches"));
    let escape = |b: &XlaBuilder| {
        let mut inner = None;
        b.for_loop(2, b.constant(0), |i, x| x + *inner.insert(i));
        b.build(inner.unwrap() + 1).unwrap_err().message
    };
    assert_eq!(
        escape(&XlaBuilder::new("wrong")),
        "a value is used outside the closure that made it"
    );
}

#[test]
fn nested_closures_capture_outer_values() {
    let b = XlaBuilder::new("test");
    let (step, limit) = (b.iota(S32, &[2], 0) + 1, b.constant(2) * 2);
    let total = b.for_loop(limit, b.zeros(S32, &[2]), |i, sum| {
        b.if_else((i % 2).eq(0), || sum + step, || b.for_loop(i, sum, |_, sum| sum + step * 10))
    });
    check(total, "s32[2] {42, 84}");
    check(b.switch(b.constant(-1), 3, |i| step * i as i32), "s32[2] {2, 4}");
}

#[test]
fn conveniences_work_along_any_axis() {
    let b = XlaBuilder::new("test");
    let x = constant(&b, "f32[2,3] {{1, 3, 3}, {nan, -inf, 0}}");
    check(x.argmax(-1), "s32[2] {1, 0}");
    check(x.index_axis(1, -1), "f32[2] {3, 0}");
    check(x.argmin(0), "s32[3] {1, 1, 1}");
    check(x.argsort(1), "s32[2,3] {{0, 1, 2}, {1, 2, 0}}");
    check(x.cumsum(1).slice_axis(0, 0..1), "f32[1,3] {{1, 4, 7}}");
    check(x.take(1, constant(&b, "s32[1,2] {{2, 1}}")), "f32[2,1,2] {{{3, 3}}, {{0, -inf}}}");
    check(constant(&b, "f32[2,1] {{1000}, {1000}}").softmax(0), "f32[2,1] {{0.5}, {0.5}}");
    check(constant(&b, "f32[2] {1, 5}").standardize(0, 0.0), "f32[2] {-1, 1}");
    check(b.full(F16, &[1000], 100).reduce_mean(&[0]), "f16[] 100");
    check(constant(&b, "u8[2] {2, 0}").one_hot(3, S32), "s32[2,3] {{0, 0, 1}, {1, 0, 0}}");
    check(
        b.zeros(S32, &[2, 3]).dynamic_update_axis(1, b.constant(2), b.full(S32, &[2, 1], 7)),
        "s32[2,3] {{0, 0, 7}, {0, 0, 7}}",
    );
}

#[test]
fn matmul_broadcasts_batches_and_takes_vectors() {
    let b = XlaBuilder::new("test");
    let (matrix, batch) =
        (constant(&b, "s32[1,2] {{1, 10}}"), constant(&b, "s32[2,2,1] {{{1}, {2}}, {{3}, {4}}}"));
    check(matrix.matmul(batch), "s32[2,1,1] {{{21}}, {{43}}}");
    check(matrix.squeeze(0).matmul(batch), "s32[2,1] {{21}, {43}}");
    check(batch.matmul(matrix), "s32[2,2,2] {{{1, 10}, {2, 20}}, {{3, 30}, {4, 40}}}");
    check(
        batch.convolve(matrix.reshape(&[2, 1, 1]), &[1], &[(0, 1)]),
        "s32[2,2,1] {{{21}, {2}}, {{43}, {4}}}",
    );
}

#[test]
fn sub_builders_and_scatter() {
    let b = XlaBuilder::new("test");
    let sub = b.sub_builder("double");
    let double = sub.build(sub.parameter("x", S32, &[]) * 2).unwrap();
    let x = b.map(&[b.constant(Literal::vector(&[1, 2, 3]))], &double);
    let dims = ScatterDims {
        inserted_window_dims: [0][..].into(),
        scatter_dims_to_operand_dims: [0][..].into(),
        index_vector_dim: 1,
        ..Default::default()
    };
    check(
        b.scatter(x, constant(&b, "s32[3] {1, 1, 9}"), x, dims, |current, update| {
            current * 10 + update
        }),
        "s32[3] {2, 424, 6}",
    );
}

#[test]
fn donated_parameters_pair_with_results_of_their_shape_in_order() {
    let b = XlaBuilder::new("test");
    let [x, y, z] = ["x", "y", "z"].map(|name| b.parameter(name, F32, &[4]).donated());
    b.alias(&[1], 2, &[]);
    let module = b.build(b.tuple(&[x.argmax(0), -z, -x, -y])).unwrap();
    let pairs = module.input_output_alias.iter().map(|alias| (alias.parameter, alias.output[0]));
    assert_eq!(pairs.collect::<Vec<_>>(), [(2, 1), (0, 2), (1, 3)]);

    assert_eq!(error(|b| b.zeros(F32, &[4]).donated()), "only a parameter can be donated");
    assert!(error(|b| b.parameter("x", F32, &[4]).donated().argmax(0)).contains("no f32[4] of"));
}

fn evaluated(body: impl for<'b> FnOnce(&'b XlaBuilder) -> Value<'b>) -> Literal {
    let b = XlaBuilder::new("f");
    xla_eval::evaluate(&b.build(body(&b)).unwrap(), &[]).unwrap()
}

#[test]
fn means_and_normalisations_do_not_overflow_their_type() {
    let halves = |values: &[f32]| Literal::vector(values).convert(F16).unwrap();
    let standard = evaluated(|b| b.constant(halves(&[-400.0, 0.0, 400.0])).standardize(0, 0.0));
    assert_eq!(standard, halves(&[-1.5f32.sqrt(), 0.0, 1.5f32.sqrt()]));
    let even = evaluated(|b| b.zeros(F16, &[1 << 17]).softmax(0).slice_axis(0, 0..1));
    assert_eq!(even, halves(&[0.5f32.powi(17)]));
    assert_eq!(evaluated(|b| b.full(U8, &[300], 200).reduce_mean(&[0])), Literal::scalar(200u8));
    for values in [
        [i64::MAX, i64::MAX, i64::MAX - 1],
        [i64::MIN, i64::MIN, 7],
        [9, -1, -1],
        [-9, 1, 1],
        [1, 1, -1],
    ] {
        let mean = values.iter().map(|&x| i128::from(x)).sum::<i128>() / 3;
        assert_eq!(
            evaluated(|b| b.constant(Literal::vector(&values)).reduce_mean(&[0])),
            Literal::scalar(mean as i64)
        );
    }
}

#[test]
fn dimensions_can_be_indexed_after_a_mistake() {
    let b = XlaBuilder::new("f");
    let x = b.parameter("x", F32, &[2, 3]);
    let y = x.matmul(x);
    let y = y.reshape(&[y.dims()[1], y.dims()[y.rank() - 1]]).softmax(-1).take_along_axis(1, x);
    assert!(b.build(y).unwrap_err().message.contains("f32[2,3]"));
}

#[test]
fn activations_inferred_sizes_and_picking_along_an_axis() {
    let x = Literal::matrix(&[[-1.0f64, 0.0, 2.0], [3.0, 4.0, 5.0]]);
    let picked = evaluated(|b| {
        b.constant(x.clone())
            .relu()
            .take_along_axis(-1, b.constant(Literal::matrix(&[[0, 9], [2, 1]])))
    });
    assert_eq!(picked, Literal::matrix(&[[0.0, 2.0], [5.0, 4.0]]));
    assert_eq!(
        evaluated(|b| b.constant(x.clone()).reshape_inferring(&[-1, 1, 2])).dims(),
        [3, 1, 2]
    );
    let b = XlaBuilder::new("f");
    let error = b.build(b.constant(x).reshape_inferring(&[4, -1])).unwrap_err();
    assert!(error.message.contains("does not divide into [4, -1]"), "{error}");
    let at_one = evaluated(|b| {
        let one = b.constant(1.0);
        b.stack(&[one.gelu(), one.gelu_tanh(), one.silu()], 0)
    });
    for (found, expected) in
        at_one.to_vec::<f64>().unwrap().iter().zip([0.841_344_746, 0.841_191_991, 0.731_058_579])
    {
        assert!((found - expected).abs() < 1e-9, "{found}");
    }
}
