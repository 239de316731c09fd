//! Conveniences that reduce, scan or sort along axes.

use xla_hlo::{BinaryOp, Comparison, Direction, WindowDim};
use xla_literal::Scalar;
use xla_shape::{Dims, ElementType};

use crate::Value;

impl Value<'_> {
    /// The sum over `axes`, which are removed.
    #[track_caller]
    pub fn reduce_sum(self, axes: &[isize]) -> Self {
        self.fold_axes(BinaryOp::Add, 0.into(), axes)
    }

    /// The product over `axes`, which are removed.
    #[track_caller]
    pub fn reduce_product(self, axes: &[isize]) -> Self {
        self.fold_axes(BinaryOp::Multiply, 1.into(), axes)
    }

    /// The maximum over `axes`, which are removed. For `pred` it is "any".
    #[track_caller]
    pub fn reduce_max(self, axes: &[isize]) -> Self {
        self.fold_axes(BinaryOp::Maximum, Scalar::lowest(self.element_type()), axes)
    }

    /// The minimum over `axes`, which are removed. For `pred` it is "all".
    #[track_caller]
    pub fn reduce_min(self, axes: &[isize]) -> Self {
        self.fold_axes(BinaryOp::Minimum, Scalar::highest(self.element_type()), axes)
    }

    /// The mean over `axes`, which are removed. Floats narrower than `f32` are summed and divided
    /// in `f32`. The mean of integers is rounded towards zero, and never overflows.
    #[track_caller]
    pub fn reduce_mean(self, axes: &[isize]) -> Self {
        let (ty, mut count) = (self.element_type(), 1.0);
        for &axis in axes {
            count *= self.size(axis) as f64;
        }
        if !ty.is_integer() {
            return (self.widened().reduce_sum(axes) / count).narrowed_like(self);
        }
        let x = self.convert(if ty.is_signed() { ElementType::S64 } else { ElementType::U64 });
        if ty.bit_width() < 64 {
            return (x.reduce_sum(axes) / count).convert(ty);
        }
        let rests = (x % count).reduce_sum(axes);
        let (whole, rest) = ((x / count).reduce_sum(axes) + rests / count, rests % count);
        // A rest of the other sign leaves the mean just short of `whole`.
        (whole.sign() + rest.sign()).eq(0).select(whole - whole.sign(), whole)
    }

    /// The `s32` index of the first maximum along `axis`, which is removed. NaN counts as the
    /// maximum.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Self {
        self.index_of_extreme(axis, Direction::Gt, Scalar::lowest(self.element_type()))
    }

    /// The `s32` index of the first minimum along `axis`, which is removed. NaN counts as the
    /// minimum.
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Self {
        self.index_of_extreme(axis, Direction::Lt, Scalar::highest(self.element_type()))
    }

    /// `exp(x)` scaled to sum to 1 along `axis`, with no overflow.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        let weights = self.below_maximum(axis).exp();
        (weights / weights.reduce_sum(&[axis]).expand_dims(axis)).narrowed_like(self)
    }

    /// The logarithm of [`softmax`](Self::softmax), with no underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        let shifted = self.below_maximum(axis);
        (shifted - shifted.exp().reduce_sum(&[axis]).log().expand_dims(axis)).narrowed_like(self)
    }

    /// Gives `axis` a mean of 0 and a variance of 1: layer normalisation before its scale and
    /// offset.
    #[track_caller]
    pub fn standardize(self, axis: isize, epsilon: f64) -> Self {
        let x = self.widened();
        let centred = x - x.reduce_mean(&[axis]).expand_dims(axis);
        let scale = ((centred * centred).reduce_mean(&[axis]) + epsilon).rsqrt();
        (centred * scale.expand_dims(axis)).narrowed_like(self)
    }

    /// The running sum along `axis`, each element included.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        let (dimension, size) = (self.dimension(axis), self.size(axis).max(1));
        let prefix = WindowDim { padding_low: size as i64 - 1, ..WindowDim::of_size(size) };
        let window: Vec<_> = (0..self.rank())
            .map(|other| if other == dimension { prefix } else { WindowDim::of_size(1) })
            .collect();
        self.reduce_window(0, &window, |sum, x| sum + x)
    }

    /// Sorts along `axis` in ascending total order: `-NaN < -inf < -0 < +0 < inf < NaN`.
    #[track_caller]
    pub fn sort(self, axis: isize) -> Self {
        self.builder.sort(self, self.dimension(axis), |a, b| a.compare(ASCENDING, b))
    }

    /// The `s32` indices that [`sort`](Self::sort) would take the elements from.
    #[track_caller]
    pub fn argsort(self, axis: isize) -> Self {
        let dimension = self.dimension(axis);
        let indices = self.builder.iota(ElementType::S32, &self.dims(), dimension);
        self.builder.sort([self, indices], dimension, |[a, _], [b, _]| a.compare(ASCENDING, b))[1]
    }

    #[track_caller]
    fn below_maximum(self, axis: isize) -> Self {
        // The shift cancels, so its gradient would only be work.
        let x = self.widened();
        x - x.stop_gradient().reduce_max(&[axis]).expand_dims(axis)
    }

    #[track_caller]
    fn fold_axes(self, op: BinaryOp, initial: Scalar, axes: &[isize]) -> Self {
        let mut dimensions = Dims::new();
        for &axis in axes {
            dimensions.push(self.dimension(axis));
        }
        self.builder.emit(&[self], |e, ids| e.reduce(op, ids[0], initial, &dimensions))
    }

    #[track_caller]
    fn index_of_extreme(self, axis: isize, beats: Direction, worst: Scalar) -> Self {
        let (b, dimension) = (self.builder, self.dimension(axis));
        if self.size(axis) == 0 {
            return b
                .fail(format!("axis {axis} of {} is empty, so it has no extreme", self.shape()));
        }
        let inputs = [self, b.iota(ElementType::S32, &self.dims(), dimension)];
        let [_, index] = b.reduce(
            inputs,
            [self.scalar_like(worst), b.constant(0)],
            &[dimension],
            |[best, best_index], [x, index]| {
                let keeps_value = best.compare(beats, x) | best.is_nan();
                let keeps_index = keeps_value | (best.eq(x) & best_index.lt(index));
                [keeps_value.select(best, x), keeps_index.select(best_index, index)]
            },
        );
        index
    }
}

const ASCENDING: Comparison = Comparison { direction: Direction::Lt, total_order: true };
