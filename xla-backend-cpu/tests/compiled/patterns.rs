//! Idioms of NumPy, as JAX writes them, that have a way of their own through the backend.

use xla_backend_cpu::{Literal, Stage, client, parse};
use xla_literal::Scalar;

use super::checked;

fn arg_extreme(ty: &str, direction: &str, worst: &str, nan_wins: &str) -> String {
    format!(
        "pick {{ a = {ty}[] parameter(0)  i = s32[] parameter(1)  b = {ty}[] parameter(2)  j = s32[] parameter(3)
          better = compare(a, b), direction={direction}  nan = compare(a, a), direction=NE  keeps = {nan_wins}
          tie = compare(a, b), direction=EQ  earlier = compare(i, j), direction=LT  first = and(tie, earlier)
          stays = or(keeps, first)  value = select(keeps, a, b)  place = select(stays, i, j)  ROOT t = tuple(value, place) }}
        ENTRY main {{ x = {ty}[4,300] parameter(0)  places = s32[4,300] iota(), iota_dimension=1
          worst = {ty}[] constant({worst})  o = s32[] constant(0)
          both = reduce(x, places, worst, o), dimensions={{1}}, to_apply=pick  ROOT y = get-tuple-element(both), index=1 }}"
    )
}

#[test]
fn argmax_and_argmin_find_the_first_extreme_or_nan() {
    let cases = [
        ("f32", "GT", "-inf"),
        ("f64", "LT", "inf"),
        ("bf16", "GT", "-inf"),
        ("s8", "LT", "127"),
        ("pred", "GT", "false"),
    ];
    for ((ty, direction, worst), nan_wins) in
        cases.into_iter().flat_map(|case| [(case, "or(better, nan)"), (case, "copy(better)")])
    {
        let text = arg_extreme(ty, direction, worst, nan_wins);
        // A reducer in which NaN does not win is not NumPy's, and keeps its order.
        let is_reordered = nan_wins.starts_with("or") || matches!(ty, "s8" | "pred");
        assert_eq!(
            checked(&text, Stage::Fused).matches("fold").count(),
            1 + usize::from(is_reordered),
            "{text}"
        );

        let module = parse(&text).unwrap();
        let value = |i: usize| match (i / 300, i % 300) {
            (0, 77 | 200) => f64::NAN,
            (1, _) => {
                if direction == "GT" {
                    f64::NEG_INFINITY
                } else {
                    f64::INFINITY
                }
            }
            (2, column) => {
                if column % 3 == 0 {
                    -0.0
                } else {
                    0.0
                }
            }
            _ => (i * i % 97) as f64,
        };
        let shape = module.signature().parameters[0].as_array().unwrap().clone();
        let x = [Literal::from_scalars(shape, (0..).map(value).map(Scalar::Float)).unwrap()];
        assert_eq!(
            client().run(&module, &x).unwrap(),
            xla_eval::evaluate(&module, &x).unwrap(),
            "{text}"
        );
    }
}

#[test]
fn stacked_indices_are_never_stored() {
    let indices =
        "x = f32[6,5] parameter(0)  i = s32[40,1] parameter(1)  j = s32[40,1] parameter(2)
        k = negate(j)  ij = concatenate(i, k), dimensions={1}";
    let gathered = checked(
        &format!(
            "ENTRY main {{ {indices}  ROOT y = gather(x, ij), offset_dims={{}}, collapsed_slice_dims={{0,1}},
               start_index_map={{0,1}}, index_vector_dim=1, slice_sizes={{1,1}} }}"
        ),
        Stage::Fused,
    );
    assert_eq!(gathered.matches("for [").count(), 1, "{gathered}");
    let scattered = checked(
        &format!(
            "ENTRY main {{ {indices}  v = f32[40] parameter(3)  ROOT y = scatter(x, ij, v), update_window_dims={{}},
               inserted_window_dims={{0,1}}, scatter_dims_to_operand_dims={{1,0}}, index_vector_dim=1, to_apply=sum }}"
        ),
        Stage::Fused,
    );
    assert!(scattered.contains("for [40]: 1 add, 2 load, 1 store"), "{scattered}");
}

#[test]
fn convolutions_with_one_output_feature() {
    for (window, kind) in [
        ("size=12 pad=7_9 lhs_dilate=5", "convolution("),
        ("size=12 pad=11_-2 rhs_reversal=1", "fold"),
    ] {
        let text = format!(
            "ENTRY main {{ x = f32[2,50,3] parameter(0)  w = f32[12,3,1] parameter(1)
               ROOT y = convolution(x, w), window={{{window}}}, dim_labels=b0f_0io->b0f }}"
        );
        let plan = checked(&text, Stage::Fused);
        assert!(plan.contains(kind) && !plan.contains("bounds-test"), "{plan}");
    }
}

#[test]
fn many_columns_are_joined_a_few_rows_at_a_time() {
    let columns: Vec<_> = (0..70).map(|number| format!("c{number}")).collect();
    let parameters = columns
        .iter()
        .enumerate()
        .map(|(number, name)| format!("{name} = f32[1000,1] parameter({number})\n"));
    let text = format!(
        "ENTRY main {{ {} ROOT y = concatenate({}), dimensions={{1}} }}",
        parameters.collect::<String>(),
        columns.join(", ")
    );
    assert!(checked(&text, Stage::Fused).contains("in 4 tiles"));
}

#[test]
fn division_by_a_constant_and_of_long_integers_is_exact() {
    for ty in ["s8", "u16", "s32", "u32", "s64", "u64"] {
        for divisor in [
            "constant(1)",
            "constant(3)",
            "constant(8)",
            "constant(49)",
            "constant(127)",
            "parameter(1)",
        ] {
            let text = format!(
                "x = {ty}[3000] parameter(0)  d = {ty}[] {divisor}  ds = {ty}[3000] broadcast(d), dimensions={{}}
                 q = divide(x, ds)  r = remainder(x, ds)  ROOT t = tuple(q, r)"
            );
            let module = parse(&text).unwrap();
            // Multiples of the divisors and their neighbours, beside each power of two and of either sign.
            let value = |i: i128| {
                ((1i128 << (i / 45)) / 18669 * 18669 + i % 45 / 2 * 49 - 539 + i % 3 - 1)
                    * (1 - i % 2 * 2)
            };
            let argument = |shape: &xla_shape::Shape| {
                let values = (0..).map(|i| Scalar::Signed(value(i) as i64));
                Literal::from_scalars(shape.as_array().unwrap().clone(), values).unwrap()
            };
            let arguments: Vec<_> = module.signature().parameters.iter().map(argument).collect();
            assert_eq!(
                client().run(&module, &arguments).unwrap(),
                xla_eval::evaluate(&module, &arguments).unwrap(),
                "{text}"
            );
        }
    }
}

#[test]
fn powers_that_a_float_can_hold_are_exact() {
    let cases = (2..40u128).flat_map(|base| {
        (0..54).map_while(move |n| Some((base, n, base.checked_pow(n).filter(|&x| x < 1 << 53)?)))
    });
    let columns: (Vec<_>, Vec<_>, Vec<_>) = cases
        .flat_map(|(base, n, power)| {
            [
                (base as f64, f64::from(n), power as f64),
                ((base * base) as f64, f64::from(n) / 2.0, power as f64),
            ]
        })
        .collect();
    let module = parse(&format!(
        "x = f64[{0}] parameter(0)  y = f64[{0}] parameter(1)  ROOT z = power(x, y)",
        columns.0.len()
    ))
    .unwrap();
    let powers =
        client().run(&module, &[Literal::vector(&columns.0), Literal::vector(&columns.1)]).unwrap();
    assert_eq!(powers.as_slice::<f64>().unwrap(), columns.2);
}
