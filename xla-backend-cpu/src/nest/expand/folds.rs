//! What each fold starts from, and what one step of it does.

use xla_hlo::{BinaryOp, Convolution, Direction, Dot, WindowDim, accumulator_type};
use xla_literal::Scalar;
use xla_shape::ElementType;

use super::indices::Guarded;
use super::{Attempt, Expander, Indices, Scope};
use crate::graph::{Combiner, ElementOp, Fold, Graph, NodeId, windows_over_one_element};
use crate::nest::{Affine, ExprId};

/// The position that `Choose` gives for a window that has met no element yet.
const NO_CHOICE: i64 = -1;

impl Expander<'_> {
    /// A fold's results, with its steps written out.
    pub(super) fn unrolled(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        fold: &Fold,
        result: &[Affine],
    ) -> Attempt<Vec<ExprId>> {
        let extents = scope.graph.fold_extents(id, fold);
        let mut accumulators = self.first_values(scope, id, fold)?;
        let steps = scope.graph.fold_steps(id, fold);
        self.check_size(steps)?;
        for mut number in 0..steps {
            let mut step = Indices::from_elem(Affine::default(), extents.len());
            for (index, &extent) in step.iter_mut().zip(&extents).rev() {
                (number, index.constant) = (number / extent, (number % extent) as i64);
            }
            accumulators = self.step(scope, id, fold, result, &step, &accumulators)?;
        }
        Ok(self.results(scope, id, fold, accumulators))
    }

    pub(super) fn first_values(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        fold: &Fold,
    ) -> Attempt<Vec<ExprId>> {
        let node = &scope.graph[id];
        let ty = |operand: usize| scope.graph[node.operands[operand]].ty();
        let zero = Scalar::Signed(0);
        let initial = match fold {
            Fold::Reduce(..) | Fold::Window(..) | Fold::Scan { .. } => {
                &node.operands[node.operands.len() / 2..]
            }
            Fold::Collect(..) => &node.operands[2..],
            Fold::Dot(_) | Fold::Convolution(_) => {
                return Ok(vec![self.constant(zero, accumulator_type(ty(0), ty(1), node.ty()))]);
            }
            Fold::Choose(..) => {
                return Ok(vec![
                    self.constant(Scalar::Signed(NO_CHOICE), node.ty()),
                    self.constant(zero, ty(0)),
                ]);
            }
        };
        initial.iter().map(|&value| self.scalar(scope, value)).collect()
    }

    pub(super) fn results(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        fold: &Fold,
        accumulators: Vec<ExprId>,
    ) -> Vec<ExprId> {
        match fold {
            Fold::Dot(_) | Fold::Convolution(_) | Fold::Choose(..) => {
                vec![self.convert(accumulators[0], scope.graph[id].ty())]
            }
            _ => accumulators,
        }
    }

    /// The accumulators after the step at index `step`, for the result at index `result`.
    pub(super) fn step(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        fold: &Fold,
        result: &[Affine],
        step: &[Affine],
        accumulators: &[ExprId],
    ) -> Attempt<Vec<ExprId>> {
        let operands = &scope.graph[id].operands;
        let dims = scope.graph[operands[0]].dims();
        let always = |index| Some(Guarded { index, condition: None });
        let (read, combiner) = match fold {
            Fold::Reduce(dimensions, combiner) => {
                (always(interleave(dims.len(), &[(dimensions, step)], result)), combiner)
            }
            Fold::Scan { combiner, .. } => (always(result.iter().cloned().collect()), combiner),
            Fold::Window(window, combiner) => {
                (self.in_window(window, result, step, dims)?, combiner)
            }
            Fold::Dot(dot) => {
                return Ok(vec![self.dot_step(
                    scope,
                    operands,
                    dot,
                    result,
                    step,
                    accumulators[0],
                )?]);
            }
            Fold::Convolution(convolution) => {
                return Ok(vec![self.convolution_step(
                    scope,
                    id,
                    convolution,
                    result,
                    step,
                    accumulators[0],
                )?]);
            }
            Fold::Choose(window, select) => {
                let Some(read) = self.in_window(window, result, step, dims)? else {
                    return Ok(accumulators.to_vec());
                };
                let candidate = Guarded {
                    index: self.at(scope, operands[0], &read.index)?,
                    condition: read.condition,
                };
                let offsets =
                    step.iter().zip(&window[..]).map(|(k, dim)| k * dim.window_dilation as i64);
                let position = self.position(window_position(window, offsets), ElementType::S32);
                return self.choose(select, accumulators, position, candidate);
            }
            Fold::Collect(window, combiner) => {
                return self.collect_step(
                    scope,
                    operands,
                    (window, combiner),
                    result,
                    step,
                    accumulators,
                );
            }
        };
        let Some(read) = read else { return Ok(accumulators.to_vec()) };
        let arrays = &operands[..accumulators.len()];
        let elements: Vec<_> = arrays
            .iter()
            .map(|&array| self.at(scope, array, &read.index))
            .collect::<Attempt<_>>()?;
        self.combine(combiner, accumulators, &elements, read.condition)
    }

    /// Combines where a condition holds, and keeps the accumulators elsewhere.
    pub(super) fn combine(
        &mut self,
        combiner: &Combiner,
        accumulators: &[ExprId],
        elements: &[ExprId],
        condition: Option<ExprId>,
    ) -> Attempt<Vec<ExprId>> {
        let combined = match combiner {
            Combiner::Known(op) => vec![self.op(
                ElementOp::Binary(*op),
                &[accumulators[0], elements[0]],
                self.ty(elements[0]),
            )],
            Combiner::Graph(graph) => self.apply(graph, &[accumulators, elements].concat())?,
        };
        Ok(combined
            .into_iter()
            .zip(accumulators)
            .map(|(new, &old)| self.select(condition, new, old))
            .collect())
    }

    fn in_window(
        &mut self,
        window: &[WindowDim],
        result: &[Affine],
        step: &[Affine],
        dims: &[usize],
    ) -> Attempt<Option<Guarded<Indices>>> {
        self.inside_spaced(window.iter().enumerate().map(|(d, dim)| {
            let position =
                (&result[d] * dim.stride as i64).plus(&step[d], dim.window_dilation as i64);
            (position - dim.padding_low, dim.base_dilation, dims[d])
        }))
    }

    fn dot_step(
        &mut self,
        scope: Scope<'_>,
        operands: &[NodeId],
        dot: &Dot,
        result: &[Affine],
        step: &[Affine],
        sum: ExprId,
    ) -> Attempt<ExprId> {
        let rank = |side: usize| scope.graph[operands[side]].shape.rank();
        let (batch, free) = result.split_at(dot.lhs_batch.len());
        let (rows, columns) = free.split_at(rank(0) - batch.len() - step.len());
        let lhs =
            interleave(rank(0), &[(&dot.lhs_batch, batch), (&dot.lhs_contracting, step)], rows);
        let rhs =
            interleave(rank(1), &[(&dot.rhs_batch, batch), (&dot.rhs_contracting, step)], columns);
        self.add_product(scope, operands, [&lhs, &rhs], sum)
    }

    fn convolution_step(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        convolution: &Convolution,
        result: &[Affine],
        step: &[Affine],
        sum: ExprId,
    ) -> Attempt<ExprId> {
        let (node, numbers) = (&scope.graph[id], &convolution.dims);
        let [input_dims, kernel_dims] = [0, 1].map(|side| scope.graph[node.operands[side]].dims());
        let (feature, taps) = step.split_last().expect("a convolution sums over features");
        let position: Indices = numbers.output_spatial.iter().map(|&d| result[d].clone()).collect();
        let sizes: Vec<_> = numbers.input_spatial.iter().map(|&d| input_dims[d]).collect();
        let Some(read) = self.in_window(&convolution.window, &position, taps, &sizes)? else {
            return Ok(sum);
        };

        let output_feature = &result[numbers.output_feature];
        let mut offset_by_group = |index: &Affine, groups: usize, group_size: usize| {
            let per_group = node.dims()[numbers.output_feature] / groups;
            Attempt::Ok(
                index
                    .clone()
                    .plus(&self.divide(output_feature, per_group as i64)?.0, group_size as i64),
            )
        };
        let batch = offset_by_group(
            &result[numbers.output_batch],
            convolution.batch_group_count,
            node.dims()[numbers.output_batch],
        )?;
        let input_feature = offset_by_group(
            feature,
            convolution.feature_group_count,
            kernel_dims[numbers.kernel_input_feature],
        )?;
        let named = [
            (&[numbers.input_batch, numbers.input_feature][..], &[batch, input_feature][..]),
            (&numbers.input_spatial, &read.index),
        ];
        let input = interleave(input_dims.len(), &named, &[]);

        let flip = |(tap, dim): (&Affine, &WindowDim)| {
            if dim.reversed { tap * -1 + (dim.size as i64 - 1) } else { tap.clone() }
        };
        let taps: Indices = taps.iter().zip(&convolution.window[..]).map(flip).collect();
        let features = [feature.clone(), output_feature.clone()];
        let named = [
            (&[numbers.kernel_input_feature, numbers.kernel_output_feature][..], &features[..]),
            (&numbers.kernel_spatial, &taps),
        ];
        let kernel = interleave(kernel_dims.len(), &named, &[]);

        let added = self.add_product(scope, &node.operands, [&input, &kernel], sum)?;
        Ok(self.select(read.condition, added, sum))
    }

    fn add_product(
        &mut self,
        scope: Scope<'_>,
        operands: &[NodeId],
        indices: [&[Affine]; 2],
        sum: ExprId,
    ) -> Attempt<ExprId> {
        let ty = self.ty(sum);
        let (lhs, rhs) =
            (self.at(scope, operands[0], indices[0])?, self.at(scope, operands[1], indices[1])?);
        let args = [self.convert(lhs, ty), self.convert(rhs, ty), sum];
        Ok(self.op(ElementOp::MulAdd, &args, ty))
    }

    /// The accumulators are the position and the value of the element chosen so far.
    fn choose(
        &mut self,
        select: &Graph,
        chosen: &[ExprId],
        position: ExprId,
        candidate: Guarded<ExprId>,
    ) -> Attempt<Vec<ExprId>> {
        let none = self.constant(Scalar::Signed(NO_CHOICE), ElementType::S32);
        let mut next = [position, candidate.index];
        if chosen[0] != none {
            let has_choice = self.op(
                ElementOp::Compare(Direction::Ne.into()),
                &[chosen[0], none],
                ElementType::Pred,
            );
            let is_better = self.apply(select, &[chosen[1], candidate.index])?[0];
            let stays = self.both(Some(has_choice), Some(is_better));
            next = [0, 1].map(|i| self.select(stays, chosen[i], next[i]));
        }
        Ok([0, 1].map(|i| self.select(candidate.condition, next[i], chosen[i])).to_vec())
    }

    /// Steps go through the windows that reach over the element, in index order.
    fn collect_step(
        &mut self,
        scope: Scope<'_>,
        operands: &[NodeId],
        (window, combiner): (&[WindowDim], &Combiner),
        result: &[Affine],
        step: &[Affine],
        accumulators: &[ExprId],
    ) -> Attempt<Vec<ExprId>> {
        let (mut windows, mut offsets, mut reaches) = (Vec::new(), Indices::new(), None);
        for (d, (dim, &count)) in window.iter().zip(scope.graph[operands[1]].dims()).enumerate() {
            let padded = &result[d] * dim.base_dilation as i64 + dim.padding_low;
            // With so few windows, each is tried.
            if count < windows_over_one_element(dim) {
                let offset = padded.plus(&step[d], -(dim.stride as i64));
                let span = (windows_over_one_element(dim) * dim.stride) as i64;
                let Some(within) = self.inside(offset, span)? else {
                    return Ok(accumulators.to_vec());
                };
                reaches = self.both(reaches, within.condition);
                windows.push((step[d].clone(), 1, count));
                offsets.push(within.index);
                continue;
            }
            let (last, offset) = self.divide(&padded, dim.stride as i64)?;
            let back = &step[d] * -1 + (windows_over_one_element(dim) as i64 - 1);
            windows.push((last.plus(&back, -1), 1, count));
            offsets.push(offset.plus(&back, dim.stride as i64));
        }
        let Some(read) = self.inside_spaced(windows)? else { return Ok(accumulators.to_vec()) };
        let own = self.position(window_position(window, offsets.into_iter()), ElementType::S32);
        let (choice, source) =
            (self.at(scope, operands[0], &read.index)?, self.at(scope, operands[1], &read.index)?);
        let is_chosen =
            self.op(ElementOp::Compare(Direction::Eq.into()), &[choice, own], ElementType::Pred);
        let reaches = self.both(reaches, read.condition);
        let condition = self.both(reaches, Some(is_chosen));
        self.combine(combiner, accumulators, &[source], condition)
    }
}

/// The op that merges two partial results of a fold, if it may be split.
pub(super) fn merge_op(fold: &Fold) -> Option<BinaryOp> {
    match fold {
        Fold::Reduce(_, Combiner::Known(op))
        | Fold::Window(_, Combiner::Known(op))
        | Fold::Scan { combiner: Combiner::Known(op), .. } => Some(*op),
        Fold::Dot(_) | Fold::Convolution(_) => Some(BinaryOp::Add),
        _ => None,
    }
}

/// One number for a place in a window, given how far in it lies along each dimension.
fn window_position(window: &[WindowDim], offsets: impl Iterator<Item = Affine>) -> Affine {
    offsets.zip(window).fold(Affine::default(), |position, (offset, dim)| {
        offset.plus(&position, (windows_over_one_element(dim) * dim.stride) as i64)
    })
}

/// Indices for `rank` dimensions: the named ones get theirs, and the others take `rest` in order.
fn interleave(rank: usize, named: &[(&[usize], &[Affine])], rest: &[Affine]) -> Indices {
    let mut rest = rest.iter();
    let index_of = |d: usize| {
        let given = named
            .iter()
            .find_map(|(dims, indices)| Some(&indices[dims.iter().position(|&each| each == d)?]));
        given.or_else(|| rest.next()).expect("every dimension has an index").clone()
    };
    (0..rank).map(index_of).collect()
}
