//! The steps of an executable, for tools that draw them.

use xla_service::{StepBuffer, StepInfo};

use super::{Place, Step};
use crate::plan::Home;

pub(super) fn describe(block: &[Step]) -> Vec<StepInfo> {
    let describe_step = |step: &Step| {
        let (inputs, written) = step.places.split_at(step.inputs.min(step.places.len()));
        let mut info = StepInfo::default();
        info.kind = step.name.to_string();
        info.results = step.about.shapes.clone();
        info.ops = step.ops().iter().map(ToString::to_string).collect();
        info.metadata = step.about.metadata.clone();
        info.reads = inputs.iter().map(buffer).collect();
        info.writes = written.iter().take(step.outputs).map(buffer).collect();
        info.blocks = step.action.blocks().into_iter().map(describe).collect();
        info
    };
    block.iter().map(describe_step).collect()
}

fn buffer(place: &Place) -> StepBuffer {
    match place.home {
        Home::Leaf(leaf) => StepBuffer::Leaf(leaf),
        Home::Constant(_) | Home::Arena(_) | Home::Worker(_) => {
            StepBuffer::Internal(place.buffer.as_u32() as usize)
        }
    }
}
