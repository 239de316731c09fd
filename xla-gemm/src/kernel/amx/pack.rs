//! Packing into tiles, and noting how large and how small the floats in them are.

use std::arch::x86_64::*;

use super::TILE;
use crate::kernel::x86::square::{Reader, Square};
use crate::kernel::{Extent, Pack};
use crate::{Element, ElementType};

/// Packs `bf16` or bytes, one tile for each step.
///
/// # Safety
/// The source must be valid as described, and the target and extents for every padded group.
#[target_feature(enable = "avx512bw,avx512vl")]
pub unsafe fn whole<P: Element, const BY_LINE: bool>(pack: &Pack<'_>) {
    let reader = Reader::new(pack, P::TYPE, BY_LINE);
    // SAFETY: the caller checked both sides.
    reader.for_each(64 / size_of::<P>(), |group, step, lines, depth| unsafe {
        let target = pack.target.add(group * pack.stride + step * TILE);
        reader.copy(&Square { lines, depth, target, stride: 64, count: 16 });
        if P::TYPE == ElementType::Bf16 {
            note(pack, group, step, extent_of_words(&*target.cast()));
        }
    });
}

/// Packs floats as three tiles of pieces for each step. Any order of the 32 depths in a step will do
/// if both operands agree, so `k` shares a lane with `k + 16`, which needs no shuffle.
///
/// # Safety
/// As for [`whole`].
#[target_feature(enable = "avx512bw,avx512vl")]
pub unsafe fn pieces<const BY_LINE: bool>(pack: &Pack<'_>) {
    let reader = Reader::new(pack, ElementType::F32, BY_LINE);
    // SAFETY: the caller checked both sides.
    reader.for_each(32, |group, step, lines, depth| unsafe {
        // Such a group will not be multiplied, and cutting tiny numbers is slow.
        let is_ordinary = || (*pack.extents.add(group)).is_ordinary(3);
        if step > 0 && !is_ordinary() {
            return;
        }
        let tiles = pack.target.add(group * pack.stride + step * 3 * TILE);
        let (first, second) = depth.split_at(depth.len().min(16));
        for (depth, target) in [(first, tiles), (second, tiles.add(TILE))] {
            match depth {
                [] => target.write_bytes(0, TILE),
                _ => reader.copy(&Square { lines, depth, target, stride: 64, count: 16 }),
            }
        }
        note(pack, group, step, extent_of_floats(&*tiles.cast()));
        if is_ordinary() {
            cut(&mut *tiles.cast());
        }
    });
}

#[inline(always)]
unsafe fn note(pack: &Pack<'_>, group: usize, step: usize, extent: Extent) {
    // SAFETY: the caller checked the group, whose first step comes before its others.
    let noted = unsafe { &mut *pack.extents.add(group) };
    *noted = if step == 0 { extent } else { noted.join(extent) };
}

/// Turns two squares of `f32` into three tiles of pieces.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn cut(tiles: &mut [[__m512; 16]; 3]) {
    let high_half = _mm512_set1_epi32(!0xffff);
    for row in 0..16 {
        let (mut low, mut high) = (tiles[0][row], tiles[1][row]);
        for tile in &mut *tiles {
            let low_piece = _mm512_and_si512(_mm512_castps_si512(low), high_half);
            let high_piece = _mm512_and_si512(_mm512_castps_si512(high), high_half);
            let both = _mm512_or_si512(_mm512_srli_epi32::<16>(low_piece), high_piece);
            tile[row] = _mm512_castsi512_ps(both);
            low = _mm512_sub_ps(low, _mm512_castsi512_ps(low_piece));
            high = _mm512_sub_ps(high, _mm512_castsi512_ps(high_piece));
        }
    }
}

// Doubling a float's bits drops its sign. Taking one from that makes zero the largest number.

#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn extent_of_floats(vectors: &[__m512i; 32]) -> Extent {
    let ones = _mm512_set1_epi32(-1);
    let (mut least, mut most) = (ones, _mm512_setzero_si512());
    for &vector in vectors {
        let doubled = _mm512_add_epi32(vector, vector);
        least = _mm512_min_epu32(least, _mm512_add_epi32(doubled, ones));
        most = _mm512_max_epu32(most, doubled);
    }
    extent(least, most)
}

#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn extent_of_words(vectors: &[__m512i; 16]) -> Extent {
    let ones = _mm512_set1_epi16(-1);
    let (mut least, mut most) = (ones, _mm512_setzero_si512());
    for &vector in vectors {
        let doubled = _mm512_add_epi16(vector, vector);
        least = _mm512_min_epu16(least, _mm512_add_epi16(doubled, ones));
        most = _mm512_max_epu16(most, doubled);
    }
    let least = _mm512_min_epu32(least, _mm512_slli_epi32::<16>(least));
    extent(least, _mm512_max_epu32(most, _mm512_slli_epi32::<16>(most)))
}

/// From the top byte of each lane.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn extent(least: __m512i, most: __m512i) -> Extent {
    let (least, most) = (_mm512_reduce_min_epu32(least), _mm512_reduce_max_epu32(most));
    Extent { lowest: (least >> 24) as u8, highest: (most >> 24) as u8 }
}
