//! Runs steps. This is where places become pointers and slices.
//!
//! All of it rests on three facts. The frame has passed the interface's check, and nothing else
//! writes to it. The plan gives buffers that are live together separate memory, apart from those
//! that a generated kernel may share, and writes only to results and temporaries. And a generated
//! kernel clamps or guards every index that it cannot prove to be inside its array.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use smallvec::SmallVec;
use xla_float_mode::FloatMode;
use xla_jit::{Code, FunctionId};
use xla_service::{Allocator, DeviceMemory, Error, ErrorKind, Frame};

use super::guard::Guarded;
use super::{Action, Callee, Calls, CpuExecutable, Place, Step};
use crate::Result;
use crate::action::Tiles;
use crate::library::{Call, Context, Input};
use crate::plan::Home;

/// A larger copy is shared among the threads in parts of this size.
const COPY_TASK_BYTES: usize = 1 << 19;

type Table = SmallVec<[usize; 16]>;

pub(super) fn run(executable: &CpuExecutable, frame: &mut Frame<'_>) -> Result<()> {
    executable.interface.check(frame)?;
    let runtime = frame.runtime();
    let guarded = match &executable.guard_device {
        Some(device) => Some(Guarded::new(device, &executable.steps, frame)?),
        None => None,
    };
    let arena = (executable.arena_bytes > 0)
        .then(|| allocate_arena(runtime.allocator(), executable.arena_bytes))
        .transpose()?;
    let context =
        executable.contexts.get(runtime.device_ordinal()).unwrap_or(&executable.contexts[0]);
    let run = Run {
        context,
        frame,
        guarded: guarded.as_ref(),
        arena: arena
            .as_ref()
            .map_or(std::ptr::dangling_mut::<u128>().cast(), |memory| memory.address()),
        generated: Generated { executable, cancel: runtime.cancel_flag() },
        worker: 0,
        uses_cache: &AtomicBool::new(false),
    };
    let _busy = (executable.steps.len() > 1).then(|| context.busy());
    run.block(&executable.steps)?;
    if let Some(guarded) = guarded {
        guarded.finish(frame);
    }
    Ok(())
}

/// The allocator may be anybody's.
fn allocate_arena(allocator: &dyn Allocator, size: usize) -> Result<DeviceMemory> {
    let mut memory = allocator.allocate(size)?;
    match memory.bytes_mut() {
        Some(bytes) if bytes.len() >= size && bytes.as_ptr().addr().is_multiple_of(16) => {
            Ok(memory)
        }
        _ => Err(Error::new(
            ErrorKind::FailedPrecondition,
            format_args!(
                "the temporaries need {size} bytes of host memory that can be written, aligned to \
                 16, but the device's allocator gave {memory:?}"
            ),
        )),
    }
}

#[derive(Clone, Copy)]
struct Run<'a, 'f> {
    context: &'a Context,
    frame: &'a Frame<'f>,
    guarded: Option<&'a Guarded>,
    arena: *mut u8,
    generated: Generated<'a>,
    /// Within a tile, the address of this thread's temporaries.
    worker: usize,
    uses_cache: &'a AtomicBool,
}

// SAFETY: threads share a run only within tiles, whose steps read the frame's addresses and its
// arguments' identities, and write to their own tile and temporaries.
unsafe impl Sync for Run<'_, '_> {}

/// What any thread needs to call generated code.
#[derive(Clone, Copy)]
struct Generated<'a> {
    executable: &'a CpuExecutable,
    cancel: &'a AtomicBool,
}

impl Generated<'_> {
    /// # Safety
    /// `table` must hold the addresses that the function was generated for.
    unsafe fn call(self, callee: &Callee, table: &[usize], task: usize) {
        let code = self.executable.code.as_ref().expect("a function has been compiled");
        let arguments = [table.as_ptr() as usize, task, self.cancel.as_ptr() as usize, 0];
        // SAFETY: the caller vouches for the table, and the flag outlives the run. A detour makes
        // the same loads and stores.
        let call = |code: &Code, function: FunctionId| unsafe { code.call(function, arguments) };
        match &callee.detour {
            Some(detour) => detour.run((code, callee.function), call),
            None if self.executable.flushes_subnormals => {
                FloatMode::FlushSubnormals.run(|| call(code, callee.function))
            }
            None => call(code, callee.function),
        }
    }
}

impl Run<'_, '_> {
    fn block(&self, steps: &[Step]) -> Result<()> {
        for step in steps {
            step.span().in_scope(|| self.step(step))?;
            // A cancelled loop has left early, so nothing may go on from its state.
            if self.generated.cancel.load(Ordering::Relaxed) {
                return Err(Error::cancelled());
            }
        }
        Ok(())
    }

    fn step(&self, step: &Step) -> Result<()> {
        let (generated, context, places) = (self.generated, self.context, &step.places[..]);
        match &step.action {
            &Action::Kernel(ref function @ Callee { calls: Calls::Tasks(tasks), .. }) => {
                let table = self.table(places);
                // SAFETY: these are the function's places, and its tasks write different elements.
                let call = |task| unsafe { generated.call(function, &table, task) };
                if tasks == 1 { call(0) } else { context.parallel_for(tasks, &call) }
            }
            Action::Kernel(function @ Callee { calls: Calls::UntilDone, .. }) => {
                let (table, mut rounds_left) = (self.table(places), 0i64);
                while std::mem::replace(&mut rounds_left, 1) == 0 {
                    // SAFETY: these are the function's places, and the word that it may write.
                    unsafe { generated.call(function, &table, &raw mut rounds_left as usize) };
                    if generated.cancel.load(Ordering::Relaxed) {
                        break;
                    }
                }
            }
            Action::Routine(routine) => {
                self.with_slices(step, step.inputs, step.outputs, |call| {
                    routine.run(call, self.frame.runtime())
                })?
            }
            Action::WithEpilogue { routine, operands, epilogue } => {
                let table = self.table(places);
                let on_block = |rows: Range<usize>, columns: Range<usize>| {
                    let block = [rows.start, rows.end, columns.start, columns.end];
                    // SAFETY: these are the function's places, and the routine is done with the block.
                    unsafe { generated.call(epilogue, &table, block.as_ptr() as usize) };
                };
                self.with_slices(step, *operands, 1, |call| {
                    routine.run(Call { epilogue: Some(&on_block), ..call }, self.frame.runtime())
                })?;
            }
            Action::Copy => {
                let (from, to, bytes) =
                    (self.address(&places[0]), self.address(&places[1]), places[1].bytes);
                // SAFETY: the two buffers are distinct and of one size, and so are the parts.
                let copy = |start: usize, length| unsafe {
                    std::ptr::copy_nonoverlapping(
                        (from + start) as *const u8,
                        (to + start) as *mut u8,
                        length,
                    );
                };
                match bytes.div_ceil(COPY_TASK_BYTES) {
                    0 | 1 => copy(0, bytes),
                    tasks => context.parallel_for(tasks, &|task| {
                        copy(
                            task * COPY_TASK_BYTES,
                            COPY_TASK_BYTES.min(bytes - task * COPY_TASK_BYTES),
                        )
                    }),
                }
            }
            Action::While { condition, body } => loop {
                self.block(condition)?;
                if self.bytes(&places[places.len() - 1])[0] == 0 {
                    break;
                }
                self.block(body)?;
            },
            Action::Conditional(branches) => {
                let selector: u32 = bytemuck::pod_read_unaligned(self.bytes(&places[0]));
                self.block(&branches[(selector as usize).min(branches.len() - 1)])?;
            }
            Action::Tiles(tiles) => self.tiles(tiles, &places[places.len() - 1])?,
            Action::SortBy { routine, comparator } => {
                let arrays = self.table(&places[..step.inputs]);
                let less = |left: usize, right: usize| {
                    let (positions, mut answer) = ([left as i64, right as i64], 0u8);
                    let mut table = Table::from_slice(&arrays);
                    table.extend([
                        &raw const positions[0] as usize,
                        &raw const positions[1] as usize,
                        &raw mut answer as usize,
                    ]);
                    // SAFETY: a comparator takes the arrays, two positions, which it clamps, and a byte.
                    unsafe { generated.call(comparator, &table, 0) };
                    answer != 0
                };
                self.with_slices(step, step.inputs, step.outputs, |call| {
                    routine.run(Call { less: Some(&less), ..call }, self.frame.runtime())
                })?;
            }
        }
        Ok(())
    }

    fn tiles(&self, tiles: &Tiles<Step, Place>, scratch: &Place) -> Result<()> {
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let take = || {
            let mut number = next.fetch_add(1, Ordering::Relaxed);
            let mut is_in = |body: &&(_, usize)| {
                number.checked_sub(body.1).map(|later| number = later).is_none()
            };
            let (body, _) = tiles.bodies.iter().find(&mut is_in)?;
            (!self.generated.cancel.load(Ordering::Relaxed)).then_some((body, number as i32))
        };
        // Guarded memory has one copy of each temporary.
        let workers = if self.guarded.is_some() { 1 } else { tiles.workers };
        self.context.parallel_for(workers, &|worker| {
            let run =
                Run { worker: self.address(scratch) + worker * tiles.bytes_per_worker, ..*self };
            for (body, number) in std::iter::from_fn(take) {
                // SAFETY: the place is an `s32` of this worker's.
                unsafe { (run.address(&tiles.number) as *mut i32).write(number) };
                if let Err(error) = body.iter().try_for_each(|step| run.step(step)) {
                    _ = failure.set(error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Lends out a step's first `inputs` inputs, its first `outputs` outputs and its scratch memory.
    fn with_slices<T>(
        &self,
        step: &Step,
        inputs: usize,
        outputs: usize,
        work: impl FnOnce(Call<'_, '_>) -> T,
    ) -> T {
        let context = self.context;
        if !self.uses_cache.load(Ordering::Relaxed)
            && !self.uses_cache.swap(true, Ordering::Relaxed)
        {
            context.start_run();
        }
        let (inputs, written) = (&step.places[..inputs], &step.places[step.inputs..]);
        let identity_of = |place: &Place| match place.home {
            Home::Leaf(leaf) if leaf < self.frame.argument_count() => {
                Some(context.identity_of(self.frame.argument_buffer(leaf)?))
            }
            _ => place.constant.as_ref().map(|constant| constant.identity.clone()),
        };
        let identities: SmallVec<[_; 4]> = inputs.iter().map(identity_of).collect();
        let input = |(place, identity)| Input {
            bytes: self.bytes(place),
            identity: Option::as_deref(identity),
        };
        let inputs: SmallVec<[_; 4]> = inputs.iter().zip(&identities).map(input).collect();
        // SAFETY: a routine's outputs and scratch memory overlap neither each other nor an input.
        let writable = |place: &Place| unsafe {
            std::slice::from_raw_parts_mut(self.address(place) as *mut u8, place.bytes)
        };
        let mut outputs: SmallVec<[_; 4]> = written[..outputs].iter().map(writable).collect();
        let scratch = written.get(step.outputs).map(writable).unwrap_or_default();
        work(Call {
            inputs: &inputs,
            outputs: &mut outputs,
            scratch,
            context,
            cancel: self.generated.cancel,
            epilogue: None,
            less: None,
        })
    }

    /// A buffer's contents, for use before the next step writes.
    fn bytes(&self, place: &Place) -> &[u8] {
        // SAFETY: the place is this large, and no step that writes to it is running.
        unsafe { std::slice::from_raw_parts(self.address(place) as *const u8, place.bytes) }
    }

    fn table(&self, places: &[Place]) -> Table {
        places.iter().map(|place| self.address(place)).collect()
    }

    fn address(&self, place: &Place) -> usize {
        if let Some(guarded) = self.guarded {
            return guarded.address(place);
        }
        match &place.home {
            Home::Leaf(leaf) => self.frame.addresses()[*leaf] as usize,
            Home::Constant(bytes) => bytes.as_ptr() as usize,
            Home::Arena(offset) => self.arena as usize + offset,
            Home::Worker(offset) => self.worker + offset,
        }
    }
}
