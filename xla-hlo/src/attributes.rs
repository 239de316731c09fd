//! The attributes of the ops that have many.

use std::sync::Arc;

use xla_shape::{Dims, ElementType, Shape};

use crate::{ComputationId, named_enum};

/// The indices `start, start + stride, ...` below `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    /// The first index.
    pub start: usize,
    /// The end of the range, which is not in it.
    pub limit: usize,
    /// The step, at least 1.
    pub stride: usize,
}

impl From<std::ops::Range<usize>> for SliceDim {
    fn from(range: std::ops::Range<usize>) -> Self {
        Self { start: range.start, limit: range.end, stride: 1 }
    }
}

/// The padding of one dimension. A negative edge removes elements, after the interior is padded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PadDim {
    /// Elements added before the first.
    pub low: i64,
    /// Elements added after the last.
    pub high: i64,
    /// Elements added between neighbours.
    pub interior: usize,
}

/// A window that slides over some dimensions.
pub type Window = Arc<[WindowDim]>;

/// One dimension of a window.
///
/// Tap `k` of output `o` is at `o * stride + k * window_dilation - padding_low` in the input spread out by
/// `base_dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    /// The number of taps.
    pub size: usize,
    /// The step between windows.
    pub stride: usize,
    /// Padding before the input; may be negative.
    pub padding_low: i64,
    /// Padding after the input; may be negative.
    pub padding_high: i64,
    /// The step between taps.
    pub window_dilation: usize,
    /// The step between input elements.
    pub base_dilation: usize,
    /// Whether a convolution reads its kernel backwards.
    pub reversed: bool,
}

impl WindowDim {
    /// A dense, unpadded window with a stride of 1.
    pub const fn of_size(size: usize) -> Self {
        Self {
            size,
            stride: 1,
            padding_low: 0,
            padding_high: 0,
            window_dilation: 1,
            base_dilation: 1,
            reversed: false,
        }
    }
}

/// A general matrix product. The result has the batch dimensions, then the free ones of each side in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// The batch dimensions of the left operand.
    pub lhs_batch: Dims,
    /// The matching ones of the right operand.
    pub rhs_batch: Dims,
    /// The dimensions of the left operand to sum over.
    pub lhs_contracting: Dims,
    /// The matching ones of the right operand.
    pub rhs_contracting: Dims,
    /// The result's element type. The operands' types may differ from it and each other: see [`accumulator_type`].
    pub result_type: ElementType,
}

/// The type that a dot or convolution converts its operands to, and sums in, before converting to `result`.
///
/// It is `f32`, `f64`, `c64` or `c128` if any of the three types is inexact, and `result` otherwise.
pub fn accumulator_type(lhs: ElementType, rhs: ElementType, result: ElementType) -> ElementType {
    let types = [lhs, rhs, result];
    let double = types.iter().any(|ty| ty.real_type() == ElementType::F64);
    if types.iter().any(|ty| ty.is_complex()) {
        if double { ElementType::C128 } else { ElementType::C64 }
    } else if types.iter().any(|ty| ty.is_float()) {
        if double { ElementType::F64 } else { ElementType::F32 }
    } else {
        result
    }
}

/// A convolution. Padding and the holes of base dilation add nothing to a sum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// One entry for each spatial dimension.
    pub window: Window,
    /// What each dimension of the operands and result means.
    pub dims: ConvolutionDims,
    /// Splits input and output features into this many independent groups.
    pub feature_group_count: usize,
    /// Splits the input batch and the output features into this many independent groups.
    pub batch_group_count: usize,
    /// The result's element type: see [`accumulator_type`].
    pub result_type: ElementType,
}

/// The dimension numbers of a convolution.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConvolutionDims {
    /// The input's batch dimension.
    pub input_batch: usize,
    /// The input's feature dimension.
    pub input_feature: usize,
    /// The input's dimension for each of the window's.
    pub input_spatial: Dims,
    /// The kernel's dimension that is summed against input features.
    pub kernel_input_feature: usize,
    /// The kernel's dimension of output features.
    pub kernel_output_feature: usize,
    /// The kernel's dimension for each of the window's.
    pub kernel_spatial: Dims,
    /// The result's batch dimension.
    pub output_batch: usize,
    /// The result's feature dimension.
    pub output_feature: usize,
    /// The result's dimension for each of the window's.
    pub output_spatial: Dims,
}

/// Takes one slice of the operand for each index vector. Starts are clamped to keep the slice inside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gather {
    /// The result dimensions that run along a slice, ascending. The rest follow the indices' dimensions.
    pub offset_dims: Dims,
    /// Operand dimensions whose slice size is 1 and which the result lacks.
    pub collapsed_slice_dims: Dims,
    /// The operand dimension that each component of an index vector addresses.
    pub start_index_map: Dims,
    /// Operand dimensions that are indexed by position in `start_indices_batching_dims`. The result lacks them too.
    pub operand_batching_dims: Dims,
    /// The matching dimensions of the indices.
    pub start_indices_batching_dims: Dims,
    /// The dimension of the indices that holds the vectors. If it is their rank, each element is a vector.
    pub index_vector_dim: usize,
    /// The size of a slice in each operand dimension.
    pub slice_sizes: Dims,
}

/// Combines one window of the updates into the operand for each index vector, in row-major order of the vectors.
/// A window that is partly outside is skipped whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The dimensions of the updates that run along a window, ascending. The rest follow the indices' dimensions.
    pub update_window_dims: Dims,
    /// Operand dimensions whose window size is 1 and which the updates lack.
    pub inserted_window_dims: Dims,
    /// The operand dimension that each component of an index vector addresses.
    pub scatter_dims_to_operand_dims: Dims,
    /// Operand dimensions that are indexed by position in `scatter_indices_batching_dims`. The updates lack them too.
    pub input_batching_dims: Dims,
    /// The matching dimensions of the indices.
    pub scatter_indices_batching_dims: Dims,
    /// The dimension of the indices that holds the vectors. If it is their rank, each element is a vector.
    pub index_vector_dim: usize,
    /// Takes the `N` current elements, then the `N` updates.
    pub combiner: ComputationId,
}

impl Scatter {
    /// The gather that reads the windows which this writes, given the dimensions of the updates.
    pub fn as_gather(&self, updates: &[usize]) -> Gather {
        let single = [&self.inserted_window_dims, &self.input_batching_dims];
        let rank = self.update_window_dims.len() + single[0].len() + single[1].len();
        let mut sizes = self.update_window_dims.iter().map(|&d| updates[d]);
        let size = |d| {
            if single.iter().any(|dims| dims.contains(&d)) { 1 } else { sizes.next().unwrap_or(1) }
        };
        Gather {
            offset_dims: self.update_window_dims.clone(),
            collapsed_slice_dims: self.inserted_window_dims.clone(),
            start_index_map: self.scatter_dims_to_operand_dims.clone(),
            operand_batching_dims: self.input_batching_dims.clone(),
            start_indices_batching_dims: self.scatter_indices_batching_dims.clone(),
            index_vector_dim: self.index_vector_dim,
            slice_sizes: (0..rank).map(size).collect(),
        }
    }
}

named_enum! {
    /// A kind of Fourier transform. The inverse ones divide by the number of points.
    FftKind { Fft = "FFT", Ifft = "IFFT", Rfft = "RFFT", Irfft = "IRFFT", }
}

named_enum! {
    /// What is done to a matrix before it is used.
    Transpose { None = "NO_TRANSPOSE", Transpose = "TRANSPOSE", Adjoint = "ADJOINT", }
}

/// Solves `op(a) x = b` or `x op(a) = b` for each matrix of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    /// Whether `a` is on the left of `x`.
    pub left_side: bool,
    /// Whether to read the lower triangle of `a`, or else the upper.
    pub lower: bool,
    /// Whether to take the diagonal as ones, unread.
    pub unit_diagonal: bool,
    /// The `op` applied to `a`.
    pub transpose_a: Transpose,
}

named_enum! {
    /// The three batch normalisation ops.
    BatchNormKind {
        /// `(x, scale, offset, mean, variance)` gives the normalised `x`.
        Inference = "batch-norm-inference",
        /// `(x, scale, offset)` gives the normalised `x`, the mean and the variance.
        Training = "batch-norm-training",
        /// `(x, scale, mean, variance, gradient)` gives the gradients of `x`, scale and offset.
        Grad = "batch-norm-grad",
    }
}

/// The attributes of batch normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    /// Which op.
    pub kind: BatchNormKind,
    /// The bits of the `f32` that is added to the variance.
    pub epsilon_bits: u32,
    /// The dimension of `x` that the other operands run along.
    pub feature_index: usize,
}

named_enum! {
    /// The distribution of `rng`.
    RngDistribution {
        /// From `a` up to, but not including, `b`.
        Uniform = "rng_uniform",
        /// With mean `a` and standard deviation `b`.
        Normal = "rng_normal",
    }
}

named_enum! {
    /// The generator of `rng-bit-generator`.
    RngAlgorithm {
        /// Philox, as in XLA:CPU.
        Default = "rng_default",
        /// The state is `u64[2]`: key and counter.
        ThreeFry = "rng_three_fry",
        /// The state is `u64[2]` or `u64[3]`: key and counter.
        Philox = "rng_philox",
    }
}

named_enum! {
    /// XLA's label on a fusion. It does not change the result.
    FusionKind { Loop = "kLoop", Input = "kInput", Output = "kOutput", Custom = "kCustom", }
}

/// A call to a function that the backend knows by name. It sees row-major arrays.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    /// The function's name.
    pub target: String,
    /// The result's shape.
    pub shape: Shape,
    /// Passed to the function as it is. JAX writes a dictionary in MLIR's syntax, such as `{uplo = 76 : ui8}`.
    pub backend_config: Vec<u8>,
    /// Whether the call must run even if its result is unused.
    pub has_side_effect: bool,
}

/// Communication on one device. Each gives back its operands, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// `all-reduce`.
    AllReduce {
        /// Combines two replicas' elements.
        reducer: ComputationId,
    },
    /// `all-gather`.
    AllGather {
        /// The dimension to join along.
        dimension: usize,
    },
    /// `reduce-scatter`.
    ReduceScatter {
        /// The dimension to split.
        dimension: usize,
        /// Combines two replicas' elements.
        reducer: ComputationId,
    },
    /// `all-to-all`.
    AllToAll {
        /// The dimension to split. With none, the result is a tuple even for one operand.
        dimension: Option<usize>,
    },
    /// `collective-permute`.
    Permute {
        /// Whether the replica sends to itself. If not, it receives zeros.
        to_self: bool,
    },
    /// `collective-broadcast`.
    Broadcast,
}

impl Collective {
    /// The opcode in HLO text.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce { .. } => "all-reduce",
            Self::AllGather { .. } => "all-gather",
            Self::ReduceScatter { .. } => "reduce-scatter",
            Self::AllToAll { .. } => "all-to-all",
            Self::Permute { .. } => "collective-permute",
            Self::Broadcast => "collective-broadcast",
        }
    }
}
