//! The passes that every backend shares, and their order.

use std::sync::Arc;

use xla_hlo::Module;

use super::Compilation;
use crate::passes::{
    algsimp, all_reduce_combiner, call_inliner, constant_folding, cse, dce, layouts, map_inline,
    reshape_mover, simplify_conditional, transpose_folding, tuple_simplifier, while_loops,
};
use crate::{Backend, DebugOptions, Error, Result};

/// A pass's name, as in XLA, and its function, which gives `None` when it has nothing to change.
type Pass = (&'static str, fn(&Module) -> Option<Module>);

/// Backends rely on these, so they cannot be disabled.
pub(super) const REQUIRED: [&str; 2] = ["layout-assignment", "expand"];

/// Run once, so that the simplifier sees across calls.
const FLATTEN: &[Pass] = &[("call-inliner", call_inliner::run), ("map-inline", map_inline::run)];

/// Run in turn until none has anything left to do.
const SIMPLIFY: &[Pass] = &[
    ("tuple-simplifier", tuple_simplifier::run),
    ("algsimp", algsimp::run),
    ("constant_folding", constant_folding::run),
    ("reshape-mover", reshape_mover::run),
    ("cse", cse::run),
    ("dce", dce::run),
    ("transpose-folding", transpose_folding::run),
    ("simplify-conditional", simplify_conditional::run),
    ("while-loop-constant-sinking", while_loops::constant_sinking::run),
    ("simplify-while-loops", while_loops::simplify::run),
    ("while-loop-sparse-sums", while_loops::sparse_sums::run),
    ("while-loop-invariant-code-motion", while_loops::invariant_motion::run),
];

/// Run once, at the end.
const FINISH: &[Pass] = &[("all-reduce-combiner", all_reduce_combiner::run)];

/// Each round is linear, so this bound keeps the pipeline linear. Stopping early is always correct.
const MAX_ROUNDS: usize = 8;

/// A name for both halves of inlining.
const INLINE: &str = "inline";

/// Without it, a partitioner runs every op on whole arrays.
pub(crate) const PROPAGATION: &str = "sharding-propagation";

/// Whether the name that a user `given` stands for `pass`.
pub(super) fn covers(given: &str, pass: &str) -> bool {
    given == pass || (given == INLINE && FLATTEN.iter().any(|(name, _)| *name == pass))
}

/// The names of the passes that can be disabled: the shared ones, then the backend's own.
pub fn pass_names(backend: Option<&dyn Backend>) -> Vec<&'static str> {
    let shared = FLATTEN.iter().chain(SIMPLIFY).chain(FINISH).map(|(name, _)| *name);
    let own = backend.map_or(&[][..], Backend::pass_names).iter().copied();
    let mut names = vec![INLINE];
    for name in shared.chain([PROPAGATION]).chain(own) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// Verifies a module and runs the shared pipeline on it.
///
/// The result means what the module did: unlike a backend's, it keeps its layouts and its random draws.
pub fn optimize(module: &Module, options: &DebugOptions) -> Result<Module> {
    let mut module = module.clone();
    let mut compilation = Compilation::new(&module, options, None, &[])?;
    run(&mut module, &mut compilation)?;
    Ok(module)
}

/// Verifies a module and runs just the named shared passes on it, once each, in the order given.
pub fn run_passes(
    module: &Module,
    names: &[impl AsRef<str>],
    options: &DebugOptions,
) -> Result<Module> {
    let mut module = module.clone();
    let mut compilation = Compilation::new(&module, options, None, &[])?;
    for given in names.iter().map(AsRef::as_ref) {
        let known = pass_names(None);
        if !known.contains(&given) && !REQUIRED.contains(&given) {
            let known = [&REQUIRED[..], &known].concat().join(", ");
            return Err(Error::invalid_argument(format_args!(
                "`{given}` is not a pass over HLO; those are {known}"
            )));
        }
        run_required(&mut module, &mut compilation, |name| name == given)?;
        for name in known.into_iter().filter(|name| covers(given, name)) {
            if let Some(&(name, pass)) =
                FLATTEN.iter().chain(SIMPLIFY).chain(FINISH).find(|pass| pass.0 == name)
            {
                compilation.run_pass(name, &mut module, |module| Ok(pass(module)))?;
            }
        }
    }
    Ok(module)
}

pub(super) fn run(module: &mut Module, compilation: &mut Compilation<'_>) -> Result<()> {
    run_required(module, compilation, |_| true)?;
    for &(name, pass) in FLATTEN {
        compilation.run_pass(name, module, |module| Ok(pass(module)))?;
    }
    // The fixed point is reached when every pass has seen the module as it is now.
    let mut passes_without_change = 0;
    for &(name, pass) in SIMPLIFY.iter().cycle().take(MAX_ROUNDS * SIMPLIFY.len()) {
        let changed = compilation.run_pass(name, module, |module| Ok(pass(module)))?;
        passes_without_change = if changed { 0 } else { passes_without_change + 1 };
        if passes_without_change == SIMPLIFY.len() {
            break;
        }
    }
    for &(name, pass) in FINISH {
        compilation.run_pass(name, module, |module| Ok(pass(module)))?;
    }
    Ok(())
}

fn run_required(
    module: &mut Module,
    compilation: &mut Compilation<'_>,
    chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let [layout_assignment, expand] = REQUIRED;
    // Only a backend is told that the arrays it gets are transposes of the caller's.
    if chosen(layout_assignment) && compilation.has_backend() {
        compilation.run_pass(layout_assignment, module, |module| Ok(layouts::run(module)))?;
    }
    if chosen(expand) {
        // An executable is given its seed for each run. A module on its own keeps its draws for then.
        let pass = if compilation.has_backend() {
            xla_hlo::expand_composites_with_seed
        } else {
            xla_hlo::expand_composites_but_rng
        };
        compilation.run_pass(expand, module, |module| {
            let expanded = pass(module).map_err(Error::invalid_argument)?;
            let shared = expanded.len() == module.len()
                && expanded.iter().zip(module.iter()).all(|(a, b)| Arc::ptr_eq(a.1, b.1));
            Ok((!shared || expanded.devices() != module.devices()).then_some(expanded))
        })?;
    }
    Ok(())
}
