//! A model's own file to its messages, with the weights copied once.

use std::io;
use std::path::Path;

use memmap2::MmapOptions;
use prost::Message;
use prost::bytes::Bytes;

use crate::Result;
use crate::proto::{GraphProto, ModelProto, NodeProto, TensorProto};

const ALIGNMENT: usize = 64;

/// The file's contents, which nothing keeps after [`decode`].
pub(crate) fn contents(path: &Path) -> io::Result<Bytes> {
    match path.is_file() {
        true => crate::external::map(path).map(Bytes::from_owner),
        false => std::fs::read(path).map(Bytes::from),
    }
}

/// A message puts a tensor's bytes at any offset, so they move to one block in which each is aligned.
pub(crate) fn decode(contents: Bytes) -> Result<ModelProto> {
    let mut model = ModelProto::decode(contents).map_err(|error| error.to_string())?;
    let mut tensors = Vec::new();
    model.graph.iter_mut().for_each(|graph| in_graph(graph, &mut tensors));
    for function in &mut model.functions {
        in_nodes(&mut function.node, &mut tensors);
        tensors
            .extend(function.attribute_defaults.iter_mut().filter_map(|own| own.t.as_deref_mut()));
    }
    let (mut parts, mut end) = (Vec::new(), 0usize);
    for raw in tensors.into_iter().filter_map(|tensor| tensor.raw_data.as_mut()) {
        let start = end.next_multiple_of(ALIGNMENT);
        end = start + raw.len();
        parts.push((start..end, raw));
    }
    let block = MmapOptions::new().len(end).populate().map_anon();
    let mut block = block.map_err(|error| format!("{end} bytes of weights: {error}"))?;
    parts.iter().for_each(|(place, raw)| block[place.clone()].copy_from_slice(raw));
    // Only now, so that the system gathers them later: under a hypervisor fresh huge pages can take six times as long.
    #[cfg(target_os = "linux")]
    let _ = block.advise(memmap2::Advice::HugePage);
    let block = Bytes::from_owner(block);
    parts.into_iter().for_each(|(place, raw)| *raw = block.slice(place));
    Ok(model)
}

fn in_graph<'a>(graph: &'a mut GraphProto, tensors: &mut Vec<&'a mut TensorProto>) {
    tensors.extend(&mut graph.initializer);
    in_nodes(&mut graph.node, tensors);
}

fn in_nodes<'a>(nodes: &'a mut [NodeProto], tensors: &mut Vec<&'a mut TensorProto>) {
    for attribute in nodes.iter_mut().flat_map(|node| &mut node.attribute) {
        tensors.extend(attribute.t.as_deref_mut());
        attribute.g.iter_mut().for_each(|graph| in_graph(graph, tensors));
    }
}
