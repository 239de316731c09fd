//! A trace in the protobuf form that XLA's profiler merges: a plane, with a line of events for each thread.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use prost::Message;

use super::Span;

/// Viewers show a plane of this name as a device.
const PLANE: &str = "/device:CUSTOM:0";
const SOURCE: i64 = 1;
const OPS: i64 = 2;

/// A span that is still open ends at `now`.
pub(super) fn encode(spans: &[Span], now: Duration) -> Vec<u8> {
    let (mut names, mut lines) = (HashMap::new(), HashMap::new());
    let picoseconds = |time: Duration| (time.as_nanos() as i64).saturating_mul(1000);
    for span in spans {
        let (line_id, name_id) = (lines.len() as i64 + 1, names.len() as i64 + 1);
        let line = lines.entry(span.thread.id()).or_insert_with(|| Line {
            id: line_id,
            name: format!("xlars {}", span.thread.name().unwrap_or("caller")),
            start_ns: span.start.as_nanos() as i64,
            events: Vec::new(),
        });
        let source = if span.file.is_empty() {
            String::new()
        } else {
            format!("{}:{}", span.file, span.line)
        };
        let stats = [(SOURCE, source), (OPS, span.ops.clone())]
            .into_iter()
            .filter(|(_, text)| !text.is_empty());
        line.events.push(Event {
            name_id: *names.entry(&*span.name).or_insert(name_id),
            offset_ps: picoseconds(
                span.start.saturating_sub(Duration::from_nanos(line.start_ns as u64)),
            ),
            duration_ps: picoseconds(span.end.unwrap_or(now).saturating_sub(span.start)),
            stats: stats.map(|(name_id, text)| Stat { name_id, text }).collect(),
        });
    }
    let named = |(name, id): (&str, i64)| (id, Name { id, name: name.to_owned() });
    let plane = Plane {
        name: PLANE.into(),
        lines: lines.into_values().collect(),
        event_names: names.into_iter().map(named).collect(),
        stat_names: [("source", SOURCE), ("fused ops", OPS)].map(named).into(),
    };
    Space { plane: (!spans.is_empty()).then_some(plane) }.encode_to_vec()
}

#[derive(Message)]
struct Space {
    #[prost(message, optional, tag = "1")]
    plane: Option<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_names: BTreeMap<i64, Name>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_names: BTreeMap<i64, Name>,
}

#[derive(PartialEq, Message)]
struct Name {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    start_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    name_id: i64,
    #[prost(int64, required, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    name_id: i64,
    #[prost(string, tag = "5")]
    text: String,
}
