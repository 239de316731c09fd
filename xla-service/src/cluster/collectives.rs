//! Each collective as messages.

use std::ops::Range;

use xla_hlo::{ArrayShape, BinaryOp, Exchange, ExchangeKind};

use super::fold::fold;
use super::{Communicator, Messages};
use crate::{Allocator, CancelToken, DeviceMemory, Error, Result};

/// Up to this many bytes in all, every member reads every array: one step, where the other way has two.
const READ_BY_ALL: usize = 64 << 10;
const READ_BY_ALL_MEMBERS: usize = 8;
/// A member that sums a part takes at least this much, so that a small array makes few messages.
const LEAST_PART: usize = 16 << 10;
/// And at most this much in one round, so that it is still in the cache when it is sent on.
const MOST_PART: usize = 256 << 10;

/// One device, in a run.
pub(super) struct Participant<'a> {
    pub communicator: &'a dyn Communicator,
    pub device: usize,
    pub cancel: Option<&'a CancelToken>,
    pub allocator: &'a dyn Allocator,
}

impl Participant<'_> {
    /// `input` has the shape `shape`, and `output` the one that the exchange gives.
    pub fn run(
        &self,
        exchange: &Exchange,
        shape: &ArrayShape,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        if matches!(exchange.kind, ExchangeKind::Permute | ExchangeKind::Broadcast) {
            let (source, targets) = exchange.route(self.device);
            if source.is_none() {
                output.fill(0);
            }
            return self.exchange(
                targets.iter().map(|&target| (target, input)),
                source.map(|source| (source, output)),
            );
        }
        let outside = || {
            Error::internal(format_args!(
                "device {} is in no group of {}",
                self.device,
                exchange.kind.name()
            ))
        };
        let (group, place) = exchange.group_of(self.device).ok_or_else(outside)?;
        let members = || group.iter().copied();
        let rows: usize = shape.dims()[..exchange.kind.dimension().unwrap_or(0)].iter().product();
        match exchange.kind {
            ExchangeKind::AllReduce(op) => {
                self.all_reduce(group, place, (op, shape), input, output)
            }
            ExchangeKind::AllGather(_) => {
                self.join(members().map(|member| (member, input)), group, rows, output)
            }
            ExchangeKind::AllToAll(_) => self.with_parts(input, group.len(), rows, |parts| {
                self.join(members().zip(parts), group, rows, output)
            }),
            ExchangeKind::ReduceScatter(op, _) => {
                self.with_parts(input, group.len(), rows, |parts| {
                    let size = output.len();
                    self.inspect(members().zip(parts), group, size, &mut |terms| {
                        fold(op, shape.element_type(), terms, output)
                    })
                })
            }
            kind => Err(Error::unimplemented(format_args!("{} is not supported", kind.name()))),
        }
    }

    pub fn exchange<'b>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'b [u8])>,
        receives: impl IntoIterator<Item = (usize, &'b mut [u8])>,
    ) -> Result<()> {
        let (sends, mut receives): (Vec<_>, Vec<_>) =
            (sends.into_iter().collect(), receives.into_iter().collect());
        self.communicator.exchange(Messages {
            device: self.device,
            sends: &sends,
            receives: &mut receives,
            cancel: self.cancel,
        })
    }

    /// Shows `read` a message of `size` bytes from each of `sources`.
    fn inspect<'b>(
        &self,
        sends: impl Iterator<Item = (usize, &'b [u8])>,
        sources: &[usize],
        size: usize,
        read: &mut dyn FnMut(&[&[u8]]),
    ) -> Result<()> {
        let mut landing = self.allocator.allocate(sources.len() * size)?;
        let sends: Vec<(_, &[u8])> = sends.collect();
        let mut receives: Vec<_> = sources
            .iter()
            .copied()
            .zip(host_bytes(&mut landing)?.chunks_mut(size.max(1)))
            .collect();
        let messages = Messages {
            device: self.device,
            sends: &sends,
            receives: &mut receives,
            cancel: self.cancel,
        };
        self.communicator.inspect(messages, read)
    }

    /// Fills each of `rows` rows of `output` with a piece from each member.
    fn join<'b>(
        &self,
        sends: impl Iterator<Item = (usize, &'b [u8])>,
        group: &[usize],
        rows: usize,
        output: &mut [u8],
    ) -> Result<()> {
        let size = output.len() / group.len();
        if rows == 1 {
            let sends = sends.map(|(target, bytes)| (target, bytes as &[u8]));
            return self.exchange(sends, group.iter().copied().zip(output.chunks_mut(size)));
        }
        let piece = size / rows;
        self.inspect(sends, group, size, &mut |parts| {
            for (row, pieces) in output.chunks_mut(piece * parts.len()).enumerate() {
                pieces
                    .chunks_mut(piece)
                    .zip(parts)
                    .for_each(|(to, from)| to.copy_from_slice(&from[row * piece..][..piece]));
            }
        })
    }

    /// The reverse: gives `work` each member's pieces of the rows of `input`, as one run of bytes.
    fn with_parts(
        &self,
        input: &[u8],
        members: usize,
        rows: usize,
        work: impl FnOnce(std::slice::Chunks<'_, u8>) -> Result<()>,
    ) -> Result<()> {
        let size = input.len() / members;
        if rows == 1 {
            return work(input.chunks(size));
        }
        let (piece, mut memory) = (size / rows, self.allocator.allocate(input.len())?);
        let packed = host_bytes(&mut memory)?;
        for (number, from) in input.chunks(piece).enumerate() {
            packed[number % members * size + number / members * piece..][..piece]
                .copy_from_slice(from);
        }
        work(packed.chunks(size))
    }

    /// The first members each sum a part, in the group's order, and send it to all.
    fn all_reduce(
        &self,
        group: &[usize],
        place: usize,
        (op, shape): (BinaryOp, &ArrayShape),
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let (ty, members) = (shape.element_type(), || group.iter().copied());
        if group.len() <= READ_BY_ALL_MEMBERS && input.len() * group.len() <= READ_BY_ALL {
            let sends = members().map(|member| (member, input));
            return self
                .inspect(sends, group, input.len(), &mut |terms| fold(op, ty, terms, output));
        }
        let rounds = input.len().div_ceil(MOST_PART * group.len());
        let part = input.len().div_ceil(rounds * group.len()).max(LEAST_PART).next_multiple_of(64);
        for (input, output) in
            input.chunks(part * group.len()).zip(output.chunks_mut(part * group.len()))
        {
            let own: Range<usize> =
                (place * part).min(input.len())..((place + 1) * part).min(input.len());
            let everybody = if own.is_empty() { &[][..] } else { group };
            let (before, rest) = output.split_at_mut(own.start);
            let (total, after) = rest.split_at_mut(own.len());
            self.inspect(members().zip(input.chunks(part)), everybody, own.len(), &mut |terms| {
                fold(op, ty, terms, total)
            })?;
            let sends = everybody
                .iter()
                .filter(|&&member| member != self.device)
                .map(|&member| (member, &*total));
            let later = members().skip(place + 1).zip(after.chunks_mut(part));
            self.exchange(sends, members().zip(before.chunks_mut(part)).chain(later))?;
        }
        Ok(())
    }
}

fn host_bytes(memory: &mut DeviceMemory) -> Result<&mut [u8]> {
    match memory.size() {
        0 => Ok(&mut []),
        _ => memory
            .bytes_mut()
            .ok_or_else(|| Error::unimplemented("collectives need memory that the host can write")),
    }
}
