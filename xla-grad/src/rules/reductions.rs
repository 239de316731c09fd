//! `reduce`. A product is written out as a tree, and an unknown reducer as a loop, since it may depend on the order.

use xla_hlo::Direction::Eq;
use xla_hlo::ordering::Order;
use xla_hlo::{BinaryOp, ComputationId, ElementType, Op, SliceDim};

use super::{NOT_ELEMENTWISE, as_if};
use crate::Result;
use crate::rounds::{repeat, row, with_row};
use crate::sheet::{Term, others};
use crate::tape::{Gradient, Step, Tape, is_elementwise};

pub(super) fn reduce<'a>(
    step: &Step<'a>,
    dimensions: &[usize],
    reducer: ComputationId,
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let (x, y) = (step.operands[0].term, step.written);
    let kept = others(x.rank(), &[dimensions]);
    let spread = |part: Term<'a>| part.broadcast(&x.dims(), &kept);
    match (step.sheet().book.computation(reducer).as_binary_op(), seeds[0]) {
        (Some(BinaryOp::Add), Some(g)) => {
            Ok(step.each(|operand| if operand == 0 { spread(g) } else { g.total() }))
        }
        (Some(BinaryOp::Maximum | BinaryOp::Minimum), Some(g)) => {
            // Ties share equally. The initial value counts only where it wins outright.
            let wins = x.is(Eq, spread(y));
            let count = wins.convert(ElementType::F32).sum(dimensions);
            let is_initial = count.is(Eq, 0.0);
            let wide = if g.ty().bit_width() < 32 { ElementType::F32 } else { g.ty() };
            let share =
                (g.convert(wide) / count.unless(is_initial, 1.0).convert(wide)).convert(g.ty());
            Ok(step.each(|operand| match operand {
                0 => spread(share).when(wins, 0.0),
                _ => g.when(is_initial, 0.0).total(),
            }))
        }
        _ if !is_elementwise(step.sheet(), reducer) => Err(step.refusal(NOT_ELEMENTWISE)),
        _ => as_if(step, seeds, |operands| {
            let (arrays, initial) = operands.split_at(operands.len() / 2);
            let mut order = dimensions.to_vec();
            order.order();
            let length = order.iter().map(|&d| x.dims()[d]).product();
            let (order, dims) = ([&order[..], &kept].concat(), step.results[0].term.dims());
            let rows = arrays
                .iter()
                .map(|x| x.transpose(&order).reshape(&[length, dims.iter().product()]));
            let first = initial.iter().map(|x| x.broadcast(&[1, dims.iter().product()], &[]));
            let (first, rows): (Vec<_>, Vec<_>) = (first.collect(), rows.collect());
            let total = match is_associative(step, reducer) || length == 0 {
                true => tree(reducer, first, rows)?,
                false => in_order(reducer, &first, &rows)?.0,
            };
            Ok(total.iter().map(|row| row.reshape(&dims)).collect())
        }),
    }
}

pub(super) fn is_associative(step: &Step<'_>, reducer: ComputationId) -> bool {
    let op = step.sheet().book.computation(reducer).as_binary_op();
    op.is_some_and(|op| op.identity(step.operands[0].term.ty()).is_some())
}

/// Combines one row with each of `rows` in turn. Gives the last result, and all of them.
pub(super) fn in_order<'a>(
    reducer: ComputationId,
    first: &[Term<'a>],
    rows: &[Term<'a>],
) -> Result<(Vec<Term<'a>>, Vec<Term<'a>>)> {
    let (count, dims) = (rows.len(), rows[0].dims());
    let totals = first.iter().map(|x| x.reshape(&dims[1..]));
    let state: Vec<_> =
        totals.chain(rows.iter().map(|x| x.full_like(0))).chain(rows.iter().copied()).collect();
    let last = repeat(rows[0].sheet, dims[0], &state, |_, round, state| {
        let (stacks, rows) = state[count..].split_at(count);
        let totals = combine(
            reducer,
            &state[..count],
            &rows.iter().map(|&x| row(x, round)).collect::<Vec<_>>(),
        )?;
        let stacks =
            stacks.iter().zip(&totals).map(|(&stack, &total)| with_row(stack, round, total));
        Ok([&totals, &stacks.collect::<Vec<_>>(), rows].concat())
    })?
    .leaves();
    Ok((last[..count].to_vec(), last[count..2 * count].to_vec()))
}

/// Combines one row with all of `rows`, neighbour with neighbour.
fn tree<'a>(
    reducer: ComputationId,
    mut first: Vec<Term<'a>>,
    mut rows: Vec<Term<'a>>,
) -> Result<Vec<Term<'a>>> {
    loop {
        let (length, odd) = (rows[0].dims()[0], rows[0].dims()[0] % 2);
        if odd == 1 {
            first = combine(reducer, &first, &every(&rows, 0, 0..1, 1))?;
        }
        if length < 2 {
            return Ok(first);
        }
        rows = combine(
            reducer,
            &every(&rows, 0, odd..length, 2),
            &every(&rows, 0, odd + 1..length, 2),
        )?;
    }
}

pub(super) fn combine<'a>(
    reducer: ComputationId,
    left: &[Term<'a>],
    right: &[Term<'a>],
) -> Result<Vec<Term<'a>>> {
    Tape::mapped(left[0].sheet, reducer, &[left, right].concat())
}

/// Every so many entries of each array along a dimension.
pub(super) fn every<'a>(
    arrays: &[Term<'a>],
    dimension: usize,
    range: std::ops::Range<usize>,
    stride: usize,
) -> Vec<Term<'a>> {
    let mut ranges: Vec<SliceDim> = arrays[0].dims().iter().map(|&size| (0..size).into()).collect();
    ranges[dimension] = SliceDim { stride, ..range.into() };
    arrays.iter().map(|x| x.apply(Op::Slice(ranges[..].into()))).collect()
}
