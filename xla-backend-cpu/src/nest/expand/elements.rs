//! The element at a place, for each op that needs no loop of its own.

use smallvec::SmallVec;
use xla_hlo::{BinaryOp, Gather};
use xla_shape::ElementType;

use super::{Attempt, Expander, Indices, Place, Scope};
use crate::graph::{ElementOp, Graph, Kind, NodeId, Opaque};
use crate::nest::{Affine, Expr, ExprId, Loop};

impl Expander<'_> {
    pub(super) fn compute(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        place: &Place,
    ) -> Attempt<ExprId> {
        let node = &scope.graph[id];
        let mut operands = || -> Attempt<SmallVec<[ExprId; 4]>> {
            node.operands.iter().map(|&operand| self.element(scope, operand, place)).collect()
        };
        match &node.kind {
            Kind::Element(op) => operands().map(|args| self.elementwise(*op, &args, node.ty())),
            Kind::Map(graph) => operands().and_then(|args| Ok(self.apply(graph, &args)?[0])),
            Kind::Reshape => {
                self.element(scope, node.operands[0], &Place::flat(place.flat.clone()))
            }
            Kind::Splat(bits) => Ok(self.expr(Expr::Const(*bits), node.ty())),
            Kind::Parameter(index) => {
                Ok(scope.arguments.expect("other parameters are stored")[*index])
            }
            Kind::Constant(bytes) => Ok(self.look_up(bytes, node.ty(), &place.flat)),
            Kind::Part(part) => self.part(scope, node.operands[0], *part, place),
            Kind::Broadcast(dimensions) if dimensions.is_empty() => {
                self.scalar(scope, node.operands[0])
            }
            _ => self.rearranged(scope, id, place),
        }
    }

    fn elementwise(&mut self, op: ElementOp, args: &[ExprId], ty: ElementType) -> ExprId {
        if self.fast_math
            && op == ElementOp::Binary(BinaryOp::Add)
            && matches!(ty, ElementType::F32 | ElementType::F64)
        {
            for (product, addend) in [(args[0], args[1]), (args[1], args[0])] {
                if let Expr::Op(ElementOp::Binary(BinaryOp::Multiply), factors) =
                    &self.piece.exprs[product].expr
                {
                    return self.op(ElementOp::MulAdd, &[factors[0], factors[1], addend], ty);
                }
            }
        }
        self.op(op, args, ty)
    }

    /// The ops that need an index along each dimension.
    fn rearranged(&mut self, scope: Scope<'_>, id: NodeId, place: &Place) -> Attempt<ExprId> {
        let node = &scope.graph[id];
        let mut indices = self.indices(place, node.dims())?;
        let dims_of = |operand: usize| scope.graph[node.operands[operand]].dims();
        match &node.kind {
            Kind::Iota(dimension) => {
                return Ok(self.position(indices.swap_remove(*dimension), node.ty()));
            }
            Kind::Fold(fold) => return Ok(self.unrolled(scope, id, fold, &indices)?[0]),
            Kind::Concatenate(dimension, ends) => {
                return self.concatenated(scope, &node.operands, *dimension, ends, indices);
            }
            Kind::Overlay => return self.overlaid(scope, id, place, indices),
            Kind::Pad(padding) => {
                let positions = indices.into_iter().zip(&padding[..]).zip(dims_of(0));
                let positions = positions
                    .map(|((index, pad), &size)| (index - pad.low, pad.interior + 1, size));
                let Some(inner) = self.inside_spaced(positions)? else {
                    return self.scalar(scope, node.operands[1]);
                };
                let element = self.at(scope, node.operands[0], &inner.index)?;
                let filler = if inner.condition.is_some() {
                    self.scalar(scope, node.operands[1])?
                } else {
                    element
                };
                return Ok(self.select(inner.condition, element, filler));
            }
            Kind::Broadcast(dimensions) => {
                indices = dimensions.iter().map(|&d| indices[d].clone()).collect()
            }
            Kind::Transpose(permutation) => {
                for (index, &d) in indices.clone().into_iter().zip(permutation) {
                    indices[d] = index;
                }
            }
            Kind::Reverse(dimensions) => {
                dimensions
                    .iter()
                    .for_each(|&d| indices[d] = &indices[d] * -1 + (node.dims()[d] as i64 - 1));
            }
            Kind::Slice(ranges) => {
                for (index, range) in indices.iter_mut().zip(&ranges[..]) {
                    *index = &*index * range.stride as i64 + range.start as i64;
                }
            }
            Kind::DynamicSlice => {
                let starts = self.starts(scope, &node.operands[1..], dims_of(0), node.dims())?;
                indices = indices
                    .into_iter()
                    .zip(starts)
                    .map(|(index, start)| index.plus(&start, 1))
                    .collect();
            }
            Kind::Gather(gather) => indices = self.gathered(scope, id, gather, &indices)?,
            _ => unreachable!("fusion makes a root of every other op"),
        }
        self.at(scope, node.operands[0], &indices)
    }

    /// The starts of a slice of `sizes`, clamped to keep it inside `dims`.
    pub(super) fn starts(
        &mut self,
        scope: Scope<'_>,
        starts: &[NodeId],
        dims: &[usize],
        sizes: &[usize],
    ) -> Attempt<Indices> {
        let start = |(&start, (&dim, &size)): (&NodeId, (&usize, &usize))| {
            if dim == size {
                return Ok(Affine::default());
            }
            let start = self.scalar(scope, start)?;
            let start = self.index_from(start);
            Ok(self.clamp(start, (dim - size) as i64))
        };
        starts.iter().zip(dims.iter().zip(sizes)).map(start).collect()
    }

    fn concatenated(
        &mut self,
        scope: Scope<'_>,
        operands: &[NodeId],
        dimension: usize,
        ends: &[i64],
        mut indices: Indices,
    ) -> Attempt<ExprId> {
        let along = indices[dimension].clone();
        let (low, high) = self.piece.range(&along);
        let span = |number: usize| {
            let size = scope.graph[operands[number]].dims()[dimension] as i64;
            (operands[number], ends[number] - size, size)
        };
        let from_low = (ends.partition_point(|&end| end <= low)..ends.len()).map(span);
        let reached: Vec<_> = from_low
            .take_while(|&(_, start, _)| start <= high)
            .filter(|&(.., size)| size > 0)
            .collect();
        let borders: Vec<_> = reached[1..].iter().map(|&(_, start, _)| start).collect();
        self.cut_at_borders(&along, &borders)?;
        let mut result = None;
        for (operand, start, size) in reached {
            let Some(inner) = self.inside(along.clone() - start, size)? else { continue };
            indices[dimension] = inner.index;
            let element = self.at(scope, operand, &indices)?;
            result =
                Some(result.map_or(element, |other| self.select(inner.condition, element, other)));
        }
        Ok(result.expect("every index lies in some operand"))
    }

    fn overlaid(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        place: &Place,
        indices: Indices,
    ) -> Attempt<ExprId> {
        let node = &scope.graph[id];
        let (back, front) = (node.operands[0], node.operands[1]);
        let sizes = scope.graph[front].dims();
        let starts = self.starts(scope, &node.operands[2..], node.dims(), sizes)?;
        let positions = indices.into_iter().zip(starts).zip(sizes);
        let positions = positions.map(|((index, start), &size)| (index.plus(&start, -1), 1, size));
        let Some(inner) = self.inside_spaced(positions)? else {
            return self.element(scope, back, place);
        };
        let element = self.at(scope, front, &inner.index)?;
        let behind =
            if inner.condition.is_some() { self.element(scope, back, place)? } else { element };
        Ok(self.select(inner.condition, element, behind))
    }

    /// Where in its operand a gather reads.
    fn gathered(
        &mut self,
        scope: Scope<'_>,
        id: NodeId,
        gather: &Gather,
        indices: &[Affine],
    ) -> Attempt<Indices> {
        let operands = &scope.graph[id].operands;
        let dims = scope.graph[operands[0]].dims();
        let batch = (0..indices.len()).filter(|d| !gather.offset_dims.contains(d));
        let batch: Indices = batch.map(|d| indices[d].clone()).collect();
        let mut offsets = gather.offset_dims.iter().map(|&d| indices[d].clone());
        let mut read = Indices::new();
        for (d, (&dim, &size)) in dims.iter().zip(&gather.slice_sizes).enumerate() {
            let batching = gather.operand_batching_dims.iter().position(|&each| each == d);
            let mut index = match batching.map(|i| gather.start_indices_batching_dims[i]) {
                Some(paired) => {
                    batch[paired - usize::from(paired > gather.index_vector_dim)].clone()
                }
                None if gather.collapsed_slice_dims.contains(&d) => Affine::default(),
                None => offsets.next().expect("each other dimension has an offset"),
            };
            if let Some(component) = gather.start_index_map.iter().position(|&each| each == d) {
                let start = self.at(scope, operands[1 + component], &batch)?;
                let start = self.index_from(start);
                index = index.plus(&self.clamp(start, (dim - size.max(1)) as i64), 1);
            }
            read.push(index);
        }
        Ok(read)
    }

    /// One entry of a scatter's index vector.
    pub(super) fn start_component(
        &mut self,
        scope: Scope<'_>,
        starts: NodeId,
        batch: &[Affine],
        vector_dim: usize,
        component: usize,
    ) -> Attempt<Affine> {
        let mut indices: Indices = batch.iter().cloned().collect();
        if vector_dim < scope.graph[starts].shape.rank() {
            indices.insert(vector_dim, (component as i64).into());
        }
        let start = self.at(scope, starts, &indices)?;
        Ok(self.index_from(start))
    }

    /// An element of a constant inside a scalar graph, which has no buffers.
    fn look_up(&mut self, bytes: &[u8], ty: ElementType, position: &Affine) -> ExprId {
        let (low, high) = self.piece.range(position);
        let entries =
            (0..).zip(bytes.chunks(ty.byte_size())).filter(|(i, _)| (low..=high).contains(i));
        let chosen = entries.fold(None, |other, (i, entry)| {
            let entry = self.constant(xla_literal::Scalar::read(ty, entry), ty);
            let is_here =
                other.map(|_| self.expr(Expr::Inside(position.clone() - i, 1), ElementType::Pred));
            Some(self.select(is_here, entry, other.unwrap_or(entry)))
        });
        chosen.expect("the position is inside the constant")
    }

    /// One result of a node inside a scalar graph.
    fn part(
        &mut self,
        scope: Scope<'_>,
        whole: NodeId,
        part: usize,
        place: &Place,
    ) -> Attempt<ExprId> {
        let node = &scope.graph[whole];
        match &node.kind {
            Kind::Fold(fold) => {
                let indices = self.indices(place, node.dims())?;
                Ok(self.unrolled(scope, whole, fold, &indices)?[part])
            }
            Kind::Opaque(Opaque::While { condition, body, carried }) => {
                let key = (scope.number, whole);
                if !self.known_loops.contains_key(&key) {
                    let operands = node.operands.iter().map(|&x| self.scalar(scope, x));
                    let operands = operands.collect::<Attempt<_>>()?;
                    let repeat = self.scalar_loop(condition, body, *carried, operands)?;
                    self.known_loops.insert(key, repeat);
                }
                let repeat = self.known_loops[&key].clone();
                let ty = self.ty(repeat.first[part]);
                Ok(self.expr(Expr::Final(Box::new(repeat), part), ty))
            }
            _ => unreachable!("the import refuses other ops in scalar graphs"),
        }
    }

    fn scalar_loop(
        &mut self,
        condition: &Graph,
        body: &Graph,
        carried: usize,
        mut state: Vec<ExprId>,
    ) -> Attempt<Loop> {
        let (number, first) = (self.scopes, state[..carried].to_vec());
        for (position, value) in state[..carried].iter_mut().enumerate() {
            *value = self.expr(Expr::State(number, position), self.ty(*value));
        }
        Ok(Loop {
            number,
            first,
            condition: self.apply(condition, &state)?[0],
            next: self.apply(body, &state)?,
        })
    }
}
