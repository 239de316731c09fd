//! Conversions between lane types.

use iced_x86::Code::*;

use super::{Part, Parts, Selector, codes};
use crate::ir::{Conversion, Lane, Memory, Type, ValueId};
use crate::x86::inst::{Arg, Class, Mem, Reg, View, any, half, reg};

/// The view of a register that has half of the bits of a value of this class.
fn half_of(class: Class) -> View {
    if class == Class::Wide { View::Ymm } else { View::Half }
}

impl Selector<'_> {
    pub(super) fn convert(&mut self, conversion: Conversion, value: ValueId, to: Type) -> Parts {
        let (from, sources) = (self.ty(value).lane(), self.parts[value].clone());
        let parts = self.cut(to);
        let convert_part =
            |(index, part): (usize, Part)| match (from.is_wide(), to.lane().is_wide()) {
                (false, true) => {
                    self.widen(conversion, from, sources[index / 2], index % 2 == 1, part)
                }
                (true, false) => {
                    let pair = &sources[2 * index..sources.len().min(2 * index + 2)];
                    self.narrow(conversion, from, pair, to)
                }
                _ => self.convert_in_place(conversion, from, sources[index], part.lane),
            };
        parts.enumerate().map(convert_part).collect()
    }

    fn convert_in_place(&mut self, conversion: Conversion, from: Lane, x: Reg, to: Lane) -> Reg {
        let class = self.class(x);
        let code = codes::conversion(conversion, from, to, class);
        match conversion {
            Conversion::FromHalf => {
                let halves = self
                    .before_extension(x, Memory::U16)
                    .unwrap_or_else(|| Arg::Reg(self.pack(x, 2), half_of(class)));
                self.whole(class, code, &[halves])
            }
            Conversion::ToHalf => {
                let packed =
                    self.define(Class::Narrow, half_of(class), code, &[reg(x), Arg::Imm(0)]);
                self.extend(Memory::U16, packed, class)
            }
            _ => self.whole(class, code, &[any(x)]),
        }
    }

    /// One part of the result, from the low or the high half of `source`.
    fn widen(
        &mut self,
        conversion: Conversion,
        from: Lane,
        source: Reg,
        is_high: bool,
        to: Part,
    ) -> Reg {
        if self.class(source) == Class::Mask || to.class() == Class::Mask {
            return self.widen_mask(source, to);
        }
        let offset = if is_high { self.program.target.vector_bytes() / 2 } else { 0 };
        let (class, view) = (to.class(), half_of(to.class()));
        let operand = self.loaded_bytes_from(source, from, offset).unwrap_or_else(|| {
            let x = match self.halves_joined_in(source) {
                None if !is_high => source,
                _ => self.bytes_from(source, offset),
            };
            if self.class(x) == Class::Wide { Arg::Reg(x, view) } else { Arg::RegOrMem(x, view) }
        });
        self.whole(class, codes::conversion(conversion, from, to.lane, class), &[operand])
    }

    /// Where a part's bytes from `offset` are, if it has just been loaded whole. Widening them
    /// straight from there takes no shuffle.
    fn loaded_bytes_from(&self, x: Reg, lane: Lane, offset: usize) -> Option<Arg> {
        let (code, args) = self.definition(x)?;
        let Arg::Mem(at) = args[0] else { return None };
        let offset = at.offset.checked_add(offset as i32)?;
        (code == codes::LOAD.code(self.class(x), lane)).then_some(Arg::Mem(Mem { offset, ..at }))
    }

    /// One part of the result, from one or two of the operand.
    fn narrow(&mut self, conversion: Conversion, from: Lane, sources: &[Reg], to: Type) -> Reg {
        if self.class(sources[0]) == Class::Mask {
            return self.narrow_mask(sources);
        }
        let halve = |&x: &Reg| {
            let class = self.class(x);
            let operand = match (conversion, class) {
                (Conversion::Truncate, Class::Narrow) => return self.permute(x, |i| 2 * i % 8),
                (Conversion::Truncate, _) => reg(x),
                _ => any(x),
            };
            let code = codes::conversion(conversion, from, to.lane(), class);
            self.define(Class::Narrow, half_of(class), code, &[operand])
        };
        let halves: Parts = sources.iter().map(halve).collect();
        match halves[..] {
            [low, high] => self.join(self.class(sources[0]), low, high),
            _ if to.lanes() == 1 => self.join(Class::Narrow, halves[0], halves[0]),
            _ => halves[0],
        }
    }

    /// Elements of one or two bytes, side by side in `raw`, as 32-bit lanes.
    pub(super) fn extend(&mut self, memory: Memory, raw: Reg, class: Class) -> Reg {
        let view = if memory.bytes() == 2 { half_of(class) } else { View::Half };
        codes::extension(memory, class)
            .map_or(raw, |code| self.whole(class, code, &[Arg::Reg(raw, view)]))
    }

    /// The register or the memory that a part has just been extended from.
    fn before_extension(&self, x: Reg, memory: Memory) -> Option<Arg> {
        let (code, args) = self.definition(x)?;
        (Some(code) == codes::extension(memory, self.class(x))).then(|| args[0])
    }

    /// The low one or two bytes of each 32-bit lane, side by side in a narrow register.
    pub(super) fn pack(&mut self, x: Reg, bytes: usize) -> Reg {
        let memory = if bytes == 1 { Memory::U8 } else { Memory::U16 };
        if let Some(Arg::Reg(packed, _)) = self.before_extension(x, memory) {
            return packed;
        }
        match (self.class(x), bytes) {
            (Class::Wide, 1) => return self.xmm(EVEX_Vpmovdb_xmmm128_k1z_zmm, &[reg(x)]),
            (Class::Wide, _) => return self.ymm(EVEX_Vpmovdw_ymmm256_k1z_zmm, &[reg(x)]),
            _ => {}
        }
        // The shuffle can take the high halves too, which spares a `bf16` its shift.
        let (x, first) = match self.definition(x).as_ref().map(|(code, args)| (*code, &args[..])) {
            Some((VEX_Vpsrld_ymm_ymm_imm8, &[whole, Arg::Imm(16)])) => (whole.register(), 2),
            _ => (x, 0),
        };
        let source = |byte: usize| (byte % 16 / bytes * 4 + first + byte % bytes) as u8 % 16;
        let word = |i: usize| u64::from_le_bytes(std::array::from_fn(|byte| source(8 * i + byte)));
        let pattern = self.lane_constant(Class::Narrow, Lane::I64, word);
        let halves = self.ymm(VEX_Vpshufb_ymm_ymm_ymmm256, &[reg(x), any(pattern)]);
        let high = self.bytes_from(halves, 16);
        let unpack = match bytes {
            1 => VEX_Vpunpckldq_xmm_xmm_xmmm128,
            _ => VEX_Vpunpcklqdq_xmm_xmm_xmmm128,
        };
        self.xmm(unpack, &[half(halves), half(high)])
    }
}
