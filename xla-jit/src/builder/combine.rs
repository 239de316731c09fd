//! Chains of bitwise ops that AVX-512 does in one instruction.

use smallvec::SmallVec;

use super::Value;
use crate::ir::{Binary, Op, Type, ValueId};

/// Each input's column in a truth table of three.
const COLUMNS: [u8; 3] = [0xf0, 0xcc, 0xaa];

impl Value<'_> {
    /// `self op other`, merged with the ops that made its operands, if the target can do that.
    pub(super) fn combined(self, op: Binary, other: Self) -> Option<Self> {
        let is_data = self.ty != Type::Index && !self.lane().is_mask();
        if !(is_data && op.is_bitwise() && self.builder.has_avx512()) {
            return None;
        }
        let rotation = self.rotation(other).or_else(|| other.rotation(self));
        rotation.filter(|_| op == Binary::Or).or_else(|| {
            [[true, true], [true, false], [false, true]]
                .into_iter()
                .find_map(|opens| self.logic(op, other, opens))
        })
    }

    /// `x << n` beside `x >> (width - n)`.
    fn rotation(self, other: Self) -> Option<Self> {
        let (x, amount) = self.operands_of(Binary::ShiftLeft)?;
        let (same, rest) = other.operands_of(Binary::ShiftRight)?;
        let total = amount.as_constant()?.checked_add(rest.as_constant()?)?;
        (x.id == same.id && total == u64::from(self.lane().bits()))
            .then(|| self.builder.pure(Op::Binary(Binary::RotateLeft), self.ty, &[x, amount]))
    }

    pub(super) fn operands_of(self, op: Binary) -> Option<(Self, Self)> {
        let state = self.builder.state.borrow();
        let inst = &state.function.insts[self.id];
        let operand = |position: usize| Self { id: inst.args[position], ..self };
        (inst.op == Op::Binary(op)).then(|| (operand(0), operand(1)))
    }

    /// Whether it is plain from its last op that an integer is the same signed or unsigned.
    pub(crate) fn lacks_top_bit(self) -> bool {
        let constant = |op| {
            self.operands_of(op).and_then(|(a, b)| {
                b.as_constant().or(a.as_constant().filter(|_| op == Binary::And))
            })
        };
        constant(Binary::And).is_some_and(|mask| mask >> (self.lane().bits() - 1) == 0)
            || constant(Binary::ShiftRight).is_some_and(|amount| amount > 0)
    }

    /// One truth table for `op` and for the operands that `opens` marks, if they have three inputs.
    fn logic(self, op: Binary, other: Self, opens: [bool; 2]) -> Option<Self> {
        let state = self.builder.state.borrow();
        let function = &state.function;
        let mut sides = SmallVec::<[(u8, &[ValueId]); 2]>::new();
        for (id, opens) in [&self.id, &other.id].into_iter().zip(opens) {
            let inst = &function.insts[*id];
            sides.push(match inst.op {
                _ if !opens => (COLUMNS[0], std::slice::from_ref(id)),
                Op::Binary(inner) if inner.is_bitwise() => (table_of(inner), &inst.args),
                Op::Logic(table) => (table, &inst.args),
                _ => return None,
            });
        }
        let mut inputs: SmallVec<[ValueId; 6]> =
            sides.iter().flat_map(|side| side.1).copied().collect();
        // The instruction overwrites its first input, and may read its last from memory.
        inputs.sort_unstable_by_key(|&id| (function.constant(id).is_some(), std::cmp::Reverse(id)));
        inputs.dedup();
        if inputs.len() > COLUMNS.len() {
            return None;
        }
        let column = |id: &ValueId| inputs.iter().position(|each| each == id).map(|i| COLUMNS[i]);
        let [left, right] = [sides[0], sides[1]].map(|(table, args)| {
            look_up(table, [0, 1, 2].map(|i| args.get(i).and_then(column).unwrap_or(0)))
        });
        let table = look_up(table_of(op), [left, right, 0]);
        let args = [0, 1, 2].map(|i| Self { id: *inputs.get(i).unwrap_or(&inputs[0]), ..self });
        drop(sides);
        drop(state);
        Some(self.builder.pure(Op::Logic(table), self.ty, &args))
    }
}

fn table_of(op: Binary) -> u8 {
    let [a, b, _] = COLUMNS;
    match op {
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::AndNot => a & !b,
        _ => unreachable!("{op:?} is not bitwise"),
    }
}

/// Applies a truth table to each bit of three bytes.
fn look_up(table: u8, inputs: [u8; 3]) -> u8 {
    let row = |bit: u8| inputs.iter().fold(0, |row, input| row << 1 | input >> bit & 1);
    (0..8).fold(0, |result, bit| result | (table >> row(bit) & 1) << bit)
}
