//! Operators on each element alone that take more than a line.

use xla_builder::ElementType::{self, F8E8M0FNU, F64};
use xla_builder::{Dims, Value};

use super::{aligned, along, converted, from_end, widened};
use crate::site::Site;
use crate::{Result, ensure};

/// The first two inputs, ready to be broadcast.
pub fn pair<'b>(n: &Site<'_, 'b>) -> Result<[Value<'b>; 2]> {
    let (a, mut b) = (n.input(0)?, n.input(1)?);
    if let Some(axis) = n.optional_int("axis")?.filter(|_| n.node.opset < 7) {
        let after = a.rank().saturating_sub(from_end(axis, a.rank())? + b.rank());
        b = b.reshape(&[b.dims(), Dims::from_elem(1, after)].concat());
    }
    Ok(aligned([a, b]))
}

pub fn fold<'b>(
    n: &Site<'_, 'b>,
    combine: fn(Value<'b>, Value<'b>) -> Value<'b>,
) -> Result<Value<'b>> {
    let step = |all, next| {
        let [all, next] = aligned([all, next]);
        combine(all, next)
    };
    Ok(n.all(1)?.into_iter().fold(n.input(0)?, step))
}

pub fn choose<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [condition, a, b] = aligned([n.input(0)?, n.input(1)?, n.input(2)?]);
    Ok(condition.select(a, b))
}

pub fn softplus(x: Value<'_>) -> Value<'_> {
    let wide = widened(x);
    converted(
        wide.gt(0).select(wide + (-wide).exp().log1p(), wide.min(0).exp().log1p()),
        x.element_type(),
    )
}

/// The function of this name, with these parameters or its own defaults. Recurrent layers name theirs too.
pub fn activate<'b>(
    name: &str,
    x: Value<'b>,
    alpha: Option<f64>,
    beta: Option<f64>,
) -> Result<Value<'b>> {
    let or = |given: Option<f64>, default: f32| given.unwrap_or(default.into());
    // The exponential of a large number would make the slope of the other branch NaN.
    let below_zero = |x: Value<'b>| x.min(0).expm1();
    Ok(match &*name.to_ascii_lowercase() {
        "affine" => or(alpha, 1.0) * x + or(beta, 0.0),
        "celu" => x.gt(0).select(x, or(alpha, 1.0) * (x.min(0) / or(alpha, 1.0)).expm1()),
        "elu" => x.gt(0).select(x, or(alpha, 1.0) * below_zero(x)),
        "hardsigmoid" => (or(alpha, 0.2) * x + or(beta, 0.5)).clamp(0, 1),
        "leakyrelu" => x.gt(0).select(x, or(alpha, 0.01) * x),
        "relu" => x.relu(),
        "scaledtanh" => or(alpha, 1.0) * (or(beta, 1.0) * x).tanh(),
        "selu" => or(beta, 1.050_701) * x.gt(0).select(x, or(alpha, 1.673_263_2) * below_zero(x)),
        "sigmoid" => x.logistic(),
        "softplus" => softplus(x),
        "softsign" => x / (1 + x.abs()),
        "swish" => x * (or(alpha, 1.0) * x).logistic(),
        "tanh" => x.tanh(),
        "thresholdedrelu" => x.gt(or(alpha, 1.0)).select(x, 0),
        _ => return Err(format!("the activation {} is not known", crate::quoted(name))),
    })
}

pub fn activation<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (name, x) = (&*n.node.op_type, n.input(0)?);
    let wide = if x.element_type().is_float() { widened(x) } else { x.convert(F64) };
    let y = if name == "Shrink" {
        let (bias, limit) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
        wide.lt(-limit).select(wide + bias, wide.gt(limit).select(wide - bias, 0))
    } else {
        let second = if name == "Selu" { "gamma" } else { "beta" };
        activate(name, wide, n.optional_float("alpha")?, n.optional_float(second)?)?
    };
    Ok(converted(y, x.element_type()))
}

pub fn gelu<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    Ok(if n.choice("approximate", &["none", "tanh"])? == "tanh" { x.gelu_tanh() } else { x.gelu() })
}

pub fn gated<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (gate, x) = (widened(n.input(0)?), n.input(1)?);
    let gate = match (&*n.node.op_type, n.choice("approximate", &["none", "tanh"])?) {
        ("SwiGLU", _) => activate("swish", gate, n.optional_float("alpha")?, None)?,
        (_, "tanh") => gate.gelu_tanh(),
        _ => gate.gelu(),
    };
    Ok(converted(gate * widened(x), x.element_type()))
}

pub fn parametric_relu<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [x, slope] = match (n.input(0)?, n.input(1)?) {
        (x, slope) if n.node.opset < 7 && slope.rank() == 1 && x.rank() > 1 => {
            [x, along(slope, x, 1)]
        }
        (x, slope) => aligned([x, slope]),
    };
    Ok(x.gt(0).select(x, slope * x))
}

/// If the bounds cross, the upper one wins.
pub fn clip<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let bound = |name, position| {
        let given = n.optional_float(name)?.map(|bound| x.scalar_like(bound));
        Ok::<_, String>(n.optional(position).map(|bound| bound.reshape(&[])).or(given))
    };
    let x = bound("min", 1)?.map_or(x, |low| x.max(low));
    Ok(bound("max", 2)?.map_or(x, |high| x.min(high)))
}

pub fn modulo<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [a, b] = pair(n)?;
    let rest = a % b;
    if n.flag("fmod", false)? {
        return Ok(rest);
    }
    Ok((rest.ne(0) & rest.lt(0).ne(b.lt(0))).select(rest + b, rest))
}

pub fn power<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [x, y] = pair(n)?;
    let (ty, is_scalar) =
        (x.element_type(), y.rank() <= x.rank() && n.shape(1)?.element_count() == 1);
    Ok(
        match n.known(1).filter(|_| is_scalar).and_then(|y| y.scalars().next()).map(|y| y.to_f64())
        {
            Some(2.0) => x * x,
            Some(3.0) => converted(widened(x) * widened(x) * widened(x), ty),
            _ if ty == y.element_type() || (ty.is_integer() && y.element_type().is_integer()) => {
                x.pow(converted(y, ty))
            }
            _ => x.convert(F64).pow(y.convert(F64)).convert(ty),
        },
    )
}

pub fn is_infinite<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = widened(n.input(0)?);
    let is = |name, infinity: f64| Ok::<_, String>(x.eq(infinity) & n.flag(name, true)?);
    Ok(is("detect_positive", f64::INFINITY)? | is("detect_negative", f64::NEG_INFINITY)?)
}

pub fn cast<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    cast_to(n, n.input(0)?, n.element_type("to")?.ok_or("its attribute `to` is missing")?)
}

pub fn cast_like<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    cast_to(n, n.input(0)?, n.shape(1)?.element_type())
}

/// The floats of a byte or less saturate, unless an attribute says otherwise.
pub fn cast_to<'b>(n: &Site<'_, 'b>, x: Value<'b>, ty: ElementType) -> Result<Value<'b>> {
    ensure!(ty != F8E8M0FNU || x.element_type() == ty, "a cast to {ty} is not supported");
    let saturates = n.flag("saturate", true)? && ty.bit_width() <= 8;
    let Some(format) = ty.float_format().filter(|_| saturates) else { return Ok(converted(x, ty)) };
    let largest = format.decode(format.max_finite_bits());
    let x = if x.element_type().is_float() { widened(x) } else { x.convert(F64) };
    Ok(x.clamp(-largest, largest).convert(ty))
}

pub fn dropout<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    n.optional_int("seed")?;
    if n.is_zero(2) || (n.has(1) && n.is_zero(1)) {
        let ty = if n.node.opset < 10 { x.element_type() } else { ElementType::Pred };
        return Ok(vec![x, n.b.full(ty, &x.dims(), 1)]);
    }
    Err("training mode is not supported".into())
}
