//! Decides how each convolution runs: as matrix products in the library, or as a generated loop.

use std::sync::Arc;

use xla_hlo::{Convolution, PadDim, WindowDim};
use xla_shape::{ArrayShape, ElementType};

use super::Selector;
use crate::graph::{Edit, Fold, Kind, NodeId};
use crate::library;

impl Selector<'_> {
    pub(super) fn convolution(
        &mut self,
        convolution: &Arc<Convolution>,
        operands: &[NodeId],
        shape: &ArrayShape,
    ) -> NodeId {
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
            return filtered;
        } else if !has_few_outputs
            && let Some(kernel) = library::convolution(
                convolution,
                &self.graph[operands[0]].shape,
                &weights.view,
                shape,
                self.context,
            )
        {
            return self.call(kernel, &[operands[0], weights.source], shape);
        }
        let (convolution, kernel) = self.with_features_last(convolution, operands[1], shape);
        self.add(Kind::Fold(Fold::Convolution(convolution)), &[operands[0], kernel], shape.clone())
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
        if own.output_feature != last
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
        // That type has no zero to pad with.
        if input.element_type() == ElementType::F8E8M0FNU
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
}
