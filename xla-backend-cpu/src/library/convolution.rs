//! Convolution as matrix products, with no matrix of patches ever built.
//!
//! Once the input is padded, the place of an element of a patch is the sum of an offset for the
//! output position and an offset for the tap. That is a matrix, whose rows run over (batch, output
//! positions) and whose columns run over (taps, features), and `xla-gemm` reads it where it lies.
//! Dimension numbers, strides, window dilation, reversal and groups only change its strides, so
//! every layout and both gradients take this one path.
//!
//! With base dilation, most taps fall on holes. Outputs a fixed period apart use the same taps, so
//! each such phase is a dense convolution of its own, and no hole is multiplied.

use smallvec::SmallVec;
use xla_gemm::{Axis, Layout};
use xla_hlo::ordering::Order;
use xla_hlo::{Convolution, WindowDim};
use xla_service::Result;
use xla_shape::{ArrayShape, Dims};

use super::matmul::Types;
use super::{Call, Context, Input, LibraryKernel, View};
use crate::gcd;

const MOST_PHASES: usize = 1 << 12;
/// Fewer output features leave most of a product's tile empty.
const NARROW: usize = 16;

/// Plans a convolution. If the result has its features last, with no groups or base dilation, it
/// takes an epilogue whose columns are the features.
pub fn convolution(
    attributes: &Convolution,
    input: &ArrayShape,
    kernel: &View,
    result: &ArrayShape,
    context: &Context,
) -> Option<Box<dyn LibraryKernel>> {
    let types = Types::new([input.element_type(), kernel.element_type, result.element_type()])?;
    if input.element_count() == 0 || result.element_count() == 0 || kernel.dims.contains(&0) {
        return None;
    }
    let dims = &attributes.dims;
    let mut phases = Vec::new();
    let mut padding = Padding::none(input);
    for (index, window) in attributes.window.iter().enumerate() {
        let along = Phase::all(window, result.dims()[dims.output_spatial[index]])?;
        padding.cover(dims.input_spatial[index], &along)?;
        let is_narrow = result.dims()[dims.output_feature] < NARROW;
        phases.push(if is_narrow { Phase::joined(along) } else { along });
    }
    let padded = ArrayShape::new(input.element_type(), &padding.padded).ok()?;
    let count = phases.iter().try_fold(1usize, |count, along| count.checked_mul(along.len()))?;
    // Padding can be vast and hardly read, as with a long stride.
    let useful =
        input.element_count() + result.element_count() + kernel.dims.iter().product::<usize>();
    if count > MOST_PHASES || padded.element_count() / 16 > useful + 1024 {
        return None;
    }
    let arrays = Arrays {
        attributes,
        input: View::dense(&padded),
        low_padding: &padding.low,
        kernel,
        result: View::dense(result),
    };
    let products = (0..count).map(|mut number| {
        let pick = phases.iter().map(|along| {
            let phase = along[number % along.len()];
            number /= along.len();
            phase
        });
        arrays.product(&pick.collect::<SmallVec<[_; 3]>>())
    });
    let products: Vec<_> = products.collect();
    let largest = products.iter().max_by_key(|layouts| super::matmul::operations(layouts))?;
    let has_groups = attributes.feature_group_count * attributes.batch_group_count > 1;
    Some(Box::new(Products {
        types,
        kernel: types.kernel(context, largest),
        products,
        epilogue_columns: (phases.iter().all(|along| along.len() == 1 && along[0].siblings.0 == 1)
            && !has_groups
            && dims.output_feature + 1 == result.rank())
        .then(|| result.dims()[dims.output_feature]),
        scratch_bytes: if padding.padded == padding.sizes { 0 } else { padded.byte_size() },
        padding,
    }))
}

/// `count` evenly spaced indices along one dimension, and how far each moves through the input.
#[derive(Clone, Copy)]
struct Progression {
    first: usize,
    step: usize,
    count: usize,
    input_step: usize,
}

/// The outputs along one dimension that use the same taps.
#[derive(Clone, Copy)]
struct Phase {
    outputs: Progression,
    taps: Progression,
    /// What the first tap of the first output reads. It is negative in the low padding.
    first_input: isize,
    /// How many neighbouring phases this stands for, which read the same inputs, and how far the
    /// first tap moves from each to the next.
    siblings: (usize, isize),
}

impl Phase {
    fn all(window: &WindowDim, outputs: usize) -> Option<Vec<Self>> {
        let base = window.base_dilation;
        // The indices from `first` on that are a whole number of input elements apart.
        let progression = |first: usize, limit: usize, spacing: usize| {
            let common = gcd(spacing, base);
            let count = (limit - first).div_ceil(base / common);
            let [step, input_step] =
                [base, spacing].map(|step| if count > 1 { step / common } else { 0 });
            Progression { first, step, count, input_step }
        };
        let period = (base / gcd(window.stride, base)).min(outputs);
        let phase = |output: usize| {
            let position = |tap: usize| {
                let spread = output as i128 * window.stride as i128
                    + tap as i128 * window.window_dilation as i128;
                spread - i128::from(window.padding_low)
            };
            let first_tap =
                (0..window.size.min(base)).find(|&tap| position(tap) % base as i128 == 0);
            Some(Self {
                outputs: progression(output, outputs, window.stride),
                taps: progression(
                    first_tap.unwrap_or(window.size),
                    window.size,
                    window.window_dilation,
                ),
                first_input: first_tap
                    .map_or(0, |tap| position(tap) / base as i128)
                    .try_into()
                    .ok()?,
                siblings: (1, 0),
            })
        };
        (period <= MOST_PHASES).then(|| (0..period).map(phase).collect())?
    }

    /// Makes one of each run of siblings, which are then more columns of the same product.
    fn joined(mut phases: Vec<Self>) -> Vec<Self> {
        phases.dedup_by(|next, run| {
            let reads = |phase: &Self| (phase.first_input, phase.outputs.count, phase.taps.count);
            let (count, moved) =
                (run.siblings.0, next.taps.first as isize - run.taps.first as isize);
            let step = if count == 1 { moved } else { run.siblings.1 };
            let joins = reads(next) == reads(run) && moved == step * count as isize;
            if joins {
                run.siblings = (count + 1, step);
            }
            joins
        });
        phases
    }

    fn last_input(&self) -> i128 {
        let span = |along: Progression| (along.count as i128 - 1) * along.input_step as i128;
        self.first_input as i128 + span(self.outputs) + span(self.taps)
    }
}

/// The zeros around the input.
struct Padding {
    element_bytes: usize,
    sizes: Dims,
    low: Dims,
    padded: Dims,
}

impl Padding {
    fn none(input: &ArrayShape) -> Self {
        let (sizes, element_bytes) = (Dims::from(input.dims()), input.element_type().byte_size());
        Self { element_bytes, low: Dims::from_elem(0, sizes.len()), padded: sizes.clone(), sizes }
    }

    /// Extends one dimension over everything that `phases` read.
    fn cover(&mut self, dimension: usize, phases: &[Phase]) -> Option<()> {
        let (mut start, mut end) = (0, self.sizes[dimension] as i128);
        for phase in phases.iter().filter(|phase| phase.taps.count > 0) {
            start = start.min(phase.first_input as i128);
            end = end.max(phase.last_input() + 1);
        }
        self.low[dimension] = (-start).try_into().ok()?;
        self.padded[dimension] = (end - start).try_into().ok()?;
        Some(())
    }

    /// Pads the dimensions from `dimension` on.
    fn copy(&self, dimension: usize, source: &[u8], target: &mut [u8]) {
        let inner = self.padded[dimension + 1..].iter().product::<usize>() * self.element_bytes;
        let (before, rest) = target.split_at_mut(self.low[dimension] * inner);
        let (middle, after) = rest.split_at_mut(self.sizes[dimension] * inner);
        before.fill(0);
        after.fill(0);
        if middle.len() == source.len() {
            return middle.copy_from_slice(source);
        }
        let parts = source.chunks(source.len() / self.sizes[dimension]);
        for (source, target) in parts.zip(middle.chunks_mut(inner)) {
            self.copy(dimension + 1, source, target);
        }
    }
}

struct Arrays<'a> {
    attributes: &'a Convolution,
    input: View,
    low_padding: &'a [usize],
    kernel: &'a View,
    result: View,
}

/// A dimension that two of a product's matrices share: its length, and its stride in each.
type Shared = (usize, [isize; 2]);

impl Arrays<'_> {
    /// The layouts of the patches, the kernel and the result, for one phase of each dimension.
    fn product(&self, phases: &[Phase]) -> [Layout; 3] {
        let Self { attributes, input, kernel, result, .. } = self;
        let dims = &attributes.dims;
        let (batch, features) =
            (result.dims[dims.output_batch], kernel.dims[dims.kernel_input_feature]);
        let batch_stride = input.strides[dims.input_batch];
        let feature_stride = input.strides[dims.input_feature];
        let mut rows = vec![(batch, [result.strides[dims.output_batch], batch_stride])];
        let mut depth =
            vec![(features, [feature_stride, kernel.strides[dims.kernel_input_feature]])];
        let (mut input_start, mut kernel_start, mut result_start) = (0, kernel.offset as isize, 0);
        let mut columns = Vec::new();
        for (index, &Phase { outputs, taps, first_input, siblings }) in phases.iter().enumerate() {
            let input_stride = input.strides[dims.input_spatial[index]];
            let result_stride = result.strides[dims.output_spatial[index]];
            let mut kernel_stride = kernel.strides[dims.kernel_spatial[index]];
            if attributes.window[index].reversed {
                kernel_start += (attributes.window[index].size as isize - 1) * kernel_stride;
                kernel_stride = -kernel_stride;
            }
            input_start +=
                (first_input + self.low_padding[dims.input_spatial[index]] as isize) * input_stride;
            kernel_start += taps.first as isize * kernel_stride;
            result_start += outputs.first as isize * result_stride;
            let row_step = (outputs.input_step as isize).wrapping_mul(input_stride);
            rows.push((outputs.count, [outputs.step as isize * result_stride, row_step]));
            columns.push((siblings.0, [result_stride, siblings.1 * kernel_stride]));
            depth.push((
                taps.count,
                [taps.input_step as isize * input_stride, taps.step as isize * kernel_stride],
            ));
        }
        let ([result_rows, input_rows], [input_depth, kernel_depth]) = (axes(rows), axes(depth));

        let groups = attributes.feature_group_count * attributes.batch_group_count;
        let input_group = match attributes.batch_group_count {
            1 => features as isize * feature_stride,
            _ => batch as isize * batch_stride,
        };
        let width = result.dims[dims.output_feature] / groups;
        let strides =
            [result.strides[dims.output_feature], kernel.strides[dims.kernel_output_feature]];
        columns.push((width, strides));
        let [result_columns, kernel_columns] = axes(columns);
        let [result_groups, kernel_groups] =
            strides.map(|stride| Axis::new(groups, width as isize * stride));
        [
            Layout::new(input_rows, input_depth)
                .with_batch(Axis::new(groups, input_group))
                .with_offset(input_start as usize),
            Layout::new(kernel_depth, kernel_columns)
                .with_batch(kernel_groups)
                .with_offset(kernel_start as usize),
            Layout::new(result_rows, result_columns)
                .with_batch(result_groups)
                .with_offset(result_start as usize),
        ]
    }
}

/// The axis in each of two matrices, in the order that runs through the first one's memory.
fn axes(mut dimensions: Vec<Shared>) -> [Axis; 2] {
    dimensions.order_by_key(|&(_, [stride, _])| std::cmp::Reverse(stride));
    [0, 1].map(|side| {
        Axis::nested(dimensions.iter().map(|&(length, strides)| (length, strides[side])))
    })
}

struct Products {
    types: Types,
    padding: Padding,
    products: Vec<[Layout; 3]>,
    /// That of the largest product.
    kernel: &'static str,
    scratch_bytes: usize,
    epilogue_columns: Option<usize>,
}

impl LibraryKernel for Products {
    fn name(&self) -> &'static str {
        "convolution"
    }

    fn matrix_kernel(&self) -> Option<&'static str> {
        Some(self.kernel)
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn operations(&self) -> u64 {
        self.products.iter().map(super::matmul::operations).fold(0, u64::saturating_add)
    }

    fn epilogue_columns(&self) -> Option<usize> {
        self.epilogue_columns
    }

    fn run(&self, call: Call<'_, '_>) -> Result<()> {
        let mut bytes = call.inputs[0].bytes;
        if self.scratch_bytes > 0 {
            let size = self.padding.sizes.iter().product::<usize>() * self.padding.element_bytes;
            let padded = &mut call.scratch[..self.scratch_bytes];
            self.padding.copy(0, &bytes[..size], padded);
            bytes = padded;
        }
        // Packed patches would be many times the size of the input, so they are never cached.
        let inputs = [Input { bytes, identity: None }, call.inputs[1]];
        for layouts in &self.products {
            self.types.multiply(call.context, layouts, inputs, call.outputs[0], call.epilogue)?;
        }
        Ok(())
    }
}
