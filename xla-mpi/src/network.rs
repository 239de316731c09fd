//! Messages between devices of different ranks.

use xla_service::{Communicator, Error, Messages, Result};

use crate::world::{FIRST_FREE_TAG, World};

/// Each pair of devices has a tag, and MPI promises only 32767.
const MOST_DEVICES: usize = 181;

pub(crate) struct Network {
    world: &'static World,
    pub device_counts: Vec<usize>,
    /// For each device, its rank and its place there.
    homes: Vec<(usize, usize)>,
}

impl Network {
    /// Waits for every rank to say how many devices it has.
    pub fn new(world: &'static World, devices: usize) -> Result<Self> {
        let counts = world.gather(&[u8::try_from(devices).unwrap_or(u8::MAX)])?;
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
        Ok([source, target, FIRST_FREE_TAG + sender * self.device_counts[target] + receiver])
    }
}

impl Communicator for Network {
    fn exchange(
        &self,
        Messages { device, sends, receives, cancel, .. }: Messages<'_, '_>,
    ) -> Result<()> {
        let sends = sends
            .iter()
            .map(|&(to, bytes)| self.route(device, to).map(|[_, rank, tag]| (rank, tag, bytes)));
        let receives = receives.iter_mut().map(|(from, bytes)| {
            self.route(*from, device).map(|[rank, _, tag]| (rank, tag, &mut **bytes))
        });
        self.world.transfer(sends.collect::<Result<_>>()?, receives.collect::<Result<_>>()?, cancel)
    }

    fn abort(&self, error: &Error) {
        self.world.fail(error.clone(), true);
    }
}
