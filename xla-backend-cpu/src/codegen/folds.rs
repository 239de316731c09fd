//! Emits a piece's fold: the loops that carry its accumulators.

use xla_hlo::BinaryOp;
use xla_jit::{Address, Value};

use super::element::{Element, memory_of};
use super::loops::Emitter;
use super::schedule::{Level, STRIP_BYTES};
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
                vec![self.fold_across_lanes(op, first[0], lanes)]
            }
            _ => self.carry(&first, self.lanes()),
        }
    }

    /// Folds a strip of columns a few rows at a time, with the accumulators in the output between
    /// those passes. `levels` run over the passes and then across the strip.
    pub(super) fn fold_in_passes(&mut self, levels: &[Level; 2]) {
        let (b, piece, blocks) = (self.b, self.piece, self.schedule.blocks);
        let (store, across) = (&piece.stores[0], levels[1].var);
        let ty = piece.exprs[store.value].ty;
        // What each column's next block starts from. The parts of complex numbers lie apart.
        let strip_start = self.spans[across].start;
        let leftover = move |this: &Self, part: usize| {
            let area = b.stack(part * STRIP_BYTES..(part + 1) * STRIP_BYTES);
            Address::new(area, memory_of(ty))
                .indexed(strip_start, -1)
                .indexed(this.spans[across].start, 1)
        };
        let has_leftovers = blocks == Some(Blocks::Many);
        self.each(&levels[1..], &|this| {
            let first = this.point(&[]).element(piece.accumulators[0].first);
            this.point(&[first]).store_all();
            for (part, value) in
                Element::flatten(&[first]).into_iter().enumerate().filter(|_| has_leftovers)
            {
                b.store(leftover(this, part), nothing(value).splat(this.lanes()));
            }
        });
        self.each(levels, &|this| {
            let (stored, lanes) = ([this.point(&[]).stored(0, &store.at, ty)], this.lanes());
            let (mut totals, rows) = (Element::flatten(&stored), &this.schedule.fold);
            if let Some(blocks) = blocks {
                let start = |(part, &total)| match has_leftovers {
                    true => b.load_now(leftover(this, part), lanes),
                    false => nothing(total),
                };
                let starts = totals.iter().enumerate().map(start).collect();
                for (part, block) in this.steps(rows, &stored, starts, None).into_iter().enumerate()
                {
                    let lost;
                    (totals[part], lost) = blocks.add(totals[part], block);
                    if has_leftovers {
                        b.store(leftover(this, part), lost);
                    }
                }
            } else {
                totals = this.steps(rows, &stored, totals, None);
            }
            this.point(&Element::rebuild(&stored, &totals)).store_all();
        });
    }

    /// Each lane folds its share of the elements, and then the lanes are folded in halves.
    fn fold_across_lanes(&mut self, op: BinaryOp, first: Element<'b>, lanes: usize) -> Element<'b> {
        let (ty, fast_math) = (first.ty, self.operands.style.fast_math);
        let merge = |a, b| Element::apply(ElementOp::Binary(op), &[a, b], ty, fast_math);
        let neutral = Element::constant(
            self.b,
            identity(op, ty).expect("the fold may be split").to_bits(ty),
            ty,
        );
        let mut all = self.carry(&[neutral], lanes)[0];
        while all.lanes() > 1 {
            let half = all.lanes().next_power_of_two() / 2;
            let extract = |first, count| all.map(|part| part.extract(first, count));
            let paired = merge(extract(0, all.lanes() - half), extract(half, all.lanes() - half));
            all = extract(0, half).zip(paired, Value::overlay);
        }
        merge(first, all)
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
