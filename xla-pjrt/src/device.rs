//! A device, which is its own description too.

use std::sync::OnceLock;

use xla_service::Result;

use crate::abi::{OutSlice, Query};
use crate::client::Client;
use crate::memory::{Kind, Memory};
use crate::queue::Queue;

pub(crate) struct Device {
    pub client: &'static Client,
    /// Its number in the cluster.
    pub id: usize,
    process: usize,
    /// Its number in its process.
    pub ordinal: usize,
    pub queue: Queue,
    label: String,
    text: String,
    /// One of each kind, if it is in this process.
    memories: OnceLock<Vec<&'static Memory>>,
}

impl Device {
    pub fn new(
        client: &'static Client,
        id: usize,
        process: usize,
        ordinal: usize,
    ) -> &'static Self {
        let (label, text) = (
            format!("{}:{id}", client.named("xlars", "cpu")),
            format!("{}Device(id={id})", client.named("Xlars", "Cpu")),
        );
        let (queue, memories) = Default::default();
        let device: &'static Self = Box::leak(Box::new(Self {
            client,
            id,
            process,
            ordinal,
            queue,
            label,
            text,
            memories,
        }));
        device.memories.get_or_init(|| {
            Kind::all()
                .filter(|_| device.is_local())
                .map(|kind| Memory::new(device, kind))
                .collect()
        });
        device
    }

    pub fn is_local(&self) -> bool {
        self.process == self.client.process()
    }

    pub fn memories(&self) -> &[&'static Memory] {
        self.memories.get().map_or(&[], Vec::as_slice)
    }

    pub fn memory(&self, kind: Kind) -> Result<&'static Memory> {
        let remote = || {
            xla_service::Error::invalid_argument(format_args!(
                "{} belongs to process {}",
                self.label, self.process
            ))
        };
        self.memories().get(kind.number()).copied().ok_or_else(remote)
    }

    /// The runtime's side of a device that is in this process.
    pub fn local(&self) -> &'static xla_service::Device {
        &self.client.cluster().client().backend().expect("the CPU client is local").devices()
            [self.ordinal]
    }
}

type Ask<'a, Answer> = Query<'a, Device, Answer>;

pub(crate) fn description(query: &mut Ask<'_, *const Device>) -> Result<()> {
    query.reply(std::ptr::from_ref(query.subject))
}

pub(crate) fn id(query: &mut Ask<'_, i32>) -> Result<()> {
    query.reply(query.subject.id as i32)
}

pub(crate) fn process_index(query: &mut Ask<'_, i32>) -> Result<()> {
    query.reply(query.subject.process as i32)
}

pub(crate) fn ordinal(query: &mut Ask<'_, i32>) -> Result<()> {
    query.reply(if query.subject.is_local() { query.subject.ordinal as i32 } else { -1 })
}

pub(crate) fn is_local(query: &mut Ask<'_, bool>) -> Result<()> {
    query.reply(query.subject.is_local())
}

pub(crate) fn kind(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(query.subject.client.named("xlars", "cpu"))
}

pub(crate) fn label(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(&*query.subject.label)
}

pub(crate) fn text(query: &mut Ask<'_, OutSlice<u8>>) -> Result<()> {
    query.reply(&*query.subject.text)
}

/// The count comes before the pointer here.
pub(crate) fn attributes(query: &mut Ask<'_, [usize; 2]>) -> Result<()> {
    query.reply([0, 0])
}

pub(crate) fn memories(query: &mut Ask<'_, OutSlice<&'static Memory>>) -> Result<()> {
    query.reply(query.subject.memories())
}

pub(crate) fn default_memory(query: &mut Ask<'_, &'static Memory>) -> Result<()> {
    query.reply(query.subject.memory(Kind::default())?)
}
