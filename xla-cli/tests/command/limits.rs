//! What is too large or too deep is refused, and what is just within the limits runs, with little memory and stack.

use std::process::Command;

use xla_literal::npy;

use crate::Desk;

/// Kibibytes of address space and of stack, and seconds of processor time, which end a hang.
const CONFINED: &str = r#"ulimit -v 1000000 && ulimit -s 2048 && ulimit -t 60 && exec "$0" "$@""#;

const EVERY_WAY: [&str; 4] = ["run", "run --backend interpreter", "opt", "graph"];
const RUNS: [&str; 2] = ["run", "run --backend interpreter"];

/// The exit status, unless a signal ended the command, and its standard error.
fn confined(desk: &Desk, line: &str) -> (Option<i32>, String) {
    let mut command = Command::new("sh");
    command.args(["-c", CONFINED, env!("CARGO_BIN_EXE_xla"), "--threads=2"]).args(line.split(' '));
    let output = command.current_dir(&desk.0).env_clear().output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[track_caller]
fn assert_refused(desk: &Desk, line: &str, reason: &str) {
    let (status, errors) = confined(desk, line);
    assert!(status == Some(1) && errors.contains(reason), "{line}: {status:?}, {errors:.500}");
}

#[track_caller]
fn assert_program_refused(program: impl AsRef<[u8]>, ways: &[&str], reason: &str) {
    let desk = Desk::new();
    desk.write("program", program);
    ways.iter().for_each(|way| assert_refused(&desk, &format!("{way} program"), reason));
}

/// Computations from `f0`, which negates, up to `f{levels}`. In `body`, `BELOW` names the one before.
fn tower(levels: usize, body: &str) -> String {
    let base = "never { a = f32[] parameter(0)  b = compare(a, a), direction=NE }
        f0 { a = f32[] parameter(0)  b = negate(a) }";
    (1..=levels).fold(base.to_owned(), |text, level| {
        let body = body.replace("BELOW", &format!("f{}", level - 1));
        format!("{text}\nf{level} {{ a = f32[] parameter(0)\n{body} }}")
    })
}

#[test]
fn a_program_past_a_limit_is_refused_as_it_is_read() {
    let of_shape = |shape: &str| format!("x = {shape} parameter(0)");
    let main = |ty: &str| format!("func.func @main(%x: {ty}) {{ return }}");
    let aliases: String = (1..10_000).map(|n| format!("#a{n} = [#a{}]\n", n - 1)).collect();
    let twice = "b = call(a), to_apply=BELOW\n c = call(b), to_apply=BELOW";
    let loops =
        "b = while(a), condition=never, body=BELOW\n c = while(b), condition=never, body=BELOW";
    for (program, reason) in [
        (of_shape(&format!("f32[{}]", "1,".repeat(65))), "rank 65 is over the limit"),
        (of_shape("f32[4294967296,4294967296]"), "over the limit of 281474976710656 elements"),
        (of_shape(&"(".repeat(100_000)), "nested deeper than the limit of 64"),
        ("x = call(), to_apply={".repeat(17) + &"}".repeat(17), "deeper than the limit of 16"),
        (tower(128, "b = call(a), to_apply=BELOW"), "nested deeper than the limit of 128"),
        (tower(60, twice), "over the limit of 8388608 instructions"),
        (tower(60, loops), "over the limit of 8388608 instructions"),
        (main(&format!("tensor<{}f32>", "1x".repeat(65))), "rank 65 is over the limit"),
        (main(&"tuple<".repeat(100_000)), "deeper than the limit of 64"),
        ("module {".repeat(100_000), "deeper than the limit of 64"),
        (format!("#a0 = 0\n{aliases}"), "deeper than the limit of 64"),
        ("func.func @main() { call @main() : () -> ()\n return }".into(), "calls are recursive"),
    ] {
        assert_program_refused(program, &EVERY_WAY, reason);
    }
}

#[test]
fn a_proto_is_held_to_the_same_limits() {
    let mut module = xla_hlo::parse(&tower(127, "b = call(a), to_apply=BELOW")).unwrap();
    let mut above = module.entry().clone();
    above.map_callees(|_| module.entry_id());
    module.push(above);
    assert_program_refused(xla_proto::encode_module(&module), &EVERY_WAY, "limit of 128");
}

#[test]
fn the_deepest_programs_need_no_more_stack_than_a_thread_has() {
    let desk = Desk::new();
    for body in [
        "b = call(a), to_apply=BELOW",
        "b = map(a), to_apply=BELOW",
        "b = while(a), condition=never, body=BELOW",
        "p = compare(a, a), direction=EQ\n b = conditional(p, a, a), true_computation=BELOW, false_computation=f0",
    ] {
        desk.write("program", tower(127, body));
        for way in RUNS {
            assert_eq!(
                confined(&desk, &format!("{way} program")),
                (Some(0), String::new()),
                "{body}"
            );
        }
    }
}

#[test]
fn a_run_that_needs_too_much_memory_fails() {
    let less =
        "less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = compare(a, b), direction=LT }";
    let spread = |dims: &str| {
        format!("x = f32[] parameter(0)\n y = f32[{dims}] broadcast(x), dimensions={{}}")
    };
    let doubled: String = (1..40)
        .map(|n| format!("c{n} = concatenate(c{0}, c{0}), dimensions={{0}}\n", n - 1))
        .collect();
    for body in [
        "x = f32[100000,100000] parameter(0)".to_owned(),
        "x = f32[1000000000000] iota(), iota_dimension=0".to_owned(),
        format!("c0 = f32[1] constant({{1}})\n{doubled}"),
        spread("2") + "\n z = pad(y, x), padding=0_0_100000000000",
        spread("200000,200000")
            + "\n z = dot(y, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        spread("400000000")
            + "\n z = sort(y), dimensions={0}, to_apply=less\n r = slice(z), slice={[7:8]}",
    ] {
        assert_program_refused(format!("{less}\nmain {{ {body} }}"), &RUNS, "out of ");
    }
    let splat = "func.func @main() -> tensor<1000000000000xf32> {
        %0 = stablehlo.constant dense<1.0> : tensor<1000000000000xf32>
        return %0 : tensor<1000000000000xf32> }";
    assert_program_refused(splat, &RUNS, "out of ");
}

/// The arrays fit. The tables for a transform of prime length do not, and a library allocates those.
#[test]
fn an_allocation_that_cannot_be_refused_does_not_abort() {
    let transform = "x = c64[] parameter(0)
        y = c64[40000003] broadcast(x), dimensions={}
        z = fft(y), fft_type=FFT, fft_length={40000003}";
    assert_program_refused(transform, &["run"], "error: out of memory");
}

#[test]
fn a_file_is_not_taken_at_its_word() {
    let desk = Desk::new();
    let array = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}";
    desk.write("x.npy", [npy::MAGIC, &[1, 0, array.len() as u8, 0], array, &[0; 8]].concat());
    assert_refused(&desk, "run axpy.hlo --input x.npy", "takes 4000000000000 bytes, but 8 remain");

    let tensors =
        br#"{"x":{"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]}}"#;
    desk.write("x.safetensors", [&(tensors.len() as u64).to_le_bytes(), &tensors[..]].concat());
    assert_refused(&desk, "run axpy.hlo --input x.safetensors", "not a valid safetensors file");
}
