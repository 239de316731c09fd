//! A `reduce-window` over every suffix, such as a reversed `cumprod`, as one over prefixes.
//!
//! In index order each suffix would have to be folded afresh. If the reducer treats its two arguments
//! alike, it has no order of its own to keep, and so is folded from the far end.

use super::Result;
use crate::{
    BinaryOp, Computation, Direction, Emitter, Instr, InstrId, Module, Op, UnaryOp, WindowDim,
};

/// The dimension that such an op runs along.
pub(super) fn dimension(
    module: &Module,
    computation: &Computation,
    instr: &Instr,
) -> Option<usize> {
    let (Op::ReduceWindow { window, reducer }, &[x, _]) = (&instr.op, &instr.operands[..]) else {
        return None;
    };
    let mut moving = window.iter().enumerate().filter(|(_, dim)| **dim != WindowDim::of_size(1));
    let (dimension, dim) = moving.next().filter(|_| moving.next().is_none())?;
    let length = computation[x].array().dims()[dimension];
    let reducer = &module[*reducer];
    // A plain sum has no order at all, and stays whole.
    let is_sum = reducer.len() == 3 && reducer[reducer.root()].op == Op::Binary(BinaryOp::Add);
    let is_suffixes =
        *dim == WindowDim { padding_high: length as i64 - 1, ..WindowDim::of_size(length) };
    (is_suffixes
        && !is_sum
        && symmetry(module, reducer, &[Symmetry::Left, Symmetry::Right], 0) == Symmetry::Even)
        .then_some(dimension)
}

pub(super) fn expand(e: &mut Emitter<'_>, mut op: Op, operands: &[InstrId]) -> Result {
    let Op::ReduceWindow { window, .. } = &mut op else { unreachable!("it has been recognised") };
    let dimension = window.iter().position(|dim| dim.size > 1).expect("one dimension moves");
    let mirrored =
        |&dim: &WindowDim| WindowDim { padding_low: dim.padding_high, padding_high: 0, ..dim };
    *window = window.iter().map(mirrored).collect();
    let reverse = Op::Reverse([dimension][..].into());
    let reversed = e.add(reverse.clone(), &operands[..1])?;
    let prefixes = e.add(op, &[reversed, operands[1]])?;
    e.add(reverse, &[prefixes])
}

/// What becomes of a value when the reducer's arguments are exchanged.
#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    Left,
    Right,
    /// It stays the same.
    Even,
    /// It changes sign.
    Odd,
    Unknown,
}

fn symmetry(
    module: &Module,
    computation: &Computation,
    arguments: &[Symmetry],
    depth: usize,
) -> Symmetry {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Subtract, Xor};
    use Symmetry::*;
    /// Bounds the work on calls within calls.
    const DEEPEST: usize = 3;
    let mut values = Vec::<Symmetry>::with_capacity(computation.len());
    for (_, instr) in computation.iter() {
        let operands: Vec<_> = instr.operands.iter().map(|id| values[id.index()]).collect();
        let is_pair = matches!(operands[..], [Left, Right] | [Right, Left]);
        let is_equality = matches!(instr.op, Op::Compare(each) if matches!(each.direction, Direction::Eq | Direction::Ne));
        values.push(match (&instr.op, &operands[..]) {
            (Op::Parameter { index, .. }, _) => arguments[*index],
            (Op::Call(callee), _) if depth < DEEPEST => {
                symmetry(module, &module[*callee], &operands, depth + 1)
            }
            (Op::Binary(Add | Multiply | Maximum | Minimum | And | Or | Xor), _) if is_pair => Even,
            (Op::Binary(Subtract), _) if is_pair => Odd,
            (Op::Unary(UnaryOp::Abs), [Odd]) => Even,
            _ if is_equality
                && (is_pair || instr.operands[0] == instr.operands[1] && operands[0] == Odd) =>
            {
                Even
            }
            (op, _) if !op.has_side_effect() && operands.iter().all(|&each| each == Even) => Even,
            _ => Unknown,
        });
    }
    values[computation.root().index()]
}
