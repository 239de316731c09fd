//! What every thread knows of a product.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::cached::Cached;
use super::choice::Choice;
use super::operand::Operand;
use super::output::Output;
use super::plan::Plan;
use crate::kernel::{Format, Sum};
use crate::memory::SharedPointer;

/// The places of the two operands in an array.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// A product, which may be the transpose of the one requested.
pub struct Job<'a, T: 'static> {
    pub choice: Choice<T>,
    pub operands: [Operand<'a>; 2],
    pub formats: [&'static Format; 2],
    pub cached: [Option<Cached>; 2],
    pub output: Output<'a, T>,
    pub plan: Plan,
    /// The sums of each slice of the depth, if there are several.
    pub slice_sums: SharedPointer<T>,
    pub avoids_subnormals: bool,
    /// A bit for each kind of [`Detour`] that was taken.
    pub detours: AtomicU8,
}

/// A way that some block went because of the values in it.
#[derive(Clone, Copy)]
pub enum Detour {
    /// To the vector kernel, from the matrix unit.
    Vectors,
    /// Scaled up, to stay clear of subnormals.
    Lifted,
    /// Not scaled after all, as it overflowed.
    Unlifted,
}

/// How a product was computed, so that no test passes by falling back.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(test), expect(dead_code))]
pub struct Report {
    pub kernel: &'static str,
    detours: u8,
}

impl Report {
    #[cfg(test)]
    pub fn took(&self, detour: Detour) -> bool {
        self.detours & 1 << detour as u8 != 0
    }
}

impl<T: Sum> Job<'_, T> {
    pub fn note(&self, detour: Detour) {
        // Threads share the cache line, so it is written only once.
        if self.detours.load(Relaxed) & 1 << detour as u8 == 0 {
            self.detours.fetch_or(1 << detour as u8, Relaxed);
        }
    }

    pub fn report(&self) -> Report {
        Report { kernel: self.choice.name(), detours: self.detours.load(Relaxed) }
    }
}
