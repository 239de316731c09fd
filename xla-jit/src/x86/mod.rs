//! The emitter for x86-64 with AVX2, FMA and F16C, and for AVX-512.
//!
//! `select` turns the IR into instructions on virtual registers, `liveness` finds where each is
//! used, and `allocate` assigns real registers and encodes in one pass.

mod allocate;
mod assembler;
mod inst;
mod liveness;
mod registers;
mod select;

use std::fmt::Write;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use crate::{Function, Target};
pub(crate) use assembler::Assembler;

/// The checks cover the operating system too, which has to save the registers.
pub(crate) fn is_supported(_target: Target) -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        && (!_target.has_avx512()
            || is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl"));
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Appends a verified function to the assembler, and says where it lies.
pub(crate) fn compile(
    function: &Function,
    target: Target,
    assembler: &mut Assembler,
) -> Range<usize> {
    let mut program = select::select(function, target, assembler);
    program.remove_dead_code();
    allocate::emit(&program, function.stack_bytes, function.block_bytes, assembler)
}

pub(crate) fn disassemble(bytes: &[u8], start: usize) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    let mut text = String::new();
    for instruction in Decoder::with_ip(64, bytes, start as u64, DecoderOptions::NONE) {
        write!(text, "{:6x}  ", instruction.ip()).expect("a string takes any text");
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}
