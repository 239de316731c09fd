//! Steers a generated function round the slow path that some CPUs take for subnormals.
//!
//! The CPU's flags tell, for next to nothing, whether a call has met any. The first time that one
//! does, the function is compiled again with [detours](xla_jit::Builder::avoiding_subnormals). One
//! subnormal in a million sets the flags too, and then a detour only costs time. Both give the same
//! bits, so while the flags keep coming, the one that has been measured as quicker runs.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Instant;

use xla_float_mode::watch_for_subnormals;
use xla_jit::{Code, Compiler, Emitter, Function, FunctionId};

/// After this many calls in a row without subnormals, nothing is timed and no detour is taken.
const CALM_AFTER: u32 = 4;
/// The slower way is tried again when the quicker has run for this many times as long.
const RETRY_AFTER: u64 = 64;

pub(crate) struct Detour {
    build: Box<dyn Fn() -> Function + Send + Sync>,
    emitter: Emitter,
    /// `None` if the system gave no memory for it.
    compiled: OnceLock<Option<(Code, FunctionId)>>,
    calls_until_calm: AtomicU32,
    race: Race,
}

impl Detour {
    pub fn new(emitter: Emitter, build: impl Fn() -> Function + Send + Sync + 'static) -> Self {
        let (compiled, calls_until_calm, race) = Default::default();
        Self { build: Box::new(build), emitter, compiled, calls_until_calm, race }
    }

    /// Whether subnormals have made it worth compiling.
    pub fn is_compiled(&self) -> bool {
        self.compiled.get().is_some()
    }

    /// Calls `call` once, with `direct` or with this function.
    #[inline]
    pub fn run(&self, direct: (&Code, FunctionId), call: impl Fn(&Code, FunctionId)) {
        let watched = |(code, function)| watch_for_subnormals(|| call(code, function)).1;
        let until_calm = self.calls_until_calm.load(Relaxed);
        let met = match (until_calm > 0).then(|| self.compile()).flatten() {
            None => watched(direct),
            Some(detour) => {
                let (way, start) = (self.race.choose(), Instant::now());
                let met = watched(if way == Way::Detour { detour } else { direct });
                if met {
                    self.race.record(way, start.elapsed().as_nanos() as u64);
                }
                met
            }
        };
        let next = if met { CALM_AFTER } else { until_calm.saturating_sub(1) };
        // Threads share this line of the cache, and ordinary data must not make them write to it.
        if next != until_calm {
            self.calls_until_calm.store(next, Relaxed);
        }
    }

    #[cold]
    fn compile(&self) -> Option<(&Code, FunctionId)> {
        let compiled = self.compiled.get_or_init(|| {
            let mut compiler = Compiler::with_emitter(self.emitter).ok()?;
            let function = compiler.add(&(self.build)()).ok()?;
            Some((compiler.finish().ok()?, function))
        });
        compiled.as_ref().map(|(code, function)| (code, *function))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Detour,
    Direct,
}

/// What each way takes on data with subnormals. Threads may lose each other's updates.
#[derive(Default)]
struct Race {
    /// 0 until it has been timed.
    nanoseconds: [AtomicU64; 2],
    /// How long the quicker way has run since the other did.
    lead: AtomicU64,
}

impl Race {
    /// The quicker way and the other.
    fn ranking(&self) -> [Way; 2] {
        match self.time(Way::Detour) <= self.time(Way::Direct) {
            true => [Way::Detour, Way::Direct],
            false => [Way::Direct, Way::Detour],
        }
    }

    fn time(&self, way: Way) -> u64 {
        self.nanoseconds[way as usize].load(Relaxed)
    }

    fn choose(&self) -> Way {
        let [quicker, slower] = self.ranking();
        if self.lead.load(Relaxed) / RETRY_AFTER > self.time(slower) { slower } else { quicker }
    }

    fn record(&self, way: Way, nanoseconds: u64) {
        let lead = if way == self.ranking()[0] { self.lead.load(Relaxed) + nanoseconds } else { 0 };
        self.lead.store(lead, Relaxed);
        // An interruption makes one call look slow, so a time rises only by steps.
        let most = match self.time(way) {
            0 => u64::MAX,
            before => before + before / 4 + 1,
        };
        self.nanoseconds[way as usize].store(nanoseconds.clamp(1, most), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ways that `calls` calls take, if each way has the time given.
    fn race(race: &Race, calls: usize, detour: u64, direct: u64) -> Vec<Way> {
        let call = |_| {
            let way = race.choose();
            race.record(way, if way == Way::Detour { detour } else { direct });
            way
        };
        (0..calls).map(call).collect()
    }

    fn share(ways: &[Way], way: Way) -> f64 {
        ways.iter().filter(|&&each| each == way).count() as f64 / ways.len() as f64
    }

    #[test]
    fn the_detour_is_tried_first_and_the_quicker_way_then_runs() {
        let many_subnormals = race(&Race::default(), 10_000, 300, 9000);
        assert_eq!(many_subnormals[..3], [Way::Detour, Way::Direct, Way::Detour]);
        assert!(share(&many_subnormals, Way::Direct) < 0.001);
        assert!(share(&race(&Race::default(), 10_000, 300, 100), Way::Detour) < 0.01);
    }

    #[test]
    fn the_choice_follows_the_data_but_not_one_interruption() {
        let times = Race::default();
        race(&times, 100, 300, 9000);
        race(&times, 1, 100_000, 9000);
        assert_eq!(race(&times, 10, 300, 9000), [Way::Detour; 10]);
        assert!(share(&race(&times, 10_000, 300, 100)[3000..], Way::Detour) < 0.01);
        assert!(share(&race(&times, 1000, 300, 9000)[20..], Way::Direct) < 0.01);
    }
}
