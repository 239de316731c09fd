//! Tests across crates. They are one program, so that it is linked once.

mod accuracy;
mod client;
mod convert;
mod debug_options;
mod other_device;
mod packed_literal;
mod recorded;
mod regressions;
mod transfer_manager;
