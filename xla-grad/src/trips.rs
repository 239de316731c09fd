//! How often a loop runs, and which parts of its state never change.

use xla_hlo::{BinaryOp, Direction, Op};

use crate::Result;
use crate::sheet::{Sheet, Term};
use crate::tape::{Step, Tape, Value};

/// A leaf of the state that takes `trips` equal steps before the loop ends.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub leaf: usize,
    pub step: i128,
    pub trips: usize,
}

/// For each leaf of a loop's state, whether the body leaves it alone; and the loop's counter, if it has one.
pub(crate) fn analyse(step: &Step<'_>) -> Result<(Vec<bool>, Option<Counter>)> {
    let Op::While { condition, body } = step.op else { unreachable!("the step is a loop") };
    let (initial, sheet) = (step.inputs(), Sheet::new(step.sheet().book, ""));
    let state: Vec<_> = initial.iter().map(|term| sheet.parameter(&term.shape())).collect();
    let values: Vec<_> = state.iter().copied().map(Value::constant).collect();
    let (next, test) =
        (Tape::new(&sheet).forward(body, &values)?, Tape::new(&sheet).forward(condition, &values)?);
    let is_fixed: Vec<_> =
        state.iter().zip(&next).map(|(old, new)| old.id == new.term.id).collect();
    let of_state =
        |leaf: usize| is_fixed[leaf].then(|| integer(initial[leaf], &|_| None, MOST_OPS))?;
    let known = |term| integer(term, &of_state, MOST_OPS);

    let count = |counter: Term<'_>, bound: i128, direction| {
        let Op::Parameter { index: leaf, .. } = counter.parts().0 else { return None };
        let (op, operands) = next[leaf].term.parts();
        let step = match (op, &operands[..]) {
            (Op::Binary(BinaryOp::Add), &[a, b]) if a.id == counter.id => known(b)?,
            (Op::Binary(BinaryOp::Add), &[a, b]) if b.id == counter.id => known(a)?,
            (Op::Binary(BinaryOp::Subtract), &[a, b]) if a.id == counter.id => -known(b)?,
            _ => return None,
        };
        let start = integer(initial[leaf], &|_| None, MOST_OPS)?;
        let trips = trips(start, step, direction, bound)?;
        let (least, most) = counter.ty().integer_range()?;
        let does_not_wrap = (least..=most).contains(&(start + trips * step));
        does_not_wrap.then_some(Counter { leaf, step, trips: i64::try_from(trips).ok()? as usize })
    };
    let counter = match test[0].term.parts() {
        (Op::Compare(comparison), sides) => match (known(sides[0]), known(sides[1])) {
            (None, Some(bound)) => count(sides[0], bound, comparison.direction),
            (Some(bound), None) => count(sides[1], bound, mirrored(comparison.direction)),
            _ => None,
        },
        _ => None,
    };
    Ok((is_fixed.clone(), counter))
}

/// How deep to look for a constant.
const MOST_OPS: usize = 6;

/// The value of an integer scalar that is made of constants, and of parameters whose values are known.
fn integer(
    term: Term<'_>,
    parameter: &dyn Fn(usize) -> Option<i128>,
    depth: usize,
) -> Option<i128> {
    let (least, most) =
        term.shape().as_array().filter(|own| own.is_scalar())?.element_type().integer_range()?;
    let (op, operands) = term.parts();
    let operand = |index: usize| integer(operands[index], parameter, depth.checked_sub(1)?);
    let value = match op {
        Op::Constant(literal) => literal.as_splat()?.as_integer()?,
        Op::Parameter { index, .. } => parameter(index)?,
        Op::Convert(_) | Op::Broadcast { .. } | Op::Reshape(_) => operand(0)?,
        Op::Binary(BinaryOp::Add) => operand(0)? + operand(1)?,
        Op::Binary(BinaryOp::Subtract) => operand(0)? - operand(1)?,
        Op::Binary(BinaryOp::Multiply) => operand(0)?.checked_mul(operand(1)?)?,
        _ => return None,
    };
    (least..=most).contains(&value).then_some(value)
}

/// How many steps from `start` pass the test against `bound` before one fails it.
fn trips(start: i128, step: i128, direction: Direction, bound: i128) -> Option<i128> {
    match direction {
        Direction::Lt if start >= bound => Some(0),
        Direction::Lt => (step > 0).then(|| (bound - start + step - 1) / step),
        Direction::Le => trips(start, step, Direction::Lt, bound + 1),
        Direction::Gt | Direction::Ge => trips(-start, -step, mirrored(direction), -bound),
        Direction::Ne => (bound - start)
            .checked_div(step)
            .filter(|&trips| trips >= 0 && start + trips * step == bound),
        Direction::Eq => (step != 0).then_some(i128::from(start == bound)),
    }
}

fn mirrored(direction: Direction) -> Direction {
    match direction {
        Direction::Lt => Direction::Gt,
        Direction::Le => Direction::Ge,
        Direction::Gt => Direction::Lt,
        Direction::Ge => Direction::Le,
        same => same,
    }
}
