//! A counted loop becomes one that also stacks what its rounds save, and a second that takes the rounds in reverse.

use xla_hlo::{ArrayShape, ComputationId};

use crate::Result;
use crate::joint::{Cut, Input, Joint, Kind};
use crate::rounds::{repeat, row, with_row};
use crate::sheet::Term;
use crate::tape::{Gradient, Step};
use crate::trips::{self, Counter};

pub(crate) fn backward<'a>(
    step: &Step<'a>,
    body: ComputationId,
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let (is_fixed, counter) = trips::analyse(step)?;
    if counter.as_ref().is_some_and(|counter| counter.trips == 0) {
        return Ok(seeds.to_vec());
    }
    let (round, is_carried) = settle(step, body, &is_fixed, seeds)?;
    if !is_carried.contains(&true) {
        return Ok(seeds.to_vec());
    }
    let counter = counter.ok_or_else(|| {
        step.refusal("its number of rounds is not known before it runs; count up to a constant, as `for_loop` and `scan` do")
    })?;
    let kind = |(leaf, &is_fixed): (usize, &bool)| match is_fixed {
        true => Kind::Fixed,
        false if leaf == counter.leaf => Kind::Known,
        false => Kind::Passing,
    };
    let cut = round.cut(&is_fixed.iter().enumerate().map(kind).collect::<Vec<_>>());
    let pair = Pair { step, round, cut, counter, is_fixed, is_carried };
    let stacks = pair.forward()?;
    pair.backward(&stacks, seeds)
}

/// One round, once it is known which leaves come to be active. And for each, whether a gradient goes from round to round.
fn settle(
    step: &Step<'_>,
    body: ComputationId,
    is_fixed: &[bool],
    seeds: &[Gradient<'_>],
) -> Result<(Joint, Vec<bool>)> {
    let mut inputs: Vec<_> = step.operands.iter().map(Input::of).collect();
    inputs
        .iter_mut()
        .zip(is_fixed)
        .filter(|(_, is_fixed)| !**is_fixed)
        .for_each(|(input, _)| input.constant = None);
    let mut is_seeded: Vec<_> =
        seeds.iter().zip(is_fixed).map(|(seed, is_fixed)| seed.is_some() && !is_fixed).collect();
    loop {
        let round = Joint::of(step.sheet().book, body, &inputs, &|leaf| is_seeded[leaf])?;
        let mut has_grown = false;
        for leaf in (0..inputs.len()).filter(|&leaf| !is_fixed[leaf]) {
            for (flag, must_be_set) in [
                (&mut inputs[leaf].is_active, round.is_output_active[leaf]),
                (&mut is_seeded[leaf], round.has_gradient(leaf)),
            ] {
                has_grown |= must_be_set && !std::mem::replace(flag, true);
            }
        }
        if !has_grown {
            let is_carried =
                inputs.iter().zip(is_seeded).map(|(input, is_seeded)| input.is_active && is_seeded);
            return Ok((round, is_carried.collect()));
        }
    }
}

struct Pair<'s, 'a> {
    step: &'s Step<'a>,
    round: Joint,
    cut: Cut,
    counter: Counter,
    is_fixed: Vec<bool>,
    is_carried: Vec<bool>,
}

impl<'a> Pair<'_, 'a> {
    /// Replaces the loop, and gives the stacks.
    fn forward(&self) -> Result<Vec<Term<'a>>> {
        let (sheet, mut state) = (self.step.sheet(), self.step.inputs());
        let (count, shapes) = (state.len(), self.round.saved_shapes(&self.cut));
        for shape in &shapes {
            let stack = ArrayShape::new(
                shape.element_type(),
                &[&[self.counter.trips], shape.dims()].concat(),
            );
            state.push(sheet.full(&stack.map_err(|error| self.step.refusal(error))?, 0));
        }
        let written = repeat(sheet, self.counter.trips, &state, |sheet, round, state| {
            let (mut next, saved) = self.round.write_forward(sheet, &self.cut, &state[..count]);
            // A constant stands in for some of these, but they must be seen to stay fixed.
            (0..count)
                .filter(|&leaf| self.is_fixed[leaf])
                .for_each(|leaf| next[leaf] = state[leaf]);
            next.extend(
                state[count..]
                    .iter()
                    .zip(saved)
                    .map(|(&stack, value)| with_row(stack, round, value)),
            );
            Ok(next)
        })?;
        let mut stacks = self.step.replace_by(written);
        stacks.truncate(shapes.len());
        Ok(stacks)
    }

    fn backward(&self, stacks: &[Term<'a>], seeds: &[Gradient<'a>]) -> Result<Vec<Gradient<'a>>> {
        let (initial, Counter { leaf: counter, step, trips }) = (self.step.inputs(), self.counter);
        let leaves = 0..initial.len();
        let summed: Vec<_> = leaves
            .clone()
            .filter(|&leaf| self.is_carried[leaf] || self.round.has_gradient(leaf))
            .collect();
        let read: Vec<_> = leaves.filter(|&leaf| self.cut.is_read[leaf]).collect();
        let sums =
            summed.iter().map(|&leaf| seeds[leaf].unwrap_or_else(|| initial[leaf].full_like(0)));
        let state: Vec<_> = sums
            .chain(read.iter().map(|&leaf| initial[leaf]))
            .chain(stacks.iter().copied())
            .collect();

        let last = repeat(self.step.sheet(), trips, &state, |sheet, done, state| {
            let round = sheet.index(trips as i64 - 1) - done;
            let (sums, unchanged) = state.split_at(summed.len());
            let (mut seeds, mut inputs) = (vec![None; initial.len()], vec![None; initial.len()]);
            summed.iter().zip(sums).for_each(|(&leaf, &sum)| seeds[leaf] = Some(sum));
            read.iter().zip(unchanged).for_each(|(&leaf, &value)| inputs[leaf] = Some(value));
            inputs[counter] = inputs[counter]
                .map(|start| start + (round * sheet.index(step as i64)).convert(start.ty()));
            let saved: Vec<_> =
                unchanged[read.len()..].iter().map(|&stack| row(stack, round)).collect();
            let gradients = self.round.write_backward(sheet, &self.cut, &inputs, &saved, &seeds);
            let next = |(&leaf, &sum): (&usize, &_)| match gradients[leaf] {
                Some(gradient) if self.is_fixed[leaf] => sum + gradient,
                gradient => gradient.unwrap_or_else(|| Term::full_like(sum, 0)),
            };
            Ok(summed.iter().zip(sums).map(next).chain(unchanged.iter().copied()).collect())
        })?;
        let mut gradients = seeds.to_vec();
        summed.iter().zip(last.leaves()).for_each(|(&leaf, sum)| gradients[leaf] = Some(sum));
        Ok(gradients)
    }
}
