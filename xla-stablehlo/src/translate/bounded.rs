//! Ops that give a result its bounded dynamic sizes.

use xla_hlo::interchange::{ReadOp, set_dimension_size};
use xla_hlo::{ElementType, InstrId, Op};

use super::Site;
use crate::ir::Result;

impl Site<'_, '_> {
    /// The dimensions of the first result that are declared with a bound.
    pub(super) fn bounded_dimensions(&self) -> Vec<usize> {
        let declared = self.op.results.first().and_then(|(_, ty)| ty.as_ref().ok());
        declared.iter().flat_map(|declared| declared.bounded.iter()).map(|place| place.1).collect()
    }

    /// Fails if an operand is stretched or not according to a size that is only known at run time.
    pub(super) fn refuse_dynamic_stretching(&self, operands: usize) -> Result<()> {
        if self.op.operands.iter().take(operands).any(|id| self.translator.bounded.contains_key(id))
        {
            return Err(self.fail("a bounded dynamic size in an operand is not supported"));
        }
        Ok(())
    }

    /// `x` with the sizes that the operand at `position` lists for the bounded dimensions of the result.
    pub(super) fn with_listed_sizes(&mut self, mut x: InstrId, position: usize) -> Result<InstrId> {
        for dimension in
            self.bounded_dimensions().into_iter().filter(|_| self.op.name.starts_with("dynamic"))
        {
            let size = self.listed_size(self.operand(position)?, dimension)?;
            x = self.emit(|e| set_dimension_size(e, x, dimension, size))?;
        }
        Ok(x)
    }

    /// A reshape to the sizes that the second operand lists, of which the static ones are in the type too.
    pub(super) fn dynamic_reshape(&mut self) -> Result<ReadOp> {
        let (list, bounded) = (self.operand(1)?, self.bounded_dimensions());
        let result = self.result_array(0)?;
        self.operands.truncate(1);
        if bounded.is_empty() && !self.translator.bounded.contains_key(&self.op.operands[0]) {
            return Ok(ReadOp::Plain(Op::Reshape(result.dims().into())));
        }
        for (dimension, &bound) in result.dims().iter().enumerate() {
            let size = if bounded.contains(&dimension) {
                self.listed_size(list, dimension)?
            } else {
                self.add(Op::constant(i32::try_from(bound).unwrap_or(i32::MAX)), &[])?
            };
            self.operands.push(size);
        }
        Ok(ReadOp::DynamicReshape)
    }

    /// One element of a vector, as `s32`. If the vector was just put together it is the scalar itself, so that the padder
    /// can tell which sizes are the same.
    fn listed_size(&mut self, list: InstrId, position: usize) -> Result<InstrId> {
        let computation = &self.body.computation;
        let is_single = |&part: &InstrId| computation[part].array().dims() == [1];
        let part = match computation.parts(list) {
            (Op::Concatenate(_), parts) if parts.iter().all(is_single) => {
                parts.get(position).copied()
            }
            _ => None,
        };
        let size = match part.map(|part| computation.parts(part)) {
            Some((Op::Reshape(_), &[scalar])) => scalar,
            _ => self.emit(|e| e.slice_in_dim(list, 0, position..position + 1))?,
        };
        self.emit(|e| e.reshape(size, &[]).and_then(|size| e.convert(size, ElementType::S32)))
    }
}
