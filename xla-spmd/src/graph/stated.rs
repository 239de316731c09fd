//! What the program itself says of shardings and manual regions.

use xla_hlo::{AnnotationKind, Axis, InferError, Op, Sharding};

use super::{Block, Boundary, Graph, Kind, ValueId};
use crate::grid::{Layout, Mask, mask_of};
use crate::rules::Rule;
use crate::{Result, Strategy, gcd};

impl Graph<'_> {
    fn state(&mut self, value: ValueId, sharding: &Sharding) -> Result<(), String> {
        sharding.check(self.values[value].shape.rank(), self.grid.partitions)?;
        self.values[value].stated = Some(sharding.clone());
        Ok(())
    }

    pub(super) fn state_interface(&mut self) -> Result<()> {
        let devices = self.module.devices();
        let sides = [
            ("parameter", self.entry.inputs.clone(), &devices.parameters),
            ("result", self.results.clone(), &devices.results),
        ];
        for (role, values, shardings) in sides {
            for (leaf, (value, sharding)) in values.into_iter().zip(shardings).enumerate() {
                let stated =
                    sharding.as_ref().map_or(Ok(()), |sharding| self.state(value, sharding));
                stated.map_err(|reason| {
                    InferError::new("sharding", format!("{reason}, for {role} {leaf}"))
                })?;
            }
        }
        Ok(())
    }

    /// The step for an annotation that makes `to` of `from`.
    pub(super) fn annotate(
        &mut self,
        kind: AnnotationKind,
        sharding: &Sharding,
        from: ValueId,
        to: ValueId,
    ) -> Result<Kind, String> {
        self.state(to, sharding)?;
        if kind == AnnotationKind::Constraint {
            self.link(&[from], &[to], 0, Rule::elementwise);
            return Ok(Kind::Constraint);
        }
        let enters = kind == AnnotationKind::ToLocal;
        let (outer, inner) = if enters { (from, to) } else { (to, from) };
        let stated = |value: ValueId| {
            self.values[value]
                .stated
                .as_ref()
                .ok_or("the edge of a manual region has no sharding before it")
        };
        let (outside, inside) = (stated(outer)?, stated(inner)?);
        let mut cut = outside.clone();
        cut.dimensions.clear();
        let (whole, part) = (&self.values[outer].shape, &self.values[inner].shape);
        for (d, (&size, &own)) in whole.dims().iter().zip(part.dims()).enumerate() {
            let axes = match size {
                0 => Some(
                    outside
                        .axes(d)
                        .iter()
                        .copied()
                        .take_while(|axis| inside.manual.contains(axis))
                        .collect(),
                ),
                _ => size
                    .checked_div(own)
                    .filter(|parts| parts * own == size)
                    .and_then(|parts| major_part(outside.axes(d), parts)),
            };
            cut.dimensions.push(
                axes.ok_or_else(|| format!("the manual axes do not cut {whole} into {part}"))?,
            );
        }
        let own = self
            .grid
            .atoms(inside, &inside.manual)
            .filter(|_| self.grid.atoms(&cut, &cut.dimensions.concat()).is_some());
        let already = self.grid.atoms(outside, &outside.manual).map_or(0, |atoms| mask_of(&atoms));
        let (fits, manual) =
            (own.is_some(), own.map_or(self.grid.all(), |atoms| mask_of(&atoms) & !already));
        if !fits && Axis::size_of_all(&inside.manual) < self.grid.partitions {
            return Err("a region that is only partly manual must have the same mesh as the other manual regions".into());
        }
        let split = self.grid.layout(&cut, whole.rank()).split;
        let link = self.link(&[from], &[to], 0, |shapes| {
            Rule::boundary(shapes, usize::from(!enters), &split, fits)
        });
        Ok(Kind::Boundary(Box::new(Boundary { enters, link, cut, manual, fits })))
    }

    /// Gives each value the layout that is stated for it, as far as that divides it and leaves manual axes alone.
    pub(super) fn apply_stated(&mut self, strategy: Strategy) {
        let entry = std::mem::take(&mut self.entry);
        while self.mark_varying(&entry, 0) {}
        for value in &mut self.values {
            value.open &= if strategy == Strategy::Propagate { u64::MAX } else { 0 };
            let Some(stated) = &value.stated else { continue };
            let mut layout = self.grid.layout(stated, value.shape.rank());
            for (atoms, &size) in layout.split.iter_mut().zip(value.shape.dims()) {
                atoms.retain(|atom| value.varying >> *atom & 1 == 0);
                atoms.truncate(self.grid.dividing(atoms, size).len());
            }
            value.layout = Layout::with_pending(
                layout.clone(),
                layout.pending & !value.varying,
                layout.combiner,
            );
            value.open &= stated
                .open
                .iter()
                .fold(0, |open, &d| open | 1u64.checked_shl(d as u32).unwrap_or(0));
            value.forbidden =
                self.grid.atoms(stated, &stated.replicated).map_or(0, |atoms| mask_of(&atoms));
        }
        // With either strategy, a result stays as it is if it may.
        let unstated: Vec<_> = self
            .results
            .iter()
            .copied()
            .filter(|&result| self.values[result].stated.is_none())
            .collect();
        unstated.into_iter().for_each(|result| self.values[result].open = u64::MAX);
        self.carry_terms();
        self.entry = entry;
    }

    /// Follows forwards how values differ between partitions. Returns whether it learnt anything.
    fn mark_varying(&mut self, block: &Block, around: Mask) -> bool {
        let mut changed = false;
        for &index in &block.steps {
            let kind = std::mem::replace(&mut self.steps[index].kind, Kind::Constraint);
            let step = &self.steps[index];
            let (operands, results) = (step.operands.clone(), step.results.clone());
            let of_all = operands.iter().fold(0, |mask, &value| mask | self.values[value].varying);
            let own = match (&kind, &step.instr.op) {
                (Kind::Boundary(edge), _) if edge.enters => of_all | edge.manual,
                (Kind::Boundary(edge), _) => of_all & !edge.manual,
                (Kind::Constraint, _) => {
                    let stated = self.values[results[0]]
                        .stated
                        .as_ref()
                        .expect("a constraint states a sharding");
                    of_all
                        | self
                            .grid
                            .atoms(stated, &stated.manual)
                            .map_or(self.grid.all(), |atoms| mask_of(&atoms))
                }
                (Kind::Op { .. }, Op::PartitionId) => self.grid.all(),
                (Kind::Op { .. }, op) => {
                    of_all
                        | op.as_exchange().map_or(0, |exchange| self.grid.spanned(&exchange.groups))
                }
                (Kind::While { condition, body }, _) => {
                    let rounds = around | self.values[condition.outputs[0]].varying;
                    changed |= self.inherit(&operands, &results);
                    changed |=
                        self.mark_varying(condition, rounds) | self.mark_varying(body, rounds);
                    changed |= self.inherit(&body.outputs, &results);
                    rounds
                }
                (Kind::Conditional(branches), _) => {
                    let choice = around | self.values[operands[0]].varying;
                    for branch in branches {
                        changed |= self.mark_varying(branch, choice)
                            | self.inherit(&branch.outputs, &results);
                    }
                    choice
                }
            };
            results.iter().for_each(|&result| changed |= self.vary(result, own | around));
            self.steps[index].kind = kind;
        }
        changed
    }

    fn vary(&mut self, value: ValueId, mask: Mask) -> bool {
        let varying = &mut self.values[value].varying;
        std::mem::replace(varying, *varying | mask) != *varying
    }

    fn inherit(&mut self, from: &[ValueId], to: &[ValueId]) -> bool {
        from.iter()
            .zip(to)
            .fold(false, |changed, (&from, &to)| self.vary(to, self.values[from].varying) | changed)
    }

    /// A loop's state or a branch's result that is stated to be unreduced stays so outside.
    fn carry_terms(&mut self) {
        let mut carried = Vec::new();
        for step in &self.steps {
            let sources: Vec<&[ValueId]> = match &step.kind {
                Kind::While { body, .. } => vec![&step.operands, &body.outputs],
                Kind::Conditional(branches) => {
                    branches.iter().map(|branch| &branch.outputs[..]).collect()
                }
                _ => continue,
            };
            carried.extend(
                sources
                    .into_iter()
                    .flat_map(|source| source.iter().copied().zip(step.results.clone())),
            );
        }
        // Steps are listed as they end, so the second round takes what an outer loop has to the inner ones.
        for &(from, to) in carried.iter().chain(carried.iter().rev()) {
            let Layout { pending, combiner, .. } = self.values[from].layout;
            if pending != 0 {
                self.values[to].layout =
                    self.values[to].layout.clone().with_pending(pending, combiner);
            }
        }
    }
}

/// The major axes that have `parts` coordinates in all.
fn major_part(axes: &[Axis], mut parts: usize) -> Option<Vec<Axis>> {
    let mut major = Vec::new();
    for axis in axes.iter().filter(|axis| axis.size() > 1) {
        let size = gcd(parts, axis.size());
        major.extend(axis.part(1, size).filter(|_| size > 1));
        parts /= size;
        if size < axis.size() {
            break;
        }
    }
    (parts == 1).then_some(major)
}
