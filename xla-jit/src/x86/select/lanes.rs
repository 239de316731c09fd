//! Operations that move data between lanes, or change their width.

use iced_x86::Code::{self, *};
use smallvec::smallvec;

use super::{Parts, Selector, lanes_per_part, part_count, part_spans};
use crate::ir::{Conversion, Lane, Type, ValueId};
use crate::x86::inst::{Arg, Class, Reg, View, any, half, reg};

/// The immediate of `vblendps` that takes `count` lanes from `first` from the second operand.
pub(super) fn blend_bits(lane: Lane, first: usize, count: usize) -> Arg {
    let words = lane.bits() as usize / 32;
    Arg::Imm(((1 << (count * words)) - 1) << (first * words))
}

impl Selector<'_> {
    pub(super) fn convert(&mut self, conversion: Conversion, value: ValueId, to: Type) -> Parts {
        let from = self.ty(value);
        match (conversion, from.lane().is_wide(), to.lane().is_wide()) {
            (Conversion::IntToFloat, _, true) => self.widen(VEX_Vcvtdq2pd_ymm_xmmm128, value, to),
            (Conversion::Float, false, _) => self.widen(VEX_Vcvtps2pd_ymm_xmmm128, value, to),
            (Conversion::SignExtend, ..) => self.widen(VEX_Vpmovsxdq_ymm_xmmm128, value, to),
            (Conversion::FloatToInt, true, _) => {
                self.narrow(value, |this, x| this.xmm(VEX_Vcvttpd2dq_xmm_ymmm256, &[any(x)]))
            }
            (Conversion::Float, true, _) => {
                self.narrow(value, |this, x| this.xmm(VEX_Vcvtpd2ps_xmm_ymmm256, &[any(x)]))
            }
            (Conversion::Truncate, ..) => {
                self.narrow(value, |this, x| this.permute(x, |i| 2 * i % 8))
            }
            (Conversion::IntToFloat, ..) => {
                self.each_part(value, |this, x| this.ymm(VEX_Vcvtdq2ps_ymm_ymmm256, &[any(x)]))
            }
            (Conversion::FloatToInt, ..) => {
                self.each_part(value, |this, x| this.ymm(VEX_Vcvttps2dq_ymm_ymmm256, &[any(x)]))
            }
            (Conversion::FromHalf, ..) => self.each_part(value, |this, x| {
                let packed = this.pack(x, 2);
                this.ymm(VEX_Vcvtph2ps_ymm_xmmm128, &[half(packed)])
            }),
            (Conversion::ToHalf, ..) => self.each_part(value, |this, x| {
                let packed = this.xmm(VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[reg(x), Arg::Imm(0)]);
                this.ymm(VEX_Vpmovzxwd_ymm_xmmm128, &[half(packed)])
            }),
        }
    }

    fn each_part(&mut self, value: ValueId, mut map: impl FnMut(&mut Self, Reg) -> Reg) -> Parts {
        self.parts[value].clone().into_iter().map(|part| map(self, part)).collect()
    }

    /// `code` widens the low half of a register.
    fn widen(&mut self, code: Code, value: ValueId, to: Type) -> Parts {
        let widen_part = |part: usize| {
            let source = self.parts[value][part / 2];
            let source = if part % 2 == 1 { self.high_half(source) } else { source };
            self.ymm(code, &[Arg::RegOrMem(source, View::Half)])
        };
        (0..part_count(to)).map(widen_part).collect()
    }

    /// `halve` narrows a register into the low half of another.
    fn narrow(&mut self, value: ValueId, halve: impl FnMut(&mut Self, Reg) -> Reg) -> Parts {
        let is_scalar = self.ty(value).lanes() == 1;
        let halves = self.each_part(value, halve);
        let join = |pair: &[Reg]| match *pair {
            [low, high] => self.join_halves(low, high),
            _ if is_scalar => self.join_halves(pair[0], pair[0]),
            _ => pair[0],
        };
        halves.chunks(2).map(join).collect()
    }

    pub(super) fn high_half(&mut self, x: Reg) -> Reg {
        self.xmm(VEX_Vextractf128_xmmm128_ymm_imm8, &[reg(x), Arg::Imm(1)])
    }

    pub(super) fn join_halves(&mut self, low: Reg, high: Reg) -> Reg {
        self.ymm(VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, &[reg(low), half(high), Arg::Imm(1)])
    }

    /// Gives each 32-bit word the one that `source` names.
    pub(super) fn permute(&mut self, x: Reg, source: impl Fn(usize) -> usize) -> Reg {
        let indices = self.lane_constant(Lane::I32, |word| source(word) as u64);
        self.two(VEX_Vpermd_ymm_ymm_ymmm256, indices, x)
    }

    /// The low `bytes` bytes of each of eight lanes, side by side.
    pub(super) fn pack(&mut self, x: Reg, bytes: usize) -> Reg {
        let source = |byte: usize| (byte % 16 / bytes * 4 + byte % bytes) as u8 % 16;
        let pattern = self.constant(Class::Vector, std::array::from_fn(source));
        let halves = self.two(VEX_Vpshufb_ymm_ymm_ymmm256, x, pattern);
        let high = self.high_half(halves);
        let code = match bytes {
            1 => VEX_Vpunpckldq_xmm_xmm_xmmm128,
            _ => VEX_Vpunpcklqdq_xmm_xmm_xmmm128,
        };
        self.xmm(code, &[half(halves), half(high)])
    }

    pub(super) fn extract(&mut self, value: ValueId, first: usize, to: Type) -> Parts {
        let per_part = lanes_per_part(to.lane());
        let parts = &self.parts[value][first / per_part..];
        let (part, byte) = (parts[0], first % per_part * (32 / per_part));
        if byte == 0 && to.lanes() > 1 {
            return parts[..part_count(to)].into();
        }
        let mut x = if byte >= 16 { self.high_half(part) } else { part };
        if byte % 16 != 0 {
            x = self.xmm(VEX_Vpsrldq_xmm_xmm_imm8, &[half(x), Arg::Imm(byte as i32 % 16)]);
        }
        smallvec![if to.lanes() == 1 { self.broadcast(to.lane(), x) } else { x }]
    }

    fn broadcast(&mut self, lane: Lane, x: Reg) -> Reg {
        let code = if lane.is_wide() { VEX_Vbroadcastsd_ymm_xmm } else { VEX_Vbroadcastss_ymm_xmm };
        self.ymm(code, &[half(x)])
    }

    /// Unpacking interleaves within each half of a register, and the halves are then sorted out.
    pub(super) fn interleave(&mut self, a: ValueId, b: ValueId, to: Type) -> Parts {
        let codes = match to.lane().is_wide() {
            true => [VEX_Vunpcklpd_ymm_ymm_ymmm256, VEX_Vunpckhpd_ymm_ymm_ymmm256],
            false => [VEX_Vunpcklps_ymm_ymm_ymmm256, VEX_Vunpckhps_ymm_ymm_ymmm256],
        };
        let mut parts = Parts::new();
        for (a, b) in self.parts[a].clone().into_iter().zip(self.parts[b].clone()) {
            let [low, high] = codes.map(|code| self.two(code, a, b));
            parts.push(self.join_halves(low, high));
            if parts.len() < part_count(to) {
                let args = [reg(low), any(high), Arg::Imm(0x31)];
                parts.push(self.ymm(VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, &args));
            }
        }
        parts
    }

    pub(super) fn overlay(&mut self, back: ValueId, front: ValueId) -> Parts {
        let (mut parts, ty) = (self.parts[back].clone(), self.ty(front));
        for (index, (_, count)) in part_spans(ty).enumerate() {
            let front = self.parts[front][index];
            parts[index] = match count == lanes_per_part(ty.lane()) {
                true => front,
                false => {
                    let args = [reg(parts[index]), any(front), blend_bits(ty.lane(), 0, count)];
                    self.ymm(VEX_Vblendps_ymm_ymm_ymmm256_imm8, &args)
                }
            };
        }
        parts
    }

    /// One lane of an integer vector, sign-extended in a general register.
    pub(super) fn lane_to_index(&mut self, value: ValueId, position: usize) -> Reg {
        let lane = self.ty(value).lane();
        let per_half = lanes_per_part(lane) / 2;
        let part = self.parts[value][position / (2 * per_half)];
        let x = if position / per_half % 2 == 1 { self.high_half(part) } else { part };
        let args = [half(x), Arg::Imm((position % per_half) as i32)];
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

    pub(super) fn any_lane(&mut self, mask: ValueId) -> Reg {
        let ty = self.ty(mask);
        let mut union = None;
        for (index, (_, count)) in part_spans(ty).enumerate() {
            let mut part = self.parts[mask][index];
            if count < lanes_per_part(ty.lane()) && ty.lanes() > 1 {
                let live = self.lane_constant(ty.lane(), |i| if i < count { u64::MAX } else { 0 });
                part = self.two(VEX_Vandps_ymm_ymm_ymmm256, part, live);
            }
            union =
                Some(union.map_or(part, |union| self.two(VEX_Vorps_ymm_ymm_ymmm256, union, part)));
        }
        let args = [reg(union.expect("a vector has a part"))];
        self.define(Class::General, View::Half, VEX_Vmovmskps_r32_ymm, &args)
    }
}
