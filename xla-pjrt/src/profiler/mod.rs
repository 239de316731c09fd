//! The compiler's passes and each step of a run, from their `tracing` spans, for `jax.profiler`.

mod xspace;

use std::fmt;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber};

/// A long loop takes steps without end.
const MOST_SPANS: usize = 1 << 18;

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
static SPANS: Mutex<Spans> = Mutex::new(Spans { first_id: 1, list: Vec::new() });

struct Spans {
    /// Ids are not reused, as a span may outlast the trace that it began in.
    first_id: u64,
    list: Vec<Span>,
}

struct Span {
    thread: Thread,
    name: String,
    ops: String,
    file: String,
    line: u64,
    /// Since 1970.
    start: Duration,
    end: Option<Duration>,
}

pub(crate) fn start() {
    static SUBSCRIBE: Once = Once::new();
    // The library has a `tracing` of its own, so there is no other subscriber.
    SUBSCRIBE.call_once(|| _ = tracing::subscriber::set_global_default(Recorder));
    take_spans();
    IS_RECORDING.store(true, Relaxed);
}

pub(crate) fn stop() {
    IS_RECORDING.store(false, Relaxed);
}

/// What has been recorded, as an `XSpace`.
pub(crate) fn take_trace() -> Vec<u8> {
    xspace::encode(&take_spans(), now())
}

fn take_spans() -> Vec<Span> {
    let mut spans = SPANS.lock();
    spans.first_id += spans.list.len() as u64;
    std::mem::take(&mut spans.list)
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

struct Recorder;

impl Subscriber for Recorder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        IS_RECORDING.load(Relaxed) && metadata.is_span() && SPANS.lock().list.len() < MOST_SPANS
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let name =
            Some(attributes.metadata().name()).filter(|&name| name != "step").unwrap_or_default();
        let (ops, file, line, start) = Default::default();
        let mut span = Span {
            thread: std::thread::current(),
            name: name.into(),
            ops,
            file,
            line,
            start,
            end: None,
        };
        attributes.record(&mut span);
        let mut spans = SPANS.lock();
        spans.list.push(Span { start: now(), ..span });
        Id::from_u64(spans.first_id + spans.list.len() as u64 - 1)
    }

    fn exit(&self, id: &Id) {
        let (end, mut spans) = (now(), SPANS.lock());
        let position = id.into_u64().wrapping_sub(spans.first_id) as usize;
        spans.list.get_mut(position).into_iter().for_each(|span| span.end = Some(end));
    }

    fn enter(&self, _: &Id) {}
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
}

impl Visit for Span {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "line" {
            self.line = value;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "ops" => self.ops = value.to_owned(),
            "file" => self.file = value.to_owned(),
            _ => self.name = format!("{} {value}", self.name).trim().to_owned(),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
