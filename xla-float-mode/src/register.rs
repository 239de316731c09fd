//! The register that holds the mode: MXCSR on x86-64, FPCR on 64-bit ARM, and none elsewhere.
#![allow(unsafe_code)]

pub(crate) use this_cpu::*;

#[cfg(target_arch = "x86_64")]
mod this_cpu {
    use std::arch::asm;

    /// All but the six sticky flags.
    pub const MODE: u32 = 0xffc0;
    /// Every exception masked.
    pub const IEEE: u32 = 0x1f80;
    /// Results (FTZ) and operands (DAZ).
    pub const FLUSH: u32 = 1 << 15 | 1 << 6;
    /// The flags for a denormal operand and for underflow.
    pub const MET_SUBNORMALS: u32 = 1 << 1 | 1 << 4;

    #[inline]
    pub fn read() -> u32 {
        let mut bits = 0u32;
        // SAFETY: this writes only the word named.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: u32) {
        // SAFETY: no reserved bit is set, and the mode changes only the values of float results.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(bits & 0xffff), options(nostack)) };
    }

    pub fn is_intel() -> bool {
        std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Genu"
    }
}

#[cfg(target_arch = "aarch64")]
mod this_cpu {
    use std::arch::asm;

    pub const MODE: u32 = !0;
    pub const IEEE: u32 = 0;
    pub const FLUSH: u32 = 1 << 24;
    pub const MET_SUBNORMALS: u32 = 0;

    #[inline]
    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: this only reads a register that user code owns.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits as u32
    }

    #[inline]
    pub fn write(bits: u32) {
        // SAFETY: the mode changes only the values of float results.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(bits), options(nostack)) };
    }

    pub fn is_intel() -> bool {
        false
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod this_cpu {
    pub const MODE: u32 = !0;
    pub const IEEE: u32 = 0;
    pub const FLUSH: u32 = 0;
    pub const MET_SUBNORMALS: u32 = 0;

    pub fn read() -> u32 {
        IEEE
    }

    pub fn write(_: u32) {}

    pub fn is_intel() -> bool {
        false
    }
}
