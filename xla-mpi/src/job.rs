//! Joining a job, and leaving it.

use std::sync::{Arc, OnceLock};

use xla_service::{Client, Cluster, Error, Result};

use crate::Launch;
use crate::library::at_exit;
use crate::network::Network;
use crate::world::World;

static WORLD: OnceLock<Result<World>> = OnceLock::new();

/// This process's part in an MPI job. It lasts until the process exits.
#[derive(Clone, Copy)]
pub struct Job(&'static World);

impl Job {
    /// Starts MPI and waits for every rank, unless that has been done.
    pub fn join(launch: &Launch) -> Result<Self> {
        let start = || World::start(launch).inspect(|_| at_exit(end_job));
        WORLD.get_or_init(start).as_ref().map(Self).map_err(Clone::clone)
    }

    /// The job that this process has joined, if it has. A forked child has not.
    pub fn current() -> Option<Self> {
        WORLD.get()?.as_ref().ok().filter(|world| world.process_id == std::process::id()).map(Self)
    }

    /// A few bytes from each rank, end to end, for setting a job up. Every rank must call it, with as many.
    pub fn gather(self, own: &[u8]) -> Result<Vec<u8>> {
        self.0.gather(own)
    }

    /// The devices of all ranks, given the client that has this one's. Every rank must call it.
    pub fn cluster(self, client: Client) -> Result<Cluster> {
        let network = Network::new(self.0, Cluster::new(client.clone())?.device_count())?;
        Cluster::across(client, self.0.mpi.rank, &network.device_counts.clone(), Arc::new(network))
    }

    /// Ends every rank's waits, now and later, with this error.
    pub fn abort(self, error: &Error) {
        self.0.fail(error.clone(), true);
    }

    /// Tells the others that this rank will run nothing more, so that none waits for it, and waits until they have all
    /// said so, or one has failed. Exiting does this too.
    pub fn leave(self) -> Result<()> {
        self.0.leave()
    }
}

/// After a failure MPI is not ended, which makes the launcher end the others.
extern "C" fn end_job() {
    if let Some(Job(world)) = Job::current().filter(|job| !job.0.mpi.has_ended()) {
        world.mpi.stop(world.leave().is_ok());
    }
}
