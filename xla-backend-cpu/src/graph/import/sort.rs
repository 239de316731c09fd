//! `sort`. A comparator that orders by one key lets a kernel sort without calling it.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xla_hlo::{ComputationId, Direction};
use xla_shape::{ArrayShape, ElementType};

use super::algorithms::sortable;
use super::{Importer, Setting, array};
use crate::Result;
use crate::graph::{Algorithm, Edit, ElementOp, Graph, Kind, NodeId, SortKey};

impl Importer<'_> {
    pub(super) fn sort(
        &mut self,
        dimension: usize,
        comparator: ComputationId,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let mut comparator = self.scalar_graph(comparator)?;
        let mut inputs = operands.to_vec();
        let key = find_key(&comparator).map(|(node, key)| {
            inputs.push(match comparator[node].kind {
                Kind::Parameter(index) => operands[index / 2],
                _ => {
                    comparator.results = vec![node];
                    let twice: Vec<_> = operands.iter().flat_map(|&operand| [operand; 2]).collect();
                    let keys = Kind::Map(Arc::new(std::mem::take(&mut comparator)));
                    self.add(keys, &twice, shapes[0].with_element_type(key.element_type))
                }
            });
            inputs[operands.len()] =
                self.convert(inputs[operands.len()], sortable(key.element_type));
            SortKey { element_type: sortable(key.element_type), ..key }
        });
        let sort = match key {
            Some(key) => Algorithm::Sort { dimension, key },
            None => {
                let comparator = Arc::new(self.comparator_by_position(comparator, shapes));
                Algorithm::SortBy { dimension, comparator }
            }
        };
        self.algorithm(sort, &inputs, shapes)
    }

    /// Wraps a comparator of elements so that it takes whole arrays and two positions in them.
    fn comparator_by_position(&self, comparator: Graph, shapes: &[ArrayShape]) -> Graph {
        let mut importer = self.nested(Setting::Registers);
        let flat = |shape: &ArrayShape| array(shape.element_type(), &[shape.element_count()]);
        let arrays: Vec<_> = shapes.iter().map(|shape| importer.parameter(flat(shape))).collect();
        let positions = [(); 2].map(|()| importer.parameter(ArrayShape::scalar(ElementType::S64)));
        let mut elements = Vec::new();
        for (&whole, shape) in arrays.iter().zip(shapes) {
            elements.extend(positions.map(|at| {
                importer.add(Kind::DynamicSlice, &[whole, at], array(shape.element_type(), &[1]))
            }));
        }
        let less = importer.add(
            Kind::Map(Arc::new(comparator)),
            &elements,
            array(ElementType::Pred, &[1]),
        );
        importer.finish(vec![less])
    }
}

/// If a comparator is `f(left) < f(right)` or `>`, the node of `f` on one side.
fn find_key(comparator: &Graph) -> Option<(NodeId, SortKey)> {
    const LEFT: u8 = 1;
    const RIGHT: u8 = 2;
    #[derive(PartialEq, Eq, Hash)]
    enum Formula {
        Array(usize),
        Constant(u128),
        Op(ElementOp, SmallVec<[usize; 3]>),
    }
    // Nodes get the same number if they differ only in which side they read.
    let mut numbers = FxHashMap::default();
    let mut facts = SecondaryMap::<NodeId, (usize, u8)>::new();
    for (id, node) in comparator.nodes.iter() {
        let sides = node.operands.iter().fold(0, |sides, &operand| sides | facts[operand].1);
        let (formula, sides) = match node.kind {
            Kind::Parameter(index) => (Formula::Array(index / 2), [LEFT, RIGHT][index % 2]),
            Kind::Splat(bits) => (Formula::Constant(bits), 0),
            Kind::Element(op) => (
                Formula::Op(op, node.operands.iter().map(|&operand| facts[operand].0).collect()),
                sides,
            ),
            _ => return None,
        };
        let fresh = numbers.len();
        facts[id] = (*numbers.entry((formula, node.ty())).or_insert(fresh), sides);
    }
    let root = &comparator[comparator.results[0]];
    let (Kind::Element(ElementOp::Compare(comparison)), &[a, b]) = (&root.kind, &root.operands[..])
    else {
        return None;
    };
    let descending = match (comparison.direction, facts[a].1, facts[b].1) {
        (Direction::Lt, LEFT, RIGHT) | (Direction::Gt, RIGHT, LEFT) => false,
        (Direction::Gt, LEFT, RIGHT) | (Direction::Lt, RIGHT, LEFT) => true,
        _ => return None,
    };
    let key = SortKey {
        element_type: comparator[a].ty(),
        descending,
        total_order: comparison.total_order,
    };
    (facts[a].0 == facts[b].0 && !key.element_type.is_complex()).then_some((a, key))
}
