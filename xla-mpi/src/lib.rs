//! Joins the processes that `mpiexec` starts into one [`Cluster`].
//!
//! ```
//! use xla_service::{Client, DeviceOptions, Interpreter};
//!
//! let options = xla_mpi::share_machine(DeviceOptions::default().with_devices(2));
//! let cluster = xla_mpi::cluster(Client::new(Interpreter::new(&options)))?;
//! // Under `mpiexec -n 3` there would be 6.
//! assert_eq!(cluster.device_count(), 2 * cluster.process_count());
//! # Ok::<(), xla_service::Error>(())
//! ```
//!
//! The library is loaded at run time: MPICH's, Open MPI's or one with the standard ABI, whichever suits the launcher,
//! or the one that `XLARS_MPI_LIBRARY` names. It only carries bytes. MPI's own reductions fix no order and lack `bf16`.
//!
//! Invariants:
//! - No wait outlasts the rank that it waits for. A rank that fails or exits tells the others, and the launcher ends them
//!   if it is killed.
//! - After one failure of a run that spans ranks, every later one fails with the same error.
//! - A waiting rank gives up its core.
//! - All `unsafe` code is in the module `library`.

mod job;
mod launch;
#[allow(unsafe_code)]
mod library;
mod network;
mod world;

use xla_service::{Client, Cluster, DeviceOptions, Result};

pub use job::Job;
pub use launch::Launch;

/// The devices of `client` and of its like in every other rank. With no launcher it is the client's devices alone.
pub fn cluster(client: Client) -> Result<Cluster> {
    match Launch::from_env() {
        Some(launch) if launch.ranks > 1 => Job::join(&launch)?.cluster(client),
        _ => Cluster::new(client),
    }
}

/// `options` with this rank's share of the machine's cores, unless they name a number of threads.
pub fn share_machine(mut options: DeviceOptions) -> DeviceOptions {
    options.threads = options.threads.or_else(|| Launch::from_env()?.threads());
    options
}
