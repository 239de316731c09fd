//! Combines the members' arrays, element by element, from the first to the last.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use xla_hlo::BinaryOp::{self, Add, And, Maximum, Minimum, Multiply, Or, Xor};
use xla_hlo::ElementType::{self, *};
use xla_literal::math::real;
use xla_literal::{bf16, f16};

/// The totals of this many elements stay in the nearest cache.
const BLOCK: usize = 1024;

/// The op and type are those of a verified exchange.
pub(super) fn fold(op: BinaryOp, ty: ElementType, terms: &[&[u8]], total: &mut [u8]) {
    macro_rules! by {
        ($T:ty, $op:expr) => {
            in_blocks::<$T, $T>(terms, total, |x| x, |x| x, $op)
        };
    }
    macro_rules! floats {
        ($T:ty as $Wide:ty, $widen:expr, $narrow:expr) => {
            match op {
                Add => in_blocks::<$T, $Wide>(terms, total, $widen, $narrow, |a, b| a + b),
                Multiply => in_blocks::<$T, $Wide>(terms, total, $widen, $narrow, |a, b| a * b),
                _ => {
                    let extreme = if op == Maximum { real::maximum } else { real::minimum };
                    in_blocks::<$T, $Wide>(terms, total, $widen, $narrow, |a, b| {
                        extreme(a.into(), b.into()) as $Wide
                    })
                }
            }
        };
    }
    macro_rules! integers {
        ($Unsigned:ty, $Signed:ty) => {
            match (op, ty.is_signed()) {
                (Add, _) => by!($Unsigned, <$Unsigned>::wrapping_add),
                (Multiply, _) => by!($Unsigned, <$Unsigned>::wrapping_mul),
                (Maximum, true) => by!($Signed, Ord::max),
                (Maximum, false) => by!($Unsigned, Ord::max),
                (_, true) => by!($Signed, Ord::min),
                (_, false) => by!($Unsigned, Ord::min),
            }
        };
    }
    match (op, ty.real_type()) {
        _ if total.is_empty() => {}
        (And, _) | (Multiply | Minimum, Pred) => by!(u8, |a, b| a & b),
        (Or, _) | (Add | Maximum, Pred) => by!(u8, |a, b| a | b),
        (Xor, _) => by!(u8, |a, b| a ^ b),
        (_, F64) => floats!(f64 as f64, |x| x, |x| x),
        (_, F32) => floats!(f32 as f32, |x| x, |x| x),
        (_, F16) => floats!(f16 as f32, f16::to_f32, f16::from_f32),
        (_, BF16) => floats!(bf16 as f32, bf16::to_f32, bf16::from_f32),
        (_, S8 | U8) => integers!(u8, i8),
        (_, S16 | U16) => integers!(u16, i16),
        (_, S32 | U32) => integers!(u32, i32),
        (_, S64 | U64) => integers!(u64, i64),
        _ => unreachable!("the verifier refuses to combine {ty} by {}", op.name()),
    }
}

fn in_blocks<T: Pod, Wide: Pod>(
    terms: &[&[u8]],
    total: &mut [u8],
    widen: impl Fn(T) -> Wide,
    narrow: impl Fn(Wide) -> T,
    combine: impl Fn(Wide, Wide) -> Wide,
) {
    let [first, middle @ .., last] = terms else { return total.copy_from_slice(terms[0]) };
    let mut running = [Wide::zeroed(); BLOCK];
    for (number, total) in cast_slice_mut::<u8, T>(total).chunks_mut(BLOCK).enumerate() {
        let (start, size) = (number * BLOCK, total.len());
        let block = |term| cast_slice::<u8, T>(term)[start..start + size].iter().map(|&x| widen(x));
        if middle.is_empty() {
            total
                .iter_mut()
                .zip(block(first).zip(block(last)))
                .for_each(|(to, (a, b))| *to = narrow(combine(a, b)));
            continue;
        }
        running.iter_mut().zip(block(first)).for_each(|(to, x)| *to = x);
        for term in middle {
            running.iter_mut().zip(block(term)).for_each(|(to, x)| *to = combine(*to, x));
        }
        total
            .iter_mut()
            .zip(running.iter().zip(block(last)))
            .for_each(|(to, (&a, b))| *to = narrow(combine(a, b)));
    }
}
