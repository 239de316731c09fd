//! Lifting whole vectors, as the matrix of a matrix-vector product is read.
//!
//! Subnormals are flushed meanwhile, so the multiplication gives zero in their lanes, at full speed.

use std::arch::x86_64::*;

use crate::kernel::lift::{Float, Lift};

macro_rules! with_masks {
    (
        $vector:ty: $splat:ident, $bits:ident, $floats:ident,
        $is_clear:ident, $subtract_where:ident, $multiply_add:ident
    ) => {
        impl Lift for $vector {
            #[inline(always)]
            unsafe fn lifted(self) -> Self {
                // SAFETY: the caller checked the CPU.
                unsafe {
                    let (bits, base) = ($bits(self), $bits($splat(Self::Lane::BASE)));
                    let is_tiny = $is_clear(bits, $bits($splat(Self::Lane::INFINITY)));
                    let sign = _mm512_and_si512(bits, $bits($splat(-0.0)));
                    let (above, base) = (_mm512_or_si512(bits, base), _mm512_or_si512(sign, base));
                    let tiny = $subtract_where(is_tiny, $floats(above), $floats(base));
                    $multiply_add(self, $splat(Self::Lane::SCALE), tiny)
                }
            }
        }
    };
}

with_masks!(
    __m512: _mm512_set1_ps, _mm512_castps_si512, _mm512_castsi512_ps,
    _mm512_testn_epi32_mask, _mm512_maskz_sub_ps, _mm512_fmadd_ps
);
with_masks!(
    __m512d: _mm512_set1_pd, _mm512_castpd_si512, _mm512_castsi512_pd,
    _mm512_testn_epi64_mask, _mm512_maskz_sub_pd, _mm512_fmadd_pd
);

macro_rules! without_masks {
    (
        $vector:ty: $splat:ident, $and:ident, $or:ident,
        $compare:ident, $subtract:ident, $multiply_add:ident
    ) => {
        impl Lift for $vector {
            #[inline(always)]
            unsafe fn lifted(self) -> Self {
                // SAFETY: the caller checked the CPU.
                unsafe {
                    let exponent = $and(self, $splat(Self::Lane::INFINITY));
                    let tiny = $and(self, $compare::<_CMP_EQ_OQ>(exponent, $splat(0.0)));
                    let above = $or(tiny, $splat(Self::Lane::BASE));
                    let base = $and(above, $splat(-Self::Lane::INFINITY));
                    $multiply_add(self, $splat(Self::Lane::SCALE), $subtract(above, base))
                }
            }
        }
    };
}

without_masks!(
    __m256: _mm256_set1_ps, _mm256_and_ps, _mm256_or_ps, _mm256_cmp_ps, _mm256_sub_ps, _mm256_fmadd_ps
);
without_masks!(
    __m256d: _mm256_set1_pd, _mm256_and_pd, _mm256_or_pd, _mm256_cmp_pd, _mm256_sub_pd, _mm256_fmadd_pd
);
