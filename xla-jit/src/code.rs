//! Executable memory, and the calls into it.
#![allow(unsafe_code)]

use std::ops::Range;

use memmap2::{Mmap, MmapMut};

use crate::{Error, Function, LaneFunction, Target, x86};

/// On x86-64, generated code keeps System V's convention on any system. So on Windows, rustc saves the registers that
/// its own convention keeps, here and in [`host`](crate::host).
#[cfg(target_arch = "x86_64")]
type Entry = extern "sysv64" fn(usize, usize, usize, usize);
#[cfg(not(target_arch = "x86_64"))]
type Entry = extern "C" fn(usize, usize, usize, usize);

/// Compiles functions, one after another, into one piece of [`Code`].
pub struct Compiler {
    assembler: Assembler,
    target: Target,
    functions: Vec<Range<usize>>,
    callees: Vec<LaneFunction>,
}

enum Assembler {
    X86(Box<x86::Assembler>),
    #[cfg(portable)]
    Portable(Box<crate::portable::Assembler>),
}

/// A way to make machine code. All give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emitter {
    /// For x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// For any 64-bit CPU that Cranelift knows. On x86-64 it takes the feature `portable`.
    Portable,
    /// `Portable` as it is on an x86-64 CPU without AVX. It lets a newer one test that code.
    Sse,
    /// As `Avx2`, with AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Emitter {
    /// The registers that its code has.
    pub fn target(self) -> Target {
        match self {
            Self::Avx2 => Target::AVX2,
            Self::Avx512 => Target::AVX512,
            Self::Portable | Self::Sse => Target::PORTABLE,
        }
    }

    /// Those that this machine and this build can run, the best first.
    pub fn supported() -> impl Iterator<Item = Self> {
        [Self::Avx512, Self::Avx2, Self::Portable, Self::Sse].into_iter().filter(|emitter| {
            match emitter {
                Self::Avx512 | Self::Avx2 => x86::is_supported(emitter.target()),
                Self::Portable => cfg!(portable),
                Self::Sse => cfg!(all(portable, target_arch = "x86_64")),
            }
        })
    }
}

impl Default for Emitter {
    /// The best for this machine.
    fn default() -> Self {
        Self::supported().next().unwrap_or(Self::Portable)
    }
}

/// Names a function in the [`Code`] of the [`Compiler`] that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(usize);

/// Compiled functions. Dropping it frees their pages.
#[derive(Debug)]
pub struct Code {
    /// Absent when there are no functions.
    pages: Option<Mmap>,
    functions: Vec<Range<usize>>,
    _callees: Vec<LaneFunction>,
}

impl Compiler {
    /// A compiler for this machine.
    pub fn new() -> Result<Self, Error> {
        Self::with_emitter(Emitter::default())
    }

    /// A compiler that uses the given emitter, if this machine and this build have it.
    pub fn with_emitter(emitter: Emitter) -> Result<Self, Error> {
        let target = emitter.target();
        let assembler = match emitter {
            Emitter::Avx2 | Emitter::Avx512 if x86::is_supported(target) => {
                Assembler::X86(Box::new(x86::Assembler::new()))
            }
            Emitter::Avx512 => {
                return Err(Error::UnsupportedCpu(
                    "it is not x86-64 with AVX-512 F, BW, DQ and VL",
                ));
            }
            Emitter::Avx2 => {
                return Err(Error::UnsupportedCpu("it is not x86-64 with AVX2, FMA and F16C"));
            }
            #[cfg(portable)]
            Emitter::Portable | Emitter::Sse => {
                let without =
                    if emitter == Emitter::Sse { crate::portable::AFTER_SSE } else { &[] };
                Assembler::Portable(Box::new(crate::portable::Assembler::new(without)?))
            }
            #[cfg(not(portable))]
            Emitter::Portable | Emitter::Sse => {
                return Err(Error::UnsupportedCpu("this build lacks the cargo feature `portable`"));
            }
        };
        Ok(Self { assembler, target, functions: Vec::new(), callees: Vec::new() })
    }

    /// Verifies and compiles a function.
    pub fn add(&mut self, function: &Function) -> Result<FunctionId, Error> {
        function.verify()?;
        let for_avx512 = function.target.filter(|target| target.has_avx512());
        if for_avx512.is_some() && !self.target.has_avx512() {
            return Err(Error::Invalid(
                "it was built for AVX-512, which this emitter lacks".into(),
            ));
        }
        self.functions.push(match &mut self.assembler {
            Assembler::X86(assembler) => {
                x86::compile(function, for_avx512.unwrap_or(self.target), assembler)
            }
            #[cfg(portable)]
            Assembler::Portable(assembler) => assembler.compile(function)?,
        });
        self.callees.extend_from_slice(&function.callees);
        Ok(FunctionId(self.functions.len() - 1))
    }

    /// Makes the functions executable.
    pub fn finish(self) -> Result<Code, Error> {
        let bytes = match self.assembler {
            Assembler::X86(assembler) => assembler.finish(),
            #[cfg(portable)]
            Assembler::Portable(assembler) => assembler.finish(),
        };
        let mut pages = None;
        if !bytes.is_empty() {
            let mut writable = MmapMut::map_anon(bytes.len())?;
            writable.copy_from_slice(&bytes);
            publish(pages.insert(writable.make_exec()?));
        }
        Ok(Code { pages, functions: self.functions, _callees: self.callees })
    }
}

/// Makes new code visible to instruction fetch. Other systems do that as they protect the pages.
fn publish(_code: &[u8]) {
    #[cfg(all(target_os = "macos", target_arch = "aarch64"))]
    {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *const u8, length: usize);
        }
        // SAFETY: the range is mapped.
        unsafe { sys_icache_invalidate(_code.as_ptr(), _code.len()) };
    }
    #[cfg(windows)]
    {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn GetCurrentProcess() -> *mut u8;
            fn FlushInstructionCache(process: *mut u8, start: *const u8, length: usize) -> i32;
        }
        // SAFETY: the range is mapped in this process.
        unsafe { FlushInstructionCache(GetCurrentProcess(), _code.as_ptr(), _code.len()) };
    }
}

impl Code {
    /// Runs a function.
    ///
    /// # Safety
    /// With these arguments, every load and store in the function must be one that the caller
    /// could make through a raw pointer.
    #[inline]
    pub unsafe fn call(&self, function: FunctionId, arguments: [usize; 4]) {
        let [a, b, c, d] = arguments;
        // SAFETY: the bytes are a whole function with this signature, which `Compiler::new` checked
        // that the CPU can run. The caller answers for the memory that it touches.
        unsafe {
            // This core may have fetched what lay at that address before another core published the code.
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("isb", options(nostack, preserves_flags));
            let entry: Entry = std::mem::transmute(self.bytes(function).as_ptr());
            entry(a, b, c, d);
        }
    }

    /// A function's machine code as assembly text on x86-64, and elsewhere as `.inst` directives.
    pub fn disassemble(&self, function: FunctionId) -> String {
        if cfg!(target_arch = "x86_64") {
            return x86::disassemble(self.bytes(function), self.functions[function.0].start);
        }
        let (words, _) = self.bytes(function).as_chunks();
        words.iter().map(|&word| format!(".inst {:#010x}\n", u32::from_le_bytes(word))).collect()
    }

    #[inline]
    fn bytes(&self, function: FunctionId) -> &[u8] {
        &self.pages.as_deref().unwrap_or_default()[self.functions[function.0].clone()]
    }
}
