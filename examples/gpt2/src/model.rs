//! The network.

use std::collections::BTreeMap;

use anyhow::ensure;
use xla_builder::ElementType::{F32, S32};
use xla_builder::{BuildError, Literal, Module, Value, XlaBuilder};

use crate::Config;
use crate::weights::Matrix;

/// A trained model.
#[derive(Debug)]
pub struct Gpt2 {
    /// Its settings.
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
        let b = XlaBuilder::new("gpt2");
        let tokens = b.parameter("tokens", S32, &[count]);
        let network = self.network(b.parameter("start", S32, &[]));
        let mut cache = self.cache(capacity, |name, dims| b.parameter(name, F32, dims).donated());

        let last = network.states(tokens, &mut cache).slice_axis(0, count.saturating_sub(1)..count);
        let next = sample(network.logits(last).squeeze(0), temperature);
        b.build(b.tuple(&[&[next], cache.as_flattened()].concat()))
    }

    /// The program that takes `count` tokens and the weights, and sums the loss of each token after the first.
    pub(crate) fn loss(&self, count: usize) -> Result<Module, BuildError> {
        let b = XlaBuilder::new("gpt2_loss");
        let tokens = b.parameter("tokens", S32, &[count]);
        let network = self.network(b.constant(0));
        let mut cache = self.cache(count - 1, |_, dims| b.zeros(F32, dims));

        let logits = network.logits(network.states(tokens.slice_axis(0, 0..count - 1), &mut cache));
        let following = tokens.slice_axis(0, 1..count).expand_dims(1);
        b.build(-logits.log_softmax(1).take_along_axis(1, following).reduce_sum(&[0, 1]))
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> anyhow::Result<()> {
        let size = self.config.vocab_size;
        let is_known = tokens.iter().all(|&token| token < size);
        ensure!(is_known, "the text has a token that is not among the model's {size}");
        Ok(())
    }

    /// Whether the embeddings are the output layer too.
    pub(crate) fn is_tied(&self) -> bool {
        self.config.tie_word_embeddings && !self.weights.contains_key("lm_head.weight")
    }

    /// Makes a parameter of each weight.
    fn network<'b>(&'b self, start: Value<'b>) -> Network<'b> {
        let (b, weights) = (start.builder(), self.weights.iter());
        let weights =
            weights.map(|(name, array)| (&**name, b.parameter_of_shape(name, array.shape())));
        let output_layer = if self.is_tied() { "wte" } else { "lm_head" };
        Network { b, config: &self.config, weights: weights.collect(), output_layer, start }
    }

    fn cache<'b>(
        &self,
        capacity: usize,
        make: impl Fn(&str, &[usize]) -> Value<'b>,
    ) -> Vec<[Value<'b>; 2]> {
        let Config { n_layer, n_head, n_embd, .. } = self.config;
        let dims = [n_head.get(), capacity, n_embd / n_head];
        (0..n_layer).map(|_| ["keys", "values"].map(|name| make(name, &dims))).collect()
    }
}

struct Network<'b> {
    b: &'b XlaBuilder,
    config: &'b Config,
    weights: BTreeMap<&'b str, Value<'b>>,
    output_layer: &'static str,
    /// How many tokens the cache holds already.
    start: Value<'b>,
}

impl<'b> Network<'b> {
    /// What the blocks make of `tokens`, whose keys and values join the cache.
    fn states(&self, tokens: Value<'b>, cache: &mut [[Value<'b>; 2]]) -> Value<'b> {
        let places = self.floats("wpe.weight").dynamic_slice_axis(0, self.start, tokens.size(0));
        let mut x = self.matrix("wte").take(tokens) + places;
        for (block, cache) in cache.iter_mut().enumerate() {
            let name = |part| format!("h.{block}.{part}");
            let qkv = self.linear(self.norm(x, &name("ln_1")), &name("attn.c_attn"));
            x += self.linear(self.attend(qkv, cache, block), &name("attn.c_proj"));
            let hidden = self.linear(self.norm(x, &name("ln_2")), &name("mlp.c_fc"));
            x += self.linear(self.config.activation_function.of(hidden), &name("mlp.c_proj"));
        }
        x
    }

    /// For each state, a score for each token that could follow.
    fn logits(&self, states: Value<'b>) -> Value<'b> {
        self.matrix(self.output_layer).apply(self.norm(states, "ln_f"))
    }

    /// Causal self-attention, of the new tokens to every token up to themselves.
    fn attend(
        &self,
        qkv: Value<'b>,
        [keys, values]: &mut [Value<'b>; 2],
        block: usize,
    ) -> Value<'b> {
        let (count, heads, width) = (qkv.size(0), keys.size(0), keys.size(2));
        let [queries, new_keys, new_values] =
            qkv.split(-1).map(|x| x.reshape(&[count, heads, width]).swap_axes(0, 1));
        *keys = keys.dynamic_update_axis(1, self.start, new_keys);
        *values = values.dynamic_update_axis(1, self.start, new_values);

        let scores = queries.matmul(keys.swap_axes(1, 2)) / self.config.score_divisor(block);
        let index = |dimension| self.b.iota(S32, &scores.dims(), dimension);
        let is_visible = index(2).le(self.start + index(1));
        let attention = is_visible.select(scores, f64::NEG_INFINITY).softmax(-1);
        attention.matmul(*values).swap_axes(0, 1).reshape(&[count, heads * width])
    }

    fn linear(&self, x: Value<'b>, layer: &str) -> Value<'b> {
        let y = self.matrix(layer).apply(x);
        y + self.floats(&format!("{layer}.bias")).broadcast_like(y)
    }

    fn norm(&self, x: Value<'b>, layer: &str) -> Value<'b> {
        let [scale, offset] = ["weight", "bias"]
            .map(|part| self.floats(&format!("{layer}.{part}")).broadcast_like(x));
        x.standardize(-1, self.config.layer_norm_epsilon) * scale + offset
    }

    fn matrix(&self, layer: &str) -> Matrix<'b> {
        let values = self.array(&format!("{layer}.weight"));
        Matrix::new(layer, values, |name| self.weights.get(name).copied())
    }

    fn floats(&self, name: &str) -> Value<'b> {
        self.array(name).convert(F32)
    }

    fn array(&self, name: &str) -> Value<'b> {
        let missing = || self.b.fail(format!("the model has no array named {name}"));
        self.weights.get(name).copied().unwrap_or_else(missing)
    }
}

/// Draws from `softmax(logits / temperature)`, by taking the best after adding Gumbel noise.
fn sample(mut logits: Value<'_>, temperature: f64) -> Value<'_> {
    if temperature > 0.0 {
        let uniform = logits.builder().rng_uniform(logits.scalar_like(0), 1, &logits.dims());
        logits -= temperature * (-uniform.log()).log();
    }
    logits.argmax(0)
}
