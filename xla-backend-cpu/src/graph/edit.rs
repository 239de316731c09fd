//! Adds nodes to a graph, and leaves out views and conversions that would change nothing.

use xla_hlo::Metadata;
use xla_literal::Scalar;
use xla_shape::{ArrayShape, Dims, ElementType};

use super::{ElementOp, Graph, Kind, Node, NodeId};

/// A stage that writes a graph.
pub(crate) trait Edit {
    fn graph(&self) -> &Graph;
    fn graph_mut(&mut self) -> &mut Graph;
    /// What new nodes get.
    fn metadata(&self) -> &Metadata;

    fn add(&mut self, kind: Kind, operands: &[NodeId], shape: ArrayShape) -> NodeId {
        let (operands, metadata) = (operands.into(), self.metadata().clone());
        self.graph_mut().nodes.push(Node { kind, operands, shape, parts: 0, metadata })
    }

    /// Adds a node with any number of results, and gives those.
    fn add_many(&mut self, kind: Kind, operands: &[NodeId], shapes: &[ArrayShape]) -> Vec<NodeId> {
        let is_own_result = shapes.len() == 1 && !matches!(kind, Kind::Opaque(_));
        let id = self.add(kind, operands, shapes.first().cloned().unwrap_or_else(nothing));
        if is_own_result {
            return vec![id];
        }
        self.graph_mut().nodes[id].parts = shapes.len();
        shapes
            .iter()
            .enumerate()
            .map(|(i, shape)| self.add(Kind::Part(i), &[id], shape.clone()))
            .collect()
    }

    fn splat(&mut self, shape: &ArrayShape, value: Scalar) -> NodeId {
        self.add(Kind::Splat(value.to_bits(shape.element_type())), &[], shape.clone())
    }

    /// An elementwise op, whose scalar operands are broadcast.
    fn element(&mut self, op: ElementOp, operands: &[NodeId], shape: &ArrayShape) -> NodeId {
        let spread = |&operand: &NodeId| match self.graph()[operand].shape.is_scalar() {
            true => self.broadcast(operand, &[], shape.dims()),
            false => operand,
        };
        let operands: Vec<_> = operands.iter().map(spread).collect();
        self.add(Kind::Element(op), &operands, shape.clone())
    }

    fn convert(&mut self, x: NodeId, ty: ElementType) -> NodeId {
        self.retype(ElementOp::Convert, x, ty)
    }

    fn retype(&mut self, op: ElementOp, x: NodeId, ty: ElementType) -> NodeId {
        if self.graph()[x].ty() == ty {
            return x;
        }
        self.add(Kind::Element(op), &[x], self.graph()[x].shape.with_element_type(ty))
    }

    fn reshape(&mut self, x: NodeId, dims: &[usize]) -> NodeId {
        let x = self.graph().storage(x);
        if self.graph()[x].dims() == dims { x } else { self.view(Kind::Reshape, x, dims) }
    }

    fn transpose(&mut self, x: NodeId, permutation: &[usize]) -> NodeId {
        let old = self.graph()[x].dims();
        let dims: Dims = permutation.iter().map(|&d| old[d]).collect();
        if permutation.iter().filter(|&&d| old[d] != 1).is_sorted() {
            return self.reshape(x, &dims);
        }
        self.view(Kind::Transpose(permutation.into()), x, &dims)
    }

    fn broadcast(&mut self, x: NodeId, dimensions: &[usize], dims: &[usize]) -> NodeId {
        if self.graph()[x].count() == dims.iter().product::<usize>() && dimensions.is_sorted() {
            return self.reshape(x, dims);
        }
        self.view(Kind::Broadcast(dimensions.into()), x, dims)
    }

    fn view(&mut self, kind: Kind, x: NodeId, dims: &[usize]) -> NodeId {
        let shape = array(self.graph()[x].ty(), dims);
        match self.graph()[x].kind {
            Kind::Splat(bits) => self.add(Kind::Splat(bits), &[], shape),
            _ => self.add(kind, &[x], shape),
        }
    }
}

/// The shape of an array with no more elements than one that the verifier has passed.
pub(super) fn array(ty: ElementType, dims: &[usize]) -> ArrayShape {
    ArrayShape::new(ty, dims).expect("the verifier passed an array this large")
}

/// The shape of a node that holds no data, such as one that only orders effects.
pub(super) fn nothing() -> ArrayShape {
    array(ElementType::Pred, &[0])
}
