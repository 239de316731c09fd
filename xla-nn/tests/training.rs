//! Training as a user would, with values that were worked out by hand.

use xla_backend_cpu::client;
use xla_builder::{ElementType::F32, Literal, Value};
use xla_nn::{
    Init, Key, Optimizer, Parameters, Scope, Trainer, average_pool, binary_cross_entropy,
    cross_entropy, max_pool, mean_squared_error,
};

fn evaluate(
    inputs: &[&Literal],
    body: impl for<'b> FnOnce(&Scope<'b>, &[Value<'b>]) -> Value<'b>,
) -> Vec<f32> {
    Parameters::default().apply(&client(), inputs, body).unwrap().to_vec().unwrap()
}

#[track_caller]
fn expect_near(found: &[f32], expected: &[f32], tolerance: f32) {
    assert!(
        found.len() == expected.len()
            && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance),
        "{found:?}"
    );
}

#[test]
fn two_steps_of_each_optimiser_on_a_square() {
    for (optimizer, expected) in [
        (Optimizer::sgd(0.1), 0.64),
        (Optimizer::sgd(0.1).with_momentum(0.5), 0.54),
        (Optimizer::sgd(0.1).with_weight_decay(1.0), 0.49),
        (Optimizer::sgd(0.1).with_clipping(1.0), 0.8),
        (Optimizer::adamw(0.1), 0.798_519),
    ] {
        let mut trainer = Trainer::new(&client(), optimizer, |s, _| {
            s.parameter("w", &[], Init::Constant(1.0)).pow(2)
        });
        assert_eq!(trainer.step(&[]).unwrap(), 1.0);
        trainer.step(&[]).unwrap();
        trainer.set_learning_rate(0.0);
        trainer.step(&[]).unwrap();
        expect_near(
            &trainer.parameters().unwrap().get("w").unwrap().to_vec().unwrap(),
            &[expected],
            2e-6,
        );
    }
}

#[test]
fn each_step_and_each_call_has_its_own_random_numbers() {
    let losses = |seed| {
        let mut trainer = Trainer::new(&client(), Optimizer::sgd(0.0), |s, _| {
            s.key().unwrap().uniform(&[]) - s.key().unwrap().uniform(&[])
        })
        .with_seed(seed);
        [(); 3].map(|()| trainer.step(&[]).unwrap())
    };
    let mut all = [&losses(0)[..], &losses(1), &[0.0]].concat();
    assert_eq!(all[..3], losses(0));
    all.sort_by(f32::total_cmp);
    all.dedup();
    assert_eq!(all.len(), 7);
}

#[test]
fn draws_have_their_distributions() {
    let moments = evaluate(&[&Literal::scalar(7)], |_, seed| {
        let [first, second, third] = Key::new(seed[0]).split();
        let (uniform, normal, coin) = (
            first.uniform(&[1 << 20]),
            second.normal(&[1 << 20]),
            third.bernoulli(0.3, &[1 << 20]),
        );
        let terms = [
            uniform,
            uniform * uniform,
            normal,
            normal * normal,
            normal.pow(4) / 3.0,
            uniform * normal,
            coin.convert(F32),
        ];
        seed[0].builder().stack(&terms, 0).reduce_mean(&[1])
    });
    expect_near(&moments, &[0.5, 1.0 / 3.0, 0.0, 1.0, 1.0, 0.0, 0.3], 0.01);
}

#[test]
fn losses_are_right_at_zero_and_far_from_it() {
    let (logits, labels) =
        (Literal::matrix(&[[0.0f32, 0.0], [1000.0, -1000.0]]), Literal::vector(&[0u8, 1]));
    expect_near(
        &evaluate(&[&logits, &labels], |_, x| cross_entropy(x[0], x[1])),
        &[1_000.346_6],
        1e-3,
    );
    assert!(evaluate(&[&logits, &labels], |_, x| cross_entropy(x[0], x[1] + 1))[0].is_nan());
    let slopes = evaluate(&[&logits], |_, x| {
        x[0].builder().grad(x[0], |x| binary_cross_entropy(x, x.full_like(1)))
    });
    expect_near(&slopes, &[-0.125, -0.125, 0.0, -0.25], 1e-7);
    let error = Parameters::default()
        .apply(&client(), &[&logits], |_, x| mean_squared_error(x[0], x[0].slice_axis(1, 0..1)));
    assert!(error.unwrap_err().to_string().contains("differ in dimensions"));
}

#[test]
fn layers_compute_what_they_say() {
    let x = Literal::from_vec(&[1, 5, 1], vec![1.0f32, 2.0, 3.0, 4.0, 5.0]).unwrap();
    assert_eq!(evaluate(&[&x], |s, x| max_pool(s.dropout(x[0], 0.5), &[2])), [2.0, 4.0]);
    assert_eq!(evaluate(&[&x], |_, x| average_pool(x[0], &[2])), [1.5, 3.5]);
    let array = |dims: &[usize], values: &[f32]| Literal::from_slice(dims, values).unwrap();
    let mut arrays = vec![
        ("c.weight".to_owned(), array(&[3, 1, 1], &[100.0, 10.0, 1.0])),
        ("c.bias".into(), array(&[1], &[0.5])),
    ];
    for (name, weight) in [("query", 0.0), ("key", 1.0), ("value", 1.0), ("out", 2.0)] {
        arrays.extend([
            (format!("a.{name}.weight"), array(&[1, 1], &[weight])),
            (format!("a.{name}.bias"), array(&[1], &[0.0])),
        ]);
    }
    arrays.push(("n.weight".into(), array(&[5], &[11f32.sqrt(); 5])));
    let parameters: Parameters = arrays.into_iter().collect();
    let run = |network: for<'b> fn(&Scope<'b>, &[Value<'b>]) -> Value<'b>| {
        parameters.apply(&client(), &[&x], network).unwrap().to_vec().unwrap()
    };
    assert_eq!(run(|s, x| s.convolution("c", x[0], 1, &[3], 2)), [12.5, 234.5, 450.5]);
    // With no query, a position takes the mean of what it sees.
    expect_near(&run(|s, x| s.attention("a", x[0], 1, true)), &[2.0, 3.0, 4.0, 5.0, 6.0], 1e-5);
    expect_near(&run(|s, x| s.rms_norm("n", x[0].reshape(&[5]))), &[1.0, 2.0, 3.0, 4.0, 5.0], 1e-5);
}

/// The next token is the one before the last, which only attention can know.
fn copying<'b>(s: &Scope<'b>, batch: &[Value<'b>]) -> Value<'b> {
    let places = batch[0].builder().iota(batch[0].element_type(), &batch[0].dims(), 1);
    let x = s.embedding("tokens", batch[0], 4, 16) + s.embedding("places", places, 3, 16);
    let x = x + s.attention("attention", s.layer_norm("norm", x), 2, true);
    cross_entropy(
        s.dense("out", s.dropout(x, 0.05), 4).slice_axis(1, 1..3),
        batch[0].slice_axis(1, 0..2),
    )
}

#[test]
fn a_transformer_learns_is_saved_and_goes_on() {
    let tokens = |count: i32| {
        Literal::from_vec(
            &[count as usize, 3],
            (0..count).flat_map(|n| [n % 4, n / 4 % 4, n / 16]).collect(),
        )
        .unwrap()
    };
    let (all, mut trainer) = (tokens(64), Trainer::new(&client(), Optimizer::adamw(0.02), copying));
    let losses: Vec<_> = (0..150).map(|_| trainer.step(&[&all]).unwrap()).collect();
    assert!(losses[0] > 1.0 && losses[149] < 0.05, "{losses:?}");
    assert!(trainer.step(&[&tokens(10)]).unwrap() < 0.2);
    // A batch that does not fit costs nothing but its error.
    assert!(trainer.step(&[&Literal::scalar(1.0f32)]).is_err());

    let folder = tempfile::tempdir().unwrap();
    let (path, trained) = (folder.path().join("model.safetensors"), trainer.parameters().unwrap());
    trained.save(&path).unwrap();
    let unwritable: Parameters = [("pair", Literal::tuple([]).unwrap())].into_iter().collect();
    assert!(unwritable.save(&path).unwrap_err().to_string().contains("model.safetensors"));
    assert_eq!(
        (Parameters::load(&path).unwrap(), folder.path().read_dir().unwrap().count()),
        (trained.clone(), 1)
    );
    assert!(trainer.with_parameters(trained.clone()).step(&[&all]).unwrap() < 0.1);
    assert_eq!(trained, Parameters::load(&path).unwrap());
}

#[test]
fn parameters_that_do_not_fit_are_named() {
    let x = Literal::matrix(&[[1.0f32, 2.0]]);
    let error = |name: &str| {
        let trainer =
            Trainer::new(&client(), Optimizer::sgd(0.1), |s, x| s.dense("d", x[0], 1).reshape(&[]));
        trainer
            .with_parameters([(name, x.clone())].into_iter().collect())
            .step(&[&x])
            .unwrap_err()
            .to_string()
    };
    assert!(error("d.weight").contains("`d.weight` is f32[1,2], but the network needs f32[2, 1]"));
    assert!(error("d.kernel").contains("no parameter named `d.kernel`"));
    let missing = Parameters::default()
        .apply(&client(), &[&x], |s, x| s.dense("d", x[0], 1))
        .unwrap_err()
        .to_string();
    assert!(
        missing.contains(file!()) && missing.contains("no parameter named `d.weight`"),
        "{missing}"
    );
}
