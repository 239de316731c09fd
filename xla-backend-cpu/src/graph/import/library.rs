//! Picks a library kernel for an op, where one beats a generated loop.

use std::sync::Arc;

use xla_hlo::{Convolution, Op, PadDim, WindowDim};
use xla_shape::{ArrayShape, ElementType};

use super::{Importer, Setting};
use crate::graph::{Fold, Kind, NodeId, Opaque};
use crate::library::{self, Kernel};
use crate::routine::Routine;
use crate::{Result, unsupported};

impl Importer<'_> {
    pub(super) fn convolution(
        &mut self,
        convolution: &Arc<Convolution>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> Result<NodeId> {
        let groups = convolution.feature_group_count * convolution.batch_group_count;
        // With one output for each group, as in a depthwise convolution, there is no matrix product.
        let outputs_per_group = shape.dims()[convolution.dims.output_feature] / groups;
        let is_dilated = convolution.window.iter().any(|dim| dim.base_dilation > 1);
        let has_few_outputs = outputs_per_group <= 2 && (groups > 1 || !is_dilated);
        let weights = self.in_place(operands[1], &|_| false);
        if has_few_outputs
            && groups == 1
            && let Some(filtered) = self.filter(convolution, operands, shape)
        {
            return Ok(filtered);
        } else if !has_few_outputs
            && self.setting == Setting::Buffers
            && let Some(kernel) = library::convolution(
                convolution,
                &self.graph[operands[0]].shape,
                &weights.view,
                shape,
                self.context,
            )
        {
            return Ok(self.call(
                "convolution",
                kernel,
                &[operands[0], weights.source],
                std::slice::from_ref(shape),
            )?[0]);
        }
        let (convolution, kernel) = self.with_features_last(convolution, operands[1], shape);
        Ok(self.add(
            Kind::Fold(Fold::Convolution(convolution)),
            &[operands[0], kernel],
            shape.clone(),
        ))
    }

    /// A generated convolution's lanes run along the result's last dimension. If that has the features, as the kernel's
    /// last does not, turning the kernel once spares a gather for each tap at each position.
    fn with_features_last(
        &mut self,
        convolution: &Arc<Convolution>,
        kernel: NodeId,
        result: &ArrayShape,
    ) -> (Arc<Convolution>, NodeId) {
        const LEAST_POSITIONS: usize = 4;
        let (own, last) = (&convolution.dims, result.rank() - 1);
        if self.setting != Setting::Buffers
            || own.output_feature != last
            || own.kernel_output_feature == last
            || result.element_count() < LEAST_POSITIONS * result.dims()[last]
        {
            return (Arc::clone(convolution), kernel);
        }
        let order =
            [&own.kernel_spatial[..], &[own.kernel_input_feature, own.kernel_output_feature]];
        let mut turned = Convolution::clone(convolution);
        turned.dims.kernel_spatial = (0..last - 1).collect();
        (turned.dims.kernel_input_feature, turned.dims.kernel_output_feature) = (last - 1, last);
        (turned.into(), self.transpose(kernel, &order.concat()))
    }

    /// A generated convolution whose padding is stored first, so that its loops test nothing. That is
    /// worth it for a long window, and not for padding that is mostly unread.
    fn filter(
        &mut self,
        convolution: &Convolution,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> Option<NodeId> {
        const LEAST_TAPS: usize = 10;
        let (input, mut unpadded) = (self.graph[operands[0]].shape.clone(), convolution.clone());
        let (mut padding, mut dims) =
            (vec![PadDim::default(); input.rank()], input.dims().to_vec());
        for (dim, &d) in convolution.window.iter().zip(&convolution.dims.input_spatial) {
            padding[d] = PadDim { low: dim.padding_low, high: dim.padding_high, interior: 0 };
            dims[d] = dims[d].checked_add_signed(
                dim.padding_low.checked_add(dim.padding_high)?.try_into().ok()?,
            )?;
        }
        let padded = ArrayShape::new(input.element_type(), &dims).ok()?;
        let taps = self.graph[operands[1]].count();
        let is_modest =
            padded.element_count() / 16 <= input.element_count() + shape.element_count() + taps;
        if self.setting != Setting::Buffers
            // It has no zero to pad with.
            || input.element_type() == ElementType::F8E8M0FNU
            || taps < LEAST_TAPS
            || padded == input
            || !is_modest
            || input.element_count() == 0
        {
            return None;
        }
        unpadded.window = convolution
            .window
            .iter()
            .map(|&dim| WindowDim { padding_low: 0, padding_high: 0, ..dim })
            .collect();
        let zero =
            self.splat(&ArrayShape::scalar(input.element_type()), xla_literal::Scalar::Signed(0));
        let padded = self.add(Kind::Pad(padding.into()), &[operands[0], zero], padded);
        Some(self.add(
            Kind::Fold(Fold::Convolution(Arc::new(unpadded))),
            &[padded, operands[1]],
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
}

/// A type that the library can order, and that holds every value of `ty`.
pub(super) fn sortable(ty: ElementType) -> ElementType {
    match ty.bit_width() {
        ..=8 if ty.is_float() => ElementType::F32,
        2 | 4 => ElementType::S8,
        _ => ty,
    }
}
