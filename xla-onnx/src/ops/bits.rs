//! Operators on the bits of integers.

use xla_builder::ElementType::{U8, U64};
use xla_builder::{Literal, PadDim, Value};

use super::elementwise::pair;
use crate::site::{Site, to_size};
use crate::{Result, ensure};

pub fn bit_cast<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (x, ty) = (n.input(0)?, n.element_type("to")?.ok_or("its attribute `to` is missing")?);
    let is_flag = |ty| ty == xla_builder::ElementType::Pred;
    let x = if is_flag(x.element_type()) { x.convert(U8) } else { x };
    let bits = if is_flag(ty) { U8 } else { ty };
    ensure!(
        bits.bit_width() == x.element_type().bit_width(),
        "{} and {ty} differ in width",
        x.shape()
    );
    Ok(x.bitcast_convert(bits).convert(ty))
}

pub fn shift<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let [x, amount] = pair(n)?;
    Ok(if n.choice("direction", &["LEFT", "RIGHT"])? == "LEFT" { x << amount } else { x >> amount })
}

/// Codes are the digits of groups, whose bits lie end to end in words.
struct Packing {
    radix: u64,
    group: usize,
    group_bits: usize,
}

impl Packing {
    fn new(n: &Site<'_, '_>) -> Result<Self> {
        let (radix, group) = match n.optional_int("bits")? {
            Some(bits) => (1 << bits.clamp(0, 9), 1),
            None => (n.size("radix", None)? as u64, n.count("group_size", None)?),
        };
        let values = radix.checked_pow(group as u32).filter(|_| (2..=256).contains(&radix));
        let values = values.ok_or("its codes or groups have too few or too many values")?;
        Ok(Self { radix, group, group_bits: (values - 1).ilog2() as usize + 1 })
    }
}

pub fn pack<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (Packing { radix, group, group_bits }, axis) = (Packing::new(n)?, n.axis(-1)? as isize);
    let ty = n.element_type("output_type")?.unwrap_or(U8);
    let groups = joined(n.input(0)?.convert(U64).swap_axes(axis, -1), radix, group);
    let words = joined(digits(groups, 2, group_bits), 2, ty.bit_width().min(64) as usize);
    Ok(words.swap_axes(axis, -1).convert(ty))
}

pub fn unpack<'b>(n: &Site<'_, 'b>) -> Result<Value<'b>> {
    let (Packing { radix, group, group_bits }, axis) = (Packing::new(n)?, n.axis(-1)? as isize);
    let (words, count) = (n.input(0)?, to_size(n.integer(1)?)?);
    let word_bits = words.element_type().bit_width().min(64) as usize;
    let bits = digits(words.convert(U64).swap_axes(axis, -1), 2, word_bits);
    let groups = joined(bits.slice_axis(-1, 0..count.div_ceil(group) * group_bits), 2, group_bits);
    Ok(digits(groups, radix, group).slice_axis(-1, 0..count).swap_axes(axis, -1).convert(U8))
}

fn powers<'b>(like: Value<'b>, radix: u64, count: usize) -> Value<'b> {
    let powers: Vec<_> = (0..count as u32).map(|i| radix.pow(i)).collect();
    like.builder().constant(Literal::vector(&powers)).broadcast_like(like)
}

/// Each number in a row becomes `count` digits, the least first.
fn digits(rows: Value<'_>, radix: u64, count: usize) -> Value<'_> {
    let (leading, length) = (&rows.dims()[..rows.rank() - 1], rows.size(-1));
    let spread = rows.expand_dims(-1).broadcast_to(&[leading, &[length, count]].concat());
    (spread / powers(spread, radix, count) % radix).reshape(&[leading, &[length * count]].concat())
}

/// The reverse. The last number may lack digits.
fn joined(rows: Value<'_>, radix: u64, count: usize) -> Value<'_> {
    let (leading, numbers) = (&rows.dims()[..rows.rank() - 1], rows.size(-1).div_ceil(count));
    let mut padding = vec![PadDim::default(); leading.len()];
    padding.push(PadDim { high: (numbers * count - rows.size(-1)) as i64, ..PadDim::default() });
    let grouped = rows.pad(0, &padding).reshape(&[leading, &[numbers, count]].concat());
    (grouped * powers(grouped, radix, count)).reduce_sum(&[-1])
}
