//! Operations that treat each lane alone and keep its width.

use iced_x86::Code::*;

use super::Selector;
use super::codes::{self, Forms};
use crate::ir::{Binary, Comparison, Inst, Lane, Op, Unary};
use crate::x86::inst::{Arg, Class, Reg, any, reg};

impl Selector<'_> {
    pub(super) fn arithmetic(&mut self, inst: &Inst, part: usize) -> Reg {
        let lane = self.ty(inst.args[0]).lane();
        let operand = |position: usize| inst.args.get(position).map(|&arg| self.parts[arg][part]);
        match (inst.op, operand(0), operand(1), operand(2)) {
            (Op::Unary(op), Some(x), ..) => self.unary(op, lane, x),
            (Op::Binary(op), Some(a), Some(b), _) if self.class(a) == Class::Mask => {
                self.mask_binary(op, a, b)
            }
            (Op::Binary(op), Some(a), Some(b), _) if lane != lane.integer() => {
                self.float_binary(op, lane, a, b)
            }
            (Op::Binary(op), Some(a), Some(b), _) => {
                self.integer_binary(op, lane, a, b, self.function.constant(inst.args[1]))
            }
            (Op::Compare(op), Some(a), Some(b), _) => {
                let [a, b] = [a, b].map(|x| self.in_vector(x, lane));
                self.compare(op, lane, a, b)
            }
            (Op::MulAdd, Some(a), Some(b), Some(c)) => self.mul_add(lane, a, b, c),
            (Op::Logic(table), Some(a), Some(b), Some(c)) => {
                let (class, args) =
                    (self.class(a), [reg(a), reg(b), any(c), Arg::Imm(table.into())]);
                self.overwrite(class, codes::LOGIC.code(class, lane), &args)
            }
            (Op::Select, Some(mask), ..) if self.class(mask) == Class::Mask => {
                self.select_by_mask(mask, inst.args[1], inst.args[2], part)
            }
            (Op::Select, Some(mask), Some(a), Some(b)) => self.blend(mask, a, b),
            _ => unreachable!("the verifier counts operands"),
        }
    }

    fn unary(&mut self, op: Unary, lane: Lane, x: Reg) -> Reg {
        let mode = match op {
            Unary::Sqrt => return self.like(x, codes::SQRT, lane, &[any(x)]),
            Unary::RoundEven => 8,
            Unary::Floor => 9,
            Unary::Ceil => 10,
            Unary::Trunc => 11,
        };
        self.like(x, codes::ROUND, lane, &[any(x), Arg::Imm(mode)])
    }

    /// Narrow masks count as floats, whose comparisons make most of them.
    fn float_binary(&mut self, op: Binary, lane: Lane, a: Reg, b: Reg) -> Reg {
        let forms = match op {
            Binary::Add => codes::FLOAT_ADD,
            Binary::Sub => codes::FLOAT_SUB,
            Binary::Mul => codes::FLOAT_MUL,
            Binary::Div => codes::FLOAT_DIV,
            Binary::Min => codes::FLOAT_MIN,
            Binary::Max => codes::FLOAT_MAX,
            Binary::Scale => codes::SCALE,
            Binary::And => codes::FLOAT_AND,
            Binary::Or => codes::FLOAT_OR,
            Binary::Xor => codes::FLOAT_XOR,
            Binary::AndNot => return self.two(codes::FLOAT_NOT_AND, lane, b, a),
            Binary::ShiftLeft
            | Binary::ShiftRight
            | Binary::ShiftRightSigned
            | Binary::RotateLeft => {
                unreachable!("only integers shift")
            }
        };
        self.two(forms, lane, a, b)
    }

    fn integer_binary(
        &mut self,
        op: Binary,
        lane: Lane,
        a: Reg,
        b: Reg,
        known: Option<u64>,
    ) -> Reg {
        let is_composed = lane.is_wide() && self.class(a) == Class::Narrow;
        let forms = match op {
            Binary::Mul if is_composed => return self.multiply_in_halves(a, b),
            Binary::Min | Binary::Max if is_composed => {
                let a_is_less = self.compare(Comparison::Lt, lane, a, b);
                let (chosen, other) = if op == Binary::Min { (a, b) } else { (b, a) };
                return self.blend(a_is_less, chosen, other);
            }
            Binary::ShiftRightSigned if is_composed => {
                let zero = self.zero(Class::Narrow);
                let sign = self.compare(Comparison::Lt, lane, a, zero);
                let flipped = self.two(codes::XOR, lane, a, sign);
                let shifted = self.shift(Binary::ShiftRight, lane, flipped, b, known);
                return self.two(codes::XOR, lane, shifted, sign);
            }
            Binary::Add => codes::ADD,
            Binary::Sub => codes::SUB,
            Binary::Mul => codes::MUL,
            Binary::Min => codes::MIN,
            Binary::Max => codes::MAX,
            Binary::And => codes::AND,
            Binary::Or => codes::OR,
            Binary::Xor => codes::XOR,
            Binary::AndNot => return self.two(codes::NOT_AND, lane, b, a),
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned => {
                return self.shift(op, lane, a, b, known);
            }
            Binary::RotateLeft => {
                let amount = known.expect("a rotation is by a constant") as i32;
                return self.like(a, codes::ROTATE_LEFT, lane, &[any(a), Arg::Imm(amount)]);
            }
            Binary::Div | Binary::Scale => unreachable!("the verifier refuses {op:?} on integers"),
        };
        self.two(forms, lane, a, b)
    }

    fn shift(&mut self, op: Binary, lane: Lane, x: Reg, amount: Reg, known: Option<u64>) -> Reg {
        let (fixed, varying) = match op {
            Binary::ShiftLeft => (codes::SHIFT_LEFT_BY_CONSTANT, codes::SHIFT_LEFT),
            Binary::ShiftRight => (codes::SHIFT_RIGHT_BY_CONSTANT, codes::SHIFT_RIGHT),
            _ => (codes::SHIFT_RIGHT_SIGNED_BY_CONSTANT, codes::SHIFT_RIGHT_SIGNED),
        };
        match known {
            Some(16)
                if (op, lane) == (Binary::ShiftLeft, Lane::I32)
                    && let Some(loaded) = self.load_into_high_halves(x) =>
            {
                loaded
            }
            Some(amount) => self.like(x, fixed, lane, &[reg(x), Arg::Imm(amount as i32)]),
            // CPUs need no bound, but Bochs, on which this code is tested, mistakes a shift by 64.
            None if op == Binary::ShiftRightSigned && lane.is_wide() => {
                let most = self.splat_constant(Class::Wide, lane, 63);
                let amount =
                    self.zmm(EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64, &[reg(amount), any(most)]);
                self.two(varying, lane, x, amount)
            }
            None => self.two(varying, lane, x, amount),
        }
    }

    /// AVX2 multiplies only 32-bit halves.
    fn multiply_in_halves(&mut self, a: Reg, b: Reg) -> Reg {
        let [a_high, b_high] =
            [a, b].map(|x| self.ymm(VEX_Vpsrlq_ymm_ymm_imm8, &[reg(x), Arg::Imm(32)]));
        let [low, cross_a, cross_b] = [(a, b), (a_high, b), (a, b_high)]
            .map(|(x, y)| self.ymm(VEX_Vpmuludq_ymm_ymm_ymmm256, &[reg(x), any(y)]));
        let cross = self.two(codes::ADD, Lane::I64, cross_a, cross_b);
        let high = self.ymm(VEX_Vpsllq_ymm_ymm_imm8, &[reg(cross), Arg::Imm(32)]);
        self.two(codes::ADD, Lane::I64, low, high)
    }

    fn compare(&mut self, op: Comparison, lane: Lane, a: Reg, b: Reg) -> Reg {
        let class = self.class(a);
        if class == Class::Narrow && !lane.is_float() {
            return self.compare_narrow_integers(op, lane, a, b);
        }
        // With the operands swapped, "not less" and "not at most" serve integers, but not NaN.
        let (predicate, mirrored) = match op {
            Comparison::Eq => (0, 0),
            Comparison::Ne => (4, 4),
            Comparison::Lt => (1, if lane.is_float() { 14 } else { 6 }),
            Comparison::Le => (2, if lane.is_float() { 13 } else { 5 }),
        };
        let (a, b, predicate) =
            if self.is_constant(a) { (b, a, mirrored) } else { (a, b, predicate) };
        let code = match lane {
            Lane::F32 | Lane::F64 => codes::FLOAT_COMPARE.code(class, lane),
            _ if lane.is_wide() => EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8,
            _ => EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8,
        };
        let result = if class == Class::Wide { Class::Mask } else { class };
        self.whole(result, code, &[reg(a), any(b), Arg::Imm(predicate)])
    }

    fn compare_narrow_integers(&mut self, op: Comparison, lane: Lane, a: Reg, b: Reg) -> Reg {
        let (equal, greater) = match lane.is_wide() {
            true => (VEX_Vpcmpeqq_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256),
            false => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpgtd_ymm_ymm_ymmm256),
        };
        let opposite = match op {
            Comparison::Eq => return self.ymm(equal, &[reg(a), any(b)]),
            Comparison::Lt => return self.ymm(greater, &[reg(b), any(a)]),
            Comparison::Ne => self.ymm(equal, &[reg(a), any(b)]),
            Comparison::Le => self.ymm(greater, &[reg(a), any(b)]),
        };
        let ones = self.splat_constant(Class::Narrow, Lane::I64, u64::MAX);
        self.two(codes::FLOAT_XOR, lane, opposite, ones)
    }

    /// The instruction overwrites an operand: a factor in a polynomial, the addend in a sum.
    fn mul_add(&mut self, lane: Lane, a: Reg, b: Reg, addend: Reg) -> Reg {
        let (a, b) = if self.is_constant(a) { (b, a) } else { (a, b) };
        let (forms, args) = match self.is_constant(addend) {
            true => (codes::FMA_213, [reg(a), reg(b), any(addend)]),
            false => (codes::FMA_231, [reg(addend), reg(a), any(b)]),
        };
        self.overwrite(self.class(a), forms.code(self.class(a), lane), &args)
    }

    fn blend(&mut self, mask: Reg, on_true: Reg, on_false: Reg) -> Reg {
        self.ymm(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, &[reg(on_false), any(on_true), reg(mask)])
    }

    pub(super) fn two(&mut self, forms: Forms, lane: Lane, a: Reg, b: Reg) -> Reg {
        self.like(a, forms, lane, &[reg(a), any(b)])
    }

    /// An instruction whose result has the class of `model`.
    fn like(&mut self, model: Reg, forms: Forms, lane: Lane, args: &[Arg]) -> Reg {
        let class = self.class(model);
        self.whole(class, forms.code(class, lane), args)
    }
}
