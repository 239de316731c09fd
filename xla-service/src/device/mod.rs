//! What a backend runs on: memory, transfers, streams, feeds and custom calls.

mod copy_engine;
mod custom_call;
mod feed;
mod transfer_manager;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub use copy_engine::CopyEngine;
pub use custom_call::{CustomCallFrame, CustomCallHandler, CustomCalls};
pub use transfer_manager::TransferManager;

use crate::memory::{HostAllocator, HostLimits};
use crate::{Allocator, StreamPool};

/// How to set up a device whose memory is the host's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// The threads that kernels may use. `None` follows the CPU affinity and container limits.
    pub threads: Option<NonZeroUsize>,
    /// How long an idle thread watches for work before it sleeps; during a run, 20 times as long. The
    /// default is 50 µs. More makes frequent short calls start sooner, and burns more CPU.
    pub spin: Duration,
    /// The most bytes that may be allocated at once. `None` leaves it to the system.
    pub memory_limit: Option<usize>,
    /// The most freed bytes to keep for reuse. The default is 1 GiB.
    pub cache_limit: usize,
    /// Ends each allocation exactly at a page that faults, so that an overrun crashes at once.
    /// Allocations are then aligned only as far as their size is. The CPU backend guards each
    /// temporary and constant too. For tests, on Unix.
    pub guard_pages: bool,
    /// How many devices there are. They share the threads and the cache limit, and each has the memory limit.
    pub devices: NonZeroUsize,
}

impl Default for DeviceOptions {
    fn default() -> Self {
        let spin = Duration::from_micros(50);
        Self {
            threads: None,
            spin,
            memory_limit: None,
            cache_limit: 1 << 30,
            guard_pages: false,
            devices: NonZeroUsize::MIN,
        }
    }
}

impl DeviceOptions {
    /// Sets [`threads`](Self::threads); 0 means the default.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: NonZeroUsize::new(threads), ..self }
    }

    /// Sets [`devices`](Self::devices), to at least 1 and at most [`MAX_DEVICES`](xla_hlo::MAX_DEVICES).
    #[must_use]
    pub fn with_devices(self, devices: usize) -> Self {
        Self {
            devices: NonZeroUsize::new(devices.min(xla_hlo::MAX_DEVICES))
                .unwrap_or(NonZeroUsize::MIN),
            ..self
        }
    }

    /// Sets [`spin`](Self::spin).
    #[must_use]
    pub fn with_spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// Sets [`memory_limit`](Self::memory_limit).
    #[must_use]
    pub fn with_memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Turns on [`guard_pages`](Self::guard_pages).
    #[must_use]
    pub fn with_guard_pages(self) -> Self {
        Self { guard_pages: true, ..self }
    }
}

/// Everything about a backend but its compiler.
#[derive(Debug)]
pub struct Device {
    transfer_manager: TransferManager,
    streams: StreamPool,
    custom_calls: Arc<CustomCalls>,
    threads: usize,
}

impl Device {
    /// A device whose memory is the host's, in 64-byte aligned blocks from a caching allocator.
    pub fn host(options: &DeviceOptions) -> Self {
        let DeviceOptions {
            threads, memory_limit: memory, cache_limit: cache, guard_pages, ..
        } = *options;
        let allocator = HostAllocator::new(HostLimits { memory, cache, guard_pages });
        let threads = threads.or_else(|| std::thread::available_parallelism().ok());
        Self {
            threads: threads.map_or(1, usize::from),
            ..Self::new(allocator, copy_engine::HostCopyEngine)
        }
    }

    /// As many of those as the options ask for. They have the same custom calls.
    pub fn hosts(options: &DeviceOptions) -> Vec<Self> {
        let mut each =
            DeviceOptions { cache_limit: options.cache_limit / options.devices, ..options.clone() };
        let first = Self::host(&each);
        each.threads = NonZeroUsize::new(first.threads);
        let custom_calls = Arc::clone(&first.custom_calls);
        let others = (1..options.devices.get())
            .map(|_| Self { custom_calls: Arc::clone(&custom_calls), ..Self::host(&each) });
        [first].into_iter().chain(others).collect()
    }

    /// A device with memory of its own, which the host reaches only through `copy_engine`.
    pub fn new(
        allocator: impl Allocator + 'static,
        copy_engine: impl CopyEngine + 'static,
    ) -> Self {
        Self {
            transfer_manager: TransferManager::new(Box::new(allocator), Box::new(copy_engine)),
            streams: StreamPool::new(),
            custom_calls: Arc::default(),
            threads: 1,
        }
    }

    /// The source of the device's memory.
    pub fn allocator(&self) -> &dyn Allocator {
        self.transfer_manager.allocator()
    }

    /// Moves values to and from the device.
    pub fn transfer_manager(&self) -> &TransferManager {
        &self.transfer_manager
    }

    /// Lends streams.
    pub fn stream_pool(&self) -> &StreamPool {
        &self.streams
    }

    /// The functions that `custom-call` instructions may name.
    pub fn custom_calls(&self) -> &CustomCalls {
        &self.custom_calls
    }

    /// How many host threads kernels may use, the caller's included.
    pub fn threads(&self) -> usize {
        self.threads
    }
}
