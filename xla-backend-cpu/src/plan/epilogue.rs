//! Runs a matrix product's elementwise consumer on each block of the result while that is hot.

use std::collections::VecDeque;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::{Kernel, Scheduled, Slot};
use crate::graph::{Graph, Kind, NodeId, Opaque};
use crate::routine::Routine;

/// How many unrelated steps may lie between a product and its consumer.
const MOST_BETWEEN: usize = 4;
/// A smaller result is still in the nearest cache when the whole product is done.
const LEAST_BYTES: usize = 32 << 10;

/// Merges each product with the first step that reads it, where that step reads it in step.
pub(super) fn attach(
    graph: &Graph,
    steps: Vec<Scheduled>,
    readers: &SecondaryMap<NodeId, usize>,
    replacements: &[(NodeId, NodeId)],
) -> Vec<Scheduled> {
    let replaces: FxHashSet<_> = replacements.iter().copied().collect();
    let mut merged = Vec::with_capacity(steps.len());
    let mut steps = VecDeque::from(steps);
    while let Some(step) = steps.pop_front() {
        let consumer = columns(graph, &step).and_then(|columns| {
            let product = step.outputs[0];
            let stops_search = |next: &Scheduled| {
                next.inputs.contains(&product)
                    || !next.overwritten.is_empty()
                    || next.kernel.is_none()
            };
            let distance = steps.iter().take(MOST_BETWEEN + 1).position(stops_search)?;
            can_follow_blocks(graph, &steps[distance], product, columns)
                .then_some((distance, columns))
        });
        match consumer {
            Some((distance, columns)) => {
                merged.extend(steps.drain(..distance));
                merged.extend(
                    steps
                        .pop_front()
                        .map(|consumer| join(step, consumer, columns, readers, &replaces)),
                );
            }
            None => merged.push(step),
        }
    }
    merged
}

/// The length of the rows in which a step announces its result, if it does and that is of use.
fn columns(graph: &Graph, step: &Scheduled) -> Option<usize> {
    let node = &graph[step.root];
    let Kind::Opaque(Opaque::Routine(Routine::Library(kernel))) = &node.kind else { return None };
    kernel
        .epilogue_columns()
        .filter(|&columns| columns >= 16 && node.shape.byte_size() >= LEAST_BYTES)
}

fn can_follow_blocks(graph: &Graph, consumer: &Scheduled, product: NodeId, columns: usize) -> bool {
    let Some(Kernel { members, tiles: 1, .. }) = &consumer.kernel else { return false };
    let ([member], Some(input)) =
        (&members[..], consumer.inputs.iter().position(|&id| id == product))
    else {
        return false;
    };
    let ([piece], true) = (&member.pieces[..], consumer.overwritten.is_empty()) else {
        return false;
    };
    let Some(last) = piece.moving_vars().next_back() else { return false };
    // Blocks are narrow, so every array has to be read along their rows.
    let is_in_order =
        |load: crate::nest::Access<'_>| match member.inputs[load.buffer] == Slot::Argument(input) {
            true => *load.at == piece.stores[0].at,
            false => matches!(piece.step(load.at, last), Some(0 | 1)),
        };
    // Narrow blocks would spoil the streaming of a consumer that is bound by other arrays.
    let whole_arrays = consumer
        .inputs
        .iter()
        .chain(&consumer.outputs)
        .filter(|&&id| graph[id].count() >= graph[product].count());
    graph[consumer.outputs[0]].count() == graph[product].count()
        && piece.points() == graph[product].count() as u64
        && whole_arrays.count() <= 3
        && piece.accumulators.is_empty()
        && (piece.vars[last].0 as usize).is_multiple_of(columns)
        && piece.loads().all(is_in_order)
}

fn join(
    product: Scheduled,
    mut consumer: Scheduled,
    columns: usize,
    readers: &SecondaryMap<NodeId, usize>,
    replaces: &FxHashSet<(NodeId, NodeId)>,
) -> Scheduled {
    let result = product.outputs[0];
    // The product goes straight into the consumer's output, unless that may take over a parameter.
    let replaces_parameter = |output: NodeId| {
        consumer.shareable.iter().any(|pair| pair.1 == output && replaces.contains(pair))
    };
    let in_place = consumer
        .shareable
        .iter()
        .find(|pair| pair.0 == result && readers[result] == 1 && !replaces_parameter(pair.1));
    let destination = in_place.map_or(result, |pair| pair.1);

    let operands = product.inputs.len();
    let inputs: Vec<_> = product
        .inputs
        .iter()
        .chain(consumer.inputs.iter().filter(|&&id| id != result))
        .copied()
        .collect();
    let outputs: Vec<_> = std::iter::once(destination)
        .chain(consumer.outputs.iter().copied().filter(|&id| id != destination))
        .collect();
    let mut kernel = consumer.kernel.take().expect("the consumer is a kernel");
    let old: Vec<_> = consumer
        .inputs
        .iter()
        .chain(&consumer.outputs)
        .map(|&id| if id == result { destination } else { id })
        .collect();
    let member = &mut kernel.members[0];
    for slot in member.inputs.iter_mut().chain(&mut member.outputs) {
        let Slot::Argument(number) = slot else { unreachable!("a lone nest has no tiles") };
        let position = inputs[operands..].iter().chain(&outputs).position(|&id| id == old[*number]);
        *number = operands + position.expect("every array is still there");
    }
    let is_free = |&(input, output): &(NodeId, NodeId)| {
        input != result && output != destination && !product.inputs.contains(&input)
    };
    let shareable = consumer.shareable.iter().copied().filter(is_free).collect();
    let kernel = Some(Kernel { tasks: 1, block_columns: Some(columns), ..kernel });
    Scheduled { root: product.root, kernel, inputs, outputs, overwritten: Vec::new(), shareable }
}
