//! Operations that move data between lanes.

use iced_x86::Code::*;
use smallvec::smallvec;

use super::{NARROW_BYTES, Parts, Selector, codes, lane_bytes};
use crate::ir::{Lane, Type, ValueId};
use crate::x86::inst::{Arg, Class, Reg, View, any, half, reg};

/// The immediate of `vblendps` that takes `count` lanes from `first` from the second operand.
pub(super) fn blend_bits(lane: Lane, first: usize, count: usize) -> Arg {
    let words = lane.bits() as usize / 32;
    Arg::Imm(((1 << (count * words)) - 1) << (first * words))
}

/// A vector of either class, as an operand of 512 bits.
fn widely(x: Reg) -> Arg {
    Arg::Reg(x, View::Zmm)
}

impl Selector<'_> {
    /// A narrow register that starts with a vector's bytes from `offset`, a multiple of 16. It has
    /// 32 of them if that is a multiple of 32, and otherwise 16.
    pub(super) fn bytes_from(&mut self, x: Reg, offset: usize) -> Reg {
        let quarter = Arg::Imm(offset as i32 / 16);
        match (self.class(x), offset, self.halves_joined_in(x)) {
            (Class::Narrow, 0, _) => x,
            (Class::Narrow, _, Some([_, high])) => high,
            (Class::Narrow, ..) => self.xmm(VEX_Vextractf128_xmmm128_ymm_imm8, &[reg(x), quarter]),
            (.., Some(halves)) => {
                self.bytes_from(halves[offset / NARROW_BYTES], offset % NARROW_BYTES)
            }
            (_, 0, _) => self.copy(Class::Narrow, x),
            (_, NARROW_BYTES, _) => {
                self.ymm(EVEX_Vextractf32x8_ymmm256_k1z_zmm_imm8, &[reg(x), Arg::Imm(1)])
            }
            _ => self.xmm(EVEX_Vextractf32x4_xmmm128_k1z_zmm_imm8, &[reg(x), quarter]),
        }
    }

    /// A vector of a class, from two narrow registers that each start with half of it.
    pub(super) fn join(&mut self, class: Class, low: Reg, high: Reg) -> Reg {
        match class {
            Class::Wide => self.zmm(
                EVEX_Vinsertf32x8_zmm_k1z_zmm_ymmm256_imm8,
                &[widely(low), reg(high), Arg::Imm(1)],
            ),
            _ => {
                self.ymm(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, &[reg(low), half(high), Arg::Imm(1)])
            }
        }
    }

    /// What a vector has just been [joined](Self::join) from.
    pub(super) fn halves_joined_in(&self, x: Reg) -> Option<[Reg; 2]> {
        let (code, args) = self.definition(x)?;
        matches!(
            code,
            EVEX_Vinsertf32x8_zmm_k1z_zmm_ymmm256_imm8 | VEX_Vinsertf128_ymm_ymm_xmmm128_imm8
        )
        .then(|| [args[0].register(), args[1].register()])
    }

    /// Gives each 32-bit word the one that `source` names.
    pub(super) fn permute(&mut self, x: Reg, source: impl Fn(usize) -> usize) -> Reg {
        let indices = self.word_indices(self.class(x), source);
        match self.class(x) {
            Class::Wide => self.zmm(EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, &[reg(indices), reg(x)]),
            _ => self.ymm(VEX_Vpermd_ymm_ymm_ymmm256, &[reg(indices), any(x)]),
        }
    }

    pub(super) fn word_indices(&mut self, class: Class, source: impl Fn(usize) -> usize) -> Reg {
        self.lane_constant(class, Lane::I32, |word| source(word) as u64)
    }

    pub(super) fn splat(&mut self, scalar: ValueId, to: Type) -> Parts {
        let (x, lane, mut wide) = (self.only(scalar), to.lane(), None);
        let mut widen = |this: &mut Self, class| {
            *wide.get_or_insert_with(|| {
                let source = match this.definition(x) {
                    Some((code, args))
                        if code == codes::LOAD_BROADCAST.code(Class::Narrow, lane) =>
                    {
                        args[0]
                    }
                    _ => half(x),
                };
                let filled = this.zmm(codes::BROADCAST.code(Class::Wide, lane), &[source]);
                this.in_class(filled, lane, class)
            })
        };
        self.cut(to)
            .map(|part| if part.is_wide() { widen(self, part.class()) } else { x })
            .collect()
    }

    pub(super) fn extract(&mut self, value: ValueId, first: usize, to: Type) -> Parts {
        let (lane, per_part) = (to.lane(), self.lanes_per_part(to.lane()));
        let sources = Parts::from_slice(&self.parts[value][first / per_part..]);
        let byte = first % per_part * lane_bytes(lane);
        if byte == 0 && to.lanes() > 1 {
            let parts = sources.into_iter().zip(self.cut(to));
            return parts.map(|(x, part)| self.in_class(x, lane, part.class())).collect();
        }
        let source = self.in_vector(sources[0], lane);
        let mut x = self.bytes_from(source, byte - byte % 16);
        if !byte.is_multiple_of(16) {
            x = self.xmm(VEX_Vpsrldq_xmm_xmm_imm8, &[half(x), Arg::Imm(byte as i32 % 16)]);
        }
        smallvec![if to.lanes() == 1 { self.broadcast(lane, x) } else { x }]
    }

    fn broadcast(&mut self, lane: Lane, x: Reg) -> Reg {
        self.ymm(codes::BROADCAST.code(Class::Narrow, lane), &[half(x)])
    }

    pub(super) fn interleave(&mut self, a: ValueId, b: ValueId, to: Type) -> Parts {
        let (lane, mut wanted, mut parts) = (to.lane(), self.cut(to), Parts::new());
        for (a, b) in self.parts[a].clone().into_iter().zip(self.parts[b].clone()) {
            let [a, b] = [a, b].map(|x| self.in_vector(x, lane));
            let first = wanted.next().expect("each part gives one or two");
            let halves = match first.is_wide() {
                true => [0, 1].map(|half| self.interleave_wide(lane, a, b, half)),
                false => self.interleave_narrow(lane, a, b),
            };
            for (x, part) in
                halves.into_iter().zip([Some(first), wanted.next()].into_iter().flatten())
            {
                parts.push(self.in_class(x, lane, part.class()));
            }
        }
        parts
    }

    /// Unpacking interleaves within each half of a register, and the halves are then sorted out.
    fn interleave_narrow(&mut self, lane: Lane, a: Reg, b: Reg) -> [Reg; 2] {
        let codes = match lane.is_wide() {
            true => [VEX_Vunpcklpd_ymm_ymm_ymmm256, VEX_Vunpckhpd_ymm_ymm_ymmm256],
            false => [VEX_Vunpcklps_ymm_ymm_ymmm256, VEX_Vunpckhps_ymm_ymm_ymmm256],
        };
        let [low, high] = codes.map(|code| self.ymm(code, &[reg(a), any(b)]));
        let second = [reg(low), any(high), Arg::Imm(0x31)];
        [
            self.join(Class::Narrow, low, high),
            self.ymm(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, &second),
        ]
    }

    /// Interleaves the first or the second half of two wide registers.
    fn interleave_wide(&mut self, lane: Lane, a: Reg, b: Reg, half: usize) -> Reg {
        let words = lane_bytes(lane) / 4;
        let indices = self.word_indices(Class::Wide, |word| {
            let position = word / words;
            position % 2 * 16 + half * 8 + position / 2 * words + word % words
        });
        self.overwrite(
            Class::Wide,
            EVEX_Vpermi2d_zmm_k1z_zmm_zmmm512b32,
            &[reg(indices), widely(a), widely(b)],
        )
    }

    pub(super) fn overlay(&mut self, back: ValueId, front: ValueId) -> Parts {
        let mut parts = self.parts[back].clone();
        let covered = self.cut(self.ty(back)).zip(self.cut(self.ty(front)));
        for (index, (whole, part)) in covered.enumerate() {
            let (lane, front) = (part.lane, self.parts[front][index]);
            parts[index] = if part.count == whole.count {
                front
            } else if whole.is_wide() {
                let [back, front] = [parts[index], front].map(|x| self.in_vector(x, lane));
                let mask = self.mask_constant(part.count);
                let blended = self.blend_by_mask(mask, lane, widely(front), back);
                self.in_class(blended, lane, whole.class())
            } else {
                let args = [reg(parts[index]), any(front), blend_bits(lane, 0, part.count)];
                self.ymm(VEX_Vblendps_ymm_ymm_ymmm256_imm8, &args)
            };
        }
        parts
    }

    /// One of the lanes in the first 16 bytes of a narrow integer vector, sign-extended in a
    /// general register.
    pub(super) fn lane_to_index(&mut self, x: Reg, lane: Lane, position: usize) -> Reg {
        let args = [half(x), Arg::Imm(position as i32)];
        if lane.is_wide() {
            return self.general(VEX_Vpextrq_rm64_xmm_imm8, &args);
        }
        let word = self.define(Class::General, View::Half, VEX_Vpextrd_rm32_xmm_imm8, &args);
        self.general(Movsxd_r64_rm32, &[half(word)])
    }

    pub(super) fn index_to_scalar(&mut self, index: ValueId, lane: Lane) -> Reg {
        let x = self.xmm(VEX_Vmovq_xmm_rm64, &[any(self.only(index))]);
        self.broadcast(lane, x)
    }
}
