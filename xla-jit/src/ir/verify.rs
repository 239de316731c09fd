//! Checks that operands are in scope and of the right type. The emitters rely on both.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::{Binary, Conversion, Function, Inst, Lane, Op, ROOT, RegionId, Type, ValueId};
use crate::{Error, Target};

impl Function {
    pub(crate) fn verify(&self) -> Result<(), Error> {
        self.verify_region(ROOT, &mut SecondaryMap::with_capacity(self.insts.len()))
    }

    fn verify_region(
        &self,
        id: RegionId,
        visible: &mut SecondaryMap<ValueId, bool>,
    ) -> Result<(), Error> {
        let region = &self.regions[id];
        let invalid = |id, why| Err(Error::Invalid(format!("{id} = {}: {why}", self.describe(id))));
        for carried in &region.carried {
            if !visible[carried.first] {
                return invalid(carried.current, "its first value is out of scope");
            }
            visible[carried.current] = true;
        }
        for &id in &region.body {
            let inst = &self.insts[id];
            if !inst.args.iter().all(|&arg| visible[arg]) {
                return invalid(id, "an operand is out of scope");
            }
            if !self.is_well_typed(inst) {
                return invalid(id, "the operands' types do not fit");
            }
            if let Op::Loop(inner) | Op::If(inner) = inst.op {
                self.verify_region(inner, visible)?;
            }
            visible[id] = true;
        }
        let ends = region.carried.iter().map(|c| (c.next, self.insts[c.current].ty));
        for (value, ty) in ends.chain(region.again.map(|again| (again, Type::Index))) {
            if !visible[value] || self.insts[value].ty != ty {
                return invalid(value, "it cannot end its loop: wrong type or out of scope");
            }
        }
        for &id in &region.body {
            visible[id] = false;
            if let Op::Loop(inner) = self.insts[id].op {
                self.regions[inner].carried.iter().for_each(|c| visible[c.last] = false);
            }
        }
        for carried in &region.carried {
            visible[carried.current] = false;
            visible[carried.last] = true;
        }
        Ok(())
    }

    fn is_well_typed(&self, inst: &Inst) -> bool {
        use Type::{Index, Vector};
        let args: SmallVec<[Type; 4]> = inst.args.iter().map(|&arg| self.insts[arg].ty).collect();
        let ty = inst.ty;
        let all = |types: &[Type], wanted| types.iter().all(|&each| each == wanted);
        let is_integer = |lane: Lane| lane == lane.integer();
        match (inst.op, &args[..]) {
            (Op::Argument(_) | Op::Const(_) | Op::Stack(_) | Op::Loop(_), []) => true,
            (Op::LaneIds, []) => is_integer(ty.lane()),
            (Op::Unary(_), [_]) | (Op::MulAdd, [_, _, _]) => all(&args, ty) && ty.lane().is_float(),
            (Op::Logic(_), [_, _, _]) => all(&args, ty),
            (Op::Binary(op), [_, amount]) => {
                let is_fixed_shift = *amount != Index || self.constant(inst.args[1]).is_some();
                all(&args, ty)
                    && match op {
                        Binary::And | Binary::Or | Binary::Xor => true,
                        Binary::AndNot => ty != Index,
                        Binary::Div | Binary::Scale => ty.lane().is_float(),
                        Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned => {
                            is_integer(ty.lane()) && is_fixed_shift
                        }
                        _ => !ty.lane().is_mask(),
                    }
            }
            (Op::Compare(_), [a, b]) => a == b,
            (Op::Select, &[Vector(mask, lanes), a, b]) => {
                a == ty && b == ty && mask == ty.lane().mask() && usize::from(lanes) == ty.lanes()
            }
            (Op::Bitcast, [Vector(from, _)]) => from.bits() == ty.lane().bits(),
            (Op::Convert(conversion), &[Vector(from, _)]) => {
                converts(conversion, from, ty.lane(), self.target.is_some_and(Target::has_avx512))
            }
            (Op::Splat, [Vector(_, 1)]) => true,
            (Op::Lanes(first), &[Vector(_, lanes)]) => {
                let first = usize::from(first);
                first % ty.lanes().next_power_of_two() == 0 && first + ty.lanes() <= lanes.into()
            }
            (Op::Overlay, [Vector(a, wide), Vector(b, narrow)]) => a == b && narrow < wide,
            (Op::Interleave, [a @ Vector(..), b]) => a == b && 2 * a.lanes() == ty.lanes(),
            (Op::ToIndex, &[Vector(lane, 1)]) => is_integer(lane),
            (Op::FromIndex, [Index]) => is_integer(ty.lane()),
            (Op::Any, [Vector(lane, _)]) => lane.is_mask(),
            (Op::Load(_) | Op::Prefetch(_), address) => all(address, Index),
            (Op::Store(access), [Vector(lane, _), address @ ..]) => {
                *lane == access.memory.lane() && all(address, Index)
            }
            (Op::Gather(_), &[Index, Vector(lane, _)]) => is_integer(lane),
            (Op::Call { .. } | Op::If(_), [Index]) => true,
            _ => false,
        }
    }
}

fn converts(conversion: Conversion, from: Lane, to: Lane, has_avx512: bool) -> bool {
    use Lane::{F32, F64, I32, I64, Mask32, Mask64};
    let is_integer = |lane| lane == I32 || (lane == I64 && has_avx512);
    match conversion {
        Conversion::IntToFloat | Conversion::UnsignedToFloat => is_integer(from) && to.is_float(),
        Conversion::FloatToInt | Conversion::FloatToUnsigned => from.is_float() && is_integer(to),
        Conversion::Float => matches!((from, to), (F32, F64) | (F64, F32)),
        Conversion::SignExtend => matches!((from, to), (I32, I64) | (Mask32, Mask64)),
        Conversion::Truncate => matches!((from, to), (I64, I32) | (Mask64, Mask32)),
        Conversion::FromHalf => (from, to) == (I32, F32),
        Conversion::ToHalf => (from, to) == (F32, I32),
    }
}
