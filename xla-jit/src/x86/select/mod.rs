//! Chooses machine instructions.
//!
//! A vector becomes parts of a register each, and each op is done on one part after another, which
//! is what interleaves a long vector's work. A part of up to 256 bits is narrow, and has the same
//! code with AVX-512 as without. A larger one is wide, and as a mask it is in a mask register.
//!
//! A scalar fills every lane of a narrow register, so a narrow splat is free. The lanes past a
//! vector's end hold anything.

mod arithmetic;
mod codes;
mod convert;
mod index;
mod lanes;
mod load;
mod masks;
mod store;

use cranelift_entity::SecondaryMap;
use iced_x86::Code;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::assembler::{Assembler, Constant};
use super::inst::{Arg, Class, Inst, Masking, Mem, Origin, Output, Program, Reg, RegInfo, View};
use crate::ir::{Access, Function, Lane, Op, ROOT, RegionId, Type, ValueId};
use crate::{Target, host};

const NARROW_BYTES: usize = 32;
const WIDE_BYTES: usize = 64;

type Parts = SmallVec<[Reg; 4]>;

pub(super) fn select(function: &Function, target: Target, assembler: &mut Assembler) -> Program {
    let insts = Vec::with_capacity(2 * function.insts.len());
    let mut selector = Selector {
        function,
        assembler,
        program: Program { target, regs: Default::default(), insts, arguments: [None; 4] },
        parts: SecondaryMap::with_capacity(function.insts.len()),
        constants: FxHashMap::default(),
        readers: SecondaryMap::with_capacity(function.insts.len()),
        straight_from: 0,
        unchanged_from: 0,
    };
    for region in function.regions.values() {
        let insts = region.body.iter().map(|&id| &function.insts[id]);
        let operands =
            insts.filter(|inst| !matches!(inst.op, Op::If(_))).flat_map(|inst| &inst.args);
        let carried = region.carried.iter().flat_map(|carried| [&carried.first, &carried.next]);
        operands.chain(carried).for_each(|&value| selector.readers[value] += 1);
    }
    selector.region(ROOT);
    selector.program
}

struct Selector<'a> {
    function: &'a Function,
    assembler: &'a mut Assembler,
    program: Program,
    parts: SecondaryMap<ValueId, Parts>,
    constants: FxHashMap<(Constant, Class), Reg>,
    /// How many times anything but a jump reads a value.
    readers: SecondaryMap<ValueId, u32>,
    /// From this instruction on, nothing has jumped.
    straight_from: usize,
    /// From this one on, memory has not changed.
    unchanged_from: usize,
}

/// The lanes of a vector that share a register.
#[derive(Clone, Copy)]
struct Part {
    lane: Lane,
    first: usize,
    count: usize,
}

impl Part {
    fn is_wide(self) -> bool {
        self.count > narrow_lanes(self.lane)
    }

    /// The class that holds it as numbers.
    fn vector_class(self) -> Class {
        if self.is_wide() { Class::Wide } else { Class::Narrow }
    }

    fn class(self) -> Class {
        if self.is_wide() && self.lane.is_mask() { Class::Mask } else { self.vector_class() }
    }

    /// Whether it fills its register.
    fn is_full(self) -> bool {
        [NARROW_BYTES, WIDE_BYTES].contains(&(self.count * lane_bytes(self.lane)))
    }

    /// A wide part as two narrow ones.
    fn halves(self) -> [Self; 2] {
        let count = narrow_lanes(self.lane);
        [
            Self { count, ..self },
            Self { first: self.first + count, count: self.count - count, ..self },
        ]
    }
}

fn lane_bytes(lane: Lane) -> usize {
    lane.bits() as usize / 8
}

fn narrow_lanes(lane: Lane) -> usize {
    NARROW_BYTES / lane_bytes(lane)
}

impl Selector<'_> {
    fn region(&mut self, region: RegionId) {
        for &id in &self.function.regions[region].body {
            self.parts[id] = self.inst(id);
        }
    }

    fn inst(&mut self, id: ValueId) -> Parts {
        let inst = &self.function.insts[id];
        let (ty, args) = (inst.ty, &inst.args[..]);
        match inst.op {
            Op::Argument(number) => {
                let reg = self.new_reg(Class::General);
                self.program.arguments[usize::from(number)] = Some(reg);
                smallvec![reg]
            }
            Op::Const(bits) if ty == Type::Index => smallvec![self.index_constant(bits as i64)],
            Op::Const(bits) => self
                .cut(ty)
                .map(|part| self.splat_constant(part.class(), part.lane, bits))
                .collect(),
            Op::LaneIds if ty.lanes() == 1 => smallvec![self.zero(Class::Narrow)],
            Op::LaneIds => self
                .cut(ty)
                .map(|part| {
                    self.lane_constant(part.class(), part.lane, |i| (part.first + i) as u64)
                })
                .collect(),
            Op::Stack(offset) => {
                let place = Arg::Mem(Mem { base: None, index: None, offset: offset as i32 });
                smallvec![self.general(Code::Lea_r64_m, &[place])]
            }
            Op::Binary(op) if ty == Type::Index => {
                smallvec![self.index_binary(op, args[0], args[1])]
            }
            Op::Compare(_) if ty == Type::Index && self.readers[id] == 0 => Parts::new(),
            Op::Compare(_) if ty == Type::Index => smallvec![self.index_comparison(id)],
            Op::Unary(_)
            | Op::Binary(_)
            | Op::MulAdd
            | Op::Logic(_)
            | Op::Compare(_)
            | Op::Select => {
                (0..self.parts[args[0]].len()).map(|part| self.arithmetic(inst, part)).collect()
            }
            Op::Bitcast => {
                let parts = self.parts[args[0]].clone().into_iter().zip(self.cut(ty));
                parts.map(|(x, part)| self.in_class(x, part.lane, part.class())).collect()
            }
            Op::Convert(conversion) => self.convert(conversion, args[0], ty),
            Op::Splat => self.splat(args[0], ty),
            Op::Lanes(first) => self.extract(args[0], first.into(), ty),
            Op::Overlay => self.overlay(args[0], args[1]),
            Op::Interleave => self.interleave(args[0], args[1], ty),
            Op::ToIndex => {
                smallvec![self.lane_to_index(self.only(args[0]), self.ty(args[0]).lane(), 0)]
            }
            Op::FromIndex => smallvec![self.index_to_scalar(args[0], ty.lane())],
            Op::Any => smallvec![self.any_lane(args[0])],
            Op::Load(access) => self.load(access, args, ty),
            Op::Gather(memory) => self.gather(memory, args[0], args[1]),
            Op::Prefetch(access) => {
                let at = self.address(access, args, 0);
                self.effect(Code::Prefetcht0_m8, &[at]);
                Parts::new()
            }
            Op::Store(access) => {
                self.store(access, args[0], &args[1..]);
                Parts::new()
            }
            Op::Call { callee, lanes } => {
                let target = self.index_constant(host::entry(lanes.into()).1);
                let callee = self.function.callees[callee as usize].address();
                let callee = self.index_constant(callee as i64);
                let args = [callee, self.only(args[0]), self.index_constant(lanes.into())];
                self.push(Inst::Call { target, args })
            }
            Op::Loop(region) => self.repeat(region),
            Op::If(region) => {
                let jump = self.test(args[0]).negate_condition_code();
                self.push(Inst::IfStart { jump });
                self.region(region);
                self.push(Inst::IfEnd)
            }
            Op::Carried => unreachable!("a carried value is in no region's body"),
        }
    }

    fn repeat(&mut self, id: RegionId) -> Parts {
        let region = &self.function.regions[id];
        let mut starts = Vec::new();
        for carried in &region.carried {
            self.parts[carried.current] = self.regs_like(carried.first);
            self.parts[carried.last] = self.regs_like(carried.first);
            let firsts = self.parts[carried.first].iter().copied();
            starts.extend(self.parts[carried.current].iter().copied().zip(firsts));
        }
        self.push(Inst::LoopStart(starts.clone()));
        self.region(id);
        let mut ends = Vec::new();
        for carried in &region.carried {
            let lasts = self.parts[carried.last].clone();
            for (mut next, last) in self.parts[carried.next].clone().into_iter().zip(lasts) {
                // The allocator may overwrite one carried value before it reads another.
                if starts.iter().any(|&(current, _)| current == next) {
                    next = self.copy(self.class(next), next);
                }
                ends.push((next, last));
            }
        }
        let jump = self.test(region.again.expect("a loop has a condition"));
        self.push(Inst::LoopEnd { jump, carried: ends })
    }

    fn push(&mut self, inst: Inst) -> Parts {
        let next = self.program.insts.len() + 1;
        match inst {
            Inst::Op { output: Output::None, .. } => self.unchanged_from = next,
            Inst::Op { .. } | Inst::Copy { .. } => {}
            _ => self.straight_from = next,
        }
        self.program.insts.push(inst);
        Parts::new()
    }

    /// The instruction that wrote a register, if it has no mask and would give the same again here.
    /// One that is then left without a reader is dropped.
    fn definition(&self, reg: Reg) -> Option<(Code, SmallVec<[Arg; 4]>)> {
        let Origin::Inst(index) = self.program.regs[reg].origin else { return None };
        match self.program.insts.get(index as usize)? {
            Inst::Op { code, output: Output::Fresh(written, _), args, mask: None }
                if *written == reg && index as usize >= self.straight_from =>
            {
                let is_load = args.iter().any(|arg| matches!(arg, Arg::Mem(_)));
                (!is_load || index as usize >= self.unchanged_from).then(|| (*code, args.clone()))
            }
            _ => None,
        }
    }

    fn ty(&self, value: ValueId) -> Type {
        self.function.insts[value].ty
    }

    fn lanes_per_part(&self, lane: Lane) -> usize {
        self.program.target.vector_bytes() / lane_bytes(lane)
    }

    /// The parts of a value of this type.
    fn cut(&self, ty: Type) -> impl ExactSizeIterator<Item = Part> + use<> {
        let (lane, step) = (ty.lane(), self.lanes_per_part(ty.lane()));
        (0..ty.lanes()).step_by(step).map(move |first| Part {
            lane,
            first,
            count: step.min(ty.lanes() - first),
        })
    }

    /// The register of an index or a scalar.
    fn only(&self, value: ValueId) -> Reg {
        self.parts[value][0]
    }

    fn class(&self, reg: Reg) -> Class {
        self.program.regs[reg].class
    }

    fn new_reg(&mut self, class: Class) -> Reg {
        let origin = Origin::Inst(self.program.insts.len() as u32);
        self.program.regs.push(RegInfo { class, origin })
    }

    fn regs_like(&mut self, value: ValueId) -> Parts {
        self.parts[value].clone().into_iter().map(|part| self.new_reg(self.class(part))).collect()
    }

    fn is_constant(&self, reg: Reg) -> bool {
        self.program.regs[reg].is_constant()
    }

    /// A wide constant may be a single word, which stands for all.
    fn constant(&mut self, class: Class, words: Constant) -> Reg {
        *self.constants.entry((words, class)).or_insert_with_key(|(words, _)| {
            let is_repeated = class == Class::Wide && words.len() == 1;
            let origin = if is_repeated { Origin::PoolWord } else { Origin::Pool };
            self.program
                .regs
                .push(RegInfo { class, origin: origin(self.assembler.intern(words.clone())) })
        })
    }

    fn lane_constant(&mut self, class: Class, lane: Lane, bits: impl Fn(usize) -> u64) -> Reg {
        let word = |i: usize| match lane.is_wide() {
            true => bits(i),
            false => bits(2 * i) & 0xffff_ffff | bits(2 * i + 1) << 32,
        };
        let bytes = if class == Class::Wide { WIDE_BYTES } else { NARROW_BYTES };
        self.constant(class, (0..bytes / size_of::<u64>()).map(word).collect())
    }

    fn splat_constant(&mut self, class: Class, lane: Lane, bits: u64) -> Reg {
        let word = if lane.is_wide() { bits } else { bits & 0xffff_ffff | bits << 32 };
        match class {
            Class::Mask => self.mask_constant(if word >> 63 == 1 { 16 } else { 0 }),
            Class::Narrow => self.constant(class, smallvec![word; NARROW_BYTES / size_of::<u64>()]),
            Class::General | Class::Wide => self.constant(class, smallvec![word]),
        }
    }

    fn zero(&mut self, class: Class) -> Reg {
        self.splat_constant(class, Lane::I64, 0)
    }

    fn index_constant(&mut self, value: i64) -> Reg {
        self.splat_constant(Class::General, Lane::I64, value as u64)
    }

    /// The memory operand `bytes` past the access's first lane.
    fn address(&mut self, access: Access, operands: &[ValueId], bytes: i64) -> Arg {
        let mut base = Some(self.only(operands[0]));
        let index = operands.get(1).map(|&index| (self.only(index), access.scale));
        let offset = i32::try_from(access.offset + bytes).unwrap_or_else(|_| {
            let far = Some((self.index_constant(access.offset + bytes), 1));
            base = Some(
                self.general(Code::Lea_r64_m, &[Arg::Mem(Mem { base, index: far, offset: 0 })]),
            );
            0
        });
        Arg::Mem(Mem { base, index, offset })
    }

    fn define(&mut self, class: Class, view: View, code: Code, args: &[Arg]) -> Reg {
        let reg = self.new_reg(class);
        self.push(Inst::Op {
            code,
            output: Output::Fresh(reg, view),
            args: args.into(),
            mask: None,
        });
        reg
    }

    fn whole(&mut self, class: Class, code: Code, args: &[Arg]) -> Reg {
        self.define(class, View::Whole, code, args)
    }

    fn zmm(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.whole(Class::Wide, code, args)
    }

    fn ymm(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.whole(Class::Narrow, code, args)
    }

    fn xmm(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.define(Class::Narrow, View::Half, code, args)
    }

    fn general(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.whole(Class::General, code, args)
    }

    /// An instruction whose result replaces its first argument.
    fn overwrite(&mut self, class: Class, code: Code, args: &[Arg]) -> Reg {
        let reg = self.new_reg(class);
        self.push(Inst::Op {
            code,
            output: Output::Overwrites(reg),
            args: args.into(),
            mask: None,
        });
        reg
    }

    fn effect(&mut self, code: Code, args: &[Arg]) {
        self.push(Inst::Op { code, output: Output::None, args: args.into(), mask: None });
    }

    /// Puts a mask on the last instruction.
    fn mask_last(&mut self, masking: Masking) {
        let Some(Inst::Op { mask, .. }) = self.program.insts.last_mut() else {
            unreachable!("an op has just been selected")
        };
        *mask = Some(masking);
    }

    fn copy(&mut self, class: Class, from: Reg) -> Reg {
        let to = self.new_reg(class);
        self.push(Inst::Copy { to, from });
        to
    }
}
