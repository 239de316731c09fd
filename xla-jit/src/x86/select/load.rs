//! Loads. None touches anything beyond its outermost lanes.

use iced_x86::Code::*;
use smallvec::smallvec;

use super::lanes::blend_bits;
use super::store::pieces;
use super::{Part, Parts, Selector, WIDE_BYTES, codes, lane_bytes, narrow_lanes};
use crate::ir::{Access, Lane, Memory, Type, ValueId};
use crate::x86::inst::{Arg, Class, Masking, Mem, Reg, any, half, reg};

/// Gives the memory operand that lies some bytes past a part's first lane.
type Place<'a, 's> = &'a dyn Fn(&mut Selector<'s>, i64) -> Arg;

/// Whether [`Selector::load_close_lanes`] serves a step, and beats loading lane by lane.
fn is_close(step: i64, lanes: i64) -> bool {
    step == -1 || (2..=lanes / 2).contains(&step.abs())
}

impl<'s> Selector<'s> {
    pub(super) fn load(&mut self, access: Access, address: &[ValueId], ty: Type) -> Parts {
        if ty == Type::Index {
            let code = match access.memory.bytes() {
                1 => Movzx_r64_rm8,
                4 => Movsxd_r64_rm32,
                _ => Mov_r64_rm64,
            };
            let at = self.address(access, address, 0);
            return smallvec![self.general(code, &[at])];
        }
        if ty.lanes() == 1 {
            return smallvec![
                self.load_lanes(access.memory, 1, |this, _| this.address(access, address, 0))
            ];
        }
        let parts = self.cut(ty);
        let load_part = |part: Part| {
            let x = self.load_part(access, address, part);
            self.in_class(x, part.lane, part.class())
        };
        parts.map(load_part).collect()
    }

    fn load_part(&mut self, access: Access, address: &[ValueId], part: Part) -> Reg {
        let (Access { memory, stride, .. }, class) = (access, part.vector_class());
        let at = |this: &mut Self, bytes: i64| {
            this.address(access, address, part.first as i64 * stride + bytes)
        };
        let (step, is_whole) = (stride / memory.bytes(), memory.bytes() >= 4);
        // A fixed address is often a small array that was stored a moment ago, in pieces. Loading
        // the same pieces takes them from those stores, where a masked load would wait for the cache.
        let is_masked = part.is_wide() && !part.is_full() && address.len() > 1;
        if step == 1 && (part.is_full() || is_masked) {
            let code =
                codes::extension(memory, class).unwrap_or(codes::LOAD.code(class, part.lane));
            let at = at(self, 0);
            let x = self.whole(class, code, &[at]);
            if is_masked {
                let mask = self.mask_constant(part.count);
                self.mask_last(Masking::Zero(mask));
            }
            x
        } else if step == 1 && !(is_whole && part.is_wide()) {
            let raw = self.load_bytes(part.count as i64 * stride, &at);
            self.extend(memory, raw, class)
        } else if part.is_wide() {
            let permuted = is_whole.then(|| self.load_and_permute(part, step, &at)).flatten();
            permuted.unwrap_or_else(|| {
                let [low, high] = part.halves().map(|half| self.load_part(access, address, half));
                self.join(class, low, high)
            })
        } else if is_whole && part.is_full() && is_close(step, part.count as i64) {
            self.load_close_lanes(part.lane, step, &at)
        } else {
            self.load_lanes(memory, part.count, |this, lane| at(this, lane as i64 * stride))
        }
    }

    /// If `x` has just been loaded from 16-bit lanes, those in the high halves, as a `bf16` is widened.
    /// That takes one shuffle, in place of an extension and a shift that need the same units.
    pub(super) fn load_into_high_halves(&mut self, x: Reg) -> Option<Reg> {
        let (VEX_Vpmovzxwd_ymm_xmmm128, args) = self.definition(x)? else { return None };
        let at @ Arg::Mem(_) = args[0] else { return None };
        let twice = self.ymm(VEX_Vbroadcastf128_ymm_m128, &[at]);
        let sources = |lane: usize| 0x0100_8080 + 0x0202_0000 * lane as u64;
        let pattern = self.lane_constant(Class::Narrow, Lane::I32, sources);
        Some(self.ymm(VEX_Vpshufb_ymm_ymm_ymmm256, &[reg(twice), any(pattern)]))
    }

    pub(super) fn gather(&mut self, memory: Memory, base: ValueId, distances: ValueId) -> Parts {
        let (base, ty) = (Some(self.only(base)), self.ty(distances));
        let (per_part, per_quarter) = (self.lanes_per_part(ty.lane()), 16 / lane_bytes(ty.lane()));
        // Lanes are asked for in order, and each 16 bytes of distances are extracted once.
        let mut quarter = self.only(distances);
        let mut place = |this: &mut Self, lane: usize| {
            if lane.is_multiple_of(per_quarter) {
                let byte = lane % per_part * lane_bytes(ty.lane());
                quarter = this.bytes_from(this.parts[distances][lane / per_part], byte);
            }
            let index = this.lane_to_index(quarter, ty.lane(), lane % per_quarter);
            Arg::Mem(Mem { base, index: Some((index, memory.bytes() as u8)), offset: 0 })
        };
        let mut narrow = |this: &mut Self, part: Part| {
            this.load_lanes(memory, part.count, |this, lane| place(this, part.first + lane))
        };
        let parts = self.cut(Type::vector(memory.lane(), ty.lanes()));
        let gather_part = |part: Part| {
            if !part.is_wide() {
                return narrow(self, part);
            }
            let [low, high] = part.halves().map(|half| narrow(self, half));
            let x = self.join(Class::Wide, low, high);
            self.in_class(x, part.lane, part.class())
        };
        parts.map(gather_part).collect()
    }

    /// Loads a wide part's lanes, `step` elements apart, from whole vectors, if they are few. Each
    /// permutation takes its lanes from one more vector, and keeps those that are in place.
    fn load_and_permute(&mut self, part: Part, step: i64, at: Place<'_, 's>) -> Option<Reg> {
        let (size, last) = (lane_bytes(part.lane) as i64, part.count as i64 - 1);
        let (per_vector, words) = (WIDE_BYTES as i64 / size, size / 4);
        let (lowest, span) = ((last * step).min(0), last * step.abs() + 1);
        let vectors = (span + per_vector - 1) / per_vector;
        if span < per_vector || vectors > part.count as i64 / 2 {
            return None;
        }
        let start = |vector: i64| (vector * per_vector).min(span - per_vector);
        // The vector that has a word of the result, and its place there.
        let source = |word: usize| {
            let element = (word as i64 / words).min(last) * step - lowest;
            let vector = element / per_vector;
            (vector, ((element - start(vector)) * words + word as i64 % words) as usize)
        };
        let first = at(self, lowest * size);
        let mut x = self.zmm(EVEX_Vmovups_zmm_k1z_zmmm512, &[first]);
        for vector in 1..vectors {
            let indices = self.word_indices(Class::Wide, |word| match source(word) {
                (from, place) if from == vector => 16 + place,
                (0, place) if vector == 1 => place,
                _ => word,
            });
            let args = [reg(x), reg(indices), at(self, (lowest + start(vector)) * size)];
            x = self.overwrite(Class::Wide, EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, &args);
        }
        Some(if vectors == 1 { self.permute(x, |word| source(word).1) } else { x })
    }

    /// Loads a full narrow register's lanes, `step` elements apart, from whole vectors that overlap by one
    /// element. A register has a prime number of lanes and one more, so no two wanted elements have
    /// the same place in their vectors: blends collect them, and one permutation orders them.
    fn load_close_lanes(&mut self, lane: Lane, step: i64, at: Place<'_, 's>) -> Reg {
        let (last, size) = (narrow_lanes(lane) as i64 - 1, i64::from(lane.bits() / 8));
        let (lowest, words) = ((last * step).min(0), size / 4);
        // The vector that has a lane's element, and its place there.
        let source = |lane: i64| {
            let element = lane * step - lowest;
            let vector = (element / last).min(step.abs() - 1);
            (vector, element - vector * last)
        };
        let start = at(self, lowest * size);
        let mut x = self.ymm(VEX_Vmovups_ymm_ymmm256, &[start]);
        for vector in 1..step.abs() {
            let places = (0..=last).map(source).filter(|source| source.0 == vector);
            let mask =
                places.fold(0, |mask, (_, place)| mask | ((1 << words) - 1) << (place * words));
            let args = [reg(x), at(self, (lowest + vector * last) * size), Arg::Imm(mask)];
            x = self.ymm(VEX_Vblendps_ymm_ymm_ymmm256_imm8, &args);
        }
        self.permute(x, |word| {
            (source(word as i64 / words).1 * words + word as i64 % words) as usize
        })
    }

    /// Loads a narrow part's lanes one by one. The first fills the whole register.
    fn load_lanes(
        &mut self,
        memory: Memory,
        count: usize,
        mut at: impl FnMut(&mut Self, usize) -> Arg,
    ) -> Reg {
        let size = memory.bytes();
        let broadcast = match size {
            1 => VEX_Vpbroadcastb_ymm_xmmm8,
            2 => VEX_Vpbroadcastw_ymm_xmmm16,
            _ => codes::LOAD_BROADCAST.code(Class::Narrow, memory.lane()),
        };
        let first = at(self, 0);
        let mut x = self.ymm(broadcast, &[first]);
        for lane in 1..count {
            let at = at(self, lane);
            x = if size < 4 {
                self.insert(x, at, lane as i64 * size, size)
            } else {
                let args =
                    [reg(x), reg(self.ymm(broadcast, &[at])), blend_bits(memory.lane(), lane, 1)];
                self.ymm(VEX_Vblendps_ymm_ymm_ymmm256_imm8, &args)
            };
        }
        self.extend(memory, x, Class::Narrow)
    }

    /// Loads under 32 bytes.
    fn load_bytes(&mut self, bytes: i64, at: Place<'_, 's>) -> Reg {
        if bytes >= 16 {
            let start = at(self, 0);
            let low = self.xmm(VEX_Vmovups_xmm_xmmm128, &[start]);
            if bytes == 16 {
                return low;
            }
            let high = self.load_bytes(bytes - 16, &|this, offset| at(this, 16 + offset));
            return self.join(Class::Narrow, low, high);
        }
        let mut x = self.zero(Class::Narrow);
        for (offset, size) in pieces(bytes) {
            let at = at(self, offset);
            x = match (offset, size) {
                (0, 8) => self.xmm(VEX_Vmovq_xmm_xmmm64, &[at]),
                (0, 4) => self.xmm(VEX_Vmovss_xmm_m32, &[at]),
                _ => self.insert(x, at, offset, size),
            };
        }
        x
    }

    fn insert(&mut self, x: Reg, at: Arg, offset: i64, size: i64) -> Reg {
        let code = match size {
            1 => VEX_Vpinsrb_xmm_xmm_r32m8_imm8,
            2 => VEX_Vpinsrw_xmm_xmm_r32m16_imm8,
            _ => VEX_Vpinsrd_xmm_xmm_rm32_imm8,
        };
        self.xmm(code, &[half(x), at, Arg::Imm((offset / size) as i32)])
    }
}
