//! Quantised operators. A pair of positions is that of an operand and that of its zero point.

use xla_builder::ElementType::{self, F32, S16, S32, U8};
use xla_builder::{DotDims, Literal, Value};

use super::convolution::{biased, convolve};
use super::elementwise::cast_to;
use super::{aligned, along, axes, converted, repeated, widened};
use crate::Result;
use crate::site::Site;

/// A scale or zero point for each element of `x`: there is one in all, one along the axis, or one for each block.
fn spread<'b>(n: &Site<'_, 'b>, position: usize, x: Value<'b>) -> Result<Value<'b>> {
    let (axis, block) = (n.axis(1), n.size("block_size", Some(0))?);
    Ok(if n.shape(position)?.element_count() == 1 {
        n.input(position)?.reshape(&[])
    } else if block == 0 {
        along(n.input(position)?, x, axis?)
    } else {
        let (dimension, blocks) = (axis?, n.like_first(position)?);
        repeated(blocks, dimension, block)
            .slice_axis(dimension as isize, 0..x.size(dimension as isize))
    })
}

/// Rounds, adds the zero point, and saturates.
fn to_integers<'b>(steps: Value<'b>, zero: Option<Value<'b>>, ty: ElementType) -> Value<'b> {
    let (lowest, highest) = ty.integer_range().unwrap_or_default();
    let steps = steps.round_ties_even();
    let steps = zero.map_or(steps, |zero| steps + converted(zero, steps.element_type()));
    steps.clamp(lowest as f64, highest as f64).convert(ty)
}

pub fn quantize<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, stated) = (n.input(0)?, n.element_type("output_dtype")?);
    let ty = n.shape(2).ok().map(|zero| zero.element_type()).or(stated).unwrap_or(U8);
    let scale = spread(n, 1, x)?;
    let own = Some(scale.element_type()).filter(|ty| ty.is_float() && ty.bit_width() >= 16);
    let precision = n.element_type("precision")?.or(own).unwrap_or(F32);
    let steps = widened(converted(x, precision) / converted(scale, precision));
    let zero = if n.is_zero(2) { None } else { Some(spread(n, 2, x)?) };
    if ty.is_float() {
        return cast_to(
            n,
            zero.map_or(steps, |zero| steps + zero.convert(steps.element_type())),
            ty,
        );
    }
    Ok(to_integers(steps, zero, ty))
}

pub fn dequantize<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let x = n.input(0)?;
    let (mut steps, scale) = (x.convert(F32), spread(n, 1, x)?);
    if !n.is_zero(2) {
        steps -= spread(n, 2, x)?.convert(F32);
    }
    let ty = n.element_type("output_dtype")?.unwrap_or(scale.element_type());
    Ok(converted(steps * converted(scale, F32), ty))
}

pub fn quantize_dynamically<'b>(n: &Site<'_, 'b>) -> Result<Vec<Value<'b>>> {
    let x = n.input(0)?;
    let all = axes(0..x.rank());
    let (low, high) = (x.reduce_min(&all).min(0), x.reduce_max(&all).max(0));
    let scale = high.ne(low).select((high - low) / 255, 1);
    let zero = to_integers(-low / scale, None, U8);
    Ok(vec![to_integers(x / scale, Some(zero), U8), scale, zero])
}

/// What an input has for each row of a left operand: a vector becomes a column.
fn by_row(x: Value<'_>) -> Value<'_> {
    if x.rank() == 1 { x.expand_dims(1) } else { x }
}

/// The bytes are multiplied as they are, and the zero points are made up for by the sums of rows and columns.
pub fn product<'b>(n: &Site<'_, 'b>, left: [usize; 2], right: [usize; 2]) -> Result<Value<'b>> {
    let (a, b) = (n.at_least(left[0], 1)?, n.at_least(right[0], 1)?);
    let is_transposed = n.node.op_type == "Gemm" && n.flag("transB", false)?;
    let b = if is_transposed { b.swap_axes(0, 1) } else { b };
    let (is_row, is_column) = (a.rank() == 1, b.rank() == 1);
    let (a, b) =
        (if is_row { a.expand_dims(0) } else { a }, if is_column { b.expand_dims(1) } else { b });
    let less = |y: Value<'b>, first: Value<'b>, second: Value<'b>| {
        let [y, first, second] = aligned([y, first, second]);
        y - first * second
    };
    let dims = DotDims { contracting: &[(a.rank() - 1, 0)], batch: &[], result_type: Some(S32) };
    let (wide_a, wide_b) = (a.convert(S32), b.convert(S32));
    let mut y = if b.rank() == 2 { a.dot_general(b, dims) } else { wide_a.matmul(wide_b) };
    let mut row_sums = wide_a.reduce_sum(&[-1]).expand_dims(-1);
    if !n.is_zero(left[1]) {
        let zero = by_row(n.input(left[1])?.convert(S32));
        let column_sums = weight_sums(n, right[0], is_transposed);
        y = less(y, zero, column_sums.unwrap_or_else(|| wide_b.reduce_sum(&[-2])).expand_dims(-2));
        row_sums = less(row_sums, zero, zero.scalar_like(a.size(-1) as u64));
    }
    if !n.is_zero(right[1]) {
        y = less(y, n.input(right[1])?.convert(S32), row_sums);
    }
    let y = if is_row { y.squeeze(-2) } else { y };
    Ok(if is_column { y.squeeze(-1) } else { y })
}

/// For each output, the sum of the stored bytes that go into it. Outputs are the first dimension, or else the last.
/// Summing them in each run would take as long as multiplying a few rows by them.
fn weight_sums<'b>(n: &Site<'_, 'b>, position: usize, outputs_first: bool) -> Option<Value<'b>> {
    fn of<T: Copy + Into<i32>>(elements: &[T], outputs: usize, outputs_first: bool) -> Literal {
        let add = |sum: i32, &x: &T| sum.wrapping_add(x.into());
        let mut sums = vec![0i32; outputs];
        if outputs_first {
            let rows = elements.chunks(elements.len() / outputs);
            sums.iter_mut().zip(rows).for_each(|(sum, row)| *sum = row.iter().fold(0, add));
        } else {
            for row in elements.chunks(outputs) {
                sums.iter_mut().zip(row).for_each(|(sum, x)| *sum = add(*sum, x));
            }
        }
        Literal::vector(&sums)
    }
    let weights = n.stored(position).filter(|weights| !weights.bytes().is_empty())?;
    let outputs = match *weights.dims() {
        [outputs, _, ..] if outputs_first => outputs,
        [_, outputs] => outputs,
        _ => return None,
    };
    let sums = match (weights.as_slice::<i8>(), weights.as_slice::<u8>()) {
        (Ok(signed), _) => n.node.memo.get_or_init(|| of(signed, outputs, outputs_first)),
        (_, Ok(unsigned)) => n.node.memo.get_or_init(|| of(unsigned, outputs, outputs_first)),
        _ => return None,
    };
    Some(n.b.constant(sums.clone()))
}

pub fn convolution<'b>(
    n: &Site<'_, 'b>,
    input: [usize; 2],
    kernel: [usize; 2],
) -> Result<Value<'b>> {
    let centred = |[position, zero]: [usize; 2]| {
        let x = n.at_least(position, 3)?;
        if n.is_zero(zero) {
            return Ok::<_, String>(x);
        }
        Ok(x.convert(S16) - along(n.input(zero)?.convert(S16), x, 0))
    };
    if !n.is_zero(input[1])
        && n.is_zero(kernel[1])
        && let Some(sums) = weight_sums(n, kernel[0], true)
    {
        // Padded with its zero point, the input stays bytes, and every result is off by the same.
        let zero = n.input(input[1])?.reshape(&[]);
        let y = convolve(n, n.input(input[0])?, Some(zero), n.input(kernel[0])?, S32)?;
        return Ok(y - (zero.convert(S32) * sums).broadcast_like(y));
    }
    convolve(n, centred(input)?, None, centred(kernel)?, S32)
}

/// Scales sums by the scales of both operands and of the result, which are inputs 1, 4 and 6.
fn requantized<'b>(n: &Site<'_, 'b>, sums: Value<'b>) -> Result<Value<'b>> {
    let scale = |position| Ok::<_, String>(converted(n.input(position)?, F32));
    let zero = n.input(7)?;
    let rows = |x: Value<'b>| {
        if x.dims().iter().all(|&size| size == 1) { x.reshape(&[]) } else { by_row(x) }
    };
    let [sums, left, right, own, zero] =
        aligned([sums.convert(F32), rows(scale(1)?), scale(4)?, rows(scale(6)?), rows(zero)]);
    Ok(to_integers(sums * (left * right / own), Some(zero), zero.element_type()))
}

pub fn linear_product<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    requantized(n, product(n, [0, 2], [3, 5])?)
}

pub fn linear_convolution<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    requantized(n, biased(n, convolution(n, [0, 2], [3, 5])?, 8))
}

/// What [`integer_products`](crate::integer_products) makes of a float product.
pub fn scaled_product<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let sums = if n.node.op_type == "Conv" { convolution } else { product }(n, [0, 2], [3, 5])?;
    let scales = n.input(1)?.reshape(&[]) * n.input(4)? * n.float("alpha", 1.0)?;
    let y = sums.convert(F32) * scales.broadcast_like(sums);
    Ok(match (n.optional(6), n.float("beta", 1.0)?) {
        (None, _) | (_, 0.0) => y,
        (Some(bias), beta) => y + (bias * beta).broadcast_like(y),
    })
}
