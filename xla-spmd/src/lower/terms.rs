//! When a sum that is still in terms may stay so through an op.

use xla_hlo::{BinaryOp, ElementType, Op};

use super::Frame;
use crate::graph::{Step, ValueId};
use crate::grid::Mask;

impl Frame<'_, '_> {
    /// For each operand, the atoms along which the op takes it as terms. Its result is then terms along them all.
    ///
    /// An array that the program calls unreduced goes through any op that is linear in it. Another goes only where that
    /// saves a collective and changes nothing but the order of a sum.
    pub(super) fn carried_terms(&self, step: &Step<'_>) -> Vec<Mask> {
        let op = &step.instr.op;
        let saves = matches!(op, Op::Binary(BinaryOp::Add) | Op::Transpose(_) | Op::Reshape(_));
        let held = |operand: usize| self.terms_of(step.operands[operand], saves);
        let mut carried = vec![0; step.operands.len()];
        let factor = usize::from(!step.operands.is_empty() && held(0) == 0);
        // A sum of integers wraps at its own width, and truncation is not linear.
        let keeps_sums = |operand: usize, to: ElementType| {
            let from = self.graph.values[step.operands[operand]].shape.element_type();
            from == to || [from, to].iter().all(|ty| ty.real_type().is_float())
        };
        let together: &[usize] = match op {
            Op::Binary(BinaryOp::Add | BinaryOp::Subtract) | Op::DynamicUpdateSlice => &[0, 1],
            Op::Select => &[1, 2],
            Op::Concatenate(_) => &(0..step.operands.len()).collect::<Vec<_>>(),
            Op::Binary(BinaryOp::Multiply) => &[factor],
            Op::Dot(dot) if (0..2).all(|side| keeps_sums(side, dot.result_type)) => &[factor],
            Op::Convert(to) if keeps_sums(0, *to) => &[0],
            Op::Reduce { reducer, .. }
                if self.graph.module[*reducer].as_binary_op() == Some(BinaryOp::Add) =>
            {
                &[0]
            }
            Op::Unary(xla_hlo::UnaryOp::Negate)
            | Op::Transpose(_)
            | Op::Reshape(_)
            | Op::Broadcast { .. }
            | Op::Reverse(_)
            | Op::Slice(_)
            | Op::DynamicSlice(_)
            | Op::Gather(_)
            | Op::OptimizationBarrier => &[0],
            _ => &[],
        };
        let varying =
            step.results.iter().fold(0, |mask, &result| mask | self.graph.values[result].varying);
        let common = together.iter().fold(!varying, |mask, &operand| mask & held(operand));
        together.iter().for_each(|&operand| carried[operand] = common);
        carried
    }

    fn terms_of(&self, value: ValueId, may_defer: bool) -> Mask {
        let own = &self.graph.values[value];
        let Some(made) = self.versions.get(&value).map(|versions| &versions[0]) else { return 0 };
        let is_widened = self
            .e
            .shape(made.id)
            .as_array()
            .is_some_and(|shape| shape.element_type() != own.shape.element_type());
        // An atom that is to split the value is better spent on a reduce-scatter now.
        let deferred =
            if may_defer && own.uses == 1 && !is_widened { !own.layout.used() } else { 0 };
        if made.layout.combiner == BinaryOp::Add {
            made.layout.pending & (own.layout.pending | deferred)
        } else {
            0
        }
    }
}
