//! A PJRT plugin: the C API through which JAX compiles and runs programs on this compiler's CPU backend.
//!
//! ```text
//! pip install ./xla-pjrt
//! python -m jax_xlars script.py
//! ```
//!
//! The library exports `GetPjrtApi`, and a few functions of its own for the Python package, which start with `xlars_`.
//!
//! Invariants:
//! - No panic crosses the boundary. It becomes an error, as any failure does.
//! - A queued run that fails gives its error to its results and to those computed from them, and to nothing else.
//! - A call that is refused leaves its arguments as they were. Any thread may call at any time.
//! - All `unsafe` code is in the module `abi`. The other modules are safe functions over its argument types.
//!
//! Each device's kinds of memory are all the host's. Asynchronous transfers are left out on purpose.

#[allow(unsafe_code)]
mod abi;
mod analysis;
mod buffer;
mod client;
mod compile;
mod device;
mod element_type;
mod event;
mod executable;
mod execute;
mod ffi;
mod layout;
mod memory;
mod options;
mod pace;
mod profiler;
mod queue;
mod run;
mod serialize;
mod transfer;
mod watchdog;
