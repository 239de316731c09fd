//! Aligned storage for packed operands.

use bytemuck::Pod;
use xla_pages::{HUGE_PAGE, Pages};

const CACHE_LINE: usize = 64;

/// Bytes that start on a cache line, and are zero when new.
#[derive(Debug, Default)]
pub(crate) struct Buffer {
    storage: Storage,
    start: usize,
    length: usize,
}

#[derive(Debug)]
enum Storage {
    Heap(Vec<u8>),
    Mapped(Pages),
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Buffer {
    /// `None` if there is not that much memory.
    pub fn new(length: usize) -> Option<Self> {
        if length >= HUGE_PAGE
            && let Some(pages) = Pages::new(length)
        {
            return Some(Self { storage: Storage::Mapped(pages), start: 0, length });
        }
        let mut heap = Vec::new();
        heap.try_reserve_exact(length.checked_add(CACHE_LINE)?).ok()?;
        heap.resize(length + CACHE_LINE, 0);
        let start = heap.as_ptr().align_offset(CACHE_LINE);
        Some(Self { storage: Storage::Heap(heap), start, length })
    }

    pub fn bytes(&self) -> &[u8] {
        let all: &[u8] = match &self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(map) => map,
        };
        &all[self.start..][..self.length]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(map) => map,
        };
        &mut all[self.start..][..self.length]
    }

    /// Room for `count` elements. The contents are lost if it has to grow.
    ///
    /// This is for working memory, which a plan keeps to a few megabytes whatever the operands are.
    pub fn reserve<T: Pod>(&mut self, count: usize) -> *mut T {
        let length = count * size_of::<T>();
        if length > self.length {
            // A block that fills much of a cache must be contiguous to spread evenly over its sets.
            let least = if length > HUGE_PAGE / 8 { HUGE_PAGE } else { 0 };
            *self = Self::new(length.next_power_of_two().max(least))
                .expect("there is no memory left for a matrix product to work in");
        }
        self.bytes_mut().as_mut_ptr().cast()
    }
}

/// Memory of which each task writes a part of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedPointer<T>(pub *mut T);

// SAFETY: only unsafe code can use the pointer, and that keeps tasks to their own parts.
#[allow(unsafe_code)]
unsafe impl<T> Sync for SharedPointer<T> {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl<T> Send for SharedPointer<T> {}

impl<T> SharedPointer<T> {
    pub fn get(&self) -> *mut T {
        self.0
    }
}
