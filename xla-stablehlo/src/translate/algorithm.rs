//! The algorithm that a `dot_general` may name.

use xla_hlo::interchange::{DotAlgorithm, Precision};

use super::Site;
use crate::attribute::Attribute;
use crate::ir::Result;
use crate::text::element_type;

impl Site<'_, '_> {
    pub(super) fn algorithm(&self) -> Result<Option<DotAlgorithm>> {
        let op = self.op;
        if op.find("lhs_precision_type").is_none() {
            return Ok(None);
        }
        let precision = |key| match op.get(key, Attribute::as_str)? {
            "tf32" => Ok(Precision::Tf32),
            name => element_type(name).map(Precision::Of).ok_or_else(|| {
                self.fail(format!("an algorithm whose `{key}` is {name:.40} is not supported"))
            }),
        };
        let algorithm = DotAlgorithm {
            operands: [precision("lhs_precision_type")?, precision("rhs_precision_type")?],
            accumulation: precision("accumulation_type")?,
            products: op.get("num_primitive_operations", Attribute::as_size)?,
        };
        // The specification counts the pieces of each operand, and JAX always writes 1.
        for key in ["lhs_component_count", "rhs_component_count"] {
            let count = op.get(key, Attribute::as_size)?;
            if count != 1 && count != algorithm.pieces() {
                return Err(self
                    .fail(format!("algorithm {algorithm} is not supported with `{key}` {count}")));
            }
        }
        // This only permits less care than we take.
        op.get_or("allow_imprecise_accumulation", false, Attribute::as_bool)?;
        Ok(Some(algorithm))
    }
}
