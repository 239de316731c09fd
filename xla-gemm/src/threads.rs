//! Parallel loops that start in well under a microsecond.
//!
//! A model runs hundreds of loops of a few tens of microseconds each, and waking a thread takes
//! about as long as one of them. So the caller works too, and helpers, which are jobs on a rayon
//! pool, stay awake for a moment after each loop to watch for the next. The caller never waits for
//! a helper that has not arrived.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use xla_float_mode::FloatMode;

use crate::fork;

/// How long an idle helper keeps its core by default, which is about what waking it would take.
const SPIN: Duration = Duration::from_micros(50);
/// While a caller is [`Busy`], it waits this many times as long.
const PATIENCE_WHEN_BUSY: u64 = 20;

/// The threads that share a loop: the caller's, and helpers from a rayon pool.
///
/// If the process forks once they have started, the child does all its work on the caller.
#[derive(Debug)]
pub struct Threads {
    shared: Arc<Shared>,
    /// Started on first use. `None` if the system refuses; the caller then does all the work.
    pool: OnceLock<Option<Arc<ThreadPool>>>,
}

/// While it lasts, more loops are expected soon, so idle helpers wait longer before they sleep.
#[derive(Debug)]
#[must_use]
pub struct Busy<'a>(&'a AtomicUsize);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

type Body<'a> = &'a (dyn Fn(&mut Tasks<'_>) + Sync);

#[derive(Debug, Default)]
struct Shared {
    /// One for each thread. The first is the caller's.
    seats: Box<[Seat]>,
    /// Idle helpers sleep in a pool of our own, and leave one that is borrowed.
    owns_pool: bool,
    /// Held by the caller whose loop is running.
    turn: Mutex<()>,
    /// Points to that caller's [`Body`] while the loop is open to helpers.
    body: AtomicPtr<()>,
    loops_started: AtomicUsize,
    /// Helpers that may be using `body`.
    visitors: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    spin_nanoseconds: AtomicU64,
    busy_callers: AtomicUsize,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
    is_closed: AtomicBool,
    /// The generation of the process that has the helpers.
    generation: OnceLock<usize>,
}

/// One thread's share of a loop. Shares are consecutive and the same each time, so data tends to
/// stay in the cache of the core that wrote it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Seat {
    next: AtomicUsize,
    end: AtomicUsize,
    is_taken: AtomicBool,
}

/// The tasks that fall to one thread: its own share, then what is left of the others'.
pub(crate) struct Tasks<'a> {
    private: Range<usize>,
    seats: &'a [Seat],
    seats_to_visit: Range<usize>,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while !self.seats_to_visit.is_empty() {
            let seat = &self.seats[self.seats_to_visit.start % self.seats.len()];
            let task = seat.next.fetch_add(1, Relaxed);
            if task < seat.end.load(Relaxed) {
                return Some(task);
            }
            self.seats_to_visit.start += 1;
        }
        self.private.next()
    }
}

impl Threads {
    /// `count` threads in all, the caller's among them. With 1 or 0, none is ever started.
    pub fn new(count: usize) -> Self {
        Self {
            shared: Shared::new(count.clamp(1, rayon_core::max_num_threads()), true),
            pool: OnceLock::new(),
        }
    }

    /// As many threads as `pool` has: the caller's, and the rest borrowed from it.
    pub fn on_pool(pool: Arc<ThreadPool>) -> Self {
        Self { shared: Shared::new(pool.current_num_threads(), false), pool: Some(pool).into() }
    }

    /// At most `count` of the same threads, for a caller that runs at the same time as others.
    ///
    /// Only a pool that is borrowed can be shared so. With any other, the caller works alone.
    pub fn part(&self, count: usize) -> Self {
        let Some(pool) =
            self.pool.get().and_then(Option::as_ref).filter(|_| !self.shared.owns_pool)
        else {
            return Self::new(1);
        };
        let part = Self {
            shared: Shared::new(count.clamp(1, self.count()), false),
            pool: Some(Arc::clone(pool)).into(),
        };
        part.with_spin(Duration::from_nanos(self.shared.spin_nanoseconds.load(Relaxed)))
    }

    /// Sets how long an idle helper watches for the next loop before it sleeps. The default is 50 µs.
    #[must_use]
    pub fn with_spin(self, spin: Duration) -> Self {
        self.shared.spin_nanoseconds.store(spin.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
        self
    }

    /// Announces a series of loops, between which helpers spin for up to 20 times as long.
    pub fn busy(&self) -> Busy<'_> {
        self.shared.busy_callers.fetch_add(1, Relaxed);
        Busy(&self.shared.busy_callers)
    }

    /// As if the system had refused to start any helper.
    #[cfg(test)]
    pub(crate) fn without_helpers(count: usize) -> Self {
        Self { shared: Shared::new(count, true), pool: None.into() }
    }

    /// The most threads that work on one loop.
    pub fn count(&self) -> usize {
        self.shared.seats.len()
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    ///
    /// A loop that starts while another is running, nested or not, runs on its caller alone.
    /// A panic in a task is passed on to the caller. Tasks run in IEEE's default floating-point
    /// mode, and each thread gets its own back afterwards.
    pub fn parallel_for(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.share(tasks, true, &|mine| mine.for_each(task));
    }

    /// Calls `body` once on each thread that takes part.
    pub(crate) fn share(&self, tasks: usize, wants_help: bool, body: Body<'_>) {
        let shared = &*self.shared;
        let wants_help = wants_help && tasks > 1 && self.count() > 1 && !shared.is_inherited();
        let Some(turn) = wants_help.then(|| shared.turn.try_lock()).flatten() else {
            let mut tasks = Tasks { private: 0..tasks, seats: &[], seats_to_visit: 0..0 };
            return FloatMode::Ieee.run(|| body(&mut tasks));
        };
        let boundary = |seat: usize| (tasks as u128 * seat as u128).div_ceil(self.count() as u128);
        for (index, seat) in shared.seats.iter().enumerate() {
            seat.next.store(boundary(index) as usize, Relaxed);
            seat.end.store(boundary(index + 1) as usize, Relaxed);
        }
        self.recruit();
        shared.body.store((&raw const body).cast_mut().cast(), SeqCst);
        shared.loops_started.fetch_add(1, SeqCst);
        shared.wake_sleepers();
        shared.work(0, body);
        shared.body.store(std::ptr::null_mut(), SeqCst);
        let mut spins = 0;
        while shared.visitors.load(SeqCst) != 0 {
            pause(&mut spins);
        }
        let panic = shared.panic.lock().take();
        drop(turn);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn recruit(&self) {
        let start_pool = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.count() - 1);
            builder.thread_name(|index| format!("xla-kernel-{index}")).build().ok().map(Arc::new)
        };
        self.shared.generation.get_or_init(fork::start_counting);
        let Some(pool) = self.pool.get_or_init(start_pool) else { return };
        for (index, seat) in self.shared.seats.iter().enumerate().skip(1) {
            if !seat.is_taken.load(Relaxed) {
                seat.is_taken.store(true, Relaxed);
                let shared = Arc::clone(&self.shared);
                pool.spawn(move || shared.help(index));
            }
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            return std::mem::forget(self.pool.take());
        }
        self.shared.is_closed.store(true, SeqCst);
        self.shared.wake_sleepers();
    }
}

impl Shared {
    fn new(count: usize, owns_pool: bool) -> Arc<Self> {
        let seats = (0..count).map(|_| Seat::default()).collect();
        let spin_nanoseconds = AtomicU64::new(SPIN.as_nanos() as u64);
        Arc::new(Self { seats, owns_pool, spin_nanoseconds, ..Self::default() })
    }

    /// Whether the helpers stayed behind in a parent process, with any locks that they held.
    fn is_inherited(&self) -> bool {
        self.generation.get().is_some_and(|&generation| generation != fork::generation())
    }

    fn patience(&self) -> Duration {
        let factor = if self.busy_callers.load(Relaxed) > 0 { PATIENCE_WHEN_BUSY } else { 1 };
        Duration::from_nanos(self.spin_nanoseconds.load(Relaxed).saturating_mul(factor))
    }

    /// Never unwinds, so that the caller always stays until its helpers have left.
    fn work(&self, seat: usize, body: Body<'_>) {
        let seats_to_visit = seat..seat + self.seats.len();
        let mut tasks = Tasks { private: 0..0, seats: &self.seats, seats_to_visit };
        let work = || FloatMode::Ieee.run(|| body(&mut tasks));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            self.panic.lock().get_or_insert(panic);
        }
    }

    fn help(&self, seat: usize) {
        loop {
            let loops_seen = self.loops_started.load(SeqCst);
            self.visitors.fetch_add(1, SeqCst);
            // SAFETY: a caller clears `body` and then waits for `visitors` to reach zero before
            // its `Body` dies. We counted ourselves in before reading the pointer.
            if let Some(&body) = unsafe { self.body.load(SeqCst).cast::<Body<'_>>().as_ref() } {
                self.work(seat, body);
            }
            self.visitors.fetch_sub(1, SeqCst);
            if !self.wait_for_loop_after(loops_seen) {
                return self.seats[seat].is_taken.store(false, Relaxed);
            }
        }
    }

    /// False if the helper should go back to its pool.
    fn wait_for_loop_after(&self, loops_seen: usize) -> bool {
        let is_idle = || self.loops_started.load(SeqCst) == loops_seen;
        let (start, mut spins) = (Instant::now(), 0);
        while is_idle() && start.elapsed() < self.patience() {
            pause(&mut spins);
        }
        if self.owns_pool && is_idle() {
            let mut bed = self.bed.lock();
            self.sleepers.fetch_add(1, SeqCst);
            while is_idle() && !self.is_closed.load(SeqCst) {
                self.alarm.wait(&mut bed);
            }
            self.sleepers.fetch_sub(1, SeqCst);
        }
        !is_idle()
    }

    fn wake_sleepers(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.bed.lock());
            self.alarm.notify_all();
        }
    }
}

const SPINS: u32 = 256;

/// Spins at first, then offers the core to others, in case threads outnumber cores.
fn pause(spins: &mut u32) {
    if *spins < SPINS {
        *spins += 1;
        std::hint::spin_loop();
    } else {
        std::thread::yield_now();
    }
}
