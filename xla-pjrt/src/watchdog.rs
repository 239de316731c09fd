//! Cancels runs that were expected to be short, and are not.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xla_service::CancelToken;

/// A run is cancelled at its second tick.
const TICK: Duration = Duration::from_millis(20);

/// The runs that have started since the last tick.
static STARTED: Mutex<Vec<CancelToken>> = Mutex::new(Vec::new());
static FIRST_STARTED: Condvar = Condvar::new();

/// A token that is cancelled in a few hundredths of a second. `None` if the system refuses a thread for that.
pub(crate) fn deadline() -> Option<CancelToken> {
    static IS_WATCHING: LazyLock<bool> = LazyLock::new(|| {
        std::thread::Builder::new().name("xla-watchdog".into()).spawn(watch).is_ok()
    });
    IS_WATCHING.then(|| {
        let token = CancelToken::new();
        STARTED.lock().push(token.clone());
        FIRST_STARTED.notify_one();
        token
    })
}

fn watch() {
    let mut started = STARTED.lock();
    loop {
        FIRST_STARTED.wait_while(&mut started, |started| started.is_empty());
        let runs = std::mem::take(&mut *started);
        MutexGuard::unlocked(&mut started, || {
            std::thread::sleep(TICK);
            runs.into_iter().for_each(|run| run.cancel());
        });
    }
}
