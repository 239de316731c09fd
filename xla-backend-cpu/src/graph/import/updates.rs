//! `dynamic-update-slice` and `scatter`.

use std::sync::Arc;

use xla_hlo::Scatter;
use xla_literal::Scalar;
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Importer, Setting};
use crate::Result;
use crate::graph::{Combiner, Edit, Kind, NodeId};

impl Importer<'_> {
    pub(super) fn update(&mut self, operands: &[NodeId]) -> NodeId {
        let (target, update) = (&self.graph[operands[0]], &self.graph[operands[1]]);
        if update.count() == 0 || update.count() == target.count() {
            return operands[usize::from(update.count() != 0)];
        }
        // Replacing most of an array at a known place is one pass, not a copy and then an update. So is
        // replacing part of one that is not in memory.
        let is_fixed =
            operands[2..].iter().all(|&id| matches!(self.graph[id].kind, Kind::Splat(_)));
        let is_rewritten = is_fixed
            && (2 * update.count() >= target.count() || matches!(target.kind, Kind::Splat(_)));
        let kind = if is_rewritten || self.setting == Setting::Registers {
            Kind::Overlay
        } else {
            Kind::Update
        };
        self.add(kind, operands, target.shape.clone())
    }

    pub(super) fn scatter(
        &mut self,
        scatter: &Arc<Scatter>,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let count = shapes.len();
        if self.graph[operands[count + 1]].count() == 0 {
            return Ok(operands[..count].to_vec());
        }
        let combiner = self.combiner(scatter.combiner)?;
        if let Some(update) = self.scatter_as_update(scatter, &combiner, operands) {
            return Ok(vec![update]);
        }
        if self.setting == Setting::Registers {
            return Err(crate::unsupported(
                "scatter",
                "it is inside a computation that is applied to each element",
            ));
        }
        let flat = self.flat_scatter(scatter, &combiner, operands, shapes);
        Ok(flat.unwrap_or_else(|| {
            self.add_many(Kind::Scatter(Arc::clone(scatter), combiner), operands, shapes)
        }))
    }

    /// JAX writes `x.at[1:-1].set(y)` as a scatter of one window to a constant place.
    fn scatter_as_update(
        &mut self,
        scatter: &Scatter,
        combiner: &Combiner,
        operands: &[NodeId],
    ) -> Option<NodeId> {
        let (&[target, indices, update], Combiner::Graph(merge)) = (operands, combiner) else {
            return None;
        };
        let mapped = &scatter.scatter_dims_to_operand_dims;
        if merge.results[0] != merge.parameters[1]
            || self.graph[indices].count() != mapped.len()
            || mapped.is_empty()
            || !scatter.input_batching_dims.is_empty()
        {
            return None;
        }
        let dims = Dims::from_slice(self.graph[target].dims());
        let mut window = scatter.update_window_dims.iter().map(|&d| self.graph[update].dims()[d]);
        let size =
            |d| if scatter.inserted_window_dims.contains(&d) { Some(1) } else { window.next() };
        let sizes: Dims = (0..dims.len()).map(size).collect::<Option<_>>()?;
        let mut starts = Dims::from_elem(0, dims.len());
        for (component, &d) in mapped.iter().enumerate() {
            let start =
                usize::try_from(self.constant_element(indices, component)?.as_integer()?).ok()?;
            starts[d] = Some(start).filter(|&start| start <= dims[d] - sizes[d])?;
        }
        let mut operands = vec![target, self.reshape(update, &sizes)];
        let index = ArrayShape::scalar(ElementType::S64);
        operands
            .extend(starts.iter().map(|&start| self.splat(&index, Scalar::Unsigned(start as u64))));
        Some(self.update(&operands))
    }

    fn constant_element(&self, id: NodeId, position: usize) -> Option<Scalar> {
        let node = &self.graph[self.graph.storage(id)];
        Some(Scalar::from_bits(node.ty(), node.known_bits(Some(position as i64))?))
    }
}
