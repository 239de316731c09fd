//! From a module to `HloModuleProto`.

use prost::Message;
use xla_hlo::interchange::{Convention, Declared, Grouping, Written};
use xla_hlo::{Collective, ComputationId, Instr, InstrId, Module, Op, Shape, Window};

use crate::import::{COMPUTATIONS, INSTRUCTIONS, LITERAL};
use crate::messages::hlo_input_output_alias_proto::{AliasEntryProto, Kind};
use crate::messages::hlo_instruction_proto::SliceDimensions;
use crate::messages::padding_config::PaddingConfigDimension;
use crate::messages::triangular_solve_options::Transpose;
use crate::messages::{self, *};
use crate::wire::{put_field, signed};
use crate::{devices, encode_literal, shape};

/// An `HloModuleProto` in today's form, for a module that has been verified.
pub fn encode_module(module: &Module) -> Vec<u8> {
    let written = Written::new(module);
    let module = &written.module;
    let (names, instruction_names) = (module.computation_names(), module.all_instruction_names());
    let aliases = module.input_output_alias.iter().map(|alias| AliasEntryProto {
        output_shape_index: signed(&alias.output),
        parameter_number: alias.parameter as i64,
        parameter_shape_index: signed(&alias.parameter_index),
        kind: Kind::MayAlias.into(),
    });
    let mut head = HloModuleProto {
        name: module.name.to_string(),
        entry_computation_name: names[module.entry_id().index()].clone(),
        entry_computation_id: computation_id(module.entry_id()),
        host_program_shape: Some(program_shape(&module.signature().parameters, &written.result())),
        input_output_alias: Some(HloInputOutputAliasProto { entries: aliases.collect() }),
        ..HloModuleProto::default()
    };
    describe_devices(&mut head, &written);
    let mut message = head.encode_to_vec();
    let mut first_id = 1;
    for (((id, computation), name), names) in module.iter().zip(names).zip(instruction_names) {
        put_field(
            &mut message,
            COMPUTATIONS,
            &encode_computation(&written, id, name, names, first_id),
        );
        first_id += computation.len() as i64;
    }
    message
}

fn describe_devices(head: &mut HloModuleProto, written: &Written) {
    let (module, own) = (&written.module, written.module.devices());
    if own.count() == 1 {
        return;
    }
    let is_partitioned = own.partitions > 1 && !own.is_global;
    let counts = [(devices::REPLICAS, own.replicas), (devices::PARTITIONS, own.partitions)];
    let entries = counts.into_iter().chain(is_partitioned.then_some((devices::PARTITIONED, 1)));
    let map = entries.map(|(key, count)| (key.to_owned(), count.to_string())).collect();
    head.frontend_attributes = Some(FrontendAttributes { map });
    let sharding = |&id: &InstrId| sharding(written, module.entry_id(), id);
    let parameters = module.entry().parameters().iter().map(sharding).collect();
    if let (true, Some(parameters), Some(result)) =
        (is_partitioned, parameters, sharding(&module.entry().root()))
    {
        (head.spmd_parameters_shardings, head.spmd_output_sharding) = (parameters, Some(result));
    }
}

fn sharding(written: &Written, owner: ComputationId, id: InstrId) -> Option<OpSharding> {
    let is_tuple = written.module[owner][id].shape.as_tuple().is_some();
    written.tilings(owner, id).map(|tilings| devices::export_tilings(tilings, is_tuple))
}

fn computation_id(id: ComputationId) -> i64 {
    id.index() as i64 + 1
}

fn program_shape(parameters: &[Shape], result: &Declared) -> ProgramShapeProto {
    ProgramShapeProto {
        parameters: parameters.iter().map(shape::export).collect(),
        result: Some(shape::export_declared(result)),
        parameter_names: (0..parameters.len()).map(|index| format!("p{index}")).collect(),
    }
}

/// Instruction ids run on from `first_id`, as older readers want them to differ across the module.
fn encode_computation(
    written: &Written,
    owner: ComputationId,
    name: String,
    instruction_names: Vec<String>,
    first_id: i64,
) -> Vec<u8> {
    let computation = &written.module[owner];
    let instr_id = |id: InstrId| first_id + id.index() as i64;
    let declared =
        |id| written.declared(owner, id).unwrap_or_else(|| computation[id].shape.clone().into());
    let head = HloComputationProto {
        name,
        program_shape: Some(program_shape(
            &computation.signature().parameters,
            &declared(computation.root()),
        )),
        id: computation_id(owner),
        root_id: instr_id(computation.root()),
    };
    let mut message = head.encode_to_vec();
    for ((id, instr), name) in computation.iter().zip(instruction_names) {
        let mut proto = HloInstructionProto {
            name,
            opcode: Written::opcode(instr).to_owned(),
            shape: Some(shape::export_declared(&declared(id))),
            metadata: metadata(instr),
            sharding: sharding(written, owner, id),
            id: instr_id(id),
            operand_ids: instr.operands.iter().copied().map(instr_id).collect(),
            called_computation_ids: instr.op.callees().into_iter().map(computation_id).collect(),
            ..HloInstructionProto::default()
        };
        match Written::rng_delta(instr) {
            Some(delta) => proto.delta = delta as i64,
            None => set_attributes(
                &mut proto,
                &instr.op,
                instr.operands.first().map(|&first| &computation[first].shape),
            ),
        }
        if let Op::Collective(collective) = instr.op {
            let alone = Grouping::on_one_device(collective);
            devices::export_grouping(
                &mut proto,
                collective,
                written.grouping(owner, id).unwrap_or(&alone),
            );
        }
        if let Some(convention) = written.convention(owner, id) {
            set_convention(&mut proto, convention);
        }
        let mut encoded = proto.encode_to_vec();
        if let Op::Constant(literal) = &instr.op {
            put_field(&mut encoded, LITERAL, &encode_literal(literal));
        }
        put_field(&mut message, INSTRUCTIONS, &encoded);
    }
    message
}

fn set_convention(proto: &mut HloInstructionProto, convention: &Convention) {
    proto.custom_call_api_version = convention.api_version.max(1) as i32;
    if let Some((operands, _)) = &convention.layouts {
        proto.constrain_layout = true;
        proto.operand_shapes_with_layout = operands.iter().map(shape::export).collect();
    }
    let aliases = convention.aliases.iter().map(|alias| OutputOperandAliasing {
        output_shape_index: signed(&alias.output),
        operand_index: alias.parameter as i64,
        operand_shape_index: signed(&alias.parameter_index),
    });
    proto.output_operand_aliasing = aliases.collect();
}

fn metadata(instr: &Instr) -> Option<OpMetadata> {
    instr.metadata.source.as_ref().map(|source| OpMetadata {
        op_name: source.op_name.clone(),
        source_file: source.file.clone(),
        source_line: source.line as i32,
        source_column: source.column as i32,
        stack_frame_id: 0,
    })
}

fn set_attributes(proto: &mut HloInstructionProto, op: &Op, first_operand: Option<&Shape>) {
    const SAME_NAMES: &str = "the schema has the same names as HLO text";
    match op {
        Op::Parameter { index, .. } => proto.parameter_number = *index as i64,
        Op::Compare(comparison) => {
            proto.comparison_direction = comparison.direction.name().to_owned();
            // XLA allows the total order only on floats. On integers it is the usual order anyway.
            let on_floats = first_operand
                .and_then(Shape::as_array)
                .is_some_and(|array| array.element_type().is_float());
            if comparison.total_order && on_floats {
                proto.comparison_type = "TOTALORDER".to_owned();
            }
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            let clamp = |bits: u32| i32::try_from(bits).unwrap_or(i32::MAX);
            (proto.exponent_bits, proto.mantissa_bits) =
                (clamp(*exponent_bits), clamp(*mantissa_bits));
        }
        Op::Broadcast { dimensions, .. }
        | Op::Transpose(dimensions)
        | Op::Reverse(dimensions)
        | Op::Reduce { dimensions, .. } => {
            proto.dimensions = signed(dimensions);
        }
        Op::Iota { dimension, .. }
        | Op::Concatenate(dimension)
        | Op::GetDimensionSize(dimension)
        | Op::Collective(
            Collective::AllGather { dimension }
            | Collective::ReduceScatter { dimension, .. }
            | Collective::AllToAll { dimension: Some(dimension) },
        ) => {
            proto.dimensions = signed(&[*dimension]);
        }
        Op::Sort { dimension, .. } => {
            (proto.dimensions, proto.is_stable) = (signed(&[*dimension]), true)
        }
        Op::Map(_) => {
            proto.dimensions =
                (0..first_operand.and_then(Shape::as_array).map_or(0, |x| x.rank() as i64))
                    .collect()
        }
        Op::Slice(ranges) => {
            let ranges = ranges.iter().map(|d| SliceDimensions {
                start: d.start as i64,
                limit: d.limit as i64,
                stride: d.stride as i64,
            });
            proto.slice_dimensions = ranges.collect();
        }
        Op::DynamicSlice(sizes) => proto.dynamic_slice_sizes = signed(sizes),
        Op::Pad(padding) => {
            let dimensions = padding.iter().map(|d| PaddingConfigDimension {
                edge_padding_low: d.low,
                edge_padding_high: d.high,
                interior_padding: d.interior as i64,
            });
            proto.padding_config = Some(PaddingConfig { dimensions: dimensions.collect() });
        }
        Op::Gather(gather) => {
            proto.gather_slice_sizes = signed(&gather.slice_sizes);
            proto.gather_dimension_numbers = Some(GatherDimensionNumbers {
                offset_dims: signed(&gather.offset_dims),
                collapsed_slice_dims: signed(&gather.collapsed_slice_dims),
                start_index_map: signed(&gather.start_index_map),
                index_vector_dim: gather.index_vector_dim as i64,
                operand_batching_dims: signed(&gather.operand_batching_dims),
                start_indices_batching_dims: signed(&gather.start_indices_batching_dims),
            });
        }
        Op::Scatter(scatter) => {
            proto.scatter_dimension_numbers = Some(ScatterDimensionNumbers {
                update_window_dims: signed(&scatter.update_window_dims),
                inserted_window_dims: signed(&scatter.inserted_window_dims),
                scatter_dims_to_operand_dims: signed(&scatter.scatter_dims_to_operand_dims),
                index_vector_dim: scatter.index_vector_dim as i64,
                input_batching_dims: signed(&scatter.input_batching_dims),
                scatter_indices_batching_dims: signed(&scatter.scatter_indices_batching_dims),
            });
        }
        Op::Dot(dot) => {
            proto.dot_dimension_numbers = Some(DotDimensionNumbers {
                lhs_contracting_dimensions: signed(&dot.lhs_contracting),
                rhs_contracting_dimensions: signed(&dot.rhs_contracting),
                lhs_batch_dimensions: signed(&dot.lhs_batch),
                rhs_batch_dimensions: signed(&dot.rhs_batch),
            });
        }
        Op::Convolution(convolution) => {
            let dims = &convolution.dims;
            proto.window = Some(export_window(&convolution.window));
            proto.feature_group_count = convolution.feature_group_count as i64;
            proto.batch_group_count = convolution.batch_group_count as i64;
            proto.convolution_dimension_numbers = Some(ConvolutionDimensionNumbers {
                input_batch_dimension: dims.input_batch as i64,
                input_feature_dimension: dims.input_feature as i64,
                input_spatial_dimensions: signed(&dims.input_spatial),
                kernel_input_feature_dimension: dims.kernel_input_feature as i64,
                kernel_output_feature_dimension: dims.kernel_output_feature as i64,
                kernel_spatial_dimensions: signed(&dims.kernel_spatial),
                output_batch_dimension: dims.output_batch as i64,
                output_feature_dimension: dims.output_feature as i64,
                output_spatial_dimensions: signed(&dims.output_spatial),
            });
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            proto.window = Some(export_window(window))
        }
        Op::TopK { k, largest } => (proto.k, proto.largest) = (*k as i64, *largest),
        Op::Fft { kind, lengths } => {
            proto.set_fft_type(FftType::from_str_name(kind.name()).expect(SAME_NAMES));
            proto.fft_length = signed(lengths);
        }
        Op::Cholesky { lower } => proto.cholesky_options = Some(CholeskyOptions { lower: *lower }),
        Op::TriangularSolve(solve) => {
            proto.triangular_solve_options = Some(TriangularSolveOptions {
                left_side: solve.left_side,
                lower: solve.lower,
                unit_diagonal: solve.unit_diagonal,
                transpose_a: Transpose::from_str_name(solve.transpose_a.name())
                    .expect(SAME_NAMES)
                    .into(),
            });
        }
        Op::BatchNorm(norm) => {
            (proto.epsilon, proto.feature_index) =
                (f32::from_bits(norm.epsilon_bits), norm.feature_index as i64)
        }
        Op::Rng { distribution, .. } => {
            proto.set_distribution(
                RandomDistribution::from_str_name(&distribution.name().to_ascii_uppercase())
                    .expect(SAME_NAMES),
            );
        }
        Op::RngBitGenerator { algorithm, .. } => {
            proto.set_rng_algorithm(
                RandomAlgorithm::from_str_name(&algorithm.name().to_ascii_uppercase())
                    .expect(SAME_NAMES),
            );
        }
        Op::GetTupleElement(index) => proto.tuple_index = *index as i64,
        Op::Fusion { kind, .. } => proto.fusion_kind = kind.name().to_owned(),
        Op::While { condition, body } => {
            proto.called_computation_ids = vec![computation_id(*body), computation_id(*condition)]
        }
        Op::CustomCall(_) if op.is_fma() => {}
        Op::CustomCall(call) => {
            proto.custom_call_target = call.target.clone();
            proto.backend_config = call.backend_config.clone();
            proto.custom_call_has_side_effect = call.has_side_effect;
            proto.custom_call_api_version = 1;
        }
        Op::Outfeed => proto.outfeed_shape = first_operand.map(shape::export),
        Op::Collective(
            Collective::AllReduce { .. }
            | Collective::AllToAll { dimension: None }
            | Collective::Permute { .. }
            | Collective::Broadcast,
        )
        | Op::Constant(_)
        | Op::Unary(_)
        | Op::Binary(_)
        | Op::Select
        | Op::Clamp
        | Op::Convert(_)
        | Op::BitcastConvert(_)
        | Op::Reshape(_)
        | Op::DynamicUpdateSlice
        | Op::Copy
        | Op::Tuple
        | Op::Call(_)
        | Op::Conditional(_)
        | Op::AfterAll
        | Op::AddDependency
        | Op::OptimizationBarrier
        | Op::Infeed(_)
        | Op::ReplicaId
        | Op::PartitionId => {}
    }
}

fn export_window(window: &Window) -> messages::Window {
    let dimensions = window.iter().map(|d| WindowDimension {
        size: d.size as i64,
        stride: d.stride as i64,
        padding_low: d.padding_low,
        padding_high: d.padding_high,
        window_dilation: d.window_dilation as i64,
        base_dilation: d.base_dilation as i64,
        window_reversal: d.reversed,
    });
    messages::Window { dimensions: dimensions.collect() }
}
