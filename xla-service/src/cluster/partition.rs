//! The partitioner, as a step of compilation.

use xla_hlo::Module;
use xla_spmd::Strategy;

use crate::compile::PROPAGATION;
use crate::error::catch_panic;
use crate::{DebugOptions, Error, Result};

/// What each device runs of a module with shardings. Any other module comes back as it is.
pub fn partition(module: &Module, options: &DebugOptions) -> Result<Module> {
    let _span = tracing::info_span!("partition").entered();
    let is_disabled = options
        .disabled_passes
        .iter()
        .chain(options.passes_disabled_if_known())
        .any(|name| name == PROPAGATION);
    let strategy = if is_disabled { Strategy::Replicate } else { Strategy::Propagate };
    catch_panic("the partitioner", || {
        xla_spmd::partition_with(module, strategy).map_err(Error::invalid_argument)
    })
}
