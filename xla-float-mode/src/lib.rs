//! A thread's floating-point mode: how it rounds, whether it flushes subnormals, and what traps.
//!
//! Any library in the process may change that mode, and new threads inherit it. So each thread that
//! computes for us sets it first.
//!
//! ```
//! use std::hint::black_box;
//! use xla_float_mode::FloatMode;
//!
//! let doubled = FloatMode::Ieee.run(|| black_box(1e-39f32) * 2.0);
//! assert!(doubled.is_subnormal());
//! ```
//!
//! Invariant: the caller's mode is restored, after a panic too. Its sticky flags may be cleared.

mod register;

use std::sync::LazyLock;

/// Rounding is to nearest even in each mode, and nothing traps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FloatMode {
    /// IEEE 754's default, which keeps subnormals.
    #[default]
    Ieee,
    /// Subnormal operands and results are taken as zero, on x86-64 and 64-bit ARM.
    FlushSubnormals,
}

impl FloatMode {
    /// Runs `work` in this mode. If the thread is in it already, that costs one read of a register.
    #[inline]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let wanted = match self {
            Self::Ieee => register::IEEE,
            Self::FlushSubnormals => register::IEEE | register::FLUSH,
        };
        let before = register::read();
        let _restore = (before & register::MODE != wanted).then(|| {
            register::write(before & !register::MODE | wanted);
            Restore(before)
        });
        out_of_line(work)
    }
}

struct Restore(u32);

impl Drop for Restore {
    fn drop(&mut self) {
        register::write(self.0);
    }
}

/// Runs `work`, and tells whether this thread's arithmetic took a subnormal operand or underflowed.
///
/// Only x86-64 can tell; elsewhere the answer is no.
#[inline]
pub fn watch_for_subnormals<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let before = register::read();
    if before & register::MET_SUBNORMALS != 0 {
        register::write(before & !register::MET_SUBNORMALS);
    }
    let result = out_of_line(work);
    (result, register::read() & register::MET_SUBNORMALS != 0)
}

/// Whether a multiplication that meets a subnormal takes a hundred cycles or more, as on Intel's CPUs.
pub fn subnormals_are_slow() -> bool {
    static IS_INTEL: LazyLock<bool> = LazyLock::new(register::is_intel);
    *IS_INTEL
}

/// Rust takes arithmetic to be free of effects, and may move it across a change of mode. It moves
/// none across a call that it cannot see into.
#[inline]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    let call: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    std::hint::black_box(call)();
    result.expect("the work has run")
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn keeps_subnormals() -> bool {
        black_box(black_box(1e-39f32) * 2.0).to_bits() != 0
    }

    #[test]
    fn modes_nest_and_are_restored() {
        FloatMode::FlushSubnormals.run(|| {
            assert!(!keeps_subnormals());
            assert!(FloatMode::Ieee.run(keeps_subnormals));
            assert!(!keeps_subnormals());
        });
        assert!(keeps_subnormals());
    }

    #[test]
    fn a_panic_restores_the_mode() {
        let flush_and_panic = || FloatMode::FlushSubnormals.run(|| panic!("on purpose"));
        assert!(std::panic::catch_unwind(flush_and_panic).is_err());
        assert!(keeps_subnormals());
    }

    #[test]
    fn the_callers_rounding_does_not_leak_in() {
        const ROUND_UP: u32 = 2 << 13;
        let sum = || black_box(1.0f32) + black_box(1e-20);
        let _restore = Restore(register::read());
        register::write(register::IEEE | ROUND_UP);
        assert_eq!(FloatMode::Ieee.run(sum), 1.0);
        assert_eq!(out_of_line(sum), 1.0f32.next_up());
    }

    #[test]
    fn only_work_that_meets_subnormals_is_reported() {
        let product = |x: f32, y: f32| watch_for_subnormals(|| black_box(x) * black_box(y)).1;
        assert!(product(1e-39, 1e10), "a subnormal operand");
        assert!(product(1e-20, 1e-20), "a subnormal result");
        assert!(!product(0.1, 0.3));
    }
}
