use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use xla_shape::{Shape, ShapeIndex};

use crate::interchange::{Conventions, Place};
use crate::{AnnotationKind, Computation, Devices, Op};

/// Names a computation within its module. Callees have lower ids than their callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ComputationId(u32);
entity_impl!(ComputationId, "computation");

impl ComputationId {
    /// The computation's position in its module, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A whole program: computations, callees first, of which the last is the entry.
///
/// Clones share their computations. `==` and hashing ignore names and metadata.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module {
    /// The program's name.
    pub name: Arc<str>,
    /// The entry's shapes with the layouts that callers use. `None` means row-major throughout.
    pub entry_layout: Option<Signature>,
    /// The results that may take over the memory of a donated argument.
    pub input_output_alias: Vec<Alias>,
    computations: PrimaryMap<ComputationId, Arc<Computation>>,
    /// The dimensions that [`trim_result`](Self::trim_result) cuts, if there are any.
    pub(crate) bounded_result: Option<Arc<[Place]>>,
    /// How XLA calls the custom calls, if any came with more than the defaults.
    pub(crate) conventions: Option<Arc<Conventions>>,
    /// `None` for one device.
    devices: Option<Arc<Devices>>,
}

/// The shapes that a computation takes and gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    /// The shape of each argument.
    pub parameters: Vec<Shape>,
    /// The shape of the result.
    pub result: Shape,
}

/// Lets one array of the result reuse one array of an argument, of the same size in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Alias {
    /// The array within the result.
    pub output: ShapeIndex,
    /// The argument's position.
    pub parameter: usize,
    /// The array within the argument.
    pub parameter_index: ShapeIndex,
}

impl Module {
    /// A module with no computations yet.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            entry_layout: None,
            input_output_alias: Vec::new(),
            computations: PrimaryMap::new(),
            bounded_result: None,
            conventions: None,
            devices: None,
        }
    }

    /// A module with this one's name, layouts, aliases and devices but no computations, for a pass to fill.
    pub fn without_computations(&self) -> Self {
        Self {
            entry_layout: self.entry_layout.clone(),
            input_output_alias: self.input_output_alias.clone(),
            bounded_result: self.bounded_result.clone(),
            conventions: self.conventions.clone(),
            devices: self.devices.clone(),
            ..Self::new(self.name.clone())
        }
    }

    /// This module with `id` as its entry, and without the computations that are not called from there.
    pub fn with_entry(&self, id: ComputationId) -> Self {
        let mut module = self.without_computations();
        module.import(self, id);
        module
    }

    /// Appends a computation without checking it. It is the entry until another is appended.
    pub fn push(&mut self, computation: impl Into<Arc<Computation>>) -> ComputationId {
        self.computations.push(computation.into())
    }

    /// The id of the computation that runs first.
    ///
    /// # Panics
    /// If there are no computations.
    pub fn entry_id(&self) -> ComputationId {
        ComputationId::new(self.len().checked_sub(1).expect("the module has a computation"))
    }

    /// The computation that runs first.
    pub fn entry(&self) -> &Computation {
        &self[self.entry_id()]
    }

    /// The entry's shapes, with the layouts that callers use.
    pub fn signature(&self) -> Signature {
        self.entry_layout.clone().unwrap_or_else(|| self.entry().signature())
    }

    /// Sets the layouts that callers use, keeping `entry_layout` as `None` if the entry already has them.
    pub fn set_signature(&mut self, signature: Signature) {
        self.entry_layout = (signature != self.entry().signature()).then_some(signature);
    }

    /// The devices that it is written for.
    pub fn devices(&self) -> &Devices {
        self.devices.as_deref().unwrap_or(Devices::ONE)
    }

    /// Whether one device can do all that it does. Shardings can be passed over; replicas and manual regions cannot.
    pub fn can_run_on_one_device(&self) -> bool {
        self.devices.as_ref().is_none_or(|devices| {
            devices.is_global && devices.replicas == 1 && !self.has_manual_parts()
        })
    }

    pub(crate) fn has_manual_parts(&self) -> bool {
        let is_manual = |op: &Op| {
            op.annotation_kind().is_some_and(|kind| kind != AnnotationKind::Constraint)
                || op.exchange_name().is_some()
        };
        self.iter()
            .any(|(_, computation)| computation.iter().any(|(_, instr)| is_manual(&instr.op)))
    }

    /// Sets the devices, and changes no instruction.
    pub fn set_devices(&mut self, devices: Devices) {
        self.devices = (devices.count() != 1).then(|| Arc::new(devices));
    }

    /// A computation, in the form that is cheap to keep or to put in another module.
    pub fn shared(&self, id: ComputationId) -> &Arc<Computation> {
        &self.computations[id]
    }

    /// The number of computations.
    pub fn len(&self) -> usize {
        self.computations.len()
    }

    /// Whether there are no computations yet.
    pub fn is_empty(&self) -> bool {
        self.computations.is_empty()
    }

    /// The computations, callees before callers.
    pub fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = (ComputationId, &Arc<Computation>)> + ExactSizeIterator
    {
        self.computations.iter()
    }

    /// Appends the computation `id` of `other` and all that it calls, and returns its new id.
    pub fn import(&mut self, other: &Module, id: ComputationId) -> ComputationId {
        let mut needed = vec![false; id.index() + 1];
        needed[id.index()] = true;
        for (caller, computation) in other.iter().take(id.index() + 1).rev() {
            if needed[caller.index()] {
                computation
                    .iter()
                    .flat_map(|(_, instr)| instr.op.callees())
                    .for_each(|callee| needed[callee.index()] = true);
            }
        }
        if let Some(theirs) = &other.conventions {
            let ours = self.conventions.get_or_insert_with(|| Arc::clone(theirs));
            if !Arc::ptr_eq(ours, theirs) {
                Arc::make_mut(ours).extend(Conventions::clone(theirs));
            }
        }
        let mut new_ids = vec![id; needed.len()];
        for ((old_id, computation), _) in other.iter().zip(needed).filter(|(_, needed)| *needed) {
            let mut computation = Arc::clone(computation);
            let moved = |callee: ComputationId| new_ids[callee.index()] != callee;
            if computation.iter().any(|(_, instr)| instr.op.callees().into_iter().any(moved)) {
                Arc::make_mut(&mut computation).map_callees(|callee| new_ids[callee.index()]);
            }
            new_ids[old_id.index()] = self.push(computation);
        }
        new_ids[id.index()]
    }
}

impl Index<ComputationId> for Module {
    type Output = Computation;

    fn index(&self, id: ComputationId) -> &Computation {
        &self.computations[id]
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.computations == other.computations
            && self.entry_layout == other.entry_layout
            && self.input_output_alias == other.input_output_alias
            && self.bounded_result == other.bounded_result
            && self.devices == other.devices
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.computations.hash(state);
    }
}

impl Signature {
    /// The same shapes with the default layout throughout.
    pub fn to_row_major(&self) -> Self {
        Self {
            parameters: self.parameters.iter().map(Shape::to_row_major).collect(),
            result: self.result.to_row_major(),
        }
    }
}

/// HLO's syntax, such as `(f32[2], s32[])->f32[2]`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters: Vec<_> = self.parameters.iter().map(Shape::to_string).collect();
        write!(f, "({})->{}", parameters.join(", "), self.result)
    }
}
