//! Normalisations. Narrow floats are computed in `f32`.

use xla_builder::{Value, WindowDim};

use super::{along, axes, converted, kept, product, repeated, widened};
use crate::site::Site;
use crate::{Result, ensure};

fn mean<'b>(x: Value<'b>, over: &[isize]) -> Value<'b> {
    kept(x.reduce_mean(over), x, over)
}

/// The mean, what is left without it, and the variance.
fn moments<'b>(x: Value<'b>, over: &[isize]) -> [Value<'b>; 3] {
    let centre = mean(x, over);
    let rest = x - centre;
    [centre, rest, mean(rest * rest, over)]
}

fn standardized<'b>(n: &Site<'_, 'b>, x: Value<'b>, over: &[isize]) -> Result<Value<'b>> {
    let [_, rest, variance] = moments(widened(x), over);
    Ok(rest * (variance + n.float("epsilon", 1e-5)?).rsqrt())
}

/// An input in the type of `x`.
fn like<'b>(n: &Site<'_, 'b>, position: usize, x: Value<'b>) -> Result<Value<'b>> {
    Ok(converted(n.input(position)?, x.element_type()))
}

pub fn batch<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    ensure!(n.flag("spatial", true)?, "`spatial` = 0 is not supported");
    let (original, channels) = (n.input(0)?, n.place(n.shape(0)?.rank().min(2) as i64 - 1)?);
    let (x, momentum) = (widened(original), n.float("momentum", 0.9)?);
    let [scale, bias, mut centre, mut variance] =
        [like(n, 1, x)?, like(n, 2, x)?, like(n, 3, x)?, like(n, 4, x)?];
    let mut running = Vec::new();
    if n.flag("training_mode", false)? || (n.node.opset < 14 && n.wants(1)) {
        let [own_centre, _, own_variance] =
            moments(x, &axes((0..x.rank()).filter(|&i| i != channels)));
        for (position, old, new) in [(3, &mut centre, own_centre), (4, &mut variance, own_variance)]
        {
            let new = new.reshape(&old.dims());
            let blend = std::mem::replace(old, new) * momentum + new * (1.0 - momentum);
            running.push(converted(blend, n.shape(position)?.element_type()));
        }
    }
    let factor = scale * (variance + n.float("epsilon", 1e-5)?).rsqrt();
    let [centre, factor, bias] = [centre, factor, bias].map(|vector| along(vector, x, channels));
    Ok([vec![converted((x - centre) * factor + bias, original.element_type())], running].concat())
}

pub fn instance<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, channels) = (n.input(0)?, n.place(1)?);
    let y = standardized(n, x, &axes((1..x.rank()).filter(|&i| i != channels)))?;
    let [scale, bias] = [like(n, 1, y)?, like(n, 2, y)?].map(|vector| along(vector, y, channels));
    Ok(converted(y * scale + bias, x.element_type()))
}

/// In opset 18 the scale and the bias have an entry for each group, and later for each channel.
pub fn group<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, groups) = (n.at_least(0, 2)?, n.count("num_groups", None)?);
    let (dims, each) = (x.dims(), x.size(1) / groups);
    n.optional_int("stash_type")?;
    let y = standardized(n, x.reshape(&[dims[0], groups, each * product(&dims[2..])]), &[2])?
        .reshape(&dims);
    let spread = |vector: Value<'b>| {
        along(repeated(vector, 0, if vector.size(0) == dims[1] { 1 } else { each }), y, 1)
    };
    Ok(converted(y * spread(like(n, 1, y)?) + spread(like(n, 2, y)?), x.element_type()))
}

/// The axes from the node's on.
fn trailing(n: &Site<'_, '_>) -> Result<Vec<isize>> {
    n.optional_int("stash_type")?;
    Ok(axes(n.axis(-1)?..n.shape(0)?.rank()))
}

pub fn layer<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    let [centre, rest, variance] = moments(widened(x), &trailing(n)?);
    let inverse = (variance + n.float("epsilon", 1e-5)?).rsqrt();
    let mut y = rest * inverse * like(n, 1, rest)?.broadcast_like(x);
    if n.has(2) {
        y += like(n, 2, y)?.broadcast_like(x);
    }
    let stash = n.element_type("stash_type")?.unwrap_or(xla_builder::ElementType::F32);
    Ok(vec![converted(y, x.element_type()), converted(centre, stash), converted(inverse, stash)])
}

pub fn root_mean_square<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = widened(n.input(0)?);
    let inverse = (mean(x * x, &trailing(n)?) + n.float("epsilon", 1e-5)?).rsqrt();
    Ok(converted(x * inverse * like(n, 1, x)?.broadcast_like(x), n.shape(1)?.element_type()))
}

pub fn mean_variance<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, listed) = (n.input(0)?, n.ints("axes")?.unwrap_or(&[0, 2, 3]));
    let over = listed.iter().map(|&axis| n.place(axis)).collect::<Result<Vec<_>>>()?;
    let [_, rest, variance] =
        moments(widened(x), &if over.is_empty() { axes(0..x.rank()) } else { axes(over) });
    Ok(converted(rest / (variance.sqrt() + n.float("epsilon", 1e-9)?), x.element_type()))
}

pub fn by_norm<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, over) = (widened(n.input(0)?), [n.axis(-1)? as isize]);
    let norm = match n.int("p", 2)? {
        1 => x.abs().reduce_sum(&over),
        2 => (x * x).reduce_sum(&over).sqrt(),
        p => return Err(format!("`p` is {p}, not 1 or 2")),
    };
    let norm = kept(norm, x, &over);
    Ok(converted(x / norm.ne(0).select(norm, 1), n.shape(0)?.element_type()))
}

pub fn local_response<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, size, channels) = (widened(n.input(0)?), n.count("size", None)?, n.place(1)?);
    let mut window = vec![WindowDim::of_size(1); x.rank()];
    let (padding_low, padding_high) = ((size as i64 - 1) / 2, size as i64 / 2);
    window[channels] = WindowDim { padding_low, padding_high, ..WindowDim::of_size(size) };
    let squares = (x * x).reduce_window(0, &window, |a, b| a + b);
    let base = n.float("bias", 1.0)? + n.float("alpha", 1e-4)? / size as f64 * squares;
    Ok(converted(x / base.pow(n.float("beta", 0.75)?), n.shape(0)?.element_type()))
}
