//! A statically quantised model writes each integer product as a float one between `DequantizeLinear` nodes. This has it
//! multiply the bytes, which is quicker and rounds less, and leaves those nodes unused.

use rustc_hash::FxHashMap;
use xla_builder::ElementType::{F32, S8, U8};

use crate::graph::{Attribute, Graph, Node, ValueId, Values};
use crate::{ops, tensor};

/// The bytes, scale and zero point that a value was made from.
#[derive(Clone, Copy)]
struct Quantized {
    parts: [Option<ValueId>; 3],
    /// With one, there is a scale for each entry along it.
    axis: Option<i64>,
}

/// Such a node's inputs become the parts of each operand, and then any bias.
pub(crate) fn recognise(graph: &mut Graph, values: &Values) {
    let mut sources = FxHashMap::default();
    for node in &mut graph.nodes {
        sources.extend(node.results().next().zip(quantized(node, values)));
        let operands = [0, 1].map(|position| sources.get(&node.input(position)?));
        if let [Some(left @ Quantized { axis: None, .. }), Some(right)] = operands
            && let Some(Some(Ok(weights))) = right.parts[0].map(|id| &values[id].stored)
            && let Some(outputs) = output_axis(node, weights.dims().len())
            && right
                .axis
                .is_none_or(|axis| tensor::from_end(axis, weights.dims().len()) == Ok(outputs))
        {
            node.inputs = [&left.parts[..], &right.parts, &[node.input(2)]].concat();
            node.operator = Ok(ops::on_bytes(&node.op_type));
        }
    }
}

fn int(node: &Node, name: &str) -> Option<i64> {
    if let &Attribute::Int(number) = node.attribute(name)? { Some(number) } else { None }
}

fn quantized(node: &Node, values: &Values) -> Option<Quantized> {
    let stored = |position| values[node.input(position)?].stored.as_ref()?.as_ref().ok();
    let is_plain = node.attributes.iter().all(|(name, _)| name == "axis");
    let scale = stored(1)
        .filter(|_| node.op_type == "DequantizeLinear" && node.operator.is_ok() && is_plain)?;
    let types = [tensor::type_of(stored(2).or(stored(0))?), tensor::type_of(scale)];
    let axis =
        (tensor::shape_of(scale).element_count() != 1).then(|| int(node, "axis").unwrap_or(1));
    matches!(types, [S8 | U8, F32])
        .then(|| Quantized { parts: [0, 1, 2].map(|i| node.input(i)), axis })
}

/// The axis of the weights that has the outputs, if the node is a product.
fn output_axis(node: &Node, rank: usize) -> Option<usize> {
    match &*node.op_type {
        _ if node.operator.is_err() => None,
        "Conv" => Some(0),
        "MatMul" if rank == 2 => Some(1),
        "Gemm" if rank == 2 && int(node, "transA").unwrap_or(0) == 0 => {
            Some(usize::from(int(node, "transB").unwrap_or(0) == 0))
        }
        _ => None,
    }
}
