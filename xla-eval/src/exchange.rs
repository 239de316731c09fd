//! Collectives by their definitions: each member sends its whole array to the others, and takes what is its own.

use xla_hlo::{ElementType, Exchange, ExchangeKind, Literal, Op, Shape, SliceDim};

use crate::{EvalError, Evaluator, Result};

pub(crate) fn exchange(
    evaluator: Evaluator<'_>,
    exchange: &Exchange,
    x: &Literal,
    shape: &Shape,
) -> Result {
    let (host, device) = (evaluator.host, evaluator.host.device());
    if matches!(exchange.kind, ExchangeKind::Permute | ExchangeKind::Broadcast) {
        let (source, targets) = exchange.route(device);
        let mut received = host.swap(x, targets, source.as_slice()).map_err(EvalError::Host)?;
        return Ok(received.pop().map_or_else(|| Literal::zeros(shape), Ok)?);
    }
    let outside = || {
        EvalError::Host(
            format!("device {device} is in no group of {}", exchange.kind.name()).into(),
        )
    };
    let (group, place) = exchange.group_of(device).ok_or_else(outside)?;
    let mut arrays = host.swap(x, group, group).map_err(EvalError::Host)?;
    let own = x.array_shape()?;
    if let ExchangeKind::ReduceScatter(_, split) | ExchangeKind::AllToAll(split) = exchange.kind {
        let mut ranges: Vec<SliceDim> = own.dims().iter().map(|&size| (0..size).into()).collect();
        let size = own.dims()[split] / group.len();
        ranges[split] = (place * size..(place + 1) * size).into();
        let slice = Op::Slice(ranges.into());
        arrays = arrays
            .into_iter()
            .map(|array| evaluator.apply(&slice, &[array]))
            .collect::<Result<_>>()?;
    }
    let Some(op) = exchange.kind.reducer() else {
        return evaluator.apply(&Op::Concatenate(exchange.kind.dimension().unwrap_or(0)), &arrays);
    };
    let ty = own.element_type();
    let wide = if ty.is_float() && ty.bit_width() < 32 { ElementType::F32 } else { ty };
    let mut terms = arrays.iter().map(|array| array.convert(wide));
    let first = terms.next().ok_or_else(outside)??;
    Ok(terms
        .try_fold(first, |total, term| evaluator.apply(&Op::Binary(op), &[total, term?]))?
        .convert(ty)?)
}
