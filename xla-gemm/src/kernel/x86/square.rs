//! Packing with AVX-512. Every format is made of squares of lanes, a cache line on each side.
//!
//! A square is read the way that the source runs, and transposed if the format runs the other way.
//! Each run of neighbours is one masked load, so edges and the patches of an image need no other path.

use std::arch::x86_64::*;

use half::{bf16, f16};

use crate::kernel::Pack;
use crate::kernel::pack::is_run;
use crate::{Element, ElementType};

/// Packs rows of `P`.
///
/// # Safety
/// As for [`crate::kernel::pack::rows`].
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
pub unsafe fn rows<P: Element>(pack: &Pack<'_>) {
    let reader = Reader::new(pack, P::TYPE, true);
    // SAFETY: the caller checked both sides.
    unsafe {
        if is_run(pack.depth) {
            return (reader.copy_lines)(pack);
        }
        reader.for_each(64 / size_of::<P>(), |group, step, lines, depth| {
            let target = pack.target.add(group * reader.side * pack.stride + step * 64);
            reader.copy(&Square { lines, depth, target, stride: pack.stride, count: lines.len() });
        });
    }
}

/// Packs panels of `P`.
///
/// # Safety
/// As for [`crate::kernel::pack::panels`].
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
pub unsafe fn panels<P: Element>(pack: &Pack<'_>) {
    let reader = Reader::new(pack, P::TYPE, false);
    // SAFETY: the caller checked both sides.
    reader.for_each(64 / size_of::<P>(), |group, step, lines, depth| unsafe {
        let target = pack.target.add(group * pack.stride + step * reader.side * 64);
        let count = depth.len().div_ceil(per_lane::<P>());
        reader.copy(&Square { lines, depth, target, stride: 64, count });
    });
}

/// Up to a square of a block, and where its first `count` vectors go.
pub struct Square<'a> {
    pub lines: &'a [isize],
    pub depth: &'a [isize],
    pub target: *mut u8,
    pub stride: usize,
    pub count: usize,
}

/// Reads the squares of one block.
pub struct Reader<'a> {
    pack: &'a Pack<'a>,
    copy: unsafe fn(&Reader<'_>, &Square<'_>),
    copy_lines: unsafe fn(&Pack<'_>),
    /// The lanes on a side.
    side: usize,
    reads_by_line: bool,
    transposes: bool,
    /// From an element to the one that is read a row of squares later.
    ahead: isize,
}

impl<'a> Reader<'a> {
    #[target_feature(enable = "avx512bw,avx512vl")]
    pub fn new(pack: &'a Pack<'a>, packed: ElementType, is_by_line: bool) -> Self {
        use ElementType::*;
        let new = match (pack.element, packed) {
            (F32, F32) => Self::of::<f32, f32>,
            (F16, F32) => Self::of::<f16, f32>,
            (Bf16, F32) => Self::of::<bf16, f32>,
            (F64, F64) => Self::of::<f64, f64>,
            (F32, F64) => Self::of::<f32, f64>,
            (Bf16, Bf16) => Self::of::<bf16, bf16>,
            (U8, U8) | (I8, I8) => Self::of::<i8, i8>,
            (U8, I8) | (I8, U8) => Self::of::<u8, i8>,
            _ => unreachable!("the kernel was chosen for the types"),
        };
        let (side, depth) = (64 / packed.bytes().max(4), 64 / packed.bytes());
        let runs = |offsets: &[isize], most: usize| {
            run_starts(&offsets[..offsets.len().min(most)]).count_ones() as usize
        };
        // A transposition takes about as long as reading three runs.
        let [by_line, across] = [runs(pack.depth, depth), runs(pack.lines, side) * (depth / side)];
        let reads_by_line = if is_by_line { by_line <= across + 3 } else { by_line + 3 < across };
        let (outer, count) = if reads_by_line { (pack.lines, side) } else { (pack.depth, depth) };
        let ahead =
            outer.get(1).map_or(0, |second| (second - outer[0]).wrapping_mul(count as isize));
        Self { side, reads_by_line, transposes: reads_by_line != is_by_line, ahead, ..new(pack) }
    }

    fn of<S: Element, P: Element>(pack: &'a Pack<'a>) -> Self {
        let (copy, copy_lines) = (copy::<S, P>, copy_lines::<S, P>);
        Self { pack, copy, copy_lines, side: 0, reads_by_line: true, transposes: false, ahead: 0 }
    }

    /// Visits each group of lines at each step of `depth`, in the order of the source.
    #[inline(always)]
    pub fn for_each(&self, depth: usize, mut visit: impl FnMut(usize, usize, &[isize], &[isize])) {
        let Pack { lines, depth: offsets, .. } = *self.pack;
        let (groups, steps) = (lines.len().div_ceil(self.side), offsets.len().div_ceil(depth));
        let (outers, inners) = if self.reads_by_line { (groups, steps) } else { (steps, groups) };
        for outer in 0..outers {
            for inner in 0..inners {
                let (group, step) =
                    if self.reads_by_line { (outer, inner) } else { (inner, outer) };
                let (lines, offsets) = (&lines[group * self.side..], &offsets[step * depth..]);
                let lines = &lines[..lines.len().min(self.side)];
                visit(group, step, lines, &offsets[..offsets.len().min(depth)]);
            }
        }
    }

    /// # Safety
    /// The square must be a part of the block that is not empty, and the target have room.
    #[inline(always)]
    pub unsafe fn copy(&self, square: &Square<'_>) {
        // SAFETY: the caller keeps the same contract.
        unsafe { (self.copy)(self, square) }
    }
}

/// A mask of `count` bits, from 1 to 64.
#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    u64::MAX >> (64 - count)
}

const fn per_lane<P>() -> usize {
    4usize.div_ceil(size_of::<P>())
}

const fn side<P>() -> usize {
    64 / size_of::<P>() / per_lane::<P>()
}

/// A bit for each of up to 64 offsets that does not follow on from the one before.
#[inline]
#[target_feature(enable = "avx512bw,avx512vl")]
fn run_starts(offsets: &[isize]) -> u64 {
    let (mut starts, mut first) = (1, 1);
    while first < offsets.len() {
        let mask = low_bits(offsets.len() - first) as __mmask8;
        // SAFETY: the mask keeps both loads within the slice.
        let steps = unsafe {
            let at = offsets.as_ptr().add(first).cast::<i64>();
            _mm512_sub_epi64(
                _mm512_maskz_loadu_epi64(mask, at),
                _mm512_maskz_loadu_epi64(mask, at.sub(1)),
            )
        };
        starts |=
            u64::from(_mm512_mask_cmpneq_epi64_mask(mask, steps, _mm512_set1_epi64(1))) << first;
        first += 8;
    }
    starts
}

/// The elements in `mask`, as a vector of `P`. Bytes that change type move by 128.
#[inline(always)]
unsafe fn load<S: Element, P: Element>(source: *const S, mask: u64) -> __m512i {
    // SAFETY: the caller checked the CPU and those elements.
    unsafe {
        match P::TYPE {
            ElementType::F32 => _mm512_castps_si512(widen_to_f32(source, mask as _)),
            ElementType::F64 => _mm512_castpd_si512(widen_to_f64(source, mask as _)),
            ElementType::Bf16 => _mm512_maskz_loadu_epi16(mask as _, source.cast()),
            _ if S::TYPE == P::TYPE => _mm512_maskz_loadu_epi8(mask, source.cast()),
            _ => {
                let bytes = _mm512_maskz_loadu_epi8(mask, source.cast());
                _mm512_maskz_add_epi8(mask, bytes, _mm512_set1_epi8(i8::MIN))
            }
        }
    }
}

/// Like [`load`], but puts each element in a lane of its own, at position `part` within it.
#[inline(always)]
unsafe fn load_spread<S: Element, P: Element>(source: *const S, mask: u64, part: usize) -> __m512i {
    // SAFETY: the caller checked the CPU and those elements.
    unsafe {
        let lanes = match size_of::<P>() {
            1 => {
                let bytes = _mm_maskz_loadu_epi8(mask as _, source.cast());
                let flip = _mm_set1_epi8(if S::TYPE == P::TYPE { 0 } else { i8::MIN });
                _mm512_maskz_cvtepu8_epi32(mask as _, _mm_xor_si128(bytes, flip))
            }
            2 => _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask as _, source.cast())),
            _ => return load::<S, P>(source, mask),
        };
        _mm512_sllv_epi32(lanes, _mm512_set1_epi32((8 * size_of::<P>() * part) as i32))
    }
}

/// Packs rows from lines that are each one run.
#[target_feature(enable = "avx512bw,avx512vl")]
unsafe fn copy_lines<S: Element, P: Element>(pack: &Pack<'_>) {
    let (width, depth) = (64 / size_of::<P>(), pack.depth.len());
    for (index, &line) in pack.lines.iter().enumerate() {
        // SAFETY: the caller checked both sides.
        unsafe {
            let from = pack.source.cast::<S>().offset(line + pack.depth[0]);
            let ahead =
                from.wrapping_offset(pack.lines.get(index + 4).map_or(0, |next| next - line));
            let to = pack.target.add(index * pack.stride).cast::<__m512i>();
            for step in 0..depth / width {
                _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(step * width).cast());
                *to.add(step) = load::<S, P>(from.add(step * width), u64::MAX);
            }
            if let rest @ 1.. = depth % width {
                *to.add(depth / width) = load::<S, P>(from.add(depth - rest), low_bits(rest));
            }
        }
    }
}

#[target_feature(enable = "avx512bw,avx512vl")]
unsafe fn copy<S: Element, P: Element>(reader: &Reader<'_>, square: &Square<'_>) {
    let Square { lines, depth, count, .. } = *square;
    let (side, deepest) = (side::<P>(), 64 / size_of::<P>());
    // SAFETY: the caller keeps the same contract. With constant lengths, all stays in registers.
    unsafe {
        match (reader.reads_by_line, count == side) {
            (true, true) if lines.len() == side => {
                copy_as::<S, P, true>(reader, square, &lines[..side], depth, side);
            }
            (false, true) if depth.len() == deepest => {
                copy_as::<S, P, false>(reader, square, &depth[..deepest], lines, side);
            }
            (true, _) => copy_as::<S, P, true>(reader, square, lines, depth, count),
            (false, _) => copy_as::<S, P, false>(reader, square, depth, lines, count),
        }
    }
}

/// Reads the elements at `inner` from each of `outer`, which are lines if `BY_LINE`.
#[inline(always)]
unsafe fn copy_as<S: Element, P: Element, const BY_LINE: bool>(
    reader: &Reader<'_>,
    square: &Square<'_>,
    outer: &[isize],
    inner: &[isize],
    count: usize,
) {
    let parts = if BY_LINE { 1 } else { per_lane::<P>() };
    // SAFETY: each mask covers one run of `inner`, and the caller checked the target.
    unsafe {
        let mut vectors = [_mm512_setzero_si512(); 16];
        let mut starts = run_starts(inner);
        while starts != 0 {
            let first = starts.trailing_zeros() as usize;
            starts &= starts - 1;
            let end = inner.len().min(starts.trailing_zeros() as usize);
            let mask = low_bits(end - first) << first;
            let run = reader.pack.source.cast::<S>().wrapping_offset(inner[first] - first as isize);
            for part in 0..parts {
                for (index, vector) in vectors.iter_mut().enumerate().take(side::<P>()) {
                    let Some(&offset) = outer.get(index * parts + part) else { break };
                    let from = run.wrapping_offset(offset);
                    _mm_prefetch::<_MM_HINT_T1>(from.wrapping_offset(reader.ahead).cast());
                    let lanes = match BY_LINE {
                        true => load::<S, P>(from, mask),
                        false => load_spread::<S, P>(from, mask, part),
                    };
                    *vector = _mm512_or_si512(*vector, lanes);
                }
            }
        }
        if reader.transposes {
            // Interleaving the top half with the bottom half, once for each bit of an index.
            vectors = interleave::<P>(interleave::<P>(interleave::<P>(vectors)));
            if side::<P>() == 16 {
                vectors = interleave::<P>(vectors);
            }
        }
        let Square { target, stride, .. } = *square;
        for (index, &vector) in vectors[..count].iter().enumerate() {
            *target.add(index * stride).cast() = vector;
        }
    }
}

#[inline(always)]
unsafe fn interleave<P>(vectors: [__m512i; 16]) -> [__m512i; 16] {
    let (mut result, half) = (vectors, side::<P>() / 2);
    // SAFETY: the caller checked the CPU.
    unsafe {
        let low = match half {
            8 => _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23),
            _ => _mm512_setr_epi32(0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23),
        };
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        for index in 0..half {
            let (top, bottom) = (vectors[index], vectors[index + half]);
            result[2 * index] = _mm512_permutex2var_epi32(top, low, bottom);
            result[2 * index + 1] = _mm512_permutex2var_epi32(top, high, bottom);
        }
    }
    result
}

/// # Safety
/// The CPU must have AVX-512, and the elements in the mask be valid.
#[inline(always)]
pub unsafe fn widen_to_f32<S: Element>(source: *const S, mask: __mmask16) -> __m512 {
    // SAFETY: the caller checked both.
    unsafe {
        match S::TYPE {
            ElementType::F16 => _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask, source.cast())),
            ElementType::Bf16 => {
                let words = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, source.cast()));
                _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
            }
            _ => _mm512_maskz_loadu_ps(mask, source.cast()),
        }
    }
}

/// # Safety
/// As for [`widen_to_f32`].
#[inline(always)]
pub unsafe fn widen_to_f64<S: Element>(source: *const S, mask: __mmask8) -> __m512d {
    // SAFETY: the caller checked both.
    unsafe {
        match S::TYPE {
            ElementType::F32 => _mm512_cvtps_pd(_mm256_maskz_loadu_ps(mask, source.cast())),
            _ => _mm512_maskz_loadu_pd(mask, source.cast()),
        }
    }
}
