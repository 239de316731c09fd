//! Lays temporaries out in one block, reusing the room of those that are dead.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::{PrimaryMap, SecondaryMap};

use xla_hlo::ordering::Order;

use super::{Buffer, BufferId, Home, Instruction};
use crate::{Result, unsupported};

pub(super) const ALIGNMENT: usize = 64;

/// Sets the offset of each temporary from number `first` on, and gives the arena's size.
pub(super) fn lay_out(
    instructions: &[Instruction],
    buffers: &mut PrimaryMap<BufferId, Buffer>,
    first: usize,
) -> Result<usize> {
    let mut lives = SecondaryMap::with_capacity(buffers.len());
    trace(instructions, &mut 0, &mut lives);
    // At each time, buffers are born, the largest first, before any dies.
    let mut events = Vec::new();
    for (id, buffer) in buffers
        .iter()
        .skip(first)
        .filter(|(_, buffer)| matches!(buffer.home, Home::Arena(_)) && buffer.bytes > 0)
    {
        let size = std::cmp::Reverse(buffer.bytes.next_multiple_of(ALIGNMENT));
        events.extend(
            lives[id]
                .iter()
                .flat_map(|&(first, last)| [(first, false, size, id), (last, true, size, id)]),
        );
    }
    events.order();
    let mut arena = Arena::default();
    for (_, dies, size, id) in events {
        match buffers[id].home {
            Home::Arena(offset) if dies => arena.release(offset, size.0),
            _ => buffers[id].home = Home::Arena(arena.reserve(size.0)?),
        }
    }
    Ok(arena.size)
}

/// Notes the first and last time at which each buffer is used. A loop uses its own throughout.
fn trace(
    instructions: &[Instruction],
    clock: &mut usize,
    lives: &mut SecondaryMap<BufferId, Option<(usize, usize)>>,
) {
    for instruction in instructions {
        *clock += 1;
        let start = *clock;
        instruction.action.blocks().into_iter().for_each(|block| trace(block, clock, lives));
        for id in instruction.buffers() {
            lives[id] = Some((lives[id].map_or(start, |(first, _)| first.min(start)), *clock));
        }
    }
}

/// A best-fit allocator whose gaps merge.
#[derive(Default)]
struct Arena {
    size: usize,
    gaps_by_offset: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn reserve(&mut self, size: usize) -> Result<usize> {
        if let Some(&(room, offset)) = self.gaps_by_size.range((size, 0)..).next() {
            self.take_gap(offset);
            self.add_gap(offset + size, room - size);
            return Ok(offset);
        }
        let offset = self.take_gap_ending_at(self.size);
        self.size = offset.checked_add(size).ok_or_else(|| {
            unsupported("the program", "its temporaries exceed the address space")
        })?;
        Ok(offset)
    }

    fn release(&mut self, offset: usize, size: usize) {
        let (start, end) =
            (self.take_gap_ending_at(offset), offset + size + self.take_gap(offset + size));
        self.add_gap(start, end - start);
    }

    fn add_gap(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.gaps_by_offset.insert(offset, size);
            self.gaps_by_size.insert((size, offset));
        }
    }

    /// Removes the gap at `offset`, and gives its size, which is 0 if there is none.
    fn take_gap(&mut self, offset: usize) -> usize {
        let size = self.gaps_by_offset.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&(size, offset));
        size
    }

    /// Removes the gap that ends at `end`, and gives its start, which is `end` if there is none.
    fn take_gap_ending_at(&mut self, end: usize) -> usize {
        match self.gaps_by_offset.range(..end).next_back() {
            Some((&offset, &size)) if offset + size == end => end - self.take_gap(offset),
            _ => end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Arena;

    #[test]
    fn neighbouring_gaps_merge_and_the_last_one_grows() {
        let mut arena = Arena::default();
        let offsets = [64, 128, 64, 64].map(|size| arena.reserve(size).unwrap());
        assert_eq!(offsets, [0, 64, 192, 256]);
        [(0, 64), (64, 128), (256, 64)]
            .into_iter()
            .for_each(|(offset, size)| arena.release(offset, size));
        assert_eq!(arena.reserve(192).unwrap(), 0);
        assert_eq!((arena.reserve(128).unwrap(), arena.size), (256, 384));
    }
}
