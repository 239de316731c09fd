//! The loops and the stores of a nest, for each kind of op that can be its root.

use xla_hlo::Scatter;

use super::folds::merge_op;
use super::{Attempt, Expander, Indices, Place, Scope};
use crate::graph::{Combiner, Fold, Graph, Kind, Node, NodeId};
use crate::nest::{Accumulator, Affine, Expr, ExprId, Role, Store};

/// The extent and role of each axis that a root's loops run over.
pub(super) fn axes(graph: &Graph, root: NodeId) -> Vec<(usize, Role)> {
    let node = &graph[root];
    let with_roles = |dims: &[usize], role: &dyn Fn(usize) -> Role| -> Vec<_> {
        dims.iter().enumerate().map(|(d, &size)| (size, role(d))).collect()
    };
    match &node.kind {
        Kind::Update => with_roles(graph[node.operands[1]].dims(), &|_| Role::Parallel),
        Kind::Items(_) => vec![(node.dims()[0], Role::Parallel)],
        Kind::Scatter(scatter, _) => {
            let updates = &graph[node.operands[node.operands.len() - 1]];
            with_roles(updates.dims(), &|d| {
                if scatter.update_window_dims.contains(&d) { Role::Parallel } else { Role::Ordered }
            })
        }
        Kind::Fold(Fold::Scan { dimension, .. }) => {
            with_roles(node.dims(), &|d| if d == *dimension { Role::Fold } else { Role::Parallel })
        }
        Kind::Fold(fold) if !graph.is_unrolled(root) => {
            let steps = with_roles(&graph.fold_extents(root, fold), &|_| Role::Fold);
            [with_roles(node.dims(), &|_| Role::Parallel), steps].concat()
        }
        _ if is_stored_by_rows(node) => {
            with_roles(&node.dims()[..node.dims().len() - 1], &|_| Role::Parallel)
        }
        _ => with_roles(node.dims(), &|_| Role::Parallel),
    }
}

/// A few long columns are joined in one loop, which writes each row's elements together.
fn is_stored_by_rows(node: &Node) -> bool {
    const MOST_COLUMNS: usize = 4;
    const LEAST_ELEMENTS: usize = 64;
    matches!(node.kind, Kind::Concatenate(d, _) if d + 1 == node.dims().len() && node.dims()[d] <= MOST_COLUMNS)
        && node.count() >= LEAST_ELEMENTS
}

impl Expander<'_> {
    pub(super) fn roots(
        &mut self,
        scope: Scope<'_>,
        roots: &[NodeId],
        axes: &[Affine],
    ) -> Attempt<()> {
        let (id, node) = (roots[0], &scope.graph[roots[0]]);
        match &node.kind {
            Kind::Update => {
                let (update, starts) = (node.operands[1], &node.operands[2..]);
                let starts = self.starts(scope, starts, node.dims(), scope.graph[update].dims())?;
                let indices: Indices = starts
                    .into_iter()
                    .zip(axes)
                    .map(|(start, index)| start.plus(index, 1))
                    .collect();
                let value = self.at(scope, update, axes)?;
                self.store_all(&[value], &Place::new(&indices, node.dims()).flat, &[]);
            }
            Kind::Items(formula) => self.items(scope, id, formula, &axes[0])?,
            Kind::Scatter(scatter, combiner) => self.scatter(scope, id, scatter, combiner, axes)?,
            Kind::Fold(fold) if !scope.graph.is_unrolled(id) => self.fold(scope, id, fold, axes)?,
            _ if is_stored_by_rows(node) => {
                let mut stores = Vec::new();
                for column in 0..node.dims()[axes.len()] as i64 {
                    self.elements(scope, roots, &[axes, &[column.into()]].concat())?;
                    stores.append(&mut self.piece.stores);
                }
                self.piece.stores = stores;
            }
            _ => self.elements(scope, roots, axes)?,
        }
        Ok(())
    }

    /// Stores each root's element at the place that `indices` give in the first.
    fn elements(&mut self, scope: Scope<'_>, roots: &[NodeId], indices: &[Affine]) -> Attempt<()> {
        let dims = scope.graph[roots[0]].dims();
        let place = Place::new(indices, dims);
        let reshaped = Place::flat(place.flat.clone());
        let place_in =
            |root: NodeId| if scope.graph[root].dims() == dims { &place } else { &reshaped };
        // Last first: later roots come earlier in the graph, which keeps the recursion shallow.
        let values = roots.iter().rev().map(|&root| self.element(scope, root, place_in(root)));
        let mut values = values.collect::<Attempt<Vec<_>>>()?;
        values.reverse();
        self.store_all(&values, &place.flat, &[]);
        Ok(())
    }

    fn items(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        formula: &Graph,
        row: &Affine,
    ) -> Attempt<()> {
        let places = |array: NodeId| {
            let length = scope.graph[array].dims()[1] as i64;
            (0..length).map(move |column| row * length + column)
        };
        let mut arguments = Vec::new();
        for &operand in &scope.graph[id].operands {
            for at in places(operand) {
                arguments.push(self.element(scope, operand, &Place::flat(at))?);
            }
        }
        let results = scope.graph.outputs(id).enumerate();
        let stores =
            results.flat_map(|(output, result)| places(result).map(move |at| (output, at)));
        let store = |((output, at), value)| Store { output, at, value, guards: Vec::new() };
        self.piece.stores = stores.zip(self.apply(formula, &arguments)?).map(store).collect();
        Ok(())
    }

    fn fold(&mut self, scope: Scope<'_>, id: NodeId, fold: &Fold, axes: &[Affine]) -> Attempt<()> {
        let dims = scope.graph[id].dims();
        let (mut result, step) = (axes[..dims.len()].to_vec(), &axes[dims.len()..]);
        if let Fold::Scan { dimension, backwards: true, .. } = *fold {
            result[dimension] = &result[dimension] * -1 + (dims[dimension] as i64 - 1);
        }
        let first = self.first_values(scope, id, fold)?;
        let current: Vec<_> = first
            .iter()
            .enumerate()
            .map(|(i, &value)| self.expr(Expr::Accumulator(i), self.ty(value)))
            .collect();
        if let (Some(side), Fold::Dot(dot), None) =
            (scope.graph.streamed_side(id), fold, scope.arguments)
        {
            let rows_end = scope.graph[scope.graph[id].operands[0]].shape.rank() - step.len();
            let thin = [&result[rows_end..], &result[dot.lhs_batch.len()..rows_end]][side];
            self.piece.thin_vars =
                Some(thin.iter().fold(0, |vars, index| vars | self.piece.vars_of(index)));
        }
        let mut next = current.clone();
        for offsets in self.space.offsets() {
            let step: Indices = step
                .iter()
                .zip(&offsets[dims.len()..])
                .map(|(index, &by)| index.clone() + by)
                .collect();
            next = self.step(scope, id, fold, &result, &step, &next)?;
        }
        self.piece.accumulators =
            first.iter().zip(&next).map(|(&first, &next)| Accumulator { first, next }).collect();
        self.piece.merge = merge_op(fold);
        self.piece.stores_each_step = matches!(fold, Fold::Scan { .. });
        let values =
            if self.piece.stores_each_step { next } else { self.results(scope, id, fold, current) };
        self.store_all(&values, &Place::new(&result, dims).flat, &[]);
        Ok(())
    }

    fn scatter(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        scatter: &Scatter,
        combiner: &Combiner,
        axes: &[Affine],
    ) -> Attempt<()> {
        let node = &scope.graph[id];
        let (starts, updates) =
            (node.operands[node.operands.len() / 2], &node.operands[node.operands.len() / 2 + 1..]);
        let batch = (0..axes.len()).filter(|d| !scatter.update_window_dims.contains(d));
        let batch: Indices = batch.map(|d| axes[d].clone()).collect();
        let mut window = scatter
            .update_window_dims
            .iter()
            .map(|&d| (axes[d].clone(), scope.graph[updates[0]].dims()[d]));
        let (mut indices, mut guards) = (Indices::new(), Vec::new());
        for (d, &dim) in node.dims().iter().enumerate() {
            let batching = scatter.input_batching_dims.iter().position(|&each| each == d);
            let (mut index, size) = match batching.map(|i| scatter.scatter_indices_batching_dims[i])
            {
                Some(paired) => {
                    (batch[paired - usize::from(paired > scatter.index_vector_dim)].clone(), 1)
                }
                None if scatter.inserted_window_dims.contains(&d) => (Affine::default(), 1),
                None => window.next().expect("each other dimension is in the window"),
            };
            if let Some(component) =
                scatter.scatter_dims_to_operand_dims.iter().position(|&each| each == d)
            {
                let start = self.start_component(
                    scope,
                    starts,
                    &batch,
                    scatter.index_vector_dim,
                    component,
                )?;
                index = index.plus(&self.clamp(start.clone(), (dim - size) as i64), 1);
                guards.push((start, (dim - size + 1) as i64));
            }
            indices.push(index);
        }
        let at = Place::new(&indices, node.dims()).flat;
        let new: Vec<_> =
            updates.iter().map(|&update| self.at(scope, update, axes)).collect::<Attempt<_>>()?;
        let old: Vec<_> = new
            .iter()
            .enumerate()
            .map(|(i, &value)| self.expr(Expr::Stored(i, at.clone()), self.ty(value)))
            .collect();
        let values = self.combine(combiner, &old, &new, None)?;
        self.store_all(&values, &at, &guards);
        Ok(())
    }

    fn store_all(&mut self, values: &[ExprId], at: &Affine, guards: &[(Affine, i64)]) {
        let store =
            |(output, &value)| Store { output, at: at.clone(), value, guards: guards.to_vec() };
        self.piece.stores = values.iter().enumerate().map(store).collect();
    }
}
