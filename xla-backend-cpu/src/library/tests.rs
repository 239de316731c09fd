//! Each kernel against the evaluator, on one thread and on three.

use parking_lot::Mutex;
use xla_hlo::{ArrayShape, ElementType, Literal, Module, Op, Scalar};
use xla_literal::compare::{Tolerance, equal, near};

use super::*;
use crate::graph::SortKey;

fn noise(index: usize) -> u64 {
    let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}

/// Sums of these are exact in any order.
fn small_integer(index: usize) -> Scalar {
    let part = |index| (noise(index) % 7) as f64 - 3.0;
    Scalar::Complex(num_complex::Complex::new(part(index), part(index + 999)))
}

fn awkward_number(index: usize) -> Scalar {
    let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, 1.0, f64::NAN, -f64::NAN];
    Scalar::Float(
        special.get(noise(index) as usize % 400).copied().unwrap_or_else(|| spread(index).to_f64()),
    )
}

fn spread(index: usize) -> Scalar {
    Scalar::Float((noise(index) % 300_000) as f64 / 1000.0 - 130.0)
}

fn plan(
    module: &Module,
    key: Option<SortKey>,
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let entry = module.entry();
    let root = &entry[entry.root()];
    let shapes: Vec<&ArrayShape> = root.operands.iter().map(|&id| entry[id].array()).collect();
    let view = View::dense;
    match &root.op {
        Op::Dot(attributes) => {
            dot(attributes, &view(shapes[0]), &view(shapes[1]), &view(root.array()), context)
        }
        Op::Convolution(attributes) => {
            convolution(attributes, shapes[0], &view(shapes[1]), root.array(), context)
        }
        Op::Sort { dimension, .. } => sort(&shapes, *dimension, key, context),
        Op::TopK { k, largest } => top_k(shapes[0], *k, *largest, context),
        Op::Fft { kind, lengths } => fft(*kind, lengths, shapes[0], root.array()),
        _ => None,
    }
}

/// Runs the root of `text`, whose operands are its parameters, with the first as any sort's key.
fn check_with(
    text: &str,
    key: Option<SortKey>,
    value: impl Fn(usize) -> Scalar,
    tolerance: Option<Tolerance>,
) {
    let module = xla_hlo::parse(text).unwrap_or_else(|error| panic!("{error}"));
    let signature = module.signature();
    let arguments = signature.parameters.iter().enumerate().map(|(number, shape)| {
        let values = (number * 1_000_003..).map(&value);
        Literal::from_scalars(shape.as_array().unwrap().clone(), values).unwrap()
    });
    let arguments: Vec<_> = arguments.collect();
    let expected = xla_eval::evaluate(&module, &arguments).unwrap();
    let identities: Vec<_> = arguments.iter().map(|_| Identity::new()).collect();
    let inputs = arguments.iter().zip(&identities);
    let mut inputs: Vec<_> =
        inputs.map(|(x, identity)| Input { bytes: x.bytes(), identity: Some(identity) }).collect();
    inputs.extend(key.map(|_| inputs[0]));
    let numbers: Vec<_> = arguments[0].scalars().map(Scalar::to_f64).collect();

    let contexts = [1, 3].map(|threads| Context::new(xla_gemm::Threads::new(threads)));
    // The second run in a context is the one that caches.
    let results = [0, 1, 1].map(|context| {
        let context = &contexts[context];
        let kernel = plan(&module, key, context).expect("the library covers it");
        let stale = |shape: &ArrayShape| {
            Literal::from_scalars(shape.clone(), std::iter::repeat(Scalar::Signed(77)))
        };
        let mut arrays: Vec<_> =
            signature.result.arrays().into_iter().map(|shape| stale(shape).unwrap()).collect();
        let finished = Mutex::new(0);
        let epilogue = |rows: Range<usize>, columns: Range<usize>| {
            *finished.lock() += rows.len() * columns.len()
        };
        let outcome = kernel.run(Call {
            inputs: &inputs,
            outputs: &mut arrays
                .iter_mut()
                .map(|array| array.bytes_mut().unwrap())
                .collect::<Vec<_>>(),
            scratch: bytemuck::cast_slice_mut(&mut vec![
                u128::MAX;
                kernel.scratch_bytes().div_ceil(16)
            ]),
            context,
            cancel: &false.into(),
            epilogue: kernel.epilogue_columns().and(Some(&epilogue)),
            less: Some(&|a, b| numbers[a] < numbers[b]),
        });
        outcome.unwrap();
        assert!(
            kernel.epilogue_columns().is_none() || *finished.lock() == arrays[0].scalars().len(),
            "{text}"
        );
        Literal::from_arrays(&signature.result, arrays).unwrap()
    });
    let outcome = tolerance.map_or_else(
        || equal(&expected, &results[0]),
        |within| near(&expected, &results[0], within),
    );
    outcome.unwrap_or_else(|mismatch| panic!("{mismatch}\n{text}"));
    assert!(
        results.iter().all(|result| *result == results[0]),
        "threads or caching changed bits of\n{text}"
    );
}

fn check_contraction(lhs: &str, rhs: &str, result: &str, op: &str, attributes: &str) {
    let text = format!(
        "a = {lhs} parameter(0)\n b = {rhs} parameter(1)\n c = {result} {op}(a, b), {attributes}"
    );
    check_with(&text, None, small_integer, Some(Tolerance::new(0.0, 0.0)));
}

#[test]
fn dots_take_any_dimension_numbers() {
    let types = [
        ("f32", "f32"),
        ("f64", "f64"),
        ("bf16", "bf16"),
        ("f16", "f32"),
        ("s8", "s32"),
        ("c64", "c64"),
        ("c128", "c128"),
    ];
    for (ty, result) in types {
        let check = |lhs, rhs, dims, attributes| {
            check_contraction(
                &format!("{ty}[{lhs}]"),
                &format!("{ty}[{rhs}]"),
                &format!("{result}[{dims}]"),
                "dot",
                attributes,
            );
        };
        let plain = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";
        check("20,30", "30,40", "20,40", plain);
        check("2,0", "0,3", "2,3", plain);
        check("2,3", "3,0", "2,0", plain);
        check("20,30", "30", "20", plain);
        let tangled = "lhs_batch_dims={2}, rhs_batch_dims={1}, lhs_contracting_dims={3,0}, rhs_contracting_dims={0,3}";
        check("3,4,2,5,6", "5,2,7,3,3", "2,4,6,7,3", tangled);
    }
}

#[test]
fn convolutions_take_any_layout_and_groups() {
    let check = |input, kernel, result, attributes| {
        check_contraction(input, kernel, result, "convolution", attributes)
    };
    let same = "window={size=3x3 pad=1_1x1_1}, dim_labels=";
    let [forward, channels_first, of_input] =
        ["b01f_01io->b01f", "bf01_oi01->bf01", "b01f_01oi->b01f"]
            .map(|labels| format!("{same}{labels}"));
    check("f32[2,9,8,5]", "f32[3,3,5,20]", "f32[2,9,8,20]", &forward[..]);
    check("bf16[2,5,9,8]", "bf16[20,5,3,3]", "bf16[2,20,9,8]", &channels_first);
    check("s8[2,9,8,20]", "s8[3,3,5,20]", "s32[2,9,8,5]", &of_input);
    check(
        "f32[2,9,8,9]",
        "f32[2,9,8,40]",
        "f32[3,3,9,40]",
        "window={size=9x8 pad=1_1x1_1}, dim_labels=f01b_i01o->01bf",
    );
    check(
        "f64[2,7,6]",
        "f64[2,2,12]",
        "f64[2,6,12]",
        "window={size=2}, dim_labels=b0f_0io->b0f, feature_group_count=3",
    );
    check(
        "f32[6,7,2]",
        "f32[2,2,12]",
        "f32[2,6,12]",
        "window={size=2}, dim_labels=b0f_0io->b0f, batch_group_count=3",
    );
    check("f32[3,4]", "f32[4,5]", "f32[3,5]", "dim_labels=bf_io->bf");
}

#[test]
fn convolutions_large_enough_for_the_widest_kernels() {
    for (ty, result) in [("f32", "f32"), ("bf16", "f32"), ("s8", "s32")] {
        let check = |input, kernel, dims, attributes| {
            let [input, kernel] = [input, kernel].map(|dims| format!("{ty}[{dims}]"));
            check_contraction(
                &input,
                &kernel,
                &format!("{result}[{dims}]"),
                "convolution",
                attributes,
            );
        };
        let same = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f";
        check("1,11,10,14", "3,3,14,96", "1,11,10,96", same);
        let of_kernel = "window={size=11x11 pad=1_1x1_1}, dim_labels=f01b_i01o->01bf";
        check("1,11,11,14", "1,11,11,96", "3,3,14,96", of_kernel);
    }
}

#[test]
fn deep_contractions_of_like_terms_do_not_drift() {
    const DEPTH: usize = 1_000_000;
    let inner = "dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}";
    let window = format!("convolution(a, b), window={{size={DEPTH}}}, dim_labels=0bf_0io->0bf");
    for (ty, rest, result, op) in
        [("f32", "", "", inner), ("c64", "", "", inner), ("f32", ",1,1", "1,1,1", &window)]
    {
        let operand = format!("{ty}[{DEPTH}{rest}]");
        let text = format!(
            "a = {operand} parameter(0)\n b = {operand} parameter(1)\n c = {ty}[{result}] {op}"
        );
        let value = |_| Scalar::Complex(num_complex::Complex::new(0.7, 0.1));
        check_with(&text, None, value, Some(Tolerance::new(0.0, 1e-5)));
    }
}

#[test]
fn convolutions_take_any_window() {
    for case in 0..300 {
        let pick = |which: usize, choices: u64| (noise(case * 32 + which) % choices) as i64;
        // Size, stride, low and high padding, base and window dilation, reversal, and the output.
        let [y, x] = [0, 8].map(|at| {
            let [size, stride, base, dilation] =
                [0, 1, 2, 3].map(|which| 1 + pick(at + which, 3 + which as u64 % 2));
            let (low, high) = (pick(at + 4, 7) - 2, pick(at + 5, 7) - 2);
            let room = 12 * base + low + high - (size - 1) * dilation;
            [size, stride, low, high, base, dilation, pick(at + 6, 2), room / stride + 1]
        });
        let both = |field: usize| format!("{}x{}", y[field], x[field]);
        let attributes = format!(
            "window={{size={} stride={} pad={}_{}x{}_{} lhs_dilate={} rhs_dilate={} rhs_reversal={}}}, dim_labels=b01f_01io->b01f",
            both(0),
            both(1),
            y[2],
            y[3],
            x[2],
            x[3],
            both(4),
            both(5),
            both(6)
        );
        let (kernel, result) =
            (format!("f32[{},{},2,3]", y[0], x[0]), format!("f32[1,{},{},3]", y[7], x[7]));
        check_contraction("f32[1,13,13,2]", &kernel, &result, "convolution", &attributes);
    }
}

/// Sorts an array of keys, alone or with a second array.
fn check_sort(
    key: SortKey,
    has_key: bool,
    (dims, dimension): (&str, usize),
    is_alone: bool,
    value: fn(usize) -> Scalar,
) {
    let ty = key.element_type.name();
    let direction = if key.descending { "GT" } else { "LT" };
    let order = if key.total_order { ", type=TOTALORDER" } else { "" };
    let (others, sorted) = match is_alone {
        true => ("", format!("ROOT s = {ty}[{dims}] sort(k)")),
        false => (
            "c = f64[] parameter(2)  d = f64[] parameter(3)",
            format!(
                "v = f64[{dims}] parameter(1)  ROOT s = ({ty}[{dims}], f64[{dims}]) sort(k, v)"
            ),
        ),
    };
    let text = format!(
        "HloModule m
         less {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  {others}
                 ROOT r = pred[] compare(a, b), direction={direction}{order} }}
         ENTRY main {{ k = {ty}[{dims}] parameter(0)  {sorted}, dimensions={{{dimension}}}, to_apply=less }}"
    );
    check_with(&text, has_key.then_some(key), value, None);
}

#[test]
fn sorts_are_stable_in_every_order() {
    use ElementType::*;
    for (case, element_type) in
        [Pred, S8, U8, S16, U32, S64, F16, BF16, F32, F64].into_iter().enumerate()
    {
        for (descending, total_order) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            let key = SortKey {
                element_type,
                descending,
                total_order: total_order && element_type.is_float(),
            };
            for shape in [("4,150", 1), ("2,50,3", 1), ("3,0", 1), ("7", 0)] {
                check_sort(key, true, shape, case.is_multiple_of(2) == descending, awkward_number);
            }
        }
    }
}

#[test]
fn long_rows_and_many_rows_are_shared_among_threads() {
    let key = SortKey { element_type: ElementType::F32, descending: false, total_order: false };
    check_sort(key, true, ("70000", 0), true, spread);
    check_sort(key, true, ("300,60", 1), false, spread);
}

#[test]
fn an_inconsistent_comparator_gives_the_evaluators_order() {
    let key = SortKey { element_type: ElementType::F32, descending: false, total_order: false };
    check_sort(key, false, ("3,301,2", 1), false, awkward_number);
}

#[test]
fn top_k_prefers_the_lower_index() {
    for ty in ["f32", "bf16", "s8", "u64"] {
        for (length, k, largest) in [(3000, 5, true), (700, 100, false), (9, 9, true), (9, 0, true)]
        {
            let text = format!(
                "x = {ty}[7,{length}] parameter(0)\n t = ({ty}[7,{k}], s32[7,{k}]) topk(x), k={k}, largest={largest}"
            );
            check_with(&text, None, awkward_number, None);
        }
    }
}

#[test]
fn fourier_transforms_of_every_kind() {
    for (input, result, kind, lengths) in [
        ("c64[3,12]", "c64[3,12]", "FFT", "12"),
        ("c128[2,3,5,11]", "c128[2,3,5,11]", "IFFT", "3,5,11"),
        ("f32[2,6,9]", "c64[2,6,5]", "RFFT", "6,9"),
        ("c128[2,4,6]", "f64[2,4,10]", "IRFFT", "4,10"),
        ("c64[4]", "f32[7]", "IRFFT", "7"),
        ("f64[3,8]", "c128[3,5]", "RFFT", "8"),
        ("f32[3,1]", "c64[3,1]", "RFFT", "1"),
        ("f32[3,2]", "c64[3,2]", "RFFT", "2"),
        ("c64[3,1]", "f32[3,1]", "IRFFT", "1"),
        ("c64[3,2]", "f32[3,2]", "IRFFT", "2"),
        // Outer axes are transformed with columns across the lanes: whole vectors, tails, every radix.
        ("c64[30,20,12]", "c64[30,20,12]", "FFT", "30,20,12"),
        ("c64[2,16,19]", "c64[2,16,19]", "IFFT", "16,19"),
        ("c128[60,9]", "c128[60,9]", "FFT", "60,9"),
        ("c64[10,141]", "c64[10,141]", "FFT", "10,141"),
        ("c128[14,25,8]", "c128[14,25,8]", "IFFT", "14,25,8"),
        ("f32[24,32]", "c64[24,17]", "RFFT", "24,32"),
        ("c128[18,13]", "f64[18,24]", "IRFFT", "18,24"),
        ("c64[0,4]", "c64[0,4]", "FFT", "4"),
    ] {
        let text = format!(
            "x = {input} parameter(0)\n y = {result} fft(x), fft_type={kind}, fft_length={{{lengths}}}"
        );
        check_with(&text, None, small_integer, Some(Tolerance::new(1e-4, 0.0)));
    }
}
