//! HLO text in and out, and what shape inference and the verifier refuse.

use xla_hlo::*;

const EVERY_OP: &str = include_str!("every_op.hlo");

#[track_caller]
fn refuses(text: &str, reason: &str) {
    let message = parse(text).expect_err(text).message;
    assert!(message.contains(reason), "{message}");
}

#[test]
fn every_op_round_trips_with_its_metadata() {
    let module = parse(EVERY_OP).unwrap();
    verify(&module).unwrap();
    let again = parse(&module.to_string()).unwrap();
    assert_eq!(again, module);
    assert_eq!(again.to_string(), module.to_string());
    let source = again.entry()[again.entry().parameters()[0]].metadata.source.clone().unwrap();
    assert_eq!((&*source.op_name, &*source.file, source.line), ("jit(f)/\"x\"", "café.py", 3));
    verify(&expand_composites(&module).unwrap()).unwrap();
}

#[test]
fn text_is_read_as_people_have_it() {
    let plain = parse("x = f32[2] parameter(0)\n y = negate(x)").unwrap();
    let dumped = "\u{feff}HloModule m, is_scheduled=true\r\n\r\nFileNames\r\n1 \"f.py\"\r\n\r\nFunctionNames\r\n1 \"f\"\r\n\r\n\
        FileLocations\r\n1 {file_name_id=1 function_name_id=1 line=7 column=2}\r\n\r\nStackFrames\r\n1 {file_location_id=1 parent_frame_id=1}\r\n\r\n\
        ENTRY %main.2 (x.1: f32[2]) -> f32[2] { // A comment.\r\n\t%x.1 = f32[2]{0:T(256)S(1)} parameter(0), sharding={devices=[1]<=[1]}\r\n\
        ROOT %y = f32[2]{0} negate(/*index=0*/f32[2]{0} %x.1), backend_config={\"a\":\"}\"}, metadata={stack_frame_id=1}\r\n}\r\n\
        unused { ROOT c = s8[] constant(1) }";
    let module = parse(dumped).unwrap();
    assert_eq!(module, plain);
    let source = module.entry()[module.entry().root()].metadata.source.clone().unwrap();
    assert_eq!((&*source.file, source.line), ("f.py", 7));
}

#[test]
fn repeated_and_awkward_names_print_as_distinct_ones() {
    let (mut module, mut entry) = (Module::new("a b"), Computation::new("ENTRY"));
    let mut emitter = Emitter::new(&mut module, &mut entry);
    for name in ["x", "x", "x.1", "ROOT", "1 = }"] {
        emitter.metadata.name = Some(name.into());
        emitter.constant(&Literal::scalar(1)).unwrap();
    }
    assert_eq!(entry.instruction_names(), ["x", "x.2", "x.1", "_ROOT", "_1____"]);
    module.push(entry);
    assert_eq!(parse(&module.to_string()).unwrap(), module);
}

#[test]
fn an_error_shows_its_line_and_column() {
    let error = parse("x = f32[2] parameter(0)\r\n y = f32[2] add(x, z)").unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 2, column 20: instruction `z` is not defined before this\n  |  y = f32[2] add(x, z)\n  |                    ^"
    );
}

#[test]
fn what_is_left_out_is_refused_by_name() {
    refuses("c = f32[100] constant({...})", "xla_dump_large_constants");
    refuses("x = f32[?] parameter(0)", "dynamic shapes");
    refuses(
        "x = f32[2] parameter(0)\n y = frobnicate(x)",
        "`frobnicate` is not a supported opcode",
    );
    refuses("c = s8[] constant(128)", "a value of type s8");
    refuses("c = s8[1000000000000] constant({1})", "needs 1000000000000 entries");
    refuses("x = f32[] parameter(1)", "parameter 0 is missing");
    refuses(&format!("x = {} parameter(0)", "(".repeat(100_000)), "nested deeper");
}

#[test]
fn nothing_that_would_reach_outside_an_array_is_accepted() {
    for (instruction, reason) in [
        ("slice(x), slice={[0:5], [0:1]}", "[0:5] is not a range"),
        ("slice(x), slice={[0:1:0], [0:1]}", "stride 0"),
        ("dynamic-slice(x, i, i), dynamic_slice_sizes={1,4}", "does not fit"),
        ("dynamic-update-slice(x, x, i)", "needs 2 start indices"),
        ("f32[4,2] broadcast(x), dimensions={0,1}", "does not match"),
        ("transpose(x), dimensions={1,1}", "twice"),
        ("f32[13] reshape(x)", "has 12 elements"),
        ("pad(x, zero), padding=0_0_9223372036854775807x0_0", "over the limit"),
        ("pad(x, zero), padding=-3_-3x0_0", "would have size -2"),
        ("f64[4] bitcast-convert(x)", "must be 2"),
        (
            "gather(x, i), offset_dims={0}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=0, slice_sizes={0,3}",
            "must be 1, not 0",
        ),
        (
            "gather(x, i), offset_dims={0}, collapsed_slice_dims={0}, start_index_map={2}, index_vector_dim=0, slice_sizes={1,3}",
            "the rank is 2",
        ),
        ("convolution(x, x), dim_labels=bf_io->bf", "has 3 features"),
        ("fft(x), fft_type=RFFT, fft_length={4}", "must end in [4]"),
        ("topk(x), k=4", "cannot take 4"),
        (
            "reduce(x, zero), dimensions={0}, to_apply={ p = f32[] parameter(0) }",
            "takes 1 parameters, but is given 2",
        ),
        ("f32[3,4] negate(x)", "is declared as f32[3,4]"),
    ] {
        refuses(
            &format!(
                "x = f32[4,3] parameter(0)\n i = s32[] parameter(1)\n zero = f32[] constant(0)\n y = {instruction}"
            ),
            reason,
        );
    }
}

#[test]
fn the_verifier_catches_what_unchecked_pushes_can_do() {
    let verify_with = |instr: fn(InstrId) -> Instr| {
        let mut entry = Computation::new("main");
        let one = entry.push(Instr::new(Op::constant(1), &[], Shape::scalar(ElementType::S32)));
        entry.push(instr(one));
        let mut module = Module::new("m");
        module.push(entry);
        verify(&module).unwrap_err().reason
    };
    assert_eq!(
        verify_with(|one| Instr::new(Op::Copy, &[one], Shape::Token)),
        "copy gives s32[], but its shape is token[]"
    );
    assert_eq!(
        verify_with(|_| Instr::new(Op::Copy, &[InstrId::from_u32(1)], Shape::Token)),
        "operand v1 is not defined before it"
    );
    assert_eq!(
        verify_with(|_| Instr::new(Op::Call(ComputationId::from_u32(0)), &[], Shape::Token)),
        "computation0 is not defined before its caller"
    );
    refuses(
        "HloModule m, input_output_alias={ {}: (0, {}) }\n x = f32[2] parameter(0)\n y = f64[2] convert(x)",
        "different sizes",
    );
    let chain: String = (1..=MAX_CALL_DEPTH)
        .map(|i| format!("c{i} {{ r = call(), to_apply=c{} }}\n", i - 1))
        .collect();
    refuses(&format!("c0 {{ r = s8[] constant(0) }}\n{chain}"), "nested deeper");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let links: String = (1..100_000).map(|i| format!("v{i} = negate(v{})\n", i - 1)).collect();
    let module = parse(&format!("v0 = f32[2] parameter(0)\n{links}")).unwrap();
    verify(&module).unwrap();
    assert_eq!(module.to_string().lines().count(), 100_004);
}

#[test]
fn damaged_text_is_an_error_or_a_valid_module() {
    let mut accepted = 0;
    let damaged = EVERY_OP
        .match_indices(|c: char| c.is_ascii_digit() || "{}(),=\"".contains(c))
        .step_by(3)
        .zip(["0", "", "7", "99999999999999999", "{"].iter().cycle());
    damaged.for_each(|((at, _), replacement)| {
        if let Ok(module) =
            parse(&format!("{}{replacement}{}", &EVERY_OP[..at], &EVERY_OP[at + 1..]))
        {
            verify(&module).unwrap();
            accepted += 1;
        }
    });
    assert!(accepted > 0);
}

#[test]
fn a_few_lines_cannot_stand_for_a_vast_program() {
    let lines = |first: &str, count, line: fn(usize, usize) -> String| {
        (1..=count).fold(first.to_owned(), |text, n| text + "\n" + &line(n, n - 1))
    };
    let calls = |levels| {
        lines("f0 { a = s32[] parameter(0) }", levels, |n, below| {
            format!(
                "f{n} {{ a = s32[] parameter(0) b = call(a), to_apply=f{below} c = call(b), to_apply=f{below} }}"
            )
        })
    };
    parse(&calls(20)).unwrap();
    refuses(&calls(60), "f22, with its calls and tuples written out, is over the limit");

    let tuples = lines("t0 = s32[] parameter(0)", 18, |n, below| {
        format!("t{n} = tuple(t{below}, t{below})")
    });
    parse(&tuples).unwrap();
    refuses(&lines(&tuples, 20, |n, _| format!("c{n} = copy(t18)")), "over the limit of 8388608");
}

#[test]
fn an_attribute_is_passed_over_only_where_it_cannot_change_the_result() {
    let x = "x = f32[2,2] parameter(0)\n y =";
    parse(&format!("{x} sine(x), result_accuracy={{mode=highest}}, control-predecessors={{x}}"))
        .unwrap();
    for (text, key) in [
        (format!("{x} triangular-solve(x, x), lower=true, unit_diagnal=true"), "unit_diagnal"),
        (format!("{x} dot(x, x), sparsity_config={{lhs={{sparsity=2x4}}}}"), "sparsity_config"),
        (format!("{x} negate(x), dimensions={{0}}"), "dimensions"),
        (format!("{x} f32[] custom-call(x), custom_call_target=\"f\", literal=s32[]"), "literal"),
        (format!("HloModule m, colour=red\n{x} negate(x)"), "colour"),
        (format!("main {{ {x} negate(x) }}, colour=red"), "colour"),
    ] {
        refuses(&text, &format!("attribute `{key}` is not supported"));
    }
    refuses(&format!("{x} compare(x, x), direction=LT, order=WEAK"), "found `WEAK`");
}

#[test]
fn an_operand_may_be_an_element_of_a_tuple() {
    let tuple = "t = (s32[], (s32[2,2]{0,1}, s32[])) parameter(0)";
    let short =
        parse(&format!("{tuple}\n b = s32[4] bitcast(%t#1#0)\n r = tuple(s32[] %t#0, b)")).unwrap();
    let long = parse(&format!(
        "{tuple}\n i = get-tuple-element(t), index=1\n m = s32[2,2]{{0,1}} get-tuple-element(i), index=0
         b = s32[4] bitcast(m)\n n = get-tuple-element(t), index=0\n r = tuple(n, b)"
    ));
    assert_eq!(short, long.unwrap());
    refuses(&format!("{tuple}\n r = copy(t#2)"), "no tuple element 2");
}

/// XLA's lexer reserves some words, reads `-0` as an integer and floats through `f64`, and counts empty rows.
#[test]
fn what_xla_would_misread_is_written_another_way() {
    let module = parse(
        "token = f32[2] constant({-0, 7.038531e-26})\n __x = s8[2,0] constant({})\n inf = c64[] constant((1, -0))",
    );
    let module = module.unwrap();
    let text = module.to_string();
    for line in [
        "_token = f32[2] constant({-0.0, 7.038530691851209e-26})",
        " _x = s8[2,0] constant({{}, {}})",
        "_inf = c64[] constant((1, -0.0))",
    ] {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(parse(&text).unwrap(), module);
}
