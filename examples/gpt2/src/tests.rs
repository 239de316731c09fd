//! A tiny model with random weights, which needs no download.

use std::collections::BTreeSet;

use xla_backend_cpu::{Client, Literal, client};

use crate::{Config, Generator, Gpt2, Options};

const PROMPT: &[u32] = &[3, 14, 15];

fn tiny() -> Gpt2 {
    let config = Config {
        n_layer: 2,
        n_head: 3.try_into().unwrap(),
        n_embd: 24,
        n_positions: 16,
        vocab_size: 50,
        layer_norm_epsilon: 1e-5,
        eos_token_id: None,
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
