//! One device's place at the rendezvous of one run.

use std::sync::Arc;

use xla_hlo::{ArrayShape, Exchange};

use super::collectives::Participant;
use super::rendezvous::Rendezvous;
use crate::execute::Place;
use crate::{Error, ErrorKind, Result, Runtime};

pub(super) struct Seat {
    pub rendezvous: Arc<Rendezvous>,
    pub number: usize,
    pub ordinal: usize,
}

impl Seat {
    fn participant<'a>(&'a self, runtime: &Runtime<'a>) -> Participant<'a> {
        Participant {
            communicator: &*self.rendezvous,
            device: self.number,
            cancel: runtime.cancel_token(),
            allocator: runtime.allocator(),
        }
    }
}

impl Place for Seat {
    fn number(&self) -> usize {
        self.number
    }

    fn ordinal(&self) -> usize {
        self.ordinal
    }

    fn device_count(&self) -> usize {
        self.rendezvous.device_count()
    }

    fn leave(&self, failure: Option<&Error>) {
        self.rendezvous.leave(self.number, || failure.cloned());
    }

    fn collective(
        &self,
        runtime: &Runtime<'_>,
        exchange: &Exchange,
        shape: &ArrayShape,
        operand: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        self.participant(runtime).run(exchange, shape, operand, result)
    }

    fn swap(
        &self,
        runtime: &Runtime<'_>,
        bytes: &[u8],
        targets: &[usize],
        sources: &[usize],
        places: Vec<&mut [u8]>,
    ) -> Result<()> {
        let sends = targets.iter().map(|&target| (target, bytes));
        self.participant(runtime).exchange(sends, sources.iter().copied().zip(places))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let message = || {
            Error::new(
                ErrorKind::Cancelled,
                format_args!("device {} was never started", self.number),
            )
        };
        self.rendezvous.leave(self.number, || Some(message()));
    }
}
