//! For tests: a run on copies of its buffers, each of which ends at a page that faults.
//!
//! In the arena a kernel that overruns a temporary lands in its neighbour, and may go unnoticed.

use rustc_hash::FxHashMap;
use xla_service::{Compilation, Device, DeviceMemory, DeviceOptions, Error, Frame};

use super::{Action, Place, Step};
use crate::Result;
use crate::plan::{BufferId, Home};

/// Fresh pages are zeros, which would hide a read of what was never written.
const POISON: u8 = 0xa5;

/// The device to take guarded memory from, if the backend's own has guard pages or
/// the option `guard_pages=true` asks for them.
pub(crate) fn guard_device(compilation: &Compilation<'_>, default: bool) -> Result<Option<Device>> {
    let is_wanted = match compilation.options().backend_extra_options.get("guard_pages") {
        None => default,
        Some(value) => value.parse().map_err(|_| {
            Error::invalid_argument(format_args!("guard_pages is true or false, not `{value}`"))
        })?,
    };
    Ok(is_wanted.then(|| Device::host(&DeviceOptions::default().with_guard_pages())))
}

/// The memory of one guarded run.
pub(super) struct Guarded {
    /// The address and size of each of the frame's leaves. Aliased ones have the same.
    leaves: Vec<(usize, usize)>,
    copies: FxHashMap<Key, DeviceMemory>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Leaf((usize, usize)),
    Own(BufferId),
}

impl Guarded {
    /// Makes room for every buffer of `steps`, and copies in the arguments and constants.
    pub fn new(device: &Device, steps: &[Step], frame: &mut Frame<'_>) -> Result<Self> {
        let mut this = Self { leaves: Vec::new(), copies: FxHashMap::default() };
        for leaf in 0..frame.addresses().len() {
            let bytes = match leaf.checked_sub(frame.argument_count()) {
                None => frame.argument(leaf).bytes(),
                Some(result) => frame.result_bytes(result).map(|bytes| &*bytes),
            };
            let bytes = bytes.expect("the frame has been checked");
            this.leaves.push((bytes.as_ptr().addr(), bytes.len()));
            this.add(device, Key::Leaf(this.leaves[leaf]), bytes.len(), Some(bytes))?;
        }
        let mut pending: Vec<_> = steps.iter().collect();
        while let Some(step) = pending.pop() {
            pending.extend(step.action.blocks().into_iter().flatten());
            if let Action::Tiles(tiles) = &step.action {
                this.add(device, this.key(&tiles.number), tiles.number.bytes, None)?;
            }
            for place in &step.places {
                let constant =
                    if let Home::Constant(bytes) = &place.home { Some(&bytes[..]) } else { None };
                this.add(device, this.key(place), place.bytes, constant)?;
            }
        }
        Ok(this)
    }

    pub fn address(&self, place: &Place) -> usize {
        self.copies[&self.key(place)].address() as usize
    }

    /// Copies the results out.
    pub fn finish(self, frame: &mut Frame<'_>) {
        for (result, &leaf) in self.leaves[frame.argument_count()..].iter().enumerate() {
            let both = frame.result_bytes(result).zip(self.copies[&Key::Leaf(leaf)].bytes());
            let (to, from) = both.expect("both are host memory");
            to.copy_from_slice(from);
        }
    }

    fn key(&self, place: &Place) -> Key {
        match place.home {
            Home::Leaf(leaf) => Key::Leaf(self.leaves[leaf]),
            Home::Constant(_) | Home::Arena(_) | Home::Worker(_) => Key::Own(place.buffer),
        }
    }

    fn add(&mut self, device: &Device, key: Key, size: usize, from: Option<&[u8]>) -> Result<()> {
        if self.copies.contains_key(&key) {
            return Ok(());
        }
        let mut memory = device.allocator().allocate(size)?;
        let bytes = memory.bytes_mut().expect("the device is the host");
        match from {
            Some(contents) => bytes.copy_from_slice(&contents[..size]),
            None => bytes.fill(POISON),
        }
        self.copies.insert(key, memory);
        Ok(())
    }
}
