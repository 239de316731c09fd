//! Operations that move data between lanes, or change their width.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{self as clif, InstBuilder, Value};
use smallvec::smallvec;

use super::translate::{Parts, Translator, lanes_per_part, part_spans, part_type};
use crate::ir::{Binary, Conversion, Lane, Type, ValueId};

impl Translator<'_> {
    pub(super) fn convert(&mut self, conversion: Conversion, value: ValueId, to: Type) -> Parts {
        let (parts, count) = (self.parts[value].clone(), part_spans(to).len());
        let convert_part =
            |part: usize| match (self.ty(value).lane().is_wide(), to.lane().is_wide()) {
                (false, true) => self.widen(conversion, parts[part / 2], part % 2 == 1),
                (true, false) => {
                    let pair =
                        [2 * part, (2 * part + 1).min(parts.len() - 1)].map(|half| parts[half]);
                    self.narrow(conversion, pair, part_type(to.lane()))
                }
                _ => self.convert_in_place(conversion, parts[part]),
            };
        (0..count).map(convert_part).collect()
    }

    /// A conversion between two 32-bit lanes.
    pub(super) fn convert_in_place(&mut self, conversion: Conversion, x: Value) -> Value {
        match conversion {
            Conversion::IntToFloat => self.at.ins().fcvt_from_sint(F32X4, x),
            // Saturating, which the IR does not ask for, takes x86 six more instructions.
            Conversion::FloatToInt if cfg!(target_arch = "x86_64") => {
                self.at.ins().x86_cvtt2dq(I32X4, x)
            }
            Conversion::FloatToInt => self.at.ins().fcvt_to_sint_sat(I32X4, x),
            Conversion::FromHalf => self.widen_half(x),
            _ => self.narrow_to_half(x),
        }
    }

    fn widen(&mut self, conversion: Conversion, x: Value, is_high: bool) -> Value {
        let low = if is_high {
            self.shuffle([x, x], |byte| 8 + byte % 8, self.at.func.dfg.value_type(x))
        } else {
            x
        };
        if conversion == Conversion::Float {
            return self.at.ins().fvpromote_low(low);
        }
        let extended = self.at.ins().swiden_low(low);
        if conversion == Conversion::IntToFloat {
            self.at.ins().fcvt_from_sint(F64X2, extended)
        } else {
            extended
        }
    }

    fn narrow(&mut self, conversion: Conversion, pair: [Value; 2], to: clif::Type) -> Value {
        if conversion == Conversion::Truncate {
            return self.shuffle(pair, |byte| byte / 4 * 8 + byte % 4, to);
        }
        let halves = pair.map(|x| match conversion {
            Conversion::Float => self.at.ins().fvdemote(x),
            _ => {
                let (whole, zero) =
                    (self.at.ins().fcvt_to_sint_sat(I64X2, x), self.splat_constant(Lane::I64, 0));
                self.at.ins().snarrow(whole, zero)
            }
        });
        self.shuffle(halves, |byte| byte / 8 * 16 + byte % 8, to)
    }

    /// Moved into place, an f16's bits are an `f32` that is too small by a power of two.
    fn widen_half(&mut self, half: Value) -> Value {
        const EXPONENT: u32 = 0x1f << 23;
        let high = self.with(Binary::ShiftLeft, half, 16);
        let extended = self.with(Binary::ShiftRightSigned, high, 3);
        let moved = self.with(Binary::And, extended, 0x8fff_ffff);
        let (small, scale) = (
            self.bitcast(moved, F32X4),
            self.splat_constant(Lane::F32, 2f32.powi(112).to_bits().into()),
        );
        let finite = self.at.ins().fmul(small, scale);
        let (finite, exponent) =
            (self.bitcast(finite, I32X4), self.with(Binary::And, moved, EXPONENT));
        let is_special = self.exceeds(exponent, EXPONENT - 1);
        let special = self.with(Binary::And, is_special, f32::INFINITY.to_bits());
        let bits = self.at.ins().bor(finite, special);
        self.bitcast(bits, F32X4)
    }

    /// Adding a power of two whose last place is the f16's rounds the value, and leaves a count of
    /// those places in the low bits. With its leading one, that count also carries into the exponent.
    fn narrow_to_half(&mut self, x: Value) -> Value {
        const SMALLEST_NORMAL: u32 = 113 << 23;
        let bits = self.bitcast(x, I32X4);
        let magnitude = self.with(Binary::And, bits, 0x7fff_ffff);
        let size = self.with(Binary::Min, magnitude, 65536f32.to_bits());
        let exponent = self.with(Binary::And, size, f32::INFINITY.to_bits());
        let exponent = self.with(Binary::Max, exponent, SMALLEST_NORMAL);
        // Its low bits make up for the difference of the biases, as far as 15 bits can tell.
        let rounder = self.with(Binary::Add, exponent, (13 << 23) + (2 << 10));
        let [size, rounder] = [size, rounder].map(|word| self.bitcast(word, F32X4));
        let sum = self.at.ins().fadd(size, rounder);
        let sum = self.bitcast(sum, I32X4);
        let scale = self.with(Binary::ShiftRight, sum, 13);
        let joined = self.at.ins().iadd(sum, scale);
        let number = self.with(Binary::And, joined, 0x7fff);

        let is_nan = self.exceeds(magnitude, f32::INFINITY.to_bits());
        let (quiet, sign) =
            (self.with(Binary::And, is_nan, 0x200), self.at.ins().bxor(bits, magnitude));
        let (code, sign) =
            (self.at.ins().bor(number, quiet), self.with(Binary::ShiftRight, sign, 16));
        self.at.ins().bor(code, sign)
    }

    /// An op on 32-bit lanes and a constant.
    fn with(&mut self, op: Binary, x: Value, constant: u32) -> Value {
        if matches!(op, Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned) {
            let bits = self.at.ins().iconst(I32, i64::from(constant));
            return self.shift_within(op, x, bits);
        }
        let constant = self.splat_constant(Lane::I32, constant.into());
        self.integer_binary(op, x, constant)
    }

    fn exceeds(&mut self, x: Value, bound: u32) -> Value {
        let bound = self.splat_constant(Lane::I32, bound.into());
        self.at.ins().icmp(IntCC::SignedGreaterThan, x, bound)
    }

    /// Gives each byte the one of the pair's 32 that `source` names.
    pub(super) fn shuffle(
        &mut self,
        pair: [Value; 2],
        source: impl Fn(usize) -> usize,
        to: clif::Type,
    ) -> Value {
        let pattern: [u8; 16] = std::array::from_fn(|byte| source(byte) as u8);
        let pattern = self.at.func.dfg.immediates.push(pattern[..].into());
        // Cranelift has a shorter way to shuffle a value with itself.
        let a = self.bitcast(pair[0], I8X16);
        let b = if pair[0] == pair[1] { a } else { self.bitcast(pair[1], I8X16) };
        let bytes = self.at.ins().shuffle(a, b, pattern);
        self.bitcast(bytes, to)
    }

    pub(super) fn extract(&mut self, value: ValueId, first: usize, to: Type) -> Parts {
        let (per_part, size) = (lanes_per_part(to.lane()), to.lane().bits() as usize / 8);
        let (parts, start) = (&self.parts[value][first / per_part..], first % per_part * size);
        if start == 0 && to.lanes() > 1 {
            return parts[..part_spans(to).len()].into();
        }
        let (x, bytes) = (parts[0], to.lanes() * size);
        smallvec![self.shuffle([x, x], |byte| start + byte % bytes, part_type(to.lane()))]
    }

    pub(super) fn alternate(&mut self, a: ValueId, b: ValueId, to: Type) -> Parts {
        let size = to.lane().bits() as usize / 8;
        let part = |part: usize| {
            let source = |byte: usize| {
                byte / size % 2 * 16 + part % 2 * 8 + byte / size / 2 * size + byte % size
            };
            self.shuffle(
                [a, b].map(|each| self.parts[each][part / 2]),
                source,
                part_type(to.lane()),
            )
        };
        (0..part_spans(to).len()).map(part).collect()
    }

    pub(super) fn overlay(&mut self, back: ValueId, front: ValueId) -> Parts {
        let (mut parts, ty) = (self.parts[back].clone(), self.ty(front));
        for (index, (_, count)) in part_spans(ty).enumerate() {
            let is_front = self.leading_lanes(ty.lane(), count);
            parts[index] = self.select(is_front, self.parts[front][index], parts[index]);
        }
        parts
    }

    fn leading_lanes(&mut self, lane: Lane, count: usize) -> Value {
        self.lane_constant(lane.mask(), |position| if position < count { u64::MAX } else { 0 })
    }

    /// One lane of an integer vector, sign-extended.
    pub(super) fn lane_to_index(&mut self, value: ValueId, position: usize) -> Value {
        let (lane, per_part) = (self.ty(value).lane(), lanes_per_part(self.ty(value).lane()));
        let scalar = self
            .at
            .ins()
            .extractlane(self.parts[value][position / per_part], (position % per_part) as u8);
        if lane.is_wide() { scalar } else { self.at.ins().sextend(I64, scalar) }
    }

    pub(super) fn any_lane(&mut self, mask: ValueId) -> Value {
        let ty = self.ty(mask);
        let mut union = self.splat_constant(ty.lane(), 0);
        for (index, (_, count)) in part_spans(ty).enumerate() {
            let live = self.leading_lanes(ty.lane(), count);
            let set = self.at.ins().band(self.parts[mask][index], live);
            union = self.at.ins().bor(union, set);
        }
        let any = self.at.ins().vany_true(union);
        self.at.ins().uextend(I64, any)
    }
}
