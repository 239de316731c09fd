//! Times the training step of a small language model. `xla-tests/bench/training.py` has the same one in JAX.

use std::time::Instant;

use xla_builder::{Literal, Value};
use xla_nn::{Init, Optimizer, Scope, Trainer, cross_entropy};

const BATCH: usize = 8;
const LENGTH: usize = 128;
const WIDTH: usize = 256;
const HEADS: usize = 4;
const BLOCKS: usize = 4;
const TOKENS: usize = 1024;

fn logits<'b>(s: &Scope<'b>, tokens: Value<'b>) -> Value<'b> {
    let mut x = s.embedding("tokens", tokens, TOKENS, WIDTH);
    x += s.parameter("places", &[LENGTH, WIDTH], Init::Normal(0.02)).broadcast_like(x);
    for block in 0..BLOCKS {
        let s = s.within(block);
        x += s.attention("attention", s.layer_norm("first", x), HEADS, true);
        let hidden = s.dense("up", s.layer_norm("second", x), 4 * WIDTH).gelu_tanh();
        x += s.dense("down", hidden, WIDTH);
    }
    s.dense("out", s.layer_norm("last", x), TOKENS)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = |from| (from..from + BATCH * LENGTH).map(|i| (i * i % 1021) as i32).collect();
    let [tokens, next] = [0, 1].map(|from| Literal::from_vec(&[BATCH, LENGTH], text(from)));
    let (tokens, next, client) = (tokens?, next?, xla_backend_cpu::client());
    let mut trainer = Trainer::new(&client, Optimizer::adamw(1e-3), |s, batch| {
        cross_entropy(logits(s, batch[0]), batch[1])
    });
    let (mut times, mut losses) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let start = Instant::now();
        losses.push(trainer.step(&[&tokens, &next])?);
        times.push(start.elapsed());
    }
    times.sort();
    println!("{:.1?} a step; the loss went from {:.2} to {:.2}", times[10], losses[0], losses[20]);
    Ok(())
}
