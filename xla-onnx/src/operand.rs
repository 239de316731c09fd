//! A value of a graph, while that is being translated.

use xla_builder::{ArrayShape, Dims, Literal, Value, XlaBuilder};

use crate::tensor::shape_of;

/// What is known of one value of the graph. It has a `value`, or is `known`, or both.
#[derive(Clone)]
pub(crate) struct Tensor<'b> {
    pub shape: ArrayShape,
    pub value: Option<Value<'b>>,
    pub known: Option<Literal>,
    /// The same with its second dimension last, if that is how it was computed. Convolutions are quickest so.
    pub channels_last: Option<Value<'b>>,
}

impl<'b> Tensor<'b> {
    pub fn of(value: Value<'b>) -> Self {
        let shape = value.shape().as_array().expect("operators give arrays").clone();
        Self { shape, value: Some(value), known: None, channels_last: None }
    }

    pub fn of_known(array: Literal) -> Self {
        Self {
            shape: shape_of(&array).clone(),
            value: None,
            known: Some(array),
            channels_last: None,
        }
    }

    pub fn of_channels_last(value: Value<'b>) -> Self {
        let rank = value.rank();
        if rank < 3 {
            return Self::of(value);
        }
        let order: Dims = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
        Self { channels_last: Some(value), ..Self::of(value.transpose(&order)) }
    }

    pub fn knowing(self, known: Option<Literal>) -> Self {
        Self { known, ..self }
    }

    pub fn value(&self, b: &'b XlaBuilder) -> Value<'b> {
        match (self.value, &self.known) {
            (Some(value), _) => value,
            (None, Some(known)) => b.constant(known.clone()),
            (None, None) => {
                b.fail("it needs a value while importing that is only known at run time")
            }
        }
    }

    /// Raised to `rank` dimensions, of which the second comes last.
    pub fn with_channels_last(&self, b: &'b XlaBuilder, rank: usize) -> Value<'b> {
        if let Some(value) = self.channels_last.filter(|_| self.shape.rank() == rank) {
            return value;
        }
        if self.shape.is_scalar() || rank < 3 {
            return self.value(b);
        }
        let order: Dims = [0].into_iter().chain(2..rank).chain([1]).collect();
        crate::ops::with_rank(self.value(b), rank).transpose(&order)
    }

    /// For another builder, which cannot use this one's values.
    pub fn detached<'other>(&self) -> Tensor<'other> {
        Tensor {
            shape: self.shape.clone(),
            value: None,
            known: self.known.clone(),
            channels_last: None,
        }
    }
}
