//! Keeps the shortest input for each place that panics, and lets the search go on.
//!
//! libFuzzer would start a new process after each panic, so one shallow fault would hide all the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Mutex;

/// The place and the message of the first panic on the current input, whether or not the runtime caught it.
static PANIC: Mutex<Option<(String, String)>> = Mutex::new(None);

/// Replaces libFuzzer's hook, which aborts. Without a folder for findings, as when one is replayed, that hook stays.
pub fn survive_panics() {
    if folder().is_none() {
        return;
    }
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        PANIC.lock().unwrap().get_or_insert((place, panic.to_string()));
    }));
}

/// Runs `test`, and saves `input` if anything panicked meanwhile.
pub fn watch(input: &[u8], test: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(test)));
    let Some((place, message)) = PANIC.lock().unwrap().take() else { return };
    let name = format!("panic-{}", place.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let path = folder().expect("the hook is set only with a folder").join(name);
    if !path.metadata().is_ok_and(|known| known.len() <= input.len() as u64) {
        std::fs::write(&path, input).expect("the folder is writable");
        std::fs::write(path.with_extension("txt"), message).expect("the folder is writable");
    }
}

fn folder() -> Option<PathBuf> {
    std::env::var_os("XLA_FUZZ_FINDINGS").map(PathBuf::from)
}
