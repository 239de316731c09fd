//! Which kernels a context runs.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A family of kernels. Integer products are the same on each. The last bits of a float product may
/// differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// 64-bit ARM.
    Neon,
    /// Any CPU: SSE2 on x86-64, and plain Rust elsewhere.
    Portable,
    /// x86-64 with AVX-512 F, BW and VL. Bytes are multiplied with VNNI, if the CPU has that too, and
    /// `bf16` in pairs if it is one of AMD's with BF16.
    Avx512,
    /// [`Self::Avx512`] without VNNI or BF16, as on Skylake.
    Avx512Bw,
    /// [`Self::Avx2`], with AVX-VNNI for bytes.
    AvxVnni,
    /// [`Self::Avx512`], with AMX for the products of `f32`, `bf16` and bytes that are large enough
    /// to gain. It needs Linux.
    Amx,
}

impl InstructionSet {
    /// In order of preference.
    const ALL: [Self; 7] = [
        Self::Amx,
        Self::Avx512,
        Self::Avx512Bw,
        Self::AvxVnni,
        Self::Avx2,
        Self::Neon,
        Self::Portable,
    ];

    /// Those that this CPU can run, the default first.
    pub fn supported() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|set| set.is_supported())
    }

    /// The standard library counts a feature only if the system has enabled its registers.
    pub(crate) fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => {
                is_x86_feature_detected!("avx2")
                    && is_x86_feature_detected!("fma")
                    && is_x86_feature_detected!("f16c")
            }
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => Self::Avx2.is_supported() && is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 | Self::Avx512Bw => {
                Self::Avx2.is_supported()
                    && is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512vl")
            }
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Self::Amx => {
                Self::Avx512.is_supported()
                    && is_x86_feature_detected!("avx512vnni")
                    && crate::cpu::may_use_tiles()
            }
            Self::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            other => other == Self::Portable,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
            Self::Avx512 => "avx512",
            Self::Avx512Bw => "avx512bw",
            Self::AvxVnni => "avxvnni",
            Self::Amx => "amx",
        }
    }

    /// The names of those that this CPU can run, for messages.
    pub(crate) fn choices() -> String {
        Self::supported().map(Self::name).collect::<Vec<_>>().join(" or ")
    }
}

impl Default for InstructionSet {
    /// The best for this CPU.
    fn default() -> Self {
        Self::supported().next().unwrap_or(Self::Portable)
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    /// Reads `amx`, `avx512`, `avx512bw`, `avxvnni`, `avx2`, `neon` or `portable`.
    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|set| set.name() == name);
        found.ok_or_else(|| Error::UnknownInstructionSet(name.to_owned()))
    }
}
