//! Trains a small convolutional network on handwritten digits, and saves it to the file that is named, if one is.

use std::io::Cursor;
use std::time::Instant;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use xla_backend_cpu::Client;
use xla_builder::ElementType::{F32, S32};
use xla_builder::{Literal, PadDim, Value};
use xla_nn::{Optimizer, Parameters, Scope, Trainer, cross_entropy, max_pool};

const DATA: &[u8] = include_bytes!("../../../models/digits/images.npz");
/// The rest are held out.
const TRAINING_IMAGES: usize = 1400;
const BATCH: usize = 64;
const STEPS: u64 = 2000;
const LEARNING_RATE: f64 = 5e-3;

fn network<'b>(s: &Scope<'b>, images: Value<'b>) -> Value<'b> {
    let x = images.convert(F32).expand_dims(-1) / 16.0;
    let x = s.convolution("first", x, 32, &[3, 3], 1).relu();
    let x = max_pool(s.convolution("second", x, 32, &[3, 3], 1).relu(), &[2, 2]);
    s.dense("out", s.dropout(x.reshape_inferring(&[x.size(0) as isize, -1]), 0.3), 10)
}

/// On a random batch of the training images, which is moved by up to a pixel.
fn loss<'b>(s: &Scope<'b>, data: &[Value<'b>]) -> Value<'b> {
    let below = |count: usize, dims| {
        (s.key().expect("this is training").uniform(dims) * count as f64).convert(S32)
    };
    let (chosen, margin) =
        (below(TRAINING_IMAGES, &[BATCH]), PadDim { low: 1, high: 1, interior: 0 });
    let framed = data[0].take(0, chosen).pad(0, &[PadDim::default(), margin, margin]);
    let moved =
        framed.dynamic_slice_axis(1, below(3, &[]), 8).dynamic_slice_axis(2, below(3, &[]), 8);
    cross_entropy(network(s, moved), data[1].take(0, chosen))
}

fn train(client: &Client, data: &[&Literal], seed: u64) -> Result<Parameters> {
    let progress = ProgressBar::new(STEPS)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}")?);
    let mut trainer = Trainer::new(client, Optimizer::adamw(LEARNING_RATE), loss).with_seed(seed);
    for step in progress.wrap_iter(0..STEPS) {
        trainer.set_learning_rate(LEARNING_RATE * (1.0 - step as f64 / STEPS as f64));
        progress.set_message(format!("loss {:.3}", trainer.step(data)?));
    }
    progress.finish_and_clear();
    Ok(trainer.parameters()?)
}

fn held_out_accuracy(client: &Client, data: &[&Literal], parameters: &Parameters) -> Result<f32> {
    let accuracy = parameters.apply(client, data, |s, data| {
        let [images, labels] =
            [data[0], data[1]].map(|all| all.slice_axis(0, TRAINING_IMAGES..all.size(0)));
        network(s, images).argmax(-1).eq(labels.convert(S32)).convert(F32).reduce_mean(&[0])
    })?;
    Ok(accuracy.get(&[])?)
}

fn images_and_labels() -> Result<[Literal; 2]> {
    let arrays =
        xla_literal::npz::read(Cursor::new(DATA))?.into_iter().map(|(_, array)| array.literal);
    arrays.collect::<Vec<_>>().try_into().ok().context("the data is not two arrays")
}

fn main() -> Result<()> {
    let (start, client, data) = (Instant::now(), xla_backend_cpu::client(), images_and_labels()?);
    let parameters = train(&client, &data.each_ref(), 0)?;
    let accuracy = held_out_accuracy(&client, &data.each_ref(), &parameters)?;
    println!(
        "{:.1}% of the held-out images are right, after {:.1?}",
        100.0 * accuracy,
        start.elapsed()
    );
    if let Some(path) = std::env::args_os().nth(1) {
        parameters.save(path)?;
    }
    Ok(())
}

#[test]
fn it_reads_97_in_100_of_the_images_that_it_has_not_seen() -> Result<()> {
    let (client, data) = (xla_backend_cpu::client(), images_and_labels()?);
    let accuracy =
        held_out_accuracy(&client, &data.each_ref(), &train(&client, &data.each_ref(), 1)?)?;
    assert!(accuracy >= 0.97, "{accuracy}");
    Ok(())
}
