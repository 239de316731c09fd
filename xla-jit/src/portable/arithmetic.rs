//! Operations that treat each lane alone and keep its width.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::translate::{Translator, integer_condition, lanes_per_part, part_type};
use crate::ir::{Binary, Comparison, Inst, Lane, Op, Unary, ValueId};

impl Translator<'_> {
    pub(super) fn arithmetic(&mut self, inst: &Inst, part: usize) -> Value {
        let lane = self.ty(inst.args[0]).lane();
        let [a, b, c] = [0, 1, 2]
            .map(|position| self.parts[inst.args[position.min(inst.args.len() - 1)]][part]);
        match inst.op {
            Op::Unary(Unary::Sqrt) => self.at.ins().sqrt(a),
            Op::Unary(Unary::RoundEven) => self.at.ins().nearest(a),
            Op::Unary(Unary::Floor) => self.at.ins().floor(a),
            Op::Unary(Unary::Ceil) => self.at.ins().ceil(a),
            Op::Unary(Unary::Trunc) => self.at.ins().trunc(a),
            Op::Binary(op) if lane.is_float() => self.float_binary(op, lane, a, b),
            Op::Binary(
                op @ (Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned),
            ) => self.shift(op, a, b, inst.args[1]),
            Op::Binary(op) => self.integer_binary(op, a, b),
            Op::MulAdd => self.at.ins().fma(a, b, c),
            Op::Compare(comparison) if lane.is_float() => {
                let condition = match comparison {
                    Comparison::Eq => FloatCC::Equal,
                    Comparison::Ne => FloatCC::NotEqual,
                    Comparison::Lt => FloatCC::LessThan,
                    Comparison::Le => FloatCC::LessThanOrEqual,
                };
                let [a, b] = [a, b].map(|x| self.in_register(x, lane));
                self.at.ins().fcmp(condition, a, b)
            }
            Op::Compare(comparison) => self.at.ins().icmp(integer_condition(comparison), a, b),
            Op::Select => self.select(a, b, c),
            _ => self.bitcast(a, part_type(inst.ty.lane())),
        }
    }

    /// Without AVX, Cranelift would fold an unaligned load into `cmpps`, which faults on one. It
    /// does not look through casts, and they cost nothing.
    fn in_register(&mut self, x: Value, lane: Lane) -> Value {
        let bits = self.bitcast(x, part_type(lane.integer()));
        self.bitcast(bits, part_type(lane))
    }

    fn float_binary(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Value {
        match op {
            Binary::Add => self.at.ins().fadd(a, b),
            Binary::Sub => self.at.ins().fsub(a, b),
            Binary::Mul => self.at.ins().fmul(a, b),
            Binary::Div => self.at.ins().fdiv(a, b),
            Binary::Min | Binary::Max => {
                let (low, high) = if op == Binary::Min { (a, b) } else { (b, a) };
                let is_first = self.at.ins().fcmp(FloatCC::LessThan, low, high);
                self.select(is_first, a, b)
            }
            _ => {
                let [a, b] = [a, b].map(|x| self.bitcast(x, part_type(lane.integer())));
                let bits = self.integer_binary(op, a, b);
                self.bitcast(bits, part_type(lane))
            }
        }
    }

    pub(super) fn integer_binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        match op {
            Binary::Add => self.at.ins().iadd(a, b),
            Binary::Sub => self.at.ins().isub(a, b),
            Binary::Mul => self.at.ins().imul(a, b),
            Binary::Min => self.at.ins().smin(a, b),
            Binary::Max => self.at.ins().smax(a, b),
            Binary::And => self.at.ins().band(a, b),
            Binary::Or => self.at.ins().bor(a, b),
            Binary::Xor => self.at.ins().bxor(a, b),
            Binary::AndNot => {
                let inverted = self.at.ins().bnot(b);
                self.at.ins().band(a, inverted)
            }
            _ => unreachable!("{op:?} is handled elsewhere, or refused by the verifier"),
        }
    }

    pub(super) fn select(&mut self, mask: Value, on_true: Value, on_false: Value) -> Value {
        let mask = self.bitcast(mask, self.at.func.dfg.value_type(on_true));
        self.at.ins().bitselect(mask, on_true, on_false)
    }

    /// Cranelift shifts all lanes by one amount, which it takes modulo their width.
    fn shift(&mut self, op: Binary, x: Value, amounts: Value, amount: ValueId) -> Value {
        let (inst, lane) = (&self.function.insts[amount], self.ty(amount).lane());
        if let Op::Const(bits) = inst.op {
            let most = u64::from(lane.bits() - 1);
            if bits > most && op != Binary::ShiftRightSigned {
                return self.splat_constant(lane, 0);
            }
            let bits = self.at.ins().iconst(I32, bits.min(most) as i64);
            return self.shift_within(op, x, bits);
        }
        if inst.op == Op::Splat || inst.ty.lanes() == 1 {
            let (most, zero) =
                (self.splat_constant(lane, (lane.bits() - 1).into()), self.splat_constant(lane, 0));
            let fits = self.at.ins().icmp(IntCC::UnsignedLessThanOrEqual, amounts, most);
            let limited = self.select(fits, amounts, most);
            let bits = self.at.ins().extractlane(limited, 0);
            let shifted = self.shift_within(op, x, bits);
            return if op == Binary::ShiftRightSigned {
                shifted
            } else {
                self.select(fits, shifted, zero)
            };
        }
        (0..lanes_per_part(lane) as u8).fold(x, |result, position| {
            let [value, bits] =
                [x, amounts].map(|vector| self.at.ins().extractlane(vector, position));
            let shifted = self.shift_scalar(op, value, bits);
            self.at.ins().insertlane(result, shifted, position)
        })
    }

    pub(super) fn shift_scalar(&mut self, op: Binary, x: Value, bits: Value) -> Value {
        let ty = self.at.func.dfg.value_type(x);
        let [most, zero] =
            [ty.bits() - 1, 0].map(|constant| self.at.ins().iconst(ty, i64::from(constant)));
        let limited = self.at.ins().umin(bits, most);
        let shifted = self.shift_within(op, x, limited);
        let fits = self.at.ins().icmp(IntCC::Equal, limited, bits);
        if op == Binary::ShiftRightSigned {
            shifted
        } else {
            self.at.ins().select(fits, shifted, zero)
        }
    }

    pub(super) fn shift_within(&mut self, op: Binary, x: Value, bits: Value) -> Value {
        match op {
            Binary::ShiftLeft => self.at.ins().ishl(x, bits),
            Binary::ShiftRight => self.at.ins().ushr(x, bits),
            _ => self.at.ins().sshr(x, bits),
        }
    }
}
