//! `xla run --profile` and `--trace`, from the `tracing` spans of the compiler and of each step.

mod formats;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

/// A long loop takes steps without end, so only so many go on the timeline. All are totalled.
const MAX_EVENTS: usize = 1 << 18;

/// Listens to the spans of the work that it is given.
#[derive(Clone, Default)]
pub struct Profiler(Arc<Mutex<Records>>);

#[derive(Default)]
pub struct Records {
    steps: HashMap<u64, Total>,
    events: Vec<(Arc<Fields>, Instant, Duration)>,
    /// Steps that the timeline had no room for.
    pub left_out: u64,
}

struct Total {
    fields: Arc<Fields>,
    runs: u64,
    time: Duration,
    has_inner_steps: bool,
}

#[derive(Default)]
struct Fields {
    /// Steps have one, and other spans do not.
    id: Option<u64>,
    name: String,
    ops: String,
    file: String,
    line: u64,
    operations: u64,
    bytes: u64,
}

/// What a span carries while it is open.
struct Open {
    fields: Arc<Fields>,
    start: Instant,
}

impl Profiler {
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        tracing::subscriber::with_default(tracing_subscriber::registry().with(self.clone()), work)
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Profiler {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        if attributes.metadata().name() != "step" {
            fields.name = attributes.metadata().name().to_owned();
        }
        attributes.record(&mut fields);
        let Some(span) = context.span(id) else { return };
        let outer = span.parent().and_then(|parent| parent.extensions().get::<Open>()?.fields.id);
        let (mut fields, mut records) = (Arc::new(fields), self.records());
        if let Some(outer) = outer.and_then(|outer| records.steps.get_mut(&outer)) {
            outer.has_inner_steps = true;
        }
        if let Some(step) = fields.id {
            let first_run = Total { fields, runs: 0, time: Duration::ZERO, has_inner_steps: false };
            fields = records.steps.entry(step).or_insert(first_run).fields.clone();
        }
        span.extensions_mut().insert(Open { fields, start: Instant::now() });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let end = Instant::now();
        let Some(Open { fields, start }) =
            context.span(id).and_then(|span| span.extensions_mut().remove())
        else {
            return;
        };
        let mut records = self.records();
        if let Some(total) = fields.id.and_then(|step| records.steps.get_mut(&step)) {
            total.runs += 1;
            total.time += end - start;
        }
        if records.events.len() < MAX_EVENTS || fields.id.is_none() {
            records.events.push((fields, start, end - start));
        } else {
            records.left_out += 1;
        }
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "id" => self.id = Some(value),
            "operations" => self.operations = value,
            "bytes" => self.bytes = value,
            "line" => self.line = value,
            _ => {}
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
