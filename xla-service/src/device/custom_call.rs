//! Rust functions that programs can call by name.

use std::any::Any;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use xla_hlo::{ArrayShape, Literal, Shape};
use xla_literal::NativeType;

use crate::error::catch_panic;
use crate::{Error, ExecuteOptions, Member, Result, Runtime};

/// The custom calls of one device.
#[derive(Debug, Default)]
pub struct CustomCalls(RwLock<BTreeMap<String, CustomCallHandler>>);

/// One registered function.
#[derive(Clone)]
pub struct CustomCallHandler(Arc<Handler<Function>>);

type Function = dyn Fn(&mut CustomCallFrame<'_, '_>) -> Result<()> + Send + Sync;

struct Handler<F: ?Sized> {
    description: String,
    function: F,
}

/// The arrays of one call, row-major, with tuples flattened depth first. Results start as zeros.
pub struct CustomCallFrame<'a, 'r> {
    operands: &'a [(&'a ArrayShape, &'a [u8])],
    results: &'a mut [(&'r ArrayShape, &'r mut [u8])],
    config: &'a [u8],
    options: &'a ExecuteOptions,
}

impl CustomCalls {
    /// Makes `function` the meaning of `custom_call_target="target"` in modules compiled from now on.
    /// A target can be registered only once.
    pub fn register(
        &self,
        target: &str,
        function: impl Fn(&mut CustomCallFrame<'_, '_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let description = format!("custom call `{target}`");
        match self.0.write().entry(target.to_owned()) {
            Entry::Occupied(_) => {
                Err(Error::invalid_argument(description + " is already registered"))
            }
            Entry::Vacant(slot) => {
                slot.insert(CustomCallHandler(Arc::new(Handler { description, function })));
                Ok(())
            }
        }
    }

    /// The function registered for `target`.
    pub fn get(&self, target: &str) -> Option<CustomCallHandler> {
        self.0.read().get(target).cloned()
    }
}

impl CustomCallHandler {
    /// Runs the function. Its error or panic comes back as an error that names the target.
    pub fn call<'r>(
        &self,
        operands: &[(&ArrayShape, &[u8])],
        results: &mut [(&'r ArrayShape, &'r mut [u8])],
        config: &[u8],
    ) -> Result<()> {
        self.call_with(&ExecuteOptions::default(), operands, results, config)
    }

    /// [`call`](Self::call) as part of a run, whose [context](CustomCallFrame::context) the function sees.
    pub fn call_in<'r>(
        &self,
        runtime: &Runtime<'_>,
        operands: &[(&ArrayShape, &[u8])],
        results: &mut [(&'r ArrayShape, &'r mut [u8])],
        config: &[u8],
    ) -> Result<()> {
        self.call_with(runtime.options(), operands, results, config)
    }

    fn call_with<'r>(
        &self,
        options: &ExecuteOptions,
        operands: &[(&ArrayShape, &[u8])],
        results: &mut [(&'r ArrayShape, &'r mut [u8])],
        config: &[u8],
    ) -> Result<()> {
        let Handler { description, function } = &*self.0;
        results.iter_mut().for_each(|(_, bytes)| bytes.fill(0));
        let mut frame = CustomCallFrame { operands, results, config, options };
        catch_panic(description, || {
            function(&mut frame).map_err(|error| error.context(description))
        })
    }

    pub(crate) fn call_on_literals(
        &self,
        runtime: &Runtime<'_>,
        operands: &[Literal],
        shape: &Shape,
        config: &[u8],
    ) -> Result<Literal> {
        let arrays = operands.iter().flat_map(Literal::arrays);
        let operands =
            arrays.map(|a| Ok((a.array_shape()?, a.bytes()))).collect::<Result<Vec<_>>>()?;
        let shapes = shape.arrays();
        let zeros = shapes.iter().map(|&array| Literal::zeros(&array.clone().into()));
        let mut outputs = zeros.collect::<Result<Vec<_>, _>>()?;
        let results = shapes
            .iter()
            .zip(&mut outputs)
            .map(|(&array, output)| Ok((array, output.bytes_mut()?)));
        self.call_in(runtime, &operands, &mut results.collect::<Result<Vec<_>>>()?, config)?;
        Ok(Literal::from_arrays(shape, outputs)?)
    }
}

impl fmt::Debug for CustomCallHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.description)
    }
}

impl<'a> CustomCallFrame<'a, '_> {
    /// The shape and bytes of each operand array.
    pub fn operands(&self) -> &'a [(&'a ArrayShape, &'a [u8])] {
        self.operands
    }

    /// The shape and bytes of each result array.
    pub fn results(&mut self) -> impl ExactSizeIterator<Item = (&ArrayShape, &mut [u8])> {
        self.results.iter_mut().map(|(shape, bytes)| (*shape, &mut **bytes))
    }

    /// The elements of operand array `index`, which must be of type `T`.
    pub fn operand<T: NativeType>(&self, index: usize) -> Result<&'a [T]> {
        let found =
            self.operands.get(index).filter(|(shape, _)| shape.element_type() == T::ELEMENT_TYPE);
        let elements = found.and_then(|(_, bytes)| bytemuck::checked::try_cast_slice(bytes).ok());
        elements.ok_or_else(|| missing::<T>("operand", index))
    }

    /// The elements of result array `index`, which must be of type `T`.
    pub fn result<T: NativeType>(&mut self, index: usize) -> Result<&mut [T]> {
        let found = self
            .results
            .get_mut(index)
            .filter(|(shape, _)| shape.element_type() == T::ELEMENT_TYPE);
        let elements =
            found.and_then(|(_, bytes)| bytemuck::checked::try_cast_slice_mut(bytes).ok());
        elements.ok_or_else(|| missing::<T>("result", index))
    }

    /// The instruction's `backend_config`.
    pub fn config(&self) -> &'a [u8] {
        self.config
    }

    /// The device's place in the run, if the program is for several.
    pub fn member(&self) -> Option<&'a Member> {
        self.options.member.as_ref()
    }

    /// What the run was given by [`ExecuteOptions::with_context`], if it is a `T`.
    pub fn context<T: Any>(&self) -> Option<&'a T> {
        self.options.context()
    }
}

fn missing<T: NativeType>(role: &str, index: usize) -> Error {
    Error::invalid_argument(format_args!("there is no {role} {index} of type {}", T::ELEMENT_TYPE))
}
