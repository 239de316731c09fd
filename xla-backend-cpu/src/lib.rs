//! The CPU backend: compiles HLO to fused vector loops and library kernels, and runs it.
//!
//! ```
//! use xla_backend_cpu::{Literal, client, parse};
//!
//! let module = parse("x = f32[3] parameter(0)\n ROOT square = f32[3] multiply(x, x)")?;
//! let client = client();
//! let x = client.transfer_to_server(&Literal::vector(&[1.0f32, 2.0, 3.0]))?;
//! let result = client.execute_and_transfer(&module, &[&x])?;
//! assert_eq!(result.as_slice::<f32>()?, [1.0, 4.0, 9.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A module goes through `graph` (arrays only), `select` (library kernels), `fusion`, `nest` (loops
//! and index arithmetic), `plan` (order, tiles, buffers) and `codegen` (the loop IR) to `runtime`.
//!
//! Invariants:
//! - All code is generated before `compile` returns. Nothing falls back to the evaluator: what
//!   cannot be compiled is an error that names the op.
//! - The same module and inputs give the same bits on every run and at every thread count.

mod action;
mod codegen;
mod compile;
mod fusion;
mod graph;
mod library;
mod nest;
mod plan;
mod routine;
mod runtime;
mod select;
mod settings;

use std::fmt::Display;
use std::sync::Arc;

use xla_gemm::Threads;
pub use xla_service::{
    Argument, CancelToken, Client, CompileOptions, CustomCallFrame, Data, DebugOptions,
    DeviceOptions, Error, ErrorKind, ExecuteOptions, Literal, Module, Program, Result, Stage,
    parse,
};
use xla_service::{Backend, Compilation, Device, Executable};
#[cfg(feature = "cluster")]
pub use xla_service::{Cluster, ShardedData, ShardedProgram};

use settings::Settings;

/// A client for this machine's CPU, with as many threads as the process may use.
pub fn client() -> Client {
    client_with(&DeviceOptions::default())
}

/// A client for this machine's CPU.
pub fn client_with(options: &DeviceOptions) -> Client {
    Client::new(CpuBackend::new(options))
}

/// The backend named `cpu`. Its programs share one pool of threads and one cache of packed weights.
pub struct CpuBackend {
    devices: Vec<Device>,
    context: Arc<library::Context>,
    guard_pages: bool,
}

impl CpuBackend {
    /// A backend with its own memory, threads and cache.
    pub fn new(options: &DeviceOptions) -> Self {
        // The encoder builds its tables on first use, which need not be the first compilation's cost.
        drop(xla_jit::Compiler::new());
        let devices = Device::hosts(options);
        let count = devices[0].threads();
        // Devices that run together each borrow their share of one pool.
        let pool = || {
            rayon_core::ThreadPoolBuilder::new()
                .num_threads(count)
                .thread_name(|index| format!("xla-kernel-{index}"))
                .build()
                .ok()
        };
        let shared = (devices.len() > 1 && count >= 4).then(pool).flatten();
        let threads =
            shared.map_or_else(|| Threads::new(count), |pool| Threads::on_pool(pool.into()));
        Self {
            context: Arc::new(library::Context::new(threads.with_spin(options.spin))),
            devices,
            guard_pages: options.guard_pages,
        }
    }
}

impl Backend for CpuBackend {
    fn name(&self) -> &str {
        "cpu"
    }

    fn device(&self) -> &Device {
        &self.devices[0]
    }

    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn pass_names(&self) -> &[&'static str] {
        &[FUSION]
    }

    fn compile(
        &self,
        module: Module,
        compilation: &mut Compilation<'_>,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(compile::compile(
            &module,
            compilation,
            (&self.context, self.devices.len()),
            self.guard_pages,
        )?))
    }
}

const FUSION: &str = "fusion";

fn gcd<T: Copy + Default + PartialEq + std::ops::Rem<Output = T>>(a: T, b: T) -> T {
    if b == T::default() { a } else { gcd(b, a % b) }
}

fn unsupported(op: &str, why: impl Display) -> Error {
    Error::unimplemented(format_args!("the CPU backend cannot compile {op}: {why}"))
}
