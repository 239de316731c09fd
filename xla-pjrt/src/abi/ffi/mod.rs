//! XLA's foreign function interface: the handlers that packages register, and the way to call them.

mod frame;
mod services;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

use parking_lot::Mutex;

pub(crate) use self::frame::{Call, Operand};
pub(crate) use self::services::{Invocation, States, UserData};
use super::Header;

/// A handler's function for each [`Stage`] that it takes part in.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Handlers([Option<frame::Handler>; 4]);

#[repr(i32)]
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Instantiate,
    Prepare,
    Initialize,
    Execute,
}

type Deleter = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
struct TypeInfo {
    header: Header,
    deleter: Option<Deleter>,
}

static HANDLERS: Mutex<BTreeMap<String, Handlers>> = Mutex::new(BTreeMap::new());
/// For each type of state, by the number that jaxlib gave it.
static DELETERS: Mutex<BTreeMap<i64, Deleter>> = Mutex::new(BTreeMap::new());

/// Called by the Python package, with functions that live as long as the process.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlars_register_ffi_handlers(name: *const c_char, handlers: &Handlers) {
    // SAFETY: the package passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    HANDLERS.lock().insert(name.into_owned(), *handlers);
}

/// The same for a type.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlars_register_ffi_type(id: &i64, info: &TypeInfo) {
    DELETERS.lock().extend(info.deleter.map(|deleter| (*id, deleter)));
}

impl Handlers {
    pub fn named(target: &str) -> Option<Self> {
        HANDLERS.lock().get(target).copied()
    }
}
