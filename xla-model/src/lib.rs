//! Opens a model file, binds its weights, and calls it at any size from any thread.
//!
//! ```no_run
//! let mut model = xla_model::Model::open("transformer.jax")?;
//! model.bind_file("weights.safetensors")?;
//! let tokens = ndarray::array![[464, 3290, 318]];
//! let outputs = model.call().with("tokens", &tokens).run()?;
//! let logits: ndarray::Array3<f32> = outputs.get("logits")?;
//! # Ok::<(), xla_model::Error>(())
//! ```
//!
//! A file is an ONNX model, HLO text or a proto, StableHLO text or bytecode, or what JAX's `Exported.serialize()` gives. Its contents
//! tell which. [`Definition`] and [`Arguments`] are the parts of a [`Model`] that need no device, for tools such as the
//! `xla` command.
//!
//! Invariant: sizes are static in whatever is compiled. A model compiles once for each set of sizes that it is called
//! with, and those executables share its weights and their packed copies.

mod arguments;
mod definition;
mod error;
mod files;
mod input;
mod model;
mod names;
mod outputs;
mod slots;

pub use arguments::Arguments;
pub use definition::Definition;
pub use error::{Error, Result};
pub use input::Input;
pub use model::{Call, Model};
pub use outputs::Outputs;
pub use xla_hlo::interchange::{Port, Size};
pub use xla_literal::{ElementType, Literal};
pub use xla_service::{Client, DeviceOptions, ExecuteOptions};
