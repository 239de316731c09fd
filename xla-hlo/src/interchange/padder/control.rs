//! Sizes through tuples, calls, loops and branches.

use xla_shape::{ElementType, Shape};

use super::{Padder, Pattern, Result, Value, pack, padded, union, unpack};
use crate::interchange::bounded::within;
use crate::{ComputationId, Emitter, InferError, Instr, Op, Operands};

impl Padder<'_> {
    /// Lowers an op that only hands values on. `parameters` has the patterns of those of its computation.
    pub(super) fn control(
        &mut self,
        e: &mut Emitter<'_>,
        instr: &Instr,
        operands: &[&Value],
        parameters: &[Pattern],
    ) -> Result<Option<Value>> {
        Ok(Some(match &instr.op {
            Op::Parameter { index, shape } => parameter(e, *index, shape, &parameters[*index])?,
            Op::Tuple => {
                let sizes = operands.iter().enumerate().flat_map(|(position, element)| {
                    element.sizes.iter().map(move |(place, size)| (within(position, place), *size))
                });
                Value { padded: e.add(Op::Tuple, &padded(operands))?, sizes: sizes.collect() }
            }
            Op::GetTupleElement(position) => operands[0].element(e, *position)?,
            op @ (Op::Copy | Op::OptimizationBarrier | Op::AddDependency) => {
                Value { padded: e.add(op.clone(), &padded(operands))?, ..operands[0].clone() }
            }
            Op::Call(callee) | Op::Fusion { callee, .. } => {
                let patterns = operands.iter().map(|operand| operand.pattern()).collect();
                let (callee, pattern) =
                    self.version(e.module, (*callee, patterns, Pattern::new()))?;
                let arguments = pack_each(e, operands)?;
                let result = e.add(Op::Call(callee), &arguments)?;
                unpack(e, result, &pattern)?
            }
            Op::While { condition, body } => self.while_loop(e, *condition, *body, operands[0])?,
            Op::Conditional(branches) => self.conditional(e, branches, operands)?,
            _ => return Ok(None),
        }))
    }

    /// The loop carries the size of each dimension that is dynamic at the start, or after any iteration.
    fn while_loop(
        &mut self,
        e: &mut Emitter<'_>,
        condition: ComputationId,
        body: ComputationId,
        state: &Value,
    ) -> Result<Value> {
        let mut carried = state.pattern();
        let body = loop {
            let request = (body, vec![carried.clone()], carried.clone());
            let (version, after) = self.version(e.module, request)?;
            if after == carried {
                break version;
            }
            carried = after;
        };
        let request = (condition, vec![carried.clone()], Pattern::new());
        let (condition, _) = self.version(e.module, request)?;
        let first = pack(e, state, &carried)?;
        let last = e.add(Op::While { condition, body }, &[first])?;
        unpack(e, last, &carried)
    }

    /// Each branch gives the size of each dimension that is dynamic after any of them.
    fn conditional(
        &mut self,
        e: &mut Emitter<'_>,
        branches: &[ComputationId],
        operands: &[&Value],
    ) -> Result<Value> {
        let mut versions = |wanted: &Pattern| {
            let pairs = branches.iter().zip(&operands[1..]);
            let requests =
                pairs.map(|(&id, argument)| (id, vec![argument.pattern()], wanted.clone()));
            requests.map(|request| self.version(e.module, request)).collect::<Result<Vec<_>>>()
        };
        let any = union(versions(&Pattern::new())?.into_iter().map(|(_, pattern)| pattern));
        let branches = versions(&any)?.into_iter().map(|(id, _)| id).collect();
        let operands = pack_each(e, operands)?;
        let result = e.add(Op::Conditional(branches), &operands)?;
        unpack(e, result, &any)
    }
}

fn parameter(e: &mut Emitter<'_>, index: usize, shape: &Shape, pattern: &Pattern) -> Result<Value> {
    let mut shape = shape.clone();
    if !pattern.is_empty() {
        let sizes = pattern.iter().map(|_| Shape::scalar(ElementType::S32));
        shape = Shape::tuple([shape].into_iter().chain(sizes))
            .map_err(|error| InferError::new("parameter", error))?;
    }
    let packed = e.add(Op::Parameter { index, shape }, &[])?;
    unpack(e, packed, pattern)
}

fn pack_each(e: &mut Emitter<'_>, values: &[&Value]) -> Result<Operands> {
    values.iter().map(|value| pack(e, value, &value.pattern())).collect()
}
