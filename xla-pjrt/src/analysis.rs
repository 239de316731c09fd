//! What `cost_analysis()` and `memory_analysis()` report.

use xla_hlo::Cost;
use xla_service::Result;

use crate::abi::NamedValue;
use crate::executable::{Ask, Executable};

#[repr(C)]
pub(crate) struct Properties {
    count: usize,
    values: *const NamedValue,
}

pub(crate) fn cost(query: &mut Ask<'_, Properties>) -> Result<()> {
    let values = query.subject.costs.get_or_init(|| {
        let Cost { operations, transcendentals, bytes, .. } =
            Cost::of(query.subject.local.optimized_module());
        [("flops", operations), ("transcendentals", transcendentals), ("bytes accessed", bytes)]
            .map(|(name, value)| NamedValue::float(name, value as f32))
            .into()
    });
    query.reply(Properties { count: values.len(), values: values.as_ptr() })
}

/// The backend does not tell it. JAX's memory profile asks, and aborts if it gets an error.
pub(crate) fn code_size(query: &mut Ask<'_, i64>) -> Result<()> {
    query.reply(0)
}

/// Sizes in bytes.
#[repr(C)]
pub(crate) struct MemoryUse {
    generated_code: i64,
    arguments: i64,
    outputs: i64,
    aliased: i64,
    temporary: i64,
    in_host_memory: [i64; 5],
    peak: i64,
    total: i64,
    allocated: i64,
    /// What outlives a run.
    indefinite: i64,
    peak_temporary: i64,
}

pub(crate) fn memory(compiled: &Executable) -> MemoryUse {
    let signature = compiled.local.signature();
    let sizes = signature.parameters.iter().map(|shape| shape.byte_size() as i64);
    let (arguments, outputs, temporary) = (
        sizes.clone().sum(),
        signature.result.byte_size() as i64,
        compiled.local.temp_bytes() as i64,
    );
    let aliased = sizes
        .zip(&compiled.is_donated)
        .filter(|&(_, &is_donated)| is_donated)
        .map(|(size, _)| size)
        .sum();
    let indefinite = arguments + outputs - aliased;
    MemoryUse {
        generated_code: 0,
        arguments,
        outputs,
        aliased,
        temporary,
        in_host_memory: [0; 5],
        peak: indefinite + temporary,
        total: indefinite + temporary,
        allocated: indefinite + temporary,
        indefinite,
        peak_temporary: temporary,
    }
}
