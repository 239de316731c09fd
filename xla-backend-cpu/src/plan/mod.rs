//! From a graph to a list of instructions over numbered buffers.
//!
//! Fusion gives units of work. `schedule` orders them, `tiling` runs neighbours a few rows at a
//! time, `buffers` decides which arrays share memory, and `arena` lays out the temporaries.

mod arena;
mod buffers;
mod epilogue;
mod print;
mod schedule;
mod tiling;

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use xla_literal::Bytes;

use crate::fusion::fuse;
use crate::graph::{Graph, Kind, NodeId};
use crate::nest::{Nest, Piece, expand};
use crate::{Result, Settings, action};
pub(crate) use buffers::plan;

pub(crate) struct Plan {
    pub instructions: Vec<Instruction>,
    pub buffers: Arc<PrimaryMap<BufferId, Buffer>>,
    pub arena_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(u32);
entity_impl!(BufferId, "b");

pub(crate) struct Buffer {
    pub bytes: usize,
    /// That of the array that it was made for. Others may pass through it.
    pub ty: xla_shape::ElementType,
    pub home: Home,
}

impl Buffer {
    fn for_array(shape: &xla_shape::ArrayShape, home: Home) -> Self {
        Self { bytes: shape.byte_size(), ty: shape.element_type(), home }
    }
}

#[derive(Clone)]
pub(crate) enum Home {
    /// One of the run's leaves: arguments first, then results.
    Leaf(usize),
    Constant(Bytes),
    /// An offset into the arena.
    Arena(usize),
    /// An offset into the memory of the thread that works on a tile.
    Worker(usize),
}

#[derive(Clone)]
pub(crate) struct Instruction {
    pub action: Action,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub scratch: Option<BufferId>,
    pub about: About,
}

/// What an instruction computes, for people.
#[derive(Clone, Default)]
pub(crate) struct About {
    pub shapes: Vec<xla_shape::ArrayShape>,
    /// That of the last op in it.
    pub metadata: xla_hlo::Metadata,
    /// Arithmetic operations on elements.
    pub operations: u64,
    /// The names of the ops that were fused into it, each once.
    pub ops: Vec<&'static str>,
}

pub(crate) type Action = action::Action<Arc<Kernel>, Instruction, BufferId>;

/// Nests that run as one function. Its arguments are the inputs, the outputs, then any scratch.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    pub members: Vec<Member>,
    /// The members take turns on this many equal blocks of their leading indices.
    pub tiles: i64,
    /// How many calls, which may run side by side, make up the whole.
    pub tasks: usize,
    pub scratch_bytes_per_task: usize,
    /// For an epilogue, the length of the rows of which each call is given a block.
    pub block_columns: Option<usize>,
    /// Large arrays to prefetch while the members compute.
    pub prefetches: Vec<Prefetch>,
}

/// An argument that passes through a kernel tile by tile.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Prefetch {
    pub argument: usize,
    pub ty: xla_shape::ElementType,
    /// The member that prefetches it. That stores as many elements as the array has.
    pub member: usize,
    /// How many elements ahead of that member's stores.
    pub lead: i64,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Member {
    pub pieces: Arc<[Piece]>,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Argument(usize),
    /// An array that never exists whole: the scratch memory holds its current tile.
    Tile {
        offset: usize,
        bytes: usize,
    },
}

impl Kernel {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.members.iter().flat_map(|member| member.pieces.iter())
    }
}

impl Action {
    fn operations(&self) -> u64 {
        let of_kernel =
            |kernel: &Kernel| kernel.pieces().map(Piece::operations).fold(0, u64::saturating_add);
        match self {
            Self::Kernel(kernel) => of_kernel(kernel),
            Self::Routine(routine) => routine.operations(),
            Self::WithEpilogue { routine, epilogue, .. } => {
                routine.operations().saturating_add(of_kernel(epilogue))
            }
            Self::Tiles(tiles) => {
                let steps = tiles
                    .bodies
                    .iter()
                    .flat_map(|(body, count)| body.iter().map(move |step| (step, *count as u64)));
                steps
                    .map(|(step, count)| step.about.operations.saturating_mul(count))
                    .fold(0, u64::saturating_add)
            }
            Self::Copy | Self::While { .. } | Self::Conditional(_) | Self::SortBy { .. } => 0,
        }
    }
}

impl Instruction {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.inputs.iter().chain(&self.outputs).chain(&self.scratch).copied()
    }
}

/// A nest, or without one an opaque op.
struct Unit {
    root: NodeId,
    nest: Option<Nest>,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    /// The arrays whose buffers become the first outputs.
    overwritten: Vec<NodeId>,
}

/// A kernel, an opaque op, or such an op with a kernel as its epilogue.
struct Scheduled {
    root: NodeId,
    kernel: Option<Kernel>,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    overwritten: Vec<NodeId>,
    /// Pairs of an input and an output that may be one buffer.
    shareable: Vec<(NodeId, NodeId)>,
}

/// `replacements` pairs a parameter with the result that is to take over its buffer.
fn steps(
    graph: &Graph,
    replacements: &[(NodeId, NodeId)],
    settings: &Settings,
) -> Result<Vec<Scheduled>> {
    let fusion = fuse(graph, settings.fuses);
    let mut units = Vec::with_capacity(fusion.groups.len());
    for (number, group) in fusion.groups.iter().enumerate() {
        let root = group.roots[0];
        let storage = |ids: &[NodeId]| ids.iter().map(|&id| graph.storage(id)).collect::<Vec<_>>();
        let overwritten = storage(graph.overwritten(root));
        units.push(if let Kind::Opaque(_) = graph[root].kind {
            let inputs = storage(&graph[root].operands[overwritten.len()..]);
            Unit { root, nest: None, inputs, outputs: graph.outputs(root).collect(), overwritten }
        } else {
            let is_loaded = |id| fusion.is_loaded(graph, number, id);
            let nest = expand(graph, &group.roots, group.size, &is_loaded, settings.fast_math)?;
            Unit {
                root,
                inputs: nest.inputs.clone(),
                outputs: nest.outputs.clone(),
                nest: Some(nest),
                overwritten,
            }
        });
    }
    let mut readers = SecondaryMap::<NodeId, usize>::new();
    let reads = units.iter().flat_map(|unit| unit.inputs.iter().chain(&unit.overwritten)).copied();
    reads.chain(graph.results.iter().map(|&id| graph.storage(id))).for_each(|id| readers[id] += 1);
    let steps =
        tiling::group(graph, schedule::order(graph, units, replacements), &readers, settings);
    Ok(if settings.fuses { epilogue::attach(graph, steps, &readers, replacements) } else { steps })
}
