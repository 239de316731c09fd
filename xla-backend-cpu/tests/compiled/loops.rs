use expect_test::expect;
use xla_backend_cpu::{DebugOptions, Literal, Stage, client, parse};

use crate::{check, checked};

/// Three rounds of `body`, which makes `next` from the counter `i`, the state `y` and a fixed `m`.
fn looping(state: &str, body: &str) -> String {
    let all = format!("(s32[], {state}, f32[3,3])");
    format!(
        "goes_on {{
           all = {all} parameter(0)
           i = s32[] get-tuple-element(all), index=0
           m = f32[3,3] get-tuple-element(all), index=2
           corner = f32[1,1] slice(m), slice={{[0:1], [2:3]}}
           three = f32[] reshape(corner)
           rounds = s32[] convert(three)
           ROOT more = pred[] compare(i, rounds), direction=LT
         }}
         round {{
           all = {all} parameter(0)
           i = s32[] get-tuple-element(all), index=0
           y = {state} get-tuple-element(all), index=1
           m = f32[3,3] get-tuple-element(all), index=2
           {body}
           one = s32[] constant(1)
           j = add(i, one)
           ROOT again = {all} tuple(j, next, m)
         }}
         ENTRY main {{
           zero = s32[] constant(0)
           y = {state} parameter(0)
           m = f32[3,3] parameter(1)
           first = {all} tuple(zero, y, m)
           last = {all} while(first), condition=goes_on, body=round
           ROOT result = {state} get-tuple-element(last), index=1
         }}"
    )
}

/// The lines of the loop IR from the start of its first loop.
fn inside_the_loop(text: &str) -> String {
    let loops = checked(text, Stage::Loops);
    let function = &loops[loops.find("// while").unwrap()..];
    function[function.find("loop (").unwrap()..].to_owned()
}

#[test]
fn a_tiny_state_that_is_built_in_pieces_stays_in_registers() {
    let rotation = "head = f32[1] slice(y), slice={[0:1]}
                    tail = f32[2] slice(y), slice={[1:3]}
                    square = multiply(head, head)
                    turned = f32[3] concatenate(tail, square), dimensions={0}
                    next = subtract(turned, y)";
    let product = "next = f32[3,3] dot(y, m), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    for (state, body) in [("f32[3]", rotation), ("f32[3,3]", product)] {
        let code = inside_the_loop(&looping(state, body));
        assert!(
            code.lines().all(|line| !line.contains("load") || line.contains("as u8")),
            "{code}"
        );
    }
}

#[test]
fn a_store_at_a_computed_place_replaces_what_registers_held() {
    let body = "turned = f32[3,3] transpose(y), dimensions={1,0}
                sum = add(turned, m)
                row = f32[1,3] slice(y), slice={[2:3], [0:3]}
                updated = f32[3,3] dynamic-update-slice(sum, row, i, i)
                next = f32[3,3] dot(updated, m), lhs_contracting_dims={1}, rhs_contracting_dims={1}";
    assert!(!inside_the_loop(&looping("f32[3,3]", body)).contains("f32x"));
}

#[test]
fn a_tiny_state_that_is_always_taken_whole_stays_a_vector() {
    assert!(inside_the_loop(&looping("f32[8]", "next = add(y, y)")).contains("f32x8 = add"));
}

#[test]
fn a_reducer_may_hold_a_loop_and_a_branch() {
    check(
        "too_large {
           x = f32[] parameter(0)
           limit = f32[] constant(6)
           ROOT more = pred[] compare(x, limit), direction=GT
         }
         halve {
           x = f32[] parameter(0)
           half = f32[] constant(0.5)
           ROOT y = multiply(x, half)
         }
         shrink {
           a = f32[] parameter(0)
           b = f32[] parameter(1)
           product = multiply(a, b)
           total = add(product, b)
           small = f32[] while(total), condition=too_large, body=halve
           rising = pred[] compare(a, b), direction=LT
           ROOT chosen = f32[] conditional(rising, small, b), true_computation=halve, false_computation=halve
         }
         ENTRY main {
           x = f32[9,21] parameter(0)
           one = f32[] constant(1)
           ROOT folded = f32[21] reduce(x, one), dimensions={0}, to_apply=shrink
         }",
        expect![[r#"
            b1 = fusion(b0)  f32[21] folded
                for [21] fold [9]: 1 add, 3 compare, 1 convert, 1 load, 4 multiply, 1 not, 1 select, 1 store
        "#]],
    );
}

#[test]
fn subnormals_are_flushed_and_products_fused_only_on_request() {
    let text = "x = f32[2] parameter(0)\n y = f32[2] parameter(1)\n p = multiply(x, x)\n ROOT r = add(p, y)";
    let arguments =
        [Literal::vector(&[1e-20f32, 4097.0]), Literal::vector(&[0.0f32, -16_785_408.0])];
    let run = |flags: &str| {
        let client = client().with_debug_options(DebugOptions::from_flags(flags).0);
        client.run(&parse(text).unwrap(), &arguments).unwrap().to_vec::<f32>().unwrap()
    };
    assert_eq!(run(""), [1e-20 * 1e-20, 0.0]);
    assert_eq!(run("--xla_cpu_enable_fast_math=true")[1], 1.0);
    if cfg!(target_arch = "x86_64") {
        assert_eq!(run("--xla_cpu_ftz=true"), [0.0, 0.0]);
    }
}
