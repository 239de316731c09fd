use std::sync::Arc;

use smallvec::SmallVec;
use xla_literal::Literal;
use xla_shape::{ArrayShape, Dims, ElementType, Shape};

use crate::attributes::*;
use crate::{BinaryOp, Comparison, ComputationId, UnaryOp};

const FMA: &str = "xlars.fma";

/// What an instruction does. Cheap to clone.
///
/// An op and the shapes of its operands determine the shape of its result. Each variant lists its operands in
/// parentheses. Where a variant takes `N` arrays, its result is an array if `N` is 1 and a tuple otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// An argument of the computation.
    Parameter {
        /// Its position among the arguments.
        index: usize,
        /// Its shape.
        shape: Shape,
    },
    /// A row-major array. Tuple constants are tuples of these.
    Constant(Arc<Literal>),
    /// An array whose elements are their index along one dimension.
    Iota {
        /// The result's shape.
        shape: ArrayShape,
        /// The dimension to count along.
        dimension: usize,
    },

    /// `(x)`.
    Unary(UnaryOp),
    /// `(lhs, rhs)`, of the same shape.
    Binary(BinaryOp),
    /// `(lhs, rhs)`, of the same shape.
    Compare(Comparison),
    /// `(condition, on_true, on_false)`. The condition has their dimensions, or is a scalar.
    Select,
    /// `(low, x, high)`: `minimum(maximum(x, low), high)`. Each bound has the shape of `x`, or is a scalar.
    Clamp,
    /// `(x)`: the same values in another type.
    Convert(ElementType),
    /// `(x)`: the same bits in another type. A narrower type adds a last dimension, lowest bits first, and a wider
    /// one consumes it.
    BitcastConvert(ElementType),
    /// `(x)`: rounds to a narrower float format, flushing its subnormals, and keeps the type.
    ReducePrecision {
        /// The exponent bits of that format.
        exponent_bits: u32,
        /// Its mantissa bits.
        mantissa_bits: u32,
    },

    /// `(x)`: repeats an array.
    Broadcast {
        /// The result's dimensions.
        sizes: Dims,
        /// The result dimension of each operand dimension, in any order. Their sizes are equal.
        dimensions: Dims,
    },
    /// `(x)`: the same elements in row-major order under these dimensions.
    Reshape(Dims),
    /// `(x)`: result dimension `i` is operand dimension `permutation[i]`.
    Transpose(Dims),
    /// `(x)`: reverses these dimensions.
    Reverse(Dims),
    /// `(x)`: a strided range of each dimension.
    Slice(Arc<[SliceDim]>),
    /// `(x, start...)`: a slice of these sizes. The starts are integer scalars, clamped to keep it inside.
    DynamicSlice(Dims),
    /// `(x, update, start...)`: `x` with a slice replaced. The starts are clamped as for `DynamicSlice`.
    DynamicUpdateSlice,
    /// `(x...)`: joins arrays along this dimension.
    Concatenate(usize),
    /// `(x, scalar)`.
    Pad(Arc<[PadDim]>),
    /// `(x, indices)`.
    Gather(Arc<Gather>),
    /// `(N arrays, indices, N updates)`.
    Scatter(Arc<Scatter>),
    /// `(x)`: the same value, of any shape.
    Copy,

    /// `(lhs, rhs)`.
    Dot(Arc<Dot>),
    /// `(input, kernel)`.
    Convolution(Arc<Convolution>),
    /// `(N arrays, N initial scalars)`.
    Reduce {
        /// The dimensions to remove, in any order.
        dimensions: Dims,
        /// Takes `N` accumulators, then `N` elements.
        reducer: ComputationId,
    },
    /// `(N arrays, N initial scalars)`. Padding and the holes of base dilation add nothing to a window.
    ReduceWindow {
        /// One entry for each dimension.
        window: Window,
        /// Takes `N` accumulators, then `N` elements.
        reducer: ComputationId,
    },
    /// `(x, source, initial scalar)`: adds each source element to the place that its window of `x` selects.
    SelectAndScatter {
        /// One entry for each dimension.
        window: Window,
        /// Whether to keep the element selected so far, given it and the next one.
        select: ComputationId,
        /// Combines the result's element with the source's.
        scatter: ComputationId,
    },
    /// `(N arrays)`: sorts them together, stably.
    Sort {
        /// The dimension to sort along.
        dimension: usize,
        /// "Less than". Takes the left and the right element of each array in turn.
        comparator: ComputationId,
    },
    /// `(x)`: a tuple of the extreme values along the last dimension, in total order, and their `s32` indices.
    TopK {
        /// How many to keep.
        k: usize,
        /// Whether to keep the largest, or else the smallest.
        largest: bool,
    },
    /// `(x)`: a Fourier transform over the last dimensions.
    Fft {
        /// Which transform.
        kind: FftKind,
        /// The lengths of those dimensions, on the real side if there is one.
        lengths: Dims,
    },
    /// `(a)`: the factor of each matrix, with zeros in the other triangle; all NaN if it is not positive definite.
    Cholesky {
        /// Whether to read and produce the lower triangle, or else the upper.
        lower: bool,
    },
    /// `(a, b)`.
    TriangularSolve(TriangularSolve),
    /// Batch normalisation. See [`BatchNormKind`] for the operands.
    BatchNorm(BatchNorm),
    /// `(a, b)`: random numbers, given two scalars of the result's type.
    Rng {
        /// What `a` and `b` mean.
        distribution: RngDistribution,
        /// The result's shape.
        shape: ArrayShape,
    },
    /// `(state)`: a tuple of the next state and random bits.
    RngBitGenerator {
        /// The generator.
        algorithm: RngAlgorithm,
        /// The shape of the bits.
        shape: ArrayShape,
    },

    /// `(element...)`.
    Tuple,
    /// `(tuple)`.
    GetTupleElement(usize),
    /// `(argument...)`.
    Call(ComputationId),
    /// `(argument...)`: a call that an earlier compiler chose to make one kernel of.
    Fusion {
        /// That compiler's label for it.
        kind: FusionKind,
        /// The fused computation.
        callee: ComputationId,
    },
    /// `(x...)`: applies a scalar computation to corresponding elements.
    Map(ComputationId),
    /// `(state)`.
    While {
        /// Whether to run the body again.
        condition: ComputationId,
        /// Gives the next state.
        body: ComputationId,
    },
    /// `(selector, one argument for each branch)`. A `pred` selects branch 0 when true and branch 1 when false. An
    /// `s32` selects by number, and the last branch when out of range.
    Conditional(SmallVec<[ComputationId; 4]>),
    /// `(argument...)`: a function outside the module.
    CustomCall(Arc<CustomCall>),

    /// `(token...)`: a token that follows them all.
    AfterAll,
    /// `(x, token)`: `x`, once the token is ready.
    AddDependency,
    /// `(x)`: `x`, hidden from the optimiser.
    OptimizationBarrier,
    /// `(token)`: a tuple of the next value from the host, of this shape, and a token.
    Infeed(Shape),
    /// `(x, token)`: sends `x` to the host, and gives a token.
    Outfeed,
    /// `(x)`: the size of this dimension, as an `s32`.
    GetDimensionSize(usize),
    /// `(N arrays)`: communication on one device. Among several it is an [`exchange`](Self::exchange).
    Collective(Collective),
    /// The number of the device's replica, as a `u32`.
    ReplicaId,
    /// The number of the device's partition, as a `u32`.
    PartitionId,
}

/// The ops that call no computation and have no effect. They are listed so that rustc asks where a new one belongs.
macro_rules! plain_op {
    () => {
        Op::Parameter { .. }
            | Op::Constant(_)
            | Op::Iota { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Clamp
            | Op::Convert(_)
            | Op::BitcastConvert(_)
            | Op::ReducePrecision { .. }
            | Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Reverse(_)
            | Op::Slice(_)
            | Op::DynamicSlice(_)
            | Op::DynamicUpdateSlice
            | Op::Concatenate(_)
            | Op::Pad(_)
            | Op::Gather(_)
            | Op::Copy
            | Op::Dot(_)
            | Op::Convolution(_)
            | Op::TopK { .. }
            | Op::Fft { .. }
            | Op::Cholesky { .. }
            | Op::TriangularSolve(_)
            | Op::BatchNorm(_)
            | Op::RngBitGenerator { .. }
            | Op::Tuple
            | Op::GetTupleElement(_)
            | Op::AfterAll
            | Op::AddDependency
            | Op::OptimizationBarrier
            | Op::GetDimensionSize(_)
            | Op::ReplicaId
            | Op::PartitionId
    };
}

/// Expands to a match that hands each computation id in `$op` to `$visit`, by reference or by mutable reference.
macro_rules! visit_callees {
    ($op:expr, $visit:ident, $scatter:ident => $combiner:expr) => {
        match $op {
            Op::Call(callee)
            | Op::Map(callee)
            | Op::Fusion { callee, .. }
            | Op::Reduce { reducer: callee, .. }
            | Op::ReduceWindow { reducer: callee, .. }
            | Op::Sort { comparator: callee, .. }
            | Op::Collective(
                Collective::AllReduce { reducer: callee }
                | Collective::ReduceScatter { reducer: callee, .. },
            ) => $visit(callee),
            Op::While { condition: first, body: second }
            | Op::SelectAndScatter { select: first, scatter: second, .. } => {
                $visit(first);
                $visit(second);
            }
            Op::Conditional(branches) => branches.into_iter().for_each($visit),
            Op::Scatter($scatter) => $visit($combiner),
            Op::Collective(
                Collective::AllGather { .. }
                | Collective::AllToAll { .. }
                | Collective::Permute { .. }
                | Collective::Broadcast,
            )
            | Op::CustomCall(_)
            | Op::Infeed(_)
            | Op::Outfeed
            | Op::Rng { .. }
            | plain_op!() => {}
        }
    };
}

impl Op {
    /// A constant that holds `literal`, which must be a row-major array.
    pub fn constant(literal: impl Into<Literal>) -> Self {
        Self::Constant(Arc::new(literal.into()))
    }

    /// The computations that this op calls.
    pub fn callees(&self) -> SmallVec<[ComputationId; 4]> {
        let mut callees = SmallVec::new();
        let mut visit = |callee: &ComputationId| callees.push(*callee);
        visit_callees!(self, visit, scatter => &scatter.combiner);
        callees
    }

    /// Replaces each computation that this op calls.
    pub fn map_callees(&mut self, mut replace: impl FnMut(ComputationId) -> ComputationId) {
        let mut visit = |callee: &mut ComputationId| *callee = replace(*callee);
        visit_callees!(self, visit, scatter => &mut Arc::make_mut(scatter).combiner);
    }

    /// Whether the op must run as often as it is written, even if its result is unused. Callees are not looked at.
    pub fn has_side_effect(&self) -> bool {
        match self {
            Self::Infeed(_) | Self::Outfeed | Self::Rng { .. } => true,
            Self::CustomCall(call) => call.has_side_effect,
            Self::Scatter(_)
            | Self::Reduce { .. }
            | Self::ReduceWindow { .. }
            | Self::SelectAndScatter { .. }
            | Self::Sort { .. }
            | Self::Call(_)
            | Self::Fusion { .. }
            | Self::Map(_)
            | Self::While { .. }
            | Self::Conditional(_)
            | Self::Collective(_)
            | plain_op!() => false,
        }
    }

    /// Whether each element of the result depends only on the operands' elements at the same index, or on scalars.
    ///
    /// `BitcastConvert` is so only between types of one width, and is not counted; nor is `Map`.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Compare(_)
                | Self::Select
                | Self::Clamp
                | Self::Convert(_)
                | Self::ReducePrecision { .. }
        ) || self.is_fma()
    }

    /// `(a, b, c)`: `a * b + c` with one rounding, on `f32` or `f64` arrays of one shape.
    ///
    /// It is a custom call that every backend knows, and is written as `fma`.
    pub fn fma() -> Self {
        let (target, backend_config) = (FMA.to_owned(), Vec::new());
        // The result has the operands' shape, so that passes can treat it as any elementwise op.
        let call =
            CustomCall { target, shape: Shape::Token, backend_config, has_side_effect: false };
        Self::CustomCall(Arc::new(call))
    }

    /// Whether this is [`fma`](Self::fma).
    pub fn is_fma(&self) -> bool {
        matches!(self, Self::CustomCall(call) if call.target == FMA && call.shape == Shape::Token)
    }

    /// The opcode in HLO text.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Parameter { .. } => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(_) => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Convert(_) => "convert",
            Self::BitcastConvert(_) => "bitcast-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Reverse(_) => "reverse",
            Self::Slice(_) => "slice",
            Self::DynamicSlice(_) => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Concatenate(_) => "concatenate",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Copy => "copy",
            Self::Dot(_) => "dot",
            Self::Convolution(_) => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::BatchNorm(norm) => norm.kind.name(),
            Self::Rng { .. } => "rng",
            Self::RngBitGenerator { .. } => "rng-bit-generator",
            Self::Tuple => "tuple",
            Self::GetTupleElement(_) => "get-tuple-element",
            Self::Call(_) => "call",
            Self::Fusion { .. } => "fusion",
            Self::Map(_) => "map",
            Self::While { .. } => "while",
            Self::Conditional(_) => "conditional",
            Self::CustomCall(_) if self.is_fma() => "fma",
            Self::CustomCall(_) => self.exchange_name().unwrap_or("custom-call"),
            Self::AfterAll => "after-all",
            Self::AddDependency => "add-dependency",
            Self::OptimizationBarrier => "opt-barrier",
            Self::Infeed(_) => "infeed",
            Self::Outfeed => "outfeed",
            Self::GetDimensionSize(_) => "get-dimension-size",
            Self::Collective(collective) => collective.name(),
            Self::ReplicaId => "replica-id",
            Self::PartitionId => "partition-id",
        }
    }
}
