//! What a network is given while it is traced: its parameters, by name, and keys.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use xla_builder::ElementType::F32;
use xla_builder::{Value, XlaBuilder};

use crate::Key;

/// A new parameter's first value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// This number throughout.
    Constant(f64),
    /// Normal, with this standard deviation.
    Normal(f64),
    /// Uniform, within this distance of 0.
    Uniform(f64),
    /// Normal, with a variance of 1 over the inputs of one output. The outputs are along the last dimension.
    LeCun,
    /// The same with twice the variance, which suits `relu`.
    He,
}

impl Init {
    pub(crate) fn draw<'b>(self, b: &'b XlaBuilder, key: Key<'b>, dims: &[usize]) -> Value<'b> {
        let inputs = dims.iter().rev().skip(1).map(|&size| size as f64).product::<f64>();
        match self {
            Self::Constant(value) => b.full(F32, dims, value),
            Self::Normal(deviation) => deviation * key.normal(dims),
            Self::Uniform(bound) => bound * (2.0 * key.uniform(dims) - 1.0),
            Self::LeCun => Self::Normal(inputs.recip().sqrt()).draw(b, key, dims),
            Self::He => Self::Normal((2.0 / inputs).sqrt()).draw(b, key, dims),
        }
    }
}

/// The dimensions and first value of each parameter that a network asks for.
pub(crate) type Requests = BTreeMap<String, (Vec<usize>, Init)>;

/// A network's parameters under some prefix of their names. Its methods are the layers.
#[derive(Clone)]
pub struct Scope<'b> {
    prefix: String,
    trace: Rc<Trace<'b>>,
}

struct Trace<'b> {
    builder: &'b XlaBuilder,
    /// `None` while it is being learnt what they are.
    values: Option<BTreeMap<String, Value<'b>>>,
    requests: RefCell<Requests>,
    /// There is one in training only.
    key: Option<Key<'b>>,
    keys_made: Cell<u64>,
}

impl<'b> Scope<'b> {
    pub(crate) fn new(
        builder: &'b XlaBuilder,
        values: Option<BTreeMap<String, Value<'b>>>,
        key: Option<Key<'b>>,
    ) -> Self {
        let trace =
            Trace { builder, values, key, requests: RefCell::default(), keys_made: Cell::new(0) };
        Self { prefix: String::new(), trace: trace.into() }
    }

    pub(crate) fn into_requests(self) -> Requests {
        self.trace.requests.take()
    }

    /// The scope whose names start with `name` and a dot.
    #[must_use]
    pub fn within(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), trace: Rc::clone(&self.trace) }
    }

    /// The `f32` parameter of this name. Asking again gives the same one, which is how layers share weights.
    #[track_caller]
    pub fn parameter(&self, name: &str, dims: &[usize], init: Init) -> Value<'b> {
        let (b, name) = (self.trace.builder, format!("{}{name}", self.prefix));
        let mut requests = self.trace.requests.borrow_mut();
        let first = &requests.entry(name.clone()).or_insert_with(|| (dims.to_vec(), init)).0;
        match self.trace.values.as_ref().map(|values| values.get(&name)) {
            None if first == dims => b.zeros(F32, dims),
            None => b.fail(format!(
                "`{name}` is asked for as {first:?} and as {dims:?}; give each layer its own name"
            )),
            Some(Some(value)) if value.dims()[..] == *dims && value.element_type().is_float() => {
                value.convert(F32)
            }
            Some(Some(value)) => {
                b.fail(format!("`{name}` is {}, but the network needs f32{dims:?}", value.shape()))
            }
            Some(None) => b.fail(format!("there is no parameter named `{name}`")),
        }
    }

    /// In training, a key that differs in each call and each step. Otherwise `None`.
    ///
    /// The body of a loop is traced once, so [fold](Key::fold_in) its index in.
    #[track_caller]
    pub fn key(&self) -> Option<Key<'b>> {
        let number = self.trace.keys_made.replace(self.trace.keys_made.get() + 1);
        Some(self.trace.key.as_ref()?.fold_in(number))
    }
}
