//! A small structured loop IR, compiled to vector machine code in microseconds.
//!
//! A [`Builder`] makes a [`Function`]; a [`Compiler`] turns functions into [`Code`]. Vectors have
//! any number of lanes up to [`MAX_LANES`]. The emitter spreads a wide one over several registers,
//! which interleaves independent work, and touches nothing past the end of a narrow one, so a loop's
//! tail is its body with fewer lanes.
//!
//! ```
//! use xla_jit::{Address, Builder, Compiler, Lane};
//!
//! let b = Builder::new();
//! let data = b.argument(0);
//! b.repeat(b.index(0), b.argument(1), 8, |i| {
//!     let at = Address::new(data, Lane::F32.into()).indexed(i, 1);
//!     b.store(at, (b.load(at, 8) * 2.0 + 1.0).sqrt());
//! });
//! let mut compiler = Compiler::new()?;
//! let id = compiler.add(&b.finish())?;
//! let code = compiler.finish()?;
//!
//! let mut values = [4.0f32; 16];
//! // SAFETY: the function reads and writes the 16 floats that it is given.
//! unsafe { code.call(id, [values.as_mut_ptr() as usize, 16, 0, 0]) };
//! assert_eq!(values, [3.0; 16]);
//! # Ok::<(), xla_jit::Error>(())
//! ```
//!
//! Invariants:
//! - Every op rounds as IEEE 754 says. Nothing is fused or reordered unless the IR says so.
//! - A lane's result does not depend on the lane count or on its neighbours.
//! - Code pages are never writable and executable at once, and are freed with their [`Code`].

mod builder;
mod code;
mod host;
mod ir;
mod math;
#[cfg(portable)]
mod portable;
mod target;
#[cfg(test)]
mod tests;
mod x86;

pub use builder::{Address, Builder, Operand, Value};
pub use code::{Code, Compiler, Emitter, FunctionId};
pub use host::LaneFunction;
pub use ir::{Function, Lane, MAX_LANES, Memory};
pub use target::Target;

/// Why functions could not become machine code.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No emitter in this build suits the machine.
    #[error("cannot generate code for this machine: {0}")]
    UnsupportedCpu(&'static str),
    /// The function breaks a rule of the IR.
    #[error("invalid loop IR: {0}")]
    Invalid(String),
    /// The system refused to map executable memory.
    #[error("cannot map executable memory: {0}")]
    Memory(#[from] std::io::Error),
}
