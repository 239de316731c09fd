//! Programs whose cost once could grow with the square of their size. Plans show that it does not.

use xla_backend_cpu::Stage;

use super::checked;

/// The plan of the body of a loop, in which `body` makes `y` from `x`, an `f32[500,8]`, in round `i`.
fn round(body: &str) -> String {
    let state = "(s32[], f32[500,8])";
    let text = format!(
        "same {{ p = {state} parameter(0)  ROOT x = get-tuple-element(p), index=1 }}
        bump {{ p = {state} parameter(0)  i = get-tuple-element(p), index=0  x = get-tuple-element(p), index=1
          o = s32[] constant(0)  row = dynamic-slice(x, i, o), dynamic_slice_sizes={{1,8}}  twice = add(row, row)
          ROOT y = dynamic-update-slice(x, twice, i, o) }}
        maybe {{ p = {state} parameter(0)  i = get-tuple-element(p), index=0  n = s32[] constant(5)
          late = compare(i, n), direction=GT  ROOT y = conditional(late, p, p), true_computation=bump, false_computation=same }}
        more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  n = s32[] constant(20)
          ROOT go = compare(i, n), direction=LT }}
        step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
          o = s32[] constant(0)  one = s32[] constant(1)  next = add(i, one)  bit = and(i, one)  zero = f32[] constant(0)
          {body}  ROOT t = tuple(next, y) }}
        ENTRY main {{ x = f32[500,8] parameter(0)  o = s32[] constant(0)  s = tuple(o, x)
          end = while(s), condition=more, body=step  ROOT y = get-tuple-element(end), index=1 }}"
    );
    let plan = checked(&text, Stage::Fused);
    plan.rsplit_once("\n{\n").unwrap().1.to_owned()
}

#[track_caller]
fn assert_touches_little(plan: &str) {
    let copies_array = plan.lines().any(|line| line.contains("copy(") && line.starts_with("    "));
    assert!(!copies_array && !plan.contains("for [4000]") && !plan.contains("for [500"), "{plan}");
    assert!(plan.matches("copy(").count() <= 1, "{plan}");
}

#[test]
fn conditionals_in_a_row_and_nested_update_in_place() {
    assert_touches_little(&round(
        "a = conditional(bit, s, s), branch_computations={same, bump}  p = tuple(next, a)
         b = conditional(bit, p, p), branch_computations={bump, same}  q = tuple(i, b)
         y = conditional(bit, q, q), branch_computations={maybe, same}",
    ));
}

#[test]
fn a_row_of_a_formula_is_read_before_the_update() {
    let formulas = [
        "square = multiply(x, x)  f = subtract(x, square)",
        "f = pad(x, zero), padding=1_1x0_0",
        "f = concatenate(x, x), dimensions={0}",
    ];
    for formula in formulas {
        assert_touches_little(&round(&format!(
            "{formula}  row = dynamic-slice(f, next, o), dynamic_slice_sizes={{1,8}}
             blank = f32[1,8] broadcast(zero), dimensions={{}}  cleared = dynamic-update-slice(x, blank, next, o)
             y = dynamic-update-slice(cleared, row, i, o)"
        )));
    }
}

#[test]
fn a_sum_with_one_row_set_adds_that_row() {
    assert_touches_little(&round(
        "zeros = f32[500,8] broadcast(zero), dimensions={}  row = f32[1,8] iota(), iota_dimension=1
         sparse = dynamic-update-slice(zeros, row, i, o)  y = add(x, sparse)",
    ));
}

#[test]
fn suffixes_are_one_scan() {
    let plan = checked(
        "times { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = multiply(a, b) }
        ENTRY main { x = f32[3,40] parameter(0)  one = f32[] constant(1)
          ROOT y = reduce-window(x, one), window={size=1x40 pad=0_0x0_39}, to_apply=times }",
        Stage::Fused,
    );
    assert!(plan.contains("for [3] fold [40]") && !plan.contains("bounds-test"), "{plan}");
}

#[test]
fn the_gradient_of_a_large_window_visits_only_the_windows_that_there_are() {
    for (window, windows) in [("size=30x31", "1,1"), ("size=29x27 stride=1x2 pad=0_1x1_0", "3,3")] {
        let text = format!(
            "ge {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=GE }}
            ENTRY main {{ x = f32[30,31] parameter(0)  g = f32[{windows}] parameter(1)  zero = f32[] constant(0)
              ROOT y = select-and-scatter(x, g, zero), window={{{window}}}, select=ge, scatter=sum }}"
        );
        let plan = checked(&text, Stage::Fused);
        assert!(!plan.split_once("f32[30,31] y").unwrap().1.contains("fold"), "{plan}");
    }
}
