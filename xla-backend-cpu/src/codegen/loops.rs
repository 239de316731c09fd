//! Emits one piece: its loops and its stores.

use std::borrow::Cow;

use smallvec::SmallVec;
use xla_hlo::BinaryOp;
use xla_jit::{Builder, Value};

use super::element::Element;
use super::held::Written;
use super::point::{Operands, Point, Span};
use super::schedule::{Level, Schedule};
use crate::nest::Piece;

/// Which of how many calls this is.
#[derive(Clone, Copy)]
pub(super) struct Task<'b> {
    pub number: Value<'b>,
    pub count: i64,
}

impl<'b> Task<'b> {
    /// Runs `body` on this task's share of `rounds` blocks of `step` from `start`.
    pub fn repeat(self, start: Value<'b>, rounds: i64, step: i64, body: impl FnOnce(Value<'b>)) {
        let bound = |number: Value<'b>| {
            start + (number * rounds).quotient(self.count, self.count * rounds) * step
        };
        let (b, first, end) = (start.builder(), bound(self.number), bound(self.number + 1));
        let has_rounds = if rounds >= self.count { b.index(1) } else { first.lt(end) };
        b.when(has_rounds, || b.repeat(first, end, step, body));
    }

    fn if_last(self, body: impl FnOnce()) {
        let b = self.number.builder();
        b.when(if self.count == 1 { b.index(1) } else { self.number.eq(self.count - 1) }, body);
    }
}

/// Emits the part of a piece that `spans` cover, and gives its stores.
pub(super) fn emit<'b>(
    b: &'b Builder,
    piece: &Piece,
    operands: &Operands<'b>,
    spans: Vec<Span<'b>>,
    task: Task<'b>,
) -> Vec<Written<'b>> {
    let extents: SmallVec<[i64; 8]> = spans.iter().map(|span| span.extent).collect();
    let schedule = Schedule::new(
        piece,
        &extents,
        task.count as usize,
        operands.unrolls_tiny,
        operands.style.target,
    );
    let mut emitter = Emitter {
        b,
        piece,
        operands: Cow::Borrowed(operands),
        schedule: &schedule,
        spans,
        task,
        depth: 0,
        written: Vec::new(),
    };
    if schedule.outer.iter().any(|level| level.is_shared) {
        emitter.whole();
    } else {
        task.if_last(|| emitter.whole());
    }
    let is_straight =
        schedule.is_unrolled || (schedule.outer.is_empty() && !piece.stores_each_step);
    if is_straight && task.count == 1 && piece.stores[0].guards.is_empty() {
        emitter.written
    } else {
        piece
            .writes()
            .map(|write| Written { output: write.buffer, ty: write.ty, element: None })
            .collect()
    }
}

pub(super) struct Emitter<'a, 'b> {
    pub b: &'b Builder,
    pub piece: &'a Piece,
    pub operands: Cow<'a, Operands<'b>>,
    pub schedule: &'a Schedule,
    /// What each variable covers inside the loops that are open.
    pub spans: Vec<Span<'b>>,
    task: Task<'b>,
    depth: usize,
    written: Vec<Written<'b>>,
}

type Body<'f, 'a, 'b> = &'f dyn Fn(&mut Emitter<'a, 'b>, Vec<Value<'b>>) -> Vec<Value<'b>>;

impl<'a, 'b> Emitter<'a, 'b> {
    fn whole(&mut self) {
        let (schedule, piece) = (self.schedule, self.piece);
        if let Some(transposition) = schedule.transposition {
            let (tiles, within) = schedule.outer.split_at(schedule.outer.len() - 2);
            return self.each(tiles, &|this| {
                this.operands.to_mut().staged =
                    transposition.stage(this.b, piece, &this.operands, &this.spans);
                this.each(within, &|this| drop(this.point(&[]).store_all()));
                this.operands.to_mut().staged.clear();
            });
        }
        if let Some(first_pass) = schedule.first_level_of_passes() {
            let (strips, passes) = schedule.outer.split_at(first_pass);
            return self.each(strips, &|this| this.fold_in_passes(passes));
        }
        self.each(&schedule.outer, &|this| {
            let results = if piece.accumulators.is_empty() { Vec::new() } else { this.fold() };
            if !piece.stores_each_step {
                this.each_row(&results, |mut point| point.store_all());
            }
        });
    }

    /// Visits the point of each jammed row, or else the only one, with its share of `accumulators`.
    pub fn each_row(
        &mut self,
        accumulators: &[Element<'b>],
        mut visit: impl FnMut(Point<'_, 'b>) -> Vec<Written<'b>>,
    ) {
        let Some(var) = self.schedule.jammed else {
            let written = visit(self.point(accumulators));
            return self.written.extend(written);
        };
        let span = self.spans[var];
        let share = accumulators.len() / span.extent as usize;
        for row in 0..span.extent {
            self.spans[var] = Span { start: span.start + row, extent: 1, ..span };
            let mut point = self.point(&accumulators[row as usize * share..][..share]);
            // Rows that share their loads need them fetched only once.
            point.lookahead = point.lookahead.filter(|ahead| row == 0 || ahead.0 == var);
            visit(point);
        }
        self.spans[var] = span;
    }

    pub fn each(&mut self, levels: &[Level], body: &dyn Fn(&mut Self)) {
        self.run(levels, Vec::new(), &|this, nothing| {
            body(this);
            nothing
        });
    }

    pub fn run(
        &mut self,
        levels: &[Level],
        mut carried: Vec<Value<'b>>,
        body: Body<'_, 'a, 'b>,
    ) -> Vec<Value<'b>> {
        let Some((&Level { var, step, is_shared }, inner)) = levels.split_first() else {
            return body(self, carried);
        };
        let (b, task, span) = (self.b, self.task, self.spans[var]);
        let (rounds, rest) = (span.extent / step, span.extent % step);
        self.depth += 1;
        let (depth, is_unrolled) = (self.depth, self.schedule.is_unrolled);
        // `any` is settled by the first true element, and `all` by the first false one.
        let merge = self.piece.merge.filter(|_| {
            self.schedule.fold.iter().any(|level| Some(level.var) == self.schedule.vector)
        });
        let settled = |accumulators: &[Value<'b>]| match (merge, accumulators) {
            (Some(BinaryOp::Or), [mask]) if mask.lane().is_mask() => Some(mask.any()),
            (Some(BinaryOp::And), [mask]) if mask.lane().is_mask() => Some((!*mask).any()),
            _ => None,
        };
        let mut block = |start, extent, depth, carried| {
            self.spans[var] = Span { start, extent, depth, ..span };
            self.run(inner, carried, body)
        };
        let end = span.start + rounds * step;
        match rounds {
            0 => {}
            _ if is_shared => {
                task.repeat(span.start, rounds, step, |i| drop(block(i, step, depth, Vec::new())))
            }
            _ if rounds == 1 || is_unrolled => {
                for round in 0..rounds {
                    carried = block(span.start + round * step, step, span.depth, carried);
                }
            }
            _ => {
                carried.push(span.start);
                carried = b.do_while(&carried, |current| {
                    let (&i, accumulators) = current.split_last().expect("the counter is carried");
                    let mut next = block(i, step, depth, accumulators.to_vec());
                    let again = settled(&next)
                        .map_or((i + step).lt(end), |done| (i + step).lt(end) & done.eq(0));
                    next.push(i + step);
                    (next, again)
                });
                carried.pop();
            }
        }
        match rest {
            0 => {}
            _ if is_shared => task.if_last(|| drop(block(end, rest, span.depth, Vec::new()))),
            _ => carried = block(end, rest, span.depth, carried),
        }
        self.depth -= 1;
        self.spans[var] = span;
        carried
    }

    pub fn lanes(&self) -> usize {
        self.schedule.vector.map_or(1, |var| self.spans[var].extent as usize)
    }

    pub fn point(&self, accumulators: &[Element<'b>]) -> Point<'_, 'b> {
        let Self { b, piece, schedule, .. } = *self;
        let mut point =
            Point::new(b, piece, &self.operands, &self.spans, schedule.vector, accumulators);
        point.lookahead = schedule.lookahead;
        point
    }
}
