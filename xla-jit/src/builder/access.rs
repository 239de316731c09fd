//! Loads, stores, and calls to Rust, whose operands travel through the stack.

use smallvec::{SmallVec, smallvec};

use super::{Builder, Motion, Value};
use crate::host::{self, BLOCK_BYTES, LaneFunction, OPERANDS, ROW_BYTES};
use crate::ir::{Access, Function, Lane, Memory, Op, Type};

/// Where the lanes of a vector lie in memory. Distances are counted in elements.
#[derive(Clone, Copy)]
pub struct Address<'b> {
    base: Value<'b>,
    index: Option<Value<'b>>,
    access: Access,
}

impl<'b> Address<'b> {
    /// Consecutive elements from `base`, an index.
    pub fn new(base: Value<'b>, memory: Memory) -> Self {
        let access = Access { memory, scale: 0, offset: 0, stride: memory.bytes() };
        Self { base, index: None, access }
    }

    /// Moves on by `index * factor`. Add the indices of outer loops first, so that they are hoisted.
    #[must_use]
    pub fn indexed(self, index: Value<'b>, factor: i64) -> Self {
        if let Some(constant) = index.as_constant() {
            return self.offset(constant as i64 * factor);
        }
        let (index, scale) = match factor * self.access.memory.bytes() {
            0 => return self,
            scale @ (1 | 2 | 4 | 8) => (index, scale as u8),
            bytes => (index * bytes, 1),
        };
        Self {
            base: self.indexed_base(),
            index: Some(index),
            access: Access { scale, ..self.access },
        }
    }

    /// Moves on by a constant.
    #[must_use]
    pub fn offset(mut self, elements: i64) -> Self {
        self.access.offset += elements * self.access.memory.bytes();
        self
    }

    /// Sets the distance from one lane to the next.
    #[must_use]
    pub fn stride(mut self, elements: i64) -> Self {
        self.access.stride = elements * self.access.memory.bytes();
        self
    }

    fn indexed_base(self) -> Value<'b> {
        self.index.map_or(self.base, |index| self.base + index * i64::from(self.access.scale))
    }

    fn operands(self) -> SmallVec<[Value<'b>; 3]> {
        std::iter::once(self.base).chain(self.index).collect()
    }
}

impl Builder {
    /// Loads a vector from memory that has not changed since the last [`fence`](Self::fence).
    pub fn load<'b>(&'b self, at: Address<'b>, lanes: usize) -> Value<'b> {
        let ty = Type::vector(at.access.memory.lane(), lanes);
        self.emit(Op::Load(at.access), ty, &at.operands(), Motion::UpToFence)
    }

    /// Loads a vector at this very point of the program.
    pub fn load_now<'b>(&'b self, at: Address<'b>, lanes: usize) -> Value<'b> {
        let ty = Type::vector(at.access.memory.lane(), lanes);
        self.emit(Op::Load(at.access), ty, &at.operands(), Motion::Pinned)
    }

    /// Like [`load`](Self::load), for an `I32` or `I64` that is wanted as an index.
    pub fn load_index<'b>(&'b self, at: Address<'b>) -> Value<'b> {
        self.emit(Op::Load(at.access), Type::Index, &at.operands(), Motion::UpToFence)
    }

    /// The byte at `address` as an index, read at this very point, since another thread may set it.
    pub fn load_flag<'b>(&'b self, address: Value<'b>) -> Value<'b> {
        let at = Address::new(address, Memory::U8);
        self.emit(Op::Load(at.access), Type::Index, &at.operands(), Motion::Pinned)
    }

    /// Like [`load`](Self::load), with each lane its own number of elements from `at`.
    pub fn gather<'b>(&'b self, at: Address<'b>, distances: Value<'b>) -> Value<'b> {
        let memory = at.access.memory;
        let args = [at.indexed_base() + at.access.offset, distances];
        let ty = Type::vector(memory.lane(), distances.lanes());
        self.emit(Op::Gather(memory), ty, &args, Motion::UpToFence)
    }

    /// Hints that `lanes` consecutive elements will be used soon. They need not exist.
    pub fn prefetch<'b>(&'b self, at: Address<'b>, lanes: usize) {
        const LINE_BYTES: usize = 64;
        for line in (0..lanes).step_by(LINE_BYTES / at.access.memory.bytes() as usize) {
            let at = at.offset(line as i64);
            self.emit(Op::Prefetch(at.access), Type::Unit, &at.operands(), Motion::Pinned);
        }
    }

    /// Stores every lane of `value`.
    pub fn store<'b>(&'b self, at: Address<'b>, value: Value<'b>) {
        let mut args: SmallVec<[_; 3]> = smallvec![value];
        args.extend(at.operands());
        self.emit(Op::Store(at.access), Type::Unit, &args, Motion::Pinned);
    }

    /// Says that what is stored through `pointer` is read only by this function, and only through it.
    /// If nothing but stores uses the pointer, they are dropped.
    pub fn make_private(&self, pointer: Value<'_>) {
        self.state.borrow_mut().private.push(pointer.id);
    }

    /// The address of a range of the function's scratch memory, which starts with unknown contents.
    pub fn stack(&self, bytes: std::ops::Range<usize>) -> Value<'_> {
        self.reserve(BLOCK_BYTES + OPERANDS * ROW_BYTES + bytes.start, bytes.len())
    }

    fn reserve(&self, offset: usize, bytes: usize) -> Value<'_> {
        let reserved = self.state.borrow().function.stack_bytes;
        self.state.borrow_mut().function.stack_bytes = reserved.max((offset + bytes) as u32);
        self.pure(Op::Stack(offset as u32), Type::Index, &[])
    }

    /// Runs `function` on each lane of up to four operands, for up to four results.
    ///
    /// # Panics
    /// If there are more.
    pub fn call<'b>(
        &'b self,
        function: &LaneFunction,
        operands: &[Value<'b>],
        results: &[Lane],
    ) -> Vec<Value<'b>> {
        let lanes = operands.iter().map(|operand| operand.lanes()).fold(1, usize::max);
        for (row, operand) in operands.iter().enumerate() {
            self.store(self.block_row(row, operand.lane(), lanes), operand.splat(lanes));
        }
        let callee = {
            let Function { callees, block_bytes, .. } = &mut self.state.borrow_mut().function;
            *block_bytes = (*block_bytes).max((OPERANDS * row_bytes(lanes)) as u32);
            callees.push(function.clone());
            callees.len() as u32 - 1
        };
        let op = Op::Call { callee, lanes: lanes as u8 };
        self.emit(op, Type::Unit, &[self.block()], Motion::Pinned);
        let rows = results.iter().enumerate();
        rows.map(|(row, &lane)| self.load_now(self.block_row(row, lane, lanes), lanes)).collect()
    }

    /// `usual`, but the results of a [`call`](Self::call) in the lanes where `rare` is set. Without any, no call is made.
    pub fn call_where<'b>(
        &'b self,
        rare: Value<'b>,
        function: &LaneFunction,
        operands: &[Value<'b>],
        usual: &[Value<'b>],
    ) -> Vec<Value<'b>> {
        let lanes = operands.iter().map(|operand| operand.lanes()).fold(1, usize::max);
        // The results pass through memory, since a branch gives no values. They lie side by side
        // there, so the usual path takes only a store and a load for each register.
        let result = |row: usize| {
            let start = self.reserve(BLOCK_BYTES + row * ROW_BYTES, ROW_BYTES);
            Address::new(start, usual[row].lane().into())
        };
        (0..usual.len()).for_each(|row| self.store(result(row), usual[row].splat(lanes)));
        self.when(rare.any(), || {
            let types: SmallVec<[_; 4]> = usual.iter().map(|value| value.lane()).collect();
            for (row, exact) in self.call(function, operands, &types).into_iter().enumerate() {
                self.store(result(row), rare.select(exact, usual[row]));
            }
        });
        (0..usual.len()).map(|row| self.load_now(result(row), lanes)).collect()
    }

    fn block_row(&self, row: usize, lane: Lane, lanes: usize) -> Address<'_> {
        assert!(row < OPERANDS, "a call has at most {OPERANDS} operands and results");
        let size = lane.bits() as usize / 8;
        let start =
            Address::new(self.block(), lane.into()).offset((row * row_bytes(lanes) / size) as i64);
        start.stride((size_of::<u64>() / size) as i64)
    }

    fn block(&self) -> Value<'_> {
        self.reserve(0, BLOCK_BYTES)
    }
}

fn row_bytes(lanes: usize) -> usize {
    host::entry(lanes).0 * size_of::<u64>()
}
