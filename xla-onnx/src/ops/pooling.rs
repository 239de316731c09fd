//! Pools. Those with a window have the channels last.

use xla_builder::ElementType::S64;
use xla_builder::{PadDim, Scalar, Value, WindowDim};

use super::indexing::scatter_slices;
use super::{axes, converted, kept, product, widened, window};
use crate::site::{Site, to_sizes};
use crate::{Result, ensure};

fn kernel(n: &Site<'_, '_>) -> Result<xla_builder::Dims> {
    to_sizes(n.ints("kernel_shape")?.ok_or("its attribute `kernel_shape` is missing")?)
}

/// The spatial window as its padding is stated, and with any more that `ceil_mode` needs.
fn windows(n: &Site<'_, '_>) -> Result<[Vec<WindowDim>; 2]> {
    let stated = window::sliding(n, &kernel(n)?)?;
    let mut whole = stated.clone();
    let rounds_up = n.flag("ceil_mode", false)? && window::auto_pad(n)? == "NOTSET";
    for (along, size) in whole.iter_mut().zip(window::spatial(n)?).filter(|_| rounds_up) {
        let (stride, before) = (along.stride as i64, size as i64 + along.padding_low);
        let room = before + along.padding_high - window::extent(along);
        let last_start = (room + stride - 1).div_euclid(stride) * stride;
        // A window must not start in the padding after the input.
        let last_start = if last_start >= before { last_start - stride } else { last_start };
        along.padding_high = last_start + window::extent(along) - before;
    }
    Ok([stated, whole])
}

/// With the batch and the channels.
fn framed(spatial: &[WindowDim]) -> Vec<WindowDim> {
    [&[WindowDim::of_size(1)], spatial, &[WindowDim::of_size(1)]].concat()
}

fn sums<'b>(x: Value<'b>, window: &[WindowDim]) -> Value<'b> {
    x.reduce_window(0, window, |a, b| a + b)
}

pub fn average<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, [stated, whole]) = (n.input(0)?, windows(n)?);
    let (totals, counts_padding) =
        (sums(widened(x), &framed(&whole)), n.flag("count_include_pad", false)?);
    let mut counts = totals.scalar_like(1);
    for (i, size) in window::spatial(n)?.into_iter().enumerate() {
        let (low, high) =
            if counts_padding { (stated[i].padding_low, stated[i].padding_high) } else { (0, 0) };
        let (padding_low, padding_high) =
            (whole[i].padding_low - low, whole[i].padding_high - high);
        let counted =
            totals.scalar_like(1).broadcast(&[size]).pad(1, &[PadDim { low, high, interior: 0 }]);
        counts *= match padding_low > 0 || padding_high > 0 {
            true => super::along(
                sums(counted, &[WindowDim { padding_low, padding_high, ..whole[i] }]),
                totals,
                i + 1,
            ),
            false => totals.scalar_like(whole[i].size as f64),
        };
    }
    Ok(converted(totals / counts, x.element_type()))
}

pub fn norm<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [_, window] = windows(n)?;
    with_norm(n, |powers| sums(powers, &framed(&window)))
}

fn with_norm<'b>(n: &Site<'_, 'b>, sum: impl FnOnce(Value<'b>) -> Value<'b>) -> Result<Value<'b>> {
    let (x, p) = (n.input(0)?, n.count("p", Some(2))? as f64);
    Ok(converted(sum(widened(x).abs().pow(p)).pow(p.recip()), x.element_type()))
}

pub fn global<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.at_least(0, 2)?;
    let over = axes((2..x.rank() as i64).map(|axis| n.place(axis)).collect::<Result<Vec<_>>>()?);
    let y = match &*n.node.op_type {
        "GlobalAveragePool" => x.reduce_mean(&over),
        "GlobalMaxPool" => x.reduce_max(&over),
        _ => with_norm(n, |powers| powers.reduce_sum(&over))?,
    };
    Ok(kept(y, x, &over))
}

/// An index is a place in the whole input, as the model lays it out.
pub fn maximum<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let (b, x, window) = (n.b, n.input(0)?, framed(&windows(n)?[1]));
    let lowest = x.scalar_like(Scalar::lowest(x.element_type()));
    let (maxima, by_columns) =
        (x.reduce_window(lowest, &window, |a, b| a.max(b)), n.flag("storage_order", false)?);
    if !n.wants(1) {
        return Ok(vec![maxima]);
    }
    let (dims, last) = (x.dims(), x.rank() - 1);
    let offsets = |spatial: Vec<usize>| {
        let step = |offset: Value<'b>, i: usize| offset * dims[i] as u64 + b.iota(S64, &dims, i);
        [last].into_iter().chain(spatial).fold(b.iota(S64, &dims, 0), step)
    };
    let by_rows = offsets((1..last).collect());
    let wanted = if by_columns { offsets((1..last).rev().collect()) } else { by_rows };
    let nowhere = b.constant(i64::MAX);
    let [_, _, indices] =
        b.reduce_window([x, by_rows, wanted], [lowest, nowhere, nowhere], &window, |best, next| {
            let stays = best[0].gt(next[0])
                | best[0].is_nan()
                | (best[0].eq(next[0]) & best[1].lt(next[1]));
            [0, 1, 2].map(|i| stays.select(best[i], next[i]))
        });
    Ok(vec![maxima, indices])
}

pub fn unpool<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, window, input) = (n.input(0)?, window::stated(n, &kernel(n)?)?, window::spatial(n)?);
    ensure!(window.len() == input.len(), "its window does not fit {}", x.shape());
    let size = |(along, &size): (&WindowDim, &usize)| {
        (size as i64 - 1) * along.stride as i64 + along.size as i64
            - along.padding_low
            - along.padding_high
    };
    let spatial = to_sizes(&window.iter().zip(&input).map(size).collect::<Vec<_>>())?;
    let dims = if n.has(2) {
        to_sizes(&n.integers(2)?)?.to_vec()
    } else {
        [&x.dims()[..2], &spatial].concat()
    };
    let (count, zeros) = (product(&x.dims()), n.b.zeros(x.element_type(), &[product(&dims)]));
    Ok(scatter_slices(zeros, n.input(1)?.reshape(&[count, 1]), x.reshape(&[count]), "none")
        .reshape(&dims))
}
