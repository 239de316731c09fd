//! An attribute, an option or a statistic.

use super::{Header, InSlice};

const STRING: i32 = 0;
const INTEGER: i32 = 1;
const INTEGERS: i32 = 2;
const FLOAT: i32 = 3;

#[repr(C)]
pub(crate) struct NamedValue {
    header: Header,
    name: InSlice<u8>,
    kind: i32,
    value: Payload,
    count: usize,
}

#[repr(C)]
union Payload {
    string: *const u8,
    integer: i64,
    integers: *const i64,
    float: f32,
}

// SAFETY: those that we make point only to static data, and the caller's are only read during its call.
unsafe impl Send for NamedValue {}
// SAFETY: as for `Send`.
unsafe impl Sync for NamedValue {}

impl NamedValue {
    pub fn integers(name: &'static str, values: &'static [i64]) -> Self {
        Self::new(name, INTEGERS, Payload { integers: values.as_ptr() }, values.len())
    }

    pub fn float(name: &'static str, float: f32) -> Self {
        Self::new(name, FLOAT, Payload { float }, 1)
    }

    fn new(name: &'static str, kind: i32, value: Payload, count: usize) -> Self {
        let name = InSlice { start: name.as_ptr(), len: name.len() };
        Self { header: Header::of::<Self>(), name, kind, value, count }
    }

    pub fn name(&self) -> &[u8] {
        self.name.get()
    }

    pub fn as_string(&self) -> Option<&[u8]> {
        // SAFETY: the kind says which field is set, and the API requires `count` bytes.
        (self.kind == STRING).then(|| unsafe { super::elements(self.value.string, self.count) })
    }

    pub fn as_integer(&self) -> Option<i64> {
        // SAFETY: the kind says which field is set.
        if self.kind == INTEGER { Some(unsafe { self.value.integer }) } else { None }
    }
}
