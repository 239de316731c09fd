//! Moves an array's elements from one layout to another.

use xla_shape::{ArrayShape, Dims};

use crate::{Bytes, LiteralError};

/// One dimension: its size, and its stride in elements on each side.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: usize,
    to: usize,
}

/// The bytes of the array `bytes`, whose shape is `from`, in the layout of the compatible shape `to`.
pub(crate) fn relayout(
    bytes: &Bytes,
    from: &ArrayShape,
    to: &ArrayShape,
) -> Result<Bytes, LiteralError> {
    let strides = from.strides().into_iter().zip(to.strides());
    let mut axes: Vec<Axis> = from
        .dims()
        .iter()
        .zip(strides)
        .map(|(&size, (from, to))| Axis { size, from, to })
        .collect();
    axes.retain(|axis| axis.size != 1);
    if bytes.is_empty() || axes.iter().all(|axis| axis.from == axis.to) {
        return Ok(bytes.clone());
    }
    let mut moved = Bytes::zeroed(bytes.len())?;
    let target = moved.make_mut()?;
    match from.element_type().byte_size() {
        1 => copy::<1>(bytes, target, axes),
        2 => copy::<2>(bytes, target, axes),
        4 => copy::<4>(bytes, target, axes),
        8 => copy::<8>(bytes, target, axes),
        _ => copy::<16>(bytes, target, axes),
    }
    Ok(moved)
}

/// Leaves the others in the order of their strides.
fn take_fastest(axes: &mut Vec<Axis>, stride: fn(&Axis) -> usize) -> Axis {
    axes.sort_unstable_by_key(stride);
    axes.remove(0)
}

/// Copies square tiles spanned by the fastest axis of each side, so that both sides use whole cache lines.
fn copy<const WIDTH: usize>(source: &[u8], target: &mut [u8], mut axes: Vec<Axis>) {
    const TILE: usize = 32;
    let (source, target) = (source.as_chunks::<WIDTH>().0, target.as_chunks_mut::<WIDTH>().0);
    let inner = take_fastest(&mut axes, |axis| axis.to);
    let outer = take_fastest(&mut axes, |axis| axis.from);

    let mut index = Dims::from_elem(0, axes.len());
    loop {
        let from: usize = index.iter().zip(&axes).map(|(i, axis)| i * axis.from).sum();
        let to: usize = index.iter().zip(&axes).map(|(i, axis)| i * axis.to).sum();
        for outer_start in (0..outer.size).step_by(TILE) {
            for inner_start in (0..inner.size).step_by(TILE) {
                for o in outer_start..outer.size.min(outer_start + TILE) {
                    for i in inner_start..inner.size.min(inner_start + TILE) {
                        target[to + o * outer.to + i] =
                            source[from + o * outer.from + i * inner.from];
                    }
                }
            }
        }
        let Some(carry) = index.iter().zip(&axes).position(|(i, axis)| i + 1 < axis.size) else {
            return;
        };
        index[carry] += 1;
        index[..carry].fill(0);
    }
}
