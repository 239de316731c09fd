//! Narrow weights: how a matrix is stored, and the formula that gives its floats back.
//!
//! The formula is ordinary ops. The compiler fuses it into the product's loop, so the floats are only ever in registers.

use anyhow::{Context, Result};
use xla_backend_cpu::Client;
use xla_builder::ElementType::{BF16, F16, F32, S8, S32};
use xla_builder::{PadDim, Value, XlaBuilder};

use crate::Gpt2;

/// How the large matrices are stored. Everything else, and all arithmetic, is `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Precision {
    /// As they are in the file
    F32,
    /// 16 bits a weight
    Bf16,
    /// 8 bits, and a scale for each row
    Int8,
    /// 4 bits, and a scale for each 64 weights. The embeddings, of which a token reads one row, get 8
    Int4,
}

/// 4-bit weights lie in blocks of 16 words. The first nibble of each word makes 16 weights in a row, then the second, ...
const WORDS: usize = 16;
const NIBBLES: usize = 8;
const BLOCK: usize = WORDS * NIBBLES;
/// So many share a scale.
const GROUP: usize = 64;
/// The value of the lowest bit in a word's first nibble.
const NIBBLE_UNIT: f64 = (1 << 28) as f64;

/// A few features of the last state are hundreds of times the rest, and would magnify the errors of their weights as
/// much. So this many columns of the output layer stay floats: those that the last normalisation scales up most.
const EXACT_COLUMNS: usize = 16;
/// The arrays of a matrix, after its layer's name.
const PARTS: [&str; 4] = ["weight", "scales", "exact_columns", "exact_weights"];

/// A matrix with a row for each output.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'b> {
    values: Value<'b>,
    /// Integers have them.
    scales: Option<Value<'b>>,
    /// The indices of some columns, and for each a row of what `values` lacks there.
    exact: Option<(Value<'b>, Value<'b>)>,
}

impl<'b> Matrix<'b> {
    /// That of a layer, whose other arrays `find` gives by name.
    pub fn new(layer: &str, values: Value<'b>, find: impl Fn(&str) -> Option<Value<'b>>) -> Self {
        let [_, scales, columns, weights] = PARTS.map(|part| find(&format!("{layer}.{part}")));
        let values = if scales.is_some() { values } else { by_output(layer, values) };
        Self { values, scales, exact: columns.zip(weights) }
    }

    /// The outputs for each row of `x`.
    pub fn apply(self, x: Value<'b>) -> Value<'b> {
        let floats = self.floats();
        let y = padded(x, floats.size(1)).matmul(floats.swap_axes(0, 1));
        self.exact
            .map_or(y, |(columns, weights)| y + x.take(1, columns).matmul(weights.convert(F32)))
    }

    /// The rows at these indices.
    pub fn take(self, indices: Value<'b>) -> Value<'b> {
        let take = |all: Value<'b>| all.take(0, indices);
        Self { values: take(self.values), scales: self.scales.map(take), exact: None }.floats()
    }

    fn floats(self) -> Value<'b> {
        let Some(scales) = self.scales else { return self.values.convert(F32) };
        let (rows, groups) = (scales.size(0), scales.size(1));
        let steps = match self.values.element_type() {
            S32 => {
                let planes: Vec<_> = (0..NIBBLES).map(|i| nibble(self.values, i)).collect();
                self.values.builder().stack(&planes, 2)
            }
            _ => self.values,
        };
        let steps = steps.convert(F32).reshape_inferring(&[rows as isize, groups as isize, -1]);
        (steps * scales.expand_dims(2)).reshape_inferring(&[rows as isize, -1])
    }
}

/// In the file, a block's matrices have a column for each output, and the others a row.
fn by_output<'b>(layer: &str, stored: Value<'b>) -> Value<'b> {
    if layer.starts_with("h.") { stored.swap_axes(0, 1) } else { stored }
}

/// One shift brings a nibble to the top, where it has the sign. The later ones stay below it as a fraction, which is
/// cheaper than clearing them, and which [`to_nibbles`] allows for.
fn nibble(words: Value<'_>, position: usize) -> Value<'_> {
    words << (4 * position as i32)
}

impl Gpt2 {
    /// Narrows the large matrices, which must be floats. Integers get more arrays, such as `h.0.mlp.c_fc.scales`.
    pub fn quantize(&mut self, client: &Client, precision: Precision) -> Result<()> {
        let gains = self.weights.get("ln_f.weight").cloned();
        let gains = gains.context("the model has no array named ln_f.weight")?;
        if matches!(precision, Precision::Int8 | Precision::Int4) && self.is_tied() {
            let embeddings = self.weights.get("wte.weight").cloned();
            self.weights.extend(embeddings.map(|array| ("lm_head.weight".into(), array)));
        }
        let layers = self.weights.iter().filter(|(_, array)| array.dims().len() == 2);
        let layers = layers.filter_map(|(name, _)| name.strip_suffix(".weight"));
        let layers: Vec<_> = layers.filter(|&layer| layer != "wpe").map(str::to_owned).collect();
        for layer in layers.iter().filter(|_| precision != Precision::F32) {
            let (b, names) =
                (XlaBuilder::new("quantize"), PARTS.map(|part| format!("{layer}.{part}")));
            let array = &self.weights[&names[0]];
            let stored = b.parameter_of_shape("weight", array.shape()).convert(F32);
            let to_integers = if precision == Precision::Int8 { to_bytes } else { to_nibbles };
            let parts = match precision {
                Precision::F32 | Precision::Bf16 => vec![stored.convert(BF16)],
                _ if layer == "wte" => to_bytes(stored).into(),
                _ if layer == "lm_head" => {
                    with_exact_columns(stored, b.constant(gains.clone()), to_integers).into()
                }
                _ => to_integers(by_output(layer, stored)).into(),
            };
            let shared = client.share_with_server(array)?;
            let parts = client.execute_and_transfer(&b.build(b.tuple(&parts))?, &[&shared])?;
            self.weights.extend(names.into_iter().zip(parts.arrays().into_iter().cloned()));
        }
        // An array that is still in the file's one block would keep all of it.
        for array in self.weights.values_mut().filter(|_| precision != Precision::F32) {
            array.bytes_mut()?;
        }
        Ok(())
    }
}

/// The columns of the largest gains are left out of the integers, whose scales they would spoil, and then made up for.
fn with_exact_columns<'b>(
    rows: Value<'b>,
    gains: Value<'b>,
    to_integers: fn(Value<'_>) -> [Value<'_>; 2],
) -> [Value<'b>; 4] {
    let width = rows.size(1);
    let [_, columns] = gains.abs().top_k(EXACT_COLUMNS.min(width));
    let is_kept = 1.0 - columns.one_hot(width, F32).reduce_sum(&[0]);
    let [values, scales] = to_integers(rows * is_kept.broadcast_like(rows));
    let rounded = Matrix { values, scales: Some(scales), exact: None }.floats();
    let missing = rows.take(1, columns) - rounded.take(1, columns);
    [values, scales, columns, missing.swap_axes(0, 1).convert(F16)]
}

fn to_bytes(rows: Value<'_>) -> [Value<'_>; 2] {
    let scales = largest(rows) / 127.0;
    [(rows / scales).round_ties_even().convert(S8), scales]
}

fn to_nibbles(rows: Value<'_>) -> [Value<'_>; 2] {
    let (count, blocks) = (rows.size(0), rows.size(1).div_ceil(BLOCK));
    let groups = padded(rows, blocks * BLOCK).reshape(&[count, blocks * BLOCK / GROUP, GROUP]);
    let scales = largest(groups) / 8.0;
    let steps = (groups / scales).reshape(&[count, blocks, NIBBLES, WORDS]);
    let mut words = rows.builder().zeros(S32, &[count, blocks, WORDS]);
    for position in (0..NIBBLES).rev() {
        let fraction = nibble(words, position).convert(F32) / NIBBLE_UNIT;
        let wanted = steps.index_axis(2, position as isize) - fraction;
        let bits = wanted.round_ties_even().clamp(-8, 7).convert(S32) & 15;
        words |= bits << (28 - 4 * position as i32);
    }
    [words, scales.squeeze(2) / NIBBLE_UNIT]
}

/// The largest magnitude along the last axis, which stays. It is never zero, so that it can divide.
fn largest(x: Value<'_>) -> Value<'_> {
    x.abs().reduce_max(&[-1]).max(1e-20).expand_dims(-1)
}

/// With zeros after each row.
fn padded(rows: Value<'_>, width: usize) -> Value<'_> {
    let after = PadDim { high: width as i64 - rows.size(1) as i64, ..PadDim::default() };
    if after.high > 0 { rows.pad(0, &[PadDim::default(), after]) } else { rows }
}
