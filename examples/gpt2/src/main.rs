//! Continues a prompt with GPT-2, and prints the text as it comes.

mod files;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use gpt2::{Generator, Options, Precision};

/// Continues a prompt with GPT-2.
#[derive(Parser)]
struct Arguments {
    /// The start of the text
    #[arg(required_unless_present = "perplexity")]
    prompt: Option<String>,
    /// A model on the Hugging Face hub, or a folder with config.json, tokenizer.json and
    /// model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// How to store the large matrices, which are narrowed as they are loaded
    #[arg(long, value_enum, default_value = "f32")]
    weights: Precision,
    /// Write nothing, but tell how well the model foresees the text in this file
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    perplexity: Option<PathBuf>,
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
    let Arguments { prompt, model, weights, perplexity, tokens, temperature, seed } =
        Arguments::parse();
    // These need not wait for a download.
    let text = match &perplexity {
        Some(path) => std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?,
        None => prompt.unwrap_or_default(),
    };
    ensure!(
        !text.is_empty(),
        "the {} is empty",
        if perplexity.is_some() { "file" } else { "prompt" }
    );
    ensure!(
        (0.0..f64::INFINITY).contains(&temperature),
        "the temperature must be a number, 0 or more"
    );

    let (client, (mut model, tokenizer)) = (xla_backend_cpu::client(), files::load(&model)?);
    model.quantize(&client, weights)?;
    let encoded = tokenizer.encode(text.as_str(), false).map_err(Error::from_boxed)?;
    if perplexity.is_some() {
        let figure = gpt2::perplexity(&client, &model, encoded.get_ids())?;
        return Ok(show(&format!("perplexity {figure:.3} over {} tokens\n", encoded.len()))?);
    }
    let options = Options { new_tokens: tokens, temperature, seed };
    let started = Instant::now();
    let mut generator = Generator::new(&client, &model, encoded.get_ids(), options)?;
    let compiled = Instant::now();

    // A character can span tokens, so the decoder holds some back until they make text.
    let mut decoder = tokenizer.decode_stream(false);
    let mut arrivals = Vec::new();
    show(&text)?;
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
