//! A device's memories. They differ in name alone, as all of them are the host's.

use parking_lot::Mutex;
use xla_service::{Error, Result};

use crate::abi::{OutSlice, Query};
use crate::device::Device;

/// A `PJRT_Memory`. Newer callers hang data of their own on it, through the table at its start.
#[repr(C)]
pub(crate) struct Memory {
    methods: &'static Methods,
    /// A list of one, as callers ask for a list.
    device: [&'static Device; 1],
    kind: Kind,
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

/// A kind of memory, by its place among [`KINDS`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Kind(usize);

const KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..KINDS.len()).map(Self)
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::all().find(|kind| kind.name() == name);
        found.ok_or_else(|| {
            Error::invalid_argument(format_args!("there is no memory of kind `{name:.60}`"))
        })
    }

    pub fn name(self) -> &'static str {
        KINDS[self.0]
    }

    pub fn number(self) -> usize {
        self.0
    }
}

impl Memory {
    pub fn new(device: &'static Device, kind: Kind) -> &'static Self {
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
        Box::leak(Box::new(Self {
            methods: METHODS,
            device: [device],
            kind,
            user_data: Mutex::default(),
        }))
    }

    pub fn device(&self) -> &'static Device {
        self.device[0]
    }
}

pub(crate) fn id(query: &mut Query<'_, Memory, i32>) -> Result<()> {
    query.reply((query.subject.device().id * KINDS.len() + query.subject.kind.0) as i32)
}

pub(crate) fn kind(query: &mut Query<'_, Memory, OutSlice<u8>>) -> Result<()> {
    query.reply(query.subject.kind.name())
}

pub(crate) fn kind_id(query: &mut Query<'_, Memory, i32>) -> Result<()> {
    query.reply(query.subject.kind.0 as i32)
}

pub(crate) fn devices(query: &mut Query<'_, Memory, OutSlice<&'static Device>>) -> Result<()> {
    query.reply(&query.subject.device[..])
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

pub(crate) fn stats(device: &Device) -> Stats {
    let stats =
        if device.is_local() { device.local().allocator().stats() } else { Default::default() };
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
