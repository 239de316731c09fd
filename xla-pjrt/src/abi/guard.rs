//! The guard that every call from C passes through.

use std::panic::{AssertUnwindSafe, catch_unwind};

use xla_service::{Error, Result};

use super::Header;
use super::status::Status;

pub(super) type Function = unsafe extern "C" fn(*mut Header) -> Option<Box<Status>>;

/// Runs `function` on the fields after the header, which must be those of a `T`.
pub(super) unsafe fn guard<T>(
    arguments: *mut Header,
    function: impl FnOnce(&mut T) -> Result<()>,
) -> Option<Box<Status>> {
    // SAFETY: the API requires a pointer to a struct that starts with a header.
    let given = unsafe { (*arguments).struct_size };
    // A struct's declared size leaves out its trailing padding.
    let outcome =
        if given.next_multiple_of(align_of::<Header>()) < size_of::<Header>() + size_of::<T>() {
            Err(Error::invalid_argument(
                "the caller's version of the PJRT API is too old for this plugin",
            ))
        } else {
            // SAFETY: the struct is large enough, and the table pairs each function with the struct that the API gives it.
            let fields = unsafe { &mut *arguments.add(1).cast::<T>() };
            catch_unwind(AssertUnwindSafe(|| function(fields))).unwrap_or_else(|panic| {
                let message = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Err(Error::internal(format_args!(
                    "the plugin panicked: {}",
                    message.unwrap_or("no message")
                )))
            })
        };
    outcome.err().map(|error| Box::new(Status::new(error)))
}

/// For statistics, to which each version of the API adds fields. The caller gets as many as it knows of, and zeros for
/// those that we do not.
pub(super) unsafe fn report<Subject, Answer>(
    arguments: *mut Header,
    function: fn(&Subject) -> Answer,
) -> Option<Box<Status>> {
    let start = size_of::<Header>() + size_of::<&Subject>();
    let write = |subject: &mut &Subject| {
        let answer = function(subject);
        // SAFETY: the guard has seen that the struct reaches `start`, and all that follows is for the answer.
        unsafe {
            let (target, room) =
                (arguments.cast::<u8>().add(start), (*arguments).struct_size.saturating_sub(start));
            target.write_bytes(0, room);
            target.copy_from((&raw const answer).cast(), room.min(size_of::<Answer>()));
        }
        Ok(())
    };
    // SAFETY: the caller vouches that the first field is the subject.
    unsafe { guard(arguments, write) }
}

/// A null entry would crash the caller, so every function that is not listed says that it is not implemented.
pub(super) extern "C" fn unimplemented(_: *mut Header) -> Option<Box<Status>> {
    Some(Box::new(Status::new(Error::unimplemented(
        "this PJRT function is not implemented by xlars",
    ))))
}

/// A C function that runs a safe one behind `guard`, or behind the function that is named after it.
macro_rules! entry {
    ($function:path) => {
        entry!($function, guard)
    };
    ($function:path, $guard:ident) => {{
        unsafe extern "C" fn entry(
            arguments: *mut $crate::abi::Header,
        ) -> Option<Box<$crate::abi::status::Status>> {
            // SAFETY: the caller passes the struct that the API defines for this place in a table.
            unsafe { $crate::abi::guard::$guard(arguments, $function) }
        }
        entry
    }};
}
pub(super) use entry;

pub(super) fn destroy<T>(owned: &mut Option<Box<T>>) -> Result<()> {
    *owned = None;
    Ok(())
}
