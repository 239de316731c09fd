//! The usual layers. Features are along the last dimension, and each layer computes in the type of its input.

use xla_builder::{ElementType, Value, WindowDim};

use crate::{Init, Scope};

const EPSILON: f64 = 1e-5;

impl<'b> Scope<'b> {
    /// `x` times `name.weight`, which is `[inputs, outputs]`, plus `name.bias`.
    #[track_caller]
    pub fn dense(&self, name: &str, x: Value<'b>, outputs: usize) -> Value<'b> {
        let s = self.within(name);
        s.biased(x.matmul(s.like(x, "weight", &[x.size(-1), outputs], Init::LeCun)))
    }

    /// A convolution of `[batch, spatial..., features]` with `name.weight`, which is `[window..., inputs, outputs]`, plus
    /// `name.bias`. It is padded so that each spatial size is only divided by `stride`, rounding up.
    #[track_caller]
    pub fn convolution(
        &self,
        name: &str,
        x: Value<'b>,
        outputs: usize,
        window: &[usize],
        stride: usize,
    ) -> Value<'b> {
        let (s, mut padding) = (self.within(name), Vec::new());
        for (axis, &size) in (1..).zip(window) {
            let last_start = x.size(axis).saturating_sub(1) / stride.max(1) * stride;
            let total = (last_start + size).saturating_sub(x.size(axis)) as i64;
            padding.push((total / 2, total - total / 2));
        }
        let weight = s.like(x, "weight", &[window, &[x.size(-1), outputs]].concat(), Init::LeCun);
        s.biased(x.convolve(weight, &vec![stride; window.len()], &padding))
    }

    /// The rows of `name.weight`, which is `[count, width]`, at integer `indices`. Those are clamped.
    #[track_caller]
    pub fn embedding(
        &self,
        name: &str,
        indices: Value<'b>,
        count: usize,
        width: usize,
    ) -> Value<'b> {
        let init = Init::Normal((width as f64).recip().sqrt());
        self.within(name).parameter("weight", &[count, width], init).take(0, indices)
    }

    /// Gives the features a mean of 0 and a variance of 1, then applies `name.weight` and `name.bias`.
    #[track_caller]
    pub fn layer_norm(&self, name: &str, x: Value<'b>) -> Value<'b> {
        let s = self.within(name);
        s.biased(s.scaled(x.standardize(-1, EPSILON)))
    }

    /// Gives the features a mean square of 1, then applies `name.weight`.
    #[track_caller]
    pub fn rms_norm(&self, name: &str, x: Value<'b>) -> Value<'b> {
        let wide = crate::losses::widened(x);
        let scale = ((wide * wide).reduce_mean(&[-1]) + EPSILON).rsqrt().expand_dims(-1);
        self.within(name).scaled((wide * scale).convert(x.element_type()))
    }

    /// Self-attention over `[batch, positions, features]`, with the dense layers `query`, `key`, `value` and `out`. If it
    /// is causal, no position sees a later one.
    #[track_caller]
    pub fn attention(&self, name: &str, x: Value<'b>, heads: usize, is_causal: bool) -> Value<'b> {
        let (s, b, [batch, length, width]) =
            (self.within(name), x.builder(), [x.size(0), x.size(1), x.size(2)]);
        if x.rank() != 3 || width.checked_rem(heads) != Some(0) {
            return b.fail(format!(
                "attention: {} is not [batch, positions, features] for {heads} heads",
                x.shape()
            ));
        }
        let each = width / heads;
        let [query, key, value] =
            [s.dense("query", x, width), s.dense("key", x, width), s.dense("value", x, width)]
                .map(|own| own.reshape(&[batch, length, heads, each]).swap_axes(1, 2));
        let mut scores = query.matmul(key.swap_axes(2, 3)) / (each as f64).sqrt();
        if is_causal {
            let [row, column] =
                [2, 3].map(|dimension| b.iota(ElementType::S32, &scores.dims(), dimension));
            scores = row.ge(column).select(scores, f64::NEG_INFINITY);
        }
        s.dense("out", scores.softmax(-1).matmul(value).swap_axes(1, 2).reshape(&x.dims()), width)
    }

    /// In training, zeroes each element with probability `rate`, and scales the rest up to keep the mean.
    #[track_caller]
    pub fn dropout(&self, x: Value<'b>, rate: f64) -> Value<'b> {
        match self.key() {
            _ if !(0.0..1.0).contains(&rate) => {
                x.builder().fail(format!("dropout: the rate {rate} is not from 0 up to 1"))
            }
            Some(key) if rate > 0.0 => {
                key.bernoulli(1.0 - rate, &x.dims()).select(x / (1.0 - rate), 0)
            }
            _ => x,
        }
    }

    #[track_caller]
    fn like(&self, x: Value<'b>, name: &str, dims: &[usize], init: Init) -> Value<'b> {
        if !x.element_type().is_float() {
            x.builder().fail(format!("a layer takes floats, not {}; use `convert`", x.shape()));
        }
        self.parameter(name, dims, init).convert(x.element_type())
    }

    #[track_caller]
    fn biased(&self, x: Value<'b>) -> Value<'b> {
        x + self.like(x, "bias", &[x.size(-1)], Init::Constant(0.0)).broadcast_like(x)
    }

    #[track_caller]
    fn scaled(&self, x: Value<'b>) -> Value<'b> {
        x * self.like(x, "weight", &[x.size(-1)], Init::Constant(1.0)).broadcast_like(x)
    }
}

/// The greatest of each block of `[batch, spatial..., features]`. What is left over at the ends is dropped.
#[track_caller]
pub fn max_pool<'b>(x: Value<'b>, block: &[usize]) -> Value<'b> {
    x.reduce_window(f64::NEG_INFINITY, &blocks(block), |a, b| a.max(b))
}

/// The mean of each block, likewise.
#[track_caller]
pub fn average_pool<'b>(x: Value<'b>, block: &[usize]) -> Value<'b> {
    let sums = crate::losses::widened(x).reduce_window(0, &blocks(block), |a, b| a + b);
    (sums / block.iter().map(|&size| size as f64).product::<f64>()).convert(x.element_type())
}

fn blocks(sizes: &[usize]) -> Vec<WindowDim> {
    [&[1], sizes, &[1]]
        .concat()
        .into_iter()
        .map(|size| WindowDim { stride: size, ..WindowDim::of_size(size) })
        .collect()
}
