//! Modules as HLO text that both this crate and XLA can read.

use std::fmt::{self, Display, Formatter, Write};

use crate::interchange::{API_VERSIONS, Convention, Grouping, Tiling, Written};
use crate::names::identifier;
use crate::ordering::Order;
use crate::*;

/// HLO text. The flag `{:#}` leaves out metadata.
impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let written = Written::new(self);
        let module = &written.module;
        write!(f, "HloModule {}", identifier(&module.name))?;
        let devices = module.devices();
        // XLA schedules a module after partitioning it, so this tells one device's program from the whole one.
        if devices.partitions > 1 && !devices.is_global {
            f.write_str(", is_scheduled=true")?;
        }
        if !module.input_output_alias.is_empty() {
            let aliases = aliases(&module.input_output_alias, ", may-alias");
            write!(f, ", input_output_alias={{ {aliases} }}")?;
        }
        if written.needs_signature() {
            let (parameters, result) = (shapes(&module.signature().parameters), written.result());
            write!(f, ", entry_computation_layout={{({parameters})->{result}}}")?;
        }
        for (key, count) in
            [("replica_count", devices.replicas), ("num_partitions", devices.partitions)]
        {
            if count > 1 {
                write!(f, ", {key}={count}")?;
            }
        }
        let names = module.computation_names();
        for (id, _) in module.iter() {
            let entry = if id == module.entry_id() { "ENTRY " } else { "" };
            write!(f, "\n\n{entry}{} {{\n", names[id.index()])?;
            write_instructions(f, &written, id, &names)?;
            f.write_char('}')?;
        }
        f.write_char('\n')
    }
}

fn write_instructions(
    f: &mut Formatter<'_>,
    written: &Written,
    owner: ComputationId,
    callees: &[String],
) -> fmt::Result {
    let computation = &written.module[owner];
    let names = computation.instruction_names();
    // Invalid modules are printed too, to show what is wrong with them.
    let name_in = |names: &[String], index: usize| {
        names.get(index).cloned().unwrap_or_else(|| format!("<undefined {index}>"))
    };
    for (id, instr) in computation.iter() {
        let root = if id == computation.root() { "ROOT " } else { "" };
        let declared = written.declared(owner, id);
        let shape = declared.as_ref().map_or(&instr.shape as &dyn Display, |declared| declared);
        write!(f, "  {root}{} = {shape} {}(", names[id.index()], Written::opcode(instr))?;
        match &instr.op {
            Op::Parameter { index, .. } => write!(f, "{index})"),
            Op::Constant(literal) => write!(f, "{:#})", literal.display_elements()),
            _ => write!(
                f,
                "{})",
                joined(instr.operands.iter().map(|operand| name_in(&names, operand.index())), ", ")
            ),
        }?;
        if let Op::Collective(collective) = instr.op {
            write_grouping(f, collective, written.grouping(owner, id))?;
        }
        write_attributes(f, computation, instr, &|callee| name_in(callees, callee.index()))?;
        written
            .convention(owner, id)
            .map(|convention| write_convention(f, convention))
            .transpose()?;
        match written.tilings(owner, id) {
            None => {}
            Some([only]) if instr.shape.as_tuple().is_none_or(<[_]>::is_empty) => {
                write!(f, ", sharding={only}")?
            }
            Some(tilings) => {
                write!(f, ", sharding={{{}}}", joined(tilings.iter().map(Tiling::to_string), ", "))?
            }
        }
        if let Some(source) = instr.metadata.source.as_deref().filter(|_| !f.alternate()) {
            write_source(f, source)?;
        }
        f.write_char('\n')?;
    }
    Ok(())
}

fn write_attributes(
    f: &mut Formatter<'_>,
    computation: &Computation,
    instr: &Instr,
    name: &dyn Fn(&ComputationId) -> String,
) -> fmt::Result {
    macro_rules! put {
        ($($key:ident $(if $shown:expr)? => $value:expr),*) => {{
            $(if true $(&& $shown)? { write!(f, concat!(", ", stringify!($key), "={}"), $value)?; })*
        }};
    }
    let first_operand = instr
        .operands
        .first()
        .filter(|operand| operand.index() < computation.len())
        .map(|&operand| &computation[operand].shape);
    match &instr.op {
        Op::Parameter { .. }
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
        | Op::AfterAll
        | Op::AddDependency
        | Op::OptimizationBarrier
        | Op::Infeed(_)
        | Op::ReplicaId
        | Op::PartitionId => {}
        Op::Outfeed => put!(outfeed_shape => first_operand.unwrap_or(&Shape::Token)),
        Op::Iota { dimension, .. } => put!(iota_dimension => dimension),
        Op::Compare(comparison) => {
            // XLA allows the total order only on floats. On the other types it is the usual order anyway.
            let on_floats = first_operand
                .and_then(Shape::as_array)
                .is_some_and(|x| x.element_type().is_float());
            put!(direction => comparison.direction.name(), type if comparison.total_order && on_floats => "TOTALORDER")
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            put!(exponent_bits => exponent_bits, mantissa_bits => mantissa_bits)
        }
        Op::Broadcast { dimensions, .. } | Op::Transpose(dimensions) | Op::Reverse(dimensions) => {
            put!(dimensions => list(dimensions))
        }
        Op::Concatenate(dimension) | Op::GetDimensionSize(dimension) => {
            put!(dimensions => list(&[*dimension]))
        }
        Op::Slice(ranges) => {
            put!(slice => format!("{{{}}}", joined(ranges.iter().map(slice_range), ", ")))
        }
        Op::DynamicSlice(sizes) => put!(dynamic_slice_sizes => list(sizes)),
        Op::Pad(dims) => {
            put!(padding if !dims.is_empty() => joined(dims.iter().map(|pad| format!("{}_{}_{}", pad.low, pad.high, pad.interior)), "x"))
        }
        Op::Gather(gather) => put!(
            offset_dims => list(&gather.offset_dims),
            collapsed_slice_dims => list(&gather.collapsed_slice_dims),
            start_index_map => list(&gather.start_index_map),
            operand_batching_dims if !gather.operand_batching_dims.is_empty() => list(&gather.operand_batching_dims),
            start_indices_batching_dims if !gather.start_indices_batching_dims.is_empty() => list(&gather.start_indices_batching_dims),
            index_vector_dim => gather.index_vector_dim,
            slice_sizes => list(&gather.slice_sizes)
        ),
        Op::Scatter(scatter) => put!(
            update_window_dims => list(&scatter.update_window_dims),
            inserted_window_dims => list(&scatter.inserted_window_dims),
            scatter_dims_to_operand_dims => list(&scatter.scatter_dims_to_operand_dims),
            input_batching_dims if !scatter.input_batching_dims.is_empty() => list(&scatter.input_batching_dims),
            scatter_indices_batching_dims if !scatter.scatter_indices_batching_dims.is_empty() => list(&scatter.scatter_indices_batching_dims),
            index_vector_dim => scatter.index_vector_dim,
            to_apply => name(&scatter.combiner)
        ),
        Op::Dot(dot) => put!(
            lhs_batch_dims if !dot.lhs_batch.is_empty() => list(&dot.lhs_batch),
            lhs_contracting_dims => list(&dot.lhs_contracting),
            rhs_batch_dims if !dot.rhs_batch.is_empty() => list(&dot.rhs_batch),
            rhs_contracting_dims => list(&dot.rhs_contracting)
        ),
        Op::Convolution(convolution) => put!(
            window if !convolution.window.is_empty() => window_fields(&convolution.window),
            dim_labels => dimension_labels(&convolution.dims),
            feature_group_count if convolution.feature_group_count != 1 => convolution.feature_group_count,
            batch_group_count if convolution.batch_group_count != 1 => convolution.batch_group_count
        ),
        Op::Reduce { dimensions, reducer } => {
            put!(dimensions => list(dimensions), to_apply => name(reducer))
        }
        Op::ReduceWindow { window, reducer } => {
            put!(window if !window.is_empty() => window_fields(window), to_apply => name(reducer))
        }
        Op::SelectAndScatter { window, select, scatter } => {
            put!(window if !window.is_empty() => window_fields(window), select => name(select), scatter => name(scatter))
        }
        Op::Sort { dimension, comparator } => {
            put!(dimensions => list(&[*dimension]), is_stable => true, to_apply => name(comparator))
        }
        Op::TopK { k, largest } => put!(k => k, largest => largest),
        Op::Fft { kind, lengths } => put!(fft_type => kind.name(), fft_length => list(lengths)),
        Op::Cholesky { lower } => put!(lower => lower),
        Op::TriangularSolve(solve) => put!(
            left_side => solve.left_side,
            lower => solve.lower,
            unit_diagonal if solve.unit_diagonal => true,
            transpose_a => solve.transpose_a.name()
        ),
        Op::BatchNorm(norm) => {
            put!(epsilon => f32::from_bits(norm.epsilon_bits), feature_index => norm.feature_index)
        }
        Op::Rng { distribution, .. } => put!(distribution => distribution.name()),
        Op::RngBitGenerator { algorithm, .. } => put!(algorithm => algorithm.name()),
        Op::GetTupleElement(index) => put!(index => index),
        Op::Call(callee) => put!(to_apply => name(callee)),
        Op::Fusion { kind, callee } => put!(kind => kind.name(), calls => name(callee)),
        Op::Map(callee) => {
            put!(dimensions => list(&(0..instr.shape.as_array().map_or(0, ArrayShape::rank)).collect::<Dims>()), to_apply => name(callee))
        }
        Op::While { condition, body } => put!(condition => name(condition), body => name(body)),
        Op::Conditional(branches) => match &branches[..] {
            [on_true, on_false] if first_operand == Some(&Shape::scalar(ElementType::Pred)) => {
                put!(true_computation => name(on_true), false_computation => name(on_false))
            }
            _ => {
                put!(branch_computations => format!("{{{}}}", joined(branches.iter().map(name), ", ")))
            }
        },
        Op::CustomCall(_) if instr.op.is_fma() => {}
        Op::CustomCall(_) if let Some(delta) = Written::rng_delta(instr) => put!(delta => delta),
        Op::CustomCall(call) => put!(
            custom_call_target => quoted(call.target.as_bytes()),
            custom_call_has_side_effect if call.has_side_effect => true,
            backend_config if !call.backend_config.is_empty() => quoted(&call.backend_config)
        ),
        Op::Collective(collective) => match collective {
            Collective::AllReduce { reducer } => put!(to_apply => name(reducer)),
            Collective::AllGather { dimension }
            | Collective::AllToAll { dimension: Some(dimension) } => {
                put!(dimensions => list(&[*dimension]))
            }
            Collective::ReduceScatter { dimension, reducer } => {
                put!(dimensions => list(&[*dimension]), to_apply => name(reducer))
            }
            Collective::AllToAll { dimension: None }
            | Collective::Broadcast
            | Collective::Permute { .. } => {}
        },
    }
    Ok(())
}

fn write_grouping(
    f: &mut Formatter<'_>,
    collective: Collective,
    grouping: Option<&Grouping>,
) -> fmt::Result {
    let alone = Grouping::on_one_device(collective);
    let Grouping { groups, channel, uses_global_ids } = grouping.unwrap_or(&alone);
    if *channel > 0 {
        write!(f, ", channel_id={channel}")?;
    }
    let key = if matches!(collective, Collective::Permute { .. }) {
        "source_target_pairs"
    } else {
        "replica_groups"
    };
    write!(f, ", {key}={{{}}}", joined(groups.iter().map(|group| list(group)), ","))?;
    f.write_str(if *uses_global_ids { ", use_global_device_ids=true" } else { "" })
}

fn write_convention(f: &mut Formatter<'_>, convention: &Convention) -> fmt::Result {
    if let Some((operands, _)) = &convention.layouts {
        write!(f, ", operand_layout_constraints={{{}}}", shapes(operands))?;
    }
    if !convention.aliases.is_empty() {
        write!(f, ", output_to_operand_aliasing={{{}}}", aliases(&convention.aliases, ""))?;
    }
    if convention.api_version > 1 {
        write!(f, ", api_version={}", API_VERSIONS[convention.api_version])?;
    }
    Ok(())
}

fn aliases(aliases: &[Alias], kind: &str) -> String {
    let text = |Alias { output, parameter, parameter_index }: &Alias| {
        format!("{output}: ({parameter}, {parameter_index}{kind})")
    };
    joined(aliases.iter().map(text), ", ")
}

fn shapes(shapes: &[Shape]) -> String {
    joined(shapes.iter().map(Shape::to_string), ", ")
}

fn write_source(f: &mut Formatter<'_>, source: &Source) -> fmt::Result {
    let texts = [("op_name", &source.op_name), ("source_file", &source.file)];
    let texts = texts
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(key, text)| format!("{key}={}", quoted(text.as_bytes())));
    let numbers = [("source_line", source.line), ("source_column", source.column)];
    let numbers = numbers
        .into_iter()
        .filter(|&(_, number)| number != 0)
        .map(|(key, number)| format!("{key}={number}"));
    write!(f, ", metadata={{{}}}", joined(texts.chain(numbers), " "))
}

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

fn list(numbers: &[usize]) -> String {
    format!("{{{}}}", joined(numbers.iter().map(usize::to_string), ","))
}

fn quoted(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", joined(bytes.iter().map(escape), ""))
}

fn slice_range(&SliceDim { start, limit, stride }: &SliceDim) -> String {
    if stride == 1 { format!("[{start}:{limit}]") } else { format!("[{start}:{limit}:{stride}]") }
}

fn window_fields(window: &[WindowDim]) -> String {
    type Field = fn(&WindowDim) -> String;
    let fields: [(&str, Field); 6] = [
        ("size", |w| w.size.to_string()),
        ("stride", |w| w.stride.to_string()),
        ("pad", |w| format!("{}_{}", w.padding_low, w.padding_high)),
        ("lhs_dilate", |w| w.base_dilation.to_string()),
        ("rhs_dilate", |w| w.window_dilation.to_string()),
        ("rhs_reversal", |w| u8::from(w.reversed).to_string()),
    ];
    let shown = fields.into_iter().filter(|(key, field)| {
        *key == "size" || window.iter().any(|w| field(w) != field(&WindowDim::of_size(1)))
    });
    format!(
        "{{{}}}",
        joined(
            shown.map(|(key, field)| format!("{key}={}", joined(window.iter().map(field), "x"))),
            " "
        )
    )
}

fn dimension_labels(dims: &ConvolutionDims) -> String {
    let labels = |named: [(usize, char); 2], spatial: &[usize]| -> String {
        let digits = spatial
            .iter()
            .enumerate()
            .map(|(i, &dimension)| (dimension, char::from_digit(i as u32, 10).unwrap_or('?')));
        let mut labels: Vec<_> = digits.chain(named).collect();
        labels.order();
        labels.into_iter().map(|(_, label)| label).collect()
    };
    format!(
        "{}_{}->{}",
        labels([(dims.input_batch, 'b'), (dims.input_feature, 'f')], &dims.input_spatial),
        labels(
            [(dims.kernel_input_feature, 'i'), (dims.kernel_output_feature, 'o')],
            &dims.kernel_spatial
        ),
        labels([(dims.output_batch, 'b'), (dims.output_feature, 'f')], &dims.output_spatial)
    )
}
