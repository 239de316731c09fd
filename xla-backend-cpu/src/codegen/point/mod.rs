//! Emits a piece's expressions, loads and stores for one vector of points.

mod indices;
mod prefetch;
mod staged;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use xla_jit::{Address, Builder, Lane, MAX_LANES, Memory, Value};
use xla_shape::ElementType;

pub(super) use self::staged::{Staged, TILE};
use super::Style;
use super::element::{Element, memory_of};
use super::held::{Words, Written};
use crate::nest::{Affine, AtomId, Expr, ExprId, Loop, Piece};

/// Where a nest's arrays are.
#[derive(Clone)]
pub(super) struct Operands<'b> {
    pub inputs: Vec<Value<'b>>,
    /// The words of each input that registers hold.
    pub held: Vec<Option<Words<'b>>>,
    pub outputs: Vec<Value<'b>>,
    /// Arrays to prefetch at the position of each store.
    pub prefetches: Vec<(Value<'b>, ElementType)>,
    pub staged: Vec<Staged<'b>>,
    pub unrolls_tiny: bool,
    pub style: Style,
}

/// The values that a loop variable has at some place in the code.
#[derive(Clone, Copy)]
pub(super) struct Span<'b> {
    pub start: Value<'b>,
    pub extent: i64,
    /// How many loops deep `start` changes.
    pub depth: usize,
    /// The variable's greatest value in this tile.
    pub last: Value<'b>,
}

pub(super) struct Point<'a, 'b> {
    b: &'b Builder,
    piece: &'a Piece,
    operands: &'a Operands<'b>,
    spans: &'a [Span<'b>],
    /// The variable that runs across the lanes, if there are several.
    across: Option<usize>,
    accumulators: Vec<Element<'b>>,
    /// The state of each `while` that is being emitted, by its number.
    loops: Vec<(usize, Vec<Element<'b>>)>,
    known: SecondaryMap<ExprId, Option<Element<'b>>>,
    /// Atoms as scalars, and in each lane. A quotient and a remainder both use what they divide, so
    /// emitting them afresh would double the work with each reshape.
    scalar_atoms: SecondaryMap<AtomId, Option<Value<'b>>>,
    vector_atoms: SecondaryMap<AtomId, Option<Value<'b>>>,
    /// Whether this is a later point, whose addresses are wanted for prefetching.
    is_ahead: bool,
    /// As in the schedule.
    pub lookahead: Option<(usize, i64)>,
}

impl<'a, 'b> Point<'a, 'b> {
    pub fn new(
        b: &'b Builder,
        piece: &'a Piece,
        operands: &'a Operands<'b>,
        spans: &'a [Span<'b>],
        vector: Option<usize>,
        accumulators: &[Element<'b>],
    ) -> Self {
        let across = vector.filter(|&var| spans[var].extent > 1);
        let known = SecondaryMap::with_capacity(piece.exprs.len());
        Self {
            b,
            piece,
            operands,
            spans,
            across,
            accumulators: accumulators.to_vec(),
            loops: Vec::new(),
            known,
            scalar_atoms: SecondaryMap::new(),
            vector_atoms: SecondaryMap::new(),
            is_ahead: false,
            lookahead: None,
        }
    }

    /// Makes the piece's stores.
    pub fn store_all(&mut self) -> Vec<Written<'b>> {
        let (b, stores) = (self.b, &self.piece.stores);
        let allowed = stores[0].guards.iter().fold(b.index(-1), |all, (index, extent)| {
            all & is_inside(self.scalar_index(index), *extent)
        });
        for &(base, ty) in &self.operands.prefetches {
            self.prefetch(base, &stores[0].at, ty);
        }
        let mut stored = Vec::new();
        b.when(allowed, || {
            // All loads come first, since an output may share its buffer with an input.
            let values: SmallVec<[_; 2]> =
                stores.iter().rev().map(|store| self.element(store.value)).collect();
            for (store, value) in stores.iter().zip(values.into_iter().rev()) {
                let (at, lanes, _) =
                    self.address(self.operands.outputs[store.output], &store.at, value.ty);
                self.prefetch_next_tile(self.operands.outputs[store.output], &store.at, value.ty);
                let words = value.to_memory();
                let is_dense =
                    self.across.is_some_and(|var| self.piece.step(&store.at, var) == Some(1));
                match words[..] {
                    [real, imaginary] if is_dense => {
                        store_pairs(at, [real, imaginary].map(|part| part.splat(lanes)))
                    }
                    _ => (0..)
                        .zip(&words)
                        .for_each(|(part, word)| b.store(at.offset(part), word.splat(lanes))),
                }
                let element = self.known_position(&store.at).zip(Some(words[0]));
                stored.push(Written { output: store.output, ty: value.ty, element });
            }
        });
        stored
    }

    pub fn element(&mut self, root: ExprId) -> Element<'b> {
        // Unrolled folds make chains too long to recurse along.
        let mut pending: SmallVec<[ExprId; 16]> = SmallVec::from_slice(&[root]);
        while let Some(&id) = pending.last() {
            if let Expr::Op(_, args) = &self.piece.exprs[id].expr
                && let Some(&missing) = args.iter().find(|&&arg| self.known[arg].is_none())
            {
                pending.push(missing);
                continue;
            }
            if self.known[id].is_none() {
                self.known[id] = Some(self.compute(id));
            }
            pending.pop();
        }
        self.known[root].expect("it was just computed")
    }

    /// Gives an expression another value from here on.
    pub fn replace(&mut self, id: ExprId, value: Element<'b>) {
        self.known[id] = Some(value);
    }

    fn compute(&mut self, id: ExprId) -> Element<'b> {
        let typed = &self.piece.exprs[id];
        match &typed.expr {
            Expr::Const(bits) => Element::constant(self.b, *bits, typed.ty),
            Expr::Load(input, at) => self.load(*input, at, typed.ty),
            Expr::Stored(output, at) => self.stored(*output, at, typed.ty),
            Expr::Position(index) => {
                Element::real(self.vector_index(index, memory_of(typed.ty).lane()), typed.ty)
            }
            Expr::Inside(index, extent) => {
                let holds = if self.varies(index) {
                    let lane =
                        if *extent > i32::MAX.into() { Lane::I64 } else { self.lane_for(index) };
                    let index = self.vector_index(index, lane);
                    index.gt(-1) & index.lt(*extent)
                } else {
                    is_inside(self.scalar_index(index), *extent)
                        .to_scalar(Lane::I32)
                        .bitcast(Lane::Mask32)
                };
                Element::real(holds, ElementType::Pred)
            }
            Expr::Op(op, args) => {
                let args: SmallVec<[_; 3]> =
                    args.iter().filter_map(|&arg| self.known[arg]).collect();
                Element::apply(*op, &args, typed.ty, self.operands.style.fast_math)
            }
            Expr::Accumulator(position) => self.accumulators[*position],
            Expr::State(number, position) => {
                self.loops.iter().find(|each| each.0 == *number).expect("the loop is open").1
                    [*position]
            }
            Expr::Final(repeat, position) => {
                let last = self.repeat(repeat);
                for (sibling, typed) in &self.piece.exprs {
                    if let Expr::Final(other, position) = &typed.expr
                        && other.number == repeat.number
                    {
                        self.known[sibling] = Some(last[*position]);
                    }
                }
                last[*position]
            }
        }
    }

    /// A lane whose condition fails keeps its state while the others go on.
    fn repeat(&mut self, repeat: &Loop) -> Vec<Element<'b>> {
        let first: Vec<_> = repeat.first.iter().map(|&id| self.element(id)).collect();
        let lanes = self.lanes();
        let values: Vec<_> =
            Element::flatten(&first).into_iter().map(|value| value.splat(lanes)).collect();
        let outside = (self.known.clone(), self.scalar_atoms.clone(), self.vector_atoms.clone());
        let last = self.b.do_while(&values, |current| {
            self.loops.push((repeat.number, Element::rebuild(&first, current)));
            let goes_on = self.element(repeat.condition).value;
            let next: Vec<_> = repeat.next.iter().map(|&id| self.element(id)).collect();
            self.loops.pop();
            let next = Element::flatten(&next)
                .into_iter()
                .zip(current)
                .map(|(new, &old)| goes_on.select(new, old));
            (next.collect(), super::is_running(self.b) & goes_on.any())
        });
        (self.known, self.scalar_atoms, self.vector_atoms) = outside;
        Element::rebuild(&first, &last)
    }

    fn load(&mut self, input: usize, index: &Affine, ty: ElementType) -> Element<'b> {
        if let Some(held) = self.held(input, index, ty) {
            return Element::from_memory(ty, |_| held);
        }
        if let Some(staged) = self
            .operands
            .staged
            .iter()
            .find(|staged| staged.input == input && staged.index == *index)
        {
            return Element::from_memory(ty, |_| {
                self.b.load(staged.address(self.spans), self.lanes())
            });
        }
        self.prefetch_next_tile(self.operands.inputs[input], index, ty);
        self.prefetch_stream(self.operands.inputs[input], index, ty);
        if !self.is_ahead && self.loops.is_empty() {
            self.prefetch_later_row(self.operands.inputs[input], index, ty);
        }
        let (at, lanes, scattered) = self.address(self.operands.inputs[input], index, ty);
        Element::from_memory(ty, |part| match scattered {
            Some(distances) => self.b.gather(at.offset(part), distances),
            None => self.b.load(at.offset(part), lanes),
        })
    }

    fn held(&self, input: usize, index: &Affine, ty: ElementType) -> Option<Value<'b>> {
        let word = self.operands.held[input].as_ref()?.get(self.known_position(index)?, ty)?;
        Some(word.bitcast(memory_of(ty).lane()))
    }

    /// What an output holds now.
    pub fn stored(&mut self, output: usize, index: &Affine, ty: ElementType) -> Element<'b> {
        self.prefetch_later_row(self.operands.outputs[output], index, ty);
        let (at, lanes, _) = self.address(self.operands.outputs[output], index, ty);
        Element::from_memory(ty, |part| self.b.load_now(at.offset(part), lanes))
    }

    fn lanes(&self) -> usize {
        self.across.map_or(1, |var| self.spans[var].extent as usize)
    }
}

/// `0 <= index < extent`, as one unsigned comparison.
fn is_inside(index: Value<'_>, extent: i64) -> Value<'_> {
    (index ^ i64::MIN).lt(extent ^ i64::MIN)
}

/// Stores consecutive complex numbers as whole vectors.
fn store_pairs<'b>(at: Address<'b>, parts: [Value<'b>; 2]) {
    for first in (0..parts[0].lanes()).step_by(MAX_LANES / 2) {
        let [real, imaginary] =
            parts.map(|part| part.extract(first, (part.lanes() - first).min(MAX_LANES / 2)));
        real.builder().store(at.stride(1).offset(2 * first as i64), real.interleave(imaginary));
    }
}

/// Loads the pointer with this number from a table of them.
pub(super) fn pointer(table: Value<'_>, number: usize) -> Value<'_> {
    table.builder().load_index(Address::new(table, Memory::Whole(Lane::I64)).offset(number as i64))
}
