//! Decides which arrays get a buffer, and which are computed inside the loops of their users.
//!
//! Nodes are visited users first. Each use of a node is a kernel and the path of views through
//! which that kernel reaches it. A node is inlined if that repeats no work, or next to none.
//! Otherwise it is stored, if possible as one more result of the first kernel that uses it.

mod cheap;
mod groups;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use xla_hlo::ordering::Order;

use crate::graph::{Fold, Graph, Kind, NodeId};
pub(crate) use cheap::cheap_nodes;
use groups::{GroupId, Groups};

/// Expansion recurses once for each op between a root and a stored array.
const DEEPEST: u32 = 120;
/// How often one op may be written out, over all the kernels that inline it.
const MOST_COPIES: u32 = 9;
/// A concatenation of more arrays than this is a kernel of its own, with a piece for each.
const WIDEST_INLINED: usize = 8;
/// So many ops cost no more than loading their result.
const MOST_REPEATED_OPS: u32 = 2;
/// A scatter with a smaller window goes element by element, so its operands are better computed before.
const LEAST_VECTOR_WINDOW: usize = 4;

pub(crate) struct Fusion {
    /// In an order in which they can run.
    pub groups: Vec<Group>,
    /// The group that stores each node.
    owners: SecondaryMap<NodeId, Option<usize>>,
}

/// An opaque op, or the roots of one nest, the latest first.
pub(crate) struct Group {
    pub roots: Vec<NodeId>,
    /// About how many ops it computes for each element.
    pub size: usize,
}

impl Fusion {
    /// Whether a group loads a node, or else computes it.
    pub fn is_loaded(&self, graph: &Graph, group: usize, id: NodeId) -> bool {
        graph[id].is_stored() || self.owners[id].is_some_and(|owner| owner != group)
    }
}

/// With `is_enabled` off, every op has a kernel and a buffer of its own.
pub(crate) fn fuse(graph: &Graph, is_enabled: bool) -> Fusion {
    let mut fuser = Fuser {
        graph,
        is_enabled,
        is_cheap: cheap_nodes(graph, MOST_REPEATED_OPS),
        overwritten_behind: SecondaryMap::new(),
        uses: SecondaryMap::with_capacity(graph.nodes.len()),
        needed_by: SecondaryMap::new(),
        paths: FxHashMap::default(),
        groups: Groups::default(),
    };
    let is_overwritten = graph.overwritten_arrays();
    for (id, node) in graph.nodes.iter().filter(|_| is_overwritten.capacity() > 0) {
        let is_formula =
            !node.is_stored() && !matches!(node.kind, Kind::Opaque(_)) && fuser.is_pointwise(id);
        let behind =
            node.operands.iter().filter(|_| is_formula).map(|&x| fuser.overwritten_behind[x]);
        let own = if is_overwritten[id] { node.count() } else { 0 };
        let behind = behind.max().filter(|_| !fuser.samples_overwritten_array(id));
        fuser.overwritten_behind[id] = own.max(behind.unwrap_or(0));
    }
    graph.results.iter().for_each(|&result| fuser.need_buffer(result, u32::MAX));
    for (id, node) in &graph.nodes {
        // Import has turned it so that the convolution's loop can load vectors from it.
        if let (Kind::Fold(Fold::Convolution(_)), &[_, kernel]) = (&node.kind, &node.operands[..])
            && matches!(graph[kernel].kind, Kind::Transpose(_))
        {
            fuser.need_buffer(kernel, id.as_u32());
        }
    }
    graph.nodes.keys().rev().for_each(|id| fuser.visit(id));

    let groups = fuser.groups.into_groups();
    let mut owners = SecondaryMap::with_capacity(graph.nodes.len());
    for (number, group) in groups.iter().enumerate() {
        group.roots.iter().for_each(|&root| owners[root] = Some(number));
    }
    Fusion { groups, owners }
}

struct Fuser<'a> {
    graph: &'a Graph,
    is_enabled: bool,
    is_cheap: SecondaryMap<NodeId, bool>,
    /// The size of the largest array that is updated in place, and that a node is or is a formula of.
    overwritten_behind: SecondaryMap<NodeId, usize>,
    uses: SecondaryMap<NodeId, SmallVec<[Use; 2]>>,
    /// The position of the first op that needs a node in a buffer.
    needed_by: SecondaryMap<NodeId, Option<u32>>,
    /// A path, extended through one operand of a node.
    paths: FxHashMap<(Path, NodeId, usize), Path>,
    groups: Groups,
}

/// Names how a kernel's position maps to a node's. Equal paths read equal elements.
type Path = u32;
const SAME_POSITION: Path = 0;
const ONLY_ELEMENT: Path = 1;

#[derive(Clone, Copy)]
struct Use {
    kernel: GroupId,
    path: Path,
    depth: u32,
    /// How many elements the kernel asks for.
    elements: usize,
    /// How many times unrolled folds write the use out.
    copies: u32,
    /// Whether the position is one that cutting the kernel's loops can pin down.
    is_regular: bool,
}

impl Fuser<'_> {
    fn visit(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let mut uses = std::mem::take(&mut self.uses[id]);
        if uses.is_empty() && self.needed_by[id].is_none() && !node.has_side_effect() {
            return;
        }
        // Sharing a splat is no reason to merge, unless it is stored and so has to come first.
        let is_free = matches!(node.kind, Kind::Splat(_)) && self.needed_by[id].is_none();
        if self.is_enabled && !is_free {
            self.merge_siblings(&mut uses);
        }
        match node.kind {
            Kind::Part(_) => self.needed_by[node.operands[0]] = Some(0),
            Kind::Parameter(_) | Kind::Constant(_) => {}
            Kind::Opaque(_) => {
                self.groups.open(id, false);
                node.operands.iter().for_each(|&operand| self.need_buffer(operand, id.as_u32()));
            }
            _ if node.count() == 0 => {}
            _ if self.can_inline(id, &uses) => uses.iter().for_each(|&each| self.pass_on(id, each)),
            _ => self.store(id, &uses),
        }
    }

    fn need_buffer(&mut self, id: NodeId, position: u32) {
        let needed_by = &mut self.needed_by[self.graph.storage(id)];
        *needed_by = Some(needed_by.map_or(position, |earlier| earlier.min(position)));
    }

    /// Makes one kernel of those that read a node in step, and drops the uses that then repeat.
    fn merge_siblings(&mut self, uses: &mut SmallVec<[Use; 2]>) {
        if uses.len() > 1 {
            let in_step = uses.iter().filter(|each| each.path == SAME_POSITION);
            self.groups.merge(in_step.map(|each| each.kernel).collect());
        }
        uses.iter_mut().for_each(|each| each.kernel = self.groups.find(each.kernel));
        uses.order_by_key(|each| (self.groups.position(each.kernel), each.path));
        uses.dedup_by(|repeat, kept| {
            kept.depth = kept.depth.max(repeat.depth);
            (repeat.kernel, repeat.path) == (kept.kernel, kept.path)
        });
    }

    fn can_inline(&self, id: NodeId, uses: &[Use]) -> bool {
        let node = &self.graph[id];
        if self.needed_by[id].is_some() {
            return false;
        } else if matches!(node.kind, Kind::Splat(_) | Kind::Reshape) {
            return true;
        }
        let has_room =
            uses.iter().all(|each| each.depth < DEEPEST && !self.groups.is_full(each.kernel));
        if !has_room || !self.is_movable(id) {
            return false;
        }
        let elements = uses.iter().fold(0usize, |sum, each| sum.saturating_add(each.elements));
        let copies: u32 = uses.iter().map(|each| each.copies).sum();
        let repeats_no_work = match node.count() {
            1 => uses.len() == 1,
            count => elements <= count && copies <= MOST_COPIES,
        };
        // Testing each element costs less than making them all, if few are read.
        let is_cut_or_sampled =
            || uses.iter().all(|each| each.is_regular) || elements <= node.count() / 4;
        match node.kind {
            // Once the loops are cut at its borders, a pad is only a view.
            Kind::Pad(_) => copies <= MOST_COPIES && is_cut_or_sampled(),
            Kind::Concatenate(..) | Kind::Overlay => repeats_no_work && is_cut_or_sampled(),
            _ => {
                repeats_no_work
                    || self.is_cheap[id]
                    || (cheap::is_view(&node.kind) && copies <= MOST_COPIES)
            }
        }
    }

    /// Whether a node may be computed in another's kernel.
    fn is_movable(&self, id: NodeId) -> bool {
        self.is_enabled && self.is_pointwise(id) && !self.samples_overwritten_array(id)
    }

    /// Whether each element has a formula with no loop in it, which other results can share loops with.
    fn is_pointwise(&self, id: NodeId) -> bool {
        match self.graph[id].kind {
            Kind::Fold(_) => self.graph.is_unrolled(id),
            Kind::Concatenate(..) => self.graph[id].operands.len() <= WIDEST_INLINED,
            Kind::Items(_) | Kind::Update | Kind::Scatter(..) => false,
            _ => true,
        }
    }

    /// A small read from an array that is updated in place is made at once: putting it off until
    /// after the update would take a copy of the whole array.
    fn samples_overwritten_array(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        matches!(node.kind, Kind::Slice(_) | Kind::DynamicSlice | Kind::Gather(_))
            && 2 * node.count() <= self.overwritten_behind[node.operands[0]]
    }

    fn store(&mut self, id: NodeId, uses: &[Use]) {
        let (is_pointwise, is_movable) = (self.is_pointwise(id), self.is_movable(id));
        let host = uses.first().map(|first| first.kernel).filter(|&first| {
            is_movable
                && uses.iter().all(|each| each.kernel != first || each.path == SAME_POSITION)
                && self.needed_by[id].is_none_or(|position| position > self.groups.position(first))
                && self.groups.join(first, id)
        });
        let kernel = host.unwrap_or_else(|| self.groups.open(id, is_movable));
        let readers = uses
            .iter()
            .filter(|each| each.kernel != kernel)
            .map(|each| self.groups.position(each.kernel));
        if let Some(first_reader) = readers.chain(self.needed_by[id]).min() {
            self.groups.finish_before(kernel, first_reader);
        }
        self.graph.overwritten(id).iter().for_each(|&target| self.need_buffer(target, id.as_u32()));
        let node = &self.graph[id];
        let is_regular = is_pointwise || matches!(node.kind, Kind::Concatenate(..) | Kind::Update);
        self.pass_on(
            id,
            Use {
                kernel,
                path: SAME_POSITION,
                depth: 0,
                elements: node.count(),
                copies: 1,
                is_regular,
            },
        );
    }

    /// Turns a use of a node into uses of its operands.
    fn pass_on(&mut self, id: NodeId, from: Use) {
        let node = &self.graph[id];
        if !matches!(node.kind, Kind::Splat(_)) && !cheap::is_view(&node.kind) {
            self.groups.grow(from.kernel, from.copies as usize);
        }
        for (position, &operand) in
            node.operands.iter().enumerate().skip(self.graph.overwritten(id).len())
        {
            let count = self.graph[operand].count();
            let mut next = Use { depth: from.depth + 1, ..from };
            match &node.kind {
                Kind::Concatenate(..) | Kind::Pad(_) | Kind::Overlay => {
                    next.elements =
                        (from.elements as u128 * count as u128 / node.count() as u128) as usize;
                }
                Kind::Update => next.elements = count,
                Kind::Items(_) => {
                    (next.elements, next.copies) = (count, self.graph[operand].dims()[1] as u32);
                }
                Kind::Scatter(scatter, _) => {
                    let updates = &self.graph[node.operands[node.operands.len() - 1]];
                    let window: usize =
                        scatter.update_window_dims.iter().map(|&d| updates.dims()[d]).product();
                    let is_scalar = window < LEAST_VECTOR_WINDOW && updates.count() > 16 * window;
                    next.elements = if is_scalar { usize::MAX } else { updates.count() };
                }
                Kind::Fold(Fold::Scan { .. }) => {}
                Kind::Fold(_) if let Some(side) = self.graph.streamed_side(id) => {
                    (next.elements, next.is_regular) = (count, true);
                    if position != side {
                        self.need_buffer(operand, id.as_u32());
                    }
                }
                Kind::Fold(fold) => {
                    let steps = self.graph.fold_steps(id, fold);
                    next.elements = from.elements.saturating_mul(steps);
                    next.copies = from.copies.saturating_mul(if self.graph.is_unrolled(id) {
                        steps as u32
                    } else {
                        1
                    });
                }
                Kind::DynamicSlice | Kind::Gather(_) => next.is_regular = false,
                _ => {}
            }
            let is_in_step = match node.kind {
                Kind::Gather(_) => position > 0 && count == node.count(),
                _ => matches!(node.kind, Kind::Element(_) | Kind::Map(_) | Kind::Reshape),
            };
            if !is_in_step {
                let fresh = self.paths.len() as Path + 2;
                next.path = match count {
                    1 if node.count() == 1 && self.is_pointwise(id) => from.path,
                    1 => ONLY_ELEMENT,
                    _ => *self.paths.entry((from.path, id, position)).or_insert(fresh),
                };
            }
            self.uses[operand].push(next);
        }
    }
}
