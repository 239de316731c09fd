//! Emits a piece's fold: the loops that carry its accumulators.

use xla_hlo::BinaryOp;
use xla_jit::{Address, Lane, Value};

use super::element::Element;
use super::loops::Emitter;
use super::point::Point;
use super::schedule::Level;
use super::sums::{Blocks, nothing};
use crate::graph::{ElementOp, identity};

impl<'b> Emitter<'_, 'b> {
    /// The accumulators after the last step.
    pub(super) fn fold(&mut self) -> Vec<Element<'b>> {
        let (piece, mut first) = (self.piece, Vec::new());
        self.each_row(&[], |mut point| {
            first.extend(piece.accumulators.iter().map(|each| point.element(each.first)));
            Vec::new()
        });
        let across =
            self.schedule.fold.iter().rfind(|level| Some(level.var) == self.schedule.vector);
        match (across, piece.merge) {
            (Some(level), Some(op)) => {
                let lanes = level.step.min(self.spans[level.var].extent) as usize;
                self.fold_across_lanes(op, &first, lanes)
            }
            _ => self.carry(&first, self.lanes()),
        }
    }

    /// Folds a strip of columns a few rows at a time, with the accumulators in memory between those
    /// passes. The last of `levels` runs across the strip, and the others over the passes.
    pub(super) fn fold_in_passes(&mut self, levels: &[Level]) {
        let (piece, across) = (self.piece, &levels[levels.len() - 1..]);
        self.each(across, &|this| {
            let first = this.in_each_row(|point| point.element(piece.accumulators[0].first));
            this.store_rows(&first);
        });
        if let Some(blocks) = self.schedule.blocks {
            let (between, within) = levels.split_at(self.schedule.levels_between_blocks);
            return self.sum_in_passes(blocks, between, within);
        }
        self.each(levels, &|this| {
            let stored = this.stored();
            let next = this.steps(&this.schedule.fold, &stored, Element::flatten(&stored), None);
            this.store_rows(&Element::rebuild(&stored, &next));
        });
    }

    /// The output holds each column's total, and the stack the sum of its current block.
    fn sum_in_passes(&mut self, blocks: Blocks, between: &[Level], within: &[Level]) {
        let (b, across) = (self.b, &within[within.len() - 1..]);
        let (var, strip) = (across[0].var, self.spans[across[0].var]);
        // Jammed rows lie apart, and so do the parts of complex numbers.
        let block_sum = move |this: &Self, part: usize, lane: Lane| {
            let bytes = (strip.extent as usize * lane.bits() as usize / 8).next_multiple_of(64);
            Address::new(b.stack(part * bytes..(part + 1) * bytes), lane.into())
                .indexed(strip.start, -1)
                .indexed(this.spans[var].start, 1)
        };
        self.each(across, &|this| {
            for (part, total) in Element::flatten(&this.stored()).into_iter().enumerate() {
                b.store(block_sum(this, part, total.lane()), nothing(total));
            }
        });
        self.each(between, &|this| {
            this.each(within, &|this| {
                let model = this.stored();
                let zeros = Element::flatten(&model).into_iter().map(nothing).collect();
                for (part, sum) in
                    this.steps(&this.schedule.fold, &model, zeros, None).into_iter().enumerate()
                {
                    let at = block_sum(this, part, sum.lane());
                    b.store(at, b.load_now(at, sum.lanes()) + sum);
                }
            });
            this.each(across, &|this| {
                let stored = this.stored();
                let add = |(part, total): (usize, Value<'b>)| {
                    let at = block_sum(this, part, total.lane());
                    let (total, lost) = blocks.add(total, b.load_now(at, total.lanes()));
                    b.store(at, lost);
                    total
                };
                let totals: Vec<_> =
                    Element::flatten(&stored).into_iter().enumerate().map(add).collect();
                this.store_rows(&Element::rebuild(&stored, &totals));
            });
        });
    }

    /// What the output holds at this point of each row.
    fn stored(&mut self) -> Vec<Element<'b>> {
        let (piece, store) = (self.piece, &self.piece.stores[0]);
        self.in_each_row(|point| point.stored(0, &store.at, piece.exprs[store.value].ty))
    }

    fn in_each_row(
        &mut self,
        element: impl Fn(&mut Point<'_, 'b>) -> Element<'b>,
    ) -> Vec<Element<'b>> {
        let mut elements = Vec::new();
        self.each_row(&[], |mut point| {
            elements.push(element(&mut point));
            Vec::new()
        });
        elements
    }

    fn store_rows(&mut self, accumulators: &[Element<'b>]) {
        self.each_row(accumulators, |mut point| {
            point.store_all();
            Vec::new()
        });
    }

    /// Each lane folds its share of the elements, and then the lanes are folded in halves.
    fn fold_across_lanes(
        &mut self,
        op: BinaryOp,
        first: &[Element<'b>],
        lanes: usize,
    ) -> Vec<Element<'b>> {
        let (ty, fast_math) = (first[0].ty, self.operands.style.fast_math);
        let merge = |a, b| Element::apply(ElementOp::Binary(op), &[a, b], ty, fast_math);
        let neutral = Element::constant(
            self.b,
            identity(op, ty).expect("the fold may be split").to_bits(ty),
            ty,
        );
        let total = |(&first, mut all): (&Element<'b>, Element<'b>)| {
            while all.lanes() > 1 {
                let half = all.lanes().next_power_of_two() / 2;
                let extract = |first, count| all.map(|part| part.extract(first, count));
                let paired =
                    merge(extract(0, all.lanes() - half), extract(half, all.lanes() - half));
                all = extract(0, half).zip(paired, Value::overlay);
            }
            merge(first, all)
        };
        first.iter().zip(self.carry(&vec![neutral; first.len()], lanes)).map(total).collect()
    }

    /// Runs the fold's loops on accumulators of `lanes` lanes.
    fn carry(&mut self, first: &[Element<'b>], lanes: usize) -> Vec<Element<'b>> {
        let mut state: Vec<_> =
            Element::flatten(first).into_iter().map(|value| value.splat(lanes)).collect();
        let Some(blocks) = self.schedule.blocks else {
            return Element::rebuild(first, &self.steps(&self.schedule.fold, first, state, None));
        };
        // The totals, and then what each one's next block starts from, if that changes.
        let count = state.len();
        if blocks == Blocks::Many {
            state.extend(state.clone().into_iter().map(nothing));
        }
        let (between, within) = self.schedule.fold.split_at(self.schedule.levels_between_blocks);
        let last = self.run(between, state, &|this, state| {
            let totals = &state[..count];
            let start =
                |i: usize| state.get(count + i).copied().unwrap_or_else(|| nothing(totals[i]));
            let sums = this.steps(within, first, (0..count).map(start).collect(), Some(totals));
            let (mut next, lost): (Vec<_>, Vec<_>) =
                totals.iter().zip(sums).map(|(&total, sum)| blocks.add(total, sum)).unzip();
            next.extend(&lost[..state.len() - count]);
            next
        });
        Element::rebuild(first, &last)
    }

    /// Takes the steps that `levels` run over, from the parts of accumulators like `models`. In a
    /// block of a running sum, `totals` has the sums of the blocks before.
    fn steps(
        &mut self,
        levels: &[Level],
        models: &[Element<'b>],
        first: Vec<Value<'b>>,
        totals: Option<&[Value<'b>]>,
    ) -> Vec<Value<'b>> {
        let (piece, totals) = (self.piece, totals.map(|totals| Element::rebuild(models, totals)));
        self.run(levels, first, &|this, current| {
            // In a tail, the lanes past its end keep what they have.
            let live = this.lanes();
            let leading: Vec<_> = current.iter().map(|value| value.extract(0, live)).collect();
            let mut next = Vec::new();
            this.each_row(&Element::rebuild(models, &leading), |mut point| {
                let row = next.len();
                next.extend(piece.accumulators.iter().map(|each| point.element(each.next)));
                if !piece.stores_each_step {
                    return Vec::new();
                }
                if let Some(totals) = &totals {
                    point.replace(piece.stores[0].value, totals[row].zip(next[row], |a, b| a + b));
                }
                point.store_all()
            });
            let next = Element::flatten(&next);
            current.iter().zip(next).map(|(old, new)| old.overlay(new.splat(live))).collect()
        })
    }
}
