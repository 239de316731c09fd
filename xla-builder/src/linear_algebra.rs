//! Products, convolutions, transforms, factorisations and batch normalisation.

use std::sync::Arc;

use xla_hlo::{
    BatchNorm, BatchNormKind, Convolution, ConvolutionDims, Dot, FftKind, Op, TriangularSolve,
    WindowDim,
};
use xla_shape::{Dims, ElementType};

use crate::Value;

/// The dimension numbers of [`Value::dot_general`]. Each pair is a dimension of the left operand
/// and of the right.
#[derive(Clone, Copy, Debug, Default)]
pub struct DotDims<'a> {
    /// The dimensions to sum over.
    pub contracting: &'a [(usize, usize)],
    /// The dimensions that both operands and the result share.
    pub batch: &'a [(usize, usize)],
    /// The result's element type, if it is not the left operand's.
    pub result_type: Option<ElementType>,
}

impl Value<'_> {
    /// A general product. The result has the batch dimensions, then the free ones of each side in
    /// order.
    #[track_caller]
    pub fn dot_general(self, rhs: Self, dims: DotDims<'_>) -> Self {
        if dims.result_type.is_none() && self.element_type() != rhs.element_type() {
            return self.builder.fail(format!(
                "dot: element types differ: {} and {}; convert one, or give a result type",
                self.shape(),
                rhs.shape()
            ));
        }
        let (lhs_batch, rhs_batch) = dims.batch.iter().copied().unzip();
        let (lhs_contracting, rhs_contracting) = dims.contracting.iter().copied().unzip();
        let result_type = dims.result_type.unwrap_or(self.element_type());
        self.builder.op(
            Op::Dot(Arc::new(Dot {
                lhs_batch,
                rhs_batch,
                lhs_contracting,
                rhs_contracting,
                result_type,
            })),
            &[self, rhs],
        )
    }

    /// The matrix product, as NumPy's `matmul`: a vector is a row on the left and a column on the
    /// right, and leading dimensions are a batch, broadcast against each other.
    #[track_caller]
    pub fn matmul(self, rhs: Self) -> Self {
        let (left, right) = (self.dims(), rhs.dims());
        if left.is_empty() || right.is_empty() {
            return self.builder.fail(format!(
                "matmul: {} and {} are not both vectors or matrices",
                self.shape(),
                rhs.shape()
            ));
        }
        if left.len() == 1 || right.len() <= 2 {
            return self.dot_general(
                rhs,
                DotDims {
                    contracting: &[(left.len() - 1, right.len().saturating_sub(2))],
                    ..DotDims::default()
                },
            );
        }
        let batch_rank = left.len().max(right.len()) - 2;
        let size_in = |dims: &[usize], dimension: usize| {
            (dimension + dims.len() - 2).checked_sub(batch_rank).map_or(1, |own| dims[own])
        };
        let sizes: Dims = (0..batch_rank)
            .map(|dimension| {
                if size_in(&left, dimension) == 1 {
                    size_in(&right, dimension)
                } else {
                    size_in(&left, dimension)
                }
            })
            .collect();
        let batched = |dims: &[usize]| [&sizes[..], &dims[dims.len() - 2..]].concat();
        let batch: Vec<_> = (0..batch_rank).map(|dimension| (dimension, dimension)).collect();
        let dims = DotDims {
            contracting: &[(batch_rank + 1, batch_rank)],
            batch: &batch,
            result_type: None,
        };
        self.broadcast_to(&batched(&left)).dot_general(rhs.broadcast_to(&batched(&right)), dims)
    }

    /// Convolves a `[batch, spatial..., features]` input with a `[spatial..., inputs, outputs]`
    /// kernel. There is a stride and a low and high padding for each spatial dimension. A kernel
    /// with fewer inputs than there are features is grouped.
    #[track_caller]
    pub fn convolve(self, kernel: Self, strides: &[usize], padding: &[(i64, i64)]) -> Self {
        let (spatial, sizes) = (strides.len(), kernel.dims());
        if padding.len() != spatial || sizes.len() != spatial + 2 {
            return self.builder.fail(format!(
                "convolution: {} strides and {} paddings do not fit kernel {}",
                spatial,
                padding.len(),
                kernel.shape()
            ));
        }
        let along = |i: usize| WindowDim {
            stride: strides[i],
            padding_low: padding[i].0,
            padding_high: padding[i].1,
            ..WindowDim::of_size(sizes[i])
        };
        let dims = ConvolutionDims {
            input_batch: 0,
            input_feature: spatial + 1,
            input_spatial: (1..=spatial).collect(),
            kernel_input_feature: spatial,
            kernel_output_feature: spatial + 1,
            kernel_spatial: (0..spatial).collect(),
            output_batch: 0,
            output_feature: spatial + 1,
            output_spatial: (1..=spatial).collect(),
        };
        let groups = self.size(-1).checked_div(sizes[spatial]).unwrap_or(1).max(1);
        self.convolve_general(kernel, &(0..spatial).map(along).collect::<Vec<_>>(), dims, groups, 1)
    }

    /// A convolution with every attribute.
    #[track_caller]
    pub fn convolve_general(
        self,
        kernel: Self,
        window: &[WindowDim],
        dims: ConvolutionDims,
        feature_group_count: usize,
        batch_group_count: usize,
    ) -> Self {
        let convolution = Convolution {
            window: window.into(),
            dims,
            feature_group_count,
            batch_group_count,
            result_type: self.element_type(),
        };
        self.builder.op(Op::Convolution(Arc::new(convolution)), &[self, kernel])
    }

    /// A Fourier transform over the last dimensions, which have these lengths (on the real side, if
    /// there is one).
    #[track_caller]
    pub fn fft(self, kind: FftKind, lengths: &[usize]) -> Self {
        self.apply(Op::Fft { kind, lengths: lengths.into() })
    }

    /// The lower or upper Cholesky factor of each matrix.
    #[track_caller]
    pub fn cholesky(self, lower: bool) -> Self {
        self.apply(Op::Cholesky { lower })
    }

    /// Solves a system whose triangular matrix this is, for the right-hand side `b`.
    #[track_caller]
    pub fn triangular_solve(self, b: Self, options: TriangularSolve) -> Self {
        self.builder.op(Op::TriangularSolve(options), &[self, b])
    }

    /// Normalises each feature by a given mean and variance.
    #[track_caller]
    pub fn batch_norm_inference(
        self,
        scale: Self,
        offset: Self,
        mean: Self,
        variance: Self,
        epsilon: f32,
        feature_index: usize,
    ) -> Self {
        self.builder.op(
            batch_norm(BatchNormKind::Inference, epsilon, feature_index),
            &[self, scale, offset, mean, variance],
        )
    }

    /// Normalises each feature by its own mean and variance. Gives the result, the mean and the
    /// variance.
    #[track_caller]
    pub fn batch_norm_training(
        self,
        scale: Self,
        offset: Self,
        epsilon: f32,
        feature_index: usize,
    ) -> [Self; 3] {
        self.builder
            .op(batch_norm(BatchNormKind::Training, epsilon, feature_index), &[self, scale, offset])
            .untuple()
    }

    /// The gradients of [`batch_norm_training`](Self::batch_norm_training) for its input, scale and
    /// offset.
    #[track_caller]
    pub fn batch_norm_grad(
        self,
        scale: Self,
        mean: Self,
        variance: Self,
        gradient: Self,
        epsilon: f32,
        feature_index: usize,
    ) -> [Self; 3] {
        self.builder
            .op(
                batch_norm(BatchNormKind::Grad, epsilon, feature_index),
                &[self, scale, mean, variance, gradient],
            )
            .untuple()
    }
}

fn batch_norm(kind: BatchNormKind, epsilon: f32, feature_index: usize) -> Op {
    Op::BatchNorm(BatchNorm { kind, epsilon_bits: epsilon.to_bits(), feature_index })
}
