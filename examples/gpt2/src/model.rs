//! The network.

use std::collections::BTreeMap;

use serde::Deserialize;
use xla_builder::ElementType::{F32, S32};
use xla_builder::{BuildError, Literal, Module, Value, XlaBuilder};

/// What we need of a model's `config.json`.
#[derive(Debug, Deserialize)]
pub struct Config {
    /// The number of blocks.
    pub n_layer: usize,
    /// The attention heads in each block.
    pub n_head: std::num::NonZeroUsize,
    /// The width of the residual stream.
    pub n_embd: usize,
    /// The most tokens in a text.
    pub n_positions: usize,
    /// The number of different tokens.
    pub vocab_size: u32,
    /// Is added to the variance in layer normalisation.
    pub layer_norm_epsilon: f64,
    /// The token that ends a text.
    pub eos_token_id: Option<u32>,
}

/// A trained model.
#[derive(Debug)]
pub struct Gpt2 {
    /// Its sizes.
    pub config: Config,
    /// Its arrays, under names such as `h.0.attn.c_attn.weight`.
    pub weights: BTreeMap<String, Literal>,
}

impl Gpt2 {
    /// The program that reads `count` more tokens of a text of up to `capacity`, and picks the
    /// next.
    ///
    /// It takes the tokens, the position of the first, the weights, and each block's cached keys
    /// and values. It gives the next token, then the new cache in the old one's memory.
    pub fn step(
        &self,
        count: usize,
        capacity: usize,
        temperature: f64,
    ) -> Result<Module, BuildError> {
        let Config { n_layer, n_head, n_embd, .. } = self.config;
        let b = XlaBuilder::new("gpt2");
        let tokens = b.parameter("tokens", S32, &[count]);
        let start = b.parameter("start", S32, &[]);
        let weights = self.weights.iter().map(|(name, array)| {
            (name.as_str(), b.parameter_of_shape(name, array.shape()).convert(F32))
        });
        let network = Network { b: &b, config: &self.config, weights: weights.collect(), start };
        let cache_dims = [n_head.get(), capacity, n_embd / n_head];
        let mut cache: Vec<_> = (0..n_layer)
            .map(|_| ["keys", "values"].map(|name| b.parameter(name, F32, &cache_dims).donated()))
            .collect();

        let next = sample(network.logits(tokens, &mut cache), temperature);
        b.build(b.tuple(&[&[next], cache.as_flattened()].concat()))
    }
}

struct Network<'b> {
    b: &'b XlaBuilder,
    config: &'b Config,
    weights: BTreeMap<&'b str, Value<'b>>,
    /// How many tokens the cache holds already.
    start: Value<'b>,
}

impl<'b> Network<'b> {
    /// A score for each token that could follow `tokens`, whose keys and values join the cache.
    fn logits(&self, tokens: Value<'b>, cache: &mut [[Value<'b>; 2]]) -> Value<'b> {
        let embeddings = self.weight("wte.weight");
        let places = self.weight("wpe.weight").dynamic_slice_axis(0, self.start, tokens.size(0));
        let mut x = embeddings.take(0, tokens) + places;
        for (block, cache) in cache.iter_mut().enumerate() {
            let name = |part| format!("h.{block}.{part}");
            let qkv = self.linear(self.norm(x, &name("ln_1")), &name("attn.c_attn"));
            x += self.linear(self.attend(qkv, cache), &name("attn.c_proj"));
            let hidden = self.linear(self.norm(x, &name("ln_2")), &name("mlp.c_fc"));
            x += self.linear(gelu(hidden), &name("mlp.c_proj"));
        }
        embeddings.matmul(self.norm(x.index_axis(0, -1), "ln_f"))
    }

    /// Causal self-attention, of the new tokens to every token up to themselves.
    fn attend(&self, qkv: Value<'b>, [keys, values]: &mut [Value<'b>; 2]) -> Value<'b> {
        let (count, heads, width) = (qkv.size(0), keys.size(0), keys.size(2));
        let [queries, new_keys, new_values] =
            qkv.split(-1).map(|x| x.reshape(&[count, heads, width]).swap_axes(0, 1));
        *keys = keys.dynamic_update_axis(1, self.start, new_keys);
        *values = values.dynamic_update_axis(1, self.start, new_values);

        let scores = queries.matmul(keys.swap_axes(1, 2)) / (width as f64).sqrt();
        let index = |dimension| self.b.iota(S32, &scores.dims(), dimension);
        let is_visible = index(2).le(self.start + index(1));
        let attention = is_visible.select(scores, f64::NEG_INFINITY).softmax(-1);
        attention.matmul(*values).swap_axes(0, 1).reshape(&[count, heads * width])
    }

    fn linear(&self, x: Value<'b>, layer: &str) -> Value<'b> {
        let y = x.matmul(self.weight(&format!("{layer}.weight")));
        y + self.weight(&format!("{layer}.bias")).broadcast_like(y)
    }

    fn norm(&self, x: Value<'b>, layer: &str) -> Value<'b> {
        let [scale, offset] = ["weight", "bias"]
            .map(|part| self.weight(&format!("{layer}.{part}")).broadcast_like(x));
        x.standardize(-1, self.config.layer_norm_epsilon) * scale + offset
    }

    fn weight(&self, name: &str) -> Value<'b> {
        let missing = || self.b.fail(format!("the model has no array named {name}"));
        self.weights.get(name).copied().unwrap_or_else(missing)
    }
}

fn gelu(x: Value<'_>) -> Value<'_> {
    0.5 * x * (1.0 + (0.797_884_56 * (x + 0.044_715 * x * x * x)).tanh())
}

/// Draws from `softmax(logits / temperature)`, by taking the best after adding Gumbel noise.
fn sample(mut logits: Value<'_>, temperature: f64) -> Value<'_> {
    if temperature > 0.0 {
        let uniform = logits.builder().rng_uniform(logits.scalar_like(0), 1, &logits.dims());
        logits -= temperature * (-uniform.log()).log();
    }
    logits.argmax(0)
}
