//! From gradients to the next parameters.

use xla_builder::{ElementType, Value};

/// A rule for updating parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    pub(crate) learning_rate: f64,
    momentum: f64,
    /// Adam's decay of the mean squares, and what is added to their root.
    adaptive: Option<(f64, f64)>,
    weight_decay: f64,
    most_norm: Option<f64>,
}

impl Optimizer {
    /// Gradient descent, with no momentum.
    pub fn sgd(learning_rate: f64) -> Self {
        Self { learning_rate, momentum: 0.0, adaptive: None, weight_decay: 0.0, most_norm: None }
    }

    /// AdamW with PyTorch's defaults: decays of 0.9 and 0.999, an epsilon of 1e-8, and a weight decay of 0.01.
    pub fn adamw(learning_rate: f64) -> Self {
        Self {
            momentum: 0.9,
            adaptive: Some((0.999, 1e-8)),
            weight_decay: 0.01,
            ..Self::sgd(learning_rate)
        }
    }

    /// Sets the momentum, which for AdamW is the decay of the mean gradient.
    #[must_use]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets AdamW's decay of the mean square, and its epsilon. It makes gradient descent into Adam.
    #[must_use]
    pub fn with_squares(self, decay: f64, epsilon: f64) -> Self {
        Self { adaptive: Some((decay, epsilon)), ..self }
    }

    /// Each step also takes this times the learning rate off every parameter, as a share of it.
    #[must_use]
    pub fn with_weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Scales the gradients down, all together, if their norm is above this.
    #[must_use]
    pub fn with_clipping(self, most_norm: f64) -> Self {
        Self { most_norm: Some(most_norm), ..self }
    }

    /// How many arrays it keeps for each parameter, that one included.
    pub(crate) fn arrays(&self) -> usize {
        if self.adaptive.is_some() { 3 } else { 1 + usize::from(self.momentum != 0.0) }
    }

    /// The next `state`, which has each parameter's arrays in turn. `number` counts the steps before this one.
    pub(crate) fn update<'b>(
        &self,
        state: &[Value<'b>],
        gradients: &[Value<'b>],
        rate: Value<'b>,
        number: Value<'b>,
    ) -> Vec<Value<'b>> {
        let scale = self.most_norm.map(|most| {
            let squares =
                gradients.iter().map(|&g| (g * g).reshape_inferring(&[-1]).reduce_sum(&[0]));
            (most / squares.fold(rate.scalar_like(0), |sum, own| sum + own).sqrt()).min(1)
        });
        let count = number.convert(ElementType::F64) + 1.0;
        let unbiased = |decay: f64| {
            (1.0 / (1.0 - count.scalar_like(decay).pow(count))).convert(ElementType::F32)
        };
        let corrections = self.adaptive.map(|(decay, _)| [self.momentum, decay].map(unbiased));
        let each = |(own, &g): (&[Value<'b>], &Value<'b>)| {
            let (g, momentum) = (scale.map_or(g, |scale| g * scale), self.momentum);
            let (direction, kept) = match (self.adaptive.zip(corrections), own) {
                (Some(((decay, epsilon), [first, second])), &[_, mean, square]) => {
                    let (mean, square) = (
                        momentum * mean + (1.0 - momentum) * g,
                        decay * square + (1.0 - decay) * g * g,
                    );
                    (mean * first / ((square * second).sqrt() + epsilon), vec![mean, square])
                }
                (_, &[_, velocity]) => {
                    let velocity = momentum * velocity + g;
                    (velocity, vec![velocity])
                }
                _ => (g, Vec::new()),
            };
            [vec![own[0] * (1.0 - rate * self.weight_decay) - rate * direction], kept].concat()
        };
        state.chunks(self.arrays()).zip(gradients).flat_map(each).collect()
    }
}
