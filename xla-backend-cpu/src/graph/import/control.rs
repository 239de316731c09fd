//! Loops and conditionals.

use std::sync::Arc;

use indexmap::IndexSet;
use xla_hlo::{ComputationId, Direction, UnaryOp};
use xla_literal::Scalar;
use xla_shape::{ArrayShape, ElementType, Shape};

use super::{Importer, Setting, Tree, leaf_shapes, short_loops};
use crate::Result;
use crate::graph::{Edit, ElementOp, Graph, Kind, NodeId, Opaque};

impl Importer<'_> {
    pub(super) fn repeat(
        &mut self,
        condition: ComputationId,
        body: ComputationId,
        state: &Tree,
        shape: &Shape,
    ) -> Result<Tree> {
        let import = |id: ComputationId| {
            let mut importer = self.nested(self.setting);
            let state = importer.parameters(shape);
            importer
                .inline(&self.module[id], &[state])
                .map(|result| importer.finish(result.leaves()))
        };
        let body_computation = &self.module[body];
        let (mut condition, mut body) = (import(condition)?, import(body)?);
        if let Some(rounds) = short_loops::rounds(&condition, &body, &self.graph, &state.leaves()) {
            return (0..rounds)
                .try_fold(state.clone(), |state, _| self.inline(body_computation, &[state]));
        }

        // What the body passes on untouched is only read, so it needs no buffer of its own.
        let changes = |&leaf: &usize| body.storage(body.results[leaf]) != body.parameters[leaf];
        let (mut order, unchanged): (Vec<_>, Vec<_>) = (0..body.results.len()).partition(changes);
        let carried = order.len();
        body.results = order.iter().map(|&leaf| body.results[leaf]).collect();
        order.extend(unchanged);
        reorder_parameters(&mut condition, &order);
        reorder_parameters(&mut body, &order);

        let mut leaves = state.leaves();
        let mut operands: Vec<_> = order.iter().map(|&leaf| leaves[leaf]).collect();
        // Filling each buffer costs less than filling one and copying it.
        for operand in &mut operands[..carried] {
            if let Kind::Splat(bits) = self.graph[*operand].kind
                && self.graph[*operand].count() > 1
            {
                *operand = self.add(Kind::Splat(bits), &[], self.graph[*operand].shape.clone());
            }
        }
        let shapes: Vec<_> =
            operands[..carried].iter().map(|&id| self.graph[id].shape.clone()).collect();
        let is_on_scalars = operands.iter().all(|&id| self.graph[id].count() == 1);
        let opaque =
            Opaque::While { condition: Arc::new(condition), body: Arc::new(body), carried };
        let parts = match is_on_scalars {
            true => self.add_many(Kind::Opaque(opaque), &operands, &shapes),
            false => self.opaque("while", opaque, &operands, &shapes)?,
        };
        order.iter().zip(parts).for_each(|(&leaf, part)| leaves[leaf] = part);
        Ok(Tree::assemble(shape, &mut leaves.into_iter()))
    }

    pub(super) fn conditional(
        &mut self,
        branches: &[ComputationId],
        operands: &[Tree],
        shape: &Shape,
    ) -> Result<Tree> {
        let mut selector = operands[0].leaf();
        if self.graph[selector].ty() == ElementType::Pred {
            let scalar = ArrayShape::scalar(ElementType::Pred);
            selector = self.element(ElementOp::Unary(UnaryOp::Not), &[selector], &scalar);
            selector = self.convert(selector, ElementType::S32);
        }
        let results = match self.setting {
            Setting::Buffers => self.branch(selector, branches, &operands[1..], shape)?,
            Setting::Registers => self.select_among(selector, branches, &operands[1..])?,
        };
        Ok(Tree::assemble(shape, &mut results.into_iter()))
    }

    fn branch(
        &mut self,
        selector: NodeId,
        branches: &[ComputationId],
        arguments: &[Tree],
        shape: &Shape,
    ) -> Result<Vec<NodeId>> {
        let inputs: IndexSet<NodeId> = arguments.iter().flat_map(Tree::leaves).collect();
        let mut graphs = Vec::new();
        for (&branch, argument) in branches.iter().zip(arguments) {
            let (mut importer, callee) = (self.nested(Setting::Buffers), &self.module[branch]);
            let parameters: Vec<_> =
                inputs.iter().map(|&id| importer.parameter(self.graph[id].shape.clone())).collect();
            let leaves = argument.leaves().into_iter().filter_map(|id| inputs.get_index_of(&id));
            let argument = Tree::assemble(
                &callee[callee.parameters()[0]].shape,
                &mut leaves.map(|i| parameters[i]),
            );
            let result = importer.inline(callee, &[argument])?;
            graphs.push(Arc::new(importer.finish(result.leaves())));
        }
        let operands: Vec<_> = std::iter::once(selector).chain(inputs).collect();
        self.opaque("conditional", Opaque::Conditional(graphs), &operands, &leaf_shapes(shape))
    }

    /// Lanes may disagree on the branch, so all are computed.
    fn select_among(
        &mut self,
        selector: NodeId,
        branches: &[ComputationId],
        arguments: &[Tree],
    ) -> Result<Vec<NodeId>> {
        let last = branches.len() - 1;
        let mut chosen = self.inline(&self.module[branches[last]], &arguments[last..])?.leaves();
        for (number, &branch) in branches[..last].iter().enumerate() {
            let results = self.inline(&self.module[branch], &arguments[number..=number])?.leaves();
            let number =
                self.splat(&ArrayShape::scalar(ElementType::S32), Scalar::Unsigned(number as u64));
            let equals = ElementOp::Compare(Direction::Eq.into());
            let taken =
                self.element(equals, &[selector, number], &ArrayShape::scalar(ElementType::Pred));
            for (chosen, result) in chosen.iter_mut().zip(results) {
                let shape = self.graph[result].shape.clone();
                *chosen = self.element(ElementOp::Select, &[taken, result, *chosen], &shape);
            }
        }
        Ok(chosen)
    }
}

fn reorder_parameters(graph: &mut Graph, order: &[usize]) {
    graph.parameters = order.iter().map(|&old| graph.parameters[old]).collect();
    for (index, &id) in graph.parameters.iter().enumerate() {
        graph.nodes[id].kind = Kind::Parameter(index);
    }
}
