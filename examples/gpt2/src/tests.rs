//! A tiny model with random weights, which needs no download.

use std::collections::BTreeSet;

use xla_backend_cpu::{Client, Literal, client};
use xla_builder::ElementType::F32;
use xla_builder::XlaBuilder;

use crate::weights::Matrix;
use crate::{Activation, Config, Generator, Gpt2, Options, Precision, perplexity};

const PROMPT: &[u32] = &[3, 14, 15];

fn tiny() -> Gpt2 {
    let config = Config {
        n_layer: 2,
        n_head: 3.try_into().unwrap(),
        n_embd: 24,
        n_positions: 16,
        vocab_size: 50,
        eos_token_id: None,
        ..Config::default()
    };
    let block: [(_, &[_]); _] = [
        ("ln_1", &[24]),
        ("attn.c_attn", &[24, 72]),
        ("attn.c_proj", &[24, 24]),
        ("ln_2", &[24]),
        ("mlp.c_fc", &[24, 96]),
        ("mlp.c_proj", &[96, 24]),
    ];
    let others: [(_, &[_]); _] = [("wte", &[50, 24]), ("wpe", &[16, 24]), ("ln_f", &[24])];
    let layers = (0..2).flat_map(|i| block.map(|(name, dims)| (format!("h.{i}.{name}"), dims)));
    let mut state = 1u32;
    let mut random = |dims: &[usize], scale: f32| {
        let values = (0..dims.iter().product()).map(|_: usize| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            scale * state as i32 as f32 / i32::MAX as f32
        });
        Literal::from_vec(dims, values.collect()).unwrap()
    };
    let mut model = Gpt2 { config, weights: Default::default() };
    for (name, dims) in layers.chain(others.map(|(name, dims)| (name.to_owned(), dims))) {
        model.weights.insert(format!("{name}.weight"), random(dims, 1.0));
        model.weights.insert(format!("{name}.bias"), random(&dims[dims.len() - 1..], 0.1));
    }
    model
}

fn greedy(new_tokens: usize) -> Options {
    Options { new_tokens, temperature: 0.0, seed: 0 }
}

fn generate(client: &Client, model: &Gpt2, prompt: &[u32], options: Options) -> Vec<u32> {
    let mut generator = Generator::new(client, model, prompt, options).unwrap();
    std::iter::from_fn(|| generator.next_token().unwrap()).collect()
}

#[test]
fn cached_decoding_equals_the_evaluator_on_the_whole_text() {
    let (model, mut text) = (tiny(), PROMPT.to_vec());
    for token in generate(&client(), &model, PROMPT, greedy(13)) {
        assert_eq!(generate(&Client::interpreter(), &model, &text, greedy(1)), [token], "{text:?}");
        text.push(token);
    }
    assert_eq!(text.len(), 16);
    assert!(BTreeSet::from_iter(&text[3..]).len() > 3, "too dull to show anything: {text:?}");
}

#[test]
fn the_seed_chooses_the_draws() {
    let draw = |seed| {
        generate(&client(), &tiny(), PROMPT, Options { temperature: 5.0, seed, ..greedy(13) })
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}

#[test]
fn the_text_ends_at_its_end_token() {
    let mut model = tiny();
    let whole = generate(&client(), &model, PROMPT, greedy(13));
    let end = whole.iter().position(|&token| token != whole[0]).unwrap();
    model.config.eos_token_id = Some(whole[end]);
    assert_eq!(generate(&client(), &model, PROMPT, greedy(13)), whole[..end]);
}

#[test]
fn refusals_name_their_cause() {
    let mut model = tiny();
    model.weights.remove("h.1.ln_2.bias");
    for (prompt, new_tokens, cause) in [
        (&[][..], 1, "the prompt is empty"),
        (PROMPT, 14, "3 tokens and 14 new ones are more than the model's limit of 16"),
        (&[50], 1, "not among the model's 50"),
        (PROMPT, 1, "no array named h.1.ln_2.bias"),
    ] {
        let error = Generator::new(&client(), &model, prompt, greedy(new_tokens)).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

fn loss(model: &Gpt2) -> f64 {
    let text: Vec<_> = (0..400).map(|i| i * i % 47).collect();
    perplexity(&client(), model, &text).unwrap().ln()
}

fn scale(model: &mut Gpt2, name: &str, factor: impl Fn(usize) -> f32) {
    let elements = model.weights.get_mut(name).unwrap().as_mut_slice::<f32>().unwrap();
    elements.iter_mut().enumerate().for_each(|(i, x)| *x *= factor(i));
}

#[test]
fn a_narrow_matrix_is_within_half_a_step_of_its_floats() {
    // No weight is over 1.
    for (precision, step) in [(Precision::Int8, 1.0 / 127.0), (Precision::Int4, 1.0 / 8.0)] {
        let (exact, mut model, b) = (tiny(), tiny(), XlaBuilder::new("floats"));
        model.quantize(&client(), precision).unwrap();
        let find = |name: &str| Some(b.constant(model.weights.get(name)?.clone()));
        let matrix = Matrix::new("h.0.mlp.c_proj", find("h.0.mlp.c_proj.weight").unwrap(), find);
        let identity = b.iota(F32, &[96, 96], 0).eq(b.iota(F32, &[96, 96], 1)).convert(F32);
        let floats = client().run(&b.build(matrix.apply(identity)).unwrap(), &[]).unwrap();
        let wanted = exact.weights["h.0.mlp.c_proj.weight"].to_vec::<f32>().unwrap();
        for (got, want) in floats.to_vec::<f32>().unwrap().into_iter().zip(wanted) {
            // The largest of a group may be cut off by a whole step.
            let bound = if want.abs() < 0.75 { 0.501 * step } else { 1.001 * step };
            assert!((got - want).abs() <= bound, "{precision:?}: {got} for {want}");
        }
    }
}

#[test]
fn narrow_weights_decode_as_in_the_evaluator() {
    for precision in [Precision::Bf16, Precision::Int8, Precision::Int4] {
        let mut model = tiny();
        model.quantize(&client(), precision).unwrap();
        let [ours, judge] = [client(), Client::interpreter()]
            .map(|client| generate(&client, &model, PROMPT, greedy(4)));
        assert_eq!(ours, judge, "{precision:?}");
        assert!((loss(&model) / loss(&tiny()) - 1.0).abs() < 0.05, "{precision:?}");
    }
}

#[test]
fn scaling_the_scores_is_scaling_the_queries() {
    let (mut by_setting, mut by_weights) = (tiny(), tiny());
    by_setting.config.scale_attn_by_inverse_layer_idx = true;
    by_setting.config.scale_attn_weights = false;
    for (block, part) in [(0, "weight"), (0, "bias"), (1, "weight"), (1, "bias")] {
        let factor = |i| if i % 72 < 24 { 8f32.sqrt() / (block + 1) as f32 } else { 1.0 };
        scale(&mut by_weights, &format!("h.{block}.attn.c_attn.{part}"), factor);
    }
    assert!((loss(&by_setting) - loss(&by_weights)).abs() < 1e-4);
    assert!((loss(&by_setting) - loss(&tiny())).abs() > 1e-3);
}

#[test]
fn the_activation_and_an_output_layer_of_its_own_are_used() {
    let mut model = tiny();
    model.config.activation_function = Activation::Tanh;
    assert!((loss(&model) - loss(&tiny())).abs() > 1e-3);

    model.config.tie_word_embeddings = false;
    let error = perplexity(&client(), &model, PROMPT).unwrap_err();
    assert!(error.to_string().contains("no array named lm_head.weight"), "{error}");
    model.weights.insert("lm_head.weight".into(), model.weights["wte.weight"].clone());
    scale(&mut model, "lm_head.weight", |_| 0.0);
    assert!((loss(&model) - 50f64.ln()).abs() < 1e-5, "all 50 tokens are as likely");
}
