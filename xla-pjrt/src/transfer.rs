//! The ways that arrays come to the device and leave it.

use xla_literal::Scalar;
use xla_service::{ArrayShape, DeviceMemory, Error, Literal, Result, ScopedShapedBuffer};

use crate::abi::{Destination, ForeignArray, HostArray, InSlice, Out};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::device::Device;
use crate::event::Event;
use crate::layout::{MemoryLayout, array_shape};
use crate::memory::{Kind, Memory};

/// A new array in the device's own memory, so that a result can take it over.
pub(crate) fn filled(
    place: &Memory,
    shape: &ArrayShape,
    fill: impl FnOnce(&mut [u8]),
) -> Result<ScopedShapedBuffer> {
    let mut memory = place.device().local().allocator().allocate(shape.byte_size())?;
    fill(memory.bytes_mut().expect("the CPU's memory is the host's"));
    in_memory(place, shape, memory)
}

fn in_memory(
    place: &Memory,
    shape: &ArrayShape,
    memory: DeviceMemory,
) -> Result<ScopedShapedBuffer> {
    place
        .device()
        .local()
        .transfer_manager()
        .assemble(&shape.clone().into(), [xla_service::Buffer::new(memory)])
}

fn copy_of(place: &Memory, literal: &Literal) -> Result<ScopedShapedBuffer> {
    filled(place, literal.array_shape()?, |bytes| bytes.copy_from_slice(literal.bytes()))
}

fn hand_over(
    slot: &mut Out<Box<Buffer>>,
    data: ScopedShapedBuffer,
    place: &'static Memory,
) -> Result<()> {
    slot.set(Box::new(Buffer::new(data, place)));
    Ok(())
}

/// The caller may name a memory, or else a device. With neither, it is this process's first device.
fn destination(
    client: &Client,
    device: Option<&Device>,
    memory: Option<&'static Memory>,
) -> Result<&'static Memory> {
    memory.map_or_else(|| device.unwrap_or(client.local_devices()[0]).memory(Kind::default()), Ok)
}

#[repr(C)]
pub(crate) struct FromHost<'a> {
    client: &'a Client,
    array: HostArray,
    /// Every kind allows a copy.
    semantics: i32,
    device: Option<&'a Device>,
    memory: Option<&'static Memory>,
    device_layout: Option<&'a MemoryLayout>,
    done_with_host_buffer: Out<Box<Event>>,
    buffer: Out<Box<Buffer>>,
}

pub(crate) fn from_host(arguments: &mut FromHost<'_>) -> Result<()> {
    let place = destination(arguments.client, arguments.device, arguments.memory)?;
    let FromHost { array, device_layout, .. } = &*arguments;
    let shape = array_shape(array.element_type, array.dims.get(), *device_layout)?;
    let ty = shape.element_type();
    let mut data = filled(place, &shape.to_row_major(), |bytes| {
        array.read(ty.byte_size(), bytes);
        if ty.bit_width() < 8 {
            // The spare bits are set as the backend keeps them.
            let stored: [u8; 256] =
                std::array::from_fn(|byte| Scalar::from_bits(ty, byte as u128).to_bits(ty) as u8);
            bytes.iter_mut().for_each(|byte| *byte = stored[usize::from(*byte)]);
        }
    })?;
    if !shape.is_row_major() {
        data = copy_of(
            place,
            &place
                .device()
                .local()
                .transfer_manager()
                .view_as_literal(&data)?
                .with_layout(shape.layout())?,
        )?;
    }
    arguments.done_with_host_buffer.set(Box::default());
    hand_over(&mut arguments.buffer, data, place)
}

#[repr(C)]
pub(crate) struct Borrow<'a> {
    client: &'a Client,
    array: ForeignArray<'a>,
    stream: usize,
    buffer: Out<Box<Buffer>>,
    memory: Option<&'static Memory>,
}

/// JAX has no way round a refusal, so an array that cannot be shared is copied.
pub(crate) fn borrow(arguments: &mut Borrow<'_>) -> Result<()> {
    let place = destination(arguments.client, arguments.array.device, arguments.memory)?;
    let (shape, loan) = arguments.array.borrow()?;
    let alignment = shape.element_type().real_type().byte_size();
    let data = if shape.is_row_major() && loan.as_ref().as_ptr().addr().is_multiple_of(alignment) {
        in_memory(place, &shape, DeviceMemory::foreign(loan))?
    } else {
        let copy = copy_of(place, &Literal::from_bytes(shape, loan.as_ref())?.to_row_major()?)?;
        // The caller expects the array to outlive this call.
        copy.leaves()[0].on_drop(|| drop(loan));
        copy
    };
    hand_over(&mut arguments.buffer, data, place)
}

#[repr(C)]
pub(crate) struct Zeros<'a> {
    client: &'a Client,
    dims: InSlice<i64>,
    element_type: i32,
    layout: Option<&'a MemoryLayout>,
    device: Option<&'a Device>,
    memory: Option<&'static Memory>,
    buffer: Out<Box<Buffer>>,
}

/// The caller would take any contents, but not every byte is a valid `pred`.
pub(crate) fn zeros(arguments: &mut Zeros<'_>) -> Result<()> {
    let shape = array_shape(arguments.element_type, arguments.dims.get(), arguments.layout)?;
    let place = destination(arguments.client, arguments.device, arguments.memory)?;
    hand_over(&mut arguments.buffer, filled(place, &shape, |bytes| bytes.fill(0))?, place)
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
    event.set(Box::default());
    Ok(())
}

#[repr(C)]
pub(crate) struct CopyTo<'a, Place: 'static> {
    buffer: &'a Buffer,
    place: &'static Place,
    copy: Out<Box<Buffer>>,
}

pub(crate) fn copy_to_device(
    CopyTo { buffer, place, copy }: &mut CopyTo<'_, Device>,
) -> Result<()> {
    let place = place.memory(Kind::default())?;
    hand_over(copy, copy_of(place, &buffer.literal()?)?, place)
}

pub(crate) fn copy_to_memory(
    CopyTo { buffer, place, copy }: &mut CopyTo<'_, Memory>,
) -> Result<()> {
    hand_over(copy, copy_of(place, &buffer.literal()?)?, place)
}
