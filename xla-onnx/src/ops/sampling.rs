//! Operators that read images at computed places. The images have the channels last.

use xla_builder::ElementType::{F64, S32};
use xla_builder::{DotDims, Value};

use super::convolution::biased;
use super::{converted, product, widened, window};
use crate::site::{Site, to_sizes};
use crate::{Result, ensure};

/// Whole places along one dimension, as floats, each with its weight.
type Taps<'b> = Vec<(Value<'b>, Value<'b>)>;

fn linear_taps(place: Value<'_>) -> Taps<'_> {
    let (below, fraction) = (place.floor(), place - place.floor());
    vec![(below, 1 - fraction), (below + 1, fraction)]
}

fn cubic_taps<'b>(place: Value<'b>) -> Taps<'b> {
    const A: f64 = -0.75;
    let (below, fraction) = (place.floor(), place - place.floor());
    let near = |d: Value<'b>| ((A + 2.0) * d - (A + 3.0)) * d * d + 1;
    let far = |d: Value<'b>| A * (((d - 5) * d + 8) * d - 4);
    let weights = [far(1 + fraction), near(fraction), near(1 - fraction), far(2 - fraction)];
    (-1..).zip(weights).map(|(step, weight)| (below + step, weight)).collect()
}

/// The weighted sum over each combination of the dimensions' taps, in the image `which`. Outside it there are zeros.
/// The result has the dimensions of `which`, and then the channels.
fn sample<'b>(images: Value<'b>, which: Value<'b>, taps: &[Taps<'b>]) -> Result<Value<'b>> {
    let (dims, count) = (images.dims(), product(&taps.iter().map(Vec::len).collect::<Vec<_>>()));
    ensure!(dims.len() == taps.len() + 2 && count <= 256, "it cannot sample {}", images.shape());
    let mut corners = vec![(which.convert(S32), images.scalar_like(1))];
    for (&size, own) in dims[1..].iter().zip(taps) {
        let further = |&(row, weight): &(Value<'b>, Value<'b>)| {
            own.iter().map(move |&(place, own)| {
                let is_inside = place.ge(0) & place.lt(size as f64);
                (
                    row * size as u64 + is_inside.select(place, 0).convert(S32),
                    weight * is_inside.select(own, 0),
                )
            })
        };
        corners = corners.iter().flat_map(further).collect();
    }
    let rows = images.reshape(&[product(&dims[..dims.len() - 1]), images.size(-1)]);
    let term = |(row, weight): (Value<'b>, Value<'b>)| {
        let weight = weight.expand_dims(-1);
        weight.ne(0).select(rows.take(0, row) * weight, 0)
    };
    corners.into_iter().map(term).reduce(|sum, next| sum + next).ok_or("there are no taps".into())
}

/// Mirrors a place until it lies between two bounds.
fn reflected(place: Value<'_>, low: f64, high: f64) -> Value<'_> {
    let span = high - low;
    if span <= 0.0 {
        return place.full_like(0);
    }
    let turned = (place - low).abs() % (2.0 * span);
    low + turned.min(2.0 * span - turned)
}

pub fn grid_sample<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (original, spatial) = (n.input(0)?, window::spatial(n)?);
    let x =
        if original.element_type().is_float() { widened(original) } else { original.convert(F64) };
    let grid = converted(n.at_least(1, x.rank())?, x.element_type());
    let mode = n.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let (padding, is_aligned) = (
        n.choice("padding_mode", &["zeros", "border", "reflection"])?,
        n.flag("align_corners", false)?,
    );
    let taps = |(i, &size): (usize, &usize)| {
        let (last, margin) = (size as f64 - 1.0, if is_aligned { 0.0 } else { 0.5 });
        // The grid lists the last dimension first.
        let place = (grid.index_axis(-1, -1 - i as isize) + 1) * (last / 2.0 + margin) - margin;
        let padded = |place: Value<'b>| match padding {
            "border" => place.clamp(0, last),
            "reflection" => reflected(place, -margin, last + margin).clamp(0, last),
            _ => place,
        };
        match mode {
            "nearest" => vec![(padded(place).round_ties_even(), place.full_like(1))],
            "linear" | "bilinear" => linear_taps(padded(place)),
            _ => cubic_taps(place).into_iter().map(|(tap, weight)| (padded(tap), weight)).collect(),
        }
    };
    let which = n.b.iota(S32, &grid.dims()[..grid.rank() - 1], 0);
    let y = sample(x, which, &spatial.iter().enumerate().map(taps).collect::<Vec<_>>())?;
    Ok(converted(y, original.element_type()))
}

pub fn affine_grid<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (original, sizes) = (n.ranked::<3>(0)?.0, to_sizes(&n.integers(1)?)?);
    let (theta, spatial) = (widened(original), sizes.get(2..).unwrap_or_default());
    let (ty, is_aligned) = (theta.element_type(), n.flag("align_corners", false)?);
    let coordinate = |i: usize| match (n.b.iota(ty, spatial, i), spatial[i] as f64) {
        (place, size) if is_aligned => place * (2.0 / (size - 1.0).max(1.0)) - 1,
        (place, size) => (2 * place + 1) / size - 1,
    };
    let points: Vec<_> =
        (0..spatial.len()).rev().map(coordinate).chain([n.b.full(ty, spatial, 1)]).collect();
    let points = n.b.stack(&points, spatial.len()).broadcast(&[theta.size(0)]);
    let dims =
        DotDims { contracting: &[(spatial.len() + 1, 2)], batch: &[(0, 0)], result_type: None };
    Ok(converted(points.dot_general(theta, dims), original.element_type()))
}

/// With no `sampling_ratio`, each region has as many samples in a bin as the bin covers pixels. Loops count them.
pub fn align_regions<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (b, (original, [_, height, width, channels]), (regions, [count, _])) =
        (n.b, n.ranked(0)?, n.ranked(1)?);
    let (x, bins) = (
        widened(original),
        [n.count("output_height", Some(1))?, n.count("output_width", Some(1))?],
    );
    let (ratio, takes_maximum) =
        (n.size("sampling_ratio", Some(0))?, n.choice("mode", &["avg", "max"])? == "max");
    ensure!(!takes_maximum, "the mode `max` is not supported");
    let modes = if n.node.opset < 16 {
        ["output_half_pixel", "half_pixel"]
    } else {
        ["half_pixel", "output_half_pixel"]
    };
    let is_shifted = n.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
    let corners =
        widened(regions) * n.float("spatial_scale", 1.0)? - if is_shifted { 0.5 } else { 0.0 };
    let (grid, zeros) = (
        [count, bins[0], bins[1]],
        b.zeros(x.element_type(), &[count, bins[0], bins[1], channels]),
    );
    let each = |vector: Value<'b>| vector.broadcast_in_dim(&grid, &[0]);
    // For the rows and then the columns: where each bin starts, its size, and its samples.
    let sides = [0, 1].map(|i| {
        let (start, end) =
            (corners.index_axis(1, 1 - i as isize), corners.index_axis(1, 3 - i as isize));
        let size = if is_shifted { end - start } else { (end - start).max(1) } / bins[i] as f64;
        let samples = if ratio > 0 { size.full_like(ratio as f64) } else { size.ceil() };
        (
            each(start) + b.iota(x.element_type(), &grid, 1 + i) * each(size),
            each(size),
            each(samples),
        )
    });
    let most = |i: usize| sides[i].2.reduce_max(&[0, 1, 2]).clamp(0, 1 << 15).convert(S32);
    let taps = |i: usize, step: Value<'b>| {
        let ((start, size, samples), last) = (sides[i], [height, width][i] as f64 - 1.0);
        let step = step.convert(x.element_type());
        let place = start + (step + 0.5) * size / samples;
        let counts = step.lt(samples) & place.ge(-1) & place.le(last + 1.0);
        let taps = linear_taps(place.clamp(0, last)).into_iter();
        taps.map(|(tap, weight)| (tap, counts.select(weight / samples, 0))).collect()
    };
    let which = each(n.input(2)?);
    let sums = b.for_loop(most(0) * most(1), zeros, |step, sums| {
        sums + sample(x, which, &[taps(0, step / most(1)), taps(1, step % most(1))])
            .unwrap_or_else(|why| b.fail(why))
    });
    Ok(converted(sums, original.element_type()))
}

pub fn deformable_convolution<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (b, original, kernel, spatial) =
        (n.b, n.input(0)?, widened(n.at_least(1, 3)?), window::spatial(n)?);
    let (groups, offset_groups) = (n.count("group", Some(1))?, n.count("offset_group", Some(1))?);
    let (dims, rank, batch, channels) =
        (kernel.dims(), spatial.len(), original.size(0), original.size(-1));
    n.ints("kernel_shape")?;
    let window = window::sliding(n, &dims[2..])?;
    let counts: Vec<_> =
        window.iter().zip(&spatial).map(|(along, &size)| window::positions(along, size)).collect();
    let (taps, positions, images) =
        (product(&dims[2..]), product(&counts), product(&[batch, offset_groups]));
    // Each group of offsets has an image of its own.
    let x = widened(original).reshape(&[
        batch,
        product(&spatial),
        offset_groups,
        channels / offset_groups,
    ]);
    let x =
        x.swap_axes(1, 2).reshape(&[&[images], &spatial[..], &[channels / offset_groups]].concat());
    let offsets = widened(n.input(2)?).reshape(&[images, taps, rank, positions]);
    let grid = [&dims[2..], &counts].concat();
    let places = |i: usize| {
        let [tap, position] =
            [i, rank + i].map(|dimension| b.iota(x.element_type(), &grid, dimension));
        let regular = tap * window[i].window_dilation as f64 + position * window[i].stride as f64;
        let regular = regular.reshape(&[1, taps, positions]) - window[i].padding_low;
        linear_taps(regular + offsets.index_axis(2, i as isize))
    };
    let which = b.iota(S32, &[images, taps, positions], 0);
    let mut patches = sample(x, which, &(0..rank).map(places).collect::<Vec<_>>())?;
    if let Some(mask) = n.optional(4) {
        patches *= widened(mask).reshape(&[images, taps, positions, 1]);
    }
    let patches =
        patches.reshape(&[batch, offset_groups, taps, positions, channels / offset_groups]);
    let patches = patches.transpose(&[0, 3, 1, 4, 2]).reshape(&[
        batch,
        positions,
        groups,
        product(&dims[1..]),
    ]);
    let kernel = kernel.reshape(&[groups, dims[0] / groups, product(&dims[1..])]);
    let y = patches.dot_general(
        kernel,
        DotDims { contracting: &[(3, 2)], batch: &[(2, 0)], result_type: None },
    );
    let y = y.transpose(&[1, 2, 0, 3]).reshape(&[&[batch], &counts[..], &[dims[0]]].concat());
    Ok(biased(n, converted(y, original.element_type()), 3))
}
