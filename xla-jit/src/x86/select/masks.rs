//! Masks. A narrow one is a vector like any other, and a wide one is in a mask register.

use iced_x86::Code::*;
use smallvec::smallvec;

use super::{Part, Parts, Selector, codes};
use crate::ir::{Binary, Lane, Op, ValueId};
use crate::x86::inst::{Arg, Class, Masking, Reg, View, any, reg};

impl Selector<'_> {
    /// The mask of the first `count` lanes.
    pub(super) fn mask_constant(&mut self, count: usize) -> Reg {
        self.constant(Class::Mask, smallvec![(1 << count) - 1])
    }

    /// A part as another class holds it. A narrow one has only the first lanes of a wide one.
    pub(super) fn in_class(&mut self, x: Reg, lane: Lane, class: Class) -> Reg {
        match (self.class(x), class) {
            (from, to) if from == to => x,
            (Class::Mask, _) => {
                self.whole(class, codes::MASK_TO_VECTOR.code(class, lane), &[reg(x)])
            }
            (from, Class::Mask) => match self.definition(x) {
                Some((code, args)) if code == codes::MASK_TO_VECTOR.code(from, lane) => {
                    args[0].register()
                }
                _ => self.whole(class, codes::VECTOR_TO_MASK.code(from, lane), &[reg(x)]),
            },
            _ => self.bytes_from(x, 0),
        }
    }

    /// A part in a vector register.
    pub(super) fn in_vector(&mut self, x: Reg, lane: Lane) -> Reg {
        if self.class(x) == Class::Mask { self.in_class(x, lane, Class::Wide) } else { x }
    }

    pub(super) fn mask_binary(&mut self, op: Binary, a: Reg, b: Reg) -> Reg {
        let (code, args) = match op {
            Binary::And => (VEX_Kandw_kr_kr_kr, [a, b]),
            Binary::Or => (VEX_Korw_kr_kr_kr, [a, b]),
            Binary::Xor => (VEX_Kxorw_kr_kr_kr, [a, b]),
            Binary::AndNot => (VEX_Kandnw_kr_kr_kr, [b, a]),
            _ => unreachable!("the verifier refuses {op:?} on masks"),
        };
        self.whole(Class::Mask, code, &args.map(reg))
    }

    /// Where it can, the op that makes the true side takes the mask, and no blend is needed.
    pub(super) fn select_by_mask(
        &mut self,
        mask: Reg,
        on_true: ValueId,
        on_false: ValueId,
        part: usize,
    ) -> Reg {
        let (lane, a, b) =
            (self.ty(on_true).lane(), self.parts[on_true][part], self.parts[on_false][part]);
        if lane.is_mask() {
            let (taken, left) =
                (self.mask_binary(Binary::And, a, mask), self.mask_binary(Binary::AndNot, b, mask));
            return self.mask_binary(Binary::Or, taken, left);
        }
        let is_arithmetic = matches!(self.function.insts[on_true].op, Op::Unary(_) | Op::Binary(_));
        match self.definition(a).filter(|_| is_arithmetic && self.readers[on_true] == 1) {
            Some((code, args)) if self.function.constant(on_false) == Some(0) => {
                let result = self.zmm(code, &args);
                self.mask_last(Masking::Zero(mask));
                result
            }
            Some((code, mut args)) => {
                args.insert(0, reg(b));
                let result = self.overwrite(Class::Wide, code, &args);
                self.mask_last(Masking::Merge(mask));
                result
            }
            None => self.blend_by_mask(mask, lane, any(a), b),
        }
    }

    pub(super) fn blend_by_mask(
        &mut self,
        mask: Reg,
        lane: Lane,
        on_true: Arg,
        on_false: Reg,
    ) -> Reg {
        let code = match lane.is_wide() {
            true => EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64,
            false => EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
        };
        let result = self.zmm(code, &[reg(on_false), on_true]);
        self.mask_last(Masking::Merge(mask));
        result
    }

    /// A part of a `Mask64` from the part of a `Mask32` that has its lanes. One of them is wide.
    pub(super) fn widen_mask(&mut self, source: Reg, to: Part) -> Reg {
        let mut bits = self.in_class(source, Lane::Mask32, Class::Mask);
        if !to.first.is_multiple_of(16) {
            bits = self.whole(Class::Mask, VEX_Kshiftrw_kr_kr_imm8, &[reg(bits), Arg::Imm(8)]);
        }
        self.in_class(bits, to.lane, to.class())
    }

    /// A part of a `Mask32` from one or two of a `Mask64`, the first of which is wide.
    pub(super) fn narrow_mask(&mut self, sources: &[Reg]) -> Reg {
        let sources: Parts =
            sources.iter().map(|&x| self.in_class(x, Lane::Mask64, Class::Mask)).collect();
        match sources[..] {
            [low, high] => self.whole(Class::Mask, VEX_Kunpckbw_kr_kr_kr, &[reg(high), reg(low)]),
            _ => self.in_class(sources[0], Lane::Mask32, Class::Narrow),
        }
    }

    pub(super) fn any_lane(&mut self, mask: ValueId) -> Reg {
        let (ty, class) = (self.ty(mask), self.class(self.only(mask)));
        let combine = |this: &mut Self, op, a, b| match (class, op) {
            (Class::Mask, _) => this.mask_binary(op, a, b),
            (_, Binary::And) => this.two(codes::FLOAT_AND, Lane::F32, a, b),
            _ => this.two(codes::FLOAT_OR, Lane::F32, a, b),
        };
        let mut union = None;
        for (x, part) in self.parts[mask].clone().into_iter().zip(self.cut(ty)) {
            let mut x = self.in_class(x, part.lane, class);
            let live =
                match class {
                    Class::Mask => (part.count < 16).then(|| self.mask_constant(part.count)),
                    _ => (!part.is_full() && ty.lanes() > 1).then(|| {
                        self.lane_constant(class, part.lane, |i| {
                            if i < part.count { u64::MAX } else { 0 }
                        })
                    }),
                };
            x = live.map_or(x, |live| combine(self, Binary::And, x, live));
            union = Some(union.map_or(x, |union| combine(self, Binary::Or, union, x)));
        }
        let code = if class == Class::Mask { VEX_Kmovw_r32_kr } else { VEX_Vmovmskps_r32_ymm };
        self.define(Class::General, View::Half, code, &[reg(union.expect("a vector has a part"))])
    }
}
