//! What the standard library cannot tell about this CPU.
#![allow(unsafe_code)]

use std::sync::LazyLock;

/// The size of one core's second-level cache, which blocks are cut to fit.
pub(crate) fn second_level_cache() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let kibibytes = cfg_select! {
            target_arch = "x86_64" => std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16,
            _ => 512,
        };
        // A virtual machine may say anything.
        kibibytes.clamp(256, 2048) << 10
    });
    *BYTES
}

/// Whether the CPU has `vdpbf16ps`, and is quicker with it than by widening: AMD's are.
#[cfg(target_arch = "x86_64")]
pub(crate) fn has_quick_bf16_pairs() -> bool {
    static IS_AMD: LazyLock<bool> =
        LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth");
    is_x86_feature_detected!("avx512bf16") && *IS_AMD
}

/// Whether this process may use AMX on `bf16` and on bytes. The first call asks Linux for it.
///
/// The CPU must have AVX-512.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(crate) fn may_use_tiles() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    static IS_GRANTED: LazyLock<bool> = LazyLock::new(|| {
        let features = std::arch::x86_64::__cpuid_count(7, 0).edx;
        // Linux refuses if it has not enabled the registers, or a signal stack could not hold them.
        // SAFETY: the request takes no pointer, and only grants a permission.
        let request = || unsafe {
            libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
        };
        features & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8 && request() == 0
    });
    *IS_GRANTED
}

/// Runs `work` as code for AVX2 and FMA if the CPU has those, so that plain loops around a product use
/// them too. That reaches only what is inlined, so mark the closure `#[inline(always)]`.
#[inline(always)]
#[allow(unsafe_code)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the CPU has both.
        return unsafe { with_avx2(work) };
    }
    work()
}
