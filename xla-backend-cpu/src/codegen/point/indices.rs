//! A point's indices: as addresses, as scalars, and with a value in each lane.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use xla_hlo::ordering::Order;
use xla_jit::{Address, Lane, Value};
use xla_shape::ElementType;

use super::Point;
use crate::codegen::element::memory_of;
use crate::nest::{Affine, Atom, AtomId, Expr};

impl<'b> Point<'_, 'b> {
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
        terms.order_by_key(|&(atom, _)| depth(self.piece.atoms[atom].vars));
        terms.into_iter().map(|(atom, factor)| (self.scalar_atom(atom), factor)).collect()
    }

    pub(super) fn scalar_index(&mut self, index: &Affine) -> Value<'b> {
        self.scalar_terms(index)
            .into_iter()
            .fold(self.b.index(index.constant), |sum, (value, factor)| sum + value * factor)
    }

    fn scalar_atom(&mut self, id: AtomId) -> Value<'b> {
        let value = self.scalar_atoms[id].unwrap_or_else(|| self.emit_scalar_atom(id));
        *self.scalar_atoms[id].insert(value)
    }

    fn emit_scalar_atom(&mut self, id: AtomId) -> Value<'b> {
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
    pub(super) fn vector_index(&mut self, index: &Affine, lane: Lane) -> Value<'b> {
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

    fn vector_atom(&mut self, id: AtomId) -> Value<'b> {
        let value = self.vector_atoms[id].unwrap_or_else(|| self.emit_vector_atom(id));
        *self.vector_atoms[id].insert(value)
    }

    /// For the variable across the lanes, each lane's distance from the first.
    fn emit_vector_atom(&mut self, id: AtomId) -> Value<'b> {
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

    /// The value of an index, if it is a constant here.
    pub(super) fn known_position(&self, index: &Affine) -> Option<usize> {
        let position = index.terms.iter().try_fold(index.constant, |sum, &(atom, factor)| {
            let span = self.spans.get(atom.index()).filter(|span| span.extent == 1)?;
            Some(sum + span.start.as_constant()? as i64 * factor)
        });
        position?.try_into().ok()
    }

    pub(super) fn lane_for(&self, index: &Affine) -> Lane {
        let (low, high) = self.piece.range(index);
        if i32::try_from(low).is_ok() && i32::try_from(high).is_ok() {
            Lane::I32
        } else {
            Lane::I64
        }
    }

    pub(super) fn varies(&self, index: &Affine) -> bool {
        index.terms.iter().any(|term| self.atom_varies(term.0))
    }

    fn atom_varies(&self, id: AtomId) -> bool {
        self.across.is_some_and(|var| self.piece.atoms[id].vars >> var & 1 == 1)
    }
}
