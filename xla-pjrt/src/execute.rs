//! Running a compiled program: on the caller if that is quick, and otherwise on the device's stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use xla_service::{
    Argument, Error, ErrorKind, ExecuteOptions, Literal, Result, ScopedShapedBuffer, Shape,
};

use crate::abi::ffi::UserData;
use crate::abi::{BufferLists, Header, InSlice, Out};
use crate::buffer::Buffer;
use crate::client::local_device;
use crate::event::Event;
use crate::executable::{Compiled, Executable, token_stand_in};
use crate::{ffi, queue, transfer, watchdog};

#[repr(C)]
pub(crate) struct Execute<'a> {
    executable: &'a Executable,
    options: &'a Options<'a>,
    lists: BufferLists<'a, Buffer, Event>,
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
    let (compiled, options) = (&**arguments.executable, arguments.options);
    if compiled.is_deleted.load(Ordering::Relaxed) {
        return Err(Error::new(ErrorKind::FailedPrecondition, "the executable has been deleted"));
    }
    let buffers = arguments
        .lists
        .arguments()
        .ok_or_else(|| Error::invalid_argument("xlars has one device"))?;
    let user_data = options.context.map_or(&[][..], |context| &context.0);
    let run = Run::admit(compiled, buffers, options.not_donatable.get(), user_data)?;
    let (outputs, end) = run.start()?;
    arguments.lists.complete(outputs, end);
    Ok(())
}

struct Run<'a> {
    compiled: &'a Compiled,
    buffers: &'a [&'a Buffer],
    /// Every buffer is held before any is given up, so one that is passed twice is copied and not lost.
    held: Vec<Option<ScopedShapedBuffer>>,
    not_donatable: &'a [i64],
    options: ExecuteOptions,
}

impl<'a> Run<'a> {
    /// Makes every check of the arguments, so that none fails once a buffer has been given up.
    fn admit(
        compiled: &'a Compiled,
        buffers: &'a [&'a Buffer],
        not_donatable: &'a [i64],
        user_data: &[UserData],
    ) -> Result<Self> {
        /// As on XLA's backends, `rng` gives other numbers on each run, and the same sequence in each process.
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let parameters = &compiled.local.signature().parameters;
        if buffers.len() != parameters.len() {
            let (wanted, given) = (parameters.len(), buffers.len());
            return Err(Error::invalid_argument(format_args!(
                "the program takes {wanted} arguments, but was given {given}"
            )));
        }
        let hold = |buffer: &Buffer, parameter: &Shape| match parameter {
            Shape::Token => local_device().transfer_manager().share_literal(&Literal::token()),
            Shape::Array(array) if array.is_compatible(&buffer.shape) => buffer.data(),
            _ => Err(Error::invalid_argument(format_args!(
                "it is {}, but its parameter is {parameter}",
                buffer.shape
            ))),
        };
        let mut held = Vec::with_capacity(buffers.len());
        for (position, (buffer, parameter)) in buffers.iter().zip(parameters).enumerate() {
            held.push(Some(
                hold(buffer, parameter)
                    .map_err(|error| error.context(format_args!("argument {position}")))?,
            ));
        }
        let number = RUNS.fetch_add(1, Ordering::Relaxed);
        let mut options = ExecuteOptions::default().with_seed(number);
        if compiled.ffi_sites.is_some() || compiled.pace.stays_with_caller {
            let (sites, user_data) = (compiled.ffi_sites.clone(), user_data.to_vec());
            options = options.with_context(ffi::Run { sites, user_data, id: number as i64 });
        }
        Ok(Self { compiled, buffers, held, not_donatable, options })
    }

    fn start(mut self) -> Result<(Vec<Buffer>, Event)> {
        let (pace, donates) = (&self.compiled.pace, self.compiled.is_donated.contains(&true));
        // A donated buffer that a queued run still reads would have to be copied.
        let seems_quick = !pace.is_long()
            && self.buffers.iter().all(|buffer| buffer.ready.poll() == Some(Ok(())))
            && (!donates || queue::is_idle());
        if pace.stays_with_caller || (seems_quick && pace.is_steady) || !queue::is_usable() {
            return self.here();
        }
        // Its loops may be long this time. A run that changes nothing can be tried, and started again.
        if seems_quick
            && !donates
            && let Some(deadline) = watchdog::deadline()
        {
            self.options.cancel = Some(deadline);
            match self.here() {
                Err(error) if error.kind() == ErrorKind::Cancelled => pace.record_surprise(),
                outcome => return outcome,
            }
            self.options.cancel = None;
        }
        self.queued()
    }

    fn here(&mut self) -> Result<(Vec<Buffer>, Event)> {
        self.buffers.iter().try_for_each(|buffer| buffer.ready.wait())?;
        let (donated, start) = (self.give_up(), Instant::now());
        let result = self.compiled.local.run_with(self.arguments(donated), &self.options)?;
        self.compiled.pace.record(start.elapsed());
        Ok((self.outputs(result)?, Event::default()))
    }

    fn queued(mut self) -> Result<(Vec<Buffer>, Event)> {
        let local = &self.compiled.local;
        queue::make_room();
        let memory = local.allocate_result()?;
        let addresses: Vec<_> =
            (0..self.compiled.outputs.memories.len()).map(|leaf| memory.address(leaf)).collect();
        let (donated, start) = (self.give_up(), Instant::now());
        let result =
            local.run_async_into(&queue::STREAM, self.arguments(donated), memory, &self.options)?;
        let (end, pace) = (result.view().root().ready_event(), Arc::clone(&self.compiled.pace));
        queue::add(start, &end, result.shape().byte_size(), move |time| pace.record(time));
        let end = Event(Some(end));
        let outputs = self.outputs(result)?.into_iter().zip(addresses);
        Ok((outputs.map(|(output, address)| output.pending(end.clone(), address)).collect(), end))
    }

    /// Deletes the donated buffers, and moves their memory out of `held`.
    fn give_up(&mut self) -> Vec<ScopedShapedBuffer> {
        let positions = (0..self.held.len()).filter(|&position| {
            self.compiled.is_donated[position] && !self.not_donatable.contains(&(position as i64))
        });
        let positions = positions.inspect(|&position| self.buffers[position].delete());
        positions.filter_map(|position| self.held[position].take()).collect()
    }

    fn arguments(
        &self,
        donated: Vec<ScopedShapedBuffer>,
    ) -> impl Iterator<Item = Argument<'_, ScopedShapedBuffer>> {
        let mut donated = donated.into_iter().map(Argument::Donated);
        self.held.iter().filter_map(move |data| {
            data.as_ref().map(Argument::Borrowed).or_else(|| donated.next())
        })
    }

    fn outputs(&self, result: ScopedShapedBuffer) -> Result<Vec<Buffer>> {
        let values = if result.shape().as_tuple().is_some() {
            result.into_elements()?
        } else {
            vec![result]
        };
        let output = |(value, &memory): (ScopedShapedBuffer, _)| match value.shape() {
            Shape::Token => Ok(Buffer::new(transfer::filled(&token_stand_in(), |_| {})?, memory)),
            _ => Ok(Buffer::new(value, memory)),
        };
        values.into_iter().zip(&self.compiled.outputs.memories).map(output).collect()
    }
}
