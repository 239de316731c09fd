//! Decides how each `dot` of a whole graph runs: as a generated loop, by tiles, or in the library.

use cranelift_entity::SecondaryMap;
use xla_hlo::accumulator_type;
use xla_shape::ElementType;

use super::{Selector, tiles};
use crate::fusion::cheap_nodes;
use crate::graph::{Edit, Fold, Graph, Kind, Node, NodeId, Users};
use crate::library::{self, Start, View};

/// Up to this many multiplications for each matrix, packing costs more than it saves.
const SMALL_PRODUCT: usize = 2048;
/// The same, when one side is a vector, so that no element of the other is used twice.
const SMALL_MATRIX_VECTOR_PRODUCT: usize = 1 << 15;
/// The same, when a generated loop can read vectors from the right operand's rows as they lie.
const SMALL_DENSE_PRODUCT: usize = 1 << 18;
/// Such an operand must fit in the second-level cache.
const UNPACKED_BYTES: usize = 256 << 10;
/// A sum this short is bound by writing its result.
const SHORT_SUM: usize = 4;
/// So many ops are worth repeating in each product that reads their result, to spare storing it.
const MOST_REPEATED_OPS: u32 = 12;

impl Selector<'_> {
    /// The product of operands that have been converted to the type of its sums.
    pub(super) fn widened_product(&mut self, node: Node, sums: ElementType) -> NodeId {
        let operands = [0, 1].map(|side| self.convert(node.operands[side], sums));
        let product = self.add(node.kind, &operands, node.shape.with_element_type(sums));
        self.convert(product, node.shape.element_type())
    }

    pub(super) fn with_products_chosen(&self, graph: Graph) -> Graph {
        match self.fuses {
            true => self.choose_kernels(tiles::cut(graph, &|tile| self.choose_kernels(tile))),
            false => self.choose_kernels(graph),
        }
    }

    fn choose_kernels(&self, old: Graph) -> Graph {
        let is_large = |id: NodeId| {
            let [_, rows, columns, depth] = old.product_sizes(id);
            depth > SHORT_SUM && (rows * columns).saturating_mul(depth) > SMALL_PRODUCT
        };
        let products = old
            .nodes
            .iter()
            .filter(|&(id, node)| matches!(node.kind, Kind::Fold(Fold::Dot(_))) && is_large(id));
        let products: Vec<_> = products.map(|(id, _)| id).collect();
        if products.is_empty() {
            return old;
        }
        let streamed = if self.fuses { streamed_products(&old, &products) } else { Vec::new() };
        let was_overwritten = old.overwritten_arrays();

        let mut is_overwritten = SecondaryMap::new();
        self.rewrite(old, &mut |this, id, node| {
            let new = if streamed.binary_search(&id).is_ok() {
                this.streamed_product(node)
            } else if products.binary_search(&id).is_ok() {
                this.library_product(node, &is_overwritten)
            } else {
                this.graph.nodes.push(node)
            };
            if was_overwritten[id] {
                is_overwritten[new] = true;
            }
            new
        })
    }

    /// Its sums wait in its result, so that has their type.
    fn streamed_product(&mut self, node: Node) -> NodeId {
        let ([lhs, rhs], ty) = ([0, 1].map(|side| self.graph[node.operands[side]].ty()), node.ty());
        let sums = self.add(
            node.kind,
            &node.operands,
            node.shape.with_element_type(accumulator_type(lhs, rhs, ty)),
        );
        self.convert(sums, ty)
    }

    /// Stays a fold if that is quicker, or if the library has no kernel.
    fn library_product(
        &mut self,
        node: Node,
        is_overwritten: &SecondaryMap<NodeId, bool>,
    ) -> NodeId {
        let Kind::Fold(Fold::Dot(dot)) = node.kind.clone() else { unreachable!("it is a product") };
        let (operands, shape) = ([node.operands[0], node.operands[1]], node.shape.clone());
        let fold = self.graph.nodes.push(node);
        let ([_, rows, columns, depth], ty) =
            (self.graph.product_sizes(fold), shape.element_type());
        // Reading an array late would cost a copy of it, if it is updated in place before then.
        let can_wait = |source: NodeId| !ty.is_complex() && !is_overwritten[source];
        let wide = operands.map(|x| self.in_place(x, &can_wait));

        let is_plain = matches!(ty, ElementType::F32 | ElementType::F64)
            && operands.iter().all(|&x| self.graph[x].ty() == ty);
        let is_free = |d: &usize| !dot.rhs_batch.contains(d) && !dot.rhs_contracting.contains(d);
        let has_dense_rows = (0..wide[1].view.dims.len())
            .rfind(is_free)
            .is_some_and(|d| wide[1].view.strides[d] == 1);
        let limit = if rows.min(columns) == 1 {
            SMALL_MATRIX_VECTOR_PRODUCT
        } else if is_plain && has_dense_rows && depth * columns * ty.byte_size() <= UNPACKED_BYTES {
            SMALL_DENSE_PRODUCT
        } else {
            SMALL_PRODUCT
        };
        if (rows * columns).saturating_mul(depth) <= limit {
            return fold;
        }
        for [lhs, rhs] in [wide.clone().map(|each| self.before_widening(each, &can_wait)), wide] {
            if let Some(kernel) =
                library::dot(&dot, &lhs.view, &rhs.view, &View::dense(&shape), self.context)
            {
                let operands = [vec![lhs.source, rhs.source], lhs.starts, rhs.starts].concat();
                return self.call(kernel, &operands, &shape);
            }
        }
        fold
    }

    /// An operand before a conversion that a product makes by itself, as it packs.
    fn before_widening(&self, wide: Operand, can_wait: &dyn Fn(NodeId) -> bool) -> Operand {
        let Some(narrow) = self.graph.narrow_source(wide.source) else { return wide };
        let (inner, element_type) = (self.in_place(narrow, can_wait), self.graph[narrow].ty());
        // A contiguous part, such as one layer of a stack, is read where it lies too.
        let is_contiguous = inner
            .view
            .strides
            .iter()
            .zip(&View::dense(&self.graph[narrow].shape).strides)
            .zip(&inner.view.dims)
            .all(|((stride, dense), &size)| size == 1 || stride == dense);
        if is_contiguous && wide.starts.is_empty() {
            let (offset, starts) = (inner.view.offset + wide.view.offset, inner.view.starts);
            return Operand { view: View { element_type, offset, starts, ..wide.view }, ..inner };
        }
        Operand { source: narrow, view: View { element_type, ..wide.view }, ..wide }
    }

    /// The array behind an operand's views, and how to walk it. A dynamic slice is seen through if its
    /// source is in memory anyway, and `can_wait`.
    pub(super) fn in_place(&self, id: NodeId, can_wait: &dyn Fn(NodeId) -> bool) -> Operand {
        let walk = self.graph.strided(id, can_wait);
        let start = |&(index, most, stride): &(NodeId, _, _)| Start {
            element_type: self.graph[index].ty(),
            most,
            stride,
        };
        let view = View {
            strides: walk.strides.iter().map(|&stride| stride as isize).collect(),
            offset: walk.offset,
            starts: walk.starts.iter().map(start).collect(),
            ..View::dense(&self.graph[id].shape)
        };
        Operand {
            source: walk.source,
            view,
            starts: walk.starts.iter().map(|start| start.0).collect(),
        }
    }
}

/// An operand of a library kernel.
#[derive(Clone)]
pub(super) struct Operand {
    pub source: NodeId,
    pub view: View,
    /// The scalars that the view's `starts` stand for.
    starts: Vec<NodeId>,
}

/// If a node is a product of floats that no kernel takes as they are, the type of its sums.
pub(super) fn type_to_widen_to(graph: &Graph, node: &Node) -> Option<ElementType> {
    let Kind::Fold(Fold::Dot(_)) = node.kind else { return None };
    let [lhs, rhs] = [0, 1].map(|side| graph[node.operands[side]].ty());
    let sums = accumulator_type(lhs, rhs, node.ty());
    ((sums.is_float() || sums.is_complex()) && !library::multiplies([lhs, rhs, node.ty()]))
        .then_some(sums)
}

/// The products whose wide operand is best computed, or widened, in the loop that multiplies it.
fn streamed_products(graph: &Graph, products: &[NodeId]) -> Vec<NodeId> {
    let analyses =
        std::cell::LazyCell::new(|| (Users::new(graph), cheap_nodes(graph, MOST_REPEATED_OPS)));
    let is_streamed = |&id: &NodeId| {
        let Some(side) = graph.streamed_side(id).filter(|_| !graph[id].ty().is_complex()) else {
            return false;
        };
        let wide = graph.behind_views(graph[id].operands[side]);
        // For one line the library has a loop of its own, which widens as it reads.
        if graph[wide].ty().is_float()
            && (graph[wide].ty().bit_width() == 16 || graph.narrow_source(wide).is_some())
        {
            let narrow = graph.narrow_source(wide).unwrap_or(wide);
            if graph[graph.behind_views(narrow)].is_stored() {
                return graph.product_sizes(id)[2 - side] > 1;
            }
        }
        matches!(
            graph[wide].kind,
            Kind::Element(_) | Kind::Map(_) | Kind::Concatenate(..) | Kind::Gather(_)
        ) && (analyses.1[wide] || (analyses.0.of(wide).len() == 1 && !analyses.0.is_result(wide)))
    };
    products.iter().copied().filter(is_streamed).collect()
}
