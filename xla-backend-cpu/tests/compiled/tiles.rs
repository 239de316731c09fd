//! Operands of products that never exist whole: narrow weights, and attention's scores.

use xla_backend_cpu::Stage;

use super::checked;

/// Checks the results, and gives the plan and the size of its temporaries in KiB.
fn planned(text: &str) -> (String, usize) {
    let plan = checked(&format!("ENTRY main {{ {text} }}"), Stage::Buffers);
    let bytes = plan.split_once("arena: ").unwrap().1.split(' ').next().unwrap();
    (plan.clone(), bytes.parse::<usize>().unwrap() >> 10)
}

/// Ways to make `w`, an `f32[1024,520]`, with or without a transpose.
const WEIGHTS: [&str; 7] = [
    "p = bf16[1024,520] parameter(1)  w = f32[1024,520] convert(p)",
    "p = f8e4m3fn[520,1024] parameter(1)  t = f32[520,1024] convert(p)  w = transpose(t), dimensions={1,0}",
    "p = s8[1024,520] parameter(1)  s = f32[520] parameter(2)  c = f32[1024,520] convert(p)
     b = f32[1024,520] broadcast(s), dimensions={1}  w = multiply(c, b)",
    // Two to a byte, in groups of 32 with a scale each, along either dimension of the stored array.
    "p = u8[520,32,16] parameter(1)  s = f32[520,32] parameter(2)  k = u8[] constant(4)
     ks = u8[520,32,16] broadcast(k), dimensions={}  low = remainder(p, ks)  high = shift-right-logical(p, ks)
     both = concatenate(low, high), dimensions={2}  c = f32[520,32,32] convert(both)
     b = f32[520,32,32] broadcast(s), dimensions={0,1}  m = multiply(c, b)  t = f32[520,1024] reshape(m)
     w = transpose(t), dimensions={1,0}",
    "p = u8[32,16,520] parameter(1)  s = f32[32,520] parameter(2)  k = u8[] constant(4)
     ks = u8[32,16,520] broadcast(k), dimensions={}  low = remainder(p, ks)  high = shift-right-logical(p, ks)
     both = concatenate(low, high), dimensions={1}  c = f32[32,32,520] convert(both)
     b = f32[32,32,520] broadcast(s), dimensions={0,2}  m = multiply(c, b)  w = f32[1024,520] reshape(m)",
    "p = u8[520,512,1] parameter(1)  k = u8[] constant(4)  ks = u8[520,512,1] broadcast(k), dimensions={}
     low = and(p, ks)  high = shift-right-logical(p, ks)  both = concatenate(low, high), dimensions={2}
     t = u8[520,1024] reshape(both)  c = f32[520,1024] convert(t)  w = transpose(c), dimensions={1,0}",
    // One layer of a stack.
    "p = s8[3,1024,520] parameter(1)  i = s32[] parameter(2)  o = s32[] constant(0)
     layer = dynamic-slice(p, i, o, o), dynamic_slice_sizes={1,1024,520}  r = s8[1024,520] reshape(layer)
     w = f32[1024,520] convert(r)",
];

#[test]
fn a_few_rows_read_narrow_weights_in_one_loop() {
    for (weights, rows) in WEIGHTS.iter().flat_map(|weights| [1, 3, 8].map(|rows| (weights, rows)))
    {
        let (plan, kibibytes) = planned(&format!(
            "x = f32[{rows},1024] parameter(0)  {weights}
             ROOT y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        ));
        assert!(kibibytes == 0 && !plan.contains("tiles"), "{weights}\n{plan}");
    }
}

#[test]
fn a_consumer_does_not_take_those_rows_apart() {
    let (plan, _) = planned(&format!(
        "x = f32[8,1024] parameter(0)  {}
         y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}  ROOT z = add(y, y)",
        WEIGHTS[2].replace("520", "4096")
    ));
    assert!(!plan.contains("tiles"), "{plan}");
}

#[test]
fn many_rows_widen_a_tile_at_a_time() {
    for weights in WEIGHTS {
        let (plan, kibibytes) = planned(&format!(
            "x = f32[1024,12] parameter(0)  {weights}
             ROOT y = dot(w, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}"
        ));
        assert!(kibibytes < 600, "{weights}\n{plan}");
    }
}

#[test]
fn a_layer_of_a_stack_is_multiplied_where_it_lies() {
    for (ty, rows) in [("f32", 1), ("f32", 20), ("bf16", 1), ("bf16", 20)] {
        let (plan, kibibytes) = planned(&format!(
            "x = f32[{rows},300] parameter(0)  stack = {ty}[5,300,400] parameter(1)  i = s64[] parameter(2)
             o = s64[] constant(0)  layer = dynamic-slice(stack, i, o, o), dynamic_slice_sizes={{1,300,400}}
             r = {ty}[300,400] reshape(layer)  w = f32[300,400] convert(r)
             ROOT y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        ));
        assert!(kibibytes == 0 && plan.contains("matmul"), "{plan}");
    }
}

/// Scores `s` of 2 heads and 601 tokens, a prime, and `p`, which is made from them row by row.
const SCORES: &str = "q = f32[601,2,6] parameter(0)  k = f32[601,2,6] parameter(1)  v = f32[601,2,5] parameter(2)
    s = dot(q, k), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={2}
    i = s32[601,601] iota(), iota_dimension=0  j = s32[601,601] iota(), iota_dimension=1
    causal = compare(i, j), direction=GE  mask = pred[2,601,601] broadcast(causal), dimensions={1,2}
    bias = f32[2,601] parameter(3)  biases = f32[2,601,601] broadcast(bias), dimensions={0,2}
    masked = select(mask, s, biases)  zero = f32[] constant(0)
    top = reduce(masked, zero), dimensions={2}, to_apply=most  tops = f32[2,601,601] broadcast(top), dimensions={0,1}
    p = subtract(masked, tops)  total = reduce(p, zero), dimensions={2}, to_apply=sum
    o = dot(p, v), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={0}";

#[test]
fn scores_exist_a_few_rows_at_a_time() {
    let (plan, kibibytes) = planned(&format!("{SCORES}  ROOT t = tuple(o, total, top)"));
    assert!(kibibytes < 1000 && plan.matches("times {").count() == 2, "{plan}");
}

#[test]
fn a_sum_over_the_queries_leaves_only_the_heads_to_cut() {
    let (plan, _) = planned(&format!(
        "{SCORES}  seen = reduce(p, zero), dimensions={{1}}, to_apply=sum  ROOT t = tuple(o, seen)"
    ));
    assert!(plan.contains("\n2 times {"), "{plan}");
}

#[test]
fn scores_that_are_wanted_stay_whole() {
    let (plan, _) = planned(&format!("{SCORES}  ROOT t = tuple(o, p)"));
    assert!(!plan.contains("tiles("), "{plan}");
}
