//! Which kernels an instruction set has for which operands.

#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
use super::neon;
use super::{Kernel, MatrixKernel, portable};
#[cfg(target_arch = "x86_64")]
use super::{amx, x86::avx2, x86::avx512, x86::bf16_pairs};
use crate::{Accumulator, ElementType, InstructionSet};

/// A type of sums, with its kernels. Those are safe to call on a CPU that has the instruction set.
pub trait Sum: Accumulator {
    fn kernel(set: InstructionSet, operands: [ElementType; 2]) -> &'static Kernel<Self>;

    /// What it has besides, for large products.
    fn matrix_kernel(
        _: InstructionSet,
        _: [ElementType; 2],
    ) -> Option<&'static MatrixKernel<Self>> {
        None
    }
}

/// The kernel that goes by `$name` in the module of an instruction set.
macro_rules! named {
    ($set:expr, $name:ident) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 | InstructionSet::AvxVnni => &avx2::$name,
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 | InstructionSet::Avx512Bw | InstructionSet::Amx => {
                &avx512::$name
            }
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            InstructionSet::Neon => &neon::$name,
            _ => &portable::$name,
        }
    };
}

impl Sum for f32 {
    fn kernel(set: InstructionSet, _: [ElementType; 2]) -> &'static Kernel<Self> {
        named!(set, F32)
    }

    #[cfg(target_arch = "x86_64")]
    fn matrix_kernel(
        set: InstructionSet,
        operands: [ElementType; 2],
    ) -> Option<&'static MatrixKernel<Self>> {
        match (set, operands == [ElementType::Bf16; 2]) {
            (InstructionSet::Amx, true) => Some(&amx::BF16),
            (InstructionSet::Amx, false) => Some(&amx::F32),
            (InstructionSet::Avx512, true) if crate::cpu::has_quick_bf16_pairs() => {
                Some(&bf16_pairs::KERNEL)
            }
            _ => None,
        }
    }
}

impl Sum for f64 {
    fn kernel(set: InstructionSet, _: [ElementType; 2]) -> &'static Kernel<Self> {
        named!(set, F64)
    }
}

impl Sum for i32 {
    fn kernel(set: InstructionSet, operands: [ElementType; 2]) -> &'static Kernel<Self> {
        match (set, operands.map(ElementType::bytes)) {
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::AvxVnni, [1, 1]) => &avx2::QUADS,
            #[cfg(target_arch = "x86_64")]
            (InstructionSet::Avx512 | InstructionSet::Amx, [1, 1])
                if is_x86_feature_detected!("avx512vnni") =>
            {
                &avx512::QUADS
            }
            #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
            (InstructionSet::Neon, [1, 1])
                if std::arch::is_aarch64_feature_detected!("dotprod") =>
            {
                &neon::QUADS
            }
            _ => named!(set, PAIRS),
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn matrix_kernel(
        set: InstructionSet,
        operands: [ElementType; 2],
    ) -> Option<&'static MatrixKernel<Self>> {
        (set == InstructionSet::Amx && operands.map(ElementType::bytes) == [1, 1])
            .then_some(&amx::BYTES)
    }
}
