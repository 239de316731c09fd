//! One op on shards.

use std::sync::Arc;

use xla_hlo::{
    ArrayShape, BinaryOp, Dims, ElementType, ExchangeKind, InstrId, Op, accumulator_type,
};

use super::{Frame, Shard, assemble, leaves, resized};
use crate::Result;
use crate::graph::{Kind, Link, Step};
use crate::grid::{Layout, Mask};
use crate::plan::Plan;
use crate::rules::Role;

/// An op with the shards of its operands.
pub(super) struct Site<'a> {
    pub step: &'a Step<'a>,
    pub plan: &'a Plan<'a>,
    pub operands: Vec<InstrId>,
    /// The dimensions of each result's shard.
    pub results: Vec<Dims>,
    /// The atoms along which the results are terms.
    pub pending: Mask,
}

impl Frame<'_, '_> {
    pub(super) fn op(
        &mut self,
        step: &Step<'_>,
        link: &Link,
        partition: Option<usize>,
    ) -> Result<()> {
        let (graph, carried) = (self.graph, self.carried_terms(step));
        let all_carried = carried.iter().fold(0, |all, mask| all | mask);
        let is_costly = match &step.instr.op {
            Op::Sort { .. } | Op::TopK { .. } | Op::Fft { .. } | Op::Cholesky { .. } => true,
            Op::CustomCall(call) => call.target.starts_with("lapack_"),
            _ => false,
        };
        let plan = Plan::best(graph, link, all_carried, is_costly);
        let (reduced, combiner) = plan.terms();
        let mut operands = Vec::new();
        for (tensor, (&value, &terms)) in step.operands.iter().zip(&carried).enumerate() {
            operands
                .push(self.fetch(value, &plan.layout(tensor).with_pending(terms, BinaryOp::Add))?);
        }
        let (site, pending) =
            (self.site(step, &plan, operands, reduced | all_carried), reduced | all_carried);
        let result = match partition {
            _ if !site.plan.splits.iter().all(|atoms| atoms.is_empty()) || pending != 0 => {
                self.split_op(site)?
            }
            _ if step.instr.op == Op::OptimizationBarrier => {
                self.e.add(Op::OptimizationBarrier, &site.operands)?
            }
            Some(partition) => {
                let operands = self.with_tuples(&site)?;
                self.on_one_partition(step, &operands, partition)?
            }
            None => {
                let operands = self.with_tuples(&site)?;
                self.e.add(step.instr.op.clone(), &operands)?
            }
        };
        self.e.computation.metadata_mut(result).name.clone_from(&step.instr.metadata.name);
        for (tensor, (&value, id)) in
            (link.operands..).zip(link.results().iter().zip(leaves(&mut self.e, result)?))
        {
            self.define(value, id, plan.layout(tensor).with_pending(pending, combiner));
        }
        Ok(())
    }

    /// A value that is made of constants, in a layout.
    pub(super) fn remake(&mut self, step: &Step<'_>, layout: &Layout) -> Result<InstrId> {
        let (graph, Kind::Op { link, .. }) = (self.graph, &step.kind) else {
            unreachable!("a recipe is an op")
        };
        let (link, result) = (&graph.links[*link], step.operands.len());
        let plan = Plan::following(&graph.grid, &link.rule, [(result, layout)].into_iter(), 0);
        let operands = (0..result)
            .map(|tensor| self.fetch(step.operands[tensor], &plan.layout(tensor)))
            .collect::<Result<_>>()?;
        let id = self.split_op(self.site(step, &plan, operands, 0))?;
        self.reshard(
            Shard { id, layout: plan.layout(result) },
            layout,
            &graph.values[step.results[0]].shape,
        )
    }

    fn site<'s>(
        &self,
        step: &'s Step<'s>,
        plan: &'s Plan<'s>,
        operands: Vec<InstrId>,
        pending: Mask,
    ) -> Site<'s> {
        let tensors = (step.operands.len()..).zip(&step.results);
        let results = tensors.map(|(tensor, &value)| {
            plan.grid.shard_dims(self.graph.values[value].shape.dims(), &plan.layout(tensor))
        });
        Site { step, plan, operands, results: results.collect(), pending }
    }

    /// The operands as the instruction has them.
    fn with_tuples(&mut self, site: &Site<'_>) -> Result<Vec<InstrId>> {
        let (Step { owner, instr, .. }, mut leaves) = (site.step, site.operands.iter().copied());
        instr
            .operands
            .iter()
            .map(|&operand| assemble(&mut self.e, &owner[operand].shape, &mut leaves))
            .collect()
    }

    /// The op with the attributes that suit its shards.
    fn split_op(&mut self, mut site: Site<'_>) -> Result<InstrId> {
        let (mut op, grid, dims) =
            (site.step.instr.op.clone(), site.plan.grid, site.results[0].clone());
        self.add_halos(&mut site, &mut op)?;
        let types: Vec<_> = site
            .operands
            .iter()
            .take(2)
            .filter_map(|&x| Some(self.e.shape(x).as_array()?.element_type()))
            .collect();
        // Terms are kept in the type that the whole sum would be.
        let summed_as = |ty: ElementType| match accumulator_type(types[0], types[1], ty) {
            wide if site.plan.terms().0 != 0 => wide,
            _ => ty,
        };
        match &mut op {
            &mut Op::Iota { ref shape, dimension } => return self.iota(&site, shape, dimension),
            Op::Broadcast { sizes, .. } | Op::Reshape(sizes) => *sizes = dims,
            Op::Slice(_)
            | Op::DynamicSlice(_)
            | Op::DynamicUpdateSlice
            | Op::Gather(_)
            | Op::Scatter(_) => return self.indexing(site, op),
            Op::Reverse(_) => {
                for (_, atoms) in
                    site.plan.split_factors().filter(|(role, _)| **role == Role::Reversed)
                {
                    let groups = grid.groups(atoms);
                    let pairs = groups.iter().flat_map(|group| {
                        group.iter().zip(group.iter().rev()).map(|(&a, &b)| vec![a, b])
                    });
                    site.operands[0] =
                        self.exchange(site.operands[0], ExchangeKind::Permute, pairs.collect())?;
                }
            }
            Op::Dot(dot) => Arc::make_mut(dot).result_type = summed_as(dot.result_type),
            Op::Convolution(convolution) => {
                let convolution = Arc::make_mut(convolution);
                convolution.result_type = summed_as(convolution.result_type);
                let shards = grid.size(&site.plan.layout(2).split[convolution.dims.output_feature]);
                for groups in
                    [&mut convolution.feature_group_count, &mut convolution.batch_group_count]
                {
                    *groups = groups.div_ceil(shards);
                }
            }
            Op::Reduce { .. } => return self.reduce(site, op),
            Op::CustomCall(call) if call.target.starts_with("lapack_") => {
                Arc::make_mut(call).shape = resized(&call.shape, &mut site.results.iter().cloned());
            }
            _ => {}
        }
        self.e.add(op, &site.operands)
    }

    fn iota(&mut self, site: &Site<'_>, whole: &ArrayShape, dimension: usize) -> Result<InstrId> {
        let (dims, atoms) = (&site.results[0], &site.plan.layout(0).split[dimension]);
        let counted_as = match whole.dims()[dimension] {
            _ if atoms.is_empty() => whole.element_type(),
            size if i32::try_from(size).is_ok() => ElementType::S32,
            _ => ElementType::S64,
        };
        let shape =
            ArrayShape::new(counted_as, dims).expect("a shard has no more elements than its array");
        let mut counts = self.e.add(Op::Iota { shape, dimension }, &[])?;
        if !atoms.is_empty() {
            let offset = self.offset(atoms, dims[dimension] as i64)?;
            let offset = self.e.convert(offset, counted_as)?;
            let offset = self.e.broadcast(offset, dims, &[])?;
            counts = self.e.binary(BinaryOp::Add, counts, offset)?;
        }
        self.e.convert(counts, whole.element_type())
    }

    fn reduce(&mut self, mut site: Site<'_>, op: Op) -> Result<InstrId> {
        let Op::Reduce { dimensions, mut reducer } = op else {
            unreachable!("the caller has matched it")
        };
        if site.pending != 0 {
            let combiner =
                self.graph.module[reducer].as_binary_op().expect("only such a reducer gives terms");
            let ty = self.e.array(site.operands[0])?.element_type();
            if ty.is_float() && ty.bit_width() < 32 {
                site.operands = site
                    .operands
                    .iter()
                    .map(|&x| self.e.convert(x, ElementType::F32))
                    .collect::<Result<_>>()?;
                let scalars = [(); 2].map(|()| xla_hlo::Shape::scalar(ElementType::F32));
                reducer = self.e.subcomputation(combiner.name(), &scalars, |e, p| {
                    e.binary(combiner, p[0], p[1])
                })?;
            }
            site.operands[1] = self.on_first_only(site.operands[1], site.pending, combiner)?;
        }
        let result = self.e.add(Op::Reduce { dimensions, reducer }, &site.operands)?;
        let Some((_, atoms)) =
            site.plan.split_factors().find(|(role, _)| **role == Role::Candidates)
        else {
            return Ok(result);
        };
        for (operand, best) in site.operands.iter_mut().zip(leaves(&mut self.e, result)?) {
            let row = self.e.reshape(best, &[&[1], &site.results[0][..]].concat())?;
            *operand =
                self.exchange(row, ExchangeKind::AllGather(0), site.plan.grid.groups(atoms))?;
        }
        self.e.add(Op::Reduce { dimensions: Dims::from_slice(&[0]), reducer }, &site.operands)
    }
}
