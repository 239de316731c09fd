//! Messages between devices of different ranks.

use std::time::Instant;

use xla_service::{Communicator, Error, ErrorKind, Messages, Result};

use crate::job::{GRACE, NOTICE_INTERVAL, World, rest};
use crate::library::Request;

/// Each pair of devices has a tag, and MPI promises only 32767.
const MOST_DEVICES: usize = 181;
/// Counts are 32-bit in some libraries.
const LONGEST_MESSAGE: usize = 1 << 30;

pub(crate) struct Network {
    world: &'static World,
    pub device_counts: Vec<usize>,
    /// For each device, its rank and its place there.
    homes: Vec<(usize, usize)>,
}

impl Network {
    /// Waits for every rank to say how many devices it has.
    pub fn new(world: &'static World, devices: usize) -> Result<Self> {
        let counts = world.mpi.gather(&[u8::try_from(devices).unwrap_or(u8::MAX)])?;
        let device_counts: Vec<_> = counts.into_iter().map(usize::from).collect();
        if let Some(rank) = device_counts.iter().position(|&count| count > MOST_DEVICES) {
            return Err(Error::invalid_argument(format_args!(
                "rank {rank} has more devices than the limit of {MOST_DEVICES}"
            )));
        }
        let homes = device_counts
            .iter()
            .enumerate()
            .flat_map(|(rank, &count)| (0..count).map(move |place| (rank, place)))
            .collect();
        Ok(Self { world, device_counts, homes })
    }

    /// The two ranks, and the tag.
    fn route(&self, from: usize, to: usize) -> Result<[usize; 3]> {
        let home = |device: usize| {
            self.homes.get(device).ok_or_else(|| {
                Error::invalid_argument(format_args!("the job has no device {device}"))
            })
        };
        let (&(source, sender), &(target, receiver)) = (home(from)?, home(to)?);
        Ok([source, target, 1 + sender * self.device_counts[target] + receiver])
    }

    /// `pending` has each request with the other rank.
    fn complete<'a>(
        &self,
        messages: Messages<'a, '_>,
        pending: &mut Vec<(usize, Request<'a>)>,
    ) -> Result<()> {
        let Messages { device, sends, receives, cancel, .. } = messages;
        let mut bytes = 0;
        for (from, place) in receives {
            let [source, _, tag] = self.route(*from, device)?;
            bytes += place.len();
            place.chunks_mut(LONGEST_MESSAGE).try_for_each(|part| {
                self.world
                    .mpi
                    .receive(source, tag, part)
                    .map(|request| pending.push((source, request)))
            })?;
        }
        for &(to, message) in sends {
            let [_, target, tag] = self.route(device, to)?;
            bytes += message.len();
            message.chunks(LONGEST_MESSAGE).try_for_each(|part| {
                self.world
                    .mpi
                    .send(target, tag, part)
                    .map(|request| pending.push((target, request)))
            })?;
        }
        let (start, mut last_heard) = (Instant::now(), Instant::now());
        // Polling any request advances them all.
        while let Some((rank, request)) = pending.last_mut() {
            if request.poll()? {
                pending.pop();
                continue;
            }
            if last_heard.elapsed() > NOTICE_INTERVAL {
                last_heard = Instant::now();
                self.world.hear_notices()?;
                if cancel.is_some_and(|cancel| cancel.is_cancelled()) {
                    return Err(Error::cancelled());
                }
                if self.world.departure(*rank).is_some_and(|left| left.max(start).elapsed() > GRACE)
                {
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        format_args!(
                            "rank {rank} is exiting, but rank {} waits for it in a collective",
                            self.world.mpi.rank
                        ),
                    ));
                }
            }
            rest(start, bytes);
        }
        Ok(())
    }
}

impl Communicator for Network {
    fn exchange(&self, messages: Messages<'_, '_>) -> Result<()> {
        self.world.status()?;
        let mut pending = Vec::new();
        if let Err(error) = self.complete(messages, &mut pending) {
            self.world.fail(error, true);
            pending.iter_mut().for_each(|(_, request)| request.abandon());
        }
        drop(pending);
        // Once messages are being dropped, one that has come may not be the one that was meant.
        self.world.status()
    }

    fn abort(&self, error: &Error) {
        self.world.fail(error.clone(), true);
    }
}
