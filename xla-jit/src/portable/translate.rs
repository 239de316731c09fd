//! Walks the loop IR and writes Cranelift's: control flow, constants and indices.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32X4, F64X2, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{
    self as clif, AbiParam, BlockArg, Endianness, InstBuilder, MemFlagsData, Signature,
    StackSlotData, StackSlotKind, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_entity::SecondaryMap;
use smallvec::{SmallVec, smallvec};

use crate::host;
use crate::ir::{
    ARGUMENTS, Binary, Comparison, Function, Inst, Lane, Op, ROOT, RegionId, Type, ValueId,
};

/// More chains than this at once would hide no more latency, and would not fit the registers.
const INTERLEAVED_PARTS: usize = 4;

pub(super) type Parts = SmallVec<[Value; 4]>;

pub(super) struct Translator<'a> {
    pub function: &'a Function,
    pub at: FuncCursor<'a>,
    pub parts: SecondaryMap<ValueId, Parts>,
    arguments: [Value; ARGUMENTS],
    stack: clif::StackSlot,
}

pub(super) fn translate(function: &Function, target: &mut clif::Function, convention: CallConv) {
    target.signature = signature(ARGUMENTS, convention);
    let stack = target.create_sized_stack_slot(StackSlotData::new(
        StackSlotKind::ExplicitSlot,
        function.stack_bytes,
        4,
    ));
    let entry = target.dfg.make_block();
    let arguments = std::array::from_fn(|_| target.dfg.append_block_param(entry, I64));
    let mut at = FuncCursor::new(target);
    at.insert_block(entry);
    let mut translator = Translator { function, at, parts: SecondaryMap::new(), arguments, stack };
    if !function.callees.is_empty() {
        let (block, zero) = (
            translator.at.ins().stack_addr(I64, stack, 0),
            translator.splat_constant(Lane::I32, 0),
        );
        for offset in (0..function.block_bytes as i32).step_by(16) {
            translator.at.ins().store(MemFlagsData::trusted(), zero, block, offset);
        }
    }
    translator.region(ROOT);
    translator.at.ins().return_(&[]);
}

fn signature(arguments: usize, call_conv: CallConv) -> Signature {
    Signature { params: vec![AbiParam::new(I64); arguments], returns: Vec::new(), call_conv }
}

/// The type of a part. A mask is an integer.
pub(super) fn part_type(lane: Lane) -> clif::Type {
    match lane {
        Lane::F32 => F32X4,
        Lane::F64 => F64X2,
        Lane::I32 | Lane::Mask32 => I32X4,
        Lane::I64 | Lane::Mask64 => I64X2,
    }
}

pub(super) fn lanes_per_part(lane: Lane) -> usize {
    128 / lane.bits() as usize
}

/// The first lane and the lane count of each part.
pub(super) fn part_spans(ty: Type) -> impl ExactSizeIterator<Item = (usize, usize)> {
    let step = lanes_per_part(ty.lane());
    (0..ty.lanes()).step_by(step).map(move |first| (first, step.min(ty.lanes() - first)))
}

pub(super) fn integer_condition(comparison: Comparison) -> IntCC {
    match comparison {
        Comparison::Eq => IntCC::Equal,
        Comparison::Ne => IntCC::NotEqual,
        Comparison::Lt => IntCC::SignedLessThan,
        Comparison::Le => IntCC::SignedLessThanOrEqual,
    }
}

impl Translator<'_> {
    fn region(&mut self, region: RegionId) {
        let mut chain = Vec::new();
        for &id in &self.function.regions[region].body {
            let inst = &self.function.insts[id];
            if self.is_part_by_part(inst) && part_spans(inst.ty).len() > INTERLEAVED_PARTS {
                chain.push(id);
                continue;
            }
            if inst.ty == Type::Unit || inst.args.iter().any(|&arg| self.parts[arg].is_empty()) {
                self.interleave(&std::mem::take(&mut chain));
            }
            self.parts[id] = self.inst(id);
        }
        self.interleave(&chain);
    }

    /// Whether each part of the result needs only the same part of each operand.
    fn is_part_by_part(&self, inst: &Inst) -> bool {
        use Op::{Binary, Bitcast, Compare, Convert, Load, MulAdd, Select, Unary};
        match inst.op {
            Convert(_) => self.ty(inst.args[0]).lane().bits() == inst.ty.lane().bits(),
            op => matches!(
                op,
                Unary(_) | Binary(_) | MulAdd | Compare(_) | Select | Bitcast | Load(_)
            ),
        }
    }

    /// Takes a few parts at a time through a chain of ops on wide vectors.
    fn interleave(&mut self, chain: &[ValueId]) {
        let most = chain.iter().map(|&id| part_spans(self.ty(id)).len()).fold(0, usize::max);
        for first in (0..most).step_by(INTERLEAVED_PARTS) {
            for &id in chain {
                for part in (0..part_spans(self.ty(id)).len()).skip(first).take(INTERLEAVED_PARTS) {
                    let value = self.part(id, part);
                    self.parts[id].push(value);
                }
            }
        }
    }

    fn part(&mut self, id: ValueId, part: usize) -> Value {
        let inst = &self.function.insts[id];
        match inst.op {
            Op::Load(access) => {
                let span = part_spans(inst.ty).nth(part).expect("the vector has the part");
                self.load(access, &inst.args, span)
            }
            Op::Convert(conversion) => {
                self.convert_in_place(conversion, self.parts[inst.args[0]][part])
            }
            _ => self.arithmetic(inst, part),
        }
    }

    fn inst(&mut self, id: ValueId) -> Parts {
        let inst = &self.function.insts[id];
        let (ty, args, count) = (inst.ty, &inst.args[..], part_spans(inst.ty).len());
        let only = match inst.op {
            Op::Argument(number) => self.arguments[usize::from(number)],
            Op::Const(bits) if ty == Type::Index => self.at.ins().iconst(I64, bits as i64),
            Op::Stack(offset) => self.at.ins().stack_addr(I64, self.stack, offset as i32),
            Op::Binary(op) if ty == Type::Index => self.index_binary(op, args[0], args[1]),
            Op::Compare(_) if ty == Type::Index => {
                let holds = self.condition(id);
                self.at.ins().bmask(I64, holds)
            }
            Op::ToIndex => self.lane_to_index(args[0], 0),
            Op::FromIndex => {
                let index = self.only(args[0]);
                let scalar =
                    if ty.lane().is_wide() { index } else { self.at.ins().ireduce(I32, index) };
                self.at.ins().splat(part_type(ty.lane()), scalar)
            }
            Op::Any => self.any_lane(args[0]),
            Op::Const(bits) => self.splat_constant(ty.lane(), bits),
            Op::Splat => self.only(args[0]),
            Op::LaneIds if ty.lanes() == 1 => self.splat_constant(ty.lane(), 0),
            Op::LaneIds => {
                return part_spans(ty)
                    .map(|(first, _)| self.lane_constant(ty.lane(), |lane| (first + lane) as u64))
                    .collect();
            }
            Op::Load(access) if ty == Type::Index => self.load_index(access, args),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::MulAdd
            | Op::Compare(_)
            | Op::Select
            | Op::Bitcast
            | Op::Load(_) => {
                return (0..count).map(|part| self.part(id, part)).collect();
            }
            Op::Convert(conversion) => return self.convert(conversion, args[0], ty),
            Op::Lanes(first) => return self.extract(args[0], first.into(), ty),
            Op::Interleave => return self.alternate(args[0], args[1], ty),
            Op::Overlay => return self.overlay(args[0], args[1]),

            Op::Gather(memory) => return self.gather(memory, args[0], args[1]),
            Op::Store(_) | Op::Prefetch(_) | Op::Call { .. } | Op::Loop(_) | Op::If(_) => {
                self.effect(inst.op, args);
                return Parts::new();
            }
            Op::Logic(_) => unreachable!("the compiler refuses a function for AVX-512"),
            Op::Carried => unreachable!("a carried value is in no region's body"),
        };
        smallvec![only; count]
    }

    fn effect(&mut self, op: Op, args: &[ValueId]) {
        match op {
            Op::Store(access) => self.store(access, args[0], &args[1..]),
            Op::Call { callee, lanes } => {
                let constants = [
                    host::entry(lanes.into()).1,
                    self.function.callees[callee as usize].address() as i64,
                    lanes.into(),
                ];
                let [target, callee, lanes] =
                    constants.map(|constant| self.at.ins().iconst(I64, constant));
                let signature = signature(3, self.at.func.signature.call_conv);
                let (signature, block) =
                    (self.at.func.import_signature(signature), self.only(args[0]));
                self.at.ins().call_indirect(signature, target, &[callee, block, lanes]);
            }
            Op::Loop(region) => self.repeat(region),
            Op::If(region) => {
                let ([then, after], holds) = (self.blocks(), self.condition(args[0]));
                self.at.ins().brif(holds, then, &[], after, &[]);
                self.at.insert_block(then);
                self.region(region);
                self.at.ins().jump(after, &[]);
                self.at.insert_block(after);
            }
            // Cranelift has no prefetch.
            _ => {}
        }
    }

    fn repeat(&mut self, id: RegionId) {
        let (region, [head, after]) = (&self.function.regions[id], self.blocks());
        let flatten = |this: &Self, values: &mut dyn Iterator<Item = ValueId>| -> Vec<BlockArg> {
            values.flat_map(|value| this.parts[value].iter().map(|&part| part.into())).collect()
        };
        let first = flatten(self, &mut region.carried.iter().map(|carried| carried.first));
        self.at.ins().jump(head, &first);
        self.at.insert_block(head);
        for carried in &region.carried {
            let dfg = &mut self.at.func.dfg;
            self.parts[carried.current] = self.parts[carried.first]
                .iter()
                .map(|&part| dfg.append_block_param(head, dfg.value_type(part)))
                .collect();
        }
        self.region(id);
        let next = flatten(self, &mut region.carried.iter().map(|carried| carried.next));
        let again = self.condition(region.again.expect("a loop has a condition"));
        self.at.ins().brif(again, head, &next, after, &[]);
        self.at.insert_block(after);
        region
            .carried
            .iter()
            .for_each(|carried| self.parts[carried.last] = self.parts[carried.next].clone());
    }

    fn blocks(&mut self) -> [clif::Block; 2] {
        [(); 2].map(|()| self.at.func.dfg.make_block())
    }

    /// An integer that is not zero if an index is not, in a form that a branch can fuse with.
    fn condition(&mut self, id: ValueId) -> Value {
        let inst = &self.function.insts[id];
        let Op::Compare(comparison) = inst.op else { return self.only(id) };
        let (a, b) = (self.only(inst.args[0]), self.only(inst.args[1]));
        self.at.ins().icmp(integer_condition(comparison), a, b)
    }

    fn index_binary(&mut self, op: Binary, left: ValueId, right: ValueId) -> Value {
        let (a, b) = (self.only(left), self.only(right));
        match op {
            Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightSigned => {
                self.shift_scalar(op, a, b)
            }
            _ => self.integer_binary(op, a, b),
        }
    }

    pub fn ty(&self, value: ValueId) -> Type {
        self.function.insts[value].ty
    }

    /// The one part of an index or a scalar.
    pub fn only(&self, value: ValueId) -> Value {
        self.parts[value][0]
    }

    pub fn lane_constant(&mut self, lane: Lane, bits: impl Fn(usize) -> u64) -> Value {
        let size = lane.bits() as usize / 8;
        let bytes: [u8; 16] =
            std::array::from_fn(|byte| bits(byte / size).to_le_bytes()[byte % size]);
        let constant = self.at.func.dfg.constants.insert(bytes[..].into());
        self.at.ins().vconst(part_type(lane), constant)
    }

    pub fn splat_constant(&mut self, lane: Lane, bits: u64) -> Value {
        self.lane_constant(lane, |_| bits)
    }

    pub fn bitcast(&mut self, x: Value, to: clif::Type) -> Value {
        if self.at.func.dfg.value_type(x) == to {
            return x;
        }
        self.at.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), x)
    }
}
