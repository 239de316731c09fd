//! The loop IR: SSA values in nested regions.

mod print;
mod types;
mod verify;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;

use crate::{LaneFunction, Target};
pub(crate) use types::Type;
pub use types::{Lane, MAX_LANES, Memory};

/// How many pointer-sized arguments every function takes.
pub(crate) const ARGUMENTS: usize = 4;

/// A finished function of four pointer-sized arguments. `Display` prints it.
#[derive(Debug, Default)]
pub struct Function {
    /// An instruction and the value that it defines share an id.
    pub(crate) insts: PrimaryMap<ValueId, Inst>,
    pub(crate) regions: PrimaryMap<RegionId, Region>,
    /// The size of the area that [`Op::Stack`] points into.
    pub(crate) stack_bytes: u32,
    /// The Rust functions that [`Op::Call`] names.
    pub(crate) callees: Vec<LaneFunction>,
    /// How much of the stack area they are shown, which starts as zero.
    pub(crate) block_bytes: u32,
    /// What it was built for. Without one, it suits every emitter.
    pub(crate) target: Option<Target>,
    pub(crate) has_detour: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(u32);
entity_impl!(ValueId, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RegionId(u32);
entity_impl!(RegionId, "region");

/// The function's outermost region.
pub(crate) const ROOT: RegionId = RegionId(0);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inst {
    pub op: Op,
    pub ty: Type,
    pub args: SmallVec<[ValueId; 4]>,
}

/// A list of instructions. Only a loop's region carries values or repeats.
#[derive(Debug, Default)]
pub(crate) struct Region {
    pub body: Vec<ValueId>,
    pub carried: Vec<Carried>,
    /// The loop goes round again while this index is not zero.
    pub again: Option<ValueId>,
}

/// One value's way through a loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carried {
    pub first: ValueId,
    /// What the body reads.
    pub current: ValueId,
    pub next: ValueId,
    /// What the code after the loop reads.
    pub last: ValueId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Argument(u8),
    /// The same bits in every lane.
    Const(u64),
    /// Each lane's own number.
    LaneIds,
    /// The address of a place in the function's stack area.
    Stack(u32),
    Unary(Unary),
    Binary(Binary),
    /// `a * b + c`, rounded once.
    MulAdd,
    /// Each bit looked up in a truth table, whose row the three operands number. AVX-512 only.
    Logic(u8),
    /// Gives a mask; for indices, -1 or 0.
    Compare(Comparison),
    /// `mask ? a : b`.
    Select,
    /// The same bits under another lane type of the same width.
    Bitcast,
    Convert(Conversion),
    /// A scalar in every lane.
    Splat,
    /// Lanes from this one on. It is a multiple of their count rounded up to a power of two.
    Lanes(u8),
    /// The first operand with its leading lanes replaced by the second.
    Overlay,
    /// The lanes of two vectors by turns, those of the first first.
    Interleave,
    /// A scalar integer, sign-extended to an index.
    ToIndex,
    /// An index as a scalar integer, truncated if need be.
    FromIndex,
    /// An index that is not zero if any lane of a mask is set.
    Any,
    /// Operands: base, and an index if the access has a scale.
    Load(Access),
    /// Operands: the value, then as for a load.
    Store(Access),
    /// A hint that an address, given as for a load, will be used soon. It may be anywhere.
    Prefetch(Access),
    /// Operands: base, and each lane's distance from it in elements.
    Gather(Memory),
    /// Runs a callee on this many lanes of the block at the operand's address.
    Call {
        callee: u32,
        lanes: u8,
    },
    /// Runs its region at least once.
    Loop(RegionId),
    /// Runs its region if the operand, an index, is not zero.
    If(RegionId),
    /// Defined by a loop: see [`Carried`].
    Carried,
}

/// Lane `i` lies at `base + index * scale + offset + i * stride`, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub memory: Memory,
    /// 1, 2, 4 or 8; 0 without an index.
    pub scale: u8,
    pub offset: i64,
    pub stride: i64,
}

/// Operations on one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Sqrt,
    RoundEven,
    Floor,
    Ceil,
    Trunc,
}

/// Integers wrap. Shift amounts are unsigned, and an over-wide shift moves every bit out.
/// The builder leaves none that is over-wide by a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    /// Floats only.
    Div,
    /// `a < b ? a : b`, so a NaN on either side gives `b`.
    Min,
    /// `a > b ? a : b`.
    Max,
    And,
    Or,
    Xor,
    /// `a & !b`.
    AndNot,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// By a constant. AVX-512 only.
    RotateLeft,
    /// `a * 2^b`, for floats of which the second is whole. AVX-512 only.
    Scale,
}

/// Integers compare as signed. Only `Ne` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Conversion {
    /// From `I32`, or with AVX-512 from `I64`, to either float.
    IntToFloat,
    /// The other way, towards zero. Out of range, the result is unspecified.
    FloatToInt,
    /// As `IntToFloat`. AVX-512 only.
    UnsignedToFloat,
    /// As `FloatToInt`. AVX-512 only.
    FloatToUnsigned,
    /// Between `F32` and `F64`.
    Float,
    /// Integers and masks, from 32 to 64 bits.
    SignExtend,
    /// Integers and masks, from 64 to 32 bits.
    Truncate,
    /// From the low 16 bits of an `I32`, read as an f16, to `F32`.
    FromHalf,
    /// From `F32` to an f16's bits in an `I32`.
    ToHalf,
}

impl Binary {
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::And | Self::Or | Self::Xor)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::AndNot)
    }
}

impl Function {
    /// Whether a builder that [avoids subnormals](crate::Builder::avoiding_subnormals) makes other
    /// code for it than one that does not.
    pub fn has_detour(&self) -> bool {
        self.has_detour
    }

    pub(crate) fn constant(&self, value: ValueId) -> Option<u64> {
        match self.insts[value].op {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// Removes the instructions that no effect depends on.
    pub(crate) fn remove_dead_code(&mut self, private: &[ValueId]) {
        let is_unread = self.unread_pointers(private);
        let mut live = SecondaryMap::<ValueId, bool>::with_capacity(self.insts.len());
        // Operands have lower ids than their users, and a region's values than its owner.
        for (id, inst) in self.insts.iter().rev() {
            live[id] |= match inst.op {
                Op::Store(_) => !is_unread[inst.args[1]],
                _ => inst.ty == Type::Unit,
            };
            if !live[id] {
                continue;
            }
            inst.args.iter().for_each(|&arg| live[arg] = true);
            if let Op::Loop(region) = inst.op {
                let region = &self.regions[region];
                let ends = region.carried.iter().flat_map(|c| [c.first, c.next]);
                ends.chain(region.again).for_each(|value| live[value] = true);
            }
        }
        for region in self.regions.values_mut() {
            region.body.retain(|&id| live[id]);
        }
    }

    /// Marks those of `pointers` that are used only as the base of stores.
    fn unread_pointers(&self, pointers: &[ValueId]) -> SecondaryMap<ValueId, bool> {
        let mut is_unread = SecondaryMap::new();
        if !pointers.is_empty() {
            pointers.iter().for_each(|&pointer| is_unread[pointer] = true);
            let operands = self.insts.values().flat_map(|inst| {
                let is_store = matches!(inst.op, Op::Store(_));
                inst.args
                    .iter()
                    .enumerate()
                    .filter(move |&(i, _)| !is_store || i != 1)
                    .map(|(_, &arg)| arg)
            });
            let carried = self.regions.values().flat_map(|region| &region.carried);
            operands
                .chain(carried.flat_map(|c| [c.first, c.next]))
                .for_each(|id| is_unread[id] = false);
        }
        is_unread
    }
}
