//! Turns HLO into a [`Graph`]: calls are inlined and tuples dissolve. Nothing here knows the device.

mod algorithms;
mod control;
mod extremes;
mod folds;
mod indices;
mod lapack;
mod linalg;
mod short_loops;
mod small;
mod sort;
mod updates;

use std::cell::LazyCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use xla_hlo::{Axis, BinaryOp, Computation, ComputationId, Instr, InstrId, Metadata, Module, Op};
use xla_literal::Scalar;
use xla_service::Compilation;
use xla_shape::{ArrayShape, Shape};

use super::edit::{array, nothing};
use super::{Edit, ElementOp, Fold, Graph, Kind, NodeId, Opaque};
use crate::routine::Routine;
use crate::{Result, unsupported};

/// Inlining can multiply a module's size. Past this many nodes in one graph, it is refused.
const MOST_NODES: usize = 20_000_000;

/// The entry computation, with a parameter and a result for each leaf of its signature.
pub(crate) fn import(module: &Module, compilation: &Compilation<'_>) -> Result<Graph> {
    let (graph, metadata) = Default::default();
    let mut importer = Importer { module, compilation, setting: Setting::Buffers, graph, metadata };
    let entry = module.entry();
    let arguments: Vec<_> =
        entry.parameters().iter().map(|&id| importer.parameters(&entry[id].shape)).collect();
    let result = importer.inline(entry, &arguments)?;
    Ok(importer.finish(result.leaves()))
}

/// An HLO value. A token is a leaf that holds no data.
#[derive(Clone)]
enum Tree {
    Leaf(NodeId),
    Tuple(Rc<[Tree]>),
}

/// Where a graph will run.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Buffers,
    /// Inside another graph's kernel, as a reducer does, where there are only registers.
    Registers,
}

struct Importer<'a> {
    module: &'a Module,
    compilation: &'a Compilation<'a>,
    setting: Setting,
    graph: Graph,
    /// That of the instruction being imported.
    metadata: Metadata,
}

impl Edit for Importer<'_> {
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

impl Importer<'_> {
    fn nested(&self, setting: Setting) -> Self {
        Self { setting, graph: Graph::default(), metadata: Metadata::default(), ..*self }
    }

    fn finish(self, results: Vec<NodeId>) -> Graph {
        Graph { results, ..self.graph }
    }

    /// A computation of scalars, such as a reducer.
    fn scalar_graph(&self, id: ComputationId) -> Result<Graph> {
        let (mut importer, callee) = (self.nested(Setting::Registers), &self.module[id]);
        let arguments: Vec<_> =
            callee.parameters().iter().map(|&id| importer.parameters(&callee[id].shape)).collect();
        let result = importer.inline(callee, &arguments)?;
        Ok(importer.finish(result.leaves()))
    }

    fn inline(&mut self, computation: &Computation, arguments: &[Tree]) -> Result<Tree> {
        let mut values: Vec<Tree> = Vec::with_capacity(computation.len());
        let reads = LazyCell::new(|| elements_read(computation));
        for (id, instr) in computation.iter() {
            if self.graph.nodes.len() > MOST_NODES {
                return Err(unsupported(
                    "call",
                    format!("inlining makes over {MOST_NODES} operations"),
                ));
            }
            self.metadata = instr.metadata.clone();
            let operands: smallvec::SmallVec<[Tree; 4]> =
                instr.operands.iter().map(|id| values[id.index()].clone()).collect();
            let is_read =
                |element| reads.contains(&(id, None)) || reads.contains(&(id, Some(element)));
            values.push(self.instruction(computation, instr, &operands, arguments, &is_read)?);
        }
        Ok(values.swap_remove(computation.root().index()))
    }

    /// `is_read` tells which elements of its result are.
    fn instruction(
        &mut self,
        computation: &Computation,
        instr: &Instr,
        operands: &[Tree],
        arguments: &[Tree],
        is_read: &dyn Fn(usize) -> bool,
    ) -> Result<Tree> {
        let leaves = || operands.iter().flat_map(Tree::leaves).collect::<Vec<_>>();
        let shape_of = |&operand: &InstrId| computation[operand].shape.clone();
        let devices = self.module.devices();
        let routine = match &instr.op {
            Op::Parameter { index, .. } => return Ok(arguments[*index].clone()),
            Op::Tuple => return Ok(Tree::Tuple(operands.into())),
            Op::GetTupleElement(index) => return Ok(operands[0].element(*index)),
            Op::Copy | Op::OptimizationBarrier | Op::AddDependency => {
                return Ok(operands[0].clone());
            }
            Op::AfterAll => return Ok(Tree::Leaf(self.add(Kind::Splat(0), &[], nothing()))),
            Op::Call(callee) | Op::Fusion { callee, .. } => {
                return self.inline(&self.module[*callee], operands);
            }
            Op::While { condition, body } => {
                return self.repeat(*condition, *body, &operands[0], &instr.shape);
            }
            Op::Conditional(branches) => return self.conditional(branches, operands, &instr.shape),
            Op::Infeed(shape) => Routine::Infeed(shape.clone()),
            Op::Outfeed => Routine::Outfeed(shape_of(&instr.operands[0])),
            Op::ReplicaId => Routine::DeviceId(Axis::new(devices.partitions, devices.replicas)),
            Op::PartitionId => Routine::DeviceId(Axis::new(1, devices.partitions)),
            op @ Op::CustomCall(_) if let Some(exchange) = op.as_exchange() => Routine::Exchange(
                Arc::new((exchange, self.graph[operands[0].leaf()].shape.clone())),
            ),
            Op::CustomCall(call) if !instr.op.is_fma() => {
                // A function that the user registered goes before ours.
                if self.compilation.custom_call(&call.target).is_err()
                    && let Some(results) =
                        self.lapack(call, &leaves(), &leaf_shapes(&instr.shape), is_read)?
                {
                    return Ok(Tree::assemble(&instr.shape, &mut results.into_iter()));
                }
                Routine::custom(
                    call,
                    instr.operands.iter().map(shape_of).collect(),
                    self.compilation,
                )?
            }
            // These are taken to have no effect, so each is named.
            Op::Constant(_)
            | Op::Iota { .. }
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Clamp
            | Op::Convert(_)
            | Op::BitcastConvert(_)
            | Op::ReducePrecision { .. }
            | Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Reverse(_)
            | Op::Slice(_)
            | Op::DynamicSlice(_)
            | Op::DynamicUpdateSlice
            | Op::Concatenate(_)
            | Op::Pad(_)
            | Op::Gather(_)
            | Op::Scatter(_)
            | Op::Dot(_)
            | Op::Convolution(_)
            | Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::SelectAndScatter { .. }
            | Op::Sort { .. }
            | Op::TopK { .. }
            | Op::Fft { .. }
            | Op::Cholesky { .. }
            | Op::TriangularSolve(_)
            | Op::BatchNorm(_)
            | Op::Rng { .. }
            | Op::RngBitGenerator { .. }
            | Op::Map(_)
            | Op::CustomCall(_)
            | Op::GetDimensionSize(_)
            | Op::Collective(_) => {
                let operands: smallvec::SmallVec<[NodeId; 4]> =
                    operands.iter().map(Tree::leaf).collect();
                return self.array_op(instr, &operands);
            }
        };
        let parts = self.opaque(
            instr.op.name(),
            Opaque::Routine(routine),
            &leaves(),
            &leaf_shapes(&instr.shape),
        )?;
        Ok(Tree::assemble(&instr.shape, &mut parts.into_iter()))
    }

    /// An op whose operands are all arrays.
    fn array_op(&mut self, instr: &Instr, operands: &[NodeId]) -> Result<Tree> {
        let results = match &instr.shape {
            Shape::Array(shape) if shape.element_count() == 0 => {
                vec![self.splat(shape, Scalar::Pred(false))]
            }
            Shape::Array(shape) => match self.simple_op(&instr.op, operands, shape)? {
                Some(node) => return Ok(Tree::Leaf(node)),
                None => self.compound_op(&instr.op, operands, std::slice::from_ref(shape))?,
            },
            tuple => {
                let shapes = leaf_shapes(tuple);
                match shapes.iter().all(|shape| shape.element_count() == 0) {
                    true => {
                        shapes.iter().map(|shape| self.splat(shape, Scalar::Pred(false))).collect()
                    }
                    false => self.compound_op(&instr.op, operands, &shapes)?,
                }
            }
        };
        Ok(Tree::assemble(&instr.shape, &mut results.into_iter()))
    }

    /// Elementwise ops and views.
    fn simple_op(
        &mut self,
        op: &Op,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> Result<Option<NodeId>> {
        let ty = shape.element_type();
        let kind = match op {
            Op::Constant(literal) => match literal.bytes().split_at(ty.byte_size()) {
                (first, rest) if literal.bytes()[..rest.len()] == *rest => {
                    Kind::Splat(super::bits_of(first))
                }
                _ => Kind::Constant(literal.shared_bytes()),
            },
            Op::Iota { dimension, .. } => Kind::Iota(*dimension),
            Op::Unary(op) => Kind::Element(ElementOp::Unary(*op)),
            Op::Binary(op) => Kind::Element(ElementOp::Binary(*op)),
            Op::Compare(comparison) => Kind::Element(ElementOp::Compare(*comparison)),
            &Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                Kind::Element(ElementOp::ReducePrecision { exponent_bits, mantissa_bits })
            }
            op if op.is_fma() => Kind::Element(ElementOp::MulAdd),
            Op::Select => return Ok(Some(self.element(ElementOp::Select, operands, shape))),
            Op::Clamp => {
                let raised = self.element(
                    ElementOp::Binary(BinaryOp::Maximum),
                    &[operands[1], operands[0]],
                    shape,
                );
                return Ok(Some(self.element(
                    ElementOp::Binary(BinaryOp::Minimum),
                    &[raised, operands[2]],
                    shape,
                )));
            }
            Op::Convert(_) => return Ok(Some(self.convert(operands[0], ty))),
            Op::BitcastConvert(_) => return self.bitcast(operands[0], shape).map(Some),
            Op::Reshape(dims) => return Ok(Some(self.reshape(operands[0], dims))),
            Op::Transpose(permutation) => {
                return Ok(Some(self.transpose(operands[0], permutation)));
            }
            Op::Broadcast { dimensions, .. } => {
                return Ok(Some(self.broadcast(operands[0], dimensions, shape.dims())));
            }
            Op::DynamicUpdateSlice => return Ok(Some(self.update(operands))),
            Op::Map(callee) => Kind::Map(Arc::new(self.scalar_graph(*callee)?)),
            Op::Reverse(dimensions) => Kind::Reverse(dimensions.clone()),
            Op::Slice(ranges) => Kind::Slice(Arc::clone(ranges)),
            Op::DynamicSlice(_) => Kind::DynamicSlice,
            Op::Concatenate(dimension) => {
                let ends = operands.iter().scan(0, |end, &operand| {
                    *end += self.graph[operand].dims()[*dimension] as i64;
                    Some(*end)
                });
                Kind::Concatenate(*dimension, ends.collect())
            }
            Op::Dot(dot) => Kind::Fold(Fold::Dot(Arc::clone(dot))),
            Op::Convolution(convolution) => Kind::Fold(Fold::Convolution(Arc::clone(convolution))),
            Op::Pad(padding) => Kind::Pad(Arc::clone(padding)),
            Op::Gather(gather) => return Ok(Some(self.gather(gather, operands, shape))),
            _ => return Ok(None),
        };
        let operands = if matches!(kind, Kind::Splat(_)) { &[] } else { operands };
        Ok(Some(self.add(kind, operands, shape.clone())))
    }

    fn compound_op(
        &mut self,
        op: &Op,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        match op {
            Op::Reduce { dimensions, reducer } => {
                self.reduce(dimensions, *reducer, operands, shapes)
            }
            Op::ReduceWindow { window, reducer } => {
                self.reduce_window(window, *reducer, operands, shapes)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                self.select_and_scatter(window, *select, *scatter, operands)
            }
            Op::Scatter(scatter) => self.scatter(scatter, operands, shapes),
            Op::Cholesky { lower } => Ok(vec![self.cholesky(operands[0], *lower)?]),
            Op::TriangularSolve(solve) => Ok(vec![self.triangular_solve(*solve, operands)?]),
            Op::Sort { dimension, comparator } => {
                self.sort(*dimension, *comparator, operands, shapes)
            }
            &Op::TopK { k, largest } => self.top_k(k, largest, operands[0], shapes),
            Op::Fft { kind, lengths } => {
                Ok(vec![self.fft(*kind, lengths, operands[0], &shapes[0])?])
            }
            _ => Err(unsupported(op.name(), "it should have been expanded before the backend")),
        }
    }

    fn opaque(
        &mut self,
        name: &'static str,
        opaque: Opaque,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        if self.setting == Setting::Registers {
            return Err(unsupported(
                name,
                "it is inside a computation that is applied to each element",
            ));
        }
        Ok(self.add_many(Kind::Opaque(opaque), operands, shapes))
    }

    fn parameter(&mut self, shape: ArrayShape) -> NodeId {
        let id = self.add(Kind::Parameter(self.graph.parameters.len()), &[], shape);
        self.graph.parameters.push(id);
        id
    }

    fn parameters(&mut self, shape: &Shape) -> Tree {
        let leaves: Vec<_> =
            leaf_shapes(shape).into_iter().map(|leaf| self.parameter(leaf)).collect();
        Tree::assemble(shape, &mut leaves.into_iter())
    }

    fn bitcast(&mut self, x: NodeId, shape: &ArrayShape) -> Result<NodeId> {
        let (from, to) = (self.graph[x].ty(), shape.element_type());
        if from == to
            || (from.bit_width() == to.bit_width() && !from.is_complex() && !to.is_complex())
        {
            return Ok(self.retype(ElementOp::Bitcast, x, to));
        }
        Ok(self.opaque(
            "bitcast-convert",
            Opaque::Reinterpret,
            &[x],
            std::slice::from_ref(shape),
        )?[0])
    }
}

impl Tree {
    fn assemble(shape: &Shape, leaves: &mut dyn Iterator<Item = NodeId>) -> Self {
        match shape.as_tuple() {
            Some(elements) => {
                Self::Tuple(elements.iter().map(|each| Self::assemble(each, leaves)).collect())
            }
            None => Self::Leaf(leaves.next().expect("there is a node for each leaf")),
        }
    }

    fn leaves(&self) -> Vec<NodeId> {
        match self {
            Self::Leaf(id) => vec![*id],
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
        }
    }

    fn leaf(&self) -> NodeId {
        let Self::Leaf(id) = self else { unreachable!("the verifier saw an array here") };
        *id
    }

    fn element(&self, index: usize) -> Self {
        let Self::Tuple(elements) = self else { unreachable!("the verifier saw a tuple here") };
        elements[index].clone()
    }
}

/// Each custom call that is read, with the element of it that is, or `None` for the whole.
fn elements_read(computation: &Computation) -> FxHashSet<(InstrId, Option<usize>)> {
    let reads = computation.iter().flat_map(|(_, instr)| {
        let element = if let Op::GetTupleElement(index) = instr.op { Some(index) } else { None };
        instr.operands.iter().map(move |&operand| (operand, element))
    });
    let reads = reads.chain([(computation.root(), None)]);
    reads.filter(|&(id, _)| matches!(computation[id].op, Op::CustomCall(_))).collect()
}

fn leaf_shapes(shape: &Shape) -> Vec<ArrayShape> {
    shape
        .leaves()
        .into_iter()
        .map(|(_, leaf)| leaf.as_array().cloned().unwrap_or_else(nothing))
        .collect()
}
