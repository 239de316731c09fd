//! Packing integers into rows or panels of `P`, of which `DEPTH` neighbours in depth share a lane.

use super::format::Pack;
use super::pack::is_run;
use super::vector::Vector;
use crate::element::Lane;
use crate::{Element, ElementType};

const PANEL: usize = i32::PANEL;

macro_rules! for_integer_source {
    ($function:ident($pack:expr)) => {
        match $pack.element {
            ElementType::U8 => $function::<V, u8, P, DEPTH>($pack),
            ElementType::I8 => $function::<V, i8, P, DEPTH>($pack),
            ElementType::I16 if DEPTH == 2 => $function::<V, i16, P, DEPTH>($pack),
            _ => unreachable!("the kernel was chosen for the types"),
        }
    };
}

/// # Safety
/// As for [`super::pack::rows`].
#[inline(always)]
pub unsafe fn rows<V: Vector, P: Element, const DEPTH: usize>(pack: &Pack<'_>) {
    // SAFETY: the caller keeps the same contract.
    unsafe { for_integer_source!(rows_of(pack)) }
}

/// # Safety
/// As for [`super::pack::panels`].
#[inline(always)]
pub unsafe fn panels<V: Vector, P: Element, const DEPTH: usize>(pack: &Pack<'_>) {
    // SAFETY: the caller keeps the same contract.
    unsafe { for_integer_source!(panels_of(pack)) }
}

#[inline(always)]
fn shifted<S: Element, P: Element>(value: S, shift: i32) -> P {
    P::convert(value.to_i32() - shift)
}

#[inline(always)]
unsafe fn rows_of<V: Vector, S: Element, P: Element, const DEPTH: usize>(pack: &Pack<'_>) {
    let Pack { lines, depth, shift, .. } = *pack;
    let is_contiguous = is_run(depth);
    for (index, &line) in lines.iter().enumerate() {
        // SAFETY: the caller checked each row of both sides.
        unsafe {
            let from = pack.source.cast::<S>().offset(line);
            V::prefetch(from.wrapping_offset(lines.get(index + 4).map_or(0, |next| next - line)));
            let to = pack.target.add(index * pack.stride).cast::<P>();
            let to =
                std::slice::from_raw_parts_mut(to, depth.len().next_multiple_of(DEPTH * PANEL));
            if is_contiguous && let Some(&first) = depth.first() {
                let from = std::slice::from_raw_parts(from.offset(first), depth.len());
                for (to, &value) in to.iter_mut().zip(from) {
                    *to = shifted(value, shift);
                }
            } else {
                for (to, &offset) in to.iter_mut().zip(depth) {
                    *to = shifted(*from.offset(offset), shift);
                }
            }
            to[depth.len()..].fill(P::zeroed());
        }
    }
}

#[inline(always)]
unsafe fn panels_of<V: Vector, S: Element, P: Element, const DEPTH: usize>(pack: &Pack<'_>) {
    let Pack { depth, shift, .. } = *pack;
    let source = pack.source.cast::<S>();
    for (panel, lines) in pack.lines.chunks(PANEL).enumerate() {
        let is_whole_run = lines.len() == PANEL && is_run(lines);
        for (step, offsets) in depth.chunks(DEPTH).enumerate() {
            // SAFETY: the caller checked both sides, and whole lines are read only from runs.
            unsafe {
                let target = pack.target.add(panel * pack.stride + step * 64);
                if is_whole_run && let Some(offsets) = offsets.first_chunk::<DEPTH>() {
                    let rows = offsets.map(|at| source.offset(at + lines[0]).cast::<[S; PANEL]>());
                    rows.iter().for_each(|row| V::prefetch(row.wrapping_add(4)));
                    let rows = rows.map(|row| *row);
                    for (lane, to) in (*target.cast::<[[P; DEPTH]; PANEL]>()).iter_mut().enumerate()
                    {
                        for (to, row) in to.iter_mut().zip(&rows) {
                            *to = shifted(row[lane], shift);
                        }
                    }
                    continue;
                }
                target.write_bytes(0, 64);
                for (to, line) in (*target.cast::<[[P; DEPTH]; PANEL]>()).iter_mut().zip(lines) {
                    for (to, offset) in to.iter_mut().zip(offsets) {
                        *to = shifted(*source.offset(line + offset), shift);
                    }
                }
            }
        }
    }
}
