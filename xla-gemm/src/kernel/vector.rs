//! What the kernels need of an instruction set.

use super::Lane;
use crate::Element;
use crate::element::Convert;

/// The most lanes in a vector that can [`Rearrange`].
pub const MOST_LANES: usize = 8;

/// One register of lanes.
///
/// # Safety
/// Each method needs a CPU with the instruction set, and pointers that are valid for one vector.
/// They need no alignment beyond their element's.
pub trait Vector: Copy {
    type Lane: Lane;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Lane>();

    /// `row[offset]` in every lane.
    unsafe fn broadcast(row: *const Self::Lane, offset: isize) -> Self;

    /// `self + a * b`. For integers, each lane of `a` and `b` holds two factors.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    /// Starts to bring the line at `address`, which may be any address, into the cache.
    #[inline(always)]
    fn prefetch<T>(_address: *const T) {}

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: a vector is only its lanes, and those are numbers.
        unsafe { std::mem::zeroed() }
    }

    #[inline(always)]
    unsafe fn load(source: *const Self::Lane) -> Self {
        // SAFETY: the caller checked the pointer, and a vector is only its lanes.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut Self::Lane) {
        // SAFETY: the caller checked the pointer.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }
}

/// What packing and matrix-vector products need besides, of a vector of 16 or 32 bytes.
///
/// # Safety
/// As for [`Vector`].
pub trait Rearrange: Vector {
    /// The vectors in a cache line.
    const PER_LINE: usize = Self::Lane::PANEL / Self::LANES;

    /// Loads one element of a narrower float type into each lane.
    #[inline(always)]
    unsafe fn widen<S: Element>(source: *const S) -> Self {
        // SAFETY: the caller checked the pointer.
        unsafe { Self::widen_some(source, Self::LANES) }
    }

    /// Like `widen`, but reads only `count` elements. The other lanes are zero.
    #[inline(always)]
    unsafe fn widen_some<S: Element>(source: *const S, count: usize) -> Self {
        let mut lanes = [Self::Lane::default(); MOST_LANES];
        for (index, lane) in lanes.iter_mut().enumerate().take(count) {
            // SAFETY: the caller checked `count` elements.
            *lane = Convert::convert(unsafe { *source.add(index) });
        }
        // SAFETY: `lanes` holds a vector.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn lanes(self) -> [Self::Lane; MOST_LANES] {
        let mut lanes = [Self::Lane::default(); MOST_LANES];
        // SAFETY: `lanes` holds a vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// Transposes the square made of the first `LANES` vectors.
    #[inline(always)]
    unsafe fn transpose(square: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
        // SAFETY: the caller checked the CPU, and each column holds a vector.
        unsafe {
            let rows = square.map(|row| row.lanes());
            std::array::from_fn(|index| Self::load(rows.map(|row| row[index]).as_ptr()))
        }
    }
}
