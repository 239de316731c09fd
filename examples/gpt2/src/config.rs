//! The settings in a model's `config.json` that change its results.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny};
use xla_builder::Value;

/// A setting that is left out has the value that it has in `transformers`.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub struct Config {
    /// The number of blocks.
    pub n_layer: usize,
    /// The attention heads in each block.
    pub n_head: NonZeroUsize,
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
    /// The function in each block's perceptron.
    #[serde(deserialize_with = "activation")]
    pub activation_function: Activation,
    /// Whether attention's scores are divided by the root of a head's width.
    pub scale_attn_weights: bool,
    /// Whether they are also divided by the block's number, counted from 1.
    pub scale_attn_by_inverse_layer_idx: bool,
    /// Whether the embeddings are the output layer too. If not, that is `lm_head.weight`.
    pub tie_word_embeddings: bool,
    /// It must be `gpt2`.
    pub model_type: String,
    /// There must be none.
    pub pruned_heads: BTreeMap<String, Vec<usize>>,
    /// There must be none: the weights are quantised here, from floats.
    pub quantization_config: Option<IgnoredAny>,
}

/// Under the names that `transformers` has for them. Any other is refused.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// GELU by way of `tanh`.
    #[serde(alias = "gelu_fast", alias = "gelu_pytorch_tanh", alias = "gelu_accurate")]
    GeluNew,
    /// GELU by way of `erf`.
    #[serde(alias = "gelu_python")]
    Gelu,
    /// `max(x, 0)`.
    Relu,
    /// `x * logistic(x)`.
    #[serde(alias = "swish")]
    Silu,
    /// The hyperbolic tangent.
    Tanh,
}

fn activation<'de, D: Deserializer<'de>>(json: D) -> Result<Activation, D::Error> {
    Activation::deserialize(json)
        .map_err(|why| Error::custom(format!("`activation_function`: {why}")))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            n_layer: 12,
            n_head: NonZeroUsize::new(12).expect("it is not zero"),
            n_embd: 768,
            n_positions: 1024,
            vocab_size: 50257,
            layer_norm_epsilon: 1e-5,
            eos_token_id: Some(50256),
            activation_function: Activation::GeluNew,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            model_type: "gpt2".into(),
            pruned_heads: BTreeMap::new(),
            quantization_config: None,
        }
    }
}

impl Config {
    /// Refuses the settings that the network does not follow.
    pub fn check(&self) -> Result<()> {
        ensure!(self.model_type == "gpt2", "`model_type` is {:?}, not \"gpt2\"", self.model_type);
        ensure!(self.pruned_heads.values().all(Vec::is_empty), "`pruned_heads` is not supported");
        ensure!(self.quantization_config.is_none(), "`quantization_config` is not supported");
        Ok(())
    }

    /// What divides attention's scores in this block.
    pub(crate) fn score_divisor(&self, block: usize) -> f64 {
        let width = if self.scale_attn_weights { self.n_embd / self.n_head } else { 1 };
        let depth = if self.scale_attn_by_inverse_layer_idx { block + 1 } else { 1 };
        (width as f64).sqrt() * depth as f64
    }
}

impl Activation {
    pub(crate) fn of(self, x: Value<'_>) -> Value<'_> {
        match self {
            Self::GeluNew => x.gelu_tanh(),
            Self::Gelu => x.gelu(),
            Self::Relu => x.relu(),
            Self::Silu => x.silu(),
            Self::Tanh => x.tanh(),
        }
    }
}
