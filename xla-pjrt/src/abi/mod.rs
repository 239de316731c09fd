//! The types that cross the C boundary.
//!
//! Each function of the API takes a pointer to a struct of inputs and outputs. Those structs are declared beside the
//! functions, out of references and the types here. Only the caller can fill one with inputs, and it vouches for them,
//! which is what makes the methods here safe.

mod callback;
mod extensions;
pub(crate) mod ffi;
mod foreign;
mod guard;
mod host_array;
mod named_value;
mod package;
mod profiler;
pub(crate) mod status;
mod table;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use self::foreign::ForeignArray;
pub(crate) use self::host_array::HostArray;
pub(crate) use self::named_value::NamedValue;
pub(crate) use callback::{CALLBACK_TARGETS, HeldCallbacks, call_host};

use self::status::Status;

/// The start of every struct.
#[repr(C)]
pub(crate) struct Header {
    struct_size: usize,
    extension_start: usize,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension_start: 0 }
    }
}

/// A field for the result, which the caller may have left uninitialised.
#[repr(transparent)]
pub(crate) struct Out<T>(MaybeUninit<T>);

impl<T> Out<T> {
    /// Hands `value` to the caller, who then owns it.
    pub fn set(&mut self, value: T) {
        self.0.write(value);
    }
}

/// The arguments of the many functions that ask one object for one thing.
#[repr(C)]
pub(crate) struct Query<'a, Subject, Answer> {
    pub subject: &'a Subject,
    pub answer: Out<Answer>,
}

impl<Subject, Answer> Query<'_, Subject, Answer> {
    pub fn reply(&mut self, answer: impl Into<Answer>) -> xla_service::Result<()> {
        self.answer.set(answer.into());
        Ok(())
    }
}

/// A pointer and a count that the caller gives, valid during the call.
#[repr(C)]
pub(crate) struct InSlice<T> {
    start: *const T,
    len: usize,
}

impl<T> InSlice<T> {
    pub fn get(&self) -> &[T] {
        // SAFETY: the API requires `len` elements at `start`.
        unsafe { elements(self.start, self.len) }
    }
}

/// C allows a null pointer to no elements, and Rust does not.
unsafe fn elements<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the elements.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// A pointer and a count that the caller receives. The API says how long it may use them.
#[repr(C)]
pub(crate) struct OutSlice<T> {
    start: *const T,
    len: usize,
}

impl<T> From<&[T]> for OutSlice<T> {
    fn from(slice: &[T]) -> Self {
        Self { start: slice.as_ptr(), len: slice.len() }
    }
}

impl From<&str> for OutSlice<u8> {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

/// Bytes that the caller receives, with the object that owns them and a function to free that.
#[repr(C)]
pub(crate) struct OwnedBytes {
    bytes: OutSlice<u8>,
    owner: Box<Box<[u8]>>,
    free: extern "C" fn(Box<Box<[u8]>>),
}

impl From<Vec<u8>> for OwnedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        extern "C" fn free(_: Box<Box<[u8]>>) {}
        let owner = Box::new(bytes.into_boxed_slice());
        Self { bytes: owner[..].into(), owner, free }
    }
}

/// Memory that the caller offers for a result. If it is null, the caller only wants to know the size.
#[repr(C)]
pub(crate) struct Destination {
    start: *mut u8,
    len: usize,
}

impl Destination {
    /// Reports that `size` bytes are needed, or fills the memory with those that `contents` gives.
    pub fn offer<B: AsRef<[u8]>>(
        &mut self,
        size: usize,
        contents: impl FnOnce() -> xla_service::Result<B>,
    ) -> xla_service::Result<()> {
        if self.start.is_null() {
            self.len = size;
            return Ok(());
        }
        let contents = contents()?;
        let bytes = contents.as_ref();
        if bytes.len() > self.len {
            return Err(xla_service::Error::invalid_argument(format_args!(
                "{} bytes do not fit in a destination of {}",
                bytes.len(),
                self.len
            )));
        }
        // SAFETY: the API requires `len` writable bytes at `start`, which are the caller's and so are not ours.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start, bytes.len()) };
        Ok(())
    }
}

/// The buffers that go in and out of an execution: one list of each for every device.
#[repr(C)]
pub(crate) struct BufferLists<'a, Buffer, Event> {
    arguments: *const *const &'a Buffer,
    device_count: usize,
    argument_count: usize,
    outputs: *const *mut Box<Buffer>,
    completion_events: *mut Box<Event>,
}

impl<'a, Buffer, Event> BufferLists<'a, Buffer, Event> {
    pub fn device_count(&self) -> usize {
        self.device_count
    }

    /// The arguments of one device.
    pub fn arguments(&self, list: usize) -> &'a [&'a Buffer] {
        assert!(list < self.device_count);
        // SAFETY: the API requires `device_count` lists of `argument_count` buffers, which outlast the call.
        unsafe {
            elements(
                if self.argument_count == 0 { ptr::null() } else { *self.arguments.add(list) },
                self.argument_count,
            )
        }
    }

    /// Gives the caller one device's outputs, which must be as many as the executable says that it has.
    pub fn complete(&mut self, list: usize, (outputs, event): (Vec<Buffer>, Event)) {
        assert!(list < self.device_count);
        for (position, output) in outputs.into_iter().enumerate() {
            // SAFETY: the API requires room for every output in each device's list.
            unsafe { (*self.outputs.add(list)).add(position).write(Box::new(output)) };
        }
        if !self.completion_events.is_null() {
            // SAFETY: the API requires room for an event for each device, if there is any.
            unsafe { self.completion_events.add(list).write(Box::new(event)) };
        }
    }
}

/// Room that the caller offers for some numbers.
#[repr(C)]
pub(crate) struct OutItems<T> {
    room: usize,
    start: *mut T,
}

impl<T> OutItems<T> {
    pub fn fill(&mut self, items: impl ExactSizeIterator<Item = T>) -> xla_service::Result<()> {
        if items.len() > self.room {
            return Err(xla_service::Error::invalid_argument(format_args!(
                "{} items do not fit in room for {}",
                items.len(),
                self.room
            )));
        }
        // SAFETY: the API requires room for this many at `start`.
        items
            .take(self.room)
            .enumerate()
            .for_each(|(position, item)| unsafe { self.start.add(position).write(item) });
        Ok(())
    }
}

/// A function of the caller's that waits for an event.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct ReadyCallback {
    function: unsafe extern "C" fn(Option<Box<Status>>, *mut c_void),
    user_argument: *mut c_void,
}

// SAFETY: the API lets any thread call it.
unsafe impl Send for ReadyCallback {}

impl ReadyCallback {
    pub fn call(self, outcome: xla_service::Result<()>) {
        let status = outcome.err().map(|error| Box::new(Status::new(error)));
        // SAFETY: the API requires that the function take an error or null, and its own argument.
        unsafe { (self.function)(status, self.user_argument) }
    }
}
