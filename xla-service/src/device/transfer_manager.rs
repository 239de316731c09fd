//! Values between the host and a device.

use std::fmt;
use std::sync::Arc;

use xla_literal::{Bytes, Literal, LiteralError, Shape};

use super::CopyEngine;
use super::feed::Feed;
use crate::memory::{DeviceId, Leaves};
use crate::{
    Allocator, Buffer, CancelToken, DeviceMemory, Error, ErrorKind, Event, Pending, Result,
    ScopedShapedBuffer, ShapedBuffer, Stream,
};

/// Allocates values on one device and moves them to and from the host. Clones share the device.
///
/// A transfer happens in its stream's order, and after the queued writes to its buffers on any
/// stream. A blocking one runs on the caller.
///
/// ```
/// use xla_service::{Device, DeviceOptions, Literal};
///
/// let device = Device::host(&DeviceOptions::default());
/// let (transfers, stream) = (device.transfer_manager(), device.stream_pool().borrow_stream());
/// let literal = Literal::tuple([Literal::vector(&[1.5f32, 2.5]), Literal::token()])?;
///
/// let buffer = transfers.allocate(literal.shape())?;
/// transfers.transfer_to_device_async(&stream, literal.clone(), &buffer)?;
/// assert_eq!(transfers.transfer_from_device(&stream, &buffer)?, literal);
/// # Ok::<(), xla_service::Error>(())
/// ```
#[derive(Clone)]
pub struct TransferManager(Arc<Inner>);

struct Inner {
    device: DeviceId,
    allocator: Box<dyn Allocator>,
    copy_engine: Box<dyn CopyEngine>,
    infeed: Feed,
    outfeed: Feed,
}

/// Allocation.
impl TransferManager {
    pub(super) fn new(allocator: Box<dyn Allocator>, copy_engine: Box<dyn CopyEngine>) -> Self {
        let (infeed, outfeed) = Default::default();
        Self(Arc::new(Inner { device: DeviceId::fresh(), allocator, copy_engine, infeed, outfeed }))
    }

    /// The size of `shape`'s own buffer: an array's elements, or a tuple's index table.
    pub fn byte_size_requirement(&self, shape: &Shape) -> usize {
        shape
            .as_tuple()
            .map_or_else(|| shape.byte_size(), |elements| elements.len() * size_of::<usize>())
    }

    /// Room for a value, in the layouts of `shape`. The arrays' contents are unspecified, and the
    /// index tables are written.
    pub fn allocate(&self, shape: &Shape) -> Result<ScopedShapedBuffer> {
        let allocate = |leaf: &Shape| self.0.allocator.allocate(leaf.byte_size()).map(Buffer::new);
        let leaves = shape.leaves().into_iter().map(|(_, leaf)| allocate(leaf));
        self.with_tables(shape.clone(), leaves.collect::<Result<_>>()?)
    }

    /// A value made of existing buffers, one for each array and token, depth first.
    pub fn assemble(
        &self,
        shape: &Shape,
        leaves: impl IntoIterator<Item = Buffer>,
    ) -> Result<ScopedShapedBuffer> {
        let (leaves, wanted): (Leaves, _) = (leaves.into_iter().collect(), shape.leaves());
        if leaves.len() != wanted.len() {
            let message = format!("{shape} needs {} buffers, not {}", wanted.len(), leaves.len());
            return Err(Error::invalid_argument(message));
        }
        for (buffer, (_, leaf)) in leaves.iter().zip(wanted) {
            buffer.wait_until_ready()?;
            let memory = buffer.read();
            let alignment =
                leaf.as_array().map_or(1, |array| array.element_type().real_type().byte_size());
            let fault = if memory.size() != leaf.byte_size() {
                format!("{leaf} needs {} bytes, not {}", leaf.byte_size(), memory.size())
            } else if memory.size() > 0 && !memory.address().addr().is_multiple_of(alignment) {
                format!("{leaf} needs memory aligned to {alignment} bytes")
            } else if !self.0.copy_engine.can_address(&memory) {
                format!("the memory given for {leaf} is not this device's")
            } else {
                continue;
            };
            return Err(Error::new(ErrorKind::FailedPrecondition, fault));
        }
        self.with_tables(shape.clone(), leaves)
    }

    /// Puts a literal on a host-memory device with no copy. The buffers share its bytes, which may
    /// be a mapped file, and are read-only.
    pub fn share_literal(&self, literal: &Literal) -> Result<ScopedShapedBuffer> {
        let share = |leaf: &Literal| match leaf.bytes().is_empty() {
            true => Buffer::new(DeviceMemory::empty()),
            false => Buffer::new(DeviceMemory::foreign(leaf.shared_bytes())),
        };
        self.assemble(literal.shape(), leaves_of(literal).into_iter().map(share))
    }

    /// The reverse: a literal over a value's own memory, with no copy if the host can read that.
    /// It holds an [external view](Buffer::external_view) of each buffer.
    pub fn view_as_literal<'a>(&self, value: impl Into<ShapedBuffer<'a>>) -> Result<Literal> {
        let value = value.into();
        self.check_device(value)?;
        value.wait_until_ready()?;
        let in_host_memory = |buffer: &Buffer| buffer.read().bytes().is_some();
        Ok(match value.shape() {
            Shape::Array(array) if in_host_memory(value.root()) => Literal::from_shared(
                array.clone(),
                Bytes::from_owner(value.root().external_view()?),
            )?,
            Shape::Tuple(_) => Literal::tuple(
                value.elements()?.map(|e| self.view_as_literal(e)).collect::<Result<Vec<_>>>()?,
            )?,
            _ => self.read(value)?,
        })
    }

    #[inline]
    pub(crate) fn with_tables(&self, shape: Shape, leaves: Leaves) -> Result<ScopedShapedBuffer> {
        let mut tables = Vec::new();
        if shape.as_tuple().is_some() {
            self.write_tables(&shape, &mut leaves.iter(), &mut tables)?;
        }
        Ok(ScopedShapedBuffer { shape, device: self.0.device, leaves, tables })
    }

    /// Appends the index tables inside `shape`, and returns the address of its own buffer.
    fn write_tables(
        &self,
        shape: &Shape,
        leaves: &mut std::slice::Iter<Buffer>,
        tables: &mut Vec<Buffer>,
    ) -> Result<usize> {
        let Some(elements) = shape.as_tuple() else {
            return Ok(leaves
                .next()
                .expect("each leaf has a buffer")
                .address()
                .expose_provenance());
        };
        let position = tables.len();
        let addresses = elements.iter().map(|element| self.write_tables(element, leaves, tables));
        let addresses = addresses.collect::<Result<smallvec::SmallVec<[usize; 8]>>>()?;
        let table = self.copy_of(bytemuck::cast_slice(&addresses))?;
        let address = table.address().expose_provenance();
        tables.insert(position, Buffer::new(table));
        Ok(address)
    }

    /// Fills each tuple's own buffer with the addresses of its elements' buffers.
    pub fn write_tuple_index_tables<'a>(
        &self,
        stream: &Stream,
        value: impl Into<ShapedBuffer<'a>>,
    ) -> Result<()> {
        let value = value.into();
        self.in_turn(stream, value, || {
            let mut pending = vec![value];
            while let Some(part) = pending.pop() {
                let Ok(elements) = part.elements() else { continue };
                let first = pending.len();
                pending.extend(elements);
                let table: Vec<usize> = pending[first..]
                    .iter()
                    .map(|e| e.root().address().expose_provenance())
                    .collect();
                self.0
                    .copy_engine
                    .to_device(bytemuck::cast_slice(&table), &mut *part.root().write()?)?;
            }
            Ok(())
        })
    }
}

/// Transfers.
impl TransferManager {
    /// Copies `literal` into `destination`, rearranged into the destination's layouts.
    pub fn transfer_to_device<'a>(
        &self,
        stream: &Stream,
        literal: &Literal,
        destination: impl Into<ShapedBuffer<'a>>,
    ) -> Result<()> {
        let destination = destination.into();
        self.check_fits(literal, destination)?;
        let writes = stream.writes_to_await(destination);
        stream.run_blocking(|| {
            // What an earlier write left, or failed to leave, no longer matters.
            writes.iter().for_each(|write| _ = write.wait());
            self.write(literal, destination)
        })
    }

    /// Queues [`transfer_to_device`](Self::transfer_to_device). The event is also the destination's ready event.
    pub fn transfer_to_device_async<'a>(
        &self,
        stream: &Stream,
        literal: Literal,
        destination: impl Into<ShapedBuffer<'a>>,
    ) -> Result<Event> {
        let view = destination.into();
        self.check_fits(&literal, view)?;
        view.last_writes().for_each(|write| stream.wait_for_event(&write));
        let (this, destination) = (self.clone(), view.share());
        let done = stream.enqueue(move || this.write(&literal, destination.view()));
        view.leaves().iter().for_each(|leaf| leaf.set_last_write(done.clone()));
        Ok(done)
    }

    /// Copies `source` into a new literal, which has the device's layouts.
    pub fn transfer_from_device<'a>(
        &self,
        stream: &Stream,
        source: impl Into<ShapedBuffer<'a>>,
    ) -> Result<Literal> {
        let source = source.into();
        self.in_turn(stream, source, || self.read(source))
    }

    /// Queues [`transfer_from_device`](Self::transfer_from_device).
    pub fn transfer_from_device_async<'a>(
        &self,
        stream: &Stream,
        source: impl Into<ShapedBuffer<'a>>,
    ) -> Result<Pending<Literal>> {
        let source = source.into();
        self.check_device(source)?;
        let writes = stream.wait_for_writes(&[source]);
        let (this, source) = (self.clone(), source.share());
        Ok(Pending::enqueue(stream, move || writes().and_then(|()| this.read(source.view()))))
    }

    /// Copies the raw contents of one buffer, such as an index table, to the host.
    pub fn transfer_buffer_from_device(&self, stream: &Stream, buffer: &Buffer) -> Result<Vec<u8>> {
        stream.run_blocking(|| {
            buffer.wait_until_ready()?;
            let (bytes, mut copy) = (self.0.copy_engine.to_host(&buffer.read())?, Vec::new());
            copy.try_reserve_exact(bytes.len())
                .map_err(|_| LiteralError::OutOfMemory(bytes.len()))?;
            copy.extend_from_slice(&bytes);
            Ok(copy)
        })
    }

    /// Queues a value for an `infeed` instruction. It does not wait for one.
    pub fn transfer_to_infeed(&self, literal: &Literal) -> Result<()> {
        self.0.infeed.try_push(self.upload(literal)?)
    }

    /// Waits for the oldest value that an `outfeed` instruction has given, and returns it in the
    /// layouts of `shape`. A value of another shape is an error, and stays in the queue.
    pub fn transfer_from_outfeed(
        &self,
        shape: &Shape,
        cancel: Option<&CancelToken>,
    ) -> Result<Literal> {
        let value = self.0.outfeed.pop(|value| check_fed("outfeed", value, shape), cancel)?;
        Ok(self.read(value.view())?.relayout(shape)?)
    }

    /// Discards what is waiting in the infeed and outfeed queues.
    pub fn clear_feeds(&self) {
        self.0.infeed.clear();
        self.0.outfeed.clear();
    }

    pub(crate) fn take_infeed(
        &self,
        shape: &Shape,
        cancel: Option<&CancelToken>,
    ) -> Result<Literal> {
        // A value of the wrong shape is used up, or it would fail every later program too.
        let value = self.0.infeed.pop(|_| Ok(()), cancel)?;
        check_fed("infeed", &value, shape)?;
        Ok(self.read(value.view())?.relayout(shape)?)
    }

    pub(crate) fn give_outfeed(
        &self,
        literal: &Literal,
        cancel: Option<&CancelToken>,
    ) -> Result<()> {
        self.0.outfeed.push(self.upload(literal)?, cancel)
    }

    /// A new value on the device, in the literal's layouts.
    pub(crate) fn upload(&self, literal: &Literal) -> Result<ScopedShapedBuffer> {
        let leaves =
            leaves_of(literal).into_iter().map(|leaf| self.copy_of(leaf.bytes()).map(Buffer::new));
        self.with_tables(literal.shape().clone(), leaves.collect::<Result<_>>()?)
    }

    /// The contents of a value that is ready.
    pub(crate) fn read(&self, source: ShapedBuffer<'_>) -> Result<Literal> {
        Ok(match source.shape() {
            Shape::Token => Literal::token(),
            Shape::Array(array) => Literal::from_shared(
                array.clone(),
                self.0.copy_engine.to_host(&source.root().read())?,
            )?,
            Shape::Tuple(_) => Literal::tuple(
                source.elements()?.map(|e| self.read(e)).collect::<Result<Vec<_>>>()?,
            )?,
        })
    }

    fn write(&self, literal: &Literal, destination: ShapedBuffer<'_>) -> Result<()> {
        if let Some(elements) = literal.as_tuple() {
            return elements
                .iter()
                .zip(destination.elements()?)
                .try_for_each(|(from, to)| self.write(from, to));
        }
        let literal = literal.relayout(destination.shape())?;
        self.0.copy_engine.to_device(literal.bytes(), &mut *destination.root().write()?)?;
        destination.root().forget_finished_write();
        Ok(())
    }

    fn copy_of(&self, bytes: &[u8]) -> Result<DeviceMemory> {
        let mut memory = self.0.allocator.allocate(bytes.len())?;
        self.0.copy_engine.to_device(bytes, &mut memory)?;
        Ok(memory)
    }

    pub(crate) fn duplicate(&self, buffer: &Buffer) -> Result<DeviceMemory> {
        let mut memory = self.0.allocator.allocate(buffer.size())?;
        self.0.copy_engine.on_device(&buffer.read(), &mut memory)?;
        Ok(memory)
    }

    /// Runs `work` on the caller, after the stream's earlier work and the queued writes to `value`.
    fn in_turn<T>(
        &self,
        stream: &Stream,
        value: ShapedBuffer<'_>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.check_device(value)?;
        let writes = stream.writes_to_await(value);
        stream.run_blocking(|| writes.iter().try_for_each(Event::wait).and_then(|()| work()))
    }

    fn check_fits(&self, literal: &Literal, destination: ShapedBuffer<'_>) -> Result<()> {
        let (from, to) = (literal.shape(), destination.shape());
        if !from.is_compatible(to) {
            return Err(Error::invalid_argument(format_args!(
                "cannot transfer {from} into a buffer of {to}"
            )));
        }
        self.check_device(destination)
    }

    #[inline]
    pub(crate) fn check_device(&self, value: ShapedBuffer<'_>) -> Result<()> {
        match value.device == self.0.device {
            true => Ok(()),
            false => Err(Error::invalid_argument("the buffer belongs to another device")),
        }
    }

    pub(crate) fn can_address(&self, memory: &DeviceMemory) -> bool {
        self.0.copy_engine.can_address(memory)
    }

    pub(crate) fn device(&self) -> DeviceId {
        self.0.device
    }

    pub(crate) fn allocator(&self) -> &dyn Allocator {
        &*self.0.allocator
    }
}

impl fmt::Debug for TransferManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransferManager").field(&self.0.allocator.stats()).finish()
    }
}

fn leaves_of(literal: &Literal) -> Vec<&Literal> {
    literal
        .as_tuple()
        .map_or_else(|| vec![literal], |elements| elements.iter().flat_map(leaves_of).collect())
}

fn check_fed(queue: &str, value: &ScopedShapedBuffer, wanted: &Shape) -> Result<()> {
    match value.shape().is_compatible(wanted) {
        true => Ok(()),
        false => Err(Error::invalid_argument(format_args!(
            "the next {queue} value is {}, not {wanted}",
            value.shape()
        ))),
    }
}
