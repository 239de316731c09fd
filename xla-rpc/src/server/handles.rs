//! The values and executables that callers hold by number.
//!
//! A handle is 63 random bits, so knowing one is the right to use it, from any connection. It lasts
//! until it is unregistered, or until every connection that used it has been closed for a while.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use xla_service::{Error, ErrorKind, Result};

use super::budget::Share;
use super::placed::{Placed, Runnable};

/// How many ended handles are remembered, to tell them from those that never were.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1 << 14).unwrap();

/// One connection, as the owner of handles.
#[derive(Clone, Default)]
pub(super) struct Session(Arc<Milestones>);

#[derive(Default)]
struct Milestones {
    admitted: OnceLock<()>,
    closed: OnceLock<Instant>,
}

impl Session {
    /// Notes that a call has been let in, which ends the handshake.
    pub(super) fn admit(&self) {
        self.0.admitted.get_or_init(|| ());
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.0.admitted.get().is_some()
    }

    pub(super) fn close(&self) {
        self.0.closed.get_or_init(Instant::now);
    }
}

#[derive(Clone)]
pub(super) enum Held {
    Data(Placed),
    /// With the seed that it was compiled with.
    Program(Runnable, u64),
}

struct Holding {
    held: Held,
    users: Vec<Session>,
    _shares: Vec<Share>,
}

pub(super) struct Handles(Mutex<Table>);

struct Table {
    live: HashMap<i64, Holding>,
    ended: LruCache<i64, ()>,
}

impl Handles {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Table { live: HashMap::new(), ended: LruCache::new(REMEMBERED) }))
    }

    pub(super) fn insert(&self, held: Held, shares: Vec<Share>, session: &Session) -> Result<i64> {
        loop {
            let handle = (getrandom::u64().map_err(Error::internal)? >> 1).max(1) as i64;
            if let Entry::Vacant(slot) = self.0.lock().live.entry(handle) {
                slot.insert(Holding { held, users: vec![session.clone()], _shares: shares });
                return Ok(handle);
            }
        }
    }

    /// Looks a handle up, and keeps it alive for as long as `session` is open.
    pub(super) fn get(&self, handle: i64, session: &Session) -> Result<Held> {
        let mut table = self.0.lock();
        let Some(holding) = table.live.get_mut(&handle) else { return Err(table.unknown(handle)) };
        if !holding.users.iter().any(|user| Arc::ptr_eq(&user.0, &session.0)) {
            // The newcomer will outlast any that has closed.
            holding.users.retain(|user| user.0.closed.get().is_none());
            holding.users.push(session.clone());
        }
        Ok(holding.held.clone())
    }

    pub(super) fn remove(&self, handle: i64) -> Result<()> {
        let mut table = self.0.lock();
        let holding = table.live.remove(&handle).ok_or_else(|| table.unknown(handle))?;
        table.ended.put(handle, ());
        // Freeing memory can take a while.
        drop(table);
        drop(holding);
        Ok(())
    }

    /// Ends the handles whose users all closed more than `grace` ago, and returns how many.
    pub(super) fn expire(&self, grace: Duration) -> usize {
        let now = Instant::now();
        let gone = |user: &Session| {
            user.0.closed.get().is_some_and(|&closed| now.duration_since(closed) >= grace)
        };
        self.remove_where(|holding| holding.users.iter().all(gone))
    }

    pub(super) fn clear(&self) {
        self.remove_where(|_| true);
    }

    fn remove_where(&self, condition: impl Fn(&Holding) -> bool) -> usize {
        let mut table = self.0.lock();
        let removed: Vec<_> = table.live.extract_if(|_, holding| condition(holding)).collect();
        removed.iter().for_each(|(handle, _)| _ = table.ended.put(*handle, ()));
        drop(table);
        removed.len()
    }
}

impl Table {
    /// The two kinds of error are XLA's.
    fn unknown(&self, handle: i64) -> Error {
        match self.ended.contains(&handle) {
            true => Error::invalid_argument(format_args!(
                "handle {handle} has been unregistered, or has expired"
            )),
            false => Error::new(ErrorKind::NotFound, format_args!("there is no handle {handle}")),
        }
    }
}
