//! Products and convolutions.

use xla_hlo::{BinaryOp, Convolution, Dot, ElementType};

use super::{Builder, Reach, Role, extent, halo};

const SUMMED: Role = Role::Reduced(BinaryOp::Add);

impl Builder<'_> {
    pub(super) fn dot(&mut self, dot: &Dot) {
        for (d, (&lhs, &rhs)) in dot.lhs_batch.iter().zip(&dot.rhs_batch).enumerate() {
            self.factor(Role::Free, [(0, lhs), (1, rhs), (2, d)]);
        }
        let mut next = dot.lhs_batch.len()..;
        for (side, named) in
            [[&dot.lhs_batch, &dot.lhs_contracting], [&dot.rhs_batch, &dot.rhs_contracting]]
                .iter()
                .enumerate()
        {
            let free = (0..self.shapes[side].rank())
                .filter(|d| !named.iter().any(|list| list.contains(d)));
            free.zip(&mut next).for_each(|(own, d)| self.factor(Role::Free, [(side, own), (2, d)]));
        }
        for (&lhs, &rhs) in dot.lhs_contracting.iter().zip(&dot.rhs_contracting) {
            self.factor(SUMMED, [(0, lhs), (1, rhs)]);
        }
    }

    pub(super) fn convolution(&mut self, convolution: &Convolution) {
        let Convolution { dims, window, feature_group_count, batch_group_count, .. } = convolution;
        let (batch, feature) = ((0, dims.input_batch), (0, dims.input_feature));
        let outputs = [(1, dims.kernel_output_feature), (2, dims.output_feature)];
        match *batch_group_count {
            1 => self.factor(Role::Free, [batch, (2, dims.output_batch)]),
            groups => self.factor_of_size(groups, Role::Free, [batch, outputs[0], outputs[1]]),
        }
        match *feature_group_count {
            1 => self.factor(SUMMED, [feature, (1, dims.kernel_input_feature)]),
            groups => self.factor_of_size(groups, Role::Free, [feature, outputs[0], outputs[1]]),
        }
        if feature_group_count * batch_group_count == 1 {
            self.factor(Role::Free, outputs);
        }
        // The outermost halos are zeros.
        let has_zero = self.shapes[0].element_type() != ElementType::F8E8M0FNU;
        for (w, (&input, &output)) in
            window.iter().zip(dims.input_spatial.iter().zip(&dims.output_spatial))
        {
            let places = [(0, input), (2, output)];
            let reach = Reach {
                dimension: input,
                sizes: places.map(|place| self.size(place)),
                start: w.padding_low.saturating_neg(),
                stride: w.stride,
                extent: extent(w),
            };
            self.factor(
                if w.base_dilation == 1 && has_zero { halo(reach) } else { Role::Whole },
                places,
            );
        }
    }
}
