//! Arithmetic and conditions in general registers.

use iced_x86::Code;

use super::Selector;
use crate::ir::{Binary, Comparison, Op, Type, ValueId};
use crate::x86::inst::{Arg, Class, Mem, Reg, any, reg};

impl Selector<'_> {
    pub(super) fn index_binary(&mut self, op: Binary, left: ValueId, right: ValueId) -> Reg {
        let (a, b) = (self.only(left), self.only(right));
        let sum = |index, offset| [Arg::Mem(Mem { base: Some(a), index, offset })];
        let code = match (op, self.immediate(right)) {
            (Binary::Add, Some(offset)) => {
                return self.general(Code::Lea_r64_m, &sum(None, offset));
            }
            (Binary::Add, None) => return self.general(Code::Lea_r64_m, &sum(Some((b, 1)), 0)),
            (Binary::Mul, Some(factor)) => {
                return self.general(Code::Imul_r64_rm64_imm32, &[any(a), Arg::Imm(factor)]);
            }
            (Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned, _) => {
                let amount = self.function.constant(right).expect("an index shifts by a constant");
                let code = match op {
                    Binary::ShiftRightSigned => Code::Sar_rm64_imm8,
                    Binary::ShiftLeft => Code::Shl_rm64_imm8,
                    _ => Code::Shr_rm64_imm8,
                };
                return self.overwrite(Class::General, code, &[reg(a), Arg::Imm(amount as i32)]);
            }
            (Binary::Min | Binary::Max, _) => {
                self.effect(Code::Cmp_r64_rm64, &[reg(a), any(b)]);
                if op == Binary::Min { Code::Cmovg_r64_rm64 } else { Code::Cmovl_r64_rm64 }
            }
            (Binary::Mul, None) => Code::Imul_r64_rm64,
            (Binary::Sub, _) => Code::Sub_r64_rm64,
            (Binary::And, _) => Code::And_r64_rm64,
            (Binary::Or, _) => Code::Or_r64_rm64,
            (Binary::Xor, _) => Code::Xor_r64_rm64,
            (Binary::Div | Binary::AndNot | Binary::RotateLeft | Binary::Scale, _) => {
                unreachable!("the verifier refuses {op:?} on indices")
            }
        };
        self.overwrite(Class::General, code, &[reg(a), any(b)])
    }

    /// A comparison's result as -1 or 0.
    pub(super) fn index_comparison(&mut self, comparison: ValueId) -> Reg {
        let code = match self.test(comparison) {
            Code::Je_rel32_64 => Code::Cmove_r64_rm64,
            Code::Jl_rel32_64 => Code::Cmovl_r64_rm64,
            Code::Jle_rel32_64 => Code::Cmovle_r64_rm64,
            _ => Code::Cmovne_r64_rm64,
        };
        let (no, yes) = (self.index_constant(0), self.index_constant(-1));
        self.overwrite(Class::General, code, &[reg(no), any(yes)])
    }

    /// Sets the flags, and gives the jump that is taken if `condition` is not zero.
    pub(super) fn test(&mut self, condition: ValueId) -> Code {
        let inst = &self.function.insts[condition];
        let (Op::Compare(comparison), Type::Index) = (inst.op, inst.ty) else {
            self.effect(Code::Cmp_rm64_imm32, &[any(self.only(condition)), Arg::Imm(0)]);
            return Code::Jne_rel32_64;
        };
        let (a, b) = (self.only(inst.args[0]), self.only(inst.args[1]));
        match self.immediate(inst.args[1]) {
            Some(bound) => self.effect(Code::Cmp_rm64_imm32, &[any(a), Arg::Imm(bound)]),
            None => self.effect(Code::Cmp_r64_rm64, &[reg(a), any(b)]),
        }
        match comparison {
            Comparison::Eq => Code::Je_rel32_64,
            Comparison::Ne => Code::Jne_rel32_64,
            Comparison::Lt => Code::Jl_rel32_64,
            Comparison::Le => Code::Jle_rel32_64,
        }
    }

    fn immediate(&self, value: ValueId) -> Option<i32> {
        i32::try_from(self.function.constant(value)? as i64).ok()
    }
}
