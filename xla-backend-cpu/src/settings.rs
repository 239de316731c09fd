//! What the options and the device ask of one compilation.

use xla_jit::{Emitter, Target};
use xla_service::{Compilation, Error, Stage};

use crate::{FUSION, Result};

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub fuses: bool,
    pub fast_math: bool,
    pub threads: usize,
    pub emitter: Emitter,
    pub subnormals: Subnormals,
    /// Whether somebody will ask for the text of a stage.
    pub keeps_text: bool,
}

/// What generated code does about subnormals. Only flushing changes a result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subnormals {
    /// Leaves them to the CPU.
    Direct,
    /// Always takes the detours round the CPU's slow path.
    Detour,
    /// Takes them once it has met subnormals.
    Watch,
    Flush,
}

impl Settings {
    pub fn new(compilation: &mut Compilation<'_>, threads: usize) -> Result<Self> {
        use {Emitter::*, Subnormals::*};
        let emitters = [("avx512", Avx512), ("avx2", Avx2), ("portable", Portable), ("sse", Sse)];
        let ways = [("watch", Watch), ("direct", Direct), ("detour", Detour)];
        let usual = if xla_float_mode::subnormals_are_slow() { Watch } else { Direct };
        let subnormals = chosen(compilation, "subnormals", &ways)?.unwrap_or(usual);
        Ok(Self {
            fuses: compilation.begin_pass(FUSION),
            fast_math: compilation.options().cpu_enable_fast_math,
            threads,
            emitter: chosen(compilation, "emitter", &emitters)?.unwrap_or_default(),
            subnormals: if compilation.options().cpu_ftz { Flush } else { subnormals },
            keeps_text: Stage::ALL.iter().any(|&stage| compilation.wants_stage(stage)),
        })
    }

    pub fn target(&self) -> Target {
        self.emitter.target()
    }
}

/// The choice that the backend's extra option `key` names, if it is set.
fn chosen<T: Copy>(
    compilation: &Compilation<'_>,
    key: &str,
    choices: &[(&str, T)],
) -> Result<Option<T>> {
    let Some(given) = compilation.options().backend_extra_options.get(key) else { return Ok(None) };
    let found = choices.iter().find(|choice| choice.0 == given).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        Error::invalid_argument(format_args!(
            "`{key}` cannot be `{given}`; choose from {}",
            names.join(", ")
        ))
    })?;
    Ok(Some(found.1))
}
