//! Convolutions. Their input and result have the channels last, and their kernel is read as the model stores it.

use std::mem::take;

use xla_builder::ElementType::{self, S64};
use xla_builder::{ConvolutionDims, Op, PadDim, Value, WindowDim};
use xla_hlo::Convolution;

use super::indexing::scatter_slices;
use super::{product, window};
use crate::site::{Site, check_amounts, to_sizes};
use crate::{Result, ensure};

/// For a kernel of `[outputs, inputs, window...]`.
fn dimension_numbers(spatial: usize) -> ConvolutionDims {
    ConvolutionDims {
        input_batch: 0,
        input_feature: spatial + 1,
        input_spatial: (1..=spatial).collect(),
        kernel_output_feature: 0,
        kernel_input_feature: 1,
        kernel_spatial: (2..spatial + 2).collect(),
        output_batch: 0,
        output_feature: spatial + 1,
        output_spatial: (1..=spatial).collect(),
    }
}

/// With the node's attributes. The padding is zeros, unless there is a `filling`.
pub fn convolve<'b>(
    n: &Site<'_, 'b>,
    mut x: Value<'b>,
    filling: Option<Value<'b>>,
    kernel: Value<'b>,
    result_type: ElementType,
) -> Result<Value<'b>> {
    n.ints("kernel_shape")?;
    let mut window = window::sliding(n, kernel.dims().get(2..).unwrap_or_default())?;
    if let Some(filling) = filling {
        let mut padding = vec![PadDim::default(); window.len() + 2];
        for (side, along) in padding[1..].iter_mut().zip(&mut window) {
            (side.low, side.high) = (take(&mut along.padding_low), take(&mut along.padding_high));
        }
        x = x.pad(filling, &padding);
    }
    let convolution = Convolution {
        dims: dimension_numbers(window.len()),
        window: window.into(),
        feature_group_count: n.count("group", Some(1))?,
        batch_group_count: 1,
        result_type,
    };
    Ok(n.b.op(Op::Convolution(convolution.into()), &[x, kernel]))
}

/// `y` plus the input at `position`, if there is one, along its last dimension.
pub fn biased<'b>(n: &Site<'_, 'b>, y: Value<'b>, position: usize) -> Value<'b> {
    n.optional(position).map_or(y, |bias| y + bias.broadcast_like(y))
}

pub fn convolution<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    Ok(biased(n, convolve(n, n.input(0)?, None, n.input(1)?, n.shape(0)?.element_type())?, 2))
}

/// A convolution of the input spread out by the strides, with the kernel turned round.
pub fn transposed<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (kernel, input, groups) =
        (n.at_least(1, 3)?, window::spatial(n)?, n.count("group", Some(1))?);
    let (dims, rank) = (kernel.dims(), input.len());
    ensure!(dims.len() == rank + 2, "the kernel {} does not fit {}", kernel.shape(), n.shape(0)?);
    n.ints("kernel_shape")?;
    let (automatic, extra) = (window::auto_pad(n)?, n.ints("output_padding")?.unwrap_or_default());
    check_amounts(extra)?;
    let wanted =
        n.ints("output_shape")?.map(|sizes| to_sizes(&sizes[sizes.len().saturating_sub(rank)..]));
    let (wanted, mut window) =
        (wanted.transpose()?.unwrap_or_default(), window::stated(n, &dims[2..])?);
    for (i, along) in window.iter_mut().enumerate() {
        let (extent, extra) = (window::extent(along), extra.get(i).copied().unwrap_or(0));
        let whole = (input[i] as i64 - 1) * along.stride as i64 + extent + extra;
        let same = automatic.starts_with("SAME").then_some(input[i] * along.stride);
        let [low, high] = match wanted.get(i).copied().or(same).map(|size| whole - size as i64) {
            Some(total @ ..0) => [0, total],
            Some(total) => window::halves(total, automatic),
            None if automatic == "VALID" => [0, 0],
            None => [along.padding_low, along.padding_high],
        };
        *along = WindowDim {
            stride: 1,
            base_dilation: along.stride,
            padding_low: extent - 1 - low,
            padding_high: extent - 1 - high + extra,
            reversed: true,
            ..*along
        };
    }
    let by_group =
        kernel.reshape(&[&[groups, dims[0] / groups], &dims[1..]].concat()).swap_axes(1, 2);
    let kernel =
        by_group.reshape(&[&[product(&[groups, dims[1]]), dims[0] / groups], &dims[2..]].concat());
    Ok(biased(
        n,
        n.input(0)?.convolve_general(kernel, &window, dimension_numbers(rank), groups, 1),
        2,
    ))
}

pub fn causal<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let ((x, [batch, channels, length]), (kernel, [.., taps])) = (n.ranked(0)?, n.ranked::<3>(1)?);
    let window =
        WindowDim { window_dilation: n.count("dilation", Some(1))?, ..WindowDim::of_size(taps) };
    let history = product(&[taps.saturating_sub(1), window.window_dilation]);
    let past =
        n.optional(3).unwrap_or_else(|| n.b.zeros(x.element_type(), &[batch, channels, history]));
    let all = n.b.concatenate(&[past, x], 2);
    let y =
        all.swap_axes(1, 2).convolve_general(kernel, &[window], dimension_numbers(1), channels, 1);
    let y = biased(n, y, 2).swap_axes(1, 2);
    let y =
        if n.choice("activation", &["none", "silu", "swish"])? == "none" { y } else { y.silu() };
    Ok(vec![y, all.slice_axis(2, length..length.saturating_add(history))])
}

/// Adds each tap of each block to its place in the image.
pub fn columns_to_image<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, [batch, rows, _]) = n.ranked(0)?;
    let (image, block) = (to_sizes(&n.integers(1)?)?, to_sizes(&n.integers(2)?)?);
    let (window, rank) = (window::stated(n, &block)?, image.len());
    ensure!(
        block.len() == rank && rank > 0,
        "blocks of {block:?} do not fit an image of {image:?}"
    );
    let counts: Vec<_> =
        window.iter().zip(&image).map(|(along, &size)| window::positions(along, size)).collect();
    let (grid, planes) =
        ([&block[..], &counts].concat(), product(&[batch, rows / product(&block)]));
    let place = |(i, along): (usize, &WindowDim)| {
        let [tap, position] = [i, rank + i].map(|dimension| n.b.iota(S64, &grid, dimension));
        tap * along.window_dilation as u64 + position * along.stride as u64 - along.padding_low
    };
    let places = n.b.stack(&window.iter().enumerate().map(place).collect::<Vec<_>>(), 2 * rank);
    let updates = x.reshape(&[planes, product(&grid)]).swap_axes(0, 1);
    let zeros = n.b.zeros(x.element_type(), &[&image[..], &[planes]].concat());
    let sums = scatter_slices(zeros, places.reshape(&[product(&grid), rank]), updates, "add");
    let sums = sums.reshape(&[product(&image), planes]).swap_axes(0, 1);
    Ok(sums.reshape(&[&[batch, rows / product(&block)], &image[..]].concat()))
}
