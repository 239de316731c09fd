//! Ops that move elements to places that their attributes fix.

use xla_hlo::{ElementType, Op, PadDim, SliceDim};

use crate::sheet::{Term, others};
use crate::tape::{Gradient, Step};

pub(super) fn broadcast<'a>(dimensions: &[usize], g: Term<'a>) -> Term<'a> {
    let place = |&own: &usize| dimensions.iter().filter(|&&other| other < own).count();
    g.sum(&others(g.rank(), &[dimensions]))
        .transpose(&dimensions.iter().map(place).collect::<Vec<_>>())
}

pub(super) fn slice<'a>(x: Term<'a>, ranges: &[SliceDim], g: Term<'a>) -> Term<'a> {
    let around = |((range, size), taken): ((&SliceDim, usize), usize)| {
        let interior = if taken > 1 { range.stride - 1 } else { 0 };
        let end = range.start + spread(taken, interior + 1) as usize;
        PadDim { low: range.start as i64, high: (size - end) as i64, interior }
    };
    padded(g, ranges.iter().zip(x.dims()).zip(g.dims()).map(around))
}

pub(super) fn update<'a>(x: Term<'a>, part: Term<'a>, starts: &[Term<'a>]) -> Term<'a> {
    x.sheet.op(Op::DynamicUpdateSlice, &[&[x, part], starts].concat())
}

pub(super) fn dynamic_update<'a>(operands: &[Term<'a>], operand: usize, g: Term<'a>) -> Term<'a> {
    let (part, starts) = (operands[1], &operands[2..]);
    match operand {
        0 => update(g, part.full_like(0), starts),
        _ => g.sheet.op(Op::DynamicSlice(part.dims()), &[&[g], starts].concat()),
    }
}

pub(super) fn concatenate<'a>(step: &Step<'a>, dimension: usize, g: Term<'a>) -> Vec<Gradient<'a>> {
    let mut ends = vec![0];
    for part in step.inputs() {
        ends.push(ends[ends.len() - 1] + part.dims()[dimension]);
    }
    step.each(|part| g.slice(dimension, ends[part]..ends[part + 1]))
}

pub(super) fn pad<'a>(x: Term<'a>, padding: &[PadDim], operand: usize, g: Term<'a>) -> Term<'a> {
    if operand == 1 {
        let inside = x.sheet.full(&x.array().with_element_type(ElementType::Pred), true);
        return g.unless(padded(inside, padding.iter().copied()), 0.0).total();
    }
    // The elements that survive negative edges are picked out, and the others are put back as zeros.
    let (mut picked, mut lost) = (Vec::new(), Vec::new());
    for ((pad, size), whole) in padding.iter().zip(x.dims()).zip(g.dims()) {
        let (stride, size) = (pad.interior as i64 + 1, size as i64);
        let before = |place: i64| (place - pad.low + stride - 1).div_euclid(stride).clamp(0, size);
        let (first, end) = (before(0), before(whole as i64));
        let start = if first < end { pad.low + first * stride } else { 0 };
        let limit = start + spread((end - first) as usize, stride as usize);
        picked.push(SliceDim {
            start: start as usize,
            limit: limit as usize,
            stride: stride as usize,
        });
        lost.push(PadDim { low: first, high: size - end, interior: 0 });
    }
    padded(g.apply(Op::Slice(picked.into())), lost)
}

/// `x` among zeros.
pub(super) fn padded<'a>(x: Term<'a>, padding: impl IntoIterator<Item = PadDim>) -> Term<'a> {
    x.sheet.op(Op::Pad(padding.into_iter().collect()), &[x, x.scalar_like(0)])
}

/// The length that `count` elements take when they are `step` apart.
pub(super) fn spread(count: usize, step: usize) -> i64 {
    count.checked_sub(1).map_or(0, |gaps| (gaps * step + 1) as i64)
}
