//! Continues a prompt with GPT-2, and prints the text as it comes.

mod files;

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Error, Result, ensure};
use clap::Parser;
use gpt2::{Generator, Options};

/// Continues a prompt with GPT-2.
#[derive(Parser)]
struct Arguments {
    /// The start of the text
    prompt: String,
    /// A model on the Hugging Face hub, or a folder with config.json, tokenizer.json and
    /// model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// The most tokens to add
    #[arg(long, short = 'n', default_value_t = 64)]
    tokens: usize,
    /// 0 takes the likeliest token each time; about 0.7 gives livelier text
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Chooses the draws, at a temperature above 0
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Result<()> {
    let Arguments { prompt, model, tokens, temperature, seed } = Arguments::parse();
    // These need not wait for a download.
    ensure!(!prompt.is_empty(), "the prompt is empty");
    ensure!(
        (0.0..f64::INFINITY).contains(&temperature),
        "the temperature must be a number, 0 or more"
    );

    let (model, tokenizer) = files::load(&model)?;
    let encoded = tokenizer.encode(prompt.as_str(), false).map_err(Error::from_boxed)?;
    let options = Options { new_tokens: tokens, temperature, seed };
    let started = Instant::now();
    let mut generator =
        Generator::new(&xla_backend_cpu::client(), &model, encoded.get_ids(), options)?;
    let compiled = Instant::now();

    // A character can span tokens, so the decoder holds some back until they make text.
    let mut decoder = tokenizer.decode_stream(false);
    let mut arrivals = Vec::new();
    show(&prompt)?;
    while let Some(token) = generator.next_token()? {
        arrivals.push(Instant::now());
        show(&decoder.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?;
    }
    show("\n")?;

    eprint!("\ncompiled in {:.0?}", compiled - started);
    if let [first, ref rest @ ..] = arrivals[..] {
        eprint!("; read {} tokens in {:.0?}", encoded.len(), first - compiled);
        if let Some(&last) = rest.last() {
            let rate = rest.len() as f64 / (last - first).as_secs_f64();
            eprint!("; wrote {} at {rate:.1} tokens per second", arrivals.len());
        }
    }
    eprintln!();
    Ok(())
}

fn show(text: &str) -> std::io::Result<()> {
    stdout().write_all(text.as_bytes())?;
    stdout().flush()
}
