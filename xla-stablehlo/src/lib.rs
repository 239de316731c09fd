//! Reads StableHLO, as text or as portable bytecode, into an HLO module.
//!
//! ```
//! let module = xla_stablehlo::parse_text(
//!     "func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
//!        %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
//!        return %0 : tensor<3x2xf32>
//!      }",
//! )?;
//! assert_eq!(module.signature().to_string(), "(f32[2,3])->f32[3,2]");
//! # Ok::<(), xla_stablehlo::ImportError>(())
//! ```
//!
//! Both readers produce one small tree of operations, and one translation turns that into HLO. The function `main`
//! becomes the entry: one result stays as it is, and any other number becomes a tuple.
//!
//! Invariant: a module that is returned passes the verifier.
//!
//! Dynamic sizes that have a bound are lowered to static ones: see [`Module::trim_result`]. Those without take an
//! [`Export`], which gives a module for each size. Quantised types are left out on purpose, and refused by name.
//! A program with shardings gives a module that waits for a
//! partitioner: see [`Module::devices`].

mod attribute;
mod bytecode;
mod chlo;
mod config;
mod export;
mod ir;
mod platforms;
mod program;
mod serialized;
mod shardy;
mod text;
mod translate;
mod types;

pub use bytecode::NEWEST_VERSION;
pub use config::{ConfigValue, parse_backend_config};
pub use export::Export;
pub use program::{Placement, Program};
pub use xla_hlo::interchange::{Port, Size};
pub use xla_hlo::{Module, ParseError};

/// Why a program could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// A fault at a line and column of text.
    #[error(transparent)]
    Text(#[from] ParseError),
    /// A fault in bytecode.
    #[error("{message} (at byte {offset} of the bytecode)")]
    Bytecode {
        /// Where the faulty operation or entry is.
        offset: usize,
        /// What is wrong, with the place in the user's source if the bytecode has it.
        message: String,
    },
    /// The sizes that an [`Export`] was given do not fit it. If they break a constraint, the words are JAX's.
    #[error("{0}")]
    Sizes(String),
}

/// Reads StableHLO text, in the pretty or the generic form, with or without locations and CHLO ops.
pub fn parse_text(text: &str) -> Result<Module, ImportError> {
    Program::parse_text(text).map(|program| program.module)
}

/// Reads a portable artifact: MLIR bytecode in the VHLO dialect, as `jax.export` and PJRT produce it.
pub fn read_bytecode(bytes: &[u8]) -> Result<Module, ImportError> {
    Program::read_bytecode(bytes).map(|program| program.module)
}

/// Whether `bytes` start as MLIR bytecode does.
pub fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(bytecode::MAGIC)
}

/// Whether `text` starts as MLIR does, and HLO text does not.
pub fn is_text(text: &str) -> bool {
    text::starts_as_mlir(text)
}
