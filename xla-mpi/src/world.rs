//! Waiting for other ranks, which may fail or leave instead of answering.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use xla_service::{CancelToken, Error, ErrorKind, Result};

use crate::Launch;
use crate::library::{Mpi, Request};

/// The tag of a notice: a rank's number, and then its error, or nothing if it is leaving.
const NOTICE: usize = 0;
const GATHERING: usize = 1;
pub(crate) const FIRST_FREE_TAG: usize = 2;
/// Small enough to be sent whether or not the other rank is receiving.
const LONGEST_NOTICE: usize = 1000;
/// Counts are 32-bit in some libraries.
const LONGEST_MESSAGE: usize = 1 << 30;
/// What a rank sent before it left may come this long after its notice.
const GRACE: Duration = Duration::from_secs(1);
/// How often a waiting rank looks for notices.
const NOTICE_INTERVAL: Duration = Duration::from_millis(2);

/// The other rank, the tag and the memory.
type Message<Bytes> = (usize, usize, Bytes);

pub(crate) struct World {
    pub mpi: Mpi,
    pub process_id: u32,
    failure: OnceLock<Error>,
    /// When each rank was heard to leave.
    departures: Mutex<Vec<Option<Instant>>>,
    has_left: AtomicBool,
}

impl World {
    pub fn start(launch: &Launch) -> Result<Self> {
        let mpi = Mpi::start(&launch.libraries())?;
        if (mpi.rank, mpi.ranks) != (launch.rank, launch.ranks) {
            let message = format!(
                "the launcher started {} processes, but the MPI library sees {}: they are of different MPIs; \
                 name the launcher's library in XLARS_MPI_LIBRARY",
                launch.ranks, mpi.ranks
            );
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        let departures = Mutex::new(vec![None; mpi.ranks]);
        Ok(Self {
            mpi,
            process_id: std::process::id(),
            failure: OnceLock::new(),
            departures,
            has_left: false.into(),
        })
    }

    /// Every rank's bytes, by way of the first rank.
    pub fn gather(&'static self, own: &[u8]) -> Result<Vec<u8>> {
        let mut all = own.repeat(self.mpi.ranks);
        if self.mpi.rank > 0 {
            self.transfer(vec![(0, GATHERING, own)], vec![(0, GATHERING, &mut all)], None)?;
        } else {
            let places = all.chunks_mut(own.len().max(1)).enumerate().skip(1);
            self.transfer(
                Vec::new(),
                places.map(|(rank, place)| (rank, GATHERING, place)).collect(),
                None,
            )?;
            self.transfer(
                (1..self.mpi.ranks).map(|rank| (rank, GATHERING, &all[..])).collect(),
                Vec::new(),
                None,
            )?;
        }
        Ok(all)
    }

    /// Starts all the messages, and waits for them. An error is the whole job's.
    pub fn transfer(
        &'static self,
        sends: Vec<Message<&[u8]>>,
        receives: Vec<Message<&mut [u8]>>,
        cancel: Option<&CancelToken>,
    ) -> Result<()> {
        self.status()?;
        let (mut pending, mut bytes) = (Vec::new(), 0);
        let start = || {
            for (rank, tag, place) in receives {
                bytes += place.len();
                for part in place.chunks_mut(LONGEST_MESSAGE) {
                    pending.push((rank, self.mpi.receive(rank, tag, part)?));
                }
            }
            for (rank, tag, message) in sends {
                bytes += message.len();
                for part in message.chunks(LONGEST_MESSAGE) {
                    pending.push((rank, self.mpi.send(rank, tag, part)?));
                }
            }
            Ok(())
        };
        if let Err(error) = start().and_then(|()| self.wait(&mut pending, bytes, cancel)) {
            self.fail(error, true);
            pending.iter_mut().for_each(|(_, request)| request.abandon());
        }
        drop(pending);
        // Once messages are being dropped, one that has come may not be the one that was meant.
        self.status()
    }

    fn wait(
        &'static self,
        pending: &mut Vec<(usize, Request<'_>)>,
        bytes: usize,
        cancel: Option<&CancelToken>,
    ) -> Result<()> {
        let (start, mut last_heard) = (Instant::now(), Instant::now());
        // Polling any request advances them all.
        while let Some((rank, request)) = pending.last_mut() {
            if request.poll()? {
                pending.pop();
                continue;
            }
            if last_heard.elapsed() > NOTICE_INTERVAL {
                last_heard = Instant::now();
                self.hear_notices()?;
                if cancel.is_some_and(CancelToken::is_cancelled) {
                    return Err(Error::cancelled());
                }
                if self.departures.lock()[*rank]
                    .is_some_and(|left| left.max(start).elapsed() > GRACE)
                {
                    let message = format!(
                        "rank {rank} is exiting, but rank {} waits for it in a collective",
                        self.mpi.rank
                    );
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
            }
            rest(start, bytes);
        }
        Ok(())
    }

    pub fn leave(&'static self) -> Result<()> {
        self.status()?;
        if self.mpi.has_ended() || self.has_left.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        self.tell_all("");
        let start = Instant::now();
        while self.departures.lock().iter().flatten().count() < self.mpi.ranks - 1 {
            rest(start, 0);
            self.hear_notices()?;
        }
        Ok(())
    }

    /// From now on, whatever comes is dropped, as a sender cannot stop before its message has been taken.
    pub fn fail(&'static self, error: Error, tells_others: bool) {
        if self.failure.set(error.clone()).is_err() || self.mpi.has_ended() {
            return;
        }
        if tells_others {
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

    fn tell_all(&'static self, error: &str) {
        // A traceback says what went wrong at its end.
        let text = &error.as_bytes()
            [error.ceil_char_boundary(error.len().saturating_sub(LONGEST_NOTICE))..];
        let notice = [&(self.mpi.rank as u32).to_le_bytes(), text].concat().leak();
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

    fn hear_notices(&'static self) -> Result<()> {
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
                let message =
                    format!("rank {rank} failed: {}", String::from_utf8_lossy(text).trim());
                self.fail(Error::new(ErrorKind::Unavailable, message), false);
            }
        }
        self.status()
    }

    fn status(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

/// Gives up the core between polls. MPI moves data only when polled, so sleeping begins only once `bytes` could have moved.
fn rest(start: Instant, bytes: usize) {
    const EAGER: Duration = Duration::from_millis(1);
    const LONGEST_SLEEP: Duration = Duration::from_millis(1);
    match start.elapsed().checked_sub(EAGER + Duration::from_nanos(bytes as u64)) {
        None => std::thread::yield_now(),
        Some(late) => std::thread::sleep((late / 16).min(LONGEST_SLEEP)),
    }
}
