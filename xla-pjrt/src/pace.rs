//! Whether a program's next run is worth the trip to another thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use xla_hlo::{Computation, Cost, Direction, Op};
use xla_service::Module;

/// The trip there and back takes a few hundredths of this.
const LONG: Duration = Duration::from_millis(2);
/// Shards that would take this long one after another are worth a thread each.
const LONG_TOGETHER: Duration = Duration::from_micros(200);

pub(crate) struct Pace {
    /// It has effects, which must be in order with its caller's, or calls Python, which may wait for the stream.
    pub stays_with_caller: bool,
    /// No loop's length depends on the data, so one run tells how long the next will take.
    pub is_steady: bool,
    /// What one device's part may take without being long.
    limit: Duration,
    is_long: AtomicBool,
    /// A run that was expected to be short has been long.
    has_surprised: AtomicBool,
}

impl Pace {
    pub fn of(module: &Module) -> Self {
        let ops = || {
            module
                .iter()
                .flat_map(|(_, computation)| computation.iter())
                .map(|(_, instr)| &instr.op)
        };
        let is_steady = ops().all(|op| match op {
            Op::While { condition, .. } => counts_to_a_constant(&module[*condition]),
            _ => true,
        });
        let is_uncounted = |op: &Op| {
            matches!(op, Op::While { .. } | Op::CustomCall(_))
                && !op.is_fma()
                && op.as_exchange().is_none()
        };
        let cost = Cost::of(module);
        let nanoseconds = cost.operations / 50.0 + cost.transcendentals + cost.bytes / 20.0;
        let limit = match module.devices().count() {
            1 => LONG,
            count => LONG_TOGETHER / count as u32,
        };
        Self {
            limit,
            stays_with_caller: ops().any(|op| op.has_side_effect() || calls_python(op)),
            is_steady,
            has_surprised: false.into(),
            is_long: (nanoseconds > limit.as_nanos() as f64 || ops().any(is_uncounted)).into(),
        }
    }

    pub fn is_long(&self) -> bool {
        self.is_long.load(Relaxed) || self.has_surprised.load(Relaxed)
    }

    pub fn record(&self, time: Duration) {
        self.is_long.store(time > self.limit, Relaxed);
    }

    pub fn record_surprise(&self) {
        self.has_surprised.store(true, Relaxed);
    }
}

/// Our own callbacks and jaxlib's all have the word in their names.
fn calls_python(op: &Op) -> bool {
    matches!(op, Op::CustomCall(call) if call.target.contains("_python_"))
}

fn counts_to_a_constant(condition: &Computation) -> bool {
    let (Op::Compare(comparison), &[_, limit]) = condition.parts(condition.root()) else {
        return false;
    };
    comparison.direction == Direction::Lt
        && matches!(condition[limit].op, Op::Constant(_))
        && condition[limit].array().element_type().is_integer()
}
