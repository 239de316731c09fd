//! Builds a nest: asks each root for its element at a symbolic index, down to stored arrays.
//!
//! When an index would need a division or a test that a finer space avoids, the attempt stops with
//! a [`Refinement`] and starts again on that space.

mod elements;
mod folds;
mod indices;
mod roots;

use std::rc::Rc;

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use xla_literal::Scalar;
use xla_shape::ElementType;

use super::piece::{AtomInfo, Typed};
use super::space::{Refinement, Space};
use super::{Affine, Atom, AtomId, Expr, ExprId, Loop, Nest, Piece, VarSet};
use crate::graph::{ElementOp, Graph, Kind, NodeId};
use crate::{Error, Result, unsupported};

/// Each cut copies the formula, so a nest's pieces share this many operations between them.
const PIECE_BUDGET: usize = 1500;
const MOST_PIECES: usize = 32;
/// A reducer's own loops are unrolled. This bounds what that may add up to.
const MOST_EXPRS: usize = 200_000;

/// The nest that computes `roots`, of which the first sets the loops. `is_stored` tells the nodes
/// that it loads from those that it computes, of which there are about `size`.
pub(crate) fn expand(
    graph: &Graph,
    roots: &[NodeId],
    size: usize,
    is_stored: &dyn Fn(NodeId) -> bool,
    fast_math: bool,
) -> Result<Nest> {
    let mut spare_pieces = (PIECE_BUDGET / size.max(1)).min(MOST_PIECES);
    if let Kind::Concatenate(..) = graph[roots[0]].kind {
        spare_pieces += graph[roots[0]].operands.len();
    }
    let mut inputs = IndexSet::default();
    let mut pieces = Vec::new();
    let mut pending = vec![Space::new(&roots::axes(graph, roots[0]))];
    while let Some(space) = pending.pop() {
        let mut expander = Expander::new(&space, &mut inputs, is_stored, spare_pieces, fast_math);
        match expander.roots(Scope { graph, arguments: None, number: 0 }, roots, &space.axes()) {
            Ok(()) => {
                expander.piece.merge_vars();
                pieces.push(expander.piece);
            }
            Err(Stop::Refine(refinement)) => {
                let parts = space.refined(&refinement);
                spare_pieces -= parts.len() - 1;
                pending.extend(parts.into_iter().rev());
            }
            Err(Stop::Fail(error)) => return Err(*error),
        }
    }
    let outputs = roots.iter().flat_map(|&root| graph.outputs(root)).collect();
    Ok(Nest { pieces: pieces.into(), inputs: inputs.into_iter().collect(), outputs })
}

/// The nest that computes a graph's results, all of one size, straight from its parameters.
pub(crate) fn expand_results(graph: &Graph) -> Result<Nest> {
    let is_stored = |id| matches!(graph[id].kind, Kind::Parameter(_));
    expand(graph, &graph.results, graph.nodes.len(), &is_stored, false)
}

enum Stop {
    Refine(Refinement),
    Fail(Box<Error>),
}

type Attempt<T> = std::result::Result<T, Stop>;
type Indices = SmallVec<[Affine; 4]>;

struct Expander<'a> {
    piece: Piece,
    inputs: &'a mut IndexSet<NodeId, FxBuildHasher>,
    is_stored: &'a dyn Fn(NodeId) -> bool,
    spare_pieces: usize,
    fast_math: bool,
    known_exprs: FxHashMap<(Expr, ElementType), ExprId>,
    known_atoms: FxHashMap<Atom, AtomId>,
    /// By scope, node and row-major position.
    known_elements: FxHashMap<(usize, NodeId, Affine), ExprId>,
    /// The `while` loops on scalars, by scope and node.
    known_loops: FxHashMap<(usize, NodeId), Loop>,
    scopes: usize,
    space: &'a Space,
}

/// The nest's own graph, or one use of a scalar graph inside it.
#[derive(Clone, Copy)]
struct Scope<'s> {
    graph: &'s Graph,
    arguments: Option<&'s [ExprId]>,
    number: usize,
}

/// A place in an array. Its index along each dimension is worked out only if some op needs it.
#[derive(Clone)]
struct Place {
    flat: Affine,
    indices: Option<Rc<[Affine]>>,
}

impl Place {
    fn new(indices: &[Affine], dims: &[usize]) -> Self {
        let mut stride = 1;
        let mut flat = Affine::default();
        for (index, &size) in indices.iter().zip(dims).rev() {
            flat = flat.plus(index, stride);
            stride *= size as i64;
        }
        Self { flat, indices: Some(indices.into()) }
    }

    fn flat(flat: Affine) -> Self {
        Self { flat, indices: None }
    }
}

impl<'a> Expander<'a> {
    fn new(
        space: &'a Space,
        inputs: &'a mut IndexSet<NodeId, FxBuildHasher>,
        is_stored: &'a dyn Fn(NodeId) -> bool,
        spare_pieces: usize,
        fast_math: bool,
    ) -> Self {
        let mut piece = Piece::default();
        for (number, var) in space.vars.iter().enumerate() {
            piece.vars.push((var.extent, var.role));
            piece.atoms.push(AtomInfo {
                atom: Atom::Var,
                range: (0, var.extent - 1),
                vars: 1 << number,
            });
        }
        Self {
            piece,
            inputs,
            is_stored,
            spare_pieces,
            fast_math,
            known_exprs: FxHashMap::default(),
            known_atoms: FxHashMap::default(),
            known_elements: FxHashMap::default(),
            known_loops: FxHashMap::default(),
            scopes: 0,
            space,
        }
    }

    /// The element of a node at the given index along each dimension.
    fn at(&mut self, scope: Scope<'_>, id: NodeId, indices: &[Affine]) -> Attempt<ExprId> {
        self.element(scope, id, &Place::new(indices, scope.graph[id].dims()))
    }

    fn scalar(&mut self, scope: Scope<'_>, id: NodeId) -> Attempt<ExprId> {
        self.element(scope, id, &Place::flat(0.into()))
    }

    fn element(&mut self, scope: Scope<'_>, id: NodeId, place: &Place) -> Attempt<ExprId> {
        let node = &scope.graph[id];
        if let Some(bits) = node.known_bits(place.flat.as_constant()) {
            return Ok(self.expr(Expr::Const(bits), node.ty()));
        }
        let key = (scope.number, id, place.flat.clone());
        if let Some(&known) = self.known_elements.get(&key) {
            return Ok(known);
        }
        self.check_size(0)?;
        let element = if scope.arguments.is_none() && (self.is_stored)(id) {
            let input = self.inputs.insert_full(id).0;
            self.expr(Expr::Load(input, place.flat.clone()), node.ty())
        } else {
            self.compute(scope, id, place)?
        };
        self.known_elements.insert(key, element);
        Ok(element)
    }

    /// Fails if the formula, with `more` operations, would be too large to compile.
    fn check_size(&self, more: usize) -> Attempt<()> {
        if self.piece.exprs.len().max(self.scopes).saturating_add(more) <= MOST_EXPRS {
            return Ok(());
        }
        let why = format!("it unrolls to over {MOST_EXPRS} operations for each element");
        Err(Stop::Fail(unsupported("a reducer or mapped computation", why).into()))
    }

    /// The results of a scalar graph.
    fn apply(&mut self, graph: &Graph, arguments: &[ExprId]) -> Attempt<Vec<ExprId>> {
        self.scopes += 1;
        let scope = Scope { graph, arguments: Some(arguments), number: self.scopes };
        // In order, so that a long chain of scalars is not a deep recursion.
        for (id, node) in graph.nodes.iter() {
            if node.count() == 1 && matches!(node.kind, Kind::Element(_)) {
                self.scalar(scope, id)?;
            }
        }
        graph.results.iter().map(|&result| self.scalar(scope, result)).collect()
    }

    fn expr(&mut self, expr: Expr, ty: ElementType) -> ExprId {
        let piece = &mut self.piece;
        *self.known_exprs.entry((expr, ty)).or_insert_with_key(|(expr, _)| {
            let vars = match expr {
                Expr::Const(_) => 0,
                Expr::Load(_, at)
                | Expr::Stored(_, at)
                | Expr::Position(at)
                | Expr::Inside(at, _) => piece.vars_of(at),
                Expr::Op(_, args) => args.iter().fold(0, |vars, &arg| vars | piece.exprs[arg].vars),
                Expr::Accumulator(_) | Expr::State(..) | Expr::Final(..) => VarSet::MAX,
            };
            piece.exprs.push(Typed { expr: expr.clone(), ty, vars })
        })
    }

    fn op(&mut self, op: ElementOp, args: &[ExprId], ty: ElementType) -> ExprId {
        self.expr(Expr::Op(op, args.into()), ty)
    }

    fn constant(&mut self, value: Scalar, ty: ElementType) -> ExprId {
        self.expr(Expr::Const(value.to_bits(ty)), ty)
    }

    fn ty(&self, id: ExprId) -> ElementType {
        self.piece.exprs[id].ty
    }

    fn convert(&mut self, x: ExprId, ty: ElementType) -> ExprId {
        if self.ty(x) == ty { x } else { self.op(ElementOp::Convert, &[x], ty) }
    }

    /// `on_true` where a condition holds. Without one, that is everywhere.
    fn select(&mut self, condition: Option<ExprId>, on_true: ExprId, on_false: ExprId) -> ExprId {
        condition.map_or(on_true, |holds| {
            self.op(ElementOp::Select, &[holds, on_true, on_false], self.ty(on_true))
        })
    }

    fn both(&mut self, a: Option<ExprId>, b: Option<ExprId>) -> Option<ExprId> {
        let (Some(a), Some(b)) = (a, b) else { return a.or(b) };
        Some(self.op(ElementOp::Binary(xla_hlo::BinaryOp::And), &[a, b], ElementType::Pred))
    }

    fn var_of(&self, atom: AtomId) -> Option<usize> {
        Some(atom.index()).filter(|&var| var < self.piece.vars.len())
    }
}
