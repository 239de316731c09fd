//! Calls, composites and custom calls.

use std::sync::Arc;

use xla_hlo::interchange::{Convention, Function, ReadOp};
use xla_hlo::{Alias, CustomCall, InstrId, Layout, Op, Shape, UnaryOp};

use super::Site;
use super::elementwise::unary_op;
use crate::attribute::{Attribute, MAX_CUSTOM_CALL_BYTES};
use crate::ir::{Operation, Result};

impl Site<'_, '_> {
    pub(super) fn composite(&mut self) -> Result<Vec<InstrId>> {
        match self.op.get("name", Attribute::as_str)?.strip_prefix("chlo.") {
            Some("top_k") => self.top_k(),
            Some(name) if let Some(op) = unary_op(name) => self.unary(op),
            _ => self.call("decomposition"),
        }
    }

    pub(super) fn custom_call(&mut self) -> Result<Vec<InstrId>> {
        self.operands.truncate(self.operands.len().saturating_sub(self.shape_operands()?.len()));
        match self.op.get("call_target_name", Attribute::as_str)? {
            "shape_assertion" if self.translator.solves_sizes => self.shape_assertion(),
            "stablehlo.dynamic_reduce_window" => self.dynamic_reduce_window(),
            "stablehlo.dynamic_rng_bit_generator" => self.dynamic_rng_bit_generator(),
            "stablehlo.dynamic_top_k" => {
                self.operands.truncate(1);
                self.largest(self.known_size(1)?)
            }
            "mhlo.topk" => self.top_k(),
            "mhlo.erf" => self.unary(UnaryOp::Erf),
            "mhlo.tan" => self.unary(UnaryOp::Tan),
            "mhlo.mulhi" => Ok(vec![self.apply_read(ReadOp::Function(Function::MultiplyHigh))?]),
            // Kernels of jaxlib's, which an exported program would lack. As formulas they fuse, too.
            "cpu_lgamma_ffi" => self.special_function("lgamma"),
            "cpu_digamma_ffi" => self.special_function("digamma"),
            "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => self.approximate_top_k(),
            target @ ("Sharding" | "SPMDFullToShardShape" | "SPMDShardToFullShape") => {
                self.annotation(target)
            }
            "xla.sdy.GlobalToLocalShape" | "xla.sdy.LocalToGlobalShape"
                if self.translator.census.partitions() == 1 =>
            {
                Ok(self.operands.clone())
            }
            target => self.external_call(target),
        }
    }

    fn unary(&mut self, op: UnaryOp) -> Result<Vec<InstrId>> {
        Ok(vec![self.apply(Op::Unary(op))?])
    }

    fn special_function(&mut self, name: &'static str) -> Result<Vec<InstrId>> {
        let callee = self.decomposition(name)?;
        Ok(vec![self.apply(Op::Call(callee))?])
    }

    pub(super) fn top_k(&mut self) -> Result<Vec<InstrId>> {
        let last = self.array(self.operand(0)?)?.rank().saturating_sub(1);
        self.largest(self.result_size(0, last)?)
    }

    fn largest(&mut self, k: usize) -> Result<Vec<InstrId>> {
        let op = self.op;
        let options = op.find("mhlo.attributes").or_else(|| op.find("composite_attributes"));
        let largest =
            options.and_then(|options| options.as_dictionary()?.find("largest")?.as_bool());
        let result = self.apply(Op::TopK { k, largest: largest.unwrap_or(true) })?;
        self.elements(result, 2)
    }

    /// The exact answer is a valid approximation: sort with the given comparator, and keep as many as the result holds.
    fn approximate_top_k(&mut self) -> Result<Vec<InstrId>> {
        let op = self.op;
        let dimension = op.get(config_key(op), |config| {
            config.as_dictionary()?.find("reduction_dim")?.as_size()
        })?;
        let comparator = self.called_computation()?;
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
        if op.get_or("called_computations", 0, |names| Some(names.as_list()?.len()))? > 0
            && target != "TopK"
        {
            return Err(
                self.fail(format!("`{target:.60}`: `called_computations` is not supported"))
            );
        }
        // With one result, emitting the call checks this.
        if op.results.len() > 1
            && op.results.iter().flat_map(|(_, ty)| ty).any(|ty| !ty.bounded.is_empty())
        {
            return Err(self.fail(format!("`{target:.60}` cannot give a bounded dynamic shape")));
        }
        let convention = self.convention(&call.shape)?;
        let result = self.apply_read(ReadOp::CustomCall(Arc::new(call), convention))?;
        let result = self.annotate_call(result)?;
        self.results(result)
    }

    fn convention(&self, result: &Shape) -> Result<Convention> {
        /// The API whose configuration is a dictionary.
        const TYPED_FFI: usize = 4;
        let op = self.op;
        let api_version = match op.find(config_key(op)) {
            Some(Attribute::Dictionary(_)) => TYPED_FFI,
            _ => op.get_or("api_version", 0, Attribute::as_size)?,
        };
        let aliases = op.get_or("output_operand_aliases", Vec::new(), |aliases| {
            aliases.as_list()?.iter().map(alias).collect()
        })?;
        // Bytecode has empty lists where text has none.
        let is_given =
            |key| op.find(key).and_then(Attribute::as_list).is_some_and(|list| !list.is_empty());
        if !is_given("operand_layouts") && !is_given("result_layouts") {
            return Ok(Convention { api_version, layouts: None, aliases });
        }
        let operands: Vec<_> =
            self.operands.iter().map(|&id| self.body.computation[id].shape.clone()).collect();
        let unused = self.op.operands.len() - operands.len();
        let operands = op.get_or("operand_layouts", operands.clone(), |orders| {
            let orders = orders.as_list()?;
            with_layouts(&operands, orders.get(..orders.len().checked_sub(unused)?)?)
        })?;
        let result =
            op.get_or("result_layouts", result.clone(), |orders| match result.as_tuple() {
                Some(elements) => Shape::tuple(with_layouts(elements, orders.as_list()?)?).ok(),
                None => with_layouts(std::slice::from_ref(result), orders.as_list()?)?.pop(),
            })?;
        Ok(Convention { api_version, layouts: Some((operands, result)), aliases })
    }
}

fn alias(attribute: &Attribute) -> Option<Alias> {
    let fields = attribute.as_dictionary()?;
    let index = |key| fields.find(key).map_or(Some(Default::default()), Attribute::as_sizes);
    Some(Alias {
        output: index("output_tuple_indices")?[..].into(),
        parameter: fields.find("operand_index").map_or(Some(0), Attribute::as_size)?,
        parameter_index: index("operand_tuple_indices")?[..].into(),
    })
}

/// The shapes, each array with the minor-to-major order that is listed for it.
fn with_layouts(shapes: &[Shape], orders: &[Attribute]) -> Option<Vec<Shape>> {
    let orders = Some(orders).filter(|orders| orders.len() == shapes.len())?;
    let with_layout = |(shape, order): (&Shape, &Attribute)| match shape {
        Shape::Array(array) => {
            Some(array.with_layout(Layout::new(&order.as_sizes()?).ok()?).ok()?.into())
        }
        other => Some(other.clone()),
    };
    shapes.iter().zip(orders).map(with_layout).collect()
}

/// JAX puts a dictionary under the first name, as the second once held only strings.
fn config_key(op: &Operation) -> &'static str {
    if op.find("mhlo.backend_config").is_some() { "mhlo.backend_config" } else { "backend_config" }
}
