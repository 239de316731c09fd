//! The types that cross the C boundary.
//!
//! Each function of the API takes a pointer to a struct of inputs and outputs. Those structs are declared beside the
//! functions, out of references and the types here. Only the caller can fill one with inputs, and it vouches for them,
//! which is what makes the methods here safe.

mod callback;
mod table;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use callback::{CALLBACK_TARGET, HeldCallbacks, call_host};

use crate::status::Status;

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

/// An array in the caller's memory.
#[repr(C)]
pub(crate) struct HostArray {
    first_element: *const u8,
    pub element_type: i32,
    pub dims: InSlice<i64>,
    /// Empty if the array is row-major. They may be negative or zero.
    pub byte_strides: InSlice<i64>,
}

impl HostArray {
    /// Copies out the elements in row-major order. `target` holds them all, each of `width` bytes.
    pub fn read(&self, width: usize, target: &mut [u8]) {
        let mut axes: Vec<(usize, isize)> = self
            .dims
            .get()
            .iter()
            .zip(self.byte_strides.get())
            .map(|(&size, &stride)| (size as usize, stride as isize))
            .collect();
        // The last dimensions are usually contiguous, and are copied as one run.
        let mut run = if axes.is_empty() { target.len() } else { width };
        while let Some((size, _)) =
            axes.pop_if(|&mut (size, stride)| size == 1 || stride == run as isize)
        {
            run *= size;
        }
        let (mut index, mut offset) = (vec![0; axes.len()], 0isize);
        for chunk in target.chunks_exact_mut(run.max(1)) {
            // SAFETY: the API requires an element at every offset that the dimensions and strides describe.
            chunk.copy_from_slice(unsafe { elements(self.first_element.offset(offset), run) });
            for (i, &(size, stride)) in index.iter_mut().zip(&axes).rev() {
                *i = (*i + 1) % size;
                if *i != 0 {
                    offset += stride;
                    break;
                }
                offset -= stride * (size - 1) as isize;
            }
        }
    }
}

/// The buffers that go in and out of an execution: one list of each for every device.
#[repr(C)]
pub(crate) struct BufferLists<'a, Buffer, Event> {
    arguments: *const *const &'a Buffer,
    device_count: usize,
    argument_count: usize,
    outputs: *const *mut Box<Buffer>,
    completion_events: Option<&'a mut Out<Box<Event>>>,
}

impl<'a, Buffer, Event> BufferLists<'a, Buffer, Event> {
    /// The arguments, if they are for exactly one device.
    pub fn arguments(&self) -> Option<&[&'a Buffer]> {
        // SAFETY: the API requires `device_count` lists of `argument_count` buffers.
        (self.device_count == 1).then(|| unsafe {
            elements(
                if self.argument_count == 0 { ptr::null() } else { *self.arguments },
                self.argument_count,
            )
        })
    }

    /// Gives the caller the outputs, which must be as many as the executable says that it has.
    pub fn complete(&mut self, outputs: Vec<Buffer>, event: Event) {
        for (position, output) in outputs.into_iter().enumerate() {
            // SAFETY: the API requires room for every output in the first device's list.
            unsafe { (*self.outputs).add(position).write(Box::new(output)) };
        }
        self.completion_events
            .iter_mut()
            .zip([event])
            .for_each(|(slot, event)| slot.set(Box::new(event)));
    }
}

/// A function of the caller's that waits for an event.
#[repr(C)]
pub(crate) struct ReadyCallback {
    function: unsafe extern "C" fn(Option<Box<Status>>, *mut c_void),
    user_argument: *mut c_void,
}

impl ReadyCallback {
    pub fn succeed(&self) {
        // SAFETY: the API requires that the function take an error or null, and its own argument.
        unsafe { (self.function)(None, self.user_argument) }
    }
}

/// An attribute or a statistic.
#[repr(C)]
pub(crate) struct NamedValue {
    header: Header,
    name: OutSlice<u8>,
    kind: i32,
    value: Payload,
    count: usize,
}

#[repr(C)]
union Payload {
    integer: i64,
    integers: *const i64,
    float: f32,
}

// SAFETY: it points only to static data that is never written.
unsafe impl Send for NamedValue {}
// SAFETY: as for `Send`.
unsafe impl Sync for NamedValue {}

impl NamedValue {
    pub fn integers(name: &'static str, values: &'static [i64]) -> Self {
        Self {
            header: Header::of::<Self>(),
            name: name.into(),
            kind: 2,
            value: Payload { integers: values.as_ptr() },
            count: values.len(),
        }
    }

    pub fn float(name: &'static str, float: f32) -> Self {
        Self {
            header: Header::of::<Self>(),
            name: name.into(),
            kind: 3,
            value: Payload { float },
            count: 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(first_element: *const u8, dims: &[i64], byte_strides: &[i64]) -> Vec<u8> {
        let slice = |values: &[i64]| InSlice { start: values.as_ptr(), len: values.len() };
        let mut target = vec![0; dims.iter().product::<i64>() as usize];
        HostArray {
            first_element,
            element_type: 0,
            dims: slice(dims),
            byte_strides: slice(byte_strides),
        }
        .read(1, &mut target);
        target
    }

    #[test]
    fn host_arrays_may_be_transposed_reversed_or_repeated() {
        let data = [0, 1, 2, 3, 4, 5];
        assert_eq!(read(data.as_ptr().wrapping_add(0), &[2, 3], &[]), data);
        assert_eq!(read(data.as_ptr().wrapping_add(0), &[3, 2], &[1, 3]), [0, 3, 1, 4, 2, 5]);
        assert_eq!(
            read(data.as_ptr().wrapping_add(3), &[2, 1, 3], &[-3, 99, 1]),
            [3, 4, 5, 0, 1, 2]
        );
        assert_eq!(read(data.as_ptr().wrapping_add(5), &[2, 2], &[-2, 0]), [5, 5, 3, 3]);
        assert!(read(data.as_ptr().wrapping_add(0), &[0, 3], &[3, 1]).is_empty());
    }
}
