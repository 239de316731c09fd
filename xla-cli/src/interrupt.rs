//! Removes a half-written file when a signal ends the process, which runs no destructor.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Null, or a path that is never freed.
static PARTIAL: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

/// From now on, a fatal signal first removes the file at `path`, if there is one still.
pub fn remove_on_signal(path: &Path) -> io::Result<()> {
    PARTIAL.store(CString::new(path.as_os_str().as_bytes())?.into_raw(), Ordering::SeqCst);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGXFSZ] {
        // SAFETY: the handler is signal-safe.
        unsafe {
            let handler = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
            // As under `nohup`.
            if libc::signal(signal, handler) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
    Ok(())
}

/// It is signal-safe.
pub fn remove_partial_file() {
    let path = PARTIAL.load(Ordering::SeqCst);
    if !path.is_null() {
        // SAFETY: it is a C string that is never freed.
        unsafe { libc::unlink(path) };
    }
}

extern "C" fn on_signal(signal: c_int) {
    remove_partial_file();
    // SAFETY: these calls are signal-safe. The signal ends the process once this returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
