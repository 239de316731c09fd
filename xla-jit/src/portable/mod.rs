//! The emitter for every other CPU, through Cranelift, whose vectors have 128 bits.
//!
//! As in the x86 emitter, a vector is a list of parts, a scalar fills every lane of its part, and
//! the lanes past a vector's end hold anything.

mod arithmetic;
mod lanes;
mod memory;
mod translate;

use std::ops::Range;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{ExternalName, LibCall};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, FinalizedRelocTarget};

use crate::{Error, Function};

/// The vector extensions of x86 that came after SSE.
pub(crate) const AFTER_SSE: &[&str] = &[
    "has_avx",
    "has_avx2",
    "has_fma",
    "has_avx512f",
    "has_avx512vl",
    "has_avx512dq",
    "has_avx512bitalg",
    "has_avx512vbmi",
];

pub(crate) struct Assembler {
    isa: OwnedTargetIsa,
    context: Context,
    bytes: Vec<u8>,
}

impl Assembler {
    /// It uses all that this CPU has, apart from the settings of Cranelift that `without` names.
    pub fn new(without: &[&str]) -> Result<Self, Error> {
        let mut flags = settings::builder();
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        // The builder has already shared and hoisted what it can.
        let options = [
            ("opt_level", "none"),
            ("enable_verifier", verifies),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ];
        for (name, value) in options {
            flags.set(name, value).map_err(failure)?;
        }
        let mut isa = cranelift_native::builder().map_err(Error::UnsupportedCpu)?;
        for name in without {
            isa.set(name, "false").map_err(|_| Error::UnsupportedCpu("it is not x86-64"))?;
        }
        let isa = isa.finish(settings::Flags::new(flags)).map_err(failure)?;
        if isa.pointer_bits() != 64 || cfg!(target_endian = "big") {
            return Err(Error::UnsupportedCpu("it takes a 64-bit, little-endian CPU"));
        }
        Ok(Self { isa, context: Context::new(), bytes: Vec::new() })
    }

    /// Appends a verified function, and says where it lies.
    pub fn compile(&mut self, function: &Function) -> Result<Range<usize>, Error> {
        self.context.clear();
        let is_x86 = cfg!(target_arch = "x86_64");
        let convention = if is_x86 { CallConv::SystemV } else { self.isa.default_call_conv() };
        translate::translate(function, &mut self.context.func, convention);
        let compiled = self
            .context
            .compile(&*self.isa, &mut Default::default())
            .map_err(|error| failure(error.inner))?;
        let start = self.bytes.len().next_multiple_of(compiled.buffer.alignment.max(16) as usize);
        self.bytes.resize(start, 0);
        self.bytes.extend(compiled.code_buffer());
        for reloc in compiled.buffer.relocs() {
            let (Reloc::Abs8, FinalizedRelocTarget::ExternalName(ExternalName::LibCall(call))) =
                (reloc.kind, &reloc.target)
            else {
                return Err(failure(format!("unexpected relocation {}", reloc.kind)));
            };
            let address = library_function(*call)?.wrapping_add_signed(reloc.addend as isize);
            self.bytes[start + reloc.offset as usize..][..size_of::<usize>()]
                .copy_from_slice(&address.to_le_bytes());
        }
        Ok(start..self.bytes.len())
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

/// The address of what Cranelift calls on a CPU that lacks an instruction.
fn library_function(call: LibCall) -> Result<usize, Error> {
    macro_rules! address {
        ($function:path, $ty:ty, $($argument:ident),*) => {{
            extern "C" fn wrapper($($argument: $ty),*) -> $ty {
                $function($($argument),*)
            }
            wrapper as *const () as usize
        }};
    }
    Ok(match call {
        LibCall::FmaF32 => address!(libm::fmaf, f32, a, b, c),
        LibCall::FmaF64 => address!(libm::fma, f64, a, b, c),
        LibCall::CeilF32 => address!(libm::ceilf, f32, x),
        LibCall::CeilF64 => address!(libm::ceil, f64, x),
        LibCall::FloorF32 => address!(libm::floorf, f32, x),
        LibCall::FloorF64 => address!(libm::floor, f64, x),
        LibCall::TruncF32 => address!(libm::truncf, f32, x),
        LibCall::TruncF64 => address!(libm::trunc, f64, x),
        LibCall::NearestF32 => address!(libm::rintf, f32, x),
        LibCall::NearestF64 => address!(libm::rint, f64, x),
        _ => return Err(Error::UnsupportedCpu("it takes at least SSSE3")),
    })
}

fn failure(why: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("Cranelift refused it: {why}"))
}
