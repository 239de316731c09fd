//! Operators that make arrays: constant, counting, masking and random ones.

use xla_builder::ElementType::{F32, F64, S32, S64};
use xla_builder::{Dims, Literal, Value};

use super::{converted, from_end, widened};
use crate::site::{Site, to_size, to_sizes};
use crate::{Result, ensure};

pub fn constant_of_shape<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let value = n.array("value")?.cloned().unwrap_or(Literal::scalar(0f32));
    let value = value.reshape(&[]).map_err(|_| "its value is not one number")?;
    Ok(n.b.constant(value).broadcast(&to_sizes(&n.integers(0)?)?))
}

pub fn range<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (start, step) = (n.input(0)?.reshape(&[]), n.input(2)?.reshape(&[]));
    n.optional_int("stash_type")?;
    let count = if start.element_type().is_float() {
        let [first, limit, step] =
            [0, 1, 2].map(|i| n.numbers(i).map(|all| all.iter().sum::<f64>()));
        // The difference is rounded to the inputs' type, as a program that steps through them would have it.
        let span =
            xla_builder::Scalar::Float(limit? - first?).convert(widened(start).element_type());
        (span.to_f64() / step?).ceil() as i64
    } else {
        let [first, limit, step] = [n.integer(0)?, n.integer(1)?, n.integer(2)?].map(i128::from);
        ensure!(step != 0, "its step is 0");
        ((limit - first + step - step.signum()) / step).clamp(0, i64::MAX.into()) as i64
    };
    let places = n.b.iota(widened(start).element_type(), &[to_size(count.max(0))?], 0);
    Ok(converted(widened(start) + places * widened(step), start.element_type()))
}

/// The column less the row, for the last two dimensions.
fn diagonals<'b>(n: &Site<'_, 'b>, dims: &[usize]) -> Result<Value<'b>> {
    let rows = dims.len().checked_sub(2).ok_or("its input is not a matrix")?;
    Ok(n.b.iota(S32, dims, rows + 1) - n.b.iota(S32, dims, rows))
}

pub fn eye_like<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (shape, k) = (n.shape(0)?, n.int("k", 0)?.clamp(i32::MIN.into(), i32::MAX.into()));
    let ty = n.element_type("dtype")?.unwrap_or(shape.element_type());
    Ok(diagonals(n, shape.dims())?.eq(k).convert(ty))
}

pub fn triangle<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let k = n.optional(1).map(|k| k.reshape(&[]).clamp(i32::MIN, i32::MAX).convert(S32));
    let (diagonal, k) = (diagonals(n, &x.dims())?, k.unwrap_or(n.b.constant(0)));
    Ok(if n.flag("upper", true)? { diagonal.ge(k) } else { diagonal.le(k) }.select(x, 0))
}

pub fn one_hot<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (indices, depth, values) = (n.input(0)?.convert(S64), to_size(n.integer(1)?)?, n.input(2)?);
    let (mut dims, dimension) = (indices.dims(), from_end(n.int("axis", -1)?, indices.rank() + 1)?);
    dims.insert(dimension, depth);
    let indices =
        indices.lt(0).select(indices + depth as i64, indices).expand_dims(dimension as isize);
    let is_on = n.b.iota(S64, &dims, dimension).eq(indices);
    Ok(is_on.select(values.index_axis(0, 1), values.index_axis(0, 0)))
}

/// The draws follow the seed of the run, and not the node's.
pub fn random<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (own, dims) = match n.shape(0) {
        Ok(like) => (like.element_type(), Dims::from(like.dims())),
        Err(_) => (F32, to_sizes(n.ints("shape")?.ok_or("it has no shape")?)?),
    };
    let ty = n.element_type("dtype")?.unwrap_or(own);
    let number = |name, default| Ok::<_, String>(n.b.full(ty, &[], n.float(name, default)?));
    Ok(match n.node.op_type.starts_with("RandomNormal") {
        true => n.b.rng_normal(number("mean", 0.0)?, number("scale", 1.0)?, &dims),
        false => n.b.rng_uniform(number("low", 0.0)?, number("high", 1.0)?, &dims),
    })
}

pub fn bernoulli<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (ty, chances) = (n.shape(0)?.element_type(), widened(n.input(0)?));
    let draws = n.b.rng_uniform(chances.scalar_like(0), 1, &chances.dims());
    Ok(draws.lt(chances).convert(n.element_type("dtype")?.unwrap_or(ty)))
}

/// The best after adding Gumbel noise is drawn with its probability.
pub fn multinomial<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (logits, [batch, classes]) = n.ranked(0)?;
    let dims = [batch, n.size("sample_size", Some(1))?, classes];
    let noise = -(-n.b.rng_uniform(n.b.constant(0.0), 1, &dims).log()).log();
    let draws = (logits.convert(F64).expand_dims(1) + noise).argmax(2);
    Ok(draws.convert(n.element_type("dtype")?.unwrap_or(S32)))
}
