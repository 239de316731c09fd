//! Programs on disk, each in a folder with its inputs and its right results.

use std::fs::{File, read_to_string};
use std::path::{Path, PathBuf};

use xla_literal::compare::near;
use xla_literal::{Shape, npz};
use xla_tests::{Fixture, Literal, Module, Tolerance, parse};

struct Case {
    folder: PathBuf,
    module: Module,
    /// A tuple of them all.
    arguments: Literal,
    expected: Literal,
}

fn load(collection: &str, name: &str) -> Case {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(collection).join(name);
    let read = |file: &str, shape: &Shape| {
        let arrays = npz::read(File::open(folder.join(file)).unwrap()).unwrap();
        assert_eq!(arrays.len(), shape.arrays().len());
        let typed = arrays.into_iter().zip(shape.arrays());
        let typed = typed.map(|((_, array), shape)| array.into_literal_as(shape.element_type()));
        Literal::from_arrays(shape, typed.collect::<Result<_, _>>().unwrap()).unwrap()
    };
    let module = parse(&read_to_string(folder.join("module.hlo")).unwrap()).unwrap();
    let signature = module.signature();
    let arguments = read("inputs.npz", &Shape::tuple(signature.parameters).unwrap());
    let expected = read("expected.npz", &signature.result);
    Case { folder, module, arguments, expected }
}

/// A program of a kind that XLA:CPU has got wrong.
fn hard_case(name: &str) {
    let Case { module, arguments, expected, .. } = load("hard-cases/reports", name);
    let arguments = arguments.as_tuple().unwrap();
    for disabled in [Vec::new(), xla_service::pass_names(None)] {
        let fixture = Fixture::local().disable_passes(disabled);
        fixture.expect_near(&module, arguments, &expected, Tolerance::default());
    }
}

/// A whole JAX program, with the results that XLA:CPU recorded. `tolerances.txt` has a line for
/// each: absolute, relative.
fn program(name: &str) {
    let Case { folder, module, arguments, expected } = load("programs", name);
    let bounds = read_to_string(folder.join("tolerances.txt")).unwrap();
    let bounds: Vec<f64> = bounds.split_whitespace().map(|bound| bound.parse().unwrap()).collect();
    for disabled in [&[][..], &["algsimp", "inline", "constant_folding", "cse"]] {
        for client in Fixture::local().disable_passes(disabled.iter().copied()).clients() {
            let result = client.run(&module, arguments.as_tuple().unwrap()).unwrap();
            for (i, (want, got)) in expected.arrays().into_iter().zip(result.arrays()).enumerate() {
                let outcome = near(want, got, Tolerance::new(bounds[2 * i], bounds[2 * i + 1]));
                outcome.unwrap_or_else(|fault| panic!("result {i}, without {disabled:?}: {fault}"));
            }
        }
    }
}

macro_rules! tests {
    ($check:ident: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            $check(stringify!($name));
        }
    )*};
}

tests! { hard_case:
    atan2_of_equal_zeros convolution_of_padding_only f64_narrows_in_one_rounding maximum_keeps_nan
    negative_pad_before_window overflow_is_not_cancelled square_wraps_negative
    subnormal_is_not_zero update_overlaps_its_source
}

tests! { program:
    cnn_gradient conjugate_gradient crc32 graph_network_gradient k_means kv_cache_decode
    lstm_gradient mixture_of_experts quantized_mlp spectral_poisson transformer_gradient viterbi
}
