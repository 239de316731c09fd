//! What a machine's vector unit offers.

/// The registers and instructions that a function may count on. [`Emitter::target`](crate::Emitter::target) gives one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    vector_bytes: u8,
    vector_registers: u8,
    mask_registers: u8,
}

impl Target {
    pub(crate) const AVX2: Self =
        Self { vector_bytes: 32, vector_registers: 16, mask_registers: 0 };
    pub(crate) const AVX512: Self =
        Self { vector_bytes: 64, vector_registers: 32, mask_registers: 8 };
    pub(crate) const PORTABLE: Self = Self {
        vector_bytes: 16,
        vector_registers: if cfg!(target_arch = "x86_64") { 16 } else { 32 },
        mask_registers: 0,
    };

    /// The size of a vector register.
    pub fn vector_bytes(self) -> usize {
        self.vector_bytes.into()
    }

    /// How many vector registers there are.
    pub fn vector_registers(self) -> usize {
        self.vector_registers.into()
    }

    /// How many registers hold a bit for each lane. Without any, masks take vector registers.
    pub fn mask_registers(self) -> usize {
        self.mask_registers.into()
    }

    /// The same instructions on at most 256 bits, for a function with little work. Wider ones take
    /// longer to give a result, and the CPU has to wake half of its vector unit for them.
    #[must_use]
    pub fn for_little_work(self) -> Self {
        let Self { vector_bytes, vector_registers, .. } = Self::AVX2;
        if self.has_avx512() { Self { vector_bytes, vector_registers, ..self } } else { self }
    }

    /// Whether it has rotates, ternary logic, scaling, and unsigned and 64-bit conversions.
    pub(crate) fn has_avx512(self) -> bool {
        self.mask_registers > 0
    }
}
