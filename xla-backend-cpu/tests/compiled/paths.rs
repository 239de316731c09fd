//! The emitters, and the ways round subnormals: each can be forced, and shows that it ran.

#[cfg(target_arch = "x86_64")]
use xla_backend_cpu::Literal;
use xla_backend_cpu::{Client, CompileOptions, DebugOptions, Program, Stage, client, parse};
use xla_jit::Emitter;
#[cfg(target_arch = "x86_64")]
use xla_literal::compare::equal;

fn compile(client: &Client, text: &str, choice: &str) -> xla_backend_cpu::Result<Program> {
    let (debug, _) = DebugOptions::from_flags(&format!("--xla_backend_extra_options={choice}"));
    let options = CompileOptions::default().with_debug_options(debug).with_stage(Stage::Asm);
    client.compile_with(&parse(text).unwrap(), &options)
}

#[cfg(target_arch = "x86_64")]
fn run(client: &Client, program: &Program, x: &Literal) -> Literal {
    let x = client.transfer_to_server(x).unwrap();
    let result = client.execute_with(program, [(&x).into()], &Default::default()).unwrap();
    client.transfer_to_client(&result).unwrap()
}

#[cfg(target_arch = "x86_64")]
fn has_met_subnormals(program: &Program) -> bool {
    let steps = program.as_local().unwrap().steps().unwrap();
    steps.iter().flat_map(|step| &step.ops).any(|op| op == "(met subnormals)")
}

fn squares(length: usize) -> String {
    format!("x = f32[{length}] parameter(0)\n ROOT y = f32[{length}] multiply(x, x)")
}

#[test]
fn the_widest_emitter_is_the_default_but_not_for_little_work() {
    let client = client();
    let uses_zmm = |length, choice| {
        let program = compile(&client, &squares(length), choice).unwrap();
        program.as_local().unwrap().stage_text(Stage::Asm).unwrap().contains("zmm")
    };
    let has_avx512 = Emitter::default() == Emitter::Avx512;
    #[cfg(target_arch = "x86_64")]
    assert_eq!(has_avx512, is_x86_feature_detected!("avx512vl"));
    assert_eq!(uses_zmm(1000, ""), has_avx512);
    assert!(!uses_zmm(30, ""));
    assert!(!has_avx512 || !uses_zmm(1000, "emitter=avx2"));
    assert_eq!(compile(&client, &squares(1000), "emitter=avx512").is_ok(), has_avx512);

    let refusal = compile(&client, &squares(8), "emitter=avx").err().unwrap().to_string();
    assert!(refusal.contains("`emitter` cannot be `avx`; choose from avx512, avx2"), "{refusal}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn only_subnormals_make_a_kernel_take_its_detour() {
    let (client, text) = (client(), squares(1000));
    let program = compile(&client, &text, "subnormals=watch").unwrap();
    let check = |scale: f32| {
        let x: Vec<f32> = (1..=1000).map(|i| i as f32 * scale).collect();
        let expected = Literal::vector(&x.iter().map(|x| x * x).collect::<Vec<_>>());
        (0..6)
            .for_each(|_| equal(&expected, &run(&client, &program, &Literal::vector(&x))).unwrap());
    };
    check(0.37);
    assert!(!has_met_subnormals(&program));
    check(3.7e-22);
    assert!(has_met_subnormals(&program));
    check(0.37);
}

/// A filter whose state decays into the subnormal range, where rounding keeps it for good.
#[cfg(target_arch = "x86_64")]
fn ringing(rounds: usize) -> String {
    format!(
        "HloModule ringing
        condition {{
          s = (s32[], f32[70]) parameter(0)
          i = s32[] get-tuple-element(s), index=0
          n = s32[] constant({rounds})
          ROOT c = pred[] compare(i, n), direction=LT
        }}
        body {{
          s = (s32[], f32[70]) parameter(0)
          i = s32[] get-tuple-element(s), index=0
          y = f32[70] get-tuple-element(s), index=1
          one = s32[] constant(1)
          j = s32[] add(i, one)
          pole = f32[] constant(0.99)
          poles = f32[70] broadcast(pole), dimensions={{}}
          z = f32[70] multiply(y, poles)
          ROOT t = (s32[], f32[70]) tuple(j, z)
        }}
        ENTRY main {{
          x = f32[70] parameter(0)
          zero = s32[] constant(0)
          first = (s32[], f32[70]) tuple(zero, x)
          ROOT last = (s32[], f32[70]) while(first), condition=condition, body=body
        }}"
    )
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_long_loop_changes_ways_during_its_first_run() {
    let client = client();
    let x: Vec<f32> = (0..70).map(|i| 1.7 * i as f32 - 50.0).collect();
    for (rounds, meets_subnormals) in [(0, false), (3001, false), (10_000, true), (30_000, true)] {
        let last: Vec<f32> = x.iter().map(|&x| (0..rounds).fold(x, |y, _| y * 0.99)).collect();
        let expected =
            Literal::tuple([Literal::scalar(rounds as i32), Literal::vector(&last)]).unwrap();
        for way in ["watch", "direct", "detour"] {
            let program = compile(&client, &ringing(rounds), &format!("subnormals={way}")).unwrap();
            equal(&expected, &run(&client, &program, &Literal::vector(&x))).unwrap();
            assert_eq!(has_met_subnormals(&program), meets_subnormals && way == "watch");
        }
    }
}
