//! Ops that run a closure on elements: reductions, windows, sorting and `map`.

use xla_hlo::{ComputationId, Module, Op, WindowDim};
use xla_shape::Shape;

use crate::{Operand, Value, Values, XlaBuilder};

impl<'b> Value<'b> {
    /// Removes `dimensions` by folding their elements with `combine`, from the scalar `initial`.
    #[track_caller]
    pub fn reduce(
        self,
        initial: impl Operand<'b>,
        dimensions: &[usize],
        combine: impl FnOnce(Self, Self) -> Self,
    ) -> Self {
        self.builder.reduce(self, initial.beside(self), dimensions, combine)
    }

    /// Folds each window with `combine`, from the scalar `initial`.
    #[track_caller]
    pub fn reduce_window(
        self,
        initial: impl Operand<'b>,
        window: &[WindowDim],
        combine: impl FnOnce(Self, Self) -> Self,
    ) -> Self {
        self.builder.reduce_window(self, initial.beside(self), window, combine)
    }

    /// An array of `initial`, with each element of `source` combined by `scatter` into the place
    /// that its window of this array selects. `select` says whether to keep the element selected so
    /// far over the next.
    #[track_caller]
    pub fn select_and_scatter(
        self,
        source: Self,
        initial: impl Operand<'b>,
        window: &[WindowDim],
        select: impl FnOnce(Self, Self) -> Self,
        scatter: impl FnOnce(Self, Self) -> Self,
    ) -> Self {
        let select =
            self.builder.on_elements("select", &[self, self], |pair| select(pair[0], pair[1]));
        let op = Op::SelectAndScatter {
            window: window.into(),
            select,
            scatter: self.builder.reducer(&[source], scatter),
        };
        self.builder.op(op, &[self, source, initial.beside(source)])
    }

    /// The `k` largest values along the last dimension, in descending order, and their `s32`
    /// indices.
    #[track_caller]
    pub fn top_k(self, k: usize) -> [Self; 2] {
        self.apply(Op::TopK { k, largest: true }).untuple()
    }
}

impl XlaBuilder {
    /// Reduces several arrays together. `combine` takes the accumulators, then the elements.
    #[track_caller]
    pub fn reduce<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        initial: V,
        dimensions: &[usize],
        combine: impl FnOnce(V, V) -> V,
    ) -> V {
        let inputs = inputs.into_values();
        let op =
            Op::Reduce { dimensions: dimensions.into(), reducer: self.reducer(&inputs, combine) };
        V::from_values(
            self.op(op, &[&inputs[..], &initial.into_values()].concat()).results(inputs.len()),
        )
    }

    /// Reduces the windows of several arrays together.
    #[track_caller]
    pub fn reduce_window<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        initial: V,
        window: &[WindowDim],
        combine: impl FnOnce(V, V) -> V,
    ) -> V {
        let inputs = inputs.into_values();
        let op =
            Op::ReduceWindow { window: window.into(), reducer: self.reducer(&inputs, combine) };
        V::from_values(
            self.op(op, &[&inputs[..], &initial.into_values()].concat()).results(inputs.len()),
        )
    }

    /// Sorts one or more arrays together along `dimension`, stably. `less` takes one element of
    /// each array, twice.
    #[track_caller]
    pub fn sort<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        dimension: usize,
        less: impl FnOnce(V, V) -> Value<'b>,
    ) -> V {
        let inputs = inputs.into_values();
        let comparator = self.on_elements(
            "less",
            &inputs.iter().flat_map(|&input| [input, input]).collect::<Vec<_>>(),
            |elements| {
                let (left, right) = elements.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
                less(V::from_values(left), V::from_values(right))
            },
        );
        V::from_values(self.op(Op::Sort { dimension, comparator }, &inputs).results(inputs.len()))
    }

    /// Applies a scalar module, such as a [`sub_builder`](Self::sub_builder)'s, to corresponding
    /// elements.
    #[track_caller]
    pub fn map<'b>(&'b self, inputs: &[Value<'b>], function: &Module) -> Value<'b> {
        self.op(Op::Map(self.import(function)), inputs)
    }

    /// Applies a closure on scalars to corresponding elements.
    #[track_caller]
    pub fn map_with<'b, V: Values<'b>>(
        &'b self,
        inputs: V,
        function: impl FnOnce(V) -> Value<'b>,
    ) -> Value<'b> {
        let inputs = inputs.into_values();
        self.op(
            Op::Map(
                self.on_elements("map", &inputs, |elements| function(V::from_values(elements))),
            ),
            &inputs,
        )
    }

    #[track_caller]
    pub(crate) fn reducer<'b, V: Values<'b>>(
        &'b self,
        inputs: &[Value<'b>],
        combine: impl FnOnce(V, V) -> V,
    ) -> ComputationId {
        self.on_elements("combine", &[inputs, inputs].concat(), |mut accumulators| {
            let elements = accumulators.split_off(inputs.len());
            match &combine(V::from_values(accumulators), V::from_values(elements)).into_values()[..]
            {
                &[result] => result,
                results => self.tuple(results),
            }
        })
    }

    /// A computation that takes one element of each of `arrays`.
    #[track_caller]
    fn on_elements<'b>(
        &'b self,
        name: &str,
        arrays: &[Value<'b>],
        body: impl FnOnce(Vec<Value<'b>>) -> Value<'b>,
    ) -> ComputationId {
        let closure = self.closure(
            name,
            &arrays.iter().map(|array| Shape::scalar(array.element_type())).collect::<Vec<_>>(),
            body,
        );
        if let Some(captured) = closure.captures.first() {
            self.fail(format!(
                "a closure on elements can use only constants from outside, but uses another {}",
                captured.shape()
            ));
        }
        closure.id
    }
}
