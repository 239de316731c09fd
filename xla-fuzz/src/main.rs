//! A libFuzzer target for each parser, chosen by `XLA_FUZZ_PARSER`. `cargo xtask fuzz-parser` builds and runs it.
//!
//! Any error is a right answer. A finding is a panic, a crash, a hang, or a result that the evaluator does not share.

#![no_main]

mod findings;
mod mutate;
mod program;

use std::io::Cursor;
use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use xla_hlo::ArrayShape;
use xla_literal::{Bytes, Literal, Scalar, npy, npz, safetensors};
use xla_onnx::OnnxModel;
use xla_stablehlo::{Export, Module, Port};

#[derive(Clone, Copy)]
enum Parser {
    HloText,
    StableHloText,
    StableHloBytecode,
    Proto,
    Onnx,
    Arrays,
}

static PARSER: LazyLock<Parser> =
    LazyLock::new(|| match std::env::var("XLA_FUZZ_PARSER").as_deref() {
        Ok("hlo") => Parser::HloText,
        Ok("mlir") => Parser::StableHloText,
        Ok("mlirbc") => Parser::StableHloBytecode,
        Ok("pb") => Parser::Proto,
        Ok("onnx") => Parser::Onnx,
        Ok("npy") => Parser::Arrays,
        _ => panic!("XLA_FUZZ_PARSER must be hlo, mlir, mlirbc, pb, onnx or npy"),
    });

fuzz_target!(
    init: {
        LazyLock::force(&PARSER);
        findings::survive_panics();
    },
    |input: &[u8]| findings::watch(input, || read(input))
);

fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let input = &buffer[..size];
    let changed = match *PARSER {
        _ if random.u8(..3) == 0 => None,
        Parser::HloText | Parser::StableHloText => mutate::text(input, &mut random),
        Parser::StableHloBytecode | Parser::Proto | Parser::Onnx => {
            mutate::binary(input, &mut random)
        }
        Parser::Arrays => None,
    };
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            buffer[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => fuzzer_mutate(buffer, size, max_size),
    }
});

fn read(input: &[u8]) {
    let text = || String::from_utf8_lossy(input);
    let module = match *PARSER {
        Parser::HloText => accepted(xla_hlo::parse(&text())),
        Parser::StableHloText => accepted(Export::parse_text(&text())).and_then(specialized),
        Parser::StableHloBytecode => accepted(Export::read(input)).and_then(specialized),
        Parser::Proto => accepted(xla_proto::decode_module(input)),
        Parser::Onnx => accepted(OnnxModel::read(input)).and_then(|model| for_small_inputs(&model)),
        Parser::Arrays => return read_arrays(input).iter().for_each(program::exercise_array),
    };
    module.iter().for_each(program::exercise);
}

/// With 3 for each open size.
fn specialized(export: Export) -> Option<Module> {
    let dims = |port: &Port| port.sizes().iter().map(|size| size.fixed().unwrap_or(3)).collect();
    let dims: Vec<Vec<_>> = export.inputs().iter().map(dims).collect();
    let program = export.specialize(&dims.iter().map(Vec::as_slice).collect::<Vec<_>>());
    accepted(program).map(|program| program.module)
}

/// With 3 for each open size, and small numbers for the elements, which may be sizes.
fn for_small_inputs(model: &OnnxModel) -> Option<Module> {
    let input = |port: &Port| {
        let dims: Vec<_> = port.sizes().iter().map(|size| size.fixed().unwrap_or(3)).collect();
        let shape = ArrayShape::new(port.element_type(), &dims).ok();
        let shape = shape.filter(|shape| shape.element_count() < 1 << 16)?;
        Literal::from_scalars(shape, [1, 2, 0, -1].into_iter().cycle().map(Scalar::Signed)).ok()
    };
    let inputs: Vec<_> = model.inputs().iter().map(input).collect::<Option<_>>()?;
    accepted(model.specialize(&inputs.iter().collect::<Vec<_>>()))
}

fn read_arrays(input: &[u8]) -> Vec<Literal> {
    let plain = accepted(npy::read(input)).into_iter();
    let zipped = accepted(npz::read(Cursor::new(input))).into_iter().flatten();
    let bytes = Bytes::from_owner(input.to_vec());
    let tensors = accepted(safetensors::read(bytes)).into_iter().flatten();
    let arrays = plain.chain(zipped.map(|(_, array)| array)).map(|array| array.literal);
    arrays.chain(tensors.map(|(_, array)| array)).collect()
}

/// An error is displayed, as that is code too.
fn accepted<T>(outcome: Result<T, impl ToString>) -> Option<T> {
    outcome.map_err(|error| std::hint::black_box(error.to_string())).ok()
}
