//! Kernels written in Rust, for the ops where an algorithm beats a generated loop.
//!
//! A constructor only plans, so it is cheap, and gives `None` for what it does not cover. A kernel
//! then runs on plain bytes, and fails only if it is cancelled or wants memory.
//! Inputs need only be aligned to their element, and
//! outputs are never read before they are written.

mod context;
mod convolution;
mod fft;
mod linalg;
mod matmul;
mod sort;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use xla_service::{Error, ErrorKind, Result};

pub use context::Context;
pub use convolution::convolution;
pub use fft::fft;
pub use linalg::factorisation;
pub use matmul::{Start, View, dot, multiplies};
pub use sort::{sort, top_k};
pub use xla_gemm::Identity;

/// One planned op.
pub trait LibraryKernel: Send + Sync {
    /// What dumps and traces call it.
    fn name(&self) -> &'static str;

    /// The matrix kernel that it runs on, such as `avx2-f32`.
    fn matrix_kernel(&self) -> Option<&'static str> {
        None
    }

    /// Its multiplications and additions, for profiles; 0 if it does not count them.
    fn operations(&self) -> u64 {
        0
    }

    /// The size of [`Call::scratch`].
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// If it calls [`Call::epilogue`], the length of the rows that it counts in.
    fn epilogue_columns(&self) -> Option<usize> {
        None
    }

    /// Computes the outputs.
    fn run(&self, call: Call<'_, '_>) -> Result<()>;
}

/// Is given rows and columns of the result as soon as they are finished, each place once. Columns
/// start and end at multiples of 16, or at the edge.
pub type Epilogue<'a> = &'a (dyn Fn(Range<usize>, Range<usize>) + Sync);

/// Whether the elements at one flat index sort before those at another.
pub type Less<'a> = &'a (dyn Fn(usize, usize) -> bool + Sync);

/// What one run of a kernel is given.
pub struct Call<'a, 'b> {
    /// The operands, in order.
    pub inputs: &'a [Input<'a>],
    /// The results, in order. None overlaps an input.
    pub outputs: &'a mut [&'b mut [u8]],
    /// At least [`LibraryKernel::scratch_bytes`], aligned to 16.
    pub scratch: &'a mut [u8],
    /// The client's threads and cache.
    pub context: &'a Context,
    /// Once it is set, a kernel may end early, with an error.
    pub cancel: &'a AtomicBool,
    /// Only for a kernel that [takes one](LibraryKernel::epilogue_columns).
    pub epilogue: Option<Epilogue<'a>>,
    /// The comparator of a sort that has no key.
    pub less: Option<Less<'a>>,
}

/// An operand.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The whole of its buffer.
    pub bytes: &'a [u8],
    /// Lets its packed form be cached. Temporaries and donated buffers have none.
    pub identity: Option<&'a Identity>,
}

/// The error for memory that the plan could not size, and the system does not have.
pub fn out_of_memory(what: &str, bytes: usize) -> Error {
    let message = format!("out of memory: {bytes} bytes wanted for {what}");
    Error::new(ErrorKind::ResourceExhausted, message)
}

/// The whole elements in `bytes`. An empty buffer may have any address.
fn elements<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    let whole = bytes.len() - bytes.len() % size_of::<T>();
    if whole == 0 { &[] } else { bytemuck::cast_slice(&bytes[..whole]) }
}

fn elements_mut<T: bytemuck::Pod>(bytes: &mut [u8]) -> &mut [T] {
    let whole = bytes.len() - bytes.len() % size_of::<T>();
    if whole == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut bytes[..whole]) }
}
