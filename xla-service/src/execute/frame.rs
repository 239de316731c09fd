//! What an executable is handed for one run.

use std::sync::atomic::AtomicBool;

use parking_lot::RwLockReadGuard;
use smallvec::SmallVec;
use xla_hlo::{ArrayShape, Exchange, Literal, Shape};

use super::Place;
use crate::{
    Allocator, Buffer, CancelToken, DeviceMemory, Error, ExecuteOptions, Member, Result,
    TransferManager,
};

/// The memory of one run, with tuples flattened depth first. A token is a leaf of no bytes.
///
/// Each leaf is row-major, has exactly its shape's size, and is aligned at least for its element
/// type. Nothing else writes to any of them during the run. Results overlap nothing, except that an
/// aliased result *is* its argument, and starts with that argument's contents. Other results start
/// with unspecified contents, and other arguments must not be written.
///
/// That holds for the module that the service compiled, on a device that keeps its own promises.
/// `unsafe` code may rely on it only after [`HostInterface::check`](crate::HostInterface::check).
pub struct Frame<'a> {
    pub(super) addresses: SmallVec<[*mut u8; 16]>,
    pub(super) arguments: SmallVec<[Input<'a>; 8]>,
    pub(super) results: &'a mut [DeviceMemory],
    pub(super) runtime: &'a Runtime<'a>,
}

pub(super) enum Input<'a> {
    /// Locked against writers. It has its buffer unless it was donated.
    Held(RwLockReadGuard<'a, DeviceMemory>, Option<&'a Buffer>),
    /// The memory of this result.
    Aliased(usize),
}

impl<'a> Frame<'a> {
    /// Where each argument leaf starts, then each result leaf.
    #[inline]
    pub fn addresses(&self) -> &[*mut u8] {
        &self.addresses
    }

    /// The number of argument leaves.
    pub fn argument_count(&self) -> usize {
        self.arguments.len()
    }

    /// The memory of an argument leaf.
    pub fn argument(&self, leaf: usize) -> &DeviceMemory {
        match &self.arguments[leaf] {
            Input::Held(memory, _) => memory,
            Input::Aliased(result) => &self.results[*result],
        }
    }

    /// The buffer of an argument leaf, for its identity and version, unless the leaf is donated or
    /// aliased and so will not be seen again.
    pub fn argument_buffer(&self, leaf: usize) -> Option<&'a Buffer> {
        match self.arguments[leaf] {
            Input::Held(_, buffer) => buffer,
            Input::Aliased(_) => None,
        }
    }

    /// The contents of a result leaf, if the host can write them.
    pub fn result_bytes(&mut self, leaf: usize) -> Option<&mut [u8]> {
        self.results[leaf].bytes_mut()
    }

    /// What else a run may use.
    pub fn runtime(&self) -> &'a Runtime<'a> {
        self.runtime
    }
}

/// The services of one run. Kernels on several threads can share it.
pub struct Runtime<'a> {
    transfers: &'a TransferManager,
    ordinal: usize,
    options: &'a ExecuteOptions,
}

impl<'a> Runtime<'a> {
    pub(super) fn new(
        transfers: &'a TransferManager,
        ordinal: usize,
        options: &'a ExecuteOptions,
    ) -> Self {
        Self { transfers, ordinal, options }
    }

    pub(crate) fn options(&self) -> &'a ExecuteOptions {
        self.options
    }

    /// Where scratch memory comes from.
    pub fn allocator(&self) -> &'a dyn Allocator {
        self.transfers.allocator()
    }

    /// Loops poll this. Once it is true, the run should end with [`Error::cancelled`](crate::Error::cancelled).
    pub fn cancel_flag(&self) -> &'a AtomicBool {
        static NEVER: AtomicBool = AtomicBool::new(false);
        self.options.cancel.as_ref().map_or(&NEVER, CancelToken::flag)
    }

    /// Which of the backend's [devices](crate::Backend::devices) this runs on.
    pub fn device_ordinal(&self) -> usize {
        self.ordinal
    }

    /// Which of the module's [devices](xla_hlo::Devices) this is.
    pub fn device_number(&self) -> usize {
        self.options.member.as_ref().map_or(0, Member::number)
    }

    /// Takes part in a collective of the verified module, with an operand of `shape`. It blocks until this device's part
    /// is done, or any device has failed.
    pub fn exchange(
        &self,
        exchange: &Exchange,
        shape: &ArrayShape,
        operand: &[u8],
        result: &mut [u8],
    ) -> Result<()> {
        self.place()?.collective(self, exchange, shape, operand, result)
    }

    pub(crate) fn place(&self) -> Result<&'a dyn Place> {
        let place = self.options.member.as_ref().map(|member| &*member.0);
        place.ok_or_else(|| Error::invalid_argument("a collective needs the other devices"))
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn cancel_token(&self) -> Option<&'a CancelToken> {
        self.options.cancel.as_ref()
    }

    /// Blocks until the host has fed a value, which must be of `shape`, or the run is cancelled.
    pub fn infeed(&self, shape: &Shape) -> Result<Literal> {
        self.transfers.take_infeed(shape, self.options.cancel.as_ref())
    }

    /// Queues a value for the host. It blocks only while the queue is full.
    pub fn outfeed(&self, value: &Literal) -> Result<()> {
        self.transfers.give_outfeed(value, self.options.cancel.as_ref())
    }
}
