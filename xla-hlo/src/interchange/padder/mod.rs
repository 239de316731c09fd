//! Lowers bounded dynamic sizes to static arrays and the sizes beside them.
//!
//! Each array keeps the size of its bounds, and an `s32` scalar goes with each dimension that may be shorter. What lies
//! beyond the sizes is padding, and may hold anything: an op that would let it reach a real element masks it first.
//! A computation is lowered once for each set of dynamic dimensions that it is called with.

mod arrays;
mod control;
mod indexing;
mod movement;
mod reduction;
mod reshape;

use rustc_hash::FxHashMap;
use xla_literal::Literal;
use xla_shape::Shape;

use self::arrays::Site;
use super::bounded::{self, Place};
use super::{Declared, Result};
use crate::ordering::Order;
use crate::{
    Computation, ComputationId, Emitter, InferError, Instr, InstrId, MAX_EXPANDED_SIZE, Metadata,
    Module, Op, Operands, VerifyError,
};

/// Removes the markers of bounded sizes from a module that has just been read, whose result is declared as `result`.
///
/// Parameters of the entry are taken at their bounds. If the result has dynamic dimensions, it becomes the pair that
/// [`Module::trim_result`] describes. With no declaration, they are all those that turn out so.
pub fn lower_bounded_sizes(
    module: Module,
    result: Option<&Declared>,
) -> std::result::Result<Module, VerifyError> {
    let mut has_markers = Vec::<bool>::with_capacity(module.len());
    for (_, computation) in module.iter() {
        has_markers.push(computation.iter().any(|(_, instr)| match &instr.op {
            Op::CustomCall(call) => bounded::is_marker(call),
            op => op.callees().iter().any(|callee| has_markers[callee.index()]),
        }));
    }
    if !has_markers.contains(&true) {
        return Ok(module);
    }
    crate::verify(&module)?;
    let mut padder = Padder {
        old: &module,
        has_markers,
        versions: FxHashMap::default(),
        work: 0,
        culprit: None,
    };
    let lowered = padder.entry(result).map_err(|error| VerifyError {
        place: padder.culprit.take().unwrap_or_else(|| format!("module {}", module.name)),
        reason: error.to_string(),
    })?;
    crate::verify(&lowered).map(|()| lowered)
}

/// The dynamic dimensions of a value, in order.
type Pattern = Vec<Place>;

fn union(patterns: impl IntoIterator<Item = Pattern>) -> Pattern {
    let mut all: Pattern = patterns.into_iter().flatten().collect();
    all.order();
    all.dedup();
    all
}

/// A value of the old module, in the new one.
#[derive(Clone)]
struct Value {
    padded: InstrId,
    /// In the order of their places. Each is between 0 and its bound.
    sizes: Vec<(Place, InstrId)>,
}

/// A computation, the patterns of its parameters, and the dimensions of its result whose sizes are wanted in any case.
type Request = (ComputationId, Vec<Pattern>, Pattern);

struct Padder<'m> {
    old: &'m Module,
    /// For each old computation, whether it or anything that it calls has a marker.
    has_markers: Vec<bool>,
    /// The computation that meets each request, and the pattern of its result.
    versions: FxHashMap<Request, (ComputationId, Pattern)>,
    /// The instructions emitted so far. Nested calls could ask for any number of versions.
    work: usize,
    /// The innermost instruction that could not be lowered.
    culprit: Option<String>,
}

impl Padder<'_> {
    fn entry(&mut self, declared: Option<&Declared>) -> Result<Module> {
        // The old computations stay, for the ops that call them on static values.
        let (mut module, old) = (self.old.clone(), self.old.entry());
        let mut entry = Computation::new(old.name.clone());
        let e = &mut Emitter::new(&mut module, &mut entry);
        let result = self.instructions(e, old, &vec![Pattern::new(); old.parameters().len()])?;
        let mut root = zero_padding(e, &result)?;
        let is_declared = |(index, dimension): &Place| {
            declared.is_none_or(|declared| declared.is_bounded(index, *dimension))
        };
        let (places, sizes): (Vec<Place>, Vec<InstrId>) =
            result.sizes.into_iter().filter(|(place, _)| is_declared(place)).unzip();
        if !places.is_empty() {
            let sizes = sizes.iter().map(|&size| e.reshape(size, &[1]));
            let sizes = sizes.collect::<Result<Operands>>()?;
            let sizes = e.add(Op::Concatenate(0), &sizes)?;
            root = e.add(Op::Tuple, &[root, sizes])?;
            let sizes = e.shape(sizes).clone();
            if let Some(layout) = &mut module.entry_layout {
                layout.result = Shape::tuple([layout.result.clone(), sizes])
                    .map_err(|error| InferError::new("tuple", error))?;
            }
            for alias in &mut module.input_output_alias {
                alias.output = bounded::within(0, &(alias.output.clone(), 0)).0;
            }
            module.bounded_result = Some(places.into());
        }
        entry.set_root(root);
        let id = module.push(entry);
        Ok(module.with_entry(id))
    }

    /// The computation that meets a request, and the pattern of its result. It takes and gives [packed](pack) values.
    fn version(
        &mut self,
        module: &mut Module,
        request: Request,
    ) -> Result<(ComputationId, Pattern)> {
        let (id, parameters, wanted) = &request;
        if !self.has_markers[id.index()] && parameters.iter().chain([wanted]).all(Pattern::is_empty)
        {
            return Ok((*id, Pattern::new()));
        }
        if let Some(version) = self.versions.get(&request) {
            return Ok(version.clone());
        }
        let old = &self.old[*id];
        let mut new = Computation::new(old.name.clone());
        let e = &mut Emitter::new(module, &mut new);
        let result = self.instructions(e, old, parameters)?;
        let pattern = union([result.pattern(), wanted.clone()]);
        let root = pack(e, &result, &pattern)?;
        new.set_root(root);
        let version = (module.push(new), pattern);
        self.versions.insert(request, version.clone());
        Ok(version)
    }

    /// Emits the instructions of `old`, and returns its result.
    fn instructions(
        &mut self,
        e: &mut Emitter<'_>,
        old: &Computation,
        parameters: &[Pattern],
    ) -> Result<Value> {
        let mut values = Vec::<Value>::with_capacity(old.len());
        let mut limits = FxHashMap::default();
        for (id, instr) in old.iter() {
            let operands: Vec<_> = instr.operands.iter().map(|id| &values[id.index()]).collect();
            let before = e.computation.len();
            e.metadata = instr.metadata.clone();
            let mut value = self.instruction(e, instr, &operands, parameters, &mut limits);
            if let Ok(lowered) = &value {
                self.work += 1 + lowered.sizes.len() + e.computation.len() - before;
            }
            if self.work > MAX_EXPANDED_SIZE {
                let limit = format!("the limit of {MAX_EXPANDED_SIZE} instructions");
                let reason = format!("with its sizes written out, the program is over {limit}");
                value = Err(InferError::new(instr.op.name(), reason));
            }
            if value.is_err() && self.culprit.is_none() {
                self.culprit = Some(describe(old, id));
            }
            values.push(value?);
        }
        e.metadata = Metadata::default();
        Ok(values.swap_remove(old.root().index()))
    }

    fn instruction(
        &mut self,
        e: &mut Emitter<'_>,
        instr: &Instr,
        operands: &[&Value],
        parameters: &[Pattern],
        limits: &mut FxHashMap<InstrId, usize>,
    ) -> Result<Value> {
        if let Some(value) = self.control(e, instr, operands, parameters)? {
            return Ok(value);
        }
        // What is left calls its computations on scalars.
        let mut scalar_versions = Vec::new();
        for callee in instr.op.callees() {
            let parameters = vec![Pattern::new(); self.old[callee].parameters().len()];
            scalar_versions.push(self.version(e.module, (callee, parameters, Pattern::new()))?.0);
        }
        let (mut op, mut versions) = (instr.op.clone(), scalar_versions.into_iter());
        op.map_callees(|_| versions.next().expect("there is one for each callee"));

        let is_marker = matches!(&op, Op::CustomCall(call) if bounded::is_marker(call));
        if !is_marker && operands.iter().all(|operand| operand.sizes.is_empty()) {
            return Ok(Value::fixed(e.add(op, &padded(operands))?));
        }
        Site::lower(e, op, operands, limits)
    }
}

impl Value {
    fn fixed(padded: InstrId) -> Self {
        Self { padded, sizes: Vec::new() }
    }

    fn pattern(&self) -> Pattern {
        self.sizes.iter().map(|(place, _)| place.clone()).collect()
    }

    fn element(&self, e: &mut Emitter<'_>, position: usize) -> Result<Self> {
        let start = |position| {
            self.sizes.partition_point(|((index, _), _)| index.first() < Some(&position))
        };
        let inside = self.sizes[start(position)..start(position + 1)].iter();
        let sizes =
            inside.map(|((index, dimension), size)| ((index[1..].into(), *dimension), *size));
        Ok(Self { padded: e.element(self.padded, position)?, sizes: sizes.collect() })
    }
}

fn padded(values: &[&Value]) -> Operands {
    values.iter().map(|value| value.padded).collect()
}

/// A value as it goes in or out of a computation: a tuple of it and the sizes in `pattern`, if there are any.
fn pack(e: &mut Emitter<'_>, value: &Value, pattern: &Pattern) -> Result {
    if pattern.is_empty() {
        return Ok(value.padded);
    }
    let mut elements = vec![value.padded];
    for place @ (index, dimension) in pattern {
        elements.push(match value.sizes.binary_search_by(|(own, _)| own.cmp(place)) {
            Ok(found) => value.sizes[found].1,
            Err(_) => {
                let array = e.shape(value.padded).subshape(index).and_then(Shape::as_array);
                size_constant(e, array.expect("a pattern names arrays").dims()[*dimension])?
            }
        });
    }
    e.add(Op::Tuple, &elements)
}

fn unpack(e: &mut Emitter<'_>, packed: InstrId, pattern: &Pattern) -> Result<Value> {
    if pattern.is_empty() {
        return Ok(Value::fixed(packed));
    }
    let mut value = Value::fixed(e.element(packed, 0)?);
    for (position, place) in pattern.iter().enumerate() {
        value.sizes.push((place.clone(), e.element(packed, 1 + position)?));
    }
    Ok(value)
}

fn size_constant(e: &mut Emitter<'_>, size: usize) -> Result {
    let too_large =
        |_| InferError::new("get-dimension-size", format!("{size} does not fit in s32"));
    e.constant(&Literal::scalar(i32::try_from(size).map_err(too_large)?))
}

/// The value with zeros as its padding, so that runs repeat whatever the passes do.
fn zero_padding(e: &mut Emitter<'_>, value: &Value) -> Result {
    if value.sizes.is_empty() {
        return Ok(value.padded);
    }
    let Some(count) = e.shape(value.padded).as_tuple().map(<[Shape]>::len) else {
        let sizes: Vec<_> = value.sizes.iter().map(|(place, size)| (place.1, *size)).collect();
        return arrays::mask_with_zeros(e, value.padded, &sizes);
    };
    let mut elements = Operands::new();
    for position in 0..count {
        let element = value.element(e, position)?;
        elements.push(zero_padding(e, &element)?);
    }
    e.add(Op::Tuple, &elements)
}

fn describe(computation: &Computation, id: InstrId) -> String {
    let Metadata { name, source } = &computation[id].metadata;
    let name = name.as_deref().map_or_else(|| id.to_string(), str::to_owned);
    let origin = source.iter().filter(|source| !source.file.is_empty());
    let origin: String =
        origin.map(|source| format!(", from {}:{}", source.file, source.line)).collect();
    format!("instruction {name} of {}{origin}", computation.name)
}
