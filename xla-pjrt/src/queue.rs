//! A device's stream, and a limit on how far its caller gets ahead of it.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use xla_service::{Event, Stream};

use crate::client::CLIENTS;

const MOST_RUNS: usize = 32;
/// Results are allocated as runs are queued. Two runs may take any amount.
const MOST_BYTES: usize = 32 << 20;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static PROCESS: OnceLock<u32> = OnceLock::new();

pub(crate) fn open(is_enabled: bool) {
    PROCESS.get_or_init(std::process::id);
    IS_ENABLED.store(is_enabled, Relaxed);
}

pub(crate) fn is_usable() -> bool {
    IS_ENABLED.load(Relaxed) && !is_in_forked_child()
}

/// A child has none of its parent's threads.
pub(crate) fn is_in_forked_child() -> bool {
    PROCESS.get().is_some_and(|&process| process != std::process::id())
}

/// Waits for all that is queued on any device.
pub(crate) fn finish_all() {
    let clients = CLIENTS.lock().clone();
    clients
        .iter()
        .flat_map(|client| client.local_devices())
        .for_each(|device| device.queue.finish());
}

#[derive(Default)]
pub(crate) struct Queue {
    pub stream: Stream,
    /// The end of each run that may not have finished, oldest first, and the size of its results.
    runs: Mutex<VecDeque<(Event, usize)>>,
    last_end: Mutex<Option<Instant>>,
}

impl Queue {
    pub fn is_idle(&self) -> bool {
        self.runs.lock().back().is_none_or(|(end, _)| end.poll().is_some())
    }

    /// Waits for all that is queued, whatever its outcome.
    pub fn finish(&self) {
        let last = self.runs.lock().back().cloned();
        last.into_iter().for_each(|(end, _)| _ = end.wait());
    }

    /// Waits until the queue has room for a run, or a signal has come that Python should see.
    pub fn make_room(&self) {
        loop {
            let mut runs = self.runs.lock();
            runs.retain(|(end, _)| end.poll().is_none());
            let bytes: usize = runs.iter().map(|(_, bytes)| bytes).sum();
            if runs.len() < if bytes > MOST_BYTES { 2 } else { MOST_RUNS } {
                return;
            }
            let oldest = runs[0].0.clone();
            drop(runs);
            if wait_or_signal(&oldest).is_err() {
                return;
            }
        }
    }

    /// Counts a run that was queued at `start`. If it succeeds, `on_end` gets the time that it took once its turn came.
    pub fn add(
        &'static self,
        start: Instant,
        end: &Event,
        bytes: usize,
        on_end: impl FnOnce(Duration) + Send + 'static,
    ) {
        self.runs.lock().push_back((end.clone(), bytes));
        end.on_ready(move |outcome| {
            let now = Instant::now();
            let turn = self.last_end.lock().replace(now).map_or(start, |last| last.max(start));
            if outcome.is_ok() {
                on_end(now - turn);
            }
        });
    }
}

/// Unlike the wait for a lock, the reading of a pipe ends when a signal's handler has run.
fn wait_or_signal(event: &Event) -> std::io::Result<()> {
    let pipe = Arc::new(std::io::pipe()?);
    let held = Arc::clone(&pipe);
    event.on_ready(move |_| _ = (&held.1).write(&[0]));
    (&pipe.0).read(&mut [0]).map(drop)
}
