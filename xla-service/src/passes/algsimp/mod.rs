//! `algsimp`: replaces an instruction by something simpler with the same value.
//!
//! Every rule keeps the result's bits for NaN, infinities, -0 and overflow, unless it says
//! otherwise. So `x + 0.0`, `x * 0.0` and `x - x` stay, for floats.

mod arithmetic;
mod broadcasts;
mod movement;
mod updates;

use xla_hlo::{Instr, InstrId, Literal, Module, Op, Scalar};

use super::rewriter::{Rewriter, rewrite};

/// What a rule builds is simplified in turn, to this depth. The next round does the rest.
const MOST_NESTING: usize = 8;

pub(crate) fn run(module: &Module) -> Option<Module> {
    rewrite(module, |r, instr| Simplifier { r, nesting: 0 }.simplify(instr))
}

struct Simplifier<'a, 'b> {
    r: &'a mut Rewriter<'b>,
    nesting: usize,
}

impl Simplifier<'_, '_> {
    fn simplify(&mut self, instr: &Instr) -> Option<InstrId> {
        if instr.op == Op::Copy {
            return Some(instr.operands[0]);
        }
        instr.shape.as_array()?;
        (self.empty_array(instr))
            .or_else(|| movement::simplify(self, instr))
            .or_else(|| updates::simplify(self, instr))
            .or_else(|| broadcasts::simplify(self, instr))
            .or_else(|| arithmetic::simplify(self, instr))
    }

    /// An array with no elements needs no operands.
    fn empty_array(&mut self, instr: &Instr) -> Option<InstrId> {
        if instr.array().element_count() > 0 || instr.operands.is_empty() {
            return None;
        }
        let is_pure = instr.op.callees().is_empty() && !instr.op.has_side_effect();
        let empty = is_pure.then(|| Literal::zeros(&instr.shape).ok())??;
        Some(self.r.add(Op::constant(empty), &[]))
    }

    /// Adds an instruction, or what it simplifies to.
    fn add(&mut self, op: Op, operands: &[InstrId]) -> InstrId {
        let id = self.r.add(op, operands);
        if self.nesting == MOST_NESTING {
            return id;
        }
        let instr = self.r[id].clone();
        Simplifier { r: self.r, nesting: self.nesting + 1 }.simplify(&instr).unwrap_or(id)
    }

    fn dims(&self, id: InstrId) -> &[usize] {
        self.r[id].array().dims()
    }

    /// The constant that every element of `id` equals.
    fn splat_value(&self, id: InstrId) -> Option<Scalar> {
        match &self.r[self.r.repeated_scalar(id)?].op {
            Op::Constant(literal) => literal.scalars().next(),
            _ => None,
        }
    }

    /// An array of the shape of `like`, filled with `value`.
    fn splat(&mut self, like: &Instr, value: Scalar) -> InstrId {
        let literal = Literal::from_scalar(like.array().element_type(), value);
        let scalar = self.r.add(Op::constant(literal), &[]);
        self.r.repeat(scalar, like.array().dims())
    }
}
