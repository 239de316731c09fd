//! Loops, branches, the edges of manual regions, and ops that one partition runs for all.

use xla_hlo::{
    BinaryOp, Computation, ComputationId, Direction, Emitter, ExchangeKind, InstrId, Op, Shape,
};

use super::{Frame, assemble, leaves};
use crate::Result;
use crate::graph::{Block, Boundary, Step};
use crate::grid::Layout;
use crate::plan::Plan;

impl Frame<'_, '_> {
    /// A computation that takes the block's inputs as the tuple `argument` has them.
    fn subcomputation(
        &mut self,
        name: &str,
        block: &Block,
        argument: InstrId,
        root: &dyn Fn(&mut Frame<'_, '_>) -> Result<InstrId>,
    ) -> Result<ComputationId> {
        let (shape, mut computation) = (self.e.shape(argument).clone(), Computation::new(name));
        let mut inner = Frame::new(self.graph, self.e.module, &mut computation);
        let parameter = inner.e.add(Op::Parameter { index: 0, shape }, &[])?;
        inner.define_all(&block.inputs, parameter)?;
        inner.run(block)?;
        let root = root(&mut inner)?;
        computation.set_root(root);
        Ok(self.e.module.push(computation))
    }

    fn tuple_as(&mut self, values: &[usize], counterparts: &[usize]) -> Result<InstrId> {
        let elements = self.fetch_as(values, counterparts)?;
        self.e.add(Op::Tuple, &elements)
    }

    pub(super) fn repeat(
        &mut self,
        step: &Step<'_>,
        condition: &Block,
        body: &Block,
    ) -> Result<()> {
        let state = self.tuple_as(&step.operands, &step.results)?;
        let goes_on =
            |inner: &mut Frame<'_, '_>| inner.fetch(condition.outputs[0], &Layout::whole(0));
        let condition = self.subcomputation("condition", condition, state, &goes_on)?;
        let body = self.subcomputation("body", body, state, &|inner| {
            inner.tuple_as(&body.outputs, &step.results)
        })?;
        let last = self.e.add(Op::While { condition, body }, &[state])?;
        self.define_all(&step.results, last)
    }

    pub(super) fn choose(&mut self, step: &Step<'_>, branches: &[Block]) -> Result<()> {
        let (mut operands, mut callees) =
            (vec![self.fetch(step.operands[0], &Layout::whole(0))?], Vec::new());
        for branch in branches {
            let argument = self.tuple_as(&branch.inputs, &branch.inputs)?;
            callees.push(self.subcomputation("branch", branch, argument, &|inner| {
                inner.tuple_as(&branch.outputs, &step.results)
            })?);
            operands.push(argument);
        }
        let result = self.e.add(Op::Conditional(callees.into()), &operands)?;
        self.define_all(&step.results, result)
    }

    /// The shard is the same array on both sides. Only its meaning changes.
    pub(super) fn boundary(&mut self, step: &Step<'_>, edge: &Boundary) -> Result<()> {
        let (graph, grid) = (self.graph, &self.graph.grid);
        let cut = grid.layout(&edge.cut, edge.cut.dimensions.len());
        let plan = Plan::best(graph, &graph.links[edge.link], edge.manual | cut.pending, false);
        let inner_terms = cut.pending & !edge.manual;
        let pending =
            if edge.enters { [cut.pending, inner_terms] } else { [inner_terms, cut.pending] };
        let [before, after] =
            [0, 1].map(|tensor| plan.layout(tensor).with_pending(pending[tensor], cut.combiner));
        let mut id = self.fetch(step.operands[0], &before)?;
        if !edge.fits {
            let on_grid = grid.sharding(&cut);
            let (from, to) =
                if edge.enters { (&on_grid, &edge.cut) } else { (&edge.cut, &on_grid) };
            id = self.permute_between(id, from, to, 0)?;
        }
        self.define(step.results[0], id, after);
        Ok(())
    }

    /// Runs an op with no results on each partition's shards, however they lie.
    pub(super) fn on_shards(&mut self, step: &Step<'_>) -> Result<()> {
        let graph = self.graph;
        let shard = |&value: &usize| {
            self.fetch(value, &graph.values[value].layout.clone().with_pending(0, BinaryOp::Add))
        };
        let operands = step.operands.iter().map(shard).collect::<Result<Vec<_>>>()?;
        self.e.add(step.instr.op.clone(), &operands).map(drop)
    }

    /// Runs an op on whole operands on one partition, which sends its results to the others.
    pub(super) fn on_one_partition(
        &mut self,
        step: &Step<'_>,
        operands: &[InstrId],
        partition: usize,
    ) -> Result<InstrId> {
        let id = self.e.add(Op::PartitionId, &[])?;
        let only = self.e.splat(&self.e.array(id)?, partition as u64)?;
        let is_here = self.e.compare(Direction::Eq, id, only)?;
        let argument = self.e.add(Op::Tuple, operands)?;
        let (shapes, metadata) = ([self.e.shape(argument).clone()], self.e.metadata.clone());
        let runs = self.e.subcomputation("here", &shapes, |e, parameters| {
            e.metadata = metadata;
            let operands = (0..operands.len())
                .map(|index| e.element(parameters[0], index))
                .collect::<Result<Vec<_>>>()?;
            e.add(step.instr.op.clone(), &operands)
        })?;
        let waits =
            self.e.subcomputation("elsewhere", &shapes, |e, _| zeros(e, &step.instr.shape))?;
        let result = self
            .e
            .add(Op::Conditional([runs, waits][..].into()), &[is_here, argument, argument])?;
        let mut everybody: Vec<_> = (0..self.graph.grid.partitions).collect();
        everybody.swap(0, partition);
        let mut shared = leaves(&mut self.e, result)?;
        for leaf in &mut shared {
            if self.e.shape(*leaf) != &Shape::Token {
                *leaf = self.exchange(*leaf, ExchangeKind::Broadcast, vec![everybody.clone()])?;
            }
        }
        assemble(&mut self.e, &step.instr.shape, &mut shared.into_iter())
    }
}

/// JAX's callbacks that are to see shards have this in their names.
pub(super) fn takes_shards(step: &Step<'_>) -> bool {
    matches!(&step.instr.op, Op::CustomCall(call) if call.target.contains("_partitioned_python_"))
        && step.results.is_empty()
        && step.operands.len() == step.instr.operands.len()
}

fn zeros(e: &mut Emitter<'_>, shape: &Shape) -> Result<InstrId> {
    let leaves = shape.leaves().into_iter().map(|(_, leaf)| match leaf.as_array() {
        Some(array) => e.splat(array, 0),
        None => e.add(Op::AfterAll, &[]),
    });
    let leaves = leaves.collect::<Result<Vec<_>>>()?;
    assemble(e, shape, &mut leaves.into_iter())
}
