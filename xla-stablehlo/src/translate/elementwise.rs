//! Elementwise ops, StableHLO's and CHLO's.

use xla_hlo::interchange::{Function, ReadOp, set_dimension_size};
use xla_hlo::{BinaryOp, Comparison, Dims, Direction, InstrId, Op, UnaryOp};

use super::Site;
use crate::attribute::Attribute;
use crate::chlo;
use crate::ir::Result;

/// StableHLO spells HLO's opcodes with underscores.
pub(super) fn unary_op(name: &str) -> Option<UnaryOp> {
    UnaryOp::from_name(&name.replace('_', "-"))
}

/// Whether the op is a function of one operand, which may ask for some accuracy.
pub(super) fn has_accuracy(name: &str) -> bool {
    unary_op(name).is_some() || matches!(name, "exp2" | "log2")
}

impl<'p> Site<'_, 'p> {
    /// The last resort for an operation, so one that is not known is refused here.
    pub(super) fn elementwise(&mut self) -> Result<InstrId> {
        let op = self.op;
        let name = match op.name.strip_prefix("chlo.broadcast_") {
            Some(name) => self.broadcast_operands().map(|()| name)?,
            None => op.name.strip_prefix("chlo.").unwrap_or(&op.name),
        };
        let hlo = match name {
            "compare" => Op::Compare(Comparison {
                direction: op.get("comparison_direction", |direction| {
                    Direction::from_name(direction.as_str()?)
                })?,
                total_order: op.get_or("compare_type", false, |kind| match kind.as_str()? {
                    "TOTALORDER" => Some(true),
                    "NOTYPE" | "FLOAT" | "SIGNED" | "UNSIGNED" => Some(false),
                    _ => None,
                })?,
            }),
            "select" => Op::Select,
            "clamp" => Op::Clamp,
            "convert" => Op::Convert(self.result_type(0)?),
            "bitcast_convert" => Op::BitcastConvert(self.result_type(0)?),
            "reduce_precision" => {
                let bits = |key| op.get(key, |bits| u32::try_from(bits.as_integer()?).ok());
                Op::ReducePrecision {
                    exponent_bits: bits("exponent_bits")?,
                    mantissa_bits: bits("mantissa_bits")?,
                }
            }
            "constant_like" => {
                let (shape, value) =
                    (self.result_array(0)?, op.get("value", Attribute::as_scalar)?);
                let mut filled = self.emit(|e| e.splat(&shape, value))?;
                for dimension in self.bounded_dimensions() {
                    let size = self.add(Op::GetDimensionSize(dimension), &[self.operand(0)?])?;
                    filled = self.emit(|e| set_dimension_size(e, filled, dimension, size))?;
                }
                return Ok(filled);
            }
            _ if let Some(function) = Function::from_name(name) => {
                return self.apply_read(ReadOp::Function(function));
            }
            _ if let Some(op) = BinaryOp::from_name(&name.replace('_', "-")) => Op::Binary(op),
            _ if let Some(op) = unary_op(name) => Op::Unary(op),
            _ => Op::Call(self.decomposition(name)?),
        };
        self.apply(hlo)
    }

    pub(super) fn decomposition(&mut self, name: &'p str) -> Result<xla_hlo::ComputationId> {
        let unknown = || {
            self.op.fail(format!(
                "operation {}{} is not supported",
                if self.op.name.contains('.') { "" } else { "stablehlo." },
                self.op.name
            ))
        };
        let function = chlo::Function::named(name)
            .filter(|_| self.op.name.starts_with("chlo.") || self.op.name == "custom_call")
            .ok_or_else(unknown)?;
        let key = (
            name,
            self.operands.iter().map(|&operand| self.array(operand)).collect::<Result<Vec<_>>>()?,
        );
        if let Some(&id) = self.translator.decompositions.get(&key) {
            return Ok(id);
        }
        let module = function.build(name, &key.1).map_err(|reason| self.fail(reason))?;
        let id = self.translator.module.import(&module, module.entry_id());
        self.translator.decompositions.insert(key, id);
        Ok(id)
    }

    /// Repeats each operand to the result's dimensions, lining up the last ones unless an attribute says otherwise.
    fn broadcast_operands(&mut self) -> Result<()> {
        let is_array = |&&operand: &&InstrId| self.array(operand).is_ok_and(|x| !x.is_scalar());
        if self.operands.iter().filter(is_array).count() > 1 {
            self.refuse_dynamic_stretching(self.operands.len())?;
        }
        let result = self.result_array(0)?;
        let sizes = result.dims();
        for position in 0..self.operands.len() {
            let operand = self.operands[position];
            let trailing: Dims =
                (sizes.len().saturating_sub(self.array(operand)?.rank())..sizes.len()).collect();
            let dimensions = if trailing.len() == sizes.len() {
                trailing
            } else {
                self.op.get_or("broadcast_dimensions", trailing, Attribute::as_sizes)?
            };
            self.operands[position] = self.emit(|e| e.broadcast(operand, sizes, &dimensions))?;
        }
        Ok(())
    }
}
