//! What the Python package calls as a process forks, joins a job or exits.

use std::ffi::{CStr, c_char};

use xla_mpi::{Job, Launch};
use xla_service::Error;

use crate::queue;

/// Called before the process forks, as the child could finish nothing that is queued.
#[unsafe(no_mangle)]
extern "C" fn xlars_finish_queued_work() {
    queue::finish_all();
}

/// Called as Python exits, before JAX waits for the other processes, which may be waiting for this one. `failure` is the
/// exception that ends it, or null. Returns false if the job has failed.
#[unsafe(no_mangle)]
unsafe extern "C" fn xlars_leave_job(failure: *const c_char) -> bool {
    let Some(job) = Job::current() else { return true };
    match failure.is_null() {
        true => queue::finish_all(),
        // SAFETY: the package passes a C string.
        false => job.abort(&Error::internal(unsafe { CStr::from_ptr(failure) }.to_string_lossy())),
    }
    job.leave().inspect_err(|error| eprintln!("xlars: the job has failed: {error}")).is_ok()
}

/// Writes the rank, the number of ranks and the number on this machine. Returns whether a launcher started the process.
#[unsafe(no_mangle)]
extern "C" fn xlars_launch(numbers: &mut [usize; 3]) -> bool {
    Launch::from_env()
        .map(|launch| *numbers = [launch.rank, launch.ranks, launch.neighbours])
        .is_some()
}

/// Replaces the text with that of rank 0, and returns true; or else with why that failed.
#[unsafe(no_mangle)]
extern "C" fn xlars_text_of_first_rank(text: &mut [c_char; 1024]) -> bool {
    let own = text.map(|c| c as u8);
    let outcome =
        Launch::from_env().map_or(Ok(own.to_vec()), |launch| Job::join(&launch)?.gather(&own));
    let bytes = outcome.as_deref().unwrap_or_else(|error| error.message().as_bytes());
    *text = std::array::from_fn(|i| bytes.get(i).map_or(0, |&byte| byte as c_char));
    outcome.is_ok()
}
