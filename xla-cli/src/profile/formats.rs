//! What was recorded, as a table and as a timeline.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::{Fields, Records, Total};

/// A longer entry pushes the rest of its own row to the right, and no other.
const MAX_COLUMN_WIDTH: usize = 48;

impl Records {
    /// The steps that ran, slowest first. Loops and conditionals are left out, as their steps are listed.
    pub fn table(&self) -> String {
        let mut steps: Vec<_> = self.steps.values().filter(|step| !step.has_inner_steps).collect();
        steps.sort_by_key(|step| Reverse(step.time));
        let whole: Duration = steps.iter().map(|step| step.time).sum();
        let heading = ["time", "share", "runs", "GFLOP/s", "GB/s", "step", "source", "fused ops"];
        let mut rows = vec![heading.map(str::to_owned)];
        rows.extend(steps.iter().map(|step| step.row(whole)));
        let width = |column: usize| {
            let widths = rows.iter().map(|row| row[column].chars().count());
            widths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
        };
        let (step_width, source_width) = (width(5), width(6));

        let mut text = String::new();
        for [time, share, runs, operations, bytes, step, source, ops] in &rows {
            let line = format!(
                "{time:>10} {share:>6} {runs:>7} {operations:>8} {bytes:>7}  {step:step_width$}  {source:source_width$}  {ops}"
            );
            _ = writeln!(text, "{}", line.trim_end().replace(char::is_control, " "));
        }
        _ = writeln!(text, "{whole:>10.2?} in the steps of one warm run");
        if steps.iter().all(|step| step.fields.file.is_empty()) {
            text += "The program has no source lines. JAX's `as_text` gives them with `debug_info=True`.\n";
        }
        text
    }

    /// Chrome's trace format, which Perfetto opens.
    pub fn trace(&self) -> String {
        let mut events: Vec<_> = self.events.iter().collect();
        events.sort_by_key(|&&(_, start, time)| (start, Reverse(time)));
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let lines = events.iter().map(|(fields, start, time)| {
            let (start, time) = (microseconds(*start - events[0].1), microseconds(*time));
            let mut event =
                json!({"name": fields.name, "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": time});
            if fields.id.is_some() {
                let Fields { ops, operations, bytes, .. } = &**fields;
                event["args"] = json!({
                    "source": fields.source(), "fused ops": ops, "operations": operations, "bytes": bytes
                });
            }
            event.to_string()
        });
        format!("{{\"traceEvents\": [\n{}\n]}}\n", lines.collect::<Vec<_>>().join(",\n"))
    }
}

impl Total {
    fn row(&self, whole: Duration) -> [String; 8] {
        let Self { fields, runs, time, .. } = self;
        let rate = |amount: u64| match amount == 0 || time.is_zero() {
            true => "-".to_owned(),
            false => format!("{:.1}", amount as f64 * *runs as f64 / time.as_nanos() as f64),
        };
        let here = std::env::current_dir().unwrap_or_default();
        let source = fields.source();
        let source = Path::new(&source).strip_prefix(here).unwrap_or(source.as_ref());
        [
            format!("{time:.2?}"),
            format!("{:.1}%", 100.0 * time.div_duration_f64(whole)),
            runs.to_string(),
            rate(fields.operations),
            rate(fields.bytes),
            fields.name.clone(),
            source.display().to_string(),
            fields.ops.clone(),
        ]
    }
}

impl Fields {
    fn source(&self) -> String {
        match self.line {
            0 => self.file.clone(),
            line => format!("{}:{line}", self.file),
        }
    }
}
