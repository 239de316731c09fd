use std::hash::{Hash, Hasher};
use std::ops::Index;
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use smallvec::SmallVec;
use xla_shape::{ArrayShape, Shape};

use crate::{BinaryOp, Op, Signature};

/// Names an instruction within its computation. Operands have lower ids than their users.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstrId(u32);
entity_impl!(InstrId, "v");

impl InstrId {
    /// The instruction's position in its computation, for indexing side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The operands of one instruction.
pub type Operands = SmallVec<[InstrId; 4]>;

/// One operation applied to earlier values. `==` and hashing ignore the metadata.
#[derive(Clone, Debug)]
pub struct Instr {
    /// What it does.
    pub op: Op,
    /// What it does it to.
    pub operands: Operands,
    /// The result's shape, always row-major.
    pub shape: Shape,
    /// Where it came from.
    pub metadata: Metadata,
}

/// What people need to recognise an instruction. It never changes a result. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The name it was given. Several instructions may share one; the printer tells them apart.
    pub name: Option<Arc<str>>,
    /// Its place in the user's program.
    pub source: Option<Arc<Source>>,
}

/// A place in the program that produced an instruction. Unknown parts are empty or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The front end's name for the operation, such as `jit(f)/mul`.
    pub op_name: String,
    /// The source file.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Instr {
    /// An instruction with no metadata.
    pub fn new(op: Op, operands: &[InstrId], shape: Shape) -> Self {
        Self { op, operands: Operands::from_slice(operands), shape, metadata: Metadata::default() }
    }

    /// The shape of an instruction that is known to give an array.
    ///
    /// # Panics
    /// If it gives a tuple or token.
    #[track_caller]
    pub fn array(&self) -> &ArrayShape {
        self.shape.as_array().expect("the instruction gives an array")
    }
}

impl PartialEq for Instr {
    fn eq(&self, other: &Self) -> bool {
        self.operands == other.operands && self.op == other.op
    }
}

impl Eq for Instr {}

impl Hash for Instr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.op, &self.operands).hash(state);
    }
}

/// A function: instructions in an order in which they can run. `==` and hashing ignore names and metadata.
///
/// It only grows. A pass builds a new computation from the old one.
#[derive(Clone, Debug)]
pub struct Computation {
    /// The name it was given. Several computations may share one; the printer tells them apart.
    pub name: Arc<str>,
    instrs: PrimaryMap<InstrId, Instr>,
    /// Sorted by parameter index.
    parameters: Vec<InstrId>,
    root: Option<InstrId>,
}

impl Computation {
    /// A computation with no instructions yet.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self::with_capacity(name, 0)
    }

    /// An empty computation with room for `capacity` instructions.
    pub fn with_capacity(name: impl Into<Arc<str>>, capacity: usize) -> Self {
        Self {
            name: name.into(),
            instrs: PrimaryMap::with_capacity(capacity),
            parameters: Vec::new(),
            root: None,
        }
    }

    /// Appends an instruction without checking it.
    pub fn push(&mut self, instr: Instr) -> InstrId {
        if let Op::Parameter { index, .. } = instr.op {
            let precedes = |&id: &InstrId| matches!(self.instrs[id].op, Op::Parameter { index: other, .. } if other <= index);
            self.parameters
                .insert(self.parameters.partition_point(precedes), self.instrs.next_key());
        }
        self.instrs.push(instr)
    }

    /// Makes `root` the result.
    pub fn set_root(&mut self, root: InstrId) {
        self.root = Some(root);
    }

    /// The instruction whose value is the result: the last one, unless [`set_root`](Self::set_root) chose another.
    ///
    /// # Panics
    /// If there are no instructions.
    pub fn root(&self) -> InstrId {
        self.root.unwrap_or_else(|| {
            InstrId::new(self.len().checked_sub(1).expect("the computation has an instruction"))
        })
    }

    /// The parameters, in the order of the arguments.
    pub fn parameters(&self) -> &[InstrId] {
        &self.parameters
    }

    /// The shape of the result.
    pub fn result_shape(&self) -> &Shape {
        &self[self.root()].shape
    }

    /// The shapes of the parameters and the result.
    pub fn signature(&self) -> Signature {
        Signature {
            parameters: self.parameters.iter().map(|&id| self[id].shape.clone()).collect(),
            result: self.result_shape().clone(),
        }
    }

    /// An instruction's op and operands, for matching against a pattern.
    pub fn parts(&self, id: InstrId) -> (&Op, &[InstrId]) {
        (&self[id].op, &self[id].operands)
    }

    /// The op, if the result is just that op on the first parameter and the second, or in either order where it commutes.
    pub fn as_binary_op(&self) -> Option<BinaryOp> {
        let mut root = self.root();
        while let (op, &[annotated]) = self.parts(root)
            && op.annotation_kind().is_some()
        {
            root = annotated;
        }
        let (&Op::Binary(op), &[a, b]) = self.parts(root) else { return None };
        let commutes = op.identity(self[root].array().element_type()).is_some();
        (self.parameters == [a, b] || (commutes && self.parameters == [b, a])).then_some(op)
    }

    /// The metadata of an instruction, to change.
    pub fn metadata_mut(&mut self, id: InstrId) -> &mut Metadata {
        &mut self.instrs[id].metadata
    }

    /// The number of instructions.
    pub fn len(&self) -> usize {
        self.instrs.len()
    }

    /// Whether there are no instructions yet.
    pub fn is_empty(&self) -> bool {
        self.instrs.is_empty()
    }

    /// The instructions, operands before users.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (InstrId, &Instr)> + ExactSizeIterator {
        self.instrs.iter()
    }

    /// Replaces each computation that an instruction calls.
    pub fn map_callees(
        &mut self,
        mut replace: impl FnMut(crate::ComputationId) -> crate::ComputationId,
    ) {
        self.instrs.values_mut().for_each(|instr| instr.op.map_callees(&mut replace));
    }
}

impl Index<InstrId> for Computation {
    type Output = Instr;

    fn index(&self, id: InstrId) -> &Instr {
        &self.instrs[id]
    }
}

impl PartialEq for Computation {
    fn eq(&self, other: &Self) -> bool {
        self.instrs == other.instrs && (self.is_empty() || self.root() == other.root())
    }
}

impl Eq for Computation {}

impl Hash for Computation {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.instrs.hash(state);
    }
}
