//! Raw host memory from the system: the heap for small blocks, whole pages for large ones.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use xla_pages::{HUGE_PAGE, Pages};

/// A cache line, and the widest vector.
pub(super) const ALIGNMENT: usize = 64;

/// A smaller block is better off on the heap.
const MAPPED_FROM: usize = 128 << 10;

/// Owned, initialised bytes.
pub(super) struct Block {
    start: NonNull<u8>,
    capacity: usize,
    /// The pages that hold the block, unless it is on the heap.
    _pages: Option<Box<Pages>>,
}

// SAFETY: a block is the one owner of plain bytes, like a `Box<[u8]>`.
unsafe impl Send for Block {}
// SAFETY: as above; `&Block` gives out only an address.
unsafe impl Sync for Block {}

impl Block {
    /// `capacity` bytes (not zero), of which the first `used` will certainly be touched.
    pub(super) fn new(capacity: usize, used: usize) -> Option<Block> {
        match capacity {
            ..MAPPED_FROM => Self::on_heap(capacity),
            _ if cfg!(target_family = "wasm") => Self::on_heap(capacity),
            MAPPED_FROM..HUGE_PAGE => Pages::new(capacity).map(Self::on_pages),
            _ => {
                // Arrays that all began on a huge page would compete for the same cache sets.
                static COLOUR: AtomicUsize = AtomicUsize::new(0);
                let stagger = COLOUR.fetch_add(1, Ordering::Relaxed) % 16 * 4096;
                // Only pages that will be full, so that resident memory does not grow.
                let full = stagger.checked_add(used)? / HUGE_PAGE * HUGE_PAGE;
                Pages::huge(capacity, stagger, full).map(Self::on_pages)
            }
        }
    }

    fn on_pages(mut pages: Pages) -> Block {
        let (capacity, start) = (pages.len(), NonNull::from(&mut *pages).cast());
        Block { start, capacity, _pages: Some(Box::new(pages)) }
    }

    fn on_heap(capacity: usize) -> Option<Block> {
        let layout = Layout::from_size_align(capacity, ALIGNMENT).ok().filter(|l| l.size() > 0)?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Block { start, capacity, _pages: None })
    }

    /// Exactly `size` bytes, followed on Unix by a page that faults when touched.
    pub(super) fn guarded(size: usize) -> Option<Block> {
        cfg_select! {
            unix => Pages::guarded(size).map(Self::on_pages),
            _ => Self::new(size.max(1), size),
        }
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.start
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self._pages.is_none() {
            let layout =
                Layout::from_size_align(self.capacity, ALIGNMENT).expect("checked in `on_heap`");
            // SAFETY: `on_heap` allocated `start` with this layout, and nothing else frees it.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}
