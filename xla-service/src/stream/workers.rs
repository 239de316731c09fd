//! The threads that streams run on.
//!
//! A job never waits for a thread: when none is idle, the pool grows. That is what lets a task
//! block on an event or on infeed without starving the task that would wake it. Kernels, which
//! never block, run on a backend's own fixed pool instead.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xla_float_mode::FloatMode;

const IDLE_LIFETIME: Duration = Duration::from_secs(10);
/// As much as a main thread has, so that work behaves the same on a stream as on the caller.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

struct State {
    jobs: VecDeque<Job>,
    idle: usize,
}

static STATE: Mutex<State> = Mutex::new(State { jobs: VecDeque::new(), idle: 0 });
static WORK_ARRIVED: Condvar = Condvar::new();

pub(super) fn spawn(job: impl FnOnce() + Send + 'static) {
    let mut state = STATE.lock();
    state.jobs.push_back(Box::new(job));
    if state.jobs.len() <= state.idle {
        WORK_ARRIVED.notify_one();
        return;
    }
    drop(state);
    // A new thread inherits the mode of its parent, and would keep it for every later caller.
    let thread = std::thread::Builder::new().name("xla-stream".into()).stack_size(STACK_BYTES);
    if thread.spawn(|| FloatMode::Ieee.run(work)).is_err() {
        // The system is out of threads. Lending the caller's keeps the stream moving.
        let job = STATE.lock().jobs.pop_front();
        job.into_iter().for_each(|job| job());
    }
}

fn work() {
    let mut state = STATE.lock();
    loop {
        while let Some(job) = state.jobs.pop_front() {
            MutexGuard::unlocked(&mut state, job);
        }
        state.idle += 1;
        let timed_out = WORK_ARRIVED.wait_for(&mut state, IDLE_LIFETIME).timed_out();
        state.idle -= 1;
        if timed_out && state.jobs.is_empty() {
            return;
        }
    }
}
