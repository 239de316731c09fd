//! Fourier transforms and their windows. A last dimension holds a real number, or the two parts of a complex one.

use std::f64::consts::TAU;

use xla_builder::ElementType::{F32, F64, S64};
use xla_builder::{FftKind, Literal, PadDim, Value};

use super::{converted, widened};
use crate::site::{Site, to_size};
use crate::{Result, ensure};

fn to_complex(parts: Value<'_>) -> Value<'_> {
    let real = widened(parts).index_axis(-1, 0);
    real.complex(if parts.size(-1) == 1 {
        real.full_like(0)
    } else {
        widened(parts).index_axis(-1, 1)
    })
}

fn to_parts(x: Value<'_>) -> Value<'_> {
    x.builder().stack(&[x.real(), x.imag()], x.rank())
}

/// Cut or filled up with zeros along the last dimension.
fn with_length(x: Value<'_>, length: usize) -> Value<'_> {
    let mut padding = vec![PadDim::default(); x.rank().saturating_sub(1)];
    padding.push(PadDim { high: length as i64 - x.size(-1) as i64, ..PadDim::default() });
    x.pad(0, &padding)
}

fn forward(x: Value<'_>, is_one_sided: bool) -> Value<'_> {
    let (length, spectrum) = (x.size(-1), x.fft(FftKind::Fft, &[x.size(-1)]));
    if is_one_sided { spectrum.slice_axis(-1, 0..length / 2 + 1) } else { spectrum }
}

pub fn fourier<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let parts = n.at_least(0, 2)?;
    let axis = if n.has(2) {
        n.integer(2)?
    } else {
        n.int("axis", if n.node.opset < 20 { 1 } else { -2 })?
    };
    let axis = n.place(axis)? as isize;
    let (x, is_inverse, is_one_sided) = (
        to_complex(parts).swap_axes(axis, -1),
        n.flag("inverse", false)?,
        n.flag("onesided", false)?,
    );
    let own =
        if is_inverse && is_one_sided { 2 * x.size(-1).saturating_sub(1) } else { x.size(-1) };
    let length = if n.has(1) { to_size(n.integer(1)?)? } else { own };
    let y = match (is_inverse, is_one_sided) {
        (true, true) => with_length(x, length / 2 + 1).fft(FftKind::Irfft, &[length]),
        (true, false) => with_length(x, length).fft(FftKind::Ifft, &[length]),
        (false, _) => forward(with_length(x, length), is_one_sided),
    };
    let y = y.swap_axes(axis, -1);
    Ok(converted(
        if y.element_type().is_complex() { to_parts(y) } else { y.expand_dims(-1) },
        parts.element_type(),
    ))
}

pub fn short_time_fourier<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (parts, step) = (n.at_least(0, 2)?, to_size(n.integer(1)?)?);
    let (parts, window) =
        (if parts.rank() == 2 { parts.expand_dims(2) } else { parts }, n.optional(2));
    let length = if n.has(3) {
        to_size(n.integer(3)?)?
    } else {
        window.map_or(parts.size(1), |all| all.size(0))
    };
    let room = parts.size(1).checked_sub(length).and_then(|room| room.checked_div(step));
    let grid = [room.ok_or("its frames do not fit its signal")? + 1, length];
    let mut frames =
        widened(parts).take(1, n.b.iota(S64, &grid, 0) * step as u64 + n.b.iota(S64, &grid, 1));
    if let Some(window) = window {
        frames *= super::along(widened(window), frames, 2);
    }
    Ok(converted(
        to_parts(forward(to_complex(frames), n.flag("onesided", true)?)),
        parts.element_type(),
    ))
}

pub fn window<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let size = to_size(n.integer(0)?)?;
    let period = size as f64 - if n.flag("periodic", true)? { 0.0 } else { 1.0 };
    let [level, first, second] = match &*n.node.op_type {
        "HannWindow" => [0.5, 0.5, 0.0],
        "BlackmanWindow" => [0.42, 0.5, 0.08],
        _ if n.node.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        _ => [n.float("alpha", 0.54)?, n.float("beta", 0.46)?, 0.0],
    };
    let angles = n.b.iota(F64, &[size], 0) * (TAU / period);
    let window = level - first * angles.cos() + second * (2 * angles).cos();
    Ok(window.convert(n.element_type("output_datatype")?.unwrap_or(F32)))
}

/// A triangle for each band, from the bin of the band before to that of the band after.
pub fn mel_weights<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (bands, length, rate) =
        (to_size(n.integer(0)?)?, to_size(n.integer(1)?)?, n.integer(2)? as f64);
    ensure!(bands < 1 << 16, "{bands} bands are too many");
    let mel = |position| {
        Ok::<_, String>(2595.0 * (1.0 + n.numbers(position)?.iter().sum::<f64>() / 700.0).log10())
    };
    let (low, high) = (mel(3)?, mel(4)?);
    let bin = |i: usize| {
        let hertz = 700.0
            * (10f64.powf((low + i as f64 * (high - low) / (bands + 2) as f64) / 2595.0) - 1.0);
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let (edges, dims) = ((0..bands + 2).map(bin).collect::<Vec<_>>(), [length / 2 + 1, bands]);
    let [start, peak, end] =
        [0, 1, 2].map(|i| n.b.constant(Literal::vector(&edges[i..i + bands])).broadcast_to(&dims));
    let bins = n.b.iota(F64, &dims, 0);
    let slopes = bins.lt(peak).select((bins - start) / (peak - start), (end - bins) / (end - peak));
    let weights = bins.ne(peak).select(slopes.max(0), 1);
    Ok(weights.convert(n.element_type("output_datatype")?.unwrap_or(F32)))
}
