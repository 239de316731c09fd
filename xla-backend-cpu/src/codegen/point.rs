//! Emits a piece's expressions and indices for one vector of points.

use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;
use xla_jit::{Address, Builder, Lane, MAX_LANES, Memory, Value};
use xla_shape::ElementType;

use super::element::{Element, memory_of};
use super::held::{Words, Written};
use super::transpose::{Staged, TILE};
use crate::nest::{Affine, Atom, AtomId, Expr, ExprId, Loop, Piece};

const LARGE_TABLE_BYTES: i64 = 256 << 10;
/// How far ahead rows are prefetched.
const PREFETCH_BYTES: i64 = 2048;

/// Where a nest's arrays are.
#[derive(Clone)]
pub(super) struct Operands<'b> {
    pub inputs: Vec<Value<'b>>,
    /// The words of each input that registers hold.
    pub held: Vec<Option<Words<'b>>>,
    pub outputs: Vec<Value<'b>>,
    /// Arrays to prefetch at the position of each store.
    pub streams: Vec<(Value<'b>, ElementType)>,
    pub staged: Vec<Staged<'b>>,
    pub unrolls_tiny: bool,
    pub fast_math: bool,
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
    /// Whether this is a later point, whose addresses are wanted for prefetching.
    is_ahead: bool,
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
            is_ahead: false,
        }
    }

    /// Makes the piece's stores.
    pub fn store_all(&mut self) -> Vec<Written<'b>> {
        let (b, stores) = (self.b, &self.piece.stores);
        let allowed = stores[0].guards.iter().fold(b.index(-1), |all, (index, extent)| {
            all & is_inside(self.scalar_index(index), *extent)
        });
        for &(base, ty) in &self.operands.streams {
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
                Element::apply(*op, &args, typed.ty, self.operands.fast_math)
            }
            Expr::Accumulator(position) => self.accumulators[*position],
            Expr::State(number, position) => {
                self.loops.iter().find(|each| each.0 == *number).expect("the loop is open").1
                    [*position]
            }
            Expr::Final(repeat, position) => self.repeat(repeat)[*position],
        }
    }

    /// A lane whose condition fails keeps its state while the others go on.
    fn repeat(&mut self, repeat: &Loop) -> Vec<Element<'b>> {
        let first: Vec<_> = repeat.first.iter().map(|&id| self.element(id)).collect();
        let lanes = self.lanes();
        let values: Vec<_> =
            Element::flatten(&first).into_iter().map(|value| value.splat(lanes)).collect();
        let outside = self.known.clone();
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
        self.known = outside;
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
        if !self.is_ahead && self.loops.is_empty() {
            self.prefetch_later_row(self.operands.inputs[input], index, ty);
        }
        let (at, lanes, scattered) = self.address(self.operands.inputs[input], index, ty);
        Element::from_memory(ty, |part| match scattered {
            Some(distances) => self.b.gather(at.offset(part), distances),
            None => self.b.load(at.offset(part), lanes),
        })
    }

    fn prefetch(&mut self, base: Value<'b>, index: &Affine, ty: ElementType) {
        if let Some(var) = self.across.filter(|&var| self.piece.step(index, var) == Some(1)) {
            let words = self.spans[var].extent as usize * if ty.is_complex() { 2 } else { 1 };
            self.b.prefetch(self.address(base, index, ty).0, words);
        }
    }

    /// A transposition's tiles cut rows into runs too short for the CPU to notice.
    fn prefetch_next_tile(&mut self, base: Value<'b>, index: &Affine, ty: ElementType) {
        if !self.operands.staged.is_empty() {
            self.prefetch(base, &(index.clone() + TILE.1), ty);
        }
    }

    /// The CPU cannot foresee which rows of a large table a gather or a scatter will touch, but its
    /// indices tell.
    fn prefetch_later_row(&self, base: Value<'b>, index: &Affine, ty: ElementType) {
        let piece = self.piece;
        let picked = index
            .terms
            .iter()
            .map(|term| &piece.atoms[term.0])
            .filter(|info| info.atom != Atom::Var);
        let picking = picked.fold(0, |vars, info| vars | info.vars);
        let Some(row) = piece.moving_vars().rfind(|var| picking >> var & 1 == 1) else { return };
        let Some(across) = self
            .across
            .filter(|_| piece.range(index).1 * ty.byte_size() as i64 >= LARGE_TABLE_BYTES)
        else {
            return;
        };
        let lead = (PREFETCH_BYTES / (piece.vars[across].0 * ty.byte_size() as i64)).clamp(1, 16);
        let mut spans = self.spans.to_vec();
        spans[row].start = (spans[row].start + lead).min(spans[row].last);
        let mut later = Point {
            spans: &spans,
            is_ahead: true,
            ..Point::new(self.b, piece, self.operands, self.spans, self.across, &self.accumulators)
        };
        later.prefetch(base, index, ty);
    }

    fn held(&self, input: usize, index: &Affine, ty: ElementType) -> Option<Value<'b>> {
        let word = self.operands.held[input].as_ref()?.get(self.known_position(index)?, ty)?;
        Some(word.bitcast(memory_of(ty).lane()))
    }

    /// The value of an index, if it is a constant here.
    fn known_position(&self, index: &Affine) -> Option<usize> {
        let position = index.terms.iter().try_fold(index.constant, |sum, &(atom, factor)| {
            let span = self.spans.get(atom.index()).filter(|span| span.extent == 1)?;
            Some(sum + span.start.as_constant()? as i64 * factor)
        });
        position?.try_into().ok()
    }

    /// What an output holds now.
    pub fn stored(&mut self, output: usize, index: &Affine, ty: ElementType) -> Element<'b> {
        self.prefetch_later_row(self.operands.outputs[output], index, ty);
        let (at, lanes, _) = self.address(self.operands.outputs[output], index, ty);
        Element::from_memory(ty, |part| self.b.load_now(at.offset(part), lanes))
    }

    /// Where an index points: an address and the lanes that differ, plus each lane's distance from
    /// it if they are not evenly spaced.
    pub fn address(
        &mut self,
        base: Value<'b>,
        index: &Affine,
        ty: ElementType,
    ) -> (Address<'b>, usize, Option<Value<'b>>) {
        let words = if ty.is_complex() { 2 } else { 1 };
        let step = self.across.map_or(Some(0), |var| self.piece.step(index, var));
        let (mut uniform, mut varying) = (index.clone(), Affine::default());
        if step.is_none() {
            (varying.terms, uniform.terms) =
                index.terms.iter().copied().partition(|term| self.atom_varies(term.0));
        }
        let mut at = Address::new(base, memory_of(ty)).offset(uniform.constant * words);
        for (value, factor) in self.scalar_terms(&uniform) {
            at = at.indexed(value, factor * words);
        }
        match (step, self.across) {
            (None, _) => {
                let distances = &varying * words;
                (at, 0, Some(self.vector_index(&distances, self.lane_for(&distances))))
            }
            (Some(step), Some(var)) if step != 0 => {
                (at.stride(step * words), self.spans[var].extent as usize, None)
            }
            _ => (at, 1, None),
        }
    }

    /// The first lane's value of each term, those that change least often first.
    fn scalar_terms(&mut self, index: &Affine) -> SmallVec<[(Value<'b>, i64); 4]> {
        let mut terms = index.terms.clone();
        let depth = |vars: u128| {
            (0..self.spans.len())
                .filter(|var| vars >> var & 1 == 1)
                .map(|var| self.spans[var].depth)
                .max()
        };
        terms.sort_by_key(|&(atom, _)| depth(self.piece.atoms[atom].vars));
        terms.into_iter().map(|(atom, factor)| (self.scalar_atom(atom), factor)).collect()
    }

    fn scalar_index(&mut self, index: &Affine) -> Value<'b> {
        self.scalar_terms(index)
            .into_iter()
            .fold(self.b.index(index.constant), |sum, (value, factor)| sum + value * factor)
    }

    fn scalar_atom(&mut self, id: AtomId) -> Value<'b> {
        let piece = self.piece;
        match &piece.atoms[id].atom {
            Atom::Var => self.spans[id.index()].start,
            Atom::Quotient(index, divisor) => {
                self.scalar_index(index).quotient(*divisor, piece.range(index).1)
            }
            Atom::Clamped(index, most) => self.scalar_index(index).max(0).min(*most),
            Atom::Value(value) => match (&piece.exprs[*value].expr, piece.exprs[*value].ty) {
                (Expr::Load(input, at), ty @ (ElementType::S32 | ElementType::S64))
                    if self.held(*input, at, ty).is_none() =>
                {
                    let (at, ..) = self.address(self.operands.inputs[*input], at, ty);
                    self.b.load_index(at)
                }
                (_, ty) => {
                    let lane =
                        if ty == ElementType::U32 { Lane::I64 } else { memory_of(ty).lane() };
                    self.element(*value).value.resize(lane, ty.is_signed()).extract(0, 1).to_index()
                }
            },
        }
    }

    /// An index in each lane, as `lane`, which holds its every value.
    fn vector_index(&mut self, index: &Affine, lane: Lane) -> Value<'b> {
        let mut uniform = index.clone();
        uniform
            .terms
            .retain(|term| !self.atom_varies(term.0) || Some(term.0.index()) == self.across);
        let mut sum = self.scalar_index(&uniform).to_scalar(lane);
        for &(id, factor) in &index.terms {
            if self.atom_varies(id) {
                sum = sum + self.vector_atom(id).resize(lane, true) * factor;
            }
        }
        sum
    }

    /// For the variable across the lanes, each lane's distance from the first.
    fn vector_atom(&mut self, id: AtomId) -> Value<'b> {
        let piece = self.piece;
        match &piece.atoms[id].atom {
            Atom::Var => self.b.lane_ids(Lane::I32, self.spans[id.index()].extent as usize),
            Atom::Quotient(index, divisor) => {
                let dividend = self.vector_index(index, self.lane_for(index));
                match divisor.count_ones() {
                    1 => dividend >> i64::from(divisor.trailing_zeros()),
                    _ => (dividend.int_to_float(Lane::F64, true) / *divisor as f64)
                        .float_to_int(dividend.lane(), true),
                }
            }
            Atom::Clamped(index, most) => {
                let lane = if *most > i32::MAX.into() { Lane::I64 } else { self.lane_for(index) };
                self.vector_index(index, lane).max(0).min(*most)
            }
            Atom::Value(value) => self
                .element(*value)
                .value
                .resize(self.lane_for(&id.into()), piece.exprs[*value].ty.is_signed()),
        }
    }

    fn lanes(&self) -> usize {
        self.across.map_or(1, |var| self.spans[var].extent as usize)
    }

    fn lane_for(&self, index: &Affine) -> Lane {
        let (low, high) = self.piece.range(index);
        if i32::try_from(low).is_ok() && i32::try_from(high).is_ok() {
            Lane::I32
        } else {
            Lane::I64
        }
    }

    fn varies(&self, index: &Affine) -> bool {
        index.terms.iter().any(|term| self.atom_varies(term.0))
    }

    fn atom_varies(&self, id: AtomId) -> bool {
        self.across.is_some_and(|var| self.piece.atoms[id].vars >> var & 1 == 1)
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
