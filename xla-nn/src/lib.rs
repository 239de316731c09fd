//! Enough to train a network: named parameters, layers, losses, optimisers and random keys.
//!
//! ```
//! use xla_builder::{Literal, Value};
//! use xla_nn::{Optimizer, Parameters, Scope, Trainer, mean_squared_error};
//!
//! fn network<'b>(s: &Scope<'b>, x: Value<'b>) -> Value<'b> {
//!     s.dense("out", s.dense("hidden", x, 16).tanh(), 1)
//! }
//!
//! let client = xla_backend_cpu::client();
//! let x = Literal::matrix(&[[0.0f32, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]);
//! let y = Literal::matrix(&[[0.0f32], [1.0], [1.0], [0.0]]);
//! let mut trainer = Trainer::new(&client, Optimizer::adamw(0.05), |s, batch| {
//!     mean_squared_error(network(s, batch[0]), batch[1])
//! });
//! for _ in 0..300 {
//!     trainer.step(&[&x, &y])?;
//! }
//! let parameters: Parameters = trainer.parameters()?;
//! assert_eq!(parameters.apply(&client, &[&x], |s, x| network(s, x[0]).gt(0.5).convert(x[0].element_type()))?, y);
//! # Ok::<(), xla_nn::Error>(())
//! ```
//!
//! A network is a function of a [`Scope`], which it asks for its parameters by name. It is traced once to learn what they
//! are, and again for each shape of batch.
//!
//! Invariants:
//! - Each step has random numbers of its own, and the same seed and batches give the same parameters.
//! - A parameter's first value depends on the seed and its name, and on no other parameter.
//!
//! State that is not trained, such as batch normalisation's running means, is left out on purpose.

mod key;
mod layers;
mod losses;
mod optimizer;
mod parameters;
mod scope;
mod trainer;

pub use key::Key;
pub use layers::{average_pool, max_pool};
pub use losses::{binary_cross_entropy, cross_entropy, mean_squared_error};
pub use optimizer::Optimizer;
pub use parameters::Parameters;
pub use scope::{Init, Scope};
pub use trainer::Trainer;

/// Why training, or using its result, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The network has a mistake, or does not fit its parameters.
    #[error(transparent)]
    Build(#[from] xla_builder::BuildError),
    /// Compiling or running failed.
    #[error(transparent)]
    Run(#[from] xla_service::Error),
    /// An array is not what it must be.
    #[error(transparent)]
    Literal(#[from] xla_literal::LiteralError),
    /// A file of parameters cannot be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: std::path::PathBuf,
        /// What went wrong.
        cause: xla_literal::FileError,
    },
    /// A step failed while it was updating the parameters in place.
    #[error("the parameters were lost in a step that failed; start again from saved ones")]
    Lost,
}

/// The result of this crate's calls.
pub type Result<T> = std::result::Result<T, Error>;
