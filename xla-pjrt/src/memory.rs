//! The device's memories. They differ in name alone, as all of them are the host's.

use parking_lot::Mutex;
use xla_service::{Error, Result};

use crate::abi::{OutSlice, Query};
use crate::client::local_device;

/// A `PJRT_Memory`. Newer callers hang data of their own on it, through the table at its start.
#[repr(C)]
pub(crate) struct Memory {
    methods: &'static Methods,
    id: i32,
    pub kind: &'static str,
    /// Pairs of a key and an address. The memory is never destroyed, so neither is its data.
    user_data: Mutex<Vec<(usize, usize)>>,
}

#[repr(C)]
struct Methods {
    struct_size: usize,
    extension_start: usize,
    instance_size: usize,
    get_user_data: extern "C" fn(&Memory, usize) -> usize,
    set_user_data: extern "C" fn(&Memory, usize, usize, usize),
}

pub(crate) static DEFAULT: Memory = Memory::new(0, "device");
static PINNED: Memory = Memory::new(1, "pinned_host");
static UNPINNED: Memory = Memory::new(2, "unpinned_host");
static ALL: [&Memory; 3] = [&DEFAULT, &PINNED, &UNPINNED];

impl Memory {
    const fn new(id: i32, kind: &'static str) -> Self {
        extern "C" fn get_user_data(memory: &Memory, key: usize) -> usize {
            memory
                .user_data
                .lock()
                .iter()
                .rfind(|(stored, _)| *stored == key)
                .map_or(0, |&(_, data)| data)
        }
        extern "C" fn set_user_data(memory: &Memory, key: usize, data: usize, _destructor: usize) {
            memory.user_data.lock().push((key, data));
        }
        const METHODS: &Methods = &Methods {
            struct_size: size_of::<Methods>(),
            extension_start: 0,
            instance_size: size_of::<Memory>(),
            get_user_data,
            set_user_data,
        };
        Self { methods: METHODS, id, kind, user_data: Mutex::new(Vec::new()) }
    }

    pub fn of_kind(kind: &str) -> Result<&'static Self> {
        let found = ALL.into_iter().find(|memory| memory.kind == kind);
        found.ok_or_else(|| {
            Error::invalid_argument(format_args!("there is no memory of kind `{kind:.60}`"))
        })
    }
}

pub(crate) fn all(query: &mut Query<'_, (), OutSlice<&'static Memory>>) -> Result<()> {
    query.reply(&ALL[..])
}

pub(crate) fn default(query: &mut Query<'_, (), &'static Memory>) -> Result<()> {
    query.reply(&DEFAULT)
}

pub(crate) fn id(query: &mut Query<'_, Memory, i32>) -> Result<()> {
    query.reply(query.subject.id)
}

pub(crate) fn kind(query: &mut Query<'_, Memory, OutSlice<u8>>) -> Result<()> {
    query.reply(query.subject.kind)
}

#[repr(C)]
pub(crate) struct Stats {
    bytes_in_use: i64,
    peak_bytes_in_use: OptionalCount,
    allocation_counts: [OptionalCount; 2],
    bytes_limit: OptionalCount,
    reservations: [OptionalCount; 4],
    pool_bytes: OptionalCount,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct OptionalCount {
    value: i64,
    is_set: bool,
}

pub(crate) fn stats((): &()) -> Stats {
    let stats = local_device().allocator().stats();
    let known = |value: usize| OptionalCount { value: value as i64, is_set: true };
    Stats {
        bytes_in_use: stats.bytes_in_use as i64,
        peak_bytes_in_use: known(stats.peak_bytes_in_use),
        allocation_counts: Default::default(),
        bytes_limit: stats.bytes_limit.map(known).unwrap_or_default(),
        reservations: Default::default(),
        pool_bytes: known(stats.bytes_in_use + stats.bytes_cached),
    }
}
