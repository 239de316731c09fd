//! Exports for several platforms, whose every function takes the index of the one that it runs on first.
//!
//! The program does not hold the platforms' names. Where their code differs, JAX writes a `case` on that index whose
//! branches give constants, and then a `case` on the constant. The CPU's is told by the custom calls in those branches.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::attribute::Attribute;
use crate::ir::{Operation, Region, ValueId};

/// The index of the CPU, as far as the functions tell.
pub(crate) struct Guess {
    pub index: usize,
    /// Whether another fits as well, for which `jax.lax.platform_dependent` picks other code.
    pub is_doubtful: bool,
}

pub(crate) fn takes_index(main: &Operation) -> bool {
    let first = main.find("arg_attrs").and_then(|marks| marks.as_list()?.first()?.as_dictionary());
    first.and_then(|marks| marks.find("jax.global_constant")?.as_str()) == Some("_platform_index")
}

pub(crate) fn guess_cpu(functions: &[Operation]) -> Guess {
    let mut survey = Survey::default();
    for function in functions {
        let name = function.find("sym_name").and_then(Attribute::as_str);
        survey.functions.extend(name.zip(function.regions.first()));
    }
    for body in functions.iter().filter_map(|function| function.regions.first()) {
        survey.indices.extend(body.arguments.first().map(|argument| argument.id));
        survey.visit(body);
    }
    let scores: Vec<_> = survey.branches.iter().map(|own| survey.score(own)).collect();
    let best: Vec<_> =
        (0..scores.len()).filter(|&i| Some(&scores[i]) == scores.iter().max()).collect();
    let index = best.first().copied().unwrap_or(0);
    let differs =
        |picks: &Vec<usize>| best.iter().any(|&other| picks.get(other) != picks.get(index));
    Guess { index, is_doubtful: survey.users_choices.iter().any(differs) }
}

#[derive(Default)]
struct Survey<'p> {
    functions: FxHashMap<&'p str, &'p Region>,
    /// The values that are the platform's index.
    indices: FxHashSet<ValueId>,
    constants: FxHashMap<ValueId, usize>,
    /// The values that are a constant on each platform.
    picks: FxHashMap<ValueId, Vec<usize>>,
    /// What each platform runs, where they differ.
    branches: Vec<Vec<&'p Region>>,
    users_choices: Vec<Vec<usize>>,
}

impl<'p> Survey<'p> {
    fn visit(&mut self, region: &'p Region) {
        for op in &region.operations {
            op.regions.iter().for_each(|region| self.visit(region));
            let result = op.results.first().map(|&(id, _)| id);
            match (&*op.name, &op.operands[..]) {
                ("constant", _) => {
                    let value = op.find("value").and_then(Attribute::as_sizes);
                    self.constants.extend(result.zip(value.and_then(|v| v.first().copied())));
                }
                ("convert", [x]) if self.indices.contains(x) => self.indices.extend(result),
                ("case", [x]) if self.indices.contains(x) => {
                    let picks = op.regions.iter().map(|region| self.constant_of(region));
                    let picks = picks.collect::<Option<_>>();
                    self.picks.extend(result.zip(picks));
                }
                ("case", [x]) if let Some(picks) = self.picks.get(x).cloned() => {
                    self.branch(op, picks)
                }
                _ => {}
            }
        }
    }

    fn constant_of(&self, region: &Region) -> Option<usize> {
        self.constants.get(region.operations.last()?.operands.first()?).copied()
    }

    fn branch(&mut self, op: &'p Operation, picks: Vec<usize>) {
        self.branches.resize_with(self.branches.len().max(picks.len()), Vec::new);
        for (own, &pick) in self.branches.iter_mut().zip(&picks) {
            own.extend(op.regions.get(pick));
        }
        if op.source.as_ref().is_some_and(|source| source.op_name.contains("platform_index")) {
            self.users_choices.push(picks);
        }
    }

    /// Whether these regions call what only a CPU has, and whether they call nothing that it lacks.
    fn score(&self, regions: &[&'p Region]) -> (bool, bool) {
        let (mut pending, mut called) = (regions.to_vec(), FxHashSet::default());
        let (mut has_own, mut has_foreign) = (false, false);
        while let Some(region) = pending.pop() {
            for op in &region.operations {
                pending.extend(&op.regions);
                let text = |key| op.find(key).and_then(Attribute::as_str);
                let callee = text("callee").filter(|&name| called.insert(name));
                pending.extend(callee.and_then(|name| self.functions.get(name)));
                let Some(target) = text("call_target_name") else { continue };
                let is_among = |starts: &[&str]| starts.iter().any(|s| target.starts_with(s));
                has_own |= is_among(&["lapack_", "cpu_"]);
                has_foreign |= !is_among(&["stablehlo.", "mhlo.", "Sharding", "ApproxTopK"]);
            }
        }
        (has_own, !has_foreign)
    }
}
