//! Messages between the devices of one run. Within the process, a sender lends its memory and waits to get it back.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::{Communicator, Messages};
use crate::{CancelToken, Error, ErrorKind, Result};

/// What carries messages to other processes, and its number for each device of the run.
type Network = (Arc<dyn Communicator>, Box<[usize]>);
/// Is given the places of the messages, and the senders' own memory for those that are local.
type Reader<'r, 'b> = dyn FnMut(&mut [(usize, &'b mut [u8])], &[Option<&[u8]>]) + 'r;

/// How often a sleeper looks at its cancel token, which cannot wake it.
const CANCEL_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Rendezvous {
    state: Mutex<State>,
    bells: Box<[Bell]>,
    /// How long a waiter keeps its core.
    patience: Duration,
    network: Option<Network>,
    is_local: Box<[bool]>,
}

#[derive(Default)]
#[repr(align(128))]
struct Bell {
    has_rung: AtomicBool,
    sleeper: Condvar,
}

struct State {
    /// By sender and receiver: the address and size of a message that has not been taken.
    mail: FxHashMap<(usize, usize), (usize, usize)>,
    /// For each device, its messages that are in the mail or being read.
    lent: Vec<usize>,
    phases: Vec<Phase>,
    /// The devices in that phase.
    running: usize,
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    AwaitsMailFrom(usize),
    AwaitsReaders,
    /// Finished, or in another process.
    Gone,
}

impl Rendezvous {
    pub fn new(is_local: Box<[bool]>, patience: Duration, network: Option<Network>) -> Self {
        let phases: Vec<_> = is_local
            .iter()
            .map(|&is_local| if is_local { Phase::Running } else { Phase::Gone })
            .collect();
        let running = phases.iter().filter(|&&phase| phase == Phase::Running).count();
        let state = State {
            mail: FxHashMap::default(),
            lent: vec![0; phases.len()],
            phases,
            running,
            failure: None,
        };
        Self {
            state: Mutex::new(state),
            bells: is_local.iter().map(|_| Bell::default()).collect(),
            patience,
            network,
            is_local,
        }
    }

    pub fn device_count(&self) -> usize {
        self.is_local.len()
    }

    /// Notes that a device's run has ended, unless that is known.
    pub fn leave(&self, device: usize, failure: impl FnOnce() -> Option<Error>) {
        let mut state = self.state.lock();
        if state.phases[device] == Phase::Running {
            failure().into_iter().for_each(|error| self.fail(&mut state, error));
            self.stop_running(&mut state, device, Phase::Gone);
        }
    }

    /// The first error of any device.
    pub fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    fn fail(&self, state: &mut State, error: Error) {
        if state.failure.is_none() {
            self.network.iter().for_each(|(network, _)| network.abort(&error));
            state.failure = Some(error);
            (0..self.bells.len()).for_each(|device| self.wake(state, device, |_| true));
        }
    }

    fn wake(&self, state: &mut State, device: usize, waits_for_this: impl Fn(Phase) -> bool) {
        if !matches!(state.phases[device], Phase::Running | Phase::Gone)
            && waits_for_this(state.phases[device])
        {
            (state.phases[device], state.running) = (Phase::Running, state.running + 1);
            self.bells[device].has_rung.store(true, Ordering::Relaxed);
            self.bells[device].sleeper.notify_one();
        }
    }

    /// If nobody runs any more, those that wait would do so for ever.
    fn stop_running(&self, state: &mut State, device: usize, phase: Phase) {
        (state.phases[device], state.running) = (phase, state.running - 1);
        if state.running == 0
            && let Some(waiter) = state.phases.iter().position(|&phase| phase != Phase::Gone)
        {
            let message = format!(
                "device {waiter} waits in a collective that the others of its group do not reach"
            );
            self.fail(state, Error::new(ErrorKind::FailedPrecondition, message));
        }
    }

    fn wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        device: usize,
        phase: Phase,
        cancel: Option<&CancelToken>,
    ) {
        let bell = &self.bells[device];
        bell.has_rung.store(false, Ordering::Relaxed);
        self.stop_running(state, device, phase);
        if !self.patience.is_zero() {
            MutexGuard::unlocked(state, || {
                let (start, mut spins) = (Instant::now(), 0..256);
                while !bell.has_rung.load(Ordering::Relaxed) && start.elapsed() < self.patience {
                    spins.next().map_or_else(std::thread::yield_now, |_| std::hint::spin_loop());
                }
            });
        }
        while state.phases[device] != Phase::Running {
            match cancel {
                None => bell.sleeper.wait(state),
                Some(cancel) if cancel.is_cancelled() && state.failure.is_none() => {
                    self.fail(state, Error::cancelled())
                }
                Some(_) => drop(bell.sleeper.wait_for(state, CANCEL_POLL)),
            }
        }
    }

    /// Posts the local messages and completes the others. Then shows `read` each local one that has come, by its position.
    fn meet<'b>(&self, messages: Messages<'_, 'b>, read: &mut Reader<'_, 'b>) -> Result<()> {
        let Messages { device, sends, receives, cancel } = messages;
        let mut visit = Visit { rendezvous: self, device, sends, cancel, borrowed: Vec::new() };
        let mut state = self.state.lock();
        state.failure.clone().map_or(Ok(()), Err)?;
        for &(target, bytes) in sends.iter().filter(|(target, _)| self.is_local[*target]) {
            let earlier = state
                .mail
                .insert((device, target), (bytes.as_ptr().expose_provenance(), bytes.len()));
            state.lent[device] += usize::from(earlier.is_none());
            self.wake(&mut state, target, |phase| phase == Phase::AwaitsMailFrom(device));
        }
        if let Some((network, numbers)) = &self.network {
            let sends: Vec<_> = sends
                .iter()
                .filter(|(to, _)| !self.is_local[*to])
                .map(|&(to, bytes)| (numbers[to], bytes))
                .collect();
            let receives = receives.iter_mut().filter(|(from, _)| !self.is_local[*from]);
            let mut receives: Vec<_> =
                receives.map(|(from, bytes)| (numbers[*from], &mut **bytes)).collect();
            let messages = Messages {
                device: numbers[device],
                sends: &sends,
                receives: &mut receives,
                cancel,
            };
            let outcome = MutexGuard::unlocked(&mut state, || network.exchange(messages));
            outcome.err().into_iter().for_each(|error| self.fail(&mut state, error));
        }
        for &(source, ref place) in receives.iter().filter(|(source, _)| self.is_local[*source]) {
            while state.failure.is_none() && !state.mail.contains_key(&(source, device)) {
                self.wait(&mut state, device, Phase::AwaitsMailFrom(source), cancel);
            }
            if let Some(&(_, size)) =
                state.mail.get(&(source, device)).filter(|(_, size)| *size != place.len())
            {
                let message = format!(
                    "device {device} expects {} bytes from device {source}, which sends {size}: they are in different collectives",
                    place.len()
                );
                self.fail(&mut state, Error::new(ErrorKind::FailedPrecondition, message));
            }
        }
        state.failure.clone().map_or(Ok(()), Err)?;
        // All are taken at once, so that whoever holds a loan is never waiting.
        let take = |&(source, _): &(usize, _)| {
            let (address, size) = state.mail.remove(&(source, device))?;
            visit.borrowed.push(source);
            // SAFETY: the sender's `Visit` holds a shared borrow of these bytes, and does not end before ours returns them.
            Some(unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), size)
            })
        };
        let lent: Vec<_> = receives.iter().map(take).collect();
        drop(state);
        read(receives, &lent);
        drop(visit);
        Ok(())
    }
}

/// One device's part in one step. However it ends, it returns what it has borrowed and gets back what it has lent.
struct Visit<'a> {
    rendezvous: &'a Rendezvous,
    device: usize,
    sends: &'a [(usize, &'a [u8])],
    cancel: Option<&'a CancelToken>,
    borrowed: Vec<usize>,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let Self { rendezvous, device, .. } = *self;
        let mut state = rendezvous.state.lock();
        for &source in &self.borrowed {
            state.lent[source] -= 1;
            if state.lent[source] == 0 {
                rendezvous.wake(&mut state, source, |phase| phase == Phase::AwaitsReaders);
            }
        }
        loop {
            if state.failure.is_some() {
                let unread = self
                    .sends
                    .iter()
                    .filter(|(target, _)| state.mail.remove(&(device, *target)).is_some())
                    .count();
                state.lent[device] -= unread;
            }
            if state.lent[device] == 0 {
                return;
            }
            rendezvous.wait(&mut state, device, Phase::AwaitsReaders, self.cancel);
        }
    }
}

impl Communicator for Rendezvous {
    fn exchange(&self, messages: Messages<'_, '_>) -> Result<()> {
        self.meet(messages, &mut |receives, lent| {
            for ((_, place), bytes) in receives.iter_mut().zip(lent) {
                bytes.iter().for_each(|bytes| place.copy_from_slice(bytes));
            }
        })?;
        self.failure().map_or(Ok(()), Err)
    }

    fn inspect(&self, messages: Messages<'_, '_>, read: &mut dyn FnMut(&[&[u8]])) -> Result<()> {
        self.meet(messages, &mut |receives, lent| {
            read(
                &receives
                    .iter()
                    .zip(lent)
                    .map(|((_, place), bytes)| bytes.unwrap_or(place))
                    .collect::<Vec<_>>(),
            );
        })?;
        self.failure().map_or(Ok(()), Err)
    }

    fn abort(&self, error: &Error) {
        self.fail(&mut self.state.lock(), error.clone());
    }
}
