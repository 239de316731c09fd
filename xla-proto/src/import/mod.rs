//! From `HloModuleProto` to a module.

mod extended;
mod legacy;
mod ops;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use xla_hlo::interchange::{
    Boundary, Census, Declared, ReadOp, asynchronous_part, lower_bounded_sizes,
};
use xla_hlo::{
    Alias, Computation, ComputationId, Emitter, InstrId, Metadata, Module, Op, Operands, Shape,
    Sharding, Signature, Source,
};

use self::extended::Payloads;
use crate::error::{Result, fail};
use crate::messages::{
    HloComputationProto, HloInstructionProto, HloModuleProto, OpMetadata, OpSharding,
    ProgramShapeProto, StackFrameIndexProto,
};
use crate::{DecodeError, decode_literal, devices, shape, wire};

pub(crate) const COMPUTATIONS: u32 = 3;
pub(crate) const INSTRUCTIONS: u32 = 2;
pub(crate) const LITERAL: u32 = 8;

/// File names are copied into each instruction that cites them, so long ones are cut.
const MAX_FILE_NAME: usize = 512;

/// Reads and verifies an `HloModuleProto`, of today or of 2018.
///
/// It may be inside an `HloProto` or an `HloSnapshot`, as in the files that XLA dumps.
///
/// XLA's do not say how many [devices](Module::devices) they are for, so those are the fewest that its groups and
/// shardings need.
pub fn decode_module(message: &[u8]) -> Result<Module> {
    Census::take(|census| decode(unwrap_dump(message), census, 1))
}

/// [`decode_module`], where the caller knows of at least this many replicas.
#[doc(hidden)]
pub fn decode_module_for_replicas(message: &[u8], replicas: usize) -> Result<Module> {
    Census::take(|census| decode(unwrap_dump(message), census, replicas))
}

fn decode(message: &[u8], census: &mut Census, least_replicas: usize) -> Result<Module> {
    let proto: HloModuleProto = wire::decode(message, &[COMPUTATIONS])?;
    let frames = proto.stack_frame_index.unwrap_or_default();
    let payloads = Payloads { stored: proto.payloads, copied_bytes: 0 };
    let mut importer = Importer {
        module: Module::new(proto.name),
        computations: HashMap::default(),
        frames,
        payloads,
        census,
    };
    let attributes = proto.frontend_attributes.unwrap_or_default().map;
    importer.count_devices(&attributes, least_replicas).map_err(DecodeError::new)?;
    importer.census.is_partitioned |=
        !proto.schedule.is_empty() || proto.spmd_output_sharding.is_some();
    let (mut by_id, mut by_name) = (None, None);
    for message in wire::payloads(message, COMPUTATIONS) {
        let message = message?;
        let head: HloComputationProto = wire::decode(message, &[INSTRUCTIONS])?;
        let is_entry =
            head.id == proto.entry_computation_id || head.name == proto.entry_computation_name;
        let imported = importer
            .computation(&head, message, is_entry)
            .map_err(|error| error.within("computation", &head.name))?;
        if head.id == proto.entry_computation_id {
            by_id = Some(imported);
        } else if head.name == proto.entry_computation_name {
            by_name = Some(imported);
        }
    }
    let Some((entry, declared, mut shardings)) = by_id.or(by_name) else {
        fail!("the module has no entry computation")
    };
    if let Some(result) = &proto.spmd_output_sharding {
        let stated = proto.spmd_parameters_shardings.iter().chain([result]);
        shardings =
            stated.map(|sharding| importer.shardings(Some(sharding))).collect::<Result<_>>()?;
    }
    let mut module = importer.module;
    if entry != module.entry_id() {
        module = module.with_entry(entry);
    }
    let (parameters, result) =
        proto.host_program_shape.as_ref().map_or(Ok(declared), import_interface)?;
    module.set_signature(Signature { parameters, result: result.shape.clone() });
    for alias in proto.input_output_alias.iter().flat_map(|aliases| &aliases.entries) {
        module.input_output_alias.push(Alias {
            output: wire::sizes(&alias.output_shape_index)?[..].into(),
            parameter: wire::size(alias.parameter_number)?,
            parameter_index: wire::sizes(&alias.parameter_shape_index)?[..].into(),
        });
    }
    xla_hlo::verify(&module)?;
    let of_result = shardings.pop().unwrap_or_default();
    let module = census.finish(module, &shardings, &of_result)?;
    Ok(lower_bounded_sizes(module, Some(&result))?)
}

/// Each of XLA's wrappers has what it wraps as field 1, where a module has its name.
fn unwrap_dump(message: &[u8]) -> &[u8] {
    const ENTRY_NAME: u32 = 2;
    let has =
        |message, number| wire::payloads(message, number).next().is_some_and(|field| field.is_ok());
    let first_field = |&message: &_| wire::payloads(message, 1).next()?.ok();
    let mut inside = std::iter::successors(Some(message), first_field).skip(1).take(2);
    inside.find(|&inner| has(inner, ENTRY_NAME) && has(inner, COMPUTATIONS)).unwrap_or(message)
}

/// The shapes that a computation's parameters and result are declared with, layouts and all.
type Interface = (Vec<Shape>, Declared);

fn import_interface(proto: &ProgramShapeProto) -> Result<Interface> {
    let Some(result) = &proto.result else { fail!("the module's program shape has no result") };
    let parameters = proto.parameters.iter().map(|shape| Ok(shape::import_declared(shape)?.shape));
    Ok((parameters.collect::<Result<_>>()?, shape::import_declared(result)?))
}

/// One for each leaf, or none.
type Shardings = Vec<Option<Sharding>>;

struct Importer<'a> {
    census: &'a mut Census,
    module: Module,
    computations: HashMap<i64, ComputationId>,
    frames: StackFrameIndexProto,
    payloads: Payloads,
}

/// An instruction that has been read, and the shape that it was declared with, layouts and all.
type Values = HashMap<i64, (InstrId, Declared)>;

impl Importer<'_> {
    fn count_devices(
        &mut self,
        attributes: &BTreeMap<String, String>,
        least_replicas: usize,
    ) -> Result<(), String> {
        let count = |key| {
            attributes
                .get(key)
                .map(|count| count.parse().map_err(|_| format!("`{key}` is not a number")))
                .transpose()
        };
        self.census.state(
            &mut self.module,
            count(devices::REPLICAS)?,
            count(devices::PARTITIONS)?,
        )?;
        self.census.suggest(&mut self.module, least_replicas, 1)?;
        self.census.is_partitioned = attributes.contains_key(devices::PARTITIONED);
        attributes
            .get("xla.sdy.meshes")
            .map_or(Ok(()), |text| self.census.read_meshes(&mut self.module, text))
    }

    fn shardings(&mut self, proto: Option<&OpSharding>) -> Result<Shardings> {
        let Some(proto) = proto else { return Ok(Vec::new()) };
        self.census
            .shardings(&mut self.module, devices::import_tilings(proto))
            .map_err(DecodeError::new)
    }

    /// Pushes a computation, and returns it with its declared layouts, and the shardings of its parameters and result.
    fn computation(
        &mut self,
        head: &HloComputationProto,
        message: &[u8],
        is_entry: bool,
    ) -> Result<(ComputationId, Interface, Vec<Shardings>)> {
        let mut of_result = Vec::new();
        let mut computation = Computation::new(head.name.as_str());
        let (mut values, mut parameters) = (Values::default(), Vec::new());
        for message in wire::payloads(message, INSTRUCTIONS) {
            let message = message?;
            let proto: HloInstructionProto = wire::decode(message, &[LITERAL])?;
            let (is_parameter, is_root) = (proto.opcode == "parameter", proto.id == head.root_id);
            let value = self.shardings(proto.sharding.as_ref()).and_then(|shardings| {
                let is_on_one =
                    matches!(&shardings[..], [Some(only), ..] if only.partition.is_some());
                let is_interface = is_entry && (is_parameter || (is_root && !is_on_one));
                let value = self.instruction(
                    &proto,
                    message,
                    &values,
                    &mut computation,
                    (&shardings, is_interface),
                )?;
                Ok((value, shardings))
            });
            let (value, shardings) =
                value.map_err(|error| error.within("instruction", &proto.name))?;
            if is_root {
                of_result.clone_from(&shardings);
            }
            if is_parameter {
                parameters.push((proto.parameter_number, (value.1.shape.clone(), shardings)));
            }
            if values.insert(proto.id, value).is_some() {
                fail!("two instructions have the id {}", proto.id);
            }
        }
        let Some((root, result)) = values.remove(&head.root_id) else {
            fail!("no instruction has the root's id, {}", head.root_id)
        };
        computation.set_root(root);
        parameters.sort_by_key(|(number, _)| *number);
        let id = self.module.push(computation);
        if self.computations.insert(head.id, id).is_some() {
            fail!("another computation has the same id, {}", head.id);
        }
        let (shapes, mut shardings): (_, Vec<_>) =
            parameters.into_iter().map(|(_, parameter)| parameter).unzip();
        shardings.push(of_result);
        Ok((id, (shapes, result), shardings))
    }

    /// The shardings of the entry's interface are the module's, and not annotations.
    fn instruction(
        &mut self,
        proto: &HloInstructionProto,
        message: &[u8],
        values: &Values,
        computation: &mut Computation,
        (shardings, mut is_placed): (&[Option<Sharding>], bool),
    ) -> Result<(InstrId, Declared)> {
        let undefined =
            |what, id| DecodeError::new(format_args!("{what} {id} is not defined before this"));
        let operands = proto
            .operand_ids
            .iter()
            .map(|id| values.get(id).map(|value| value.0).ok_or_else(|| undefined("operand", id)));
        let operands = operands.collect::<Result<Operands>>()?;
        let callees = proto.called_computation_ids.iter().map(|id| {
            self.computations.get(id).copied().ok_or_else(|| undefined("computation", id))
        });
        let callees = callees.collect::<Result<Vec<_>>>()?;
        let declared = shape::import_declared(proto.shape.as_ref().unwrap_or(&Default::default()))?;

        let source = proto.metadata.as_ref().and_then(|metadata| self.source(metadata));
        let collective =
            devices::import_collective(proto, asynchronous_part(&proto.opcode), &callees)?;
        let attribute = |key: &str| proto.frontend_attributes.as_ref()?.map.get(key).cloned();
        let boundary = Boundary::of_call(self.census, &proto.custom_call_target, attribute)
            .map_err(DecodeError::new)?;
        let e = &mut Emitter::new(&mut self.module, computation);
        e.metadata =
            Metadata { name: (!proto.name.is_empty()).then(|| proto.name.as_str().into()), source };
        let id = match (proto.opcode.as_str(), &operands[..]) {
            ("constant", []) => {
                let Some(literal) = wire::payloads(message, LITERAL).last() else {
                    fail!("a constant has no literal")
                };
                e.constant(&decode_literal(literal?)?)?
            }
            ("custom-call", _) if wire::payloads(message, LITERAL).next().is_some() => {
                return extended::unsupported(proto, "literal");
            }
            ("bitcast", &[operand]) => {
                match (&values[&proto.operand_ids[0]].1.shape, &declared.shape) {
                    (Shape::Array(from), Shape::Array(to)) => e.bitcast(operand, from, to)?,
                    _ => e.add(Op::Copy, &[operand])?,
                }
            }
            _ if let Some(boundary) = boundary => boundary.emit(e, &operands)?,
            _ if let Some(collective) = collective => {
                collective.emit(e, self.census, &operands, Some(&declared.shape))?
            }
            _ => match legacy::upgrade(e, proto, &operands, &declared.shape)? {
                Some(upgraded) => upgraded,
                None => match extended::op(proto, &declared.shape, &callees, &mut self.payloads)? {
                    ReadOp::CustomCall(call, _)
                        if let Some(annotation) = self.census.annotation(&call, shardings) =>
                    {
                        is_placed = true;
                        e.add(annotation, &operands)?
                    }
                    op => op.emit(e, &operands, Some(&declared))?,
                },
            },
        };
        if !e.shape(id).is_compatible(&declared.shape) {
            fail!(
                "it is declared as {declared}, but its operands and attributes give {}",
                e.shape(id)
            );
        }
        Ok((if is_placed { id } else { self.census.annotate(e, id, shardings)? }, declared))
    }

    fn source(&self, metadata: &OpMetadata) -> Option<Arc<Source>> {
        fn entry<T>(table: &[T], id: i32) -> Option<&T> {
            table.get(usize::try_from(id).ok()?.checked_sub(1)?)
        }
        let frame = entry(&self.frames.stack_frames, metadata.stack_frame_id);
        let (file, line, column) = match frame
            .and_then(|frame| entry(&self.frames.file_locations, frame.file_location_id))
        {
            Some(at) => (
                entry(&self.frames.file_names, at.file_name_id).map_or("", String::as_str),
                at.line,
                at.column,
            ),
            None => (metadata.source_file.as_str(), metadata.source_line, metadata.source_column),
        };
        let source = Source {
            op_name: metadata.op_name.clone(),
            file: file[..file.floor_char_boundary(MAX_FILE_NAME)].to_owned(),
            line: line.try_into().unwrap_or(0),
            column: column.try_into().unwrap_or(0),
        };
        (source != Source::default()).then(|| Arc::new(source))
    }
}
