//! Picks a library kernel for an op, where one beats a generated loop.

use std::sync::Arc;

use xla_hlo::{Convolution, Dot, Op};
use xla_shape::{ArrayShape, ElementType};

use super::{Importer, Setting};
use crate::graph::{ElementOp, Fold, Kind, NodeId, Opaque};
use crate::library::{self, Kernel, View};
use crate::routine::Routine;
use crate::{Result, unsupported};

/// Up to this many multiplications for each matrix, packing costs more than it saves.
const SMALL_PRODUCT: usize = 2048;
/// The same, when one side is a vector, so that no element of the other is used twice.
const SMALL_MATRIX_VECTOR_PRODUCT: usize = 1 << 15;
/// The same, when a generated loop can read vectors from the right operand's rows as they lie.
const SMALL_DENSE_PRODUCT: usize = 1 << 18;
/// Such an operand must fit in the second-level cache.
const UNPACKED_BYTES: usize = 256 << 10;
/// A sum this short is bound by writing its result.
const SHORT_SUM: usize = 4;
/// How many transposes, slices and reshapes an operand is followed through.
const VIEW_DEPTH: usize = 8;

impl Importer<'_> {
    pub(super) fn dot(
        &mut self,
        dot: &Arc<Dot>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> Result<NodeId> {
        let [lhs, rhs] = [0, 1].map(|side| &self.graph[operands[side]]);
        let size = |dims: &[usize]| dims.iter().map(|&d| lhs.dims()[d]).product::<usize>();
        let (batches, depth) = (size(&dot.lhs_batch), size(&dot.lhs_contracting));
        if depth > SHORT_SUM && self.setting == Setting::Buffers {
            let [rows, columns] = [lhs, rhs].map(|side| side.count() / batches / depth);
            let ty = shape.element_type();
            let is_plain = matches!(ty, ElementType::F32 | ElementType::F64)
                && [lhs.ty(), rhs.ty()] == [ty; 2];
            let last_free = (0..rhs.shape.rank())
                .rfind(|d| !dot.rhs_batch.contains(d) && !dot.rhs_contracting.contains(d));
            let [(lhs, lhs_view), (rhs, rhs_view)] =
                [0, 1].map(|side| self.in_place(operands[side]));
            let has_dense_rows = last_free.is_some_and(|d| rhs_view.strides[d] == 1);
            let limit = if rows.min(columns) == 1 {
                SMALL_MATRIX_VECTOR_PRODUCT
            } else if is_plain
                && has_dense_rows
                && depth * columns * ty.byte_size() <= UNPACKED_BYTES
            {
                SMALL_DENSE_PRODUCT
            } else {
                SMALL_PRODUCT
            };
            if (rows * columns).saturating_mul(depth) > limit {
                let wide = [(lhs, lhs_view), (rhs, rhs_view)];
                let narrow = wide.clone().map(|(id, view)| self.before_widening(id, view));
                for [(lhs, lhs_view), (rhs, rhs_view)] in [narrow, wide] {
                    let result = View::dense(shape);
                    if let Some(kernel) =
                        library::dot(dot, &lhs_view, &rhs_view, &result, self.context)
                    {
                        return Ok(self.call(
                            "dot",
                            kernel,
                            &[lhs, rhs],
                            std::slice::from_ref(shape),
                        )?[0]);
                    }
                }
            }
        }
        Ok(self.add(Kind::Fold(Fold::Dot(Arc::clone(dot))), operands, shape.clone()))
    }

    pub(super) fn convolution(
        &mut self,
        convolution: &Arc<Convolution>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> Result<NodeId> {
        let groups = convolution.feature_group_count * convolution.batch_group_count;
        // With one output for each group, as in a depthwise convolution, there is no matrix product.
        let outputs_per_group = shape.dims()[convolution.dims.output_feature] / groups;
        let is_depthwise = outputs_per_group <= 2 && groups > 1;
        let (weights, view) = self.in_place(operands[1]);
        if !is_depthwise
            && self.setting == Setting::Buffers
            && let Some(kernel) = library::convolution(
                convolution,
                &self.graph[operands[0]].shape,
                &view,
                shape,
                self.context,
            )
        {
            return Ok(self.call(
                "convolution",
                kernel,
                &[operands[0], weights],
                std::slice::from_ref(shape),
            )?[0]);
        }
        Ok(self.add(
            Kind::Fold(Fold::Convolution(Arc::clone(convolution))),
            operands,
            shape.clone(),
        ))
    }

    /// The ops that only the library has. Types that it lacks are widened around the call.
    pub(super) fn library_op(
        &mut self,
        op: &Op,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        let ty = self.graph[operands[0]].ty();
        let wide = match op {
            Op::TopK { .. } => sortable(ty),
            _ if ty.bit_width() < 32 => ElementType::F32,
            _ => ty,
        };
        if self.graph[operands[0]].count() == 0 {
            return Ok(shapes
                .iter()
                .map(|shape| self.splat(shape, xla_literal::Scalar::Signed(0)))
                .collect());
        }
        let operands: Vec<_> = operands.iter().map(|&x| self.convert(x, wide)).collect();
        let mut results = shapes.to_vec();
        if wide != ty {
            results[0] = shapes[0].with_element_type(wide);
        }
        let (shape, context) =
            (|position: usize| &self.graph[operands[position]].shape, self.context);
        let kernel = match op {
            Op::TopK { k, largest } => library::top_k(shape(0), *k, *largest, context),
            Op::Fft { kind, lengths } => library::fft(*kind, lengths, shape(0), &results[0]),
            Op::Cholesky { lower } => library::cholesky(shape(0), *lower),
            Op::TriangularSolve(solve) => {
                library::triangular_solve(*solve, shape(0), shape(1), context)
            }
            _ => None,
        };
        let kernel = kernel.ok_or_else(|| {
            unsupported(op.name(), format!("there is no kernel for {}", shape(0)))
        })?;
        let parts = self.call(op.name(), kernel, &operands, &results)?;
        Ok(parts
            .into_iter()
            .zip(shapes)
            .map(|(part, shape)| self.convert(part, shape.element_type()))
            .collect())
    }

    pub(super) fn call(
        &mut self,
        name: &'static str,
        kernel: Box<dyn Kernel>,
        operands: &[NodeId],
        shapes: &[ArrayShape],
    ) -> Result<Vec<NodeId>> {
        self.opaque(name, Opaque::Routine(Routine::Library(kernel.into())), operands, shapes)
    }

    /// An operand before a conversion that a product makes by itself, as it packs. JAX writes one for
    /// operands of two types, such as `u8` and `s8`.
    fn before_widening(&self, id: NodeId, view: View) -> (NodeId, View) {
        use ElementType::*;
        let node = &self.graph[id];
        if let (Kind::Element(ElementOp::Convert), &[narrow]) = (&node.kind, &node.operands[..])
            && let (element_type @ (F16 | BF16), F32) | (element_type @ (U8 | S8 | S16), S32) =
                (self.graph[narrow].ty(), node.ty())
        {
            return (narrow, View { element_type, ..view });
        }
        (id, view)
    }

    /// The array behind an operand's views, and how to walk it.
    fn in_place(&self, id: NodeId) -> (NodeId, View) {
        let walk = self.graph.strided(id, VIEW_DEPTH);
        let strides = walk.strides.iter().map(|&stride| stride as isize).collect();
        (walk.source, View { strides, offset: walk.offset, ..View::dense(&self.graph[id].shape) })
    }
}

/// A type that the library can order, and that holds every value of `ty`.
pub(super) fn sortable(ty: ElementType) -> ElementType {
    match ty.bit_width() {
        ..=8 if ty.is_float() => ElementType::F32,
        2 | 4 => ElementType::S8,
        _ => ty,
    }
}
