//! The instructions that are more than an [`Op`](xla_hlo::Op) of the IR, and the fields that must be refused.

use std::sync::Arc;

use xla_hlo::interchange::{Convention, DotAlgorithm, Function, ReadOp};
use xla_hlo::{Alias, ComputationId, CustomCall, Shape};

use super::ops;
use crate::error::{Result, fail};
use crate::messages::precision_config::Algorithm;
use crate::messages::{HloInstructionProto, ShapeProto, payload};
use crate::shape;
use crate::wire::{size, sizes};

/// `payloads` are the module's configurations, which its custom calls may share.
pub(super) fn op(
    proto: &HloInstructionProto,
    declared: &Shape,
    callees: &[ComputationId],
    payloads: &mut Payloads,
) -> Result<ReadOp> {
    refuse_unsupported(proto)?;
    Ok(match (proto.opcode.as_str(), &proto.dimensions[..]) {
        ("custom-call", _) => custom_call(proto, declared, payloads)?,
        ("set-dimension-size", &[dimension]) => ReadOp::SetDimensionSize(size(dimension)?),
        ("set-dimension-size", _) => fail!("set-dimension-size needs exactly one dimension"),
        ("async-start", _) if let &[callee] = callees => ReadOp::Start(callee),
        ("dynamic-reshape", _) => ReadOp::DynamicReshape,
        ("rng-get-and-update-state", _) => ReadOp::RngState(size(proto.delta)? as u64),
        ("dot" | "convolution", _) if let Some(algorithm) = algorithm(proto)? => {
            ReadOp::Product(ops::op(proto, declared, callees)?, algorithm)
        }
        (opcode, _) if let Some(function) = Function::from_name(opcode) => {
            ReadOp::Function(function)
        }
        _ => ReadOp::Plain(ops::op(proto, declared, callees)?),
    })
}

/// The configurations that a module stores once, for any number of instructions.
pub(super) struct Payloads {
    pub stored: Vec<Vec<u8>>,
    /// Each call gets a copy of its own.
    pub copied_bytes: usize,
}

impl Payloads {
    fn copy(&mut self, id: i64) -> Result<Vec<u8>> {
        const MAX_COPIED_BYTES: usize = 1 << 26;
        let Some(payload) = self.stored.get(size(id)?) else {
            fail!("the module has no payload {id}")
        };
        self.copied_bytes += payload.len();
        if self.copied_bytes > MAX_COPIED_BYTES {
            fail!(
                "the configurations of all custom calls are over the limit of {MAX_COPIED_BYTES} bytes"
            );
        }
        Ok(payload.clone())
    }
}

fn refuse_unsupported(proto: &HloInstructionProto) -> Result<()> {
    let is_call = proto.opcode == "custom-call";
    // XLA makes `TopK` only of a sort whose comparator is "greater than".
    let calls_back = !proto.called_computation_ids.is_empty() && proto.custom_call_target != "TopK";
    let fields = [
        ("sparsity_config", !proto.sparsity_config.is_empty()),
        ("block_scaling_config", !proto.block_scaling_config.is_empty()),
        ("has_dynamic_root", proto.has_dynamic_root),
        ("called_computation_ids", is_call && calls_back),
        (
            "window",
            is_call && proto.window.as_ref().is_some_and(|window| !window.dimensions.is_empty()),
        ),
        ("convolution_dimension_numbers", is_call && proto.convolution_dimension_numbers.is_some()),
    ];
    match fields.into_iter().find(|&(_, is_set)| is_set) {
        Some((name, _)) => unsupported(proto, name),
        None => Ok(()),
    }
}

pub(super) fn unsupported<T>(proto: &HloInstructionProto, field: &str) -> Result<T> {
    fail!("{:.60}: field `{field}` is not supported, and might change the result", proto.opcode)
}

fn algorithm(proto: &HloInstructionProto) -> Result<Option<DotAlgorithm>> {
    let number = proto.precision_config.map_or(0, |config| config.algorithm);
    let name = match Algorithm::try_from(number) {
        Ok(Algorithm::AlgUnset) => return Ok(None),
        Ok(algorithm) => algorithm.as_str_name(),
        Err(_) => fail!("algorithm number {number} is not known"),
    };
    match DotAlgorithm::from_name(&name.trim_start_matches("ALG_").to_ascii_lowercase()) {
        None => fail!("algorithm {name} is not supported"),
        algorithm => Ok(algorithm),
    }
}

fn custom_call(
    proto: &HloInstructionProto,
    declared: &Shape,
    payloads: &mut Payloads,
) -> Result<ReadOp> {
    let backend_config =
        match proto.backend_config_payload.as_ref().and_then(|payload| payload.source.as_ref()) {
            Some(payload::Source::Value(bytes)) => bytes.clone(),
            Some(&payload::Source::Id(id)) => payloads.copy(id)?,
            None => [&proto.backend_config[..], &proto.custom_call_opaque].concat(),
        };
    let call = CustomCall {
        target: proto.custom_call_target.clone(),
        shape: declared.to_row_major(),
        backend_config,
        has_side_effect: proto.custom_call_has_side_effect,
    };
    let mut convention = Convention {
        api_version: size(proto.custom_call_api_version.into())?,
        ..Convention::default()
    };
    if proto.constrain_layout {
        let at_bounds = |shape: &ShapeProto| Ok(shape::import_declared(shape)?.shape);
        let operands = proto.operand_shapes_with_layout.iter().map(at_bounds);
        convention.layouts = Some((operands.collect::<Result<_>>()?, declared.clone()));
    }
    for alias in &proto.output_operand_aliasing {
        convention.aliases.push(Alias {
            output: sizes(&alias.output_shape_index)?[..].into(),
            parameter: size(alias.operand_index)?,
            parameter_index: sizes(&alias.operand_shape_index)?[..].into(),
        });
    }
    Ok(ReadOp::CustomCall(Arc::new(call), convention))
}
