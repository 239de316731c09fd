//! The ranks of a job: how they meet, and what happens when one fails or leaves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use xla_service::{Client, Cluster, Error, ErrorKind, Result};

use crate::Launch;
use crate::library::{Mpi, at_exit};
use crate::network::Network;

/// The tag of a notice: a rank's number, and then its error, or nothing if it is leaving.
const NOTICE: usize = 0;
/// Small enough to be sent whether or not the other rank is receiving.
const LONGEST_NOTICE: usize = 1000;
/// What a rank sent before it left may come this long after its notice.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// How often a waiting rank looks for notices.
pub(crate) const NOTICE_INTERVAL: Duration = Duration::from_millis(2);

static WORLD: OnceLock<Result<World>> = OnceLock::new();

/// This process's part in an MPI job. It lasts until the process exits.
#[derive(Clone, Copy)]
pub struct Job(&'static World);

pub(crate) struct World {
    pub mpi: Mpi,
    process_id: u32,
    failure: OnceLock<Error>,
    /// When each rank was heard to leave.
    departures: Mutex<Vec<Option<Instant>>>,
    has_left: AtomicBool,
}

impl Job {
    /// Starts MPI and waits for every rank, unless that has been done.
    pub fn join(launch: &Launch) -> Result<Self> {
        WORLD.get_or_init(|| World::start(launch)).as_ref().map(Self).map_err(Clone::clone)
    }

    /// The job that this process has joined, if it has.
    pub fn current() -> Option<Self> {
        WORLD.get()?.as_ref().ok().filter(|world| world.process_id == std::process::id()).map(Self)
    }

    /// A few bytes from each rank, end to end, for setting a job up. Every rank must call it, with as many.
    pub fn gather(self, own: &[u8]) -> Result<Vec<u8>> {
        self.0.mpi.gather(own)
    }

    /// The devices of all ranks, given the client that has this one's. Every rank must call it.
    pub fn cluster(self, client: Client) -> Result<Cluster> {
        let network = Network::new(self.0, Cluster::new(client.clone())?.device_count())?;
        Cluster::across(client, self.0.mpi.rank, &network.device_counts.clone(), Arc::new(network))
    }

    /// Tells the others that this rank will run nothing more, so that none waits for it. Exiting does this too.
    pub fn leave(self) {
        if self.0.failure.get().is_none()
            && !self.0.mpi.has_ended()
            && !self.0.has_left.swap(true, Ordering::Relaxed)
        {
            self.0.tell_all("");
        }
    }
}

impl World {
    fn start(launch: &Launch) -> Result<Self> {
        let mpi = Mpi::start(&launch.libraries())?;
        if (mpi.rank, mpi.ranks) != (launch.rank, launch.ranks) {
            let message = format!(
                "the launcher started {} processes, but the MPI library sees {}: they are of different MPIs; name the launcher's library in XLARS_MPI_LIBRARY",
                launch.ranks, mpi.ranks
            );
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        at_exit(end_job);
        let departures = Mutex::new(vec![None; mpi.ranks]);
        Ok(Self {
            mpi,
            process_id: std::process::id(),
            failure: OnceLock::new(),
            departures,
            has_left: false.into(),
        })
    }

    fn tell_all(&'static self, error: &str) {
        let notice = [
            &(self.mpi.rank as u32).to_le_bytes(),
            &error.as_bytes()[..error.floor_char_boundary(LONGEST_NOTICE)],
        ]
        .concat()
        .leak();
        let others = (0..self.mpi.ranks).filter(|&rank| rank != self.mpi.rank);
        let mut requests: Vec<_> =
            others.filter_map(|rank| self.mpi.send(rank, NOTICE, notice).ok()).collect();
        let start = Instant::now();
        while !requests.is_empty() && start.elapsed() < GRACE {
            requests.retain_mut(|request| request.poll() == Ok(false));
            rest(start, 0);
        }
        // A rank that cannot be reached must not hold this one up. Later calls go on trying.
        std::mem::forget(requests);
    }

    /// From now on, whatever comes is dropped, as a sender cannot stop before its message has been taken.
    pub fn fail(&'static self, error: Error, tells: bool) {
        if self.failure.set(error.clone()).is_err() {
            return;
        }
        if tells {
            self.tell_all(&format!(" {error}"));
        }
        let drain = move || {
            while !self.mpi.has_ended()
                && let Ok(message) = self.mpi.take_unexpected(None)
            {
                if message.is_none() {
                    std::thread::sleep(NOTICE_INTERVAL);
                }
            }
        };
        // Without it, the others' waits end when this process does.
        _ = std::thread::Builder::new().name("xla-mpi-drain".into()).spawn(drain);
    }

    pub fn hear_notices(&'static self) -> Result<()> {
        while let Some(notice) = self.mpi.take_unexpected(Some(NOTICE))? {
            let Some((rank, text)) = notice.split_first_chunk() else { continue };
            let rank = u32::from_le_bytes(*rank) as usize;
            if text.is_empty() {
                self.departures
                    .lock()
                    .get_mut(rank)
                    .into_iter()
                    .for_each(|departure| *departure = Some(Instant::now()));
            } else {
                self.fail(
                    Error::new(
                        ErrorKind::Unavailable,
                        format_args!("rank {rank} failed:{}", String::from_utf8_lossy(text)),
                    ),
                    false,
                );
            }
        }
        self.status()
    }

    pub fn status(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// When a rank was heard to leave.
    pub fn departure(&self, rank: usize) -> Option<Instant> {
        self.departures.lock()[rank]
    }
}

/// Gives up the core between polls. MPI moves data only when polled, so sleeping begins only once `bytes` could have moved.
pub(crate) fn rest(start: Instant, bytes: usize) {
    const EAGER: Duration = Duration::from_millis(1);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);
    match start.elapsed().checked_sub(EAGER + Duration::from_nanos(bytes as u64)) {
        None => std::thread::yield_now(),
        Some(late) => std::thread::sleep((late / 16).min(LONGEST_SLEEP)),
    }
}

/// Ends MPI once every rank has left. After a failure it does not, which makes the launcher end the others.
extern "C" fn end_job() {
    let Some(job @ Job(world)) = Job::current().filter(|job| !job.0.mpi.has_ended()) else {
        return;
    };
    job.leave();
    let start = Instant::now();
    while world.status().is_ok()
        && world.hear_notices().is_ok()
        && world.departures.lock().iter().flatten().count() < world.mpi.ranks - 1
    {
        rest(start, 0);
    }
    world.mpi.stop(world.status().is_ok());
}
