//! Reductions, running sums, softmax and top-k.

use xla_builder::ElementType::{F64, S32, S64};
use xla_builder::{Op, PadDim, Value, WindowDim};

use super::{axes, converted, kept, product, widened};
use crate::site::{Site, to_size};
use crate::{Result, ensure};

pub fn reduce<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (original, listed) = (n.input(0)?, n.list("axes", 1)?.unwrap_or_default());
    let mut over = axes(listed.iter().map(|&axis| n.place(axis)).collect::<Result<Vec<_>>>()?);
    if !n.flag("noop_with_empty_axes", false)? && over.is_empty() {
        over = axes(0..original.rank());
    }
    over.sort_unstable();
    over.dedup();
    let (ty, x) = (original.element_type(), widened(original));
    let real = || if ty.is_float() { x } else { x.convert(F64) };
    let y = match &n.node.op_type["Reduce".len()..] {
        "L1" if ty.is_unsigned() => x.reduce_sum(&over),
        "L1" => x.abs().reduce_sum(&over),
        "L2" => (real() * real()).reduce_sum(&over).sqrt(),
        "LogSum" => real().reduce_sum(&over).log(),
        "LogSumExp" => {
            let largest = real().stop_gradient().reduce_max(&over);
            let shift = largest.is_finite().select(largest, 0);
            (real() - kept(shift, x, &over)).exp().reduce_sum(&over).log() + shift
        }
        "Max" => original.reduce_max(&over),
        "Mean" => x.reduce_mean(&over),
        "Min" => original.reduce_min(&over),
        "Prod" => x.reduce_product(&over),
        "SumSquare" => (x * x).reduce_sum(&over),
        _ => x.reduce_sum(&over),
    };
    let y = converted(y, ty);
    Ok(if n.flag("keepdims", true)? { kept(y, x, &over) } else { y })
}

pub fn index_of_extreme<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, dimension, from_last) = (n.input(0)?, n.axis(0)?, n.flag("select_last_index", false)?);
    let (axis, searched) =
        (dimension as isize, if from_last { x.reverse(&[dimension]) } else { x });
    let index =
        if n.node.op_type == "ArgMax" { searched.argmax(axis) } else { searched.argmin(axis) };
    let index = if from_last { x.size(axis) as i64 - 1 - index } else { index }.convert(S64);
    Ok(if n.flag("keepdims", true)? { index.expand_dims(axis) } else { index })
}

/// Before opset 13, all dimensions from the axis on count as one.
pub fn softmax<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (whole, is_flattened) = (n.input(0)?, n.node.opset < 13);
    let dimension = n.axis(if is_flattened { 1 } else { -1 })?;
    let (dims, axis) = (whole.dims(), dimension as isize);
    let merged = [&dims[..dimension], &[product(&dims[dimension..])]].concat();
    let x = if is_flattened { whole.reshape(&merged) } else { whole };
    let y = match &*n.node.op_type {
        _ if dims.contains(&0) => x,
        "Softmax" => x.softmax(axis),
        "LogSoftmax" => x.log_softmax(axis),
        _ => {
            let places = n.b.iota(S32, &x.dims(), dimension);
            places.eq(x.argmax(axis).expand_dims(axis)).convert(x.element_type())
        }
    };
    Ok(if is_flattened { y.reshape(&dims) } else { y })
}

/// The window that ends at each element along `dimension`.
fn prefixes(x: Value<'_>, dimension: usize) -> Vec<WindowDim> {
    let mut window = vec![WindowDim::of_size(1); x.rank()];
    let size = x.size(dimension as isize).max(1);
    window[dimension] = WindowDim { padding_low: size as i64 - 1, ..WindowDim::of_size(size) };
    window
}

pub fn cumulative<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, dimension, is_sum) = (n.input(0)?, n.place(n.integer(1)?)?, n.node.op_type == "CumSum");
    let is_reversed = n.flag("reverse", false)?;
    let turned = |x: Value<'b>| if is_reversed { x.reverse(&[dimension]) } else { x };
    let (mut terms, start) = (turned(widened(x)), i32::from(!is_sum));
    if n.flag("exclusive", false)? {
        let mut shift = vec![PadDim::default(); x.rank()];
        (shift[dimension].low, shift[dimension].high) = (1, -1);
        terms = terms.pad(start, &shift);
    }
    let all = terms
        .reduce_window(start, &prefixes(x, dimension), |a, b| if is_sum { a + b } else { a * b });
    Ok(converted(turned(all), x.element_type()))
}

pub fn log_cumulative_sum_exp<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, dimension) = (n.input(0)?, n.axis(0)?);
    let all = widened(x).reduce_window(f64::NEG_INFINITY, &prefixes(x, dimension), |a, b| {
        let larger = a.max(b);
        larger.is_finite().select(larger + (-(a - b).abs()).exp().log1p(), larger)
    });
    Ok(converted(all, x.element_type()))
}

/// Of equal elements, the first comes first.
pub fn top_k<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let (x, axis) = (n.input(0)?, n.axis(-1)? as isize);
    let k = if n.has(1) { to_size(n.integer(1)?)? } else { n.size("k", None)? };
    ensure!(k <= x.size(axis), "k is {k}, but axis {axis} of {} is shorter", x.shape());
    n.flag("sorted", true)?;
    let rows = x.swap_axes(axis, -1);
    // The op orders zeros by their signs.
    let keys =
        if x.element_type().is_float() { rows.eq(0).select(rows.full_like(0), rows) } else { rows };
    let [_, indices] = n.b.op(Op::TopK { k, largest: n.flag("largest", true)? }, &[keys]).untuple();
    let values = if k == 0 { rows.slice_axis(-1, 0..0) } else { rows.take_along_axis(-1, indices) };
    Ok(vec![values.swap_axes(axis, -1), indices.convert(S64).swap_axes(axis, -1)])
}
