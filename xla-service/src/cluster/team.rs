//! The devices of one run of a program.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::rendezvous::Rendezvous;
use crate::{Error, ErrorKind};

/// One device's place in one run, from [`Cluster::members`](crate::Cluster::members).
///
/// If its run fails, or it is dropped before its run has ended, the waits of the others end with an error.
#[derive(Clone)]
pub struct Member(Arc<Seat>);

struct Seat {
    rendezvous: Arc<Rendezvous>,
    number: usize,
    ordinal: usize,
}

// Its state is behind a lock that is consistent at every point that can panic.
impl UnwindSafe for Member {}
impl RefUnwindSafe for Member {}

impl Member {
    pub(super) fn new(rendezvous: &Arc<Rendezvous>, number: usize, ordinal: usize) -> Self {
        Self(Arc::new(Seat { rendezvous: Arc::clone(rendezvous), number, ordinal }))
    }

    /// Which of the program's [devices](xla_hlo::Devices) it is.
    pub fn number(&self) -> usize {
        self.0.number
    }

    /// Which of its client's devices runs it.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    pub(crate) fn rendezvous(&self) -> &Rendezvous {
        &self.0.rendezvous
    }

    pub(crate) fn leave(&self, failure: Option<&Error>) {
        self.0.rendezvous.leave(self.0.number, || failure.cloned());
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

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Member({} of {})", self.0.number, self.0.rendezvous.device_count())
    }
}
