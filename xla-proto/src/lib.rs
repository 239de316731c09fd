//! Modules, shapes and literals to and from XLA's protobuf messages, as bytes.
//!
//! ```
//! let module = xla_proto::parse("HloModule double
//!     ENTRY main {
//!       x = f32[4] parameter(0)
//!       ROOT y = f32[4] add(x, x)
//!     }")?;
//! let bytes = xla_proto::encode_module(&module);
//! assert_eq!(xla_proto::decode_module(&bytes)?, module);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Invariants:
//! - Decoding what was encoded gives an equal value, but for attributes that cannot change a result.
//! - A decoded module has passed the verifier. The forms of 2018 are upgraded on the way in.
//! - No message makes a decoder panic, or allocate what its shapes claim before the data is there.
//!
//! The schemas are in `proto/`. Their Rust types are private, so that they can follow XLA's.

mod devices;
mod error;
mod export;
mod import;
mod literal;
mod shape;
#[cfg(test)]
mod tests;
mod wire;

/// The generated message types.
mod messages {
    #![allow(clippy::all)]
    include!(concat!(env!("OUT_DIR"), "/xla.rs"));
}

pub use devices::encode_sharding;
pub use error::DecodeError;
pub use export::encode_module;
pub use import::{decode_module, decode_module_for_replicas};
pub use literal::{decode_literal, encode_literal};
pub use shape::{decode_layout, decode_shape, encode_shape};
pub use xla_hlo::{Module, parse};
pub use xla_literal::{Layout, Literal, Shape};

// For `xla-rpc`.
#[doc(hidden)]
pub use {
    literal::{decode_literal_in_place, encode_literal_in_parts},
    shape::decode_shape_with_layout,
    wire::check_structure,
    xla_literal::Bytes,
};
