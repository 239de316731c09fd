//! Spreads axes along the factors of each link, forwards and backwards, until nothing changes.
//!
//! A layout only ever gains atoms, so this ends. Where two axes compete, the earlier link of the lowest rank wins.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use xla_hlo::ordering::Order;

use crate::graph::{Graph, Link, Value};
use crate::grid::{Atom, Atoms, Grid, Layout, mask_of};
use crate::rules::Rule;

pub(crate) fn run(graph: &mut Graph<'_>) {
    let Graph { grid, values, links, .. } = graph;
    let mut links_of = vec![Vec::new(); values.len()];
    for (index, link) in links.iter().enumerate().filter(|(_, link)| !link.rule.factors.is_empty())
    {
        link.tensors.iter().for_each(|&value| links_of[value].push(index));
    }
    let (mut queue, mut is_queued) = (BinaryHeap::new(), vec![false; links.len()]);
    let mut changed: Vec<_> =
        (0..values.len()).filter(|&value| values[value].layout.used() != 0).collect();
    loop {
        for &index in changed.drain(..).flat_map(|value| &links_of[value]) {
            if !std::mem::replace(&mut is_queued[index], true) {
                queue.push(Reverse((links[index].rank, index)));
            }
        }
        let Some(Reverse((_, index))) = queue.pop() else { break };
        is_queued[index] = false;
        pass_along(grid, &links[index], values, &mut changed);
    }
    for &end in graph.entry.inputs.iter().chain(&graph.results) {
        let value = &mut graph.values[end];
        let stated =
            value.stated.as_ref().map(|stated| graph.grid.layout(stated, value.shape.rank()));
        for (d, atoms) in value.layout.split.iter_mut().enumerate() {
            let least = stated.as_ref().map_or(0, |stated| stated.split[d].len());
            atoms.truncate(graph.grid.nameable(atoms).len().max(least));
        }
    }
}

/// What a layout of one of a rule's tensors gives each factor.
pub(crate) fn project<'a>(
    grid: &Grid,
    rule: &Rule,
    tensor: usize,
    layout: &'a Layout,
) -> Vec<(usize, &'a [Atom])> {
    let mut given = Vec::new();
    for (factors, atoms) in rule.tensors[tensor].iter().zip(&layout.split) {
        let mut rest = &atoms[..];
        for &factor in factors {
            let own = grid.dividing(rest, rule.factors[factor].size);
            given.extend((!own.is_empty()).then_some((factor, own)));
            rest = &rest[own.len()..];
            if grid.size(own) < rule.factors[factor].size {
                break;
            }
        }
    }
    given
}

/// The split of a dimension that has these factors. A minor one counts only if those before it are split all the way.
pub(crate) fn joined(grid: &Grid, rule: &Rule, factors: &[usize], splits: &[Atoms]) -> Atoms {
    let is_complete = |&&factor: &&usize| grid.size(&splits[factor]) >= rule.factors[factor].size;
    let count = 1 + factors.iter().take_while(is_complete).count();
    factors.iter().take(count).flat_map(|&factor| splits[factor].iter().copied()).collect()
}

fn pass_along(grid: &Grid, link: &Link, values: &mut [Value], changed: &mut Vec<usize>) {
    let rule = &link.rule;
    // Where tensors disagree, the results and then the largest say how a factor is split.
    let mut tensors: Vec<_> = (0..link.tensors.len()).collect();
    tensors.order_by_key(|&tensor| {
        (tensor < link.operands, Reverse(values[link.tensors[tensor]].shape.element_count()))
    });
    let (mut splits, mut precedence) =
        (vec![Atoms::new(); rule.factors.len()], vec![usize::MAX; rule.factors.len()]);
    for (place, &tensor) in tensors.iter().enumerate() {
        for (factor, atoms) in project(grid, rule, tensor, &values[link.tensors[tensor]].layout) {
            if atoms.starts_with(&splits[factor]) {
                (splits[factor], precedence[factor]) =
                    (atoms.into(), precedence[factor].min(place));
            }
        }
    }
    for (&id, dimensions) in link.tensors.iter().zip(&rule.tensors) {
        let value = &mut values[id];
        let mut open: Vec<_> =
            (0..dimensions.len()).filter(|&d| value.open >> d & 1 == 1).collect();
        open.order_by_key(|&d| dimensions[d].first().map(|&factor| precedence[factor]));
        for d in open {
            let wanted = joined(grid, rule, &dimensions[d], &splits);
            let taken = value.layout.used() | value.forbidden | value.varying;
            let further = wanted.strip_prefix(&value.layout.split[d][..]).unwrap_or_default();
            let is_free = |&count: &usize| {
                mask_of(&further[..count]) & taken == 0
                    && mask_of(&further[..count]).count_ones() as usize == count
            };
            if let Some(count) = (1..=further.len()).rfind(is_free) {
                value.layout.split[d].extend_from_slice(&further[..count]);
                changed.push(id);
            }
        }
    }
}
