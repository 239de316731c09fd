//! Row fusion: nests that each need only the same rows of the one before take turns on a few rows.
//!
//! A softmax is four nests. Run tile by tile, its input is read from memory once, and the arrays
//! between the nests shrink to one tile each, which stays in the nearest cache.

use cranelift_entity::{EntityRef, SecondaryMap};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{Kernel, Member, Prefetch, Scheduled, Slot, Unit};
use crate::gcd;
use crate::graph::{Graph, Kind, NodeId};
use crate::nest::{Access, Affine, AtomId, Nest, Piece, Role};
use crate::settings::{Settings, Subnormals};

/// What a tile of every array together should come to, and the bounds on what is accepted.
const TILE_BYTES: usize = 24 << 10;
const TILE_BYTES_RANGE: std::ops::RangeInclusive<usize> = (1 << 10)..=(256 << 10);
const MOST_MEMBERS: usize = 16;
/// No tile of so many arrays fits the cache, and finding that out would take quadratic time.
const MOST_INPUTS: usize = 64;
/// An array this large is not in the second-level cache.
const PREFETCHED_BYTES: usize = 1 << 20;
/// The least work that pays for handing a task to another thread.
const TASK_CYCLES: u64 = 12_000;
const TASKS_PER_THREAD: usize = 4;
/// Subnormals are noticed between tasks, so a long kernel has one for each stretch of this length.
const WATCHED_CYCLES: u64 = 1 << 21;
const MOST_WATCHED_TASKS: usize = 64;

pub(super) fn group(
    graph: &Graph,
    units: Vec<Unit>,
    readers: &SecondaryMap<NodeId, usize>,
    settings: &Settings,
) -> Vec<Scheduled> {
    let mut steps = Vec::with_capacity(units.len());
    let mut open: Option<Run> = None;
    let close = |run: Run| run.into_step(graph, readers, settings);
    for unit in units {
        let Some(nest) = &unit.nest else {
            steps.extend(open.take().map(close));
            steps.push(opaque_step(graph, unit));
            continue;
        };
        let is_tileable = settings.fuses && unit.overwritten.is_empty();
        if let Some(run) = open.as_mut().filter(|_| is_tileable) {
            if !nest.inputs.iter().any(|&input| run.produces(input)) {
                // Something small, such as a mask, need not come between a run and what follows.
                if nest.outputs.iter().all(|&id| graph[id].shape.byte_size() * 8 <= run.rows.bytes)
                {
                    steps.push(close(Run::new(graph, unit)));
                    continue;
                }
            } else if let Some(rows) = run.rows_with(graph, nest) {
                run.rows = rows;
                run.units.push(unit);
                continue;
            }
        }
        steps.extend(open.replace(Run::new(graph, unit)).map(close));
        if !is_tileable {
            steps.extend(open.take().map(close));
        }
    }
    steps.extend(open.map(close));
    steps
}

fn opaque_step(graph: &Graph, Unit { root, inputs, outputs, overwritten, .. }: Unit) -> Scheduled {
    // A branch that passes an array on, updated or not, can do so in place.
    let is_unique = |input: &NodeId| inputs.iter().filter(|&other| other == input).count() == 1;
    let pairs = outputs
        .iter()
        .enumerate()
        .map(|(position, &output)| Some((graph.passed_on(root, position)?, output)));
    let shareable = pairs.flatten().filter(|pair| is_unique(&pair.0)).collect();
    Scheduled { root, kernel: None, inputs, outputs, overwritten, shareable }
}

/// Nests that will be one kernel.
struct Run {
    units: Vec<Unit>,
    rows: Rows,
}

/// The ways in which some nests can be cut into tiles together.
#[derive(Clone)]
struct Rows {
    /// The number of tiles divides this.
    finest: i64,
    /// It also divides, or is a multiple of, each of these, so that a tile is a box of indices.
    boundaries: Vec<i64>,
    /// The size of the arrays that pass through tile by tile.
    bytes: usize,
}

impl Run {
    fn new(graph: &Graph, unit: Unit) -> Self {
        let nothing = Self { units: Vec::new(), rows: Rows::unconstrained() };
        Self { rows: nothing.constrained_by(graph, nest_of(&unit)), units: vec![unit] }
    }

    fn produces(&self, id: NodeId) -> bool {
        self.units.iter().any(|unit| unit.outputs.contains(&id))
    }

    /// The ways to tile the run with one more nest, if one of them is worth it.
    fn rows_with(&self, graph: &Graph, nest: &Nest) -> Option<Rows> {
        let rows = self.constrained_by(graph, nest);
        let tiles = rows.tiles();
        let fits = TILE_BYTES_RANGE.contains(&(rows.bytes / tiles as usize));
        (tiles > 1 && fits && self.units.len() < MOST_MEMBERS).then_some(rows)
    }

    fn constrained_by(&self, graph: &Graph, nest: &Nest) -> Rows {
        let mut rows = self.rows.clone();
        if nest.inputs.len() > MOST_INPUTS {
            return Rows { finest: 1, ..rows };
        }
        rows = rows.cut_with(graph, nest);
        rows.bytes += nest.outputs.iter().map(|&id| graph[id].shape.byte_size()).sum::<usize>();
        for (position, &input) in nest.inputs.iter().enumerate() {
            let blocks = input_blocks(graph, nest, position);
            if self.produces(input) {
                rows.finest = gcd(rows.finest, blocks);
            } else if blocks > 1 && !self.units.iter().any(|unit| unit.inputs.contains(&input)) {
                rows.bytes += graph[input].shape.byte_size();
            }
        }
        rows
    }

    fn into_step(
        self,
        graph: &Graph,
        readers: &SecondaryMap<NodeId, usize>,
        settings: &Settings,
    ) -> Scheduled {
        let tiles = match &self.units[..] {
            [only] => interleaving_tiles(graph, nest_of(only)),
            _ => self.rows.tiles(),
        };
        let reads = || self.units.iter().flat_map(|unit| &unit.inputs).copied();
        let is_inner = |id: NodeId| {
            readers[id] > 0 && readers[id] == reads().filter(|&read| read == id).count()
        };
        let inputs: IndexSet<_, FxBuildHasher> = reads().filter(|&id| !self.produces(id)).collect();
        let (inner, outputs): (Vec<_>, Vec<_>) =
            self.units.iter().flat_map(|unit| &unit.outputs).partition(|&&id| is_inner(id));

        let tile_bytes = |id: NodeId| graph[id].shape.byte_size() / tiles as usize;
        let offset_after =
            |ids: &[NodeId]| ids.iter().map(|&id| tile_bytes(id).next_multiple_of(64)).sum();
        let slot = |&id: &NodeId| match inner.iter().position(|&each| each == id) {
            Some(position) => {
                Slot::Tile { offset: offset_after(&inner[..position]), bytes: tile_bytes(id) }
            }
            None => {
                let output = || {
                    outputs
                        .iter()
                        .position(|&each| each == id)
                        .map(|position| inputs.len() + position)
                };
                Slot::Argument(
                    inputs.get_index_of(&id).or_else(output).expect("it is read or written"),
                )
            }
        };
        let member = |nest: &Nest| Member {
            pieces: nest.pieces.clone(),
            inputs: nest.inputs.iter().map(slot).collect(),
            outputs: nest.outputs.iter().map(slot).collect(),
        };
        let kernel = Kernel {
            members: self.units.iter().map(nest_of).map(member).collect(),
            tiles,
            tasks: self.tasks(graph, tiles, settings),
            scratch_bytes_per_task: offset_after(&inner),
            block_columns: None,
            prefetches: self.prefetches(graph, tiles, inputs.iter().chain(&outputs)),
        };
        let pairs =
            outputs.iter().flat_map(|&output| inputs.iter().map(move |&input| (input, output)));
        let shareable =
            pairs.filter(|&(input, output)| self.can_share(graph, tiles, input, output)).collect();
        let last = self.units.last().expect("a run has a nest");
        Scheduled {
            root: last.root,
            kernel: Some(kernel),
            inputs: inputs.into_iter().collect(),
            outputs,
            overwritten: last.overwritten.clone(),
            shareable,
        }
    }

    /// Only the first member to touch an array waits for memory, so the busiest one prefetches.
    fn prefetches<'a>(
        &self,
        graph: &Graph,
        tiles: i64,
        arguments: impl Iterator<Item = &'a NodeId>,
    ) -> Vec<Prefetch> {
        let prefetch = |(argument, &id): (usize, &NodeId)| {
            let (count, nests) = (graph[id].count(), self.units.iter().map(nest_of).enumerate());
            let is_tiled = |nest: &Nest| {
                nest.inputs
                    .iter()
                    .position(|&each| each == id)
                    .is_none_or(|input| input_blocks(graph, nest, input) % tiles == 0)
            };
            if tiles == 1
                || graph[id].shape.byte_size() < PREFETCHED_BYTES
                || !nests.clone().all(|(_, nest)| is_tiled(nest))
            {
                return None;
            }
            let first = nests
                .clone()
                .position(|(_, nest)| nest.inputs.contains(&id) || nest.outputs.contains(&id))?;
            let fitting = nests.filter(|(_, nest)| graph[nest.outputs[0]].count() == count);
            let (member, _) = fitting.max_by_key(|(_, nest)| nest.cycles())?;
            let lead = if member < first { 0 } else { count as i64 / tiles };
            Some(Prefetch { argument, ty: graph[id].ty(), member, lead })
        };
        arguments.enumerate().filter_map(prefetch).collect()
    }

    fn tasks(&self, graph: &Graph, tiles: i64, settings: &Settings) -> usize {
        if matches!(graph[self.units[0].root].kind, Kind::Scatter(..)) {
            return 1;
        }
        let cycles =
            self.units.iter().map(|unit| nest_of(unit).cycles()).fold(0, u64::saturating_add);
        let (cycles, threads) =
            (cycles / settings.target().vector_bytes().div_ceil(32) as u64, settings.threads);
        let most = if threads == 1 { 1 } else { threads * TASKS_PER_THREAD };
        let mut tasks = ((cycles / TASK_CYCLES) as usize).min(most);
        if settings.subnormals == Subnormals::Watch {
            tasks = tasks.max(((cycles / WATCHED_CYCLES) as usize).min(MOST_WATCHED_TASKS));
        }
        let tasks = if tasks > threads { tasks - tasks % threads } else { tasks.max(1) };
        if tiles > 1 { tasks.min(tiles as usize) } else { tasks }
    }

    /// Whether every element of an input has been read for the last time when an output replaces it.
    fn can_share(&self, graph: &Graph, tiles: i64, input: NodeId, output: NodeId) -> bool {
        let size = |id: NodeId| (graph[id].count(), graph[id].ty().byte_size());
        let mut is_written = false;
        size(input) == size(output)
            && self.units.iter().all(|unit| {
                let (nest, find) =
                    (nest_of(unit), |ids: &[NodeId], id| ids.iter().position(|&each| each == id));
                let is_safe = match (find(&nest.inputs, input), find(&nest.outputs, output)) {
                    (None, _) => true,
                    (Some(read), Some(write)) => nest.reads_in_step(read, write),
                    (Some(read), None) => {
                        !is_written && input_blocks(graph, nest, read) % tiles == 0
                    }
                };
                is_written |= nest.outputs.contains(&output);
                is_safe && unit.overwritten.is_empty()
            })
    }
}

impl Rows {
    fn unconstrained() -> Self {
        Self { finest: 0, boundaries: Vec::new(), bytes: 0 }
    }

    /// The ways that also cut a nest's loops, and what it writes.
    fn cut_with(mut self, graph: &Graph, nest: &Nest) -> Self {
        for piece in nest.pieces.iter() {
            self.boundaries.extend(piece.moving_vars().scan(1i64, |product, var| {
                *product = product.saturating_mul(piece.vars[var].0);
                Some(*product)
            }));
            for write in piece.writes() {
                self.finest = gcd(
                    self.finest,
                    blocks(piece, write.at, graph[nest.outputs[write.buffer]].count()),
                );
            }
        }
        self
    }

    /// The fewest tiles that are small enough, or else the most.
    fn tiles(&self) -> i64 {
        let wanted = self.bytes.div_ceil(TILE_BYTES) as i64;
        if wanted <= 1 {
            return 1;
        }
        let low_divisors = (1..=self.finest.isqrt()).filter(|divisor| self.finest % divisor == 0);
        let divisors = low_divisors.flat_map(|divisor| [divisor, self.finest / divisor]);
        let valid = divisors.filter(|tiles| {
            self.boundaries.iter().all(|edge| edge % tiles == 0 || tiles % edge == 0)
        });
        valid.min_by_key(|&tiles| (tiles < wanted, tiles.abs_diff(wanted))).unwrap_or(1)
    }
}

/// The pieces of a concatenation of narrow columns take turns on a few rows, whose lines stay in the cache.
fn interleaving_tiles(graph: &Graph, nest: &Nest) -> i64 {
    const ROWS_PER_TILE: usize = 256;
    const CACHE_LINE: usize = 64;
    let output = &graph[nest.outputs[0]];
    if nest.pieces.len() < 2 || !matches!(output.kind, Kind::Concatenate(..)) {
        return 1;
    }
    let rows = Rows::unconstrained().cut_with(graph, nest);
    let piece_bytes = output.shape.byte_size() / rows.finest as usize / nest.pieces.len();
    let bytes = rows.finest as usize * (TILE_BYTES / ROWS_PER_TILE);
    let tiles = if piece_bytes < CACHE_LINE { Rows { bytes, ..rows.clone() }.tiles() } else { 1 };
    if rows.finest / tiles >= 32 { tiles } else { 1 }
}

fn nest_of(unit: &Unit) -> &Nest {
    unit.nest.as_ref().expect("a run holds only nests")
}

fn input_blocks(graph: &Graph, nest: &Nest, input: usize) -> i64 {
    let count = graph[nest.inputs[input]].count();
    let reads = nest.pieces.iter().flat_map(|piece| piece.loads().map(move |load| (piece, load)));
    reads
        .filter(|(_, load)| load.buffer == input)
        .fold(0, |all, (piece, load)| gcd(all, blocks(piece, load.at, count)))
}

/// The most equal blocks that an array of `count` elements falls into, such that each value of the
/// piece's leading variables stays inside the block with its number.
fn blocks(piece: &Piece, at: &Affine, count: usize) -> i64 {
    let (mut blocks, mut size, mut rest) = (1, count as i64, at.clone());
    for var in piece.moving_vars() {
        let ((extent, role), atom) = (piece.vars[var], AtomId::new(var));
        let stride = rest.coefficient(atom);
        rest = rest.plus(&atom.into(), -stride);
        let (low, high) = piece.range(&rest);
        // A transpose needs many values of its source's minor index together, to use whole lines.
        let is_transposed = |load: Access<'_>| {
            let is_far = |inner: usize| {
                inner > var
                    && piece.vars[inner].1 != Role::Fold
                    && load.at.coefficient(AtomId::new(inner)) >= 16
            };
            load.at.coefficient(atom) == 1 && piece.moving_vars().any(is_far)
        };
        // A streamed product would read its wide side again for each tile of the thin one.
        let is_thin = piece.thin_vars.is_some_and(|vars| vars >> var & 1 == 1);
        if role != Role::Parallel
            || is_thin
            || stride.saturating_mul(extent) != size
            || low < 0
            || high >= stride
            || piece.loads().any(is_transposed)
        {
            break;
        }
        (blocks, size) = (blocks * extent, stride);
    }
    blocks
}
