//! Machine instructions on virtual registers.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use iced_x86::Code;
use smallvec::SmallVec;

use crate::Target;

/// A virtual register. Each is written once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Reg(u32);
entity_impl!(Reg, "r");

/// The real registers that may hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    General,
    /// Up to 256 bits, in one of the sixteen vector registers that AVX2's instructions can name.
    Narrow,
    /// 512 bits, in any vector register.
    Wide,
    /// A bit for each lane of a wide vector.
    Mask,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::General, Self::Narrow, Self::Wide, Self::Mask];

    /// The classes that have a register fewer while a value of this one is live.
    pub fn crowds(self) -> &'static [Self] {
        match self {
            Self::General => &[Self::General],
            Self::Narrow => &[Self::Narrow, Self::Wide],
            Self::Wide => &[Self::Wide],
            Self::Mask => &[Self::Mask],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RegInfo {
    pub class: Class,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The instruction with this index wrote it, or the caller did.
    Inst(u32),
    /// A constant, which is read from this place in the pool when needed.
    Pool(u32),
    /// A wide constant, each of whose words is the one at this place in the pool.
    PoolWord(u32),
}

impl RegInfo {
    pub fn is_constant(self) -> bool {
        !matches!(self.origin, Origin::Inst(_))
    }
}

pub(super) struct Program {
    pub target: Target,
    pub regs: PrimaryMap<Reg, RegInfo>,
    pub insts: Vec<Inst>,
    pub arguments: [Option<Reg>; 4],
}

pub(super) enum Inst {
    Op {
        code: Code,
        output: Output,
        args: SmallVec<[Arg; 4]>,
        mask: Option<Masking>,
    },
    /// Between vector classes, it copies the low half.
    Copy {
        to: Reg,
        from: Reg,
    },
    /// Calls the System V function at `target`.
    Call {
        target: Reg,
        args: [Reg; 3],
    },
    /// Each pair is a register for the body to read and its first value.
    LoopStart(Vec<(Reg, Reg)>),
    /// Jumps back on flags already set. Each pair is a next value and the register for the last one.
    LoopEnd {
        jump: Code,
        carried: Vec<(Reg, Reg)>,
    },
    /// Jumps to the matching `IfEnd` on flags already set.
    IfStart {
        jump: Code,
    },
    IfEnd,
}

#[derive(Clone, Copy)]
pub(super) enum Output {
    None,
    /// The first machine operand, which is only written.
    Fresh(Reg, View),
    /// The instruction overwrites its first argument.
    Overwrites(Reg),
}

/// Limits an instruction to the lanes that a mask register marks.
#[derive(Clone, Copy)]
pub(super) enum Masking {
    /// The others keep what they held. In a blend, they take the first operand.
    Merge(Reg),
    /// The others become zero.
    Zero(Reg),
}

/// How much of a register an operand names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    /// All that its class has.
    Whole,
    /// 32 bits of a general register, 128 of a vector.
    Half,
    /// 256 bits of a vector of either class.
    Ymm,
    /// 512 bits of a vector of either class.
    Zmm,
}

#[derive(Clone, Copy)]
pub(super) enum Arg {
    Reg(Reg, View),
    /// An operand that may be read straight from the stack or the pool. A wide one may be read as
    /// a broadcast, so the instruction must have one, of the size of the value's lanes.
    RegOrMem(Reg, View),
    Mem(Mem),
    Imm(i32),
}

#[derive(Clone, Copy)]
pub(super) struct Mem {
    /// `None` is the stack pointer.
    pub base: Option<Reg>,
    pub index: Option<(Reg, u8)>,
    pub offset: i32,
}

impl Arg {
    /// The value that an operand names, which must not be an address or a number.
    pub fn register(self) -> Reg {
        match self {
            Self::Reg(reg, _) | Self::RegOrMem(reg, _) => reg,
            Self::Mem(_) | Self::Imm(_) => unreachable!("the operand is a register"),
        }
    }
}

pub(super) fn reg(reg: Reg) -> Arg {
    Arg::Reg(reg, View::Whole)
}

pub(super) fn half(reg: Reg) -> Arg {
    Arg::Reg(reg, View::Half)
}

pub(super) fn any(reg: Reg) -> Arg {
    Arg::RegOrMem(reg, View::Whole)
}

impl Program {
    /// Drops the instructions that selection has replaced by better ones.
    pub fn remove_dead_code(&mut self) {
        let mut is_used = SecondaryMap::<Reg, bool>::with_capacity(self.regs.len());
        let mut is_kept = vec![true; self.insts.len()];
        for (inst, is_kept) in self.insts.iter().zip(&mut is_kept).rev() {
            if let Inst::Op { .. } | Inst::Copy { .. } = inst {
                inst.for_each_def(|reg| *is_kept = is_used[reg]);
            }
            if *is_kept {
                inst.for_each_use(|reg| is_used[reg] = true);
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.insts.retain(|_| is_kept.next() == Some(true));
    }
}

impl Inst {
    pub fn for_each_use(&self, mut visit: impl FnMut(Reg)) {
        match self {
            Self::Op { args, mask, .. } => {
                if let Some(Masking::Merge(mask) | Masking::Zero(mask)) = *mask {
                    visit(mask);
                }
                for arg in args {
                    match *arg {
                        Arg::Reg(reg, _) | Arg::RegOrMem(reg, _) => visit(reg),
                        Arg::Mem(Mem { base, index, .. }) => {
                            base.into_iter().chain(index.map(|(reg, _)| reg)).for_each(&mut visit);
                        }
                        Arg::Imm(_) => {}
                    }
                }
            }
            Self::Copy { from, .. } => visit(*from),
            Self::Call { target, args } => args.iter().chain([target]).for_each(|&reg| visit(reg)),
            Self::LoopStart(carried) => carried.iter().for_each(|&(_, first)| visit(first)),
            Self::LoopEnd { carried, .. } => carried.iter().for_each(|&(next, _)| visit(next)),
            Self::IfStart { .. } | Self::IfEnd => {}
        }
    }

    pub fn for_each_def(&self, mut visit: impl FnMut(Reg)) {
        match self {
            Self::Op { output: Output::Fresh(reg, _) | Output::Overwrites(reg), .. }
            | Self::Copy { to: reg, .. } => visit(*reg),
            Self::LoopStart(carried) => carried.iter().for_each(|&(current, _)| visit(current)),
            Self::LoopEnd { carried, .. } => carried.iter().for_each(|&(_, last)| visit(last)),
            Self::Op { .. } | Self::Call { .. } | Self::IfStart { .. } | Self::IfEnd => {}
        }
    }
}
