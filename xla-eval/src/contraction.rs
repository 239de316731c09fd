//! Dot and convolution, as sums of products in the widest type of their kind.

use std::ops::{Add, Mul};

use xla_hlo::{Convolution, Dims, Dot, ElementKind, ElementType, Literal, Shape, accumulator_type};
use xla_literal::{Complex64, NativeType};

use crate::array::{Array, indices, offset, other_dimensions, pick};
use crate::movement::{array_of, transpose};
use crate::reduction::taps;
use crate::sum::Sum;
use crate::{Evaluator, Result};

/// Both operands, widened and rearranged so that each term of a sum is a product of two contiguous runs.
struct Factors {
    lhs: Literal,
    rhs: Literal,
    accumulator: ElementType,
    wide: ElementType,
}

/// The starts of a run in each operand.
type Runs = (usize, usize);

/// Visits the runs of the sum at an index.
type Terms<'a> = &'a dyn Fn(&[usize], &mut dyn FnMut(Runs));

impl Factors {
    fn new(
        (lhs, lhs_order): (Array<'_>, &[usize]),
        (rhs, rhs_order): (Array<'_>, &[usize]),
        result: ElementType,
    ) -> Result<Self> {
        let accumulator = accumulator_type(lhs.ty, rhs.ty, result);
        let wide = match accumulator.kind() {
            ElementKind::Float => ElementType::F64,
            ElementKind::Complex => ElementType::C128,
            ElementKind::Pred | ElementKind::Signed | ElementKind::Unsigned => ElementType::S64,
        };
        let prepare =
            |x, order| -> Result { Ok(transpose(x, order)?.convert(accumulator)?.convert(wide)?) };
        Ok(Self { lhs: prepare(lhs, lhs_order)?, rhs: prepare(rhs, rhs_order)?, accumulator, wide })
    }

    /// The array of `shape` whose element at each index is the sum of the products of the runs that `terms` lists.
    fn sums(
        &self,
        evaluator: Evaluator<'_>,
        shape: &Shape,
        run_length: usize,
        terms: Terms<'_>,
    ) -> Result {
        let result = array_of(shape);
        let mut sums = Literal::zeros(&result.with_element_type(self.wide).into())?;
        let each_sum =
            Summation { factors: self, evaluator, dims: result.dims(), run_length, terms };
        match self.wide {
            ElementType::F64 => each_sum.add_into(sums.as_mut_slice()?, f64::add, f64::mul),
            ElementType::C128 => {
                each_sum.add_into(sums.as_mut_slice()?, Complex64::add, Complex64::mul)
            }
            _ => each_sum.add_into(sums.as_mut_slice()?, i64::wrapping_add, i64::wrapping_mul),
        }?;
        Ok(sums.convert(self.accumulator)?.convert(result.element_type())?)
    }
}

struct Summation<'a> {
    factors: &'a Factors,
    evaluator: Evaluator<'a>,
    dims: &'a [usize],
    run_length: usize,
    terms: Terms<'a>,
}

impl Summation<'_> {
    fn add_into<T: NativeType>(
        &self,
        sums: &mut [T],
        add: impl Fn(T, T) -> T,
        multiply: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let (lhs, rhs) = (self.factors.lhs.as_slice::<T>()?, self.factors.rhs.as_slice::<T>()?);
        for (sum, index) in sums.iter_mut().zip(indices(self.dims)) {
            self.evaluator.check_cancelled()?;
            let mut running = Sum::new(*sum, &add);
            if self.run_length > 0 {
                (self.terms)(&index, &mut |(left, right)| {
                    let pairs = lhs[left..][..self.run_length].iter().zip(&rhs[right..]);
                    running.extend(pairs.map(|(&a, &b)| multiply(a, b)));
                });
            }
            *sum = running.total();
        }
        Ok(())
    }
}

pub(crate) fn dot(
    evaluator: Evaluator<'_>,
    dot: &Dot,
    lhs: Array<'_>,
    rhs: Array<'_>,
    shape: &Shape,
) -> Result {
    let order = |x: Array<'_>, batch: &[usize], contracting: &[usize]| {
        [batch, &other_dimensions(x.shape.rank(), &[batch, contracting]), contracting].concat()
    };
    let (lhs_order, rhs_order) = (
        order(lhs, &dot.lhs_batch, &dot.lhs_contracting),
        order(rhs, &dot.rhs_batch, &dot.rhs_contracting),
    );
    let factors = Factors::new((lhs, &lhs_order), (rhs, &rhs_order), dot.result_type)?;
    let (lhs_strides, rhs_strides) =
        (factors.lhs.array_shape()?.strides(), factors.rhs.array_shape()?.strides());
    let (batch_rank, lhs_kept) =
        (dot.lhs_batch.len(), lhs.shape.rank() - dot.lhs_contracting.len());
    factors.sums(
        evaluator,
        shape,
        pick(lhs.dims(), &dot.lhs_contracting).iter().product(),
        &|index, visit| {
            let right = offset(&index[..batch_rank], &rhs_strides)
                + offset(&index[lhs_kept..], &rhs_strides[batch_rank..]);
            visit((offset(&index[..lhs_kept], &lhs_strides), right));
        },
    )
}

pub(crate) fn convolution(
    evaluator: Evaluator<'_>,
    convolution: &Convolution,
    input: Array<'_>,
    kernel: Array<'_>,
    shape: &Shape,
) -> Result {
    let Convolution { window, dims, feature_group_count, batch_group_count, result_type } =
        convolution;
    let input_order =
        [&[dims.input_batch], &dims.input_spatial[..], &[dims.input_feature]].concat();
    let kernel_order =
        [&[dims.kernel_output_feature], &dims.kernel_spatial[..], &[dims.kernel_input_feature]]
            .concat();
    let factors = Factors::new((input, &input_order), (kernel, &kernel_order), *result_type)?;
    let (input_strides, kernel_strides) =
        (factors.lhs.array_shape()?.strides(), factors.rhs.array_shape()?.strides());

    let input_sizes = pick(input.dims(), &dims.input_spatial);
    let (group_features, output_features) =
        (kernel.dims()[dims.kernel_input_feature], kernel.dims()[dims.kernel_output_feature]);
    let group_batch = input.dims()[dims.input_batch] / batch_group_count;
    factors.sums(evaluator, shape, group_features, &|index, visit| {
        let feature = index[dims.output_feature];
        let group_of = |groups: usize| feature / (output_features / groups);
        let batch = group_of(*batch_group_count) * group_batch + index[dims.output_batch];
        let input_start =
            batch * input_strides[0] + group_of(*feature_group_count) * group_features;
        let runs =
            taps(window, &pick(index, &dims.output_spatial), &input_sizes).map(|(tap, element)| {
                let tap: Dims = tap
                    .iter()
                    .zip(window.iter())
                    .map(|(&tap, window)| if window.reversed { window.size - 1 - tap } else { tap })
                    .collect();
                (
                    input_start + offset(&element, &input_strides[1..]),
                    feature * kernel_strides[0] + offset(&tap, &kernel_strides[1..]),
                )
            });
        runs.for_each(visit);
    })
}
