use std::fmt::Write;

use xla_backend_cpu::{Literal, client, parse};
use xla_builder::{ElementType, XlaBuilder};

/// Runs a program on a thread with the smallest stack that Rust gives one by default.
fn run_on_small_stack(text: String, argument: Literal) -> Literal {
    let run = move || client().run(&parse(&text).unwrap(), &[argument]).unwrap();
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap()
}

#[test]
fn a_chain_of_100_000_instructions_fits_the_stack() {
    let mut text = "v0 = s32[2,2] parameter(0)\n".to_owned();
    for i in (0..100_000).step_by(2) {
        writeln!(text, "v{} = s32[2,2] reverse(v{i}), dimensions={{0}}", i + 1).unwrap();
        writeln!(text, "v{} = add(v{}, v0)", i + 2, i + 1).unwrap();
    }
    let result = run_on_small_stack(text, Literal::matrix(&[[1, 0], [0, 2]]));
    assert_eq!(result.as_slice::<i32>().unwrap(), [25_001, 50_000, 25_000, 50_002]);
}

#[test]
fn loops_nested_as_deep_as_the_verifier_allows_fit_the_stack() {
    let mut text = "HloModule deep\nstep0 {\n x = s32[] parameter(0)\n one = s32[] constant(1)\n ROOT y = add(x, one)\n}\n\
                    more {\n x = s32[] parameter(0)\n end = s32[] constant(1000)\n ROOT y = pred[] compare(x, end), direction=LT\n}\n".to_owned();
    for depth in 1..xla_hlo::MAX_CALL_DEPTH {
        let inner = format!("while(x), condition=more, body=step{}", depth - 1);
        writeln!(text, "step{depth} {{\n x = s32[] parameter(0)\n ROOT y = s32[] {inner}\n}}")
            .unwrap();
    }
    assert_eq!(run_on_small_stack(text, Literal::scalar(7)).as_slice::<i32>().unwrap(), [1000]);
}

#[test]
fn a_concatenation_may_have_thousands_of_operands_and_empty_ones() {
    let b = XlaBuilder::new("wide");
    let x = b.parameter("x", ElementType::S32, &[2]);
    let parts: Vec<_> = (0..6000).map(|i| x.slice_axis(0, 0..i % 3)).collect();
    let module = b.build(b.concatenate(&parts, 0)).unwrap();
    let result = client().run(&module, &[Literal::vector(&[7, 8])]).unwrap();
    assert_eq!(result.as_slice::<i32>().unwrap(), [7, 7, 8].repeat(2000));
}
