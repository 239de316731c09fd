//! The walk that most passes share: offer each instruction to a rule, and rebuild around its answer.
//!
//! Until a rule first fires, the new computation would be a prefix of the old one with the same
//! ids. So nothing is copied until then, and an untouched computation is shared with the old module.

use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;
use xla_hlo::{
    Computation, ComputationId, Dims, Emitter, Instr, InstrId, Metadata, Module, Op, Shape,
};

/// Offers `rule` every instruction, operands before users and callees before callers.
///
/// The instruction's operands and callees are already the rewritten ones. The rule gives the value
/// that replaces it, of the same shape, or `None` to keep it. Parameters are not offered.
pub(super) fn rewrite(
    module: &Module,
    mut rule: impl FnMut(&mut Rewriter<'_>, &Instr) -> Option<InstrId>,
) -> Option<Module> {
    let mut new_module = module.without_computations();
    let mut new_ids = Vec::with_capacity(module.len());
    let mut changed = false;
    for (id, old) in module.iter() {
        let mut rewriter = Rewriter { module: &mut new_module, id, old, position: 0, new: None };
        rewriter.walk(&new_ids, &mut rule);
        let new = rewriter.new.map(|new| Arc::new(new.computation));
        changed |= new.is_some();
        new_ids.push(new_module.push(new.unwrap_or_else(|| old.clone())));
    }
    changed.then_some(new_module)
}

/// The computation being rebuilt, up to the instruction on offer. Indexing gives its instructions.
pub(super) struct Rewriter<'a> {
    module: &'a mut Module,
    id: ComputationId,
    old: &'a Computation,
    /// The place in `old` of the instruction on offer.
    position: usize,
    new: Option<Rebuilt>,
}

struct Rebuilt {
    computation: Computation,
    /// For each old instruction so far, its value in `computation`.
    values: Vec<InstrId>,
}

impl Rewriter<'_> {
    /// The id that this computation had in the old module.
    pub(super) fn computation_id(&self) -> ComputationId {
        self.id
    }

    /// The id that the instruction on offer had in the old computation.
    pub(super) fn old_id(&self) -> InstrId {
        InstrId::from_u32(self.position as u32)
    }

    /// A computation of the new module, to read while adding instructions.
    pub(super) fn shared(&self, id: ComputationId) -> Arc<Computation> {
        Arc::clone(self.module.shared(id))
    }

    /// Adds a computation for new instructions to call.
    pub(super) fn add_computation(&mut self, computation: Computation) -> ComputationId {
        self.module.push(computation)
    }

    /// Adds instructions to a computation that new ones are to call.
    pub(super) fn emitter<'e>(&'e mut self, computation: &'e mut Computation) -> Emitter<'e> {
        Emitter::new(self.module, computation)
    }

    /// The new module so far, which has the callees of every instruction in sight.
    pub(super) fn module(&self) -> &Module {
        self.module
    }

    /// An instruction's op and operands, for matching against a pattern.
    pub(super) fn parts(&self, id: InstrId) -> (&Op, &[InstrId]) {
        (&self[id].op, &self[id].operands)
    }

    /// The id that the instruction on offer will have if it is kept and nothing is added before it.
    pub(super) fn next_id(&self) -> InstrId {
        InstrId::from_u32(
            self.new.as_ref().map_or(self.position, |new| new.computation.len()) as u32
        )
    }

    /// Appends an instruction, which takes its source location from the one on offer.
    ///
    /// # Panics
    /// If the operands do not suit the op: the module was verified, so that is the rule's bug.
    #[track_caller]
    pub(super) fn add(&mut self, op: Op, operands: &[InstrId]) -> InstrId {
        let shapes: SmallVec<[&Shape; 4]> = operands.iter().map(|&id| &self[id].shape).collect();
        let shape =
            xla_hlo::infer(self.module, &op, &shapes).expect("a rule builds valid instructions");
        drop(shapes);
        let source = self.old[self.old_id()].metadata.source.clone();
        let metadata = Metadata { name: None, source };
        self.rebuilt().computation.push(Instr { metadata, ..Instr::new(op, operands, shape) })
    }

    /// Appends an instruction of another computation, given the value here of each one there.
    pub(super) fn add_copy(&mut self, instr: &Instr, values: &[InstrId]) -> InstrId {
        let operands = instr.operands.iter().map(|operand| values[operand.index()]).collect();
        self.rebuilt().computation.push(Instr { operands, ..instr.clone() })
    }

    /// Appends all that `callee` does with `arguments`, and gives its result.
    pub(super) fn inline(&mut self, callee: &Computation, arguments: &[InstrId]) -> InstrId {
        let mut values = Vec::with_capacity(callee.len());
        for (_, instr) in callee.iter() {
            values.push(match instr.op {
                Op::Parameter { index, .. } => arguments[index],
                _ => self.add_copy(instr, &values),
            });
        }
        values[callee.root().index()]
    }

    /// The scalar that `id` is, or is a broadcast of.
    pub(super) fn repeated_scalar(&self, id: InstrId) -> Option<InstrId> {
        let source = match self.parts(id) {
            (Op::Broadcast { .. }, &[source]) => source,
            _ => id,
        };
        self[source].shape.as_array()?.is_scalar().then_some(source)
    }

    /// An array of these dimensions, filled with `scalar`.
    pub(super) fn repeat(&mut self, scalar: InstrId, dims: &[usize]) -> InstrId {
        if dims.is_empty() {
            return scalar;
        }
        self.add(Op::Broadcast { sizes: dims.into(), dimensions: Dims::new() }, &[scalar])
    }

    fn rebuilt(&mut self) -> &mut Rebuilt {
        self.new.get_or_insert_with(|| {
            let mut computation = Computation::with_capacity(self.old.name.clone(), self.old.len());
            let mut values = Vec::with_capacity(self.old.len());
            values.extend(
                self.old
                    .iter()
                    .take(self.position)
                    .map(|(_, instr)| computation.push(instr.clone())),
            );
            Rebuilt { computation, values }
        })
    }

    fn walk(
        &mut self,
        callees: &[ComputationId],
        rule: &mut dyn FnMut(&mut Rewriter<'_>, &Instr) -> Option<InstrId>,
    ) {
        // Ids shift only upwards, when a rule adds a computation, so the last one tells.
        let callees_moved = callees.last().is_some_and(|last| last.index() + 1 != callees.len());
        let old = self.old;
        for (id, instr) in old.iter() {
            self.position = id.index();
            let renumbered = (self.new.is_some()
                || (callees_moved && !instr.op.callees().is_empty()))
            .then(|| {
                let (mut instr, values) = (instr.clone(), &self.rebuilt().values);
                instr.operands.iter_mut().for_each(|operand| *operand = values[operand.index()]);
                if callees_moved {
                    instr.op.map_callees(|callee| callees[callee.index()]);
                }
                instr
            });
            let replacement = match instr.op {
                Op::Parameter { .. } => None,
                _ => rule(self, renumbered.as_ref().unwrap_or(instr)),
            };
            if replacement.is_some() || self.new.is_some() {
                let new = self.rebuilt();
                let value = replacement.unwrap_or_else(|| {
                    new.computation.push(renumbered.unwrap_or_else(|| instr.clone()))
                });
                debug_assert_eq!(
                    new.computation[value].shape,
                    instr.shape,
                    "the replacement of {}",
                    instr.op.name()
                );
                new.values.push(value);
            }
        }
        if let Some(new) = &mut self.new {
            new.computation.set_root(new.values[old.root().index()]);
        }
    }
}

impl Index<InstrId> for Rewriter<'_> {
    type Output = Instr;

    fn index(&self, id: InstrId) -> &Instr {
        &self.new.as_ref().map_or(self.old, |new| &new.computation)[id]
    }
}
