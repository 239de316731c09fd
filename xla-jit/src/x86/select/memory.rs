//! Loads and stores. A store touches only its lanes, and a load nothing beyond its outermost ones.

use iced_x86::Code::{self, *};
use smallvec::smallvec;

use super::lanes::blend_bits;
use super::{Parts, Selector, lanes_per_part, part_spans};
use crate::ir::{Access, Lane, Memory, Type, ValueId};
use crate::x86::inst::{Arg, Mem, Reg, half, reg};

/// Splits up to 15 bytes into naturally aligned pieces: an offset and a size for each.
fn pieces(bytes: i64) -> impl Iterator<Item = (i64, i64)> {
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |size| bytes & size != 0)
        .map(move |size| (bytes & -(2 * size), size))
}

/// Whether [`Selector::load_close_lanes`] serves a step, and beats loading lane by lane.
fn is_close(step: i64, lanes: i64) -> bool {
    step == -1 || (2..=lanes / 2).contains(&step.abs())
}

fn extension(memory: Memory) -> Option<Code> {
    match memory {
        Memory::U8 => Some(VEX_Vpmovzxbd_ymm_xmmm64),
        Memory::I8 => Some(VEX_Vpmovsxbd_ymm_xmmm64),
        Memory::U16 => Some(VEX_Vpmovzxwd_ymm_xmmm128),
        Memory::I16 => Some(VEX_Vpmovsxwd_ymm_xmmm128),
        Memory::Whole(_) => None,
    }
}

impl Selector<'_> {
    pub(super) fn load(&mut self, access: Access, address: &[ValueId], ty: Type) -> Parts {
        let Access { memory, stride, .. } = access;
        if ty == Type::Index {
            let code = match memory.bytes() {
                1 => Movzx_r64_rm8,
                4 => Movsxd_r64_rm32,
                _ => Mov_r64_rm64,
            };
            let at = self.address(access, address, 0);
            return smallvec![self.general(code, &[at])];
        }
        let load_part = |(first, count): (usize, usize)| {
            let at = |this: &mut Self, bytes: i64| {
                this.address(access, address, first as i64 * stride + bytes)
            };
            if let Memory::Whole(lane) = memory
                && count == lanes_per_part(lane)
                && is_close(stride / memory.bytes(), count as i64)
            {
                return self.load_close_lanes(lane, stride / memory.bytes(), &at);
            }
            if ty.lanes() == 1 || stride != memory.bytes() {
                return self.load_lanes(memory, count, |this, lane| at(this, lane as i64 * stride));
            }
            match extension(memory) {
                Some(code) if count == 8 => {
                    let at = at(self, 0);
                    self.ymm(code, &[at])
                }
                _ => {
                    let raw = self.load_bytes(count as i64 * stride, &at);
                    self.extend(memory, raw)
                }
            }
        };
        part_spans(ty).map(load_part).collect()
    }

    pub(super) fn gather(&mut self, memory: Memory, base: ValueId, distances: ValueId) -> Parts {
        let base = Some(self.only(base));
        let ty = Type::vector(memory.lane(), self.ty(distances).lanes());
        let gather_part = |(first, count)| {
            self.load_lanes(memory, count, |this, lane| {
                let index =
                    Some((this.lane_to_index(distances, first + lane), memory.bytes() as u8));
                Arg::Mem(Mem { base, index, offset: 0 })
            })
        };
        part_spans(ty).map(gather_part).collect()
    }

    /// Loads a full register's lanes, `step` elements apart, from whole vectors that overlap by one
    /// element. A register has a prime number of lanes and one more, so no two wanted elements have
    /// the same place in their vectors: blends collect them, and one permutation orders them.
    fn load_close_lanes(
        &mut self,
        lane: Lane,
        step: i64,
        at: &dyn Fn(&mut Self, i64) -> Arg,
    ) -> Reg {
        let (last, size) = (lanes_per_part(lane) as i64 - 1, i64::from(lane.bits() / 8));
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

    /// Loads lanes one by one. The first fills the whole register.
    fn load_lanes(
        &mut self,
        memory: Memory,
        count: usize,
        at: impl Fn(&mut Self, usize) -> Arg,
    ) -> Reg {
        let size = memory.bytes();
        let broadcast = match size {
            1 => VEX_Vpbroadcastb_ymm_xmmm8,
            2 => VEX_Vpbroadcastw_ymm_xmmm16,
            4 => VEX_Vbroadcastss_ymm_m32,
            _ => VEX_Vbroadcastsd_ymm_m64,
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
        self.extend(memory, x)
    }

    fn extend(&mut self, memory: Memory, raw: Reg) -> Reg {
        extension(memory).map_or(raw, |code| self.ymm(code, &[half(raw)]))
    }

    fn load_bytes(&mut self, bytes: i64, at: &dyn Fn(&mut Self, i64) -> Arg) -> Reg {
        if bytes >= 16 {
            let start = at(self, 0);
            if bytes == 32 {
                return self.ymm(VEX_Vmovups_ymm_ymmm256, &[start]);
            }
            let low = self.xmm(VEX_Vmovups_xmm_xmmm128, &[start]);
            if bytes == 16 {
                return low;
            }
            let high = self.load_bytes(bytes - 16, &|this, offset| at(this, 16 + offset));
            return self.join_halves(low, high);
        }
        let mut x = self.splat_constant(Lane::I64, 0);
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

    pub(super) fn store(&mut self, access: Access, value: ValueId, address: &[ValueId]) {
        let (ty, size) = (self.ty(value), access.memory.bytes());
        let lane_bytes = i64::from(ty.lane().bits() / 8);
        for (index, (first, count)) in part_spans(ty).enumerate() {
            let (x, count) = (self.parts[value][index], count as i64);
            let start = first as i64 * access.stride;
            // Each piece: where it goes, where in the register it is, and its size.
            let store_pieces = |this: &mut Self, x, pieces: &mut dyn Iterator<Item = [i64; 3]>| {
                let mut high = None;
                for [to, from, size] in pieces {
                    let x =
                        if from < 16 { x } else { *high.get_or_insert_with(|| this.high_half(x)) };
                    let at = this.address(access, address, start + to);
                    this.store_piece(at, x, from % 16, size);
                }
            };
            if count == 1 || access.stride != size {
                let mut lanes =
                    (0..count).map(|lane| [lane * access.stride, lane * lane_bytes, size]);
                store_pieces(self, x, &mut lanes);
            } else {
                let x = if size < 4 { self.pack(x, size as usize) } else { x };
                let (bytes, whole) = (count * size, (count * size) & -16);
                let rest = pieces(bytes - whole).map(|(at, size)| [whole + at, whole + at, size]);
                store_pieces(
                    self,
                    x,
                    &mut (whole > 0).then_some([0, 0, whole]).into_iter().chain(rest),
                );
            }
        }
    }

    fn store_piece(&mut self, at: Arg, x: Reg, offset: i64, size: i64) {
        let code = match (size, offset) {
            (32, _) => return self.effect(VEX_Vmovups_ymmm256_ymm, &[at, reg(x)]),
            (16, _) => return self.effect(VEX_Vmovups_xmmm128_xmm, &[at, half(x)]),
            (8, 0) => return self.effect(VEX_Vmovq_xmmm64_xmm, &[at, half(x)]),
            (8, _) => return self.effect(VEX_Vmovhps_m64_xmm, &[at, half(x)]),
            (4, 0) => return self.effect(VEX_Vmovss_m32_xmm, &[at, half(x)]),
            (4, _) => VEX_Vpextrd_rm32_xmm_imm8,
            (2, _) => VEX_Vpextrw_r32m16_xmm_imm8,
            _ => VEX_Vpextrb_r32m8_xmm_imm8,
        };
        self.effect(code, &[at, half(x), Arg::Imm((offset / size) as i32)]);
    }

    /// The memory operand `bytes` past the access's first lane.
    pub(super) fn address(&mut self, access: Access, operands: &[ValueId], bytes: i64) -> Arg {
        let mut base = Some(self.only(operands[0]));
        let index = operands.get(1).map(|&index| (self.only(index), access.scale));
        let offset = i32::try_from(access.offset + bytes).unwrap_or_else(|_| {
            let far = Some((self.index_constant(access.offset + bytes), 1));
            base = Some(self.general(Lea_r64_m, &[Arg::Mem(Mem { base, index: far, offset: 0 })]));
            0
        });
        Arg::Mem(Mem { base, index, offset })
    }
}
