//! Chooses how the CPU runs each product, convolution and algorithm: in the library, or as a generated loop.
//!
//! A graph that comes in suits any device. Another device would bring its own stage in place of this one.

mod convolutions;
mod products;
mod tiles;

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use xla_hlo::Metadata;
use xla_shape::ArrayShape;

use self::products::type_to_widen_to;
use crate::graph::{Algorithm, Edit, Fold, Graph, Kind, Node, NodeId, Opaque};
use crate::library::{self, Context, LibraryKernel};
use crate::routine::Routine;
use crate::{Result, unsupported};

/// The graph with its kernels chosen. No [`Opaque::Algorithm`] is left in it.
pub(crate) fn select(graph: Graph, context: &Context, fuses: bool) -> Result<Graph> {
    Selector { context, fuses, graph: Graph::default(), metadata: Metadata::default() }
        .select(graph)
}

struct Selector<'a> {
    context: &'a Context,
    fuses: bool,
    /// The one being written.
    graph: Graph,
    /// That of the node being replaced.
    metadata: Metadata,
}

impl Selector<'_> {
    fn select(&self, mut graph: Graph) -> Result<Graph> {
        for id in graph.nodes.keys() {
            // The graphs of scalars in other nodes run inside a kernel, so they stay formulas.
            let Kind::Opaque(opaque) = &mut graph.nodes[id].kind else { continue };
            match opaque {
                Opaque::While { condition, body, .. } => {
                    [condition, body].into_iter().try_for_each(|inner| self.select_in(inner))?
                }
                Opaque::Conditional(branches) => {
                    branches.iter_mut().try_for_each(|inner| self.select_in(inner))?
                }
                Opaque::Algorithm(algorithm) => {
                    let algorithm = algorithm.clone();
                    graph.nodes[id].kind = Kind::Opaque(self.algorithm(algorithm, &graph, id)?);
                }
                Opaque::Routine(_)
                | Opaque::SortBy { .. }
                | Opaque::Tiles(_)
                | Opaque::Reinterpret => {}
            }
        }
        let changes = |node: &Node| {
            matches!(node.kind, Kind::Fold(Fold::Convolution(_)))
                || type_to_widen_to(&graph, node).is_some()
        };
        if graph.nodes.values().any(changes) {
            graph = self.rewrite(graph, &mut |this, _, node| match &node.kind {
                Kind::Fold(Fold::Convolution(convolution)) => {
                    this.convolution(convolution, &node.operands, &node.shape)
                }
                _ if let Some(sums) = type_to_widen_to(&this.graph, &node) => {
                    this.widened_product(node, sums)
                }
                _ => this.graph.nodes.push(node),
            });
        }
        Ok(self.with_products_chosen(graph))
    }

    fn select_in(&self, inner: &mut Arc<Graph>) -> Result<()> {
        let inner = Arc::make_mut(inner);
        *inner = self.select(std::mem::take(inner))?;
        Ok(())
    }

    fn algorithm(&self, algorithm: Algorithm, graph: &Graph, id: NodeId) -> Result<Opaque> {
        let operands: Vec<_> =
            graph[id].operands.iter().map(|&operand| &graph[operand].shape).collect();
        let (name, context, first) = (algorithm.name(), self.context, operands[0]);
        let kernel = match &algorithm {
            &Algorithm::Sort { dimension, key } => {
                library::sort(&operands[..graph[id].parts], dimension, Some(key), context)
            }
            &Algorithm::SortBy { dimension, .. } => {
                library::sort(&operands, dimension, None, context)
            }
            &Algorithm::TopK { k, largest } => library::top_k(first, k, largest, context),
            Algorithm::Fft { kind, lengths } => {
                library::fft(*kind, lengths, first, &graph[id].shape)
            }
            &Algorithm::Factorise(routine) => {
                library::factorisation(name, routine, &operands, context)
            }
        };
        let kernel =
            kernel.ok_or_else(|| unsupported(name, format!("there is no kernel for {first}")))?;
        let routine = Routine::Library(kernel.into());
        Ok(match algorithm {
            Algorithm::SortBy { comparator, .. } => Opaque::SortBy { routine, comparator },
            _ => Opaque::Routine(routine),
        })
    }

    /// A new graph, in which `replace` has added what stands for each node. That gets the node's old id, and new operands.
    fn rewrite(
        &self,
        old: Graph,
        replace: &mut dyn FnMut(&mut Self, NodeId, Node) -> NodeId,
    ) -> Graph {
        let mut this = Self { graph: Graph::default(), metadata: Metadata::default(), ..*self };
        let mut new_ids = SecondaryMap::with_default(NodeId::from_u32(0));
        for (id, mut node) in old.nodes {
            node.operands.iter_mut().for_each(|operand| *operand = new_ids[*operand]);
            // Only folds are replaced, and the others carry their own.
            if matches!(node.kind, Kind::Fold(_)) {
                this.metadata = node.metadata.clone();
            }
            new_ids[id] = replace(&mut this, id, node);
        }
        [this.graph.parameters, this.graph.results] =
            [old.parameters, old.results].map(|ids| ids.iter().map(|&id| new_ids[id]).collect());
        this.graph
    }

    fn call(
        &mut self,
        kernel: Box<dyn LibraryKernel>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> NodeId {
        let call = Kind::Opaque(Opaque::Routine(Routine::Library(kernel.into())));
        self.add_many(call, operands, std::slice::from_ref(shape))[0]
    }
}

impl Edit for Selector<'_> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn graph_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}
