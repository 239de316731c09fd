//! Arrays on the device, and their way to and from the caller's memory.

use parking_lot::Mutex;
use xla_literal::{Dims, LiteralError, Scalar};
use xla_service::{ArrayShape, Data, Error, ExternalView, Layout, Literal, Result};

use crate::abi::{Destination, Header, HostArray, InSlice, Out, OutSlice, Query};
use crate::client::{CLIENT, local_device};
use crate::element_type;
use crate::status::Event;

/// A row-major array. It keeps its shape after it is deleted or donated.
pub(crate) struct Buffer {
    shape: ArrayShape,
    dims: Box<[i64]>,
    data: Mutex<Option<Data>>,
    /// One for each NumPy array that reads the memory. They keep it alive and unchanged.
    views: Mutex<Vec<ExternalView>>,
}

impl Buffer {
    pub fn new(data: Data) -> Result<Self> {
        let shape = data
            .shape()
            .as_array()
            .ok_or_else(|| {
                Error::unimplemented(format_args!("a buffer cannot hold {}", data.shape()))
            })?
            .clone();
        Ok(Self {
            dims: shape.dims().iter().map(|&size| size as i64).collect(),
            shape,
            data: Mutex::new(Some(data)),
            views: Mutex::default(),
        })
    }

    pub fn data(&self) -> Result<Data> {
        self.data
            .lock()
            .clone()
            .ok_or_else(|| Error::invalid_argument("the buffer has been deleted or donated"))
    }

    pub fn delete(&self) {
        *self.data.lock() = None;
    }

    /// The contents, with no copy.
    fn literal(&self) -> Result<Literal> {
        let data = self.data()?;
        let value = data.as_local().expect("the CPU client is local");
        local_device().transfer_manager().view_as_literal(value)
    }

    fn view(&self) -> Result<ExternalView> {
        self.data()?.as_local().expect("the CPU client is local").leaves()[0].external_view()
    }
}

#[repr(C)]
pub(crate) struct FromHost<'a> {
    client: &'a (),
    array: HostArray,
    /// Every kind allows a copy.
    semantics: i32,
    device_and_memory: [usize; 2],
    device_layout: Option<&'a MemoryLayout>,
    done_with_host_buffer: Out<Box<Event>>,
    buffer: Out<Box<Buffer>>,
}

pub(crate) fn from_host(arguments: &mut FromHost<'_>) -> Result<()> {
    let ty = element_type::from_code(arguments.array.element_type)?;
    let dims: Dims = arguments.array.dims.get().iter().map(|&size| size as usize).collect();
    let shape = ArrayShape::new(ty, &dims).map_err(LiteralError::from)?;
    if !arguments
        .device_layout
        .map_or(Ok(true), |layout| layout.get().map(|layout| layout.is_row_major()))?
    {
        return Err(Error::unimplemented("buffers on the device are always row-major"));
    }
    // In the device's own memory, so that a result can take it over.
    let mut memory = local_device().allocator().allocate(shape.byte_size())?;
    let bytes = memory.bytes_mut().expect("the CPU's memory is the host's");
    arguments.array.read(ty.byte_size(), bytes);
    if ty.bit_width() < 8 {
        // The spare bits are set as the backend keeps them.
        let stored: [u8; 256] =
            std::array::from_fn(|byte| Scalar::from_bits(ty, byte as u128).to_bits(ty) as u8);
        bytes.iter_mut().for_each(|byte| *byte = stored[usize::from(*byte)]);
    }
    let leaves = [xla_service::Buffer::new(memory)];
    let data = local_device().transfer_manager().assemble(&shape.into(), leaves)?;
    arguments.buffer.set(Box::new(Buffer::new(data.into())?));
    arguments.done_with_host_buffer.set(Box::new(Event));
    Ok(())
}

/// A layout in one of two forms, of which the first is read.
#[repr(C)]
pub(crate) struct MemoryLayout {
    header: Header,
    form_header: Header,
    minor_to_major: InSlice<i64>,
    tiles: [std::mem::MaybeUninit<usize>; 3],
    form: i32,
}

impl MemoryLayout {
    fn get(&self) -> Result<Layout> {
        const TILED: i32 = 0;
        if self.form != TILED {
            return Err(Error::unimplemented(
                "a layout must be given as a minor-to-major order, not as strides",
            ));
        }
        Ok(Layout::new(
            &self
                .minor_to_major
                .get()
                .iter()
                .map(|&dimension| dimension as usize)
                .collect::<Dims>(),
        )
        .map_err(LiteralError::from)?)
    }
}

#[repr(C)]
pub(crate) struct ToHost<'a> {
    buffer: &'a Buffer,
    layout: Option<&'a MemoryLayout>,
    destination: Destination,
    event: Out<Box<Event>>,
}

pub(crate) fn to_host(arguments: &mut ToHost<'_>) -> Result<()> {
    let ToHost { buffer, layout, destination, event } = arguments;
    destination.offer(buffer.shape.byte_size(), || {
        let literal = buffer.literal()?;
        let mut bytes = layout
            .map_or(Ok(literal.clone()), |layout| {
                Ok::<_, Error>(literal.with_layout(layout.get()?)?)
            })?
            .shared_bytes();
        // NumPy's narrow integers have their spare bits clear.
        let (ty, width) = (buffer.shape.element_type(), buffer.shape.element_type().bit_width());
        if ty.is_signed() && width < 8 {
            bytes.make_mut()?.iter_mut().for_each(|byte| *byte &= (1 << width) - 1);
        }
        Ok(bytes)
    })?;
    event.set(Box::new(Event));
    Ok(())
}

#[repr(C)]
pub(crate) struct CopyTo<'a> {
    buffer: &'a Buffer,
    device_or_memory: &'a (),
    copy: Out<Box<Buffer>>,
}

pub(crate) fn copy(arguments: &mut CopyTo<'_>) -> Result<()> {
    let data = CLIENT.transfer_to_server(&arguments.buffer.literal()?)?;
    arguments.copy.set(Box::new(Buffer::new(data)?));
    Ok(())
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

pub(crate) fn delete(buffer: &mut &Buffer) -> Result<()> {
    buffer.delete();
    Ok(())
}

pub(crate) fn is_deleted(query: &mut Query<'_, Buffer, bool>) -> Result<()> {
    query.reply(query.subject.data.lock().is_none())
}

pub(crate) fn ready_event(query: &mut Query<'_, Buffer, Box<Event>>) -> Result<()> {
    query.reply(Event)
}

pub(crate) fn address(query: &mut Query<'_, Buffer, *const u8>) -> Result<()> {
    let viewed = query.subject.views.lock().first().map(ExternalView::address);
    query.reply(viewed.map_or_else(|| query.subject.view().map(|view| view.address()), Ok)?)
}

pub(crate) fn add_view(buffer: &mut &Buffer) -> Result<()> {
    buffer.view().map(|view| buffer.views.lock().push(view))
}

pub(crate) fn remove_view(buffer: &mut &Buffer) -> Result<()> {
    buffer
        .views
        .lock()
        .pop()
        .map(drop)
        .ok_or_else(|| Error::invalid_argument("the buffer has no outside reference"))
}
