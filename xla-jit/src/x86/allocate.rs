//! Assigns registers and encodes, in one pass over the instructions.
//!
//! In straight code, the value whose next use is furthest away gives up its register. Before a
//! loop, the invariants that it reads most take the registers that its own values leave free, and
//! all else goes to the stack; the jump back restores that assignment.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use iced_x86::{Code, Register};
use smallvec::SmallVec;

use super::assembler::{Assembler, Operand};
use super::inst::{Arg, Class, Inst, Masking, Output, Program, Reg, View};
use super::liveness::Liveness;
use super::registers::{ARGUMENT_REGISTERS, Assignment, Real, Registers, name};

const CALLEE_SAVED: [Register; 5] =
    [Register::RBX, Register::R12, Register::R13, Register::R14, Register::R15];
const PAGE_BYTES: i32 = 4096;
/// Registers of each class that a loop leaves for operands fetched from memory.
const SPARE: usize = 1;

/// The registers that a loop's carried values leave for its work. Any more of them live on the stack.
fn left_by_carried(class: Class) -> u32 {
    match class {
        Class::General | Class::Mask => 2,
        Class::Narrow | Class::Wide => 4,
    }
}

/// The function's own stack area has `stack_bytes`, of which the first `zeroed_bytes` start as zero.
pub(super) fn emit(
    program: &Program,
    stack_bytes: u32,
    zeroed_bytes: u32,
    assembler: &mut Assembler,
) -> Range<usize> {
    let start = assembler.position();
    let frame_size_field = prologue(assembler, zeroed_bytes);
    let liveness = Liveness::of(program);
    let mut allocator = Allocator {
        registers: Registers::new(program, &liveness, assembler, stack_bytes),
        preferred: SecondaryMap::new(),
        open: Vec::new(),
    };
    for (argument, real) in program.arguments.iter().zip(ARGUMENT_REGISTERS) {
        argument.inspect(|&reg| allocator.registers.assign(reg, real));
    }
    program.insts.iter().for_each(|inst| allocator.emit(inst));
    let frame_bytes = allocator.registers.frame_bytes;
    assembler.patch(frame_size_field, frame_bytes as i32);
    epilogue(assembler);
    start..assembler.position()
}

struct Allocator<'a> {
    registers: Registers<'a>,
    /// Where a loop wants the next value of something that it carries.
    preferred: SecondaryMap<Reg, Option<Real>>,
    open: Vec<Open>,
}

/// A loop or a branch that is being emitted.
struct Open {
    /// A loop's first instruction, or the end of a branch's jump.
    label: usize,
    /// What must hold again when it ends.
    assignment: Assignment,
    carried: Vec<Home>,
    invariants: Vec<Reg>,
    spilled_before: usize,
}

#[derive(Clone, Copy)]
enum Home {
    Register(Real),
    Slot(u32),
}

impl Allocator<'_> {
    fn emit(&mut self, inst: &Inst) {
        self.registers.position += 1;
        self.registers.locked = 0;
        match inst {
            Inst::Op { code, output, args, mask } => self.op(inst, *code, *output, args, *mask),
            Inst::Copy { to, from } => {
                let real = self.duplicate(*from, *to);
                self.registers.assign(*to, real);
            }
            Inst::Call { target, args } => self.call(*target, args),
            Inst::LoopStart(carried) => self.start_loop(carried),
            Inst::LoopEnd { jump, carried } => self.end_loop(*jump, carried),
            Inst::IfStart { jump } => {
                self.registers.assembler.jump(*jump, 0);
                self.open(Vec::new(), Vec::new());
            }
            Inst::IfEnd => self.end_if(),
        }
        inst.for_each_use(|reg| self.registers.release_if_dead(reg));
        inst.for_each_def(|reg| self.registers.release_if_dead(reg));
    }

    fn op(&mut self, inst: &Inst, code: Code, output: Output, args: &[Arg], mask: Option<Masking>) {
        let registers = &mut self.registers;
        inst.for_each_use(|reg| {
            registers.locked |= registers.real(reg).map_or(0, |real| 1 << real)
        });
        let overwrites = matches!(output, Output::Overwrites(_));
        let mut operands: SmallVec<[Operand; 6]> = SmallVec::new();
        for arg in &args[usize::from(overwrites)..] {
            operands.push(match *arg {
                Arg::Reg(reg, view) => Operand::Reg(registers.fetch_name(reg, view)),
                Arg::RegOrMem(reg, view) => registers.operand(reg, view),
                Arg::Imm(value) => Operand::Imm(value),
                Arg::Mem(mem) => {
                    let mut fetch = |reg| registers.fetch_name(reg, View::Whole);
                    let base = mem.base.map_or(Register::RSP, &mut fetch);
                    let index = mem.index.map_or(Register::None, |(reg, _)| fetch(reg));
                    let scale = mem.index.map_or(1, |(_, scale)| scale);
                    Operand::Mem { base, index, scale, offset: mem.offset }
                }
            });
        }
        operands.extend(mask.map(|mask| match mask {
            Masking::Merge(reg) => Operand::Mask(registers.fetch_name(reg, View::Whole), false),
            Masking::Zero(reg) => Operand::Mask(registers.fetch_name(reg, View::Whole), true),
        }));
        let written = match (output, args.first()) {
            (Output::Fresh(reg, view), _) => {
                // Slots stay until the instruction is out: making room may store to one.
                inst.for_each_use(|used| {
                    if !registers.is_live(used) {
                        registers.vacate(used);
                    }
                });
                Some((reg, registers.take(registers.class(reg), self.preferred[reg]), view))
            }
            (Output::Overwrites(reg), Some(&Arg::Reg(source, view))) => {
                Some((reg, self.duplicate(source, reg), view))
            }
            _ => None,
        };
        if let Some((reg, real, view)) = written {
            self.registers.assign(reg, real);
            operands.insert(0, Operand::Reg(name(real, self.registers.class(reg), view)));
        }
        self.registers.assembler.emit(code, &operands);
    }

    /// An unassigned register for `heir` that holds a value: its own, if this is its last use.
    fn duplicate(&mut self, reg: Reg, heir: Reg) -> Real {
        let (class, registers) = (self.registers.class(heir), &mut self.registers);
        let suits = |real: &Real| registers.allocatable(class) & 1 << real != 0;
        if let Some(real) =
            registers.real(reg).filter(|real| suits(real) && !registers.is_live(reg))
        {
            registers.vacate(reg);
            return real;
        }
        let real = registers.take(class, self.preferred[heir]);
        registers.copy(real, class, reg);
        real
    }

    fn call(&mut self, target: Reg, args: &[Reg]) {
        let registers = &mut self.registers;
        registers.residents().into_iter().for_each(|reg| registers.evict(reg));
        for (&reg, real) in args.iter().zip(ARGUMENT_REGISTERS) {
            registers.copy(real, Class::General, reg);
        }
        // Code that knows no AVX runs slowly while upper halves are in use.
        registers.assembler.emit(Code::VEX_Vzeroupper, &[]);
        let target = registers.operand(target, View::Whole);
        registers.assembler.emit(Code::Call_rm64, &[target]);
    }

    fn start_loop(&mut self, carried: &[(Reg, Reg)]) {
        let Registers { program, liveness, position, .. } = self.registers;
        let (pressure, invariants) = liveness.survey_loop(program, position);
        let mut room = Class::ALL.map(|class| {
            let count = self.registers.allocatable(class).count_ones() as usize;
            count.saturating_sub(pressure[class as usize] + SPARE)
        });
        // Room that is left over lets values that merely outlive the loop stay where they are.
        let residents = self.registers.residents();
        let bystanders = residents
            .iter()
            .filter(|reg| self.registers.is_live(**reg) && !invariants.contains(reg));
        let mut kept = Vec::new();
        for &reg in invariants.iter().chain(bystanders) {
            let crowded = program.regs[reg].class.crowds();
            if crowded.iter().all(|&class| room[class as usize] > 0) {
                crowded.iter().for_each(|&class| room[class as usize] -= 1);
                kept.push(reg);
            }
        }
        for reg in residents {
            if !kept.contains(&reg) && carried.iter().all(|&(_, first)| first != reg) {
                self.registers.evict(reg);
            }
        }
        let homes = self.place_carried(carried, &kept);
        for &(_, first) in carried.iter().filter(|(_, first)| !kept.contains(first)) {
            self.registers.release_if_dead(first);
            self.registers.evict(first);
        }
        // Wide values come last, or they might fill the registers that narrow ones need.
        kept.sort_by_key(|&reg| program.regs[reg].class == Class::Wide);
        for &reg in &kept {
            let unlocked =
                self.registers.allocatable(program.regs[reg].class) & !self.registers.locked;
            if unlocked != 0 {
                self.registers.fetch(reg);
            }
        }
        let end = &program.insts[liveness.loop_end(position) as usize - 1];
        let Inst::LoopEnd { carried: ends, .. } = end else { unreachable!("a loop has an end") };
        for (&(next, _), home) in ends.iter().zip(&homes) {
            if let Home::Register(real) = *home {
                self.preferred[next] = Some(real);
            }
        }
        self.open(homes, invariants);
    }

    /// Gives each carried value its home, and puts its first value there.
    fn place_carried(&mut self, carried: &[(Reg, Reg)], kept: &[Reg]) -> Vec<Home> {
        let registers = &mut self.registers;
        let mut homes = Vec::with_capacity(carried.len());
        for (index, &(current, first)) in carried.iter().enumerate() {
            let class = registers.class(current);
            let is_last_use = !registers.is_live(first)
                && carried[index + 1..].iter().all(|&(_, other)| other != first);
            let real = match registers.real(first) {
                Some(real) if is_last_use && !kept.contains(&first) => {
                    registers.vacate(first);
                    real
                }
                _ => {
                    let real = registers.take(class, None);
                    registers.copy(real, class, first);
                    real
                }
            };
            if registers.can_spare(real, left_by_carried) {
                registers.assign(current, real);
                registers.locked |= 1 << real;
                homes.push(Home::Register(real));
            } else {
                let slot = registers.fresh_slot();
                registers.store(slot, real, class);
                registers.pin_slot(current, slot);
                homes.push(Home::Slot(slot));
            }
        }
        homes
    }

    fn open(&mut self, carried: Vec<Home>, invariants: Vec<Reg>) {
        self.open.push(Open {
            label: self.registers.assembler.position(),
            assignment: self.registers.held,
            carried,
            invariants,
            spilled_before: self.registers.spilled.len(),
        });
    }

    fn end_loop(&mut self, jump: Code, carried: &[(Reg, Reg)]) {
        let Open { label, mut assignment, carried: homes, invariants, .. } =
            self.open.pop().expect("loops nest");
        let registers = &mut self.registers;
        for (&(next, _), &home) in carried.iter().zip(&homes) {
            match home {
                Home::Register(real) => assignment[usize::from(real)] = Some(next),
                Home::Slot(slot) => {
                    let real = registers.fetch(next);
                    registers.store(slot, real, registers.class(next));
                    registers.locked = 0;
                }
            }
        }
        registers.shuffle(&assignment);
        registers.assembler.jump(jump, label);
        for (&(_, last), &home) in carried.iter().zip(&homes) {
            match home {
                Home::Register(real) => assignment[usize::from(real)] = Some(last),
                Home::Slot(slot) => registers.pin_slot(last, slot),
            }
        }
        registers.adopt(&assignment);
        invariants.iter().for_each(|&reg| registers.release_if_dead(reg));
    }

    fn end_if(&mut self) {
        let Open { label, assignment, spilled_before, .. } =
            self.open.pop().expect("branches nest");
        let registers = &mut self.registers;
        let assignment = assignment.map(|held| held.filter(|&reg| registers.is_live(reg)));
        registers.shuffle(&assignment);
        registers.adopt(&assignment);
        // The other path never made the branch's stores.
        for reg in registers.spilled.split_off(spilled_before) {
            registers.free_slot(reg);
        }
        registers.assembler.land(label);
    }
}

/// Returns the end of the field that is to hold the frame's size.
fn prologue(assembler: &mut Assembler, zeroed_bytes: u32) -> usize {
    let [rax, rsp, rbp] = [Register::RAX, Register::RSP, Register::RBP].map(Operand::Reg);
    assembler.emit(Code::Push_r64, &[rbp]);
    assembler.emit(Code::Mov_r64_rm64, &[rbp, rsp]);
    for register in CALLEE_SAVED {
        assembler.emit(Code::Push_r64, &[Operand::Reg(register)]);
    }
    assembler.emit(Code::And_rm64_imm32, &[rsp, Operand::Imm(-64)]);
    assembler.emit(Code::Mov_r64_rm64, &[rax, rsp]);
    assembler.emit(Code::Sub_rm64_imm32, &[rax, Operand::Imm(0)]);
    let frame_size_field = assembler.position();

    // Touch each page on the way down, so that a large frame cannot step over the stack's guard.
    let probe = assembler.position();
    assembler.emit(Code::Test_rm64_r64, &[Operand::at(Register::RSP, 0), rax]);
    assembler.emit(Code::Sub_rm64_imm32, &[rsp, Operand::Imm(PAGE_BYTES)]);
    assembler.emit(Code::Cmp_r64_rm64, &[rsp, rax]);
    assembler.jump(Code::Ja_rel32_64, probe);
    assembler.emit(Code::Mov_r64_rm64, &[rsp, rax]);
    // A call pushes below even this, and Windows has only the one page ready.
    assembler.emit(Code::Test_rm64_r64, &[Operand::at(Register::RSP, 0), rax]);

    let zero = Operand::Reg(Register::YMM0);
    for offset in (0..zeroed_bytes as i32).step_by(32) {
        if offset == 0 {
            assembler.emit(Code::VEX_Vxorps_ymm_ymm_ymmm256, &[zero; 3]);
        }
        assembler.emit(Code::VEX_Vmovups_ymmm256_ymm, &[Operand::at(Register::RSP, offset), zero]);
    }
    frame_size_field
}

fn epilogue(assembler: &mut Assembler) {
    assembler.emit(Code::VEX_Vzeroupper, &[]);
    let saved = Operand::at(Register::RBP, -8 * CALLEE_SAVED.len() as i32);
    assembler.emit(Code::Lea_r64_m, &[Operand::Reg(Register::RSP), saved]);
    for register in CALLEE_SAVED.into_iter().rev().chain([Register::RBP]) {
        assembler.emit(Code::Pop_r64, &[Operand::Reg(register)]);
    }
    assembler.emit(Code::Retnq, &[]);
}
