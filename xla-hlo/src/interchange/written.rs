//! A module as XLA must be given it.

use rustc_hash::FxHashMap;
use xla_shape::{Shape, ShapeIndex};

use super::bounded::{SLICE_TO_DYNAMIC, marker};
use super::devices::Notes;
use super::{Convention, Declared, Grouping, Result, Tiling};
use crate::{ComputationId, Emitter, Instr, InstrId, Module, Op, Operands};

/// A module, and what a file must say of it that its instructions do not.
pub struct Written {
    /// The instructions to write. A result that has bounded dimensions is given its sizes again.
    pub module: Module,
    /// The shapes of the entry's instructions that have bounded dimensions.
    bounded: FxHashMap<InstrId, Declared>,
    notes: Notes,
}

impl Written {
    /// Prepares a module. One that is not valid is left as it is.
    pub fn new(module: &Module) -> Self {
        let as_it_is = || Self {
            module: module.clone(),
            bounded: FxHashMap::default(),
            notes: Notes::default(),
        };
        let has_devices = module.devices().count() > 1;
        if (module.bounded_result.is_none() && !has_devices) || crate::verify(module).is_err() {
            return as_it_is();
        }
        let sized = module.bounded_result.as_ref().and_then(|_| Self::with_sizes(module).ok());
        let mut written = sized.unwrap_or_else(as_it_is);
        if has_devices {
            (written.module, written.notes) = Notes::take(&written.module);
        }
        written
    }

    /// The groups of a collective, unless it is on one device.
    pub fn grouping(&self, computation: ComputationId, id: InstrId) -> Option<&Grouping> {
        self.notes.groupings.get(&(computation, id))
    }

    /// The sharding of each leaf of an instruction, if it has any.
    pub fn tilings(&self, computation: ComputationId, id: InstrId) -> Option<&[Tiling]> {
        self.notes.tilings.get(&(computation, id)).map(Vec::as_slice)
    }

    /// Undoes what the padder did to the entry's result.
    fn with_sizes(padded: &Module) -> Result<Self> {
        let mut module = padded.without_computations();
        module.bounded_result = None;
        for (_, computation) in padded.iter().take(padded.len() - 1) {
            module.push(computation.clone());
        }
        let mut entry = padded.entry().clone();
        let mut e = Emitter::new(&mut module, &mut entry);
        let pair = padded.entry().root();
        let (value, sizes) = (e.element(pair, 0)?, e.element(pair, 1)?);
        let mut sizer = Sizer { e, padded, sizes, bounded: FxHashMap::default() };
        let root = sizer.attach(value, &ShapeIndex::default())?;
        let bounded = sizer.bounded;
        entry.set_root(root);
        module.push(entry);
        if let Some(layout) = &mut module.entry_layout {
            layout.result = padded.result_at_bounds();
        }
        for alias in &mut module.input_output_alias {
            alias.output = alias.output.get(1..).unwrap_or_default().into();
        }
        Ok(Self { module, bounded, notes: Notes::default() })
    }

    /// The shape to write for an instruction, unless that is just its own.
    pub fn declared(&self, computation: ComputationId, id: InstrId) -> Option<Declared> {
        if let Some(bounded) =
            self.bounded.get(&id).filter(|_| computation == self.module.entry_id())
        {
            return Some(bounded.clone());
        }
        let (_, result) = self.convention(computation, id)?.layouts.as_ref()?;
        Some(result.clone().into())
    }

    /// The shape of the entry's result, with the layouts that callers use.
    pub fn result(&self) -> Declared {
        let root = self.bounded.get(&self.module.entry().root());
        let bounded = root.map(|root| root.bounded.clone()).unwrap_or_default();
        Declared { shape: self.module.signature().result, bounded }
    }

    /// Whether a reader could not tell the entry's shapes and layouts from its instructions.
    pub(crate) fn needs_signature(&self) -> bool {
        let module = &self.module;
        module.entry_layout.is_some()
            || (!module.is_empty()
                && !module.entry().is_empty()
                && module.entry().root().index() < module.entry().len()
                && self.declared(module.entry_id(), module.entry().root()).is_some())
    }

    /// How XLA is to call this instruction, if it is a custom call that came with more than the defaults.
    pub fn convention(&self, computation: ComputationId, id: InstrId) -> Option<&Convention> {
        let (known, computation) = (self.module.conventions.as_ref()?, &self.module[computation]);
        let (Op::CustomCall(call), operands) = computation.parts(id) else { return None };
        let shapes = operands.iter().map(|&operand| {
            (operand.index() < computation.len()).then(|| computation[operand].shape.clone())
        });
        known.get(&(call.clone(), shapes.collect::<Option<_>>()?))
    }

    /// The `delta` of an instruction that XLA knows as `rng-get-and-update-state`.
    pub fn rng_delta(instr: &Instr) -> Option<u64> {
        crate::expand::rng_delta(&instr.op)
    }

    /// The opcode to write.
    pub fn opcode(instr: &Instr) -> &'static str {
        Self::rng_delta(instr).map_or(instr.op.name(), |_| crate::expand::RNG_STATE)
    }
}

struct Sizer<'a> {
    e: Emitter<'a>,
    padded: &'a Module,
    sizes: InstrId,
    bounded: FxHashMap<InstrId, Declared>,
}

impl Sizer<'_> {
    /// The part of the result that is at `index`, with its sizes.
    fn attach(&mut self, value: InstrId, index: &ShapeIndex) -> Result {
        let (shape, places) = (self.e.shape(value).clone(), self.padded.bounded_dimensions());
        let first = places.partition_point(|(other, _)| other < index);
        let inside = places[first..].iter().take_while(|(other, _)| other.starts_with(index));
        let bounded = inside.map(|(other, dimension)| (other[index.len()..].into(), *dimension));
        let declared = Declared { shape: shape.clone(), bounded: bounded.collect() };
        let mut operands = Operands::new();
        let op = match &shape {
            Shape::Tuple(elements) if !declared.bounded.is_empty() => {
                for position in 0..elements.len() {
                    let element = self.e.element(value, position)?;
                    operands.push(self.attach(element, &index.child(position))?);
                }
                Op::Tuple
            }
            Shape::Array(array) if !declared.bounded.is_empty() => {
                operands.push(value);
                for dimension in 0..array.rank() {
                    operands.push(match places.binary_search(&(index.clone(), dimension)) {
                        Ok(at) => {
                            let size = self.e.slice_in_dim(self.sizes, 0, at..at + 1)?;
                            self.e.reshape(size, &[])?
                        }
                        Err(_) => self.e.add(Op::GetDimensionSize(dimension), &[value])?,
                    });
                }
                marker(SLICE_TO_DYNAMIC, shape.clone(), Vec::new())
            }
            _ => return Ok(value),
        };
        let sized = self.e.add(op, &operands)?;
        self.bounded.insert(sized, declared);
        Ok(sized)
    }
}
