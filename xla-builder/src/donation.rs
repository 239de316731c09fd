//! Results that take over the memory of arguments.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use xla_hlo::{Alias, Module};

use crate::scopes::Node;
use crate::{Value, XlaBuilder};

impl Value<'_> {
    /// Lets the result take over this parameter's memory, when its argument is donated.
    ///
    /// Each of its arrays is paired with the first array of the result that has the same shape and
    /// no partner yet, so give results in the order of their parameters. An array that finds none
    /// is a mistake. [`XlaBuilder::alias`] chooses a pair outright.
    ///
    /// ```
    /// # use xla_builder::{ElementType, XlaBuilder};
    /// let b = XlaBuilder::new("count");
    /// let totals = b.parameter("totals", ElementType::S32, &[1000]).donated();
    /// assert_eq!(b.build(totals + 1)?.input_output_alias.len(), 1);
    /// # Ok::<(), xla_builder::BuildError>(())
    /// ```
    #[track_caller]
    pub fn donated(self) -> Self {
        let mut state = self.builder.state.borrow_mut();
        // Parameters are made in the order of their ids, and all in one computation.
        let id = |node: Option<Node>| node.map(|node| node.id);
        let position = state.parameters.partition_point(|other| id(other.node) < id(self.node));
        match state.parameters.get_mut(position).filter(|parameter| parameter.node == self.node) {
            Some(parameter) => parameter.is_donated = true,
            None => {
                drop(state);
                return self.builder.fail("only a parameter can be donated");
            }
        }
        self
    }
}

impl XlaBuilder {
    /// Lets the array at `output` in the result take over the memory of the one at
    /// `parameter_index` in an argument, when that argument is donated. The paths are empty where
    /// there is no tuple.
    pub fn alias(&self, output: &[usize], parameter: usize, parameter_index: &[usize]) {
        let alias =
            Alias { output: output.into(), parameter, parameter_index: parameter_index.into() };
        self.state.borrow_mut().module.input_output_alias.push(alias);
    }
}

/// Gives an alias to each array of the `donated` parameters that has none.
pub(crate) fn pair_with_results(
    module: &mut Module,
    donated: impl Iterator<Item = usize>,
) -> Result<(), String> {
    let signature = module.signature();
    let aliases = &mut module.input_output_alias;
    let taken: FxHashSet<_> = aliases.iter().map(|alias| alias.output.clone()).collect();
    let given: FxHashSet<_> =
        aliases.iter().map(|alias| (alias.parameter, alias.parameter_index.clone())).collect();
    let mut free = FxHashMap::<_, VecDeque<_>>::default();
    for (output, shape) in signature.result.leaves() {
        free.entry(shape)
            .or_default()
            .extend(Some(output).filter(|output| !taken.contains(output)));
    }
    for parameter in donated {
        for (parameter_index, shape) in signature.parameters[parameter].leaves() {
            if given.contains(&(parameter, parameter_index.clone())) {
                continue;
            }
            let Some(output) = free.get_mut(shape).and_then(VecDeque::pop_front) else {
                return Err(format!(
                    "parameter {parameter} is donated, but no {shape} of the result is left to take its memory"
                ));
            };
            aliases.push(Alias { output, parameter, parameter_index });
        }
    }
    Ok(())
}
