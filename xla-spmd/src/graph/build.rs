//! From a module to a [`Graph`].

use std::rc::Rc;

use rustc_hash::FxHashMap;
use xla_hlo::{
    Annotation, AnnotationKind, ArrayShape, Computation, ElementType, InferError, Instr, Module,
    Op, Shape, Sharding,
};

use super::{Block, Graph, Kind, Link, Step, Value, ValueId};
use crate::grid::{Grid, Layout};
use crate::rules::Rule;
use crate::{Result, Strategy};

/// Making a value afresh recurses this deep at most.
const LONGEST_RECIPE: usize = 24;

#[derive(Clone)]
enum Tree {
    Leaf(ValueId),
    Tuple(Rc<[Tree]>),
}

impl Tree {
    fn of(shape: &Shape, leaves: &mut impl Iterator<Item = ValueId>) -> Self {
        match shape.as_tuple() {
            Some(elements) => {
                Self::Tuple(elements.iter().map(|element| Self::of(element, leaves)).collect())
            }
            None => Self::Leaf(leaves.next().expect("there is a value for each leaf")),
        }
    }

    fn leaves(&self) -> Vec<ValueId> {
        match self {
            Self::Leaf(value) => vec![*value],
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
        }
    }
}

struct Builder<'m> {
    graph: Graph<'m>,
    strategy: Strategy,
    has_manual_regions: bool,
    /// For each value that has a recipe, how long that is.
    depths: Vec<usize>,
    /// The last value of each group that is to be sharded alike.
    groups: FxHashMap<u16, ValueId>,
}

impl<'m> Graph<'m> {
    /// The graph of a verified and expanded module, with the shardings that it states.
    pub fn of(module: &'m Module, strategy: Strategy) -> Result<Self> {
        let devices = module.devices();
        let instrs = module.iter().flat_map(|(_, computation)| computation.iter());
        let annotations: Vec<_> =
            instrs.filter_map(|(_, instr)| instr.op.as_annotation()).collect();
        let of_kind = |is_manual| {
            annotations
                .iter()
                .filter(move |own| (own.kind != AnnotationKind::Constraint) == is_manual)
                .flat_map(|own| &own.shardings)
        };
        let shardings = of_kind(true)
            .chain(devices.parameters.iter().chain(&devices.results).flatten())
            .chain(of_kind(false));
        let check = |sharding: &Sharding| sharding.check(usize::MAX, devices.partitions);
        shardings
            .clone()
            .try_for_each(check)
            .map_err(|reason| InferError::new("sharding", reason))?;
        let grid = Grid::new(devices.partitions, shardings);
        let (values, steps, links, entry, results) = Default::default();
        let graph = Self { module, grid, values, steps, links, entry, results };
        let has_manual_regions = of_kind(true).next().is_some();
        let mut builder = Builder {
            graph,
            strategy,
            has_manual_regions,
            depths: Vec::new(),
            groups: FxHashMap::default(),
        };
        let entry = module.entry();
        let arguments: Vec<_> =
            entry.parameters().iter().map(|&id| builder.fresh(&entry[id].shape)).collect();
        let block = builder.block(entry, &arguments)?;
        let results = builder.fresh(entry.result_shape()).leaves();
        builder.tie(&block.outputs, &results);
        let mut graph = Self { entry: block, results, ..builder.graph };
        graph.state_interface()?;
        graph.apply_stated(strategy);
        Ok(graph)
    }
}

impl<'m> Builder<'m> {
    fn fresh(&mut self, shape: &Shape) -> Tree {
        let first = self.graph.values.len();
        for (_, leaf) in shape.leaves() {
            let shape = leaf.as_array().cloned().unwrap_or(ArrayShape::scalar(ElementType::Pred));
            let layout = Layout::whole(shape.rank());
            self.graph.values.push(Value {
                shape,
                layout,
                open: u64::MAX,
                forbidden: 0,
                varying: 0,
                uses: 0,
                recipe: None,
                stated: None,
            });
        }
        self.depths.resize(self.graph.values.len(), 0);
        Tree::of(shape, &mut (first..))
    }

    fn link(
        &mut self,
        operands: &[ValueId],
        results: &[ValueId],
        rank: u8,
        rule: impl FnOnce(&[ArrayShape]) -> Rule,
    ) -> usize {
        self.graph.link(operands, results, rank, rule)
    }

    /// Each value of `from` becomes the one of `to`.
    fn tie(&mut self, from: &[ValueId], to: &[ValueId]) {
        from.iter()
            .zip(to)
            .for_each(|(&from, &to)| _ = self.link(&[from], &[to], 0, Rule::elementwise));
    }

    fn block(&mut self, computation: &'m Computation, arguments: &[Tree]) -> Result<Block> {
        let mut block =
            Block { inputs: arguments.iter().flat_map(Tree::leaves).collect(), ..Block::default() };
        block.outputs = self.inline(computation, arguments, &mut block.steps)?.leaves();
        Ok(block)
    }

    fn inline(
        &mut self,
        computation: &'m Computation,
        arguments: &[Tree],
        steps: &mut Vec<usize>,
    ) -> Result<Tree> {
        let mut trees: Vec<Tree> = Vec::with_capacity(computation.len());
        for (_, instr) in computation.iter() {
            let operands: Vec<_> =
                instr.operands.iter().map(|id| trees[id.index()].clone()).collect();
            trees.push(match (&instr.op, &operands[..]) {
                (Op::Parameter { index, .. }, _) => arguments[*index].clone(),
                (Op::Tuple, _) => Tree::Tuple(operands.into()),
                (Op::GetTupleElement(index), [Tree::Tuple(elements)]) => elements[*index].clone(),
                (Op::Copy | Op::AddDependency, _) => operands[0].clone(),
                (Op::Call(callee), _) => {
                    self.inline(&self.graph.module[*callee], &operands, steps)?
                }
                (Op::While { .. } | Op::Conditional(_), _) => {
                    self.control(computation, instr, &operands, steps)?
                }
                _ => self.instruction(computation, instr, &operands, steps)?,
            });
        }
        Ok(trees.swap_remove(computation.root().index()))
    }

    fn control(
        &mut self,
        owner: &'m Computation,
        instr: &'m Instr,
        operands: &[Tree],
        steps: &mut Vec<usize>,
    ) -> Result<Tree> {
        let (module, tree) = (self.graph.module, self.fresh(&instr.shape));
        let (results, leaves) =
            (tree.leaves(), operands.iter().flat_map(Tree::leaves).collect::<Vec<_>>());
        let kind = if let Op::While { condition, body } = instr.op {
            self.tie(&leaves, &results);
            let condition = self.block(&module[condition], std::slice::from_ref(&tree))?;
            let body = self.block(&module[body], std::slice::from_ref(&tree))?;
            self.tie(&body.outputs, &results);
            Kind::While { condition, body }
        } else {
            let mut branches = Vec::new();
            for (&callee, argument) in instr.op.callees().iter().zip(operands[1..].chunks(1)) {
                let branch = self.block(&module[callee], argument)?;
                self.tie(&branch.outputs, &results);
                branches.push(branch);
            }
            leaves.iter().for_each(|&value| self.graph.values[value].uses += 1);
            Kind::Conditional(branches)
        };
        self.push(Step { owner, instr, operands: leaves, results, kind }, steps);
        Ok(tree)
    }

    fn push(&mut self, step: Step<'m>, steps: &mut Vec<usize>) {
        steps.push(self.graph.steps.len());
        self.graph.steps.push(step);
    }

    #[inline(never)]
    fn instruction(
        &mut self,
        owner: &'m Computation,
        instr: &'m Instr,
        operands: &[Tree],
        steps: &mut Vec<usize>,
    ) -> Result<Tree> {
        let operands: Vec<_> = operands.iter().flat_map(Tree::leaves).collect();
        let tree = self.fresh(&instr.shape);
        let results = tree.leaves();
        if let Some(annotation) = instr.op.as_annotation() {
            self.pin_effect(&annotation, &owner[instr.operands[0]], steps);
            for (leaf, (&from, &to)) in operands.iter().zip(&results).enumerate() {
                let sharding = annotation.sharding(leaf).expect("the verifier counted them");
                sharding.group.into_iter().for_each(|group| self.join_group(group, from));
                let kind = self
                    .graph
                    .annotate(annotation.kind, sharding, from, to)
                    .map_err(|reason| fault(instr, reason))?;
                self.push(
                    Step { owner, instr, operands: vec![from], results: vec![to], kind },
                    steps,
                );
            }
        } else if instr.op == Op::OptimizationBarrier {
            // Its arrays have nothing to do with each other.
            operands
                .iter()
                .zip(&results)
                .for_each(|(&from, &to)| self.op(owner, instr, vec![from], vec![to], steps));
        } else {
            self.op(owner, instr, operands, results, steps);
        }
        Ok(tree)
    }

    fn join_group(&mut self, group: u16, value: ValueId) {
        let own = &mut self.graph.values[value];
        // It must have a layout of its own to pass on, unless something is already made from its recipe.
        if own.uses == 0 && own.recipe.take().is_some() {
            own.open = u64::MAX;
        }
        let dims = |value: ValueId| self.graph.values[value].shape.dims();
        if let Some(last) =
            self.groups.insert(group, value).filter(|&last| dims(last) == dims(value))
        {
            self.tie(&[last], &[value]);
        }
    }

    /// An op with effects whose sharding is one partition runs only there.
    fn pin_effect(&mut self, annotation: &Annotation, annotated: &Instr, steps: &[usize]) {
        let Some(only) = annotation.shardings.iter().find_map(|sharding| sharding.partition) else {
            return;
        };
        let found =
            steps.iter().rev().find(|&&step| std::ptr::eq(self.graph.steps[step].instr, annotated));
        if let Some(Kind::Op { link, partition }) =
            found.map(|&step| &mut self.graph.steps[step].kind)
            && matches!(annotated.op, Op::CustomCall(_) | Op::Infeed(_) | Op::Outfeed)
            && self.graph.links[*link].rule.factors.is_empty()
            && !annotated.op.is_elementwise()
            && annotated.op.as_exchange().is_none()
        {
            *partition = Some(only);
        }
    }

    fn op(
        &mut self,
        owner: &'m Computation,
        instr: &'m Instr,
        operands: Vec<ValueId>,
        results: Vec<ValueId>,
        steps: &mut Vec<usize>,
    ) {
        let (op, module, propagates) =
            (&instr.op, self.graph.module, self.strategy == Strategy::Propagate);
        let rank = match op {
            _ if op.is_elementwise() => 0,
            Op::Reshape(_)
            | Op::Transpose(_)
            | Op::OptimizationBarrier
            | Op::Map(_)
            | Op::BitcastConvert(_) => 0,
            // What is broadcast is small, and says little of how the large array should lie.
            Op::Broadcast { .. } => 2,
            _ => 1,
        };
        let rule = |shapes: &[ArrayShape]| {
            if propagates {
                Rule::of(module, op, shapes, operands.len())
            } else {
                Rule::none(shapes)
            }
        };
        let link = self.link(&operands, &results, rank, rule);
        let is_cheap = op.is_elementwise()
            || matches!(
                op,
                Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. } | Op::Transpose(_)
            );
        let depth = operands.iter().try_fold(1, |depth, &x| {
            self.graph.values[x].recipe.map(|_| depth.max(1 + self.depths[x]))
        });
        if let Some(depth) = depth.filter(|&depth| is_cheap && propagates && depth < LONGEST_RECIPE)
        {
            let value = &mut self.graph.values[results[0]];
            (value.recipe, value.open, self.depths[results[0]]) =
                (Some(self.graph.steps.len()), 0, depth);
        }
        let partition =
            (matches!(op, Op::Infeed(_) | Op::Outfeed) && !self.has_manual_regions).then_some(0);
        self.push(
            Step { owner, instr, operands, results, kind: Kind::Op { link, partition } },
            steps,
        );
    }
}

impl Graph<'_> {
    pub(super) fn link(
        &mut self,
        operands: &[ValueId],
        results: &[ValueId],
        rank: u8,
        rule: impl FnOnce(&[ArrayShape]) -> Rule,
    ) -> usize {
        let tensors = [operands, results].concat();
        operands.iter().for_each(|&value| self.values[value].uses += 1);
        let shapes: Vec<_> =
            tensors.iter().map(|&value| self.values[value].shape.clone()).collect();
        self.links.push(Link { rule: rule(&shapes), tensors, operands: operands.len(), rank });
        self.links.len() - 1
    }
}

fn fault(instr: &Instr, reason: String) -> InferError {
    let source = instr.metadata.source.as_deref().filter(|source| !source.file.is_empty());
    let place = source.map(|source| format!(", at {}:{}", source.file, source.line));
    let name = instr.metadata.name.as_ref().map(|name| format!(", in instruction {name}"));
    InferError::new("sharding", reason + &place.or(name).unwrap_or_default())
}
