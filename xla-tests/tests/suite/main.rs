//! Tests across crates. They are one program, so that it is linked once.

mod accuracy;
mod boundary;
mod bounded;
mod client;
mod convert;
mod debug_options;
mod devices;
mod expanded;
mod float_mode;
mod fma;
mod gradients;
mod other_device;
#[cfg(target_os = "linux")]
mod out_of_memory;
mod packed_literal;
mod recorded;
mod reference;
mod regressions;
mod transfer_manager;
