//! Sizes a region's tiles, and builds the graph of one.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xla_hlo::ordering::Order;
use xla_hlo::{BinaryOp, SliceDim};
use xla_shape::{ArrayShape, Dims, ElementType};

use super::axes::{Axis, Need, need};
use super::region::Region;
use crate::graph::{ElementOp, Graph, Kind, Node, NodeId};

/// What a tile of the product's operand should come to.
const TILE_BYTES: usize = 512 << 10;
/// Each tile reads the product's other operand whole, so it has twice as many lines, within these bounds.
const LINES: std::ops::RangeInclusive<usize> = 64..=512;
/// Weights may share a scale in groups of up to this many, which a tile cannot split.
const LARGEST_GROUP: usize = 256;

/// A region as the op that replaces it.
pub(super) struct Tiled {
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<(NodeId, ArrayShape)>,
    /// The graph of the whole tiles, and of those at the end if they are smaller, and how many each serves.
    pub bodies: Vec<(Graph, usize)>,
}

/// The tiles along one axis.
#[derive(Clone, Copy)]
struct Span<'a> {
    axis: &'a Axis,
    first: usize,
    extent: usize,
    count: usize,
}

/// For each span, the dimension of an array that it runs along, if any.
type Cut = SmallVec<[Option<usize>; 4]>;

impl Tiled {
    /// `None` if it cannot be cut, or would spare little.
    pub fn new(graph: &Graph, region: &Region) -> Option<Self> {
        let product = &graph[region.product];
        let axes: Vec<_> =
            (0..product.shape.rank()).filter_map(|d| Axis::new(graph, region, d)).collect();
        let lines = (2 * graph.product_sizes(region.product)[2 - region.side])
            .clamp(*LINES.start(), *LINES.end());
        Self::with_lines(graph, region, &axes, lines)
            .or_else(|| Self::with_lines(graph, region, &axes, lines.max(LARGEST_GROUP)))
    }

    fn with_lines(graph: &Graph, region: &Region, axes: &[Axis], lines: usize) -> Option<Self> {
        let operand = &graph[graph[region.product].operands[region.side]];
        let (mut bytes, mut inner_lines) =
            (operand.shape.byte_size(), graph.product_sizes(region.product)[1 + region.side]);
        let mut spans = Vec::<Span<'_>>::new();
        for axis in axes {
            inner_lines /= if axis.is_batch { 1 } else { axis.length };
            let least = if axis.is_batch { 1 } else { lines.div_ceil(inner_lines) };
            let extent = (TILE_BYTES / (bytes / axis.length))
                .max(least)
                .next_power_of_two()
                .next_multiple_of(axis.unit);
            let is_shared = |span: &Span<'_>| {
                axis.dimensions.iter().any(|(id, d)| span.axis.dimensions[id] == *d)
            };
            if bytes > TILE_BYTES && extent < axis.length && !spans.iter().any(is_shared) {
                spans.push(Span { axis, first: 0, extent, count: axis.length / extent });
                bytes = bytes / axis.length * extent;
                if extent > 1 {
                    break;
                }
            }
        }
        let Span { axis, extent, count, .. } = *spans.last()?;
        let mut layouts = vec![spans.clone()];
        if axis.length % extent != 0 {
            *spans.last_mut()? =
                Span { axis, first: extent * count, extent: axis.length % extent, count: 1 };
            layouts.push(spans);
        }
        let mut builders: Vec<_> =
            layouts.iter().map(|spans| Builder::new(graph, region, spans)).collect();
        // The tiles' numbers are `s32`, and so are their starts.
        let is_countable = graph[region.product].count().max(operand.count()) <= i32::MAX as usize;
        let is_spared =
            region.members.len() > 1 || builders[0].bytes_read <= operand.shape.byte_size() / 4 * 3;
        if !is_countable || !is_spared {
            return None;
        }
        let mut inputs: Vec<_> =
            builders.iter().flat_map(|builder| builder.inputs.keys().copied()).collect();
        inputs.order();
        inputs.dedup();
        let bodies = builders.drain(..).map(|builder| builder.finish(&inputs)).collect();
        let outputs = region.outputs.iter().map(|&id| (id, graph[id].shape.clone())).collect();
        Some(Self { inputs, outputs, bodies })
    }
}

struct Builder<'a> {
    old: &'a Graph,
    region: &'a Region,
    spans: &'a [Span<'a>],
    new: Graph,
    /// The tile's number, and its index along each span.
    number: NodeId,
    indices: Vec<NodeId>,
    inputs: IndexMap<NodeId, NodeId>,
    outputs: Vec<NodeId>,
    known: FxHashMap<(NodeId, Cut), NodeId>,
    /// How much all tiles read of arrays from outside, apart from the product's other operand.
    bytes_read: usize,
}

impl<'a> Builder<'a> {
    fn new(old: &'a Graph, region: &'a Region, spans: &'a [Span<'a>]) -> Self {
        let (new, indices, inputs, outputs, known) = Default::default();
        let mut this = Self {
            old,
            region,
            spans,
            new,
            number: region.product,
            indices,
            inputs,
            outputs,
            known,
            bytes_read: 0,
        };
        this.number = this.add(Kind::Parameter(0), &[], ArrayShape::scalar(ElementType::S32));
        let mut rest = this.number;
        for span in spans.iter().rev() {
            let index = this.arithmetic(BinaryOp::Remainder, rest, span.count);
            this.indices.insert(0, index);
            rest = this.arithmetic(BinaryOp::Divide, rest, span.count);
        }
        for &id in &region.members {
            let cut: Cut = spans.iter().map(|span| Some(span.axis.dimensions[&id])).collect();
            let tile = this.computed(id, &cut);
            this.known.insert((id, cut.clone()), tile);
            if region.outputs.contains(&id) {
                let whole = this.add(Kind::Parameter(0), &[], old[id].shape.clone());
                let operands = [vec![whole, tile], this.starts(id, &cut)].concat();
                let updated = this.add(Kind::Update, &operands, old[id].shape.clone());
                this.outputs.push(whole);
                this.new.results.push(updated);
            }
        }
        this
    }

    /// The graph takes the outputs, the `inputs`, and the tile's number.
    fn finish(mut self, inputs: &[NodeId]) -> (Graph, usize) {
        let inputs: Vec<_> = inputs.iter().map(|&input| self.input(input)).collect();
        self.new.parameters = [self.outputs, inputs, vec![self.number]].concat();
        for (index, &id) in self.new.parameters.iter().enumerate() {
            self.new.nodes[id].kind = Kind::Parameter(index);
        }
        (self.new, self.spans.iter().map(|span| span.count).product())
    }

    /// The tile of an array that `user` reads.
    fn tile(&mut self, id: NodeId, cut: Cut, user: NodeId) -> NodeId {
        if let Some(&known) = self.known.get(&(id, cut.clone())) {
            return known;
        }
        let (node, region) = (&self.old[id], self.region);
        let is_computed = matches!(node.kind, Kind::Splat(_))
            || region.cheap.contains(&id)
            || (region.exclusive.contains(&id) && !cut.contains(&None));
        let tile = if is_computed && self.operand_cuts(id, &cut).is_some() {
            self.computed(id, &cut)
        } else {
            if user != region.product || id == self.old[user].operands[region.side] {
                let is_sampled = matches!(self.old[user].kind, Kind::Slice(_) | Kind::DynamicSlice);
                let sampled = self.old[if is_sampled { user } else { id }].count();
                self.bytes_read += node.ty().byte_size() * sampled.min(node.count());
            }
            let whole = self.input(id);
            match cut.iter().all(Option::is_none) {
                true => whole,
                false => {
                    let operands = [vec![whole], self.starts(id, &cut)].concat();
                    self.add(Kind::DynamicSlice, &operands, self.shape(id, &cut))
                }
            }
        };
        self.known.insert((id, cut), tile);
        tile
    }

    fn computed(&mut self, id: NodeId, cut: &Cut) -> NodeId {
        let (node, shape) = (&self.old[id], self.shape(id, cut));
        let cuts = self.operand_cuts(id, cut).expect("the axes run through it");
        let mut operands: Vec<_> = node
            .operands
            .iter()
            .zip(cuts)
            .map(|(&operand, cut)| self.tile(operand, cut, id))
            .collect();
        let kind = match &node.kind {
            &Kind::Iota(d) if cut.contains(&Some(d)) => {
                let line = |length| ArrayShape::new(node.ty(), &[length]).expect("it is a part");
                let whole = self.add(Kind::Iota(0), &[], line(node.dims()[d]));
                let start = self.starts(id, cut)[d];
                operands =
                    vec![self.add(Kind::DynamicSlice, &[whole, start], line(shape.dims()[d]))];
                Kind::Broadcast([d][..].into())
            }
            Kind::Slice(ranges) => {
                let range = |(d, &range)| {
                    if cut.contains(&Some(d)) { SliceDim::from(0..shape.dims()[d]) } else { range }
                };
                Kind::Slice(ranges.iter().enumerate().map(range).collect())
            }
            kind => kind.clone(),
        };
        let tile = self.add(kind, &operands, shape);
        self.new.nodes[tile].metadata = node.metadata.clone();
        tile
    }

    fn operand_cuts(&self, id: NodeId, cut: &Cut) -> Option<Vec<Cut>> {
        let of_operand = |(position, &operand): (usize, &NodeId)| {
            let mut found = Cut::new();
            for (span, d) in self.spans.iter().zip(cut) {
                found.push(match d.map_or(Need::Whole, |d| need(self.old, id, d, position)) {
                    Need::Share(e) => {
                        let is_even = |part: usize| {
                            (part * self.old[operand].dims()[e]).is_multiple_of(span.axis.length)
                        };
                        let fits = is_even(span.extent)
                            && is_even(span.first)
                            && !found.contains(&Some(e));
                        Some(fits.then_some(e)?)
                    }
                    Need::Whole => None,
                    Need::Other => return None,
                });
            }
            Some(found)
        };
        self.old[id].operands.iter().enumerate().map(of_operand).collect()
    }

    fn shape(&self, id: NodeId, cut: &Cut) -> ArrayShape {
        let mut dims = Dims::from_slice(self.old[id].dims());
        for (span, &d) in self.spans.iter().zip(cut) {
            d.inspect(|&d| dims[d] = span.extent * dims[d] / span.axis.length);
        }
        ArrayShape::new(self.old[id].ty(), &dims).expect("it is smaller than the whole")
    }

    fn starts(&mut self, id: NodeId, cut: &Cut) -> Vec<NodeId> {
        let dims = self.old[id].dims();
        let start = |(d, &size): (usize, &usize)| {
            let Some(position) = cut.iter().position(|&each| each == Some(d)) else {
                return self.integer(0);
            };
            let Span { axis, first, extent, .. } = self.spans[position];
            let offset = self.arithmetic(
                BinaryOp::Multiply,
                self.indices[position],
                extent * size / axis.length,
            );
            self.arithmetic(BinaryOp::Add, offset, first * size / axis.length)
        };
        dims.iter().enumerate().map(start).collect()
    }

    fn input(&mut self, id: NodeId) -> NodeId {
        if !self.inputs.contains_key(&id) {
            let parameter = self.add(Kind::Parameter(0), &[], self.old[id].shape.clone());
            self.inputs.insert(id, parameter);
        }
        self.inputs[&id]
    }

    fn arithmetic(&mut self, op: BinaryOp, x: NodeId, constant: usize) -> NodeId {
        if let (BinaryOp::Add, 0) | (BinaryOp::Multiply | BinaryOp::Divide, 1) = (op, constant) {
            return x;
        }
        let operands = [x, self.integer(constant)];
        self.add(
            Kind::Element(ElementOp::Binary(op)),
            &operands,
            ArrayShape::scalar(ElementType::S32),
        )
    }

    fn integer(&mut self, value: usize) -> NodeId {
        self.add(Kind::Splat(value as u128), &[], ArrayShape::scalar(ElementType::S32))
    }

    fn add(&mut self, kind: Kind, operands: &[NodeId], shape: ArrayShape) -> NodeId {
        let metadata = self.old[self.region.product].metadata.clone();
        self.new.nodes.push(Node { kind, operands: operands.into(), shape, parts: 0, metadata })
    }
}
