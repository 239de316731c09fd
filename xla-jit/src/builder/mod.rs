//! Builds functions. A value is computed once, in the outermost loop that can compute it.

mod access;
mod combine;
mod convert;
mod operators;
mod value;

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Target;
use crate::ir::{
    ARGUMENTS, Carried, Function, Inst, Lane, Op, ROOT, Region, RegionId, Type, ValueId,
};
pub use access::Address;
pub use operators::Operand;
pub use value::Value;

/// Builds one [`Function`]. Mistakes of type or scope are reported when it is compiled.
///
/// Equal computations are shared and loop invariants are hoisted as the function is built. That
/// includes loads: see [`Builder::fence`].
pub struct Builder {
    state: RefCell<State>,
    avoids_subnormals: bool,
}

struct State {
    function: Function,
    /// The regions being built, outermost first.
    open: Vec<RegionId>,
    /// Where each value is defined: a region, and its depth.
    homes: SecondaryMap<ValueId, Option<(RegionId, u32)>>,
    /// Movable instructions, with the epoch of those that read memory.
    known: FxHashMap<(Inst, u32), ValueId>,
    /// Counts fences.
    epoch: u32,
    /// The depth of the last fence, above which no load rises.
    fence_depth: usize,
    /// See [`Builder::make_private`].
    private: Vec<ValueId>,
}

/// How freely an instruction may be shared and hoisted.
#[derive(Clone, Copy, PartialEq)]
enum Motion {
    Free,
    UpToFence,
    Pinned,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// Starts an empty function, which every emitter can compile.
    pub fn new() -> Self {
        let mut function = Function::default();
        function.regions.push(Region::default());
        let state = State {
            function,
            open: vec![ROOT],
            homes: SecondaryMap::new(),
            known: FxHashMap::with_capacity_and_hasher(128, Default::default()),
            epoch: 0,
            fence_depth: 0,
            private: Vec::new(),
        };
        Self { state: RefCell::new(state), avoids_subnormals: false }
    }

    /// Starts an empty function that may use all that `target` has. Its results are the same.
    pub fn for_target(target: Target) -> Self {
        let mut builder = Self::new();
        builder.state.get_mut().function.target = Some(target);
        builder
    }

    /// Makes [`Value::guarded_mul`], its siblings and the transcendental functions take detours
    /// that are as quick for subnormals as for other numbers, and several times slower than usual.
    #[must_use]
    pub fn avoiding_subnormals(self) -> Self {
        Self { avoids_subnormals: true, ..self }
    }

    /// Asked by each op that has a detour.
    pub(crate) fn takes_detour(&self) -> bool {
        self.state.borrow_mut().function.has_detour = true;
        self.avoids_subnormals
    }

    pub(crate) fn has_avx512(&self) -> bool {
        self.state.borrow().function.target.is_some_and(Target::has_avx512)
    }

    /// Whether a mask for a value of this type gets a register of its own kind.
    fn has_mask_register_for(&self, ty: Type) -> bool {
        let bytes = ty.lanes() * ty.lane().bits() as usize / 8;
        self.state.borrow().function.target == Some(Target::AVX512)
            && bytes > Target::AVX2.vector_bytes()
    }

    /// The finished function, without whatever no effect depends on.
    pub fn finish(self) -> Function {
        let State { mut function, private, .. } = self.state.into_inner();
        function.remove_dead_code(&private);
        function
    }

    /// One of the four arguments, as an index.
    ///
    /// # Panics
    /// If `number` is over 3.
    pub fn argument(&self, number: usize) -> Value<'_> {
        assert!(number < ARGUMENTS, "a function has {ARGUMENTS} arguments");
        self.pure(Op::Argument(number as u8), Type::Index, &[])
    }

    /// A constant index: an address, counter or condition.
    pub fn index(&self, value: i64) -> Value<'_> {
        self.pure(Op::Const(value as u64), Type::Index, &[])
    }

    /// A scalar with the given bits. Any beyond the lane's width are dropped.
    pub fn constant(&self, lane: Lane, bits: u64) -> Value<'_> {
        self.pure(Op::Const(bits & (u64::MAX >> (64 - lane.bits()))), Type::vector(lane, 1), &[])
    }

    /// The integers 0, 1, 2 and so on, one in each lane.
    pub fn lane_ids(&self, lane: Lane, lanes: usize) -> Value<'_> {
        self.pure(Op::LaneIds, Type::vector(lane, lanes), &[])
    }

    /// Runs `body` for `start`, `start + step` and so on below `end`, and at least once.
    pub fn repeat<'b>(
        &'b self,
        start: Value<'b>,
        end: Value<'b>,
        step: i64,
        body: impl FnOnce(Value<'b>),
    ) {
        self.fold(start, end, step, &[], |i, _| {
            body(i);
            Vec::new()
        });
    }

    /// Like [`repeat`](Self::repeat), with values carried from round to round. Gives their last.
    pub fn fold<'b>(
        &'b self,
        start: Value<'b>,
        end: Value<'b>,
        step: i64,
        first: &[Value<'b>],
        body: impl FnOnce(Value<'b>, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let first: SmallVec<[_; 4]> = first.iter().copied().chain([start]).collect();
        let mut last = self.do_while(&first, |current| {
            let (&counter, carried) = current.split_last().expect("the counter is carried");
            let mut next = body(counter, carried);
            next.push(counter + step);
            (next, (counter + step).lt(end))
        });
        last.pop();
        last
    }

    /// Runs `body` until the index that it gives beside the next carried values is zero.
    ///
    /// # Panics
    /// If `body` gives another number of values than it was given.
    pub fn do_while<'b>(
        &'b self,
        first: &[Value<'b>],
        body: impl FnOnce(&[Value<'b>]) -> (Vec<Value<'b>>, Value<'b>),
    ) -> Vec<Value<'b>> {
        let region = self.open_region();
        let current: SmallVec<[_; 4]> = first.iter().map(|v| self.carried(v.ty)).collect();
        let (next, again) = body(&current);
        assert_eq!(next.len(), first.len(), "a loop carries the same values in every round");
        let next: SmallVec<[_; 4]> = next.iter().zip(first).map(|(n, f)| n.coerce(f.ty)).collect();
        self.close_region();
        self.emit(Op::Loop(region), Type::Unit, &[], Motion::Pinned);
        let last: Vec<_> = first.iter().map(|v| self.carried(v.ty)).collect();
        let region = &mut self.state.borrow_mut().function.regions[region];
        region.again = Some(again.id);
        region.carried.extend((0..first.len()).map(|i| Carried {
            first: first[i].id,
            current: current[i].id,
            next: next[i].id,
            last: last[i].id,
        }));
        last
    }

    /// Runs `body` if `condition`, an index, is not zero. No load leaves the body.
    pub fn when<'b>(&'b self, condition: Value<'b>, body: impl FnOnce()) {
        match condition.as_constant() {
            Some(0) => return,
            Some(_) => return body(),
            None => {}
        }
        let region = self.open_region();
        let before = {
            let mut state = self.state.borrow_mut();
            let depth = state.open.len() - 1;
            (std::mem::replace(&mut state.fence_depth, depth), state.epoch)
        };
        body();
        self.close_region();
        self.emit(Op::If(region), Type::Unit, &[condition], Motion::Pinned);
        let mut state = self.state.borrow_mut();
        if state.epoch == before.1 {
            state.fence_depth = before.0;
        }
    }

    /// Says that memory has changed: no later load moves above this point or reuses an earlier one.
    ///
    /// A loop that reads what its earlier rounds wrote starts with a fence.
    pub fn fence(&self) {
        let mut state = self.state.borrow_mut();
        state.epoch += 1;
        state.fence_depth = state.open.len() - 1;
    }

    fn open_region(&self) -> RegionId {
        let mut state = self.state.borrow_mut();
        let region = state.function.regions.push(Region::default());
        state.open.push(region);
        region
    }

    fn close_region(&self) {
        let mut state = self.state.borrow_mut();
        state.open.pop();
        state.fence_depth = state.fence_depth.min(state.open.len() - 1);
    }

    fn carried(&self, ty: Type) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        let id = state.function.insts.push(Inst { op: Op::Carried, ty, args: SmallVec::new() });
        let depth = state.open.len() - 1;
        state.homes[id] = Some((state.open[depth], depth as u32));
        Value { builder: self, id, ty }
    }

    fn pure(&self, op: Op, ty: Type, args: &[Value<'_>]) -> Value<'_> {
        self.emit(op, ty, args, Motion::Free)
    }

    fn emit(&self, op: Op, ty: Type, args: &[Value<'_>], motion: Motion) -> Value<'_> {
        let State { function, open, homes, known, epoch, fence_depth, .. } =
            &mut *self.state.borrow_mut();
        let inst = Inst { op, ty, args: args.iter().map(|arg| arg.id).collect() };
        let id = function.insts.next_key();
        let innermost = open.len() - 1;
        let (floor, epoch) = match motion {
            Motion::Free => (0, 0),
            Motion::UpToFence => (*fence_depth, *epoch),
            Motion::Pinned => (innermost, 0),
        };
        if motion != Motion::Pinned {
            let is_open =
                |(region, depth): (RegionId, u32)| open.get(depth as usize) == Some(&region);
            match known.entry((inst.clone(), epoch)) {
                Entry::Occupied(entry) if homes[*entry.get()].is_some_and(is_open) => {
                    return Value { builder: self, id: *entry.get(), ty };
                }
                entry => entry.insert_entry(id),
            };
        }
        let depths = args.iter().filter_map(|arg| homes[arg.id]).map(|(_, depth)| depth as usize);
        let depth = depths.fold(floor, usize::max).min(innermost);
        function.insts.push(inst);
        function.regions[open[depth]].body.push(id);
        homes[id] = Some((open[depth], depth as u32));
        Value { builder: self, id, ty }
    }
}
