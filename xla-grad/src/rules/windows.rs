//! `reduce-window`, with the running sums and products that are written so, and `select-and-scatter`.

use xla_hlo::{
    ArrayShape, BinaryOp, ComputationId, Dims, Direction, ElementType, Op, PadDim, SliceDim,
    UnaryOp, Window, WindowDim,
};

use super::movement::{padded, spread};
use super::products::transposed;
use super::reductions::{combine, every, in_order, is_associative};
use super::{NOT_ELEMENTWISE, as_if};
use crate::Result;
use crate::sheet::{Term, others};
use crate::tape::{Gradient, Step, Tape, is_elementwise};

/// Each tap of a window with an unusual reducer becomes ops of its own.
const MOST_TAPS: usize = 4096;

pub(super) fn reduce<'a>(
    step: &Step<'a>,
    window: &Window,
    reducer: ComputationId,
    seeds: &[Gradient<'a>],
) -> Result<Vec<Gradient<'a>>> {
    let (sheet, x) = (step.sheet(), step.operands[0].term);
    let (op, running) =
        (sheet.book.computation(reducer).as_binary_op(), running_along(window, &x.dims()));
    let is_plain = window.iter().all(|w| w.base_dilation == 1 && w.window_dilation == 1);
    match (op, seeds[0]) {
        (Some(BinaryOp::Add), Some(g)) => {
            let sizes = x.dims().into_iter().zip(g.dims());
            let window: Window = window
                .iter()
                .zip(sizes)
                .map(|(w, (input, output))| transposed(w, input, output))
                .collect();
            Ok(step.each(|operand| match operand {
                0 if x.array().element_count() == 0 => x,
                0 => sheet.op(
                    Op::ReduceWindow { window: window.clone(), reducer },
                    &[g, g.scalar_like(0)],
                ),
                _ => g.total(),
            }))
        }
        (Some(op @ (BinaryOp::Maximum | BinaryOp::Minimum)), Some(g))
            if is_plain && running.is_none() =>
        {
            // The first of equals takes it all.
            let keeps = if op == BinaryOp::Maximum { Direction::Ge } else { Direction::Le };
            let select = sheet.function(&[x.ty(); 2], |p| p[0].is(keeps, p[1]));
            let scatter = sheet.combiner(BinaryOp::Add, x.ty());
            let is_initial =
                step.written.is(Direction::Eq, step.operands[1].term.broadcast(&g.dims(), &[]));
            let is_unbeatable = matches!(step.operands[1].term.parts().0, Op::Constant(own)
                if own.as_splat() == op.identity(x.ty()).map(|value| value.convert(x.ty())));
            let of_elements = if is_unbeatable { g } else { g.unless(is_initial, 0.0) };
            Ok(step.each(|operand| match operand {
                0 => sheet.op(
                    Op::SelectAndScatter { window: window.clone(), select, scatter },
                    &[x, of_elements, g.scalar_like(0)],
                ),
                _ => g.when(is_initial, 0.0).total(),
            }))
        }
        _ if !is_elementwise(sheet, reducer) => Err(step.refusal(NOT_ELEMENTWISE)),
        _ => as_if(step, seeds, |operands| {
            let (arrays, initial) = operands.split_at(operands.len() / 2);
            let initial: Vec<_> =
                initial.iter().map(|x| x.broadcast(&step.results[0].term.dims(), &[])).collect();
            match running {
                Some(d) if is_associative(step, reducer) => {
                    combine(reducer, &initial, &scan(reducer, arrays, d)?)
                }
                Some(d) => {
                    let order = [&[d], &others(x.rank(), &[&[d]])[..]].concat();
                    let rows: Vec<_> = arrays.iter().map(|x| x.transpose(&order)).collect();
                    let first: Vec<_> =
                        initial.iter().map(|x| x.transpose(&order).slice(0, 0..1)).collect();
                    Ok(in_order(reducer, &first, &rows)?
                        .1
                        .iter()
                        .map(|x| x.untranspose(&order))
                        .collect())
                }
                None => tap_by_tap(step, window, reducer, arrays, initial),
            }
        }),
    }
}

/// The dimension over whose prefixes the window runs, if that is all that it does.
fn running_along(window: &[WindowDim], dims: &[usize]) -> Option<usize> {
    let mut wide = window.iter().enumerate().filter(|(_, w)| **w != WindowDim::of_size(1));
    let (d, w) = wide.next().filter(|_| wide.next().is_none())?;
    (*w == WindowDim { padding_low: dims[d] as i64 - 1, ..WindowDim::of_size(dims[d]) })
        .then_some(d)
}

/// The result for each prefix: neighbours are paired, the pairs are scanned, and the prefixes between are filled in.
fn scan<'a>(reducer: ComputationId, arrays: &[Term<'a>], d: usize) -> Result<Vec<Term<'a>>> {
    let length = arrays[0].dims()[d];
    if length < 2 {
        return Ok(arrays.to_vec());
    }
    let pairs =
        combine(reducer, &every(arrays, d, 0..length - 1, 2), &every(arrays, d, 1..length, 2))?;
    let odd = scan(reducer, &pairs, d)?;
    let later =
        combine(reducer, &every(&odd, d, 0..(length - 1) / 2, 1), &every(arrays, d, 2..length, 2))?;
    let spaced = |x: Term<'a>, low: i64| {
        let mut padding = vec![PadDim::default(); x.rank()];
        padding[d] =
            PadDim { low, high: length as i64 - low - spread(x.dims()[d], 2), interior: 1 };
        padded(x, padding)
    };
    let is_even = arrays[0].places(d).with(BinaryOp::And, 1.0).is(Direction::Eq, 0.0);
    let weave = |((x, later), odd): ((&Term<'a>, _), _)| {
        let even = x.sheet.op(Op::Concatenate(d), &[x.slice(d, 0..1), later]);
        spaced(even, 0).when(is_even, spaced(odd, 1))
    };
    Ok(arrays.iter().zip(later).zip(odd).map(weave).collect())
}

fn tap_by_tap<'a>(
    step: &Step<'_>,
    window: &[WindowDim],
    reducer: ComputationId,
    arrays: &[Term<'a>],
    mut totals: Vec<Term<'a>>,
) -> Result<Vec<Term<'a>>> {
    let taps = window.iter().fold(1usize, |taps, w| taps.saturating_mul(w.size));
    if taps > MOST_TAPS {
        return Err(step.refusal(format_args!(
            "with this reducer, a window may have at most {MOST_TAPS} elements"
        )));
    }
    let extent = |(w, size): (&WindowDim, usize)| {
        (spread(size, w.base_dilation) + w.padding_low + w.padding_high) as usize
    };
    let whole: Dims = window.iter().zip(arrays[0].dims()).map(extent).collect();
    ArrayShape::new(ElementType::C128, &whole).map_err(|error| step.refusal(error))?;
    let padding = || {
        window.iter().map(|w| PadDim {
            low: w.padding_low,
            high: w.padding_high,
            interior: w.base_dilation - 1,
        })
    };
    let is_there =
        arrays[0].sheet.full(&arrays[0].array().with_element_type(ElementType::Pred), true);
    let is_there = padded(is_there, padding());
    // Ones keep most reducers finite where their result is not taken.
    let fill = |&x: &Term<'a>| x.sheet.op(Op::Pad(padding().collect()), &[x, x.scalar_like(1)]);
    let (arrays, sizes): (Vec<_>, _) = (arrays.iter().map(fill).collect(), totals[0].dims());
    for mut tap in 0..taps {
        let mut ranges = vec![SliceDim::from(0..0); window.len()];
        for ((range, w), &size) in ranges.iter_mut().zip(window).zip(&sizes).rev() {
            let start = tap % w.size * w.window_dilation;
            *range = SliceDim {
                start,
                limit: start + spread(size, w.stride) as usize,
                stride: w.stride,
            };
            tap /= w.size;
        }
        let taken = |x: &Term<'a>| x.apply(Op::Slice(ranges[..].into()));
        let (next, is_there) = (
            combine(reducer, &totals, &arrays.iter().map(taken).collect::<Vec<_>>())?,
            taken(&is_there),
        );
        totals =
            next.into_iter().zip(totals).map(|(next, total)| next.when(is_there, total)).collect();
    }
    Ok(totals)
}

/// Each element of the source gets the cotangent at the place that its window selects.
pub(super) fn select_and_scatter<'a>(
    step: &Step<'a>,
    window: &Window,
    [select, scatter]: [ComputationId; 2],
    g: Term<'a>,
) -> Result<Vec<Gradient<'a>>> {
    let (sheet, x) = (step.sheet(), step.operands[0].term);
    if sheet.book.computation(scatter).as_binary_op() != Some(BinaryOp::Add) {
        return Err(step.refusal("it scatters by something other than a sum"));
    }
    if !is_elementwise(sheet, select) {
        return Err(step.refusal(NOT_ELEMENTWISE));
    }
    let (inner, types) = (sheet.subsheet("select"), [x.ty(), g.ty(), ElementType::Pred]);
    let [kept, next] =
        [(); 2].map(|()| types.map(|ty| inner.parameter(&xla_hlo::Shape::scalar(ty))));
    let stays = Tape::mapped(&inner, select, &[kept[0], next[0]])?[0];
    let stays = stays.with(BinaryOp::And, kept[2]).with(BinaryOp::Or, next[2].of(UnaryOp::Not));
    let reducer =
        inner.finish(inner.tuple(&[0, 1, 2].map(|index| kept[index].when(stays, next[index]))));
    let arrays = [x, g, sheet.full(&x.array().with_element_type(ElementType::Pred), true)];
    let operands = [arrays, arrays.map(|array| array.scalar_like(0))].concat();
    let selected = sheet.op(Op::ReduceWindow { window: window.clone(), reducer }, &operands);
    Ok(vec![None, Some(selected.apply(Op::GetTupleElement(1))), Some(g.total())])
}
