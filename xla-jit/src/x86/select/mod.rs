//! Chooses machine instructions.
//!
//! A vector becomes parts of 256 bits, and each op is done on one part after another, which is what
//! interleaves a wide vector's work. A scalar fills every lane of its register, so a splat is free.
//! The lanes past a vector's end hold anything.

mod arithmetic;
mod index;
mod lanes;
mod memory;

use cranelift_entity::SecondaryMap;
use iced_x86::Code;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::assembler::{Assembler, Constant};
use super::inst::{Arg, Class, Inst, Mem, Output, Program, Reg, RegInfo, View};
use crate::host;
use crate::ir::{Function, Lane, Op, ROOT, RegionId, Type, ValueId};

type Parts = SmallVec<[Reg; 4]>;

pub(super) fn select(function: &Function, assembler: &mut Assembler) -> Program {
    let mut selector = Selector {
        function,
        assembler,
        program: Program::default(),
        parts: SecondaryMap::with_capacity(function.insts.len()),
        constants: FxHashMap::default(),
        is_operand: SecondaryMap::with_capacity(function.insts.len()),
    };
    selector.program.insts.reserve(2 * function.insts.len());
    for region in function.regions.values() {
        let insts = region.body.iter().map(|&id| &function.insts[id]);
        let operands =
            insts.filter(|inst| !matches!(inst.op, Op::If(_))).flat_map(|inst| &inst.args);
        let carried = region.carried.iter().flat_map(|carried| [&carried.first, &carried.next]);
        operands.chain(carried).for_each(|&value| selector.is_operand[value] = true);
    }
    selector.region(ROOT);
    selector.program
}

struct Selector<'a> {
    function: &'a Function,
    assembler: &'a mut Assembler,
    program: Program,
    parts: SecondaryMap<ValueId, Parts>,
    constants: FxHashMap<(Constant, bool), Reg>,
    /// Whether anything but a jump reads a value.
    is_operand: SecondaryMap<ValueId, bool>,
}

fn lanes_per_part(lane: Lane) -> usize {
    if lane.is_wide() { 4 } else { 8 }
}

fn part_count(ty: Type) -> usize {
    ty.lanes().div_ceil(lanes_per_part(ty.lane()))
}

/// The first lane and the lane count of each part.
fn part_spans(ty: Type) -> impl Iterator<Item = (usize, usize)> {
    let step = lanes_per_part(ty.lane());
    (0..ty.lanes()).step_by(step).map(move |first| (first, step.min(ty.lanes() - first)))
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
            Op::Const(bits) => smallvec![self.splat_constant(ty.lane(), bits); part_count(ty)],
            Op::LaneIds if ty.lanes() == 1 => smallvec![self.splat_constant(ty.lane(), 0)],
            Op::LaneIds => part_spans(ty)
                .map(|(first, _)| self.lane_constant(ty.lane(), |lane| (first + lane) as u64))
                .collect(),
            Op::Stack(offset) => {
                let place = Arg::Mem(Mem { base: None, index: None, offset: offset as i32 });
                smallvec![self.general(Code::Lea_r64_m, &[place])]
            }
            Op::Binary(op) if ty == Type::Index => {
                smallvec![self.index_binary(op, args[0], args[1])]
            }
            Op::Compare(_) if ty == Type::Index && !self.is_operand[id] => Parts::new(),
            Op::Compare(_) if ty == Type::Index => smallvec![self.index_comparison(id)],
            Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Compare(_) | Op::Select => {
                (0..part_count(ty)).map(|part| self.arithmetic(inst, part)).collect()
            }
            Op::Bitcast => self.parts[args[0]].clone(),
            Op::Convert(conversion) => self.convert(conversion, args[0], ty),
            Op::Splat => smallvec![self.only(args[0]); part_count(ty)],
            Op::Lanes(first) => self.extract(args[0], first.into(), ty),
            Op::Overlay => self.overlay(args[0], args[1]),
            Op::Interleave => self.interleave(args[0], args[1], ty),
            Op::ToIndex => smallvec![self.lane_to_index(args[0], 0)],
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
                let target = self.index_constant(host::run_lanes as *const () as i64);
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
                    let to = self.new_reg(self.program.regs[next].class);
                    self.push(Inst::Copy { to, from: next });
                    next = to;
                }
                ends.push((next, last));
            }
        }
        let jump = self.test(region.again.expect("a loop has a condition"));
        self.push(Inst::LoopEnd { jump, carried: ends })
    }

    fn push(&mut self, inst: Inst) -> Parts {
        self.program.insts.push(inst);
        Parts::new()
    }

    fn ty(&self, value: ValueId) -> Type {
        self.function.insts[value].ty
    }

    /// The register of an index or a scalar.
    fn only(&self, value: ValueId) -> Reg {
        self.parts[value][0]
    }

    fn new_reg(&mut self, class: Class) -> Reg {
        self.program.regs.push(RegInfo { class, pooled: None })
    }

    fn regs_like(&mut self, value: ValueId) -> Parts {
        let class = self.program.regs[self.only(value)].class;
        (0..self.parts[value].len()).map(|_| self.new_reg(class)).collect()
    }

    fn is_constant(&self, reg: Reg) -> bool {
        self.program.regs[reg].pooled.is_some()
    }

    fn constant(&mut self, class: Class, bytes: Constant) -> Reg {
        *self.constants.entry((bytes, class == Class::Vector)).or_insert_with(|| {
            self.program.regs.push(RegInfo { class, pooled: Some(self.assembler.intern(bytes)) })
        })
    }

    fn lane_constant(&mut self, lane: Lane, bits: impl Fn(usize) -> u64) -> Reg {
        let size = lane.bits() as usize / 8;
        let bytes = std::array::from_fn(|byte| bits(byte / size).to_le_bytes()[byte % size]);
        self.constant(Class::Vector, bytes)
    }

    fn splat_constant(&mut self, lane: Lane, bits: u64) -> Reg {
        self.lane_constant(lane, |_| bits)
    }

    fn index_constant(&mut self, value: i64) -> Reg {
        self.constant(Class::General, std::array::from_fn(|byte| value.to_le_bytes()[byte % 8]))
    }

    fn define(&mut self, class: Class, view: View, code: Code, args: &[Arg]) -> Reg {
        let reg = self.new_reg(class);
        self.push(Inst::Op { code, output: Output::Fresh(reg, view), args: args.into() });
        reg
    }

    fn ymm(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.define(Class::Vector, View::Whole, code, args)
    }

    fn xmm(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.define(Class::Vector, View::Half, code, args)
    }

    fn general(&mut self, code: Code, args: &[Arg]) -> Reg {
        self.define(Class::General, View::Whole, code, args)
    }

    /// An instruction whose result replaces its first argument.
    fn overwrite(&mut self, class: Class, code: Code, args: &[Arg]) -> Reg {
        let reg = self.new_reg(class);
        self.push(Inst::Op { code, output: Output::Overwrites(reg), args: args.into() });
        reg
    }

    fn effect(&mut self, code: Code, args: &[Arg]) {
        self.push(Inst::Op { code, output: Output::None, args: args.into() });
    }
}
