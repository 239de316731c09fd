//! Writes counted loops, and reads and writes an array's row in each round.

use xla_hlo::{Direction, Op};

use crate::Result;
use crate::sheet::{Sheet, Term};

/// A loop that gives `body` the number of the round. Its result is the state and then that number.
pub(crate) fn repeat<'a>(
    sheet: &'a Sheet<'a>,
    trips: usize,
    initial: &[Term<'a>],
    body: impl for<'s> FnOnce(&'s Sheet<'s>, Term<'s>, &[Term<'s>]) -> Result<Vec<Term<'s>>>,
) -> Result<Term<'a>> {
    let (count, initial) = (initial.len(), sheet.tuple(&[initial, &[sheet.index(0)]].concat()));
    let (test, round) = (sheet.subsheet("condition"), sheet.subsheet("body"));
    let done = test.parameter(&initial.shape()).apply(Op::GetTupleElement(count));
    let condition = test.finish(done.is(Direction::Lt, test.index(trips as i64)));
    let state = round.parameter(&initial.shape()).leaves();
    let next = [body(&round, state[count], &state[..count])?, vec![state[count] + 1.0]].concat();
    Ok(initial.apply(Op::While { condition, body: round.finish(round.tuple(&next)) }))
}

pub(crate) fn row<'a>(stack: Term<'a>, round: Term<'a>) -> Term<'a> {
    let dims = &stack.dims()[1..];
    let slice = Op::DynamicSlice([&[1], dims].concat().into());
    stack.sheet.op(slice, &[vec![stack], starts(stack, round)].concat()).reshape(dims)
}

pub(crate) fn with_row<'a>(stack: Term<'a>, round: Term<'a>, row: Term<'a>) -> Term<'a> {
    let row = row.reshape(&[&[1], &row.dims()[..]].concat());
    stack.sheet.op(Op::DynamicUpdateSlice, &[vec![stack, row], starts(stack, round)].concat())
}

fn starts<'a>(stack: Term<'_>, round: Term<'a>) -> Vec<Term<'a>> {
    [vec![round], vec![round.sheet.index(0); stack.rank() - 1]].concat()
}
