//! One device's part of an execution: from the caller's buffers to new ones.

use std::sync::Arc;
use std::time::Instant;

use xla_service::{
    Argument, Error, ExecuteOptions, Literal, Result, ResultMemory, ScopedShapedBuffer, Shape,
};

use crate::buffer::Buffer;
use crate::event::Event;
use crate::executable::{Compiled, Seat, token_stand_in};
use crate::pace::Pace;
use crate::transfer;

/// The outputs, and the end of the run.
pub(crate) type Outcome = (Vec<Buffer>, Event);

pub(crate) struct Run<'a> {
    pub compiled: &'a Compiled,
    pub seat: &'a Seat,
    buffers: &'a [&'a Buffer],
    /// Every buffer is held before any is given up, so one that is passed twice is copied and not lost.
    held: Vec<Option<ScopedShapedBuffer>>,
    not_donatable: &'a [i64],
}

impl<'a> Run<'a> {
    /// Makes every check of the arguments, so that none fails once a buffer has been given up.
    pub fn admit(
        compiled: &'a Compiled,
        seat: &'a Seat,
        buffers: &'a [&'a Buffer],
        not_donatable: &'a [i64],
    ) -> Result<Self> {
        let parameters = &compiled.local.signature().parameters;
        if buffers.len() != parameters.len() {
            let (wanted, given) = (parameters.len(), buffers.len());
            return Err(Error::invalid_argument(format_args!(
                "the program takes {wanted} arguments, but was given {given}"
            )));
        }
        let hold = |buffer: &Buffer, parameter: &Shape| match parameter {
            Shape::Token => seat.device.local().transfer_manager().share_literal(&Literal::token()),
            _ if !std::ptr::eq(buffer.device(), seat.device) => {
                Err(Error::invalid_argument(format_args!(
                    "it is on device {}, but is needed on device {}",
                    buffer.device().id,
                    seat.device.id
                )))
            }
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
        Ok(Self { compiled, seat, buffers, held, not_donatable })
    }

    pub fn seems_quick(&self) -> bool {
        // A donated buffer that a queued run still reads would have to be copied.
        !self.compiled.pace.is_long()
            && self.buffers.iter().all(|buffer| buffer.ready.poll() == Some(Ok(())))
            && (!self.compiled.is_donated.contains(&true) || self.seat.device.queue.is_idle())
    }

    pub fn wait_for_arguments(&self) -> Result<()> {
        self.buffers.iter().try_for_each(|buffer| buffer.ready.wait())
    }

    pub fn here(&mut self, options: &ExecuteOptions) -> Result<Outcome> {
        let donated = self.give_up();
        let result = self.seat.executable.run_with(self.arguments(donated), options)?;
        Ok((self.outputs(result)?, Event::default()))
    }

    /// `pace` learns how long it takes.
    pub fn queued(
        mut self,
        memory: ResultMemory,
        options: &ExecuteOptions,
        pace: Option<Arc<Pace>>,
    ) -> Result<Outcome> {
        let Seat { device, executable } = self.seat;
        let addresses: Vec<_> =
            (0..self.compiled.outputs.memories.len()).map(|leaf| memory.address(leaf)).collect();
        let (donated, start) = (self.give_up(), Instant::now());
        let result = executable.run_async_into(
            &device.queue.stream,
            self.arguments(donated),
            memory,
            options,
        )?;
        let end = result.view().root().ready_event();
        device.queue.add(start, &end, result.shape().byte_size(), move |time| {
            pace.iter().for_each(|pace| pace.record(time))
        });
        let end = Event(Some(end));
        let outputs = self.outputs(result)?.into_iter().zip(addresses);
        Ok((outputs.map(|(output, address)| output.pending(end.clone(), address)).collect(), end))
    }

    /// Deletes the donated buffers, and moves their memory out of `held`.
    pub fn give_up(&mut self) -> Vec<ScopedShapedBuffer> {
        let positions = (0..self.held.len()).filter(|&position| {
            self.compiled.is_donated[position] && !self.not_donatable.contains(&(position as i64))
        });
        let positions = positions.inspect(|&position| self.buffers[position].delete());
        positions.filter_map(|position| self.held[position].take()).collect()
    }

    pub fn arguments(
        &self,
        donated: Vec<ScopedShapedBuffer>,
    ) -> impl Iterator<Item = Argument<'_, ScopedShapedBuffer>> {
        let mut donated = donated.into_iter().map(Argument::Donated);
        self.held.iter().filter_map(move |data| {
            data.as_ref().map(Argument::Borrowed).or_else(|| donated.next())
        })
    }

    pub fn outputs(&self, result: ScopedShapedBuffer) -> Result<Vec<Buffer>> {
        let values = if result.shape().as_tuple().is_some() {
            result.into_elements()?
        } else {
            vec![result]
        };
        let output = |(value, &kind): (ScopedShapedBuffer, _)| {
            let memory = self.seat.device.memory(kind)?;
            match value.shape() {
                Shape::Token => {
                    Ok(Buffer::new(transfer::filled(memory, &token_stand_in(), |_| {})?, memory))
                }
                _ => Ok(Buffer::new(value, memory)),
            }
        };
        values.into_iter().zip(&self.compiled.outputs.memories).map(output).collect()
    }
}
