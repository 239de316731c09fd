//! What the cache of packed weights knows a constant by.
//!
//! Executables that hold the same bytes, as those for each size of one model do, share their packed copies too.

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xla_literal::Bytes;

use crate::library::Identity;

/// An address and a length.
type Key = (usize, usize);

static KNOWN: LazyLock<Mutex<FxHashMap<Key, Weak<KnownConstant>>>> = LazyLock::new(Mutex::default);

pub(crate) struct KnownConstant {
    pub identity: Arc<Identity>,
    /// Held so that nothing else can come to have their address.
    bytes: Bytes,
}

impl KnownConstant {
    pub fn of(bytes: &Bytes) -> Arc<Self> {
        let mut known = KNOWN.lock();
        let entry = known.entry(key(bytes)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let constant = Arc::new(Self { identity: Arc::default(), bytes: bytes.clone() });
            *entry = Arc::downgrade(&constant);
            constant
        })
    }
}

impl Drop for KnownConstant {
    fn drop(&mut self) {
        let (mut known, key) = (KNOWN.lock(), key(&self.bytes));
        // Another thread may have put a new one there already.
        if known.get(&key).is_some_and(|entry| entry.strong_count() == 0) {
            known.remove(&key);
        }
    }
}

fn key(bytes: &Bytes) -> Key {
    (bytes.as_ptr().addr(), bytes.len())
}
