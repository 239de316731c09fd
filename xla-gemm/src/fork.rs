//! Tells a child of `fork` from its parent, with no system call.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a child than in its parent, once [`start_counting`] has been called.
pub(crate) fn generation() -> usize {
    GENERATION.load(Relaxed)
}

/// Returns the present generation.
pub(crate) fn start_counting() -> usize {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only touches an atomic, which a child may do.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
    generation()
}
