//! `Resize` and `Upsample`, one axis at a time. Where each result comes from is worked out while importing.

use xla_builder::ElementType::F64;
use xla_builder::{Literal, Value};

use super::{along, converted, repeated, widened};
use crate::site::{Site, to_size};
use crate::{Result, ensure};

/// Bounds the tables of one axis.
const MOST_TAPS: f64 = (1 << 24) as f64;

/// One axis that changes.
struct Axis {
    dimension: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of it that is read, from 0 to 1.
    region: [f64; 2],
}

pub fn resize<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let original = n.input(0)?;
    let (ty, mode) =
        (original.element_type(), n.choice("mode", &["nearest", "linear", "cubic", "bilinear"])?);
    let transformation = transformation(n)?;
    let mut x = if mode == "nearest" {
        original
    } else if ty.is_float() {
        widened(original)
    } else {
        original.convert(F64)
    };
    let mut outside = Vec::new();
    for axis in axes(n)? {
        let crops = transformation == "tf_crop_and_resize";
        if axis.from == axis.to && (axis.scale == 1.0 && !crops) {
            continue;
        }
        ensure!(
            axis.from > 0 && (axis.to as f64) < MOST_TAPS,
            "an axis cannot go from {} to {}",
            axis.from,
            axis.to
        );
        let sources: Vec<_> = (0..axis.to).map(|i| axis.source(i as f64, transformation)).collect();
        x = if mode == "nearest" {
            nearest(n, x, &axis, &sources)?
        } else {
            blended(n, x, &axis, &sources, mode)?
        };
        let is_outside =
            sources.iter().map(|source| !(0.0..=(axis.from - 1) as f64).contains(source));
        outside.extend(
            crops.then(|| (axis.dimension, Literal::vector(&is_outside.collect::<Vec<_>>()))),
        );
    }
    let filling = n.b.full(x.element_type(), &[], n.float("extrapolation_value", 0.0)?);
    for (dimension, is_outside) in outside {
        x = along(n.b.constant(is_outside), x, dimension).select(filling, x);
    }
    Ok(converted(x, ty))
}

fn transformation(n: &Site<'_, '_>) -> Result<&'static str> {
    const ALL: &[&str] = &[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ];
    if is_early(n) { Ok("asymmetric") } else { n.choice("coordinate_transformation_mode", ALL) }
}

fn is_early(n: &Site<'_, '_>) -> bool {
    n.node.op_type == "Upsample" || n.node.opset < 11
}

fn axes(n: &Site<'_, '_>) -> Result<Vec<Axis>> {
    let x = n.input(0)?;
    let listed = n.ints("axes")?.map_or_else(|| (0..x.rank() as i64).collect(), <[i64]>::to_vec);
    let dimensions = listed.iter().map(|&axis| n.place(axis)).collect::<Result<Vec<_>>>()?;
    let from: Vec<_> =
        dimensions.iter().map(|&dimension| x.size(dimension as isize) as f64).collect();
    let given = |position| if n.has(position) { n.numbers(position) } else { Ok(Vec::new()) };
    let (mut scales, mut sizes, region) = match n.floats("scales")? {
        Some(scales) => {
            (scales.iter().map(|&scale| scale.into()).collect(), Vec::new(), Vec::new())
        }
        None if is_early(n) => (given(1)?, Vec::new(), Vec::new()),
        None => (given(2)?, given(3)?, given(1)?),
    };
    let count = dimensions.len();
    ensure!(
        scales.len().max(sizes.len()) == count,
        "it needs a scale or a size for each of {count} axes"
    );
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    if sizes.len() == count {
        scales = sizes.iter().zip(&from).map(|(to, from)| to / from).collect();
        if policy != "stretch" {
            let pick = if policy == "not_larger" { f64::min } else { f64::max };
            scales = vec![scales.iter().copied().reduce(pick).unwrap_or(1.0); count];
            sizes = from.iter().map(|from| (from * scales[0] + 0.5).floor()).collect();
        }
    } else {
        // Scales are `f32`, and a third of 3 must come to 1.
        sizes = from
            .iter()
            .zip(&scales)
            .map(|(&from, &scale)| (from as f32 * scale as f32).floor().into())
            .collect();
    }
    let axis = |i: usize| {
        let region =
            [region.get(i).copied().unwrap_or(0.0), region.get(count + i).copied().unwrap_or(1.0)];
        let (from, to) = (from[i] as usize, to_size(sizes[i] as i64)?);
        Ok(Axis {
            dimension: dimensions[i],
            from,
            to,
            scale: if from == 0 { 1.0 } else { scales[i] },
            region,
        })
    };
    (0..count).map(axis).collect()
}

impl Axis {
    /// The place in the input of result `i`.
    fn source(&self, i: f64, transformation: &str) -> f64 {
        let (from, to, centred) = (self.from as f64, self.to as f64, (i + 0.5) / self.scale - 0.5);
        let [start, end] = self.region;
        match transformation {
            "asymmetric" => i / self.scale,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (from * self.scale)) + centred,
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
            "align_corners" => i * (from - 1.0) / (to - 1.0),
            "tf_half_pixel_for_nn" => centred + 0.5,
            "tf_crop_and_resize" if self.to == 1 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => (start + i * (end - start) / (to - 1.0)) * (from - 1.0),
            _ => centred,
        }
    }

    fn clamped(&self, place: f64) -> i32 {
        place.clamp(0.0, (self.from - 1) as f64) as i32
    }
}

fn nearest<'b>(n: &Site<'_, 'b>, x: Value<'b>, axis: &Axis, sources: &[f64]) -> Result<Value<'b>> {
    /// A place that should be whole, or a half, may be a rounding error away from it.
    const SLACK: f64 = 1e-9;
    let rule = match is_early(n) {
        true if axis.scale < 1.0 => "ceil",
        true => "floor",
        false => {
            n.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?
        }
    };
    let index = |&source: &f64| match rule {
        "round_prefer_floor" => (source - 0.5 - SLACK).ceil(),
        "round_prefer_ceil" => (source + 0.5 + SLACK).floor(),
        "floor" => (source + SLACK).floor(),
        _ => (source - SLACK).ceil(),
    };
    let indices: Vec<_> = sources.iter().map(|source| axis.clamped(index(source))).collect();
    let times = axis.to / axis.from;
    if times * axis.from == axis.to
        && indices.iter().enumerate().all(|(i, &own)| own as usize == i / times)
    {
        return Ok(repeated(x, axis.dimension, times));
    }
    Ok(x.take(axis.dimension as isize, n.b.constant(Literal::vector(&indices))))
}

/// The weight of a tap at this distance, for a cubic with the slope `a` at 1.
fn cubic_weight(distance: f64, a: f64) -> f64 {
    match distance {
        ..1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
        _ => 0.0,
    }
}

fn blended<'b>(
    n: &Site<'_, 'b>,
    x: Value<'b>,
    axis: &Axis,
    sources: &[f64],
    mode: &str,
) -> Result<Value<'b>> {
    let (a, drops_outside) = (n.float("cubic_coeff_a", -0.75)?, n.flag("exclude_outside", false)?);
    // Against aliasing, the filter is as much wider as the result is smaller.
    let squeeze = if n.flag("antialias", false)? { axis.scale.min(1.0) } else { 1.0 };
    let reach = (if mode == "cubic" { 2.0 } else { 1.0 } / squeeze).ceil();
    ensure!(
        (1.0..MOST_TAPS).contains(&(reach * sources.len().max(1) as f64)),
        "its scale is out of range"
    );
    let (mut indices, mut weights, taps) = (Vec::new(), Vec::new(), 2 * reach as usize);
    for &source in sources {
        let places = (0..taps).map(|tap| source.floor() - reach + 1.0 + tap as f64);
        let weight = |place: f64| match (place - source).abs() * squeeze {
            _ if drops_outside && f64::from(axis.clamped(place)) != place => 0.0,
            distance if mode == "cubic" => cubic_weight(distance, a),
            distance => (1.0 - distance).max(0.0),
        };
        let total: f64 = places.clone().map(weight).sum();
        indices.extend(places.clone().map(|place| axis.clamped(place)));
        weights.extend(places.map(|place| weight(place) / total));
    }
    let table = |all: Literal| n.b.constant(all).reshape(&[sources.len(), taps]);
    let (indices, weights) = (table(Literal::vector(&indices)), table(Literal::vector(&weights)));
    let (picked, dimension) = (x.take(axis.dimension as isize, indices), axis.dimension);
    let weights = converted(weights, x.element_type())
        .broadcast_in_dim(&picked.dims(), &[dimension, dimension + 1]);
    Ok((picked * weights).reduce_sum(&[dimension as isize + 1]))
}
