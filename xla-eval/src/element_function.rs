//! Calls a reducer, comparator or mapped computation on single elements.

use smallvec::SmallVec;
use xla_hlo::{ArrayShape, BinaryOp, Computation, ComputationId, Instr, Literal, Op, Scalar};

use crate::array::{Array, Bits};
use crate::{Evaluator, Result, elementwise};

/// One element of each of several arrays.
pub(crate) type Elements = SmallVec<[Bits; 4]>;

/// A computation from scalars to a scalar or a tuple of scalars.
pub(crate) struct ElementFunction<'a> {
    pub evaluator: Evaluator<'a>,
    computation: &'a Computation,
    /// Whether it is only elementwise ops on scalars, which can run with no literals made.
    is_plain: bool,
}

impl<'a> ElementFunction<'a> {
    pub fn new(evaluator: Evaluator<'a>, id: ComputationId) -> Self {
        let computation = &evaluator.module[id];
        let is_plain = computation.iter().all(|(id, instr)| match instr.op {
            Op::Tuple => id == computation.root(),
            Op::Parameter { .. } | Op::Constant(_) => is_scalar(instr),
            _ => instr.op.is_elementwise() && is_scalar(instr),
        });
        Self { evaluator, computation, is_plain }
    }

    /// Whether the function adds its two real or complex floats, and does nothing else.
    pub fn is_float_sum(&self) -> bool {
        let root = &self.computation[self.computation.root()];
        let adds_both = matches!(self.computation.parameters(), &[a, b] if root.operands[..] == [a, b] || root.operands[..] == [b, a]);
        self.is_plain
            && adds_both
            && root.op == Op::Binary(BinaryOp::Add)
            && root.array().element_type().real_type().is_float()
    }

    pub fn call(&self, arguments: &[Bits]) -> Result<Elements> {
        self.evaluator.check_cancelled()?;
        if self.is_plain {
            Ok(self.call_plain(arguments))
        } else {
            self.call_with_literals(arguments)
        }
    }

    fn call_plain(&self, arguments: &[Bits]) -> Elements {
        let mut values = SmallVec::<[Bits; 16]>::new();
        for (_, instr) in self.computation.iter() {
            let operand = |position: usize| {
                instr.operands.get(position).map_or(0, |operand| values[operand.index()])
            };
            let value = match &instr.op {
                Op::Parameter { index, .. } => arguments[*index],
                Op::Constant(literal) => Array::new(literal).bits(0),
                Op::Tuple => return (0..instr.operands.len()).map(operand).collect(),
                op => {
                    let ty = self.computation[instr.operands[0]].array().element_type();
                    elementwise::on_elements(
                        op,
                        ty,
                        [0, 1, 2].map(operand),
                        instr.array().element_type(),
                    )
                }
            };
            values.push(value);
        }
        Elements::from_elem(values[self.computation.root().index()], 1)
    }

    fn call_with_literals(&self, arguments: &[Bits]) -> Result<Elements> {
        let types = self
            .computation
            .parameters()
            .iter()
            .map(|&id| self.computation[id].array().element_type());
        let arguments: Vec<_> = types
            .zip(arguments)
            .map(|(ty, &bits)| Literal::from_scalar(ty, Scalar::from_bits(ty, bits)))
            .collect();
        let result = self.evaluator.call(self.computation, &arguments)?;
        Ok(result.arrays().into_iter().map(|array| Array::new(array).bits(0)).collect())
    }
}

fn is_scalar(instr: &Instr) -> bool {
    instr.shape.as_array().is_some_and(ArrayShape::is_scalar)
}
