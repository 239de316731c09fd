//! The state of one compilation, which the shared passes and the backend's own both go through.

use std::collections::BTreeSet;
use std::fmt::Display;

use parking_lot::Mutex;
use xla_float_mode::FloatMode;
use xla_hlo::Module;

use super::dump::Dumper;
use super::pipeline::{self, REQUIRED};
use crate::{Backend, CustomCallHandler, DebugOptions, Error, Executable, Result, Stage};

/// What a backend is told about the compilation in progress, and where it reports its passes.
pub struct Compilation<'a> {
    options: &'a DebugOptions,
    backend: Option<&'a dyn Backend>,
    stages: &'a [Stage],
    dumper: Option<Dumper>,
    passes: Vec<&'static str>,
}

impl<'a> Compilation<'a> {
    /// Checks the options and verifies the input.
    pub(super) fn new(
        module: &Module,
        options: &'a DebugOptions,
        backend: Option<&'a dyn Backend>,
        stages: &'a [Stage],
    ) -> Result<Self> {
        check_disabled_names(options, backend)?;
        xla_hlo::verify(module).map_err(Error::invalid_argument)?;
        let dumper = Dumper::new(&module.name, options)?;
        let compilation = Self { options, backend, stages, dumper, passes: Vec::new() };
        compilation.dump("before_optimizations", module)?;
        Ok(compilation)
    }

    /// The debug options.
    pub fn options(&self) -> &'a DebugOptions {
        self.options
    }

    /// Whether the executable will be asked for the text of `stage`.
    pub fn wants_stage(&self, stage: Stage) -> bool {
        self.dumper.is_some() || self.stages.contains(&stage)
    }

    /// The function that the user registered for a custom call, or an error that names the target.
    pub fn custom_call(&self, target: &str) -> Result<CustomCallHandler> {
        let handler = self.backend.and_then(|backend| backend.device().custom_calls().get(target));
        handler.ok_or_else(|| {
            Error::unimplemented(format_args!(
                "custom-call: no function is registered for `{target}`"
            ))
        })
    }

    /// Whether the pass `name` should run. If so, it is recorded as having run.
    pub fn begin_pass(&mut self, name: &'static str) -> bool {
        let mut disabled =
            self.options.disabled_passes.iter().chain(self.options.passes_disabled_if_known());
        let enabled =
            REQUIRED.contains(&name) || !disabled.any(|given| pipeline::covers(given, name));
        if enabled {
            self.passes.push(name);
        }
        enabled
    }

    /// Runs a pass over HLO unless it is disabled, then verifies and dumps as the options ask.
    /// The pass gives `None` when it has nothing to change. Returns whether it changed the module.
    pub fn run_pass(
        &mut self,
        name: &'static str,
        module: &mut Module,
        pass: impl FnOnce(&Module) -> Result<Option<Module>>,
    ) -> Result<bool> {
        if !self.begin_pass(name) {
            return Ok(false);
        }
        let _span = tracing::debug_span!("pass", name).entered();
        let Some(changed) = FloatMode::Ieee.run(|| pass(module))? else { return Ok(false) };
        *module = changed;
        if let Some(dumper) = self.dumper.as_ref().filter(|dumper| dumper.wants_pass(name)) {
            dumper.write(&format!("{:04}.after_{name}", self.passes.len()), module)?;
        }
        if self.options.verify_passes {
            xla_hlo::verify(module).map_err(|error| {
                Error::internal(format_args!("after the pass `{name}`: {error}"))
            })?;
        }
        Ok(true)
    }

    pub(super) fn has_backend(&self) -> bool {
        self.backend.is_some()
    }

    pub(super) fn dump(&self, label: &str, text: &dyn Display) -> Result<()> {
        self.dumper.as_ref().map_or(Ok(()), |dumper| dumper.write(label, text))
    }

    pub(super) fn dump_stages(&self, backend: &str, executable: &dyn Executable) -> Result<()> {
        let Some(dumper) = &self.dumper else { return Ok(()) };
        let texts =
            Stage::ALL.iter().filter_map(|&stage| Some((stage, executable.stage_text(stage)?)));
        texts
            .into_iter()
            .try_for_each(|(stage, text)| dumper.write(&format!("{backend}_{stage}"), &text))
    }

    pub(super) fn into_passes(self) -> Vec<&'static str> {
        self.passes
    }
}

fn check_disabled_names(options: &DebugOptions, backend: Option<&dyn Backend>) -> Result<()> {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let objection = |name: &String| {
        let known = pipeline::pass_names(backend);
        let fault = if REQUIRED.contains(&name.as_str()) { "is required" } else { "is not known" };
        let message = || {
            format!(
                "the pass `{name}` {fault}; those that can be disabled are {}",
                known.join(", ")
            )
        };
        (!known.contains(&name.as_str())).then(message)
    };
    if let Some(message) = options.disabled_passes.iter().find_map(objection) {
        return Err(Error::invalid_argument(message));
    }
    for message in options.passes_disabled_if_known().iter().filter_map(objection) {
        if WARNED.lock().insert(message.clone()) {
            eprintln!("warning: --xla_disable_hlo_passes: {message}");
        }
    }
    Ok(())
}
