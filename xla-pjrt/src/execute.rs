//! Running a compiled program: on the caller if that is quick, and otherwise on its devices' streams.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use xla_service::{Error, ErrorKind, ExecuteOptions, Result};

use crate::abi::ffi::UserData;
use crate::abi::{BufferLists, Header, InSlice, Out};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::event::Event;
use crate::executable::{Compiled, Executable, Seat};
use crate::run::{Outcome, Run};
use crate::{ffi, queue, watchdog};

#[repr(C)]
pub(crate) struct Execute<'a> {
    executable: &'a Executable,
    options: &'a Options<'a>,
    lists: BufferLists<'a, Buffer, Event>,
    /// Where a program for one device is to run, in place of the one that it was compiled for.
    device: Option<&'static Device>,
}

#[repr(C)]
struct Options<'a> {
    header: Header,
    send_and_receive_callbacks: [usize; 4],
    launch_id: i32,
    not_donatable: InSlice<i64>,
    context: Option<&'a Context>,
}

/// What the caller leaves for a run's FFI handlers.
#[derive(Default)]
pub(crate) struct Context(Vec<UserData>);

pub(crate) fn create_context(context: &mut Out<Box<Context>>) -> Result<()> {
    context.set(Box::default());
    Ok(())
}

#[repr(C)]
pub(crate) struct AddUserData<'a>(&'a mut Context, UserData);

pub(crate) fn add_user_data(AddUserData(context, data): &mut AddUserData<'_>) -> Result<()> {
    context.0.push(*data);
    Ok(())
}

pub(crate) fn execute(arguments: &mut Execute<'_>) -> Result<()> {
    let (compiled, lists) = (&**arguments.executable, &mut arguments.lists);
    if compiled.is_deleted.load(Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::FailedPrecondition, "the executable has been deleted"));
    }
    let chosen = arguments
        .device
        .filter(|_| compiled.ids.len() == 1)
        .map(|device| Seat::new(device, &compiled.local))
        .transpose()?;
    let seats = chosen.as_ref().map_or(&compiled.seats[..], std::slice::from_ref);
    if lists.device_count() != seats.len() {
        let (wanted, given) = (seats.len(), lists.device_count());
        return Err(Error::invalid_argument(format_args!(
            "the program has {wanted} devices in this process, but was given arguments for {given}"
        )));
    }
    let not_donatable = arguments.options.not_donatable.get();
    let admit = |(list, seat)| Run::admit(compiled, seat, lists.arguments(list), not_donatable);
    let options = options_of_run(compiled, seats, arguments.options.context);
    if let ([seat], 1) = (seats, compiled.ids.len()) {
        let outcome = start_alone(admit((0, seat))?, options)?;
        lists.complete(0, outcome);
    } else {
        let outcomes = start_together(
            compiled,
            seats.iter().enumerate().map(admit).collect::<Result<_>>()?,
            &options,
        )?;
        outcomes.into_iter().enumerate().for_each(|(list, outcome)| lists.complete(list, outcome));
    }
    Ok(())
}

fn options_of_run(
    compiled: &Compiled,
    seats: &[Seat],
    context: Option<&Context>,
) -> ExecuteOptions {
    /// As on XLA's backends, `rng` gives other numbers on each run, and the same sequence in each process. Runs that
    /// span processes are counted apart, as all their devices must draw the same.
    static RUNS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    let spans = u64::from(seats.len() < compiled.ids.len());
    let number = RUNS[spans as usize].fetch_add(1, Ordering::Relaxed) | spans << 62;
    let options = ExecuteOptions::default().with_seed(number);
    let calls_out = compiled.ffi_sites.is_some() || compiled.pace.stays_with_caller;
    let Some(Seat { device, .. }) = seats.first().filter(|_| calls_out) else { return options };
    let user_data = context.map_or(Vec::new(), |context| context.0.clone());
    options.with_context(ffi::Run {
        sites: compiled.ffi_sites.clone(),
        user_data,
        id: number as i64,
        device,
    })
}

fn start_alone(mut run: Run<'_>, mut options: ExecuteOptions) -> Result<Outcome> {
    let (pace, seems_quick) = (&run.compiled.pace, run.seems_quick());
    let here = |run: &mut Run<'_>, options: &ExecuteOptions| {
        run.wait_for_arguments()?;
        let start = Instant::now();
        run.here(options).inspect(|_| pace.record(start.elapsed()))
    };
    if pace.stays_with_caller || (seems_quick && pace.is_steady) || !queue::is_usable() {
        return here(&mut run, &options);
    }
    // Its loops may be long this time. A run that changes nothing can be tried, and started again.
    if seems_quick
        && !run.compiled.is_donated.contains(&true)
        && let Some(deadline) = watchdog::deadline()
    {
        options.cancel = Some(deadline);
        match here(&mut run, &options) {
            Err(error) if error.kind() == ErrorKind::Cancelled => pace.record_surprise(),
            outcome => return outcome,
        }
        options.cancel = None;
    }
    run.seat.device.queue.make_room();
    let memory = run.seat.executable.allocate_result()?;
    run.queued(memory, &options, Some(Arc::clone(pace)))
}

fn start_together(
    compiled: &Compiled,
    mut runs: Vec<Run<'_>>,
    options: &ExecuteOptions,
) -> Result<Vec<Outcome>> {
    let (pace, cluster) = (&compiled.pace, compiled.client.cluster());
    let waits_for_others = compiled.local.communicates() && runs.len() < compiled.ids.len();
    let is_quick = pace.is_steady && !waits_for_others && runs.iter().all(Run::seems_quick);
    if !(is_quick || pace.stays_with_caller || !queue::is_usable()) {
        return queue_together(compiled, runs, options);
    }
    if waits_for_others {
        runs.iter().for_each(|run| run.seat.device.queue.finish());
    }
    let start = Instant::now();
    if is_quick && !compiled.local.communicates() && !pace.stays_with_caller {
        let members = cluster.members(&compiled.local, &compiled.ids)?;
        let outcomes = runs
            .iter_mut()
            .zip(members)
            .map(|(run, member)| run.here(&options.clone().with_member(member)));
        return outcomes
            .collect::<Result<_>>()
            .inspect(|_| pace.record(start.elapsed() / runs.len().max(1) as u32));
    }
    let donated: Vec<_> = runs.iter_mut().map(Run::give_up).collect();
    let arguments =
        runs.iter().zip(donated).map(|(run, donated)| run.arguments(donated).collect()).collect();
    let run = || cluster.run(&compiled.local, &compiled.ids, arguments, options);
    // A callback sees one device's arrays, so it must not see the mesh that the caller's thread has set.
    let results = if pace.stays_with_caller { on_another_thread(run) } else { run() }?;
    pace.record(start.elapsed());
    runs.iter()
        .zip(results)
        .map(|(run, result)| Ok((run.outputs(result)?, Event::default())))
        .collect()
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::new(ErrorKind::ResourceExhausted, error))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn queue_together(
    compiled: &Compiled,
    runs: Vec<Run<'_>>,
    options: &ExecuteOptions,
) -> Result<Vec<Outcome>> {
    /// Runs that wait for each other must be in one order on all their streams.
    static ORDER: Mutex<()> = Mutex::new(());
    runs.iter().for_each(|run| run.seat.device.queue.make_room());
    let members = compiled.client.cluster().members(&compiled.local, &compiled.ids)?;
    let memories =
        runs.iter().map(|run| run.seat.executable.allocate_result()).collect::<Result<Vec<_>>>()?;
    let (_order, mut pace) = (ORDER.lock(), Some(Arc::clone(&compiled.pace)));
    let start = |((run, memory), member): ((Run<'_>, _), _)| {
        run.queued(memory, &options.clone().with_member(member), pace.take())
    };
    runs.into_iter().zip(memories).zip(members).map(start).collect()
}
