//! The entry: parameters and results in the shardings that callers see.

use xla_hlo::{Computation, InstrId, Module, Op, Sharding, Signature};

use super::{Frame, assemble, leaves, resized};
use crate::Result;
use crate::graph::{Graph, ValueId};

pub(crate) fn lower(graph: &Graph<'_>) -> Result<Module> {
    let (old, grid) = (graph.module, &graph.grid);
    let mut devices = old.devices().clone();
    devices.is_global = false;
    let seen =
        |values: &[ValueId]| values.iter().map(|&value| as_seen(graph, value)).collect::<Vec<_>>();
    let (parameters, results) = (seen(&graph.entry.inputs), seen(&graph.results));
    (devices.parameters, devices.results) = (
        parameters.iter().cloned().map(Some).collect(),
        results.iter().cloned().map(Some).collect(),
    );
    let mut module = old.without_computations();
    module.set_devices(devices);
    // Reducers keep their ids.
    old.iter().for_each(|(_, computation)| _ = module.push(computation.clone()));

    let shard_dims = |&value: &ValueId| {
        grid.shard_dims(graph.values[value].shape.dims(), &graph.values[value].layout)
    };
    let whole = old.signature();
    let mut dims = graph.entry.inputs.iter().map(shard_dims);
    let signature = Signature {
        parameters: whole.parameters.iter().map(|shape| resized(shape, &mut dims)).collect(),
        result: resized(&whole.result, &mut graph.results.iter().map(shard_dims)),
    };

    let mut entry = Computation::new(old.entry().name.clone());
    let mut frame = Frame::new(graph, &mut module, &mut entry);
    let mut arrays = Vec::new();
    for (index, (shape, &id)) in
        signature.parameters.iter().zip(old.entry().parameters()).enumerate()
    {
        frame.e.metadata = old.entry()[id].metadata.clone();
        let parameter = frame.e.add(Op::Parameter { index, shape: shape.to_row_major() }, &[])?;
        frame.e.metadata.name = None;
        arrays.extend(leaves(&mut frame.e, parameter)?);
    }
    for ((&value, id), seen) in graph.entry.inputs.iter().zip(arrays).zip(&parameters) {
        let layout = &graph.values[value].layout;
        let id = frame.permute_between(id, seen, &grid.sharding(layout), 0)?;
        frame.define(value, id, layout.clone());
    }
    frame.run(&graph.entry)?;
    let outputs = frame.fetch_as(&graph.entry.outputs, &graph.results)?;
    let placed = |((id, &value), seen): ((InstrId, &ValueId), _)| {
        frame.permute_between(id, &grid.sharding(&graph.values[value].layout), seen, 0)
    };
    let outputs = outputs
        .into_iter()
        .zip(&graph.results)
        .zip(&results)
        .map(placed)
        .collect::<Result<Vec<_>>>()?;
    let root = assemble(&mut frame.e, &whole.result, &mut outputs.into_iter())?;
    entry.set_root(root);
    let entry = module.push(entry);

    module.input_output_alias.retain(|alias| {
        let shapes = [
            signature.parameters[alias.parameter].subshape(&alias.parameter_index),
            signature.result.subshape(&alias.output),
        ];
        shapes[0].map(|shape| shape.byte_size()) == shapes[1].map(|shape| shape.byte_size())
    });
    module.set_signature(signature);
    Ok(module.with_entry(entry))
}

/// The sharding that is stated, if the layout has its shards, and otherwise that of the layout.
fn as_seen(graph: &Graph<'_>, value: ValueId) -> Sharding {
    let (value, grid) = (&graph.values[value], &graph.grid);
    let mut seen = grid.sharding(&value.layout);
    if let Some(stated) = value
        .stated
        .as_ref()
        .filter(|stated| grid.layout(stated, value.shape.rank()) == value.layout)
    {
        (seen.dimensions, seen.unreduced, seen.order) =
            (stated.dimensions.clone(), stated.unreduced.clone(), stated.order.clone());
    }
    seen
}
