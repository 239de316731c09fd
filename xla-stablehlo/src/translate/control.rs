//! Ops with regions. A region sees the values around it and an HLO computation does not, so constants are copied in, and
//! other values travel with the arguments.

use std::sync::Arc;

use xla_hlo::{Collective, Computation, ComputationId, Instr, InstrId, Op, Scatter, Shape};

use super::{Body, Site};
use crate::attribute::Attribute;
use crate::ir::{Region, Result, ValueId};

/// Values from outside some regions, and their instructions there.
#[derive(Default)]
struct Captures {
    constants: Vec<(ValueId, InstrId)>,
    passed: Vec<(ValueId, InstrId)>,
}

impl<'p> Site<'_, 'p> {
    fn captured_by(&self, regions: &[Region]) -> Result<Captures> {
        let mut captures = Captures::default();
        for value in Self::captures(regions) {
            let id =
                *self.body.values.get(&value).ok_or_else(|| {
                    self.fail("a region uses a value that is not defined before it")
                })?;
            if is_constant(&self.body.computation, id) {
                &mut captures.constants
            } else {
                &mut captures.passed
            }
            .push((value, id));
        }
        Ok(captures)
    }

    /// A body that starts with the captured constants.
    fn body_with(&self, name: &str, captures: &Captures) -> Body {
        let mut body = Body::new(name);
        for &(value, id) in &captures.constants {
            body.values
                .insert(value, copy_constant(&self.body.computation, id, &mut body.computation));
        }
        body
    }

    /// A computation whose one parameter is `tuple`: the region's arguments, then the captures that are passed.
    /// `root` is given the region's results and those captures.
    fn on_tuple(
        &mut self,
        (name, region): (&str, &'p Region),
        captures: &Captures,
        tuple: InstrId,
        root: fn(&mut Site<'_, 'p>, &[InstrId], &[InstrId]) -> Result<InstrId>,
    ) -> Result<ComputationId> {
        let shape = self.body.computation[tuple].shape.clone();
        let count = self.body.computation[tuple].operands.len();
        let mut body = self.body_with(name, captures);
        let mut inner = self.within(&mut body);
        let parameter = inner.add(Op::Parameter { index: 0, shape }, &[])?;
        let elements = inner.elements(parameter, count)?;
        let (arguments, passed) = elements.split_at(count - captures.passed.len());
        inner
            .body
            .values
            .extend(captures.passed.iter().map(|&(value, _)| value).zip(passed.iter().copied()));
        let results = inner.inline(region, arguments)?;
        let root = root(&mut inner, &results, passed)?;
        Ok(inner.finish(root))
    }

    pub(super) fn while_loop(&mut self) -> Result<Vec<InstrId>> {
        let captures = self.captured_by(&self.op.regions)?;
        let carried: Vec<_> = self
            .operands
            .iter()
            .copied()
            .chain(captures.passed.iter().map(|&(_, id)| id))
            .collect();
        let state = self.add(Op::Tuple, &carried)?;
        let condition =
            self.on_tuple(("condition", self.region(0)?), &captures, state, |site, results, _| {
                site.one_or_tuple(results)
            })?;
        let body =
            self.on_tuple(("body", self.region(1)?), &captures, state, |site, results, passed| {
                site.add(Op::Tuple, &[results, passed].concat())
            })?;
        let last = self.add(Op::While { condition, body }, &[state])?;
        self.elements(last, self.operands.len())
    }

    pub(super) fn conditional(&mut self) -> Result<Vec<InstrId>> {
        if let Some(taken) = self.known_branch()? {
            return self.inline(taken, &[]);
        }
        let (mut branches, mut operands) = (Vec::new(), vec![self.operand(0)?]);
        for region in &self.op.regions {
            let captures = self.captured_by(std::slice::from_ref(region))?;
            let tuple = self
                .add(Op::Tuple, &captures.passed.iter().map(|&(_, id)| id).collect::<Vec<_>>())?;
            branches.push(self.on_tuple(
                ("branch", region),
                &captures,
                tuple,
                |site, results, _| site.one_or_tuple(results),
            )?);
            operands.push(tuple);
        }
        let result = self.add(Op::Conditional(branches.into()), &operands)?;
        self.results(result)
    }

    /// The others may be for other platforms or other sizes, and need not be valid for these.
    fn known_branch(&self) -> Result<Option<&'p Region>> {
        let choice = self.known(self.operand(0)?).filter(|_| self.translator.solves_sizes);
        let Some(choice) = choice.and_then(|choice| choice.scalars().next()?.as_integer()) else {
            return Ok(None);
        };
        let last = self.op.regions.len().saturating_sub(1);
        let position = match &*self.op.name {
            "if" => usize::from(choice == 0),
            _ => usize::try_from(choice).map_or(last, |position| position.min(last)),
        };
        self.region(position).map(Some)
    }

    /// Region `position` as a computation on elements.
    fn element_function(&mut self, position: usize) -> Result<ComputationId> {
        let region = self.region(position)?;
        let captures = self.captured_by(std::slice::from_ref(region))?;
        if !captures.passed.is_empty() {
            return Err(self.fail("its region uses a value from outside that is not a constant"));
        }
        let mut body = self.body_with(&self.op.name, &captures);
        let mut inner = self.within(&mut body);
        let arguments = inner.parameters(region, &[])?;
        let results = inner.inline(region, &arguments)?;
        let root = inner.one_or_tuple(&results)?;
        Ok(inner.finish(root))
    }

    pub(super) fn on_elements(&mut self) -> Result<Vec<InstrId>> {
        let callees = (0..self.op.regions.len().max(1))
            .map(|position| self.element_function(position))
            .collect::<Result<Vec<_>>>()?;
        self.apply_element_functions(callees[0], callees[callees.len() - 1])
    }

    #[inline(never)]
    fn apply_element_functions(
        &mut self,
        first: ComputationId,
        last: ComputationId,
    ) -> Result<Vec<InstrId>> {
        let op = self.op;
        let sizes = |key| op.get_or(key, Default::default(), Attribute::as_sizes);
        let hlo = match &*op.name {
            "reduce" => Op::Reduce {
                dimensions: op.get("dimensions", Attribute::as_sizes)?,
                reducer: first,
            },
            "reduce_window" => Op::ReduceWindow {
                window: self.window(
                    &sizes("window_dimensions")?,
                    "base_dilations",
                    "window_dilations",
                )?,
                reducer: first,
            },
            "select_and_scatter" => Op::SelectAndScatter {
                window: self.window(&sizes("window_dimensions")?, "", "")?,
                select: self.on_promoted(first)?,
                scatter: last,
            },
            "scatter" => Op::Scatter(Arc::new(Scatter {
                update_window_dims: sizes("update_window_dims")?,
                inserted_window_dims: sizes("inserted_window_dims")?,
                scatter_dims_to_operand_dims: sizes("scatter_dims_to_operand_dims")?,
                input_batching_dims: sizes("input_batching_dims")?,
                scatter_indices_batching_dims: sizes("scatter_indices_batching_dims")?,
                index_vector_dim: op.get_or("index_vector_dim", 0, Attribute::as_size)?,
                combiner: first,
            })),
            "sort" => {
                let (axis, rank) = (
                    op.get_or("dimension", -1, Attribute::as_integer)?,
                    self.array(self.operand(0)?)?.rank(),
                );
                Op::Sort {
                    dimension: if axis < 0 { axis + rank as i64 } else { axis } as usize,
                    comparator: first,
                }
            }
            "map" => Op::Map(first),
            "collective_reduce" if op.get_or("has_dynamic_root", false, Attribute::as_bool)? => {
                return Err(self.fail("`has_dynamic_root` is not supported"));
            }
            "collective_reduce" if self.translator.module.devices().count() > 1 => {
                return Err(self.fail("it is supported only on one device"));
            }
            "all_reduce" | "collective_reduce" => {
                Op::Collective(Collective::AllReduce { reducer: first })
            }
            _ => Op::Collective(Collective::ReduceScatter {
                dimension: op.get("scatter_dimension", Attribute::as_size)?,
                reducer: first,
            }),
        };
        if !matches!(hlo, Op::Sort { .. } | Op::Map(_)) {
            self.promote_operands(matches!(hlo, Op::Scatter(_)))?;
        }
        if let Op::Collective(collective) = hlo {
            return self.collective(collective, None);
        }
        let result = self.apply(hlo)?;
        self.results(result)
    }

    /// The comparison `select`, for elements that have been promoted to the result's type. Narrowing them again is exact.
    fn on_promoted(&mut self, select: ComputationId) -> Result<ComputationId> {
        let (own, promoted) = (self.array(self.operand(0)?)?.element_type(), self.result_type(0)?);
        if own == promoted {
            return Ok(select);
        }
        self.emit(|e| {
            e.subcomputation("select", &vec![Shape::scalar(promoted); 2], |e, parameters| {
                let narrow = [e.convert(parameters[0], own)?, e.convert(parameters[1], own)?];
                e.add(Op::Call(select), &narrow)
            })
        })
    }

    /// A reduction may be held in wider types than its operands have: those of its results.
    fn promote_operands(&mut self, has_indices: bool) -> Result<()> {
        let count = self.op.results.len();
        let positions =
            (0..self.operands.len()).filter(|&position| !(has_indices && position == count));
        for (position, result) in positions.zip((0..count).cycle()) {
            let (operand, ty) = (self.operands[position], self.result_type(result)?);
            self.operands[position] = self.emit(|e| e.convert(operand, ty))?;
        }
        Ok(())
    }
}

/// Whether an instruction is a constant or an iota, or one or two cheap ops on one.
fn is_constant(computation: &Computation, id: InstrId) -> bool {
    let chain = std::iter::successors(Some(id), |&id| match computation.parts(id) {
        (Op::Broadcast { .. } | Op::Convert(_) | Op::Reshape(_), &[operand]) => Some(operand),
        _ => None,
    });
    chain.take(3).any(|id| matches!(computation[id].op, Op::Constant(_) | Op::Iota { .. }))
}

fn copy_constant(from: &Computation, id: InstrId, to: &mut Computation) -> InstrId {
    let operands =
        from[id].operands.iter().map(|&operand| copy_constant(from, operand, to)).collect();
    to.push(Instr { operands, ..from[id].clone() })
}
