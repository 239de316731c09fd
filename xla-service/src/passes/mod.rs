//! Rewrites of HLO for any backend, one a file. `compile::pipeline` puts them in order.
//!
//! A pass is a `fn(&Module) -> Option<Module>` that takes a verified module, and gives `None`, having
//! built nothing, when it has nothing to change. It takes time in proportion to the module, never
//! recurses over the graph, and leaves what it makes dead to `dce`.

pub(crate) mod algsimp;
pub(crate) mod all_reduce_combiner;
pub(crate) mod call_inliner;
pub(crate) mod constant_folding;
pub(crate) mod cse;
pub(crate) mod dce;
mod effects;
pub(crate) mod layouts;
pub(crate) mod map_inline;
pub(crate) mod reshape_mover;
mod rewriter;
pub(crate) mod simplify_conditional;
#[cfg(test)]
mod testing;
pub(crate) mod transpose_folding;
pub(crate) mod tuple_simplifier;
pub(crate) mod while_loops;
