//! One box of loop variables, and what is computed at each point of it.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use smallvec::SmallVec;
use xla_hlo::BinaryOp;
use xla_shape::ElementType;

use super::{Affine, Atom, AtomId, VarSet};
use crate::graph::ElementOp;

/// The most elements of an array that is better taken one by one than as a vector.
pub(crate) const TINY: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Piece {
    /// The extent and role of each variable, outermost first. Fold variables come last.
    pub vars: Vec<(i64, Role)>,
    pub atoms: PrimaryMap<AtomId, AtomInfo>,
    pub exprs: PrimaryMap<ExprId, Typed>,
    /// Carried over the fold variables.
    pub accumulators: Vec<Accumulator>,
    /// The op that merges two values of the one accumulator, if the fold may be reordered.
    pub merge: Option<BinaryOp>,
    /// Whether the stores follow each step of the fold, and not only the last.
    pub stores_each_step: bool,
    pub stores: Vec<Store>,
    /// For a product that reads its wide side once, the variables that run over the other's lines.
    pub thin_vars: Option<VarSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Its iterations may write the same element, so they run in order.
    Ordered,
    Parallel,
    Fold,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AtomInfo {
    pub atom: Atom,
    /// The least and the greatest value.
    pub range: (i64, i64),
    pub vars: VarSet,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ExprId(u32);
entity_impl!(ExprId, "e");

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub ty: ElementType,
    /// The variables that it depends on.
    pub vars: VarSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Const(u128),
    /// An element of an input.
    Load(usize, Affine),
    /// What an output holds now.
    Stored(usize, Affine),
    /// An index as an `s32` or `s64`.
    Position(Affine),
    /// Whether an index is at least 0 and below an extent.
    Inside(Affine, i64),
    Op(ElementOp, SmallVec<[ExprId; 4]>),
    Accumulator(usize),
    /// One value of a `while` on scalars, as its rounds see it. The first field tells loops apart.
    State(usize, usize),
    /// One value of a `while` on scalars, once it has ended.
    Final(Box<Loop>, usize),
}

/// A `while` on scalars, which each lane leaves in its own time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    pub number: usize,
    pub first: Vec<ExprId>,
    pub condition: ExprId,
    pub next: Vec<ExprId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Accumulator {
    pub first: ExprId,
    pub next: ExprId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub output: usize,
    pub at: Affine,
    pub value: ExprId,
    /// Indices that must be at least 0 and below an extent. All stores of a piece have the same.
    pub guards: Vec<(Affine, i64)>,
}

/// A read or a write of one of a nest's buffers.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub buffer: usize,
    pub at: &'a Affine,
    pub ty: ElementType,
}

impl Piece {
    pub fn loads(&self) -> impl Iterator<Item = Access<'_>> + Clone {
        self.exprs.values().filter_map(|typed| match &typed.expr {
            Expr::Load(buffer, at) => Some(Access { buffer: *buffer, at, ty: typed.ty }),
            _ => None,
        })
    }

    pub fn writes(&self) -> impl Iterator<Item = Access<'_>> + Clone {
        self.stores.iter().map(|s| Access {
            buffer: s.output,
            at: &s.at,
            ty: self.exprs[s.value].ty,
        })
    }

    pub fn range(&self, affine: &Affine) -> (i64, i64) {
        affine.terms.iter().fold(
            (affine.constant, affine.constant),
            |(low, high), &(atom, factor)| {
                let (least, most) = self.atoms[atom].range;
                let (a, b) = (least.saturating_mul(factor), most.saturating_mul(factor));
                (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
            },
        )
    }

    pub fn vars_of(&self, affine: &Affine) -> VarSet {
        affine.terms.iter().fold(0, |vars, &(atom, _)| vars | self.atoms[atom].vars)
    }

    /// How far an index moves when a variable goes up by one, if that is always the same.
    pub fn step(&self, affine: &Affine, var: usize) -> Option<i64> {
        let own = AtomId::new(var);
        let is_hidden =
            |&(atom, _): &(AtomId, i64)| atom != own && self.atoms[atom].vars >> var & 1 == 1;
        (!affine.terms.iter().any(is_hidden)).then(|| affine.coefficient(own))
    }

    /// The variables that take more than one value.
    pub fn moving_vars(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.vars.len()).filter(|&var| self.vars[var].0 > 1)
    }

    /// The cost of one point, in the units of [`ElementOp::cost`].
    pub fn cost(&self) -> u64 {
        let cost = |typed: &Typed| match typed.expr {
            Expr::Op(op, _) => op.cost(typed.ty).into(),
            Expr::Const(_) | Expr::Accumulator(_) => 0,
            _ => 1,
        };
        self.exprs.values().map(cost).sum::<u64>() + 2 * self.stores.len() as u64
    }

    /// About how long it runs, on vectors of eight.
    pub fn cycles(&self) -> u64 {
        let stores_once = !self.accumulators.is_empty() && !self.stores_each_step;
        let saved = if stores_once { 2 * self.stores.len() as u64 } else { 0 };
        self.points().saturating_mul(self.cost() - saved) / 16
    }

    /// Whether it has one accumulator, which can wait in its output.
    pub fn stores_its_accumulator(&self) -> bool {
        self.accumulators.len() == 1
            && matches!(&self.stores[..], [store] if self.exprs[store.value].expr == Expr::Accumulator(0))
    }

    /// Whether it adds up real or complex floats, in an order of its own choice.
    pub fn is_float_sum(&self) -> bool {
        let ty = || self.exprs[self.accumulators[0].next].ty;
        self.merge == Some(BinaryOp::Add) && (ty().is_float() || ty().is_complex())
    }

    /// How many operations on elements it makes.
    pub fn operations(&self) -> u64 {
        let count = |typed: &Typed| match typed.expr {
            Expr::Op(op, _) => 1 + u64::from(op == ElementOp::MulAdd),
            _ => 0,
        };
        self.points().saturating_mul(self.exprs.values().map(count).sum())
    }

    pub fn points(&self) -> u64 {
        self.vars.iter().fold(1, |points, &(extent, _)| points.saturating_mul(extent as u64))
    }

    /// Whether it stores so few elements, each from so few steps, that its loops can be written out.
    pub fn is_tiny(&self) -> bool {
        let count = |folds: bool| {
            let vars = self.vars.iter().filter(|var| (var.1 == Role::Fold) == folds);
            vars.fold(1, |count: i64, var| count.saturating_mul(var.0))
        };
        count(false).max(count(true)) <= TINY as i64
    }

    /// Makes one variable of each two neighbours that every index treats as one.
    pub(super) fn merge_vars(&mut self) {
        let moving: SmallVec<[usize; 8]> = self.moving_vars().collect();
        for pair in moving.windows(2) {
            let ((outer_extent, outer_role), (extent, role)) =
                (self.vars[pair[0]], self.vars[pair[1]]);
            let [outer, inner] = [pair[0], pair[1]].map(AtomId::new);
            let runs_on =
                |index: &Affine| index.coefficient(outer) == index.coefficient(inner) * extent;
            let is_thin = |var: usize| self.thin_vars.is_some_and(|vars| vars >> var & 1 == 1);
            let is_alike = outer_role == role && is_thin(pair[0]) == is_thin(pair[1]);
            if is_alike && self.indices().all(runs_on) {
                (self.vars[pair[0]].0, self.vars[pair[1]].0) = (1, outer_extent * extent);
                self.atoms[outer].range = (0, 0);
                self.atoms[inner].range = (0, outer_extent * extent - 1);
            }
        }
    }

    fn indices(&self) -> impl Iterator<Item = &Affine> {
        let in_atoms = self.atoms.values().filter_map(|info| match &info.atom {
            Atom::Quotient(index, _) | Atom::Clamped(index, _) => Some(index),
            Atom::Var | Atom::Value(_) => None,
        });
        let in_exprs = self.exprs.values().filter_map(|typed| match &typed.expr {
            Expr::Load(_, index)
            | Expr::Stored(_, index)
            | Expr::Position(index)
            | Expr::Inside(index, _) => Some(index),
            _ => None,
        });
        let in_stores =
            self.stores.iter().flat_map(|s| s.guards.iter().map(|guard| &guard.0).chain([&s.at]));
        in_stores.chain(in_exprs).chain(in_atoms)
    }
}
