//! Packed operands, kept between products.

use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::memory::Buffer;
use crate::{ElementType, Layout, MatrixRef, Order};

/// When an operand's packed form is kept. Packing costs more of a product the narrower the other
/// operand is, so two policies go by that width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePolicy {
    /// Never.
    #[default]
    Never,
    /// If the other operand is at most 8 wide: one pass of the kernels.
    IfLargeSpeedup,
    /// If the other operand is at most 32 wide.
    IfSignificantSpeedup,
    /// Always.
    Always,
    /// If the product would otherwise pack it into panels. That is taken to be true of at most one
    /// operand, and is not of the matrix in a matrix-vector product of floats.
    IfPacked,
}

impl CachePolicy {
    pub(crate) fn caches(self, other_width: usize, goes_into_panels: bool) -> bool {
        const KERNEL_WIDTH: usize = 8;
        match self {
            Self::Never => false,
            Self::IfLargeSpeedup => other_width <= KERNEL_WIDTH,
            Self::IfSignificantSpeedup => other_width <= 4 * KERNEL_WIDTH,
            Self::Always => true,
            Self::IfPacked => goes_into_panels,
        }
    }
}

/// The form that a matrix is packed into. Two forms of one matrix are two entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PackedLayout {
    /// The type of the packed elements.
    pub element: ElementType,
    /// The number of rows, before padding. Products sum along a column.
    pub rows: usize,
    /// The number of columns, before padding.
    pub columns: usize,
    /// The order of the kernel's blocks.
    pub order: Order,
    /// The rows in one of the kernel's blocks.
    pub kernel_rows: usize,
    /// The columns in one of the kernel's blocks.
    pub kernel_columns: usize,
    /// The order within a block.
    pub kernel_order: Order,
    /// Whether rows and columns are those of the source's transpose, as for a left operand.
    pub transposed: bool,
}

impl PackedLayout {
    /// A column-major layout with blocks of one element.
    pub fn new(element: ElementType, rows: usize, columns: usize) -> Self {
        Self {
            element,
            rows,
            columns,
            order: Order::ColumnMajor,
            kernel_rows: 1,
            kernel_columns: 1,
            kernel_order: Order::ColumnMajor,
            transposed: false,
        }
    }

    /// The size of an entry: the elements, padded to whole blocks. Bytes have no room to subtract
    /// a zero point in, so 8-bit entries also hold an `i32` for the sum of each column.
    ///
    /// A size that is too large to count is `usize::MAX`.
    pub fn bytes(&self) -> usize {
        let padded = |length: usize, block: usize| {
            length.checked_next_multiple_of(block.max(1)).unwrap_or(usize::MAX)
        };
        let sum = if self.element.bytes() == 1 { size_of::<i32>() } else { 0 };
        let column = padded(self.rows, self.kernel_rows).saturating_mul(self.element.bytes());
        column.saturating_add(sum).saturating_mul(padded(self.columns, self.kernel_columns))
    }
}

/// A packed matrix. The cache does not eject an entry while one of these is held.
#[derive(Clone, Debug)]
pub struct Packed {
    buffer: Arc<Buffer>,
    /// The bytes before the notes.
    length: usize,
}

impl Packed {
    /// What the packer wrote, aligned to 64 bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.bytes()[..self.length]
    }

    /// What the packer noted about the values.
    pub(crate) fn notes(&self) -> &[u8] {
        &self.buffer.bytes()[self.length..]
    }
}

/// What [`PrepackedCache::get`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheAction {
    /// The matrix was there already.
    GotExistingEntry,
    /// The matrix was packed, and kept.
    InsertedNewEntry,
}

/// Packed matrices within a byte budget, ejected least recently used first.
#[derive(Debug)]
pub struct PrepackedCache {
    entries: Arc<Mutex<Entries>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    id_and_version: (u64, u64),
    element: ElementType,
    layout: Layout,
    zero_point: i32,
    packed: PackedLayout,
}

#[derive(Debug)]
struct Entry {
    packed: Packed,
    last_used: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    map: FxHashMap<Key, Entry>,
    budget: usize,
    bytes: usize,
    clock: u64,
    /// The clock when the current run began, once the cache is used in runs.
    run_start: Option<u64>,
    /// Hashes of the keys that were asked for, and turned away, in runs.
    seen: FxHashSet<u64>,
}

impl PrepackedCache {
    /// The budget of a new [`Context`](crate::Context)'s cache: 256 MiB.
    pub const DEFAULT_BUDGET: usize = 1 << 28;

    /// An empty cache that holds up to `budget` bytes.
    pub fn new(budget: usize) -> Self {
        Self { entries: Arc::new(Mutex::new(Entries { budget, ..Entries::default() })) }
    }

    /// The packed form of `source`. On a miss, `pack` fills [`PackedLayout::bytes`] zeroed bytes.
    ///
    /// An entry larger than the budget is kept until the next miss. `None` means that `source` has
    /// no identity, that the rules of [`PrepackedCache::start_run`] turned it away, or that there is
    /// no memory for it.
    pub fn get(
        &self,
        source: &MatrixRef<'_>,
        packed: PackedLayout,
        pack: impl FnOnce(&mut [u8]),
    ) -> Option<(Packed, CacheAction)> {
        self.get_with_notes(source, packed, 0, |bytes, _| pack(bytes))
    }

    /// Also gives `pack` a few bytes for [`Packed::notes`]. Like the key, they are not counted.
    pub(crate) fn get_with_notes(
        &self,
        source: &MatrixRef<'_>,
        packed: PackedLayout,
        note_bytes: usize,
        pack: impl FnOnce(&mut [u8], &mut [u8]),
    ) -> Option<(Packed, CacheAction)> {
        let identity = source.identity?;
        let key = Key {
            id_and_version: identity.id_and_version(),
            element: source.element,
            layout: Layout::clone(&source.layout),
            zero_point: source.zero_point,
            packed,
        };
        {
            let mut entries = self.entries.lock();
            if let Some(found) = entries.touch(&key) {
                return Some((found, CacheAction::GotExistingEntry));
            }
            if !entries.admit(&key) {
                return None;
            }
        }
        // Packing is slow, so it is done unlocked, and another thread may get there first.
        let length = packed.bytes();
        let mut buffer = Buffer::new(length.checked_add(note_bytes)?)?;
        let (bytes, notes) = buffer.bytes_mut().split_at_mut(length);
        pack(bytes, notes);
        let packed = Packed { buffer: Arc::new(buffer), length };
        identity.note_cached_in(&self.entries);
        let mut entries = self.entries.lock();
        Some(match entries.touch(&key) {
            Some(found) => (found, CacheAction::GotExistingEntry),
            None => (entries.insert(key, packed), CacheAction::InsertedNewEntry),
        })
    }

    /// Marks the start of one run of a program that is run again and again.
    ///
    /// Cycling through more weights than the budget would never hit. So from the first call on,
    /// an entry used in the current run is not ejected, and a matrix that finds no room is not
    /// cached. Nor is one that is asked for the first time, as it may be an input used once.
    pub fn start_run(&self) {
        let mut entries = self.entries.lock();
        entries.run_start = Some(entries.clock);
    }

    /// The number of entries.
    pub fn matrix_count(&self) -> usize {
        self.entries.lock().map.len()
    }

    /// The total size of the entries.
    pub fn bytes(&self) -> usize {
        self.entries.lock().bytes
    }

    /// The most that the entries may add up to.
    pub fn budget(&self) -> usize {
        self.entries.lock().budget
    }

    /// Drops every entry.
    pub fn clear(&self) {
        let mut entries = self.entries.lock();
        entries.map.clear();
        entries.bytes = 0;
    }
}

impl Default for PrepackedCache {
    fn default() -> Self {
        Self::new(Self::DEFAULT_BUDGET)
    }
}

impl Entries {
    const MOST_SEEN: usize = 1 << 13;

    fn touch(&mut self, key: &Key) -> Option<Packed> {
        let entry = self.map.get_mut(key)?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(entry.packed.clone())
    }

    fn admit(&mut self, key: &Key) -> bool {
        if self.run_start.is_none() {
            return true;
        }
        if self.seen.len() >= Self::MOST_SEEN {
            self.seen.clear();
        }
        // All at once, so that warm runs on fresh inputs never allocate.
        self.seen.reserve(Self::MOST_SEEN - self.seen.len());
        if self.seen.insert(FxBuildHasher.hash_one(key)) {
            return false;
        }
        let staying = self.map.values().filter(|entry| !self.can_eject(entry));
        let staying: usize = staying.map(|entry| entry.packed.bytes().len()).sum();
        staying.saturating_add(key.packed.bytes()) <= self.budget
    }

    fn can_eject(&self, entry: &Entry) -> bool {
        let is_pinned = Arc::strong_count(&entry.packed.buffer) > 1;
        !is_pinned && self.run_start.is_none_or(|start| entry.last_used <= start)
    }

    fn insert(&mut self, key: Key, packed: Packed) -> Packed {
        self.bytes += packed.bytes().len();
        while self.bytes > self.budget {
            let candidates = self.map.values().filter(|entry| self.can_eject(entry));
            let Some(oldest) = candidates.map(|entry| entry.last_used).min() else { break };
            self.remove_where(|_, entry| entry.last_used == oldest);
        }
        self.clock += 1;
        self.map.insert(key, Entry { packed: packed.clone(), last_used: self.clock });
        packed
    }

    pub fn forget(&mut self, id: u64) {
        self.remove_where(|key, _| key.id_and_version.0 == id);
    }

    fn remove_where(&mut self, is_doomed: impl Fn(&Key, &Entry) -> bool) {
        let removed = self.map.extract_if(|key, entry| is_doomed(key, entry));
        self.bytes -= removed.map(|(_, entry)| entry.packed.bytes().len()).sum::<usize>();
    }
}
