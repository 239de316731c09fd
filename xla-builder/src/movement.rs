//! Ops that repeat, rearrange and join arrays.

use xla_hlo::{Op, PadDim};
use xla_shape::Dims;

use crate::{Operand, Value, XlaBuilder};

impl<'b> Value<'b> {
    /// Repeats the array along new leading dimensions of these sizes.
    #[track_caller]
    pub fn broadcast(self, leading: &[usize]) -> Self {
        self.broadcast_to(&[leading, &self.dims()].concat())
    }

    /// Repeats the array to `sizes`, its dimension `i` becoming `dimensions[i]`. A size of 1 may be
    /// stretched.
    #[track_caller]
    pub fn broadcast_in_dim(self, sizes: &[usize], dimensions: &[usize]) -> Self {
        self.builder.emit(&[self], |e, ids| e.broadcast(ids[0], sizes, dimensions))
    }

    /// Repeats the array to `sizes` by NumPy's rule, which lines up the last dimensions.
    #[track_caller]
    pub fn broadcast_to(self, sizes: &[usize]) -> Self {
        match sizes.len().checked_sub(self.rank()) {
            Some(added) => self.broadcast_in_dim(sizes, &(added..sizes.len()).collect::<Dims>()),
            None => self
                .builder
                .fail(format!("broadcast: {} has more dimensions than {sizes:?}", self.shape())),
        }
    }

    /// Repeats the array to the dimensions of `other` by NumPy's rule: `x +
    /// bias.broadcast_like(x)`.
    #[track_caller]
    pub fn broadcast_like(self, other: Self) -> Self {
        self.broadcast_to(&other.dims())
    }

    /// The same elements, in row-major order, under other dimensions.
    #[track_caller]
    pub fn reshape(self, sizes: &[usize]) -> Self {
        self.apply(Op::Reshape(sizes.into()))
    }

    /// As [`reshape`](Self::reshape), where one size may be -1, for whatever is left: `x.reshape_inferring(&[8, -1])`.
    #[track_caller]
    pub fn reshape_inferring(self, sizes: &[isize]) -> Self {
        let given = sizes.iter().filter(|&&size| size != -1);
        let product =
            given.clone().try_fold(1usize, |all, &size| all.checked_mul(size.try_into().ok()?));
        let count = self.array().element_count();
        let rest = match (sizes.len() - given.count(), product) {
            (0, Some(_)) => 0,
            (1, Some(product)) if count.checked_rem(product) == Some(0) => count / product,
            _ => {
                return self
                    .builder
                    .fail(format!("reshape: {} does not divide into {sizes:?}", self.shape()));
            }
        };
        self.reshape(&sizes.iter().map(|&size| size.try_into().unwrap_or(rest)).collect::<Dims>())
    }

    /// Reshapes, taking the elements with `dimensions` going from the slowest varying to the
    /// fastest.
    #[track_caller]
    pub fn reshape_with_dimensions(self, dimensions: &[usize], sizes: &[usize]) -> Self {
        self.builder.emit(&[self], |e, ids| e.transpose(ids[0], dimensions)).reshape(sizes)
    }

    /// Result dimension `i` is dimension `permutation[i]`.
    #[track_caller]
    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.apply(Op::Transpose(permutation.into()))
    }

    /// Reverses the order along these dimensions.
    #[track_caller]
    pub fn reverse(self, dimensions: &[usize]) -> Self {
        self.apply(Op::Reverse(dimensions.into()))
    }

    /// Surrounds and interleaves the elements with a scalar.
    #[track_caller]
    pub fn pad(self, value: impl Operand<'b>, padding: &[PadDim]) -> Self {
        self.builder.op(Op::Pad(padding.into()), &[self, value.beside(self)])
    }

    /// The size of a dimension, as an `s32` scalar.
    #[track_caller]
    pub fn get_dimension_size(self, dimension: usize) -> Self {
        self.apply(Op::GetDimensionSize(dimension))
    }

    /// Adds a dimension of size 1, which becomes `axis` of the result.
    #[track_caller]
    pub fn expand_dims(self, axis: isize) -> Self {
        let mut sizes = self.dims();
        sizes.insert(self.dimension_among(axis, sizes.len() + 1), 1);
        self.reshape(&sizes)
    }

    /// Removes `axis`, whose size must be 1.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        let (dimension, mut sizes) = (self.dimension(axis), self.dims());
        if sizes.get(dimension) != Some(&1) {
            return self
                .builder
                .fail(format!("squeeze: axis {axis} of {} is not of size 1", self.shape()));
        }
        sizes.remove(dimension);
        self.reshape(&sizes)
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swap_axes(self, first: isize, second: isize) -> Self {
        let (a, b) = (self.dimension(first), self.dimension(second));
        let swapped = |other| {
            if other == a {
                b
            } else if other == b {
                a
            } else {
                other
            }
        };
        self.transpose(&(0..self.rank()).map(swapped).collect::<Dims>())
    }
}

impl XlaBuilder {
    /// Joins arrays along a dimension that they have.
    #[track_caller]
    pub fn concatenate<'b>(&'b self, parts: &[Value<'b>], dimension: usize) -> Value<'b> {
        self.op(Op::Concatenate(dimension), parts)
    }

    /// Joins arrays of one shape along a new dimension.
    #[track_caller]
    pub fn stack<'b>(&'b self, parts: &[Value<'b>], dimension: usize) -> Value<'b> {
        let mut expanded = Vec::new();
        for part in parts {
            expanded.push(part.expand_dims(isize::try_from(dimension).unwrap_or(isize::MAX)));
        }
        self.concatenate(&expanded, dimension)
    }
}
