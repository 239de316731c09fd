//! Reductions, windows and scans.

use std::sync::Arc;

use xla_hlo::ordering::Order;
use xla_hlo::{BinaryOp, ComputationId, SliceDim, Window, WindowDim};
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Importer, Setting, array};
use crate::Result;
use crate::graph::{Combiner, Edit, ElementOp, Fold, Kind, NodeId, identity};

/// A run this long is reduced in chunks, which threads can share and which keep a sum accurate.
const LONG_RUN: usize = 1 << 16;
const CHUNK: usize = 1 << 13;
/// With this many results there is enough to share without chunks.
const ENOUGH_RESULTS: usize = 32;

impl Importer<'_> {
    pub(super) fn combiner(&self, id: ComputationId) -> Result<Combiner> {
        let graph = self.scalar_graph(id)?;
        if let (&[a, b], &[result]) = (&graph.parameters[..], &graph.results[..])
            && let Kind::Element(ElementOp::Binary(op)) = graph[result].kind
            && (graph[result].operands[..] == [a, b] || graph[result].operands[..] == [b, a])
            && identity(op, graph[result].ty()).is_some()
        {
            return Ok(Combiner::Known(op));
        }
        Ok(Combiner::Graph(Arc::new(graph)))
    }

    pub(super) fn reduce(
        &mut self,
        dimensions: &Dims,
        reducer: ComputationId,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let mut dimensions = dimensions.clone();
        dimensions.order();
        if self.graph[operands[0]].count() == 0 {
            let initial = operands[shapes.len()..].iter();
            return Ok(initial
                .map(|&value| self.broadcast(value, &[], shapes[0].dims()))
                .collect());
        }
        let combiner = self.combiner(reducer)?;
        if let (Combiner::Graph(graph), &[dimension], Setting::Buffers) =
            (&combiner, &dimensions[..], self.setting)
            && let Some(place) = self.place_of_extreme(dimension, graph, operands, shapes)
        {
            // Programs seldom read the value, which for two zeros is not the extreme's.
            let in_order =
                self.add_many(Kind::Fold(Fold::Reduce(dimensions, combiner)), operands, shapes);
            return Ok(vec![in_order[0], place]);
        }
        Ok(self.held_wide(&combiner, operands, shapes, |this, operands, shapes| match combiner {
            Combiner::Known(op) => vec![this.reduce_known(op, dimensions, operands, &shapes[0])],
            _ => this.add_many(
                Kind::Fold(Fold::Reduce(dimensions, combiner.clone())),
                operands,
                shapes,
            ),
        }))
    }

    pub(super) fn reduce_known(
        &mut self,
        op: BinaryOp,
        dimensions: Dims,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> NodeId {
        let fold =
            |dimensions: &[usize]| Kind::Fold(Fold::Reduce(dimensions.into(), Combiner::Known(op)));
        let (x, ty, rows) = (operands[0], shape.element_type(), shape.element_count());
        let run = self.graph[x].count() / rows;
        let is_minor = dimensions.first() == Some(&shape.rank());
        if run < LONG_RUN
            || rows >= ENOUGH_RESULTS
            || !is_minor
            || self.setting == Setting::Registers
        {
            return self.add(fold(&dimensions), operands, shape.clone());
        }
        // Chunks that follow the operand's own rows keep its indexing simple.
        let minor_runs = self.graph[x].dims().iter().rev().scan(1, |run, size| {
            *run *= size;
            Some(*run)
        });
        let chunk = minor_runs
            .filter(|size| (CHUNK / 16..=2 * CHUNK).contains(size))
            .last()
            .unwrap_or(CHUNK);
        let (chunks, row_shape) = (run / chunk, array(ty, &[rows]));
        let x = self.reshape(x, &[rows, run]);
        let mut part = |range: std::ops::Range<usize>| match range.len() == run {
            true => x,
            false => self.view(
                Kind::Slice([SliceDim::from(0..rows), range.clone().into()].into()),
                x,
                &[rows, range.len()],
            ),
        };
        let (whole, rest) = (part(0..chunks * chunk), part(chunks * chunk..run));
        let whole = self.reshape(whole, &[rows, chunks, chunk]);
        let neutral =
            self.splat(&ArrayShape::scalar(ty), identity(op, ty).expect("the op is known"));
        let partial = self.add(fold(&[2]), &[whole, neutral], array(ty, &[rows, chunks]));
        let total = self.add(fold(&[1]), &[partial, operands[1]], row_shape.clone());
        let rest = self.add(fold(&[1]), &[rest, neutral], row_shape.clone());
        let total = self.element(ElementOp::Binary(op), &[total, rest], &row_shape);
        self.reshape(total, shape.dims())
    }

    pub(super) fn reduce_window(
        &mut self,
        window: &Window,
        reducer: ComputationId,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let combiner = self.combiner(reducer)?;
        let fold = match cumulative_dimension(window, self.graph[operands[0]].dims()) {
            Some((dimension, backwards))
                if self.setting == Setting::Buffers
                    && (!backwards || matches!(combiner, Combiner::Known(_))) =>
            {
                Fold::Scan { dimension, backwards, combiner: combiner.clone() }
            }
            _ => Fold::Window(Arc::clone(window), combiner.clone()),
        };
        Ok(self.held_wide(&combiner, operands, shapes, |this, operands, shapes| {
            this.add_many(Kind::Fold(fold), operands, shapes)
        }))
    }

    pub(super) fn select_and_scatter(
        &mut self,
        window: &Window,
        select: ComputationId,
        scatter: ComputationId,
        operands: &[NodeId],
    ) -> Result<Vec<NodeId>> {
        let &[x, source, initial] = operands else { unreachable!("the verifier counts operands") };
        let shape = self.graph[x].shape.clone();
        let choose = Fold::Choose(Arc::clone(window), Arc::new(self.scalar_graph(select)?));
        let choices = self.add(
            Kind::Fold(choose),
            &[x],
            self.graph[source].shape.with_element_type(ElementType::S32),
        );
        let collect = Fold::Collect(Arc::clone(window), self.combiner(scatter)?);
        Ok(vec![self.add(Kind::Fold(collect), &[choices, source, initial], shape)])
    }

    /// Builds a fold, in f32 if it is a sum of narrower floats.
    fn held_wide(
        &mut self,
        combiner: &Combiner,
        operands: &[NodeId],
        shapes: &[ArrayShape],
        build: impl FnOnce(&mut Self, &[NodeId], &[ArrayShape]) -> Vec<NodeId>,
    ) -> Vec<NodeId> {
        let ty = shapes[0].element_type();
        if !(matches!(combiner, Combiner::Known(BinaryOp::Add))
            && ty.is_float()
            && ty.bit_width() < 32)
        {
            return build(self, operands, shapes);
        }
        let wide: Vec<_> = operands.iter().map(|&x| self.convert(x, ElementType::F32)).collect();
        let sum = build(self, &wide, &[shapes[0].with_element_type(ElementType::F32)])[0];
        vec![self.convert(sum, ty)]
    }
}

/// The dimension along which a window covers each prefix, or with `true` each suffix.
fn cumulative_dimension(window: &[WindowDim], dims: &[usize]) -> Option<(usize, bool)> {
    let mut moving = window.iter().enumerate().filter(|(_, dim)| **dim != WindowDim::of_size(1));
    let (dimension, &dim) = moving.next().filter(|_| moving.next().is_none())?;
    let (whole, padding) = (WindowDim::of_size(dims[dimension]), dims[dimension] as i64 - 1);
    let backwards = dim == WindowDim { padding_high: padding, ..whole };
    (backwards || dim == WindowDim { padding_low: padding, ..whole })
        .then_some((dimension, backwards))
}
