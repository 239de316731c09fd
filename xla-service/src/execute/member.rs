//! What a run knows of the other devices of its program.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use xla_hlo::{ArrayShape, Exchange};

use super::Runtime;
use crate::{Error, Result};

/// One device's place in one run, from `Cluster::members`.
///
/// If its run fails, or it is dropped before its run has ended, the waits of the others end with an error.
#[derive(Clone)]
pub struct Member(pub(crate) Arc<dyn Place>);

/// A cluster's side of a [`Member`].
pub(crate) trait Place: Send + Sync {
    fn number(&self) -> usize;
    fn ordinal(&self) -> usize;
    fn device_count(&self) -> usize;
    /// Ends this device's part of the run.
    fn leave(&self, failure: Option<&Error>);

    /// As [`Runtime::exchange`].
    fn collective(
        &self,
        runtime: &Runtime<'_>,
        exchange: &Exchange,
        shape: &ArrayShape,
        operand: &[u8],
        result: &mut [u8],
    ) -> Result<()>;

    /// Sends `bytes` to each of `targets`, and fills a place from each of `sources`.
    fn swap(
        &self,
        runtime: &Runtime<'_>,
        bytes: &[u8],
        targets: &[usize],
        sources: &[usize],
        places: Vec<&mut [u8]>,
    ) -> Result<()>;
}

// Its state is behind a lock that is consistent at every point that can panic.
impl UnwindSafe for Member {}
impl RefUnwindSafe for Member {}

impl Member {
    /// Which of the program's [devices](xla_hlo::Devices) it is.
    pub fn number(&self) -> usize {
        self.0.number()
    }

    /// Which of its client's devices runs it.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal()
    }

    pub(crate) fn leave(&self, failure: Option<&Error>) {
        self.0.leave(failure);
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Member({} of {})", self.number(), self.0.device_count())
    }
}
