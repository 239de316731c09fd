//! From a user's module to an executable: verify, run the passes, call the backend.

mod compilation;
mod dump;
mod pipeline;

use xla_hlo::{Module, Shape, Signature};

pub use compilation::Compilation;
#[cfg(feature = "cluster")]
pub(crate) use pipeline::PROPAGATION;
pub use pipeline::{optimize, pass_names, run_passes};

use crate::error::catch_panic;
use crate::{Backend, DebugOptions, Error, LocalExecutable, Result, Stage};

/// What may differ between compilations of one module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CompileOptions {
    /// `None` means the client's.
    pub debug_options: Option<DebugOptions>,
    /// The parameters' shapes in the layouts that arguments will have. `None` means the module's.
    pub argument_layouts: Option<Vec<Shape>>,
    /// The result's shape in the layouts that it should have. `None` means the module's.
    pub result_layout: Option<Shape>,
    /// The stages whose text [`LocalExecutable::stage_text`] should be able to give.
    pub stages: Vec<Stage>,
}

impl CompileOptions {
    /// Sets [`debug_options`](Self::debug_options).
    #[must_use]
    pub fn with_debug_options(self, options: DebugOptions) -> Self {
        Self { debug_options: Some(options), ..self }
    }

    /// Sets [`argument_layouts`](Self::argument_layouts).
    #[must_use]
    pub fn with_argument_layouts(self, shapes: Vec<Shape>) -> Self {
        Self { argument_layouts: Some(shapes), ..self }
    }

    /// Sets [`result_layout`](Self::result_layout).
    #[must_use]
    pub fn with_result_layout(self, shape: Shape) -> Self {
        Self { result_layout: Some(shape), ..self }
    }

    /// Adds to [`stages`](Self::stages).
    #[must_use]
    pub fn with_stage(mut self, stage: Stage) -> Self {
        self.stages.push(stage);
        self
    }

    /// The signature of a verified module that is compiled with these options.
    #[doc(hidden)]
    pub fn signature_of(&self, module: &Module) -> Result<Signature> {
        let own = module.signature();
        let chosen = Signature {
            parameters: self.argument_layouts.as_ref().unwrap_or(&own.parameters).clone(),
            result: self.result_layout.as_ref().unwrap_or(&own.result).clone(),
        };
        let fits = chosen.parameters.len() == own.parameters.len()
            && chosen.parameters.iter().zip(&own.parameters).all(|(a, b)| a.is_compatible(b))
            && chosen.result.is_compatible(&own.result);
        match fits {
            true => Ok(chosen),
            false => Err(Error::invalid_argument(format_args!(
                "`{}` is {own}, not {chosen}",
                module.name
            ))),
        }
    }
}

pub(crate) fn compile(
    backend: &dyn Backend,
    module: &Module,
    options: &CompileOptions,
) -> Result<LocalExecutable> {
    let _span = tracing::info_span!("compile", module = %module.name).entered();
    let debug_options = options.debug_options.clone().unwrap_or_default();
    let mut compilation = Compilation::new(module, &debug_options, Some(backend), &options.stages)?;
    let signature = options.signature_of(module)?;
    let mut module = module.clone();
    module.set_signature(signature.clone());
    let executable = catch_panic("the compiler", || {
        pipeline::run(&mut module, &mut compilation)?;
        compilation.dump(&format!("{}_after_optimizations", backend.name()), &module)?;
        let _span = tracing::info_span!("backend", name = backend.name()).entered();
        backend.compile(module.clone(), &mut compilation)
    })?;
    compilation.dump_stages(backend.name(), &*executable)?;
    let transfers =
        backend.devices().iter().map(|device| device.transfer_manager().clone()).collect();
    Ok(LocalExecutable::new(executable, transfers, signature, module, compilation.into_passes()))
}
