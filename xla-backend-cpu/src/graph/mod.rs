//! The backend's view of a computation: arrays only, with no tuples, calls or tokens.

mod algorithm;
mod edit;
mod import;
mod strided;
mod users;

use std::ops::{Index, Range};
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;
use xla_hlo::{
    BinaryOp, Comparison, Convolution, Dot, Gather, Metadata, PadDim, Scatter, SliceDim, UnaryOp,
    Window,
};
use xla_literal::{Bytes, Scalar};
use xla_shape::{ArrayShape, Dims, ElementType};

use crate::routine::Routine;
pub(crate) use algorithm::{Algorithm, SortKey};
pub(crate) use edit::Edit;
pub(crate) use import::import;
pub(crate) use users::Users;

/// Nodes are in topological order.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub nodes: PrimaryMap<NodeId, Node>,
    pub parameters: Vec<NodeId>,
    pub results: Vec<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(u32);
entity_impl!(NodeId, "n");

#[derive(Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    pub operands: SmallVec<[NodeId; 4]>,
    /// For a node with parts, the shape of the first.
    pub shape: ArrayShape,
    /// How many `Part` nodes follow this one and stand for its results. With none, it is its own.
    pub parts: usize,
    pub metadata: Metadata,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Parameter(usize),
    Constant(Bytes),
    /// The same bits in every element.
    Splat(u128),
    Iota(usize),
    Element(ElementOp),
    /// One result of a graph of scalars, applied to corresponding elements.
    Map(Arc<Graph>),
    /// A graph of scalars, applied to each row of some matrices. It takes all the elements of their
    /// rows, and gives all those of the results'.
    Items(Arc<Graph>),
    Broadcast(Dims),
    Reshape,
    Transpose(Dims),
    Reverse(Dims),
    Slice(Arc<[SliceDim]>),
    DynamicSlice,
    /// The dimension, and where along it each operand ends.
    Concatenate(usize, Arc<[i64]>),
    Pad(Arc<[PadDim]>),
    /// Operands: the array, then each entry of the index vectors as an array of its own.
    Gather(Arc<Gather>),
    /// A `dynamic-update-slice` that computes every element of its result afresh.
    Overlay,
    /// A `dynamic-update-slice` that writes into its operand's buffer.
    Update,
    Scatter(Arc<Scatter>, Combiner),
    Fold(Fold),
    /// Works on whole buffers, and is never fused.
    Opaque(Opaque),
    /// One result of its operand.
    Part(usize),
}

/// An operation on single elements. The result's type is kept beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ElementOp {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    Select,
    Convert,
    /// Between types of one width.
    Bitcast,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    /// `a * b + c`, which rounds once in `f32` and `f64`, and may round twice in other types.
    MulAdd,
}

/// A reducer, or a scatter's way to merge an update.
#[derive(Clone)]
pub(crate) enum Combiner {
    /// Commutative and associative, as far as the numerics contract cares.
    Known(BinaryOp),
    Graph(Arc<Graph>),
}

/// An op each of whose results combines a run of its operands' elements.
#[derive(Clone)]
pub(crate) enum Fold {
    /// Operands: arrays, then initial values.
    Reduce(Dims, Combiner),
    /// Operands: arrays, then initial values.
    Window(Window, Combiner),
    /// Every prefix along a dimension, or every suffix. Operands: arrays, then initial values.
    Scan {
        dimension: usize,
        backwards: bool,
        combiner: Combiner,
    },
    Dot(Arc<Dot>),
    Convolution(Arc<Convolution>),
    /// The first half of `select-and-scatter`: where in each window the chosen element lies.
    Choose(Window, Arc<Graph>),
    /// The second half: each element collects from the windows that chose it. Operands: the
    /// choices, the source, the initial value.
    Collect(Window, Combiner),
}

#[derive(Clone)]
pub(crate) enum Opaque {
    /// Waits for [`select`](crate::select) to give it a kernel.
    Algorithm(Algorithm),
    Routine(Routine),
    /// Both graphs take all operands. The first `carried` change, and are the body's results.
    While {
        condition: Arc<Graph>,
        body: Arc<Graph>,
        carried: usize,
    },
    /// The first operand, an `s32`, names a branch. Each takes all the others.
    Conditional(Vec<Arc<Graph>>),
    /// An [`Algorithm::SortBy`] that has its kernel.
    SortBy {
        routine: Routine,
        comparator: Arc<Graph>,
    },
    /// Graphs that each run so many times, in any order, and update a different part of the results each
    /// time. They take the results, the operands, and an `s32` that counts the times.
    Tiles(Vec<(Arc<Graph>, usize)>),
    /// The operand's bytes as elements of another width.
    Reinterpret,
}

impl Index<NodeId> for Graph {
    type Output = Node;
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Graph {
    /// The nodes that stand for a node's results.
    pub fn outputs(&self, id: NodeId) -> impl ExactSizeIterator<Item = NodeId> + Clone + use<> {
        let node = &self[id];
        let is_own = node.parts == 0 && !matches!(node.kind, Kind::Opaque(_));
        let first = id.index() + usize::from(!is_own);
        Range { start: first, end: id.index() + 1 + node.parts }.map(NodeId::new)
    }

    /// The node whose buffer holds this one's elements: a reshape has none of its own.
    pub fn storage(&self, mut id: NodeId) -> NodeId {
        while let Kind::Reshape = self[id].kind {
            id = self[id].operands[0];
        }
        id
    }

    /// The operands whose buffers become the node's results, in order.
    pub fn overwritten(&self, id: NodeId) -> &[NodeId] {
        let node = &self[id];
        let count = match node.kind {
            Kind::Update => 1,
            Kind::Scatter(..) => node.operands.len() / 2,
            Kind::Opaque(Opaque::While { carried, .. }) => carried,
            _ => 0,
        };
        &node.operands[..count]
    }

    /// For a conditional, the operand that a branch passes on as a result, updated in place or not.
    pub fn passed_on(&self, id: NodeId, result: usize) -> Option<NodeId> {
        let Kind::Opaque(Opaque::Conditional(branches)) = &self[id].kind else { return None };
        let parameter =
            branches.iter().find_map(|branch| branch.parameter_behind(branch.results[result]))?;
        Some(self.storage(self[id].operands[parameter + 1]))
    }

    /// The parameter whose buffer a node can end up in.
    fn parameter_behind(&self, mut id: NodeId) -> Option<usize> {
        loop {
            let node = &self[self.storage(id)];
            id = match (&node.kind, node.operands.first()) {
                (&Kind::Parameter(index), _) => return Some(index),
                (&Kind::Part(part), Some(&whole)) => self
                    .overwritten(whole)
                    .get(part)
                    .copied()
                    .or_else(|| self.passed_on(whole, part))?,
                _ => *self.overwritten(self.storage(id)).first()?,
            };
        }
    }

    /// The arrays whose buffers a node would like to have for its results.
    pub fn reused(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let overwritten = self.overwritten(id).iter().map(|&target| self.storage(target));
        overwritten.chain((0..self[id].parts).filter_map(move |part| self.passed_on(id, part)))
    }

    /// Marks every array that some node [reuses](Self::reused).
    pub fn overwritten_arrays(&self) -> SecondaryMap<NodeId, bool> {
        let mut marks = SecondaryMap::new();
        self.nodes.keys().flat_map(|id| self.reused(id)).for_each(|target| marks[target] = true);
        marks
    }

    /// The number of a product's matrices, and their rows, columns and depth.
    pub fn product_sizes(&self, id: NodeId) -> [usize; 4] {
        let Kind::Fold(Fold::Dot(dot)) = &self[id].kind else { unreachable!("it is a product") };
        let [lhs, rhs] = [0, 1].map(|side| &self[self[id].operands[side]]);
        let size = |dims: &[usize]| dims.iter().map(|&d| lhs.dims()[d]).product::<usize>();
        let (batches, depth) = (size(&dot.lhs_batch), size(&dot.lhs_contracting));
        let [rows, columns] =
            [lhs, rhs].map(|side| side.count().checked_div(batches * depth).unwrap_or(0));
        [batches, rows, columns, depth]
    }

    /// If a node is a product with a large operand and only a few lines in the other, the large one.
    /// A generated loop reads that once, for all those lines together.
    pub fn streamed_side(&self, id: NodeId) -> Option<usize> {
        const MOST_THIN_LINES: usize = 8;
        const LEAST_ELEMENTS: usize = 1 << 16;
        const LEAST_DEPTH: usize = 16;
        if !matches!(self[id].kind, Kind::Fold(Fold::Dot(_))) {
            return None;
        }
        let [_, rows, columns, depth] = self.product_sizes(id);
        let is_skinny = rows.min(columns) <= MOST_THIN_LINES && rows.max(columns) > MOST_THIN_LINES;
        (is_skinny && depth >= LEAST_DEPTH && rows.max(columns) * depth > LEAST_ELEMENTS)
            .then_some(usize::from(rows < columns))
    }

    /// What a node converts, if the matrix kernels would make that conversion by themselves as they
    /// pack. JAX writes one for operands of two types, such as `u8` and `s8`.
    pub fn narrow_source(&self, id: NodeId) -> Option<NodeId> {
        use ElementType::*;
        let (Kind::Element(ElementOp::Convert), &[narrow]) =
            (&self[id].kind, &self[id].operands[..])
        else {
            return None;
        };
        matches!((self[narrow].ty(), self[id].ty()), (F16 | BF16, F32) | (U8 | S8 | S16, S32))
            .then_some(narrow)
    }

    pub fn has_side_effect(&self) -> bool {
        self.nodes.values().any(Node::has_side_effect)
    }

    /// Whether a node is a fold so short that its steps are written out, like an elementwise op's.
    pub fn is_unrolled(&self, id: NodeId) -> bool {
        let (Kind::Fold(fold), 0) = (&self[id].kind, self[id].parts) else { return false };
        let most = match fold {
            Fold::Scan { .. } => return false,
            Fold::Reduce(..) | Fold::Dot(_) => 4,
            Fold::Window(..) | Fold::Convolution(_) | Fold::Choose(..) | Fold::Collect(..) => 9,
        };
        self.fold_steps(id, fold) <= most
    }

    pub fn fold_steps(&self, id: NodeId, fold: &Fold) -> usize {
        self.fold_extents(id, fold).into_iter().fold(1, usize::saturating_mul)
    }

    /// The extents that a fold runs over for each element of its result.
    pub fn fold_extents(&self, id: NodeId, fold: &Fold) -> Dims {
        let dims = |operand: usize| self[self[id].operands[operand]].dims();
        match fold {
            Fold::Reduce(dimensions, _) => dimensions.iter().map(|&d| dims(0)[d]).collect(),
            Fold::Window(window, _) | Fold::Choose(window, _) => {
                window.iter().map(|w| w.size).collect()
            }
            Fold::Scan { dimension, .. } => Dims::from_slice(&[dims(0)[*dimension]]),
            Fold::Dot(dot) => dot.lhs_contracting.iter().map(|&d| dims(0)[d]).collect(),
            Fold::Convolution(convolution) => {
                let features = dims(1)[convolution.dims.kernel_input_feature];
                convolution.window.iter().map(|w| w.size).chain([features]).collect()
            }
            Fold::Collect(window, _) => {
                let most = window.iter().map(windows_over_one_element);
                most.zip(dims(1)).map(|(most, &windows)| most.min(windows)).collect()
            }
        }
    }
}

/// The most windows along one dimension that can reach over the same element.
pub(crate) fn windows_over_one_element(dim: &xla_hlo::WindowDim) -> usize {
    (dim.size.saturating_sub(1) * dim.window_dilation + 1).div_ceil(dim.stride)
}

impl Node {
    pub fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    pub fn count(&self) -> usize {
        self.shape.element_count()
    }

    pub fn ty(&self) -> ElementType {
        self.shape.element_type()
    }

    /// The bits of the element at a row-major position, if they are known before the run.
    pub fn known_bits(&self, position: Option<i64>) -> Option<u128> {
        match &self.kind {
            Kind::Splat(bits) => Some(*bits),
            Kind::Constant(bytes) => {
                bytes.chunks(self.ty().byte_size()).nth(position?.try_into().ok()?).map(bits_of)
            }
            _ => None,
        }
    }

    /// Whether the elements are in a buffer without any kernel's doing.
    pub fn is_stored(&self) -> bool {
        matches!(self.kind, Kind::Parameter(_) | Kind::Constant(_) | Kind::Part(_))
    }

    pub fn has_side_effect(&self) -> bool {
        match &self.kind {
            Kind::Opaque(Opaque::Routine(routine)) => routine.has_side_effect(),
            Kind::Opaque(Opaque::While { condition, body, .. }) => {
                condition.has_side_effect() || body.has_side_effect()
            }
            Kind::Opaque(Opaque::Conditional(branches)) => {
                branches.iter().any(|b| b.has_side_effect())
            }
            _ => false,
        }
    }
}

impl ElementOp {
    /// Roughly how many cycles a vector of eight takes, times two.
    pub fn cost(self, ty: ElementType) -> u32 {
        use {BinaryOp as B, UnaryOp as U};
        let base = match self {
            Self::Unary(U::Abs | U::Negate | U::Not | U::Real | U::Imag | U::Floor | U::Ceil) => 1,
            Self::Unary(U::Sign | U::IsFinite | U::RoundNearestAfz | U::RoundNearestEven) => 2,
            Self::Unary(U::Sqrt | U::Rsqrt | U::Clz | U::Popcnt) => 10,
            Self::Binary(B::Divide) if ty.is_float() => 6,
            Self::Unary(_) | Self::Binary(B::Divide | B::Remainder | B::Power | B::Atan2) => 20,
            Self::ReducePrecision { .. } => 6,
            _ => 1,
        };
        if ty.is_complex() { 4 * base } else { base }
    }
}

/// The value that an op leaves every other unchanged with, if it may combine in any order.
pub(crate) fn identity(op: BinaryOp, ty: ElementType) -> Option<Scalar> {
    let is_exact = !ty.is_float() && !ty.is_complex();
    Some(match op {
        BinaryOp::Add if ty.is_complex() => Scalar::Complex(-num_complex::Complex64::ZERO),
        BinaryOp::Add => Scalar::Float(-0.0),
        BinaryOp::Or | BinaryOp::Xor => Scalar::Signed(0),
        BinaryOp::And => Scalar::Signed(-1),
        // Products of floats round, and the contract frees only sums from index order.
        BinaryOp::Multiply if is_exact => Scalar::Signed(1),
        BinaryOp::Maximum if !ty.is_complex() => Scalar::lowest(ty),
        BinaryOp::Minimum if !ty.is_complex() => Scalar::highest(ty),
        _ => return None,
    })
}

fn bits_of(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
}
