//! From an instruction's opcode and attributes to an [`Op`].

use std::sync::Arc;

use xla_hlo::*;

use crate::DecodeError;
use crate::error::{Result, fail};
use crate::messages::{self, HloInstructionProto, triangular_solve_options};
use crate::wire::{size, sizes};

pub(super) fn op(
    proto: &HloInstructionProto,
    declared: &Shape,
    callees: &[ComputationId],
) -> Result<Op> {
    let (opcode, _) = interchange::asynchronous_part(&proto.opcode);
    let array_at = |index: &[usize]| {
        let array =
            declared.subshape(index).and_then(Shape::as_array).map(ArrayShape::to_row_major);
        array.ok_or_else(|| DecodeError::new(format_args!("{opcode} cannot give {declared}")))
    };
    let array = || array_at(&[]);
    let callee = |index: usize| {
        callees.get(index).copied().ok_or_else(|| missing(opcode, "a called computation"))
    };
    let dimensions = || sizes(&proto.dimensions);
    let dimension = || match proto.dimensions[..] {
        [only] => size(only),
        _ => fail!("{opcode} needs exactly one dimension"),
    };
    Ok(match opcode {
        "parameter" => {
            Op::Parameter { index: size(proto.parameter_number)?, shape: declared.to_row_major() }
        }
        "iota" => Op::Iota {
            shape: array()?,
            dimension: if proto.dimensions.is_empty() { 0 } else { dimension()? },
        },
        "compare" => Op::Compare(Comparison {
            direction: Direction::from_name(&proto.comparison_direction)
                .ok_or_else(|| missing(opcode, "a direction"))?,
            total_order: is_total_order(proto)?,
        }),
        "select" => Op::Select,
        "clamp" => Op::Clamp,
        "convert" => Op::Convert(array()?.element_type()),
        "bitcast-convert" => Op::BitcastConvert(array()?.element_type()),
        "reduce-precision" => Op::ReducePrecision {
            exponent_bits: size(proto.exponent_bits.into())? as u32,
            mantissa_bits: size(proto.mantissa_bits.into())? as u32,
        },
        "broadcast" => Op::Broadcast { sizes: array()?.dims().into(), dimensions: dimensions()? },
        "reshape" => Op::Reshape(array()?.dims().into()),
        "transpose" => Op::Transpose(dimensions()?),
        "reverse" => Op::Reverse(dimensions()?),
        "slice" => {
            let ranges = proto.slice_dimensions.iter();
            let ranges = ranges.map(|d| {
                Ok(SliceDim {
                    start: size(d.start)?,
                    limit: size(d.limit)?,
                    stride: size(d.stride)?,
                })
            });
            Op::Slice(ranges.collect::<Result<_>>()?)
        }
        "dynamic-slice" => Op::DynamicSlice(sizes(&proto.dynamic_slice_sizes)?),
        "dynamic-update-slice" => Op::DynamicUpdateSlice,
        "concatenate" => Op::Concatenate(dimension()?),
        "pad" => {
            let padding = proto.padding_config.iter().flat_map(|config| &config.dimensions);
            let padding = padding.map(|d| {
                Ok(PadDim {
                    low: d.edge_padding_low,
                    high: d.edge_padding_high,
                    interior: size(d.interior_padding)?,
                })
            });
            Op::Pad(padding.collect::<Result<_>>()?)
        }
        "gather" => Op::Gather(Arc::new(gather(proto)?)),
        "scatter" => Op::Scatter(Arc::new(scatter(proto, callee(0)?)?)),
        "copy" | "domain" => Op::Copy,
        "dot" => Op::Dot(Arc::new(dot(proto, array()?.element_type())?)),
        "convolution" => Op::Convolution(Arc::new(convolution(proto, array()?.element_type())?)),
        "reduce" => Op::Reduce { dimensions: dimensions()?, reducer: callee(0)? },
        "reduce-window" => Op::ReduceWindow { window: window(proto)?, reducer: callee(0)? },
        "select-and-scatter" => {
            Op::SelectAndScatter { window: window(proto)?, select: callee(0)?, scatter: callee(1)? }
        }
        "sort" => Op::Sort { dimension: dimension()?, comparator: callee(0)? },
        "topk" => Op::TopK { k: size(proto.k)?, largest: proto.largest },
        "fft" => {
            let name =
                messages::FftType::try_from(proto.fft_type).map_or("", |kind| kind.as_str_name());
            Op::Fft {
                kind: FftKind::from_name(name).ok_or_else(|| missing(opcode, "a type"))?,
                lengths: sizes(&proto.fft_length)?,
            }
        }
        "cholesky" => {
            Op::Cholesky { lower: proto.cholesky_options.is_some_and(|options| options.lower) }
        }
        "triangular-solve" => {
            let options = proto.triangular_solve_options.unwrap_or_default();
            let name = triangular_solve_options::Transpose::as_str_name(&options.transpose_a());
            Op::TriangularSolve(TriangularSolve {
                left_side: options.left_side,
                lower: options.lower,
                unit_diagonal: options.unit_diagonal,
                transpose_a: Transpose::from_name(name)
                    .ok_or_else(|| missing(opcode, "a kind of transpose"))?,
            })
        }
        "rng" => {
            let distribution = RngDistribution::from_name(
                &proto.distribution().as_str_name().to_ascii_lowercase(),
            );
            Op::Rng {
                distribution: distribution.ok_or_else(|| missing(opcode, "a distribution"))?,
                shape: array()?,
            }
        }
        "rng-bit-generator" => {
            let name = messages::RandomAlgorithm::try_from(proto.rng_algorithm)
                .map_or("", |kind| kind.as_str_name());
            let algorithm = RngAlgorithm::from_name(&name.to_ascii_lowercase())
                .ok_or_else(|| missing(opcode, "an algorithm"))?;
            Op::RngBitGenerator { algorithm, shape: array_at(&[1])? }
        }
        "tuple" => Op::Tuple,
        "get-tuple-element" => Op::GetTupleElement(size(proto.tuple_index)?),
        "call" => Op::Call(callee(0)?),
        "fusion" => Op::Fusion {
            kind: FusionKind::from_name(&proto.fusion_kind)
                .ok_or_else(|| missing(opcode, "a kind"))?,
            callee: callee(0)?,
        },
        "map" => Op::Map(callee(0)?),
        "while" => Op::While { body: callee(0)?, condition: callee(1)? },
        "conditional" => Op::Conditional(callees.into()),
        "after-all" => Op::AfterAll,
        "add-dependency" => Op::AddDependency,
        "opt-barrier" => Op::OptimizationBarrier,
        "infeed" => Op::Infeed(declared.subshape(&[0]).unwrap_or(declared).to_row_major()),
        "outfeed" => Op::Outfeed,
        "get-dimension-size" => Op::GetDimensionSize(dimension()?),
        "async-done" => Op::GetTupleElement(1),
        "replica-id" => Op::ReplicaId,
        "partition-id" => Op::PartitionId,
        _ => match (
            UnaryOp::from_name(opcode),
            BinaryOp::from_name(opcode),
            BatchNormKind::from_name(opcode),
        ) {
            (Some(op), ..) => Op::Unary(op),
            (_, Some(op), _) => Op::Binary(op),
            (.., Some(kind)) => Op::BatchNorm(BatchNorm {
                kind,
                epsilon_bits: proto.epsilon.to_bits(),
                feature_index: size(proto.feature_index)?,
            }),
            _ => fail!("`{opcode:.60}` is not a supported opcode"),
        },
    })
}

fn missing(opcode: &str, what: &str) -> DecodeError {
    DecodeError::new(format_args!("{opcode} needs {what}"))
}

/// Newer modules have `comparison_order`, and older ones `comparison_type`.
fn is_total_order(proto: &HloInstructionProto) -> Result<bool> {
    match (proto.comparison_order.as_str(), proto.comparison_type.as_str()) {
        ("TOTAL" | "TOTALORDER", _) | ("", "TOTALORDER") => Ok(true),
        ("PARTIAL" | "PARTIALORDER", _) | ("", "" | "FLOAT" | "SIGNED" | "UNSIGNED") => Ok(false),
        ("", other) | (other, _) => fail!("compare: the order `{other:.60}` is not known"),
    }
}

fn window(proto: &HloInstructionProto) -> Result<Window> {
    let import = |d: &messages::WindowDimension| {
        Ok(WindowDim {
            size: size(d.size)?,
            stride: size(d.stride)?,
            padding_low: d.padding_low,
            padding_high: d.padding_high,
            window_dilation: size(d.window_dilation)?,
            base_dilation: size(d.base_dilation)?,
            reversed: d.window_reversal,
        })
    };
    proto.window.iter().flat_map(|window| &window.dimensions).map(import).collect()
}

fn dot(proto: &HloInstructionProto, result_type: ElementType) -> Result<Dot> {
    let numbers = proto.dot_dimension_numbers.clone().unwrap_or_default();
    Ok(Dot {
        lhs_batch: sizes(&numbers.lhs_batch_dimensions)?,
        rhs_batch: sizes(&numbers.rhs_batch_dimensions)?,
        lhs_contracting: sizes(&numbers.lhs_contracting_dimensions)?,
        rhs_contracting: sizes(&numbers.rhs_contracting_dimensions)?,
        result_type,
    })
}

fn convolution(proto: &HloInstructionProto, result_type: ElementType) -> Result<Convolution> {
    let numbers = proto.convolution_dimension_numbers.clone().unwrap_or_default();
    Ok(Convolution {
        window: window(proto)?,
        dims: ConvolutionDims {
            input_batch: size(numbers.input_batch_dimension)?,
            input_feature: size(numbers.input_feature_dimension)?,
            input_spatial: sizes(&numbers.input_spatial_dimensions)?,
            kernel_input_feature: size(numbers.kernel_input_feature_dimension)?,
            kernel_output_feature: size(numbers.kernel_output_feature_dimension)?,
            kernel_spatial: sizes(&numbers.kernel_spatial_dimensions)?,
            output_batch: size(numbers.output_batch_dimension)?,
            output_feature: size(numbers.output_feature_dimension)?,
            output_spatial: sizes(&numbers.output_spatial_dimensions)?,
        },
        // Modules from before these fields existed have 0 in them.
        feature_group_count: size(proto.feature_group_count)?.max(1),
        batch_group_count: size(proto.batch_group_count)?.max(1),
        result_type,
    })
}

fn gather(proto: &HloInstructionProto) -> Result<Gather> {
    let numbers = proto.gather_dimension_numbers.clone().unwrap_or_default();
    Ok(Gather {
        offset_dims: sizes(&numbers.offset_dims)?,
        collapsed_slice_dims: sizes(&numbers.collapsed_slice_dims)?,
        start_index_map: sizes(&numbers.start_index_map)?,
        operand_batching_dims: sizes(&numbers.operand_batching_dims)?,
        start_indices_batching_dims: sizes(&numbers.start_indices_batching_dims)?,
        index_vector_dim: size(numbers.index_vector_dim)?,
        slice_sizes: sizes(&proto.gather_slice_sizes)?,
    })
}

fn scatter(proto: &HloInstructionProto, combiner: ComputationId) -> Result<Scatter> {
    let numbers = proto.scatter_dimension_numbers.clone().unwrap_or_default();
    Ok(Scatter {
        update_window_dims: sizes(&numbers.update_window_dims)?,
        inserted_window_dims: sizes(&numbers.inserted_window_dims)?,
        scatter_dims_to_operand_dims: sizes(&numbers.scatter_dims_to_operand_dims)?,
        input_batching_dims: sizes(&numbers.input_batching_dims)?,
        scatter_indices_batching_dims: sizes(&numbers.scatter_indices_batching_dims)?,
        index_vector_dim: size(numbers.index_vector_dim)?,
        combiner,
    })
}
