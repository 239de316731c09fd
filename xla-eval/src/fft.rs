//! Fourier transforms, one dimension at a time, in `c128`.

use std::f64::consts::TAU;

use xla_hlo::{Dims, ElementType, FftKind, Literal, Shape};
use xla_literal::math::real;
use xla_literal::{Complex64, LiteralError};

use crate::array::{Array, list, offsets_along, other_dimensions};
use crate::movement::array_of;
use crate::{Evaluator, Result};

pub(crate) fn transform(
    evaluator: Evaluator<'_>,
    kind: FftKind,
    lengths: &[usize],
    x: Array<'_>,
    shape: &Shape,
) -> Result {
    let result = array_of(shape);
    let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let mut values = x.literal.convert(ElementType::C128)?;
    // The last dimension goes last, as only then is the spectrum of a real signal symmetric along it.
    for (dimension, &length) in (result.rank() - lengths.len()..).zip(lengths) {
        values = along(evaluator, &values, dimension, length, result.dims()[dimension], inverse)?;
    }
    Ok(values.convert(result.element_type())?)
}

/// Transforms each line along `dimension`, extending a half spectrum to `length` and keeping the first `kept` outputs.
fn along(
    evaluator: Evaluator<'_>,
    x: &Literal,
    dimension: usize,
    length: usize,
    kept: usize,
    inverse: bool,
) -> Result {
    let from = x.array_shape()?;
    let mut dims = Dims::from_slice(from.dims());
    let given = std::mem::replace(&mut dims[dimension], kept);
    let shape = Shape::array(ElementType::C128, &dims).map_err(LiteralError::from)?;
    let mut result = Literal::zeros(&shape)?;
    let (source, target) = (x.as_slice::<Complex64>()?, result.as_mut_slice::<Complex64>()?);

    let turn = if inverse { TAU } else { -TAU } / length as f64;
    let root = |k: usize| Complex64::new(real::cos(turn * k as f64), real::sin(turn * k as f64));
    let roots = list((0..length).map(root).map(Ok))?;
    let (lines, stride) =
        (other_dimensions(dims.len(), &[&[dimension]]), from.strides()[dimension]);
    for (input, output) in offsets_along(from, &lines).zip(offsets_along(array_of(&shape), &lines))
    {
        let sample = |i: usize| {
            if i < given {
                source[input + i * stride]
            } else {
                source[input + (length - i) * stride].conj()
            }
        };
        let spectrum = dft(evaluator, list((0..length).map(sample).map(Ok))?, &roots)?;
        for (k, value) in spectrum.into_iter().take(kept).enumerate() {
            target[output + k * stride] = if inverse { value / length as f64 } else { value };
        }
    }
    Ok(result)
}

/// Cooley and Tukey's recursion on the smallest prime factor. The number of `roots` of unity is a multiple of the length.
fn dft(
    evaluator: Evaluator<'_>,
    samples: Vec<Complex64>,
    roots: &[Complex64],
) -> Result<Vec<Complex64>> {
    let length = samples.len();
    let Some(factor) = (2..=length).find(|&factor| length.is_multiple_of(factor)) else {
        return Ok(samples);
    };
    // Of a prime length, each part is one sample.
    let mut parts = samples;
    let part_length = length / factor;
    if part_length > 1 {
        let part = |first: usize| {
            dft(evaluator, list(parts[first..].iter().step_by(factor).copied().map(Ok))?, roots)
        };
        let transformed = list((0..factor).map(part))?;
        parts.iter_mut().zip(transformed.into_iter().flatten()).for_each(|(to, from)| *to = from);
    }
    let output = |k: usize| {
        evaluator.check_cancelled()?;
        let term = |(first, part): (usize, &[Complex64])| {
            part[k % part.len()] * roots[first * k % length * (roots.len() / length)]
        };
        Ok(parts.chunks(part_length).enumerate().map(term).sum())
    };
    list((0..length).map(output))
}
