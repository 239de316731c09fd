//! Calls, composites and custom calls.

use std::sync::Arc;

use xla_hlo::{CustomCall, InstrId, Op, Shape, UnaryOp};

use super::Site;
use super::elementwise::unary_op;
use crate::attribute::{Attribute, MAX_CUSTOM_CALL_BYTES};
use crate::ir::{Operation, Result};

impl Site<'_, '_> {
    /// Calls the function that the attribute `key` names.
    pub(super) fn call(&mut self, key: &str) -> Result<Vec<InstrId>> {
        let callee = self.translator.function(self.op.get(key, Attribute::as_str)?, self.op)?;
        let result = self.apply(Op::Call(callee))?;
        self.results(result)
    }

    pub(super) fn composite(&mut self) -> Result<Vec<InstrId>> {
        match self.op.get("name", Attribute::as_str)?.strip_prefix("chlo.") {
            Some("top_k") => self.top_k(),
            Some(name) if let Some(op) = unary_op(name) => self.unary(op),
            _ => self.call("decomposition"),
        }
    }

    pub(super) fn custom_call(&mut self) -> Result<Vec<InstrId>> {
        match self.op.get("call_target_name", Attribute::as_str)? {
            "mhlo.topk" => self.top_k(),
            "mhlo.erf" => self.unary(UnaryOp::Erf),
            "mhlo.tan" => self.unary(UnaryOp::Tan),
            "ApproxTopK" => self.approximate_top_k(),
            "Sharding"
            | "SPMDFullToShardShape"
            | "SPMDShardToFullShape"
            | "xla.sdy.GlobalToLocalShape"
            | "xla.sdy.LocalToGlobalShape" => Ok(self.operands.clone()),
            target => self.external_call(target),
        }
    }

    fn unary(&mut self, op: UnaryOp) -> Result<Vec<InstrId>> {
        Ok(vec![self.apply(Op::Unary(op))?])
    }

    pub(super) fn top_k(&mut self) -> Result<Vec<InstrId>> {
        let k = self.result_array(0)?.dims().last().copied().unwrap_or(0);
        let result = self.apply(Op::TopK { k, largest: true })?;
        self.elements(result, 2)
    }

    /// The exact answer is a valid approximation: sort with the given comparator, and keep as many as the result holds.
    fn approximate_top_k(&mut self) -> Result<Vec<InstrId>> {
        let op = self.op;
        let comparator =
            op.get("called_computations", |names| names.as_list()?.first()?.as_str())?;
        let dimension = op.get(config_key(op), |config| {
            config.as_dictionary()?.find("reduction_dim")?.as_size()
        })?;
        let comparator = self.translator.function(comparator, op)?;
        self.operands.truncate(op.results.len());
        let sorted = self.apply(Op::Sort { dimension, comparator })?;
        let kept = self.result_array(0)?.dims().get(dimension).copied().unwrap_or(0);
        self.results(sorted)?
            .into_iter()
            .map(|all| self.emit(|e| e.slice_in_dim(all, dimension, 0..kept)))
            .collect()
    }

    #[inline(never)]
    fn external_call(&mut self, target: &str) -> Result<Vec<InstrId>> {
        let op = self.op;
        let shape = match &self.result_shapes()?[..] {
            [shape] => shape.clone(),
            shapes => Shape::tuple(shapes.iter().cloned()).map_err(|error| self.fail(error))?,
        };
        let call = CustomCall {
            target: target.into(),
            shape,
            backend_config: op.get_or(config_key(op), Vec::new(), Attribute::as_backend_config)?,
            has_side_effect: op.get_or("has_side_effect", false, Attribute::as_bool)?,
        };
        self.translator.custom_call_bytes += call.target.len() + call.backend_config.len();
        if self.translator.custom_call_bytes > MAX_CUSTOM_CALL_BYTES {
            let limit = format!("the limit of {MAX_CUSTOM_CALL_BYTES} bytes");
            return Err(
                self.fail(format!("the configurations of all custom calls are over {limit}"))
            );
        }
        let result = self.apply(Op::CustomCall(Arc::new(call)))?;
        self.results(result)
    }
}

/// JAX puts a dictionary under the first name, as the second once held only strings.
fn config_key(op: &Operation) -> &'static str {
    if op.find("mhlo.backend_config").is_some() { "mhlo.backend_config" } else { "backend_config" }
}
