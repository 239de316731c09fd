//! The functions between a network's layers.

use std::f64::consts::FRAC_1_SQRT_2;

use xla_shape::ElementType;

use crate::Value;

impl Value<'_> {
    /// The greater of the value and 0. At 0 its slope is 0.
    #[track_caller]
    pub fn relu(self) -> Self {
        self.le(0).select(self.scalar_like(0), self)
    }

    /// `x * Φ(x)`, where `Φ` is the normal distribution. It is PyTorch's default.
    #[track_caller]
    pub fn gelu(self) -> Self {
        let x = self.widened();
        (0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())).narrowed_like(self)
    }

    /// [`gelu`](Self::gelu) by way of `tanh`. It is JAX's default, and GPT-2's.
    #[track_caller]
    pub fn gelu_tanh(self) -> Self {
        let (x, scale) = (self.widened(), (2.0 / std::f64::consts::PI).sqrt());
        (0.5 * x * (1.0 + (scale * (x + 0.044_715 * x * x * x)).tanh())).narrowed_like(self)
    }

    /// `x * logistic(x)`.
    #[track_caller]
    pub fn silu(self) -> Self {
        self * self.logistic()
    }

    /// A narrow float as `f32`, so that a formula of several steps neither overflows nor rounds at each.
    #[track_caller]
    pub(crate) fn widened(self) -> Self {
        let ty = self.element_type();
        if ty.is_float() && ty.bit_width() < 32 { self.convert(ElementType::F32) } else { self }
    }

    /// The reverse, for a result of the formula on `original`.
    #[track_caller]
    pub(crate) fn narrowed_like(self, original: Self) -> Self {
        let ty = original.element_type();
        self.builder.emit(&[self], |e, ids| e.convert(ids[0], ty))
    }
}
