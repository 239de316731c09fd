//! Reductions over dimensions and over windows.

use xla_hlo::{Dims, Scalar, Shape, WindowDim};

use crate::Result;
use crate::array::{Array, Output, build, indices, offset, offsets_along, other_dimensions};
use crate::element_function::{ElementFunction, Elements};
use crate::movement::undilate;
use crate::sum::Sum;

/// Folds the elements at `sources` of the first half of `operands`, from the initial values in the second half.
fn fold(
    reducer: &ElementFunction<'_>,
    operands: &[Array<'_>],
    sources: &mut dyn Iterator<Item = usize>,
    outputs: &mut [Output<'_>],
    target: usize,
) -> Result<()> {
    let (inputs, initial) = operands.split_at(operands.len() / 2);
    let mut state: Elements = initial.iter().map(|initial| initial.bits(0)).collect();
    if reducer.is_float_sum() {
        reducer.evaluator.check_cancelled()?;
        // A real number is a complex one whose imaginary part is then dropped.
        let mut sum = Sum::new(initial[0].scalar(0).to_complex(), |a, b| a + b);
        sum.extend(sources.map(|source| inputs[0].scalar(source).to_complex()));
        state[0] = Scalar::Complex(sum.total()).to_bits(inputs[0].ty);
    } else {
        for source in sources {
            state.extend(inputs.iter().map(|input| input.bits(source)));
            state = reducer.call(&state)?;
        }
    }
    outputs.iter_mut().zip(state).for_each(|(output, bits)| output.set(target, bits));
    Ok(())
}

pub(crate) fn reduce(
    reducer: &ElementFunction<'_>,
    dimensions: &[usize],
    operands: &[Array<'_>],
    shape: &Shape,
) -> Result {
    let x = operands[0].shape;
    let kept = other_dimensions(x.rank(), &[dimensions]);
    let reduced = other_dimensions(x.rank(), &[&kept]);
    build(shape, |outputs| {
        offsets_along(x, &kept).enumerate().try_for_each(|(target, start)| {
            fold(
                reducer,
                operands,
                &mut offsets_along(x, &reduced).map(|offset| start + offset),
                outputs,
                target,
            )
        })
    })
}

/// The taps of the window at `position` that fall on elements, in row-major order: each tap's index, and its element's.
pub(crate) fn taps(
    window: &[WindowDim],
    position: &[usize],
    input_dims: &[usize],
) -> impl Iterator<Item = (Dims, Dims)> + use<> {
    let along = |(dimension, window): (usize, &WindowDim)| -> Progression {
        let first = (position[dimension] * window.stride) as i64 - window.padding_low;
        // Taps outside the input are not visited, as padding can be far larger than the input.
        let size = if input_dims.contains(&0) { 0 } else { input_dims[dimension] };
        let extent = (size * window.base_dilation) as i64;
        let [low, high] = [0, extent].map(|edge| {
            ((edge - first).max(0) as usize).div_ceil(window.window_dilation).min(window.size)
        });
        let element = |tap: usize| {
            undilate(
                first + (tap * window.window_dilation) as i64,
                window.base_dilation,
                input_dims[dimension],
            )
        };
        let tap = |element: usize| {
            undilate(
                (element * window.base_dilation) as i64 - first,
                window.window_dilation,
                window.size,
            )
        };
        // Nor are the holes of base dilation, if there are more taps than elements.
        if high - low <= size {
            Progression::of((low..high).filter_map(|tap| Some((tap, element(tap)?))))
        } else {
            Progression::of((0..size).filter_map(|element| Some((tap(element)?, element))))
        }
    };
    let choices: Vec<_> = window.iter().enumerate().map(along).collect();
    indices(&choices.iter().map(|choices| choices.len).collect::<Dims>())
        .map(move |index| index.iter().zip(&choices).map(|(&i, choices)| choices.at(i)).unzip())
}

/// Evenly spaced pairs. A list of them could be many times the size of the input.
struct Progression {
    first: (usize, usize),
    step: (usize, usize),
    len: usize,
}

impl Progression {
    fn of(mut pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Self {
        let (len, first) = (pairs.clone().count(), pairs.next().unwrap_or_default());
        let second = pairs.next().unwrap_or(first);
        Self { first, step: (second.0 - first.0, second.1 - first.1), len }
    }

    fn at(&self, i: usize) -> (usize, usize) {
        (self.first.0 + i * self.step.0, self.first.1 + i * self.step.1)
    }
}

pub(crate) fn reduce_window(
    reducer: &ElementFunction<'_>,
    window: &[WindowDim],
    operands: &[Array<'_>],
    shape: &Shape,
) -> Result {
    let (x, strides) = (operands[0], operands[0].shape.strides());
    build(shape, |outputs| {
        indices(shape.arrays()[0].dims()).enumerate().try_for_each(|(target, position)| {
            let mut sources =
                taps(window, &position, x.dims()).map(|(_, element)| offset(&element, &strides));
            fold(reducer, operands, &mut sources, outputs, target)
        })
    })
}

pub(crate) fn select_and_scatter(
    select: &ElementFunction<'_>,
    scatter: &ElementFunction<'_>,
    window: &[WindowDim],
    operands: &[Array<'_>],
    shape: &Shape,
) -> Result {
    let (x, source, initial) = (operands[0], operands[1], operands[2]);
    let strides = x.shape.strides();
    build(shape, |outputs| {
        (0..x.shape.element_count()).for_each(|offset| outputs[0].set(offset, initial.bits(0)));
        for (source_offset, position) in indices(source.dims()).enumerate() {
            let mut candidates =
                taps(window, &position, x.dims()).map(|(_, element)| offset(&element, &strides));
            let Some(mut selected) = candidates.next() else { continue };
            for candidate in candidates {
                if select.call(&[x.bits(selected), x.bits(candidate)])?[0] == 0 {
                    selected = candidate;
                }
            }
            let combined =
                scatter.call(&[outputs[0].bits(selected), source.bits(source_offset)])?;
            outputs[0].set(selected, combined[0]);
        }
        Ok(())
    })
}
