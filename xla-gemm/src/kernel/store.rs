//! The way of a row of sums into the destination.

use half::{bf16, f16};

use super::vector::Rearrange;
use crate::element::Lane;
use crate::params::RowChannels;
use crate::{Accumulation, Accumulator, Element, ElementType, MulParams};

/// The arguments of [`MulParams::apply`].
pub struct Steps<'a, T> {
    pub params: &'a MulParams<'a, T>,
    pub channels: RowChannels,
    pub destination: ElementType,
    pub zero_point: i32,
}

#[inline(always)]
pub fn apply<T: Accumulator>(steps: &Steps<'_, T>, sums: &mut [T]) {
    steps.params.apply(sums, steps.channels, steps.destination, steps.zero_point);
}

/// Adds to each sum a term of its own, and one that they share.
#[inline(always)]
pub fn add<T: Lane>(sums: &mut [T], terms: &[T], shared: T) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = sum.plus(term.plus(shared));
    }
}

pub struct Store<'a, T> {
    pub values: &'a [T],
    pub target: *mut u8,
    pub element: ElementType,
    /// Where each value goes, unless they are adjacent from `target` on.
    pub offsets: Option<&'a [isize]>,
    /// With one, the elements have the values' type.
    pub accumulation: Option<Accumulation>,
}

/// # Safety
/// Each place must be valid, and this thread's alone.
#[inline(always)]
pub unsafe fn store<V: Rearrange>(store: &Store<'_, V::Lane>) {
    use ElementType::*;
    // SAFETY: the caller keeps the same contract.
    unsafe {
        match store.accumulation {
            Some(Accumulation::Add) => return combine(store, Lane::plus),
            Some(Accumulation::Subtract) => return combine(store, Lane::minus),
            None => {}
        }
        match (V::Lane::TYPE, store.element) {
            (I32, U8) => store_as::<V, u8>(store),
            (I32, I8) => store_as::<V, i8>(store),
            (I32, I16) => store_as::<V, i16>(store),
            (I32, I32) => store_as::<V, i32>(store),
            (F32, F16) => store_as::<V, f16>(store),
            (F32, Bf16) => store_as::<V, bf16>(store),
            (F32 | F64, F32) => store_as::<V, f32>(store),
            (F32 | F64, F64) => store_as::<V, f64>(store),
            _ => unreachable!("`Context::mul` checked the types"),
        }
    }
}

#[inline(always)]
unsafe fn combine<T: Lane>(store: &Store<'_, T>, op: impl Fn(T, T) -> T) {
    let target = store.target.cast::<T>();
    // SAFETY: the caller checked each place.
    unsafe {
        if let Some(offsets) = store.offsets {
            for (&value, &offset) in store.values.iter().zip(offsets) {
                *target.offset(offset) = op(*target.offset(offset), value);
            }
        } else {
            let row = std::slice::from_raw_parts_mut(target, store.values.len());
            for (element, &value) in row.iter_mut().zip(store.values) {
                *element = op(*element, value);
            }
        }
    }
}

#[inline(always)]
unsafe fn store_as<V: Rearrange, D: Element>(store: &Store<'_, V::Lane>) {
    let target = store.target.cast::<D>();
    // SAFETY: the caller checked each place.
    unsafe {
        if let Some(offsets) = store.offsets {
            for (&value, &offset) in store.values.iter().zip(offsets) {
                *target.offset(offset) = D::convert(value);
            }
        } else {
            // The compiler makes vectors of the other conversions by itself.
            let vectors =
                if D::TYPE == ElementType::F16 { store.values.len() / V::LANES } else { 0 };
            for at in (0..vectors).map(|index| index * V::LANES) {
                V::load(store.values.as_ptr().add(at)).narrow(target.add(at).cast());
            }
            let done = vectors * V::LANES;
            for (index, &value) in store.values[done..].iter().enumerate() {
                *target.add(done + index) = D::convert(value);
            }
        }
    }
}
