//! Nothing depends on the floating-point mode of the caller, who gets it back unchanged.

use std::hint::black_box;

use xla_float_mode::FloatMode;
use xla_hlo::{ElementType, Scalar};
use xla_service::DebugOptions;
use xla_tests::{Fixture, Literal, parse};

/// Each would give zeros if subnormals were flushed: in running, folding, simplifying or a library kernel.
const PROGRAMS: [&str; 5] = [
    "x = f32[2] parameter(0)\n y = add(x, x)",
    "x = f32[2] parameter(0)\n c = f32[2] constant({1e-39, 1e-40})\n y = add(c, c)",
    "x = f32[2] parameter(0)\n w = f64[2] convert(x)\n z = f64[2] subtract(w, w)
     c = f64[] constant(-1e-310)\n b = f64[2] broadcast(c), dimensions={}\n y = add(z, b)",
    "x = f32[2] parameter(0)\n y = c64[2] fft(x), fft_type=RFFT, fft_length={2}",
    "x = f32[2] parameter(0)\n a = f32[2,1,1] reshape(x)\n y = cholesky(a), lower=true",
];

fn tiny() -> Literal {
    Literal::vector(&[1e-39f32, 1e-40])
}

/// Checks that `work` gives the same in both modes.
#[track_caller]
fn same_when_flushing<T: PartialEq + std::fmt::Debug>(work: impl Fn() -> T) -> T {
    let doubled = || black_box(black_box(1e-39f32) * 2.0).to_bits();
    let flushed = FloatMode::FlushSubnormals.run(|| {
        let (before, result) = (doubled(), work());
        assert_eq!(doubled(), before, "the caller's mode is restored");
        result
    });
    assert_eq!(flushed, work());
    flushed
}

#[test]
fn compiling_and_running_locally_or_on_a_server() {
    for text in PROGRAMS {
        let results = same_when_flushing(|| {
            let (module, fixture) = (parse(text).unwrap(), Fixture::everywhere());
            let run = fixture.clients().map(|client| client.run(&module, &[tiny()]).unwrap());
            run.collect::<Vec<_>>()
        });
        assert!(results.iter().flat_map(Literal::scalars).all(Scalar::is_nonzero), "{text}");
    }
}

#[test]
fn the_evaluator_and_the_passes_alone() {
    for text in PROGRAMS {
        same_when_flushing(|| {
            let module = parse(text).unwrap();
            let optimized = xla_service::optimize(&module, &DebugOptions::default()).unwrap();
            (xla_eval::Evaluator::new(&module).run(&[tiny()]).unwrap(), optimized.to_string())
        });
    }
}

#[test]
fn reading_converting_and_printing() {
    let text = "func.func @main() -> tensor<2xf32> {
        %c = stablehlo.constant dense<[1.0e-39, 1.0e-40]> : tensor<2xf32>
        return %c : tensor<2xf32> }";
    let (printed, _) = same_when_flushing(|| {
        let types = [ElementType::F64, ElementType::BF16, ElementType::C64, ElementType::Pred];
        let converted = types.map(|ty| tiny().convert(ty).unwrap());
        let made = [Literal::scalar(1e-39f32), Literal::scalar(1e-310f64)];
        let printed: Vec<_> = made.iter().chain(&converted).map(Literal::to_string).collect();
        (printed, xla_stablehlo::parse_text(text).unwrap())
    });
    assert!(printed[0].contains("1e-39") && printed[1].contains("1e-310"), "{printed:?}");
}

#[test]
fn a_stream_does_not_keep_the_mode_of_whoever_started_its_thread() {
    let client = xla_backend_cpu::client();
    let (send, products) = std::sync::mpsc::channel();
    let stream = client.device().unwrap().stream_pool().borrow_stream();
    FloatMode::FlushSubnormals.run(|| {
        stream.enqueue(move || {
            send.send(black_box(1e-39f32) * 2.0).unwrap();
            Ok(())
        });
    });
    assert!(products.recv().unwrap().is_subnormal());
}
