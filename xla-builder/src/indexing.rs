//! Ops that read or write parts of an array.

use std::ops::Range;
use std::sync::Arc;

use xla_hlo::{Gather, Op, Scatter, SliceDim};
use xla_shape::{Dims, ElementType};

use crate::value::from_either_end;
use crate::{Value, Values, XlaBuilder};

/// The dimension numbers of a scatter. The fields mean what those of [`xla_hlo::Scatter`] do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScatterDims {
    /// The dimensions of the updates that run along a window.
    pub update_window_dims: Dims,
    /// Operand dimensions that the updates lack.
    pub inserted_window_dims: Dims,
    /// The operand dimension that each component of an index vector addresses.
    pub scatter_dims_to_operand_dims: Dims,
    /// Operand dimensions that are indexed by position in the indices.
    pub input_batching_dims: Dims,
    /// The matching dimensions of the indices.
    pub scatter_indices_batching_dims: Dims,
    /// The dimension of the indices that holds the vectors.
    pub index_vector_dim: usize,
}

impl Value<'_> {
    /// A range of each dimension: `x.slice(&[0..2, 1..3])`, or with a [`SliceDim`] for each.
    #[track_caller]
    pub fn slice<R: Into<SliceDim> + Clone>(self, ranges: &[R]) -> Self {
        self.apply(Op::Slice(ranges.iter().cloned().map(R::into).collect()))
    }

    /// A slice whose starts are integer scalars, clamped to keep it inside.
    #[track_caller]
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[usize]) -> Self {
        self.builder.op(Op::DynamicSlice(sizes.into()), &[&[self], starts].concat())
    }

    /// The array with `update` written at `starts`, which are clamped to keep it inside.
    #[track_caller]
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Self {
        self.builder.op(Op::DynamicUpdateSlice, &[&[self, update], starts].concat())
    }

    /// One slice for each index vector. [`take`](Self::take) is the common case.
    #[track_caller]
    pub fn gather(self, indices: Self, gather: Gather) -> Self {
        self.builder.op(Op::Gather(Arc::new(gather)), &[self, indices])
    }

    /// The part that is in `range` along `axis`.
    #[track_caller]
    pub fn slice_axis(self, axis: isize, range: Range<usize>) -> Self {
        let dimension = self.dimension(axis);
        self.builder.emit(&[self], |e, ids| e.slice_in_dim(ids[0], dimension, range))
    }

    /// The entry at `index` along `axis`, which is removed. A negative index counts from the end.
    #[track_caller]
    pub fn index_axis(self, axis: isize, index: isize) -> Self {
        let Some(start) = from_either_end(index, self.size(axis)) else {
            return self.builder.fail(format!(
                "index {index} is out of range for axis {axis} of {}",
                self.shape()
            ));
        };
        self.slice_axis(axis, start..start + 1).squeeze(axis)
    }

    /// `size` entries along `axis` from `start`, which is clamped to keep them inside.
    #[track_caller]
    pub fn dynamic_slice_axis(self, axis: isize, start: Self, size: usize) -> Self {
        let (dimension, mut sizes) = (self.dimension(axis), self.dims());
        if let Some(whole) = sizes.get_mut(dimension) {
            *whole = size;
        }
        self.dynamic_slice(&self.starts_along(dimension, start), &sizes)
    }

    /// The array with `update` written along `axis` from `start`, as when a cache is extended.
    #[track_caller]
    pub fn dynamic_update_axis(self, axis: isize, start: Self, update: Self) -> Self {
        self.dynamic_update_slice(update, &self.starts_along(self.dimension(axis), start))
    }

    #[track_caller]
    fn starts_along(self, dimension: usize, start: Self) -> Vec<Self> {
        let zero = start.scalar_like(0);
        (0..self.rank()).map(|other| if other == dimension { start } else { zero }).collect()
    }

    /// Cuts `axis` into `N` equal parts.
    #[track_caller]
    pub fn split<const N: usize>(self, axis: isize) -> [Self; N] {
        let (size, mut parts) = (self.size(axis), [self; N]);
        if size.checked_rem(N) != Some(0) {
            return [self.builder.fail(format!(
                "split: axis {axis} of {} does not divide into {N} parts",
                self.shape()
            )); N];
        }
        for (i, part) in parts.iter_mut().enumerate() {
            *part = self.slice_axis(axis, i * size / N..(i + 1) * size / N);
        }
        parts
    }

    /// The entries at `indices` along `axis`, which the dimensions of `indices` replace. Indices
    /// are clamped.
    #[track_caller]
    pub fn take(self, axis: isize, indices: Self) -> Self {
        let (dimension, added) = (self.dimension(axis), indices.rank());
        let gather = Gather {
            offset_dims: (0..dimension)
                .chain(dimension + added..(self.rank() + added).saturating_sub(1))
                .collect(),
            collapsed_slice_dims: Dims::from_elem(dimension, 1),
            start_index_map: Dims::from_elem(dimension, 1),
            index_vector_dim: added,
            slice_sizes: self
                .dims()
                .into_iter()
                .enumerate()
                .map(|(other, size)| if other == dimension { 1 } else { size })
                .collect(),
            ..Gather::default()
        };
        self.gather(indices, gather)
    }

    /// For each of `indices`, the element at that index along `axis` and at the same place along the other axes, where
    /// the two have the same sizes or `indices` has 1. Indices are clamped.
    #[track_caller]
    pub fn take_along_axis(self, axis: isize, indices: Self) -> Self {
        let (dimension, rank, mut sizes) = (self.dimension(axis), self.rank(), self.dims());
        if rank == 0 || indices.rank() != rank {
            return self.builder.fail(format!(
                "take_along_axis: {} and {} differ in rank",
                self.shape(),
                indices.shape()
            ));
        }
        sizes[dimension] = indices.dims()[dimension];
        let others: Dims = (0..rank).filter(|&other| other != dimension).collect();
        let gather = Gather {
            collapsed_slice_dims: Dims::from_elem(dimension, 1),
            start_index_map: Dims::from_elem(dimension, 1),
            operand_batching_dims: others.clone(),
            start_indices_batching_dims: others,
            index_vector_dim: rank,
            slice_sizes: self.dims().iter().map(|&size| size.min(1)).collect(),
            ..Gather::default()
        };
        self.gather(indices.broadcast_to(&sizes), gather)
    }

    /// For integer indices, a new last dimension of `classes` entries that is 1 at each index and 0
    /// elsewhere.
    #[track_caller]
    pub fn one_hot(self, classes: usize, ty: ElementType) -> Self {
        let sizes = [&self.dims()[..], &[classes]].concat();
        self.builder
            .iota(ElementType::S64, &sizes, self.rank())
            .eq(self.convert(ElementType::S64).expand_dims(-1))
            .convert(ty)
    }
}

impl XlaBuilder {
    /// `inputs` with a window of `updates` combined in at each index vector, by `combine(current,
    /// update)`.
    #[track_caller]
    pub fn scatter<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        indices: Value<'b>,
        updates: V,
        dims: ScatterDims,
        combine: impl FnOnce(V, V) -> V,
    ) -> V {
        let inputs = inputs.into_values();
        let scatter = Scatter {
            update_window_dims: dims.update_window_dims,
            inserted_window_dims: dims.inserted_window_dims,
            scatter_dims_to_operand_dims: dims.scatter_dims_to_operand_dims,
            input_batching_dims: dims.input_batching_dims,
            scatter_indices_batching_dims: dims.scatter_indices_batching_dims,
            index_vector_dim: dims.index_vector_dim,
            combiner: self.reducer(&inputs, combine),
        };
        let result = self.op(
            Op::Scatter(Arc::new(scatter)),
            &[&inputs[..], &[indices], &updates.into_values()].concat(),
        );
        V::from_values(result.results(inputs.len()))
    }
}
