//! An array that another library lends, as DLPack does.

use std::ffi::c_void;

use xla_service::{ArrayShape, Result};

use super::{InSlice, elements};
use crate::device::Device;
use crate::layout::{MemoryLayout, array_shape};

#[repr(C)]
pub(crate) struct ForeignArray<'a> {
    first_element: *const u8,
    dims: InSlice<i64>,
    element_type: i32,
    layout: Option<&'a MemoryLayout>,
    pub device: Option<&'a Device>,
    release: Option<Release>,
    release_argument: *mut c_void,
}

type Release = unsafe extern "C" fn(*const u8, *mut c_void);

/// The elements, which go back to their owner on drop.
pub(crate) struct Loan {
    start: *const u8,
    len: usize,
    release: Option<(Release, *mut c_void)>,
}

impl ForeignArray<'_> {
    /// Only the first loan releases the array.
    pub fn borrow(&mut self) -> Result<(ArrayShape, Loan)> {
        let shape = array_shape(self.element_type, self.dims.get(), self.layout)?;
        let release = self.release.take().map(|release| (release, self.release_argument));
        let loan = Loan { start: self.first_element, len: shape.byte_size(), release };
        Ok((shape, loan))
    }
}

// SAFETY: the API lets any thread read the elements and release them.
unsafe impl Send for Loan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the API requires the dense elements of the shape until they are released.
        unsafe { elements(self.start, self.len) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some((release, argument)) = self.release {
            // SAFETY: the API requires that the function take the array and its own argument, once.
            unsafe { release(self.start, argument) }
        }
    }
}
