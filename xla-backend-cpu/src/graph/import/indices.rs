//! The index vectors of `gather` and `scatter`, taken apart. JAX stacks `x[i, j]`'s arrays into one.

use std::sync::Arc;

use xla_hlo::{BinaryOp, Direction, Gather, Scatter, SliceDim};
use xla_literal::Scalar;
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{Importer, array};
use crate::graph::{Combiner, Edit, ElementOp, Kind, NodeId};

/// A scatter of fewer elements gains nothing from vector code.
const LEAST_SCATTERED: usize = 16;

impl Importer<'_> {
    pub(super) fn gather(
        &mut self,
        gather: &Arc<Gather>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> NodeId {
        // A slice may be empty along a collapsed dimension, and so be cut from nothing.
        if self.graph[operands[0]].count() == 0 {
            return self.add(Kind::Splat(0), &[], shape.clone());
        }
        let components = (0..gather.start_index_map.len())
            .map(|k| self.component(operands[1], gather.index_vector_dim, k));
        let operands: Vec<_> = std::iter::once(operands[0]).chain(components).collect();
        self.add(Kind::Gather(Arc::clone(gather)), &operands, shape.clone())
    }

    /// A scatter of single elements by several indices, as one by a flat position. Stores go one by one,
    /// and this leaves the arithmetic and the tests to vector code before them.
    pub(super) fn flat_scatter(
        &mut self,
        scatter: &Scatter,
        combiner: &Combiner,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Option<Vec<NodeId>> {
        let (count, mapped) = (shapes.len(), &scatter.scatter_dims_to_operand_dims);
        let (updates, size) = (self.graph[operands[count + 1]].count(), shapes[0].element_count());
        let is_by_element = self.graph[operands[count]].count() == updates * mapped.len();
        if mapped.len() < 2
            || !is_by_element
            || updates < LEAST_SCATTERED
            || size > i32::MAX as usize
        {
            return None;
        }
        let (strides, mut terms, mut tests) = (shapes[0].strides(), Vec::new(), Vec::new());
        for (k, &d) in mapped.iter().enumerate() {
            let index = self.component(operands[count], scatter.index_vector_dim, k);
            let ty = self.graph[index].ty();
            let index =
                self.convert(index, if ty.bit_width() < 32 { ElementType::S32 } else { ty });
            for (direction, bound) in [(Direction::Ge, 0), (Direction::Lt, shapes[0].dims()[d])] {
                tests.push(self.with_integer(
                    ElementOp::Compare(direction.into()),
                    index,
                    bound as i64,
                ));
            }
            terms.push((self.convert(index, ElementType::S32), strides[d]));
        }
        let (positions, flags) =
            (self.graph[terms[0].0].shape.clone(), self.graph[tests[0]].shape.clone());
        for (&d, &paired) in
            scatter.input_batching_dims.iter().zip(&scatter.scatter_indices_batching_dims)
        {
            let along = paired - usize::from(paired > scatter.index_vector_dim);
            terms.push((self.add(Kind::Iota(along), &[], positions.clone()), strides[d]));
        }
        let multiply = ElementOp::Binary(BinaryOp::Multiply);
        let terms: Vec<_> = terms
            .into_iter()
            .map(|(index, stride)| self.with_integer(multiply, index, stride as i64))
            .collect();
        let sum = terms
            .into_iter()
            .reduce(|a, b| self.element(ElementOp::Binary(BinaryOp::Add), &[a, b], &positions))?;
        let is_inside = tests
            .into_iter()
            .reduce(|a, b| self.element(ElementOp::Binary(BinaryOp::And), &[a, b], &flags))?;
        let outside = self.splat(&positions, Scalar::Signed(-1));
        let position = self.element(ElementOp::Select, &[is_inside, sum, outside], &positions);

        let flat = Scatter {
            update_window_dims: Dims::new(),
            inserted_window_dims: [0][..].into(),
            scatter_dims_to_operand_dims: [0][..].into(),
            input_batching_dims: Dims::new(),
            scatter_indices_batching_dims: Dims::new(),
            index_vector_dim: 1,
            combiner: scatter.combiner,
        };
        let flatten = |(number, &x): (usize, &NodeId)| {
            self.reshape(
                if number == count { position } else { x },
                &[if number < count { size } else { updates }],
            )
        };
        let operands: Vec<_> = operands.iter().enumerate().map(flatten).collect();
        let flat_shapes: Vec<_> =
            shapes.iter().map(|shape| array(shape.element_type(), &[size])).collect();
        let results =
            self.add_many(Kind::Scatter(Arc::new(flat), combiner.clone()), &operands, &flat_shapes);
        Some(results.into_iter().map(|result| self.reshape(result, shapes[0].dims())).collect())
    }

    /// One entry of every index vector, as an array without the vectors' dimension.
    fn component(&mut self, mut vectors: NodeId, dimension: usize, k: usize) -> NodeId {
        let mut dims = Dims::from_slice(self.graph[vectors].dims());
        if dimension == dims.len() {
            return vectors;
        }
        let mut k = k;
        if let Kind::Concatenate(along, ends) = &self.graph[vectors].kind
            && *along == dimension
        {
            let part = ends.partition_point(|&end| end <= k as i64);
            k -= part.checked_sub(1).map_or(0, |before| ends[before] as usize);
            vectors = self.graph[vectors].operands[part];
        }
        if self.graph[vectors].dims()[dimension] > 1 {
            let range = |(d, &size): (usize, &usize)| {
                SliceDim::from(if d == dimension { k..k + 1 } else { 0..size })
            };
            let kind = Kind::Slice(dims.iter().enumerate().map(range).collect());
            dims[dimension] = 1;
            vectors = self.view(kind, vectors, &dims);
        }
        dims.remove(dimension);
        self.reshape(vectors, &dims)
    }

    fn with_integer(&mut self, op: ElementOp, x: NodeId, value: i64) -> NodeId {
        let shape = self.graph[x].shape.clone();
        let ty =
            if let ElementOp::Compare(_) = op { ElementType::Pred } else { shape.element_type() };
        let constant = self.splat(&shape, Scalar::Signed(value));
        self.element(op, &[x, constant], &shape.with_element_type(ty))
    }
}
