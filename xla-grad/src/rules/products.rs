//! Matrix products and convolutions.

use xla_hlo::ordering::Order;
use xla_hlo::{
    Convolution, ConvolutionDims, Dims, Dot, ElementType, Op, WindowDim, accumulator_type,
};

use super::movement::spread;
use crate::sheet::{Term, others};

/// The gradient of the operand on one `side`.
pub(super) fn dot<'a>(operands: &[Term<'a>], dot: &Dot, side: usize, g: Term<'a>) -> Term<'a> {
    let batch = [&dot.lhs_batch, &dot.rhs_batch];
    let summed = [&dot.lhs_contracting, &dot.rhs_contracting];
    let free = [0, 1].map(|side| others(operands[side].rank(), &[batch[side], summed[side]]));
    let (x, far, batches) = (operands[side], 1 - side, batch[0].len());
    let first = batches + if far == 1 { free[0].len() } else { 0 };
    let of_g = (g, (0..batches).collect(), (first..first + free[far].len()).collect());
    let of_other = (operands[far], batch[far].clone(), free[far].clone());
    // What is left of the other operand comes in its own order.
    let mut pairs: Vec<_> = summed[far].iter().zip(summed[side]).collect();
    pairs.order();
    let regained: Dims = pairs.iter().map(|pair| *pair.1).collect();

    // The order that needs no transpose afterwards, if there is one.
    let other_first = [&batch[side][..], &regained, &free[side]].concat();
    let (lhs, rhs, places) = match other_first.is_sorted() {
        true => (of_other, of_g, other_first),
        false => (of_g, of_other, [&batch[side][..], &free[side], &regained].concat()),
    };
    let dot = Dot {
        lhs_batch: lhs.1,
        rhs_batch: rhs.1,
        lhs_contracting: lhs.2,
        rhs_contracting: rhs.2,
        result_type: type_for(x, operands[far], g),
    };
    g.sheet.op(Op::Dot(dot.into()), &[lhs.0, rhs.0]).untranspose(&places).convert(x.ty())
}

/// The type of `x`, unless that would drop an imaginary part, which only a conversion may.
fn type_for(x: Term<'_>, other: Term<'_>, g: Term<'_>) -> ElementType {
    match accumulator_type(other.ty(), g.ty(), x.ty()) {
        wide if wide.is_complex() && !x.ty().is_complex() => wide,
        _ => x.ty(),
    }
}

pub(super) fn convolution<'a>(
    operands: &[Term<'a>],
    convolution: &Convolution,
    side: usize,
    g: Term<'a>,
) -> Term<'a> {
    let gradient = [of_input, of_kernel][side](operands[0], operands[1], convolution, g);
    gradient.convert(operands[side].ty())
}

fn of_input<'a>(x: Term<'a>, kernel: Term<'a>, convolution: &Convolution, g: Term<'a>) -> Term<'a> {
    let Convolution { window, dims: d, feature_group_count, batch_group_count, .. } = convolution;
    let (groups, mut flipped) =
        (feature_group_count * batch_group_count, reverse_where(kernel, convolution, false));
    flipped = move_factor(flipped, groups, d.kernel_output_feature, d.kernel_input_feature);
    let sizes =
        d.input_spatial.iter().zip(&d.output_spatial).map(|(&i, &o)| (x.dims()[i], g.dims()[o]));
    let transposed = Convolution {
        window: window
            .iter()
            .zip(sizes)
            .map(|(w, (input, output))| transposed(w, input, output))
            .collect(),
        dims: ConvolutionDims {
            input_batch: d.output_batch,
            input_feature: d.output_feature,
            input_spatial: d.output_spatial.clone(),
            kernel_input_feature: d.kernel_output_feature,
            kernel_output_feature: d.kernel_input_feature,
            kernel_spatial: d.kernel_spatial.clone(),
            output_batch: d.input_batch,
            output_feature: d.input_feature,
            output_spatial: d.input_spatial.clone(),
        },
        feature_group_count: groups,
        batch_group_count: 1,
        result_type: type_for(x, kernel, g),
    };
    let gradient = g.sheet.op(Op::Convolution(transposed.into()), &[g, flipped]);
    move_factor(gradient, *batch_group_count, d.input_feature, d.input_batch)
}

/// The window that takes `output` elements back to the `input` ones that they came from, with its taps reversed.
pub(super) fn transposed(w: &WindowDim, input: usize, output: usize) -> WindowDim {
    WindowDim {
        stride: w.base_dilation,
        base_dilation: w.stride,
        padding_low: spread(w.size, w.window_dilation) - 1 - w.padding_low,
        padding_high: spread(input, w.base_dilation) - spread(output, w.stride) + w.padding_low,
        reversed: false,
        ..*w
    }
}

/// The input is convolved with the cotangent, and their batches take the place of features.
fn of_kernel<'a>(
    x: Term<'a>,
    kernel: Term<'a>,
    convolution: &Convolution,
    g: Term<'a>,
) -> Term<'a> {
    let d = &convolution.dims;
    let over_outputs = |(w, (&i, &o)): (&WindowDim, (&usize, &usize))| {
        let (input, size) = (spread(x.dims()[i], w.base_dilation), g.dims()[o]);
        let reach = spread(w.size, w.window_dilation) - 1 + spread(size, w.stride);
        let padding_high = reach - input - w.padding_low;
        WindowDim {
            size,
            stride: w.window_dilation,
            window_dilation: w.stride,
            padding_high,
            reversed: false,
            ..*w
        }
    };
    let swapped = Convolution {
        window: convolution
            .window
            .iter()
            .zip(d.input_spatial.iter().zip(&d.output_spatial))
            .map(over_outputs)
            .collect(),
        dims: ConvolutionDims {
            input_batch: d.input_feature,
            input_feature: d.input_batch,
            input_spatial: d.input_spatial.clone(),
            kernel_input_feature: d.output_batch,
            kernel_output_feature: d.output_feature,
            kernel_spatial: d.output_spatial.clone(),
            output_batch: d.kernel_input_feature,
            output_feature: d.kernel_output_feature,
            output_spatial: d.kernel_spatial.clone(),
        },
        feature_group_count: convolution.batch_group_count,
        batch_group_count: convolution.feature_group_count,
        result_type: type_for(kernel, x, g),
    };
    reverse_where(g.sheet.op(Op::Convolution(swapped.into()), &[x, g]), convolution, true)
}

/// Reverses the dimensions of a kernel whose windows are reversed, or else those whose windows are not.
fn reverse_where<'a>(kernel: Term<'a>, convolution: &Convolution, is_reversed: bool) -> Term<'a> {
    let each = convolution.window.iter().zip(&convolution.dims.kernel_spatial);
    kernel.apply(Op::Reverse(
        each.filter(|(w, _)| w.reversed == is_reversed).map(|(_, &d)| d).collect(),
    ))
}

/// Takes the major `factor` out of dimension `from`, and makes it the major one of `to`.
fn move_factor(x: Term<'_>, factor: usize, from: usize, to: usize) -> Term<'_> {
    if factor == 1 {
        return x;
    }
    let mut dims = x.dims();
    dims[from] /= factor;
    let (mut split, mut order) = (dims.clone(), others(dims.len() + 1, &[&[from]]));
    split.insert(from, factor);
    order.insert(to, from);
    dims[to] *= factor;
    x.reshape(&split).transpose(&order).reshape(&dims)
}
