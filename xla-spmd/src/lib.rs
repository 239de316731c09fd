//! Turns a module with whole arrays and shardings into the one that each partition runs.
//!
//! ```
//! let whole = xla_hlo::parse(
//!     "HloModule product, num_partitions=2
//!      ENTRY main {
//!        x = f32[4,8] parameter(0), sharding={devices=[1,2]<=[2]}
//!        w = f32[8,3] parameter(1)
//!        ROOT y = f32[4,3] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
//!      }",
//! )?;
//! let each = xla_spmd::partition(&whole)?;
//! assert_eq!(each.signature().to_string(), "(f32[4,4], f32[4,3])->f32[4,3]");
//! assert_eq!(each.to_string().matches("all-reduce(").count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `grid` writes the partitions as axes of prime sizes. `graph` dissolves calls and tuples, and gives each op its
//! `rules`, which name its dimensions as factors. `propagate` spreads axes along those. `plan` chooses how each op is
//! split, `moves` how an array gets from one layout to another, and `lower` writes both out.
//!
//! Invariants:
//! - Shardings change a result only by the order of its sums.
//! - A stated sharding of a parameter or result is kept, as far as it divides the array evenly.
//! - The same module always gives the same program, so processes that partition it apart agree.
//!
//! Shards of unequal size are left out on purpose: a dimension is split only by the axes that divide it.

mod graph;
mod grid;
mod lower;
mod moves;
mod plan;
mod propagate;
mod rules;

use xla_hlo::{InferError, Module, VerifyError};

/// Why a module cannot be partitioned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PartitionError {
    /// The module is not valid.
    #[error(transparent)]
    InvalidModule(#[from] VerifyError),
    /// A sharding does not suit its array, or an op its shards.
    #[error(transparent)]
    InvalidOp(#[from] InferError),
}

/// How hard the partitioner tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Shardings spread through the program, and each op runs on shards.
    #[default]
    Propagate,
    /// Every op outside a manual region runs on whole arrays, on every partition. It is a check on the other.
    Replicate,
}

/// The program of each partition. Its [devices](Module::devices) have the sharding of every parameter and result.
///
/// A module that does not wait for a partitioner comes back as it is.
pub fn partition(module: &Module) -> Result<Module, PartitionError> {
    partition_with(module, Strategy::default())
}

/// [`partition`], by a chosen strategy.
pub fn partition_with(module: &Module, strategy: Strategy) -> Result<Module, PartitionError> {
    if !module.devices().is_global {
        return Ok(module.clone());
    }
    xla_hlo::verify(module)?;
    let module = xla_hlo::expand_composites_for_partitioning(module)?;
    let mut graph = graph::Graph::of(&module, strategy)?;
    propagate::run(&mut graph);
    Ok(lower::lower(&graph)?)
}

type Result<T, E = InferError> = std::result::Result<T, E>;

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
