//! Reads an ONNX model, and gives an HLO module for each set of sizes that it is called with.
//!
//! ```no_run
//! # use xla_literal::Literal;
//! let model = xla_onnx::OnnxModel::open("model.onnx")?;
//! let input = Literal::matrix(&[[1.0f32, 2.0]]);
//! let module = model.specialize(&[&input])?;
//! let arguments = [&[input], model.weights()].concat();
//! println!("{}", xla_eval::evaluate(&module, &arguments)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `xla-model` does this for you, and keeps the executables.
//!
//! `load` turns the file's messages into a `graph` with its functions written out. `analysis` finds the values that
//! decide shapes, and all that cannot be run. `translate` evaluates those values, and has `ops` write the rest with the
//! builder.
//!
//! Invariants: a module that is returned passes the verifier, and holds no copy of a weight.
//!
//! Sizes that depend on computed data, strings, sequences and other domains are left out on purpose, and refused by name.

mod analysis;
mod external;
mod file;
mod graph;
mod integer_products;
mod load;
mod model;
mod operand;
mod ops;
mod proto;
mod site;
mod tensor;
#[cfg(test)]
mod tests;
mod translate;

pub use model::OnnxModel;
pub use xla_hlo::Module;
pub use xla_hlo::interchange::{Port, Size};

/// The newest operator set that is known. A later one is read too, unless a node has an attribute that is not known.
pub const NEWEST_OPSET: i64 = 29;

/// Why a model could not be read or specialised.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not a sound model.
    #[error("{0}")]
    Invalid(String),
    /// Each part of the model that cannot be run, with the reason.
    #[error("the model cannot be run:\n  {}", .0.join("\n  "))]
    Unsupported(Vec<String>),
    /// A node, which the message names, does not take what these inputs give it.
    #[error("{0}")]
    Inputs(String),
}

/// Whether `bytes` start as a model does, and an `HloModuleProto` does not: with a number for its version.
pub fn is_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..=u8::MAX, ..])
}

/// Inside the crate an error is its words. Whoever knows the place adds it.
type Result<T, E = String> = std::result::Result<T, E>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
use ensure;

/// A name from a file, in backticks, with nothing in it that a terminal would obey.
fn quoted(name: &str) -> String {
    format!("`{:.200}`", name.replace(char::is_control, "\u{fffd}"))
}
