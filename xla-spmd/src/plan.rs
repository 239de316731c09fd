//! Chooses how to split one op, given where its operands lie and where its results should.

use std::cmp::Reverse;

use xla_hlo::BinaryOp;
use xla_hlo::ordering::Order;

use crate::graph::{Graph, Link};
use crate::grid::{Atom, Atoms, Grid, Layout, Mask, mask_of};
use crate::moves::cost;
use crate::propagate::{joined, project};
use crate::rules::{Factor, Role, Rule};

/// A long list of operands gives only this many candidates.
const MOST_CANDIDATES: usize = 4;

/// The atoms that split each factor of a rule.
pub(crate) struct Plan<'a> {
    pub grid: &'a Grid,
    pub rule: &'a Rule,
    pub splits: Vec<Atoms>,
}

impl<'a> Plan<'a> {
    /// The plan that sends the least, among those that follow one tensor and then the others. It uses no atom of `taken`.
    ///
    /// If `spills`, the op is costly, so atoms that lie along a factor that it needs whole move to one that it does not.
    pub fn best(graph: &'a Graph<'_>, link: &'a Link, taken: Mask, spills: bool) -> Self {
        let value = |tensor: usize| &graph.values[link.tensors[tensor]];
        let taken =
            link.tensors.iter().fold(taken, |taken, &value| taken | graph.values[value].varying);
        let mut order: Vec<_> = (0..link.tensors.len())
            .filter(|&t| value(t).layout.split.iter().any(|atoms| !atoms.is_empty()))
            .collect();
        order.order_by_key(|&tensor| {
            (tensor < link.operands, Reverse(value(tensor).shape.byte_size()))
        });
        let following = |tensors: &mut dyn Iterator<Item = usize>| {
            let mut plan = Self::following(
                &graph.grid,
                &link.rule,
                tensors.map(|tensor| (tensor, &value(tensor).layout)),
                taken,
            );
            if spills && link.operands > 0 {
                plan.spill(value(0).layout.used() & !value(0).layout.pending & !taken);
            }
            plan
        };
        let mut best = following(&mut order.iter().copied());
        let mut least = if order.is_empty() { 0.0 } else { best.cost(graph, link) };
        let others = order
            .iter()
            .skip(1)
            .take(MOST_CANDIDATES)
            .map(|&first| [&[first], &order[..]].concat());
        // Work is shared out wherever it can be, unless it is too slight to be worth sending more.
        let is_slight = link.rank != 1;
        let results_only = is_slight
            .then(|| order.iter().copied().filter(|&tensor| tensor >= link.operands).collect());
        for tensors in others.chain(results_only) {
            if least == 0.0 {
                break;
            }
            let plan = following(&mut tensors.into_iter());
            let cost = plan.cost(graph, link);
            if cost < least {
                (best, least) = (plan, cost);
            }
        }
        best
    }

    /// Gives each factor what the first of these layouts does, and then whatever the later ones can add.
    pub fn following<'l>(
        grid: &'a Grid,
        rule: &'a Rule,
        layouts: impl Iterator<Item = (usize, &'l Layout)>,
        taken: Mask,
    ) -> Self {
        let fixed = |factor: &Factor| {
            if let Role::Fixed(atoms) = &factor.role { atoms.clone() } else { Atoms::new() }
        };
        let mut plan = Self { grid, rule, splits: rule.factors.iter().map(fixed).collect() };
        for (tensor, layout) in layouts {
            for (factor, atoms) in project(grid, rule, tensor, layout) {
                let further = atoms.strip_prefix(&plan.splits[factor][..]).unwrap_or_default();
                _ = further.iter().all(|&atom| taken >> atom & 1 == 0 && plan.extend(factor, atom));
            }
        }
        plan
    }

    /// Splits a factor by one more atom, if it can be.
    fn extend(&mut self, index: usize, atom: Atom) -> bool {
        let (factor, grid) = (&self.rule.factors[index], self.grid);
        let shards = grid.size(&self.splits[index]) * grid.size(&[atom]);
        let is_reached = |factors: &[usize]| {
            let majors = &factors[..factors.iter().position(|&own| own == index).unwrap_or(0)];
            majors
                .iter()
                .all(|&major| grid.size(&self.splits[major]) >= self.rule.factors[major].size)
        };
        let can = factor.size.is_multiple_of(shards)
            && !self.splits.iter().any(|atoms| atoms.contains(&atom))
            && self.rule.tensors.iter().flatten().all(|factors| is_reached(factors))
            && match &factor.role {
                Role::Whole | Role::Fixed(_) => false,
                Role::Halo(reach) => reach.halos(shards).is_some(),
                Role::Free | Role::Reduced(_) | Role::Candidates | Role::Reversed => true,
            };
        self.splits[index].extend(can.then_some(atom));
        can
    }

    fn spill(&mut self, atoms: Mask) {
        for atom in crate::grid::atoms_of(atoms) {
            _ = (0..self.splits.len()).any(|factor| {
                self.rule.factors[factor].role == Role::Free && self.extend(factor, atom)
            });
        }
    }

    /// The layout in which the op takes or gives a tensor, apart from any terms.
    pub fn layout(&self, tensor: usize) -> Layout {
        let split = self.rule.tensors[tensor]
            .iter()
            .map(|factors| joined(self.grid, self.rule, factors, &self.splits));
        Layout { split: split.collect(), ..Layout::whole(0) }
    }

    /// The factors that are split, with their atoms.
    pub fn split_factors(&self) -> impl Iterator<Item = (&Role, &Atoms)> {
        self.rule
            .factors
            .iter()
            .zip(&self.splits)
            .filter(|(_, atoms)| !atoms.is_empty())
            .map(|(factor, atoms)| (&factor.role, atoms))
    }

    /// The atoms along which the results are terms, and how those combine.
    pub fn terms(&self) -> (Mask, BinaryOp) {
        self.split_factors().fold((0, BinaryOp::Add), |(mask, op), (role, atoms)| match role {
            Role::Reduced(op) => (mask | mask_of(atoms), *op),
            _ => (mask, op),
        })
    }

    /// The bytes that each partition receives.
    fn cost(&self, graph: &Graph<'_>, link: &Link) -> f64 {
        let (pending, combiner) = self.terms();
        let of_tensor = |(tensor, &id): (usize, &usize)| {
            let (value, own) = (&graph.values[id], self.layout(tensor));
            let share = match tensor < link.operands {
                true => cost(self.grid, &value.layout.clone().with_pending(0, combiner), &own),
                false => cost(self.grid, &own.with_pending(pending, combiner), &value.layout),
            };
            share * value.shape.byte_size() as f64
        };
        link.tensors.iter().enumerate().map(of_tensor).sum()
    }
}
