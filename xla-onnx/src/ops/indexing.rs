//! Gathers and scatters. A negative index counts from the end. One that is out of range is clamped when reading, and
//! dropped when writing.

use xla_builder::ElementType::{F64, S64};
use xla_builder::{Dims, Gather, Literal, ScatterDims, Value};

use super::{along, product};
use crate::site::Site;
use crate::{Result, ensure};

fn from_start(indices: Value<'_>, size: usize) -> Value<'_> {
    indices.lt(0).select(indices + size as u64, indices)
}

/// The same for vectors of indices, into dimensions of these sizes.
fn vectors_from_start<'b>(indices: Value<'b>, sizes: &[usize]) -> Value<'b> {
    let sizes: Vec<_> = sizes.iter().map(|&size| size as i64).collect();
    let (indices, sizes) =
        (indices.convert(S64), indices.builder().constant(Literal::vector(&sizes)));
    indices.lt(0).select(indices + sizes.broadcast_like(indices), indices)
}

pub fn gather<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, dimension, indices) = (n.input(0)?, n.axis(0)?, n.shape(1)?);
    let (dims, axis) = (x.dims(), dimension as isize);
    let result = [&dims[..dimension], indices.dims(), &dims[dimension + 1..]].concat();
    if indices.element_count() == 0 {
        return Ok(n.b.zeros(x.element_type(), &result));
    }
    // A slice fuses with more than a gather does.
    if indices.element_count() == 1 && n.known(1).is_some() {
        return Ok(x.index_axis(axis, n.integer(1)? as isize).reshape(&result));
    }
    Ok(x.take(axis, from_start(n.input(1)?, dims[dimension])))
}

pub fn gather_elements<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, indices, dimension) = (n.input(0)?, n.input(1)?, n.axis(0)?);
    ensure!(x.rank() == indices.rank(), "{} and {} differ in rank", x.shape(), indices.shape());
    let (mut part, size) = (indices.dims(), x.size(dimension as isize));
    part[dimension] = size;
    let x = x.slice(&part.iter().map(|&size| 0..size).collect::<Vec<_>>());
    Ok(x.take_along_axis(dimension as isize, from_start(indices, size)))
}

pub fn gather_nd<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, indices, batch) = (n.input(0)?, n.at_least(1, 1)?, n.size("batch_dims", Some(0))?);
    let (dims, end, first_offset) = (x.dims(), batch + indices.size(-1), indices.rank() - 1);
    let indexed =
        dims.get(batch..end).ok_or("its indices are longer than its input has dimensions")?;
    let gather = Gather {
        offset_dims: (first_offset..first_offset + dims.len() - end).collect(),
        collapsed_slice_dims: (batch..end).collect(),
        start_index_map: (batch..end).collect(),
        operand_batching_dims: (0..batch).collect(),
        start_indices_batching_dims: (0..batch).collect(),
        index_vector_dim: first_offset,
        slice_sizes: (0..dims.len())
            .map(|i| if i < end { dims[i].min(1) } else { dims[i] })
            .collect(),
    };
    Ok(x.gather(vectors_from_start(indices, indexed), gather))
}

/// Writes a slice of `updates` at each vector in the last dimension of `indices`, which index the first dimensions.
pub fn scatter_slices<'b>(
    x: Value<'b>,
    indices: Value<'b>,
    updates: Value<'b>,
    reduction: &str,
) -> Value<'b> {
    let (length, first_window) = (indices.size(-1).min(x.rank()), indices.rank().saturating_sub(1));
    let dims = ScatterDims {
        update_window_dims: (first_window..updates.rank()).collect(),
        inserted_window_dims: (0..length).collect(),
        scatter_dims_to_operand_dims: (0..length).collect(),
        index_vector_dim: first_window,
        ..ScatterDims::default()
    };
    x.builder().scatter(x, indices, updates, dims, |old, new| match reduction {
        "add" => old + new,
        "mul" => old * new,
        "max" => old.max(new),
        "min" => old.min(new),
        _ => new,
    })
}

/// The same, with the node's reduction. The old element counts in a mean.
fn scatter<'b>(n: &Site<'_, 'b>, indices: Value<'b>) -> Result<Value<'b>> {
    let (x, updates) = (n.input(0)?, n.input(2)?);
    let reduction = n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    if reduction != "mean" {
        return Ok(scatter_slices(x, indices, updates, reduction));
    }
    let wide = if x.element_type().is_float() { F64 } else { S64 };
    let (old, new) = (x.convert(wide), updates.convert(wide));
    let counts = scatter_slices(old.full_like(1), indices, new.full_like(1), "add");
    let sums = scatter_slices(old, indices, new, "add");
    // Integers are rounded down.
    let sums = if wide == S64 { sums - (sums % counts + counts) % counts } else { sums };
    Ok((sums / counts).convert(x.element_type()))
}

pub fn scatter_nd<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, indices) = (n.input(0)?, n.at_least(1, 1)?);
    let dims = x.dims();
    let indexed = dims
        .get(..indices.size(-1))
        .ok_or("its indices are longer than its input has dimensions")?;
    scatter(n, vectors_from_start(indices, indexed))
}

/// The vectors that index the first dimensions: `indices` for one of them, and their own places for the rest.
fn places(indices: Value<'_>, dimension: usize) -> Value<'_> {
    let (b, dims) = (indices.builder(), indices.dims());
    let one = |i| if i == dimension { indices.convert(S64) } else { b.iota(S64, &dims, i) };
    b.stack(&(0..dims.len()).map(one).collect::<Vec<_>>(), dims.len())
}

pub fn scatter_elements<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, dimension) = (n.input(0)?, n.axis(0)?);
    let indices = from_start(n.input(1)?, x.size(dimension as isize));
    scatter(n, places(indices, dimension))
}

pub fn tensor_scatter<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (cache, dimension) = (n.input(0)?, n.axis(-2)?);
    let updates = n.at_least(1, cache.rank())?;
    let mut indices = n.b.iota(S64, &updates.dims()[..=dimension], dimension);
    if let Some(starts) = n.optional(2) {
        indices += along(starts.convert(S64), indices, 0);
    }
    if n.choice("mode", &["linear", "circular"])? == "circular" {
        indices %= cache.size(dimension as isize) as u64;
    }
    Ok(scatter_slices(cache, places(indices, dimension), updates, "none"))
}

pub fn reverse_sequence<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, batch, time) =
        (n.input(0)?, n.place(n.int("batch_axis", 1)?)?, n.place(n.int("time_axis", 0)?)?);
    let (steps, lengths) =
        (n.b.iota(S64, &x.dims(), time), along(n.input(1)?.convert(S64), x, batch));
    Ok(x.take_along_axis(time as isize, steps.lt(lengths).select(lengths - 1 - steps, steps)))
}

/// The row-major places of the elements of an input that are not zero.
fn non_zero_places(n: &Site<'_, '_>, position: usize) -> Result<Vec<i64>> {
    Ok((0..).zip(n.numbers(position)?).filter(|&(_, x)| x != 0.0).map(|(place, _)| place).collect())
}

pub fn compress<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, axis) = match n.optional_int("axis")? {
        Some(axis) => (n.input(0)?, n.place(axis)? as isize),
        None => (n.input(0)?.reshape(&[n.shape(0)?.element_count()]), 0),
    };
    let mut places = non_zero_places(n, 1)?;
    places.retain(|&place| place < x.size(axis) as i64);
    Ok(x.take(axis, n.b.constant(Literal::vector(&places))))
}

pub fn non_zero<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (dims, places) =
        (n.shape(0)?.dims(), n.b.constant(Literal::vector(&non_zero_places(n, 0)?)));
    let dims = if dims.is_empty() { Dims::from_elem(1, 1) } else { dims.into() };
    let row = |i: usize| places / product(&dims[i + 1..]) as u64 % dims[i] as u64;
    Ok(n.b.stack(&(0..dims.len()).map(row).collect::<Vec<_>>(), 0))
}
