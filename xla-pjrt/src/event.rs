//! The end of a queued run, or something that has happened already.

use xla_service::Result;

use crate::abi::{Query, ReadyCallback};

#[derive(Clone, Default)]
pub(crate) struct Event(pub Option<xla_service::Event>);

impl Event {
    /// The outcome, or `None` while it is still to come.
    pub fn poll(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), xla_service::Event::poll)
    }

    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), xla_service::Event::wait)
    }
}

pub(crate) fn is_ready(query: &mut Query<'_, Event, bool>) -> Result<()> {
    query.reply(query.subject.poll().is_some())
}

pub(crate) fn wait(event: &mut &Event) -> Result<()> {
    event.wait()
}

#[repr(C)]
pub(crate) struct OnReady<'a> {
    event: &'a Event,
    callback: ReadyCallback,
}

pub(crate) fn on_ready(arguments: &mut OnReady<'_>) -> Result<()> {
    // The callback may destroy the event.
    let (event, callback) = (arguments.event.0.clone(), arguments.callback);
    match event {
        Some(event) => event.on_ready(move |outcome| callback.call(outcome)),
        None => callback.call(Ok(())),
    }
    Ok(())
}
