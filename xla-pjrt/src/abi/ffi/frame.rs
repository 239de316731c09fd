//! The frame that a handler is called with.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ptr;

use xla_service::{Literal, Result, Shape};
use xla_stablehlo::ConfigValue;

use super::services::{API, Api, Failure, Future, Invocation};
use super::{Handlers, Stage};
use crate::abi::{Header, OutSlice};
use crate::element_type::to_hlo_code;

pub(super) type Handler = unsafe extern "C" fn(*mut Frame<'_>) -> Option<Box<Failure>>;

/// What a handler is given. Each array is in the form that the handler expects of its shape.
pub(crate) struct Call<'a> {
    pub operands: Vec<(&'a Shape, Operand<'a>)>,
    /// There is no memory yet while a handler is instantiated.
    pub results: Vec<(&'a Shape, Option<&'a mut [u8]>)>,
    pub attributes: &'a BTreeMap<String, ConfigValue>,
}

pub(crate) enum Operand<'a> {
    Bytes(&'a [u8]),
    /// It lies in the memory of this result.
    InResult(usize),
    /// A token, or any array while a handler is instantiated.
    Nothing,
}

#[repr(C)]
pub(super) struct Frame<'a> {
    header: Header,
    api: &'static Api,
    context: &'a Invocation<'a>,
    stage: Stage,
    operands: Buffers,
    results: Buffers,
    attributes: Attributes,
    future: Option<Box<Future>>,
}

#[repr(C)]
struct Buffers {
    header: Header,
    count: usize,
    kinds: *const i32,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Buffer {
    header: Header,
    element_type: i32,
    data: *const u8,
    dims_len: usize,
    dims: *const i64,
}

#[repr(C)]
struct Attributes {
    header: Header,
    count: usize,
    kinds: *const i32,
    names: *const *const OutSlice<u8>,
    values: *const *const (),
}

#[repr(C)]
struct Scalar {
    element_type: i32,
    value: *const u8,
}

#[repr(C)]
struct Array {
    element_type: i32,
    count: usize,
    elements: *const u8,
}

impl Handlers {
    /// Calls the function for each of `stages` that has one, and waits for any work that it leaves running.
    pub fn run(
        &self,
        stages: &[Stage],
        mut call: Call<'_>,
        context: &Invocation<'_>,
    ) -> Result<()> {
        let mut arena = Arena::default();
        let results = call.results.iter_mut().map(|(shape, bytes)| {
            (*shape, bytes.as_mut().map_or(ptr::null(), |bytes| bytes.as_mut_ptr().cast_const()))
        });
        let results: Vec<_> = results.collect();
        let operands = call.operands.iter().map(|(shape, operand)| match *operand {
            Operand::Bytes(bytes) => (*shape, bytes.as_ptr()),
            Operand::InResult(result) => (*shape, results[result].1),
            Operand::Nothing => (*shape, ptr::null()),
        });
        let mut frame = Frame {
            // Handlers insist on the size without the last field.
            header: Header { struct_size: offset_of!(Frame<'_>, future), extension_start: 0 },
            api: &API,
            context,
            stage: Stage::Instantiate,
            operands: arena.buffers(&operands.collect::<Vec<_>>()),
            results: arena.buffers(&results),
            attributes: arena.attributes(call.attributes),
            future: None,
        };
        for &stage in stages {
            let Some(handler) = self.0[stage as usize] else { continue };
            frame.stage = stage;
            // SAFETY: the package that registered the handler vouches for it. All that the frame points to outlives
            // the call, and the wait.
            if let Some(failure) = unsafe { handler(&raw mut frame) } {
                return Err((*failure).into());
            }
            frame.future.take().map_or(Ok(()), |future| future.wait())?;
        }
        Ok(())
    }
}

/// Owns what a frame points to.
#[derive(Default)]
struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    fn keep<T: 'static>(&mut self, items: impl Into<Vec<T>>) -> *const T {
        let items = items.into();
        let start = items.as_ptr();
        self.0.push(Box::new(items));
        start
    }

    fn buffers(&mut self, arrays: &[(&Shape, *const u8)]) -> Buffers {
        const BUFFER: i32 = 1;
        const TOKEN: i32 = 17;
        let buffer = |&(shape, data): &(&Shape, _)| {
            let (element_type, dims) = shape.as_array().map_or((TOKEN, &[][..]), |array| {
                (to_hlo_code(array.element_type()), array.dims())
            });
            let sizes = self.keep(dims.iter().map(|&size| size as i64).collect::<Vec<_>>());
            let header = Header::of::<Buffer>();
            self.keep([Buffer { header, element_type, data, dims_len: dims.len(), dims: sizes }])
        };
        let buffers: Vec<_> = arrays.iter().map(buffer).collect();
        Buffers {
            header: Header::of::<Buffers>(),
            count: arrays.len(),
            kinds: self.keep(vec![BUFFER; arrays.len()]),
            buffers: self.keep(buffers),
        }
    }

    /// Handlers need them sorted by name, as the map has them.
    fn attributes(&mut self, entries: &BTreeMap<String, ConfigValue>) -> Attributes {
        let names: Vec<_> =
            entries.keys().map(|name| self.keep([OutSlice::from(&**name)])).collect();
        let (kinds, values): (Vec<_>, Vec<_>) =
            entries.values().map(|value| self.value(value)).unzip();
        Attributes {
            header: Header::of::<Attributes>(),
            count: entries.len(),
            kinds: self.keep(kinds),
            names: self.keep(names),
            values: self.keep(values),
        }
    }

    /// The value's kind, and its address.
    fn value(&mut self, value: &ConfigValue) -> (i32, *const ()) {
        let describe = |literal: &Literal| {
            let shape = literal.array_shape().expect("an attribute is not a tuple");
            (to_hlo_code(shape.element_type()), shape.element_count(), literal.bytes().as_ptr())
        };
        match value {
            ConfigValue::Array(literal) => {
                let (element_type, count, elements) = describe(literal);
                (1, self.keep([Array { element_type, count, elements }]).cast())
            }
            ConfigValue::Dictionary(entries) => {
                let nested = self.attributes(entries);
                (2, self.keep([nested]).cast())
            }
            ConfigValue::Scalar(literal) => {
                let (element_type, _, value) = describe(literal);
                (3, self.keep([Scalar { element_type, value }]).cast())
            }
            ConfigValue::Text(bytes) => (4, self.keep([OutSlice::from(&bytes[..])]).cast()),
            _ => unreachable!("the reader of this workspace gives no {value:?}"),
        }
    }
}
