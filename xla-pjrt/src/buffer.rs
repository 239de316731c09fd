//! Arrays on the device.

use parking_lot::Mutex;
use xla_service::{ArrayShape, Error, Literal, Result, ScopedShapedBuffer};

use crate::abi::{OutSlice, Query};
use crate::device::Device;
use crate::element_type;
use crate::event::Event;
use crate::memory::Memory;

/// An array that nothing writes once it is ready. It keeps its shape after it is deleted or donated.
pub(crate) struct Buffer {
    pub shape: ArrayShape,
    pub ready: Event,
    dims: Box<[i64]>,
    memory: &'static Memory,
    data: Mutex<Option<ScopedShapedBuffer>>,
    /// Where a queued run will put it. Knowing that, JAX waits by itself, and heeds Ctrl-C meanwhile.
    planned_address: Option<usize>,
    /// One for each NumPy array that reads the memory. They keep it alive, and from being taken over.
    views: Mutex<Vec<xla_service::Buffer>>,
}

impl Buffer {
    /// An array that is ready.
    pub fn new(data: ScopedShapedBuffer, memory: &'static Memory) -> Self {
        let shape = data.shape().as_array().expect("a buffer is an array").clone();
        Self {
            dims: shape.dims().iter().map(|&size| size as i64).collect(),
            shape,
            ready: Event::default(),
            memory,
            data: Mutex::new(Some(data)),
            planned_address: None,
            views: Mutex::default(),
        }
    }

    /// The same, as the result of a queued run.
    pub fn pending(self, ready: Event, address: Option<*const u8>) -> Self {
        Self { ready, planned_address: address.map(<*const u8>::expose_provenance), ..self }
    }

    pub fn device(&self) -> &'static Device {
        self.memory.device()
    }

    pub fn data(&self) -> Result<ScopedShapedBuffer> {
        self.data
            .lock()
            .clone()
            .ok_or_else(|| Error::invalid_argument("the buffer has been deleted or donated"))
    }

    pub fn delete(&self) {
        // Freeing borrowed memory calls its owner, which must not find the lock held.
        let data = self.data.lock().take();
        drop(data);
    }

    /// Waits for the contents, and gives them with no copy.
    pub fn literal(&self) -> Result<Literal> {
        self.device().local().transfer_manager().view_as_literal(&self.data()?)
    }

    fn leaf(&self) -> Result<xla_service::Buffer> {
        self.data().map(|data| data.leaves()[0].clone())
    }
}

pub(crate) fn element_type(query: &mut Query<'_, Buffer, i32>) -> Result<()> {
    query.reply(element_type::to_code(query.subject.shape.element_type()))
}

pub(crate) fn dimensions(query: &mut Query<'_, Buffer, OutSlice<i64>>) -> Result<()> {
    query.reply(&query.subject.dims[..])
}

pub(crate) fn dynamic_dimensions(query: &mut Query<'_, Buffer, OutSlice<usize>>) -> Result<()> {
    query.reply(&[][..])
}

pub(crate) fn size(query: &mut Query<'_, Buffer, usize>) -> Result<()> {
    query.reply(query.subject.shape.byte_size())
}

pub(crate) fn device(query: &mut Query<'_, Buffer, &'static Device>) -> Result<()> {
    query.reply(query.subject.device())
}

pub(crate) fn memory(query: &mut Query<'_, Buffer, &'static Memory>) -> Result<()> {
    query.reply(query.subject.memory)
}

pub(crate) fn delete(buffer: &mut &Buffer) -> Result<()> {
    buffer.delete();
    Ok(())
}

pub(crate) fn is_deleted(query: &mut Query<'_, Buffer, bool>) -> Result<()> {
    query.reply(query.subject.data.lock().is_none())
}

pub(crate) fn ready_event(query: &mut Query<'_, Buffer, Box<Event>>) -> Result<()> {
    query.reply(query.subject.ready.clone())
}

pub(crate) fn address(query: &mut Query<'_, Buffer, usize>) -> Result<()> {
    let buffer = query.subject;
    let viewed = buffer.views.lock().first().cloned();
    let leaf = viewed.map_or_else(|| buffer.leaf(), Ok)?;
    let settled = || buffer.ready.wait().map(|()| leaf.address().expose_provenance());
    query.reply(buffer.planned_address.map_or_else(settled, Ok)?)
}

pub(crate) fn add_view(buffer: &mut &Buffer) -> Result<()> {
    buffer.leaf().map(|leaf| buffer.views.lock().push(leaf))
}

pub(crate) fn remove_view(buffer: &mut &Buffer) -> Result<()> {
    let view = buffer.views.lock().pop();
    view.map(drop).ok_or_else(|| Error::invalid_argument("the buffer has no outside reference"))
}
