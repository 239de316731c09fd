//! Writes a graph out as the program of one partition.

mod control;
mod halo;
mod indexing;
mod interface;
mod ops;
mod reshard;
mod terms;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xla_hlo::{Computation, Emitter, InstrId, Metadata, Module, Op, Shape};

use self::control::takes_shards;
pub(crate) use self::interface::lower;
use crate::Result;
use crate::graph::{Block, Graph, Kind, ValueId};
use crate::grid::Layout;
use crate::moves::cost;

/// A computation that is being written.
struct Frame<'a, 'm> {
    graph: &'a Graph<'m>,
    e: Emitter<'a>,
    /// The layouts in which each value has been needed so far, after the one that it was made in. Nothing is sent until
    /// it is needed.
    versions: FxHashMap<ValueId, SmallVec<[Shard; 1]>>,
}

/// This partition's part of a value. Terms may have a wider type than the value.
#[derive(Clone)]
struct Shard {
    id: InstrId,
    layout: Layout,
}

impl<'a, 'm> Frame<'a, 'm> {
    fn new(graph: &'a Graph<'m>, module: &'a mut Module, computation: &'a mut Computation) -> Self {
        Self { graph, e: Emitter::new(module, computation), versions: FxHashMap::default() }
    }

    fn define(&mut self, value: ValueId, id: InstrId, layout: Layout) {
        self.versions.insert(value, [Shard { id, layout }].into());
    }

    fn run(&mut self, block: &Block) -> Result<()> {
        for &index in &block.steps {
            let step = &self.graph.steps[index];
            self.e.metadata = Metadata { name: None, source: step.instr.metadata.source.clone() };
            match &step.kind {
                Kind::Op { .. }
                    if step
                        .results
                        .first()
                        .is_some_and(|&result| self.graph.values[result].recipe.is_some()) => {}
                Kind::Op { .. } if takes_shards(step) => self.on_shards(step)?,
                &Kind::Op { link, partition } => {
                    self.op(step, &self.graph.links[link], partition)?
                }
                Kind::Constraint => {
                    let layout = &self.graph.values[step.results[0]].layout;
                    let id = self.fetch(step.operands[0], layout)?;
                    self.define(step.results[0], id, layout.clone());
                }
                Kind::Boundary(edge) => self.boundary(step, edge)?,
                Kind::While { condition, body } => self.repeat(step, condition, body)?,
                Kind::Conditional(branches) => self.choose(step, branches)?,
            }
        }
        Ok(())
    }

    /// This partition's part of `value` in a layout.
    fn fetch(&mut self, value: ValueId, layout: &Layout) -> Result<InstrId> {
        let (graph, own) = (self.graph, &self.graph.values[value]);
        let ty = own.shape.element_type();
        let known = self.versions.get(&value).map_or(&[][..], |known| known);
        let id = match (known.iter().rfind(|shard| shard.layout == *layout), own.recipe) {
            (Some(shard), _) if self.e.shape(shard.id) == &Shape::Token => return Ok(shard.id),
            (Some(shard), _) => return self.e.convert(shard.id, ty),
            (None, Some(step)) => self.remake(&graph.steps[step], layout)?,
            (None, None) => {
                // Terms that several steps need are combined once.
                let is_raw = known.iter().all(|shard| {
                    shard.layout.pending & !(own.layout.pending | layout.pending) != 0
                });
                if is_raw && own.uses > 1 && own.layout != *layout {
                    self.fetch(value, &own.layout)?;
                }
                let price = |shard: &&Shard| cost(&graph.grid, &shard.layout, layout);
                let nearest =
                    self.versions[&value].iter().min_by(|a, b| price(a).total_cmp(&price(b)));
                self.reshard(
                    nearest.expect("a value is defined before it is used").clone(),
                    layout,
                    &own.shape,
                )?
            }
        };
        self.versions.entry(value).or_default().push(Shard { id, layout: layout.clone() });
        Ok(id)
    }

    /// Each of `values` in the layout of its counterpart.
    fn fetch_as(&mut self, values: &[ValueId], counterparts: &[ValueId]) -> Result<Vec<InstrId>> {
        let graph = self.graph;
        values
            .iter()
            .zip(counterparts)
            .map(|(&value, &other)| self.fetch(value, &graph.values[other].layout))
            .collect()
    }

    /// Takes the leaves of `whole` as `values`, each in its own layout.
    fn define_all(&mut self, values: &[ValueId], whole: InstrId) -> Result<()> {
        for (&value, id) in values.iter().zip(leaves(&mut self.e, whole)?) {
            self.define(value, id, self.graph.values[value].layout.clone());
        }
        Ok(())
    }
}

/// The arrays and tokens of a value.
fn leaves(e: &mut Emitter<'_>, whole: InstrId) -> Result<Vec<InstrId>> {
    let Some(count) = e.shape(whole).as_tuple().map(<[_]>::len) else { return Ok(vec![whole]) };
    let mut all = Vec::new();
    for index in 0..count {
        let element = e.element(whole, index)?;
        all.extend(leaves(e, element)?);
    }
    Ok(all)
}

/// The reverse: a value with the tuples of `like`.
fn assemble(
    e: &mut Emitter<'_>,
    like: &Shape,
    leaves: &mut impl Iterator<Item = InstrId>,
) -> Result<InstrId> {
    let Some(elements) = like.as_tuple() else {
        return Ok(leaves.next().expect("there is one for each leaf"));
    };
    let elements =
        elements.iter().map(|element| assemble(e, element, leaves)).collect::<Result<Vec<_>>>()?;
    e.add(Op::Tuple, &elements)
}

/// `shape` with other dimensions for each leaf, and the same layouts.
fn resized(shape: &Shape, dims: &mut impl Iterator<Item = xla_hlo::Dims>) -> Shape {
    const SMALLER: &str = "a shard is no larger than its array";
    match shape {
        Shape::Tuple(elements) => {
            Shape::tuple(elements.iter().map(|element| resized(element, dims))).expect(SMALLER)
        }
        Shape::Array(array) => {
            let shard =
                xla_hlo::ArrayShape::new(array.element_type(), &dims.next().unwrap_or_default());
            shard.and_then(|shard| shard.with_layout(array.layout())).expect(SMALLER).into()
        }
        Shape::Token => dims.next().map_or(Shape::Token, |_| Shape::Token),
    }
}
