//! GPT-2, written with `xla-builder` and run by `xla-backend-cpu`.
//!
//! ```sh
//! cargo run --release -p gpt2 --features cli -- "The meaning of life is"
//! ```
//!
//! Read `model.rs` for the network, then `generate.rs` for the loop that runs it. The command, in
//! `main.rs` and `files.rs`, adds the download and the tokenizer.

mod generate;
mod model;
#[cfg(test)]
mod tests;

pub use generate::{Generator, Options};
pub use model::{Config, Gpt2};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/builder.md")]
struct Manual;
