//! What the kernels of one client share: threads, and packed weights.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xla_gemm::{Busy, Identity, PrepackedCache, Threads};
use xla_service::{Buffer, BufferId};

/// Enough for the matrices of GPT-2 twice over.
const CACHE_BUDGET: usize = 1 << 30;

/// The fewest elements that are worth handing to a thread.
const ELEMENTS_PER_TASK: usize = 1 << 13;

/// The threads and the cache of packed weights that one client's kernels share.
pub struct Context {
    pub(super) gemm: xla_gemm::Context,
    identities: Arc<Mutex<FxHashMap<BufferId, KnownBuffer>>>,
}

struct KnownBuffer {
    version: u64,
    identity: Arc<Identity>,
}

impl Context {
    /// With one thread, all work is done by the caller.
    pub fn new(threads: Threads) -> Self {
        let cache = PrepackedCache::new(CACHE_BUDGET);
        cache.start_run();
        let gemm = xla_gemm::Context::from_parts(threads, cache);
        Self { gemm, identities: Arc::default() }
    }

    /// The same threads and cache, with the matrix kernels of this name.
    pub fn with_matrix_kernels(&self, name: &str) -> Result<Self, xla_gemm::Error> {
        let gemm = self.gemm.clone().with_instruction_set(name.parse()?)?;
        Ok(Self { gemm, identities: Arc::clone(&self.identities) })
    }

    /// The same cache and kernels, on at most this many of the threads.
    pub fn part(&self, threads: usize) -> Self {
        let gemm = self.gemm.clone().with_threads(self.gemm.threads().part(threads));
        Self { gemm, identities: Arc::clone(&self.identities) }
    }

    /// The most threads that work on one kernel.
    pub fn threads(&self) -> usize {
        self.gemm.threads().count()
    }

    /// Calls `task` once with each number below `tasks`. The caller takes part, and each thread
    /// starts on a consecutive share.
    pub fn parallel_for(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.gemm.threads().parallel_for(tasks, task);
    }

    /// Keeps idle threads awake for longer, while it lasts.
    pub fn busy(&self) -> Busy<'_> {
        self.gemm.threads().busy()
    }

    /// Marks the start of an execution: weights that it uses stay cached until its end.
    pub fn start_run(&self) {
        self.gemm.cache().start_run();
    }

    /// The size of the packed weights.
    pub fn cached_bytes(&self) -> usize {
        self.gemm.cache().bytes()
    }

    /// What the cache knows `buffer` by. Its entries go when the buffer is written or dropped.
    pub fn identity_of(&self, buffer: &Buffer) -> Arc<Identity> {
        let (id, version) = (buffer.id(), buffer.version());
        let mut identities = self.identities.lock();
        let known = identities.entry(id).or_insert_with(|| {
            let identities = Arc::downgrade(&self.identities);
            buffer.on_drop(move || drop(identities.upgrade().map(|all| all.lock().remove(&id))));
            KnownBuffer { version, identity: Arc::default() }
        });
        if std::mem::replace(&mut known.version, version) != version {
            known.identity.invalidate();
        }
        Arc::clone(&known.identity)
    }

    /// Shares `items` among the threads.
    pub(super) fn for_each<T>(
        &self,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) {
        let helpers = self.threads().min(items.size_hint().1.unwrap_or(usize::MAX));
        let items = Mutex::new(items);
        self.parallel_for(helpers, &|_| std::iter::from_fn(|| items.lock().next()).for_each(&work));
    }
}

/// Independent rows, dealt out in batches to threads that each have scratch memory of their own.
#[derive(Clone, Copy)]
pub(super) struct Batches {
    /// The rows in each batch but the last.
    pub rows: usize,
    threads: usize,
    scratch_per_thread: usize,
}

impl Batches {
    pub fn new(context: &Context, rows: usize, row_cost: usize, scratch_bytes: usize) -> Self {
        let per_batch = rows_per_task(row_cost);
        Self {
            rows: per_batch,
            threads: context.threads().min(rows.div_ceil(per_batch)),
            scratch_per_thread: scratch_bytes.max(1).next_multiple_of(64),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.threads * self.scratch_per_thread
    }

    pub fn run<T>(
        &self,
        context: &Context,
        scratch: &mut [u8],
        batches: impl Iterator<Item = T> + Send,
        work: impl Fn(T, &mut [u8]) + Sync,
    ) {
        let batches = Mutex::new(batches);
        let shares = scratch[..self.scratch_bytes()].chunks_mut(self.scratch_per_thread);
        context.for_each(shares, |scratch| {
            std::iter::from_fn(|| batches.lock().next()).for_each(|batch| work(batch, scratch));
        });
    }
}

/// How many rows make a task, if each costs as much as `row_cost` elements.
pub(super) fn rows_per_task(row_cost: usize) -> usize {
    ELEMENTS_PER_TASK.div_ceil(row_cost.max(1))
}
