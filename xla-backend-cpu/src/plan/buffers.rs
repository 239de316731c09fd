//! Gives every array a buffer, and copies only where two arrays need the same one at once.
//!
//! An array and those that update it in place form a chain. A chain that holds a result is put
//! straight into that result's buffer when the buffer's earlier contents are dead by then.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use xla_shape::ElementType;

use super::{
    About, Action, Buffer, BufferId, Home, Instruction, Kernel, Member, Plan, Scheduled, Slot,
    arena, steps,
};
use crate::action::Tiles;
use crate::graph::{Graph, Kind, NodeId, Opaque};
use crate::nest::expand_results;
use crate::{Result, Settings};

/// `donors` has, for each result, the parameter whose buffer it takes over.
pub(crate) fn plan(graph: &Graph, donors: &[Option<usize>], settings: &Settings) -> Result<Plan> {
    let mut planner = Planner { settings: *settings, buffers: PrimaryMap::new() };
    let mut leaf = |(leaf, &id): (usize, &NodeId)| {
        planner.buffers.push(Buffer::for_array(&graph[id].shape, Home::Leaf(leaf)))
    };
    let leaves: Vec<_> =
        graph.parameters.iter().chain(&graph.results).enumerate().map(&mut leaf).collect();
    let (parameters, results) = leaves.split_at(graph.parameters.len());
    let targets: Vec<_> = results
        .iter()
        .zip(donors)
        .map(|(&own, donor)| donor.map_or(own, |i| parameters[i]))
        .collect();
    let instructions = planner.region(graph, parameters, &targets)?;
    let arena_bytes = arena::lay_out(&instructions, &mut planner.buffers, 0)?;
    Ok(Plan { instructions, buffers: planner.buffers.into(), arena_bytes })
}

struct Planner {
    settings: Settings,
    buffers: PrimaryMap<BufferId, Buffer>,
}

/// Times count steps from 1. Parameters are there at 0.
#[derive(Clone)]
struct Chain {
    start: usize,
    end: usize,
    buffer: Option<BufferId>,
    is_writable: bool,
    /// The array that is copied in to start it, because that one cannot be overwritten.
    copy_of: Option<NodeId>,
}

/// The chains of one graph.
struct Chains {
    all: Vec<Chain>,
    of: SecondaryMap<NodeId, Option<usize>>,
}

impl Chains {
    fn start(&mut self, id: NodeId, chain: Chain) {
        self.of[id] = Some(self.all.len());
        self.all.push(chain);
    }

    fn number(&self, id: NodeId) -> usize {
        self.of[id].expect("an array is produced before it is read")
    }

    fn buffer(&self, id: NodeId) -> BufferId {
        self.all[self.number(id)].buffer.expect("every chain has been placed")
    }
}

impl Planner {
    /// Instructions that leave the graph's results in `targets`. They may overwrite a parameter
    /// only if its buffer is one of those.
    fn region(
        &mut self,
        graph: &Graph,
        parameters: &[BufferId],
        targets: &[BufferId],
    ) -> Result<Vec<Instruction>> {
        let results: Vec<_> = graph.results.iter().map(|&id| graph.storage(id)).collect();
        let result_in: FxHashMap<_, _> =
            targets.iter().copied().zip(results.iter().copied()).collect();
        let replaced = graph.parameters.iter().zip(parameters);
        let replacements: Vec<_> =
            replaced.filter_map(|(&id, buffer)| Some((id, *result_in.get(buffer)?))).collect();
        let steps = steps(graph, &replacements, &self.settings)?;

        let mut chains = self.chains(graph, &steps, parameters, &result_in);
        self.place(graph, &mut chains, &steps, &results, targets);
        let mut instructions = Vec::with_capacity(steps.len());
        for (time, step) in (1..).zip(steps) {
            for &output in &step.outputs[..step.overwritten.len()] {
                let chain = &chains.all[chains.number(output)];
                if let Some(source) = chain.copy_of.filter(|_| chain.start == time) {
                    instructions.push(copy(chains.buffer(source), chains.buffer(output)));
                }
            }
            instructions.push(self.instruction(graph, step, &chains)?);
        }
        self.copy_together(
            results.iter().map(|&id| chains.buffer(id)).zip(targets.iter().copied()),
            &mut instructions,
        );
        Ok(instructions)
    }

    fn chains(
        &mut self,
        graph: &Graph,
        steps: &[Scheduled],
        parameters: &[BufferId],
        result_in: &FxHashMap<BufferId, NodeId>,
    ) -> Chains {
        let mut last_use = SecondaryMap::<NodeId, usize>::with_capacity(graph.nodes.len());
        for (time, step) in (1..).zip(steps) {
            step.inputs
                .iter()
                .chain(&step.overwritten)
                .chain(&step.outputs)
                .for_each(|&id| last_use[id] = time);
        }
        graph.results.iter().for_each(|&id| last_use[graph.storage(id)] = steps.len() + 1);
        let chain = |id: NodeId, start| Chain {
            start,
            end: last_use[id],
            buffer: None,
            is_writable: true,
            copy_of: None,
        };

        let mut chains =
            Chains { all: Vec::new(), of: SecondaryMap::with_capacity(graph.nodes.len()) };
        for (id, node) in graph.nodes.iter() {
            let buffer = match &node.kind {
                Kind::Parameter(index) => parameters[*index],
                Kind::Constant(bytes) if last_use[id] > 0 => {
                    self.buffers.push(Buffer::for_array(&node.shape, Home::Constant(bytes.clone())))
                }
                _ if last_use[id] > 0 && node.count() == 0 => self.scratch(0),
                _ => continue,
            };
            chains.start(
                id,
                Chain {
                    buffer: Some(buffer),
                    is_writable: result_in.contains_key(&buffer),
                    ..chain(id, 0)
                },
            );
        }
        for (time, step) in (1..).zip(steps) {
            let mut claimed: FxHashSet<NodeId> = FxHashSet::default();
            if !step.overwritten.is_empty() {
                claimed.extend(&step.inputs);
            }
            for (position, &output) in step.outputs.iter().enumerate() {
                let source = step.overwritten.get(position).copied();
                let dying = source.filter(|&id| last_use[id] == time && claimed.insert(id));
                match dying
                    .map(|id| chains.number(id))
                    .filter(|&number| chains.all[number].is_writable)
                {
                    Some(number) => {
                        (chains.of[output], chains.all[number].end) =
                            (Some(number), last_use[output])
                    }
                    None => chains.start(output, Chain { copy_of: source, ..chain(output, time) }),
                }
            }
        }
        chains
    }

    /// Gives each chain a buffer: a target, that of the output which replaces it, or a new one.
    fn place(
        &mut self,
        graph: &Graph,
        chains: &mut Chains,
        steps: &[Scheduled],
        results: &[NodeId],
        targets: &[BufferId],
    ) {
        // The chain that each buffer starts the region with.
        let tenants: FxHashMap<_, _> = chains
            .all
            .iter()
            .enumerate()
            .filter_map(|(number, c)| Some((c.buffer?, (number, c.end))))
            .collect();
        // The tenant must be dead by then, or hand the buffer over in the chain's first step.
        let can_move_in = |chains: &Chains, number: usize, buffer: BufferId| {
            let Chain { start, buffer: None, .. } = chains.all[number] else { return false };
            tenants.get(&buffer).is_none_or(|&(tenant, end)| {
                let is_pair = |&(input, output): &(NodeId, NodeId)| {
                    (chains.number(input), chains.number(output)) == (tenant, number)
                };
                end < start || (end == start && steps[start - 1].shareable.iter().any(is_pair))
            })
        };
        for (&result, &target) in results.iter().zip(targets) {
            let number = chains.number(result);
            if can_move_in(chains, number, target) {
                chains.all[number].buffer = Some(target);
            }
        }
        for (index, step) in steps.iter().enumerate().rev() {
            for &output in &step.outputs {
                let number = chains.number(output);
                let start = chains.all[number].start;
                let fresh =
                    || self.buffers.push(Buffer::for_array(&graph[output].shape, Home::Arena(0)));
                let buffer = *chains.all[number].buffer.get_or_insert_with(fresh);
                let mut inputs = step
                    .shareable
                    .iter()
                    .filter(|pair| pair.1 == output)
                    .map(|pair| chains.number(pair.0));
                let is_free = |input: usize| {
                    chains.all[input].end == start && can_move_in(chains, input, buffer)
                };
                if let Some(input) = inputs.find(|&input| start == index + 1 && is_free(input)) {
                    chains.all[input].buffer = Some(buffer);
                }
            }
        }
    }

    fn instruction(
        &mut self,
        graph: &Graph,
        step: Scheduled,
        chains: &Chains,
    ) -> Result<Instruction> {
        let buffers = |ids: &[NodeId]| ids.iter().map(|&id| chains.buffer(id)).collect::<Vec<_>>();
        let (inputs, outputs, node) =
            (buffers(&step.inputs), buffers(&step.outputs), &graph[step.root]);
        let mut scratch = None;
        let mut reserve =
            |this: &mut Self, bytes| scratch = (bytes > 0).then(|| this.scratch(bytes));
        let action = match (step.kernel, &node.kind) {
            (Some(epilogue), Kind::Opaque(Opaque::Routine(routine))) => {
                reserve(self, routine.scratch_bytes());
                Action::WithEpilogue {
                    routine: routine.clone(),
                    operands: node.operands.len(),
                    epilogue: Arc::new(epilogue),
                }
            }
            (Some(kernel), _) => {
                reserve(self, kernel.scratch_bytes_per_task * kernel.tasks);
                Action::Kernel(Arc::new(kernel))
            }
            (_, Kind::Opaque(Opaque::Routine(routine))) => {
                reserve(self, routine.scratch_bytes());
                Action::Routine(routine.clone())
            }
            (_, Kind::Opaque(Opaque::While { condition, body, .. })) => {
                reserve(self, 1);
                let state = [&outputs[..], &inputs].concat();
                Action::While {
                    condition: self.region(condition, &state, scratch.as_slice())?,
                    body: self.region(body, &state, &outputs)?,
                }
            }
            (_, Kind::Opaque(Opaque::Conditional(branches))) => Action::Conditional(
                branches
                    .iter()
                    .map(|branch| self.region(branch, &inputs[1..], &outputs))
                    .collect::<Result<_>>()?,
            ),
            (_, Kind::Opaque(Opaque::SortBy { routine, comparator })) => {
                reserve(self, routine.scratch_bytes());
                Action::SortBy {
                    routine: routine.clone(),
                    comparator: Arc::new(comparator_kernel(comparator)?),
                }
            }
            (_, Kind::Opaque(Opaque::Tiles(bodies))) => {
                let (action, bytes) = self.tiles(bodies, &inputs, &outputs)?;
                reserve(self, bytes);
                action
            }
            (_, Kind::Opaque(Opaque::Reinterpret)) => Action::Copy,
            _ => unreachable!("a step without a kernel is an opaque op"),
        };
        let shapes = step.outputs.iter().map(|&id| graph[id].shape.clone()).collect();
        let about = About {
            shapes,
            metadata: node.metadata.clone(),
            operations: action.operations(),
            ops: action.op_names(),
        };
        Ok(Instruction { action, inputs, outputs, scratch, about })
    }

    /// With enough tiles, each thread takes whole ones. Also gives the size of the scratch buffer.
    fn tiles(
        &mut self,
        graphs: &[(Arc<Graph>, usize)],
        inputs: &[BufferId],
        outputs: &[BufferId],
    ) -> Result<(Action, usize)> {
        const TILES_PER_THREAD: usize = 3;
        let (threads, count) =
            (self.settings.threads, graphs.iter().map(|graph| graph.1).sum::<usize>());
        let workers = if count >= TILES_PER_THREAD * threads { threads } else { 1 };
        self.settings.threads = threads / workers;
        let number =
            self.buffers.push(Buffer { bytes: 4, ty: ElementType::S32, home: Home::Worker(0) });
        let (parameters, mut bodies, mut most) =
            ([outputs, inputs, &[number]].concat(), Vec::new(), 0);
        for (graph, count) in graphs {
            let first = self.buffers.len();
            let body = self.region(graph, &parameters, outputs)?;
            most = arena::lay_out(&body, &mut self.buffers, first)?.max(most);
            for buffer in self.buffers.values_mut().skip(first) {
                if let Home::Arena(offset) = buffer.home {
                    buffer.home = Home::Worker(arena::ALIGNMENT + offset);
                }
            }
            bodies.push((body, *count));
        }
        self.settings.threads = threads;
        let bytes_per_worker = arena::ALIGNMENT + most;
        Ok((
            Action::Tiles(Tiles { bodies, number, workers, bytes_per_worker }),
            workers * bytes_per_worker,
        ))
    }

    /// Copies from each first buffer to its second, as if all happened at once.
    fn copy_together(
        &mut self,
        pairs: impl Iterator<Item = (BufferId, BufferId)>,
        instructions: &mut Vec<Instruction>,
    ) {
        let mut pairs: Vec<_> =
            pairs.filter(|&(from, to)| from != to && self.buffers[to].bytes > 0).collect();
        let mut readers = FxHashMap::<BufferId, usize>::default();
        pairs.iter().for_each(|&(from, _)| *readers.entry(from).or_default() += 1);
        // A copy whose destination nothing else reads can go first. The others' sources are saved.
        pairs.retain(|&(from, to)| {
            let must_wait = readers.get(&to).is_some_and(|&count| count > 0);
            if !must_wait {
                instructions.push(copy(from, to));
                readers.entry(from).and_modify(|count| *count -= 1);
            }
            must_wait
        });
        let mut written = FxHashSet::default();
        let mut copies = Vec::new();
        for (mut from, to) in pairs {
            if written.contains(&from) {
                let saved =
                    self.buffers.push(Buffer { home: Home::Arena(0), ..self.buffers[from] });
                instructions.push(copy(from, saved));
                from = saved;
            }
            written.insert(to);
            copies.push(copy(from, to));
        }
        instructions.extend(copies);
    }

    /// Its type is that of a loop's condition, the one use of scratch memory that has a type.
    fn scratch(&mut self, bytes: usize) -> BufferId {
        self.buffers.push(Buffer { bytes, ty: ElementType::Pred, home: Home::Arena(0) })
    }
}

fn copy(from: BufferId, to: BufferId) -> Instruction {
    Instruction {
        action: Action::Copy,
        inputs: vec![from],
        outputs: vec![to],
        scratch: None,
        about: About::default(),
    }
}

fn comparator_kernel(graph: &Graph) -> Result<Kernel> {
    let nest = expand_results(graph)?;
    // Its parameters are its first nodes.
    let inputs = nest.inputs.iter().map(|id| Slot::Argument(id.index())).collect();
    let member = Member {
        pieces: nest.pieces,
        inputs,
        outputs: vec![Slot::Argument(graph.parameters.len())],
    };
    Ok(Kernel {
        members: vec![member],
        tiles: 1,
        tasks: 1,
        scratch_bytes_per_task: 0,
        block_columns: None,
        prefetches: Vec::new(),
    })
}
