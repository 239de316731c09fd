//! What the Python package calls as a process forks, joins a job or exits.

use std::ffi::c_char;

use xla_mpi::{Job, Launch};

use crate::queue;

/// Called before the process forks, as the child could finish nothing that is queued.
#[unsafe(no_mangle)]
extern "C" fn xlars_finish_queued_work() {
    queue::finish_all();
}

/// Called as Python exits, before JAX waits for the other processes, which may be waiting for this one.
#[unsafe(no_mangle)]
extern "C" fn xlars_leave_job() {
    if let Some(job) = Job::current() {
        queue::finish_all();
        job.leave();
    }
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
