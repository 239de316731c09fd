//! From an opcode and its attributes to an [`Op`].

use std::sync::Arc;

use super::Parser;
use super::attributes::Attributes;
use super::cursor::{Cursor, Result};
use crate::interchange::Scan;
use crate::interchange::{API_VERSIONS, Convention, Declared, DotAlgorithm, Function, ReadOp};
use crate::*;

/// What the text says of an instruction before its attributes.
pub(super) struct Head<'a, 's> {
    pub opcode: &'a str,
    /// Whether the opcode ended in `-start`.
    pub is_start: bool,
    pub opcode_at: Cursor<'a>,
    pub declared: Option<&'s Declared>,
    pub operand_type: Option<ElementType>,
}

impl Head<'_, '_> {
    pub fn shape(&self) -> Result<&Shape> {
        self.declared.map(|declared| &declared.shape).ok_or_else(|| {
            self.opcode_at.fail(format!("{} needs its shape written before it", self.opcode))
        })
    }

    /// The declared array, or the one at `index` in the declared tuple.
    pub fn array(&self, index: &[usize]) -> Result<&ArrayShape> {
        let shape = self.shape()?;
        shape
            .subshape(index)
            .and_then(Shape::as_array)
            .ok_or_else(|| self.opcode_at.fail(format!("{} cannot give {shape}", self.opcode)))
    }

    fn result_type(&self) -> Result<ElementType> {
        self.operand_type
            .filter(|_| self.declared.is_none())
            .map_or_else(|| Ok(self.array(&[])?.element_type()), Ok)
    }
}

impl<'a> Parser<'a> {
    pub(super) fn op(
        &mut self,
        head: &Head<'a, '_>,
        attributes: &Attributes<'a>,
    ) -> Result<ReadOp> {
        Ok(match head.opcode {
            "custom-call" => custom_call(head, attributes)?,
            "set-dimension-size" => ReadOp::SetDimensionSize(attributes.dimension()?),
            "async" if head.is_start => ReadOp::Start(self.callee(&mut attributes.get("calls")?)?),
            "dynamic-reshape" => ReadOp::DynamicReshape,
            "rng-get-and-update-state" => ReadOp::RngState(attributes.get("delta")?.size()? as u64),
            "dot" | "convolution" if let Some(algorithm) = algorithm(attributes)? => {
                ReadOp::Product(self.plain_op(head, attributes)?, algorithm)
            }
            opcode if let Some(function) = Function::from_name(opcode) => {
                ReadOp::Function(function)
            }
            _ => ReadOp::Plain(self.plain_op(head, attributes)?),
        })
    }

    fn plain_op(&mut self, head: &Head<'a, '_>, attributes: &Attributes<'a>) -> Result<Op> {
        let get = |key| attributes.get(key);
        let sizes = |key| attributes.get(key)?.sizes();
        let optional_sizes = |key| attributes.sizes_or_none(key);
        let mut callee = |key| self.callee(&mut attributes.get(key)?);
        Ok(match head.opcode {
            "iota" => Op::Iota {
                shape: head.array(&[])?.to_row_major(),
                dimension: get("iota_dimension")?.size()?,
            },
            "compare" => Op::Compare(Comparison {
                direction: get("direction")?
                    .choice("a direction such as `LT`", Direction::from_name)?,
                total_order: is_total_order(attributes)?,
            }),
            "equal-to" => Op::Compare(Direction::Eq.into()),
            "not-equal-to" => Op::Compare(Direction::Ne.into()),
            "less-than" => Op::Compare(Direction::Lt.into()),
            "less-than-or-equal-to" => Op::Compare(Direction::Le.into()),
            "greater-than" => Op::Compare(Direction::Gt.into()),
            "greater-than-or-equal-to" => Op::Compare(Direction::Ge.into()),
            "select" => Op::Select,
            "clamp" => Op::Clamp,
            "convert" => Op::Convert(head.array(&[])?.element_type()),
            "bitcast-convert" => Op::BitcastConvert(head.array(&[])?.element_type()),
            "reduce-precision" => Op::ReducePrecision {
                exponent_bits: get("exponent_bits")?.small_size()?,
                mantissa_bits: get("mantissa_bits")?.small_size()?,
            },
            "broadcast" => Op::Broadcast {
                sizes: head.array(&[])?.dims().into(),
                dimensions: optional_sizes("dimensions")?,
            },
            "reshape" => Op::Reshape(head.array(&[])?.dims().into()),
            "transpose" => Op::Transpose(sizes("dimensions")?),
            "reverse" => Op::Reverse(sizes("dimensions")?),
            "slice" => Op::Slice(get("slice")?.braced(Cursor::slice_range)?.into()),
            "dynamic-slice" => Op::DynamicSlice(sizes("dynamic_slice_sizes")?),
            "dynamic-update-slice" => Op::DynamicUpdateSlice,
            "concatenate" => Op::Concatenate(attributes.dimension()?),
            "pad" => Op::Pad(attributes.or("padding", Vec::new(), Cursor::padding)?.into()),
            "gather" => Op::Gather(Arc::new(Gather {
                offset_dims: sizes("offset_dims")?,
                collapsed_slice_dims: sizes("collapsed_slice_dims")?,
                start_index_map: sizes("start_index_map")?,
                operand_batching_dims: optional_sizes("operand_batching_dims")?,
                start_indices_batching_dims: optional_sizes("start_indices_batching_dims")?,
                index_vector_dim: get("index_vector_dim")?.size()?,
                slice_sizes: sizes("slice_sizes")?,
            })),
            "scatter" => Op::Scatter(Arc::new(Scatter {
                update_window_dims: sizes("update_window_dims")?,
                inserted_window_dims: sizes("inserted_window_dims")?,
                scatter_dims_to_operand_dims: sizes("scatter_dims_to_operand_dims")?,
                input_batching_dims: optional_sizes("input_batching_dims")?,
                scatter_indices_batching_dims: optional_sizes("scatter_indices_batching_dims")?,
                index_vector_dim: get("index_vector_dim")?.size()?,
                combiner: callee("to_apply")?,
            })),
            "copy" | "domain" => Op::Copy,
            "async-done" => Op::GetTupleElement(1),
            "dot" => Op::Dot(Arc::new(Dot {
                lhs_batch: optional_sizes("lhs_batch_dims")?,
                rhs_batch: optional_sizes("rhs_batch_dims")?,
                lhs_contracting: optional_sizes("lhs_contracting_dims")?,
                rhs_contracting: optional_sizes("rhs_contracting_dims")?,
                result_type: head.result_type()?,
            })),
            "convolution" => Op::Convolution(Arc::new(Convolution {
                window: attributes.window()?,
                dims: get("dim_labels")?.dimension_labels()?,
                feature_group_count: attributes.or("feature_group_count", 1, Cursor::size)?,
                batch_group_count: attributes.or("batch_group_count", 1, Cursor::size)?,
                result_type: head.result_type()?,
            })),
            "reduce" => {
                Op::Reduce { dimensions: sizes("dimensions")?, reducer: callee("to_apply")? }
            }
            "reduce-window" => {
                Op::ReduceWindow { window: attributes.window()?, reducer: callee("to_apply")? }
            }
            "select-and-scatter" => Op::SelectAndScatter {
                window: attributes.window()?,
                select: callee("select")?,
                scatter: callee("scatter")?,
            },
            "sort" => {
                Op::Sort { dimension: attributes.dimension()?, comparator: callee("to_apply")? }
            }
            "topk" => Op::TopK {
                k: get("k")?.size()?,
                largest: attributes.or("largest", true, Cursor::boolean)?,
            },
            "fft" => Op::Fft {
                kind: get("fft_type")?.choice("an FFT type", FftKind::from_name)?,
                lengths: sizes("fft_length")?,
            },
            "cholesky" => Op::Cholesky { lower: attributes.flag("lower")? },
            "triangular-solve" => Op::TriangularSolve(TriangularSolve {
                left_side: attributes.flag("left_side")?,
                lower: attributes.flag("lower")?,
                unit_diagonal: attributes.flag("unit_diagonal")?,
                transpose_a: attributes.or("transpose_a", Transpose::None, |cursor| {
                    cursor.choice("a kind of transpose", Transpose::from_name)
                })?,
            }),
            "rng" => Op::Rng {
                distribution: get("distribution")?
                    .choice("a distribution", RngDistribution::from_name)?,
                shape: head.array(&[])?.to_row_major(),
            },
            "rng-bit-generator" => Op::RngBitGenerator {
                algorithm: get("algorithm")?.choice("a generator", RngAlgorithm::from_name)?,
                shape: head.array(&[1])?.to_row_major(),
            },
            "tuple" => Op::Tuple,
            "get-tuple-element" => Op::GetTupleElement(get("index")?.size()?),
            "call" => Op::Call(callee("to_apply")?),
            "fusion" => Op::Fusion {
                kind: get("kind")?.choice("a fusion kind", FusionKind::from_name)?,
                callee: callee("calls")?,
            },
            "map" => Op::Map(callee("to_apply")?),
            "while" => Op::While { condition: callee("condition")?, body: callee("body")? },
            "conditional" => Op::Conditional(match attributes.find("branch_computations") {
                Some(mut branches) => branches.braced(|cursor| self.callee(cursor))?.into(),
                None => {
                    smallvec::smallvec![callee("true_computation")?, callee("false_computation")?]
                }
            }),
            "after-all" => Op::AfterAll,
            "add-dependency" => Op::AddDependency,
            "opt-barrier" => Op::OptimizationBarrier,
            "infeed" => {
                Op::Infeed(head.shape()?.subshape(&[0]).unwrap_or(head.shape()?).to_row_major())
            }
            "outfeed" => Op::Outfeed,
            "get-dimension-size" => Op::GetDimensionSize(attributes.dimension()?),
            "replica-id" => Op::ReplicaId,
            "partition-id" => Op::PartitionId,
            opcode => {
                if let Some(op) = BinaryOp::from_name(opcode) {
                    Op::Binary(op)
                } else if let Some(op) = UnaryOp::from_name(opcode) {
                    Op::Unary(op)
                } else if let Some(kind) = BatchNormKind::from_name(opcode) {
                    let epsilon_bits =
                        get("epsilon")?.scalar(ElementType::F32)?.to_bits(ElementType::F32) as u32;
                    Op::BatchNorm(BatchNorm {
                        kind,
                        epsilon_bits,
                        feature_index: get("feature_index")?.size()?,
                    })
                } else {
                    return Err(head
                        .opcode_at
                        .fail(format!("`{opcode:.60}` is not a supported opcode")));
                }
            }
        })
    }
}

/// Newer text has `order`, and older text `type`.
fn is_total_order(attributes: &Attributes<'_>) -> Result<bool> {
    let by_order = attributes.or("order", false, |cursor| {
        cursor.choice("`TOTAL` or `PARTIAL`", |name| match name {
            "TOTAL" | "TOTALORDER" => Some(true),
            "PARTIAL" | "PARTIALORDER" => Some(false),
            _ => None,
        })
    })?;
    let by_type = attributes.or("type", false, |cursor| {
        cursor.choice("a comparison type", |name| match name {
            "TOTALORDER" => Some(true),
            "FLOAT" | "SIGNED" | "UNSIGNED" => Some(false),
            _ => None,
        })
    })?;
    Ok(by_order || by_type)
}

fn algorithm(attributes: &Attributes<'_>) -> Result<Option<DotAlgorithm>> {
    attributes.or("algorithm", None, |cursor| {
        let (start, name) = (*cursor, cursor.name()?);
        match DotAlgorithm::from_name(&name.to_ascii_lowercase()) {
            None if name != "unset" => {
                Err(start.fail(format!("algorithm `{name:.60}` is not supported")))
            }
            algorithm => Ok(algorithm),
        }
    })
}

fn custom_call(head: &Head<'_, '_>, attributes: &Attributes<'_>) -> Result<ReadOp> {
    // It was called `opaque` at first.
    let config_key = if attributes.find("opaque").is_some() { "opaque" } else { "backend_config" };
    let call = CustomCall {
        target: attributes.get("custom_call_target")?.string()?,
        shape: head.shape()?.to_row_major(),
        backend_config: attributes.or(config_key, Vec::new(), |cursor| {
            if cursor.peek() == Some(b'"') { cursor.bytes() } else { cursor.value().map(Vec::from) }
        })?,
        has_side_effect: attributes.flag("custom_call_has_side_effect")?,
    };
    if call.target == "TopK" {
        // XLA makes this call only of a sort whose comparator is "greater than".
        attributes.find("called_computations").or(attributes.find("to_apply"));
    }
    let operands = attributes.or("operand_layout_constraints", None, |cursor| {
        cursor.braced(|cursor| Ok(cursor.declared()?.shape)).map(Some)
    })?;
    let convention = Convention {
        api_version: attributes.or("api_version", 0, |cursor| {
            cursor.choice("an API version", |name| {
                API_VERSIONS.iter().position(|known| *known == name)
            })
        })?,
        layouts: operands.zip(Some(head.shape()?.clone())),
        aliases: attributes
            .or("output_to_operand_aliasing", Vec::new(), |cursor| cursor.braced(Cursor::alias))?,
    };
    Ok(ReadOp::CustomCall(Arc::new(call), convention))
}
