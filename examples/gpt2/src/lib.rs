//! GPT-2, written with `xla-builder` and run by `xla-backend-cpu`.
//!
//! ```sh
//! cargo run --release -p gpt2 --features cli -- "The meaning of life is"
//! ```
//!
//! Read `model.rs` for the network, then `generate.rs` for the loop that runs it, and `weights.rs` for
//! quantisation. The command, in
//! `main.rs` and `files.rs`, adds the download and the tokenizer.

mod config;
mod generate;
mod model;
mod perplexity;
#[cfg(test)]
mod tests;
mod weights;

pub use config::{Activation, Config};
pub use generate::{Generator, Options};
pub use model::Gpt2;
pub use perplexity::perplexity;
pub use weights::Precision;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/builder.md")]
struct Manual;
