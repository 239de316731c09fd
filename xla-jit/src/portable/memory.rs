//! Loads and stores. A store touches only its lanes, and a load nothing beyond its outermost ones.

use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I32, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::translate::{Parts, Translator, lanes_per_part, part_spans, part_type};
use crate::ir::{Access, Memory, Type, ValueId};

/// Unaligned, and in bounds.
const PLAIN: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    pub(super) fn load_index(&mut self, access: Access, address: &[ValueId]) -> Value {
        let base = self.base(access, address);
        let (at, offset) = self.displaced(base, access.offset);
        let scalar = self.load_scalar(access.memory, at, offset);
        if access.memory.lane().is_wide() { scalar } else { self.at.ins().sextend(I64, scalar) }
    }

    /// Loads the part that has `count` lanes from `first`.
    pub(super) fn load(
        &mut self,
        access: Access,
        address: &[ValueId],
        (first, count): (usize, usize),
    ) -> Value {
        let (base, memory) = (self.base(access, address), access.memory);
        let at = |this: &mut Self, lane: usize| {
            this.displaced(base, access.offset + (first + lane) as i64 * access.stride)
        };
        let step = access.stride / memory.bytes();
        if memory.bytes() == 4 && count == 4 && (2..=3).contains(&step) {
            // One vector starts with the first lane and holds the second; another ends with the last.
            let (ty, first_byte) =
                (part_type(memory.lane()), access.offset + first as i64 * access.stride);
            let pair = [0, 3 * (access.stride - 4)].map(|bytes| {
                let (at, offset) = self.displaced(base, first_byte + bytes);
                self.at.ins().load(ty, PLAIN, at, offset)
            });
            let words = [0, step as usize, 7 - step as usize, 7];
            return self.shuffle(pair, |byte| 4 * words[byte / 4] + byte % 4, ty);
        }
        if count < lanes_per_part(memory.lane()) || access.stride != memory.bytes() {
            return self.load_lanes(memory, count, at);
        }
        let (at, offset) = at(self, 0);
        match memory {
            Memory::Whole(lane) => self.at.ins().load(part_type(lane), PLAIN, at, offset),
            Memory::U16 => self.at.ins().uload16x4(PLAIN, at, offset),
            Memory::I16 => self.at.ins().sload16x4(PLAIN, at, offset),
            Memory::U8 | Memory::I8 => {
                let word = self.at.ins().load(I32, PLAIN, at, offset);
                let word = self.at.ins().scalar_to_vector(I32X4, word);
                let bytes = self.bitcast(word, I8X16);
                (0..2).fold(bytes, |x, _| {
                    if memory == Memory::I8 {
                        self.at.ins().swiden_low(x)
                    } else {
                        self.at.ins().uwiden_low(x)
                    }
                })
            }
        }
    }

    pub(super) fn gather(&mut self, memory: Memory, base: ValueId, distances: ValueId) -> Parts {
        let (base, ty) = (self.only(base), Type::vector(memory.lane(), self.ty(distances).lanes()));
        let gather_part = |(first, count)| {
            self.load_lanes(memory, count, |this, lane| {
                let distance = this.lane_to_index(distances, first + lane);
                (this.scaled_sum(base, distance, memory.bytes()), 0)
            })
        };
        part_spans(ty).map(gather_part).collect()
    }

    /// Loads lanes one by one. The first fills the whole part.
    fn load_lanes(
        &mut self,
        memory: Memory,
        count: usize,
        at: impl Fn(&mut Self, usize) -> (Value, i32),
    ) -> Value {
        let lanes = (0..count).fold(None, |part, lane| {
            let (at, offset) = at(self, lane);
            let scalar = self.load_scalar(memory, at, offset);
            Some(match part {
                None => self.at.ins().splat(part_type(memory.lane()), scalar),
                Some(part) => self.at.ins().insertlane(part, scalar, lane as u8),
            })
        });
        lanes.expect("a part has a lane")
    }

    fn load_scalar(&mut self, memory: Memory, at: Value, offset: i32) -> Value {
        match memory {
            Memory::U8 => self.at.ins().uload8(I32, PLAIN, at, offset),
            Memory::I8 => self.at.ins().sload8(I32, PLAIN, at, offset),
            Memory::U16 => self.at.ins().uload16(I32, PLAIN, at, offset),
            Memory::I16 => self.at.ins().sload16(I32, PLAIN, at, offset),
            Memory::Whole(lane) => {
                self.at.ins().load(part_type(lane).lane_type(), PLAIN, at, offset)
            }
        }
    }

    pub(super) fn store(&mut self, access: Access, value: ValueId, address: &[ValueId]) {
        let (base, ty, size) =
            (self.base(access, address), self.ty(value), access.memory.bytes() as usize);
        for (index, (first, count)) in part_spans(ty).enumerate() {
            let (x, is_whole) = (
                self.parts[value][index],
                count == lanes_per_part(ty.lane()) && access.stride == size as i64,
            );
            for lane in 0..if is_whole { 1 } else { count } {
                let (at, offset) =
                    self.displaced(base, access.offset + (first + lane) as i64 * access.stride);
                let data = match (is_whole, size) {
                    (true, 4 | 8) => x,
                    // As a float, the first lane is stored straight from its register.
                    (true, _) => {
                        let packed = self.shuffle(
                            [x, x],
                            |byte| (byte / size * 4 + byte % size) % 16,
                            if size == 1 { F32X4 } else { F64X2 },
                        );
                        self.at.ins().extractlane(packed, 0)
                    }
                    (false, _) => self.at.ins().extractlane(x, lane as u8),
                };
                match (is_whole, size) {
                    (false, 1) => self.at.ins().istore8(PLAIN, data, at, offset),
                    (false, 2) => self.at.ins().istore16(PLAIN, data, at, offset),
                    _ => self.at.ins().store(PLAIN, data, at, offset),
                };
            }
        }
    }

    fn base(&mut self, access: Access, operands: &[ValueId]) -> Value {
        let base = self.only(operands[0]);
        operands
            .get(1)
            .map_or(base, |&index| self.scaled_sum(base, self.only(index), access.scale.into()))
    }

    /// `base + index * scale`, where the scale is a power of two.
    fn scaled_sum(&mut self, base: Value, index: Value, scale: i64) -> Value {
        let bits = self.at.ins().iconst(I64, i64::from(scale.trailing_zeros()));
        let scaled = self.at.ins().ishl(index, bits);
        self.at.ins().iadd(base, scaled)
    }

    fn displaced(&mut self, base: Value, bytes: i64) -> (Value, i32) {
        if let Ok(near) = i32::try_from(bytes) {
            return (base, near);
        }
        let far = self.at.ins().iconst(I64, bytes);
        (self.at.ins().iadd(base, far), 0)
    }
}
