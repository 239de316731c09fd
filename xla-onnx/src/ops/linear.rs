//! Matrix products and the determinant.

use xla_builder::ElementType::S32;
use xla_builder::{DotDims, Value};

use super::{converted, product, widened};
use crate::site::Site;
use crate::{Result, ensure};

pub fn gemm<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (a, b) = (n.at_least(0, 1)?, n.ranked::<2>(1)?.0);
    let summed = a.rank().saturating_sub(if n.flag("transA", false)? { 2 } else { 1 });
    let contracting = &[(summed, usize::from(n.flag("transB", false)?))];
    let scaled = |x: Value<'b>, factor: f64| if factor == 1.0 { x } else { x * factor };
    let y = scaled(
        a.dot_general(b, DotDims { contracting, ..DotDims::default() }),
        n.float("alpha", 1.0)?,
    );
    Ok(match (n.optional(2), n.float("beta", 1.0)?) {
        (None, _) | (_, 0.0) => y,
        (Some(c), beta) => y + scaled(c, beta).broadcast_like(y),
    })
}

pub fn grouped_matmul<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, weights, groups) = (n.ranked::<2>(0)?.0, n.ranked::<3>(1)?.0, n.ranked::<2>(2)?.0);
    let contracting = &[(1, if n.flag("transB", false)? { 3 } else { 2 })];
    let y = x.dot_general(
        weights.take(0, groups),
        DotDims { contracting, batch: &[(0, 0)], result_type: None },
    );
    Ok(n.optional(3).map_or(y, |bias| y + bias.take(0, groups)))
}

/// By elimination, with the largest entry of each column as its pivot.
pub fn determinant<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (b, x) = (n.b, n.at_least(0, 2)?);
    let (batch, size) = (&x.dims()[..x.rank() - 2], x.size(-1));
    ensure!(x.size(-2) == size, "{} is not square", x.shape());
    let (count, matrices) = (product(batch), widened(x).reshape(&[product(batch), size, size]));
    let ones = b.full(matrices.element_type(), &[count], 1);
    if size == 0 {
        return Ok(converted(ones.reshape(batch), x.element_type()));
    }
    let [_, determinants] = b.for_loop(size as u64, [matrices, ones], |k, [a, so_far]| {
        let (rows, column) = (b.iota(S32, &[count, size], 1), |a: Value<'b>| a.take(2, k));
        let best = rows.ge(k).select(column(a).abs(), -1).argmax(1);
        let is_best = rows.eq(best.expand_dims(1));
        let order = rows.eq(k).select(best.expand_dims(1), is_best.select(k, rows));
        let a = a.take_along_axis(1, order.expand_dims(2));
        let pivot = column(a).take(1, k);
        let factors =
            (rows.gt(k) & pivot.ne(0).expand_dims(1)).select(column(a) / pivot.expand_dims(1), 0);
        [
            a - factors.expand_dims(2) * a.take(1, k).expand_dims(1),
            so_far * best.eq(k).select(pivot, -pivot),
        ]
    });
    Ok(converted(determinants.reshape(batch), x.element_type()))
}
