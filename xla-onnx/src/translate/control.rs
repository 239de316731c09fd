//! `If`, `Loop` and `Scan`.

use xla_builder::ElementType::{S32, S64};
use xla_builder::{Literal, Value, XlaBuilder};

use super::{Tensor, Translator};
use crate::analysis::{Need, keeps_condition, stacks};
use crate::graph::Graph;
use crate::site::Site;
use crate::tensor::from_end;
use crate::{Result, ensure};

/// Of a loop that is written out, because each round has sizes of its own.
const MAX_WRITTEN_ROUNDS: i64 = 1 << 12;

impl<'b> Translator<'_, 'b> {
    fn enter(&mut self, body: &Graph, inputs: Vec<Tensor<'b>>) -> Result<Vec<Tensor<'b>>> {
        let (own, given) = (body.inputs.len(), inputs.len());
        ensure!(own == given, "its graph takes {own} inputs, but is given {given}");
        body.inputs.iter().zip(inputs).for_each(|(&id, tensor)| self.define(id, tensor));
        self.graph(body)
    }

    /// The same inside one of the builder's closures, which cannot fail. It gives `count` values, whatever happens.
    fn enter_closure(
        &mut self,
        body: &Graph,
        inputs: Vec<Value<'b>>,
        count: usize,
    ) -> Vec<Value<'b>> {
        let b = self.b;
        match self.enter(body, inputs.into_iter().map(Tensor::of).collect()) {
            Ok(outputs) if outputs.len() >= count => values(b, &outputs[..count]),
            Ok(outputs) => {
                vec![
                    b.fail(format!("its graph gives {} outputs, not {count}", outputs.len()));
                    count
                ]
            }
            Err(why) => vec![b.fail(why); count],
        }
    }

    pub(super) fn conditional(&mut self, n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
        let branches = [n.node.graph("then_branch")?, n.node.graph("else_branch")?];
        if n.known(0).is_some() {
            return self.enter(branches[usize::from(n.integer(0)? == 0)], Vec::new());
        }
        let (choice, count) = ((!n.input(0)?.reshape(&[])).convert(S32), n.node.outputs.len());
        let results =
            self.b.switch(choice, 2, |i| self.enter_closure(branches[i], Vec::new(), count));
        Ok(results.into_iter().map(Tensor::of).collect())
    }

    pub(super) fn repeat(&mut self, n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
        let (b, body) = (self.b, n.node.graph("body")?);
        let state =
            (2..n.inputs.len()).map(|i| n.tensor(i).cloned()).collect::<Result<Vec<_>>>()?;
        let has_own_sizes = body.inputs.iter().any(|&id| self.needs[id] == Need::AtImport);
        if has_own_sizes || (stacks(n.node) && !keeps_condition(body, self.values)) {
            return self.write_out(n, body, state);
        }
        let (carried, state) = (state.len(), values(b, &state));
        let results = if stacks(n.node) {
            let is_entered = !n.has(1) || n.integer(1)? != 0;
            let rounds = if is_entered { n.integer(0)?.max(0) as usize } else { 0 };
            let outputs = 1 + n.node.outputs.len();
            self.rounds(rounds, state, |this, round, state| {
                let inputs = [vec![round.convert(S64), b.constant(true)], state].concat();
                this.enter_closure(body, inputs, outputs).split_off(1)
            })?
        } else {
            let most = n.optional(0).map_or(b.constant(i64::MAX), |most| most.reshape(&[]));
            let first = n.optional(1).map_or(b.constant(true), |first| first.reshape(&[]));
            let start = [vec![b.constant(0i64), first], state].concat();
            let goes_on = |all: Vec<Value<'b>>| all[0].lt(most) & all[1];
            let last = b.while_loop(start, goes_on, |all| {
                let mut next = self.enter_closure(body, all.clone(), 1 + carried);
                next[0] = next[0].reshape(&[]);
                [vec![all[0] + 1], next].concat()
            });
            last[2..].to_vec()
        };
        Ok(results.into_iter().map(Tensor::of).collect())
    }

    /// A copy of the body for each round.
    fn write_out(
        &mut self,
        n: &Site<'_, 'b>,
        body: &Graph,
        mut state: Vec<Tensor<'b>>,
    ) -> Result<Vec<Tensor<'b>>> {
        let most = if n.has(0) { n.integer(0)? } else { i64::MAX };
        let mut goes_on = !n.has(1) || n.integer(1)? != 0;
        let (mut round, carried) = (0, state.len());
        let mut stacked = vec![Vec::new(); n.node.outputs.len().saturating_sub(carried)];
        while goes_on && round < most {
            ensure!(
                round < MAX_WRITTEN_ROUNDS,
                "each round has sizes of its own, and there are more than the limit of {MAX_WRITTEN_ROUNDS}"
            );
            let first = [Literal::scalar(round), Literal::scalar(true)].map(Tensor::of_known);
            let mut outputs = self.enter(body, [&first[..], &state].concat())?.into_iter();
            let condition = outputs.next().and_then(|condition| condition.known?.scalars().next());
            goes_on = condition.ok_or("its condition is only known at run time")?.is_nonzero();
            state = outputs.by_ref().take(carried).collect();
            stacked.iter_mut().zip(outputs).for_each(|(all, one)| all.push(one.value(self.b)));
            round += 1;
        }
        ensure!(round > 0 || stacked.is_empty(), "it makes no round, so its results have no sizes");
        state.extend(stacked.iter().map(|parts| Tensor::of(self.b.stack(parts, 0))));
        Ok(state)
    }

    /// Runs `body` for each round. It gives the next state, and then values that are stacked after the last state.
    fn rounds(
        &mut self,
        count: usize,
        state: Vec<Value<'b>>,
        body: impl Fn(&mut Self, Value<'b>, Vec<Value<'b>>) -> Vec<Value<'b>>,
    ) -> Result<Vec<Value<'b>>> {
        let (b, carried) = (self.b, state.len());
        // A first copy, which nothing uses, tells the shapes of the stacks.
        let trial = body(self, b.constant(0), state.clone());
        ensure!(trial.len() >= carried, "it has fewer outputs than its state");
        let empty =
            |one: &Value<'b>| b.zeros(one.element_type(), &[&[count], &one.dims()[..]].concat());
        let start = [state, trial[carried..].iter().map(empty).collect()].concat();
        if count == 0 {
            return Ok(start);
        }
        Ok(b.for_loop(count as u64, start, |round, all: Vec<_>| {
            let mut next = body(self, round, all[..carried].to_vec());
            for (one, stack) in next.iter_mut().zip(&all).skip(carried) {
                *one = stack.dynamic_update_axis(0, round, one.expand_dims(0));
            }
            next
        }))
    }

    pub(super) fn scan(&mut self, n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
        let results =
            if n.node.opset < 9 { self.scan_each(n)? } else { self.scan_along(n, n.all(0)?)? };
        Ok(results.into_iter().map(Tensor::of).collect())
    }

    /// The first version has a batch, and the length of each sequence in it first.
    fn scan_each(&mut self, n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
        ensure!(!n.has(0), "`sequence_lens` is not supported");
        let (inputs, count) = (n.all(1)?, n.node.outputs.len());
        self.rounds(n.input(1)?.size(0), Vec::new(), |this, item, _| {
            let own = inputs.iter().map(|all| all.take(0, item)).collect();
            this.scan_along(n, own).unwrap_or_else(|why| vec![n.b.fail(why); count])
        })
    }

    fn scan_along(
        &mut self,
        n: &Site<'_, 'b>,
        mut state: Vec<Value<'b>>,
    ) -> Result<Vec<Value<'b>>> {
        let (body, count) = (n.node.graph("body")?, n.node.outputs.len());
        let carried = state.len().checked_sub(n.size("num_scan_inputs", None)?);
        let carried = carried.filter(|&carried| carried < state.len());
        let carried = carried.ok_or("`num_scan_inputs` does not fit its inputs")?;
        let nth = |name, i: usize| {
            Ok::<_, String>(n.ints(name)?.and_then(|all| all.get(i).copied()).unwrap_or(0))
        };
        let directions = if n.node.opset < 9 { "directions" } else { "scan_input_directions" };
        let mut sequences = Vec::new();
        for (i, x) in state.split_off(carried).into_iter().enumerate() {
            let axis = from_end(nth("scan_input_axes", i)?, x.rank())?;
            sequences.push((
                if nth(directions, i)? == 0 { x } else { x.reverse(&[axis]) },
                axis as isize,
            ));
        }
        let lengths: Vec<_> = sequences.iter().map(|&(x, axis)| x.size(axis)).collect();
        ensure!(
            lengths.iter().all(|&own| own == lengths[0]),
            "its sequences have the lengths {lengths:?}"
        );
        // Where there is no round, there is no first element to take.
        let element = |&(x, axis): &(Value<'b>, isize), round| match lengths[0] {
            0 => x.reduce_max(&[axis]),
            _ => x.dynamic_slice_axis(axis, round, 1).squeeze(axis),
        };
        let mut results = self.rounds(lengths[0], state, |this, round, state| {
            let elements = sequences.iter().map(|sequence| element(sequence, round));
            this.enter_closure(body, state.into_iter().chain(elements).collect(), count)
        })?;
        for (i, y) in results.iter_mut().skip(carried).enumerate() {
            let mut order: Vec<_> = (1..y.rank()).collect();
            order.insert(from_end(nth("scan_output_axes", i)?, y.rank())?, 0);
            *y = if nth("scan_output_directions", i)? == 0 { *y } else { y.reverse(&[0]) }
                .transpose(&order);
        }
        Ok(results)
    }
}

fn values<'b>(b: &'b XlaBuilder, tensors: &[Tensor<'b>]) -> Vec<Value<'b>> {
    tensors.iter().map(|tensor| tensor.value(b)).collect()
}
