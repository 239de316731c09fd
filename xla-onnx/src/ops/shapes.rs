//! Operators that rearrange, cut and join.

use xla_builder::ElementType::S64;
use xla_builder::{Dims, Literal, PadDim, SliceDim, Value};

use super::{from_end, product, with_rank};
use crate::site::{Site, check_amounts, to_size, to_sizes};
use crate::{Result, ensure};

/// A place between elements, counted from the end if negative, and clamped.
fn boundary(index: i64, size: usize) -> usize {
    let size = size as i64;
    (if index < 0 { index + size } else { index }).clamp(0, size) as usize
}

pub fn shape<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let dims = n.shape(0)?.dims();
    let [start, end] =
        [n.int("start", 0)?, n.int("end", i64::MAX)?].map(|at| boundary(at, dims.len()));
    let sizes: Vec<_> = dims[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Ok(n.b.constant(Literal::vector(&sizes)))
}

pub fn reshape<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, sizes) = (n.input(0)?, n.list("shape", 1)?.ok_or("it has no shape")?);
    let (dims, copies_zeros) = (x.dims(), !n.flag("allowzero", false)?);
    let size = |(i, &size): (usize, &i64)| match dims.get(i) {
        Some(&own) if size == 0 && copies_zeros => own as isize,
        _ => size as isize,
    };
    Ok(x.reshape_inferring(&sizes.iter().enumerate().map(size).collect::<Vec<_>>()))
}

pub fn flatten<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, axis) = (n.input(0)?, n.int("axis", 1)?);
    let (dims, rank) = (x.dims(), x.rank());
    let (before, after) =
        dims.split_at(if axis == rank as i64 { rank } else { from_end(axis, rank)? });
    Ok(x.reshape(&[product(before), product(after)]))
}

pub fn squeeze<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, listed) = (n.input(0)?, n.list("axes", 1)?);
    let places =
        listed.map(|axes| axes.iter().map(|&axis| n.place(axis)).collect::<Result<Dims>>());
    let (dims, places) = (x.dims(), places.transpose()?);
    let goes = |i: &usize| places.as_ref().map_or(dims[*i] == 1, |places| places.contains(i));
    let wrong = (0..dims.len()).filter(goes).find(|&i| dims[i] != 1);
    ensure!(wrong.is_none(), "axis {} of {} is not of size 1", wrong.unwrap_or(0), x.shape());
    Ok(x.reshape(&(0..dims.len()).filter(|i| !goes(i)).map(|i| dims[i]).collect::<Dims>()))
}

pub fn unsqueeze<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, axes) = (n.input(0)?, n.list("axes", 1)?.ok_or("it has no axes")?);
    let mut places =
        axes.iter().map(|&axis| from_end(axis, x.rank() + axes.len())).collect::<Result<Dims>>()?;
    places.sort_unstable();
    ensure!(places.windows(2).all(|pair| pair[0] != pair[1]), "the axes {axes:?} repeat");
    let mut dims = x.dims();
    places.into_iter().for_each(|place| dims.insert(place, 1));
    Ok(x.reshape(&dims))
}

pub fn transpose<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let order = n
        .ints("perm")?
        .map(|axes| axes.iter().map(|&axis| n.place(axis)).collect::<Result<Dims>>());
    Ok(x.transpose(&order.transpose()?.unwrap_or_else(|| (0..x.rank()).rev().collect())))
}

pub fn concatenate<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let rank = n.shape(0)?.rank();
    ensure!(
        n.inputs.iter().flatten().all(|part| part.shape.rank() == rank),
        "its inputs differ in rank"
    );
    Ok(n.b.concatenate(&n.all(0)?, n.axis(1)?))
}

pub fn split<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let (x, axis) = (n.input(0)?, n.axis(0)? as isize);
    let (size, count) = (x.size(axis), n.node.outputs.len());
    ensure!(n.size("num_outputs", Some(count))? == count, "`num_outputs` is not {count}");
    let each = size.div_ceil(count);
    let even = || (0..count).map(|i| each.min(size.saturating_sub(i * each))).collect();
    let sizes = n.list("split", 1)?.map(|sizes| to_sizes(&sizes)).transpose()?.unwrap_or_else(even);
    ensure!(sizes.iter().sum::<usize>() == size, "the parts {sizes:?} do not make up {size}");
    let mut end = 0;
    let part = |&own: &usize| {
        end += own;
        x.slice_axis(axis, end - own..end)
    };
    Ok(sizes.iter().map(part).collect())
}

pub fn slice<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let (starts, ends) =
        n.list("starts", 1)?.zip(n.list("ends", 2)?).ok_or("it lacks its starts or ends")?;
    let axes = n.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [ends.len(), axes.len(), steps.len()];
    ensure!(lengths == [starts.len(); 3], "its starts, ends, axes and steps differ in length");
    let mut ranges: Vec<SliceDim> = x.dims().iter().map(|&size| (0..size).into()).collect();
    let mut reversed = Dims::new();
    for (i, &step) in steps.iter().enumerate() {
        ensure!(step != 0, "a step is 0");
        let dimension = n.place(axes[i])?;
        let size = x.size(dimension as isize);
        let [start, limit] = if step > 0 {
            [starts[i], ends[i]].map(|index| boundary(index, size))
        } else {
            reversed.push(dimension);
            // Counting from the other end, index `i` is `-1 - i`. A start before the first element is the first.
            let [start, limit] = [starts[i], ends[i]].map(|index| boundary(-1 - index, size));
            [start.min(size.saturating_sub(1)), limit]
        };
        let stride = (step.unsigned_abs() as usize).min(size.max(1));
        ranges[dimension] = SliceDim { start, limit: limit.max(start), stride };
    }
    Ok(if reversed.is_empty() { x } else { x.reverse(&reversed) }.slice(&ranges))
}

pub fn expand<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let sizes = to_sizes(&n.integers(1)?)?;
    let x = with_rank(n.input(0)?, sizes.len());
    let mut dims = x.dims();
    let pairs = dims.iter_mut().rev().zip(sizes.iter().rev());
    pairs.filter(|(_, size)| **size != 1).for_each(|(own, &size)| *own = size);
    Ok(x.broadcast_to(&dims))
}

pub fn tile<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, repeats) = (n.input(0)?, to_sizes(&n.integers(1)?)?);
    ensure!(repeats.len() == x.rank(), "{repeats:?} are not the repeats of {}", x.shape());
    let pairs: Vec<_> = repeats.iter().zip(x.dims()).map(|(&times, size)| [times, size]).collect();
    let spread = x.broadcast_in_dim(
        pairs.as_flattened(),
        &(0..x.rank()).map(|i| 2 * i + 1).collect::<Dims>(),
    );
    Ok(spread.reshape(&pairs.iter().map(|pair| product(pair)).collect::<Dims>()))
}

pub fn pad<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, amounts) = (n.input(0)?, n.list("pads", 1)?.ok_or("it has no pads")?);
    let axes = n.list("axes", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(amounts.len() == 2 * axes.len(), "{amounts:?} are not the pads of {} axes", axes.len());
    check_amounts(&amounts)?;
    let mut padding = vec![PadDim::default(); x.rank()];
    for (i, &axis) in axes.iter().enumerate() {
        padding[n.place(axis)?] =
            PadDim { low: amounts[i], high: amounts[axes.len() + i], interior: 0 };
    }
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    if mode == "constant" {
        let filling = x.scalar_like(n.float("value", 0.0)?);
        return Ok(x.pad(n.optional(2).map_or(filling, |given| given.reshape(&[])), &padding));
    }
    let cut = |side: &PadDim| PadDim { low: side.low.min(0), high: side.high.min(0), interior: 0 };
    let x = x.pad(0, &padding.iter().map(cut).collect::<Vec<_>>());
    (0..).zip(padding).try_fold(x, |x, (axis, side)| extend(x, axis, side, mode))
}

/// Pads one axis with elements of its own.
fn extend<'b>(x: Value<'b>, axis: isize, side: PadDim, mode: &str) -> Result<Value<'b>> {
    let (b, size, [low, high]) =
        (x.builder(), x.size(axis) as i64, [side.low, side.high].map(|n| n.max(0)));
    if low + high == 0 {
        return Ok(x);
    }
    ensure!(size > 0, "axis {axis} is empty, so it has nothing to pad with");
    let border = |first: i64, count: i64| {
        let places = b.iota(S64, &[count as usize], 0) + first;
        let period = if mode == "wrap" { size } else { (2 * size - 2).max(1) };
        let turned = (places % period + period) % period;
        x.take(
            axis,
            match mode {
                "edge" => places,
                "wrap" => turned,
                _ => turned.min(period - turned),
            },
        )
    };
    Ok(b.concatenate(&[border(-low, low), x, border(size, high)], axis as usize))
}

pub fn center_crop_pad<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, sizes) = (n.input(0)?, n.integers(1)?);
    let axes = n.ints("axes")?.map_or_else(|| (0..x.rank() as i64).collect(), <[i64]>::to_vec);
    ensure!(axes.len() == sizes.len(), "{sizes:?} are not the sizes of {} axes", axes.len());
    let mut padding = vec![PadDim::default(); x.rank()];
    for (&axis, &size) in axes.iter().zip(&sizes) {
        let dimension = n.place(axis)?;
        let total = to_size(size)? as i64 - x.size(dimension as isize) as i64;
        padding[dimension] = PadDim { low: total / 2, high: total - total / 2, interior: 0 };
    }
    Ok(x.pad(0, &padding))
}

pub fn depth_to_space<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let ((x, [batch, depth, height, width]), block) = (n.ranked(0)?, n.count("blocksize", None)?);
    let channels = depth / (block * block);
    let spread = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => x
            .reshape(&[batch, block, block, channels, height, width])
            .transpose(&[0, 3, 4, 1, 5, 2]),
        _ => x
            .reshape(&[batch, channels, block, block, height, width])
            .transpose(&[0, 1, 4, 2, 5, 3]),
    };
    Ok(spread.reshape(&[batch, channels, product(&[height, block]), product(&[width, block])]))
}

pub fn space_to_depth<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let ((x, [batch, channels, height, width]), block) =
        (n.ranked(0)?, n.count("blocksize", None)?);
    let order = if n.choice("mode", &["DCR", "CRD"])? == "DCR" {
        [0, 3, 5, 1, 2, 4]
    } else {
        [0, 1, 3, 5, 2, 4]
    };
    let blocks = x.reshape(&[batch, channels, height / block, block, width / block, block]);
    Ok(blocks.transpose(&order).reshape(&[
        batch,
        product(&[channels, block, block]),
        height / block,
        width / block,
    ]))
}
