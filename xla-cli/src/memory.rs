//! Makes running out of memory a failure like any other.
//!
//! Arrays are allocated fallibly. Everything else aborts when an allocation fails, and Linux grants more memory than it
//! has and later kills the process. So the process is held to the machine's memory, and that abort becomes an exit.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Call it first.
pub fn guard() {
    // SAFETY: each pointer is to a local of the right type, for which zeros are valid. The handler is signal-safe.
    unsafe {
        let (mut machine, mut limit): (libc::sysinfo, libc::rlimit) = std::mem::zeroed();
        if libc::sysinfo(&mut machine) == 0 && libc::getrlimit(libc::RLIMIT_DATA, &mut limit) == 0 {
            let [ram, swap] = [machine.totalram, machine.totalswap]
                .map(|units| units as libc::rlim_t * libc::rlim_t::from(machine.mem_unit));
            // Files that are mapped to be read do not count towards this limit.
            limit.rlim_cur = limit.rlim_cur.min(ram.min(container_limit().unwrap_or(ram)) + swap);
            libc::setrlimit(libc::RLIMIT_DATA, &limit);
        }
        libc::signal(libc::SIGABRT, on_abort as extern "C" fn(libc::c_int) as libc::sighandler_t);
    }
}

fn container_limit() -> Option<libc::rlim_t> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    files.iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}

/// Any other abort goes on when this returns.
extern "C" fn on_abort(signal: libc::c_int) {
    const MESSAGE: &str = "error: out of memory\n";
    crate::interrupt::remove_partial_file();
    // SAFETY: these calls are signal-safe, and the message is as long as it is said to be.
    unsafe {
        if WAS_REFUSED.get() {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1);
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

thread_local! {
    /// Whether an allocation has failed on this thread.
    static WAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

struct Watched;

fn watch(address: *mut u8) -> *mut u8 {
    if address.is_null() {
        WAS_REFUSED.set(true);
    }
    address
}

// SAFETY: every call goes unchanged to the system's allocator, and its result comes back unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that this call needs.
        watch(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        watch(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, address: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        watch(unsafe { System.realloc(address, layout, size) })
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}
