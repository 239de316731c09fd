//! Deploying what JAX exported. `make_fixtures.py` has the functions.

use ndarray::{Array, Array1, Array2, Array3, ArrayView3, Axis, s};
use xla_literal::safetensors;
use xla_model::{Client, Definition, Error, Input, Literal, Model};

const LAYER: &[u8] = include_bytes!("layer.jax");
const PLATFORMS: &[u8] = include_bytes!("platforms.jax");

fn load(file: &[u8]) -> Model {
    Model::new(Definition::read(file).unwrap(), xla_backend_cpu::client())
}

fn waves<D: ndarray::IntoDimension>(dims: D) -> Array<f32, D::Dim> {
    let mut count = 0.0f32;
    Array::from_shape_simple_fn(dims, || {
        count += 1.0;
        (count * 0.731).sin()
    })
}

fn bound_layer() -> Model {
    let mut model = load(LAYER);
    model.bind("dense.w", waves((96, 128))).unwrap();
    model.bind("params/dense/b", waves(128).to_vec()).unwrap();
    model
}

fn check_layer(model: &Model, batch: usize, length: usize) {
    let x = waves((batch, length, 96));
    let outputs = model.call().with("x", &x).run().unwrap();
    let logits: ArrayView3<f32> = outputs.get("logits").unwrap();
    assert_eq!(logits.dim(), (batch, length, 128));
    let rows = x.into_shape_with_order((batch * length, 96)).unwrap();
    let expected: Array2<f32> = rows.dot(&waves((96, 128))) + waves(128);
    let mean: Vec<f32> = outputs.get("mean").unwrap();
    let expected_mean: Array1<f32> = expected.mean_axis(Axis(0)).unwrap();
    let pairs = logits.iter().zip(&expected).chain(mean.iter().zip(&expected_mean));
    pairs.for_each(|(got, want)| assert!((got - want).abs() < 1e-4, "{got} is not {want}"));
}

#[test]
fn inputs_and_outputs_have_jaxs_names() {
    let list = |ports: &[xla_model::Port]| -> Vec<_> {
        ports.iter().map(|port| format!("{} {port}", port.name())).collect()
    };
    assert_eq!(
        list(load(LAYER).inputs()),
        [
            "params['dense']['b'] f32[128]",
            "params['dense']['w'] f32[96,128]",
            "x f32[batch,length,96]"
        ]
    );
    let model = bound_layer();
    assert_eq!(list(model.inputs()), ["x f32[batch,length,96]"]);
    assert_eq!(list(model.outputs()), ["result['logits'] f32[?,?,128]", "result['mean'] f32[128]"]);
}

#[test]
fn threads_call_one_model_at_any_size() {
    let mut model = bound_layer();
    model.set_cache_capacity(3);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let model = &model;
            scope.spawn(move || (1..12).for_each(|i| check_layer(model, 1 + i % 3, thread + i)));
        }
    });
}

#[test]
fn weights_come_from_a_file_and_can_be_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (program, weights) = (folder.path().join("layer"), folder.path().join("weights"));
    let [w, b] = [waves((96, 128)).into_dyn(), waves(128).into_dyn() * 2.0]
        .map(|array| Literal::try_from(array).unwrap());
    let arrays = [("dense.w", &w), ("dense.b", &b), ("step", &Literal::scalar(7))];
    let arrays = arrays.map(|(name, array)| (name.to_owned(), array));
    std::fs::write(&weights, safetensors::to_bytes(arrays).unwrap()).unwrap();
    std::fs::write(&program, LAYER).unwrap();

    let mut model = Model::open(&program).unwrap();
    model.bind_file(&weights).unwrap();
    let zeros = model.run([Array3::<f32>::zeros((1, 1, 96))]).unwrap();
    assert_eq!(zeros.at::<Vec<f32>>(1).unwrap(), b.to_vec::<f32>().unwrap());
    model.bind("dense.b", waves(128)).unwrap();
    check_layer(&model, 1, 1);
}

#[test]
fn a_view_may_have_any_strides() {
    let (model, whole) = (bound_layer(), waves((96, 6, 2)));
    let view = whole.slice(s![.., ..;2, ..]).reversed_axes();
    let dense = view.as_standard_layout();
    let [a, b] = [view.into(), Input::shaped(&[2, 3, 96], dense.as_slice().unwrap())]
        .map(|x| model.run([x]).unwrap());
    assert_eq!(a[..], b[..]);
}

#[test]
fn mistakes_are_told_in_the_models_names() {
    let model = bound_layer();
    let x = waves((2, 3, 96));
    let with = |name, x: Input| model.call().with(name, x).run().unwrap_err();
    let outputs = model.run([&x]).unwrap();
    for (error, words) in [
        (with("y", x.view().into()), "no parameter is named `y`; the parameters are `x`"),
        (
            with("x", waves((2, 96)).into()),
            "(`x`) is f32[batch,length,96], but the array is f32[2,96]",
        ),
        (with("x", x.mapv(f64::from).into()), "but the array is f64[2,3,96]"),
        (with("x", x.as_slice().unwrap().into()), "a slice does not tell its sizes"),
        (with("x", waves((1, 65, 96)).into()), "constraint length <= 64. Expected '- length + 64'"),
        (with("x", waves((0, 1, 96)).into()), "Expected value >= 1 for dimension variable 'batch'"),
        (model.call().run().unwrap_err(), "(`x`) is f32[batch,length,96], but has no input"),
        (model.run([&x, &x]).unwrap_err(), "one too many"),
        (
            load(LAYER).bind("dense.b", &[1f32; 3]).unwrap_err(),
            "f32[128]: 3 elements do not fill it",
        ),
        (outputs.get::<Vec<f32>>("loss").unwrap_err(), "the outputs are `result['logits']`, "),
        (outputs.get::<Vec<i32>>("mean").unwrap_err(), "(`result['mean']`): cannot view f32[128]"),
        (Model::open("no such file").unwrap_err(), "cannot read no such file"),
    ] {
        assert!(error.to_string().contains(words), "{error}");
    }
    check_layer(&model, 2, 3);
}

#[test]
fn an_export_for_several_platforms_takes_the_cpus_code() {
    let outputs = load(PLATFORMS).run([&[2f32, 5.0]]).unwrap();
    assert_eq!(outputs.at::<Vec<f32>>(0).unwrap(), [3.0, 6.0]);
}

#[test]
fn a_slice_settles_one_size() {
    let text = "func.func @main(%x: tensor<?x2xi32>) -> tensor<2x?xi32> {
        %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<?x2xi32>) -> tensor<2x?xi32>
        return %0 : tensor<2x?xi32>
    }";
    let outputs = load(text.as_bytes()).run([&[1, 2, 3, 4, 5, 6]]).unwrap();
    assert_eq!(outputs[0], Literal::matrix(&[[1, 3, 5], [2, 4, 6]]));
}

#[test]
fn hlo_with_tuples_tokens_and_bounds_runs_on_any_client() {
    let text = "pair = (f32[2], s32[]) parameter(0)
        t = token[] parameter(1)
        w = f32[2] parameter(2)
        x = f32[2] get-tuple-element(pair), index=0
        n = s32[] get-tuple-element(pair), index=1
        y = f32[2] multiply(x, w)
        ROOT kept = f32[<=2] set-dimension-size(y, n), dimensions={0}";
    for client in [xla_backend_cpu::client(), Client::interpreter()] {
        let mut model = Model::new(Definition::read(text.as_bytes()).unwrap(), client);
        model.bind("w", &[3f32, 4.0]).unwrap();
        let outputs = model.call().with_next(&[2f32, 5.0]).with_next(&[1]).run().unwrap();
        assert_eq!(outputs[..], [Literal::vector(&[6f32])]);
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    for length in (0..LAYER.len() / 2).step_by(7) {
        assert!(matches!(Definition::read(&LAYER[..length]), Err(Error::File(_))), "{length}");
    }
}

/// With one copy for each size, the packed weights would grow with each.
#[test]
fn sizes_share_the_packed_copy_of_a_constant() {
    let numbers: String =
        waves(256 * 256).iter().map(|x| format!("{:08X}", x.to_bits().swap_bytes())).collect();
    let text = format!(
        "func.func @main(%x: tensor<?x256xf32>) -> tensor<?x256xf32> {{
           %w = stablehlo.constant dense<\"0x{numbers}\"> : tensor<256x256xf32>
           %0 = stablehlo.dot %x, %w : (tensor<?x256xf32>, tensor<256x256xf32>) -> tensor<?x256xf32>
           return %0 : tensor<?x256xf32>
         }}"
    );
    let (definition, client) =
        (Definition::read(text.as_bytes()).unwrap(), xla_backend_cpu::client());
    let mut programs = Vec::new();
    let packed = [100, 110, 120].map(|rows| {
        let mut arguments = definition.arguments();
        arguments.push(waves((rows, 256))).unwrap();
        let (module, values) = definition.specialize(arguments).unwrap();
        let program = client.compile(&module).unwrap();
        for _ in 0..3 {
            client.execute(&program, &[&client.transfer_to_server(&values[0]).unwrap()]).unwrap();
        }
        programs.push(program.clone());
        program.as_local().unwrap().cached_bytes()
    });
    assert!(packed[0] >= 256 * 256 * 4 && packed[2] == packed[0], "{packed:?}");
}

#[test]
fn an_onnx_model_has_an_executable_for_each_size_and_each_value_that_decides_one() {
    let model = load(include_bytes!("best.onnx"));
    assert_eq!(model.inputs()[0].to_string(), "f32[batch,2]");
    let best = |x: &[f32], k: i64| -> Vec<f32> {
        model.call().with("k", &[k]).with("x", x).run().unwrap().get("scores").unwrap()
    };
    assert_eq!(best(&[1.0, 1.0], 1), [33.0]);
    assert_eq!(best(&[1.0, 1.0], 2), [33.0, 22.0]);
    assert_eq!(best(&[1.0, 0.0, 0.0, -1.0], 1), [3.0, -10.0]);
    assert_eq!(best(&[2.0, 0.0], 1), [6.0]);
}
